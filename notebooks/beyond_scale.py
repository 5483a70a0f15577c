# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Does scale explain it?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`

# %% tags=["remove-cell"]
import pandas as pd

from oodpaper.book import (
    Inquiry,
    answer,
    check_parameters,
    remark,
    show_figure,
    show_table,
)
from oodpaper.report import claims, standings, style, tables
from oodpaper.report.names import dataset_name, our_network, regime_name
from oodpaper.report.prose import counted, listing, literal, named
from oodpaper.report.published import published
from oodpaper.report.standings import DISTANCE, TABLE_1
from oodpaper.report.tables import PUBLISHED
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# ## A ladder of networks
#
# We climb towards the paper's network, one *rung* at a time:
#
# - **Our quarter-width ResNet-10** (the `cpu` profile), trained briefly.
# - **Our quarter-width ResNet-34** (`deep`), trained for longer.
# - **Public networks,** trained once by others on the full data: four ResNets
#   {cite:p}`he2016,idelbayev2018` and two DenseNets {cite:p}`huang2017,sun2022dice`.
# - **Our full-width ResNet-34** (`paper`): the paper's network and recipe.
#
# *Published* means the paper's own figures, on the pairs that we have.
# [An appendix](other_papers.ipynb) sets the DenseNets beside other papers' figures.

# %%
ask = Inquiry(profile, source)
names = {
    name: our_network(own["network"].iloc[0])
    for name, own in reversed(ask.by_profile(beyond.ladder, "untuned").items())
    if name != "demo"  # its images are not the paper's
}
if len(set(names.values())) < len(names):
    names = {name: f"{label} ({name})" for name, label in names.items()}
small, deep, large = (names.get(name, name) for name in ("cpu", "deep", "paper"))


def by_rung(own, public):
    """From the smallest profile to the largest, with the public networks before `paper`."""
    found = ask.by_profile(beyond.ladder, *own)
    found = {label: found[name] for name, label in names.items() if name in found}
    last = {large: found.pop(large)} if large in found else {}
    for rows in ask.by_profile(beyond.ladder, public).values():
        for network, part in rows.groupby("network", sort=False):
            found.setdefault(f"Public {network}", part)
    return pd.concat(found | last, names=["rung"]).reset_index("rung").filter(regex="^(?!fold_)")


rows = standings.best_settings(by_rung(["untuned", "tuned", "finetuned"], "public"))
features, later = by_rung(["features"], "public_features"), by_rung(["later"], "public")
printed = published("results").merge(rows[["id", "ood"]].drop_duplicates()).assign(rung=PUBLISHED)

# %% tags=["show-input"]
rungs, pair = [*rows["rung"].unique(), PUBLISHED], ["regime", "id", "ood"]
four = standings.of_methods(pd.concat([rows, printed]), TABLE_1)
means = four.groupby(["rung", *pair, "method"])[["auroc", "fnr95"]].mean()
by_pair = means["auroc"].unstack("method")[list(TABLE_1)]
excess = by_pair.sub(by_pair.loc[PUBLISHED]).reorder_levels(by_pair.index.names)
best = standings.winners(means.reset_index().rename(columns={"rung": "network"}))
best = best.set_index(["network", *pair])["method"].unstack("network")

# The answer takes the regime that most of our own rungs have, on the pairs that they share.
trained_here = rows[rows["rung"].isin(names.values())]
regime = trained_here.groupby("regime")["rung"].nunique().idxmax()
climbed = list(standings.in_regime(trained_here, regime)["rung"].unique())
away = excess.abs().mean(axis=1).unstack("rung").loc[[regime], climbed].dropna()
same = best.loc[away.index, climbed].eq(best.loc[away.index, PUBLISHED], axis=0).sum()

# %% tags=["answer"]
points, when = away.mean(), regime_name(regime).lower()
if points.iloc[-1] >= points.iloc[0]:
    opening = "a larger network brings our AUROCs no closer to the paper's."
elif same.iloc[-1] > same.iloc[0]:
    opening = "a larger network brings our AUROCs and our winners closer to the paper's."
else:
    opening = (
        "a larger network scores closer to the paper's, but picks the paper's winner no more often."
    )
first, last = (f"o{literal(climbed[end][1:])}" for end in (0, -1))
commonest = best.loc[away.index, PUBLISHED].value_counts()
lacking = listing(sorted({*rows["regime"]} - {*rows.query("rung == @climbed[-1]")["regime"]}))
answer(
    f"""
    Our results differ from the paper's, perhaps because most of our networks are smaller.
    {f"On {when}, {opening} A" if len(climbed) > 1 else f"On {when}, a"} detector's AUROC differs from the published one by {points.iloc[0]:.1f} points on average
    with {first}{f", and by {points.iloc[-1]:.1f} with {last}" * (first != last)}. The best detector is the paper's on
    {same.iloc[0]} of the {counted(len(away), "pair")} of datasets{f" with the smallest network, and on {same.iloc[-1]} with the largest" * (first != last)}.
    {f"We have not run {last} on the {lacking} data." * bool(lacking)}
    """,
    f"the {listing(f'`{name}`' for name in names)} profile{'s' * (len(names) > 1)}"
    + ", with your own runs" * bool(ask.own and ask.own.profile.name in names),
)
figure, axes = style.subplots(1, 2, height=1 + 0.4 * len(climbed), sharey=True)
for axis, values, form in zip(axes, (points, same), ("%.1f", "%d"), strict=True):
    bars = axis.barh(climbed, values, 0.6, color=style.GREY)
    axis.bar_label(bars, fmt=form, label_type="center", color=style.ink_on(style.GREY))
    axis.grid(False)
axes[0].set(title="Difference in AUROC", xlabel="Points (fewer is closer)")
axes[1].set(title="Same winner", xlabel=f"Pairs, of {len(away)}", xlim=(0, len(away)))
axes[1].axvline(commonest.iloc[0], color=style.INK, linewidth=1, linestyle="--", zorder=0)
axes[0].invert_yaxis()
axes[0].locator_params("x", nbins=3)
seeds = standings.in_regime(trained_here, regime).groupby("rung")["seed"].nunique()[climbed]
show_figure(
    figure,
    "Our networks against the published results",
    f"""
    On {when}, for the paper's four untuned detectors. Differences count in either direction. The dashed
    line is what always naming {named(commonest.index[0])} as the winner would get. From the top, the
    networks have {listing(counted(count, "seed") for count in seeds)}.
    """,
    csv=four[four["rung"].isin([*climbed, PUBLISHED])].merge(away.index.to_frame(index=False)),
)

# %% [markdown]
# ## How close is each network to the paper's?
#
# Some *markers* need no OOD image: a network's accuracy, what POD gains or loses when it classifies in
# place of the softmax, and *scatter*, the spread of the features within classes over that between them.

# %%
setting = ["id", "regime", "rung"]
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
def in_order(table):
    return table.sort_index(
        key=lambda level: level.map(rungs.index) if level.name == "rung" else level
    )


def show_rungs(table, title, caption, csv, decimals=1):
    table = in_order(table).rename_axis(index={"rung": "Rung"})
    show_table(tables.readable(table.astype(object).fillna("–")), title, caption, csv, decimals)


show_rungs(
    markers,
    "The markers of each rung",
    """
    Means over the seeds, with accuracies in percent. The tables and figures below use these seeds too,
    except that POD+FT may have fewer.
    """,
    pd.concat([features, accuracies.dropna(subset="accuracy")]),
    decimals=2,
)
tested = markers["Test accuracy"].unstack("rung").reindex(columns=[small, deep, large, PUBLISHED])
on_a_tenth = tested.reindex([("cifar100", "low")]).iloc[0]
remark(
    f"""
    At full width, our test accuracy is within {(tested[large] - tested[PUBLISHED]).abs().max():.1f} points of the
    published one. But larger is not always closer: on a tenth of CIFAR-100, the quarter-width ResNet-34
    reaches {on_a_tenth[deep]:.0f}%, and the ResNet-10 {on_a_tenth[small]:.0f}%.
    """,
    tested=on_a_tenth[deep] < on_a_tenth[small],
)
reported = published("public").dropna(subset="accuracy").set_index("network")["accuracy"]
recounted = markers["Test accuracy"].reindex(
    [("cifar10", "full", f"Public {network}") for network in reported.index]
)
remark(
    "The public ResNets reach exactly the test accuracies that their author reports.",
    tested=(abs(recounted.to_numpy() - reported) < 0.005).all(),
)

# %% [markdown]
# ## Do the detectors follow?

# %%
auroc = in_order(by_pair.groupby(setting).mean())
panels = list(auroc.groupby(["id", "regime"]))
sizes = [len(part) + 0.6 for _, part in panels]
figure, axes = style.subplots(
    len(panels), height=1 + 0.3 * sum(sizes), sharex=True, height_ratios=sizes
)
for axis, ((dataset, size), part) in zip(axes, panels, strict=True):
    for method, values in part.droplevel(["id", "regime"]).items():
        axis.plot(values, values.index, linewidth=0.8, **style.point_style(method))
    title = f"{dataset_name(dataset)}, {regime_name(size).lower()}"
    axis.set(title=title, ylim=(len(part) - 0.5, -0.5))
axes[-1].set_xlabel("Mean AUROC over the OOD sets (%)")
style.detector_legend(figure, TABLE_1)
show_figure(figure, "AUROC on each rung", "Untuned, as a mean over the seeds.", csv=four)

public = ["ResNet-20", "ResNet-56", "DenseNet-100"]
climb = auroc.reindex([("cifar10", "full", f"Public {name}") for name in public]).set_axis(public)
gain = climb.loc["ResNet-56"] - climb.loc["ResNet-20"]
remark(
    f"""
    **Depth helps Mahalanobis most.** From the public ResNet-20 to ResNet-56 it gains
    {gain["mahalanobis"]:.0f} points, and MSP {gain["msp"]:.0f}. That may hold only for ResNets: on the deeper DenseNet,
    Mahalanobis falls back from {climb["mahalanobis"].iloc[1]:.0f} to {climb["mahalanobis"].iloc[2]:.0f}.
    """,
    tested=gain["mahalanobis"] == gain.max() and climb["mahalanobis"].diff().iloc[-1] < 0,
)
against_svhn = excess.query("rung == @large and ood == 'svhn'").mean()
remark(
    f"""
    **Size does not explain everything.** With SVHN as the OOD set, our full-width ResNet-34 gives MSP
    {against_svhn["msp"]:.0f} points more than published, and Mahalanobis {-against_svhn["mahalanobis"]:.0f} fewer.
    We cannot tell whether the cause is the seed, our stand-in for SVHN's test set or another
    [departure](what_was_run.ipynb#departures-and-hindsight).
    """,
    tested=against_svhn["msp"] > 5 and against_svhn["mahalanobis"] < -5,
)
by_seed = four.query("rung == @deep and method == 'mahalanobis'").groupby(pair)["auroc"]
swing = (by_seed.max() - by_seed.min()).max()
remark(
    f"""
    **One training can mislead.** On the quarter-width ResNet-34, another seed moves Mahalanobis by up to
    {swing:.0f} points on one pair.
    """,
    tested=swing > 5,
)

# %% [markdown]
# ## Where do distances win?
#
# The *lead* is the AUROC of the better distance detector (Mahalanobis or POD), less that of the better
# softmax one (MSP or ODIN). These are means, so [the verdict](full_data.ipynb) on whether the winner
# changes also weighs their noise.

# %%
lead = standings.family_gap(by_pair).unstack("ood").reorder_levels(setting)
show_rungs(
    lead.rename(columns=dataset_name).add_prefix("vs "),
    "The lead of distance over softmax",
    "In AUROC points. Above 0, a distance wins.",
    four,
)
won = best.isin(DISTANCE).groupby("regime").sum().reindex(["full"], columns=[deep, PUBLISHED])
ours_won, theirs_won = won.iloc[0]
remark(
    f"""
    **Distances win less often than published.** On the full data they win {theirs_won:.0f} of these pairs in the
    paper, and {ours_won:.0f} on our quarter-width ResNet-34. We [tested one possible
    cause](what_was_run.ipynb#does-the-way-of-shrinking-tinyimagenet-matter), our way of shrinking TinyImageNet.
    """,
    tested=ours_won < theirs_won,
)

# %% [markdown]
# ## How large is each claimed effect?
#
# A claim's [*effect*](verdicts.md#the-rule) is its margin in the mean results. The table ignores noise, so it
# gives no verdict: [the front page](index.ipynb#the-papers-other-claims) has those.

# %%
in_the_paper = printed.merge(published("accuracy"), how="left")
effects = pd.DataFrame(
    {
        rung: {claim.statement: claim.effect(own) for claim in claims.OF_PRINTED_ROWS}
        for rung, own in [*trained_here.groupby("rung", sort=False), (PUBLISHED, in_the_paper)]
    }
)

# %%
show_table(
    effects.rename_axis("Claim"),
    "The claimed effects on each rung",
    "In points. A claim needs an effect above 0, or for accuracy above −1. A dash marks missing rows.",
    csv=pd.concat([trained_here, in_the_paper]),
)

# %% [markdown]
# ## The later detectors, and a fresh test of ours
#
# We designed [Combined](beyond_choice.ipynb#avoiding-the-choice) on one CIFAR-10 training each of the quarter-width
# ResNet-10 and a pretrained ResNet-18, so every other rung is new to it. A detector's *regret* is the AUROC points by which it trails the best of the paper's four.

# %% tags=["show-input"]
cases = later.pivot_table("auroc", ["rung", *pair], "method", sort=False)
regret = cases.rsub(cases[list(TABLE_1)].max(axis=1), axis=0)
worst = regret.groupby("rung", sort=False).max().T
fresh = worst.drop(columns=small, errors="ignore").max(axis=1).sort_values()

# %%
show_table(
    tables.readable(worst.loc[fresh.index].rename_axis("method")),
    "Worst regret against the paper's four, on each rung",
    "Over the rung's pairs, from means over all of its seeds. A single training can do worse.",
    csv=later,
)
on_large = worst.reindex(columns=[large])[large].sort_values()
safer = on_large.index[on_large < on_large["combined"]]
remark(
    f"""
    **Combined misses our goal of staying within five points.** Its worst regret on the new rungs is
    {fresh["combined"]:.1f}. On the full-width ResNet-34 it is {on_large["combined"]:.1f}, and {named(safer)} are safer.
    """,
    tested=on_large["combined"] > 5 and len(safer) > 1,
)
