"""The networks that the repository keeps: their weights, and their features on a sample.

book/kept/<network>/run.json              how it was trained, and what the sample holds
book/kept/<network>/weights.safetensors
book/kept/<network>/features.npz
book/kept/<network>/checks.csv            how far rounding, sampling and retraining move its AUROCs
"""

import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor

from oodpaper.classifier.outputs import Outputs
from oodpaper.classifier.wrapper import Classifier
from oodpaper.detectors import Detector
from oodpaper.networks.network import placed
from oodpaper.runner.recipes import Recipe
from oodpaper.runner.runs import RUN_FORMAT, Run
from oodpaper.scoring.fitting import fit_to_outputs
from oodpaper.scoring.scorer import Scorer
from oodpaper.study.committed import RESTORE, NotCommittedError
from oodpaper.study.experiments import Answers, Measurement, Results, by_recipe
from oodpaper.study.profiles import Profile, as_profile
from oodpaper.study.study import Study
from oodpaper.system.checks import check_choice
from oodpaper.system.devices import seeded
from oodpaper.system.folders import kept_folder
from oodpaper.system.storage import (
    DamagedFileError,
    digest,
    is_whole,
    read_arrays,
    read_versioned_json,
    write_json,
)
from oodpaper.training.checkpoints import save_tensors

_EDITABLE = Path(__file__).parents[2] / "book" / "kept"


class Kept(Results):
    """Answers experiments on the kept networks from their features on a sample, with no images.

    Args:
        profile: Its classifiers that are kept become `networks`.
        folder: By default `book/kept/` of the clone.

    Attributes:
        networks: The recipes of the kept networks.
    """

    def __init__(self, profile: Profile | str = "deep", folder: str | Path | None = None) -> None:
        profile, usual = as_profile(profile), kept_folder()
        self.folder = Path(folder or next(filter(Path.exists, [usual, _EDITABLE]), usual))
        self.networks = [r for r in profile.classifiers() if kept_path(r, self.folder).exists()]
        if not self.networks:
            raise NotCommittedError(
                f"{self.folder} keeps no network of the {profile.name} profile with these "
                "settings. A clone of the project has seed 1 of `deep`; a wheel has none."
            )
        self.profile = profile.adjusted(
            seeds=sorted({recipe.seed for recipe in self.networks}),
            datasets=list(dict.fromkeys(recipe.dataset for recipe in self.networks)),
        )

    def answers(self, wanted: Sequence[Measurement]) -> Answers:
        found: Answers = {}
        for recipe, own in by_recipe(wanted).items():
            sample = self._sample(recipe)
            own = [
                m
                for m in own
                if m.ood in sample.sets or (recipe.dataset, m.ood) not in self.profile.pairs
            ]
            sample.fit([detector for m in own for detector in m.detectors])
            for m in own:
                rows = m.analysis.rows(sample, m.ood, m.detectors)
                found[m] = [{"data": sample.fingerprint(m.ood)} | row for row in rows]
        return {m: found[m] for m in wanted if m in found}

    def holds(self, m: Measurement) -> bool:
        return m.recipe in self.networks and not any(d.epsilon for d in m.detectors)

    def record(self, recipe: Recipe) -> dict[str, Any]:
        return _record(self._path(recipe))

    def splits(self) -> dict[str, dict[str, Any]]:
        samples = (self.record(recipe)["kept"]["sample"] for recipe in self.networks)
        return {name: split for sample in samples for name, split in sample.items()}

    def outputs(self, recipe: Recipe, dataset: str | None = None) -> Outputs:
        """As `Study.outputs`, on the sample."""
        return self._sample(recipe).outputs(dataset)

    def scores(self, recipe: Recipe, detector: Detector, dataset: str) -> np.ndarray:
        """As `Study.scores`, on the sample."""
        (sample := self._sample(recipe)).fit([detector])
        return sample.of(detector, dataset)

    def checks(self, recipe: Recipe) -> pd.DataFrame:
        """The AUROCs that were measured when the network was kept, as `keep` describes them."""
        return pd.read_csv(self._path(recipe) / "checks.csv")

    def classifier(self, recipe: Recipe) -> Classifier:
        """The network on the CPU, with the normalisation and the size that it was trained with."""
        sample, cpu = self._sample(recipe), torch.device("cpu")
        with seeded(0, cpu):  # building draws initial weights from the caller's generator
            network = recipe.network.build(len(sample.weights["head.bias"]))
        network.load_state_dict(sample.weights)
        size, normalisation = sample.record["kept"]["size"], sample.record["normalisation"]
        return Classifier(placed(network, cpu).eval(), **normalisation, size=tuple(size))

    def study(self, **options: Any) -> Study:
        """A `Study` of the whole image sets, in which these networks need no training.

        It takes the options of `Study`, and keeps its runs in `kept/` inside their usual folder.
        """
        study = Study(self.profile, **options)
        study.runs /= "kept"
        study.splits()  # fetches the images
        for recipe in self.networks:
            restore(kept_path(recipe, self.folder), study.run_of(recipe))
        return study

    def _sample(self, recipe: Recipe) -> "Sample":
        return Sample(recipe, self._path(recipe))

    def _path(self, recipe: Recipe) -> Path:
        if recipe not in self.networks:
            kept = ", ".join(each.name for each in self.networks)
            raise NotCommittedError(f"{recipe.name} is not among the kept networks: {kept}")
        return kept_path(recipe, self.folder)


class Sample:
    """One kept network's outputs and scores, as `RunScores` gives those of a run."""

    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self.recipe, self.weights, self.record = recipe, _weights(folder), _record(folder)
        self._arrays = read_arrays(folder / "features.npz", RESTORE)
        self.sets = [n.removesuffix("-test") for n in self._arrays if n.endswith("-test")]
        self._fitted: dict[int, Detector] = {}
        self._scores: dict[str, dict[int, np.ndarray]] = {}

    def outputs(self, dataset: str | None) -> Outputs:
        if dataset is not None:
            check_choice(f"a test set of the sample of {self.recipe.name}", dataset, self.sets)
        name = f"{dataset}-test" if dataset else f"{self.recipe.dataset}-train"
        features = torch.from_numpy(self._arrays[name] * self._arrays["scale"])
        head = self.weights["head.weight"], self.weights["head.bias"]
        logits = torch.nn.functional.linear(features, *head)
        return Outputs(features, logits, self._arrays.get(f"{name} labels"), head)

    @cached_property
    def training_outputs(self) -> Outputs:
        return self.outputs(None)

    def fit(self, detectors: Sequence[Detector]) -> None:
        for detector in (detector for detector in detectors if detector.epsilon):
            raise ValueError(
                f"{type(detector).__name__} has epsilon={detector.epsilon}, which moves the image, "
                "and the sample holds only features. Use the images: Kept().study(), or --kept."
            )
        self._fitted = {key: d.copy() for key, d in {id(d): d for d in detectors}.items()}
        fit_to_outputs(self._fitted.values(), None, self.training_outputs)

    def of(self, detector: Detector, dataset: str) -> np.ndarray:
        if dataset not in self._scores:
            scores = Scorer(None, list(self._fitted.values())).score(self.outputs(dataset), dataset)
            self._scores[dataset] = dict(zip(self._fitted, scores, strict=True))
        return self._scores[dataset][id(detector)]

    def accuracy(self, detector: Detector) -> float | None:
        if not hasattr(fitted := self._fitted[id(detector)], "classify_outputs"):
            return None
        test = self.outputs(self.recipe.dataset)
        return float(np.mean(np.asarray(fitted.classify_outputs(test)) == np.asarray(test.labels)))

    def fingerprint(self, ood: str) -> str:
        """Never that of the whole sets, so that their rows and these cannot share a mean."""
        sample, dataset = self.record["kept"]["sample"], self.recipe.dataset
        return digest(
            [sample[name] for name in (f"{dataset}-train", f"{dataset}-test", f"{ood}-test")]
        )


def kept_path(recipe: Recipe, kept: Path) -> Path:
    """The network's own folder, inside the folder of all that are kept."""
    return kept / f"{recipe.name}-{recipe.key}"


def restore(folder: Path, run: Run) -> None:
    """Make the kept network that run's, unless it is so already."""
    record, weights = _record(folder), _weights(folder)
    if (trained := record["training_data"])["fingerprint"] != run.full_training_set.fingerprint:
        raise ValueError(
            f"{run.recipe.name} was trained on other images than {run.path(*run.split_name(None))} "
            f"holds, so no detector could be fitted to its own: {trained['source']}. Choose other "
            "ID sets, or use the sample."
        )
    if run.is_trained and run.weights_path.exists() and run.record() == record:
        return
    shutil.rmtree(run.folder, ignore_errors=True)
    save_tensors(run.weights_path, weights)
    write_json(run.record_path, record)


def _record(folder: Path) -> dict[str, Any]:
    return read_versioned_json(folder / "run.json", RUN_FORMAT, RESTORE)


def _weights(folder: Path) -> dict[str, Tensor]:
    if not is_whole(path := folder / "weights.safetensors"):
        raise DamagedFileError(path, "it is absent or cut short", RESTORE)
    stored = safetensors.torch.load_file(path)
    return {name: t.float() if t.is_floating_point() else t for name, t in stored.items()}
