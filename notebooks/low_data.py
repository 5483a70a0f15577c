# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Low data: does the order survive?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's
temperature = 1000.0  # ODIN's T
epsilon = 0.0  # the input step ε of ODIN and Mahalanobis
references = 20  # POD's M, the number of reference images per class

# %% tags=["remove-cell"]
from itertools import combinations
from textwrap import fill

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
from oodpaper.report.names import detector_name, regime_name
from oodpaper.report.prose import counted, listing, named, share
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_1
from oodpaper.report.tables import PUBLISHED
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## The same study, on a tenth of the images
#
# Perhaps a narrower setting has a clear winner. Labelled images are often scarce, as in medicine or
# ecology, so the paper repeats [its study](full_data.ipynb) on *low data*: the first 10% of each
# class's training images. It trains for five times as many epochs, and leaves the test sets whole.
# The classifier now has less to learn from, and so do Mahalanobis and POD, the two detectors that
# are fitted to the training set.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
settings = {"temperature": temperature, "epsilon": epsilon, "references": references}
ours = ask(paper.untuned, **settings)
printed = standings.of_methods(published("results"), TABLE_1)
show_source(paper.untuned, paper.untuned_detectors)

# %% [markdown]
# Four detectors make six *match-ups* of one against another. The leader of a match-up is the
# detector that [wins](problem.ipynb#wins) on more pairs of datasets. We count the match-ups that have
# one leader on the full data, and the other on low data.

# %% tags=["show-input"]
sources = {PUBLISHED: printed, ours.label: ours.rows}
counts = {name: standings.count_wins(rows) for name, rows in sources.items()}
reversed_printed, reversed_ours = map(standings.reversals, counts.values())

# %% tags=["answer"]
overtaking = listing(f"{named(low)} overtook {named(full)}" for full, low in reversed_ours)
record = counts[ours.label]
_, *rivals = closest = (record["wins"] - record["losses"]).abs().idxmin()
nearest = f""". One swap would be enough for the claim, and the closest comparison is
    {" against ".join(map(named, rivals))}: {record["wins"][closest]} pairs to
    {record["losses"][closest]} on {closest[0]} data."""
judge(
    claims.DATA_SIZE,
    ours,
    paper=f"""Four detectors make 6 comparisons of one against another. With 10% of the training
    images, {len(reversed_printed)} of the 6 come out the other way.""",
    ours=f"""We compared four detectors two at a time, to see which of the two wins on more pairs of
    datasets. We then cut the training images to {100 * ours.results.profile.fraction:g}% and compared
    them again. Winner and loser swapped places in {share(len(reversed_ours), 6, "comparison")}"""
    + (f": {overtaking}." if reversed_ours else nearest),
    box="answer",
)

match_ups = list(combinations(TABLE_1, 2))
looks = {
    "full": {"color": style.INK, "marker": "o", "markersize": 5},
    "low": {"color": style.INK, "marker": "o", "markersize": 10, "markerfacecolor": "none"},
}
figure, axes = style.subplots(1, 2, height=3.2, sharey=True)
for axis, (title, count) in zip(axes, counts.items(), strict=True):
    lead = (count["wins"] - count["losses"]).unstack("regime").loc[match_ups]
    colours = [style.OOD_COLOUR if flips else style.GREY for flips in lead.prod(axis=1) < 0]
    axis.hlines(range(6), lead["full"], lead["low"], colours, linewidth=2)
    for regime, look in looks.items():
        axis.plot(lead[regime].to_numpy(), range(6), linestyle="none", **look)
    reach = 1.12 * count["pairs"].max()
    axis.axvline(0, color=style.INK, linewidth=1, linestyle=":")
    axis.set(title=title, xlim=(-reach, reach), ylim=(5.5, -0.5))
axes[0].set_yticks(range(6), [" vs ".join(map(detector_name, both)) for both in match_ups])
figure.supxlabel("Pairs won by the first detector, less pairs won by the second", size="medium")
flip = {"The leader changes": {"color": style.OOD_COLOUR, "linestyle": "-", "linewidth": 2}}
style.legend(figure, {regime_name(regime): look for regime, look in looks.items()} | flip)
show_figure(
    figure,
    "Who leads, on full and on low data",
    f"""
    Each line compares two detectors. To the right of zero the first wins on more pairs of datasets,
    and to the left the second. A line that crosses zero is a change of leader. The published panel
    is [recounted](errata.ipynb#the-win-counts) from the paper's Tables 8 and 9. {ours.stamp}
    """,
    csv=tables.tidy_sources(sources),
)

# %% [markdown]
# ## What does less data cost?
#
# The order can stay as it was while every detector gets worse. So we also compare the mean
# [AUROC](problem.ipynb#two-metrics) on the full data with that on low data.

# %% tags=["show-input"]
# Our runs of the paper's own network, if any
larger = {name: standings.complete_seeds(rows) for name, rows in ours.beside().items()}
means = {
    name: rows.groupby(list(rows.filter(["regime", "method", "seed"])), sort=False)["auroc"].mean()
    for name, rows in (sources | larger).items()
}
printed_change, change = (
    (means[name]["low"] - means[name]["full"]).groupby("method", sort=False).mean()
    for name in sources
)


# %%
def changes(by_method):
    return listing(f"{n:+.1f} for {named(m)}".replace("-", "−", 1) for m, n in by_method.items())


say(
    f"""
    In the paper, less data changes the mean AUROC by {changes(printed_change)}. On
    {ours.label.replace("Our", "our", 1)} the changes are {changes(change)}.
    """
)
note = "".join(
    f" {name} is the paper's own network, with {counted(rows['seed'].nunique(), 'seed')}."
    for name, rows in larger.items()
)
show_table(
    tables.metric_table({name: m.reset_index() for name, m in means.items()}, lines=["regime"]),
    "Mean AUROC over the pairs",
    f"""
    In percent, over the paper's 16 pairs and our {ours.rows.groupby(["id", "ood"]).ngroups}. The best
    of each line is in bold. Each of our figures is {ours.spread}. {ours.stamp}{note}
    """,
    csv=tables.tidy_sources(sources | larger),
)

# %% [markdown]
# ## Who leads now?
#
# In the paper, Mahalanobis falls behind on low data. The authors blame its covariance matrix, which
# must now be estimated from a tenth of the images. That is their case for POD, their own detector,
# which needs no covariance. They do not test this cause.
#
# The next two claims need only low data, so they are judged on the largest network that we have
# trained on low data.

# %% tags=["show-input"]
low = ask(paper.untuned, regime="low", **settings)
largest = ask(paper.untuned, regime="low", largest=True, **settings)
printed_low = standings.in_regime(printed, "low")
wins, low_wins, printed_wins = (
    standings.count_wins(rows).loc["low"]["wins"] for rows in (largest.rows, low.rows, printed_low)
)
pairs = len(standings.means(largest.rows))

# %%
judge(
    claims.ODIN_LEADS,
    largest,
    paper=f"""ODIN beats each of the other three on at least {printed_wins["odin"].min()} of the 16
    pairs.""",
    ours=f"ODIN beats each of the other three on at least {wins['odin'].min()} of the {pairs} pairs.",
)
judge(
    claims.POD_LEADS,
    largest,
    paper=f"""POD beats Mahalanobis on {printed_wins["pod", "mahalanobis"]} of the 16 pairs, and MSP on
    {printed_wins["pod", "msp"]} by [our recount](errata.ipynb#the-win-counts).""",
    ours=f"""POD beats Mahalanobis on {wins["pod", "mahalanobis"]} of the {pairs} pairs, and MSP on
    {wins["pod", "msp"]}.""",
)
if low.label != largest.label:
    say(
        f"""
        On {low.label.replace("Our", "our", 1)}, a smaller network with
        {counted(low.seeds, "seed")} on low data, ODIN beats each of the other three on at
        least {low_wins["odin"].min()} of the {len(standings.means(low.rows))} pairs. There POD beats
        Mahalanobis on {low_wins["pod", "mahalanobis"]}, and MSP on {low_wins["pod", "msp"]}.
        """
    )
networks = {each.label: each for each in (low, largest)}
panels = {PUBLISHED: printed_low} | {name: each.rows for name, each in networks.items()}
scales = " ".join(
    f"{name} has {counted(each.seeds, 'seed')}: each mark is {each.spread}."
    if each.seeds > 1
    else f"{name} has one seed."
    for name, each in networks.items()
)
show_figure(
    figures.dots({fill(name, 18, break_on_hyphens=False): rows for name, rows in panels.items()}),
    "AUROC on low data",
    f"""
    Each line is a pair of datasets and each mark a detector, so the rightmost mark wins. {scales}
    [Table 9](#table-9) has the figures.
    """,
    csv=tables.tidy_sources(panels),
)

# %% [markdown]
# Why does this matter? If the order depends on the amount of data, then no average over more pairs
# can settle it, and you cannot easily tell whether your own training set counts as large or small.
# [An appendix](full_vs_low.ipynb) gives the paper's own figures of the match-ups, and [When does the
# order flip?](beyond_flips.ipynb) tries the amounts of data in between.
