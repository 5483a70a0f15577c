"""Proving, on labelled images, a normalisation that the user has not stated."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from oodpaper.classifier.classes import (
    are_right,
    is_clearly_better,
    likely_matches,
    right_in_any_order,
)
from oodpaper.classifier.outputs import Outputs
from oodpaper.classifier.wrapper import Classifier
from oodpaper.datasets.image_set import ImageSet

_FIRST_LOOK, _SECOND_LOOK = 64, 256  # images
_GOOD_ENOUGH, _MANY_CLASSES = 0.9, 8
_EMBEDDING_GAIN = 0.15  # one that was trained on other images may gain a little from any change
_USUAL: list[dict[str, Any]] = [
    {"mean": 0, "std": 1},
    {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    {"mean": 0.5, "std": 0.5},
    {"mean": 0, "std": 0.00392157},  # pixels from 0 to 255
]


def check_preprocessing(model: Classifier, images: ImageSet) -> None:
    """Refuse if another usual preprocessing classifies the images clearly better.

    A weak network passes, since no other preprocessing helps it.
    """
    if "std" in model.stated or not images.may_have_labels:
        return
    few = images.sample(_FIRST_LOOK)
    right = _right(model, few)
    if right is None or right.mean() >= _GOOD_ENOUGH:
        return
    # A size that came from the training images holds for the others too.
    stated: dict[str, Any] = {} if "size" in model.recorded else {"size": model.form.size}
    gains = []
    for change in _changes(model, few):
        with suppress(RuntimeError, AssertionError, ValueError):  # it takes no such images
            other = Classifier(model.net, **stated | model.stated | change)
            if (found := _right(other, few)) is not None:
                gains.append((found.sum() - right.sum(), change, other))
    gain, change, other = max(gains, key=lambda entry: entry[0], default=(0, {}, model))
    if gain <= 0:
        return
    more = images.sample(_SECOND_LOOK)
    now, then, labels = _right(model, more), _right(other, more), more.labels()
    if now is None or then is None or labels is None or not is_clearly_better(then, now):
        return
    logits = model.basis(next(more.batches(1)).shape[1:]).widths.get("logits", 0)
    if not logits and then.mean() - now.mean() < _EMBEDDING_GAIN:
        return
    # Among few classes, even an untrained network may get some of them right by luck.
    shares = [then[labels.numpy() == label].mean() for label in labels.unique().tolist()]
    if len(shares) >= _MANY_CLASSES or min(shares) > 1 / max(logits, len(shares)):
        used = {name: model.settings()[name] for name in ("mean", "std", "size")}
        raise ValueError(
            f"the network is not fed as it was trained: it classifies {now.mean():.0%} of "
            f"{len(now)} images of {images.name} with {_written(used)}, but {then.mean():.0%} "
            f"with {_written(change)}. State the mean, std and size that it was trained with, as "
            "arguments of Classifier or as --mean, --std and --size."
        )


def _right(model: Classifier, images: ImageSet) -> np.ndarray | None:
    """Which images the model classifies rightly, if their labels can show that."""
    outputs = model.outputs(images)
    if not outputs.class_names or len(outputs.class_names) < 2:
        return None
    assert outputs.labels is not None
    if "logits" not in outputs.known():
        return None if "std" in model.recorded else _nearest_is_alike(outputs)
    labels, predicted = outputs.labels.numpy(), outputs.predicted().numpy()
    logits = max(2, outputs.widths()["logits"])
    matches = likely_matches(outputs.class_names, logits, model.classes)
    if not matches and "std" in model.recorded:  # a pretrained head, of other classes
        return None
    if not matches and all(map(str.isdecimal, outputs.class_names.values())):  # some of its classes
        matches = [{label: int(name) for label, name in outputs.class_names.items()}]
    ways = [are_right(match, labels, predicted) for match in matches]
    if logits >= _MANY_CLASSES:
        ways.append(right_in_any_order(labels, predicted))
    return max(ways, key=np.sum, default=None)


def _nearest_is_alike(outputs: Outputs) -> np.ndarray:
    """For an embedding: whether the nearest class mean, made without the image, is its own."""
    assert outputs.labels is not None
    features, index = F.normalize(outputs.features), outputs.labels.unique(return_inverse=True)[1]
    features, members = features - features.mean(dim=0), F.one_hot(index).double()
    sums = members.T @ features
    likeness = features @ F.normalize(sums).T
    own = F.cosine_similarity(features, sums[index] - features, dim=1) * features.norm(dim=1)
    return (own > likeness.where(members == 0, -torch.inf).amax(dim=1)).numpy()


def _changes(model: Classifier, images: ImageSet) -> Iterator[dict[str, Any]]:
    pixels = torch.cat([batch.cpu() for _, batch in model.batches(model.open(images, ""), False)])
    std, mean = torch.std_mean(pixels.float(), dim=(0, 2, 3))
    own = {"mean": mean.double().numpy().round(3).tolist()}
    own["std"] = std.double().numpy().round(3).tolist()
    for normalisation in [own, *_USUAL]:
        yield normalisation  # which leaves the images at their own size, unless one is stated
        if "size" in model.recorded and "size" not in model.stated:
            yield normalisation | {
                k: vars(model.form)[k] for k in ("size", "crop", "interpolation")
            }


def _written(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in arguments.items() if value is not None)
