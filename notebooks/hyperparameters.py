# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Hyper-parameters of ODIN and Mahalanobis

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
from oodpaper.report.prose import listing
from oodpaper.report.published import published
from oodpaper.report.tables import OURS, PUBLISHED, Cell
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## The grid
#
# The grid is that of {cite:t}`lee2018`. With no OOD images to tune on, the paper takes a high
# temperature, since raising it further changes little. No such argument picks a step, and a wrong
# one can leave ODIN behind MSP, so the untuned step is 0.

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
# In the study, $\varepsilon$ has the units of the authors' code, so that our best settings can be
# compared with theirs: a step in $[0, 1]$ pixels is $\varepsilon$ times the channel's standard
# deviation over its mean, about half of $\varepsilon$ on the benchmarks
# ([why](errata.ipynb#the-code-and-the-text)). On your own model, `op.ODIN(epsilon=...)` is a plain
# step in pixels.
#
# ## The best settings
#
# The paper lists those of its last run, and warns that another run may choose others. Where we have
# several seeds, a cell also says how many of them would choose our setting on their own.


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
    both = {PUBLISHED: chosen(printed), OURS: best}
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
# ## Does a step carry over?
#
# The paper follows one pair, CIFAR-100 against SVHN, along the step $\varepsilon$. We do the same at
# the highest temperature, and ask what each regime loses by taking the other's best step.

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


def along_steps(panels):
    """The steps of the grid are set out evenly."""
    steps, entries = list(by_step.index), {}
    figure, axes = style.subplots(1, len(panels), height=3.9)
    for axis, (title, rows) in zip(axes, panels.items(), strict=True):
        entries |= figures.curves(
            axis, rows.assign(place=rows["epsilon"].map(steps.index)), "place"
        )
        axis.set_xticks(range(len(steps)), map("{:g}".format, steps), rotation=90)
        axis.set(title=title, xlabel="Input step ε", ylabel="AUROC (%)")
    style.legend(figure, entries)
    return figure


# %% tags=["answer"]
def step_changes(best):
    """For each pair, whether the best ε differs between the regimes."""
    steps = best.pivot_table("epsilon", ["id", "ood"], "regime", "first")
    return steps["full"] != steps["low"]


changes, printed_changes = map(
    step_changes, (standings.best_settings(odin), published("odin_tuned"))
)
judge(
    claims.BEST_STEP,
    ours,
    paper=f"The best step differs between the regimes on {printed_changes.sum()} of the 16 pairs.",
    ours=f"ODIN's best step differs between the regimes on {changes.sum()} of the {len(changes)} pairs.",
    box="answer",
)

# %%
msp = ours.rows.query("method == 'msp' and id == @pair[0] and ood == @pair[1]")
level = msp.drop(columns="epsilon").merge(by_step.index.to_frame(index=False), how="cross")
show_figure(
    along_steps({f"{pair_name(*pair)}, T = {hottest:g}": pd.concat([on_pair, level])}),
    "Figure 3",
    f"""
    ODIN's AUROC against its input step, with MSP as a level line. Ours only, {ours.spread}. The
    paper prints no values, and reports that the best step of either regime does very poorly in the
    other. {ours.stamp}
    """,
)
say(
    f"""
    We do not see that. On this pair, both regimes do best with the same step, {best["full"]:g}.
    """,
    when=best["full"] == best["low"],
    figures=cost,
)

# %%
show_figure(
    along_steps(
        {f"ODIN, T = {hottest:g}": hot, "Mahalanobis": mahalanobis.assign(method="mahalanobis")}
    ),
    "One step for every pair",
    f"The mean AUROC over all pairs if they had to share a step. Ours only, {ours.spread}. {ours.stamp}",
)
