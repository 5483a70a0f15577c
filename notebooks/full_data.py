# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Full data: does any detector win everywhere?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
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
    remark,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import claims, figures, standings, tables
from oodpaper.report.prose import counted, listing, named
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_1
from oodpaper.report.tables import PUBLISHED
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## One protocol for all
#
# Papers on out-of-distribution (OOD) detection differ in their networks, their training and their
# datasets, so their tables cannot be compared. Tajwar et al. hold all of that fixed. They train one
# classifier on each of three in-distribution (ID) datasets: CIFAR-10, CIFAR-100 and SVHN. *Full
# data* means that the classifier learns from the whole training set.
#
# All [four detectors](methods.ipynb) read that same classifier, and none sees an OOD image before
# the test. There are seven OOD sets. Each ID set is tested against those that share none of its
# classes, which makes 16 *pairs*. [The setup](setup.ipynb) has the details.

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
# A first place says little if the pair decides most of the score. So we also ask what moves the
# [AUROC](problem.ipynb#two-metrics) more: another detector on the same pair, or another pair for
# the same detector.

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
favourite = firsts.index[0]  # it has the most first places
worst_pair = (auroc.max(axis=1) - auroc[favourite]).idxmax()
by_seed = ours.rows.pivot_table("auroc", [*auroc.index.names, "seed"], "method").loc[worst_pair]
shortfall = by_seed[auroc.loc[worst_pair].idxmax()] - by_seed[favourite]

# %% tags=["answer"]
places = [f"{named(favourite)} on {counted(firsts[favourite], 'pair')}"]
places += [f"{named(method)} on {count or 'none'}" for method, count in firsts.iloc[1:].items()]
each = [f"{points:z.1f}".replace("-", "−") for points in shortfall]
judge(
    claims.NO_BEST,
    ours,
    paper=f"""Of four detectors, {named(printed_firsts.index[0])} comes first most often, but on only
    {printed_firsts.iloc[0]} of the {len(printed_auroc)} pairs of datasets.""",
    ours=f"""We tested four detectors on {counted(len(auroc), "pair")} of datasets, where a pair is
    one set of images to train on and another to flag as unfamiliar. The winner was
    {listing(places)}. At its worst, {named(favourite)} fell {shortfall.mean():.1f} points behind the winner,
    on a scale where guessing scores 50 and a perfect detector 100."""
    + f" That gap was {listing(each)} points in the separate trainings."
    * (shortfall.nunique() > 1),
    box="answer",
)
sources = {PUBLISHED: printed_full, ours.label: ours.rows}
show_figure(
    figures.dots(sources),
    "AUROC on the full data",
    f"""
    Each line is a pair of datasets and each mark a detector, so the rightmost mark wins. AUROC is
    the score on which guessing gets 50. Each of our marks is {ours.spread}. [Table 8](#table-8) has
    the figures. {ours.stamp}
    """,
    csv=tables.tidy_sources(sources),
)

# %%
say(
    f"""
    In the paper the pair matters far more. On average, a detector's easiest and hardest pairs are
    {printed_gaps["between pairs"]:.1f} points apart, while a pair's best and worst detectors are
    {printed_gaps["between detectors"]:.1f} apart. In our runs the pairs are
    {gaps["between pairs"]:.1f} points apart, and the detectors {gaps["between detectors"]:.1f}.

    Our lowest AUROC, of any detector on any pair, is {auroc.min(axis=None):.1f}. Below 50, a detector
    does worse than guessing.
    """
)
remark(
    f"""
    Our most frequent winner, {named(favourite)}, is not the paper's, which is
    {named(printed_firsts.index[0])}. [Does scale explain it?](beyond_scale.ipynb) asks whether the
    size of the network is the reason.
    """,
    tested=favourite != printed_firsts.index[0],
)

# %% [markdown]
# ## Counting wins
#
# The paper takes the detectors two at a time, and counts the pairs on which one
# [beats](problem.ipynb#wins) the other. A detector that was simply better would win them all.
# Table 1 has these counts for the full data, and for *low data*: a small share of the training set.

# %% tags=["show-input"]
both = ask(paper.untuned, **settings)  # on the full data and on low data
added = paper.own_detectors(both.results.profile)  # by a reader's own profile
table_1 = ask(paper.own_study, "untuned", "own", **settings).rows if added else both.rows
larger = {name: standings.complete_seeds(rows) for name, rows in both.beside().items()}
larger = {name: rows for name, rows in larger.items() if {*TABLE_1} <= {*rows["method"]}}


# %%
def widest(rows):
    most = standings.count_wins(rows).nlargest(1, "wins").iloc[0]
    return f"the most one-sided count is {most['wins']} of {counted(most['pairs'], 'pair')}"


judge(
    claims.NO_SWEEP,
    both,
    paper=f"Between any two detectors, {widest(printed)}.",
    ours=f"On {both.label.replace('Our', 'our', 1)}, {widest(both.rows)}."
    + "".join(
        f" On the full-width network, which we have trained only for part of Table 1, {widest(rows)}."
        for rows in larger.values()
    ),
)
measured = {both.label: table_1} | larger
notes = [
    "We count wins on the mean over seeds; “by seed” is the range of the single seeds' counts."
]
notes = [*notes * (both.seeds > 1), both.stamp] + [
    f"{name} is the paper's own network, with {counted(rows['seed'].nunique(), 'seed')}."
    for name, rows in larger.items()
]
show_table(
    tables.win_table(
        {PUBLISHED: published("wins").query("table == '1'")} | measured, [*TABLE_1, *added]
    ),
    "Table 1",
    f"""
    The pairs on which the line's detector beats the column's, with no tuning on OOD images. The
    side that wins more pairs is in bold. The published counts are as printed; the
    [audit](errata.ipynb#the-win-counts) recounts them. {" ".join(notes)}
    """,
    csv=tables.tidy_sources({PUBLISHED: printed} | measured),
)

# %% [markdown]
# A win by 0.1 points counts here as much as a win by 20. [Which wins are real?](beyond_wins.ipynb)
# asks which of them outlast noise. The [next chapter](low_data.ipynb) turns to low data.
