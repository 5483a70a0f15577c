# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Generating the toys
#
# The paper's Appendix D builds [the two toys](toys.ipynb) from two shapes. Each algorithm is given
# in words, and then as the code that this book runs.

# %% tags=["parameters"]
seed = 0  # of the draw
toy_1_ood = [6.5, 6.5]  # the centre of Toy 1's OOD points
toy_1_std = 0.5  # the standard deviation of each of Toy 1's clusters
toy_2_ood = [0, 0]  # the centre of Toy 2's OOD points
toy_2_outliers = [-0.8, -0.8]  # the centre of Toy 2's ID outliers
toy_2_radius = 2.5  # of Toy 2's rings

# %% tags=["remove-cell"]
from oodpaper.book import check_parameters, say, show_algorithm, show_figure, toys
from oodpaper.book.toys import cluster, ring, toy_1, toy_2
from oodpaper.report import style
from oodpaper.system.checks import check_count

check_parameters(globals())
check_count("seed", seed, minimum=0)

# %% tags=["experiment"]
draw = toys.drawers(toy_1_ood, toy_1_std, toy_2_ood, toy_2_outliers, toy_2_radius)
drawn = {f"Toy {number}": draw[number](seed) for number in (1, 2)}

# %%
figure, axes = style.subplots(1, 2, height=3.8)
for axis, (title, toy) in zip(axes, drawn.items(), strict=True):
    entries = toys.mark_toy(axis, toy)
    axis.set_title(title)
    axis.set_aspect("equal", adjustable="datalim")
style.legend(figure, entries)
show_figure(
    figure,
    "The two toys",
    f"All their points, for training and test, drawn with seed {seed}.",
)

# %% [markdown]
# ## Two shapes

# %% tags=["remove-input"]
show_algorithm(
    "Algorithm 1",
    r"""
    A cluster. Draw $N$ points, with $x \sim \mathcal{N}(\mu_x, \sigma_x^2)$ and
    $y \sim \mathcal{N}(\mu_y, \sigma_y^2)$ independently.
    """,
    cluster,
)
show_algorithm(
    "Algorithm 2",
    r"""
    A ring. For $k = 1, \dots, N$, put a point at the angle $2 \pi k / N$ on a circle of radius $R$.
    Nothing is random.
    """,
    ring,
)

# %% [markdown]
# ## Two datasets

# %% tags=["remove-input"]
show_algorithm(
    "Algorithm 3",
    """
    Toy 1. Three clusters lie on one line: two ID classes of 100 points, and then 40 OOD points.
    A random 80% of each class is for training.
    """,
    toy_1,
)
show_algorithm(
    "Algorithm 4",
    """
    Toy 2. One class is a ring of 9 points with a cluster of 6 outliers, and the other a ring of 15.
    Between them, beside the outliers, lie 10 OOD points. A random half of each class is for
    training.
    """,
    toy_2,
)

# %%
say(
    "\n".join(
        f"- {title} has {len(toy.train)} training, {len(toy.test)} ID test and {len(toy.ood)} OOD "
        "points."
        for title, toy in drawn.items()
    )
)

# %% [markdown]
# ## What we had to choose
#
# The authors' release has no code for the toys, and the text leaves two things open.
#
# **The split of Toy 2.** Half of 15 is not a whole number. The published AUROC of 32.5% is 52/160,
# which fits 16 ID test points against the 10 OOD ones, and not 15. So we train on 7 points of each
# class and test on 8.
#
# **The linear classifier.** We use scikit-learn's logistic regression with its defaults: an
# intercept, and $C = 1$. The intercept is needed, since both classes of Toy 1 lie on the same side
# of the origin. MSP is ranked by its log-odds, because far from the boundary the probability itself
# can round to 1.
