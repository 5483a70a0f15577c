# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Did later detectors settle it?

# %% tags=["parameters"]
profile = None  # "paper", "cpu" or "demo"; by default that of `make all`
source = "runs"  # "runs" computes what your own runs lack; "committed" reads `book/results/`
seeds = None  # one network for each, such as [0,1]; by default the profile's
datasets = None  # the ID sets, such as [cifar10,svhn]; by default the profile's
fraction = None  # the low regime's share of the training images; by default 0.1
epochs = None  # the length of training; by default the profile's
neighbours = None  # k for KNN and NNGuide; by default each one's published value
percentile = None  # for ReAct, ASH and SCALE, to 100; by default each one's published value

# %% tags=["remove-cell"]
import oodpaper as op
from oodpaper.book import Scale, check_parameters, say, show_figure, show_table
from oodpaper.book.beyond import open_chapter
from oodpaper.report import answers, beyond_tables, regret, standings
from oodpaper.report.figures import beyond as figures
from oodpaper.report.names import regime_name
from oodpaper.report.prose import counted, listing, named, signed
from oodpaper.study import beyond

check_parameters(globals())

# %% tags=["experiment"]
results = open_chapter(
    "detectors", profile, source, seeds=seeds, datasets=datasets, fraction=fraction, epochs=epochs
)
detectors = beyond.single_detectors()  # the paper's four untuned ones, and twelve later ones
detectors |= {"knn": op.KNN(neighbours), "nnguide": op.NNGuide(neighbours)}
if percentile is not None:
    detectors["react"] = op.ReAct(percentile)
    detectors["ash"] = op.ASH(percentile)
    detectors["scale"] = op.SCALE(percentile)
rows = results.rows(beyond.compared(results.profile, results.profile.classifiers(), detectors))

# %%
scale = Scale(results)
table = regret.regrets(rows)
say(str(answers.later_detectors(rows)), box="answer")
scale.show()

# %%
show_figure(
    figures.regret_strips({regime_name(r): p for r, p in table.groupby("regime", sort=False)}),
    "How far each detector trails the best",
    f"""
    Each dot is a case, which is one pair in one regime; its regret is the distance to that case's
    best detector. The number is the worst regret. We would call the question settled by a detector
    whose regret is never above {regret.SETTLED:g}. {scale.stamp}
    """,
)

# %% [markdown]
# ## The detectors
#
# The paper stops in 2021. These twelve detectors read the same networks, and none of them sees an
# OOD image or retrains anything. Below, $h$ is an image's features, $\hat h = h / \lVert h \rVert$,
# $f = Wh + b$ its logits, $p$ their softmax, and $E(f) = \log \sum_c e^{f_c}$. A higher score means
# more in-distribution.
#
# **From the logits**
#
# - `MaxLogit` {cite:p}`hendrycks2022` is $\max_c f_c$, and `Energy` {cite:p}`liu2020energy` is
#   $E(f)$. Both keep the size of the logits, which the softmax discards.
# - `GEN` {cite:p}`liu2023gen` is $-\sum_c p_c^\gamma (1 - p_c)^\gamma$ over the 100 likeliest
#   classes. With $\gamma = 0.1$ it hears the unlikely classes too.
#
# **From reshaped features**
#
# - `ReAct` {cite:p}`sun2021react` is $E(W \min(h, \tau) + b)$, where $\tau$ is the 90th percentile
#   of the training features. It keeps a few large activations from passing for confidence.
# - `ASH` {cite:p}`djurisic2023`, in its variant ASH-S, keeps the largest 10% of the features as
#   $h'$. It is $E(e^r W h' + b)$, with $r = \sum_i h_i / \sum_i h'_i$.
# - `SCALE` {cite:p}`xu2024scale` takes $r$ from the largest 15%, and prunes nothing:
#   $E(e^r W h + b)$.
#
# **From distances**
#
# - `KNN` {cite:p}`sun2022knn` is minus the distance from $\hat h$ to its 50th nearest training
#   image.
# - `RelativeMahalanobis` {cite:p}`ren2021` is the Mahalanobis score, less the score under one
#   Gaussian for all classes. Directions that say nothing of the class cancel.
# - `NormalisedMahalanobis` {cite:p}`mueller2025` is the Mahalanobis score of $\hat h$.
#
# **From both**
#
# - `ViM` {cite:p}`wang2022vim` is $E(f) - \alpha \lVert h_\perp \rVert$, where $h_\perp$ is what
#   lies off the training features' principal subspace, and $\alpha$ brings it to the logits' scale.
# - `NNGuide` {cite:p}`park2023` is $E(f)$ times the mean of the 10 largest
#   $E(f^{(j)})\, \hat h \cdot \hat h^{(j)}$ over training images $j$.
# - `FDBD` {cite:p}`liu2024fdbd` is the mean distance from $h$ to the decision boundaries, divided
#   by its distance to the mean training feature.
#
# These are the published settings, which their authors chose on larger networks than most of ours.
# Where one does not fit, it shrinks. ViM's subspace of 512 dimensions becomes half of those that
# the features span, and the number of neighbours is at most a tenth of the training images. KNN's
# is also at most half of a class, which makes it 25 on a tenth of CIFAR-100. We set that limit
# after seeing KNN's AUROC collapse when it was fitted on 50 images a class of SVHN or CIFAR-10.
#
# The tests check each detector against its equation, and against pytorch-ood
# {cite:p}`kirchheim2022` wherever that has it. All of them work in `op.compare`.
#
# ## Standings

# %%
show_table(
    beyond_tables.regret_table(rows),
    "Ranks and regret of all detectors",
    f"""
    Over {counted(len(table), "case")}, the safest first. Ranks have 95% intervals, as in
    [the chapter on wins](beyond_wins.ipynb). “Firsts” counts outright wins. {scale.stamp}
    """,
    csv=rows.loc[:, ~rows.columns.str.startswith("fold_")],
)

# %%
successors = {
    "msp": ["max_logit", "energy", "gen"],
    "energy": ["react", "ash", "scale", "vim", "nnguide"],
    "mahalanobis": ["relative_mahalanobis", "normalised_mahalanobis"],
}
lines = ["Most of these detectors set out to improve on an earlier one. Here, in AUROC points:", ""]
for earlier, later in successors.items():
    leads = table[later].rsub(table[earlier], axis=0)
    changes = [
        f"{named(method)} {signed(lead.mean())} (ahead in {(lead > 0).sum()})"
        for method, lead in leads.items()
    ]
    lines.append(f"- Against {named(earlier)}, over {len(leads)} cases: {listing(changes)}.")
say("\n".join(lines))

# %%
auroc = standings.printed_means(rows)
if inverted := {method: n for method, n in (auroc < 50).sum().items() if n}:
    counts = listing(f"{named(method)} in {n}" for method, n in inverted.items())
    say(
        f"""
        An AUROC below 50 means that OOD images score *higher* than ID ones. Of the
        {counted(len(auroc), "case")}, that happens to {counts}. We leave the sign as published:
        knowing when to turn it round would take OOD images.
        """
    )
if inverted.keys() & {"ash", "scale"}:
    say(
        """
        ASH and SCALE count on ID images having the larger $r$, that is, the flatter features. On a
        network whose ID features are the more peaked, $e^r$ favours the OOD images, and can
        outweigh the energy. A lower `percentile` brings both detectors closer to Energy.
        """
    )

# %% [markdown]
# ## Case by case

# %%
show_figure(
    figures.regret_map(table),
    "Regret in every case",
    f"AUROC points behind the best detector of each column; darker is further. {scale.stamp}",
)
