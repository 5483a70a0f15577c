"""What does the way of shrinking TinyImageNet cost? `python -m tests.benchmarks.resamplers IMAGES`

It shrinks the 64 px test images in each way, and measures the paper's four untuned detectors on
the kept networks. Only networks that the CSV lacks are measured, and each is saved as it finishes.
"""

import argparse
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import oodpaper as op
from oodpaper.datasets import catalogue
from oodpaper.report import resampler_trial
from oodpaper.report.resampler_trial import OOD, OURS, RESAMPLERS
from oodpaper.study import Kept, paper
from oodpaper.study.export import write_csv
from oodpaper.study.keeping import MOST_MOVED
from oodpaper.system.folders import default_data_folder

ARCHIVE = "http://cs231n.stanford.edu/tiny-imagenet-200.zip"
INSIDE, COUNT = "tiny-imagenet-200/test/images", 10_000


def originals(path):
    """From the archive, or from the folder that it was unpacked into."""
    folder = (zipfile.Path(path) if zipfile.is_zipfile(path) else path) / INSIDE
    files = [folder / f"test_{number}.JPEG" for number in range(COUNT)]
    for file in (file for file in files if not file.exists()):
        sys.exit(f"{file} is missing. Give {ARCHIVE}, or the folder that it was unpacked into.")
    return [Image.open(io.BytesIO(file.read_bytes())).convert("RGB") for file in files]


def shrunk(image, resampler):
    method, _, saved_as = resampler.partition("_")
    small = image.resize((32, 32), Image.Resampling[method.upper()])
    if saved_as:
        small.save(file := io.BytesIO(), saved_as, quality=resampler_trial.JPEG_QUALITY)
        small = Image.open(file)
    return np.asarray(small)


def lacking(kept, rows):
    """The kept networks that have TinyImageNet among their pairs, and no rows."""
    paired = [recipe for recipe in kept.networks if (recipe.dataset, OOD) in kept.profile.pairs]
    return [recipe for recipe in paired if recipe.key not in set(rows.get("recipe", []))]


def measure(model, recipe, train, test, sets):
    """Rows in percent, as the book's are."""
    labels = np.unique(train.labels, return_inverse=True)[1]
    fitted_to, inside = model.outputs((train.images, labels)), model.outputs(test.images)
    detectors = {name: d.fit(None, fitted_to) for name, d in paper.untuned_detectors().items()}
    for resampler, images in sets.items():
        outside = model.outputs(images)
        for method, detector in detectors.items():
            scores = detector.score(inside), detector.score(outside)
            yield {
                "recipe": recipe.key,
                "network": recipe.network.name,
                "seed": recipe.seed,
                "id": recipe.dataset,
                "regime": recipe.regime,
                "resampler": resampler,
                "method": method,
                "auroc": round(100 * op.auroc(*scores), 3),
                "fnr95": round(100 * op.fnr_at_95(*scores), 3),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help=f"{ARCHIVE}, or where it was unpacked")
    parser.add_argument("--save", type=Path, default=resampler_trial.PATH, help="the CSV to add to")
    options, kept = parser.parse_args(), Kept()
    rows = resampler_trial.rows(options.save) if options.save.exists() else pd.DataFrame()
    if not (networks := lacking(kept, rows)):
        print(f"{options.save} has every kept network. To measure again, --save to a new file.")
        return
    images, data = originals(options.images), default_data_folder()
    sets = {name: np.stack([shrunk(image, name) for image in images]) for name in RESAMPLERS}
    for recipe in networks:
        train, test = (catalogue.obtain(data, recipe.dataset, part) for part in ("train", "test"))
        if train.fingerprint != kept.record(recipe)["training_data"]["fingerprint"]:
            print(f"{recipe.name} is left out: it was trained on other images than {data} holds.")
            continue
        model, train = kept.classifier(recipe), recipe.training_subset(train)
        new = pd.DataFrame(measure(model, recipe, train, test, sets))
        table = new.pivot_table("auroc", "resampler", "method", sort=False)
        print(recipe.name, table, sep="\n", flush=True)
        known = kept.checks(recipe).set_index(["ood", "method"])["kept"][OOD]
        if (gap := (table.loc[OURS] - known).abs().max()) >= MOST_MOVED:
            sys.exit(f"Not saved: {OURS} is {gap:.2f} points from the book, so the images differ.")
        write_csv(options.save, rows := pd.concat([rows, new]))


if __name__ == "__main__":
    main()
