# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Tuning with OOD samples: does it settle the order?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's
temperatures = None  # ODIN's values of T, such as [1,1000]; by default Table 4's
epsilons = None  # the input steps ε, such as [0,0.01]; by default Table 4's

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
from oodpaper.report.prose import counted
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_2
from oodpaper.report.tables import PUBLISHED
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## Letting two detectors look
#
# So far no detector has seen an out-of-distribution (OOD) image before its test. But ODIN and
# Mahalanobis have settings that were meant to be chosen on some, and sometimes a few are at hand. To
# *tune* the two, the paper tries every setting of [Table 4](#table-4) on each pair of datasets, and
# keeps the one with the highest [AUROC](problem.ipynb#two-metrics). MSP and POD stay as they were.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.tuning, temperatures=temperatures, epsilons=epsilons)
rows = standings.best_settings(ours.rows)  # for each pair and regime, by the mean AUROC over seeds
printed = published("results")
show_source(paper.tuning, paper.tuning_grids)

# %% tags=["show-input"]
sources = {PUBLISHED: printed, ours.label: rows}
untuned = {"odin_tuned": "odin", "mahalanobis_tuned": "mahalanobis"}
rival = {"odin_tuned": "mahalanobis_tuned"}
gains = {name: standings.gains_over_baselines(r, untuned) for name, r in sources.items()}
leads = {name: standings.gains_over_baselines(r, rival) for name, r in sources.items()}

printed_gain, gain = (each.groupby("baseline")["gain"].mean() for each in gains.values())
printed_odin, odin = (
    standings.count_wins(r, list(untuned)).xs("odin_tuned", level="method").droplevel("opponent")
    for r in sources.values()
)

# %% tags=["answer"]
judge(
    claims.TUNED_ORDER,
    ours,
    paper=f"""Tuned ODIN beats tuned Mahalanobis on {printed_odin["wins"]["full"]} of the 16 pairs of
    datasets with the full training set, and on {printed_odin["wins"]["low"]} with 10% of it
    ([our recount](errata.ipynb#the-win-counts)).""",
    ours=f"""We gave ODIN and Mahalanobis their best settings for each of
    {counted(odin["pairs"].max(), "pair")} of datasets. ODIN then beats Mahalanobis on
    {odin["wins"]["full"]} of them with the full training set, and on {odin["wins"]["low"]} with
    {100 * ours.results.profile.fraction:g}% of it.""",
    box="answer",
)
show_figure(
    figures.dots(leads, "gain", "ODIN's lead (AUROC points)"),
    "Tuned ODIN against tuned Mahalanobis",
    f"""
    ODIN wins to the right of zero, and Mahalanobis to the left. Where a line's two marks lie on
    opposite sides, the amount of training data changes the winner. Each of our marks is
    {ours.spread}. {ours.stamp}
    """,
    csv=standings.of_methods(tables.tidy_sources(sources), list(untuned)),
)

# %% [markdown]
# ## What does tuning add?

# %%
say(
    f"""
    On average over the pairs and both amounts of data, the paper's tuning adds
    {printed_gain["odin"]:.1f} AUROC points to ODIN, and {printed_gain["mahalanobis"]:.1f} to
    Mahalanobis. In our runs ODIN gains {gain["odin"]:z.1f} points, and Mahalanobis
    {gain["mahalanobis"]:z.1f}.
    """
)
show_figure(
    figures.dots(gains, "gain", "AUROC points gained"),
    "What tuning adds",
    f"""
    The best setting's AUROC, less that of the untuned detector. Each of our marks is {ours.spread}.
    {ours.stamp}
    """,
    csv=standings.of_methods(tables.tidy_sources(sources), [*untuned, *untuned.values()]),
)

# %% [markdown]
# These gains are optimistic. Each setting is chosen on the very test images that are then reported,
# as if one knew beforehand which OOD images would come. And a detector that starts out worse than
# guessing gains even from a setting that turns its scores into noise. [What is tuning worth,
# honestly?](beyond_tuning.ipynb) tunes on a few held-out images instead, and on the wrong OOD set.
#
# ## Counting wins again

# %%
grids = paper.own_grids(ours.results.profile)  # of a reader's own profile
added = [f"{m}_tuned" if f"{m}_tuned" in grids else m for m in ours.results.profile.detectors]
show_table(
    tables.win_table(
        {PUBLISHED: published("wins").query("table == '2'"), ours.label: rows}, [*TABLE_2, *added]
    ),
    "Table 2",
    f"""
    The pairs on which the line's detector beats the column's, with ODIN and Mahalanobis tuned on
    each pair's test images. It is laid out as [Table 1](#table-1). The published counts are as printed; the
    [audit](errata.ipynb#the-win-counts) recounts them. {ours.stamp}
    """,
    csv=tables.tidy_sources(sources),
)

# %% [markdown]
# Tuned ODIN's lead over MSP is built in. With a temperature of $T = 1$ and an input step of
# $\varepsilon = 0$, ODIN *is* MSP. So as long as tuning tries that setting, ODIN cannot end with the
# lower AUROC. The authors' code [skips that setting](errata.ipynb#the-code-and-the-text), which lets
# MSP win some published pairs.
#
# The paper finds the order of the detectors steadier with tuning than without, and takes that as a
# reason to study narrower problems. [Figures 4 and 5](full_vs_low.ipynb) show the order without
# tuning and with it. [The appendix on hyper-parameters](hyperparameters.ipynb) shows which settings
# win, and whether they carry over.
