"""A frozen backbone under a linear head: a probe.

It stores the head alone. Its outputs are the backbone's shared features, times the head.
"""

import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from oodpaper.base.backbones import Backbone
from oodpaper.base.devices import describe_device
from oodpaper.base.networks import Network
from oodpaper.base.outputs import Head, Outputs
from oodpaper.methods.linear_head import train_head
from oodpaper.study.checkpoints import History
from oodpaper.study.models import Model
from oodpaper.study.shared_features import SharedFeatures
from oodpaper.study.sources.base import Source
from oodpaper.study.timing import time_probe
from oodpaper.study.work import Speed, Work, total


@dataclass(frozen=True)
class FrozenBackbone(Source):
    backbone: Backbone | Model

    def make(self, device: torch.device) -> Iterator[Work]:
        """The head takes seconds on a CPU, so it needs no checkpoint."""
        recipe, labels = self.run.recipe, torch.as_tensor(self.run.training_labels())
        for passes in self.store_outputs(None, device):
            yield Work(passes=passes)
        wall_start, cpu_start = time.monotonic(), time.process_time()
        head, losses = train_head(self._features(None), labels, recipe.schedule, recipe.seed)
        history = History(
            {"classifier": [round(loss, 5) for loss in losses]},
            round(time.monotonic() - wall_start, 1),
            round(time.process_time() - cpu_start, 1),
            [f"{describe_device(torch.device('cpu'))}, float32"],
        )
        self.run.store(torch.nn.ModuleDict({"head": head}), self.backbone.normalisation, history)
        yield total(*self.epochs())

    def speed(self, device: torch.device) -> Speed:
        run = self.run
        return time_probe(self.backbone, run.image_shape, run.recipe.schedule.batch_size, device)

    def passes_left(self, dataset: str | None) -> int:
        if self.run.has_images(dataset):
            return self.shared(dataset).images_left
        return self.run.image_count(dataset, whole=True)

    def passes_key(self, dataset: str | None) -> Hashable:
        return self.backbone, self.run.split_name(dataset)

    def store_outputs(self, dataset: str | None, device: torch.device) -> Iterator[int]:
        return self.shared(dataset).compute(device)

    def outputs(self, dataset: str | None) -> Outputs:
        features, weights = self._features(dataset).double(), self.run.weights()
        head = Head(weights["head.weight"].double(), weights["head.bias"].double())
        return Outputs(features, features @ head.weight.T + head.bias, head=head)

    def shared(self, dataset: str | None) -> SharedFeatures:
        """Of a test set or, for `None`, of the whole training set."""
        split = self.run.split(*self.run.split_name(dataset))
        return SharedFeatures(self.backbone, split, self.run.runs_folder)

    def _features(self, dataset: str | None) -> torch.Tensor:
        features = self.shared(dataset).read()
        if dataset is not None:
            return features
        numbered = replace(self.run.full_training_set, images=np.arange(len(features)))
        return features[self.run.recipe.training_subset(numbered).images]

    def _restore(self, network: Network, weights: dict[str, torch.Tensor]) -> None:
        """The backbone comes with weights, and with layers of any kind, so nothing is folded."""
        network.requires_grad_(False).load_state_dict(weights, strict=False)
