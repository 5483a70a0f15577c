# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # What is tuning worth, honestly?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
images = [10, 100, 1000]  # how many OOD images to tune on
draws = 200  # how often each number of images is drawn
temperatures = None  # ODIN's values of T, such as [1,1000]; by default those of Table 4
epsilons = None  # the input steps ε, such as [0,0.01]; by default those of Table 4

# %% tags=["remove-cell"]
import numpy as np
import pandas as pd

from oodpaper.book import (
    Inquiry,
    answer,
    check_parameters,
    remark,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import honest_tuning, standings, style, tables
from oodpaper.report.honest_tuning import ON_ANOTHER_SET, ON_THE_TEST_SET
from oodpaper.report.names import detector_name, network_name, regime_name
from oodpaper.report.prose import counted, listing, literal, share
from oodpaper.study import beyond

check_parameters(globals())

# %% [markdown]
# ## Three ways to tune
#
# ODIN has a temperature $T$. Both ODIN and Mahalanobis have an input step $\varepsilon$, by which
# they nudge an image before scoring it. Untuned, $T = 1000$ and $\varepsilon = 0$. To *tune* a
# detector is to try each setting of a grid and keep the one with the highest AUROC. That takes OOD
# images, and the three ways below differ in where those images come from.
#
# The test set
# : {cite:t}`tajwar2021` tune on the very images whose AUROC they then report. Nobody has those
#   images before deployment.
#
# A few held-out images
# : We draw $n$ images of the OOD set, and keep the setting that best tells them from one half of
#   the ID test set. We then measure that setting on the other OOD images and the other half, and
#   repeat the draw many times. This suits someone who has a few examples of what will come.
#
# Another set
# : We tune on one OOD set and measure on a different one, taking each set in turn. This suits
#   someone who does not know what will come. Tuning and measuring share the ID test images.
#
# The first way picks one setting for all seeds, while the other two tune each network by itself. So
# they can come out ahead of the first, if networks differ in their best setting.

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

# %%
figure, (both, *axes) = style.subplots(1, 3, height=3, sharey=True)
bars = both.barh(-np.arange(len(mean)), mean, 0.75, color=style.GREY)
both.bar_label(bars, [f"{gain:z.1f}".replace("-", "−") for gain in mean], padding=3)
both.set(title="Mean of the two", xmargin=0.3)
both.grid(False)
axes[0].sharex(axes[1])
figure.supxlabel("Gain (AUROC points)", size="medium")
for axis, (method, title) in zip(axes, tuned.items(), strict=True):
    shade, own = style.colour(method), standings.of_methods(gains, [method])
    for y, (_, gain) in enumerate(own.groupby("strategy", sort=False)["gain"]):
        axis.barh(-y, gain.mean(), 0.75, color=style.tint(shade, 0.4))
        axis.scatter(gain, np.linspace(-0.25, 0.25, len(gain)) - y, 9, shade)
    axis.axvline(0, color=style.INK, linewidth=1)
    axis.set_title(title)
    axis.set_yticks(-np.arange(len(mean)), "On " + mean.index)

# %% tags=["answer"]
network = literal(listing(map(network_name, ours.rows["network"].unique())))
honest = [f"{gain:z.1f} with {images}" for images, gain in mean.filter(like="image").items()]
ways = [f"on other images of the same kind gains {listing(honest)}"] if honest else []
if ON_ANOTHER_SET in mean:
    ways += [f"on images of a different kind gains {mean[ON_ANOTHER_SET]:z.1f}"]
answer(
    f"""
    The paper *tunes* two detectors, ODIN and Mahalanobis: it chooses their settings on the very images that
    they must then flag. On {network}, that gains {mean[ON_THE_TEST_SET]:z.1f} AUROC points on average.
    {f"Tuning {'; tuning '.join(ways)}." if ways else ""}
    """,
    ours,
)
show_figure(
    figure,
    "What tuning gains, by what it may see",
    f"""
    The AUROC of the tuned detector, less that of the untuned one. Each dot is a *case*: one pair of
    datasets, on the full data or on low data. Each bar is a mean over the cases. {ours.stamp}
    """,
    csv=gains,
)

# %%
show_table(
    honest_tuning.strategy_table(gains, tuned),
    "Gain over no tuning",
    f"""
    In AUROC points. *Mean* is over all draws and cases. *Unlucky draw* is the 5th percentile of a
    case's draws, averaged over the cases. *Worst case* is the lowest mean gain of any case. {ours.stamp}
    """,
    csv=gains,
)
if ON_ANOTHER_SET in mean:
    misled = gains.query("strategy == @ON_ANOTHER_SET and method == 'odin_tuned'")["gain"] < -1
    say(
        f"""
        Tuned on another OOD set, ODIN ends more than a point below untuned ODIN in
        {share(misled.sum(), len(misled), "case")}.
        """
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

# %% [markdown]
# ## Choosing the detector is tuning too
#
# A few OOD images could also be spent on choosing the detector. So we repeat the experiment with
# untuned detectors in place of the grid's settings. We choose first among the paper's four, and then
# among those and the [later detectors](beyond_detectors.ipynb) together.
#
# The gain is now over the *best fixed detector*: the candidate with the highest mean AUROC over all
# cases. That is a hard standard, since we pick it with hindsight, and more candidates can only raise it.


# %% tags=["show-input"]
def gains_from_choosing(choices, held_out):
    return honest_tuning.gains_by_strategy(
        choices, held_out, honest_tuning.best_fixed_choice(choices)
    )


sizes = ours["choices"].groupby("method", sort=False)["detector"].nunique()
chosen = {ours.label: gains_from_choosing(ours["choices"], ours["held_out"])}

# %%
for label, rows in ours.beside().items():
    rows = standings.of_methods(standings.complete_seeds(rows), sizes.index)
    if "images" in rows and set(rows.dropna(subset="images")["method"]) == set(sizes.index):
        regimes = listing(map(regime_name, rows["regime"].unique())).lower()
        held_out = rows.dropna(subset="images").astype({"images": int})
        chosen[f"{label}, {regimes}"] = gains_from_choosing(rows[rows["images"].isna()], held_out)
among = {method: f"{size} detectors" for method, size in sizes.items()}
table = pd.concat({name: honest_tuning.strategy_table(own, among) for name, own in chosen.items()})
show_table(
    table.rename_axis(["Network", "Among", "Chosen on"]),
    "Gain from choosing a detector",
    f"In AUROC points over the best fixed detector. The columns are as above. {ours.stamp}",
    csv=tables.tidy_sources(chosen),
)
unlucky = table["Unlucky draw"].xs(mean.index[0], level=-1).max()
remark(
    f"""
    A choice made on {mean.index[0]} is a gamble. Among few detectors or many, an unlucky draw ends
    {-unlucky:.1f} points or more behind the best fixed detector.
    """,
    tested=unlucky < 0,
)
