import numpy as np
import pytest
from scipy.stats import beta

import oodpaper as op
from oodpaper.scoring.calibration import Calibration, images_needed


def as_outputs(scores):
    """Outputs whose largest logits are these scores."""
    return op.Outputs(logits=np.asarray(scores, float)[:, None] - [0, 1])


@pytest.mark.parametrize(
    "n, false_alarm, confidence", [(59, 0.05, 0.95), (400, 0.05, 0.95), (2000, 0.01, 0.9)]
)
def test_the_promise_holds_and_wastes_nothing(n, false_alarm, confidence):
    """A threshold on uniform scores is its own false-alarm rate."""
    rng = np.random.default_rng(0)
    rates = [Calibration.of(rng.random(n), false_alarm, confidence).threshold for _ in range(2000)]
    broken = np.mean(np.array(rates) > false_alarm)
    print(n, false_alarm, confidence, broken)
    assert broken <= 1 - confidence + 0.01  # two standard errors of the simulation

    k = Calibration.of(np.arange(1.0, n + 1), false_alarm, confidence).threshold
    assert beta.cdf(false_alarm, k, n + 1 - k) >= confidence > beta.cdf(false_alarm, k + 1, n - k)


def test_the_plain_percentile_breaks_the_promise_that_calibrate_keeps():
    draws = np.random.default_rng(0).random((500, 400))
    detector = op.MaxLogit().fit()
    ours = [detector.calibrate(as_outputs(draw)).calibration.threshold for draw in draws]
    assert np.mean(np.percentile(draws, 5, axis=1) > 0.05) == pytest.approx(0.56, abs=0.05)
    assert np.mean(np.array(ours) > 0.05) <= 0.05


def test_a_score_that_ties_with_the_threshold_is_accepted():
    detector = op.MaxLogit().fit().calibrate(as_outputs([3] * 100))
    assert detector.is_ood(as_outputs([2.9, 3, 3.1])).tolist() == [True, False, False]


def test_too_few_images_are_refused_with_the_number_to_add():
    assert images_needed(0.05, 0.95) == 59  # Wilks's figure
    with pytest.raises(ValueError, match="takes 59 held-out images, and there are 40: add 19 more"):
        op.MaxLogit().fit().calibrate(as_outputs(range(40)))


@pytest.mark.parametrize("value", [0, 1, 5, -0.1, float("nan"), "0.05"])
@pytest.mark.parametrize("name", ["false_alarm", "confidence"])
def test_a_share_outside_0_to_1_is_refused(name, value):
    with pytest.raises(ValueError, match=name):
        op.MaxLogit().fit().calibrate(as_outputs(range(100)), **{name: value})


def test_is_ood_needs_a_calibration_of_the_current_fit():
    detector = op.MaxLogit().fit().calibrate(as_outputs(range(100))).fit()
    with pytest.raises(ValueError, match="call calibrate"):
        detector.is_ood(as_outputs([1]))
