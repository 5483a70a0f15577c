# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Fine-tuning on pairs of images: POD+FT

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of each class's training images; by default 0.1
epochs = None  # the length of training; by default the profile's
references = 20  # M, the number of reference images per class

# %% tags=["remove-cell"]
from oodpaper.book import (
    Inquiry,
    check_parameters,
    judge,
    say,
    show_algorithm,
    show_figure,
    show_source,
    show_table,
)
from oodpaper.report import claims, figures, standings, tables
from oodpaper.report.names import dataset_name
from oodpaper.report.published import published
from oodpaper.report.tables import PUBLISHED
from oodpaper.study import paper
from oodpaper.training.finetuning import PairClassification

check_parameters(globals())

# %% [markdown]
# ## Learning the distance
#
# POD measures distances between features that were trained to classify, and not to be compared. The
# paper's Appendix F trains them for comparing too. It replaces the classifier's last layer by one that
# looks at two images, and gives the logit that they belong to *different* classes.
#
# $$
# \operatorname{Pairwise}(x_1, x_2) = b + \sum_{k=1}^d w_k \big(h(x_1)_k - h(x_2)_k\big)^2 \tag{16}
# $$

# %% tags=["remove-input"]
show_algorithm(
    "Algorithm 5",
    """
    Fine-tuning on pairs. Start from a trained classifier, and initialise $w$ and $b$ once. Then, in
    each epoch:

    1. Draw new pairs. Every other one is two distinct images of one random class, labelled 0. The
       rest are an image each from two different random classes, labelled 1.
    2. Train the whole network, $w$ and $b$ on them, by the binary cross-entropy of Eq. 16.
    """,
    PairClassification,
)

# %% [markdown]
# In the paper's recipe, the classifier is trained for fewer epochs than POD's, and an epoch of
# pairs shows no more images than an ordinary one, so POD+FT gets no extra training ([Table
# 3](#table-3)). The learned logit then takes the place of the distance in Eq. 5:
#
# $$
# S_{POD+FT}^i(x) = \frac{1}{M} \sum_{j=1}^M \operatorname{Pairwise}(x, z_{ij}), \tag{17}
# $$
#
# $$
# S_{POD+FT}(x) = \frac{1}{C} \sum_{i=1}^C S_{POD+FT}^i(x). \tag{18}
# $$
#
# Eq. 18 has no minus sign, and that is no misprint. An ID image is confidently *different* from the
# references of all classes but one, so its average is high.

# %% tags=["experiment"]
ask = Inquiry(profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs)
ours = ask(paper.finetuning, "untuned", "finetuned", references=references)
schemes = ask(paper.finetuning, "schemes", "finetuned_schemes", references=references)
show_source(paper.finetuning)

# %% tags=["show-input"]
both = {PUBLISHED: published("results"), ours.label: ours.rows}
gains = {
    name: standings.gains_over_baselines(rows, {"pod_ft": "pod"}) for name, rows in both.items()
}
printed_record, record = (
    standings.count_wins(rows, ["pod", "pod_ft"]).xs("pod_ft", level="method").sum()
    for rows in both.values()
)

# %% tags=["answer"]
median = -claims.FINETUNING.effect(ours.rows)
judge(
    claims.FINETUNING,
    ours,
    paper=f"""POD+FT is POD on a network that was further trained to tell whether two images share a class.
    It beats plain POD in {printed_record["wins"]} of {printed_record["pairs"]} cases, where a case is one ID
    set against one OOD set, on full or on low data.""",
    ours=f"""POD+FT beats POD in {record["wins"]} of {record["pairs"]} cases. In the median case its AUROC is
    {abs(median):.1f} points {"higher" if median > 0 else "lower"}.""",
    box="answer",
)
show_figure(
    figures.dots(gains, "gain", "AUROC points over POD"),
    "What fine-tuning adds",
    f"""
    POD+FT's AUROC less POD's, so a mark left of zero is a loss. Only the seeds that both detectors have
    are used. Our marks are {ours.spread}. {ours.stamp}
    """,
    csv=tables.tidy_sources(
        {name: standings.of_methods(r, ["pod", "pod_ft"]) for name, r in both.items()}
    ),
)

# %% [markdown]
# ## Which scheme?
#
# A [scheme](pod_schemes.ipynb) is a way to combine the distances into one score. Eq. 18 averages over
# the classes, which is the scheme (average, average). Plain POD takes the nearest class: (min, average).
# The paper chose POD+FT's scheme from Table 7, and so with OOD test results in view.

# %%
printed = standings.with_schemes(published("pod_schemes").query("table == '7'"))
three = printed["method"].unique()
full = standings.with_schemes(standings.in_regime(schemes["finetuned_schemes"], "full"))
sources = {PUBLISHED: printed, schemes.label: standings.of_methods(full, three)}
show_table(
    tables.metric_table(sources),
    "Table 7",
    f"""
    POD+FT's AUROC (%) on the full data under three schemes. Our figures are {schemes.spread}. The best of
    each line is in bold. {schemes.stamp}
    """,
    csv=tables.tidy_sources(sources),
)

# %% [markdown]
# ## The training, or the scheme?
#
# POD+FT differs from POD in two ways at once: its training and its scheme. The paper does not separate
# them, so here are both detectors under each scheme. Read down a column for the effect of fine-tuning, and along a
# line for that of the scheme.

# %% tags=["show-input"]
rows = schemes.rows.assign(scheme=standings.with_schemes(schemes.rows)["method"])
rows = rows[rows["scheme"].isin(three)]
by_seed = rows.groupby(["regime", "method", "scheme", "seed"], sort=False)["auroc"].mean()
mean = rows.groupby(["method", "scheme"])["auroc"].mean()
plain, rescored = mean["pod", "(min, average)"], mean["pod", "(average, average)"]
finetuned = mean["pod_ft", "(average, average)"]

# %%
show_table(
    tables.metric_table(
        {schemes.label: by_seed.reset_index()}, lines=["regime", "method"], columns="scheme"
    ),
    "POD and POD+FT under the same schemes",
    f"""
    Mean AUROC (%) over the OOD sets, with {dataset_name(rows["id"].iloc[0])} as ID. The figures are
    {schemes.spread}. The best of each line is in bold. {schemes.stamp}
    """,
    csv=rows,
)
say(
    f"""
    Averaged over both regimes of this table, plain POD scores {plain:.1f}. Giving it POD+FT's scheme,
    with no fine-tuning, makes that {rescored:.1f}. Fine-tuning as well makes it {finetuned:.1f}.
    """
)

# %% [markdown]
# The paper suggests a reason for the loss that it reports. A network that is free to change all its
# features may fit the pair task at the cost of other uses, as has been seen with self-supervised tasks
# {cite:p}`kolesnikov2019`. Neither the paper nor this book tests that explanation.
# [Table G](#table-g) shows what fine-tuning does to the accuracy of classification.
