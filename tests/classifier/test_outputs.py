import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import oodpaper as op

FEATURES, LOGITS = np.split(np.random.default_rng(0).normal(size=(10, 7)), [4], axis=1)
WITH_NAN = np.where(np.arange(10)[:, None] == 6, np.nan, FEATURES)


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"logits": softmax(LOGITS, axis=1).astype(np.float16)}, "are probabilities"),
        ({"features": None, "logits": softmax(LOGITS[:1], axis=1)}, "are probabilities"),
        ({"logits": log_softmax(LOGITS, axis=1)}, "are log-probabilities"),
        ({"features": WITH_NAN}, r"features of images\[6\] hold NaN"),
        ({"features": FEATURES[:9]}, "one row of each part per image"),
        ({"features": np.ones((10, 2, 2, 4))}, "one row of each part per image"),
        ({"labels": range(9)}, "10 rows but 9 labels"),
        ({"labels": np.eye(10)}, "argmax of one-hot labels"),
        ({"labels": [1.0] * 9 + [np.nan]}, r"labels\[9\] is nan"),
        ({"head": (np.ones((4, 3)), np.ones(3))}, "Transpose a Keras kernel"),
        ({"head": np.ones((3, 4))}, r"the pair \(weight, bias\)"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(arrays, message):
    with pytest.raises(ValueError, match=message):
        op.MSP().fit().score(op.Outputs(**{"features": FEATURES, "logits": LOGITS} | arrays))


def test_logits_alone_serve_the_detectors_that_read_nothing_else():
    scores = op.MaxLogit().fit().score(op.Outputs(logits=LOGITS))
    assert np.array_equal(scores, LOGITS.max(axis=1))
    with pytest.raises(ValueError, match=r"pass Outputs\(logits=\)"):
        op.MaxLogit().fit().score(op.Outputs(FEATURES))


def test_arrays_from_another_layer_than_the_fits_are_refused():
    detector = op.KNN().fit(train=op.Outputs(FEATURES, LOGITS))
    with pytest.raises(ValueError, match="the fit and images come from .* 4 and 3 features"):
        detector.score(op.Outputs(FEATURES[:, :3]))


@pytest.mark.filterwarnings("error")
def test_a_square_kernel_that_was_not_transposed_is_refused():
    kernel, bias = FEATURES[:4], np.ones(4)
    arrays = FEATURES, (FEATURES @ kernel + bias).astype(np.float16)
    op.ASH().fit().score(op.Outputs(*arrays, head=(kernel.T, bias)))
    with pytest.raises(ValueError, match="does not turn its features into its logits"):
        op.ASH().fit().score(op.Outputs(*arrays, head=(kernel, bias)))
