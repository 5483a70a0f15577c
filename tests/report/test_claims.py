import pytest

from oodpaper.report import claims
from oodpaper.report.published import published

RESULTS = (
    published("results")
    .merge(published("accuracy"), how="left")
    .merge(published("odin_tuned").assign(method="odin_tuned"), how="left")
)
each_claim = pytest.mark.parametrize("claim", claims.ALL, ids=lambda claim: claim.statement)


@each_claim
def test_the_papers_tables_bear_it_out(claim):
    assert claim.holds(RESULTS)


@each_claim
def test_a_fixed_order_of_detectors_contradicts_it(claim):
    order = ["pod", "odin", "odin_tuned", "msp", "mahalanobis", "mahalanobis_tuned", "pod_ft"]
    place = 60.0 + RESULTS["method"].map(order.index)
    assert not claim.holds(RESULTS.assign(auroc=place, accuracy=place, epsilon=0))
