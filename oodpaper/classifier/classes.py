"""Matching the classes of labelled images with a network's logits."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from oodpaper.classifier.outputs import Outputs
from oodpaper.datasets.image_set import ImageSet
from oodpaper.datasets.labels import NO_CLASS

_LEAST_GAIN, _LEAST_Z = 0.05, 3.3  # a share of the images; standard errors, for 1 in 2,000


def is_clearly_better(right: np.ndarray, than: np.ndarray) -> bool:
    """McNemar's test, on which images each of two ways classifies rightly."""
    gain, disputed = int(right.sum()) - int(than.sum()), int((right != than).sum())
    return gain >= max(_LEAST_GAIN * len(right), _LEAST_Z * disputed**0.5)


def likely_matches(
    names: Mapping[int, str], logits: int, known: Sequence[str] | None
) -> list[dict[int, int]]:
    """Ways to give each label a logit: by the logits' `known` names, else in the labels' order."""
    places = {name: index for index, name in enumerate(known or ())}
    if all(name in places for name in names.values()):
        return [{label: places[name] for label, name in names.items()}]
    orders = [sorted(names)] if len(names) == logits else []
    if orders and all(name.isdecimal() for name in names.values()):  # the folder 10 sorts before 2
        orders.append(sorted(names, key=lambda label: int(names[label])))
    return [{label: index for index, label in enumerate(order)} for order in orders]


def logit_of_each_class(
    names: Mapping[int, str],
    labels: np.ndarray,
    predicted: np.ndarray,
    logits: int,
    known: Sequence[str] | None = None,
) -> dict[int, int] | None:
    """The best of the `likely_matches`, unless the images clearly show another order.

    `names` has every class, by its label. It gives `None` if they cannot be matched.
    """
    matches = likely_matches(names, logits, known)
    match = max(matches, key=lambda m: are_right(m, labels, predicted).sum(), default=None)
    if match is None or set(names.values()) <= set(known or ()):
        return match
    if is_clearly_better(
        right_in_any_order(labels, predicted), are_right(match, labels, predicted)
    ):
        return _likeliest(sorted(names), range(logits), labels, predicted)
    return match


def classified_rightly(
    images: ImageSet | Outputs,
    predicted: np.ndarray,
    widths: Mapping[str, int],
    known: Sequence[str] | None,
) -> np.ndarray | None:
    """For each image that has been read, if the labels can be matched with the logits."""
    if isinstance(images, Outputs):
        labels, names = images.labels, images.class_names
    else:
        labels, names = images.labels(), images.class_names()
    logits = len(known) if known else "logits" in widths and max(2, widths["logits"])
    if labels is None or not (names and logits):
        return None
    match = logit_of_each_class(names, labels.numpy(), predicted, logits, known)
    return are_right(match, labels.numpy(), predicted) if match else None


def are_right(match: Mapping[int, int], labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.array([match.get(label, NO_CLASS) for label in labels.tolist()]) == predicted


def right_in_any_order(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Each half of the images is judged by the matching that the other half suggests."""
    is_first, right = np.zeros(len(labels), bool), np.zeros(len(labels), bool)
    is_first[np.argsort(labels, kind="stable")[::2]] = True
    for half in (is_first, ~is_first):
        seen = labels[~half], predicted[~half]
        match = _likeliest(np.unique(seen[0]).tolist(), np.unique(seen[1]).tolist(), *seen)
        right[half] = are_right(match, labels[half], predicted[half])
    return right


def _likeliest(
    classes: Sequence[int], logits: Sequence[int], labels: np.ndarray, predicted: np.ndarray
) -> dict[int, int]:
    counts, is_class = np.zeros((len(classes), len(logits))), np.isin(labels, classes)
    places = (
        np.searchsorted(classes, labels[is_class]),
        np.searchsorted(logits, predicted[is_class]),
    )
    np.add.at(counts, places, 1)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    return {classes[row]: logits[column] for row, column in zip(rows, columns, strict=True)}
