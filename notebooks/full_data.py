# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Full data: does any detector win everywhere?

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
epochs = None  # the length of training; by default the profile's
temperature = 1000.0  # ODIN's T
epsilon = 0.0  # the input step ε of ODIN and Mahalanobis
references = 20  # POD's M, the number of reference images per class

# %% tags=["remove-cell"]
from oodpaper.book import (
    Inquiry,
    check_parameters,
    judge,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import claims, figures, standings, tables
from oodpaper.report.prose import named, share
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_1
from oodpaper.report.tables import OURS, PUBLISHED
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## One protocol for all
#
# Papers on OOD detection differ in their networks, their training and their pairs, so their tables
# cannot be compared. This paper holds all of that fixed. It trains one classifier on each of
# CIFAR-10, CIFAR-100 and SVHN. All four detectors read that same classifier, and none sees an OOD
# image before the test. Each ID set meets every one of seven OOD sets whose classes it does not
# share, which makes 16 pairs. [The setup](setup.ipynb) has the details.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, epochs=epochs)
settings = {"temperature": temperature, "epsilon": epsilon, "references": references}
ours = ask(paper.untuned, regime="full", **settings)
printed = standings.of_methods(published("results"), TABLE_1)
printed_full = standings.in_regime(printed, "full")
show_source(paper.untuned, paper.untuned_detectors)

# %% [markdown]
# ## The pair, or the detector?
#
# We count each detector's first places. We also ask what moves the [AUROC](problem.ipynb#two-metrics)
# more: another detector on the same pair, or another pair for the same detector.

# %% tags=["show-input"]
firsts, printed_firsts = map(standings.first_places, (ours.rows, printed_full))
auroc, printed_auroc = map(standings.means, (ours.rows, printed_full))


def ranges(table):
    """A table has a line per pair, and a column per detector."""
    return {
        "between detectors": (table.max(axis=1) - table.min(axis=1)).mean(),
        "between pairs": (table.max() - table.min()).mean(),
    }


gaps, printed_gaps = ranges(auroc), ranges(printed_auroc)
shortfall = auroc.rsub(auroc.max(axis=1), axis=0).max()
below_chance = (auroc < 50).sum()

# %% tags=["answer"]
judge(
    claims.NO_BEST,
    ours,
    paper=f"""{named(printed_firsts.index[0])} comes first most often, but on only
    {printed_firsts.iloc[0]} of the {len(printed_auroc)} pairs.""",
    ours=f"""The most successful of four detectors, {named(firsts.index[0])}, is the best on
    {share(firsts.iloc[0], len(auroc), "pair")} of datasets. The steadiest, {named(shortfall.idxmin())}, trails the best by
    {shortfall.min():.0f} points out of 100 (AUROC) on its worst pair.""",
    box="answer",
)
show_figure(
    figures.dots({PUBLISHED: printed_full, ours.label: ours.rows}),
    "AUROC on the full data",
    f"""
    Each line is a pair and each mark a detector, so the rightmost mark wins. Chance is at 50. Ours
    is {ours.spread}. [Table 8](#table-8) has the figures. {ours.stamp}
    """,
    csv=tables.tidy_sources({PUBLISHED: printed_full, OURS: ours.rows}),
)

# %%
say(
    f"""
    In the paper the pair matters far more. A pair's best and worst detectors are
    {printed_gaps["between detectors"]:.1f} points apart on average, and a detector's easiest and
    hardest pairs {printed_gaps["between pairs"]:.1f}.
    """
)
say(
    f"""
    On our networks too the pair matters far more than the detector:
    {gaps["between pairs"]:.1f} points against {gaps["between detectors"]:.1f}.
    """,
    when=gaps["between pairs"] > 2 * gaps["between detectors"],
    figures=gaps,
)
say(
    """
    Here no detector is below chance on any pair. On a smaller network one can be:
    [Does scale explain it?](beyond_scale.ipynb) compares them.
    """,
    when=below_chance.sum() == 0,
    figures=below_chance.add_suffix(" below chance"),
)

# %% [markdown]
# ## Counting wins
#
# For each two detectors, the paper counts the pairs on which one [beats](problem.ipynb#wins) the
# other. If a detector were simply better than another, its count would be all of the pairs.

# %% tags=["show-input"]
both = ask(paper.untuned, **settings)  # Table 1 has the low regime too
wins = standings.count_wins(both.rows)
added = paper.own_detectors(both.results.profile)  # by a reader's own profile
table_1 = ask(paper.own_study, "untuned", "own", **settings).rows if added else both.rows

# %%
judge(
    claims.NO_SWEEP,
    both,
    paper=f"No side wins more than {standings.count_wins(printed)['wins'].max()} of the 16 pairs.",
    ours=f"No side wins more than {wins['wins'].max()} of the {wins['pairs'].max()} pairs.",
)
show_table(
    tables.win_table(
        {PUBLISHED: published("wins").query("table == '1'"), OURS: table_1}, [*TABLE_1, *added]
    ),
    "Table 1",
    f"""
    The pairs on which the line's detector beats the column's, with no tuning on OOD images. The
    side that leads is in bold. The published counts are as printed; the
    [audit](errata.ipynb#the-win-counts) recounts them. Ours count the means over seeds; with
    several, the range of the single seeds' counts stands below. {both.stamp}
    """,
    csv=tables.tidy_sources({PUBLISHED: printed, OURS: table_1}),
)

# %% [markdown]
# A win by 0.1 points counts here as much as one by 20. [Which wins are real?](beyond_wins.ipynb)
# adds the uncertainty. The table's lower half is the subject of the [next section](low_data.ipynb).
