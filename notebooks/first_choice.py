# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Which detector should I try first?

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu" or "demo"; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`

# %% tags=["remove-cell"]
import pandas as pd

from oodpaper.book import Inquiry, answer, check_parameters, say, show_table
from oodpaper.report import standings, tables
from oodpaper.report.prose import named
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# If you have any images like those that you want to flag, do not take our word:
# [compare the detectors on them](guide/own_model.md). This page is for when you have none.
#
# ```python
# import oodpaper as op
#
# detector = op.Combined().fit(op.Classifier(net), train_images)
# ```
#
# [Combined](beyond_choice.ipynb#avoiding-the-choice) is the average of four published detectors: MSP,
# ODIN, NNGuide and KNN. We judge it by three [measures](problem.ipynb#two-metrics), over every pair
# of datasets with both full and scarce training data.
#
# Mean AUROC
# : How often an in-distribution (ID) image outscores an out-of-distribution one. Higher is better.
#
# Worst shortfall
# : The most AUROC points by which it ever trails the best of all the detectors that we tried.
#
# FNR@95
# : The share of ID images that it wrongly flags, when set to catch 95% of the others.
#
# The networks on which Combined was designed are left out.

# %% tags=["experiment"]
ask = Inquiry(profile, source)
found = {"From scratch": ask(beyond.later), "Pretrained": ask(beyond.pretraining, "pretrained")}

held_out, summary, worst_by_id, false_alarms = {}, {}, {}, {}
for name, ours in found.items():
    held_out[name] = ours.rows.query("id != 'cifar10' or seed != 0").filter(regex="^(?!fold_)")
    # The mean over seeds comes first, since CIFAR-10 has one fewer.
    cases = (
        held_out[name]
        .groupby(["regime", "id", "ood", "method"])[["auroc", "fnr95"]]
        .mean()
        .reset_index()
    )
    shortfall = standings.regrets(cases)
    worst_by_id[name] = shortfall["combined"].groupby("id").max()
    false_alarms[name] = standings.means(cases, "fnr95")["combined"].groupby("id").mean()
    columns = {
        "Mean AUROC": standings.means(cases).mean(),
        "Worst shortfall": shortfall.max(),
        "FNR@95": standings.means(cases, "fnr95").mean(),
    }
    summary[name] = pd.DataFrame(columns).sort_values("Worst shortfall")
scratch, pretrained = summary.values()

# %% tags=["answer"]
answer(
    """
    Try `op.Combined`, an average of four detectors, which has the mildest worst case on pretrained
    features. On a network trained from scratch, `op.NNGuide` or `op.Energy` is simpler and about as
    good on average. No detector is reliable enough to use untested.
    """,
    None,
    when=pretrained.index[0] == "combined"
    and (
        scratch["Mean AUROC"].max() - scratch["Mean AUROC"][["nnguide", "energy", "combined"]] < 1
    ).all(),
    figures={name: named(table.index[0]) for name, table in summary.items()},
)


# %%
def show_summary(name):
    show_table(
        tables.readable(summary[name]),
        f"Every detector, {name.lower()}",
        f"In percent, from the mildest worst shortfall to the severest. {found[name].stamp}",
        csv=held_out[name],
    )


# %% [markdown]
# ## A network trained from scratch

# %%
say(
    f"""
    Combined, NNGuide and Energy are within a point of the best mean AUROC, which is
    {scratch["Mean AUROC"].max():.1f}. {named(scratch.index[0])} has the mildest worst case, but is
    {scratch["Mean AUROC"].max() - scratch["Mean AUROC"].iloc[0]:.1f} points lower on average.
    """,
    when=(
        scratch["Mean AUROC"].max() - scratch["Mean AUROC"][["nnguide", "energy", "combined"]] < 1
    ).all()
    and scratch["Mean AUROC"].max() - scratch["Mean AUROC"].iloc[0] > 1,
)
show_summary("From scratch")

# %% [markdown]
# ## A pretrained network

# %%
best = pretrained["Mean AUROC"].idxmax()
say(
    f"""
    Combined's worst shortfall is {pretrained["Worst shortfall"]["combined"]:.1f} points, and that of
    any single detector at least {pretrained["Worst shortfall"].drop("combined").min():.1f}. That caution has a
    price: {named(best)} is {pretrained["Mean AUROC"][best] - pretrained["Mean AUROC"]["combined"]:.1f}
    points better on average.
    """,
    when=pretrained.index[0] == "combined" != best,
)
show_summary("Pretrained")

# %% [markdown]
# ## The limits of this advice

# %%
on_svhn = worst_by_id["Pretrained"].get("svhn", 0)
missed = pd.concat(false_alarms).sort_values()
on_cifar = missed[missed.index.get_level_values("id").str.startswith("cifar")]
say(
    f"""
    - **It fails where the backbone does not suit the images.** With SVHN's house numbers as ID,
      Combined falls {on_svhn:.0f} points behind the best detector, which is there a plain distance.
    """,
    when=on_svhn == worst_by_id["Pretrained"].max() > 5,
    figures=worst_by_id["Pretrained"],
)
say(
    f"""
    - **It raises many false alarms.** Set to catch 95% of the unknown images, Combined also flags
      {on_cifar.min():.0f}% to {on_cifar.max():.0f}% of the ordinary CIFAR images, depending on the
      ID set and the network.
    """,
    when=on_cifar.min() > 25,
    figures=missed,
)

# %% [markdown]
# - **One backbone was tried,** and it was frozen. A fine-tuned network may behave like either kind.
# - **Our networks are small, and the images are 32 px.** The order of the detectors changes with the
#   network. On [deeper ones](beyond_scale.ipynb#the-later-detectors-and-a-fresh-test-of-ours) the
#   distances gain, so try `op.KNN` there too.
