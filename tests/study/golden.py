"""What each version of training and of scoring gives, on images that never change.

After raising a version, `python -m tests.study.golden` records it. It overwrites no record.
"""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from oodpaper import detectors as d
from oodpaper.datasets.splits import Split, save_split, split_path
from oodpaper.networks.resnets import ResNet, WideResNet
from oodpaper.runner import recipes, scores
from oodpaper.runner.labels import label
from oodpaper.runner.recipes import FineTuning, Recipe
from oodpaper.study import PROFILES, Experiment, Pool, Study
from oodpaper.training.linear_head import train_head
from oodpaper.training.loop import Schedule

HERE = Path(__file__).parent
PAIR = [("stripes", "noise")]
CLASSIFIER = Recipe("stripes", ResNet((1, 1), width=8), Schedule(2, 32, weight_decay=0.01))
FINETUNED = replace(CLASSIFIER, finetuning=FineTuning(Schedule(2, 16, lr=0.01), 16))
WIDE = WideResNet(10, 1, dropout=0)  # dropout's random stream differs between CPUs
TRAINED = {
    "classifier": CLASSIFIER,
    "finetuned": FINETUNED,
    "wide": replace(CLASSIFIER, network=WIDE, seed=1, fraction=0.5, subset="random"),
}


def study_in(folder):
    """NumPy never changes the stream of `RandomState`."""
    rng = np.random.RandomState(0)
    for name, split, count in [
        ("stripes", "train", 60),
        ("stripes", "test", 9),
        ("noise", "test", 6),
    ]:
        images, labels = rng.randint(160, size=(count, 8, 8, 3)), np.arange(count) % 3
        if name == "stripes":
            images[np.arange(count), ::2, :, labels] += 90
        save_split(split_path(folder, name, split), Split(images.astype(np.uint8), labels, name))
    return Study(PROFILES["demo"], data=folder, runs=folder / "runs", executor=Pool("cpu", 1))


def measure_training(folder):
    """The losses, and each tensor's length, which stand for the weights."""
    study, found = study_in(folder), {}
    for name, recipe in TRAINED.items():
        study.rows(Experiment([recipe], {"pod": d.POD()}, PAIR))
        losses, weights = study.record(recipe)["losses"], study.run_of(recipe).weights()
        found[f"{name} losses"] = sum(losses.values(), [])
        found[f"{name} weights"] = [weights[key].double().norm().item() for key in sorted(weights)]
    features = torch.tensor(np.random.RandomState(0).rand(30, 4), dtype=torch.float32)
    head, losses = train_head(features, torch.arange(30) % 3, Schedule(2, 8), seed=0)
    return found | {"head losses": losses, "head weights": head.weight.flatten().tolist()}


def measure_scoring(folder):
    """Every detector's scores, on stored weights so that a change in training cannot move them."""
    others = "Detector", "PODFineTuned", "Gram", "LayeredMahalanobis"  # a run stores no layers
    kinds = [getattr(d, name) for name in d.__all__ if name not in others]
    settings = [
        d.ODIN(10, 0.01),
        d.Mahalanobis(0.01, pseudo_inverse=True),
        d.POD(3, "average", "max"),
    ]
    study, found = study_in(folder), {}
    for name, detectors in {
        "classifier": [kind() for kind in kinds] + settings,
        "finetuned": [d.PODFineTuned()],
    }.items():
        run = study.run_of(TRAINED[name])
        shutil.copytree(HERE / "release_1" / name, run.folder)
        study.rows(Experiment([run.recipe], {"all": detectors}, PAIR))
        stored = scores.RunScores(run, torch.device("cpu"))
        found |= {label(one): stored.of(one, "noise").tolist() for one in detectors}
    return found


def record_path(kind):
    version = {"training": recipes.TRAINING_VERSION, "scoring": scores.SCORING_VERSION}[kind]
    return HERE / "versions" / f"{kind}_{version}.json"


MEASURES = {"training": measure_training, "scoring": measure_scoring}

if __name__ == "__main__":
    for kind, measure in MEASURES.items():
        path = record_path(kind)
        with tempfile.TemporaryDirectory() as folder:
            found = {k: [float(f"{x:.7g}") for x in v] for k, v in measure(Path(folder)).items()}
        found |= json.loads(path.read_text()) if path.exists() else {}
        lines = ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in found.items())
        path.write_text(f"{{\n{lines}\n}}\n")
