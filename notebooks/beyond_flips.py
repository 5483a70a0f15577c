# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # When does the order flip?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
dataset = None  # the ID set; by default cifar10, or digits04 in the demo
fractions = None  # shares of the training images, such as [0.01,0.1,1]; by default the profile's
lengths = None  # numbers of epochs, such as [4,16]; by default the profile's
widths = None  # channels of the network's first stage, such as [8,32]; by default the profile's

# %% tags=["remove-cell"]
from itertools import combinations, cycle, pairwise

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
from oodpaper.report import standings, style, tables, uncertainty
from oodpaper.report.names import dataset_name, detector_name, network_name
from oodpaper.report.prose import counted, listing, literal, share
from oodpaper.report.standings import DISTANCE, NARROW, SOFTMAX, TABLE_1
from oodpaper.report.tables import Cell
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# ## The axes
#
# {cite:t}`tajwar2021` report that the order of the detectors differs between two amounts of data.
# Two points cannot say where the order changes. Nor can they say that the data is the cause, since
# the networks on low data also train for five times as many epochs. So we start from the full-data
# classifier of one ID set, and change one thing at a time. We call each such thing an *axis*.
#
# Training fraction
# : The share of each class's images that the network trains on. As in the paper, less data gets
#   more epochs: each tenfold cut multiplies them by the same factor. At 0.1 this is the low-data
#   network. So this axis still mixes the data with the epochs.
#
# Training length
# : The number of epochs, on all the data. Each length has its own complete cosine schedule.
#
# Width
# : The number of channels in every stage, and with it the number of features.
#
# Length, on a second network
# : The number of epochs again, for the wide residual network of
#   [Figure 6](#figure-6). Only the paper's four detectors were run on that network.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=dataset and [dataset])
axes_asked = {"fractions": fractions, "epochs": lengths, "widths": widths}
ours = ask(beyond.flips, **axes_asked)
show_source(beyond.flips, beyond.sweep_points)

# %% tags=["show-input"]
titles = {
    "fraction": "Training fraction",
    "epochs": "Training length",
    "width": "Width",
    "length": "Length, on a second network",
}
points = beyond.sweep_points(beyond.with_sweep(ours.results.profile, **axes_asked))
points = pd.DataFrame(
    [(a, v, recipe.key) for a, v, recipe in points], columns=["axis", "value", "recipe"]
)
figure_6 = ours["length"].assign(axis="length", value=ours["length"]["epochs"])
rows = pd.concat([points.merge(ours["sweep"]), figure_6], ignore_index=True)
rows["axis"] = rows["axis"].map(titles)
swept = [title for title in titles.values() if title in set(rows["axis"])]  # a Model has no width
four = standings.of_methods(rows, TABLE_1)
auroc = four.pivot(index=["axis", "ood", "value", "seed"], columns="method", values="auroc")


# %%
def along_each_axis(rows, quantity, label, lines, looks):
    """A line for the mean over seeds, in a band from the worst seed to the best."""
    figure, axes = style.subplots(2, 2, height=5.4, sharey=True)
    for axis, (title, part) in zip(axes, rows.groupby("axis", sort=False), strict=False):
        for name, own in part.groupby(lines, sort=False):
            by_seed = own.pivot_table(quantity, "value", "seed")
            axis.plot(by_seed.mean(axis=1), **looks[name])
            band = by_seed.min(axis=1), by_seed.max(axis=1)
            axis.fill_between(by_seed.index, *band, color=looks[name]["color"], alpha=0.18, lw=0)
        axis.set(title=title, xscale="log")
        axis.set_xticks(by_seed.index, map("{:g}".format, by_seed.index))
        axis.minorticks_off()
    for axis in axes[len(swept) :]:
        axis.remove()
    figure.supylabel(label, size="medium")
    style.legend(figure, {dataset_name(detector_name(name)): look for name, look in looks.items()})
    return figure


network = literal(network_name(ours.results.profile.network.name))
stamp = (
    f"The ID set is {dataset_name(rows['id'][0])}. The axes start from {network}, and the second "
    f"network is {literal(network_name(figure_6['network'].iloc[0]))}. {ours.stamp}"
)

# %% [markdown]
# ## Confidence against distance
#
# The paper's detectors form two families. MSP and ODIN read the network's *confidence*, while
# Mahalanobis and POD measure a *distance* to the training images. The *gap* is the AUROC of the
# better distance detector, less that of the better confidence detector. The lead changes hands where
# the gap changes sign.

# %% tags=["show-input"]
gaps = standings.family_gap(auroc).rename("gap").reindex(swept, level="axis").reset_index()
mean_gap = gaps.groupby(["ood", "axis", "value"])["gap"].mean()  # over seeds
distance_leads = (mean_gap > 0).groupby("ood").mean()  # the share of the points

# %% tags=["answer"]
outcomes = {
    "the lead changes hands": distance_leads.between(0, 1, "neither"),
    "confidence leads throughout": distance_leads == 0,
    "distance leads throughout": distance_leads == 1,
}
found = "; ".join(
    f"in flagging {literal(listing(map(dataset_name, holds.index[holds]), 'or'))}, {outcome}"
    for outcome, holds in outcomes.items()
    if holds.any()
)
phrases = {
    titles["fraction"]: "with {} of the training images",
    titles["epochs"]: "after {} epochs",
    titles["width"]: "at a width of {} channels",
    titles["length"]: f"on {literal(network_name(figure_6['network'].iloc[0]))} after {{}} epochs",
}
ood = mean_gap.idxmax()[0]
leads = mean_gap[ood].loc[lambda gap: gap > 0].reset_index().groupby("axis")["value"].agg(list)
places = []
for title, values in leads.reindex(swept).dropna().items():
    amounts = [f"{100 * v:g}%" if title == titles["fraction"] else f"{v:g}" for v in values]
    places.append(phrases[title].format(listing(amounts, "or")))
where = f"On {dataset_name(ood)}, distance leads {listing(places)}." if places else ""
answer(
    f"""
    Detectors either read a network's *confidence* or measure a *distance*. We compared the two kinds on
    {dataset_name(rows["id"][0])} classifiers, starting from {network}, while changing the amount of data, the length of training and the network.
    {found[0].upper()}{found[1:]}. {where}
    """,
    ours,
)
looks = dict(zip(rows["ood"].unique(), cycle(style.DATASET_LOOKS)))
figure = along_each_axis(gaps, "gap", "Distance minus confidence (AUROC points)", "ood", looks)
for axis in figure.axes:
    axis.axhline(0, color=style.INK, linewidth=1)
show_figure(
    figure,
    "The gap between the families on each OOD set",
    f"""
    Above zero, a distance detector (Mahalanobis or POD) leads; below zero, a confidence detector (MSP
    or ODIN). Each line is one OOD set, as a mean over seeds, and its band runs from the lowest seed to
    the highest. Lengths are in epochs, and the width is the first stage's channels. {stamp}
    """,
    csv=gaps,
)

# %% [markdown]
# ## Each detector along the axes
#
# The gap does not say which detector moves. Here each detector has its own line, as a mean over the
# OOD sets. That mean can hide a lead on a single OOD set.

# %%
show_figure(
    along_each_axis(
        four, "auroc", "AUROC (%)", "method", {m: style.point_style(m) for m in TABLE_1}
    ),
    "The paper's detectors along each axis",
    f"The mean AUROC over {counted(rows['ood'].nunique(), 'OOD set')}. Bands are as above. {stamp}",
    csv=four.filter(regex="^(?!fold_)"),
)
remark(
    """
    These networks are shallow, and on most of them Mahalanobis does no better than a coin toss. So the
    lead of confidence here need not carry over to [deeper networks](beyond_scale.ipynb).
    """,
    tested=auroc["mahalanobis"].groupby(["axis", "value"]).mean().median() < 51,
)
at_point = (
    rows.groupby(["axis", "value", "method", "seed"], sort=False)[["auroc", "accuracy"]]
    .mean()
    .reset_index()
)
at_point["Point"] = at_point["value"].map("{:g}".format)
table = tables.metric_table(
    {ours.label: standings.of_methods(at_point, TABLE_1)}, lines=["axis", "Point"]
)
accuracy = tables.metric_table(
    {ours.label: at_point.query("method == 'msp'")}, "accuracy", ["axis", "Point"], bold=None
)
table.insert(0, "Accuracy", accuracy["MSP"])
best = at_point.pivot_table("auroc", ["axis", "Point"], "method").dropna().idxmax(axis=1)
table["Best of all"] = best.map(detector_name)
show_table(
    table.rename_axis(["Axis", "Point"]),
    "Every point of the sweeps",
    f"""
    ID accuracy and mean AUROC over the OOD sets, in percent, {ours.spread}. The last column includes
    the [later detectors](beyond_detectors.ipynb). {stamp}
    """,
    csv=rows,
)

# %% [markdown]
# ## Counting flips
#
# A *match-up* is any two of the paper's four detectors, on one OOD set. It *flips* along an axis if
# each of the two is ahead at some point of that axis. Noise alone can flip two detectors that are
# level, so we count flips by three standards of evidence.

# %% tags=["show-input"]
leads = pd.concat(
    {(a, b): auroc[a] - auroc[b] for a, b in combinations(TABLE_1, 2)}, names=["first", "second"]
)
match_up = ["axis", "ood", "first", "second"]
leads = leads.groupby([*match_up, "value"]).agg(["mean", "min", "max"]).round(6)  # over seeds

highest, lowest = leads.groupby(match_up).max(), leads.groupby(match_up).min()
flips = pd.DataFrame(
    {
        "in_the_mean": (highest["mean"] > 0) & (lowest["mean"] < 0),
        "on_every_seed": (highest["min"] > NARROW) & (lowest["max"] < -NARROW),
    }
)
decided = {}
for title, part in four.dropna(subset="fold_0").groupby("axis"):
    # Each point takes the place of an ID set, so that it is a case of its own.
    compared = uncertainty.comparisons(part.assign(id=part["value"], regime=""))
    level = "seeds" if ours.seeds > 1 else "images"
    decided[title] = uncertainty.reversed_match_ups(compared, level, ["ood"])
flips["decided"] = pd.concat(decided, names=["axis"])

turns = []  # where a lead changes hands on every seed
for (title, ood, a, b), own in (
    leads.query("min > @NARROW or max < -@NARROW").reset_index().groupby(match_up)
):
    leaders = zip(own["value"], np.where(own["mean"] > 0, a, b), strict=True)
    turns += [
        (title, ood, old, at, new, since)
        for (at, old), (since, new) in pairwise(leaders)
        if old != new
    ]
turns = pd.DataFrame(turns, columns=["axis", "ood", "earlier", "until", "later", "since"])
to_softmax = turns[turns["earlier"].isin(DISTANCE) & turns["later"].isin(SOFTMAX)]
to_distance = turns[turns["earlier"].isin(SOFTMAX) & turns["later"].isin(DISTANCE)]

# %%
counts = flips.astype(float).groupby("axis").sum(min_count=1).loc[swept]
counts.insert(0, "match-ups", flips.groupby("axis").size())
show_table(
    counts.rename(columns=lambda name: name.replace("_", " ").capitalize()).rename_axis("Axis"),
    "Match-ups that flip",
    f"""
    *In the mean:* each detector is ahead somewhere in the mean over seeds. *On every seed:* each is
    ahead somewhere by more than {NARROW:g} points on every seed. *Decided:* each has a win that passes
    [the test against noise](beyond_wins.ipynb), for which the second network's rows lack the data.
    The verdict on the paper's claim about the amount of data is [in its own chapter](low_data.ipynb). {stamp}
    """,
    csv=flips.astype(float).reset_index(),
    decimals=0,
)
if not turns.empty:
    table = turns.set_index(["axis", "ood"]).set_axis(
        ["Ahead", "At", "Overtaken by", "From"], axis=1
    )
    table = table.map(lambda v: detector_name(v) if isinstance(v, str) else Cell(f"{v:g}", {"": v}))
    show_table(
        tables.readable(table.rename_axis(["Axis", "ood"])),
        "Each reversal",
        f"""
        The two points of the axis between which a lead changes hands. Both leads are over {NARROW:g}
        AUROC points on every seed. A match-up may reverse more than once. {stamp}
        """,
        csv=turns,
    )
    say(
        f"""
        In this table, confidence overtakes distance in
        {share(len(to_softmax), len(turns), "reversal")}, and distance overtakes confidence in
        {len(to_distance) or "none"}. Any others are between two detectors of one family.
        """
    )
starts = to_softmax["axis"].map(rows.groupby("axis")["value"].min())
remark(
    """
    Wherever confidence overtakes distance, the detector that loses its lead is POD. POD held that lead
    on the weakest network of the axis, with the least data or the shortest training.
    """,
    tested=set(zip(to_softmax["earlier"], to_softmax["until"] == starts, strict=True))
    == {("pod", True)},
)

# %% [markdown]
# ## Does the network matter as much as the data?
#
# The paper puts the changes of order down to the datasets and the amount of data. But the network
# may matter too. Mahalanobis and POD read the geometry of the features, which the training loss
# constrains only loosely, while MSP reads the very quantity that is trained. So we would expect a
# change of network to move the distance detectors more.
#
# The *span* tests this. It is a detector's highest AUROC along an axis less its lowest, as a mean
# over the OOD sets.

# %% tags=["show-input"]
by_point = rows.groupby(["axis", "method", "ood", "value"], sort=False)["auroc"].agg(
    ["mean", "std"]
)
spans = by_point["mean"].groupby(["axis", "method", "ood"], sort=False).agg(np.ptp)
movement = pd.DataFrame(
    {
        "span": spans.groupby(["axis", "method"], sort=False).mean(),
        "seed_spread": by_point["std"].groupby(["axis", "method"], sort=False).mean(),
    }
)
same_data = movement["span"].drop(titles["fraction"]).unstack("method").mean()


# %%
def span_cell(found):
    spread = f" ({found['seed_spread']:.1f})" if ours.seeds > 1 else ""
    return Cell(f"{found['span']:.1f}{spread}", found.dropna().to_dict())


show_table(
    tables.readable(standings.spread_out(movement.apply(span_cell, axis=1), "axis")),
    "How far each detector moves",
    f"""
    The span, in AUROC points. In brackets, where there are several seeds, is the standard deviation
    over them at one point; noise alone can give a span of up to about twice that. {stamp}
    """,
    csv=movement.reset_index(),
)
remark(
    f"""
    The span bears out our expectation for POD alone. On the axes that keep the data the same, the mean
    span is {same_data["pod"]:.1f} points for POD, but {same_data["mahalanobis"]:.1f} for Mahalanobis and
    {same_data["msp"]:.1f} for MSP.
    """,
    tested=same_data["mahalanobis"] < 1.2 * same_data["msp"] < same_data["pod"],
)

# %% [markdown]
# ## Among networks of equal accuracy
#
# Part of a span is no surprise: a better classifier may well be a better detector, and anyone can
# see a classifier's accuracy. What nobody can see without OOD images is how two equally accurate
# networks differ.
#
# So we take every network that was trained on all the data, and fit a straight line to each
# detector's AUROC against the accuracy. The *scatter* is the standard deviation about that line. We
# chose this measure [with hindsight](what_was_run.ipynb#departures-and-hindsight), so the table also
# gives each seed and each architecture by itself.

# %% tags=["show-input"]
networks = four[four["axis"] != titles["fraction"]].drop_duplicates(["recipe", "ood", "method"])
networks = networks.assign(accuracy=networks.groupby("recipe")["accuracy"].transform("first"))


def about_its_line(own):
    basis = np.column_stack([np.ones(len(own)), own["accuracy"]])
    residuals = own["auroc"] - basis @ np.linalg.lstsq(basis, own["auroc"])[0]
    return np.sqrt((residuals**2).sum() / (len(own) - 2)) if len(own) > 2 else np.nan


is_wide = networks["axis"] == titles["length"]
parts = {
    "All networks": networks,
    "Length and width": networks[~is_wide],
    "Second network": networks[is_wide],
}
parts |= {f"Seed {seed}": own for seed, own in networks.groupby("seed")}
scatter = pd.DataFrame(
    {
        title: part.groupby(["method", "ood"])[["accuracy", "auroc"]]
        .apply(about_its_line)
        .groupby("method")
        .mean()
        for title, part in parts.items()
    }
).loc[list(TABLE_1)]

# %%
by_ood = networks.groupby("ood", sort=False)
figure, axes = style.subplots(-(-len(by_ood) // 2), 2, height=5.4, sharey=True)
for axis, (ood, part) in zip(axes, by_ood, strict=False):
    for method, own in part.groupby("method"):
        look = {key: style.point_style(method)[key] for key in ("color", "marker")}
        seaborn.regplot(
            own, x="accuracy", y="auroc", ci=None, scatter_kws={"s": 12}, ax=axis, **look
        )
    axis.set(title=dataset_name(ood), xlabel="ID accuracy (%)", ylabel="AUROC (%)")
for axis in axes[len(by_ood) :]:
    axis.remove()
style.detector_legend(figure, TABLE_1)
show_figure(
    figure,
    "AUROC against accuracy",
    f"""
    Each detector has a mark for each of {counted(networks["recipe"].nunique(), "network")}, and a
    least-squares line. {stamp}
    """,
    csv=networks.filter(regex="^(?!fold_)"),
)
show_table(
    scatter.rename(detector_name).rename_axis("Detector"),
    "Scatter at equal accuracy",
    f"""
    The standard deviation about the line, in AUROC points, as a mean over the OOD sets. It includes
    any bend that a line misses. {stamp}
    """,
    csv=networks,
)
overall = scatter["All networks"]
remark(
    f"""
    At equal accuracy, both distance detectors vary far more than MSP. The scatter is
    {overall["mahalanobis"]:.1f} points for Mahalanobis and {overall["pod"]:.1f} for POD, against
    {overall["msp"]:.1f} for MSP.
    """,
    tested=overall[DISTANCE].min() > 2 * overall["msp"],
)
