"""Fitting and scoring many detectors in shared passes over the network.

The input steps of ODIN (Eq. 8) and Mahalanobis (Eq. 12) are one operation: move the image by
epsilon along the sign of the gradient of the detector's own score, then score it again. It is
done here, so any detector written in torch gets it by setting `epsilon`.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oodpaper.base.checks import check_number
from oodpaper.base.classifier import Classifier
from oodpaper.base.images import Images, ImageSet
from oodpaper.base.outputs import Outputs, check_same_widths
from oodpaper.methods.calibration import Calibration
from oodpaper.methods.scorable import Scorable

_ROWS = 256  # of ready-made outputs, per call of a detector


def open_input(model: Classifier | None, data: Images | Outputs, name: str) -> ImageSet | Outputs:
    """Check a caller's argument as far as is possible without running the network."""
    if isinstance(data, Outputs):
        data.check(name)
        return data.detach()
    if model is None:
        raise ValueError(
            f"there is no model, so {name} must be Outputs(features, logits); "
            f"got {type(data).__name__}"
        )
    return model.open(data, name)


def check_model(model: object) -> None:
    if model is not None and not isinstance(model, Classifier):
        raise TypeError(
            f"model must be a Classifier; got {type(model).__name__}. Wrap a network as "
            "Classifier(net, mean=..., std=...), or pass None and Outputs in place of images."
        )


def fit_to_images(
    detectors: Sequence[Scorable], model: Classifier | None, train: Images | Outputs | None
) -> None:
    """Fit each detector in place, from at most one pass over the training images."""
    check_model(model)
    outputs: ImageSet | Outputs | None = None
    if train is not None and any(detector.needs_training_data for detector in detectors):
        source = open_input(model, train, "train")
        outputs = source
        if model and isinstance(source, ImageSet):
            outputs = model.outputs(source)
            if model.layer is None and outputs.head is None and "features" in outputs.known():
                warnings.warn(
                    "The features are the input of the network's last linear layer, but its output "
                    "is not the logits. If that is an inner layer, set the model's `layer`.",
                    stacklevel=3,
                )
    if isinstance(outputs, Outputs):
        _warn_of_missing_classes(outputs)
    fit_to_outputs(detectors, model, outputs)  # type: ignore[arg-type]
    fingerprint = model.fingerprint() if model else None
    widths = outputs.widths() if isinstance(outputs, Outputs) else None
    for detector in detectors:
        detector.model_fingerprint, detector.train_widths = fingerprint, widths


def _warn_of_missing_classes(train: Outputs) -> None:
    if train.labels is None or "logits" not in train.known():
        return
    if (found := len(train.labels.unique())) < (known := train.logits.shape[1]):
        warnings.warn(
            f"The training images have {found} of the network's {known} classes. To a detector "
            "that learns from them, images of the others will look OOD.",
            stacklevel=4,
        )


@torch.inference_mode(False)  # what is fitted may later take part in a gradient
@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def fit_to_outputs(
    detectors: Iterable[Scorable], model: Classifier | None, train: Outputs | None
) -> None:
    """Fit each detector in place. Those that differ only in epsilon share one fit."""
    for first, *others in alike_but_for_epsilon(detectors):
        if first.needs_training_data:
            if train is None:
                raise ValueError(f"{type(first).__name__} needs training images: pass `train`")
            shared = _safe_to_share(train, first)
            with torch.set_grad_enabled(shared is not train):  # a user's may train something
                first.fit_outputs(shared)
        _check_reserved_names(first)
        first.model, first.is_fitted = model, True
        for detector in [first, *others]:
            vars(detector).update(_shared_state(first), calibration=None)


def _check_reserved_names(detector: Scorable) -> None:
    """A fit sets these, and would overwrite a subclass's own `self.model = PCA()`."""
    for name, kind in [("model", Classifier), ("calibration", Calibration)]:
        if not isinstance(getattr(detector, name), kind | None):
            raise ValueError(
                f"{type(detector).__name__} sets self.{name}, a name that Detector uses itself; "
                "give yours another"
            )


@torch.no_grad()
def score_outputs(detector: Scorable, batch: Outputs) -> np.ndarray:
    """The detector's scores, as one float64 per image."""
    result = detector.score_outputs(_safe_to_share(batch, detector))
    scores = np.array(
        result.cpu().double().numpy() if isinstance(result, Tensor) else result, float
    )
    if scores.shape != (len(batch),):
        raise ValueError(
            f"{type(detector).__name__}.score_outputs must return one score per image: "
            f"got shape {scores.shape} for {len(batch)} images"
        )
    return scores


class Scorer:
    """Scores images with detectors that were fitted to one model.

    A batch costs one clean forward pass, one input gradient for each group of detectors that
    differ only in epsilon, and one more forward pass for each non-zero epsilon.

    `step_scale` multiplies epsilon, per channel.
    """

    def __init__(
        self,
        model: Classifier | None,
        detectors: Sequence[Scorable],
        step_scale: Tensor | float = 1.0,
    ) -> None:
        for detector in detectors:
            check_number("epsilon", detector.epsilon, zero_allowed=True)
        self.model, self.detectors = model, detectors
        self.step_scale = torch.as_tensor(step_scale).reshape(-1, 1, 1)
        self.stepping_groups = alike_but_for_epsilon(d for d in detectors if d.epsilon)

    def score(
        self, images: Images | Outputs, name: str = "images", progress: bool = False
    ) -> np.ndarray:
        """A detectors x images array."""
        source = open_input(self.model, images, name)
        describe: Callable[[int], str]
        if isinstance(source, Outputs):
            describe, batches = f"{name}[{{}}]".format, self._from_outputs(source, name)
        else:
            describe, batches = source.describe, self._from_images(source, progress)
        scores = np.concatenate(list(batches), axis=1)
        for row, index in np.argwhere(np.isnan(scores))[:1]:
            raise ValueError(
                f"{type(self.detectors[row]).__name__} scores {describe(index)} as NaN; look for "
                "0 / 0 or an overflow in its score_outputs"
            )
        return scores

    def _from_outputs(self, outputs: Outputs, name: str) -> Iterator[np.ndarray]:
        for detector, *_ in self.stepping_groups:
            raise ValueError(
                f"{type(detector).__name__} has epsilon={detector.epsilon}, which moves the image: "
                f"{name} must be images and not Outputs, or epsilon must be 0"
            )
        for detector in self.detectors:
            check_same_widths({"train": detector.train_widths or {}, name: outputs.widths()})
        for batch in outputs.batches(_ROWS):
            yield np.stack([score_outputs(detector, batch) for detector in self.detectors])

    def _from_images(self, source: ImageSet, progress: bool) -> Iterator[np.ndarray]:
        assert self.model is not None
        for start, pixels in self.model.batches(source, progress):
            with self.model.exact_arithmetic():
                scores = self._score_batch(
                    self.model,
                    pixels,
                    lambda row, start=start: source.describe(start + row),  # type: ignore[misc]
                )
            yield scores

    def _score_batch(
        self, model: Classifier, pixels: Tensor, describe: Callable[[int], str]
    ) -> np.ndarray:
        pixels = model.place(pixels).clone().requires_grad_(bool(self.stepping_groups))
        with torch.set_grad_enabled(pixels.requires_grad):
            clean = model(pixels)
            clean.check_finite(describe)
            directions = [
                _uphill(group[0], clean, pixels, model.dtype, describe)
                for group in self.stepping_groups
            ]
        clean = clean.detach()
        scores = {id(d): score_outputs(d, clean) for d in self.detectors if not d.epsilon}
        with torch.no_grad():
            for group, direction in zip(self.stepping_groups, directions, strict=True):
                step = direction * self.step_scale.to(direction)
                for detector in group:
                    moved = model(pixels.add(step, alpha=detector.epsilon))
                    scores[id(detector)] = score_outputs(detector, moved)
        return np.stack([scores[id(detector)] for detector in self.detectors])


def _uphill(
    detector: Scorable,
    clean: Outputs,
    pixels: Tensor,
    dtype: torch.dtype,
    describe: Callable[[int], str],
) -> Tensor:
    """The sign of the score's gradient. Zero counts as negative, as in ODIN's own code."""
    remedy = (
        f"{type(detector).__name__} has epsilon={detector.epsilon}, which needs a gradient: "
        "write score_outputs in torch and keep no_grad out of the network, or set epsilon to 0"
    )
    try:
        scores = detector.score_outputs(_safe_to_share(clean, detector))
    except RuntimeError as error:
        if "requires grad" in str(error):  # NumPy was handed a tensor
            raise ValueError(remedy) from error
        raise
    gradient = None
    if isinstance(scores, Tensor) and scores.requires_grad:
        if dtype == torch.float16:
            scores = scores / _steepness(scores, clean)
        (gradient,) = torch.autograd.grad(
            scores.sum(), pixels, retain_graph=True, allow_unused=True
        )
    if gradient is None:
        raise ValueError(remedy)
    for row in gradient.isnan().flatten(1).any(dim=1).nonzero()[:1]:
        raise ValueError(
            f"{type(detector).__name__}'s gradient is NaN for {describe(int(row))}, so the input "
            "step has no direction; look for a root of 0 or an overflow, or set epsilon to 0"
        )
    return (gradient > 0).to(pixels.dtype) * 2 - 1


def _steepness(scores: Tensor, outputs: Outputs) -> Tensor:
    """Each score's largest slope in the outputs. Dividing by it keeps the gradient's sign.

    Otherwise Mahalanobis's gradient can overflow float16, and ODIN's can round to 0.
    """
    parts = [part for part in outputs.known().values() if part.requires_grad]
    if not parts:
        return torch.ones(())
    slopes = torch.autograd.grad(scores.sum(), parts, retain_graph=True, materialize_grads=True)
    largest = torch.cat(slopes, dim=1).abs().amax(dim=1)
    return largest.where(largest > 0, 1)


def _safe_to_share(outputs: Outputs, detector: Scorable) -> Outputs:
    """A user's detector gets a copy, so that working in place cannot change another's scores."""
    return outputs if type(detector).__module__.startswith("oodpaper.") else outputs.clone()


def alike_but_for_epsilon(detectors: Iterable[Scorable]) -> list[list[Scorable]]:
    """Group detectors of one class and one state, which therefore have one score function."""
    groups: list[list[Scorable]] = []
    for detector in detectors:
        group = next((group for group in groups if _alike(group[0], detector)), None)
        if group is None:
            groups.append([detector])
        else:
            group.append(detector)
    return groups


def _alike(first: Scorable, second: Scorable) -> bool:
    a, b = _shared_state(first), _shared_state(second)
    same_kind = type(first) is type(second) and a.keys() == b.keys()
    return same_kind and all(_equal(a[name], b[name]) for name in a)


def _equal(a: Any, b: Any) -> bool:
    return a is b or (np.isscalar(a) and np.isscalar(b) and bool(a == b))


def _shared_state(detector: Scorable) -> dict[str, Any]:
    return {k: value for k, value in vars(detector).items() if k not in ("epsilon", "calibration")}
