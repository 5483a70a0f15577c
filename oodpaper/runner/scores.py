"""A trained run's per-image scores: computed once, then read from disk."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from oodpaper.classifier.outputs import Outputs
from oodpaper.classifier.wrapper import Classifier
from oodpaper.detectors import ASH, SCALE, Detector
from oodpaper.detectors.shaping import have_both_signs
from oodpaper.runner import runs
from oodpaper.runner.labels import is_built_in, label
from oodpaper.runner.models import Model
from oodpaper.runner.named_files import check_unedited
from oodpaper.runner.runs import Run
from oodpaper.runner.sources import source_of
from oodpaper.runner.work import passes_per_image
from oodpaper.scoring.fitting import fit_to_outputs
from oodpaper.scoring.scorer import Scorer, score_outputs
from oodpaper.system.devices import full_precision
from oodpaper.system.storage import RECOMPUTE, digest, is_whole, read_arrays, write_arrays

# Our own code is not hashed. Raise this when a change makes a detector give other scores.
SCORING_VERSION = 1
BOTH_SIGNS = "its features have both signs, as after a LayerNorm"
Keyed = tuple[Detector, str]  # one of a profile's own detectors, and its `code_key`


class Fit(NamedTuple):
    asked: Detector  # the caller's, which is left unfitted
    copy: Detector


class RunScores:
    """Datasets are named as in the catalogue, and mean their test split.

    Of users' detectors, only those that are `keyed` have their scores stored.
    """

    def __init__(self, run: Run, device: torch.device, keyed: Sequence[Keyed] = ()) -> None:
        self.run, self.source, self.device = run, source_of(run), device
        self.recipe = run.recipe
        self._code_keys = {id(detector): key for detector, key in keyed}
        for detector, key in keyed:
            check_unedited(key, label(detector), "Study")
        if isinstance(model := run.recipe.network, Model):
            check_unedited(model.key, model.name, "Model")
        self._unstored: dict[tuple[int, str], dict[str, np.ndarray]] = {}

    def of(self, detector: Detector, dataset: str) -> np.ndarray:
        """One score per image."""
        if self.leaves_out(detector, dataset):
            raise ValueError(f"{label(detector)} cannot score {self.recipe.name}: {BOTH_SIGNS}")
        return self._read(detector, dataset)["scores"]

    def leaves_out(self, detector: Detector, dataset: str) -> bool:
        """Whether `compute` found that the network's features do not suit the detector."""
        return (
            isinstance(detector, ASH | SCALE) and not self._read(detector, dataset)["scores"].size
        )

    def accuracy(self, detector: Detector) -> float | None:
        """On the ID test set, if the detector also classifies (Eqs. 19-21)."""
        predicted = self._read(detector, self.recipe.dataset).get("predicted")
        if predicted is None:
            return None
        return float(np.mean(predicted == self._labels(self.recipe.dataset)))

    def outputs(self, dataset: str | None) -> Outputs:
        """For `None`, on the unaugmented training images. Those of the ID set have labels."""
        outputs = self.source.outputs(dataset)
        if dataset not in (None, self.recipe.dataset):
            return outputs
        return replace(outputs, labels=torch.from_numpy(self._labels(dataset)))

    @cached_property
    def training_outputs(self) -> Outputs:
        return self.outputs(None)

    def missing(self, detectors: Sequence[Detector], dataset: str) -> list[Detector]:
        return [detector for detector in detectors if not self._has(detector, dataset)]

    def compute(self, detectors: Sequence[Detector], datasets: Sequence[str]) -> Iterator[int]:
        """Compute what is missing, yielding counts of forward passes as they are made."""
        with full_precision():
            for dataset in [None, *datasets]:
                if self.source.passes_left(dataset):
                    yield from self.source.store_outputs(dataset, self.device)
            self._leave_out_unsuited([d for d in detectors if isinstance(d, ASH | SCALE)], datasets)
            unfinished = [d for d in detectors if not all(self._has(d, name) for name in datasets)]
            if not unfinished:
                return
            fits = [Fit(detector, detector.copy()) for detector in unfinished]
            fit_to_outputs([fit.copy for fit in fits], self._model, self.training_outputs)
            for dataset in datasets:
                wanted = [fit for fit in fits if not self._has(fit.asked, dataset)]
                self._score_outputs([fit for fit in wanted if not fit.asked.epsilon], dataset)
                yield from self._score_images([fit for fit in wanted if fit.asked.epsilon], dataset)

    def _leave_out_unsuited(self, shaping: Sequence[Detector], datasets: Sequence[str]) -> None:
        """They are stored with no scores, so that the job counts as done."""
        left = [(d, name) for name in datasets for d in self.missing(shaping, name)]
        features = (self.source.outputs(name).features for name in [None, *datasets])
        if left and any(have_both_signs(each).any() for each in features):
            for detector, dataset in left:
                self._keep(detector, dataset, {"scores": np.empty(0)})

    def _labels(self, dataset: str | None) -> np.ndarray:
        """Counted from 0, as the logits are."""
        classes = np.unique(self.run.full_training_set.labels)
        return np.searchsorted(classes, self.run.images(dataset).labels)

    def _score_outputs(self, fits: list[Fit], dataset: str) -> None:
        """Detectors without an input step need no pass over the network."""
        if not fits:
            return
        batches = list(self.source.outputs(dataset).batches(self._model.batch_size))
        for detector, copy in fits:
            arrays = {"scores": np.concatenate([score_outputs(copy, batch) for batch in batches])}
            if dataset == self.run.recipe.dataset and hasattr(copy, "classify_outputs"):
                arrays["predicted"] = np.concatenate([copy.classify_outputs(b) for b in batches])
            self._keep(detector, dataset, arrays)

    def _score_images(self, fits: list[Fit], dataset: str) -> Iterator[int]:
        """The long part, so it saves its progress and continues from there."""
        if not fits:
            return
        model, images = self._model, self.run.images(dataset).images
        detectors = [fit.asked for fit in fits]
        # The authors step by epsilon / mean in normalised units: epsilon * std / mean in pixels.
        scale = torch.where(model.mean > 0, model.std / model.mean, 1)
        scorer = Scorer(model, [fit.copy for fit in fits], step_scale=scale)
        key = digest([label(list(map(self._known_as, detectors))), SCORING_VERSION])
        unfinished = self.run.scores_folder(dataset) / f"unfinished-{key}.npz"
        resumable = all(map(self._is_stored, detectors))
        scores = np.empty((len(fits), 0))
        if resumable and is_whole(unfinished):
            scores = read_arrays(unfinished, RECOMPUTE)["scores"]
        cost, saved_at = passes_per_image(detectors), time.monotonic()
        yield cost * scores.shape[1]
        for start in range(scores.shape[1], len(images), model.batch_size):
            batch = images[start : start + model.batch_size]
            scores = np.concatenate([scores, scorer.score(batch)], axis=1)
            if resumable and time.monotonic() - saved_at >= runs.SAVE_EVERY:
                write_arrays(unfinished, {"scores": scores})
                saved_at = time.monotonic()
            yield cost * len(batch)
        for detector, row in zip(detectors, scores, strict=True):
            self._keep(detector, dataset, {"scores": row})
        unfinished.unlink(missing_ok=True)

    def _keep(self, detector: Detector, dataset: str, arrays: dict[str, np.ndarray]) -> None:
        if (invalid := np.isnan(arrays["scores"])).any():
            raise ValueError(f"{label(detector)} scores {dataset}[{invalid.argmax()}] as NaN")
        if self._is_stored(detector):
            path = self._detector_path(detector, dataset)
            write_arrays(path, arrays | {"detector": label(detector)})
        else:
            self._unstored[id(detector), dataset] = arrays

    def _has(self, detector: Detector, dataset: str) -> bool:
        if self._is_stored(detector):
            return is_whole(self._detector_path(detector, dataset))
        return (id(detector), dataset) in self._unstored

    def _read(self, detector: Detector, dataset: str) -> dict[str, np.ndarray]:
        if self._is_stored(detector):
            return read_arrays(self._detector_path(detector, dataset), RECOMPUTE)
        return self._unstored[id(detector), dataset]

    def _is_stored(self, detector: Detector) -> bool:
        return id(detector) in self._code_keys or is_built_in(detector)

    @cached_property
    def _model(self) -> Classifier:
        return self.source.classifier(self.device)

    def _known_as(self, detector: Detector) -> str:
        return self._code_keys.get(id(detector)) or label(detector)

    def _detector_path(self, detector: Detector, dataset: str) -> Path:
        key = digest([self._known_as(detector), SCORING_VERSION])
        return self.run.scores_folder(dataset) / f"{type(detector).__name__.lower()}-{key}.npz"
