"""Fitting many detectors from one pass over the training images."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

import torch

from oodpaper.classifier.basis import Basis
from oodpaper.classifier.classes import logit_of_each_class
from oodpaper.classifier.hooks import check_layers
from oodpaper.classifier.outputs import Head, Outputs, checksums
from oodpaper.classifier.preprocessing import check_preprocessing
from oodpaper.classifier.wrapper import Classifier, pattern
from oodpaper.datasets.image_set import Images, ImageSet
from oodpaper.datasets.labels import NO_CLASS
from oodpaper.scoring.calibration import Calibration
from oodpaper.scoring.fitted_to import FittedTo
from oodpaper.scoring.scorable import Scorable, alike_but_for_epsilon, shared_state, taps_of
from oodpaper.scoring.scorer import Scorer, check_model, open_input
from oodpaper.scoring.seen import Seen
from oodpaper.training.linear_head import head_schedule, train_head

_TRIAL_SIDE = 64  # px, if nothing shows what the network takes
_READ, _RUN = 2048, 128  # training images, for detectors that learn nothing from them


def fit_to_images(
    detectors: Sequence[Scorable], model: Classifier | None, train: Images | Outputs | None
) -> Classifier | None:
    """Fit each detector in place, from at most one pass. Returns their bound model."""
    check_model(model)
    learners = [detector for detector in detectors if detector.needs_training_data]
    for detector in detectors:
        _check_reserved_names(detector)
    if model:
        model.refresh(thoroughly=True)
        check_layers(model.net, [name for d in detectors for name in d.layer_names])
    source, outputs, fitted_to, shape = None, None, FittedTo(), None
    if train is not None and (model or learners or isinstance(train, Outputs)):
        source = open_input(model, train, "train")
    if isinstance(source, ImageSet):
        assert model is not None
        if learners or not source.is_read_once:
            check_preprocessing(model, source)
        if learners or _needs_a_head(model, source):
            groups = alike_but_for_epsilon(learners)
            source = model.outputs(source, taps=taps_of(group[0] for group in groups))
        elif not source.is_read_once:
            shape, fitted_to = _from_a_sample(model, source)
    if isinstance(source, Outputs):
        outputs = _without_outliers(source)
        shape, fitted_to = outputs.basis().shape, _from_outputs(model, outputs, bool(learners))
    if model:
        model = model.bound(shape)
        basis = _basis(model)
        fitted_to = replace(
            fitted_to,
            basis=replace(basis, widths=fitted_to.basis.widths or basis.widths),
            classes=fitted_to.classes or _stated_classes(model, basis),
        )
    for detector in detectors:
        detector.fitted_to = fitted_to
    fit_to_outputs(detectors, model, outputs)
    if model:
        _try_out(model, detectors, fitted_to.basis)
    return model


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


def _needs_a_head(model: Classifier, train: ImageSet) -> bool:
    if model.returns == "logits" or not train.may_have_labels:
        return False
    return model.reading(next(train.sample(1).batches(1))).is_embedding


def _from_a_sample(model: Classifier, train: ImageSet) -> tuple[tuple[int, ...] | None, FittedTo]:
    """A detector that learns nothing still takes the images' size and classes, and knows them."""
    sample, model = train.sample(_READ), model.bound()
    found = torch.cat([checksums(model.normalised(x)) for _, x in model.batches(sample, False)])
    seen, classes = Seen(found, len(found) / (train.count or len(found))), None
    names, logits = sample.class_names(), model.basis(model.last_shape).widths.get("logits", 0)
    if names and len(names) == max(2, logits) and not model.classes:
        classes = _matched_classes(model.outputs(sample.sample(_RUN)))
    return model.last_shape, FittedTo(seen={"training": seen}, classes=classes)


def _from_outputs(model: Classifier | None, train: Outputs, is_learnt: bool) -> FittedTo:
    names, logits = train.class_names, train.widths().get("logits")
    learnt = list(names.values()) if names else None
    found = train.checksums()
    # Arrays of a few coarse numbers recur by chance, and so identify no image.
    are_telling = train.origin or len(found.unique()) > 0.95 * len(found)
    fitted_to = FittedTo(train.basis(), {"training": Seen(found)} if are_telling else {})
    if learnt and len(learnt) > 1 and train.origin and not logits:
        return replace(fitted_to, learnt=learnt, classes=learnt, head=_head_for(train))
    if is_learnt and learnt and logits and len(learnt) < logits:
        warnings.warn(
            f"The training images have {len(learnt)} of the network's {logits} classes. To a "
            "detector that learns from them, only these are in-distribution.",
            stacklevel=4,
        )
    classes = None if model and model.classes else _matched_classes(train)
    return replace(fitted_to, learnt=learnt if is_learnt else None, classes=classes)


def _without_outliers(train: Outputs) -> Outputs:
    if train.labels is None:
        return train
    classes, known = train.labels.unique().tolist(), train.widths().get("logits")
    if min(classes) != NO_CLASS or len(classes) == known or classes == [-1, 1]:
        is_class = NO_CLASS in classes
        return train.but(class_names={NO_CLASS: "-1"} | train.class_names) if is_class else train
    if classes == [NO_CLASS]:
        raise ValueError(f"every training image is labelled {NO_CLASS}, which marks an outlier")
    warnings.warn(
        f"Left out: {int((train.labels == NO_CLASS).sum()):,} training images labelled "
        f"{NO_CLASS}, which marks an outlier.",
        stacklevel=4,
    )
    return train.take(train.labels != NO_CLASS)


@torch.inference_mode(False)
@torch.enable_grad()
@torch.autocast("cpu", enabled=False)
def _head_for(train: Outputs) -> Head:
    assert train.labels is not None
    classes, labels = train.labels.unique(return_inverse=True)
    features = train.held("features").float()
    if len(classes) == features.shape[1] and not train.origin.settings.get("returns"):
        raise ValueError(
            f"the network seems to return an embedding, but its {len(classes)} values are as many "
            'as the classes. Say which they are: returns="logits" or "features", or --returns.'
        )
    head, _ = train_head(features, labels, head_schedule(len(labels)), seed=0)
    return Head(head.weight.data.double(), head.bias.data.double())


def _matched_classes(train: Outputs) -> list[str] | None:
    names, logits = train.class_names, train.widths().get("logits")
    if not (names and logits) or train.labels is None:
        return None
    found = train.labels.numpy(), train.predicted().numpy()
    match = logit_of_each_class(names, *found, max(2, logits))
    return [names[label] for label in sorted(match, key=match.__getitem__)] if match else None


def _stated_classes(model: Classifier, basis: Basis) -> list[str] | None:
    logits = basis.widths.get("logits", 0)
    if not (model.classes and basis.widths) or logits and len(model.classes) == max(2, logits):
        return model.classes
    if "classes" in model.stated:
        raise ValueError(f"classes has {len(model.classes)} names, but there are {logits} logits")
    return None  # the head was replaced


def _basis(model: Classifier) -> Basis:
    if model.last_shape:
        return model.basis(model.last_shape)
    with suppress(Exception):  # the shape is a guess, and real images will show any other fault
        return model.basis((model.form.channels, *(model.form.sides or [_TRIAL_SIDE] * 2)))
    return model.basis(None)


def _try_out(model: Classifier, detectors: Sequence[Scorable], basis: Basis) -> None:
    """A built-in detector that the network rules out fails at its fit."""
    built_in = [detector for detector in detectors if detector.is_built_in]
    if built_in and basis.shape and basis.answer is not None and basis.answer.isfinite().all():
        Scorer(model.bound(), built_in).score(pattern(basis.shape), "a trial image")


def _check_reserved_names(detector: Scorable) -> None:
    """A fit sets these, and would overwrite a subclass's own `self.model = PCA()`."""
    for name, kind in [
        ("model", Classifier),
        ("calibration", Calibration),
        ("fitted_to", FittedTo),
    ]:
        if not isinstance(getattr(detector, name), kind | None):
            raise ValueError(
                f"{type(detector).__name__} sets self.{name}, a name that Detector uses itself; "
                "give yours another"
            )
