import io

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.text import Text
from sklearn.metrics import roc_curve

from oodpaper.report import score_plots


def test_the_roc_curve_matches_scikit_learn_with_ties():
    inside, outside = np.random.default_rng(0).normal([[1], [0]], 1, (2, 80)).round(1)
    expected = roc_curve(np.arange(160) >= 80, -np.r_[inside, outside], drop_intermediate=False)
    np.testing.assert_allclose(score_plots.roc(inside, outside), expected[:2])


@pytest.mark.parametrize("scores", [[0, 0, 0], [1e20] * 3, [-np.inf, 1, 2, np.inf], [np.inf]])
def test_a_histogram_shows_every_image_whatever_its_score(scores):
    by_detector = {"$odd^$": np.array(scores, float)}
    figure = score_plots.histograms(by_detector, by_detector)
    figure.savefig(io.BytesIO())
    assert [bars.get_data().values.sum() for bars in figure.axes[0].patches] == [1] * 4


@pytest.mark.parametrize("settings", [2, 8])
def test_each_roc_curve_keeps_a_colour_of_its_own_whatever_its_rank(settings):
    names = ["knn", "KNN", "msp", *(f"knn,k={k}" for k in range(settings))]

    def colours(order):
        scores = dict.fromkeys(order, np.arange(3.0))
        lines = score_plots.roc_curves(scores, scores).axes[0].lines[1:]
        return {name: to_hex(line.get_color()) for name, line in zip(order, lines, strict=True)}

    assert colours(names) == colours(names[::-1])
    assert len(set(colours(names).values())) == len(names)


@pytest.mark.parametrize("plot", [score_plots.histograms, score_plots.roc_curves])
def test_a_narrow_plot_fits_a_phone_with_text_of_11_px(plot):
    names = ["normalised_mahalanobis", "relative_mahalanobis", "odin,temperature=tuned"]
    scores = dict.fromkeys(names, np.arange(3.0))
    figure = plot(scores, scores, narrow=True)
    figure.draw_without_rendering()
    smallest = min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text())
    assert smallest / 72 * 328 / figure.get_figwidth() >= 11
    drawn = figure.get_tightbbox()
    assert drawn.x0 >= 0 and drawn.x1 <= figure.get_figwidth()
