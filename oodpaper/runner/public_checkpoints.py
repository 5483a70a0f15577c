"""Networks that others have trained to the end and published."""

from dataclasses import dataclass, field
from pathlib import Path

import torch

from oodpaper.datasets.downloads import RemoteFile
from oodpaper.networks.network import Network
from oodpaper.networks.public_architectures import CifarResNet, DenseNet
from oodpaper.training.loop import Schedule


@dataclass(frozen=True)
class PublicCheckpoint:
    """A file of weights, and what it takes to run and to credit it.

    The fields from `file_name` on change no output, so they are no part of a recipe's key.
    """

    architecture: CifarResNet | DenseNet
    dataset: str
    sha256: str
    mean: tuple[float, ...]  # of the normalisation that it was trained with
    std: tuple[float, ...]
    file_name: str = field(compare=False)  # in the folder of data
    url: str = field(compare=False)
    credit: str = field(compare=False)
    licence: str = field(compare=False)
    schedule: Schedule = field(compare=False)  # for the record, from its authors' scripts

    @property
    def name(self) -> str:
        return self.architecture.name

    @property
    def normalisation(self) -> dict[str, tuple[float, ...]]:
        return {"mean": self.mean, "std": self.std}

    @property
    def file(self) -> RemoteFile:
        return RemoteFile(self.file_name, self.url, self.sha256, algorithm="SHA-256")

    def build(self, classes: int) -> Network:
        return self.architecture.build(classes)

    def load(self, path: Path, classes: int) -> Network:
        """Layers have other names in the file, but the same order. No code in it is run."""
        network = self.build(classes)
        stored = torch.load(path, map_location="cpu", weights_only=True)["state_dict"]
        ours, theirs = (
            [tensor for tensor in state.values() if tensor.is_floating_point()]  # no step counters
            for state in (network.state_dict(), stored)
        )
        if [tensor.shape for tensor in ours] != [tensor.shape for tensor in theirs]:
            raise ValueError(f"{path} does not hold a {self.name} with {classes} classes")
        for target, tensor in zip(ours, theirs, strict=True):
            target.copy_(tensor)
        return network


_GITHUB = "https://raw.githubusercontent.com"


def _resnet(depth: int, sha256: str) -> PublicCheckpoint:
    name = f"resnet{depth}-{sha256[:8]}.th"
    commit = "akamaster/pytorch_resnet_cifar10/d5489e8995e81e91ce6b1d69dcc98ad579b0b153"
    return PublicCheckpoint(
        CifarResNet(depth),
        "cifar10",
        sha256,
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
        file_name=name,
        url=f"{_GITHUB}/{commit}/pretrained_models/{name}",
        credit="Yerlan Idelbayev (2018), Proper ResNet Implementation for CIFAR10/CIFAR100",
        licence="BSD-2-Clause",
        schedule=Schedule(200, batch_size=128, weight_decay=1e-4),
    )


def _densenet(classes: int, sha256: str) -> PublicCheckpoint:
    commit = "deeplearning-wisc/dice/8acfb8d52eee997a7bf6f9d17ff5363fd91ba47b"
    return PublicCheckpoint(
        DenseNet(),
        f"cifar{classes}",
        sha256,
        mean=(0.4914, 0.4822, 0.4465),
        std=(0.2023, 0.1994, 0.2010),
        file_name=f"densenet100-cifar{classes}.pth.tar",
        url=f"{_GITHUB}/{commit}/checkpoints/CIFAR-{classes}/densenet/checkpoint_100.pth.tar",
        credit="Yiyou Sun and Yixuan Li (2022), DICE: Leveraging Sparsification for OOD Detection",
        licence="MIT",
        schedule=Schedule(100, batch_size=64, weight_decay=1e-4),
    )


CHECKPOINTS = (
    _resnet(20, "12fca82f0bebc4135bf1f32f6e3710e61d5108578464b84fd6d7f5c1b04036c8"),
    _resnet(32, "d509ac1820d7f25398913559d7e81a13229b1e7adc5648e3bfa5e22dc137f850"),
    _resnet(44, "014dd6541728a1c700b1642ab640e211dc6eb8ed507d70697458dc8f8a0ae2e4"),
    _resnet(56, "4bfd97631478d6b638d2764fd2baff3edb1d7d82252d54439343b6596b9b5367"),
    _densenet(10, "deaefd082911a1c6c92aacdcfecf03c71b932acc5c08b779c85c44eccdc0c817"),
    _densenet(100, "56cbe261c2612976e11aedcbd60ba00766e8c01c78f96c3f18ff561ead804d47"),
)
