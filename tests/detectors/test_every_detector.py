"""What every detector promises, whatever its equation."""

import copy
from functools import cache, partial

import numpy as np
import pytest
import torch

import oodpaper as op
from oodpaper.book import small_classifier
from oodpaper.datasets.catalogue import SOURCES
from oodpaper.detectors import PODFineTuned
from oodpaper.detectors.loading import _built_in
from tests.tiny_classifier import as_pixels, noise_images

# POD+FT needs a network with a pair head, and is tested with its equations.
KINDS = sorted(set(_built_in(op.Detector)) - {PODFineTuned}, key=lambda kind: kind.__name__)


class UsersOwn(op.Detector):
    def fit_outputs(self, train):
        self.bank = np.asarray(train.features)

    def score_outputs(self, batch):
        return -np.linalg.norm(np.asarray(batch.features)[:, None] - self.bank, axis=2).min(axis=1)


LAYERED = {
    kind.__name__: partial(kind, layers=["second", "hidden"])
    for kind in (op.Gram, op.LayeredMahalanobis)
}
FROM_ARRAYS = {kind.__name__: kind for kind in [*KINDS, UsersOwn] if kind.__name__ not in LAYERED}
STEPPING = {f"{k.__name__}-step": partial(k, epsilon=0.002) for k in (op.ODIN, op.Mahalanobis)}
ALL = FROM_ARRAYS | LAYERED | STEPPING
every = pytest.mark.parametrize("make", ALL.values(), ids=ALL)


@cache
def digits(name, split):
    data = SOURCES[name, split].build()
    return data.images, data.labels


@pytest.fixture(scope="module")
def net():
    return small_classifier.train(*digits("digits04", "train"))


@pytest.fixture
def model(net):
    return op.Classifier(copy.deepcopy(net))


@pytest.fixture
def train():
    return tuple(part[::2] for part in digits("digits04", "train"))


@pytest.fixture
def images():
    return digits("digits59", "test")[0][:12]


def test_every_exported_detector_is_covered():
    exported = {getattr(op, name) for name in op.__all__ if name != "Detector"}
    assert {k for k in exported if isinstance(k, type) and issubclass(k, op.Detector)} <= {*KINDS}


@every
def test_known_digits_score_higher_than_novel_ones(make, model, train):
    # ASH's default keeps 3 of this network's 32 features, and is no better than chance with them.
    detector = (op.ASH(percentile=50) if make is op.ASH else make()).fit(model, train)
    inside, outside = (detector.score(digits(n, "test")[0][::2]) for n in ("digits04", "digits59"))
    assert inside.dtype == np.float64 and inside.shape == (150,)
    assert op.auroc(inside, outside) > 0.6


@every
def test_a_score_depends_on_its_image_alone(make, model, train, images):
    detector = make().fit(model, train)
    together = detector.score(images)
    alone = [detector.score(image[None])[0] for image in images[::-1]][::-1]
    np.testing.assert_allclose(alone, together, rtol=1e-3, atol=1e-3)


@every
def test_the_callers_modes_change_nothing(make, model, train, images):
    expected = make().fit(model, train).score(images)
    model.net.train()
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with mode:
            assert np.array_equal(make().fit(model, train).score(as_pixels(images)), expected)
    assert model.net.training and all(p.grad is None for p in model.net.parameters())


@every
def test_a_new_fit_replaces_the_old_and_touches_no_other(make, model, train, images):
    other_train = tuple(part[1::2] for part in digits("digits04", "train"))
    first, second = make().fit(model, train), make().fit(model, train)
    before = first.score(images)
    second.fit(model, other_train)
    assert np.array_equal(second.score(images), make().fit(model, other_train).score(images))
    assert np.array_equal(first.score(images), before)


@every
@pytest.mark.filterwarnings("ignore:The training images have 4 of")
def test_any_labels_will_do(make, model, train, images):
    pictures, labels = train
    expected = make().fit(model, train).score(images)
    for renamed in (labels * 10, np.array(list("edcba"))[labels], labels.astype(float).tolist()):
        np.testing.assert_allclose(make().fit(model, (pictures, renamed)).score(images), expected)
    absent = make().fit(model, (pictures[labels != 2], labels[labels != 2]))
    assert np.isfinite(absent.score(images)).all()


@every
def test_nan_and_empty_sets_are_refused(make, model, train):
    pixels = as_pixels(train[0]).clone()
    pixels[277, 1, 2, 3] = torch.nan
    detector = make().fit(model, train).calibrate(digits("digits04", "test")[0][:60])
    with pytest.raises(ValueError, match=r"images\[277\] has a NaN pixel"):
        detector.is_ood(pixels)
    with pytest.raises(ValueError, match="images is empty"):
        detector.score(pixels[:0])
    if detector.needs_training_data:
        with pytest.raises(ValueError, match=r"train\[277\] has a NaN pixel"):
            detector.fit(model, (pixels, train[1]))
        with pytest.raises(ValueError, match="train is empty"):
            detector.fit(model, (pixels[:0], []))
        assert detector.calibration.images == 60  # a failed fit loses nothing
    with pytest.raises(ValueError, match="is not fitted"):
        make().score(pixels)


@every
def test_blank_and_noisy_images_get_finite_scores(make, model, train):
    odd = noise_images(3, side=16)
    odd[0], odd[1] = 0, 255
    assert np.isfinite(make().fit(model, train).score(odd)).all()


@every
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_ends_with_the_network(make, dtype, model, train, images):
    expected = make().fit(model, train).score(images)
    model.net.to(dtype)
    scores = make().fit(model, train).score(images)
    assert scores.dtype == np.float64 and np.corrcoef(scores, expected)[0, 1] > 0.95


@every
def test_saving_keeps_scores_and_threshold(make, model, train, images, tmp_path):
    detector = make().fit(model, train).calibrate(digits("digits04", "test")[0])
    detector.save(tmp_path / "saved")
    loaded = op.load_detector(tmp_path / "saved", model, UsersOwn)
    assert type(loaded) is type(detector) and loaded.calibration == detector.calibration
    np.testing.assert_allclose(loaded.score(images), detector.score(images), rtol=1e-10)
    assert np.array_equal(loaded.is_ood(images), detector.is_ood(images))


@pytest.mark.parametrize("make", FROM_ARRAYS.values(), ids=FROM_ARRAYS)
def test_arrays_give_the_same_scores_as_the_network(make, model, train, images):
    @torch.no_grad()
    def arrays(pictures, labels=None):
        features, head = model.net[:-1](as_pixels(pictures)), model.net.head
        weights = head.weight.detach().numpy(), head.bias.detach().numpy()
        return op.Outputs(features.numpy(), head(features).numpy(), labels, weights)

    scores = make().fit(train=arrays(*train)).score(arrays(images))
    np.testing.assert_allclose(scores, make().fit(model, train).score(images), rtol=1e-3, atol=1e-3)
