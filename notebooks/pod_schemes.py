# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # POD's scoring schemes and references

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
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
    show_figure,
    show_source,
    show_table,
    toys,
)
from oodpaper.book.toys import ToyDetectors, toy_2
from oodpaper.report import claims, figures, standings, style, tables
from oodpaper.report.names import dataset_name, network_name
from oodpaper.report.prose import counted, listing, literal
from oodpaper.report.published import published
from oodpaper.report.tables import PUBLISHED
from oodpaper.report.verdicts import Claim
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# ## A family of scores
#
# POD compares an image with $M$ *references*, or training images, from each of the $C$ classes. A
# *scheme* makes one score of those $C \times M$ distances, in two steps (the paper's Appendix E). A
# function $g_{ex}$ combines the distances to one class's references, and $g_{cls}$ combines the classes:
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
# | (min, min) | the nearest reference | one stray reference vouches for all around it |
# | (min, average) | the nearest class as a whole; this is POD | it takes each class for a ball |
# | (average, average) | the centre of all the data | the centre may lie between the classes |
#
# The sign needs care. With $g_{cls} = \min$, a small distance means ID. With the average, the
# authors' code takes a *large* distance to mean ID. That bets on a network pushing the images that
# it knows outwards, away from the other classes. We follow the code, except on the toy, whose
# published figure needs the other sign.
#
# ## On Toy 2
#
# [Toy 2](toys.ipynb) has a few stray training points close to its OOD points. It tests whether a
# scheme is misled by them.

# %% tags=["show-input"]
three = ["(min, average)", "(average, average)", "(min, min)"]
toy = ToyDetectors(toy_2(seed=0))
on_toy = standings.of_methods(toys.auroc_rows({2: toy_2}, draws), three)

# %%
show_figure(
    toys.toy_figure(toy, {scheme: scheme for scheme in three}),
    "Three schemes on Toy 2",
    "Our draw of the toy, from seed 0. Darker is more in-distribution. Every training point is a reference.",
    csv=on_toy[on_toy["seed"] == 0],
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
# The paper chose POD's scheme from the toy and from Table E.3, and so with OOD test results in view.
# It notes that the best scheme itself changes from pair to pair.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
settings = {"references": references, "reference_counts": reference_counts}
ours = ask(paper.pod_schemes, "schemes", regime="low", **settings)
largest = ask(paper.pod_schemes, "schemes", regime="low", largest=True, **settings)
show_source(paper.pod_schemes)

# %% tags=["show-input"]
measured = {
    name: standings.of_methods(standings.with_schemes(rows), three)
    for name, rows in (ours.beside() | {ours.label: ours.rows}).items()
}
printed = standings.with_schemes(published("pod_schemes").query("table == 'E.3'"))
sources = {PUBLISHED: printed} | measured
mean = {name: rows.groupby("method")["auroc"].mean()[three] for name, rows in sources.items()}
all_nine = {
    name: rows.groupby(["g_cls", "g_ex", "seed"], sort=False)["auroc"].mean().reset_index()
    for name, rows in (ours.beside() | {ours.label: ours.rows}).items()
}


# %%
def network_of(rows):
    return literal(network_name(rows["network"].iloc[0]))


def seeds_beside(evidence):
    return " ".join(
        f"{literal(name)} has {counted(rows['seed'].nunique(), 'seed')}."
        for name, rows in evidence.beside().items()
    )


figure, (axis,) = style.subplots(height=1.3 + 0.55 * len(sources))
for y, (name, rows) in enumerate(sources.items()):
    for offset, scheme in zip([-0.2, 0, 0.2], three, strict=True):
        own = standings.of_methods(rows, [scheme])
        spread = own.groupby("seed")["auroc"].mean().std() if "seed" in own else 0
        axis.errorbar(
            mean[name][scheme], y + offset, xerr=spread, lw=1, **style.point_style(scheme)
        )
    axis.axhspan(y - 0.42, y + 0.42, color="#f4f4f4", zorder=0)
axis.set_yticks(range(len(sources)), sources)
axis.set(xlabel="Mean AUROC (%)", ylim=(len(sources) - 0.5, -0.5))
axis.grid(axis="y", visible=False)
style.detector_legend(figure, three)

# %% tags=["answer"]
best_scheme = Claim(
    "POD's best way to combine its distances is (min, average).",
    lambda t: [[(t[three[0]] - t[other]).mean() for other in three[1:]]],
    lambda rows: standings.of_methods(standings.with_schemes(rows), three),
)
in_words = {
    name: "{:.1f}, against {:.1f} for (average, average) and {:.1f} for (min, min)".format(*values)
    for name, values in mean.items()
}
judge(
    best_scheme,
    largest,
    paper=f"""That scheme scores an image by its average distance to a few training images of the nearest class.
    (average, average) takes the average over all classes, and (min, min) the single nearest image.
    On low data, over {counted(printed["ood"].nunique(), "OOD set")}, (min, average) has a mean AUROC of {in_words[PUBLISHED]}.""",
    ours=f"We have {counted(ours.rows['ood'].nunique(), 'OOD set')}. "
    + " ".join(
        f"On {network_of(rows)}, (min, average) scores {in_words[name]}."
        for name, rows in measured.items()
    ),
    box="answer",
)
show_figure(
    figure,
    "The three schemes on images",
    f"""
    POD's AUROC on low data, averaged over the OOD sets that each source has in [Table E.3](#table-e-3).
    A bar, where there are several seeds, is their standard deviation.
    {literal(ours.label)} has {counted(ours.seeds, "seed")}. {seeds_beside(ours)}
    """,
    csv=tables.tidy_sources(sources),
)

# %%
show_table(
    tables.metric_table(sources),
    "Table E.3",
    f"""
    POD's AUROC (%) on low data under the three schemes. The best of each line is in bold. Our figures
    are {ours.spread}. {ours.stamp} {seeds_beside(ours)}
    """,
    csv=tables.tidy_sources(sources),
)
square = tables.metric_table(all_nine, lines=["g_cls"], columns="g_ex", bold=None)
square.index.names = ["Over classes", *square.index.names[1:]]
show_table(
    square.add_suffix(" over references"),
    "All nine schemes",
    f"""
    Mean AUROC (%) over the OOD sets, with {dataset_name(ours.rows["id"][0])} as ID on low data.
    The figures are {ours.spread}. The maximum over classes is negated, as the minimum is. {ours.stamp}
    {seeds_beside(ours)}
    """,
    csv=tables.tidy_sources(ours.beside() | {ours.label: ours.rows}),
)

# %% [markdown]
# ## How many references?
#
# Each further reference is one more distance to compute for every class. The paper settles on
# $M = 20$. The references are the first $M$ training images of each class, or all of a smaller class.

# %% tags=["show-input"]
counts = ask(paper.pod_schemes, "references", largest=True, **settings)
by_count = counts.rows.groupby("references")["auroc"].mean()
panels = {counts.label: counts.rows}
panels |= {name: standings.complete_seeds(rows) for name, rows in counts.beside().items()}

# %%
figure, axes = style.subplots(1, len(panels), sharey=True)
entries = {}
for axis, (name, rows) in zip(axes, panels.items(), strict=True):
    entries |= figures.curves(axis, rows, "references")
    axis.set(title=name, xscale="log", xlabel="References per class, M")
    axis.set_xticks(by_count.index, map(str, by_count.index))
    axis.minorticks_off()
axes[0].set_ylabel("AUROC (%)")
style.legend(figure, entries)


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
    paper="Appendix B.5 reports that fewer usually did harm and more did little good. It gives no figures.",
    ours=f"""Over all pairs in both regimes, POD's mean AUROC is {listing(f"{value:.1f} with {count}" for count, value in by_count.tail(3).items())}
    references.""",
)
show_figure(
    figure,
    "AUROC against the number of references",
    f"""
    POD's AUROC, averaged over all pairs. The curves are {counts.spread}. {counts.stamp}
    {seeds_beside(counts)}
    """,
    csv=tables.tidy_sources(panels),
)
