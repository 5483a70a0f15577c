# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Did later detectors settle it?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of the training images; by default 0.1
epochs = None  # the length of training; by default the profile's
neighbours = None  # k for KNN and NNGuide; by default each one's published value
percentile = None  # for ReAct, ASH and SCALE, to 100; by default each one's ImageNet value

# %% tags=["remove-cell"]
from textwrap import fill

import pandas as pd

import oodpaper as op
from oodpaper.book import (
    Inquiry,
    answer,
    check_parameters,
    remark,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import figures, standings, tables
from oodpaper.report.names import network_name, regime_name
from oodpaper.report.prose import counted, listing, literal, named
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# ## The detectors
#
# The paper compares four detectors, and dates from 2021. We add twelve from other papers, most of
# them later, and run them on the same networks. None of them sees an OOD image or retrains anything.
#
# Below, $h$ is an image's features, $\hat h = h / \lVert h \rVert$,
# $f = Wh + b$ its logits, $p$ their softmax, and $E(f) = \log \sum_c e^{f_c}$. A higher score means
# more in-distribution.
#
# **From the logits**
#
# - `MaxLogit` {cite:p}`hendrycks2022` is $\max_c f_c$, and `Energy` {cite:p}`liu2020energy` is
#   $E(f)$. Both keep the size of the logits, which the softmax discards.
# - `GEN` {cite:p}`liu2023gen` is $-\sum_c p_c^\gamma (1 - p_c)^\gamma$ over the 100 likeliest
#   classes. With $\gamma = 0.1$, the unlikely classes count too.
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
# We shrink a setting that does not fit:
#
# - ViM's subspace of 512 dimensions becomes half of the dimensions that the features span.
# - The number of neighbours is at most a tenth of the training images.
# - KNN's neighbours are also at most half of a class, which makes 25 on a tenth of CIFAR-100. We set
#   this limit [with hindsight](what_was_run.ipynb#departures-and-hindsight).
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
rows = ours.rows.query("method != 'combined'")  # our own detector has its own chapter
show_source(beyond.later, beyond.later_detectors)

# %% [markdown]
# A *case* is one pair of datasets, on the full data or on low data. A detector's *regret* in a case
# is the number of AUROC points by which it trails that case's best detector. The *steadiest* detector
# is the one whose worst regret is the lowest. If that regret were within a point, one could always
# use that detector, and the choice would be settled.

# %% tags=["show-input"]
sources = {ours.label: rows}
for label, found in ours.beside().items():
    found = standings.complete_seeds(found)
    if set(found["method"]) >= set(rows["method"]):  # regret needs the same rivals
        sources[label] = standings.of_methods(found, rows["method"].unique())
regrets = {label: standings.regrets(own) for label, own in sources.items()}
regret = regrets[ours.label]
worst = regret.max()

# %% tags=["answer"]
steadiest, panels, titles = [], [], {label: label for label in sources}
for label, own in sources.items():
    network = literal(listing(map(network_name, own["network"].unique())))
    if own["regime"].nunique() == 1:
        network += f" with {regime_name(own['regime'].iloc[0]).lower()}"
        titles[label] += f", {own['regime'].iloc[0]} data"
    panels.append(f"{network}, from {counted(own['seed'].nunique(), 'seed')}")
    at_worst = regrets[label].max()
    steadiest.append((network, named(at_worst.idxmin()), at_worst.min()))
(network, name, behind), *others = steadiest
is_settled = min(points for *_, points in steadiest) <= 1
answer(
    f"""
    {"On one network at least." if is_settled else "Not in our runs."} Of {len(worst)} detectors, the paper's four and later ones,
    {"one" if is_settled else "none"} stays within an AUROC point of the best on every pair of datasets.
    On {network}, {name} comes closest: on its worst pair it is {behind:.1f} points behind.
    {" ".join("On {}, {} comes closest, at {:.1f} points.".format(*other) for other in others)}
    """,
    ours,
)
show_figure(
    figures.regret_strips({fill(titles[label], 17): own for label, own in regrets.items()}),
    "How far each detector trails the best",
    f"""
    Each dot is a *case*: one pair of datasets, on the full data or on low data. Its *regret* is the
    distance to the best detector of that case, and the number is the worst regret. {ours.stamp}
    {" ".join(f"The panel on the right is {panel}." for panel in panels[1:])}
    """,
    csv=tables.tidy_sources(sources).filter(regex="^(?!fold_)"),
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

# %% [markdown]
# The steadiest detector on one network need not be the steadiest on another.
# [Which detector should I try first?](first_choice.ipynb) draws its advice from more networks.

# %% [markdown]
# ## Do they improve on their forerunners?
#
# Most of these detectors were proposed as a better form of an earlier one.

# %% tags=["show-input"]
earlier = dict.fromkeys(["max_logit", "energy", "gen"], "msp")
earlier |= dict.fromkeys(["react", "ash", "scale", "vim", "nnguide"], "energy")
earlier |= dict.fromkeys(["relative_mahalanobis", "normalised_mahalanobis"], "mahalanobis")
earlier = {new: old for new, old in earlier.items() if new in regret}
leads = pd.DataFrame({(named(old), new): regret[old] - regret[new] for new, old in earlier.items()})
progress = pd.DataFrame({"Mean gain": leads.mean(), "Cases ahead": (leads > 0).sum()})
below_chance = (standings.as_printed(standings.means(rows)) < 50).sum()

# %%
show_table(
    tables.readable(
        progress.rename("Against {}".format, level=0).rename_axis(["Earlier", "method"])
    ),
    "Each detector against its forerunner",
    f"""
    The later detector's AUROC less the earlier one's, as a mean over {counted(len(regret), "case")},
    and the number of cases in which the later detector is ahead. {ours.stamp}
    """,
    csv=rows,
)
remark(
    f"""
    ASH does worse than a coin toss in {below_chance.get("ash")} of the {len(regret)} cases. ASH and SCALE
    both count on ID images having the larger $r$, that is, the flatter features. Where the OOD images
    have the flatter features, the factor $e^r$ raises their scores instead. We leave both detectors as
    published, since it would take OOD images to know when to reverse them.
    """,
    tested=below_chance.get("ash"),
)

# %% [markdown]
# ## Case by case

# %%
show_table(
    tables.regret_map({label: own[worst.sort_values().index] for label, own in regrets.items()}),
    "Regret in every case",
    f"AUROC points behind the best detector of each line. Darker is further. {ours.stamp}",
    csv=tables.tidy_sources(sources).filter(regex="^(?!fold_)"),
)
