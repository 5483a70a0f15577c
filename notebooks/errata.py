# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Errata and audit
#
# The paper prints its full results and its authors released their code, which is what makes this
# page possible. Everything that is counted here is recomputed from the published tables, or from
# the published recipe of Toy 2. None of it depends on our networks.

# %% tags=["parameters"]
margin = 0.5  # AUROC points: a win by this much or less counts as narrow
draws = 2000  # of Toy 2

# %% tags=["remove-cell"]
from itertools import combinations

import numpy as np
import pandas as pd
import seaborn

from oodpaper.book import answer, check_parameters, say, show_figure, show_table, toys
from oodpaper.book.toys import ToyDetectors, toy_2
from oodpaper.report import standings, style, tables
from oodpaper.report.names import dataset_name, detector_name, match_name, pair_name, regime_name
from oodpaper.report.prose import counted, listing
from oodpaper.report.published import published
from oodpaper.system.checks import check_number

check_parameters(globals())
check_number("margin", margin, zero_allowed=True)

# %% [markdown]
# ## The win counts
#
# The paper's Tables 1 and 2 count the pairs of datasets on which one detector beats another. They
# should follow from its Tables 8 and 9 by its own [rule](problem.ipynb#wins): the higher AUROC wins,
# and then the lower FNR@95. These are the cells in which they do not.

# %% tags=["show-input"]
results = published("results")
methods = {"1": standings.TABLE_1, "2": standings.TABLE_2}
counts = {table: standings.count_wins(results, four)["wins"] for table, four in methods.items()}
recounted = pd.concat(counts, names=["table"]).rename("recounted")
cells = published("wins").rename(columns={"wins": "printed"}).join(recounted, recounted.index.names)
wrong = cells.query("printed != recounted")
new_leaders = wrong[(wrong["printed"] > 8) != (wrong["recounted"] > 8)]

# %%
lines = [
    "Table " + wrong["table"],
    wrong["regime"].map(regime_name),
    wrong["method"].map(detector_name) + " over " + wrong["opponent"].map(detector_name),
]
table = wrong.set_index(lines)[["printed", "recounted"]].sort_index().rename(columns=str.capitalize)
show_table(
    table.rename_axis(["Table", "Regime", "Wins of"]),
    "Cells that differ",
    "The paper's wins, out of 16 pairs.",
    csv=cells,
)

# %% [markdown]
# The paper's text repeats these counts, in Section 1 and Appendix I. POD against MSP is in both
# tables, because neither is tuned.
#
# Could rounding explain the differences? It can turn a narrow win into a tie, but never into a loss.
# So the detector whose count is printed too high would need a tie among its losses.

# %% tags=["show-input"]
auroc = standings.means(results)
leads = {
    (table, a, b): (auroc[a] - auroc[b]).round(1)
    for table, four in methods.items()
    for a, b in combinations(four, 2)
}
leads = pd.concat(leads, names=["table", "first", "second"]).rename("lead").reset_index()
order = standings.merit(results)  # AUROC, and then FNR@95


def narrowest_loss(regime, method, opponent):
    lost = order[method] <= order[opponent]
    return (auroc[opponent] - auroc[method])[lost][regime].min()


pod = narrowest_loss("low", "pod", "msp")
odin = narrowest_loss("full", "odin_tuned", "mahalanobis_tuned")

# %%
say(
    f"""
    There is no such tie. POD's narrowest loss to MSP on low data is by {pod:.1f} points. Tuned ODIN's
    narrowest loss to tuned Mahalanobis on the full data is by {odin:.1f}.
    """
)

# %% [markdown]
# ## How close are the wins?
#
# The paper averages three runs and gives no spread, so a reader cannot tell a narrow win from
# noise.

# %% tags=["show-input"]
leads["margin"] = leads["lead"].abs()
limits = sorted({0, 0.1, 0.5, 1, margin})
within = pd.DataFrame(
    {f"≤ {limit:g}": leads["margin"] <= limit for limit in limits} | {"All": True}
)
within = within.groupby("Table " + leads["table"]).sum().rename_axis("Table")
table_1 = leads.query("table == '1'")
close = (table_1["margin"] <= 1).groupby(table_1["id"]).agg(["sum", "size", "mean"])
closest = close["mean"].idxmax()
clear = table_1.assign(Wins=table_1["lead"] > margin, Losses=table_1["lead"] < -margin)
clear["Match-up"] = list(map(match_name, clear["first"], clear["second"]))
clear = (
    clear.groupby(["regime", "Match-up"], sort=False)[["Wins", "Losses"]]
    .sum()
    .sort_index(level=0, sort_remaining=False)
)

figure, axes = style.subplots(1, 2, height=2.9, sharey=True)
for axis, (table, own) in zip(axes, leads.groupby("table"), strict=True):
    # A margin on an edge belongs to the bar below it, as in "half a point or less".
    sizes = (own["margin"] - 1e-9).clip(0, 6.25)
    seaborn.histplot(x=sizes, bins=np.arange(0, 7, 0.5), color=style.GREY, edgecolor="w", ax=axis)
    axis.set_xticks(range(7), [*"012345", "6+"])
    axis.set(title=f"Table {table}", xlabel="Margin (AUROC points)", ylabel="Comparisons")

# %% tags=["answer"]
answer(
    f"""
    The paper's Tables 1 and 2 count how often one detector beats another. Recounting them from its
    own results changes {len(wrong)} cells, {"but never" if new_leaders.empty else "and sometimes"}
    which of two detectors wins more often. Of the wins in Table 1,
    {(table_1["margin"] <= margin).mean():.0%} are by {margin:g} points or less, on the 100-point AUROC scale.
    """,
    None,
)
show_figure(
    figure,
    "The margins behind the published wins",
    """
    From the paper's Tables 8 and 9. Each comparison is of two detectors on one pair of datasets, with
    full or with low data. Its margin is the difference between their AUROC.
    """,
    csv=leads,
)

# %%
show_table(
    within,
    "Comparisons by margin",
    "How many of the paper's comparisons are decided by at most so many AUROC points. At 0, FNR@95 decides.",
    csv=leads,
)
say(
    f"""
    Table 1's margins are narrowest for the networks trained on {dataset_name(closest)}, where
    {close["sum"][closest]} of {close["size"][closest]} are a point or less.
    """
)
show_table(
    tables.readable(clear),
    "Table 1 without its narrow wins",
    f"The first detector's published wins and losses, counting only margins above {margin:g} points.",
    csv=table_1,
)

# %% [markdown]
# [Which wins are real?](beyond_wins.ipynb) measures the noise itself, on our own networks.
#
# ## How typical is Toy 2?
#
# The published figures are those of one random draw, whose seed is not given.

# %% tags=["show-input"]
drawn = toys.auroc_rows({2: toy_2}, draws)
printed = published("toys").query("toy == 2").set_index("method")["auroc"]
by_draw = standings.as_printed(drawn.pivot(index="seed", columns="method", values="auroc"))
msp_wins = (by_draw["msp"] > by_draw["(min, min)"]).mean()
as_published = (by_draw[printed.index] == printed).all(axis=1).sum()

figure, axes = style.subplots(len(printed), height=4.6, sharex=True)
dashed = {"color": style.INK, "linestyle": "--", "linewidth": 1.2}
for axis, (method, value) in zip(axes, printed.items(), strict=True):
    bins = np.linspace(-1.25, 101.25, 42)
    seaborn.histplot(
        x=by_draw[method], bins=bins, color=style.colour(method), edgecolor="w", ax=axis
    )
    axis.axvline(value, **dashed)
    axis.set_ylabel(detector_name(method), rotation=0, ha="right", va="center")
    axis.set(yticks=[], xlabel="AUROC (%)")
style.legend(figure, {"Published": dashed})

# %%
show_figure(
    figure,
    "Toy 2 over many draws",
    f"The AUROC of MSP and of POD's three schemes, over {counted(draws, 'draw')} of ours.",
    csv=drawn,
)
show_table(
    toys.spread_table(drawn, {2: ToyDetectors(toy_2(0))}, seed=0).droplevel(0),
    "Toy 2's spread",
    f"AUROC (%) over {counted(draws, 'draw')}.",
    csv=drawn,
)
say(
    f"""
    The toy is meant to show MSP beating the distance to the nearest training point, which the table
    calls (min, min). MSP does so in {msp_wins:.1%} of the draws. All four published figures come out
    together in {as_published:,} of the {counted(draws, "draw")}.
    """
)

# %% [markdown]
# ## Misprints
#
# None of these changes a result. This book's equations have them corrected.
#
# | Where | Printed | Should be |
# |---|---|---|
# | Eq. 12 | $\mu_i$, and $h(\hat{x})$ inside the gradient | $\mu_c$, the nearest class's mean, and $h(x)$ |
# | Eq. 13 | $p_{ij}$ | $z_{ij}$ |
# | Eq. 15 | no sign | negated for $g_{cls} = \min$, as in Eq. 6 |
# | Eq. 16 | a function of $(x, y)$, with no bias | a function of $(x_1, x_2)$; the code adds a bias, and treats it as a logit |
# | Algorithm 5 | $w$ is initialised in every epoch | once, before the first |
# | After Eq. 21 | $S_{POD}^i$ twice | the second is $S_{POD+FT}^i$ |
# | Sections 1 and 4.1, Appendix D.2 | Toy 1 is "Figure 2" | Figure 1 |
#
# ## The code and the text
#
# These come from reading the authors' release. It holds no seeds, weights or logs, and may differ
# from the code that produced the tables.
#
# | Subject | The text | The released code | This book |
# |---|---|---|---|
# | The input step | $\varepsilon$ times a sign | divides it by each channel's *mean*, where ODIN divides by the standard deviation; in pixels it is about $\varepsilon / 2$ | follows the code, so that Tables 5 and 6 compare; $\varepsilon = 0$ is unaffected |
# | ODIN's grid | includes $T = 1$, $\varepsilon = 0$ | skips that setting | follows the text |
# | The sign of (average, average) | Table E.2 needs small distances to mean ID | large distances mean ID | negates it in Table E.2 alone |
# | Mahalanobis's layer | the second-to-last residual block (C.2) | the last block, pooled | follows the code |
# | $\Sigma^{-1}$ | an inverse | a pseudo-inverse | follows the code |
# | Low data | 10% for "training and testing" (B.6) | test sets stay whole | follows the code |
# | FNR@95 | at 95% of OOD flagged | at the threshold *nearest* 95%, which may be below | the first threshold that reaches 95% |

# %%
behind = auroc.index[auroc["odin_tuned"] < auroc["msp"]]
say(
    f"""
    The setting that ODIN's grid skips makes ODIN equal to MSP, and its absence shows in the paper's
    tables. With it, tuned ODIN could never trail MSP. Yet on the full data tuned ODIN is behind on
    {listing(pair_name(*pair) for regime, *pair in behind if regime == "full")}.
    """
)

# %% [markdown]
# Anyone who runs the release should also know of three faults, which this package does not share.
#
# - ODIN and Mahalanobis drop the last partial batch of OOD images but keep its labels, so the
#   documented batch size of 200 fails on SVHN and CelebA.
# - The trainer for pairs fails on import, and the evaluator cannot load its checkpoints.
# - Pairs are drawn from NumPy's global generator in four worker processes. Before PyTorch 1.9 the
#   workers and epochs shared its state, so many pairs would repeat. We cannot tell whether that
#   touched the published POD+FT.
