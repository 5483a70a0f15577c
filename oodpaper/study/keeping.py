"""Writing a trained classifier as one of the repository's kept networks."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from oodpaper.datasets.splits import Split
from oodpaper.runner.recipes import Recipe
from oodpaper.study import beyond
from oodpaper.study.committed import Committed
from oodpaper.study.export import write_csv
from oodpaper.study.kept import Kept, kept_path, restore
from oodpaper.study.study import Study
from oodpaper.system.storage import atomic_folder, write_arrays, write_json
from oodpaper.training.checkpoints import save_tensors

TEST_IMAGES = 2000  # of each set, evenly spaced
MOST_MOVED = 0.05  # AUROC points, by rounding the weights to half precision


def keep(study: Study, recipe: Recipe, kept: Path, committed: Committed) -> None:
    """Write a trained network's folder under `kept`.

    Its checks are the AUROCs of every untuned detector: as `trained`, as `kept`, on the `sample`,
    and in any `earlier` rows that were committed for another training of the same recipe.
    """
    run, target = study.run_of(recipe), kept_path(recipe, kept)
    experiment = replace(beyond.later(study.profile)["later"], networks=[recipe])

    def aurocs(rows: pd.DataFrame) -> pd.Series:
        return rows.set_index(["ood", "method"])["auroc"]

    checks = pd.DataFrame({"trained": aurocs(study.rows(experiment))})
    earlier = committed.finished_rows(experiment)
    if len(earlier) and committed.record(recipe)["finished"] != run.record()["finished"]:
        checks["earlier"] = aurocs(earlier)
    restored = copy.copy(study)
    restored.runs = study.runs / "kept"
    sample = _sample(study, recipe, [recipe.dataset, *checks.index.unique("ood")])
    described = {name: _described(split, chosen) for name, (_, split, chosen) in sample.items()}
    with atomic_folder(target) as folder:
        for precision in ("float16", "float32"):
            # Vectors are few, and a BatchNorm's variance can be too small for half precision.
            weights = {
                name: tensor.half() if tensor.ndim > 1 and precision == "float16" else tensor
                for name, tensor in run.weights().items()
            }
            save_tensors(folder / "weights.safetensors", weights)
            about = {"precision": precision, "size": list(run.image_shape), "sample": described}
            write_json(folder / "run.json", run.record() | {"kept": about})
            restore(folder, restored.run_of(recipe))
            checks["kept"] = aurocs(restored.rows(experiment))
            if (checks["kept"] - checks["trained"]).abs().max() < MOST_MOVED:
                break
        write_arrays(folder / "features.npz", _arrays(restored, recipe, sample))
        checks["sample"] = aurocs(Kept(study.profile, folder.parent).rows(experiment))
        write_csv(folder / "checks.csv", checks.reset_index())


Chosen = dict[str, tuple[str | None, Split, np.ndarray]]  # by split: its dataset, images and rows


def _sample(study: Study, recipe: Recipe, test_sets: list[str]) -> Chosen:
    """The first tenth of each training class, which is all that a low-data network has seen."""
    run = study.run_of(recipe)
    train = run.images(None)
    numbered = replace(train, images=np.arange(len(train)))
    share = 0.1 if recipe.regime == "full" else 1
    chosen: Chosen = {
        f"{recipe.dataset}-train": (None, train, numbered.per_class_fraction(share).images)
    }
    for name in test_sets:
        count = min(TEST_IMAGES, len(split := run.images(name)))
        chosen[f"{name}-test"] = name, split, np.arange(count) * len(split) // count
    return chosen


def _described(split: Split, chosen: np.ndarray) -> dict[str, object]:
    part = Split(split.images[chosen], split.labels[chosen], split.source)
    return {"source": part.source, "images": len(part), "fingerprint": part.fingerprint}


def _arrays(study: Study, recipe: Recipe, sample: Chosen) -> dict[str, np.ndarray]:
    """Each feature is divided by its largest value, so that half precision keeps a faint one."""
    features, labels = {}, {}
    for name, (dataset, _, chosen) in sample.items():
        outputs = study.outputs(recipe, dataset)
        features[name] = outputs.features.numpy()[chosen]
        if outputs.labels is not None:
            labels[f"{name} labels"] = outputs.labels.numpy()[chosen].astype(np.int16)
    largest = np.abs(np.concatenate(list(features.values()))).max(axis=0).astype(np.float32)
    scale = np.where(largest > 0, largest, 1)
    halves = {name: (rows / scale).astype(np.float16) for name, rows in features.items()}
    return halves | labels | {"scale": scale}
