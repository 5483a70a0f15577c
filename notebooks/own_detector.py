# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
# ---

# %% [markdown]
# # Your own detector
#
# A detector is a class with two methods: one learns from the training images, and one scores new
# images. This chapter writes one, measures it against a built-in detector, and enters it in the
# paper's study. For your own network and data, see [the guide](guide/own_model.md).

# %% tags=["parameters"]
images = "digits"  # "digits" sets 0-4 against 5-9; "mnist" downloads MNIST and Fashion-MNIST
k = 1  # which nearest neighbour gives the distance
bank_size = 1000  # the most training images that the detector keeps
layer = "hidden"  # the module that gives the features: first, second, grid, hidden or head
epochs = 10  # the length of the small network's training
profile = None  # to train for the study: "paper", "deep", "cpu" or "demo"; else what is stored
source = "runs"  # "runs" may train; "finished" never does; "committed" trains `demo` afresh
seeds = None  # for the study, such as [0,1]; by default the profile's
datasets = None  # the study's ID sets, such as [cifar10,svhn]; by default the profile's

# %% tags=["remove-cell"]
import os
import socket
import tempfile
from dataclasses import dataclass
from http.client import HTTPException

import numpy as np

from oodpaper.book import (
    Evidence,
    Inquiry,
    check_parameters,
    say,
    show_figure,
    show_table,
    small_classifier,
)
from oodpaper.comparison.result import in_percent
from oodpaper.datasets import demo_data
from oodpaper.datasets.downloads import TIMEOUT, UnavailableError
from oodpaper.report import score_plots, standings, tables
from oodpaper.report.prose import share
from oodpaper.study import PROFILES, Experiment, Study
from oodpaper.system.checks import check_choice, check_count
from oodpaper.system.folders import default_data_folder

check_parameters(globals())
check_choice("images", images, ["digits", "mnist"])
check_choice("layer", layer, dict(small_classifier.build().named_children()))
check_count("epochs", epochs)
check_count("k", k)
check_count("bank_size", bank_size, minimum=k)

ask = Inquiry(profile if source != "committed" else None, source, seeds=seeds, datasets=datasets)


# %% tags=["remove-cell"]
@dataclass(frozen=True, eq=False)
class Tutorial:
    name: str
    ood_name: str
    credit: str
    train: tuple[np.ndarray, np.ndarray]  # images and labels
    test: np.ndarray
    labels: np.ndarray  # of `test`
    ood: np.ndarray


def digits() -> Tutorial:
    train, test = demo_data.digits(0, "train"), demo_data.digits(0, "test")
    return Tutorial(
        "the digits 0–4",
        "the digits 5–9",
        "The digits are by Alpaydin and Kaynak, and install with scikit-learn.",
        (train.images, train.labels),
        test.images,
        test.labels,
        demo_data.digits(5, "test").images,
    )


def mnist() -> Tutorial:
    return Tutorial(
        "MNIST",
        "Fashion-MNIST",
        "MNIST is by LeCun, Cortes and Burges, and Fashion-MNIST by Xiao, Rasul and Vollgraf.",
        _from_torchvision("MNIST", train=True),
        *_from_torchvision("MNIST", train=False),
        _from_torchvision("FashionMNIST", train=False)[0],
    )


def _from_torchvision(name: str, train: bool) -> tuple[np.ndarray, np.ndarray]:
    from torchvision import datasets

    kind, folder = getattr(datasets, name), default_data_folder()
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT)  # torchvision sets none
    try:
        data = kind(folder, train, download=os.environ.get("OODPAPER_OFFLINE") != "1")
    except (RuntimeError, TimeoutError, ConnectionError, HTTPException) as error:
        files = ", ".join(file for file, _ in kind.resources)
        raise UnavailableError(
            f"{name} was not downloaded. Unpack {files} from {kind.mirrors[0]} into "
            f"{folder / name / 'raw'}"
        ) from error
    finally:
        socket.setdefaulttimeout(before)
    return data.data.numpy()[..., None], data.targets.numpy()


TUTORIALS = {"digits": digits, "mnist": mnist}

# %% [markdown]
# ## Write a fit and a score
#
# An image whose features lie far from those of every training image is probably something new.
# So keep a random sample of the training features, and score an image by minus the distance to
# its $k$-th nearest neighbour among them. The minus follows the one rule of scores: higher means
# more in-distribution.

# %% tags=["show-input"]
import numpy as np
from scipy.spatial.distance import cdist

import oodpaper as op


class Nearest(op.Detector):
    def __init__(self, k=1, bank_size=1000):
        self.k, self.bank_size = k, bank_size

    def fit_outputs(self, train):
        order = np.random.default_rng(0).permutation(len(train))
        self.bank = train.features.numpy()[order[: self.bank_size]]
        if self.k > len(self.bank):
            raise ValueError(f"k must be {len(self.bank)} or less")

    def score_outputs(self, batch):
        distances = cdist(batch.features.numpy(), self.bank)
        return -np.sort(distances)[:, self.k - 1]


# %% [markdown]
# Both methods receive what the network made of the images, as tensors on the CPU. `fit_outputs`
# gets the whole training set at once, and a detector that learns nothing leaves it out.
#
# | Attribute | Holds |
# |---|---|
# | `features` | images × features, in float64 |
# | `logits` | images × classes, in float64 |
# | `labels` | an integer per image, in training |
# | `head` | the last linear layer's `weight` and `bias`, if it reads these features |
#
# Batching, devices, input checks, calibration and saving are inherited. Scores may be NumPy arrays
# or tensors. A score written in torch, with `torch.cdist` for instance, can also take ODIN's
# input step: set `self.epsilon`.
#
# ## Choose a network and a layer

# %%
data = TUTORIALS[images]()
net = small_classifier.train(*data.train, epochs)
accuracy = (op.Classifier(net).outputs(data.test).logits.argmax(1).numpy() == data.labels).mean()
say(
    f"""
    `net` is a small convolutional network, trained on {len(data.train[0]):,} images of
    {data.name}. It classifies {accuracy:.1%} of {len(data.test):,} test images correctly. The OOD
    set is {len(data.ood):,} images of {data.ood_name}. {data.credit}

    `layer` names the module whose output is the features, here `{layer}`. Without it they are the
    input of the last linear layer.
    """
)

# %% tags=["show-input"]
model = op.Classifier(net, layer=layer)
detector = Nearest(k, bank_size).fit(model, data.train)
inside, outside = detector.score(data.test), detector.score(data.ood)
print(f"AUROC: {op.auroc(inside, outside):.1%}")

# %% [markdown]
# ## Compare it
#
# A figure means little without a rival. `op.MaxLogit` scores an image by its largest logit.

# %% tags=["show-input"]
result = op.compare(
    model,
    {"Nearest": Nearest(k, bank_size), "MaxLogit": op.MaxLogit()},
    train=data.train,
    test=data.test,
    ood={data.ood_name: data.ood},
)

# %%
say(result.verdicts()[data.ood_name], box="answer")
show_table(
    in_percent(result.table).rename(columns={"detector": "Detector"}).set_index("Detector"),
    "The comparison",
    f"In percent, with 95% intervals over the images: {data.name} against {data.ood_name}. "
    "Higher is better for AUROC and AUPR, and lower for the other two.",
    csv=result.table,
)
ood_scores = {name: sets[data.ood_name] for name, sets in result.ood_scores.items()}
show_figure(
    score_plots.histograms(result.id_scores, ood_scores),
    "The scores",
    "Each detector's scores on this page's small network. The less the two overlap, the better it separates them.",
)
show_figure(
    score_plots.roc_curves(result.id_scores, ood_scores),
    "ROC curves",
    "What each threshold catches, against its false alarms, on the same network. AUROC is the area under the curve.",
)

# %% [markdown]
# ## Try the other layers
#
# A distance depends on the space that it is measured in.

# %% tags=["show-input"]
by_layer = {}
for name, _ in net.named_children():
    detector.fit(op.Classifier(net, layer=name), data.train)
    inside, outside = detector.score(data.test), detector.score(data.ood)
    by_layer[name] = op.auroc(inside, outside)

# %%
say(
    f"""
    From the input to the logits, the AUROC is
    {", ".join(f"{area:.1%} at `{name}`" for name, area in by_layer.items())}. These test images
    would choose `{max(by_layer, key=by_layer.get)}`, so confirm that choice on other images.
    """
)

# %% [markdown]
# ## Read several layers
#
# A detector need not choose. It lists the names that it wants in `layers`, and `reduce_map` turns
# each one's output, images × channels × positions, into a row per image. That happens batch by
# batch, so the maps never fill the memory. Without `reduce_map` each map is averaged.
#
# This one keeps each channel's peak, and scores an image by how unusual its peaks are.


# %% tags=["show-input"]
class Peaks(op.Detector):
    layers = ["first", "second"]

    def reduce_map(self, maps):
        return maps.amax(dim=(2, 3))

    def fit_outputs(self, train):
        self.usual = {name: (x.mean(0), x.std(0) + 1e-6) for name, x in train.layers.items()}

    def score_outputs(self, batch):
        z = [(batch.layers[name] - mean) / std for name, (mean, std) in self.usual.items()]
        return -sum(values.square().mean(dim=1) for values in z)


layered = op.compare(
    model,
    {"Peaks": Peaks(), "Gram": op.Gram(Peaks.layers), "Nearest": Nearest(k, bank_size)},
    train=data.train,
    test=data.test,
    ood={data.ood_name: data.ood},
)

# %%
areas = layered.table.set_index("detector")["auroc"]
say(
    f"""
    `Peaks` reaches an AUROC of {areas["Peaks"]:.1%}, against {areas["Nearest"]:.1%} for `Nearest`.
    The built-in `op.Gram`, which reads how the same layers' channels fire together, reaches
    {areas["Gram"]:.1%}.
    """
)
if max(areas["Peaks"], areas["Gram"]) < areas["Nearest"]:
    say("So more layers are no cure. Measure a detector before you trust it.")

# %% [markdown]
# ## Enter it in the study
#
# An `Experiment` takes any detector, so yours joins the paper's tables with no edit to the package.
# `ask` finds networks for it: your own runs on the paper's images, or else
# [those that the book keeps](guide/kept.md). It trains only if neither can answer, or if you name a
# profile. Features are stored, so a second try costs only your two methods.

# %% tags=["show-input"]
detectors = {
    "Nearest": Nearest(k, bank_size),
    "msp": op.MSP(),
    "odin": op.ODIN(),
    "mahalanobis": op.Mahalanobis(pseudo_inverse=True),
    "pod": op.POD(),
}


def with_nearest(profile):
    return {"study": Experiment(profile.classifiers(), detectors, profile.pairs)}


if source == "committed":  # no committed row holds a reader's detector, so the book trains afresh
    scratch = tempfile.TemporaryDirectory()
    study = Study(PROFILES["demo"].adjusted(seeds=[0]), data=scratch.name, runs=scratch.name)
    scale = Evidence(study, study.rows_by_name(with_nearest(study.profile)))
else:
    scale = ask(with_nearest)

# %%
rows, winners = scale.rows, standings.winners(scale.rows)
is_first = (winners["method"] == "Nearest") & ~winners["is_tied"]
say(f"`Nearest` comes first in {share(is_first.sum(), len(winners), 'comparison')}.", box="answer")
scale.show()
show_table(
    tables.metric_table({scale.label: rows}, lines=("regime", "id", "ood")),
    "AUROC with the new detector",
    f"As in Tables 8 and 9, in percent; each figure is {scale.spread}. {scale.stamp}",
    csv=rows,
)
show_table(
    tables.win_table({scale.label: rows}, list(detectors)),
    "Wins with the new detector",
    f"As in Table 1: the pairs on which the line's detector beats the column's. {scale.stamp}",
    csv=rows,
)
