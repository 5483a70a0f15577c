"""The book's names for detectors, datasets, networks and regimes. Others stand for themselves."""

DETECTORS = {
    "msp": "MSP",
    "odin": "ODIN",
    "mahalanobis": "Mahalanobis",
    "pod": "POD",
    "pod_ft": "POD+FT",
    "max_logit": "MaxLogit",
    "energy": "Energy",
    "gen": "GEN",
    "react": "ReAct",
    "ash": "ASH",
    "scale": "SCALE",
    "knn": "KNN",
    "relative_mahalanobis": "Relative Mahalanobis",
    "normalised_mahalanobis": "Normalised Mahalanobis",
    "vim": "ViM",
    "nnguide": "NNGuide",
    "fdbd": "fDBD",
    "combined": "Combined",
}
DATASETS = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "svhn": "SVHN",
    "stl10": "STL-10",
    "celeba": "CelebA",
    "tinyimagenet": "TinyImageNet",
    "lsun": "LSUN",
    "digits04": "Digits 0–4",
    "digits59": "Digits 5–9",
    "temple": "Temple tiles",
    "flower": "Flower tiles",
    "near": "Near",  # means over OOD sets
    "far": "Far",
}
NETWORKS = {
    "ResNet-34": "a full-width ResNet-34",  # the paper's
    "ResNet-34-w16-s2": "a quarter-width ResNet-34",
    "ResNet-10-w16-s2": "a quarter-width ResNet-10",
    "WRN-10-1-s2": "a tiny wide residual network",
    "resnet18.a1_in1k-112px": "a pretrained ResNet-18",
    "dinov2-small-112px": "a pretrained DINOv2",
}
BACKBONES = {"resnet18.a1_in1k-112px": "ResNet-18", "dinov2-small-112px": "DINOv2"}
REGIMES = {"full": "Full data", "low": "Low data"}


def detector_name(method: str) -> str:
    untuned = method.removesuffix("_tuned")
    return DETECTORS.get(untuned, untuned) + " (tuned)" * (untuned != method)


def dataset_name(dataset: str) -> str:
    return DATASETS.get(dataset, dataset)


def network_name(network: str) -> str:
    return NETWORKS.get(network, network)


def backbone_name(network: str) -> str:
    return BACKBONES.get(network, network)


def our_network(network: str) -> str:
    """A label that sets our rows apart from the published ones."""
    return f"Our {network_name(network).removeprefix('a ')}"


def regime_name(regime: str) -> str:
    return REGIMES.get(regime, regime)


def pair_name(dataset: str, ood: str) -> str:
    """The ID set comes first."""
    return f"{dataset_name(dataset)} vs {dataset_name(ood)}"


def match_name(first: str, second: str) -> str:
    return f"{detector_name(first)} – {detector_name(second)}"
