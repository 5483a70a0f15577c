"""What a network says about a set of images: all that a detector gets to see."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_HEAD_CHECK_ROWS = 64


class Head(NamedTuple):
    """The last linear layer."""

    weight: Tensor  # classes x features
    bias: Tensor  # classes


class _Absent(Tensor):
    """Stands in for features or logits that are not known: any use of it says what is missing."""

    remedy: str

    @classmethod
    def __torch_function__(cls, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(cls.remedy)

    def __repr__(self) -> str:  # type: ignore[override]
        return "None"

    def __deepcopy__(self, memo: dict) -> "_Absent":
        return self


class _NoFeatures(_Absent):
    remedy = (
        "the detector reads features, but there are none. With arrays, pass Outputs(features=); "
        "with a network that runs no nn.Linear, name their module with Classifier(layer=)."
    )


class _NoLogits(_Absent):
    remedy = "the detector reads logits, but there are none: pass Outputs(logits=)"


@dataclass(frozen=True, init=False)
class Outputs:
    """A network's features and logits for N images, from any framework.

    Whatever is passed becomes a CPU tensor, which NumPy reads too. All but the labels are float64.

    Args:
        features: N x features. It may be left out for detectors that read only the logits.
        logits: N x classes, before the softmax. It may be left out likewise.
        labels: N integers or strings; in training only.
        head: The last linear layer's `(weight, bias)`, where known. The weight is classes x
            features, so transpose a Keras kernel. The bias is `None` if the layer has none.
    """

    features: Tensor
    logits: Tensor
    labels: Tensor | None
    head: Head | None

    def __init__(
        self, features: Any = None, logits: Any = None, labels: Any = None, head: Any = None
    ) -> None:
        if features is None and logits is None:
            raise ValueError("Outputs needs features, logits or both")
        if head is not None and (not isinstance(head, tuple | list) or len(head) != 2):
            raise ValueError(f"head must be the pair (weight, bias); got {type(head).__name__}")
        vars(self).update(
            features=_NoFeatures() if features is None else _exact(features),
            logits=_NoLogits() if logits is None else _exact(logits),
            labels=None if labels is None else class_numbers(labels),
            head=None if head is None else _head(*head),
        )

    def __len__(self) -> int:
        return len(next(iter(self.known().values())))

    def known(self) -> dict[str, Tensor]:
        """The features and the logits by name, without one that was left out."""
        both = {"features": self.features, "logits": self.logits}
        return {name: rows for name, rows in both.items() if not isinstance(rows, _Absent)}

    def widths(self) -> dict[str, int]:
        return {name: rows.shape[1] for name, rows in self.known().items()}

    def detach(self) -> "Outputs":
        return self._map(Tensor.detach)

    def clone(self) -> "Outputs":
        head = Head(*map(Tensor.clone, self.head)) if self.head else None
        return replace(self._map(Tensor.clone), head=head)

    def batches(self, size: int) -> Iterator["Outputs"]:
        """Consecutive rows, without their labels."""
        for start in range(0, len(self), size):
            parts = {name: rows[start : start + size] for name, rows in self.known().items()}
            yield Outputs(**parts, head=self.head)

    @staticmethod
    def concatenate(batches: Sequence["Outputs"], labels: Tensor | None = None) -> "Outputs":
        parts = {name: torch.cat([b.known()[name] for b in batches]) for name in batches[0].known()}
        return Outputs(**parts, labels=labels, head=batches[0].head)

    def check(self, name: str) -> None:
        """Refuse a user's arrays unless they fit together. `name` is the caller's argument."""
        known = self.known()
        shapes = {part: tuple(rows.shape) for part, rows in known.items()}
        if any(len(shape) != 2 or 0 in shape or shape[0] != len(self) for shape in shapes.values()):
            raise ValueError(f"{name} needs one row of each part per image; got shapes {shapes}")
        if self.labels is not None and len(self.labels) != len(self):
            raise ValueError(f"{name} has {len(self)} rows but {len(self.labels)} labels")
        self.check_finite(lambda row: f"{name}[{row}]")
        if "logits" in known:
            check_logits(self.logits, f"the logits of {name}")
        if self.head is not None and len(known) == 2:
            wanted = (shapes["logits"][1], shapes["features"][1])
            found = tuple(tuple(part.shape) for part in self.head)
            if found != (wanted, wanted[:1]):
                raise ValueError(
                    f"the head of {name} needs a weight of shape {wanted}, classes x features, and "
                    f"a bias of shape {wanted[:1]}; got {found}. Transpose a Keras kernel."
                )
            logits = self.logits[:_HEAD_CHECK_ROWS]
            rebuilt = F.linear(self.features[:_HEAD_CHECK_ROWS], *self.head)
            if (rebuilt - logits).norm() > 0.05 * logits.norm():  # far above bfloat16's rounding
                warnings.warn(
                    f"The head of {name} does not turn its features into its logits. The features "
                    "must be the head's input, and a Keras kernel must be transposed.",
                    stacklevel=2,
                )

    def check_finite(self, describe: Callable[[int], str]) -> None:
        """`describe` names the image of a row."""
        for part, rows in self.known().items():
            if not (finite := rows.isfinite().all(dim=1)).all():
                image = describe(int(finite.int().argmin()))
                raise ValueError(
                    f"the {part} of {image} hold NaN or infinity; check the network's weights, "
                    "and that it does not overflow in half precision"
                )

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Outputs":
        changed = {name: change(rows) for name, rows in self.known().items()}
        return Outputs(**changed, labels=self.labels, head=self.head)


def check_logits(values: Tensor, name: str) -> None:
    """Refuse rows that have been through a softmax, with or without a logarithm."""
    if values.shape[1] < 2:
        return
    # Half precision needs a wide margin, which a row or two of real logits could meet by chance.
    margin = 0.02 if len(values) >= 8 else max(1e-5, 2 * torch.finfo(values.dtype).eps)
    values = values.detach()
    for kind, shares in [("probabilities", values), ("log-probabilities", values.exp())]:
        if (shares >= 0).all() and ((shares.sum(dim=1) - 1).abs() < margin).all():
            raise ValueError(f"{name} are {kind}; pass the values from before the softmax")


def check_same_widths(sets: Mapping[str, Mapping[str, int]]) -> None:
    """Refuse sets whose `widths` show that they come from different networks or layers."""
    for part in ("features", "logits"):
        found = {name: widths[part] for name, widths in sets.items() if part in widths}
        if len(set(found.values())) > 1:
            listed = ", ".join(f"{width} in {name}" for name, width in found.items())
            raise ValueError(f"the {part} number {listed}; take all from one network and layer")


def class_numbers(labels: Any) -> Tensor:
    """Integer labels as they are; others numbered in sorted order."""
    values = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if values.ndim == 0 or values.size != len(values):
        raise ValueError(
            f"labels must hold one class per image; got shape {values.shape}. "
            "Take the argmax of one-hot labels."
        )
    values = values.reshape(-1)
    if values.dtype.kind not in "iu":
        for index, label in enumerate(values.tolist()):
            if label is None or label != label:
                raise ValueError(f"labels[{index}] is {label}; every image needs a class")
        values = np.unique(values, return_inverse=True)[1]
    return torch.from_numpy(values.astype(np.int64))


def _head(weight: Any, bias: Any) -> Head:
    weight = _exact(weight)
    return Head(weight, weight.new_zeros(weight.shape[:1]) if bias is None else _exact(bias))


def _exact(values: Any) -> Tensor:
    if isinstance(values, _Absent):
        return values
    if isinstance(values, Tensor):
        return values.cpu().double()
    return torch.from_numpy(np.array(values, dtype=np.float64, order="C"))
