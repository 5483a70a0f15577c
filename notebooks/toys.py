# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Two toys: why no detector can always win

# %% tags=["parameters"]
seed = 0  # of the draw that the figures show
draws = 200  # seeds 0, 1, 2, … for the spread
toy_1_ood = [6.5, 6.5]  # the centre of Toy 1's OOD points
toy_1_std = 0.5  # the standard deviation of each of Toy 1's clusters
toy_2_ood = [0, 0]  # the centre of Toy 2's OOD points
toy_2_outliers = [-0.8, -0.8]  # the centre of Toy 2's ID outliers
toy_2_radius = 2.5  # of Toy 2's rings

# %% tags=["remove-cell"]
import html
import json

import numpy as np
import pandas as pd

from oodpaper.book import check_parameters, judge, remark, say, show_figure, show_table, toys
from oodpaper.book.toys import ToyDetectors
from oodpaper.report import standings, style
from oodpaper.report.prose import counted
from oodpaper.report.published import published
from oodpaper.report.verdicts import Claim
from oodpaper.system.checks import check_count

check_parameters(globals())
check_count("seed", seed, minimum=0)

# %% [markdown]
# If rankings differ between benchmarks, one might blame the networks or the tuning. These two
# datasets in the plane have neither. Each has two in-distribution (ID) classes and a cluster of
# out-of-distribution (OOD) points. On each we compare the simplest detectors of two kinds:
#
# - **Confidence:** a linear classifier's top probability (MSP), which grows with the distance from
#   the *boundary* between the classes.
# - **Distance:** minus the squared distance to the nearest *training point*.
#
# The two disagree wherever "far from the boundary" and "near the data" come apart. The paper
# builds each toy around one such place.

# %% tags=["experiment"]
draw = toys.drawers(toy_1_ood, toy_1_std, toy_2_ood, toy_2_outliers, toy_2_radius)
shown = {number: ToyDetectors(draw[number](seed)) for number in (1, 2)}
families = {"msp": "Confidence (MSP)", "(min, min)": "Distance"}
rows = standings.of_methods(toys.auroc_rows(draw, draws), list(families))

median = rows.pivot_table("auroc", index="toy", columns="method", aggfunc="median")
distance_lead = median["(min, min)"] - median["msp"]


# %% tags=["answer"]
def opposite_leads(t):
    lead = (t["(min, min)"] - t["msp"]).groupby("id").mean()
    return [[lead.loc[1], -lead.loc[2]]]


geometry = Claim(
    "The data's geometry decides whether confidence or distance wins.",
    opposite_leads,
    lambda rows: rows,
)
leader = distance_lead.map(
    lambda lead: (
        f"{'distance' if lead > 0 else 'confidence'} leads by {abs(lead):.0f} AUROC points"
        if lead
        else "the two are level"
    )
)
judge(
    geometry,
    rows.assign(regime="toys", id=rows["toy"], ood="cluster"),
    paper="Distance wins one toy dataset and confidence the other, each with a perfect score.",
    ours=f"""On two made-up datasets, we set a detector that reads a classifier's confidence against one
    that measures the distance to the training points. By their median scores over
    {counted(draws, "random draw")}, {leader[1]} on Toy 1, and {leader[2]} on Toy 2.""",
    box="answer",
)

# %% [markdown]
# ## Toy 1: two clusters
#
# The paper puts the OOD points beyond one class, on the side away from the other. A linear
# classifier can only grow more certain out there.


# %%
def centres(toy):
    points = np.concatenate([toy.train, toy.test])
    labels = np.concatenate([toy.train_labels, toy.test_labels])
    first, second, ood = (
        "({:z.1f}, {:z.1f})".format(*group.mean(axis=0)).replace("-", "−")
        for group in (points[labels == 0], points[labels == 1], toy.ood)
    )
    return f"The classes' means are {first} and {second}, and that of the OOD points is {ood}."


def point_rows(toy):
    parts = {
        "training": pd.DataFrame(toy.train).assign(label=toy.train_labels + 1),
        "ID test": pd.DataFrame(toy.test).assign(label=toy.test_labels + 1),
        "OOD": pd.DataFrame(toy.ood),
    }
    points = pd.concat(parts, names=["split"]).rename(columns={0: "x", 1: "y"})
    return points.reset_index("split").convert_dtypes()


show_figure(
    toys.toy_figure(shown[1], families),
    "Figure 1",
    f"Toy 1, drawn with seed {seed}. {centres(shown[1].toy)} Darker is more in-distribution.",
    csv=point_rows(shown[1].toy),
)

# %% [markdown]
# ## Toy 2: two rings and a few outliers
#
# The paper puts the OOD points between the classes, where the classifier is in doubt. Most ID
# points are spread thinly on two rings, far from their neighbours, while a few ID outliers sit next
# to the OOD points. An OOD point can then be closer to a training point than a typical ID point is.

# %%
show_figure(
    toys.toy_figure(shown[2], families),
    "Figure 2",
    f"""
    Toy 2, drawn with seed {seed}. {centres(shown[2].toy)} The outliers belong to class 1, and count
    in its mean. Darker is more in-distribution. Training and test points are both marked, and
    distance is to the training ones alone.
    """,
    csv=point_rows(shown[2].toy),
)

# %% [markdown]
# ## Move the OOD points
#
# Neither detector sees the OOD points in training, so moving them changes only the test. Can you
# find a place where both succeed, and one where both fail?


# %%
def playable(number, centre):
    """The data for book/_static/toy.js, around the words that show where that script is absent."""
    toy, linear = shown[number].toy, shown[number].linear
    points = np.concatenate([toy.train, toy.test, toy.ood, [centre]])
    span = 1.3 * np.ptp(points, axis=0).max()
    data = {
        "name": f"Toy {number}",
        "detectors": {m: {"name": name, "colour": style.colour(m)} for m, name in families.items()},
        "weights": linear.coef_[0],
        "bias": linear.intercept_[0],
        "train": toy.train,
        "test": toy.test,
        "ood": toy.ood,
        "centre": centre,
        "low": (points.min(axis=0) + points.max(axis=0) - span) / 2,
        "span": span,
    }
    packed = html.escape(json.dumps(data, default=np.ndarray.tolist))
    instead = f"For Toy {number}, change <code>toy_{number}_ood</code> and run the notebook again."
    return f'<div data-toy="{packed}">{instead}</div>'


say(f'<div class="toys">{playable(1, toy_1_ood)}{playable(2, toy_2_ood)}</div>')

# %% [markdown]
# ## One draw, and many
#
# The paper reports one draw of each toy. Toy 2 has only 16 ID and 10 OOD test points, so its
# figures move from draw to draw. The [audit](errata.ipynb#how-typical-is-toy-2) counts how often a
# draw repeats the published figures.

# %%
show_table(
    toys.spread_table(rows, shown, seed),
    "The toys' AUROC",
    f"""
    In percent, over {counted(draws, "draw")}. Distance is listed as (min, min), its name among
    [POD's schemes](pod_schemes.ipynb).
    """,
    csv=rows,
)
printed = published("toys").itertuples()
remark(
    f"Seed {seed}, which Figures 1 and 2 show, happens to repeat the published figures.",
    tested=all(np.isclose(100 * shown[p.toy].aurocs()[p.method], p.auroc) for p in printed),
)
lowest = min(toy.accuracies()[method] for toy in shown.values() for method in families)
say(
    f"""
    Would accuracy have warned us of a failure? In the draws of Figures 1 and 2, both methods put
    {"every ID test point" if lowest == 1 else f"at least {int(100 * lowest)}% of the ID test points"}
    in the right class.
    """
)

# %% [markdown]
# A detector is a guess about where OOD points will fall, and the problem as it is posed allows them
# to fall anywhere. The toys do not say how often real images defeat each guess: that takes
# [benchmarks](full_data.ipynb). [An appendix](toy_generation.ipynb) gives the recipes for both
# toys.
