import faiss
import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import oodpaper as op
from oodpaper.detectors import neighbours, shaping
from oodpaper.scoring import search


def unit(rows):
    rows = rows.astype(float)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(search, "_BLOCK", 2**12)
    monkeypatch.setattr(shaping, "_PART_SIZE", 50)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spread", [1, 1e-2, 1e-4, 0])  # float32 cannot order the third
@pytest.mark.parametrize("images, k", [(1, 1), (17, 17), (700, 1), (700, 50), (700, 697)])
def test_the_scores_are_those_of_a_float64_search(images, k, spread, dtype):
    rng = np.random.default_rng(images + k)
    bank, queries = ((1 + spread * rng.normal(size=(n, 24))).astype(dtype) for n in (images, 40))
    bank[5::50], queries[0], logits = 0, 0, 1 + rng.random((images + 40, 2)).astype(dtype)
    train, test = op.Outputs(bank, logits[40:]), op.Outputs(queries, logits[:40])

    distances = np.sort(cdist(unit(queries), unit(bank)))
    knn = op.KNN(k).fit(train=train)
    np.testing.assert_allclose(knn.score(test), -distances[:, k - 1], rtol=1e-7, atol=1e-11)
    alone = [knn.score(one)[0] for one in test.take(slice(5)).batches(1)]  # a search of its own
    np.testing.assert_allclose(alone, -distances[:5, k - 1], rtol=1e-7, atol=1e-11)
    energy = np.logaddexp(*logits.astype(float).T)
    guides = np.sort(unit(queries) @ unit(bank).T * energy[40:])[:, -k:]
    expected = guides.mean(axis=1) * energy[:40]
    guide = op.NNGuide(k).fit(train=train)
    np.testing.assert_allclose(guide.score(test), expected, rtol=1e-12)
    np.testing.assert_allclose(guide.score(test.take(slice(1, 2))), expected[1], rtol=1e-12)


def test_one_query_finds_neighbours_that_float16_cannot_order():
    rng = np.random.default_rng(0)
    near = 1 + 0.02 * rng.normal(size=(210, 512))
    bank = np.r_[near[10:], rng.random((2000, 512))].astype(np.float32)
    detector = op.KNN(20).fit(train=op.Outputs(bank))
    with torch.autocast("cpu"):
        scores = [detector.score(op.Outputs(query[None]))[0] for query in near[:10]]
    np.testing.assert_allclose(scores, -np.sort(cdist(unit(near[:10]), unit(bank)))[:, 19])


def test_knn_agrees_with_faiss():
    bank, queries = np.split(np.random.default_rng(0).random((3000, 16), np.float32), [2900])
    index = faiss.IndexFlatL2(16)
    index.add(unit(bank))
    scores = op.KNN(50).fit(train=op.Outputs(bank)).score(op.Outputs(queries))
    np.testing.assert_allclose(scores**2, index.search(unit(queries), 50)[0][:, -1], rtol=1e-4)


def test_combined_shares_the_searches_of_its_parts(monkeypatch):
    rng, searches = np.random.default_rng(0), []
    train, test, ood = (op.Outputs(rng.random((n, 8)), rng.random((n, 3))) for n in (900, 7, 9))
    detectors = {"knn": op.KNN(), "guide": op.NNGuide(), "all": op.Combined(), "k": op.KNN(3)}
    alone = {name: d.copy().fit(train=train).score(test) for name, d in detectors.items()}

    def counted(queries, *others):
        searches.append(len(queries))
        return search.best_rows(queries, *others)

    monkeypatch.setattr(neighbours, "best_rows", counted)
    result = op.compare(None, detectors, train=train, test=test, ood={"ood": ood})
    assert all(np.array_equal(result.id_scores[name], alone[name]) for name in alone)
    assert searches.count(9) == 3


@pytest.mark.parametrize("percentile", [0, 10, 50, 90, 99.9, 100])
@pytest.mark.parametrize("images", [1, 7, 300])
def test_reacts_ceiling_is_numpys_percentile(percentile, images):
    features = np.random.default_rng(0).normal(size=(images, 12)).astype(np.float32).clip(0)
    weight = np.eye(2, 12)
    train = op.Outputs(features, features @ weight.T, head=(weight, None))
    expected = np.percentile(features.astype(float), percentile)
    assert op.ReAct(percentile).fit(train=train).ceiling == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_editing_the_arrays_after_a_fit_changes_no_score(dtype):
    features, test = torch.rand(50, 4, dtype=dtype), op.Outputs(torch.rand(5, 4))
    train = op.Outputs(features)
    detector = op.KNN().fit(train=train)
    before = detector.score(test)
    features[:, 0] = train.features[:, 0] = 9
    assert np.array_equal(detector.score(test), before)
