# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Can the winner be predicted, or the choice avoided?

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of the training images; by default 0.1
epochs = None  # the length of training; by default the profile's
goal = 5.0  # the worst regret to stay below, in AUROC points

# %% tags=["remove-cell"]
from contextlib import suppress

import numpy as np
import pandas as pd
import seaborn

from oodpaper.book import (
    Inquiry,
    answer,
    check_parameters,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.detectors import Combined
from oodpaper.report import figures, standings, style, tables
from oodpaper.report.names import dataset_name
from oodpaper.report.prose import counted
from oodpaper.report.standings import TABLE_1
from oodpaper.study import PROFILES, beyond
from oodpaper.study.committed import NotCommittedError
from oodpaper.system.checks import check_number

check_parameters(globals())
check_number("goal", goal)

# %% [markdown]
# ## Predicting the winner
#
# {cite:t}`tajwar2021` end by asking how the statistics of a dataset bear on each detector. We ask a
# narrow form of that question. The *gap* is the AUROC of the better distance detector (Mahalanobis
# or POD), less that of the better softmax detector (MSP or ODIN). Can its sign be told from the
# features, before any OOD image is seen?
#
# - **Within ÷ between scatter:** the mean squared distance of a training image from its class mean,
#   over that of the class means from their centre. Tight classes should suit a distance.
# - **Samples per dimension:** training images per feature. A covariance needs many.
# - **Effective dimension:** $(\sum_i \lambda_i)^2 / \sum_i \lambda_i^2$ for the eigenvalues
#   $\lambda_i$ of the within-class covariance.
# - **The features' mean norm,** and its standard deviation over its mean.
# - **OOD norm ÷ ID norm,** for comparison only: it needs the OOD images.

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
kinds = {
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
        **{k: v.to_numpy() for k, v in kinds.items()},
    )
    axis.axhline(0, color=style.INK, linewidth=1)
    axis.set(
        xlabel=title,
        ylabel=None,
        xscale="log" if gaps[name].max() > 40 * gaps[name].min() else "linear",
    )
    axis.get_legend().remove()
figure.legend(*axis.get_legend_handles_labels(), loc="outside upper center", ncols=5)
figure.supylabel("Distance minus softmax (AUROC points)", size="medium")
extents = "; ".join(dict.fromkeys(found.extent for found in groups.values()))
most = gaps.drop_duplicates("recipe")["id"].value_counts()
show_figure(
    figure,
    "The gap between the families against each statistic",
    f"""
    Each mark is one network and OOD set. Above the line, a distance detector wins. Of the
    {most.sum()} networks, {most.iloc[0]} have {dataset_name(most.index[0])} as ID. Ours: {extents}.
    """,
)
show_table(
    skill.rename_axis("Prediction from"),
    "How well each statistic predicts the gap",
    """
    The correlation is over all marks above. For the other columns, a line in the statistic's
    logarithm is fitted on all ID sets but one, and tested on that one: its mean absolute error, and
    how often it gets the sign right. The first two lines are blind guesses.
    """,
    csv=gaps,
    decimals=2,
)
say(
    f"""
    On an unseen ID set, the best statistic of the ID features names the winning family
    {informed:.0f}% of the time. A blind guess does so {blind:.0f}% of the time.
    """,
    when=informed <= blind,
    figures={"best statistic (%)": informed, "blind guess (%)": blind},
)
say(
    f"""
    Of the gap's variance, {within_network:.0%} lies between the OOD sets of one network, and no
    statistic of the ID data can explain that part. With only {counted(len(most), "ID set")}, a
    correlation here is a lead to follow and not a law.
    """
)

# %% [markdown]
# ## Avoiding the choice
#
# If the families fail in different cases, an average of them might never fail badly. *Combined* is
# our own detector: the mean of MSP, ODIN, NNGuide and KNN. Their scores have different units, so it
# first standardises each by its mean $\mu_k$ and standard deviation $\sigma_k$ on up to 2,000
# training images:
#
# $$S(x) = \frac{1}{4} \sum_{k=1}^{4} \frac{S_k(x) - \mu_k}{\sigma_k}.$$
#
# Fitting it takes no OOD image, and `op.Combined` works in `op.compare` like any other detector.

# %%
show_source(Combined.fit_outputs, Combined.score_outputs)

# %% [markdown]
# Choosing those four parts did take OOD test images, on the `cpu` networks for CIFAR-10 with seed 0
# ([how](what_was_run.ipynb#departures-and-hindsight)). The detector was then frozen, and it is judged
# on all the other networks, which we call *held out*. CIFAR-10's other networks share their images with
# the design, so the tables give them and the other ID sets apart.
#
# A *case* is one pair in one regime. *Regret* is here the AUROC points by which a detector trails the
# best of the paper's four in a case, so it is negative for one that beats them all.

# %% tags=["show-input"]
settings = {"From scratch": ours["later"]}
if "pretrained" in groups:
    settings["Pretrained"] = groups["pretrained"]["pretrained"]


def regret_of(rows):
    """CIFAR-10 may have fewer seeds than the other ID sets."""
    return pd.concat([standings.regrets(own, TABLE_1) for _, own in rows.groupby("id", sort=False)])


cpu = PROFILES["cpu"]
design = f"id == 'cifar10' and seed == 0 and network in {[cpu.network.name, cpu.backbone.name]}"
parts = {
    "Held out": f"not ({design})",
    "Other ID sets": "id != 'cifar10'",
    "Others on CIFAR-10": f"id == 'cifar10' and not ({design})",
    "Design": design,
}
fresh = {name: rows for name, rows in settings.items() if not rows.query(parts["Held out"]).empty}
settings, judged_on = fresh or settings, "Held out" if fresh else "Design"
held_out = {name: regret_of(rows.query(parts[judged_on])) for name, rows in settings.items()}
worst = pd.concat(held_out).max()
single = worst.drop("combined")
from_scratch = next(iter(held_out.values())).max().sort_values()
is_deep = "From scratch" in fresh and ours.network == PROFILES["deep"].network.name
extents = [
    f"{name.lower()}: {groups[key].extent}"
    for name, key in {"From scratch": "later", "Pretrained": "pretrained"}.items()
    if name in settings
]
extents += [] if fresh else ["only those that Combined was designed on, which flatters it"]
stamp = f"Ours, {'; '.join(extents)}."

# %% tags=["answer"]
answer(
    f"""
    We could not predict the winner, nor safely avoid the choice. At its worst, an average of four
    detectors trails the best of the paper's four by {worst["combined"]:.0f} AUROC points. Every single detector
    trails by {int(single.min())} or more on some network, but on one seed of our deep ones KNN is the safer.
    """,
    f"networks {'; and '.join(extents)}",
    when=is_deep
    and ours.seeds == 1
    and "Pretrained" in fresh
    and informed <= blind
    and goal < worst["combined"] < single.min()
    and from_scratch.index[0] == "knn",
    figures={
        "Combined's worst regret": worst["combined"],
        "the lowest of a single detector": single.min(),
    },
)
show_figure(
    figures.regret_strips(held_out, goal=goal),
    f"The combined detector on {'held-out' if fresh else 'its design'} networks",
    f"""
    Combined is the average, and each dot is one pair in one regime. Its *regret* is the distance to
    the best of the paper's four detectors. The number is the worst regret. {stamp}
    """,
)

# %%
for name, rows in settings.items():
    found = {title: rows.query(condition) for title, condition in parts.items()}
    table = pd.DataFrame(
        {title: regret_of(own).max() for title, own in found.items() if not own.empty}
    )
    show_table(
        tables.readable(table.sort_values(judged_on)),
        f"Worst regret against the paper's four, {name.lower()}",
        f"In AUROC points, the lowest first. “Design” marks the networks that Combined was designed on. {stamp}",
        csv=rows.filter(regex="^(?!fold_)"),
    )
by_id = pd.concat(held_out)["combined"].groupby("id").max()
say(
    f"""
    We had hoped to stay within {goal:g} points everywhere, and Combined misses that goal on every ID set.
    On one seed of the deep networks its worst regret is {from_scratch["combined"]:.1f}, against {from_scratch["knn"]:.1f} for KNN alone.
    [Further seeds and the public networks](beyond_scale.ipynb#the-later-detectors-and-a-fresh-test-of-ours) test both again, and
    [Which detector should I try first?](first_choice.ipynb) draws the advice.
    """,
    when=(by_id > goal).all() and is_deep and ours.seeds == 1,
    figures=by_id.add_suffix(", worst regret"),
)
