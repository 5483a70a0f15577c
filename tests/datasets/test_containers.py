"""Loaders, streams and Datasets that hold more, or do more, than give images and classes."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data.loader import MultiEpochsDataLoader
from torch.utils.data import DataLoader, RandomSampler, Sampler

import oodpaper as op
from tests.tiny_classifier import as_pixels, labelled_images, noise_images, tiny_net

TRAIN, (IMAGES, LABELS), OOD = labelled_images(90), labelled_images(70, 1), {"": noise_images(9)}
PIXELS, MODEL = as_pixels(IMAGES), op.Classifier(tiny_net())
KNN = op.KNN(3).fit(MODEL, TRAIN)
SCORES = KNN.score(IMAGES)


def compared(test, train=TRAIN):
    return op.compare(MODEL, {"": op.KNN(3)}, train=train, test=test, ood=OOD).id_scores[""]


@pytest.mark.parametrize(
    "targets",
    [
        np.eye(3)[LABELS],
        [Image.new("L", (6, 6))] * 70,
        [{"boxes": []}] * 70,
        [[[0, 0, 1, 1]] * count for count in LABELS],
        [np.nan] * 70,
    ],
)
def test_targets_that_are_no_classes_are_passed_over(targets):
    dataset = list(zip(PIXELS, targets, strict=True))
    np.testing.assert_allclose(compared(dataset), SCORES, atol=1e-5)
    assert op.MSP().fit(MODEL, dataset).class_names() is None
    assert KNN.copy().calibrate(dataset).calibration.images == 70
    with pytest.raises(ValueError, match="one class each"):
        op.Mahalanobis().fit(MODEL, dataset)


class Inverting(DataLoader):
    def __iter__(self):
        return (1 - batch for batch in super().__iter__())


class Balancing(Sampler):
    indices = range(30)

    def __iter__(self):
        return iter(torch.randint(30, [30]).tolist())


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: Inverting(1 - PIXELS, 16, shuffle=True), 70),
        (lambda: MultiEpochsDataLoader(PIXELS, 16, shuffle=True), 70),
        (lambda: DataLoader(PIXELS, 8, sampler=RandomSampler(range(30))), 30),
        (lambda: DataLoader(PIXELS, 8, sampler=iter(range(30))), 30),
        (lambda: DataLoader(PIXELS, 8, sampler=Balancing()), 30),
    ],
)
def test_a_loader_gives_its_own_images_once_and_in_order(make, count):
    np.testing.assert_allclose(KNN.score(make()), SCORES[:count], atol=1e-5)


def refilling(images, labels):
    frame = np.empty_like(images[0])
    for frame[:], label in zip(images, labels, strict=True):
        yield frame, label


def closing(images, labels):
    for image, label in zip(images, labels, strict=True):
        with io.BytesIO() as file:
            Image.fromarray(image).save(file, "png")
            yield Image.open(file), label


@pytest.mark.parametrize("stream", [refilling, closing])
def test_looking_ahead_in_a_stream_changes_no_image(stream):
    np.testing.assert_allclose(compared(stream(IMAGES, LABELS), stream(*TRAIN)), SCORES, atol=1e-5)


def test_one_subfolder_of_training_images_is_no_missing_class():
    with pytest.warns(UserWarning, match="1 of the network's 3 classes"):
        found = compared((IMAGES, LABELS), (TRAIN[0], ["images"] * 90))
    np.testing.assert_allclose(found, SCORES, atol=1e-5)


def test_labelled_test_images_take_the_size_of_unlabelled_training_images():
    larger, labels = labelled_images(6, 2, side=9)
    found = compared(([*IMAGES, *larger], [*LABELS, *labels]), TRAIN[0])
    np.testing.assert_allclose(found, [*SCORES, *KNN.score(larger)], atol=1e-5)
