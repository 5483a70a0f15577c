"""Where a run's network comes from, and how its outputs are kept.

Nothing outside this file and `timing` asks which source a run has.
"""

import time
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout

from oodpaper.classifier.outputs import Head, Outputs
from oodpaper.classifier.wrapper import Classifier
from oodpaper.datasets.image_set import image_batches
from oodpaper.networks.network import Network, fold_batch_norms, placed
from oodpaper.networks.timm_models import Backbone
from oodpaper.runner.models import Model
from oodpaper.runner.public_checkpoints import PublicCheckpoint
from oodpaper.runner.runs import Run
from oodpaper.runner.train_run import train_run
from oodpaper.runner.work import Work, total
from oodpaper.system.devices import describe_device, seeded
from oodpaper.system.storage import RECOMPUTE, digest, is_whole, read_arrays, write_arrays
from oodpaper.training.checkpoints import History, read_history
from oodpaper.training.finetuning import attach_pair_head
from oodpaper.training.linear_head import train_head

FEATURES_VERSION = 1  # raise this when a change gives a backbone other features, or other chunks
CHUNK = 512  # images per file of a backbone's features: all that a kill loses
BACKBONE_BATCH = 32


def source_of(run: Run) -> "Source":
    match run.recipe.network:
        case Backbone() | Model(frozen=True):
            return FrozenBackbone(run)
        case PublicCheckpoint() | Model(trained_on=str()):
            return Finished(run)
    return Source(run)


@dataclass(frozen=True)
class Source:
    """The usual one trains the whole network. A `dataset` means what it does to `Run.images`."""

    run: Run

    def fetch(self, download: bool) -> None:
        """Get the files that `make` needs beside the images, or raise `UnavailableError`."""

    def epochs(self) -> list[Work]:
        """The work of each epoch of `make`, also before the images are on disk."""
        epochs = [Work(trained=self.run.image_count(None))] * self.run.recipe.schedule.epochs
        if finetuning := self.run.recipe.finetuning:
            epochs += [Work(pairs=finetuning.pairs_per_epoch)] * finetuning.schedule.epochs
        return epochs

    def make(self, device: torch.device) -> Iterator[Work]:
        """Store the weights and then the record, yielding each piece of work once it is done."""
        left = self.epochs()[read_history(self.run.checkpoint_path).epochs :]
        for _, work in zip(train_run(self.run, device), left, strict=True):
            yield work

    def batch_size(self, device: torch.device) -> int:
        """For scoring. A CPU is fastest while a layer's outputs fit in its cache."""
        keeps_32_px = isinstance(self.run.recipe.network, PublicCheckpoint)  # in its first stage
        return 512 if device.type != "cpu" else 32 if keeps_32_px else 128

    def classifier(self, device: torch.device) -> Classifier:
        """The finished network, ready for scoring."""
        weights = self.run.weights()
        with seeded(0, device):  # building draws initial weights from the caller's generator
            network = self.run.recipe.network.build(self.run.classes)
            self._restore(network, weights)
        normalisation, size = self.run.record()["normalisation"], self.batch_size(device)
        return Classifier(placed(network, device), **normalisation, batch_size=size)

    def passes_left(self, dataset: str | None) -> int:
        """Until `outputs` can be read, also before the images are on disk."""
        run = self.run
        if run.has_images(dataset) and run.is_trained and is_whole(self._outputs_path(dataset)):
            return 0
        return run.image_count(dataset)

    def passes_by_key(self, dataset: str | None) -> dict[Hashable, int]:
        """`passes_left` in parts. The runs that share a part give it the same key."""
        return {(self.run.recipe, dataset): self.passes_left(dataset)}

    def store_outputs(self, dataset: str | None, device: torch.device) -> Iterator[int]:
        """Yields counts of forward passes as they are made."""
        model, batches = self.classifier(device), []
        for pixels in image_batches(self.run.images(dataset).images, model.batch_size):
            with torch.no_grad():
                batches.append(model(pixels))
            yield len(pixels)
        outputs = Outputs.concatenate(batches)
        assert outputs.head is not None  # the study's networks end in a linear layer
        tensors = {"features": outputs.features, "logits": outputs.logits, **outputs.head._asdict()}
        # The network computes in float32, so nothing is lost.
        arrays = {name: tensor.float().numpy() for name, tensor in tensors.items()}
        write_arrays(self._outputs_path(dataset), arrays)

    def outputs(self, dataset: str | None) -> Outputs:
        stored = read_arrays(self._outputs_path(dataset), RECOMPUTE)
        return Outputs(
            stored["features"], stored["logits"], head=(stored["weight"], stored["bias"])
        )

    def _restore(self, network: Network, weights: dict[str, torch.Tensor]) -> None:
        if self.run.recipe.finetuning:
            attach_pair_head(network)
        network.load_state_dict(weights)
        fold_batch_norms(network)

    def _outputs_path(self, dataset: str | None) -> Path:
        return self.run.scores_folder(dataset) / "outputs.npz"


class Finished(Source):
    """A public checkpoint or a user's own, which is stored as it is in place of training."""

    def fetch(self, download: bool) -> None:
        if (
            isinstance(given := self.run.recipe.network, PublicCheckpoint)
            and not self.run.is_trained
        ):
            given.file.fetch(self.run.data_folder, download)

    def epochs(self) -> list[Work]:
        return []

    def make(self, device: torch.device) -> Iterator[Work]:
        run, given = self.run, self.run.recipe.network
        with seeded(0, device):
            if not isinstance(given, PublicCheckpoint):
                run.store(given.build(run.classes), History())
            elif given.dataset != run.recipe.dataset:
                raise ValueError(f"this {given.name} was trained on {given.dataset}")
            else:
                network = given.load(given.file.fetch(run.data_folder, download=False), run.classes)
                origin = {
                    key: getattr(given, key) for key in ("url", "sha256", "credit", "licence")
                }
                run.store(network, History(), checkpoint=origin)
        yield Work()


class FrozenBackbone(Source):
    """Only a linear head is trained and stored. The backbone's features are shared by all runs.

    <runs>/features/<backbone>-<key>/<the split's fingerprint>/<first image>.npz
    """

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
        self.run.store(torch.nn.ModuleDict({"head": head}), history, features=self._precisions())
        yield total(*self.epochs())

    def passes_left(self, dataset: str | None) -> int:
        return sum(self.passes_by_key(dataset).values())

    def passes_by_key(self, dataset: str | None) -> dict[Hashable, int]:
        run = self.run
        if run.has_images(dataset):
            return {path: len(x) for path, x in self._chunks(dataset).items() if not is_whole(path)}
        return {(run.recipe.network, run.split_name(dataset)): run.image_count(dataset, whole=True)}

    def store_outputs(self, dataset: str | None, device: torch.device) -> Iterator[int]:
        """Processes share the work."""
        for wait in (False, True):  # first the chunks that nobody is working on
            for path, images in self._chunks(dataset).items():
                if is_whole(path):
                    continue
                path.parent.mkdir(parents=True, exist_ok=True)
                with suppress(Timeout), FileLock(path.with_suffix(".lock"), blocking=wait):
                    if not is_whole(path):
                        write_arrays(path, _passed(self._backbone, images, device))
                        yield len(images)

    def outputs(self, dataset: str | None) -> Outputs:
        features, weights = self._features(dataset).double(), self.run.weights()
        head = Head(weights["head.weight"].double(), weights["head.bias"].double())
        return Outputs(features, features @ head.weight.T + head.bias, head=head)

    @property
    def _backbone(self) -> Backbone | Model:
        assert isinstance(self.run.recipe.network, Backbone | Model)
        return self.run.recipe.network

    def _chunks(self, dataset: str | None) -> dict[Path, np.ndarray]:
        """The images of each file of features. Low data needs only some of the files."""
        backbone, split = self._backbone, self.run.split(*self.run.split_name(dataset))
        name = f"{backbone.name}-{digest([backbone.key, FEATURES_VERSION])}"
        folder = self.run.runs_folder / "features" / name / split.fingerprint
        starts = np.unique(self._places(dataset) // CHUNK) * CHUNK
        return {folder / f"{start}.npz": split.images[start : start + CHUNK] for start in starts}

    def _features(self, dataset: str | None) -> torch.Tensor:
        """Images x features, in float32."""
        chunks = [read_arrays(path, RECOMPUTE)["features"] for path in self._chunks(dataset)]
        file, line = np.divmod(self._places(dataset), CHUNK)
        among_those_read = np.unique(file, return_inverse=True)[1]
        return torch.from_numpy(np.concatenate(chunks)[among_those_read * CHUNK + line])

    def _places(self, dataset: str | None) -> np.ndarray:
        """Where the run's images are in their split."""
        split = self.run.split(*self.run.split_name(dataset))
        numbered = replace(split, images=np.arange(len(split)))
        return (self.run.recipe.training_subset(numbered) if dataset is None else numbered).images

    def _precisions(self) -> str:
        """Those that gave the training features. Older files were all made in float32."""
        chunks = (read_arrays(path, RECOMPUTE) for path in self._chunks(None))
        return ", ".join(sorted({str(chunk.get("precision", "float32")) for chunk in chunks}))

    def _restore(self, network: Network, weights: dict[str, torch.Tensor]) -> None:
        """The backbone comes with weights, and with layers of any kind, so nothing is folded."""
        network.requires_grad_(False).load_state_dict(weights, strict=False)


def _passed(backbone: Backbone | Model, images: np.ndarray, device: torch.device) -> dict[str, Any]:
    features = _loaded(backbone, device).outputs(images).features.float().numpy()
    precision = backbone.precision(device) if isinstance(backbone, Backbone) else "float32"
    return {"features": features, "precision": precision}


@lru_cache(maxsize=1)
def _loaded(backbone: Backbone | Model, device: torch.device) -> Classifier:
    with seeded(0, device):
        network = placed(backbone.build(classes=2), device)
    return Classifier(network, **backbone.normalisation, batch_size=BACKBONE_BATCH)
