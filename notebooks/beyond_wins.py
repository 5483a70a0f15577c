# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Which wins are real?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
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
from oodpaper.report import standings, style, tables, uncertainty
from oodpaper.report.names import REGIMES, detector_name, match_name, regime_name
from oodpaper.report.prose import counted, listing, literal, named, share
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_1, TABLE_2
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# ## How a comparison is decided
#
# {cite:t}`tajwar2021` give a pair to whichever detector has the higher mean AUROC, however small
# the lead. But the lead would change with other test images, and again with a network trained from
# another seed. A *comparison* is two detectors on one pair in one regime. Both read the same
# network and the same images, so we take their difference first, and then ask how it varies.
#
# **New test images.** The AUROC is a mean of one term per test image {cite:p}`delong1988`. We keep
# those terms, summed over 20 fixed parts of the images. The spread of a difference over the parts
# gives $v_\text{images}$, the variance of its mean.
#
# **Retraining.** The spread of the difference over $S$ seeds gives $v_\text{seeds}$. Seeds are few,
# so each variance gets its own quantile of Student's $t$, and the interval's half-width is
#
# $$\sqrt{t_{S-1}^2\,v_\text{seeds} + t_{19}^2\,v_\text{images}}.$$
#
# Noise that is in both variances is counted once. The test of new images alone leaves out the first
# term. The test of retraining has both terms, and needs at least two seeds.
#
# **Many comparisons.** Among dozens of comparisons, some would pass by luck. All those of one
# regime are corrected together, by default to limit the share of false wins
# {cite:p}`benjamini1995`. A comparison that passes is *decided*. The rest are *undecided*, which does
# not mean that the two detectors are equal.

# %% tags=["experiment"]
rule = uncertainty.Rule(alpha, correction)
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(beyond.wins, "untuned_folds")
# Asked for alone, a regime brings all the seeds that it has.
untuned = {regime: ask(beyond.wins, "untuned_folds", regime=regime) for regime in REGIMES}
tuned = {regime: ask(beyond.wins, regime=regime) for regime in REGIMES}
show_source(beyond.wins)


# %% tags=["show-input"]
def compare(by_regime, methods, rule=rule):
    """`images` and `seeds` are 1 where the first wins, -1 where it loses, 0 where undecided."""
    parts = []
    for evidence in by_regime.values():
        rows = standings.best_settings(evidence.rows)
        rows = pd.concat(standings.of_methods(rows, [method]) for method in methods)
        parts.append(uncertainty.comparisons(rows, rule).assign(source=evidence.label))
    return pd.concat(parts, ignore_index=True)


def retrained(compared):
    """The comparisons that have several seeds."""
    return compared.dropna(subset="seeds_margin")


compared = compare(untuned, TABLE_1)
repeated = retrained(compared)
decided = {"images": (compared["images"] != 0).sum(), "seeds": (repeated["seeds"] != 0).sum()}


# %% tags=["answer"]
def extent(by_regime):
    full, low = (evidence.extent for evidence in by_regime.values())
    return f"the {full}" if full == low else f"the {full}, on the full data; the {low}, on low data"


if repeated.empty:
    second_test = "Each network was trained once, so we cannot tell which would outlast retraining."
else:
    regimes = repeated["regime"].unique()
    where = f"On {regime_name(regimes[0]).lower()}, where we have several trainings, "
    second_test = (
        f"{where if len(regimes) == 1 else 'Retraining is the harder test: '}"
        f"{share(decided['seeds'], len(repeated), 'win')} ({decided['seeds'] / len(repeated):.0%}) "
        "can be shown to hold if the network is trained again."
    )
networks = listing(f"o{literal(label[1:])}" for label in compared["source"].unique())
answer(
    f"""
    The paper counts a win whenever one detector beats another on a pair of datasets, however narrowly.
    On {networks}, {share(decided["images"], len(compared), "win")}
    ({decided["images"] / len(compared):.0%}) are wide enough to hold on new test images. {second_test}
    """,
    ours if extent(untuned) == f"the {ours.extent}" else extent(untuned),
)
kinds = {
    2: ("Left wins, even if retrained", "#0072B2"),
    1: ("Left wins on new images", style.tint("#0072B2", 0.4)),
    -2: ("Right wins, even if retrained", "#D55E00"),
    -1: ("Right wins on new images", style.tint("#D55E00", 0.4)),
    0: ("Undecided", "#e4e4e4"),
}
kind, order = (
    (2 * compared["seeds"]).where(compared["seeds"] != 0, compared["images"]),
    [2, 1, 0, -1, -2],
)
figure, axes = style.subplots(2, height=5.1, sharex=True)
for axis, (regime, evidence) in zip(axes, untuned.items(), strict=True):
    match_ups = list(standings.in_regime(compared, regime).groupby(["first", "second"], sort=False))
    for y, (_, own) in enumerate(match_ups):
        counts = [(kind[own.index] == k).sum() for k in order]
        style.stacked_bar(axis, -y, counts, [kinds[k][1] for k in order])
    for side, frame in enumerate([axis, axis.secondary_yaxis("right")]):
        frame.set_yticks(-np.arange(6), [detector_name(sides[side]) for sides, _ in match_ups])
    title = f"{evidence.label}, {regime_name(regime).lower()}, {counted(evidence.seeds, 'seed')}"
    axis.set(title=title, xlim=(0, len(own)), xticks=[])
    axis.grid(False)
style.legend(figure, {label: style.swatch(shade) for label, shade in kinds.values()}, columns=3)
show_figure(
    figure,
    "The wins of Table 1, with their uncertainty",
    f"""
    Each bar sets two detectors against each other, and counts the pairs. A pale win would outlast new
    test images, and a dark one retraining too.
    {"A panel with one seed can have no dark win." * (len(repeated) < len(compared))} {rule}.
    """,
    csv=compared,
)

# %% [markdown]
# ## The win counts again


# %% tags=["show-input"]
def show_counts(compared, title, caption):
    def cell(verdicts):
        outcomes = {"wins": 1, "undecided": 0, "losses": -1}
        counts = {name: (verdicts == value).sum() for name, value in outcomes.items()}
        return tables.Cell("–".join(map(str, counts.values())), counts)

    lines = compared.assign(Detectors=list(map(match_name, compared["first"], compared["second"])))
    keys = ["regime", "source", "Detectors"]
    table = lines.groupby(keys, sort=False)["images"].agg(cell).to_frame("New test images")
    table["Retraining too"] = retrained(lines).groupby(keys)["seeds"].agg(cell)
    show_table(tables.readable(table), title, caption, csv=compared)


beside = [
    uncertainty.comparisons(
        standings.complete_seeds(standings.of_methods(rows, TABLE_1)), rule
    ).assign(source=label)
    for evidence in untuned.values()
    for label, rows in evidence.beside().items()
]

# %%
show_counts(
    pd.concat([compared, *beside]),
    "Table 1 as wins, undecided pairs and losses",
    """
    The first detector's record against the second, under each test; compare [Table 1](#table-1).
    The test of retraining is not run where there is one seed.
    """,
)
each_way = uncertainty.reversed_match_ups(compared, "images")
say(
    f"""
    Four detectors make {len(each_way)} *match-ups* of two. A match-up *goes both ways* if each detector has a
    decided win over the other, on different pairs or in different regimes. On {networks},
    {share(each_way.sum(), len(each_way), "match-up")} go both ways under the test of new images.
    """
)
if not repeated.empty:
    strict = retrained(compare(untuned, TABLE_1, replace(rule, correction="holm")))
    lasting = uncertainty.reversed_match_ups(repeated, "seeds").sum()
    say(
        f"""
        Under the test of retraining, {lasting or "none"} {"does" if lasting < 2 else "do"}. Holm's correction, which
        limits the chance of even one false win, lets {share((strict["seeds"] != 0).sum(), len(strict), "win")}
        pass that test.
        """
    )

# %% [markdown]
# These counts test each win alone. [The verdict on the paper's claim](full_data.ipynb#counting-wins) takes
# all pairs together.

# %%
show_counts(
    compare(tuned, TABLE_2),
    "Table 2 as wins, undecided pairs and losses",
    f"""
    The same for [Table 2](#table-2). The tuned settings were chosen on these very images, which no
    interval here allows for; [the next chapter](beyond_tuning.ipynb) does. Rows: {extent(tuned)}.
    """,
)
if added := [name for name in ours.results.profile.detectors if name in set(ours.rows["method"])]:
    show_counts(
        compare(untuned, [*TABLE_1, *added]).query("second in @added"),
        "Your own detectors as wins, undecided pairs and losses",
        f"The same, with the correction made over all match-ups, old and new. {ours.stamp}",
    )

# %% [markdown]
# ## Ranks and regret
#
# A count of wins treats a lead of 0.1 like one of 20. Someone who must pick one detector cares
# about its *regret*: the AUROC points by which it trails the best detector of a *case*, which is
# one pair in one regime.

# %% tags=["show-input"]
four = standings.of_methods(ours.rows, TABLE_1)
figure, axes = style.subplots(1, 2, height=2.2, sharey=True)
for axis, (regime, part) in zip(axes, four.groupby("regime", sort=False), strict=True):
    for method, (rank, low, high) in uncertainty.mean_ranks(part)[::-1].iterrows():
        interval = [[rank - low], [high - rank]]
        axis.errorbar(rank, detector_name(method), xerr=interval, **style.point_style(method))
    axis.set(title=regime_name(regime), xlabel="Mean rank (1 is best)", xticks=[1, 2, 3, 4])

regret = standings.regrets(four)
printed = standings.regrets(standings.of_methods(published("results"), TABLE_1))
printed_worst = printed[printed.index.isin(regret.index)].max().dropna()

# %%
show_figure(
    figure,
    "Mean ranks",
    f"""
    Each detector's mean rank over these pairs, with a 95% interval over
    {"seeds and test images" if ours.seeds > 1 else "test images"}. Noise pulls every rank towards the middle,
    so an interval is lopsided, and is widened where it would miss its estimate. {ours.stamp}
    """,
    csv=four,
)
show_table(
    tables.regret_table(four),
    "Regret of the paper's detectors",
    f"Over {counted(len(regret), 'case')}, from the lowest worst regret to the highest. {ours.stamp}",
    csv=four,
)
if not printed_worst.empty:
    say(
        f"""
        In the published tables, on the same cases, {named(printed_worst.idxmin())} has the lowest worst
        regret: {printed_worst.min():.1f} points.
        """
    )

# %% [markdown]
# ## What a few seeds can show
#
# A few seeds can show a lead that is several times its own spread. They cannot show that a small
# lead is real, nor that it is absent: a 95% interval is 12.7 standard errors to each side with two
# seeds, 4.3 with three and 2.3 with ten. Seeds also vary only the initial weights, the order of the
# batches and the augmentation. The low regime's images are the same for all of them.

# %%
if not repeated.empty:
    needed = repeated[["images_margin", "seeds_margin"]].median()
    say(
        f"""
        Before the correction, the median comparison with several seeds needs a lead of
        {needed["images_margin"]:.1f} points to outlast new test images, and of {needed["seeds_margin"]:.1f} to
        outlast retraining too.
        """
    )
    several = pd.concat(untuned[regime].rows for regime in regimes)
    show_table(
        tables.metric_table(
            {ours.label: standings.of_methods(several, TABLE_1)}, lines=["regime", "id", "ood"]
        ),
        "AUROC from seed to seed",
        f"""
        In percent, as the mean ± the standard deviation over seeds, on {networks}. The best of a line is bold.
        """,
        csv=several,
    )

# %% [markdown]
# Nor are the pairs independent trials. All pairs with one ID set share a network, its training
# images and its ID test images, so one network that suits a detector hands it several wins.

# %% tags=["show-input"]
rows = pd.concat(evidence.rows for evidence in untuned.values())
auroc = rows.pivot(index=["regime", "id", "ood", "seed"], columns="method", values="auroc")
correlations = []  # over seeds, of one lead on two pairs of one network
for a, b in combinations(TABLE_1, 2):
    for _, leads in (auroc[a] - auroc[b]).groupby(["regime", "id"]):
        matrix = leads.unstack("ood").corr().to_numpy()
        correlations.extend(matrix[np.triu_indices_from(matrix, 1)])
shared_luck = pd.Series(correlations, dtype=float).mean()

# %%
remark(
    f"""
    From seed to seed, a detector's lead on one pair has an average correlation of {shared_luck:.2f} with its
    lead on another pair of the same network. Independent pairs would have about 0.
    """,
    tested=shared_luck > 0.1,
)
