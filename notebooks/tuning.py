# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Tuning with OOD samples

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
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
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_2
from oodpaper.report.tables import OURS, PUBLISHED
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## Letting two detectors look
#
# So far no detector has seen an OOD image. But ODIN and Mahalanobis were designed to be tuned on
# some, and sometimes a few are at hand. The paper therefore tries every setting of [Table
# 4](#table-4) on each pair, and keeps the best. MSP and POD stay as they were.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.tuning, temperatures=temperatures, epsilons=epsilons)
rows = standings.best_settings(ours.rows)  # for each pair and regime, by the mean AUROC over seeds
printed = published("results")
show_source(paper.tuning, paper.tuning_grids)

# %% tags=["show-input"]
untuned = {"odin_tuned": "odin", "mahalanobis_tuned": "mahalanobis"}
gains, printed_gains = (standings.gains_over_baselines(r, untuned) for r in (rows, printed))
gain, printed_gain = (g.groupby("baseline")["gain"].mean() for g in (gains, printed_gains))

odin, printed_odin = (
    standings.count_wins(r, list(untuned)).xs("odin_tuned", level="method").droplevel("opponent")
    for r in (rows, printed)
)

# %% tags=["answer"]
judge(
    claims.TUNED_ORDER,
    ours,
    paper=f"""Tuned ODIN beats tuned Mahalanobis on {printed_odin["wins"]["full"]} pairs with the
    full data, and on {printed_odin["wins"]["low"]} with low data
    ([our recount](errata.ipynb#the-win-counts)).""",
    ours=f"""Tuned ODIN beats tuned Mahalanobis on {odin["wins"]["full"]} of the {odin["pairs"].max()} pairs with
    the full data, and on {odin["wins"]["low"]} with low data.""",
    box="answer",
)
show_figure(
    figures.dots({PUBLISHED: printed_gains, ours.label: gains}, "gain", "AUROC points gained"),
    "What tuning adds",
    f"The best setting's AUROC, less that of the untuned detector. Ours is {ours.spread}. {ours.stamp}",
)

# %%
say(
    f"""
    In the paper, tuning adds {printed_gain["odin"]:.1f} points to ODIN on average, and
    {printed_gain["mahalanobis"]:.1f} to Mahalanobis. In our runs it adds {gain["odin"]:.1f} and
    {gain["mahalanobis"]:.1f}.
    """,
    when=gain.min() >= 0,
    figures=gain,
)

# %% [markdown]
# These gains are a ceiling. The setting is chosen on the very test images that are then reported,
# as if one knew beforehand which OOD images would come. And a detector that starts below chance
# gains even from a step that turns its scores into noise. [What is tuning worth,
# honestly?](beyond_tuning.ipynb) tunes on a few held-out images instead, and on the wrong OOD set.
#
# ## Counting wins again

# %%
grids = paper.own_grids(ours.results.profile)  # of a reader's own profile
added = [f"{m}_tuned" if f"{m}_tuned" in grids else m for m in ours.results.profile.detectors]
show_table(
    tables.win_table(
        {PUBLISHED: published("wins").query("table == '2'"), OURS: rows}, [*TABLE_2, *added]
    ),
    "Table 2",
    f"""
    The win counts with ODIN and Mahalanobis tuned on each pair's test images, laid out as
    [Table 1](#table-1). The published counts are as printed; the
    [audit](errata.ipynb#the-win-counts) recounts them. {ours.stamp}
    """,
    csv=tables.tidy_sources({PUBLISHED: printed, OURS: rows}),
)

# %% [markdown]
# One lead is built in. ODIN at $T = 1$ and $\varepsilon = 0$ *is* MSP, so with that
# setting in its grid, tuned ODIN cannot have the lower AUROC. The authors' code [skips that
# setting](errata.ipynb#the-code-and-the-text), which lets MSP win some published pairs.
#
# The paper finds the order steadier with tuning than without, and takes that as a reason to study
# narrower settings. [Figures 4 and 5](full_vs_low.ipynb) compare the two. [The appendix on
# hyper-parameters](hyperparameters.ipynb) shows which settings win, and whether they carry over.
