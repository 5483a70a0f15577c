# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # When does the order flip?

# %% tags=["parameters"]
profile = None  # "paper", "cpu" or "demo"; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
dataset = None  # the ID set; by default cifar10, or digits04 in the demo
fractions = None  # shares of the training images, such as [0.01,0.1,1]; by default the profile's
lengths = None  # numbers of epochs, such as [4,16]; by default the profile's
widths = None  # channels of the network's first stage, such as [8,32]; by default the profile's

# %% tags=["remove-cell"]
from oodpaper.book import Scale, check_parameters, say, show_figure, show_table
from oodpaper.book.beyond import describe_sweep, describe_swept, open_chapter, sweep_rows
from oodpaper.report import answers, beyond_tables, standings, sweeps
from oodpaper.report.figures import sweeps as figures
from oodpaper.report.prose import counted, signed
from oodpaper.report.wins import TABLE_1
from oodpaper.study import beyond

check_parameters(globals())

# %% tags=["experiment"]
datasets = None if dataset is None else [dataset]
results = open_chapter("flips", profile, source, seeds=seeds, datasets=datasets)
swept = beyond.with_sweep(results.profile, fractions=fractions, epochs=lengths, widths=widths)
rows, coverage = sweep_rows(results, swept)  # `beyond.sweep_points`, and Figure 6's networks

# %%
four = standings.of_methods(rows, TABLE_1)
stamp = f"Ours: {describe_swept(swept)}."
say(str(answers.flips(rows)), box="answer")
Scale(results).show()
say(f"**The sweeps.** {describe_sweep(coverage)}", box="scale")

# %%
show_figure(
    figures.sweep_curves(four),
    "The paper's detectors along each axis",
    f"""
    The mean AUROC over {counted(rows["ood"].nunique(), "OOD set")}. Where there are several seeds,
    a band runs from the worst to the best. {stamp}
    """,
)

# %% [markdown]
# ## The axes
#
# {cite:t}`tajwar2021` compare two amounts of data, and find that the order of the detectors differs
# between them. Two points do not say where the order changes, or whether the data is the cause:
# their low regime also trains for five times as many epochs. So we start from the full-data
# classifier of one ID set, and move along one axis at a time.
#
# Training fraction
# : The first part of each class. As in the paper, less data is trained on for more epochs: each
#   tenfold cut multiplies them by the same factor. At 0.1 this is the low regime's network. So
#   this axis too mixes the data with the epochs; the next has the epochs alone.
#
# Training length
# : The number of epochs on all the data. Each length has its own complete cosine schedule.
#
# Width
# : The channels of every stage, and with them the number of features.
#
# Figure 6's length
# : The wide residual networks of [Figure 6](#figure-6), as a second sweep of the length on another
#   architecture. Only the paper's four detectors were run on them.

# %%
show_table(
    beyond_tables.sweep_table(rows, TABLE_1),
    "Every point of the sweeps",
    f"""
    ID accuracy and mean AUROC over the OOD sets, in percent, ± the standard deviation over seeds
    where there are several. The last column includes the [later detectors](beyond_detectors.ipynb).
    {stamp}
    """,
    csv=rows.loc[:, ~rows.columns.str.startswith("fold_")],
)

# %% [markdown]
# ## Counting flips
#
# A match-up is two of the paper's four detectors on one OOD set. It flips along an axis if each of
# the two is ahead at some point. Noise alone can do that to two detectors that are level, so the
# table asks for more and more evidence.

# %%
flips = sweeps.flips(four)
show_table(
    beyond_tables.flips_table(flips),
    "Match-ups that flip",
    f"""
    Each side is ahead in the mean over seeds; by more than {standings.NARROW:g} points on every
    seed; or by a [decided win](beyond_wins.ipynb), which allows for retraining where the axis has
    several seeds. Figure 6's rows keep no uncertainty over images, so decide nothing. {stamp}
    """,
    csv=flips.reset_index(),
)

# %% [markdown]
# ## Where they happen
#
# The first figure's mean over the OOD sets hides a flip that only one of them has. So here each set
# has its own curve, for the *gap* between the two families: the better of Mahalanobis and POD, less
# the better of MSP and ODIN.

# %%
show_figure(
    figures.gap_curves(four),
    "The gap between the families on each OOD set",
    f"Above the line a distance detector is the best of the four. Bands are as before. {stamp}",
)
if (turns := sweeps.turns(four)).empty:
    say(f"No match-up flips by more than {standings.NARROW:g} points on every seed.")
else:
    show_table(
        beyond_tables.turns_table(turns),
        "Each reversal",
        f"""
        The two points of the axis between which a lead changes hands, by more than
        {standings.NARROW:g} points on every seed. A match-up may reverse more than once. {stamp}
        """,
        csv=turns,
    )

# %% [markdown]
# ## Does the network matter as much as the data?
#
# The paper puts the inconsistency down to the datasets and the amount of data. But Mahalanobis and
# POD read the geometry of the features, which the training loss constrains only loosely, while MSP
# reads the very quantity that is trained. Two networks could then rank the detectors differently on
# the same images. The *span* measures this: a detector's highest AUROC along an axis, less its
# lowest, as a mean over the OOD sets.

# %%
show_table(
    beyond_tables.movement_table(rows),
    "How far each detector moves",
    f"""
    The span, in AUROC points. In brackets, where there are several seeds, is the standard deviation
    over them at one point; noise alone can give a span of up to about twice that. {stamp}
    """,
    csv=sweeps.movement(rows).reset_index(),
)

# %%
lines = ["What decides the winner is the gap between the families. Its range, in AUROC points:", ""]
mean_gaps = sweeps.family_gaps(four).groupby(["axis", "value"]).mean()
for axis, (along, across) in sweeps.gap_spans(four).iterrows():
    first, last = map(signed, mean_gaps[axis].iloc[[0, -1]])
    lines.append(
        f"- {sweeps.AXES[axis]}: {along:.1f} along the axis with the OOD set fixed, against "
        f"{across:.1f} across the OOD sets with the network fixed. Its mean goes from {first} at "
        f"the low end to {last} at the high end."
    )
say("\n".join(lines))

# %% [markdown]
# ## Among networks of equal accuracy
#
# A span mixes two things. A better classifier may well be a better detector, and that is no
# inconsistency, since anyone can see the accuracy. What nobody can see without OOD images is how
# two equally accurate networks differ. So we take every network that was trained on all the data,
# of either architecture, fit each detector's AUROC with a line in the accuracy, and measure the
# scatter about that line.
#
# We chose this measure with hindsight, having seen the `cpu` profile's sweeps for seed 0 and all of
# its Figure 6. The table therefore also gives each seed by itself, where there are several. It
# gives each architecture by itself too, since one line for both counts their difference as scatter.

# %%
same_data = sweeps.on_network_axes(four)
show_figure(
    figures.accuracy_scatter(same_data),
    "AUROC against accuracy",
    f"""
    Each detector has a mark for each of {counted(same_data["recipe"].nunique(), "network")}, and a
    least-squares line. {stamp}
    """,
)
show_table(
    beyond_tables.equal_accuracy_table(same_data),
    "Scatter at equal accuracy",
    f"""
    The standard deviation about the line, in AUROC points, as a mean over the OOD sets. It includes
    any bend that a line misses. {stamp}
    """,
)
