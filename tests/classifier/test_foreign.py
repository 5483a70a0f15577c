"""Keras and ONNX models, with the real libraries."""

import os

import numpy as np
import pytest
import torch

import oodpaper as op
from tests.tiny_classifier import MEAN, STD, labelled_images, noise_images, tiny_model, tiny_net

os.environ["KERAS_BACKEND"] = "torch"
TRAIN, IMAGES = labelled_images(60), noise_images(7)


def keras_model(last="softmax"):
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    body = [layers.Conv2D(4, 3, name="conv"), layers.BatchNormalization(), layers.Dropout(0.5)]
    stack = [keras.Input((6, 6, 3)), layers.Rescaling(1 / 255), keras.Sequential(body)]
    stack += [layers.Flatten(), layers.Dense(8, "tanh"), layers.Dense(3, last)]
    return keras.Sequential(stack)


def through(layers, images):
    values = images.astype(np.float32)
    for layer in layers:
        values = layer(values)
    return values.detach().double()


@pytest.mark.parametrize("last", ["softmax", None])
def test_a_keras_model_gives_its_logits_features_and_layers(last):
    net = keras_model(last)
    outputs = op.Classifier(net, std=1 / 255).outputs(IMAGES)
    features, (kernel, bias) = through(net.layers[:-1], IMAGES), net.layers[-1].get_weights()
    np.testing.assert_allclose(outputs.features, features, atol=1e-5)
    np.testing.assert_allclose(outputs.logits, features.numpy() @ kernel + bias, atol=1e-5)
    np.testing.assert_allclose(outputs.head.weight, kernel.T)
    maps = through([net.layers[0], net.layers[1].layers[0]], IMAGES)  # 4 x 4 x 4
    features = op.Classifier(net, std=1 / 255, layer="conv").outputs(IMAGES).features
    np.testing.assert_allclose(features, maps.mean(dim=(1, 2)), atol=1e-5)


def test_a_keras_head_may_be_a_convolution_as_in_mobilenet():
    import keras
    from keras import layers

    body = [layers.Conv2D(4, 1), layers.GlobalAveragePooling2D(keepdims=True)]
    head = [layers.Conv2D(3, 1), layers.Flatten(), layers.Softmax()]
    net = keras.Sequential([keras.Input((6, 6, 3)), *body, *head])
    outputs = op.Classifier(net, std=1 / 255).outputs(IMAGES)
    np.testing.assert_allclose(outputs.features, through(body, IMAGES).flatten(1), 1e-4)
    np.testing.assert_allclose(outputs.logits, through(body + head[:2], IMAGES), 1e-4, 1e-3)
    np.testing.assert_allclose(outputs.head.weight, head[0].get_weights()[0][0, 0].T)


def test_an_onnx_head_may_be_a_convolution(tmp_path):
    nn, path = torch.nn, tmp_path / "net.onnx"
    body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
    net = nn.Sequential(body, nn.Conv2d(4, 3, 1), nn.Flatten()).eval()
    torch.onnx.export(net, (torch.rand(2, 3, 6, 6),), path, verbose=False)
    found, expected = (op.ReAct().fit(op.Classifier(n), TRAIN).score(IMAGES) for n in (path, net))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_keras_file_takes_the_input_step_and_is_known_again(tmp_path):
    net = keras_model()
    net.compile("adam", "sparse_categorical_crossentropy")
    net.save(tmp_path / "net.keras")
    model = op.Classifier(net, std=1 / 255)
    detector = op.ODIN(epsilon=0.001).fit(model).calibrate(TRAIN[0])
    assert (detector.score(IMAGES) > op.ODIN().fit(model).score(IMAGES)).all()
    detector.save(tmp_path / "odin")
    loaded = op.load_detector(tmp_path / "odin", tmp_path / "net.keras")
    larger = noise_images(3, side=9)
    np.testing.assert_allclose(loaded.score(larger), detector.score(larger))
    net.fit(*TRAIN, verbose=0)
    with pytest.raises(ValueError, match="changed since the detector was fitted"):
        detector.score(IMAGES)


def test_a_keras_model_that_rescales_is_not_given_small_pixels_in_silence():
    with pytest.warns(UserWarning, match="from 0 to 255"):
        op.Classifier(keras_model())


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


@pytest.mark.parametrize("name", ["net.onnx", "net.keras"])
def test_a_missing_or_broken_file_is_named(name, tmp_path):
    with pytest.raises(FileNotFoundError, match=name):
        op.Classifier(tmp_path / name)
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match=f"{name} cannot be"):
        op.Classifier(tmp_path / name)
