# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Does pretraining settle it?

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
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
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import figures, honest_tuning, standings, tables
from oodpaper.report.names import dataset_name
from oodpaper.report.prose import counted, named
from oodpaper.report.tables import OURS
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# ## The experiment
#
# The paper trains every network from scratch, so its features know only the ID classes. Most
# classifiers today start from a pretrained backbone, whose features know far more. Perhaps one
# detector is enough there.
#
# We freeze a backbone, by default a ResNet-18 trained on ImageNet {cite:p}`wightman2021`, resize
# the images for it, and train only a linear head on its pooled features. The pairs and regimes stay
# as they were. The detectors are the [sixteen published ones](beyond_detectors.ipynb), and
# [Combined](beyond_choice.ipynb#avoiding-the-choice), our own average of four. Two cautions apply.
#
# - **TinyImageNet and STL-10 are made from ImageNet** {cite:p}`deng2009,coates2011`. They are out
#   of distribution for the head, but not new to the backbone. We give the results without them too.
# - **A seed changes very little.** The head starts from zero, so a seed only orders its batches.
#   Intervals here say nothing of another backbone.

# %% tags=["experiment"]
# A profile without a backbone reads the committed rows, unless you describe one.
changed = {
    name: value for name, value in {"model": backbone, "side": side}.items() if value is not None
}
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction)
ours = ask(beyond.pretraining, **changed)
show_source(beyond.pretraining, beyond.probes)

# %% [markdown]
# A *case* is one pair in one regime. A detector's *regret* there is the AUROC points by which it
# trails the best published detector.

# %% tags=["show-input"]
rows, from_scratch = ours["pretrained"], ours["later"]
single = [method for method in rows["method"].unique() if method != "combined"]
regret, scratch_regret = (standings.regrets(r, against=single) for r in (rows, from_scratch))
best, scratch_best = (standings.means(r)[single].max(axis=1).mean() for r in (rows, from_scratch))
worst = regret.max()

# %% tags=["answer"]
answer(
    f"""
    No. Pretrained features raise the best detector's AUROC by {best - scratch_best:.0f} points on
    average, but make the choice matter more. Every published detector is at least
    {int(worst[single].min())} points behind the best on some pair.
    """,
    ours,
    when=best > scratch_best and worst[single].min() > scratch_regret[single].max().min(),
    figures={"gain of the best": best - scratch_best, "lowest worst regret": worst[single].min()},
)
show_figure(
    figures.regret_strips({"Pretrained": regret, "From scratch": scratch_regret}),
    "How far each detector trails the best, with and without pretraining",
    f"""
    Each dot is one pair in one regime, and its *regret* is the distance to the best published
    detector there. The number is the worst regret. {ours.stamp}
    """,
    csv=pd.concat([rows, from_scratch]).filter(regex="^(?!fold_)"),
)

# %%
show_table(
    tables.regret_table(standings.of_methods(rows, single)),
    "Ranks and regret on pretrained features",
    f"""
    The published detectors over {counted(len(regret), "case")}, from the lowest worst regret to the
    highest. Ranks have 95% intervals. {ours.stamp}
    """,
    csv=rows,
)

# %% [markdown]
# ## One ID set can decide it
#
# A frozen backbone need not suit every ID set, and a detector that reads the logits depends on how
# well the head classifies.


# %% tags=["show-input"]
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
unsuited = list(accuracy.index[accuracy["Pretrained"] < accuracy["From scratch"]])
worst_where_suited = regret.query("id not in @unsuited")[single].max().dropna().sort_values()
unseen = regret.query("ood not in ['tinyimagenet', 'stl10']")

# %%
show_table(
    tables.readable(accuracy),
    "Accuracy with and without pretraining",
    f"On the ID test set, in percent, as a mean over both regimes. {ours.stamp}",
    csv=standings.of_methods(pd.concat([rows, from_scratch]), ["msp"]),
)
show_table(
    mean_and_worst({dataset_name(name): own for name, own in regret.groupby("id", sort=False)}),
    "Regret on each ID set",
    f"On pretrained features. {ours.stamp}",
    csv=rows,
)
say(
    f"""
    House numbers are too unlike ImageNet: there the head is less accurate than a small network from
    scratch, and the detectors that read its logits fail. Without SVHN as ID,
    {named(worst_where_suited.index[:1])} is never more than {worst_where_suited.min():.1f} points behind.
    """,
    when=unsuited == ["svhn"]
    and len(accuracy) > 1
    and regret["msp"].xs("svhn", level="id").min() > 20,
    figures=accuracy.stack(),
)
show_table(
    mean_and_worst({"Without": unseen, "With": regret, "From scratch": scratch_regret}),
    "Regret without the OOD sets from ImageNet",
    f"Pretrained features without and with TinyImageNet and STL-10, and all cases from scratch. {ours.stamp}",
    csv=pd.concat([rows, from_scratch]).filter(regex="^(?!fold_)"),
)
show_table(
    tables.regret_map({OURS: regret[worst.sort_values().index]}),
    "Regret in every case, on pretrained features",
    f"AUROC points behind the best published detector of each line. Darker is further. {ours.stamp}",
    csv=rows,
)

# %% [markdown]
# ## Choosing on a few OOD images
#
# Where the choice matters this much, a few OOD images may be well spent on making it. This repeats
# the experiment of [the chapter on tuning](beyond_tuning.ipynb#choosing-the-detector-is-tuning-too).

# %% tags=["show-input"]
choices = ours["pretrained_choices"]
sizes = choices.groupby("method", sort=False)["detector"].nunique()
standard = honest_tuning.best_fixed_choice(choices)
gains = honest_tuning.gains_by_strategy(choices, ours["pretrained_held_out"], standard)

# %%
show_table(
    honest_tuning.strategy_table(gains, ("Among " + sizes.astype(str)).to_dict()),
    "Gain from choosing a detector on pretrained features",
    f"In AUROC points over the best fixed detector, by the OOD images that the choice may see. {ours.stamp}",
    csv=gains,
)
