"""How far bfloat16 moves DINOv2's AUROCs from float32's, on a sample of the benchmark images.

python -m tests.benchmarks.precision
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from oodpaper.datasets.splits import load_split, split_path
from oodpaper.study import PROFILES, Pool, Study, beyond
from oodpaper.system.folders import default_data_folder

TEST_IMAGES, TRAINING_SHARE = 300, 0.02


def write_sample(folder: Path) -> None:
    for dataset, ood in PROFILES["cpu"].pairs:
        for name, part in [(dataset, "train"), (dataset, "test"), (ood, "test")]:
            if (path := split_path(default_data_folder(), name, part)).exists():
                split, kept = load_split(path), slice(None)
                if part == "train":
                    split = split.per_class_fraction(TRAINING_SHARE)
                else:
                    kept = np.random.RandomState(0).permutation(len(split))[:TEST_IMAGES]
                arrays = {"images": split.images[kept], "labels": split.labels[kept]}
                np.savez(split_path(folder, name, part), **arrays)


if __name__ == "__main__":
    aurocs = []
    with tempfile.TemporaryDirectory() as folder:
        write_sample(Path(folder))
        for bfloat16 in (True, False):
            profile = replace(PROFILES["cpu"], seeds=(0,), mixed_precision=bfloat16)
            study = Study(
                profile, data=folder, runs=folder, executor=Pool("cpu", 1), download=False
            )
            experiment = beyond.pretraining(profile)["dinov2"]
            heads = [recipe for recipe in experiment.networks if recipe.regime == "full"]
            rows = study.rows(replace(experiment, networks=heads))
            print("Features in", study.record(heads[0])["features"])
            aurocs.append(rows.set_index(["id", "ood", "method"])["auroc"])
    moved = (aurocs[0] - aurocs[1]).abs()
    print(moved.groupby("method").agg(["mean", "max"]).round(2))
    print(f"{len(moved)} AUROCs move by {moved.mean():.2f} points, and {moved.max():.2f} at most.")
