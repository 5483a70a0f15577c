import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from oodpaper.report import resampler_trial
from oodpaper.report.standings import TABLE_1
from oodpaper.study import Committed, Experiment, Kept, paper
from tests.benchmarks import resamplers


def test_every_kept_network_has_rows_and_the_bilinear_ones_are_the_books():
    kept, trial = Kept(), resampler_trial.rows()
    missing = [recipe.name for recipe in resamplers.lacking(kept, trial)]
    assert not missing, "add them: python -m tests.benchmarks.resamplers tiny-imagenet-200.zip"
    pairs = [pair for pair in kept.profile.pairs if pair[1] == "tinyimagenet"]
    book = Committed("deep").rows(Experiment(kept.networks, paper.untuned_detectors(), pairs))
    theirs, ours = (
        rows.set_index(["recipe", "method"])["auroc"].to_dict()
        for rows in (book, trial.query("resampler == 'bilinear'"))
    )
    assert ours == pytest.approx(theirs, abs=0.01)
    assert len(trial) == len(book) * len(resampler_trial.RESAMPLERS)
    assert resamplers.lacking(kept, trial[trial["recipe"] != kept.networks[0].key]) == [
        kept.networks[0]
    ]


def test_each_network_has_a_winner_by_resampler_beside_the_papers():
    rows = [
        (dataset, regime, resampler, method, 60 + (method == best), 50)
        for dataset, regime, bests in [
            ("cifar10", "low", ["odin", "odin", "pod", "mahalanobis"]),
            ("cifar100", "full", ["msp", "pod", "odin", "odin"]),
        ]
        for resampler, best in zip(resampler_trial.RESAMPLERS, bests, strict=True)
        for method in TABLE_1
    ]
    trial = pd.DataFrame(rows, columns=["id", "regime", "resampler", "method", "auroc", "fnr95"])
    assert resampler_trial.winners(trial).T.to_dict("list") == {  # the last are from Tables 8 and 9
        ("cifar10", "low"): ["odin", "odin", "pod", "mahalanobis", "mahalanobis"],
        ("cifar100", "full"): ["msp", "pod", "odin", "odin", "pod"],
    }


def test_nearest_keeps_one_pixel_in_four_and_jpeg_then_alters_them():
    pixels = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    nearest, saved = (
        resamplers.shrunk(Image.fromarray(pixels), name) for name in ("nearest", "nearest_jpeg")
    )
    assert np.array_equal(nearest, pixels[1::2, 1::2])
    assert 0.5 < np.corrcoef(saved.ravel(), nearest.ravel())[0, 1] < 0.99


def test_the_originals_come_from_the_archive_or_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(resamplers, "COUNT", 1)
    with pytest.raises(SystemExit, match=r"test_0\.JPEG is missing"):
        resamplers.originals(tmp_path)
    name = "tiny-imagenet-200/test/images/test_0.JPEG"
    (tmp_path / name).parent.mkdir(parents=True)
    Image.new("L", (64, 64), 128).save(tmp_path / name)  # some of the originals are grey
    with zipfile.ZipFile(tmp_path / "tiny.zip", "w") as archive:
        archive.write(tmp_path / name, name)
    for path in (tmp_path, tmp_path / "tiny.zip"):
        assert np.array_equal(resamplers.originals(path), np.full((1, 64, 64, 3), 128))
