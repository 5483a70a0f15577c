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
from itertools import permutations

import pandas as pd

from oodpaper.book import Inquiry, check_parameters, judge, show_figure, show_source, show_table
from oodpaper.report import claims, figures, tables
from oodpaper.study import paper

check_parameters(globals())

# %% [markdown]
# The low regime trains on the *first* images of each class, so that anyone can rebuild it. That
# would mislead if those images were unusual. The paper's Appendix B.6 says that a random subset
# made no significant difference, and prints no figures.
#
# Here each seed trains one network on the first images, and one on a random draw of its own. Two
# trainings differ even on the same images, so the test is whether a new subset moves the AUROC by
# more than a new seed does alone. We count less than one extra point as no difference.

# %% tags=["experiment"]
datasets = None if dataset is None else [dataset]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.subset, several_seeds=True)
show_source(paper.subset)

# %% tags=["show-input"]
auroc = ours.rows.pivot(index=["ood", "method"], columns=["subset", "seed"], values="auroc")
moved = pd.DataFrame(
    {
        "new seed": (auroc["first", a] - auroc["first", b]).abs().mean(),
        "new seed and subset": (auroc["first", a] - auroc["random", b]).abs().mean(),
    }
    for a, b in permutations(ours.rows["seed"].unique(), 2)
).mean()
alone, both = moved.reindex(["new seed", "new seed and subset"])

# %% tags=["answer"]
judge(
    "A random tenth of the data gives much the same results as the first.",
    both - alone < claims.NEGLIGIBLE if ours.seeds > 1 else None,
    ours,
    paper="Stated in Appendix B.6, without figures.",
    ours=f"""A new seed moves the AUROC by {alone:.1f} points on average, and by {both:.1f} if it also
    draws a random tenth. That is just over our limit for no difference.""",
    when=claims.NEGLIGIBLE <= both - alone < 1.5 * claims.NEGLIGIBLE,
    figures={"seeds, of which the test needs two": ours.seeds, **moved},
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
