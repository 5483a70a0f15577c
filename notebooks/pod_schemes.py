# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # POD's scoring schemes and references

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's
references = 20  # POD's M, in the comparison of schemes
reference_counts = [1, 2, 5, 10, 20, 50, 100]  # the values of M to compare
draws = 200  # of Toy 2, for the spread

# %% tags=["remove-cell"]
from oodpaper.book import (
    Inquiry,
    check_parameters,
    judge,
    say,
    show_figure,
    show_source,
    show_table,
    toys,
)
from oodpaper.book.toys import ToyDetectors, toy_2
from oodpaper.report import claims, figures, standings, style, tables
from oodpaper.report.names import dataset_name
from oodpaper.report.prose import counted, listing
from oodpaper.report.published import published
from oodpaper.report.tables import OURS, PUBLISHED
from oodpaper.report.verdicts import Claim
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## A family of scores
#
# POD has $C \times M$ distances for each image, and must make one number of them. The paper's
# Appendix E does so in two steps. A function $g_{ex}$ combines the distances to one class's
# examples, and $g_{cls}$ combines the classes:
#
# $$
# \operatorname{dist}(x, z_{ij}) = \lVert h(x) - h(z_{ij}) \rVert_2^2, \tag{13}
# $$
#
# $$
# S_{POD}^i(x) = g_{ex}\big(\{\operatorname{dist}(x, z_{ij})\}_{j=1}^M\big), \tag{14}
# $$
#
# $$
# S_{POD}(x) = \pm\, g_{cls}\big(\{S_{POD}^i(x)\}_{i=1}^C\big). \tag{15}
# $$
#
# | $(g_{cls}, g_{ex})$ | Measures the distance to | Its weak point |
# |---|---|---|
# | (min, min) | the nearest example | one stray example vouches for all around it |
# | (min, average) | the nearest class as a whole; this is POD | it takes each class for a ball |
# | (average, average) | the centre of all the data | the centre may lie between the classes |
#
# The sign needs care. With $g_{cls} = \min$, a small distance means ID. With the average, the
# authors' code takes a *large* distance to mean ID. That bets on a network pushing the images that
# it knows outwards, away from the other classes. We follow the code, except on the toy, whose
# published figure needs the other sign.
#
# ## On Toy 2

# %% tags=["show-input"]
three = ["(min, average)", "(average, average)", "(min, min)"]
toy = ToyDetectors(toy_2(seed=0))
on_toy = standings.of_methods(toys.auroc_rows({2: toy_2}, draws), three)

# %%
show_figure(
    toys.toy_figure(toy, {scheme: scheme for scheme in three}),
    "Three schemes on Toy 2",
    "Darker is more in-distribution. Every training point is a reference; the draw is seed 0's.",
)
show_table(
    toys.spread_table(on_toy, {2: toy}, seed=0).droplevel(0),
    "Table E.2",
    f"AUROC (%) on Toy 2, with every distance negated. The spread is over {counted(draws, 'draw')}.",
    csv=on_toy,
)

# %% [markdown]
# ## On images
#
# The paper bases POD's scheme on the toy and on this table, and so on OOD test results. It notes
# that the best scheme itself changes from pair to pair.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
settings = {"references": references, "reference_counts": reference_counts}
ours = ask(paper.pod_schemes, "schemes", regime="low", **settings)
show_source(paper.pod_schemes)

# %% tags=["show-input"]
sources = {
    PUBLISHED: standings.with_schemes(published("pod_schemes").query("table == 'E.3'")),
    OURS: standings.of_methods(standings.with_schemes(ours.rows), three),
}
printed_mean, mean = (rows.groupby("method")["auroc"].mean().round(1) for rows in sources.values())
all_nine = ours.rows.groupby(["g_cls", "g_ex", "seed"], sort=False)["auroc"].mean().reset_index()

# %% tags=["answer"]
best_scheme = Claim(
    "POD's best way to combine its distances is (min, average).",
    lambda t: [[(t[three[0]] - t[other]).mean() for other in three[1:]]],
    lambda rows: standings.of_methods(standings.with_schemes(rows), three),
)
judge(
    best_scheme,
    ours,
    paper=f"""Its mean AUROC is {printed_mean["(min, average)"]}, just ahead of
    {printed_mean["(min, min)"]} for (min, min).""",
    ours=f"""Its mean AUROC is {mean["(min, average)"]}, against {mean["(min, min)"]} for (min, min) and
    {mean["(average, average)"]} for (average, average).""",
    box="answer",
)

# %%
show_table(
    tables.metric_table(sources),
    "Table E.3",
    f"""
    POD's AUROC (%) on low data under the three schemes. Ours is {ours.spread}. The best of each
    line is in bold. {ours.stamp}
    """,
    csv=tables.tidy_sources(sources),
)
small = Inquiry("cpu", "committed")(paper.pod_schemes, "schemes", regime="low")
on_small = standings.of_methods(standings.with_schemes(small.rows), three)
small_mean = on_small.groupby("method")["auroc"].mean()
behind = small_mean["(average, average)"] - small_mean["(min, average)"]
if ours.on_benchmarks and ours.network != small.network:
    say(
        f"""
        The order depends on the network. On our smallest ones, (min, average) is {behind:.0f} points
        behind (average, average).
        """,
        when=behind > claims.NEGLIGIBLE,
        figures=small_mean,
    )
    show_table(
        tables.metric_table({OURS: on_small}),
        "The schemes on the smallest networks",
        f"As Table E.3, from the committed rows. {small.stamp}",
        csv=on_small,
    )
square = tables.metric_table({OURS: all_nine}, lines=["g_cls"], columns="g_ex", bold=None)
show_table(
    square.add_suffix(" over examples").rename_axis("Over classes"),
    "All nine schemes",
    f"""
    Mean AUROC (%) over the OOD sets, with {dataset_name(ours.rows["id"][0])} as ID on low data.
    Ours only, {ours.spread}. The maximum over classes is negated, as the minimum is. {ours.stamp}
    """,
    csv=ours.rows,
)

# %% [markdown]
# ## How many references?
#
# Appendix B.5 sets $M = 20$: fewer usually did harm, and more added little but cost. It prints no
# figures. The references are the first $M$ training images of each class, or all of a smaller
# class.

# %% tags=["show-input"]
counts = ask(paper.pod_schemes, "references", **settings)
by_count = counts.rows.groupby("references")["auroc"].mean()

figure, (axis,) = style.subplots()
style.legend(figure, figures.curves(axis, counts.rows, "references"))
axis.set(xscale="log", xlabel="References per class, M", ylabel="AUROC (%)")
axis.set_xticks(by_count.index, map(str, by_count.index))
axis.minorticks_off()


# %%
def from_20_on(rows):
    """Each number of references as a method, if there are 20 and more."""
    rows = rows[rows["references"] >= 20].assign(method=lambda kept: kept["references"])
    return rows if rows["method"].min() == 20 < rows["method"].max() else rows[:0]


enough_references = Claim(
    "More than 20 references per class add little.",
    lambda t: [[(t[20] - t[count]).mean() for count in t if count > 20]],
    from_20_on,
    threshold=-claims.NEGLIGIBLE,
)
judge(
    enough_references,
    counts,
    paper="Stated in Appendix B.5, without figures.",
    ours=f"""POD's mean AUROC is {listing(f"{value:.1f} with {count}" for count, value in by_count.tail(3).items())}
    references.""",
)
show_figure(
    figure,
    "AUROC against the number of references",
    f"The mean over all pairs. Ours only, {counts.spread}. {counts.stamp}",
    csv=counts.rows,
)
