# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Which wins are real?

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of the training images; by default 0.1
epochs = None  # the length of training; by default the profile's
alpha = 0.05  # the rate of false verdicts that is allowed
correction = "fdr"  # "fdr" limits the share of verdicts that are false, "holm" the chance of any

# %% tags=["remove-cell"]
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from oodpaper.book import (
    Inquiry,
    answer,
    check_parameters,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import standings, style, tables, uncertainty
from oodpaper.report.names import detector_name, match_name, regime_name
from oodpaper.report.prose import counted, named
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_1, TABLE_2
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# ## How a comparison is decided
#
# {cite:t}`tajwar2021` give a pair to whichever detector has the higher mean AUROC, however small
# the lead. But the lead would change with other test images, and again with a network trained from
# another seed. A *comparison* is two detectors on one pair in one regime. They read the same
# network and the same images, so we take their difference first, and only then ask how it varies.
#
# **Images.** The AUROC is a mean of one term per test image {cite:p}`delong1988`. We keep those
# terms, summed over 20 fixed folds of the images. The spread of a difference over the folds gives
# $v_\text{images}$, the variance of its mean.
#
# **Seeds.** Its spread over $S$ networks gives $v_\text{seeds}$. That rests on very few values, so
# each part gets its own quantile of Student's $t$, and the interval's half-width is
#
# $$\sqrt{t_{S-1}^2\,v_\text{seeds} + t_{19}^2\,v_\text{images}}.$$
#
# Noise that is in both parts is counted once. A verdict on *these networks* leaves the seeds' part
# out.
#
# **Many comparisons.** Among dozens of comparisons, some would pass by luck. All those of one
# regime are corrected together, by default for the share of false verdicts
# {cite:p}`benjamini1995`. What passes is a win or a loss. The rest is undecided, which does not
# mean that the two detectors are equal.

# %% tags=["experiment"]
rule = uncertainty.Rule(alpha, correction)
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(beyond.wins, several_seeds=True)
show_source(beyond.wins)

# %% tags=["show-input"]
untuned = standings.of_methods(ours["untuned_folds"], TABLE_1)
rows = standings.best_settings(ours.rows)
tuned = pd.concat([standings.of_methods(rows, [method]) for method in TABLE_2])

# `images` and `seeds` are 1 where the first wins, -1 where it loses, and 0 where it is undecided.
compared = uncertainty.comparisons(untuned, rule)
strict = uncertainty.comparisons(untuned, replace(rule, correction="holm"))
decided = (compared[["images", "seeds"]] != 0).mean()
each_way, each_way_strict = (uncertainty.reversed_match_ups(c, "seeds") for c in (compared, strict))

largest = ask(beyond.wins, "untuned_folds")  # which may have one seed
untuned_largest = standings.of_methods(largest.rows, TABLE_1)
on_largest = uncertainty.comparisons(untuned_largest, rule)
decided_largest = (on_largest["images"] != 0).mean()
both_ways, both_ways_above = (
    uncertainty.reversed_match_ups(c, "images") for c in (on_largest, compared)
)

# Low data is cheaper, so larger networks get their further seeds there first.
retrained = ask(beyond.wins, "untuned_folds", regime="low", several_seeds=True)
untuned_low = standings.of_methods(retrained.rows, TABLE_1)
on_retrained = uncertainty.comparisons(untuned_low, rule)
low_above = compared[compared["regime"] == "low"]
lasting, lasting_above = ((c["seeds"] != 0).mean() for c in (on_retrained, low_above))
lasting_each_way = uncertainty.reversed_match_ups(on_retrained, "seeds")

# %% tags=["answer"]
if largest.network == ours.network:
    answer(
        f"""
        On these networks, most wins ({decided["images"]:.0%}) would outlast new test images. Fewer
        ({decided["seeds"]:.0%}) can be shown to outlast training the network again.
        """,
        ours,
        when=decided["images"] > 0.5 and decided["images"] > decided["seeds"] > 0,
        figures=(100 * decided).add_prefix("% decided over "),
    )
else:
    answer(
        f"""
        On our deep networks, {decided_largest:.0%} of the wins would outlast new test images.
        Retraining is a harder test. On low data, where we have
        {counted(retrained.seeds, "seed")}, only {lasting:.0%} of the wins can be shown to pass it.
        """,
        f"{largest.extent}, with {retrained.seeds} on low data",
        when=retrained.network == largest.network and lasting < decided_largest,
        figures={"% decided over images": 100 * decided_largest},
    )
kinds = {
    2: ("Left wins", "#0072B2"),
    1: ("Left, on these networks", style.tint("#0072B2", 0.4)),
    0: ("Undecided", "#e4e4e4"),
    -1: ("Right, on these networks", style.tint("#D55E00", 0.4)),
    -2: ("Right wins", "#D55E00"),
}
kind = (2 * compared["seeds"]).where(compared["seeds"] != 0, compared["images"])
figure, axes = style.subplots(2, height=5.1, sharex=True)
for axis, (regime, part) in zip(axes, compared.groupby("regime", sort=False), strict=True):
    match_ups = list(part.groupby(["first", "second"], sort=False))
    for y, (_, own) in enumerate(match_ups):
        counts = [(kind[own.index] == k).sum() for k in kinds]
        style.stacked_bar(axis, -y, counts, [shade for _, shade in kinds.values()])
    for side, frame in enumerate([axis, axis.secondary_yaxis("right")]):
        frame.set_yticks(-np.arange(6), [detector_name(sides[side]) for sides, _ in match_ups])
    axis.set(title=regime_name(regime), xlim=(0, len(own)), xticks=[])
    axis.grid(False)
style.legend(figure, {label: style.swatch(shade) for label, shade in kinds.values()}, columns=3)
show_figure(
    figure,
    "The wins of Table 1, with their uncertainty",
    f"""
    Each bar sets two detectors against each other, and counts the pairs by their verdict. A dark win
    would outlast new test images and new training seeds; a pale one is shown for these networks
    only. {"With one seed, no win can be dark." * (ours.seeds == 1)} {rule}. {ours.stamp}
    """,
    csv=untuned,
)

# %%
say(
    f"""
    On the networks with {counted(ours.seeds, "seed")}, only MSP and ODIN each have a lasting win over the
    other. Under Holm's stricter correction, which limits the chance of even one false verdict, no
    two detectors do, and {(strict["seeds"] != 0).mean():.0%} of the wins last.
    """,
    when=list(each_way.index[each_way]) == [("msp", "odin")] and not each_way_strict.any(),
    figures={"two detectors with a lasting win each way": each_way.sum()},
)

# %% [markdown]
# ## The win counts again


# %% tags=["show-input"]
def verdict_table(compared, seeds=ours.seeds):
    def cell(verdicts):
        counts = {
            name: (verdicts == v).sum()
            for name, v in {"wins": 1, "undecided": 0, "losses": -1}.items()
        }
        return tables.Cell("–".join(map(str, counts.values())), counts)

    levels = {"images": "These networks"} | ({"seeds": "Any networks"} if seeds > 1 else {})
    compared = compared.assign(
        Detectors=list(map(match_name, compared["first"], compared["second"]))
    )
    table = compared.groupby(["regime", "Detectors"], sort=False)[list(levels)].agg(cell)
    return tables.readable(table.sort_index(level=0, sort_remaining=False).rename(columns=levels))


# %%
show_table(
    verdict_table(compared),
    "Table 1 as wins, undecided pairs and losses",
    f"The first detector's record against the second; compare [Table 1](#table-1). {ours.stamp}",
    csv=compared,
)
compared_tuned = uncertainty.comparisons(tuned, rule)
show_table(
    verdict_table(compared_tuned),
    "Table 2 as wins, undecided pairs and losses",
    f"""
    The same for [Table 2](#table-2). Its settings were chosen on these very images, which no
    interval here allows for; [the next chapter](beyond_tuning.ipynb) does. {ours.stamp}
    """,
    csv=compared_tuned,
)
if added := list(ours.results.profile.detectors):  # by a reader's own profile
    with_own = uncertainty.comparisons(ours["untuned_folds"], rule).query("second in @added")
    show_table(
        verdict_table(with_own),
        "Your own detectors as wins, undecided pairs and losses",
        f"The same, with the correction made over all match-ups, old and new. {ours.stamp}",
        csv=with_own,
    )

# %% [markdown]
# ## On larger networks
#
# The verdicts above need several seeds. The largest networks that have run in both regimes may have only
# one, and can then show only which wins would outlast new test images.

# %%
if largest.network == ours.network:
    say("Here they are the same networks.")
else:
    say(
        f"""
        The paper's inconsistency is wider on these:
        in all {len(both_ways)} match-ups of two detectors, each side has such a win over the other.
        On the smaller networks, that is so in {both_ways_above.sum()}.
        """,
        when=both_ways.all() and not both_ways_above.all(),
        figures={"match-ups with a win each way": both_ways.sum(), "above": both_ways_above.sum()},
    )
    show_table(
        verdict_table(on_largest, largest.seeds),
        "Table 1 as wins, undecided pairs and losses, on larger networks",
        f"Laid out as above. {largest.stamp}",
        csv=on_largest,
    )

# %%
if retrained.seeds > 1 and retrained.network == largest.network != ours.network:
    say(
        f"""
        On low data, these networks have {counted(retrained.seeds, "seed")}, and {lasting:.0%} of the wins
        can be shown to outlast retraining, against {lasting_above:.0%} on the smaller networks. No two detectors
        each have such a win over the other. These are counts of single wins. [The verdict on the paper's claim](full_data.ipynb#counting-wins) takes all pairs together.
        """,
        when=not lasting_each_way.any(),
        figures={"% decided over seeds": 100 * lasting},
    )
    show_table(
        verdict_table(on_retrained, retrained.seeds),
        "Wins that outlast retraining, on larger networks",
        f"Laid out as above, for low data. {retrained.stamp}",
        csv=on_retrained,
    )
    show_table(
        tables.metric_table({retrained.label: untuned_low}),
        "AUROC on low data from seed to seed, on larger networks",
        f"In percent, as {retrained.spread}. The best of a line is bold. {retrained.stamp}",
        csv=untuned_low,
    )

# %% [markdown]
# ## Ranks and regret
#
# A count of wins treats a lead of 0.1 like one of 20. Someone who must pick one detector cares
# about its *regret*: the AUROC points by which it trails the best detector of a *case*, which is
# one pair in one regime.

# %% tags=["show-input"]
figure, axes = style.subplots(1, 2, height=2.2, sharey=True)
for axis, (regime, part) in zip(axes, untuned_largest.groupby("regime", sort=False), strict=True):
    for method, (rank, low, high) in uncertainty.mean_ranks(part)[::-1].iterrows():
        interval = [[rank - low], [high - rank]]
        axis.errorbar(rank, detector_name(method), xerr=interval, **style.point_style(method))
    axis.set(title=regime_name(regime), xlabel="Mean rank (1 is best)", xticks=[1, 2, 3, 4])

regret = standings.regrets(untuned_largest)
printed = standings.regrets(standings.of_methods(published("results"), TABLE_1))
printed_worst = printed[printed.index.isin(regret.index)].max().dropna()

# %%
show_figure(
    figure,
    "Mean ranks",
    f"""
    Each detector's mean rank over the pairs, with a 95% interval over
    {"seeds and images" if largest.seeds > 1 else "images"}. All pairs of one network are redrawn
    together. Noise pulls every rank towards the middle, so an interval is lopsided, and is widened
    where it would miss its estimate. It speaks of these pairs, not of others. {largest.stamp}
    """,
)
show_table(
    tables.regret_table(untuned_largest),
    "Regret of the paper's detectors",
    f"Over {counted(len(regret), 'case')}, from the lowest worst regret to the highest. {largest.stamp}",
    csv=untuned_largest,
)
if not printed_worst.empty:
    say(
        f"""
        In the published tables, on the same cases, the lowest worst regret is
        {printed_worst.min():.1f} points, that of {named(printed_worst.idxmin())}.
        """
    )

# %% [markdown]
# ## What a few seeds can show
#
# A few seeds can show a lead that is several times its own spread. They cannot show that a small
# lead is real, nor that it is absent: a 95% interval is 4.3 standard errors to each side with three
# seeds, and 12.7 with two. Seeds also vary only the initial weights, the order of the batches and
# the augmentation. The low regime's images are the same for all of them.

# %% tags=["show-input"]
needed = compared[["images_margin", "seeds_margin"]].median()
with_ten, now = (stats.t.isf(alpha / 2, n - 1) / n**0.5 for n in (10, ours.seeds))

# %%
say(
    f"""
    On the networks with {counted(ours.seeds, "seed")}, the typical comparison needs a lead of {needed["images_margin"]:.1f} points to outlast new test
    images, and of {needed["seeds_margin"]:.1f} to outlast retraining too. Ten seeds would shrink
    the seeds' part of the interval to about {with_ten / now:.0%} of its width.
    """,
    when=1 < ours.seeds < 10,
    figures={"seeds": ours.seeds, "lead that outlasts new images": needed["images_margin"]},
)

# %% [markdown]
# Nor are the pairs independent trials. All pairs with one ID set share a network, its training
# images and its ID test images, so one network that suits a detector hands it several wins.

# %% tags=["show-input"]
auroc = untuned.pivot(index=["regime", "id", "ood", "seed"], columns="method", values="auroc")
correlations = []  # over seeds, of one lead on two pairs of one network
for a, b in combinations(TABLE_1, 2):
    for _, leads in (auroc[a] - auroc[b]).groupby(["regime", "id"]):
        matrix = leads.unstack("ood").corr().to_numpy()
        correlations.extend(matrix[np.triu_indices_from(matrix, 1)])
shared_luck = pd.Series(correlations).mean()

# %%
say(
    f"""
    From seed to seed, a lead on one pair of a network has a correlation of {shared_luck:.2f} with the
    same lead on another. Independent pairs would have about 0. So a clean sweep of our pairs is closer to {counted(untuned["id"].nunique(), "coin toss", "coin tosses")} than to
    {len(regret) // 2}.
    """,
    when=shared_luck > 0.5,
    figures={"correlation (%)": 100 * shared_luck},
)
