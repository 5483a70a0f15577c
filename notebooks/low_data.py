# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Low data: does the order survive?

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's
temperature = 1000.0  # ODIN's T
epsilon = 0.0  # the input step ε of ODIN and Mahalanobis
references = 20  # POD's M, the number of reference images per class

# %% tags=["remove-cell"]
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
from oodpaper.report.names import regime_name
from oodpaper.report.prose import share
from oodpaper.report.published import published
from oodpaper.report.standings import TABLE_1
from oodpaper.report.tables import OURS, PUBLISHED
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## The same study, on a tenth of the images
#
# Perhaps a narrower setting has a clear winner. Labelled images are often scarce, as in medicine or
# ecology, so the paper repeats everything on the first 10% of each class. It trains for five times
# as many epochs, and leaves the test sets whole. Both the classifier and the detectors that are
# fitted to the training set now have less to learn from.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
settings = {"temperature": temperature, "epsilon": epsilon, "references": references}
ours = ask(paper.untuned, **settings)
printed = standings.of_methods(published("results"), TABLE_1)
show_source(paper.untuned, paper.untuned_detectors)

# %% [markdown]
# Four detectors make six *match-ups* of one against another. A match-up's leader is the side that
# wins more pairs, and the paper's claim is that less data changes it.

# %% tags=["show-input"]
counts = standings.count_wins(ours.rows)
reversed_ours = standings.reversals(counts)
reversed_printed = standings.reversals(standings.count_wins(printed))

figure, axes = style.subplots(1, 2, sharey=True)
for axis, (title, rows) in zip(
    axes, {PUBLISHED: printed, ours.label: ours.rows}.items(), strict=True
):
    places = standings.as_printed(standings.means(rows)).rank(axis=1, ascending=False)
    for method, mean_place in places.groupby("regime").mean().rename(regime_name).items():
        axis.plot(mean_place, markersize=8, **style.point_style(method))
    axis.set(title=title, xlim=(-0.25, 1.25), ylim=(4.15, 0.85), yticks=[1, 2, 3, 4])
axes[0].set_ylabel("Mean place (1 is best)")
style.detector_legend(figure, TABLE_1)

# %% tags=["answer"]
sources = {PUBLISHED: printed, OURS: ours.rows}
judge(
    claims.DATA_SIZE,
    ours,
    paper=f"Between two detectors, less data changes the leader in {len(reversed_printed)} of 6 match-ups.",
    ours=f"""We compare the four detectors two at a time. With less data, the one that usually wins
    changes in {share(len(reversed_ours), 6, "comparison")}.""",
    box="answer",
)
show_figure(
    figure,
    "Mean place in each regime",
    f"""
    The detectors are placed first to fourth on each pair, and their places averaged. Lines that
    cross change order on average, though the same one may still win more pairs. Low data is 10% of
    the training set in the paper, and {100 * ours.results.profile.fraction:g}% in ours. {ours.stamp}
    """,
)

# %% tags=["show-input"]
by_seed = ours.rows.groupby(["regime", "method", "seed"], sort=False)["auroc"].mean().reset_index()
printed_means = printed.groupby(["regime", "method"], sort=False)["auroc"].mean().reset_index()
mean = by_seed.pivot_table("auroc", "method", "regime")
change = mean["low"] - mean["full"]

# %%
show_table(
    tables.metric_table({PUBLISHED: printed_means, OURS: by_seed}, lines=["regime"]),
    "Mean AUROC over the pairs",
    f"""
    In percent, over the paper's 16 pairs and our {len(ours.rows.groupby(["id", "ood"]))}. Ours is
    {ours.spread}. The best of each line is in bold. {ours.stamp}
    """,
    csv=tables.tidy_sources(sources),
)
say(
    f"""
    In the paper, less data hurts all four about equally. On our networks it costs each of them between
    {-change.max():.0f} and {-change.min():.0f} points, and the two that read the confidence lose the most.
    """,
    when=change[["msp", "odin"]].max() < change[["mahalanobis", "pod"]].min() and change.max() < 0,
    figures=change,
)

# %% [markdown]
# ## Who leads now?
#
# The paper puts Mahalanobis's losses down to its covariance, which must now be estimated from a
# tenth of the images. That is its case for POD, its own proposal, which estimates none. The paper
# does not test this cause.

# %% tags=["show-input"]
low = ask(paper.untuned, regime="low", **settings)
printed_low = standings.in_regime(printed, "low")
wins, printed_wins = (standings.count_wins(r).loc["low"]["wins"] for r in (low.rows, printed_low))
pairs = len(standings.means(low.rows))

# %%
if low.extent != ours.extent:
    say(f"This section needs only low data, on which larger networks have run. {low.stamp}")
judge(
    claims.ODIN_LEADS,
    low,
    paper=f"ODIN beats each of them on at least {printed_wins['odin'].min()} of the 16 pairs.",
    ours=f"ODIN beats each of the other three on at least {wins['odin'].min()} of the {pairs} pairs.",
)
judge(
    claims.POD_LEADS,
    low,
    paper=f"""POD beats Mahalanobis on {printed_wins["pod", "mahalanobis"]} pairs, and MSP on
    {printed_wins["pod", "msp"]} by [our recount](errata.ipynb#the-win-counts).""",
    ours=f"""POD beats Mahalanobis on {wins["pod", "mahalanobis"]} of the {pairs} pairs, and MSP on
    {wins["pod", "msp"]}.""",
)
show_figure(
    figures.dots({PUBLISHED: printed_low, low.label: low.rows}),
    "AUROC on low data",
    f"""
    Each line is a pair and each mark a detector. Ours is {low.spread}. [Table 9](#table-9) has
    the figures. {low.stamp}
    """,
    csv=tables.tidy_sources({PUBLISHED: printed_low, OURS: low.rows}),
)

# %% [markdown]
# If the order depends on the amount of data, averaging over more pairs cannot settle it, and you
# cannot easily know which regime your own data is in. [An appendix](full_vs_low.ipynb) follows each
# match-up from one regime to the other, and [When does the order flip?](beyond_flips.ipynb) tries
# the amounts in between.
