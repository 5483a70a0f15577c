# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Setup
#
# The study trains a classifier on one dataset, the *in-distribution* (ID) set, and asks a detector to
# tell its test images from those of another, the *out-of-distribution* (OOD) set. This page gives the
# data, networks and training (the paper's Appendix B), and our choices where the paper leaves one open.

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's

# %% tags=["remove-cell"]
import pandas as pd
import torch

from oodpaper.book import Inquiry, check_parameters, show_table
from oodpaper.report import standings, tables
from oodpaper.report.names import dataset_name, our_network
from oodpaper.report.prose import counted
from oodpaper.report.published import published
from oodpaper.report.tables import PUBLISHED, Cell
from oodpaper.study import PROFILES

check_parameters(globals())
ask = Inquiry(profile, source, datasets=datasets, fraction=fraction, epochs=epochs)
scales = [ask.own] if ask.own else [r for r in ask.committed if profile in (None, r.profile.name)]
scales = [r for r in scales if r.profile.on_benchmarks] or scales
shown = {our_network(r.profile.network.name): r for r in scales}

# %% [markdown]
# ## Datasets and pairs
#
# All of the paper's images are 32 × 32 px, in colour. Only test splits serve as OOD sets.
#
# | Dataset | Training images | Test images |
# |---|--:|--:|
# | CIFAR-10: ten kinds of animal and vehicle {cite:p}`krizhevsky2009` | 50,000 | 10,000 |
# | CIFAR-100: a hundred other kinds of object {cite:p}`krizhevsky2009` | 50,000 | 10,000 |
# | SVHN: the ten digits, in house numbers {cite:p}`netzer2011` | 73,257 | 26,032 |
# | STL-10: animals and vehicles {cite:p}`coates2011` | | 8,000 |
# | CelebA: faces {cite:p}`liu2015` | | 19,962 |
# | TinyImageNet: objects {cite:p}`deng2009` | | 10,000 |
# | LSUN: scenes {cite:p}`yu2015` | | 10,000 |
#
# The last two are the resized versions of {cite:t}`liang2018`. The first three serve as ID sets. With
# seven OOD sets, they would make 21 pairs. Three of those pair a set with itself, and two share classes: CIFAR-10 has
# nine of STL-10's ten, and CIFAR-100 has people, as CelebA does. That leaves 16.

# %%
pairs = {PUBLISHED: published("results")[["id", "ood"]].drop_duplicates().assign(note="")}
for name, results in shown.items():
    measured = results.splits().keys()
    pairs[name] = pd.DataFrame(
        [
            (a, b, "" if {f"{a}-train", f"{b}-test"} <= measured else " (not run)")
            for a, b in results.profile.pairs
        ],
        columns=["id", "ood", "note"],
    )
listed = {
    name: (rows["ood"].map(dataset_name) + rows["note"])
    .groupby(rows["id"], sort=False)
    .agg(", ".join)
    for name, rows in pairs.items()
}
show_table(
    tables.side_by_side({name: sets.to_frame("OOD sets") for name, sets in listed.items()}),
    "The pairs",
    """
    The OOD sets of each ID set, in the paper and for each of our networks.
    [What was run](what_was_run.ipynb#images) says where their images come from.
    """,
)

# %% [markdown]
# Each ID set is used in two *regimes*. The *full* one trains on all its training images, and the *low*
# one on the first 10% of each class, rounded down. An [appendix](subset.ipynb) tries a random 10%.
#
# ## Networks
#
# The paper trains a ResNet-34 {cite:p}`he2016` in its form for small images: a 3 × 3 first layer,
# no max-pooling, and stages of 3, 4, 6 and 3 blocks. The features $h(x)$ are the last block's
# output, averaged over positions. [Figure 6](#figure-6) alone uses a wide residual network
# {cite:p}`zagoruyko2016`.
#
# A *profile* is a scale at which the study can be run: a network, its lengths of training and its
# datasets. The `paper` profile follows the paper. `deep` and `cpu` are cheaper, and the book calls their
# networks the quarter-width ResNet-34 and ResNet-10. `demo` runs on toy images.

# %%
lines = {}
for name, each in PROFILES.items():
    with torch.device("meta"):  # shapes without weights
        network = each.network.build(classes=10)
    count = sum(parameter.numel() for parameter in network.parameters())
    lines[name] = {
        "Network": each.network.name,
        "Parameters": Cell(f"{count:,}", {"": count}),
        "Features": network.head.in_features,
        "Weight decay": each.weight_decay,
        "Figure 6's network": each.length_network.name if each.length_epochs else None,
        "ID sets": ", ".join(map(dataset_name, each.datasets)),
    }
show_table(
    pd.DataFrame(lines).T.rename_axis("Profile"),
    "The profiles",
    "In a name, w is the width of the first stage, and s2 a first layer of stride 2. "
    "Parameters are counted for ten classes.",
    decimals=4,
)

# %% [markdown]
# ## Training
#
# Every network is trained by SGD with Nesterov momentum 0.9, and with weight decay on all its
# parameters. The learning rate falls along a cosine {cite:p}`loshchilov2017` at every step, to
# $10^{-6}$, and the last epoch's weights are used. CIFAR images are mirrored at random and cropped
# from a 4 px border; SVHN images are not augmented. Every input, OOD too, is normalised by the
# channel means and deviations of the full ID training set.
#
# MSP, ODIN, Mahalanobis and POD share one classifier. [POD+FT](finetuning.ipynb) has a network of
# its own, and divides the same number of epochs between classifying and comparing pairs.


# %% tags=["show-input"]
def stages_of(study):
    for plain in study.adjusted(seeds=[0]).classifiers():
        tuned = study.finetuned(plain.dataset, plain.regime, plain.seed)
        for stage, schedule, pairs in [
            ("classifier", plain.schedule, None),
            ("pod_ft_pretrain", tuned.schedule, None),
            ("pod_ft_finetune", tuned.finetuning.schedule, tuned.finetuning.pairs_per_epoch),
        ]:
            settings = schedule.epochs, schedule.batch_size, schedule.lr, pairs
            yield plain.regime, plain.dataset, stage, *settings


sources = {PUBLISHED: published("training")}
for name, results in shown.items():
    sources[name] = pd.DataFrame(stages_of(results.profile), columns=sources[PUBLISHED].columns)


# %%
def cell(stage):
    epochs, batch_size, lr, pairs = stage
    length = counted(int(epochs), "epoch") + (f" of {pairs:,.0f} pairs" if pairs > 0 else "")
    return Cell(f"{length}\nbatch {batch_size:g}, rate {lr:g}", stage.dropna().to_dict())


titles = {
    "classifier": "Classifier",
    "pod_ft_pretrain": "POD+FT, classifying",
    "pod_ft_finetune": "POD+FT, on pairs",
}
cells = {
    name: r.set_index(["id", "regime", "stage"]).apply(cell, axis=1) for name, r in sources.items()
}
show_table(
    tables.side_by_side(
        {name: standings.spread_out(c, "stage") for name, c in cells.items()}
    ).rename(columns=titles),
    "Table 3",
    """
    The length and settings of each stage of training, in the paper and for each of our networks.
    These are recipes: [What was run](what_was_run.ipynb) counts those that have been trained.
    """,
    csv=tables.tidy_sources(sources),
)

# %% [markdown]
# ## Our choices where the paper is open
#
# Details that the text omits, such as the augmentation, follow the authors' released code. These
# choices are our own.
#
# How are wins counted?
# : By the mean AUROC over seeds, rounded to 0.1 as the paper prints it, and then by the lower FNR@95.
#   A tie on both counts for neither detector.
#
# How is a setting tuned?
# : Once for each pair and regime, on the mean AUROC over seeds, from all of [Table 4](#table-4). The
#   first of equal settings wins.
#
# Which threshold gives FNR@95?
# : The first at which 95% of the OOD images are flagged.
#
# Which sign has POD's scheme (average, average)?
# : Negative in [Table E.2](#table-e-2), and positive elsewhere, as in the authors' code.
#
# Which detector is in Figure 6?
# : The paper names none. We judge by MSP and show all four.
#
# What dropout has Figure 6's network?
# : 0.3. The paper does not record the rate.
#
# Which draw of the toys is shown?
# : Seed 0's, with the spread over many seeds beside it.
