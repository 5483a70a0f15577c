# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Hyper-parameters of ODIN and Mahalanobis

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
import pandas as pd

from oodpaper.book import (
    Inquiry,
    check_parameters,
    judge,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import claims, figures, standings, style, tables
from oodpaper.report.names import pair_name
from oodpaper.report.prose import listing, share
from oodpaper.report.published import published
from oodpaper.report.tables import PUBLISHED, Cell
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## The grid
#
# ODIN divides the logits by a *temperature* $T$. ODIN and Mahalanobis can both nudge the image by an
# *input step* $\varepsilon$ before they score it. To *tune* them is to try every setting of a grid,
# that of {cite:t}`lee2018`, and keep the one with the highest AUROC on a pair's test images.
#
# With no OOD images to tune on, the paper takes a high temperature, since raising it further changes
# little. No such argument picks a step, and a wrong one can leave ODIN behind MSP, so the untuned
# step is 0.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.tuning, temperatures=temperatures, epsilons=epsilons)
odin = standings.of_methods(ours.rows, ["odin_tuned"])
mahalanobis = standings.of_methods(ours.rows, ["mahalanobis_tuned"])
show_source(paper.tuning, paper.tuning_grids)

# %%
grids = {
    ("ODIN", "T"): [paper.TEMPERATURES, odin["temperature"].unique(), [1000]],
    ("ODIN", "ε"): [paper.EPSILONS, odin["epsilon"].unique(), [0]],
    ("Mahalanobis", "ε"): [paper.EPSILONS, mahalanobis["epsilon"].unique(), [0]],
}
grids = pd.DataFrame(grids, ["Published grid", "Our grid", "Untuned"]).T
show_table(
    grids.map(
        lambda values: Cell(
            listing((f"{v:g}" for v in values), "or"),
            {f"value {n}": v for n, v in enumerate(values, 1)},
        )
    ).rename_axis(["Detector", "Setting"]),
    "Table 4",
    "The settings that tuning tries, and those that are used without it.",
)

# %% [markdown]
# In this book, $\varepsilon$ has the units of the authors' code, so that our best settings can be
# compared with theirs: a step in $[0, 1]$ pixels is $\varepsilon$ times the channel's standard
# deviation over its mean, about half of $\varepsilon$ on the benchmarks
# ([why](errata.ipynb#the-code-and-the-text)). On your own model, `op.ODIN(epsilon=...)` is a plain
# step in pixels.
#
# ## The best settings
#
# The paper lists the best settings of its last run, and warns that another run may choose others.
# We choose by the mean AUROC over seeds. Where there are several seeds, a cell also says how many of
# them would choose the same setting on their own.


# %% tags=["show-input"]
def setting_table(grid, printed, symbols):
    def chosen(rows):
        return rows.groupby(["id", "ood", "regime"], sort=False)[list(symbols)].first()

    def cell(setting):
        numbers = setting.rename(symbols).to_dict()
        text = ", ".join(f"{setting[name]:g}" for name in symbols)
        if "seeds that choose it" in setting:
            text += f"\n{setting['seeds that choose it']:g} of {ours.seeds} seeds"
        return Cell(text, numbers)

    best = chosen(standings.best_settings(grid))
    if ours.seeds > 1:
        alone = [chosen(standings.best_settings(rows)) for _, rows in grid.groupby("seed")]
        best["seeds that choose it"] = sum(own.eq(best).all(axis=1) for own in alone)
    both = {PUBLISHED: chosen(printed), ours.label: best}
    return tables.side_by_side(
        {name: standings.spread_out(t.apply(cell, axis=1), "regime") for name, t in both.items()}
    )


# %%
show_table(
    setting_table(odin, published("odin_tuned"), {"temperature": "T", "epsilon": "ε"}),
    "Table 5",
    f"ODIN's best T, ε on each pair. {ours.stamp}",
    csv=odin,
)
show_table(
    setting_table(mahalanobis, published("mahalanobis_tuned"), {"epsilon": "ε"}),
    "Table 6",
    f"Mahalanobis's best ε on each pair. {ours.stamp}",
    csv=mahalanobis,
)

# %% [markdown]
# ## What does the wrong step cost?
#
# The paper follows one pair, CIFAR-100 against SVHN, along the step $\varepsilon$. We plot the same
# curves at the highest temperature, and measure what each regime loses by taking the other's best step.

# %% tags=["show-input"]
study, hottest = ours.results.profile, odin["temperature"].max()
pair = ("cifar100", "svhn") if ("cifar100", "svhn") in study.pairs else study.ablation_pair
hot = odin[odin["temperature"] == hottest].assign(method="odin")
on_pair = hot[(hot["id"] == pair[0]) & (hot["ood"] == pair[1])]
by_step = on_pair.pivot_table("auroc", "epsilon", "regime")
best = standings.as_printed(by_step).idxmax()
cost = {
    own: by_step[own][best[own]] - by_step[own][best[other]]
    for own, other in [("full", "low"), ("low", "full")]
}


# %%
def placed(rows, steps):
    """The steps of the grid are set out evenly."""
    return rows.assign(place=rows["epsilon"].map(steps.index))


def along_steps(panels):
    steps, entries = list(by_step.index), {}
    figure, axes = style.subplots(1, len(panels), height=3.9)
    for axis, (title, rows) in zip(axes, panels.items(), strict=True):
        entries |= figures.curves(axis, placed(rows, steps), "place")
        axis.set_xticks(range(len(steps)), map("{:g}".format, steps), rotation=90)
        axis.set(title=title, xlabel="Input step ε", ylabel="AUROC (%)")
    style.legend(figure, entries)
    return figure


# %% tags=["answer"]
def step_changes(best):
    """For each pair, whether the best ε differs between the regimes."""
    steps = best.pivot_table("epsilon", ["id", "ood"], "regime", "first")
    return steps["full"] != steps["low"]


tuned = {
    PUBLISHED: published("odin_tuned").assign(method="odin_tuned"),
    ours.label: standings.best_settings(odin),
}
printed_changes, changes = map(step_changes, tuned.values())
gain = claims.BEST_STEP.effect(ours.rows)
at_stake = f"""On the median pair, keeping one step for both full and low data costs {gain:.1f} AUROC
    points, summed over the two."""
judge(
    claims.BEST_STEP,
    ours,
    paper=f"""ODIN nudges each image by a small *input step* before scoring it. The step with the highest
    AUROC differs between full and low data on {share(printed_changes.sum(), len(printed_changes), "pair")}.""",
    ours=f"""The best step differs on {share(changes.sum(), len(changes), "pair")}.
    {at_stake if pd.notna(gain) else ""}""",
    box="answer",
)
steps = sorted(pd.concat(tuned.values())["epsilon"].unique())
figure = figures.dots(
    {name: placed(rows, steps) for name, rows in tuned.items()}, "place", "Best input step ε"
)
for axis in figure.axes:
    axis.set_xticks(range(len(steps)), map("{:g}".format, steps), rotation=90)
show_figure(
    figure,
    "The best step in each regime",
    f"""
    ODIN's best input step on each pair. Where a line's two marks stand apart, the step changes with the
    amount of training data. {ours.stamp}
    """,
    csv=tables.tidy_sources(tuned),
)

# %%
msp = ours.rows.query("method == 'msp' and id == @pair[0] and ood == @pair[1]")
level = msp.drop(columns="epsilon").merge(by_step.index.to_frame(index=False), how="cross")
show_figure(
    along_steps({f"{pair_name(*pair)}, T = {hottest:g}": pd.concat([on_pair, level])}),
    "Figure 3",
    f"""
    ODIN's AUROC against its input step, with MSP as a level line. The curves are {ours.spread}. The
    paper's own plot prints no values, so it is not redrawn. {ours.stamp}
    """,
    csv=pd.concat([on_pair, msp]),
)
costs = f"""the best step is {best["full"]:g} on the full data and {best["low"]:g} on low data. Swapping
    them costs {cost["full"]:z.1f} points of AUROC on the full data, and {cost["low"]:z.1f} on low data"""
same = f"both regimes do best with the same step, {best['full']:g}, so a swap costs nothing"
say(
    f"""
    In the paper's plot, the best step of either regime does badly in the other. In our runs on
    {pair_name(*pair)}, {same if best["full"] == best["low"] else costs}.
    """
)

# %% [markdown]
# ## One step for every pair
#
# Without OOD images, a step cannot be chosen for each pair. These curves show what a single step,
# shared by all pairs, would give.

# %%
panels = {f"ODIN, T = {hottest:g}": hot, "Mahalanobis": mahalanobis.assign(method="mahalanobis")}
show_figure(
    along_steps(panels),
    "Mean AUROC at each step",
    f"AUROC against the input step, averaged over all pairs. The curves are {ours.spread}. {ours.stamp}",
    csv=pd.concat(panels.values()),
)
