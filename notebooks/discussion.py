# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Discussion and related work
#
# The paper concludes that out-of-distribution (OOD) detection, as it is usually posed, is too broad
# to have a best method. What, then, do you lose if you pick one detector and use it everywhere?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's

# %% tags=["remove-cell"]
import pandas as pd

from oodpaper.book import Inquiry, answer, check_parameters, show_figure, show_table
from oodpaper.report import figures, standings, tables
from oodpaper.report.prose import counted
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_1
from oodpaper.report.tables import PUBLISHED
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## How easy is it to look like the state of the art?
#
# Call one pair of datasets, with full or with low data, a *case*. Suppose that an author reports
# only the cases in which their detector comes first. How many could each of the four show? And what
# would a reader who trusted that report lose in the others? We measure the loss as *regret*: the
# [AUROC](problem.ipynb#two-metrics) points by which a detector trails the best of the four.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.untuned)
sources = {PUBLISHED: standings.of_methods(published("results"), TABLE_1), ours.label: ours.rows}
regrets = {name: standings.regrets(rows) for name, rows in sources.items()}

summaries = {}
for name, regret in regrets.items():
    columns = {
        "First places": standings.first_places(sources[name]),
        "Out of": len(regret),
        "Mean regret": regret.mean(),
        "Worst regret": regret.max(),
    }
    summaries[name] = pd.DataFrame(columns).loc[list(TABLE_1)]

# %% tags=["answer"]
printed_worst, worst = (regret.max() for regret in regrets.values())
answer(
    f"""
    We took each of four detectors, and found the test in which it falls furthest behind the best of
    the four. Over our {counted(len(regrets[ours.label]), "test")}, that worst loss is between
    {worst.min():.1f} and {worst.max():.1f} AUROC points, depending on the detector. Over the paper's
    {len(regrets[PUBLISHED])} tests, it is between {printed_worst.min():.1f} and {printed_worst.max():.1f}.
    """,
    ours,
)
show_figure(
    figures.regret_strips(regrets),
    "How far each detector falls behind",
    f"""
    Each dot is one test, or *case*: a pair of datasets, with full or with low data. Its *regret* is
    how far the detector trails the best of the four there, and the number is the worst regret. No
    detector is tuned. The published panel is computed from the paper's Tables 8 and 9. {ours.stamp}
    """,
    csv=tables.tidy_sources(sources),
)

# %%
show_table(
    tables.side_by_side(summaries),
    "Each detector at its best and worst",
    f"The cases that each untuned detector wins, and its regret in AUROC points. {ours.stamp}",
    csv=tables.tidy_sources(sources),
)

# %% [markdown]
# ## What follows in practice
#
# Unfamiliar images can be so many things that they call for opposite guesses, so a ranking on a few
# pairs says little about the next pair. The paper proposes two ways forward for research: study
# narrower problems, in which a ranking might hold, and learn which properties of the data decide the
# ranking. Until then:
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
# is not given. Its 16 pairs share three training sets, so they are not 16 independent trials. Its low-data
# runs change the length of training along with the amount of data. And the lack of a winner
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
