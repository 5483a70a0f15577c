# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Full results

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's

# %% tags=["remove-cell"]
from itertools import takewhile

import pandas as pd

from oodpaper.book import Inquiry, answer, check_parameters, show_figure, show_source, show_table
from oodpaper.report import standings, style, tables
from oodpaper.report.names import regime_name
from oodpaper.report.prose import counted
from oodpaper.report.published import published
from oodpaper.report.tables import OURS, PUBLISHED
from oodpaper.study import PROFILES, paper

check_parameters(globals())

# %% [markdown]
# These are the figures behind every win count: seven methods on each pair, in both regimes (the
# paper's Appendix H). The tuned methods have seen the OOD test images.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = {regime: ask(paper.full_results, regime=regime) for regime in ("full", "low")}
rows = {regime: standings.best_settings(found.rows) for regime, found in ours.items()}
printed = published("results")
larger = ask.by_profile(paper.full_results)  # a larger profile may have finished some of the lines
show_source(paper.full_results)

# %% tags=["show-input"]
overall = ask(paper.full_results)  # both regimes at one scale
measured = standings.means(standings.best_settings(overall.rows)).stack()
both = pd.DataFrame({"published": standings.means(printed).stack(), "ours": measured}).dropna()
shortfall = (both["published"] - both["ours"]).groupby("method").mean()

figure, axes = style.subplots(1, 2, height=4.3, sharex=True, sharey=True)
for axis, regime in zip(axes, ours, strict=True):
    for method, points in both.query("regime == @regime").groupby("method"):
        axis.plot(points["published"], points["ours"], ls="none", ms=5, **style.point_style(method))
    axis.axline((75, 75), slope=1, color=style.GREY, linewidth=1)
    axis.set(title=regime_name(regime), xlabel="Published AUROC (%)")
axes[0].set_ylabel(f"{overall.label}: AUROC (%)")
style.detector_legend(figure, printed["method"].unique())

# %% tags=["answer"]
furthest = shortfall.nlargest(2)
answer(
    f"""
    Our AUROC is below the published one for every method, by {shortfall.mean():.1f} points on
    average. Mahalanobis is the furthest, tuned or not, at about {furthest.mean():.0f}.
    """,
    overall,
    when=(shortfall > 0).all() and set(furthest.index) == {"mahalanobis", "mahalanobis_tuned"},
    figures={"figures that both have": len(both), **shortfall},
)
if not both.empty:
    show_figure(
        figure,
        "Published against measured",
        f"Each mark is one method on one pair. On the line, the two agree. {overall.stamp}",
    )


# %%
def show_regime(regime, number):
    shown = ours[regime].results.profile.name
    sources = {PUBLISHED: standings.in_regime(printed, regime)}
    spread, stamp = ours[regime].spread, ours[regime].stamp
    for name, own in takewhile(lambda each: each[0] != shown, larger.items()):
        own = standings.in_regime(own, regime)
        if shown in PROFILES and ours[regime].on_benchmarks and not own.empty:
            sources[name] = standings.best_settings(own)
            most = own["seed"].nunique()
            stamp += f""" Lines marked `{name}` are what that profile has finished, with
        {own["network"].iloc[0]} and {"up to " * (most > 1)}{counted(most, "seed")}."""
    sources[OURS] = rows[regime]
    csv = tables.tidy_sources(sources)
    show_table(
        tables.metric_table(sources),
        f"Table {number}",
        f"""
        AUROC (%) of every method on {regime} data. Higher is better, and the best of each line is
        in bold. Published figures are means of three runs, and ours are {spread}. {stamp}
        """,
        csv,
    )
    show_table(
        tables.metric_table(sources, "fnr95", bold="lowest"),
        f"Table {number}, continued",
        f"FNR@95 (%) on {regime} data. Lower is better. Ours is {spread}. {stamp}",
        csv,
    )
    behind = {
        name: standings.regrets(sources[name]).droplevel("regime") for name in (PUBLISHED, OURS)
    }
    show_table(
        tables.regret_map(behind),
        f"Behind the best, on {regime} data",
        f"The AUROC points by which each method trails the best of its line. Darker is worse. {ours[regime].stamp}",
        csv,
    )


# %% [markdown]
# ## Full data

# %%
show_regime("full", 8)

# %% [markdown]
# ## Low data

# %%
show_regime("low", 9)

# %% [markdown]
# ## Near and far
#
# OpenOOD {cite:p}`yang2022` reports two means for each ID set. *Near* OOD sets show the same kind
# of thing as the ID set, and *far* ones something else. For CIFAR-10 and CIFAR-100 it counts the other
# CIFAR and TinyImageNet as near, and SVHN as far. We add STL-10 to the near sets, and CelebA and LSUN to
# the far ones. All of SVHN's OOD sets are far. Our sets are not OpenOOD's, so neither are our means.

# %% tags=["show-input"]
near = overall.results.profile.near_pairs
at_best = standings.best_settings(overall.rows)
by_source = {PUBLISHED: printed.merge(at_best[["id", "ood"]].drop_duplicates()), OURS: at_best}
grouped = {name: standings.near_and_far(r, near) for name, r in by_source.items() if not r.empty}

# %%
lines = ["regime", "id", "ood"]
show_table(
    tables.metric_table(grouped, lines=lines),
    "Near and far means",
    f"""
    Mean AUROC (%) over the near OOD sets, and over the far ones. The published figures are limited to the
    pairs that we have. Ours is {overall.spread}. {overall.stamp}
    """,
    tables.tidy_sources(grouped),
)
if overall.results.profile.more_networks:  # of a reader's own profile
    every = ask(paper.own_study)
    grouped = {OURS: standings.near_and_far(standings.best_settings(every.rows), near)}
    show_table(
        tables.metric_table(grouped, lines=lines).rename_axis(index={"network": "Network"}),
        "Near and far means on every network",
        f"AUROC (%), {every.spread}. A checkpoint is one network, with no spread. {every.stamp}",
        every.rows,
    )
