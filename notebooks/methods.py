# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Four detectors
#
# All four are added to a classifier after it is trained, and share it. The network maps an image
# $x$ to *features* $h(x) \in \mathbb{R}^d$, and its last, linear layer maps those to one *logit*
# $f^i(x)$ per class. The detectors differ in which of the two they read.
#
# | Detector | Reads | An image is suspect if | Learns from the training set |
# |---|---|---|---|
# | MSP | logits | no class stands out | nothing |
# | ODIN | logits | the top logit barely exceeds the average logit | nothing |
# | Mahalanobis | features | it is far from every class, given how classes spread | class means, one covariance |
# | POD | features | it is far from the examples of every class | $M$ examples per class |
#
# Equations are numbered as in the paper, with its [misprints](errata.ipynb#misprints) corrected.

# %% tags=["parameters"]
seed = 0  # of the points in the plane, and of the network
epochs = 8  # of the network that this page trains
temperature = 1000.0  # ODIN's T
epsilon = 0.0  # the input step ε of ODIN and Mahalanobis
references = 20  # POD's M, the number of reference images per class

# %% tags=["remove-cell"]
import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

import oodpaper as op
from oodpaper.book import check_parameters, say, show_figure, show_source, toys
from oodpaper.datasets import demo_data
from oodpaper.detectors.softmax import top_class_log_odds
from oodpaper.networks.resnets import ResNet
from oodpaper.report import score_plots, style
from oodpaper.report.names import detector_name
from oodpaper.report.prose import counted, named
from oodpaper.system.checks import check_count
from oodpaper.training.augmentation import TrainingImages
from oodpaper.training.loop import Classification, Schedule, make_optimiser, train_epochs

check_parameters(globals())
check_count("seed", seed, minimum=0)
check_count("epochs", epochs, maximum=10**6)
op.ODIN(temperature, epsilon), op.POD(references)  # refuse an impossible setting at once
torch.set_num_threads(1)  # the same weights on any number of cores

# %% [markdown]
# ## MSP: trust the network's confidence
#
# The *maximum softmax probability* {cite:p}`hendrycks2017` bets that a network is less sure of
# images that it does not know. With a temperature $T$, the softmax turns logits into probabilities,
#
# $$
# S_{soft}^i(x; T) = \frac{\exp(f^i(x)/T)}{\sum_{j=1}^C \exp(f^j(x)/T)}, \tag{1}
# $$
#
# and the score is the largest of them at $T = 1$:
#
# $$
# S_{MSP}(x) = \max_i S_{soft}^i(x; 1). \tag{2}
# $$
#
# Under each detector's equations stands the code that the package runs. MSP's returns the log-odds
# of Eq. 2, which has the same order.

# %% tags=["remove-input"]
show_source(op.MSP.score_outputs, top_class_log_odds)

# %% [markdown]
# To see a score, let the features be points in a plane, with three classes and a linear classifier.

# %%
labels = np.tile(np.arange(3), 40)
noise = np.random.default_rng(seed).normal(size=(len(labels), 2)) @ [[0.9, 0.35], [0, 0.3]]
points = np.array([[-3.6, -0.6], [0.2, 1.4], [3.2, -1.0]])[labels] + noise
linear = LogisticRegression().fit(points, labels)


def over_the_plane(method, detector):
    x, y, grid = toys.grid_around(points, aspect=2.5)
    train = op.Outputs(points, linear.decision_function(points), labels)
    scores = detector.fit(train=train).score(op.Outputs(grid, linear.decision_function(grid)))
    threshold = np.quantile(detector.score(train), 0.05)

    figure, (axis,) = style.subplots(height=3.4)
    toys.shade(axis, x, y, scores, method)
    axis.contour(x, y, scores.reshape(x.shape), [threshold], colors=style.INK, linestyles="--")
    axis.set(title=detector_name(method), xticks=[], yticks=[])
    accepted = {"95% of ID accepted": {"color": style.INK, "linestyle": "--"}}
    style.legend(figure, toys.mark_classes(axis, points, labels) | accepted)
    return figure


# %%
show_figure(
    over_the_plane("msp", op.MSP()),
    "MSP over a plane of features",
    """
    Darker is more in-distribution, and the dashed line is the threshold that accepts 95% of the
    points. MSP doubts only the borders between classes. Away from a border, its confidence only
    grows, however far the data is left behind.
    """,
)

# %% [markdown]
# ## ODIN: soften the softmax, and nudge the image
#
# ODIN, the *out-of-distribution detector for neural networks* {cite:p}`liang2018`,
# makes two changes. First, it raises the temperature:
#
# $$
# S_{ODIN,w/o}(x; T) = \max_i S_{soft}^i(x; T). \tag{7}
# $$
#
# At $T = 1$ the score is ruled by the runner-up class. For a large $T$, expanding the exponentials
# leaves the top logit minus the *mean* logit, so that every class has a say.
#
# Second, it moves each pixel by $\varepsilon$ in the direction that raises this score, in the hope
# that ID images gain more from the step than OOD ones, and then scores the moved image:
#
# $$
# \hat{x} = x + \varepsilon \operatorname{sign}\big(\nabla_x \log S_{ODIN,w/o}(x; T)\big), \tag{8}
# $$
#
# $$
# S_{ODIN}(x; T) = \max_i S_{soft}^i(\hat{x}; T). \tag{3}
# $$
#
# Choosing $\varepsilon$ takes OOD images. Without any, the paper sets $T = 1000$ and
# $\varepsilon = 0$; [a later section](tuning.ipynb) tunes both.

# %% tags=["remove-input"]
show_source(op.ODIN.score_outputs)

# %%
show_figure(
    over_the_plane("odin", op.ODIN(temperature)),
    "ODIN over the same plane",
    f"""
    At T = {temperature:g}, with no step. The higher the temperature, the more the doubt gathers
    where all the logits are alike. The accepted region still has no outer edge.
    """,
)

# %% [markdown]
# ## Mahalanobis: measure the distance to the nearest class
#
# {cite:t}`lee2018` model each class's features as a Gaussian. The classes have their own means and
# share one covariance, both estimated from the $N$ training images, $N_i$ of them in class $i$:
#
# $$
# \mu_i = \frac{1}{N_i} \sum_{j: y_j = i} h(x_j), \tag{9}
# $$
#
# $$
# \Sigma = \frac{1}{N} \sum_{j=1}^N r_j r_j^\top, \tag{10}
# $$
#
# where $r_j = h(x_j) - \mu_{y_j}$ is an image's offset from the mean of its class.
#
# The squared distance $d_i(x) = (h(x) - \mu_i)^\top \Sigma^{-1} (h(x) - \mu_i)$ counts a step for
# more along directions in which the training features vary little. As in ODIN, the image may first
# be nudged, here towards its nearest class $c$:
#
# $$
# c = \arg\min_i d_i(x), \tag{11}
# $$
#
# $$
# \hat{x} = x - \varepsilon \operatorname{sign}\big(\nabla_x d_c(x)\big), \tag{12}
# $$
#
# $$
# S_{Maha}(x) = -\min_i d_i(\hat{x}). \tag{4}
# $$
#
# The original method also blends several layers, with weights that it fits on OOD images. The paper
# keeps only the features before the last layer, and sets $\varepsilon = 0$ unless it is tuning.

# %% tags=["remove-input"]
show_source(op.Mahalanobis.fit_outputs, op.Mahalanobis.score_outputs)

# %%
show_figure(
    over_the_plane("mahalanobis", op.Mahalanobis()),
    "Mahalanobis over the same plane",
    """
    It accepts an ellipse around each class, all of one shape. Far points are now flagged, but a
    point on the border between two classes may not be.
    """,
)

# %% [markdown]
# ## POD: compare with a few examples
#
# A covariance of 512 features has over 130,000 entries to estimate. *Pairwise OOD detection* (POD),
# the paper's own proposal, is meant for when there are too few images for that. In the spirit of Siamese
# networks {cite:p}`koch2015`, it keeps $M = 20$ reference images $z_{ij}$ of each class $i$, and
# averages the plain squared distance to them:
#
# $$
# S_{POD}^i(x) = \frac{1}{M} \sum_{j=1}^M \lVert h(x) - h(z_{ij}) \rVert_2^2, \tag{5}
# $$
#
# $$
# S_{POD}(x) = -\min_i S_{POD}^i(x). \tag{6}
# $$
#
# The average in Eq. 5 equals the squared distance to the references' mean, plus their total
# variance. So POD is Mahalanobis with $\Sigma$ replaced by the identity, and with a handicap for
# classes that are spread out. The appendices try [other ways to combine the
# distances](pod_schemes.ipynb), and [a learned distance](finetuning.ipynb).

# %% tags=["remove-input"]
show_source(op.POD)

# %%
show_figure(
    over_the_plane("pod", op.POD(references)),
    "POD over the same plane",
    f"""
    With M = {references}. It accepts a disc around each class, whatever the class's shape: a cruder
    fit than an ellipse, from far fewer estimates.
    """,
)

# %% [markdown]
# ## On a real network
#
# The rest of this page runs as you see it, with the code that runs the whole study. First we
# **train** a small residual network on the handwritten digits 0 to 4.

# %% tags=["show-input"]
train, test = demo_data.digits(0, "train"), demo_data.digits(0, "test")
mean, std = train.channel_statistics
cpu = torch.device("cpu")
images = TrainingImages(train.images, train.labels, mean, std, augment=False, device=cpu)

torch.manual_seed(seed)
net = ResNet(blocks=(1, 1, 1), width=8, stem_stride=2).build(classes=5)
schedule = Schedule(epochs, batch_size=32, weight_decay=3e-3)
optimiser = make_optimiser(net, schedule)
losses = list(train_epochs(net, optimiser, Classification(images), schedule, seed))

# %% [markdown]
# Then we **fit** each detector to the training images, and **score** the test images and the digits
# 5 to 9, which the network has never seen.

# %% tags=["show-input"]
model = op.Classifier(net, mean=mean, std=std)
unseen = demo_data.digits(5, "test")
detectors = {
    "msp": op.MSP(),
    "odin": op.ODIN(temperature, epsilon),
    "mahalanobis": op.Mahalanobis(epsilon, pseudo_inverse=True),
    "pod": op.POD(references),
}
scores = {}
for name, detector in detectors.items():
    detector.fit(model, (train.images, train.labels))
    scores[name] = detector.score(test.images), detector.score(unseen.images)

# %%
aurocs = {name: round(100 * op.auroc(*both), 1) for name, both in scores.items()}
best = [name for name, value in aurocs.items() if value == max(aurocs.values())]
show_figure(
    score_plots.histograms(
        *(
            {
                f"{detector_name(name)},AUROC {aurocs[name]}%": both[n]
                for name, both in scores.items()
            }
            for n in (0, 1)
        )
    ),
    "Scores of known and unknown digits",
    f"""
    One network, trained on this page for {counted(epochs, "epoch")} to a loss of {losses[-1]:.3f}.
    MSP and ODIN are shown as log-odds, which keep their order where a probability would round to 1.
    """,
)
say(
    f"""
    On this pair the highest AUROC, {max(aurocs.values()):.1f}%, is that of {named(best)}, and the
    lowest is {min(aurocs.values()):.1f}%. One network on one pair makes no ranking, as the
    [next section](toys.ipynb) shows.
    """
)
