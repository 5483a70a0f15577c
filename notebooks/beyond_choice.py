# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Can we avoid choosing a detector?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of the training images; by default 0.1
epochs = None  # the length of training; by default the profile's
goal = 5.0  # the worst regret to stay below, in AUROC points

# %% tags=["remove-cell"]
from contextlib import suppress
from textwrap import fill

import numpy as np
import pandas as pd
import seaborn

from oodpaper.book import (
    Inquiry,
    answer,
    check_parameters,
    remark,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.cli.detector_names import USUAL
from oodpaper.detectors import Combined
from oodpaper.report import figures, stand_in_trial, standings, style, tables
from oodpaper.report.names import dataset_name, network_name, regime_name
from oodpaper.report.prose import counted, listing, literal, named
from oodpaper.report.standings import TABLE_1
from oodpaper.study import PROFILES, beyond
from oodpaper.study.committed import NotCommittedError
from oodpaper.system.checks import check_number

check_parameters(globals())
check_number("goal", goal)

# %% [markdown]
# ## Avoiding the choice
#
# Some detectors read the network's confidence, and others measure a distance to the training images.
# If the two families fail on different datasets, their average might never fail badly. *Combined* is
# our own detector: the mean of MSP, ODIN, [NNGuide and KNN](beyond_detectors.ipynb). The four scores
# $S_k$ have different units, so Combined first standardises each by its mean $\mu_k$ and standard
# deviation $\sigma_k$ on up to 2,000 training images:
#
# $$S(x) = \frac{1}{4} \sum_{k=1}^{4} \frac{S_k(x) - \mu_k}{\sigma_k}.$$
#
# Fitting it takes no OOD image, and `op.Combined` works in `op.compare` like any other detector.

# %%
show_source(Combined.fit_outputs, Combined.score_outputs)

# %% [markdown]
# We did use OOD test images to choose those four parts, on one CIFAR-10 training (seed 0) each of the
# quarter-width ResNet-10 and the pretrained ResNet-18 ([how](what_was_run.ipynb#departures-and-hindsight)).
# We call these the *design* networks.
# Combined was then frozen, and we measure it on the other networks, which we call *held out*.
#
# A *case* is one pair of datasets, on the full data or on low data. In this chapter, a detector's
# *regret* in a case is the number of AUROC points by which it trails the best of the paper's four.
# So the regret is negative for a detector that beats all four.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(beyond.choice, "later", "features")
groups = {"later": ours}
for name in ("length", "sweep", "pretrained"):
    # Committed rows stand in for what the profile lacks, but only on the same ID sets.
    with suppress(NotCommittedError):
        found = ask(beyond.choice, name, f"{name}_features")
        if found.rows["id"].isin(ours.rows["id"]).all():
            groups[name] = found
show_source(beyond.choice)

# %% tags=["show-input"]
cpu = PROFILES["cpu"]
design = f"id == 'cifar10' and seed == 0 and network in {[cpu.network.name, cpu.backbone.name]}"
parts = {
    "Held out": f"not ({design})",
    "Other ID sets": "id != 'cifar10'",
    "Others on CIFAR-10": f"id == 'cifar10' and not ({design})",
    "Design": design,
}


def regret_of(rows):
    """CIFAR-10 may have fewer seeds than the other ID sets."""
    return pd.concat([standings.regrets(own, TABLE_1) for _, own in rows.groupby("id", sort=False)])


# %%
def described(rows):
    """The network, and the regime if there is only one."""
    network = literal(listing(map(network_name, rows["network"].unique())))
    regime, *others = rows["regime"].unique()
    return network if others else f"{network} with {regime_name(regime).lower()}"


# For each kind of network: its rows, its panel's title, and its name in a sentence.
kinds = {"from scratch": (ours["later"], ours.label, described(ours["later"]))}
for label, rows in ask(beyond.later).beside().items():
    rows = standings.complete_seeds(rows)
    if set(rows["method"]) == set(ours["later"]["method"]):
        kinds["on the paper's network"] = (
            rows,
            f"{label}, {listing(rows['regime'].unique())} data",
            described(rows),
        )
if found := groups.get("pretrained"):
    kinds["pretrained"] = (
        found["pretrained"],
        "Our pretrained network",
        described(found["pretrained"]),
    )
fresh = {name: kind for name, kind in kinds.items() if not kind[0].query(parts["Held out"]).empty}
kinds, judged_on = fresh or kinds, "Held out" if fresh else "Design"

regrets = {name: regret_of(rows.query(parts[judged_on])) for name, (rows, *_) in kinds.items()}
at_worst = pd.DataFrame({kinds[name][2]: regret.max() for name, regret in regrets.items()})
at_worst = at_worst.dropna()  # a transformer has no ASH or SCALE
worst = at_worst.max(axis=1)
extent = "; ".join(groups[name].extent for name in ("later", "pretrained") if name in groups)
if beside := kinds.get("on the paper's network"):
    extent += f"; `paper` profile, {beside[2]}, {counted(beside[0]['seed'].nunique(), 'seed')}"
if not fresh:
    extent += "; only the design networks, which flatters Combined"

# %% tags=["answer"]
behind = [
    f"{points:z.1f} points on {network}" for network, points in at_worst.loc["combined"].items()
]
is_safer = at_worst < at_worst.loc["combined"]
if worst.idxmin() != "combined":
    rivals = f"{named(worst.idxmin())} alone is safer, at {worst.min():z.1f} points."
elif is_safer.any(axis=None):
    rival = worst[is_safer.any(axis=1)].idxmin()
    rivals = f"""{named(rival)} alone does better on {listing(at_worst.columns[is_safer.loc[rival]])},
    but trails by {worst[rival]:.1f} on {at_worst.loc[rival].idxmax()}."""
else:
    rivals = "No single detector is safer."
answer(
    f"""
    {"Yes" if worst["combined"] <= goal else "Not entirely"}. We averaged MSP, ODIN, NNGuide and KNN, hoping never to fall more than {goal:g} AUROC points behind the best of
    the paper's four detectors on any pair of datasets. The average {"meets" if worst["combined"] <= goal else "misses"} that goal:
    its worst shortfall is {listing(behind)}.
    {rivals}
    """,
    f"the {extent}",
)
panels = {fill(kinds[name][1], 17): regret for name, regret in regrets.items()}
figure = figures.regret_strips(panels, "the paper's best", goal)
figure.axes[0].xaxis.set_major_formatter(
    lambda x, _: "" if x in (10, 40) else f"{x:g}".replace("-", "−")
)
show_figure(
    figure,
    f"The combined detector on {'held-out' if fresh else 'its design'} networks",
    f"""
    *Combined* is the average. Each dot is one pair of datasets, on the full data or on low data. Its
    *regret* is the distance to the best of the paper's four detectors, and the number is the worst
    regret. The panels show {listing(at_worst.columns)}. Ours: {extent}.
    """,
    csv=pd.concat(rows.query(parts[judged_on]) for rows, *_ in kinds.values()).filter(
        regex="^(?!fold_)"
    ),
)

# %% [markdown]
# The held-out networks for CIFAR-10 are tested on the same images as the design networks. So the
# tables also give those networks and the other ID sets apart.

# %%
for name, (rows, _, network) in kinds.items():
    found = {title: rows.query(condition) for title, condition in parts.items()}
    table = pd.DataFrame(
        {title: regret_of(own).max() for title, own in found.items() if not own.empty}
    )
    show_table(
        tables.readable(table.sort_values(judged_on)),
        f"Worst regret against the paper's four, {name}",
        f"""
        In AUROC points, the lowest first. Ours: {network} ({literal(listing(rows["network"].unique()))}),
        {counted(rows["seed"].nunique(), "seed")}.
        """,
        csv=rows.filter(regex="^(?!fold_)"),
    )
single = worst.drop("combined")
remark(
    f"""
    Over all of these networks together, Combined is still the steadiest detector.
    Its worst regret is {worst["combined"]:.1f} points, and that of the next detector,
    {named(single.idxmin())}, is {single.min():.1f}.
    """,
    tested=worst["combined"] < single.min(),
)

# %% [markdown]
# [The chapter on scale](beyond_scale.ipynb) tests Combined on public networks too, and
# [Which detector should I try first?](first_choice.ipynb) draws the advice.
#
# ## Choosing without OOD images
#
# Given no OOD images, `op.compare` ranks the detectors on five [stand-ins](guide/own_model.md#no-ood-images-yet)
# for them: the ID test images under four corruptions, and those that the network gets wrong. Does the
# winner on the stand-ins also do well on real OOD sets?
#
# We tried it once, with stand-ins that were fixed beforehand. They came from 1,000 test images, and the
# real AUROCs from the other 9,000. In this section, regret is measured against the best of all the
# candidates: the command line's default detectors, or every detector of this book.

# %% tags=["show-input"]
trial = stand_in_trial.rows()
candidates = [trial[trial["detector"].isin(USUAL)], trial]
chosen = {own["detector"].nunique(): stand_in_trial.regrets(own) for own in candidates}
summary = {
    (f"Among {count}", measure): values
    for count, regret in chosen.items()
    for measure, values in {
        "mean": regret.mean(),
        "worst": regret.max(),
        "finds the best": (regret == 0).sum().drop(stand_in_trial.BLIND).astype(object),
    }.items()
}

# %%
among_all = chosen[max(chosen)]
show_table(
    pd.DataFrame(summary).loc[among_all.columns].rename_axis("Choice"),
    "The regret of each way to choose",
    f"""
    In AUROC points, over {counted(len(among_all), "case")}, and the number of cases in which the choice is the best
    detector. A case is one of {counted(trial["network"].nunique(), "network")} against one real OOD set. The last line
    chooses on the network's other OOD sets.
    """,
    csv=trial.assign(auroc=100 * trial["auroc"]),
)
on_stand_ins, mean = among_all[stand_in_trial.ALL], among_all.mean()
say(
    f"""
    Among all {max(chosen)} detectors, the stand-ins' choice trails the best by {on_stand_ins.mean():.1f} points on
    average, and by up to {on_stand_ins.max():.0f}. A blind pick trails by {mean[stand_in_trial.BLIND]:.1f} on average,
    and always taking Combined by {mean["Always Combined"]:.1f}.
    """
)

# %% [markdown]
# The evidence is narrow, so gaps of under a point mean little. The networks are the six public ones and
# seed 0 of our quarter-width ResNet-34 on a tenth of CIFAR-10 and of CIFAR-100, whatever this page's
# parameters. Six of them share CIFAR-10, on which Combined was designed.
# `python -m tests.benchmarks.stand_ins` repeats the trial on your own finished runs.
#
# ## Predicting the winner
#
# We could also avoid a blind choice by predicting which detector will win. {cite:t}`tajwar2021` end
# by asking how the statistics of a dataset bear on each detector, and we ask a narrow form of that
# question. The *gap* is the AUROC of the better distance detector (Mahalanobis or POD), less that of
# the better confidence detector (MSP or ODIN). Can the gap's sign be told from one of these
# statistics of the features, before any OOD image is seen?
#
# - **Within ÷ between scatter:** the mean squared distance of a training image from its class mean,
#   over that of the class means from their centre. Tight classes should suit a distance.
# - **Samples per dimension:** training images per feature. A covariance needs many.
# - **Effective dimension:** $(\sum_i \lambda_i)^2 / \sum_i \lambda_i^2$ for the eigenvalues
#   $\lambda_i$ of the within-class covariance.
# - **The features' mean norm,** and the norm's standard deviation over its mean.
# - **OOD norm ÷ ID norm,** for comparison only, since it needs the OOD images.
#
# This takes many networks, so we add those of [the chapter on flips](beyond_flips.ipynb).

# %% tags=["show-input"]
marks = []
for name, found in groups.items():
    measured, features = found.by_name.values()
    gap = standings.family_gap(measured.pivot_table("auroc", ["recipe", "ood"], "method"))
    marks.append(
        features.join(gap.rename("gap"), ["recipe", "ood"]).assign(
            is_pretrained=name == "pretrained"
        )
    )
gaps = pd.concat(marks).drop_duplicates(["recipe", "ood"], ignore_index=True)
gaps["norm_ratio"] = gaps["ood_norm"] / gaps["test_norm"]

statistics = {
    "scatter_ratio": "Within ÷ between scatter",
    "samples_per_dimension": "Samples per dimension",
    "effective_dimension": "Effective dimension",
    "norm": "Mean norm",
    "norm_spread": "Norm's spread ÷ mean",
    "norm_ratio": "OOD norm ÷ ID norm",
}


def skill_of(x):
    """Fit the gap with a line in x on all ID sets but one, and test it on that one."""
    predicted = pd.Series(np.nan, gaps.index)
    for dataset in gaps["id"].unique():
        seen = gaps["id"] != dataset
        slope = x[seen].cov(gaps["gap"][seen]) / x[seen].var() if x[seen].nunique() > 1 else 0
        predicted[~seen] = gaps["gap"][seen].mean() + slope * (x[~seen] - x[seen].mean())
    is_right = ((predicted > 0) == (gaps["gap"] > 0)).where(predicted.notna())
    return {
        "Rank correlation": x.corr(gaps["gap"], "spearman") if x.nunique() > 1 else np.nan,
        "Error (points)": (predicted - gaps["gap"]).abs().mean(),
        "Right family (%)": 100 * is_right.astype(float).mean(),
    }


skill = pd.DataFrame(
    {
        "Always the commoner family": {
            "Right family (%)": 100 * (gaps["gap"] > 0).value_counts(normalize=True).max()
        },
        "Always the mean gap": skill_of(0 * gaps["gap"]),
        **{title: skill_of(np.log(gaps[name])) for name, title in statistics.items()},
    }
).T[["Rank correlation", "Error (points)", "Right family (%)"]]
blind, informed = (
    skill["Right family (%)"].iloc[:2].max(),
    skill["Right family (%)"].iloc[2:-1].max(),
)
within_network = (gaps["gap"] - gaps.groupby("recipe")["gap"].transform("mean")).var() / gaps[
    "gap"
].var()

# %%
figure, axes = style.subplots(2, 3, height=5, sharey=True)
looks = {
    "hue": gaps["id"].map(dataset_name),
    "style": gaps["is_pretrained"].map({False: "From scratch", True: "Pretrained"}),
}
palette = [look["color"] for look in style.DATASET_LOOKS[: gaps["id"].nunique()]]
for axis, (name, title) in zip(axes, statistics.items(), strict=True):
    seaborn.scatterplot(
        x=gaps[name],
        y=gaps["gap"],
        s=16,
        palette=palette,
        ax=axis,
        **{k: v.to_numpy() for k, v in looks.items()},
    )
    axis.axhline(0, color=style.INK, linewidth=1)
    axis.set(
        xlabel=title,
        ylabel=None,
        xscale="log" if gaps[name].max() > 40 * gaps[name].min() else "linear",
    )
    axis.get_legend().remove()
figure.legend(*axis.get_legend_handles_labels(), loc="outside upper center", ncols=5)
figure.supylabel("Distance minus confidence (AUROC points)", size="medium")
extents = "; ".join(dict.fromkeys(found.extent for found in groups.values()))
most = gaps.drop_duplicates("recipe")["id"].value_counts()
show_figure(
    figure,
    "The gap between the families against each statistic",
    f"""
    Each mark is one network and OOD set. Above the line, a distance detector wins. Of the
    {most.sum()} networks, {most.iloc[0]} have {dataset_name(most.index[0])} as ID. Ours: {extents}.
    """,
    csv=gaps,
)
show_table(
    skill.rename_axis("Prediction from"),
    "How well each statistic predicts the gap",
    """
    The correlation is over all marks above. For the other columns, we fit the gap with a line in the
    statistic's logarithm on all ID sets but one, and test the line on that one. *Error* is its mean
    absolute error, and *Right family* how often it gets the gap's sign right. The first two lines are
    blind guesses, which use no statistic.
    """,
    csv=gaps,
    decimals=2,
)
if len(most) > 1:
    say(
        f"""
        On an ID set that it was not fitted on, the best statistic that needs no OOD image names the
        winning family {informed:.0f}% of the time. That is {"better" if informed > blind else "no better"}
        than a blind guess, which is right {blind:.0f}% of the time.
        """
    )
say(
    f"""
    Of the gap's variance, {within_network:.0%} lies between the OOD sets of one network. No statistic of
    the ID images can explain that part. The correlations rest on only {counted(len(most), "ID set")},
    so they may not hold on others.
    """
)
