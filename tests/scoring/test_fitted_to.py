"""What is settled at a fit: the preprocessing, the size, the classes and the images seen."""

import copy
import io
import warnings
from functools import cache

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import oodpaper as op
from oodpaper.scoring.seen import Seen
from tests.tiny_classifier import as_pixels, labelled_images, noise_images, tiny_model, tiny_net

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TRAIN, HELD_OUT, OTHERS = labelled_images(90), labelled_images(70, 1)[0], noise_images(9)
MISTAKES = "stand-in: wrong predictions"
DIGITS = torch.tensor(load_digits().images[:, None] / 16).float()
DIGIT = load_digits().target


@cache
def digits_net(mean=0.0, std=1.0, steps=60):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU())
        net.append(nn.Linear(32, 10))
    optimiser = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(steps):
        optimiser.zero_grad()
        F.cross_entropy(net((DIGITS[:900] - mean) / std), torch.tensor(DIGIT[:900])).backward()
        optimiser.step()
    return net.eval()


@pytest.mark.parametrize("mean, std", [(0.3, 0.38), (0.5, 0.5), (0, 1 / 255)])
def test_a_forgotten_normalisation_is_refused_wherever_there_are_labels(mean, std):
    net, train = digits_net(mean, std), (DIGITS[:300], DIGIT[:300])
    reordered = DataLoader(TensorDataset(DIGITS[:300], torch.tensor(3 * DIGIT[:300] % 10)), 50)
    for use in (
        lambda model: op.KNN(3).fit(model, train),
        lambda model: op.MSP().fit(model, reordered),
        lambda model: op.KNN(3).fit(model, zip(*train, strict=True)),
        lambda model: op.compare(model, {"": op.MSP()}, test=train, ood={"": 1 - DIGITS[:9]}),
    ):
        with pytest.raises(ValueError, match="not fed as it was trained.*State the mean"):
            use(op.Classifier(net, channels=1))
        use(op.Classifier(net, mean, std, channels=1))
    op.KNN(3).fit(op.Classifier(net, 0, 1, channels=1), train)  # what is stated is not doubted


def test_a_forgotten_normalisation_shows_in_an_embedding_and_in_some_of_the_classes():
    net, some = digits_net(0, 1 / 255), np.isin(DIGIT, [3, 7])
    embedding = nn.Sequential(nn.Flatten(), nn.Threshold(9, 0), nn.LayerNorm(64))  # for 0 to 255
    for given, rows in [(embedding, slice(300)), (net, some)]:
        with pytest.raises(ValueError, match="not fed as it was trained"):
            op.MSP().fit(op.Classifier(given, channels=1), (DIGITS[rows], DIGIT[rows]))


@pytest.mark.parametrize("steps", [0, 3, 60])
def test_a_rightly_fed_network_runs_however_weak_and_a_stream_loses_no_image(steps):
    model = op.Classifier(digits_net(steps=steps), channels=1)
    detector = op.KNN(3).fit(model, zip(DIGITS[:400], DIGIT[:400], strict=True))
    assert len(detector.bank) == 400


def test_a_timm_network_is_fed_as_its_own_transform_would():
    net, picture = (
        timm.create_model("test_resnet").eval(),
        Image.fromarray(noise_images(1, 0, 200)[0]),
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    expected = net(transform(picture)[None]).double()
    for given in (net, nn.DataParallel(net).cpu()):
        torch.testing.assert_close(
            op.Classifier(given).outputs(picture).logits, expected, atol=2e-3, rtol=0
        )
    assert op.Classifier(net, 0, 1).form.size is None


def test_images_are_scaled_to_the_size_of_the_fit_or_else_of_the_calibration(tmp_path):
    large = noise_images(5, side=18)
    for kind, fit in [
        (op.KNN, lambda d, model: d.fit(model, TRAIN)),
        (op.KNN, lambda d, model: d.fit(model, model.outputs(TRAIN))),
        (op.MSP, lambda d, model: d.fit(model, TRAIN)),
        (op.MSP, lambda d, model: d.fit(model).calibrate(HELD_OUT)),
    ]:
        expected, detector = fit(kind(), tiny_model(size=6)).score(large), fit(kind(), tiny_model())
        detector.save(tmp_path / "saved")
        for each in (detector, op.load_detector(tmp_path / "saved", tiny_model())):
            np.testing.assert_allclose(each.score(large), expected, rtol=1e-6)


def test_several_sizes_with_none_to_scale_to_are_refused():
    large, used = noise_images(5, side=18), op.MSP().fit(tiny_model())
    used.score(OTHERS)
    for use in (
        lambda: op.KNN().fit(tiny_model(), [*OTHERS, *large]),
        lambda: op.MSP().fit(tiny_model()).score([*OTHERS, *large]),
        lambda: used.score(large),
        lambda: op.compare(tiny_model(), {"": op.MSP()}, test=OTHERS, ood={"": large}),
    ):
        with pytest.raises(ValueError, match="18 x 18 px, but earlier images have 6 x 6 px"):
            use()


def tempered():
    net = tiny_net()
    net.register_forward_hook(lambda module, given, logits: logits / 2)
    return tiny_model(net)


@pytest.mark.parametrize(
    "other, message",
    [
        (lambda: tiny_model(tiny_net(seed=1)), "other weights"),
        (tempered, "other weights or outputs"),
        (lambda: op.Classifier(tiny_net(), 0.5, 0.5), "mean="),
        (lambda: tiny_model(size=9), "size="),
        (lambda: tiny_model(size=6, crop=0.75), "crop="),
        (lambda: tiny_model(layer="4"), "layer="),
    ],
)
def test_the_outputs_of_another_model_are_refused(other, message):
    model, stale = tiny_model(size=6), other().outputs(HELD_OUT)
    for use in (
        lambda: op.KNN().fit(model, stale),
        lambda: op.KNN().fit(model, TRAIN).score(stale),
        lambda: op.KNN().fit(train=model.outputs(TRAIN)).calibrate(stale),
        lambda: op.MSP().fit().calibrate(model.outputs(HELD_OUT)).is_ood(stale),
        lambda: op.compare(None, {"": op.MSP()}, test=model.outputs(OTHERS), ood={"": stale}),
    ):
        with pytest.raises(ValueError, match=f"come from different models, with {message}"):
            use()


@pytest.mark.parametrize("kind", [op.KNN, op.MSP])
def test_training_images_are_refused_for_calibration_and_as_a_test_set(kind, tmp_path):
    model = tiny_model()
    detector = kind().fit(model, TRAIN).calibrate(HELD_OUT)
    threshold = detector.calibration.threshold
    detector.save(tmp_path / "saved")
    pictures = list(map(Image.fromarray, TRAIN[0][:65]))
    for again in (as_pixels(TRAIN[0][70:5:-1].copy()), pictures, model.outputs(pictures)):
        with pytest.raises(ValueError, match="65 of the 65 images .* are also training images"):
            detector.calibrate(again)
        with pytest.raises(ValueError, match="many of the 65 images .* are also training images"):
            op.load_detector(tmp_path / "saved", model).calibrate(again)
        with pytest.raises(ValueError, match="from test are also training images"):
            op.compare(model, {"": kind()}, train=TRAIN, test=again, ood={"": OTHERS})
    assert detector.calibration.threshold == threshold
    assert detector.calibrate(np.r_[HELD_OUT, TRAIN[0][:2]]).calibration.images == 70


def test_the_arrays_of_the_fit_are_refused_for_calibration():
    features = np.random.default_rng(0).random((200, 4), np.float32)
    detector = op.KNN().fit(train=op.Outputs(features[:100])).calibrate(op.Outputs(features[100:]))
    with pytest.raises(ValueError, match="30 of the 60 images"):
        detector.calibrate(op.Outputs(features[70:130]))


def test_coarse_logits_that_recur_by_chance_are_not_taken_for_training_images():
    train, held_out = (op.Outputs(logits=torch.randn(3000, 2).mul(8).round()) for _ in range(2))
    assert op.MSP().fit(train=train).calibrate(held_out).calibration.images == 3000


def test_a_setting_is_not_calibrated_on_the_images_that_chose_it():
    detectors = {"tuned": [op.ODIN(1), op.ODIN(10)], "plain": op.MSP()}
    sets = {"test": OTHERS, "ood": {"": noise_images(9, 1)}}
    result = op.compare(tiny_model(), detectors, **sets, validation=(HELD_OUT, noise_images(9, 2)))
    result.detectors["plain"].calibrate(HELD_OUT)
    with pytest.raises(ValueError, match="are also validation images"):
        result.detectors["tuned"].calibrate(HELD_OUT)


def test_a_saved_detector_does_not_tell_whether_one_image_was_in_its_training_set(tmp_path):
    op.MSP().fit(tiny_model(), TRAIN).save(tmp_path / "msp")
    held = safetensors.torch.load_file(tmp_path / "msp").values()
    assert sorted(tuple(tensor.shape) for tensor in held) == [(1, 3), (16384,)]

    rng = np.random.default_rng(0)
    for count in (100, 50_000):
        members, others = torch.from_numpy(rng.integers(2**32, size=(2, count)))
        sketch = Seen(members).blurred()
        bits = np.unpackbits(sketch.sketch.numpy())
        assert abs(bits.mean() - 0.5) < 0.02
        assert (
            abs((bits[others % len(bits)] == others.numpy() // len(bits) % 2).mean() - 0.5) < 0.15
        )
        assert sketch.overlap(members[:60]) and not sketch.overlap(others)


@pytest.mark.parametrize(
    "names", [list("abcdefghij"), list("jcfaibehdg"), [str(5 + n) for n in range(10)]]
)
def test_classes_are_matched_with_the_logits_however_they_sort(names):
    model, labels = op.Classifier(digits_net(), channels=1), np.array(names)[DIGIT]
    is_wrong = digits_net()(DIGITS[900:]).argmax(1).numpy() != DIGIT[900:]
    result = op.compare(model, {"": op.MSP()}, test=(DIGITS[900:], labels[900:]))
    assert len(result.ood_scores[""][MISTAKES]) == is_wrong.sum()
    for detector in (op.MSP(), op.POD()):
        assert detector.fit(model, (DIGITS[:900], labels[:900])).class_names() == names


def test_named_logits_match_a_test_set_of_some_of_their_classes():
    model = op.Classifier(digits_net(steps=8), 0, 1, channels=1, classes=list("jcfaibehdg"))
    images, digit = DIGITS[DIGIT > 4], DIGIT[DIGIT > 4]
    result = op.compare(model, {"": op.MSP()}, test=(images, np.array(model.classes)[digit]))
    is_wrong = model.net(images).argmax(1).numpy() != digit
    assert len(result.ood_scores[""][MISTAKES]) == is_wrong.sum()
    with pytest.raises(ValueError, match="classes has 2 names, but there are 3 logits"):
        op.MSP().fit(tiny_model(classes=["a", "b"]))


@pytest.mark.parametrize("form", [tuple, lambda pair: list(zip(*pair, strict=True))])
def test_id_images_of_classes_that_the_training_images_lack_are_refused(form):
    warnings.filterwarnings("ignore", "The training images have 7")
    model, is_kept = op.Classifier(digits_net(), channels=1), DIGIT[:900] < 7
    train, test = (DIGITS[:900][is_kept], DIGIT[:900][is_kept]), form((DIGITS[900:], DIGIT[900:]))
    sets = {"train": train, "test": test, "ood": {"": 1 - DIGITS[:9]}}
    with pytest.raises(ValueError, match="test has 10 classes.* 7, without 7, 8, 9"):
        op.compare(model, {"": op.KNN()}, **sets)
    with pytest.raises(ValueError, match="without 7, 8, 9"):
        op.KNN().fit(model, train).calibrate(test)
    op.compare(model, {"": op.MSP()}, **sets)  # which learns nothing from them


@pytest.mark.parametrize("first_train, first_test", [(0, 1), (1, 0)])
def test_labels_may_count_from_0_in_one_set_and_from_1_in_another(first_train, first_test):
    model, ood = op.Classifier(digits_net(), channels=1), {"": 1 - DIGITS[:9]}

    def aurocs(first_train, first_test):
        train = DIGITS[:900], DIGIT[:900] + first_train
        test = DIGITS[900:], DIGIT[900:] + first_test
        return op.compare(model, {"": op.KNN()}, train=train, test=test, ood=ood).table["auroc"]

    assert aurocs(first_train, first_test).equals(aurocs(0, 0))


def test_one_class_more_than_the_network_has_is_no_other_numbering():
    test = HELD_OUT, np.arange(len(HELD_OUT)) % 4
    with pytest.raises(ValueError, match="has 4 classes, and the training images 3, without 3"):
        op.KNN().fit(tiny_model(), TRAIN).calibrate(test)
    with pytest.raises(ValueError, match="has 4 classes, and the training images 3, without 3"):
        op.compare(tiny_model(), {"": op.KNN()}, train=TRAIN, test=test, ood={"": OTHERS})


@pytest.mark.parametrize(
    "build",
    [
        lambda: tiny_net()[:-1],
        lambda: tiny_net()[:-1].append(nn.LayerNorm(6)),
        lambda: tiny_net(outputs=20).append(nn.GELU()),
        lambda: tiny_net()[:3].extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()]),
    ],
)
def test_an_embedding_is_the_features_and_has_no_logits(build):
    net = build()
    model = op.Classifier(net)
    found = model.outputs(OTHERS)
    torch.testing.assert_close(found.features, net(as_pixels(OTHERS)).double(), rtol=0, atol=1e-5)
    detector = op.KNN().fit(model, TRAIN[0]).calibrate(HELD_OUT)
    assert set(detector.predict(OTHERS).label) == {-1} and detector.class_names() is None
    with pytest.raises(ValueError, match="give labelled training images"):
        op.MSP().fit(model, TRAIN[0])
    assert op.Classifier(net, returns="logits").outputs(OTHERS).logits.equal(found.features)


def test_an_embedding_as_wide_as_the_classes_must_be_declared():
    net = tiny_net().append(nn.ReLU())
    with pytest.raises(ValueError, match="Say which they are"):
        op.MSP().fit(tiny_model(net), TRAIN)
    assert op.MSP().fit(tiny_model(net, returns="features"), TRAIN).fitted_to.head


def test_labels_give_an_embedding_a_head_that_is_saved_and_served(tmp_path):
    net, labels = copy.deepcopy(digits_net()[:-1]), np.array(list("jcfaibehdg"))[DIGIT]
    model, train = op.Classifier(net, channels=1), (DIGITS[:900], labels[:900])
    features = net(DIGITS).detach().numpy()
    peer = LogisticRegression(max_iter=999).fit(features[:900], labels[:900])
    detector = op.Energy().fit(model, train).calibrate(DIGITS[900:1200])
    detector.save(tmp_path / "saved")
    label, score, _ = detector.predict(DIGITS[1200:])
    accuracy = np.mean(np.array(detector.class_names())[label] == labels[1200:])
    assert accuracy > peer.score(features[1200:], labels[1200:]) - 0.03

    loaded = op.load_detector(tmp_path / "saved", net)
    assert loaded.class_names() == detector.class_names()
    served = loaded.as_module()(DIGITS[1200:])
    assert np.array_equal(served[0], label)
    without_model = op.load_detector(tmp_path / "saved").score(model.outputs(DIGITS[1200:]))
    unclipped = op.ReAct(100).fit(model, train).score(DIGITS[1200:])
    for found in (served[1], without_model, unclipped):
        np.testing.assert_allclose(found, score, atol=0.02)
    stepped = op.ODIN(1, epsilon=0.002).fit(model, train).score(DIGITS[1200:])
    assert (stepped > op.MSP().fit(model, train).score(DIGITS[1200:])).mean() > 0.95


def encoded(image, kind, folder, index):
    Image.fromarray(image).save(path := folder / f"{index:02}.{kind}", lossless=True)
    return path


@pytest.mark.parametrize("seed", range(4))
def test_a_score_depends_on_no_batch_order_container_or_file_format(seed, tmp_path):
    rng = np.random.default_rng(seed)
    size = [None, 5, (7, 4), 8][seed]
    images = rng.integers(0, 256, (12, *rng.integers(6, 20, 2), 3), np.uint8)
    order, kinds = rng.permutation(12), rng.choice(["png", "bmp", "tiff", "webp", "ppm"], 12)
    files = [encoded(images[i], kinds[i], tmp_path, i) for i in range(12)]
    for detector in (op.MSP(), op.KNN(), op.Mahalanobis(), op.Gram(["1"], 2)):
        expected = detector.fit(tiny_model(size=size), TRAIN).score(images)
        detector.model.choose_batch_size(int(rng.integers(1, 6)))
        for found in (
            detector.score(images[order])[order.argsort()],
            [detector.score(image[None])[0] for image in images],
            detector.score(as_pixels(images)),
            detector.score(images / 255),
            detector.score(map(Image.fromarray, images)),
            detector.score([Image.open(io.BytesIO(file.read_bytes())) for file in files]),
            detector.score(DataLoader(as_pixels(images), 5, shuffle=True, drop_last=True)),
            detector.score(tmp_path),
        ):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 * abs(expected).max())
