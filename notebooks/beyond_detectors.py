# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Did later detectors settle it?

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of the training images; by default 0.1
epochs = None  # the length of training; by default the profile's
neighbours = None  # k for KNN and NNGuide; by default each one's published value
percentile = None  # for ReAct, ASH and SCALE, to 100; by default each one's ImageNet value

# %% tags=["remove-cell"]
import pandas as pd

import oodpaper as op
from oodpaper.book import (
    Inquiry,
    answer,
    check_parameters,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import figures, standings, tables
from oodpaper.report.names import regime_name
from oodpaper.report.prose import counted, named
from oodpaper.report.tables import OURS
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# ## The detectors
#
# The paper stops in 2021. These twelve detectors read the same networks, and none of them sees an
# OOD image or retrains anything. Below, $h$ is an image's features, $\hat h = h / \lVert h \rVert$,
# $f = Wh + b$ its logits, $p$ their softmax, and $E(f) = \log \sum_c e^{f_c}$. A higher score means
# more in-distribution.
#
# **From the logits**
#
# - `MaxLogit` {cite:p}`hendrycks2022` is $\max_c f_c$, and `Energy` {cite:p}`liu2020energy` is
#   $E(f)$. Both keep the size of the logits, which the softmax discards.
# - `GEN` {cite:p}`liu2023gen` is $-\sum_c p_c^\gamma (1 - p_c)^\gamma$ over the 100 likeliest
#   classes. With $\gamma = 0.1$ it hears the unlikely classes too.
#
# **From reshaped features**
#
# - `ReAct` {cite:p}`sun2021react` is $E(W \min(h, \tau) + b)$, where $\tau$ is the 90th percentile
#   of the training features. It keeps a few large activations from passing for confidence.
# - `ASH` {cite:p}`djurisic2023`, in its variant ASH-S, keeps the largest 10% of the features as
#   $h'$. It is $E(e^r W h' + b)$, with $r = \sum_i h_i / \sum_i h'_i$.
# - `SCALE` {cite:p}`xu2024scale` takes $r$ from the largest 15%, and prunes nothing:
#   $E(e^r W h + b)$.
#
# **From distances**
#
# - `KNN` {cite:p}`sun2022knn` is minus the distance from $\hat h$ to its 50th nearest training
#   image.
# - `RelativeMahalanobis` {cite:p}`ren2021` is the Mahalanobis score, less the score under one
#   Gaussian for all classes. Directions that say nothing of the class cancel.
# - `NormalisedMahalanobis` {cite:p}`mueller2025` is the Mahalanobis score of $\hat h$.
#
# **From both**
#
# - `ViM` {cite:p}`wang2022vim` is $E(f) - \alpha \lVert h_\perp \rVert$, where $h_\perp$ is what
#   lies off the training features' principal subspace, and $\alpha$ brings it to the logits' scale.
# - `NNGuide` {cite:p}`park2023` is $E(f)$ times the mean of the 10 largest
#   $E(f^{(j)})\, \hat h \cdot \hat h^{(j)}$ over training images $j$.
# - `FDBD` {cite:p}`liu2024fdbd` is the mean distance from $h$ to the decision boundaries, divided
#   by its distance to the mean training feature.
#
# These are the published settings, which their authors chose on larger networks than most of ours.
# Where one does not fit, it shrinks. ViM's subspace of 512 dimensions becomes half of those that
# the features span, and the number of neighbours is at most a tenth of the training images. KNN's
# is also at most half of a class, which makes it 25 on a tenth of CIFAR-100. We set that limit
# [with hindsight](what_was_run.ipynb#departures-and-hindsight).
#
# The tests check each detector against its equation, and against pytorch-ood
# {cite:p}`kirchheim2022` wherever that has it. All of them work in `op.compare`.
#
# ## Standings

# %% tags=["experiment"]
changed = {"knn": op.KNN(neighbours), "nnguide": op.NNGuide(neighbours)}
if percentile is not None:
    changed |= {
        "react": op.ReAct(percentile),
        "ash": op.ASH(percentile),
        "scale": op.SCALE(percentile),
    }
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(beyond.later, **changed)
rows = ours.rows.query("method != 'combined'")  # ours has a chapter of its own
show_source(beyond.later, beyond.later_detectors)

# %% [markdown]
# A *case* is one pair in one regime. A detector's *regret* there is the AUROC points by which it
# trails the case's best. One whose regret never passed a point would settle the question.

# %% tags=["show-input"]
regret = standings.regrets(rows)
worst, firsts = regret.max(), standings.first_places(rows)
steadiest, next_steadiest = worst.nsmallest(2).index

# %% tags=["answer"]
answer(
    f"""
    No. With the later detectors in the field, {(firsts > 0).sum()} different ones come first
    somewhere. Each is at least {int(worst.min())} AUROC points behind the best on some pair.
    """,
    ours,
    when=worst.min() > 1 and (firsts > 0).sum() > 1,
    figures={"detectors that come first": (firsts > 0).sum(), "lowest worst regret": worst.min()},
)
show_figure(
    figures.regret_strips({regime_name(r): own for r, own in regret.groupby("regime", sort=False)}),
    "How far each detector trails the best",
    f"""
    Each dot is one pair, and its *regret* is the distance to that pair's best detector. The number
    is the worst regret. {ours.stamp}
    """,
)

# %%
show_table(
    tables.regret_table(rows),
    "Ranks and regret of all detectors",
    f"""
    Over {counted(len(regret), "case")}, from the lowest worst regret to the highest. Ranks have 95%
    intervals, as in [the chapter on wins](beyond_wins.ipynb). {ours.stamp}
    """,
    csv=rows,
)
say(
    f"""
    {named(steadiest)} heads this table by far: it is never more than {worst[steadiest]:.0f} points behind, where
    every other detector is {int(worst[next_steadiest])} or more somewhere. That is one training of each network, and
    [on other networks](first_choice.ipynb) it has worse cases.
    """,
    when=steadiest == "knn" and 2 * worst[steadiest] < worst[next_steadiest] and ours.seeds == 1,
    figures=worst.nsmallest(3),
)

# %% [markdown]
# ## Did they improve on what they set out to?
#
# Most of these detectors were proposed as a better form of an earlier one.

# %% tags=["show-input"]
earlier = dict.fromkeys(["max_logit", "energy", "gen"], "msp")
earlier |= dict.fromkeys(["react", "ash", "scale", "vim", "nnguide"], "energy")
earlier |= dict.fromkeys(["relative_mahalanobis", "normalised_mahalanobis"], "mahalanobis")
leads = pd.DataFrame({(named(old), new): regret[old] - regret[new] for new, old in earlier.items()})
progress = pd.DataFrame({"Mean gain": leads.mean(), "Cases ahead": (leads > 0).sum()})
below_chance = (standings.as_printed(standings.means(rows)) < 50).sum()

# %%
show_table(
    tables.readable(
        progress.rename("Against {}".format, level=0).rename_axis(["Earlier", "method"])
    ),
    "Each detector against its forerunner",
    f"In AUROC points, over {counted(len(regret), 'case')}. {ours.stamp}",
    csv=rows,
)
say(
    f"""
    ASH is below chance in {below_chance["ash"]} of the {len(regret)} cases. It counts on ID images
    having the larger $r$, that is, the flatter features, and so does SCALE. Where the ID features are
    the more peaked, $e^r$ favours the OOD images, and can outweigh the energy. We leave the sign as
    published, since knowing when to turn it round would take OOD images.
    """,
    when=below_chance["ash"] > 0,
    figures=below_chance[below_chance > 0].add_suffix(" below chance"),
)

# %% [markdown]
# ## Case by case

# %%
show_table(
    tables.regret_map({OURS: regret[worst.sort_values().index]}),
    "Regret in every case",
    f"AUROC points behind the best detector of each line. Darker is further. {ours.stamp}",
    csv=rows,
)
