# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Is there a best out-of-distribution detector?
#
# A classifier names one of its classes for any image, even one unlike all that it was trained on. An
# *out-of-distribution* (OOD) detector is meant to flag such images. In [*No True State-of-the-Art? OOD
# Detection Methods are Inconsistent across Datasets*](https://arxiv.org/abs/2109.05554), Tajwar et al.
# (2021) ask whether any is simply the best. This book runs their study again.

# %% tags=["parameters"]
profile = None  # to train: "paper", "deep", "cpu", "demo" or file.py:name; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" reads only `book/results/`

# %% tags=["remove-cell"]
from textwrap import fill

import pandas as pd
from matplotlib.patches import Rectangle

from oodpaper.book import Inquiry, check_parameters, say, show_figure
from oodpaper.book.executed import records
from oodpaper.book.findings import badge
from oodpaper.book.show import record
from oodpaper.report import figures, standings, style, tables
from oodpaper.report.claims import DATA_SIZE, NO_BEST
from oodpaper.report.names import detector_name, regime_name
from oodpaper.report.prose import counted, literal
from oodpaper.report.published import published
from oodpaper.report.tables import PUBLISHED
from oodpaper.report.verdicts import TOO_CLOSE
from oodpaper.study import paper

check_parameters(globals())

# %% tags=["reads-pages", "remove-cell"]
found = pd.DataFrame(records(profile, source))  # what each chapter's own notebook concluded
claims, answers = found.query("kind == 'claim'"), found.query("kind == 'answer'")

# %%
ours = Inquiry(profile, source)(paper.untuned)
main = {
    NO_BEST.statement: ("Does the best detector change with the datasets?", "The datasets"),
    DATA_SIZE.statement: (
        "Does the ranking change with the amount of training data?",
        "The amount of data",
    ),
}
findings = claims.set_index("statement").loc[list(main)]


def summary(mark, link):
    """For the book and the README, which mark a verdict and link to a page differently."""
    verdicts, evidence = [], []
    for one in findings.itertuples():
        question, topic = main[one.Index]
        verdicts.append(f"- {question} {mark(one.verdict)}")
        basis = f"This is [judged on {one.scale}]({link.format(one.page)})."
        evidence.append(f"**{topic}.** {one.text} {basis}")
    opening = (
        "**The paper finds no best detector,** and answers yes to two questions. Our verdicts:"
    )
    parts = [opening, "\n".join(verdicts)]
    if (findings["verdict"] == TOO_CLOSE).any():
        parts.append("*Too close to call* means that chance could explain our result.")
    if ours.on_benchmarks and not ours.results.profile.trains_as_the_paper:
        evidence.append("The paper's own network is a full-width ResNet-34.")
    if findings["loan"].any():
        evidence.append(
            "One training cannot show how much a result varies, so we estimate that from other "
            "networks that we trained several times."
        )
    return "\n\n".join(parts + evidence)


if not ours.on_benchmarks:
    say(
        """
        **This book shows the machinery on toy images,** so its figures say nothing about the paper. For
        the book of measured results, run `make book`, which needs no download or training.
        """,
        box="changed",
    )
say(summary(badge, "{}.ipynb"), box="answer")

printed = standings.of_methods(published("results"), standings.TABLE_1)
sources = {PUBLISHED: printed, ours.label: ours.rows}
sources |= {name: standings.complete_seeds(rows) for name, rows in ours.beside().items()}
figure, panels = figures.panels_by_pair(sources, line_height=0.19)
panels[0][0].get_gridspec().set_width_ratios(
    [rows["regime"].nunique() for rows in sources.values()]
)
for (axis, heights), (name, rows) in zip(panels, sources.items(), strict=True):
    regimes = sorted(rows["regime"].unique())
    for x, regime in enumerate(regimes):
        for best in standings.winners(standings.in_regime(rows, regime)).itertuples():
            y, shade = (
                heights[best.id, best.ood],
                style.LIGHT_GREY if best.is_tied else style.colour(best.method),
            )
            shade = style.tint(shade, 0.35 if best.lead <= standings.NARROW else 1)
            axis.add_patch(Rectangle((x - 0.485, y - 0.46), 0.97, 0.92, color=shade, linewidth=0))
            winner = "tie" if best.is_tied else detector_name(best.method)
            axis.text(
                x, y, winner, ha="center", va="center_baseline", size=9.5, color=style.ink_on(shade)
            )
    axis.set_xticks(range(len(regimes)), map(regime_name, regimes))
    axis.tick_params(axis="x", length=0, labeltop=True, labelbottom=False, pad=-12)
    axis.set_title(fill(name, 17), loc="center", size=10)
    axis.set_xlim(-0.5, len(regimes) - 0.5)
    axis.spines["bottom"].set_visible(False)
    axis.grid(False)
seeds_of = [
    f"{literal(name)} has {counted(rows['seed'].nunique(), 'seed')}."
    for name, rows in sources.items()
    if name != PUBLISHED
]
caption = f"""
The winner among four detectors, for each training set (ID) and OOD set. A true best would fill its
panel with one colour. Blue detectors read the network's confidence, and orange ones measure a distance
to the training images. A pale cell is won by {standings.NARROW:g} points or less.
{" ".join(seeds_of)}
"""
show_figure(figure, "The best detector on each pair", caption, csv=tables.tidy_sources(sources))

# %% [markdown]
# ## The paper's other claims
#
# Each links to its evidence. A verdict [allows for the noise](verdicts.md) of training and of the test
# images. [The terms](#the-terms) are explained below.

# %%
lines = [
    f"| [{claim.statement}]({claim.page}.ipynb) <small>Judged on {claim.scale}.</small> | {badge(claim.verdict)} |"
    for claim in claims.itertuples()
    if claim.statement not in main
]
say("\n".join(["| Claim | Verdict |", "|---|---|", *lines]), box="claims")

# %% [markdown]
# ## The terms
#
# ID, and a pair
# : *In-distribution* images are those of the classes that the network was trained on. A *pair* is an
#   ID dataset with an OOD one. The two *regimes* train on the *full data*, or on *low data*: a tenth.
#
# AUROC
# : The chance that a detector scores an ID image above an OOD one, in percent. 100 is perfect, and 50
#   a coin toss. [The problem](problem.ipynb) explains it.
#
# MSP and ODIN
# : Detectors that read the network's confidence. MSP is the *maximum softmax probability*, and ODIN a
#   softened form of it, which can also nudge the image by a small *input step*.
#
# Mahalanobis and POD
# : Detectors that measure how far an image lies from the training images. POD, *pairwise OOD
#   detection*, is the paper's own proposal. It keeps a few *references* of each class, and
#   (min, average) takes the class whose references are nearest on average. POD+FT is POD after
#   fine-tuning. [Four detectors](methods.ipynb) has the equations. Other names, such as KNN, are
#   [later detectors](beyond_detectors.ipynb).
#
# The verdicts
# : *Reproduced* means that the claim would very likely hold again with new networks and test images.
#   *Not seen on our smaller network* means that it would very likely fail there, which does not refute
#   the paper. On the paper's own network, that is *contradicted*. The rest are *too close to call*.
#
# Profile
# : The scale of a run. `paper` trains the paper's own network, a full-width ResNet-34. `deep` has its
#   depth at a quarter of its width, and `cpu` is smaller still.
#   A name such as ResNet-10-w16-s2 gives the layers, width and first stride,
#   and each *seed* is one training. [What was run](what_was_run.ipynb) says which have results.

# %% [markdown]
# ## Beyond the paper
#
# The paper gives no error bars, tunes on its test sets and dates from 2021. The second part of the
# book asks further questions.

# %%
further = answers[answers["page"].str.match("beyond_|first_choice")]
for finding in further.itertuples():
    heading = f"**[{finding.page_title}]({finding.page}.ipynb)**"
    say(f"{heading}\n\n{finding.text} <small>({finding.scale})</small>", box="finding")

picture = (
    "![The best detector on each pair of datasets, as published and in our runs](book/headline.png)"
)
in_readme = summary(lambda verdict: f"**{verdict.capitalize()}.**", "notebooks/{}.py")
record(kind="readme", text=f"{in_readme}\n\n{picture}\n\n{caption.strip()}")

# %% [markdown]
# ## Where to go next
#
# | To | Read |
# |---|---|
# | understand the paper | [The problem](problem.ipynb), and on from there |
# | check it | [Errata and audit](errata.ipynb), [Full results](full_results.ipynb) and [What was run](what_was_run.ipynb) |
# | run the study, or change it | [Reproducing](guide/reproducing.md) and [Re-executing](guide/reexecuting.md) |
# | find a table or figure by its number | [The list](list_of_items.ipynb) |
# | choose a detector for your own model | [Which should I try first?](first_choice.ipynb) and [Your own model](guide/own_model.md) |
# | test a detector of your own | [Your own detector](own_detector.ipynb), and [the book's networks](guide/kept.md) |
