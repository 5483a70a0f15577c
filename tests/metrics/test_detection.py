import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

import oodpaper as op

tied_scores = st.lists(st.integers(-6, 6), min_size=1, max_size=60).map(np.array)


def first_rate_at_95(positive, negative):
    truth = np.r_[np.ones(len(positive)), np.zeros(len(negative))]
    false_rate, recall, _ = roc_curve(truth, np.r_[positive, negative], drop_intermediate=False)
    return false_rate[np.argmax(recall >= 0.95)]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(tied_scores, tied_scores)
def test_metrics_match_scikit_learn_with_ties(inside, outside):
    is_id, scores = np.r_[np.ones(len(inside)), np.zeros(len(outside))], np.r_[inside, outside]
    assert op.auroc(inside, outside) == pytest.approx(roc_auc_score(is_id, scores))
    assert op.fpr_at_95(inside, outside) == pytest.approx(first_rate_at_95(inside, outside))
    assert op.fnr_at_95(inside, outside) == pytest.approx(first_rate_at_95(-outside, -inside))


def test_ties():
    assert op.auroc([3, 3, 3], [3, 3]) == 0.5
    assert op.fnr_at_95([3, 3, 3], [3, 3]) == 1
    assert op.auroc([2, 2], [1, 1]) == 1


def test_the_two_95s_differ():
    inside, outside = np.arange(100), np.full(100, 50.5)
    assert op.fnr_at_95(inside, outside) == 0.51
    assert op.fpr_at_95(inside, outside) == 1


@pytest.mark.parametrize("metric", [op.auroc, op.fnr_at_95, op.fpr_at_95])
def test_the_scale_of_the_scores_does_not_matter(metric):
    rng = np.random.default_rng(0)
    inside, outside = rng.normal(1, size=200), rng.normal(size=150)
    assert metric(inside * 1e4, outside * 1e4) == metric(inside, outside)


@pytest.mark.parametrize(
    "scores, message",
    [([], "one score per image"), ([[1, 2]], r"shape \(1, 2\)"), ([1, np.nan], "NaN at index 1")],
)
def test_bad_scores_are_refused(scores, message):
    with pytest.raises(ValueError, match=f"ood_scores .*{message}"):
        op.auroc([1], scores)
