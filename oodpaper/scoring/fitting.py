"""Fitting many detectors from one pass over the training images."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress

import torch

from oodpaper.classifier.hooks import check_layers
from oodpaper.classifier.outputs import Outputs, checksums
from oodpaper.classifier.wrapper import Classifier, pattern
from oodpaper.datasets.image_set import Images, ImageSet
from oodpaper.datasets.labels import NO_CLASS
from oodpaper.scoring.calibration import Calibration
from oodpaper.scoring.scorable import Scorable, alike_but_for_epsilon, shared_state, taps_of
from oodpaper.scoring.scorer import Scorer, check_model, open_input

_TRIAL_SIDE = 64  # px, if nothing shows what the network takes


def fit_to_images(
    detectors: Sequence[Scorable], model: Classifier | None, train: Images | Outputs | None
) -> None:
    """Fit each detector in place, from at most one pass over the training images."""
    check_model(model)
    for detector in detectors:
        if model:
            check_layers(model.net, detector.layer_names)
    learners = [detector for detector in detectors if detector.needs_training_data]
    outputs, seen = None, None
    if train is not None and learners:
        outputs = _training_outputs(learners, model, open_input(model, train, "train"))
        seen = outputs.checksums()
    elif model and train is not None and not isinstance(train, Outputs):
        seen = _first_checksums(model, train)
    fit_to_outputs(detectors, model, outputs)
    fingerprint = model.fingerprint() if model else outputs and outputs.fingerprint
    widths = outputs and outputs.widths()
    for detector in detectors:
        vars(detector).update(model_fingerprint=fingerprint, train_widths=widths)
        detector.train_checksums, detector.model_answer = seen, None
    if model:
        _note_answer(model, detectors)


@torch.inference_mode(False)  # what is fitted may later take part in a gradient
@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def fit_to_outputs(
    detectors: Iterable[Scorable], model: Classifier | None, train: Outputs | None
) -> None:
    """Fit each detector in place. Those that differ only in epsilon share one fit."""
    train = train and train.but(memory={})
    for first, *others in alike_but_for_epsilon(detectors):
        _check_reserved_names(first)
        first.model = model
        if first.needs_training_data:
            if train is None:
                raise ValueError(f"{type(first).__name__} needs training images: pass `train`")
            mode = model.exact_arithmetic() if model else nullcontext()
            with (
                mode,
                torch.set_grad_enabled(not first.is_built_in),
            ):  # a user's may train something
                first.fit_outputs(first.view_of(train))
        _check_reserved_names(first)
        first.model, first.is_fitted = model, True
        for detector in [first, *others]:
            vars(detector).update(shared_state(first), calibration=None)


def _training_outputs(
    detectors: Sequence[Scorable], model: Classifier | None, train: ImageSet | Outputs
) -> Outputs:
    if isinstance(train, ImageSet):
        assert model is not None
        train = model.outputs(train, taps=taps_of(g[0] for g in alike_but_for_epsilon(detectors)))
        if model.layer is None and train.head is None and "features" in train.known():
            warnings.warn(
                "The features are the input of the layer that seems to be the network's head, but "
                "no weight and bias turn them into the logits. If that is an inner layer, set the "
                "model's `layer`.",
                stacklevel=4,
            )
    if train.labels is None:
        return train
    classes, known = train.labels.unique().tolist(), train.widths().get("logits")
    if NO_CLASS in classes and len(classes) != known and classes != [-1, 1] and min(classes) == -1:
        is_class = train.labels != NO_CLASS
        if not is_class.any():
            raise ValueError(f"every training image is labelled {NO_CLASS}, which marks an outlier")
        warnings.warn(
            f"Left out: {int((~is_class).sum()):,} training images labelled {NO_CLASS}, which "
            "marks an outlier.",
            stacklevel=4,
        )
        train, classes = train.take(is_class), classes[1:]
    if known and len(classes) < known:
        warnings.warn(
            f"The training images have {len(classes)} of the network's {known} classes. To a "
            "detector that learns from them, images of the others will look OOD.",
            stacklevel=4,
        )
    return train


def _first_checksums(model: Classifier, train: Images) -> torch.Tensor | None:
    """A detector that learns nothing reads one batch, to know these images if they come again."""
    with suppress(ValueError, TypeError, OSError):  # nor does it depend on their being readable
        if (source := model.open(train, "train")).count is not None:
            _, pixels = next(model.batches(source, progress=False))
            model.last_shape = tuple(pixels.shape[1:])
            return checksums(model.normalised(pixels))
    return None


def _note_answer(model: Classifier, detectors: Sequence[Scorable]) -> None:
    """Note the network's answer to one image. A detector that cannot score it fails at its fit."""
    sides = model.form.sides or (_TRIAL_SIDE, _TRIAL_SIDE)
    shape = model.last_shape or (model.form.channels, *sides)
    with warnings.catch_warnings(action="ignore"):
        try:
            answer = model.answer(shape)
        except Exception:  # the size was a guess, and real images will show any other fault
            return
        for detector in detectors:
            detector.model_answer = shape, answer
        if answer.isfinite().all() and (built_in := [d for d in detectors if d.is_built_in]):
            Scorer(model, built_in).score(pattern(shape), "a trial image")


def _check_reserved_names(detector: Scorable) -> None:
    """A fit sets these, and would overwrite a subclass's own `self.model = PCA()`."""
    for name, kind in [("model", Classifier), ("calibration", Calibration)]:
        if not isinstance(getattr(detector, name), kind | None):
            raise ValueError(
                f"{type(detector).__name__} sets self.{name}, a name that Detector uses itself; "
                "give yours another"
            )
