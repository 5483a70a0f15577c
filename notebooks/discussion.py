# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Discussion and related work
#
# The paper concludes that OOD detection, as it is usually posed, is too broad to have a best
# method. Images of other classes can be so many things that they call for opposite guesses, so a
# ranking on a few pairs says little about the next. The paper proposes two ways on: study narrower
# settings, in which a ranking might hold, and learn which properties of the data decide it.

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's

# %% tags=["remove-cell"]
import pandas as pd

from oodpaper.book import Inquiry, check_parameters, say, show_table
from oodpaper.report import standings, tables
from oodpaper.report.prose import named
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_1
from oodpaper.report.tables import OURS, PUBLISHED
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## How easy is it to look like the state of the art?
#
# Suppose that an author reports only the pairs and regimes on which their detector comes first. How
# many could each of the four show, and what would a reader who trusted that table lose on the rest?

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.untuned)
sources = {PUBLISHED: standings.of_methods(published("results"), TABLE_1), OURS: ours.rows}

summaries = {}
for name, rows in sources.items():
    behind = standings.regrets(rows)  # AUROC points behind the best, on each pair and regime
    columns = {
        "First places": standings.first_places(rows),
        "Out of": len(behind),
        "Mean regret": behind.mean(),
        "Worst regret": behind.max(),
    }
    summaries[name] = pd.DataFrame(columns).loc[list(TABLE_1)]

# %%
show_table(
    tables.side_by_side(summaries),
    "Each detector at its best and worst",
    f"""
    Over every pair in both regimes, with no tuning. *Regret* is the AUROC points behind the
    best of the four on that pair and regime. {ours.stamp}
    """,
    csv=tables.tidy_sources(sources),
)
printed_regret, regret = map(standings.regrets, sources.values())
printed_worst = (
    printed_regret.reindex(regret.index).max().fillna(0)
)  # it may have none of our pairs
worst = regret.max()
say(
    f"""
    Whichever one you trusted, some pair would cost you dearly. On our pairs, the smallest worst regret is
    {printed_worst.min():.1f} points in the paper ({named(printed_worst.idxmin())}), and
    {worst.min():.1f} in our runs ({named(worst.idxmin())}).
    """,
    when=min(worst.min(), printed_worst.min()) > 5,
    figures=worst,
)
ours.show()

# %% [markdown]
# ## What follows in practice
#
# - **If you deploy a detector,** compare several on your own model, with OOD images as like the
#   real ones as you can get. [One command does it](guide/own_model.md).
# - **If you propose one,** fix the pairs before you see results, report all of them, and show the
#   worst case beside the mean. Say what was tuned, and on which images. [Your detector can join
#   this study](own_detector.ipynb).
# - **If you read a ranking,** ask how large its margins are beside the spread over trainings.
#
# ## What the study does not show
#
# The paper's tables rest on one architecture, on 32 px images, and on three trainings whose spread
# is not given. Its 16 pairs share three ID sets, so they are not 16 independent trials. Its low
# regime changes the length of training along with the amount of data. And the lack of a winner
# among four detectors does not rule out a fifth. The second part of this book takes up [the
# uncertainty](beyond_wins.ipynb), [the network and its training](beyond_flips.ipynb), [later
# detectors](beyond_detectors.ipynb), [pretraining](beyond_pretraining.ipynb) and [the question of
# what decides the winner](beyond_choice.ipynb).
#
# ## Related work
#
# This summary of the earlier work follows the paper's Appendix A.
#
# **Narrower problems.** {cite:t}`ahmed2020` hold that only semantically close OOD images matter in
# practice, and build benchmarks by leaving one class out of training. {cite:t}`ruff2021` look for
# defects and corruptions within known classes; among nine methods on two datasets, they too find no
# stable order. {cite:t}`hsu2020` separate a change of class from a change of style, such as a
# sketch of a known object, and tune without OOD images.
#
# **Known failures.** MSP has been found to beat Mahalanobis under most of the shifts of
# {cite:t}`hsu2020`, when the two datasets are much alike {cite:p}`ren2021`, and when there are very
# many classes {cite:p}`huang2021`. In the other direction, {cite:t}`liu2020sngp` show networks that
# stay confident far from their data in the plane, much as in [Toy 1](#figure-1).
#
# **Training on outliers.** Where OOD images are plentiful, they can shape the network itself, as in
# outlier exposure {cite:p}`hendrycks2019` and energy-based fine-tuning {cite:p}`liu2020energy`. The
# study leaves these out: its four detectors read one ordinary classifier.
#
# **Since the paper.** OpenOOD {cite:p}`yang2022` and pytorch-ood {cite:p}`kirchheim2022` put many
# detectors behind one protocol or interface. Our tests compare this package's scores with those of
# pytorch-ood.
