# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Does pretraining settle it?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one head for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of the training images; by default 0.1
backbone = None  # a timm model, which is downloaded; by default timm/resnet18.a1_in1k
side = None  # the images are resized to this many pixels; by default 112

# %% tags=["remove-cell"]
import pandas as pd

from oodpaper.book import (
    Inquiry,
    answer,
    check_parameters,
    remark,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import figures, honest_tuning, standings, tables
from oodpaper.report.names import dataset_name, network_name
from oodpaper.report.prose import counted, listing, literal, named
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# ## The experiment
#
# The paper trains every network from scratch, so its features know only the ID classes. Many
# classifiers start instead from a *backbone*: a network that was pretrained on far more images.
# Perhaps one detector is enough on such features.
#
# We freeze a backbone, by default a ResNet-18 trained on ImageNet {cite:p}`wightman2021`, and resize
# the images for it. On its pooled features we train only a linear layer, the *head*. The pairs of
# datasets, the two amounts of data and the [sixteen detectors](beyond_detectors.ipynb) stay as they
# were. Three cautions apply.
#
# - **TinyImageNet and STL-10 are made from ImageNet** {cite:p}`deng2009,coates2011`. They are out
#   of distribution for the head, but not new to the backbone. We give the results without them too.
# - **This is one backbone.** The head starts from zero, so a seed only orders its batches. The
#   intervals here say nothing of another backbone.
# - **Pretraining is not the only difference** from the network trained from scratch. The
#   architecture and the size of the images differ too.

# %% tags=["experiment"]
# A profile without a backbone reads the committed rows, unless you describe one.
changed = {
    name: value for name, value in {"model": backbone, "side": side}.items() if value is not None
}
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction)
ours = ask(beyond.pretraining, "pretrained", "pretrained_choices", "pretrained_held_out", **changed)
# The book's reference network stands beside the heads, wherever it has the same images.
scratch = None if ask.own else ask(beyond.later)
if not scratch or set(scratch.rows["id"]) != set(ours.rows["id"]):
    scratch = ask(beyond.pretraining, "later", **changed)
show_source(beyond.pretraining, beyond.probes)

# %% [markdown]
# A *case* is one pair of datasets, on the full data or on low data. A detector's *regret* in a case
# is the number of AUROC points by which it trails that case's best detector. Our own detector,
# Combined, is left to [its chapter](beyond_choice.ipynb#avoiding-the-choice).

# %% tags=["show-input"]
rows, from_scratch = (r.query("method != 'combined'") for r in (ours["pretrained"], scratch.rows))
regret, scratch_regret = standings.regrets(rows), standings.regrets(from_scratch)
worst, scratch_worst = regret.max(), scratch_regret.max()
best, scratch_best = (standings.means(r).max(axis=1).mean() for r in (rows, from_scratch))

# %% tags=["answer"]
network = literal(listing(map(network_name, from_scratch["network"].unique())))
extent = f"pretrained features ({ours.extent}) and training from scratch ({scratch.extent})"
both = pd.concat([rows, from_scratch]).filter(regex="^(?!fold_)")
answer(
    f"""
    {"One detector is enough" if worst.min() <= 1 else "No, the choice of detector still matters"} on a
    frozen, pretrained network. Each of {len(worst)} detectors falls at least {worst.min():.1f} AUROC
    points behind the best on some pair of datasets. On {network} trained from scratch, that figure is
    {scratch_worst.min():.1f}.
    Pretraining {"does raise" if best > scratch_best else "does not raise"} the AUROC of each pair's best
    detector: the mean is {best:.0f} with pretraining and {scratch_best:.0f} without.
    """,
    extent,
)
show_figure(
    figures.regret_strips({"Pretrained": regret, "From scratch": scratch_regret}),
    "How far each detector trails the best, with and without pretraining",
    f"""
    Each dot is a *case*: one pair of datasets, on the full data or on low data. Its *regret* is the
    distance to the best detector of that case. The number is the worst regret. Ours: {extent}.
    """,
    csv=both,
)

# %%
show_table(
    tables.regret_table(rows),
    "Ranks and regret on pretrained features",
    f"""
    Over {counted(len(regret), "case")}, from the lowest worst regret to the highest. Ranks have 95%
    intervals. {ours.stamp}
    """,
    csv=rows,
)

# %% [markdown]
# ## Does the backbone suit the ID set?
#
# A frozen backbone need not suit every ID set. Where the head classifies badly, the detectors that
# read its logits have little to go on. So we look at each ID set by itself.


# %%
def mean_and_worst(parts):
    table = pd.concat({name: part.agg(["mean", "max"]).T for name, part in parts.items()}, axis=1)
    table = table.rename(columns={"max": "worst"}).loc[worst.sort_values().index]
    return tables.readable(table.rename_axis("method"))


accuracy = pd.DataFrame(
    {
        name: standings.of_methods(part, ["msp"]).groupby("id", sort=False)["accuracy"].mean()
        for name, part in {"Pretrained": rows, "From scratch": from_scratch}.items()
    }
)
show_table(
    tables.readable(accuracy),
    "Accuracy with and without pretraining",
    f"On the ID test set, in percent, as a mean over the full data and low data. Ours: {extent}.",
    csv=standings.of_methods(both, ["msp"]),
)
show_table(
    mean_and_worst({dataset_name(name): own for name, own in regret.groupby("id", sort=False)}),
    "Regret on each ID set",
    f"In AUROC points, on pretrained features. {ours.stamp}",
    csv=rows,
)
on_cifar = regret.query("id != 'svhn'").max().fillna(0).sort_values()
remark(
    f"""
    The backbone does not suit SVHN's house numbers. There the head is far less accurate than a network
    trained from scratch, and detectors such as MSP and ODIN fail. Without SVHN as the ID set,
    {named(on_cifar.index[0])} is never more than {on_cifar.iloc[0]:.1f} points behind the best detector.
    """,
    tested=(accuracy["From scratch"] - accuracy["Pretrained"]).get("svhn", 0) > 20,
)

# %% [markdown]
# ## Does it matter that the backbone has seen ImageNet?
#
# The first table below leaves out the two OOD sets that are made from ImageNet. The second has every case.

# %%
unseen = regret.query("ood not in ['tinyimagenet', 'stl10']")
show_table(
    mean_and_worst(
        {
            "Pretrained, without": unseen,
            "Pretrained, all": regret,
            "From scratch, all": scratch_regret,
        }
    ),
    "Regret without the OOD sets from ImageNet",
    f"In AUROC points, without TinyImageNet and STL-10 and with all OOD sets. Ours: {extent}.",
    csv=both,
)
show_table(
    tables.regret_map({ours.label: regret[worst.sort_values().index]}),
    "Regret in every case, on pretrained features",
    f"AUROC points behind the best detector of each line. Darker is further. {ours.stamp}",
    csv=rows,
)

# %% [markdown]
# ## Choosing on a few OOD images
#
# A few OOD images can be used to choose the detector, as in
# [the chapter on tuning](beyond_tuning.ipynb#choosing-the-detector-is-tuning-too). The gain is over
# the *best fixed detector*: the candidate with the highest mean AUROC, picked with hindsight.

# %% tags=["show-input"]
choices = ours["pretrained_choices"]
sizes = choices.groupby("method", sort=False)["detector"].nunique()
standard = honest_tuning.best_fixed_choice(choices)
gains = honest_tuning.gains_by_strategy(choices, ours["pretrained_held_out"], standard)

# %%
table = honest_tuning.strategy_table(gains, (sizes.astype(str) + " detectors").to_dict())
show_table(
    table.rename_axis(["Among", "Chosen on"]),
    "Gain from choosing a detector on pretrained features",
    f"""
    In AUROC points. *Mean* is over all draws of images and all cases. *Unlucky draw* is the 5th
    percentile of a case's draws, averaged over the cases. *Worst case* is the lowest mean gain of any
    case. {ours.stamp}
    """,
    csv=gains,
)
