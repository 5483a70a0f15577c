# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # What is tuning worth, honestly?

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
images = [10, 100, 1000]  # how many OOD images to tune on
draws = 200  # how often each number of images is drawn
temperatures = None  # ODIN's values of T, such as [1,1000]; by default those of Table 4
epsilons = None  # the input steps ε, such as [0,0.01]; by default those of Table 4

# %% tags=["remove-cell"]
import numpy as np

from oodpaper.book import (
    Inquiry,
    answer,
    check_parameters,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import honest_tuning, standings, style
from oodpaper.report.honest_tuning import ON_ANOTHER_SET, ON_THE_TEST_SET
from oodpaper.report.names import detector_name
from oodpaper.report.prose import counted, listing
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# ## Three ways to tune
#
# ODIN has a temperature $T$, and both it and Mahalanobis have an input step $\varepsilon$. Without
# tuning, $T = 1000$ and $\varepsilon = 0$. The ways below search the same grid, and differ only in
# what they may look at.
#
# The test set
# : The way of {cite:t}`tajwar2021`: the setting with the best AUROC on the very images that are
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
# The first way picks one setting for all seeds, while the other two tune each network by itself. So
# they can come out ahead of it, if networks differ in their best setting.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets)
ours = ask(
    beyond.honest_tuning, temperatures=temperatures, epsilons=epsilons, images=images, draws=draws
)
show_source(beyond.honest_tuning)

# %% tags=["show-input"]
tuned = {"odin_tuned": "ODIN", "mahalanobis_tuned": "Mahalanobis"}
standard = ours["untuned"].assign(method=ours["untuned"]["method"] + "_tuned")
gains = honest_tuning.gains_by_strategy(ours["tuned"], ours["held_out"], standard)

mean = gains.groupby("strategy", sort=False)["gain"].mean()  # over both detectors
kept = mean.filter(like="image") / mean[ON_THE_TEST_SET]  # the share of the gain
fewest, enough = kept.index[0], (kept > 0.8).idxmax()
harmed = (gains["gain"] < -1).groupby([gains["strategy"], gains["method"]]).sum()

figure, axes = style.subplots(1, 2, height=3, sharex=True, sharey=True)
for axis, (method, title) in zip(axes, tuned.items(), strict=True):
    shade, own = style.colour(method), standings.of_methods(gains, [method])
    for y, (_, gain) in enumerate(own.groupby("strategy", sort=False)["gain"]):
        axis.barh(-y, gain.mean(), 0.75, color=style.tint(shade, 0.4))
        axis.scatter(gain, np.linspace(-0.25, 0.25, len(gain)) - y, 9, shade)
    axis.axvline(0, color=style.INK, linewidth=1)
    axis.set(title=title, xlabel="Gain (AUROC points)")
    axis.set_yticks(-np.arange(len(mean)), "On " + mean.index)

# %% tags=["answer"]
answer(
    f"""
    Tuning on the test set, as the paper does, adds {mean[ON_THE_TEST_SET]:.1f} AUROC points. Tuning on
    {enough.replace("image", "held-out OOD image")} keeps nearly all of that, but on {fewest} only about half.
    """,
    ours,
    when=mean[ON_THE_TEST_SET] > 0 and 0.4 < kept[fewest] < 0.6 and 0.8 < kept[enough] <= 1,
    figures=mean.add_prefix("gain on "),
)
show_figure(
    figure,
    "What tuning gains, by what it may see",
    f"Each dot is a case, which is one pair in one regime, and each bar is their mean. {ours.stamp}",
)

# %%
show_table(
    honest_tuning.strategy_table(gains, tuned),
    "Gain over no tuning",
    f"""
    In AUROC points. The mean is over the cases. An unlucky draw is the 5th percentile of the draws,
    also as a mean. The worst case is the one with the lowest mean gain. {ours.stamp}
    """,
    csv=gains,
)
if "own_tuned" in ours.by_name:  # the grids of a reader's own profile
    first = ours["own"].assign(method=ours["own"]["method"] + "_tuned")
    own_gains = honest_tuning.gains_by_strategy(ours["own_tuned"], ours["held_out"], first)
    show_table(
        honest_tuning.strategy_table(own_gains, {m: detector_name(m) for m in own_gains["method"]}),
        "Gain from tuning your own detectors",
        f"In AUROC points over each grid's first setting, laid out as above. {ours.stamp}",
        csv=own_gains,
    )
if too_many := [f"{n:,}" for n in sorted(images) if counted(n, "image") not in mean]:
    say(f"Tuning on {listing(too_many, 'or')} images is not run: that is over half of an OOD set.")
misled = harmed.get((ON_ANOTHER_SET, "odin_tuned"), 0)
say(
    f"""
    The wrong OOD set can do harm. Tuned on another set, ODIN ends more than a point behind its
    untuned self in {misled} of the {len(gains.groupby(["regime", "id", "ood"]))} cases.
    """,
    when=misled > 0,
    figures={"cases in which another set harms ODIN": misled},
)

# %% [markdown]
# ## Choosing the detector is tuning too
#
# If no detector wins everywhere, a few OOD images may be better spent on choosing among detectors.
# We repeat the experiment with untuned detectors in place of the grid: the paper's four, and then
# those with the [later ones](beyond_detectors.ipynb). The standard is now a hard one. It is the
# single detector with the best mean AUROC, picked with hindsight.

# %% tags=["show-input"]
choices = ours["choices"]
sizes = choices.groupby("method", sort=False)["detector"].nunique()
chosen = honest_tuning.gains_by_strategy(
    choices, ours["held_out"], honest_tuning.best_fixed_choice(choices)
)
widest = (
    standings.of_methods(chosen, [sizes.idxmax()]).groupby("strategy", sort=False)["gain"].mean()
)

# %%
show_table(
    honest_tuning.strategy_table(chosen, ("Among " + sizes.astype(str)).to_dict()),
    "Gain from choosing a detector",
    f"In AUROC points over the best fixed detector, laid out as above. {ours.stamp}",
    csv=chosen,
)
say(
    f"""
    Choosing takes more images than tuning. The best choice for each case would add
    {widest[ON_THE_TEST_SET]:.1f} points, and a choice made on {fewest} keeps next to none of that.
    """,
    when=widest[fewest] < 0.1 * widest[ON_THE_TEST_SET] and kept[fewest] > 0.1,
    figures=widest.add_prefix("gain on "),
)
