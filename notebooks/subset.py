# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # The first tenth, or a random one?

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
dataset = None  # the ID set; by default cifar10, or digits04 in the demo
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's

# %% tags=["remove-cell"]


from oodpaper.book import Inquiry, check_parameters, judge, show_figure, show_source, show_table
from oodpaper.report import claims, style, tables
from oodpaper.report.names import dataset_name, detector_name
from oodpaper.report.prose import named
from oodpaper.report.verdicts import Claim
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# The low regime trains on the *first* images of each class, so that anyone can rebuild its training
# set. Its results would mislead if those images were unusual.
#
# To check, each seed trains one network on the first images, and another on as many images drawn at
# random. We count the claim as met if each detector's mean AUROC changes by under one point.

# %% tags=["experiment"]
datasets = None if dataset is None else [dataset]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.subset, largest=True)
show_source(paper.subset)

# %% tags=["show-input"]
mean = ours.rows.pivot_table("auroc", "method", "subset")
change = mean["random"] - mean["first"]
much_the_same = Claim(
    "A random tenth of the data gives much the same results as the first.",
    lambda t: [
        [sign * (t[f"{m} random"] - t[f"{m} first"]).mean() for m in mean.index for sign in (1, -1)]
    ],
    lambda rows: (
        rows.assign(method=rows["method"] + " " + rows["subset"])
        .groupby("seed")
        .filter(lambda own: own["subset"].nunique() == 2)
    ),
    threshold=-claims.NEGLIGIBLE,
)

# %% tags=["answer"]
most, kept = change.abs().idxmax(), f"{100 * ours.results.profile.fraction:g}%"
judge(
    much_the_same,
    ours,
    paper="Appendix B.6 says so, and gives no figures.",
    ours=f"""We trained on the first {kept} of {dataset_name(ours.rows["id"].iloc[0])}, and on a random {kept}.
    Of the {len(change)} detectors, {named(most)} moves most: its mean AUROC is {mean["first"][most]:.1f} with
    the first images, and {mean["random"][most]:.1f} with the random ones.""",
    box="answer",
)
order = ours.rows["method"].unique()
by_seed = ours.rows.groupby(["method", "subset", "seed"])["auroc"].mean()
figure, (axis,) = style.subplots(height=3.2)
for y, method in enumerate(order):
    for offset, subset in [(-0.15, "first"), (0.15, "random")]:
        values, look = by_seed[method, subset], style.point_style(method)
        look["markerfacecolor"] = look["color"] if subset == "first" else "white"
        axis.errorbar(values.mean(), y + offset, xerr=values.std(), lw=1, **look)
axis.set_yticks(range(len(order)), map(detector_name, order))
axis.set(title=ours.label, xlabel="Mean AUROC (%)", ylim=(len(order) - 0.5, -0.5))
first = {"color": style.GREY, "marker": "o"}
style.legend(figure, {"First images": first, "Random images": first | {"markerfacecolor": "white"}})
show_figure(
    figure,
    "AUROC on the two kinds of subset",
    f"Each detector's AUROC, averaged over the OOD sets. The marks are {ours.spread}. {ours.stamp}",
    csv=ours.rows,
)

# %%
sources = {f"{name.capitalize()} images": part for name, part in ours.rows.groupby("subset")}
show_table(
    tables.metric_table(sources).rename_axis(index={"Source": "Trained on"}),
    "First against random",
    f"""
    AUROC (%) on each pair. The best of each line is in bold. The figures are {ours.spread}.
    {ours.stamp}
    """,
    csv=ours.rows,
)
