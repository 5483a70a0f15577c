import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import oodpaper as op
from tests.tiny_classifier import (
    MEAN,
    STD,
    as_pixels,
    labelled_images,
    noise_images,
    tiny_model,
    tiny_net,
)

IMAGES = noise_images(9)


def normalised(pixels):
    return (pixels - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)


class Around(nn.Module):
    """The tiny network, between two functions."""

    def __init__(self, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.net, self.before, self.after = tiny_net(), before, after

    def forward(self, x):
        return self.after(self.net(self.before(x)))


def assert_same(found, expected):
    torch.testing.assert_close(found, expected.double(), rtol=1e-4, atol=1e-5)


def test_features_are_the_input_of_the_last_linear_layer():
    net, inputs = tiny_net(), normalised(as_pixels(IMAGES))
    outputs = tiny_model(net).outputs(IMAGES)
    assert_same(outputs.features, net[:-1](inputs))
    assert_same(outputs.logits, net(inputs))
    assert_same(outputs.head.weight, net[-1].weight)


def test_the_last_layer_to_run_counts_and_not_the_last_defined():
    net = Around()
    net.unused = nn.Linear(2, 2)
    assert_same(tiny_model(net).outputs(IMAGES).features, tiny_model().outputs(IMAGES).features)


def test_a_map_is_averaged_before_an_in_place_relu_reaches_it():
    outputs = tiny_model(layer="1").outputs(IMAGES)
    assert_same(outputs.features, tiny_net()[:2](normalised(as_pixels(IMAGES))).mean(dim=(2, 3)))
    assert outputs.head is None


def test_tokens_are_averaged():
    net = nn.Sequential(nn.Flatten(2), nn.Linear(36, 5), nn.Flatten(), nn.Linear(15, 2))
    features = op.Classifier(net, layer="1").outputs(IMAGES).features
    assert_same(features, net[:2](as_pixels(IMAGES)).mean(dim=1))


@pytest.mark.parametrize(
    "after",
    [
        lambda x: SimpleNamespace(logits=x),
        lambda x: {"loss": None, "logits": x},
        lambda x: (x, "more"),
        lambda x: x[:, :, None, None],
        lambda x: x.softmax(1),
        lambda x: x.log_softmax(1),
        torch.sigmoid,
    ],
)
def test_logits_are_found_in_a_wrapper_and_before_a_softmax(after):
    found, expected = tiny_model(Around(after=after)).outputs(IMAGES), tiny_model().outputs(IMAGES)
    assert_same(found.logits, expected.logits)
    assert_same(found.head.weight, expected.head.weight)


@pytest.mark.parametrize(
    "after, message",
    [
        (lambda x: (x / 2).softmax(1), "are probabilities"),
        (lambda x: (x / 2).log_softmax(1), "are log-probabilities"),
        (lambda x: x.argmax(1).tolist(), "must return a row of logits or features per image"),
        (lambda x: x.T, "a row per image, but returns a column"),
        (lambda x: x * torch.inf, r"logits of images\[0\] hold NaN or infinity"),
    ],
)
def test_other_outputs_are_refused(after, message):
    with pytest.raises(ValueError, match=message):
        tiny_model(Around(after=after)).outputs(IMAGES)


@pytest.mark.parametrize("fails", [False, True])
def test_the_network_is_left_as_it_was(fails):
    net = tiny_net().train()
    net[3].eval()
    net[0].weight.grad = torch.ones_like(net[0].weight)
    net[0].bias.requires_grad_(False)
    net[-1].register_forward_hook(lambda *_: None)

    def state():
        hooks = [(m.training, len(m._forward_hooks)) for m in net.modules()]
        parameters = [(p.requires_grad, p.stride(), str(p.grad)) for p in net.parameters()]
        return hooks, parameters, [tensor.tolist() for tensor in net.state_dict().values()]

    before, train = state(), labelled_images(30)
    detector = op.Mahalanobis(epsilon=0.01).fit(tiny_model(net), train)
    if fails:
        with pytest.raises(RuntimeError, match="set the model's `size`"):
            tiny_model(net).outputs(noise_images(2, side=1))
    else:
        in_eval_mode = op.Mahalanobis(epsilon=0.01).fit(tiny_model(), train)
        assert np.array_equal(detector.score(IMAGES), in_eval_mode.score(IMAGES))
    assert state() == before


@pytest.mark.cuda
def test_a_network_on_a_gpu_gives_the_same_scores_and_stays_there():
    net, train = tiny_net().cuda(), labelled_images(30)
    on_gpu, on_cpu = (op.POD().fit(tiny_model(n), train).score(IMAGES) for n in (net, tiny_net()))
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=1e-3)
    assert net[0].weight.is_cuda


def test_epsilon_is_in_pixels_wherever_the_normalising_happens():
    inside = op.ODIN(epsilon=0.01).fit(op.Classifier(Around(before=normalised))).score(IMAGES)
    outside = op.ODIN(epsilon=0.01).fit(tiny_model()).score(IMAGES)
    np.testing.assert_allclose(inside, outside, rtol=1e-7)
    assert (outside > op.ODIN().fit(tiny_model()).score(IMAGES)).all()


def test_a_brightened_copy_is_not_normalised_away():
    train, test = labelled_images(90), as_pixels(labelled_images(30, seed=1)[0])
    ood = {"bright": test + 0.17}
    result = op.compare(tiny_model(), {"m": op.Mahalanobis()}, train=train, test=test, ood=ood)
    assert result.table["auroc"][0] > 0.9


@pytest.mark.parametrize("channels", [1, 2, 7])
def test_any_channel_count(channels):
    net, pixels = tiny_net(channels=channels), torch.rand(4, channels, 9, 12)
    assert_same(op.Classifier(net).outputs(pixels).logits, net(pixels))


def test_a_network_that_flattens_with_view():
    net = Around(before=lambda x: x.view(len(x), -1).view(x.shape))
    assert_same(tiny_model(net).outputs(IMAGES).logits, tiny_model().outputs(IMAGES).logits)


def test_a_network_without_a_linear_layer_needs_a_layer_only_for_features():
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 4))
    assert op.MSP().fit(op.Classifier(net)).score(IMAGES).shape == (9,)
    assert op.KNN().fit(op.Classifier(net, layer="0"), IMAGES).bank.shape == (9, 4)
    with pytest.raises(ValueError, match=r"Classifier\(layer=\)"):
        op.KNN().fit(op.Classifier(net), IMAGES)


def test_wrapping_a_network_keeps_its_fingerprint():
    net = tiny_net()
    assert tiny_model(nn.Sequential(copy.deepcopy(net))).fingerprint() == tiny_model().fingerprint()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"mean": [123.7, 116.3, 103.5]}, "Divide 0-255 values by 255"),
        ({"std": 0}, "std is above 0"),
        ({"layer": "fc"}, "'fc' is not in the network, which has 0, 1"),
        ({"size": 0}, "size must be"),
        ({"crop": 0.875}, "needs a size"),
        ({"batch_size": 0}, "batch_size must be"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        op.Classifier(tiny_net(), **options)


@pytest.mark.parametrize("shape", [(8, 8), (8, 12), (9, 14)])
def test_a_map_with_its_channels_last_is_averaged_over_its_positions(shape):
    class ChannelsLast(nn.Module):
        def forward(self, x):
            return x.permute(0, 2, 3, 1)

    net = nn.Sequential(nn.Conv2d(3, 48, 2, 2), ChannelsLast(), nn.Flatten())
    pixels = torch.rand(2, 3, *shape)
    for layer in "01":
        features = op.Classifier(net, layer=layer).outputs(pixels).features
        assert_same(features, net[0](pixels).mean(dim=(2, 3)))


@pytest.mark.parametrize("way", ["wrapped", "in place", "its forward"])
def test_a_compiled_network_that_has_run_before_still_gives_features(way):
    net = Around()
    if way == "wrapped":
        net = torch.compile(net, backend="eager")
    elif way == "in place":
        net.compile(backend="eager")
    else:
        net.forward = torch.compile(net.forward, backend="eager")
    with torch.no_grad():
        net(as_pixels(IMAGES))
    assert_same(tiny_model(net).outputs(IMAGES).features, tiny_model().outputs(IMAGES).features)


def test_data_parallel_gives_the_features_of_the_whole_batch():
    class OnTwoGpus(nn.DataParallel):
        def forward(self, x):
            return torch.cat([self.module(share) for share in x.chunk(2)])

    found = tiny_model(OnTwoGpus(tiny_net()).cpu()).outputs(IMAGES)
    assert_same(found.features, tiny_model().outputs(IMAGES).features)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_layer_of_torchscript_is_refused_with_the_cause():
    with pytest.raises(ValueError, match="is TorchScript"):
        op.Classifier(torch.jit.script(nn.Sequential(nn.Flatten())), layer="0")


def test_running_out_of_memory_points_to_the_batch_size():
    def exhaust(x):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError, match="Lower the model's `batch_size`"):
        tiny_model(Around(before=exhaust)).outputs(IMAGES)


@pytest.mark.parametrize("change", ["fused optimiser", "through .data", "a new layer"])
def test_changes_that_torch_does_not_count_still_end_a_fit(change):
    net = tiny_net()
    detector = op.KNN().fit(tiny_model(net), IMAGES)
    if change == "fused optimiser":
        net(as_pixels(IMAGES)).sum().backward()
        torch.optim.AdamW(net.parameters(), fused=True).step()
    elif change == "through .data":
        net[4].weight.data.mul_(0.999)
    else:
        net[0] = tiny_net(seed=1)[0]
    with pytest.raises(ValueError, match="changed since the detector was fitted"):
        detector.score(IMAGES)


def test_a_channel_count_that_has_the_images_proportions_by_chance_changes_nothing():
    net, pixels = nn.Sequential(nn.Conv2d(3, 8, 7), nn.Flatten()), torch.rand(2, 3, 32, 100)
    features = op.Classifier(net, layer="0").outputs(pixels).features
    assert_same(features, net[0](pixels).mean(dim=(2, 3)))


class Prepared(nn.Module):
    """As LeViT's attention, it makes a table for evaluation."""

    def train(self, mode=True):
        self.table = None if mode else torch.ones(3)
        return super().train(mode)

    def forward(self, x):
        return x if self.training else x + self.table


def test_a_modules_own_train_method_is_called_both_ways():
    net = nn.Sequential(tiny_net(), Prepared()).train()
    detector = op.MaxLogit().fit(tiny_model(net)).calibrate(noise_images(60))
    expected = op.MaxLogit().fit(tiny_model()).score(IMAGES) + 1
    np.testing.assert_allclose(detector.score(IMAGES), expected, rtol=1e-5)
    assert net[1].training and net[1].table is None


@pytest.mark.parametrize(
    "net, message",
    [
        (nn.BatchNorm1d(3, track_running_stats=False), "BatchNorm1d without running statistics"),
        (lambda x: nn.functional.dropout(x.repeat(1, 9)), "other outputs at each pass"),
        (lambda x: x - x.mean(dim=0), "depend on the other images of its batch"),
    ],
)
def test_a_network_whose_outputs_depend_on_more_than_the_image_is_refused(net, message):
    with pytest.raises(ValueError, match=message):
        op.MSP().fit(tiny_model(Around(after=net))).score(IMAGES)


def test_a_network_that_its_batch_moves_slightly_gets_one_image_at_a_time():
    net = Around(before=lambda x: x * (1 + 0.02 * x.max()))
    expected = torch.cat([net(image) for image in normalised(as_pixels(IMAGES)).split(1)])
    assert_same(tiny_model(net).outputs(IMAGES).logits, expected)


def test_a_pass_through_one_network_does_not_wait_for_another(request):
    slow, quick = (op.MSP().fit(tiny_model()) for _ in range(2))
    is_inside, may_leave = threading.Event(), threading.Event()
    slow.model.net.register_forward_hook(lambda *_: is_inside.set() or may_leave.wait() and None)
    conv = torch.backends.mkldnn.conv
    request.addfinalizer(lambda was=conv.fp32_precision: setattr(conv, "fp32_precision", was))
    conv.fp32_precision = "bf16"
    with ThreadPoolExecutor(2) as threads:
        waiting = threads.submit(slow.score, IMAGES)
        try:
            assert is_inside.wait(60)
            scores = threads.submit(quick.score, IMAGES).result(60)
            assert conv.fp32_precision == "ieee"  # the first still needs it
        finally:
            may_leave.set()
    assert np.array_equal(waiting.result(), scores) and conv.fp32_precision == "bf16"
