# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Does scale explain it?

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`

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
from oodpaper.report import claims, standings, style, tables
from oodpaper.report.names import dataset_name, regime_name
from oodpaper.report.prose import listing, named
from oodpaper.report.published import published
from oodpaper.report.standings import DISTANCE, TABLE_1
from oodpaper.report.tables import NOT_RUN, PUBLISHED
from oodpaper.study import PROFILES, Committed, beyond

check_parameters(globals())

# %% [markdown]
# ## A ladder of networks
#
# Our smallest networks disagree with the paper on much. Either the paper's results are fragile, or
# those networks are too unlike its own. To tell which, we climb towards it, one *rung* at a time.
#
# `cpu`
# : Ten layers, trained briefly. On the CIFAR sets they do not fit their training images.
#
# `deep`
# : ResNet-34's depth at a quarter of its width, trained until it fits them, or nearly.
#
# Public networks
# : Fully trained by others, on the full data: four CIFAR-10 ResNets {cite:p}`he2016` by
#   {cite:t}`idelbayev2018`, and two DenseNets {cite:p}`huang2017` by {cite:t}`sun2022dice`. Each is
#   one training, and its run record has the file's address and checksum.
#
# `paper`, and Published
# : The paper's ResNet-34: as we train it on a GPU, and as the paper reports it.
#
# A rung appears wherever it has been run. The published figures are limited to the pairs that we have.

# %% tags=["experiment"]
ask = Inquiry(profile, source)


def by_rung(own, public):
    """From the smallest profile to the largest, with the public networks before `paper`."""
    found = dict(reversed(ask.by_profile(beyond.ladder, *own).items()))
    found.pop("demo", None)  # its images are not the paper's
    last = {"paper": found.pop("paper")} if "paper" in found else {}
    for rows in ask.by_profile(beyond.ladder, public).values():
        for network, part in rows.groupby("network", sort=False):
            found.setdefault(network, part)
    return pd.concat(found | last, names=["rung"]).reset_index("rung")


rows = standings.best_settings(by_rung(["untuned", "tuned", "finetuned"], "public"))
features, later = by_rung(["features"], "public_features"), by_rung(["later"], "public")
printed = published("results").merge(rows[["id", "ood"]].drop_duplicates()).assign(rung=PUBLISHED)
show_source(beyond.ladder, beyond.public)

# %% [markdown]
# ## How close is each network to the paper's?
#
# Three *markers* tell, and none needs an OOD image. The paper's networks fit their training images.
# Their classes are tight enough for POD, which names the nearest class, to classify as well as the
# softmax. *Scatter* measures that tightness: the spread of the features within classes, over that
# between them.

# %% tags=["show-input"]
setting = ["id", "regime", "rung"]
rungs = [*rows["rung"].unique(), PUBLISHED]


def in_order(table):
    return table.sort_index(
        key=lambda level: level.map(rungs.index) if level.name == "rung" else level
    )


accuracies = pd.concat([rows, published("accuracy").assign(rung=PUBLISHED)])
accuracy = accuracies.pivot_table("accuracy", setting, "method")
markers = pd.DataFrame(
    {
        "Seeds": features.groupby(setting)["seed"].nunique().astype(object),
        "Training accuracy": features.groupby(setting)["train_accuracy"].mean(),
        "Test accuracy": accuracy["msp"],
        "POD minus softmax": accuracy["pod"] - accuracy["msp"],
        "Scatter": features.groupby(setting)["scatter_ratio"].mean(),
    }
)


# %%
def show_rungs(table, title, caption, csv, decimals=1):
    table = in_order(table).rename(dataset_name, level="id").rename(regime_name, level="regime")
    show_table(table.rename_axis(["ID", "Regime", "Rung"]), title, caption, csv, decimals)


show_rungs(
    markers,
    "The markers of each rung",
    "Accuracies are in percent, and all figures are means over the seeds. The paper prints only test accuracies.",
    features.merge(
        standings.of_methods(rows, ["msp", "pod"])[["recipe", "ood", "method", "accuracy"]]
    ),
    decimals=2,
)
test_accuracy = markers["Test accuracy"].unstack("rung").reindex(columns=["paper", PUBLISHED])
short = test_accuracy.diff(axis=1)[PUBLISHED].dropna()
say(
    f"""
    **`paper` classifies as the published networks do.** With a tenth of the data, its test accuracy is
    within {short.abs().max():.1f} points of theirs on all three ID sets.
    """,
    when=list(short.index.get_level_values("regime")) == ["low"] * 3 and short.abs().max() < 2,
    figures=short,
)
reported = published("public").dropna(subset="accuracy").set_index("network")["accuracy"]
recounted = markers["Test accuracy"].reindex([("cifar10", "full", r) for r in reported.index])
say(
    "The four public ResNets reach the test accuracies that their author reports, to two decimals.",
    when=(abs(recounted.to_numpy() - reported) < 0.005).all(),
    figures=recounted,
)
shallow, deep = markers["Test accuracy"].reindex([("cifar100", "low", r) for r in ("cpu", "deep")])
say(
    f"""
    A rung can be closer by one marker and further by another. On a tenth of CIFAR-100, `deep` fits its
    training images, but its test accuracy is {deep:.0f}%, against {shallow:.0f}% for `cpu`.
    """,
    when=deep < shallow,
    figures={"cpu": shallow, "deep": deep},
)
fit = markers["Training accuracy"].reindex([(d, "full", "deep") for d in ("cifar10", "cifar100")])
say(
    f"""
    On the full CIFAR sets, `deep` stops short of a perfect fit: it still gets {100 - fit.iloc[0]:.1f}% of
    CIFAR-10's training images wrong, and {100 - fit.iloc[1]:.1f}% of CIFAR-100's.
    """,
    when=(fit < 99).all(),
    figures=fit,
)

# %% [markdown]
# ## Do the detectors follow?
#
# For each rung we take each detector's AUROC, and its *distance* from the paper: the mean absolute
# difference from [Table 8](#table-8) or [Table 9](#table-9), over the four detectors and the pairs.

# %% tags=["show-input"]
four = standings.of_methods(pd.concat([rows, printed]), TABLE_1)
by_pair = four.pivot_table("auroc", [*setting, "ood"], "method")[list(TABLE_1)]
auroc = in_order(by_pair.groupby(setting).mean())

difference = (
    by_pair
    - by_pair.xs(PUBLISHED, level="rung").reindex(by_pair.index.droplevel("rung")).to_numpy()
)
distance = difference.abs().mean(axis=1).groupby(setting).mean()
lead = standings.family_gap(by_pair)  # of the better distance over the better softmax detector

means = four.groupby([*setting, "ood", "method"])[["auroc", "fnr95"]].mean().reset_index()
best = pd.concat(standings.winners(own).assign(rung=rung) for rung, own in means.groupby("rung"))
theirs = best[best["rung"] == PUBLISHED].drop(columns="rung")
best = best[best["rung"] != PUBLISHED].merge(
    theirs, on=["regime", "id", "ood"], suffixes=("", "_published")
)
outcomes = {
    "Pairs": True,
    "Same winner": best["method"] == best["method_published"],
    "Won by a distance": best["method"].isin(DISTANCE),
    "In the paper": best["method_published"].isin(DISTANCE),
}
winners = best.assign(**outcomes).groupby(["regime", "rung"])[list(outcomes)].sum()

panels = [
    (key, part.droplevel(["id", "regime"]))
    for key, part in auroc.groupby(["id", "regime"])
    if len(part) > 2
]
sizes = [len(part) + 0.6 for _, part in panels]
figure, axes = style.subplots(
    len(panels), height=1 + 0.3 * sum(sizes), sharex=True, height_ratios=sizes
)
for axis, ((dataset, regime), part) in zip(axes, panels, strict=True):
    for method, values in part.items():
        axis.plot(values, values.index, linewidth=0.8, **style.point_style(method))
    axis.set(
        title=f"{dataset_name(dataset)}, {regime_name(regime).lower()}",
        ylim=(len(part) - 0.5, -0.5),
    )
axes[-1].set_xlabel("Mean AUROC over the OOD sets (%)")
style.detector_legend(figure, TABLE_1)

# %% tags=["answer"]
own_rung = "; all rows are committed ones" if ask.own else ""
own_rung += ", but for your own profile's" if ask.own and ask.own.profile.name in rungs else ""
resnets = [rung for rung in rungs if rung.startswith("ResNet")]
climb = [("cifar10", "full", rung) for rung in ["cpu", *resnets]]
away = distance.reindex(climb).droplevel(["id", "regime"])
low_difference = difference[difference.index.get_level_values("regime") == "low"]
pair_distance = (
    low_difference.abs().mean(axis=1).unstack("rung").reindex(columns=["cpu", "paper"]).dropna()
)
furthest = pair_distance["paper"].nlargest(2)
same = winners["Same winner"].reindex([("low", "cpu"), ("low", "paper")])
answer(
    f"""
    It explains much of the gap in AUROC, and less of who wins. On low data, our smallest network is
    {pair_distance["cpu"].mean():.0f} points from the published figures, and the paper's own ResNet-34 is
    {pair_distance["paper"].mean():.0f}. Yet the larger one has the published winner no more often: on
    {same.iloc[1]:.0f} of {len(pair_distance)} pairs, against {same.iloc[0]:.0f}.
    """,
    f"every profile on the paper's images, and public networks{own_rung}",
    when=pair_distance["paper"].mean() < pair_distance["cpu"].mean() / 2
    and same.iloc[1] <= same.iloc[0],
    figures=pair_distance.mean().add_suffix(", distance on low data"),
)
show_figure(
    figure,
    "The detectors along the ladder",
    "Each line of a panel is a network, from our smallest down to the paper's ResNet-34. The first table gives each one's seeds.",
)

# %%
show_rungs(
    auroc.rename(columns=named).assign(Distance=distance),
    "AUROC on each rung",
    "In percent, as a mean over the OOD sets and seeds, with no tuning.",
    four.filter(regex="^(?!fold_)"),
)
up_the_resnets = auroc.reindex(climb[1:])
moved = up_the_resnets.max() - up_the_resnets.min()
say(
    f"""
    **Depth helps the distances, and leaves the softmax alone.** From the shallowest public ResNet to the
    deepest, Mahalanobis gains {moved["mahalanobis"]:.0f} points, while MSP moves by {moved["msp"]:.0f}.
    """,
    when=up_the_resnets["mahalanobis"].is_monotonic_increasing
    and moved["mahalanobis"] > 5 * moved["msp"],
    figures=moved,
)
say(
    f"""
    On the full CIFAR-10, the distance from the paper falls from {away.iloc[0]:.0f} points on `cpu` to
    {away.iloc[-1]:.0f} on the deepest public ResNet.
    """,
    when=away.iloc[-1] < away.iloc[0] / 2,
    figures=away,
)
both_rungs = distance.unstack("rung").reindex(columns=["cpu", "deep"]).dropna()
say(
    f"""
    **`deep` is closer to the paper than `cpu` on every ID set, in both regimes.** On average, the distance
    falls from {both_rungs["cpu"].mean():.0f} points to {both_rungs["deep"].mean():.0f}.
    """,
    when=len(both_rungs) == 6 and (both_rungs["deep"] < both_rungs["cpu"]).all(),
    figures=both_rungs.mean(),
)
elsewhere = pair_distance["paper"].drop(furthest.index)
excess = low_difference.query("rung == 'paper' and ood == 'svhn'").mean()
svhn = Committed("paper").splits().get("svhn-test", {"source": ""})
say(
    f"""
    **Even the paper's own network does not match on every pair.** With either CIFAR set against SVHN,
    `paper` is {furthest.mean():.0f} points from the published figures, and on the other pairs {elsewhere.mean():.0f}.
    Against SVHN, our MSP is {excess["msp"]:.0f} points higher and our Mahalanobis {-excess["mahalanobis"]:.0f} lower.
    Size cannot be the cause. One seed, a stand-in for SVHN's test set and training in bfloat16 are among
    our [departures](what_was_run.ipynb#departures-and-hindsight), and we cannot tell which of them matters.
    """,
    when=set(furthest.index.get_level_values("ood")) == {"svhn"}
    and furthest.min() > 2 * elsewhere.max()
    and excess["msp"] > 0 > excess["mahalanobis"]
    and rows.query("rung == 'paper'")["seed"].nunique() == 1
    and not (ask.own and ask.own.profile.name == "paper")
    and svhn["source"].startswith("Stand-in"),
    figures=furthest,
)
low = auroc["mahalanobis"].reindex([("cifar10", "low", rung) for rung in ("cpu", "deep")])
say(
    f"""
    **On average, Mahalanobis is below chance only on the small network.** On a tenth of CIFAR-10 its mean AUROC is
    {low.iloc[0]:.0f} on `cpu` and {low.iloc[1]:.0f} on `deep`, where it is still the last of the four.
    """,
    when=low.iloc[0] < 50 < low.iloc[1]
    and auroc.loc[low.index[1]].idxmin() == "mahalanobis"
    and (auroc["mahalanobis"].drop("cpu", level="rung") > 50).all(),
    figures=low,
)
dense, resnet = auroc["mahalanobis"].reindex([("cifar10", "full", "DenseNet-100"), climb[-1]])
on_dense, on_resnet = markers["Test accuracy"].reindex(
    [("cifar10", "full", "DenseNet-100"), climb[-1]]
)
say(
    f"""
    **The gain may belong to ResNets.** The DenseNet classifies CIFAR-10 better than the deepest of them, yet
    Mahalanobis reaches {dense:.0f} on it, against {resnet:.0f} there. That is one
    training of each.
    """,
    when=on_dense > on_resnet and dense < resnet - 5,
    figures={"Mahalanobis on the DenseNet": dense, "on the deepest ResNet": resnet},
)

# %% [markdown]
# ## Does the winner change with the pair?
#
# That is the paper's thesis. Here is the lead of the better distance detector (Mahalanobis or POD) over
# the better softmax one (MSP or ODIN). A line with both signs shows the inconsistency.

# %%
show_rungs(
    lead.unstack("ood").rename(columns=dataset_name).add_prefix("vs "),
    "The lead of distance over softmax",
    "In AUROC points. Positive means that a distance detector wins the pair.",
    four.filter(regex="^(?!fold_)"),
)
on_a_tenth = (
    lead.unstack("ood")
    .reindex([("cifar10", "low", rung) for rung in ("cpu", "deep", "paper", PUBLISHED)])
    .droplevel(["id", "regime"])
)


def shows_the_flip(leads):
    return (leads["svhn"] > 0) & (leads["cifar100"] < 0)


say(
    f"""
    **The paper's flip on low data appears on `deep` and on `paper`.** With a tenth of CIFAR-10, a distance
    wins against SVHN and the softmax against CIFAR-100. On `cpu`, the softmax wins both. Our flip is
    the milder: against SVHN the lead is {on_a_tenth["svhn"]["paper"]:.0f} points on `paper`, and
    {on_a_tenth["svhn"][PUBLISHED]:.0f} as published.
    """,
    when=shows_the_flip(on_a_tenth).drop("cpu").all()
    and (on_a_tenth.loc["cpu", ["svhn", "cifar100"]] < 0).all()
    and on_a_tenth["svhn"]["paper"] < on_a_tenth["svhn"][PUBLISHED] / 2,
    figures=on_a_tenth["svhn"].add_suffix(", lead against SVHN"),
)
by_seed = four.pivot_table("auroc", [*setting, "ood", "seed"], "method")
deep_tenth = "rung == 'deep' and id == 'cifar10' and regime == 'low'"
seed_lead = standings.family_gap(by_seed).unstack("ood").query(deep_tenth)
seed_flips = shows_the_flip(seed_lead)
against_svhn = by_seed.query(f"{deep_tenth} and ood == 'svhn'")["mahalanobis"]
seed_accuracy = rows.query(f"{deep_tenth} and method == 'msp'")["accuracy"]
say(
    f"""
    **One training can mislead.** Of `deep`'s {len(seed_flips)} seeds, that flip shows on {seed_flips.sum()}.
    Against SVHN, Mahalanobis's AUROC is {against_svhn.max():.0f} on one seed and {against_svhn.min():.0f} on
    another. Test accuracy varies too, from {seed_accuracy.min():.0f}% to {seed_accuracy.max():.0f}%.
    Read a rung with one seed as a single draw.
    """,
    when=against_svhn.max() - against_svhn.min() > 10
    and not (ask.own and ask.own.profile.name == "deep"),
    figures={"highest": against_svhn.max(), "lowest": against_svhn.min()},
)

# %% [markdown]
# ## Is it the published winner?
#
# A pair's winner is the best of the four untuned detectors. Here is how often a rung has the same one as
# the paper, and how often a distance detector wins.

# %%
show_table(
    in_order(winners).rename(regime_name, level="regime").rename_axis(["Regime", "Rung"]),
    "The winners on each rung",
    "Counts of pairs, by means over the seeds. The last column counts the published wins of a distance on the same pairs.",
    csv=four.filter(regex="^(?!fold_)"),
)
odin_wins = (
    best.query("regime == 'low'").set_index("rung")[["method", "method_published"]] == "odin"
)
odin_wins = odin_wins.groupby("rung").sum().reindex(["cpu"]).iloc[0]
say(
    f"""
    On low data a match comes cheaply. ODIN wins {odin_wins["method_published"]:.0f} of these pairs in the paper, and
    {odin_wins["method"]:.0f} on `cpu`, where a distance hardly ever wins. On `paper`, a distance wins as often as
    published, though not always on the same pairs.
    """,
    when=odin_wins.min() > len(pair_distance) / 2
    and ("low", "paper") in winners.query("`Won by a distance` == `In the paper`").index
    and ("low", "cpu") in winners.query("`Won by a distance` < 2").index,
    figures=odin_wins.set_axis(["ODIN's wins on cpu", "in the paper"]),
)
on_full = winners.xs("full", level="regime")
on_deep = on_full.reindex(["deep"]).iloc[0]
say(
    f"""
    **The distances' lead on the full data appears on no rung.** In the paper, a distance wins
    {on_deep["In the paper"]:.0f} of these {on_deep["Pairs"]:.0f} pairs, and on `deep` it wins {on_deep["Won by a distance"]:.0f}.
    Our only such wins are against SVHN. We have not trained the paper's own network on the full data.
    """,
    when=(on_full["Won by a distance"] < on_full["In the paper"]).all()
    and set(best.query("regime == 'full' and method in @DISTANCE")["ood"]) == {"svhn"}
    and "paper" not in on_full.index,
    figures=on_full["Won by a distance"].add_suffix(", pairs won by a distance"),
)
near = (
    lead.drop(PUBLISHED, level="rung").unstack("ood").query("id == 'cifar10' and regime == 'low'")
)
near = near[["celeba", "tinyimagenet"]].droplevel(["id", "regime"])
say(
    f"""
    **Two wins on low data are missing too.** In the paper, a distance wins a tenth of CIFAR-10 against CelebA
    and against TinyImageNet. On all of our networks it loses both. `paper` comes closest, and loses by
    {-near["celeba"].max():.1f} and {-near["tinyimagenet"].max():.1f} points.
    """,
    when=near.max(axis=None) < 0 and (near.idxmax() == "paper").all(),
    figures=near.max().add_prefix("the best lead against "),
)

# %% [markdown]
# ## How large is each claimed effect?
#
# Each of the paper's claims [has an *effect*](verdicts.md#the-rule): the margin by which it holds. The table
# follows these as the networks grow. It makes no allowance for noise, so it gives no verdict: each
# claim has one, on [the front page](index.ipynb#the-papers-other-claims).

# %% tags=["show-input"]
in_the_paper = printed.merge(published("accuracy"), how="left")
trained_here = {rung: own for rung, own in rows.groupby("rung", sort=False) if rung in PROFILES}
effects = pd.DataFrame(
    {
        rung: {claim.statement: claim.effect(own) for claim in claims.OF_PRINTED_ROWS}
        for rung, own in (trained_here | {PUBLISHED: in_the_paper}).items()
    }
)

# %%
show_table(
    effects.rename_axis("Claim"),
    "The claimed effects on each rung",
    """
    In points, from the means over each rung's seeds. A claim says that its effect is above 0, or for
    accuracy above −1. A dash marks a rung that lacks the rows.
    """,
    csv=rows.filter(regex="^(?!fold_)"),
)

# %% [markdown]
# ## The later detectors, and a fresh test of ours
#
# [Combined](beyond_choice.ipynb#avoiding-the-choice) was designed on the `cpu` networks and then frozen,
# so every other rung is new to it. Its *regret* is the AUROC points by which it trails the best of the
# paper's four detectors on a pair.

# %% tags=["show-input"]
cases = later.pivot_table("auroc", ["rung", "regime", "id", "ood"], "method", sort=False)
regret = cases.rsub(cases[list(TABLE_1)].max(axis=1), axis=0)
worst = regret.groupby("rung", sort=False).max().T
fresh = worst.drop(columns="cpu", errors="ignore").max(axis=1).sort_values()
on_paper = worst.reindex(columns=["paper"])["paper"]
single = fresh.drop("combined")

# %%
show_table(
    tables.readable(worst.loc[fresh.index].rename_axis("method")),
    "Worst regret on each rung",
    "In AUROC points, between means over the seeds, on the pairs and regimes that the rung has. Negative means always ahead of the paper's four.",
    csv=later.filter(regex="^(?!fold_)"),
)
say(
    f"""
    **On new networks, Combined misses its goal of staying within five points.** Its worst regret on them is
    {fresh["combined"]:.1f} points. The safest single detector, {named(single.index[0])}, has {single.iloc[0]:.1f}.
    """,
    when=fresh["combined"] > 5,
    figures=fresh.head(5),
)
by_network = later.pivot_table("auroc", ["rung", "regime", "id", "ood", "seed"], "method")
by_network = by_network.drop("cpu", level="rung", errors="ignore")
network_regret = by_network.rsub(by_network[list(TABLE_1)].max(axis=1), axis=0)
unaveraged, on_deep_networks = network_regret.max(), network_regret.query("rung == 'deep'").max()
say(
    f"""
    A mean over seeds softens a worst case. On a single trained network, {named(single.index[0])} trails by up to
    {unaveraged[single.index[0]]:.1f} points and Combined by up to {unaveraged["combined"]:.1f}. That is also why
    [a chapter that takes one seed](beyond_choice.ipynb#avoiding-the-choice) has other figures for `deep`.
    KNN looks much the safer there, but on another seed of `deep` it trails by {on_deep_networks["knn"]:.1f} points.
    """,
    when=unaveraged[single.index[0]] > single.iloc[0] + 1
    and on_deep_networks["knn"]
    > network_regret.query("rung == 'deep' and seed == 0")["knn"].max() + 1,
    figures=unaveraged.nsmallest(5),
)
safer = on_paper[on_paper < on_paper["combined"]].sort_values()
say(
    f"""
    **Combined misses the goal on the paper's own network too,** with a worst regret of {on_paper["combined"]:.1f}
    points. There, these single detectors are safer: {listing(map(named, safer.index))}.
    """,
    when=on_paper["combined"] > 5 and not safer.empty,
    figures=on_paper.nsmallest(5),
)

# %% [markdown]
# ## The DenseNets beside other papers
#
# Mahalanobis and ODIN were first published on a DenseNet of this shape {cite:p}`lee2018,liang2018`.
# Their headline figures use OOD images for tuning, and Mahalanobis's use several layers. Ours use neither,
# and two of our test sets are [stand-ins](what_was_run.ipynb#images). We have not compared our figures with
# those of the checkpoints' own authors, {cite:t}`sun2022dice`, whose tables we could not obtain.

# %% tags=["show-input"]
others = published("public").dropna(subset="auroc")
measured = later.loc[later["rung"] == later["network"], ["network", "id", "ood", "method", "auroc"]]
beside = others.merge(measured, on=["network", "id", "ood", "method"], suffixes=("", "_ours"))
beside["paper"] = beside["source"].str.split(",").str[0]

# %%
if beside.empty:
    say(f"The DenseNets are {NOT_RUN}.")
else:
    table = beside.pivot_table("auroc", ["id", "ood", "method"], "paper", sort=False)
    table["Ours"] = beside.groupby(["id", "ood", "method"])["auroc_ours"].first()
    show_table(
        tables.readable(
            table.rename(lambda ood: f"vs {dataset_name(ood)}", level="ood")
            .astype(object)
            .fillna("–")
        ),
        "DenseNet-100 here and elsewhere",
        "AUROC (%). The file of rows says how each published setting differs from ours.",
        csv=beside,
    )
    behind = (beside["auroc"] - beside["auroc_ours"]).groupby([beside["method"], beside["ood"]])
    behind = behind.mean()
    say(
        f"""
        **Mahalanobis falls far short of its published figures against TinyImageNet,** by
        {behind["mahalanobis", "tinyimagenet"]:.0f} points, and against SVHN by {behind["mahalanobis", "svhn"]:.0f}.
        Both the detector and the images differ from theirs, so this does not refute those figures. It shows
        that they do not carry over to the untuned, one-layer form on our images.
        """,
        when=behind.idxmax() == ("mahalanobis", "tinyimagenet") and behind.max() > 20,
        figures=behind["mahalanobis"],
    )
