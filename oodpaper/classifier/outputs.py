"""What a network says about a set of images: all that a detector gets to see."""

import math
import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oodpaper.classifier.basis import Basis
from oodpaper.datasets.labels import class_names, class_numbers

_BLOCK_ROWS = 4096
_LARGEST_COPIED = 2**30  # bytes
T = TypeVar("T")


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
        "if no layer of the network makes its logits alone, name the module that gives the "
        "features with Classifier(layer=) or --layer."
    )


class _NoLogits(_Absent):
    remedy = (
        "the detector reads logits, but there are none. With an embedding model, give labelled "
        "training images, and a head is fitted to them. If the network does return logits, say so "
        'with returns="logits" or --returns logits. With arrays, pass Outputs(logits=).'
    )


_ABSENT = {"features": _NoFeatures(), "logits": _NoLogits()}
_UNKNOWN = dict.fromkeys(["labels", "class_names", "live_head", "origin", "reader", "memory"])


@dataclass(frozen=True, init=False)
class Outputs:
    """A network's features and logits for N images, from any framework.

    Each attribute is a CPU tensor, which NumPy reads too, and all but the labels are float64. Until
    they are read, float32 arrays are held as they are. One above 1 GB is not even copied, so leave
    it unchanged while this object, or a detector fitted to it, is in use.

    Args:
        features: N x features. It may be left out for detectors that read only the logits.
        logits: N x classes, before the softmax. It may be left out likewise.
        labels: N integers or strings; in training only.
        head: The last linear layer's `(weight, bias)`, where known. The weight is classes x
            features, so transpose a Keras kernel. The bias is `None` if the layer has none.

    Attributes:
        layers: What the detector's `reduce_map` made of each of its `layers`, by name.
        inputs: While images are scored, the normalised batch as the network took it.
    """

    features: Tensor
    logits: Tensor
    labels: Tensor | None
    head: Head | None

    def __init__(
        self, features: Any = None, logits: Any = None, labels: Any = None, head: Any = None
    ) -> None:
        both = {"features": features, "logits": logits}
        parts = {k: _held(v) for k, v in both.items() if not isinstance(v, _Absent | None)}
        if not parts:
            raise ValueError("Outputs needs features, logits or both")
        if head is not None and (not isinstance(head, tuple | list) or len(head) != 2):
            raise ValueError(f"head must be the pair (weight, bias); got {type(head).__name__}")
        vars(self).update(
            vars(Outputs.of(parts)),
            labels=None if labels is None else class_numbers(labels),
            class_names=None if labels is None else class_names(labels),
            head=None if head is None else _head(*head),
        )

    @staticmethod
    def of(parts: dict[Any, Tensor], **others: Any) -> "Outputs":
        """Without checks or copies. `parts` have a row per image, and are held in any precision.

        A reduced map's key is the pair of its detector's `id` and its layer's name.
        """
        outputs = object.__new__(Outputs)
        vars(outputs).update(_UNKNOWN | others, parts=parts)
        return outputs

    def but(self, **changes: Any) -> "Outputs":
        return Outputs.of(**vars(self) | {"parts": dict(self.parts)} | changes)

    def __getattr__(self, name: str) -> Any:
        """What is costly is made when it is first read."""
        if name in _ABSENT:
            if name in self.parts:
                self.parts[name] = self.parts[name].double()
            return self.held(name)
        if name == "head":
            return vars(self).setdefault(name, self.live_head and _head(*self.live_head))
        if name == "layers":
            return {k[1]: rows.double() for k, rows in self.parts.items() if k[0] == self.reader}
        if name == "inputs":
            raise _NoInputs("the detector reads `inputs`, which exist only while images are scored")
        raise AttributeError(f"Outputs has no attribute {name!r}")

    def __len__(self) -> int:
        return len(next(iter(self.parts.values())))

    def held(self, name: str) -> Tensor:
        """The features or the logits without conversion, which would double a large set."""
        return self.parts.get(name, _ABSENT[name])

    def known(self) -> dict[str, Tensor]:
        """Those of the features and the logits that are `held`, by name."""
        return {name: self.parts[name] for name in _ABSENT if name in self.parts}

    def widths(self) -> dict[str, int]:
        return {name: rows.shape[1] for name, rows in self.known().items()}

    def basis(self) -> Basis:
        """What is known of the model that made them."""
        return self.origin or Basis(self.widths())

    def predicted(self) -> Tensor:
        """The index of the largest logit. With one logit, 1 if it is positive and else 0."""
        logits = self.held("logits")
        return logits.argmax(dim=1) if logits.shape[1] > 1 else (logits[:, 0] > 0).long()

    def with_two_logits(self) -> "Outputs":
        """A sigmoid's logit z as -z/2 and z/2, whose softmax it is, and which favour no class."""
        if "logits" not in self.parts or self.parts["logits"].shape[1] > 1:
            return self
        head = self.head and Head(*(torch.cat([-part, part]) / 2 for part in self.head))
        logits = torch.cat([-self.logits, self.logits], dim=1) / 2
        return self.but(parts=self.parts | {"logits": logits}, head=head)

    def with_head(self, head: Head) -> "Outputs":
        """An embedding's outputs, with the logits of a head that was fitted to it."""
        features = self.held("features")
        logits = torch.cat([F.linear(rows.double(), *head) for rows in _blocks(features)])
        return self.but(parts=self.parts | {"logits": logits}, head=head)

    def detach(self) -> "Outputs":
        inputs = {"inputs": self.inputs.detach()} if "inputs" in vars(self) else {}
        return self._map(Tensor.detach, **inputs)

    def clone(self) -> "Outputs":
        inputs = {"inputs": self.inputs.clone()} if "inputs" in vars(self) else {}
        head = Head(*map(Tensor.clone, self.head)) if self.head else None
        copy = self._map(lambda rows: rows.to(torch.float64, copy=True), **inputs)
        return copy.but(head=head, memory=None)

    def take(self, rows: Tensor | slice) -> "Outputs":
        labels = None if self.labels is None else self.labels[rows]
        return self._map(lambda part: part[rows], labels=labels, memory=None)

    def batches(self, size: int = _BLOCK_ROWS) -> Iterator["Outputs"]:
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What several detectors would compute alike is shared, if the scorer gave a `memory`."""
        if self.memory is None:
            return make()
        return self.memory[key] if key in self.memory else self.memory.setdefault(key, make())

    def checksums(self) -> Tensor:
        """A number that identifies each image, or else each row."""
        if "checksums" in self.parts:
            return self.parts["checksums"].long()
        return checksums(vars(self).get("inputs", next(iter(self.known().values()))))

    @staticmethod
    def join(batches: Sequence["Outputs"]) -> "Outputs":
        """As one batch that keeps its inputs and its gradient."""
        parts = {
            key: torch.cat([batch.parts[key] for batch in batches]) for key in batches[0].parts
        }
        return batches[0].but(parts=parts, inputs=torch.cat([batch.inputs for batch in batches]))

    @staticmethod
    def concatenate(batches: Iterable["Outputs"]) -> "Outputs":
        """A `bytearray` grows in place, where `torch.cat` would hold every row twice."""
        buffers: dict[Any, bytearray] = defaultdict(bytearray)
        for batch in batches:
            for key, rows in batch.parts.items():
                buffers[key] += rows.detach().numpy().tobytes()
        parts = {
            key: torch.frombuffer(buffers[key], dtype=rows.dtype).view(-1, *rows.shape[1:])
            for key, rows in batch.parts.items()
        }
        return Outputs.of(parts, head=batch.head)

    def check(self, name: str) -> None:
        """Refuse a user's arrays unless they fit together. `name` is the caller's argument."""
        known = self.known()
        shapes = {part: tuple(rows.shape) for part, rows in known.items()}
        if any(len(shape) != 2 or 0 in shape or shape[0] != len(self) for shape in shapes.values()):
            raise ValueError(f"{name} needs one row of each part per image; got shapes {shapes}")
        if self.labels is not None and len(self.labels) != len(self):
            raise ValueError(f"{name} has {len(self)} rows but {len(self.labels)} labels")
        self.check_finite(lambda row: f"{name}[{row}]")
        first = next(self.batches())
        if "logits" in known:
            check_logits(first.logits, f"the logits of {name}")
        if self.head is not None and len(known) == 2:
            wanted = (shapes["logits"][1], shapes["features"][1])
            found = tuple(tuple(part.shape) for part in self.head)
            if found != (wanted, wanted[:1]):
                raise ValueError(
                    f"the head of {name} needs a weight of shape {wanted}, classes x features, and "
                    f"a bias of shape {wanted[:1]}; got {found}. Transpose a Keras kernel."
                )
            first = first.take(slice(64))
            error = F.linear(first.features, *self.head) - first.logits
            if error.norm() > 0.05 * first.logits.norm():  # far above bfloat16's rounding
                raise ValueError(
                    f"the head of {name} does not turn its features into its logits. The features "
                    "must be the head's input, and a Keras kernel must be transposed; or leave "
                    "the head out."
                )

    def check_finite(self, describe: Callable[[int], str]) -> None:
        """`describe` names the image of a row."""
        for part, rows in self.known().items():
            if math.isfinite(rows.sum().item()):  # which needs no array of flags
                continue
            if not (finite := rows.amin(dim=1).isfinite() & rows.amax(dim=1).isfinite()).all():
                image = describe(int(finite.int().argmin()))
                raise ValueError(
                    f"the {part} of {image} hold NaN or infinity; check the network's weights, "
                    "and that it does not overflow in half precision"
                )

    def _map(self, change: Callable[[Tensor], Tensor], **changes: Any) -> "Outputs":
        return self.but(parts={key: change(rows) for key, rows in self.parts.items()}, **changes)


class _NoInputs(ValueError, AttributeError):
    """A user's mistake, which `hasattr` and debuggers must still see as a missing attribute."""


def _blocks(rows: Tensor) -> Sequence[Tensor]:
    return [rows] if torch.compiler.is_exporting() else rows.split(_BLOCK_ROWS)


def checksums(rows: Tensor) -> Tensor:
    return torch.tensor(
        [
            zlib.crc32(row)
            for block in rows.detach().split(_BLOCK_ROWS)
            for row in block.cpu().float().contiguous().numpy()
        ]
    )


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


def at_least_float32(values: Tensor) -> Tensor:
    values = values.dequantize() if values.is_quantized else values
    return values.float() if values.dtype != torch.float64 else values


def _head(weight: Any, bias: Any) -> Head:
    weight = _held(weight).double()
    return Head(
        weight, weight.new_zeros(weight.shape[:1]) if bias is None else _held(bias).double()
    )


def _held(values: Any) -> Tensor:
    """A CPU tensor of the same numbers, in float32 if that holds them."""
    if isinstance(values, Tensor):
        values = values.as_subclass(Tensor) if type(values) is not Tensor else values
    else:
        values = np.asarray(values)
        kind = np.float32 if values.dtype in (np.float16, np.float32) else np.float64
        with warnings.catch_warnings(action="ignore"):  # of a read-only array, which we only read
            values = torch.from_numpy(np.asarray(values, kind, order="C"))
    is_narrow = values.is_floating_point() and values.itemsize <= 4 and not values.requires_grad
    dtype = torch.float32 if is_narrow else torch.float64
    return values.to("cpu", dtype, copy=values.nbytes <= _LARGEST_COPIED)
