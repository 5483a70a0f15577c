# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Which detector should I try first?

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`

# %% tags=["remove-cell"]
import pandas as pd

from oodpaper.book import Inquiry, answer, check_parameters, say, show_table
from oodpaper.report import standings, tables
from oodpaper.report.prose import counted, listing, named
from oodpaper.study import PROFILES, beyond

check_parameters(globals())

# %% [markdown]
# If you have any images like those that you want to flag, do not take our word:
# [compare the detectors on them](guide/own_model.md). This page is for when you have none.
# You can then also [compare on stand-ins](guide/own_model.md#no-ood-images-yet) made from your own images.
#
# ```python
# import oodpaper as op
#
# detector = op.Combined().fit(op.Classifier(net), train_images)
# ```
#
# [Combined](beyond_choice.ipynb#avoiding-the-choice) is the average of MSP, ODIN, NNGuide and KNN.
# We judge
# every detector by three [measures](problem.ipynb#two-metrics), over all the pairs of datasets that we ran.
#
# Mean AUROC
# : How often an in-distribution (ID) image outscores an out-of-distribution one. Higher is better.
#
# Worst regret
# : The most AUROC points by which it ever trails the best of *all* the detectors.
#
# FNR@95
# : The share of ID images that it wrongly flags, when set to catch 95% of the others.

# %% tags=["experiment"]
ask = Inquiry(profile, source)
found = ask.by_profile(beyond.ladder, "later", "public")
found.pop("demo", None)  # advice needs real images
backbone = ask(beyond.pretraining, "pretrained")
rows = pd.concat([*found.values(), backbone.rows], ignore_index=True).filter(regex="^(?!fold_)")

cpu = PROFILES["cpu"]
kind = pd.Series("Deep, from scratch", rows.index)
kind[rows["network"] == cpu.network.name] = "Shallow, from scratch"
kind[rows["network"].isin(backbone.rows["network"])] = "Pretrained"
designed_on = [cpu.network.name, cpu.backbone.name]  # Combined's own, which would flatter it
rows = rows.query("id != 'cifar10' or seed != 0 or network not in @designed_on")

summary, regret, false_alarms = {}, {}, {}
for name, own in rows.groupby(kind):
    # The mean over seeds comes first, since some networks have more than others.
    cases = (
        own.groupby(["network", "regime", "id", "ood", "method"])[["auroc", "fnr95"]]
        .mean()
        .reset_index()
    )
    regret[name], false_alarms[name] = standings.regrets(cases), standings.means(cases, "fnr95")
    columns = {
        "Mean AUROC": standings.means(cases).mean(),
        "Worst regret": regret[name].max(),
        "FNR@95": false_alarms[name].mean(),
    }
    summary[name] = pd.DataFrame(columns).sort_values("Worst regret")
pretrained = summary["Pretrained"]
scratch = pd.concat([table for name, table in summary.items() if name != "Pretrained"])
worst_from_scratch = scratch["Worst regret"].groupby(level=0).max().sort_values()
cost = pd.concat(
    [t["Mean AUROC"].max() - t["Mean AUROC"] for t in summary.values()], axis=1, keys=summary
)
scratch_cost = cost.drop(columns="Pretrained").max(axis=1)

# %% tags=["answer"]
answer(
    """
    Try `op.Combined`, our average of four detectors. On networks trained from scratch it is among the
    best on average, and on a pretrained one it has the mildest worst case. It can still fail badly, so do
    not use it untested.
    """,
    "every profile on the paper's images, public networks, and one frozen backbone",
    when=scratch_cost["combined"] < 1 and pretrained.index[0] == "combined",
    figures={
        "from scratch": named(worst_from_scratch.index[0]),
        "pretrained": named(pretrained.index[0]),
    },
)


# %%
def show_summary(name):
    own = rows[kind[rows.index] == name]
    fewest, most = own.groupby(["network", "regime", "id"])["seed"].nunique().agg(["min", "max"])
    seeds = f"{fewest} to " * (fewest < most) + counted(most, "seed")
    show_table(
        tables.readable(summary[name]),
        f"Every detector: {name.lower()}",
        f"""
        In percent, from the mildest worst regret to the severest. The networks are
        {listing(own["network"].unique())}, with {seeds} each, and without
        those that Combined was designed on.
        """,
        csv=own,
    )


# %% [markdown]
# ## A network trained from scratch

# %%
mildest = worst_from_scratch.index[0]
say(
    f"""
    Shallow or deep, Combined is within a point of the highest mean AUROC, but on one pair it is
    {worst_from_scratch["combined"]:.0f} points behind. Over both tables together, {named(mildest)} has the mildest worst case, and
    that caution costs it up to {scratch_cost[mildest]:.0f} points on average.
    """,
    when=scratch_cost["combined"] < 1 < scratch_cost[mildest],
    figures=worst_from_scratch.head(3),
)
for name in summary:
    if name != "Pretrained":
        show_summary(name)

# %% [markdown]
# ## A pretrained network

# %%
best = pretrained["Mean AUROC"].idxmax()
say(
    f"""
    Combined's worst regret is {pretrained["Worst regret"]["combined"]:.0f} points, and that of any single
    detector at least {int(pretrained["Worst regret"].drop("combined").min())}. Here too there is a price.
    {named(best)} has {cost["Pretrained"]["combined"]:.1f} points more mean AUROC, and
    {pretrained["FNR@95"]["combined"] - pretrained["FNR@95"][best]:.0f} points fewer false alarms.
    """,
    when=pretrained.index[0] == "combined" != best
    and pretrained["FNR@95"]["combined"] > pretrained["FNR@95"][best],
    figures=pretrained["Worst regret"].head(3),
)
show_summary("Pretrained")

# %% [markdown]
# ## The limits of this advice

# %%
by_id = regret["Pretrained"]["combined"].groupby("id").max()
say(
    f"""
    - **Combined fails where the backbone does not suit the images.** With SVHN's house numbers as ID,
      it falls {by_id.max():.0f} points behind the best detector.
    """,
    when=by_id.idxmax() == "svhn" and by_id.max() > 5,
    figures=by_id,
)
missed = pd.concat(
    {name: own["combined"].groupby("id").mean() for name, own in false_alarms.items()}
)
on_cifar = missed[missed.index.get_level_values("id").str.startswith("cifar")]
say(
    f"""
    - **It raises many false alarms.** Set to catch 95% of the unknown images, it also flags
      {on_cifar.min():.0f}% to {on_cifar.max():.0f}% of the ordinary CIFAR images, depending on the
      ID set and the network.
    """,
    when=on_cifar.min() > 20,
    figures=missed,
)

# %% [markdown]
# - **This advice has [hindsight](what_was_run.ipynb#departures-and-hindsight):** it comes from these
#   very test results. On [deeper networks](beyond_scale.ipynb#the-later-detectors-and-a-fresh-test-of-ours),
#   Combined misses the goal that we had set for it.
# - **One backbone was tried,** and it was frozen. A fine-tuned network may behave like either kind.
# - **All images are 32 px,** and the order of the detectors [changes with the network](beyond_scale.ipynb).
