# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Can the winner be predicted, or the choice avoided?

# %% tags=["parameters"]
profile = None  # "paper", "cpu" or "demo"; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of the training images; by default 0.1
epochs = None  # the length of training; by default the profile's
goal = 5.0  # the worst regret to stay below, in AUROC points

# %% tags=["remove-cell"]
from oodpaper.base.checks import check_number
from oodpaper.book import Scale, check_parameters, say, show_figure, show_table
from oodpaper.book.beyond import describe_trial, family_gaps, open_chapter, trial_of
from oodpaper.report import answers, beyond_tables, predictors, regret, standings
from oodpaper.report.figures import beyond as figures
from oodpaper.report.names import dataset_name
from oodpaper.report.prose import counted, named, share
from oodpaper.report.published import published
from oodpaper.report.trial import COMBINED
from oodpaper.report.wins import TABLE_1

check_parameters(globals())
check_number("goal", goal)

# %% tags=["experiment"]
results = open_chapter(
    "choice", profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs
)
trial = trial_of(results)  # `Combined` and every single detector, from scratch and pretrained
gaps = family_gaps(results)  # the statistics of those networks, the sweeps' and Figure 6's

# %%
stamp = f"Ours: `{results.profile.name}` profile ({describe_trial(results.profile, trial)})."
say(str(answers.choice(gaps, trial, goal)), box="answer")
Scale(results).show()

# %%
show_figure(
    figures.regret_strips(trial.held_out, goal=goal),
    "The combined detector on held-out networks",
    f"""
    Each dot is a case, which is one pair in one regime. Regret is against the best of the paper's
    four untuned detectors in that case, so it is negative for a detector that beats all four. The
    number is the worst regret. {stamp}
    """,
)

# %% [markdown]
# ## Predicting the winner
#
# {cite:t}`tajwar2021` end by asking how the statistics of a dataset bear on each detector. We ask a
# narrow form of that question. The *gap* is the AUROC of the better distance detector (Mahalanobis
# or POD), less that of the better softmax detector (MSP or ODIN). Can its sign be told from the
# features, before any OOD image is seen?
#
# - **Within ÷ between scatter:** the mean squared distance of a training image from its class mean,
#   over that of the class means from their centre. Tight classes should suit a distance.
# - **Samples per dimension:** training images per feature. A covariance needs many.
# - **Effective dimension:** $(\sum_i \lambda_i)^2 / \sum_i \lambda_i^2$ for the eigenvalues
#   $\lambda_i$ of the within-class covariance.
# - **The features' mean norm,** and its standard deviation over its mean.
# - **OOD norm ÷ ID norm,** for comparison only: it needs the OOD images.

# %%
networks = counted(gaps["recipe"].nunique(), "network")
most = gaps.drop_duplicates("recipe")["id"].value_counts()
kinds = "Hollow marks are pretrained features." * bool(gaps["is_pretrained"].any())
show_figure(
    figures.gap_scatter(gaps),
    "The gap between the families against each statistic",
    f"""
    Each mark is one network and OOD set; above the line, a distance detector wins. These are
    {networks} of the `{results.profile.name}` profile, and {most.iloc[0]} of them have
    {dataset_name(most.index[0])} as ID. Those of [the sweeps](beyond_flips.ipynb) count only for
    a seed that has every point. {kinds}
    """,
)

# %%
show_table(
    beyond_tables.skill_table(gaps),
    "How well each statistic predicts the gap",
    """
    The correlation is over all marks above. For the other columns, a line in the statistic's
    logarithm is fitted on all ID sets but one, and tested on that one: its mean absolute error, and
    how often it gets the sign right. The “blind guess” above is the better of the first two lines.
    """,
    csv=gaps,
)
say(
    f"""
    A distance detector wins in {(gaps["gap"] > 0).mean():.0%} of the marks.
    Of the gap's variance, {predictors.within_network_share(gaps):.0%} lies between the OOD sets of
    one network, and no statistic of the ID data can explain that part. The marks come from only
    {counted(gaps["id"].nunique(), "ID set")}, and the best statistic is picked with hindsight.
    So a correlation here is a lead to follow and not a law.
    """
)

# %% [markdown]
# ## Avoiding the choice
#
# If the families fail in different cases, an average of them might never fail badly. Scores have
# different units, so `Combined` first standardises each by its mean $\mu_k$ and standard deviation
# $\sigma_k$ on up to 2,000 training images:
#
# $$S(x) = \frac{1}{4} \sum_{k=1}^{4} \frac{S_k(x) - \mu_k}{\sigma_k}.$$
#
# Its four parts are MSP, ODIN, NNGuide and KNN. Its KNN has 50 neighbours however small the
# classes are. Fitting it takes no OOD image, and
# `op.Combined` works in `op.compare` like any other detector.
#
# **How it was designed.** Choosing those parts did take OOD images. We tried about 1,100 means and
# minima of two to four standardised scores, and kept the one with the lowest worst regret on OOD
# *test* images. That search saw CIFAR-10 and seed 0 only: the `cpu` profile's two classifiers and
# three heads on pretrained features, against samples of four OOD sets. The best of so many is
# flattered by luck, so its results on those networks are no evidence. We then froze the detector,
# before we looked at any other ID set or seed, beyond the published tables and a pilot of the
# training recipe. The commit “Freeze the combined detector” records the search, which this page
# does not repeat: the best combination had a worst regret of 3.4 points. NNGuide alone had 2.1, so
# on the design's own networks no combination was the safest choice. The search's heads started
# from random weights. Those on this page start from zero, a correction that we made after seeing
# the held-out results, and which left the detector as it was.
#
# **How it is judged.** The held-out networks are all but those of CIFAR-10 with seed 0. CIFAR-10's
# other seeds share their images with the design, so where they are run, the tables give them and
# the other ID sets apart. We recommend the detector only if, on
# [pretrained features](beyond_pretraining.ipynb), its worst held-out regret is below that of every
# single detector. That test is a hard one, since the safest of those is picked with hindsight.

# %%
for setting in trial.rows:
    show_table(
        beyond_tables.trial_table(trial, setting),
        f"Worst regret against the paper's four, {setting.lower()}",
        f"""
        In AUROC points, the safest first. “Design”, where shown, is CIFAR-10 with seed 0. {stamp}
        """,
    )

# %%
lines = []
for setting, table in trial.held_out.items():
    own, rival = table[COMBINED], trial.rival(setting)
    lines.append(
        f"- {setting}: the combination stays below {goal:g} points in "
        f"{share((own < goal).sum(), len(own), 'case')}. Its mean regret is "
        f"{answers.number(own.mean())} and its worst {answers.number(own.max())}, against "
        f"{answers.number(table[rival].mean())} and {answers.number(table[rival].max())} for "
        f"{named(rival)}."
    )
printed = regret.regrets(standings.of_methods(published("results"), TABLE_1))
ours = printed.index.droplevel("regime").isin(trial.from_scratch.set_index(["id", "ood"]).index)
printed = printed[ours] if ours.any() else printed
lines.append(
    f"- For comparison, the safest of the paper's four has {printed.max().min():.1f} in the "
    f"published tables, on {'our' if ours.any() else 'their'} {counted(len(printed) // 2, 'pair')}."
)
say("\n".join(lines))
