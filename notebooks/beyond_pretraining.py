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
backbone = None  # a timm model or facebook/dinov2-small, in place of the two usual backbones
side = None  # the images are resized to this many pixels, for one backbone; by default 112

# %% tags=["remove-cell"]
import pandas as pd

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
from oodpaper.report import figures, honest_tuning, standings, tables
from oodpaper.report.names import backbone_name, dataset_name, network_name, pair_name
from oodpaper.report.prose import counted, listing, literal, named
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# ## The experiment
#
# The paper trains every network from scratch, so its features know only the ID classes. Many
# classifiers start instead from a *backbone*: a network that was pretrained on far more images.
# Perhaps one detector is enough on such features. We try two backbones.
#
# ResNet-18
# : A convolutional network, trained with labels on ImageNet {cite:p}`wightman2021`: timm's
#   `resnet18.a1_in1k`. Its features are the average of its last map.
#
# DINOv2
# : The small DINOv2, a transformer trained without labels on 142 million images {cite:p}`oquab2023`.
#   Its features are its class token. They have both signs, which ASH and SCALE are not made for, so
#   we leave those two detectors out.
#
# We freeze each backbone, and resize the images to 112 px for it, which is half of its usual size. On its
# features we train only a linear layer, the *head*. The pairs of datasets, the two amounts of data and the
# [sixteen detectors](beyond_detectors.ipynb) stay as they were. Three cautions apply.
#
# - **TinyImageNet and STL-10 are made from ImageNet** {cite:p}`deng2009,coates2011`, which both
#   backbones have seen. They are out of distribution for the head, but not new to the backbone. We
#   give the results without them too.
# - **A seed only orders the head's batches,** since the head starts from zero. The intervals here
#   say nothing of another backbone.
# - **Pretraining is not the only difference** from the network trained from scratch. The
#   architecture and the size of the images differ too.
#
# DINOv2 multiplies in bfloat16 on the devices that have it, as it did for the committed rows. Against
# float32, that moved an AUROC by 0.15 points on average, and by 1.1 at most. We measured this once, over
# every detector and pair, with 300 images of each test set and 2% of the training images
# (`python -m tests.benchmarks.precision`).

# %% tags=["experiment"]
# A profile without a backbone reads the committed rows, unless you describe one.
changed = {
    name: value for name, value in {"model": backbone, "side": side}.items() if value is not None
}
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction)
ours = ask(beyond.pretraining, "pretrained", "pretrained_choices", "pretrained_held_out", **changed)
planned = beyond.pretraining(ours.results.profile, **changed)
dinov2 = ours.on_other_networks({name: planned[name] for name in planned if "dinov2" in name})
backbones = {backbone_name(each.rows["network"][0]): each for each in (ours, dinov2) if each}
# The book's reference network stands beside the heads, wherever it has the same images.
scratch = None if ask.own else ask(beyond.later)
if not scratch or set(scratch.rows["id"]) != set(ours.rows["id"]):
    scratch = ask(beyond.pretraining, "later", **changed)
show_source(beyond.pretraining, beyond.on_heads, beyond.probes)

# %% [markdown]
# A *case* is one pair of datasets, on the full data or on low data. A detector's *regret* in a case
# is the number of AUROC points by which it trails that case's best detector. Our own detector,
# Combined, is left out until [its own section](#a-fresh-test-of-combined).

# %% tags=["show-input"]
everything = backbones | {"From scratch": scratch}
rows = {
    name: next(iter(each.by_name.values())).query("method != 'combined'")
    for name, each in everything.items()
}
regret = {name: standings.regrets(own) for name, own in rows.items()}
worst = pd.DataFrame({name: own.max() for name, own in regret.items()})
best = pd.DataFrame({name: standings.means(own).max(axis=1) for name, own in rows.items()}).dropna()

# %% tags=["answer"]
network = literal(listing(map(network_name, scratch.rows["network"].unique())))
extent = "; ".join(each.extent for each in backbones.values())
extent += f"; from scratch, {scratch.extent}"
if "dinov2" in planned and not dinov2:
    extent += "; DINOv2 is not run"
every_row = pd.concat(rows.values()).filter(regex="^(?!fold_)")


def only(table):
    """For a sentence about cases that are all of one amount of data."""
    regime, *others = table.index.unique("regime")
    return "" if others else f" with {regime} data"


is_settled = worst[list(backbones)].dropna().max(axis=1).min() <= 1
behind = [
    f"On {literal(name)}{only(regret[name])}, each of {worst[name].count()} detectors falls at least "
    f"{worst[name].min():.1f} AUROC points behind the best on some pair of datasets."
    for name in backbones
]
means = listing(f"{best[name].mean():.0f} on {literal(name)}" for name in backbones)
answer(
    f"""
    {"One detector is enough" if is_settled else "No, the choice of detector still matters"} on a
    frozen, pretrained network. {" ".join(behind)} On {network} trained from scratch, the safest
    detector trails by at most {worst["From scratch"].min():.1f}. The AUROC of each pair's best detector{only(best)} averages
    {best["From scratch"].mean():.0f} from scratch, against {means}.
    """,
    f"the {extent}",
)
figure = figures.regret_strips(regret)
figure.axes[0].xaxis.set_major_formatter(lambda x, _: "" if x in (10, 40) else f"{x:g}")
show_figure(
    figure,
    "How far each detector trails the best, with and without pretraining",
    f"""
    Each dot is a *case*: one pair of datasets, on the full data or on low data. Its *regret* is the
    distance to the best detector of that case. The number is the worst regret. A line is empty where
    the detector cannot run on that network. Ours: {extent}.
    """,
    csv=every_row,
)

# %%
for name, each in backbones.items():
    show_table(
        tables.regret_table(rows[name]),
        f"Ranks and regret on {name}",
        f"""
        Over {counted(len(regret[name]), "case")}, from the lowest worst regret to the highest. Ranks have 95%
        intervals. {each.stamp}
        """,
        csv=rows[name],
    )

# %% [markdown]
# ## Does the backbone suit the ID set?
#
# A frozen backbone need not suit every ID set. Where the head classifies badly, the detectors that
# read its logits have little to go on. So we look at each ID set by itself.


# %%
def mean_and_worst(name, parts):
    table = pd.concat({title: own.agg(["mean", "max"]).T for title, own in parts.items()}, axis=1)
    table = table.rename(columns={"max": "worst"}).loc[regret[name].max().sort_values().index]
    return tables.readable(table.rename_axis("method"))


accuracy = pd.DataFrame(
    {
        name: own.query("method == 'msp'").groupby(["regime", "id"], sort=False)["accuracy"].mean()
        for name, own in rows.items()
    }
)
show_table(
    tables.readable(accuracy),
    "Accuracy with and without pretraining",
    f"On the ID test set, in percent. Ours: {extent}.",
    csv=standings.of_methods(every_row, ["msp"]),
)
for name, each in backbones.items():
    by_id = {dataset_name(dataset): own for dataset, own in regret[name].groupby("id", sort=False)}
    show_table(
        mean_and_worst(name, by_id),
        f"Regret on each ID set, on {name}",
        f"In AUROC points. {each.stamp}",
        csv=rows[name],
    )
lost = accuracy.query("id == 'svhn'").pipe(lambda own: own.rsub(own["From scratch"], axis=0))
on_cifar = {name: regret[name].query("id != 'svhn'").max().fillna(0) for name in backbones}
steadiest = listing(
    f"{named(own.idxmin())} stays within {own.min():.1f} points of the best detector on {literal(name)}"
    for name, own in on_cifar.items()
)
remark(
    f"""
    Neither backbone suits SVHN's house numbers. There the head is far less accurate than a network
    trained from scratch, and detectors such as MSP and ODIN fail. Without SVHN as the ID set, {steadiest}.
    """,
    tested=dinov2 and (lost[list(backbones)].min() > 20).all(),
)
last = standings.means(rows[[*backbones][-1]])
lead = last["energy"] - last["knn"]
remark(
    f"""
    On DINOv2 the two families fail on different pairs. Energy leads KNN by {lead.max():.0f} points on
    {pair_name(*lead.idxmax()[-2:])}, and trails it by {-lead.min():.0f} on {pair_name(*lead.idxmin()[-2:])},
    where Energy does worse than a coin toss.
    """,
    tested=dinov2 and lead.max() > 20 and last["energy"][lead.idxmin()] < 50,
)

# %% [markdown]
# ## A fresh test of Combined
#
# [Combined](beyond_choice.ipynb#avoiding-the-choice) is our average of four detectors. We designed it
# partly on the ResNet-18's CIFAR-10 head of seed 0, and froze it before DINOv2 was tried. Its goal was never to fall more than
# 5 AUROC points behind the best of the paper's four detectors.

# %%
if dinov2:
    tried = dinov2["dinov2"]
    trial = pd.DataFrame(
        {
            "Behind the paper's four": standings.regrets(tried, standings.TABLE_1)["combined"],
            "Behind all detectors": standings.regrets(tried)["combined"],
        }
    )
    shortfall = trial["Behind the paper's four"]
    say(
        f"""
        On DINOv2{only(trial)}, Combined {"meets" if shortfall.max() <= 5 else "misses"} that goal. It is more
        than 5 points behind in {(shortfall > 5).sum()} of {counted(len(trial), "case")}, and
        {shortfall.max():z.1f} points behind at worst.
        """
    )
    show_table(
        tables.readable(trial),
        "Combined on DINOv2",
        f"""
        AUROC points behind the best of the paper's four detectors, and behind the best of all. A
        negative figure is a lead. {dinov2.stamp}
        """,
        csv=tried.filter(regex="^(?!fold_)"),
    )
else:
    say("**Not run.** This test needs DINOv2 as the second backbone.")

# %% [markdown]
# ## Does it matter that the backbone has seen ImageNet?
#
# For each backbone, one table leaves out the two OOD sets that are made from ImageNet, and another
# has every case.

# %%
for name, each in backbones.items():
    unseen = regret[name].query("ood not in ['tinyimagenet', 'stl10']")
    show_table(
        mean_and_worst(name, {"Without them": unseen, "All OOD sets": regret[name]}),
        f"Regret without the OOD sets from ImageNet, on {name}",
        f"In AUROC points, without TinyImageNet and STL-10 and with all OOD sets. {each.stamp}",
        csv=rows[name],
    )
    show_table(
        tables.regret_map({each.label: regret[name][regret[name].max().sort_values().index]}),
        f"Regret in every case, on {name}",
        f"AUROC points behind the best detector of each line. Darker is further. {each.stamp}",
        csv=rows[name],
    )

# %% [markdown]
# ## Choosing on a few OOD images
#
# A few OOD images can be used to choose the detector, as in
# [the chapter on tuning](beyond_tuning.ipynb#choosing-the-detector-is-tuning-too). The gain is over
# the *best fixed detector*: the candidate with the highest mean AUROC, picked with hindsight.

# %% tags=["show-input"]
gains, sizes = {}, {}
for name, each in backbones.items():
    _, choices, held_out = each.by_name.values()
    sizes[name] = choices.groupby("method", sort=False)["detector"].nunique()
    standard = honest_tuning.best_fixed_choice(choices)
    gains[name] = honest_tuning.gains_by_strategy(choices, held_out, standard)

# %%
for name, each in backbones.items():
    titles = (sizes[name].astype(str) + " detectors").to_dict()
    show_table(
        honest_tuning.strategy_table(gains[name], titles).rename_axis(["Among", "Chosen on"]),
        f"Gain from choosing a detector, on {name}",
        f"""
        In AUROC points. *Mean* is over all draws of images and all cases. *Unlucky draw* is the 5th
        percentile of a case's draws, averaged over the cases. *Worst case* is the lowest mean gain of any
        case. {each.stamp}
        """,
        csv=gains[name],
    )
