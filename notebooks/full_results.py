# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Full results

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's

# %% tags=["remove-cell"]
from contextlib import suppress

import pandas as pd

from oodpaper.book import (
    Inquiry,
    answer,
    check_parameters,
    remark,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import standings, style, tables
from oodpaper.report.names import network_name
from oodpaper.report.prose import counted, listing, literal, named
from oodpaper.report.published import published
from oodpaper.report.tables import PUBLISHED
from oodpaper.study import paper
from oodpaper.study.committed import NotCommittedError
from oodpaper.study.finished import NotRunError

check_parameters(globals())

# %% [markdown]
# Tables 8 and 9, of the paper's Appendix H, hold the figures behind every win count: seven methods on
# each pair, in both regimes. A *tuned* method has had its settings chosen on the very OOD test images
# that it is scored on. Each method is shown over all the seeds that it has.

# %% tags=["experiment"]
regimes = ("full", "low")


def rows_by_network(ask):
    """The best setting of each method, under the label of its network."""
    found = {}
    for regime in regimes:
        parts = [ask(paper.tuning, regime=regime)]
        with suppress(NotRunError):
            parts.append(ask(paper.full_results, "finetuned", regime=regime))
        for part in (part for part in parts if part.origin == parts[0].origin):
            for label, rows in (part.beside() | {part.label: part.rows}).items():
                found[label] = pd.concat([found.get(label), standings.best_settings(rows)])
    return found


ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.tuning)
printed, measured = published("results"), rows_by_network(ask)
show_source(paper.full_results)


# %% tags=["show-input"]
def means(rows):
    return rows.groupby(["regime", "id", "ood", "method"], sort=False)[["auroc", "fnr95"]].mean()


def differences(rows, standard):
    """In AUROC points, for each method, pair and regime that both have."""
    return (means(rows) - means(standard))["auroc"].dropna()


gaps = {label: differences(rows, printed) for label, rows in measured.items()}
gaps = {label: gap for label, gap in gaps.items() if not gap.empty}

reference = {}  # the book's own rows, for a reader who has run the study
if ask.own and gaps:
    with suppress(NotCommittedError):
        reference = rows_by_network(Inquiry(None, "committed"))


# %%
def network_of(rows):
    return literal(network_name(rows["network"].iloc[0]))


def seeds_of(rows):
    """Such as "3 seeds (1 for POD+FT)"."""
    by_id = (
        rows.groupby(["method", "id"], sort=False)["seed"].nunique().groupby("method", sort=False)
    )
    most = by_id.max()
    fewer = [f"{n} for {named(own.index)}" for n, own in most.groupby(most) if n < most.max()]
    text = ("up to " if (by_id.min() < most).any() else "") + counted(most.max(), "seed")
    return f"{text} ({'; '.join(fewer)})" if fewer else text


def extent_of(rows):
    seeds = (f"{seeds_of(own)} on {regime} data" for regime, own in rows.groupby("regime"))
    return f"{network_of(rows)}, with {listing(seeds)}"


def nearness(gap):
    count, side = max(((gap < 0).sum(), "lower"), ((gap > 0).sum(), "higher"))
    return f"{gap.abs().mean():.1f} points on average, and {count} of the {len(gap)} are {side}"


extent = "; and on ".join(map(extent_of, measured.values()))

# %% tags=["answer"]
whose, sentences = "your" if ask.own else "our", []
for label, gap in gaps.items():
    only = gap.index.unique("regime")
    where = network_of(measured[label]) + (f", with {only[0]} data only" if len(only) == 1 else "")
    sentences.append(
        f"On {where}, {whose} AUROCs differ from the published ones by {nearness(gap)}."
    )
for rows in reference.values():
    if not (gap := differences(measured[ours.label], rows)).empty:
        sentences.append(
            f"Your AUROCs differ from the book's own runs of {network_of(rows)} by {nearness(gap)}."
        )
if ours.label in gaps:
    by_method = gaps[ours.label].abs().groupby("method").mean()
    sentences.append(
        f"The method furthest from its published figures is {named(by_method.idxmax())}, by "
        f"{by_method.max():.1f} points" + f" on {network_of(ours.rows)}" * (len(gaps) > 1) + "."
    )
else:
    by_method = means(measured[ours.label])["auroc"].groupby("method").mean()
    sentences.append(
        f"These runs share no pair of datasets with the paper, so they cannot be compared with its "
        f"figures. Their mean AUROC ranges from {by_method.min():.1f} for {named(by_method.idxmin())} "
        f"to {by_method.max():.1f} for {named(by_method.idxmax())}."
    )
answer(" ".join(sentences), extent)

if gaps:
    figure, axes = style.subplots(1, len(gaps), height=4.3, sharex=True, sharey=True)
    for axis, (label, gap) in zip(axes, gaps.items(), strict=True):
        theirs = means(printed)["auroc"][gap.index]
        for method, x in theirs.groupby("method"):
            axis.plot(x, x + gap[x.index], ls="none", ms=5, **style.point_style(method))
        axis.axline((75, 75), slope=1, color=style.GREY, linewidth=1)
        axis.set(title=label, xlabel="Published AUROC (%)")
    axes[0].set_ylabel("Measured AUROC (%)")
    style.detector_legend(figure, printed["method"].unique())
    show_figure(
        figure,
        "Published against measured",
        """
        Each mark is one method on one pair, in one regime. On the line, the measured AUROC equals the
        published one; below it, the measured one is lower.
        """,
        csv=tables.tidy_sources({PUBLISHED: printed} | measured),
    )
remark(
    """
    The two panels differ in more than the network's width. The narrower network also trains for fewer
    epochs, and has run more of the methods and regimes. Both panels use [stand-ins for some test sets](what_was_run.ipynb#images).
    """,
    tested=len(gaps) == 2,
)


# %%
def behind_the_best(rows):
    auroc = standings.spread_out(means(rows)["auroc"].droplevel("regime"), "method").dropna(axis=1)
    return auroc.rsub(auroc.max(axis=1), axis=0).round(6)


def show_regime(regime, number):
    found = {label: standings.in_regime(rows, regime) for label, rows in measured.items()}
    found = {label: rows for label, rows in found.items() if not rows.empty}
    sources = {PUBLISHED: standings.in_regime(printed, regime)} | found
    csv = tables.tidy_sources(sources)
    seeds = {label: f"{literal(label)} has {seeds_of(rows)}." for label, rows in found.items()}
    note = f"""Published figures are means of three runs. {" ".join(seeds.values())} A cell with several
        seeds gives their mean and standard deviation."""
    show_table(
        tables.metric_table(sources),
        f"Table {number}",
        f"""
        AUROC (%) of every method on {regime} data. Higher is better. The best of each line is in bold,
        and the lower FNR@95 breaks a tie; methods that tie on both share the bold. {note}
        """,
        csv,
    )
    show_table(
        tables.metric_table(sources, "fnr95", bold="lowest"),
        f"Table {number}, continued",
        f"""
        FNR@95 (%) on {regime} data: the share of ID images that are flagged when 95% of the OOD images
        are. The lowest of each line is the best, and in bold; the higher AUROC breaks a tie. {note}
        """,
        csv,
    )
    fullest = max(found, key=lambda label: len(means(found[label])))
    compared = {name: sources[name] for name in (PUBLISHED, fullest)}
    show_table(
        tables.regret_map({name: behind_the_best(rows) for name, rows in compared.items()}),
        f"Behind the best, on {regime} data",
        f"""
        The AUROC points by which each method trails the best of its line in Table {number}. Darker is
        worse. {seeds[fullest]}
        """,
        tables.tidy_sources(compared),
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
# the far ones. All of SVHN's OOD sets are far. Our sets are not OpenOOD's, so these means cannot be
# compared with its leaderboard.

# %% tags=["show-input"]
near = ours.results.profile.near_pairs
shared = printed.merge(ours.rows[["id", "ood"]].drop_duplicates())
by_source = {PUBLISHED: shared} | measured
grouped = {name: standings.near_and_far(r, near) for name, r in by_source.items() if not r.empty}

# %%
lines = ["regime", "id", "ood"]
show_table(
    tables.metric_table(grouped, lines=lines),
    "Near and far means",
    f"""
    Mean AUROC (%) over the near OOD sets, and over the far ones. The published figures are limited to the
    pairs that we have. The measured ones rest on {extent}.
    """,
    tables.tidy_sources(grouped),
)
if ours.results.profile.more_networks:  # of a reader's own profile
    every = ask(paper.own_study)
    grouped = {every.label: standings.near_and_far(standings.best_settings(every.rows), near)}
    show_table(
        tables.metric_table(grouped, lines=lines).rename_axis(index={"network": "Network"}),
        "Near and far means on every network",
        f"AUROC (%), {every.spread}. A checkpoint is one network, with no spread. {every.stamp}",
        every.rows,
    )
