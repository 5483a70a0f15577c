"""The guide's pages on networks and deploying, block by block."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from oodpaper.cli.main import main

GUIDE = Path(__file__).parents[1] / "book/guide"
pytestmark = pytest.mark.filterwarnings("ignore")


def blocks(page):
    return re.findall("```(python|sh)\n(.*?)```", (GUIDE / page).read_text(), re.DOTALL)


def follow(page):
    made = {"__name__": "reader"}
    for language, code in blocks(page):
        if language == "python":
            exec(code, made)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else []:
            assert main(shlex.split(line)[1:]) == 0
    return made


@pytest.fixture(scope="module", autouse=True)
def example(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("reader"))
        patch.syspath_prepend(folder)
        patch.setenv("KERAS_BACKEND", "torch")
        assert main(["example"]) == 0
        yield


def test_networks():
    made = follow("networks.md")
    for name in ("keras", "onnx", "layers"):
        assert pd.read_csv(f"from-{name}/metrics.csv")["auroc"].mean() > 0.75
        assert Path(f"from-{name}/report.html").exists()
    assert made["result"].table["auroc"].min() > 0.7
    assert np.ptp(made["both"].table["auroc"]) < 0.02


def test_deploying():
    made = follow("deploying.md")
    assert made["is_ood"].mean() > 0.8
    server = next(code for _, code in blocks("deploying.md") if "InferenceSession" in code)
    alone = "import sys\nsys.modules.update(torch=None, oodpaper=None)\n" + server
    flagged = int(subprocess.check_output([sys.executable, "-c", alone]))
    scores = pd.read_csv("comparison/scores.csv").query("ood == 'digits-5-9'")["knn"]
    threshold = pd.read_csv("comparison/detectors.csv", index_col="detector")["threshold"]
    assert 0 < flagged == (scores < threshold["knn"]).sum()


@pytest.mark.parametrize(
    "words, message",
    [
        (["--output", "x.csv"], "must name a file that ends in .onnx"),
        ([], "there is no file absent.safetensors"),
    ],
)
def test_the_export_refuses_bad_input(words, message, capsys):
    model = ["--model", "example/model.py:build", "--weights", "example/weights.pt"]
    assert main(["onnx", "absent.safetensors", *model, *words]) == 1
    assert message in capsys.readouterr().err
