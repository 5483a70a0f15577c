# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # The problem, and how it is measured
#
# A network that was trained on ten kinds of skin lesion will sort an eleventh into one of the ten,
# and may be sure of it. It should instead hand that image to a doctor. *Out-of-distribution* (OOD)
# *detection* is the task of noticing such images, without having seen any of them in training.

# %% tags=["parameters"]
separation = 2.0  # between the means of the made-up ID and OOD scores, in standard deviations
count = 5000  # scores of each kind
seed = 0  # of the made-up scores

# %% tags=["remove-cell"]
import numpy as np

import oodpaper as op
from oodpaper.book import check_parameters, say, show_figure
from oodpaper.datasets import demo_data
from oodpaper.report import score_plots, style
from oodpaper.system.checks import check_count, check_number

check_parameters(globals())
check_number("separation", separation, zero_allowed=True)
check_count("count", count, maximum=10**7)
check_count("seed", seed, minimum=0)

# %%
examples = {
    "In-distribution: the classes that the network knows": demo_data.digits(0, "test"),
    "Near OOD: other classes, in the same style": demo_data.digits(5, "test"),
    "Far OOD: another kind of image": demo_data.photo_patches("china.jpg", "", "test"),
}
figure, axes = style.subplots(3, height=2.4)
for axis, (title, split) in zip(axes, examples.items(), strict=True):
    spaced = np.pad(split.images[:14], [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=255)
    axis.imshow(np.hstack(spaced), interpolation="nearest")
    axis.set_title(title)
    axis.set_axis_off()
show_figure(
    figure,
    "Three sets of images",
    """
    For a network that knows the digits 0 to 4, both lower rows are OOD. These are the images of the
    `demo` profile: digits of {cite:t}`alpaydin1998`, and tiles of a photograph by danielbuechele
    (CC BY 2.0). The paper uses [32 px photographs](setup.ipynb).
    """,
)

# %% [markdown]
# ## A score and a threshold
#
# We have $N$ labelled images $(x_i, y_i)$ from an *in-distribution* (ID) source $\mathcal{D}_{in}$
# with $C$ classes, and train a classifier on them. At test time, images come either from
# $\mathcal{D}_{in}$ or from a source $\mathcal{D}_{out}$ whose classes are different ones. Nothing
# else is assumed of $\mathcal{D}_{out}$: it may look almost the same, or nothing alike.
#
# A detector is a function $S(x)$ that should be **higher for ID images**. With a threshold $\tau$,
# it accepts $x$ if $S(x) \ge \tau$ and flags it otherwise. A higher threshold catches more OOD
# images and also flags more ID ones. The right balance depends on the use, so detectors are
# compared on measures that fix no single $\tau$ beforehand.
#
# An experiment is thus a *pair*: an ID dataset, whose training split makes the classifier, and an
# OOD dataset. The detector scores the test splits of both. Each pair is run in two *regimes*: on
# the full training split, and on low data, a small share of it.
#
# ## Two metrics
#
# **AUROC** is the chance that the score $s$ of a random ID image is above the score $s'$ of a random
# OOD image, with a tie counted as a half:
#
# $$
# \text{AUROC} = P(s > s') + \tfrac12 P(s = s').
# $$
#
# 100% is perfect, and 50% is a coin toss. Below 50%, the detector trusts OOD images *more* than ID
# ones. The name means the area under the ROC curve, which plots the share of ID images accepted
# against the share of OOD images accepted as $\tau$ moves.
#
# **FNR@95** is the share of ID images that are flagged, at the lowest threshold that flags 95% of
# the OOD images. It is the price of being that careful, so lower is better.

# %% tags=["show-input"]
rng = np.random.default_rng(seed)
id_scores, ood_scores = rng.normal(separation, 1, count), rng.normal(0, 1, count)

auroc = op.auroc(id_scores, ood_scores)
fnr95 = op.fnr_at_95(id_scores, ood_scores)

# %%
figure, (left, right) = style.subplots(1, 2, height=3.5, width_ratios=[1.25, 1])
dashed = {"color": style.INK, "linestyle": "--", "linewidth": 1.2}
edges = np.histogram_bin_edges([id_scores, ood_scores], 40)
left.hist(id_scores, edges, color=style.LIGHT_GREY, label="ID")
left.hist(ood_scores, edges, histtype="step", color=style.OOD_COLOUR, linewidth=1.5, label="OOD")
left.axvline(np.quantile(ood_scores, 0.95), label="95% of OOD flagged", **dashed)
left.set(title="Scores", xlabel="flagged  ←  score  →  accepted", yticks=[])

id_flagged, ood_flagged = score_plots.roc(id_scores, ood_scores)
right.fill_between(1 - ood_flagged, 1 - id_flagged, facecolor="#eeeeee", edgecolor=style.INK)
right.plot([0.05, 0.05], [1 - fnr95, 1], **dashed)
right.text(0.95, 0.07, f"AUROC {auroc:.1%}\nFNR@95 {fnr95:.1%}", ha="right", weight="bold")
right.set(title="ROC curve", xlabel="Share of OOD accepted", ylabel="Share of ID accepted")
figure.legend(loc="outside upper center", ncols=3)
show_figure(
    figure,
    "Reading the two metrics",
    f"""
    Made-up Gaussian scores, whose means are {separation:g} standard deviations apart. An ID score
    beats an OOD score {auroc:.1%} of the time, which is the shaded area. The dashed threshold flags
    95% of the OOD scores, and with them the {fnr95:.1%} of ID scores to its left.
    """,
)

# %% [markdown]
# Both metrics depend only on the *order* of the scores. Any increasing function of $S$ is the same
# detector, which lets us replace a probability by its log-odds where that is safer to compute.
#
# ## Which "95"?
#
# The paper calls ID the positive class. Much of the literature calls OOD positive, and so names
# this same figure FPR@95 {cite:p}`hendrycks2019`. Others again mean by FPR@95 the share of OOD
# images that are *accepted* when 95% of the ID images are. That is a different number, so check
# which one a table reports.

# %%
wider = 2 * ood_scores
say(
    f"""
    The two can be far apart. If the OOD scores above are spread twice as widely, `op.fnr_at_95`
    gives {op.fnr_at_95(id_scores, wider):.1%}, and `op.fpr_at_95`, which fixes the ID side, gives
    {op.fpr_at_95(id_scores, wider):.1%}.
    """
)

# %% [markdown]
# ## Wins
#
# To sum up many pairs, the paper counts *wins*. One detector beats another on a pair if its AUROC,
# averaged over three trainings and rounded to 0.1, is higher. A tie goes to the lower FNR@95. We
# call two detectors, compared over all pairs, a *match-up*. A detector that is simply better should
# win every pair, or nearly. A count ignores the size of each win, and the
# [audit](errata.ipynb#how-close-are-the-wins) shows how much that matters.
