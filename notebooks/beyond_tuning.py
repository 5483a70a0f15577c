# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # What is tuning worth, honestly?

# %% tags=["parameters"]
profile = None  # "paper", "cpu" or "demo"; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
images = [10, 100, 1000]  # how many OOD images to tune on
draws = 200  # how often each number of images is drawn
temperatures = None  # ODIN's values of T, such as [1,1000]; by default those of Table 4
epsilons = None  # the input steps ε, such as [0,0.01]; by default those of Table 4

# %% tags=["remove-cell"]
from oodpaper.book import Scale, check_parameters, say, show_figure, show_table
from oodpaper.book.beyond import open_chapter
from oodpaper.report import answers, beyond_tables, honest_tuning, standings
from oodpaper.report.figures import beyond as figures
from oodpaper.report.honest_tuning import ORACLE, OTHER_SET
from oodpaper.report.prose import counted, listing, share, signed
from oodpaper.study import Experiment, beyond, paper
from oodpaper.study.analyses import HeldOutTuning

check_parameters(globals())

# %% tags=["experiment"]
results = open_chapter("tuning", profile, source, seeds=seeds, datasets=datasets)
networks, pairs = results.profile.classifiers(), results.profile.pairs
grids, choices = beyond.grids(temperatures, epsilons), beyond.choices()
held_out = results.rows(Experiment(networks, grids | choices, pairs, HeldOutTuning(images, draws)))
settings = results.rows(
    Experiment(networks, grids, pairs), beyond.compared(results.profile, networks, choices)
)
untuned = results.rows(Experiment(networks, paper.untuned_detectors(), pairs))

# %%
scale = Scale(results)
gains = honest_tuning.gains(settings, held_out, untuned)
say(str(answers.tuning(gains)), box="answer")
scale.show()

# %%
tuned = {"odin_tuned": "ODIN", "mahalanobis_tuned": "Mahalanobis"}
show_figure(
    figures.tuning_gains(gains, tuned),
    "What tuning gains, by what it may see",
    f"""
    Each dot is a case, which is one pair in one regime, and each bar is their mean. The hatched bar
    is the paper's way, which sees the images that it is measured on. {scale.stamp}
    """,
)

# %% [markdown]
# ## Three ways to tune
#
# ODIN has a temperature $T$, and both it and Mahalanobis have an input step $\varepsilon$. Without
# tuning, $T = 1000$ and $\varepsilon = 0$. The ways below search the same grid, and differ only in
# what they may look at.
#
# Oracle
# : The way of {cite:t}`tajwar2021`: the setting with the best AUROC on the very test sets that are
#   then reported. Nobody has those images before deployment.
#
# A few held-out images
# : The setting that best tells $n$ images of the OOD set from one half of the ID test set. It is
#   measured on the other OOD images against the other half, and the draw is repeated many times.
#   This is for someone who knows what kind of image will come, and has a few of them.
#
# Another set
# : The setting that is best on a different OOD set, as a mean over the choices of that set. This is
#   for someone who does not know what will come. It shares the ID test images with the measurement.
#
# The oracle picks one setting for all seeds of a case, while the other two tune each network by
# itself. So they can come out ahead of it, if networks differ in their best setting.

# %%
show_table(
    beyond_tables.gains_table(gains, tuned),
    "Gain over no tuning",
    f"""
    In AUROC points. The mean is over the cases. An unlucky draw is the 5th percentile of the draws,
    also as a mean. The worst case is the one with the lowest mean gain. {scale.stamp}
    """,
    csv=standings.of_methods(gains, list(tuned)),
)
measured = set(gains["strategy"])
if too_many := [f"{n:,}" for n in sorted(images) if counted(n, "image") not in measured]:
    say(f"Tuning on {listing(too_many, 'or')} images is not run: that is over half of an OOD set.")

# %%
elsewhere = standings.of_methods(gains[gains["strategy"] == OTHER_SET], list(tuned))
harms = [
    f"{tuned[method]} in {share((own['gain'] < -1).sum(), len(own), 'case')}"
    for method, own in elsewhere.groupby("method", sort=False)
]
if harms:
    say(
        f"Tuning on another OOD set loses more than a point against no tuning for {listing(harms)}."
    )

# %% [markdown]
# ## Choosing the detector is tuning too
#
# If no detector wins everywhere, a few OOD images may be better spent on choosing among detectors.
# We repeat the experiment with untuned detectors in place of the grid: the paper's four, and then
# those with the [later ones](beyond_detectors.ipynb). The standard is now a hard one. It is the
# single detector with the best mean AUROC, picked with hindsight.

# %%
among = {method: f"Among {len(detectors)}" for method, detectors in choices.items()}
show_table(
    beyond_tables.gains_table(gains, among),
    "Gain from choosing a detector",
    f"In AUROC points over the best fixed detector, laid out as above. {scale.stamp}",
    csv=standings.of_methods(gains, list(among)),
)
mean = honest_tuning.mean_gains(gains)["any_choice"]
auroc = gains.query("method == 'any_choice'")["untuned"].mean()
fewest = mean.index[0]
say(
    f"""
    Among all {len(choices["any_choice"])} detectors, the best fixed one has a mean AUROC of
    {auroc:.1f}. Choosing for each case changes that by {signed(mean[ORACLE])} points with the
    oracle{f", and by {signed(mean[fewest])} with {fewest}" * (fewest != ORACLE)}.
    """
)
