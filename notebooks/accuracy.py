# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # In-distribution accuracy

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's
references = 20  # M, the number of reference images per class

# %% tags=["remove-cell"]
import pandas as pd

from oodpaper.book import (
    Inquiry,
    check_parameters,
    judge,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import claims, style, tables
from oodpaper.report.names import dataset_name, network_name, regime_name
from oodpaper.report.prose import counted, listing, literal, share
from oodpaper.report.published import published
from oodpaper.report.tables import PUBLISHED
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# A detector is of little use if it spoils the classifier. MSP, ODIN and Mahalanobis leave the
# prediction to the softmax. POD can make its own, by naming the class whose references are nearest,
# and POD+FT has to, since it has given up its last layer.
#
# $$
# \operatorname{Pred}_{MSP}(x) = \arg\max_i S_{soft}^i(x; 1) \tag{19}
# $$
#
# $$
# \operatorname{Pred}_{POD}(x) = \arg\min_i S_{POD}^i(x) \tag{20}
# $$
#
# $$
# \operatorname{Pred}_{POD+FT}(x) = \arg\min_i S_{POD+FT}^i(x) \tag{21}
# $$
#
# We count the claim as met if POD is less than one point behind the softmax, for every ID set in both regimes.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.untuned, largest=True, references=references)
finetuned = ask(paper.finetuning, "finetuned", references=references)  # it may have fewer seeds
show_source(paper.finetuning)


# %% tags=["show-input"]
def accuracies(rows):
    """Once for each network, since they do not depend on the OOD set."""
    rows = rows.dropna(subset="accuracy").drop_duplicates(["recipe", "method"])
    return rows[["network", "regime", "id", "seed", "method", "accuracy"]]


def accuracy_gaps(rows, method):
    """For each ID set and regime, the method's accuracy minus the softmax's."""
    accuracy = rows.pivot_table("accuracy", ["id", "regime"], "method", sort=False)
    return accuracy[method] - accuracy["msp"]


measured = {name: accuracies(r) for name, r in ({ours.label: ours.rows} | ours.beside()).items()}
sources = {PUBLISHED: published("accuracy")} | measured
gaps = {name: accuracy_gaps(rows, "pod") for name, rows in sources.items()}


# %% tags=["answer"]
def at_worst(gap):
    return f"{abs(gap.min()):.1f} points {'behind' if gap.min() < 0 else 'ahead'}"


def in_words(name):
    gap, network = gaps[name], literal(network_name(measured[name]["network"].iloc[0]))
    dataset, regime = gap.idxmin()
    if gap.index.unique("regime").size == 1:
        network += f", which we ran only with {regime} data"
    return f"""On {network}, POD loses less than a point in
    {share((gap > -claims.NEGLIGIBLE).sum(), len(gap), "case")}. At worst it is
    {at_worst(gap)}, on {dataset_name(dataset)} with {regime} data."""


judge(
    claims.ACCURACY,
    ours,
    paper=f"""POD can classify an image by naming the nearest class. Over {len(gaps[PUBLISHED])} cases, each an ID
    set with full or low data, its accuracy is at worst {at_worst(gaps[PUBLISHED])} the softmax's.""",
    ours=" ".join(map(in_words, measured)),
    box="answer",
)
cases = pd.concat(gaps, axis=1, sort=False)
figure, (axis,) = style.subplots(height=1.3 + 0.4 * len(cases))
looks = dict(zip(cases, style.DATASET_LOOKS, strict=False))
for n, (name, look) in enumerate(looks.items()):
    heights = [y + 0.2 * (n - (len(looks) - 1) / 2) for y in range(len(cases))]
    axis.plot(cases[name], heights, ls="none", **look)
axis.axvline(0, color=style.GREY, linewidth=1)
axis.axvline(-claims.NEGLIGIBLE, color=style.GREY, linewidth=1, linestyle="--")
axis.set_yticks(
    range(len(cases)), [f"{dataset_name(d)}, {regime_name(r).lower()}" for d, r in cases.index]
)
axis.set(xlabel="POD's accuracy less the softmax's (points)", ylim=(len(cases) - 0.5, -0.5))
style.legend(figure, looks)
seeds_beside = " ".join(
    f"{literal(name)} has {counted(rows['seed'].nunique(), 'seed')}."
    for name, rows in ours.beside().items()
)
show_figure(
    figure,
    "What classifying by POD costs",
    f"""
    The difference in accuracy on the ID test set, as a mean over seeds. Left of the dashed line, POD
    loses more than a point. {ours.stamp} {seeds_beside}
    """,
    csv=tables.tidy_sources(sources),
)

# %%
for name, rows in (finetuned.beside() | {finetuned.label: finetuned.rows}).items():
    sources[name] = pd.concat([sources.get(name), accuracies(rows)])
show_table(
    tables.metric_table(sources, "accuracy", lines=["id", "regime"], decimals=2),
    "Table G",
    f"""
    Accuracy (%) on the ID test set; the MSP column is the softmax's. The best of each line is in bold.
    Our figures are {ours.spread}. {ours.stamp} POD+FT has {counted(finetuned.seeds, "seed")}.
    {seeds_beside}
    """,
    csv=tables.tidy_sources(sources),
)
worst = [
    f"{at_worst(accuracy_gaps(rows, 'pod_ft'))} "
    + (
        "in the paper"
        if name == PUBLISHED
        else f"on {literal(network_name(rows['network'].iloc[0]))}"
    )
    for name, rows in sources.items()
    if {"msp", "pod_ft"} <= set(rows["method"])
]
say(f"Compared with the softmax, [POD+FT](finetuning.ipynb) is at worst {listing(worst)}.")
