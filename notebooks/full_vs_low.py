# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Full against low data

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's

# %% tags=["remove-cell"]
from itertools import combinations

import pandas as pd

from oodpaper.book import (
    Inquiry,
    answer,
    check_parameters,
    say,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import standings, style, tables
from oodpaper.report.names import detector_name, match_name
from oodpaper.report.prose import share
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_1, TABLE_2
from oodpaper.report.tables import PUBLISHED
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# The paper's Appendix I draws [Table 1](#table-1) and [Table 2](#table-2) as bars, so that each
# match-up can be followed from the full data to the low. We recount its bars from the AUROCs in
# [Table 8](#table-8) and [Table 9](#table-9), by the same rule as our own. A few therefore [differ by
# one](errata.ipynb#the-win-counts) from the counts that the paper prints.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.tuning)
recounted = f"{PUBLISHED}, recounted"
sources = {recounted: published("results"), ours.label: standings.best_settings(ours.rows)}
show_source(paper.tuning)

# %% tags=["show-input"]
flips = pd.Series(
    {
        (name, kind): len(standings.reversals(standings.count_wins(rows, methods)))
        for name, rows in sources.items()
        for kind, methods in {"untuned": TABLE_1, "tuned": TABLE_2}.items()
    }
)


# %%
def win_bars(methods):
    figure, axes = style.subplots(1, 2, height=5.2, sharey=True)
    for axis, (title, rows) in zip(axes, sources.items(), strict=True):
        counts, labels = standings.count_wins(rows, methods), {}
        flipped = list(map(set, standings.reversals(counts)))
        for n, (a, b) in enumerate(combinations(methods, 2)):
            for y, regime in [(2.7 * n, "full"), (2.7 * n + 1, "low")]:
                wins, losses, pairs = counts.loc[regime, a, b]
                shares = [wins, pairs - wins - losses, losses]
                style.stacked_bar(
                    axis, y, shares, [style.colour(a), style.LIGHT_GREY, style.colour(b)]
                )
                labels[y] = f"{match_name(a, b) if regime == 'full' else ''}  {regime}"
            if {a, b} in flipped:
                axis.text(1.03 * pairs, y - 0.5, "flips", va="center", weight="bold", size=9.5)
        axis.set_title(title, size=10)
        axis.set(xlim=(0, 1.19 * pairs), ylim=(y + 0.7, -0.7))
        axis.set_xticks([pairs / 2], [f"half of the {pairs} pairs"])
        axis.set_yticks(list(labels), [text.replace(" (tuned)", "") for text in labels.values()])
        axis.grid(False)
    entries = {detector_name(method): style.swatch(style.colour(method)) for method in methods}
    style.legend(figure, entries | {"Tie": style.swatch(style.LIGHT_GREY)}, columns=5)
    return figure


def rows_of(methods):
    return tables.tidy_sources(
        {name: standings.of_methods(r, methods) for name, r in sources.items()}
    )


# %% tags=["answer"]
answer(
    f"""
    Four detectors make six head-to-head *match-ups*, each led by the detector that wins on more pairs of
    datasets. Without tuning, going from full to low data changes the leader in
    {share(flips[recounted, "untuned"], 6, "match-up")} in the paper, and in
    {flips[ours.label, "untuned"] or "none"} of them in our runs. These counts make no allowance for
    noise; [the low-data chapter](low_data.ipynb) does, and gives the verdict.
    """,
    ours,
)
show_figure(
    win_bars(TABLE_1),
    "Figure 4",
    f"""
    Each bar shares out the pairs between two untuned detectors. A match-up *flips* if its two bars
    have different leaders. The published bars are recounted from Tables 8 and 9. {ours.stamp}
    """,
    csv=rows_of(TABLE_1),
)

# %% [markdown]
# ## With tuning

# %%
say(
    f"""
    With ODIN and Mahalanobis tuned on each pair's OOD images, the leader changes in
    {share(flips[recounted, "tuned"], 6, "match-up")} in the paper, and in
    {flips[ours.label, "tuned"] or "none"} of them in our runs. [The chapter on tuning](tuning.ipynb)
    has the verdict.
    """
)
show_figure(
    win_bars(TABLE_2),
    "Figure 5",
    f"""
    As Figure 4, with ODIN and Mahalanobis tuned on each pair. The published bars are recounted from
    Tables 8 and 9. {ours.stamp}
    """,
    csv=rows_of(TABLE_2),
)

# %% [markdown]
# ## Pair by pair
#
# A match-up can keep its leader while single pairs change sides, since changes in opposite directions
# cancel. This table counts every pair that changes.

# %% tags=["show-input"]
changed = {}
for name, rows in sources.items():
    auroc = standings.as_printed(standings.means(standings.of_methods(rows, TABLE_1)))
    for a, b in combinations(TABLE_1, 2):
        lead = (auroc[a] - auroc[b]).unstack("regime")
        changed[f"{name}, of {len(lead)} pairs", match_name(a, b)] = (
            lead["full"] * lead["low"] < 0
        ).sum()

# %%
show_table(
    standings.spread_out(pd.Series(changed).rename_axis(["source", "Match-up"]), "source"),
    "Pairs that change sides",
    f"""
    The pairs on which one untuned detector has the higher AUROC on the full data, and the other on
    the low. {ours.stamp}
    """,
    csv=rows_of(TABLE_1),
)
