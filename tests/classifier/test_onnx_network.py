"""ONNX files from several tools, against the networks that they were made from."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
from onnxruntime import quantization as q
from torch import nn

import oodpaper as op
from oodpaper.classifier.foreign import as_network
from tests.classifier.test_foreign import IMAGES, TRAIN
from tests.tiny_classifier import MEAN, STD, as_pixels, noise_images, tiny_model, tiny_net

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of the quick exporter
PIXELS = as_pixels(IMAGES).contiguous()


class Step(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, x):
        return self.function(x, *self.parts)


@pytest.fixture
def export(tmp_path):
    torch.manual_seed(0)

    def exported(*modules, example=PIXELS, free=(0,), **options):
        net, path = nn.Sequential(*modules).eval(), tmp_path / "net.onnx"
        axes = {"x": {axis: f"side{axis}" for axis in free}}
        torch.onnx.export(
            net, (example,), path, input_names=["x"], dynamic_axes=axes, dynamo=False, **options
        )
        return path

    return exported


def alone(path):
    """What onnxruntime itself gives for each image."""
    session = onnxruntime.InferenceSession(path)
    return np.concatenate([session.run(None, {"x": x[None].numpy()})[0] for x in PIXELS])


def error(found, expected):
    found, expected = (torch.as_tensor(v).detach().double() for v in (found, expected))
    assert found.shape == expected.shape
    return (found - expected).norm() / expected.norm()


def test_an_onnx_head_may_be_a_convolution(tmp_path):
    torch.manual_seed(0)  # a random network may by luck classify better when it is normalised
    path = tmp_path / "net.onnx"
    body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    net = nn.Sequential(body, nn.Conv2d(4, 3, 1), nn.Flatten()).eval()
    torch.onnx.export(net, (torch.rand(2, 3, 6, 6),), path, verbose=False)
    found, expected = (op.ReAct().fit(op.Classifier(n), TRAIN).score(IMAGES) for n in (path, net))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


class ChannelsLast(torch.nn.Sequential):
    def forward(self, x):
        return super().forward(x.permute(0, 3, 1, 2)).softmax(1)


@pytest.mark.parametrize("is_plain", [True, False])
def test_an_onnx_file_scores_as_its_network_does(is_plain, tmp_path):
    """The second has its channels last, a softmax, and a fixed batch of two."""
    net, shape = (
        (tiny_net(), (2, 3, 6, 6)) if is_plain else (ChannelsLast(tiny_net()), (2, 6, 6, 3))
    )
    path, shapes = tmp_path / "net.onnx", ({0: "n"},) if is_plain else None
    torch.onnx.export(net.eval(), (torch.rand(shape),), path, dynamic_shapes=shapes, verbose=False)
    model = op.Classifier(path, MEAN, STD)
    for kind in (op.MaxLogit, op.KNN, op.ReAct):
        found, expected = (kind().fit(m, TRAIN).score(IMAGES) for m in (model, tiny_model()))
        np.testing.assert_allclose(found, expected, rtol=1e-3)
    op.ReAct().fit(model, TRAIN).save(tmp_path / "react")
    np.testing.assert_allclose(op.load_detector(tmp_path / "react", path).score(IMAGES), found)
    with pytest.raises(ValueError, match="An ONNX model has no gradient"):
        op.ODIN(epsilon=0.01).fit(model)


class Calibration(q.CalibrationDataReader):
    def __init__(self, pixels=PIXELS):
        self.batches = iter([{"x": pixels.numpy()}])

    def get_next(self):
        return next(self.batches, None)


def static(path, **options):
    q.quantize_static(path, path, Calibration(), **options)


def fused(path):
    q.quantize_dynamic(path, path, op_types_to_quantize=["MatMul", "Gemm"])
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(path.read_bytes(), options)


def halved(path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), path)


def with_constants(path):
    model = onnx.load(path)
    for stored in model.graph.initializer:
        model.graph.node.append(onnx.helper.make_node("Constant", [], [stored.name], value=stored))
    del model.graph.initializer[:]
    onnx.save(model, path)


OPERATORS = {"quant_format": q.QuantFormat.QOperator, "activation_type": q.QuantType.QUInt8}
CONVERTERS = {
    "static": static,
    "static, by channel": lambda path: static(path, per_channel=True),
    "static operators": lambda path: static(path, **OPERATORS),
    "dynamic": lambda path: q.quantize_dynamic(path, path, weight_type=q.QuantType.QUInt8),
    "dynamic and fused": fused,
    "float16": halved,
    "Constant nodes": with_constants,
}
HEADS = {
    "Gemm": lambda x, head: head(x),
    "MatMul and Add": lambda x, head: head(x[:, None])[:, 0],
    "Conv": lambda x, head: torch.conv2d(
        x[..., None, None], head.weight[..., None, None], head.bias
    ),
}


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("converter", CONVERTERS)
def test_a_converted_file_gives_its_true_head_and_the_runtimes_logits(converter, head, export):
    inner = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 16, 1), nn.ReLU()]
    body, linear = nn.Sequential(*inner, nn.AdaptiveAvgPool2d(1), nn.Flatten()), nn.Linear(16, 4)
    CONVERTERS[converter](path := export(body, Step(HEADS[head], linear), nn.Flatten()))
    model = op.Classifier(path)
    outputs, (found,) = model.outputs(IMAGES), model.net.heads
    assert error(outputs.features, body(PIXELS)) < 0.03 and outputs.head is not None
    assert error(found.weight, linear.weight) < 0.01 and error(found.bias, linear.bias) < 0.01
    assert error(outputs.logits, alone(path)) < (1e-3 if converter == "float16" else 1e-6)
    assert model.net.record == {"size": (6, 6), "channels": 3}


@pytest.mark.parametrize("squash", [nn.Softmax(1), nn.Sigmoid()])
@pytest.mark.parametrize("options", [{}, OPERATORS])
def test_probabilities_of_8_bits_are_read_as_their_logits(squash, options, export):
    static(path := export(tiny_net(), squash), **options)
    assert error(op.Classifier(path).outputs(IMAGES).logits, tiny_net()(PIXELS)) < 0.03


@pytest.mark.parametrize("is_quantised", [False, True])
@pytest.mark.parametrize(
    ("scale", "white"),
    [
        (lambda x: x / 255, 255),
        (lambda x: (x - torch.tensor(MEAN).view(3, 1, 1) * 255) / 60, 255),
        (lambda x: (x - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1), 1),
    ],
)
def test_a_file_that_scales_its_pixels_gets_their_range(scale, white, is_quantised, export):
    path = export(Step(scale), tiny_net())
    if is_quantised:
        q.quantize_static(path, path, Calibration(PIXELS * white))
    assert as_network(path).record["std"] == 1 / white
    found = op.Classifier(path).outputs(IMAGES).logits
    assert error(found, tiny_net()(scale(PIXELS * white))) < (0.03 if is_quantised else 1e-5)


@pytest.mark.parametrize(("dtype", "black"), [(torch.uint8, 0), (torch.int8, -128)])
def test_a_file_of_whole_numbers_gets_their_whole_range(dtype, black, export):
    path = export(Step(lambda x: (x.float() - black) / 255), tiny_net(), example=PIXELS.to(dtype))
    assert error(op.Classifier(path).outputs(IMAGES).logits, tiny_net()(PIXELS)) < 1e-5


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_a_free_channel_axis_is_found(order, channels, export):
    net, pixels = tiny_net(channels=channels), PIXELS[:, :channels]
    back = Step(lambda x: x.permute(*np.argsort(order).tolist()))
    path = export(back, net, example=pixels.permute(order), free=range(4))
    assert as_network(path).record == {"channels": channels}
    assert error(op.Classifier(path).outputs(pixels).logits, net(pixels)) < 1e-5


@pytest.mark.parametrize("flatten", [lambda x: x.reshape(1, 6), lambda x: x.squeeze()])
def test_a_free_batch_that_was_traced_on_one_image_still_runs(flatten, export):
    net = tiny_net()
    path = export(net[:-2], Step(flatten), net[-1], example=PIXELS[:1])
    for count in (1, 7):
        found = op.Classifier(path).outputs(IMAGES[:count]).logits
        assert error(found, net(PIXELS[:count])) < 1e-5


def test_images_that_a_file_cannot_take_are_refused_in_our_words(export, capfd):
    path = export(nn.Flatten(), nn.Linear(108, 3), free=(0, 2, 3))
    with pytest.raises(ValueError, match=r"net.onnx cannot run .* 3 x 9 x 9: .* `size`") as refusal:
        op.Classifier(path).outputs(noise_images(2, side=9))
    assert (
        "ONNXRuntimeError" not in str(refusal.value) and "onnxruntime" not in capfd.readouterr().err
    )
    with pytest.raises(ValueError, match="takes C x H x W = 3 x 6 x 6, and was given 3 x 9 x 9"):
        op.Classifier(export(tiny_net()), size=9).outputs(IMAGES)


def pooled(x):
    return x.mean((2, 3))


#: The last steps after a convolution, and whether they show that there is no head.
ENDINGS = {
    "ResNet's body": (lambda x, conv, dense: pooled((x + conv(x)).relu()), True),
    "MobileNet's body": (lambda x, conv, dense: pooled(conv(x).clamp(0, 6)), True),
    "ViT's body": (lambda x, conv, dense: torch.layer_norm(x, [4])[:, 0, 0], True),
    "a hidden layer": (lambda x, conv, dense: dense(pooled(x)).relu(), True),
    "a unit length": (lambda x, conv, dense: nn.functional.normalize(dense(pooled(x))), True),
    "a head": (lambda x, conv, dense: dense(pooled(x).relu()), False),
    "VGG's": (lambda x, conv, dense: pooled(x.relu()), True),
    "SqueezeNet's head": (lambda x, conv, dense: pooled(conv(x).relu()), False),
    "a cosine head": (lambda x, conv, dense: dense(v := pooled(x)) / v.norm(2, 1, True), False),
    "an ensemble": (lambda x, c, d: torch.stack([d(pooled(x)), pooled(c(x))]).mean(0), False),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_file_is_an_embedding_only_if_it_certainly_has_no_head(name, export):
    last, is_embedding = ENDINGS[name]
    last = Step(lambda x, *parts, f=last: f(x, *parts), nn.Conv2d(4, 4, 1), nn.Linear(4, 4))
    record = as_network(export(nn.Conv2d(3, 4, 3), last, opset_version=14)).record
    assert record.get("returns") == ("features" if is_embedding else None)


def test_a_map_of_features_with_its_channels_last_is_averaged_over_its_positions(export):
    path = export(body := nn.Conv2d(3, 5, 3), Step(lambda x: x.permute(0, 2, 3, 1)))
    features = op.Classifier(path, returns="features").outputs(IMAGES).features
    assert error(features, pooled(body(PIXELS))) < 1e-5


def test_two_heads_that_are_averaged_are_read_as_one(export):
    """As in a distilled DeiT."""
    heads = nn.Linear(2, 3), nn.Linear(2, 3)
    both = Step(lambda x, first, second: (first(x[:, :2]) + second(x[:, 2:])) / 2, *heads)
    outputs = op.Classifier(export(nn.Conv2d(3, 4, 3), Step(pooled), both)).outputs(IMAGES)
    assert outputs.features.shape == (7, 4)
    assert (
        error(outputs.features @ outputs.head.weight.T + outputs.head.bias, outputs.logits) < 1e-5
    )


def test_the_input_of_an_unproved_head_can_be_named(export):
    body, last = nn.Conv2d(3, 4, 3), nn.Sequential(nn.Conv2d(4, 3, 1), nn.ReLU(), Step(pooled))
    outputs = op.Classifier(export(body, last), layer="head.input").outputs(IMAGES)
    assert error(outputs.features, pooled(body(PIXELS))) < 1e-5
    assert error(outputs.logits, last(body(PIXELS))) < 1e-5


@pytest.mark.parametrize(
    ("nodes", "fingerprint"),
    [
        ("y = Gemm<transB=1>(f, w, b)", "ba8dc125d7b91b9e"),
        ("m = MatMul(f, w) y = Add(m, b)", "2fa049314310be0b"),
        ("t = Transpose(w) y = MatMul(f, t)", "42ca9073d54b4771"),
    ],
)
def test_a_file_keeps_the_fingerprint_that_saved_detectors_hold(nodes, fingerprint, tmp_path):
    text = f"""<ir_version: 8, opset_import: ["": 17]>
    net (float[n, 1, 1, 2] x) => (float[n, 2] y)
    <float[2, 2] w = {{1, 2, 3, 4}}, float[2] b = {{5, 6}}>
    {{ f = Flatten(x) {nodes} }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    assert op.Classifier(tmp_path / "net.onnx").fingerprint() == fingerprint
