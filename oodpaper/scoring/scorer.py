"""Scoring with many detectors in shared passes over the network.

The input steps of ODIN (Eq. 8) and Mahalanobis (Eq. 12) are one operation: move the image by
epsilon along the sign of the gradient of the detector's own score, then score it again. It is
done here, so any detector written in torch gets it by setting `epsilon`.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from oodpaper.classifier.basis import Basis, check_same_basis
from oodpaper.classifier.outputs import Outputs
from oodpaper.classifier.wrapper import Classifier
from oodpaper.datasets.image_set import Images, ImageSet
from oodpaper.scoring.scorable import Scorable, alike_but_for_epsilon, taps_of
from oodpaper.system.checks import check_number

_ROWS = 256  # of ready-made outputs, per call of a detector


def open_input(model: Classifier | None, data: Images | Outputs, name: str) -> ImageSet | Outputs:
    """Check a caller's argument as far as is possible without running the network."""
    if isinstance(data, Outputs):
        data.check(name)
        if model and data.origin:
            check_same_basis({name: data.origin, "the model": model.basis(None)})
            check_same_basis({name: data.origin, "the model": model.basis(data.origin.shape)})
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


def score_outputs(detector: Scorable, batch: Outputs) -> np.ndarray:
    """The detector's scores, as one float64 per image."""
    with torch.set_grad_enabled(False):
        result = detector.score_outputs(detector.view_of(batch))
    scores = np.array(
        result.double().numpy(force=True) if isinstance(result, Tensor) else result, float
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
        self.model, self.detectors, self.step_scale = model, detectors, step_scale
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
        if (is_nan := np.isnan(scores)).any():
            row, index = np.argwhere(is_nan)[0]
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
        basis = outputs.basis()
        for detector in self.detectors:
            # With a model, `open_input` has compared the rest with the network as it is now.
            fitted = detector.fitted_to.basis
            check_same_basis(
                {"the fit": Basis(fitted.widths) if self.model else fitted, name: basis}
            )
        for batch in outputs.but(labels=None, class_names=None).batches(_ROWS):
            batch = batch.but(memory={})
            yield np.stack([score_outputs(detector, batch) for detector in self.detectors])

    def _from_images(self, source: ImageSet, progress: bool) -> Iterator[np.ndarray]:
        assert self.model is not None
        for start, pixels in self.model.batches(source, progress):
            with self.model.exact_arithmetic():
                scores = self._score_batch(self.model, pixels, source.describe_from(start))
            yield scores

    def _score_batch(
        self, model: Classifier, pixels: Tensor, describe: Callable[[int], str]
    ) -> np.ndarray:
        if self.stepping_groups:
            pixels = model.place(pixels).clone().requires_grad_()
        still = [detector for detector in self.detectors if not detector.epsilon]
        with torch.set_grad_enabled(bool(self.stepping_groups)):
            clean = model(pixels, taps_of([*still, *(group[0] for group in self.stepping_groups)]))
            clean.check_finite(describe)
            directions = [
                _uphill(group[0], clean, pixels, model.dtype, describe)
                for group in self.stepping_groups
            ]
        clean = (clean.detach() if self.stepping_groups else clean).but(memory={})
        scores = {id(detector): score_outputs(detector, clean) for detector in still}
        for group, direction in zip(self.stepping_groups, directions, strict=True):
            step = direction * torch.as_tensor(self.step_scale).reshape(-1, 1, 1).to(direction)
            for detector in group:
                with torch.no_grad():
                    moved = model(pixels.add(step, alpha=detector.epsilon), taps_of([detector]))
                scores[id(detector)] = score_outputs(detector, moved)
        return np.array([scores[id(detector)] for detector in self.detectors])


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
        "write score_outputs in torch and keep no_grad out of the network, or set epsilon to 0. "
        "An ONNX model has no gradient."
    )
    try:
        scores = detector.score_outputs(detector.view_of(clean))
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
    parts = [part for part in outputs.parts.values() if part.requires_grad]
    if not parts:
        return torch.ones(())
    slopes = torch.autograd.grad(scores.sum(), parts, retain_graph=True, materialize_grads=True)
    largest = (
        torch.cat([slope.reshape(len(slope), -1) for slope in slopes], dim=1).abs().amax(dim=1)
    )
    return largest.where(largest > 0, 1)
