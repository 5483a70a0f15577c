# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Which detector should I try first?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`

# %% tags=["remove-cell"]
import pandas as pd

from oodpaper.book import Inquiry, answer, check_parameters, remark, show_figure, show_table
from oodpaper.report import style, tables
from oodpaper.report.names import backbone_name, detector_name, network_name
from oodpaper.report.prose import counted, listing, literal, named
from oodpaper.study import PROFILES, beyond

check_parameters(globals())

# %% [markdown]
# ## From your network to a flag
#
# If you have any images like those that you want to flag, do not take our word:
# [compare the detectors on them](guide/own_model.md). This page is for when you have none.
# You can then also [compare on stand-ins](guide/own_model.md#no-ood-images-yet) made from your own images
# ([how well that chooses](beyond_choice.ipynb#choosing-without-ood-images)).
#
# This code sets up [Combined](beyond_choice.ipynb#avoiding-the-choice), the average of MSP, ODIN, NNGuide
# and KNN. Any other detector can take its place.
#
# ```python
# import oodpaper as op
#
# # Give the preprocessing that your network was trained with. This is ImageNet's.
# mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# model = op.Classifier(net, mean, std, size=224, crop=0.875)
#
# detector = op.Combined().fit(model, train_images)
# detector.calibrate(held_out_images, false_alarm=0.05)
# flags = detector.is_ood(new_images)
# ```
#
# `calibrate` [sets the threshold](guide/deploying.md#the-threshold) so that at most 5% of ordinary images are
# flagged, with 95% confidence. It needs ordinary images that no training has seen.
#
# ## How we compare the detectors
#
# We take three [measures](problem.ipynb#two-metrics) over all the pairs of datasets that we ran, on
# networks trained from scratch and on [two pretrained ones](beyond_pretraining.ipynb). Combined was
# designed on one CIFAR-10 training each of the quarter-width ResNet-10 and the pretrained ResNet-18. Those
# trainings are left out, since they would flatter it.
#
# Mean AUROC
# : How often an in-distribution (ID) image outscores an out-of-distribution (OOD) one. Higher is better.
#
# Worst regret
# : The most AUROC points by which a detector trails the best of *all* the detectors, on any pair
#   and any single training.
#
# FNR@95
# : The false alarms: the share of ID images that a detector flags, when set to catch 95% of the OOD ones.

# %% tags=["experiment"]
ask = Inquiry(profile, source)
found = ask.by_profile(beyond.ladder, "later", "public")
found.pop("demo", None)  # advice needs real images
backbone = ask(beyond.pretraining, "pretrained")
planned = beyond.pretraining(backbone.results.profile)
dinov2 = backbone.on_other_networks({name: planned[name] for name in planned if name == "dinov2"})
heads = pd.concat(each.rows for each in (backbone, dinov2) if each)
rows = pd.concat([*found.values(), heads], ignore_index=True).filter(regex="^(?!fold_)")

cpu = PROFILES["cpu"]
designed_on = [cpu.network.name, cpu.backbone.name]  # Combined's own, which would flatter it
rows = rows.query("id != 'cifar10' or seed != 0 or network not in @designed_on")
is_pretrained = rows["network"].isin(heads["network"])
is_shallow = rows["network"] == cpu.network.name
shallow, deeper = rows[is_shallow], rows[~is_shallow & ~is_pretrained]
pretrained = {
    backbone_name(n): own for n, own in rows[is_pretrained].groupby("network", sort=False)
}
kinds = {"From scratch": shallow if deeper.empty else deeper, **pretrained}


def regrets(own):
    """Of each single training, as your own network is."""
    auroc = own.pivot_table("auroc", ["network", "regime", "id", "ood", "seed"], "method")
    return auroc.rsub(auroc.max(axis=1), axis=0)


def means(own, metric):
    """Over the seeds first, since some networks have more than others."""
    return own.pivot_table(metric, ["network", "regime", "id", "ood"], "method")


regret = {kind: regrets(own) for kind, own in kinds.items()}
false_alarms = {kind: means(own, "fnr95") for kind, own in kinds.items()}
mean_auroc = {kind: means(own, "auroc").mean() for kind, own in kinds.items()}
worst = pd.DataFrame({kind: table.max() for kind, table in regret.items()}).dropna()
worst = worst.loc[worst.max(axis=1).sort_values().index]

# %% tags=["answer"]
safest = worst.index[0]
advice = named(safest)
if safest == "combined":
    advice = "`op.Combined`, our average of MSP, ODIN, NNGuide and KNN"
on_average = pd.DataFrame(mean_auroc)
ahead = on_average.max() - on_average.loc[safest]
kind = ahead.idxmax()
rival = f"""On average {named(on_average[kind].idxmax())} does better, by {ahead[kind]:.1f} points on
    {literal(kind) if kind in pretrained else "networks trained from scratch"}."""


def trained(kind):
    """The pretrained network, and the amount of data if it has only one."""
    regime, *others = kinds[kind]["regime"].unique()
    return literal(kind) + ("" if others else f" with {regime} data")


on_pretrained = listing(f"by {worst[kind][safest]:.0f} on {trained(kind)}" for kind in pretrained)
answer(
    f"""
    If you have no out-of-distribution images to test on, start with {advice}: of the
    {len(worst)} detectors that run on all our networks, it has the mildest worst case. At its worst it
    trails the best of all by {worst["From scratch"][safest]:.0f} AUROC points on
    {"shallow" if deeper.empty else "deep"} networks trained from scratch. On pretrained
    networks it trails {on_pretrained}. {rival if ahead[kind] > 0 else ""}
    """,
    f"{counted(kinds['From scratch']['network'].nunique(), 'architecture')} trained from scratch, "
    f"and {counted(len(pretrained), 'frozen pretrained network')}",
)
figure, (axis,) = style.subplots(height=1 + 0.22 * len(worst))
looks = dict(zip(kinds, style.DATASET_LOOKS, strict=False))
for kind, look in looks.items():
    axis.plot(worst[kind], worst.index.map(detector_name), linestyle="none", **look)
axis.set(xlabel="AUROC points behind the best detector, at worst", ylim=(len(worst) - 0.5, -0.5))
axis.set_xlim(left=0)
style.legend(figure, looks)
networks = {
    kind: literal(listing(map(network_name, own["network"].unique())))
    for kind, own in kinds.items()
}
show_figure(
    figure,
    "Each detector's worst case",
    f"""
    A safe choice has all its marks on the left. From scratch: {networks["From scratch"]}.
    Pretrained: {listing(map(trained, pretrained))}. A detector that cannot run on one of them is left out.
    """,
    csv=pd.concat(kinds.values()),
)


# %%
def show_summary(kind, title):
    own = kinds[kind]
    fewest, most = own.groupby(["network", "regime", "id"])["seed"].nunique().agg(["min", "max"])
    seeds = f"{fewest} to " * (fewest < most) + counted(most, "seed")
    columns = {
        "Mean AUROC": mean_auroc[kind],
        "Worst regret": regret[kind].max(),
        "FNR@95": false_alarms[kind].mean(),
    }
    show_table(
        tables.readable(pd.DataFrame(columns).sort_values("Worst regret")),
        f"Every detector: {title}",
        f"In percent, from the mildest worst regret to the severest. On {networks[kind]}, with {seeds}.",
        csv=own,
    )


# %% [markdown]
# ## A network trained from scratch

# %%
show_summary("From scratch", "from scratch")
others = mean_auroc["From scratch"].drop("combined")
remark(
    f"""
    On average the choice matters little among the leaders. Combined's mean AUROC is
    {mean_auroc["From scratch"]["combined"]:.1f}, and that of the best single detector, {named(others.idxmax())},
    is {others.max():.1f}.
    """,
    tested=abs(mean_auroc["From scratch"]["combined"] - others.max()) < 2,
)

# %% [markdown]
# ## A pretrained network

# %%
for kind in pretrained:
    show_summary(kind, kind)
on_average = on_average[[*pretrained]]


def on_each(figures):
    return listing(f"{figure} on {trained(kind)}" for kind, figure in figures.items())


remark(
    f"""
    **On a pretrained network, try ViM second.** ViM has the highest mean AUROC on both networks, and leads
    Combined by {on_each((on_average.loc["vim"] - on_average.loc["combined"]).map("{:.1f} points".format))}.
    But at its worst ViM falls further behind the best detector, by {on_each(worst.loc["vim", [*pretrained]].map("{:.0f}".format))}.
    """,
    tested=len(pretrained) == 2
    and (on_average.idxmax() == "vim").all()
    and (worst.loc["vim"] > worst.loc["combined"]).all(),
)
on_svhn = pd.concat(false_alarms[kind] for kind in pretrained).query("id == 'svhn'").mean()
behind = pd.concat(regret[kind] for kind in pretrained).query("id == 'svhn'")["combined"].max()
remark(
    f"""
    **Combined fails where the pretrained network does not suit the images.** With SVHN's house numbers as
    ID, Combined falls up to {behind:.0f} points behind. Over both networks, its FNR@95 there is
    {on_svhn["combined"]:.0f}%, against ViM's {on_svhn["vim"]:.0f}%.
    """,
    tested=behind > 10 and on_svhn["vim"] < on_svhn["combined"] / 2,
)

# %% [markdown]
# ## The limits of this advice
#
# **The advice has [hindsight](what_was_run.ipynb#departures-and-hindsight):** it comes from these very test
# results. [The ladder of networks](beyond_scale.ipynb#the-later-detectors-and-a-fresh-test-of-ours) measures Combined
# against the goal that we had set beforehand.
#
# **Two pretrained networks were tried,** and both were frozen. A fine-tuned network may behave like
# them, or like one trained from scratch. All our images are 32 px.

# %%
on_shallow = regrets(shallow).max() if len(shallow) else worst["From scratch"]
remark(
    f"""
    **The safest choice depends on the network.** On our shallow quarter-width ResNet-10, which the tables leave
    out, Combined trails the best of all by up to {on_shallow["combined"]:.0f} points in a single training, and
    {counted((on_shallow < on_shallow["combined"]).sum(), "detector")} have a milder worst case.
    """,
    tested=(on_shallow < on_shallow["combined"]).sum() > 1,
)
by_id = pd.concat(own["combined"].groupby("id").mean() for own in false_alarms.values())
flagged = by_id.filter(like="cifar")
remark(
    f"""
    **Catching most OOD images costs many false alarms.** Set to catch 95% of them, Combined also flags
    {flagged.min():.0f}% to {flagged.max():.0f}% of the ordinary CIFAR images, depending on the ID set and the kind of
    network. Calibrated to 5% false alarms, it lets many OOD images through.
    """,
    tested=flagged.min() > 20,
)
