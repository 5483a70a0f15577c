"""The chapter on writing a detector."""

import struct

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from oodpaper.book.notebooks import Notebook
from oodpaper.datasets.downloads import UnavailableError
from tests.tiny_study import ROOT

CELLS = Notebook.named("own_detector", ROOT / "notebooks").read().cells
SMALL_STUDY = {"profile": "demo", "seeds": [0], "datasets": ["digits04"]}


def tutorial_images(name):
    """From the chapter's first cells alone, which train nothing."""
    variables = {"__name__": "__main__"}
    for cell in (cell for cell in CELLS if cell.cell_type == "code"):
        exec(cell.source, variables)
        if "TUTORIALS" in variables:
            break
    return variables["TUTORIALS"][name]()


@pytest.fixture
def mnist_files(tmp_path, monkeypatch):
    """Digits, and their negatives, in the files that torchvision unpacks."""
    monkeypatch.setenv("OODPAPER_DATA", str(tmp_path))
    images, labels = tutorial_images("digits").train
    for name, grey in [("MNIST", images[..., 0]), ("FashionMNIST", 255 - images[..., 0])]:
        (raw := tmp_path / name / "raw").mkdir(parents=True)
        for split, rows in [("train", slice(400)), ("t10k", slice(400, None))]:
            for kind, values in [("images-idx3", grey[rows]), ("labels-idx1", labels[rows])]:
                header = struct.pack(f">{values.ndim + 1}I", 0x800 + values.ndim, *values.shape)
                (raw / f"{split}-{kind}-ubyte").write_bytes(header + values.astype("u1").tobytes())


def test_the_detector_is_measured_and_joins_the_study(page):
    made = page("own_detector", **SMALL_STUDY)
    assert made["result"].table.set_index("detector")["auroc"]["Nearest"] > 0.8
    rows = made["rows"].pivot(index=["regime", "ood"], columns="method", values="auroc")
    assert rows.shape == (6, 5) and rows["Nearest"].mean() > 70
    first = (rows["Nearest"] > rows.drop(columns="Nearest").max(axis=1) + 0.1).sum()
    assert made["is_first"].sum() >= first


def test_the_parameters_reach_the_detector(page, mnist_files):
    made = page("own_detector", **SMALL_STUDY, images="mnist", k=3, layer="grid")
    assert len(made["data"].ood) == 201
    data, body = made["data"], made["net"][:3]
    with torch.no_grad():
        train, test = (
            body(torch.tensor(x).movedim(3, 1) / 255) for x in (data.train[0], data.test)
        )
    distances, _ = NearestNeighbors(n_neighbors=3).fit(train).kneighbors(test)
    np.testing.assert_allclose(made["result"].id_scores["Nearest"], -distances[:, 2], rtol=1e-3)

    results, rows = made["scale"].results, made["rows"]
    grid = made["Nearest"](1), made["Nearest"](3)
    experiment = made["Experiment"](
        results.profile.classifiers(), {"own": grid}, results.profile.pairs
    )
    by_k = results.rows(experiment)["auroc"].to_numpy().reshape(-1, 2).T
    assert list(rows[rows["method"] == "Nearest"]["auroc"]) == list(by_k[1]) != list(by_k[0])


@pytest.mark.parametrize("name, value", [("images", "cifar"), ("layer", "fc"), ("k", 0)])
def test_an_impossible_parameter_is_refused(name, value, page):
    with pytest.raises(ValueError, match=f"{name} must be"):
        page("own_detector", **{name: value})


def test_missing_mnist_files_are_named():
    with pytest.raises(UnavailableError, match="Unpack train-images-idx3-ubyte.gz.* into .*raw"):
        tutorial_images("mnist")
