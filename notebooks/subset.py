# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # The first tenth, or a random one?

# %% tags=["parameters"]
profile = None  # "paper", "deep", "cpu", "demo" or your file.py:name; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
dataset = None  # the ID set; by default cifar10, or digits04 in the demo
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's

# %% tags=["remove-cell"]


from oodpaper.book import Inquiry, check_parameters, judge, show_figure, show_source, show_table
from oodpaper.report import claims, figures, tables
from oodpaper.report.prose import named
from oodpaper.report.verdicts import Claim
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# The low regime trains on the *first* images of each class, so that anyone can rebuild it. That
# would mislead if those images were unusual. The paper's Appendix B.6 says that a random subset
# made no significant difference, and prints no figures.
#
# Here each seed trains one network on the first images, and one on a random draw of its own.
# We count a change of under one point in each detector's mean AUROC as no difference.

# %% tags=["experiment"]
datasets = None if dataset is None else [dataset]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.subset, several_seeds=True)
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
judge(
    much_the_same,
    ours,
    paper="Stated in Appendix B.6, without figures.",
    ours=f"""Of the four detectors, {named(change.abs().idxmax())} moves most: a random tenth changes its mean AUROC by
    {change.abs().max():.1f} points.""",
    box="answer",
)
sources = {name.capitalize(): part for name, part in ours.rows.groupby("subset", sort=False)}
show_figure(
    figures.dots({f"{name} subset": part for name, part in sources.items()}),
    "AUROC on the two kinds of subset",
    f"Each has {100 * ours.results.profile.fraction:g}% of the training set. Ours only, {ours.spread}. {ours.stamp}",
)

# %%
show_table(
    tables.metric_table(sources),
    "First against random",
    f"AUROC (%), {ours.spread}. The best of each line is in bold. {ours.stamp}",
    csv=ours.rows,
)
