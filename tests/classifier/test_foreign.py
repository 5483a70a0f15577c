"""Keras models, with the real library."""

import os

import numpy as np
import pytest

import oodpaper as op
from oodpaper.classifier.foreign import as_network
from tests.tiny_classifier import labelled_images, noise_images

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


@pytest.mark.parametrize("name", ["net.onnx", "net.keras", "net.h5"])
def test_a_missing_or_broken_file_is_named(name, tmp_path):
    with pytest.raises(FileNotFoundError, match=name):
        op.Classifier(tmp_path / name)
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ValueError, match=f"{name} cannot be"):
        op.Classifier(tmp_path / name)


def after(first_steps, dtype="float32", last=None):
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    given = keras.Input((6, 6, 3), dtype=dtype)
    maps = layers.Conv2D(4, 3, padding="same")(first_steps(keras, given))
    made = last(layers, maps) if last else layers.Dense(3)(layers.Flatten()(maps))
    return keras.Model(given, made)


def rescaled(*scalings):
    return lambda k, x: k.Sequential([k.layers.Rescaling(*s) for s in scalings])(x)


def normalised(mean, std):
    return lambda k, x: k.layers.Normalization(mean=mean, variance=np.square(std))(x)


#: A model's first steps, and the value of white that they take, if they show it.
SCALINGS = {
    "Rescaling": (rescaled([1 / 255]), 255),
    "to -1 and 1": (rescaled([1 / 127.5, -1]), 255),
    "twice, by mistake": (rescaled([1 / 255], [1 / 255]), 255),
    "up for a base that takes bytes": (rescaled([255], [1 / 255]), 1),
    "16 bits": (rescaled([1 / 65535]), 65535),
    "Normalization of bytes": (normalised([124, 116, 104], [58, 57, 57]), 255),
    "Normalization of [0, 1]": (normalised([0.49, 0.46, 0.41], [0.23, 0.22, 0.22]), 1),
    "MobileNet's": (lambda k, x: k.applications.mobilenet_v2.preprocess_input(x), 255),
    "ResNet's": (lambda k, x: k.applications.resnet.preprocess_input(x), 255),
    "DenseNet's": (lambda k, x: k.applications.densenet.preprocess_input(x), 255),
    "padded": (lambda k, x: k.layers.ZeroPadding2D(4)(k.layers.Resizing(4, 4)(x) / 255), 255),
    "none": (lambda k, x: x, None),
    "from -1 and 1": (rescaled([0.5, 0.5]), None),
    "Inception's, of normalised pixels": (rescaled([0.45, -0.09]), None),
    "after a layer": (lambda k, x: k.layers.Rescaling(1 / 255)(k.layers.Conv2D(3, 1)(x)), None),
}


@pytest.mark.parametrize("name", SCALINGS)
def test_a_keras_model_that_scales_its_pixels_gets_the_range_that_it_takes(name):
    first_steps, white = SCALINGS[name]
    net = after(first_steps)
    scaling = {"mean": 0, "std": 1 / white} if white else {}
    assert as_network(net).record == {"size": (6, 6), "channels": 3} | scaling
    expected = through([net], IMAGES / 255 * (white or 1))
    np.testing.assert_allclose(op.Classifier(net).outputs(IMAGES).logits, expected, 1e-3, 1e-3)


def test_a_keras_model_of_bytes_gets_them_rounded_and_never_wrapped_around():
    net = after(lambda k, x: k.ops.cast(x, "float32"), "uint8")
    nearly = (IMAGES / 255 - 0.001).clip(0).astype(np.float32).transpose(0, 3, 1, 2)
    found = op.Classifier(net).outputs(nearly).logits
    np.testing.assert_allclose(found, through([net], IMAGES), 1e-4, 1e-3)
    with pytest.raises(ValueError, match="takes uint8 pixels, from 0 to 255"):
        op.Classifier(net, 0.5, 0.005).outputs(IMAGES)


def test_a_subclassed_keras_model_shows_its_channels_and_its_scaling():
    import keras

    class Grey(keras.Model):
        def __init__(self):
            super().__init__()
            self.conv = keras.layers.Conv2D(3, 3)

        def call(self, x):
            return keras.ops.mean(self.conv(x / 255), axis=(1, 2))

    (net := Grey())(np.zeros((1, 6, 6, 1), np.float32))
    assert as_network(net).record == {"channels": 1, "mean": 0, "std": 1 / 255}


def pooled(layers, maps):
    return layers.GlobalAveragePooling2D()(maps)


#: A model's last steps, and whether they show that it has no head.
ENDINGS = {
    "ResNet's body": (lambda L, x: pooled(L, L.ReLU()(L.Add()([x, L.Conv2D(4, 1)(x)]))), True),
    "MobileNet's body": (lambda L, x: pooled(L, L.ReLU(6)(x)), True),
    "EfficientNet's map": (lambda L, x: L.Activation("swish")(x), True),
    "ConvNeXt's body": (lambda L, x: L.LayerNormalization()(pooled(L, x)), True),
    "a hidden layer": (lambda L, x: L.Dense(4, "relu")(pooled(L, x)), True),
    "a unit length": (lambda L, x: L.UnitNormalization()(L.Dense(4)(pooled(L, x))), True),
    "a head": (lambda L, x: L.Dense(4)(L.Dense(4, "relu")(pooled(L, x))), False),
    "VGG's": (lambda L, x: pooled(L, L.Conv2D(4, 2, activation="relu")(x)), True),
    "SqueezeNet's head": (lambda L, x: pooled(L, L.Conv2D(4, 1, activation="relu")(x)), False),
    "two heads": (lambda L, x: L.Add()([L.Dense(4)(pooled(L, x)) for _ in "ab"]), False),
    "a softmax": (lambda L, x: L.Softmax()(L.LayerNormalization()(pooled(L, x))), False),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_keras_model_is_an_embedding_only_if_it_certainly_has_no_head(name):
    import keras

    last, is_embedding = ENDINGS[name]
    net = after(lambda k, x: x, last=last)
    for model in (net, keras.Sequential([keras.Input((6, 6, 3)), net])):
        assert as_network(model).record.get("returns") == ("features" if is_embedding else None)
    if is_embedding:
        made = through([net], IMAGES / 255)
        expected = made.mean(dim=(1, 2)) if made.ndim == 4 else made
        np.testing.assert_allclose(op.Classifier(net).outputs(IMAGES).features, expected, atol=1e-5)


def test_an_h5_file_is_read_unless_it_holds_only_weights(tmp_path):
    net = keras_model(None)
    net.save(tmp_path / "net.h5")
    found = op.Classifier(tmp_path / "net.h5").outputs(IMAGES).logits
    np.testing.assert_allclose(found, through([net], IMAGES), atol=1e-5)
    net.save_weights(tmp_path / "net.weights.h5")
    with pytest.raises(ValueError, match="holds only weights"):
        op.Classifier(tmp_path / "net.weights.h5")
