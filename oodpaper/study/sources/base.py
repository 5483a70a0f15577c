"""What every source does, and how most of them keep their network's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from oodpaper.base.classifier import Classifier
from oodpaper.base.devices import scoring_batch_size, seeded
from oodpaper.base.images import image_batches
from oodpaper.base.networks import Network, fold_batch_norms, placed
from oodpaper.base.outputs import Outputs
from oodpaper.base.storage import RECOMPUTE, is_whole, read_arrays, write_arrays
from oodpaper.study.runs import Run
from oodpaper.study.work import Speed, Work


@dataclass(frozen=True)
class Source(ABC):
    """Makes a run's network and its outputs. A `dataset` means what it does to `Run.images`."""

    run: Run

    def fetch(self, download: bool) -> None:  # noqa: B027 (optional, so not abstract)
        """Get the files that `make` needs beside the images, or raise `UnavailableError`."""

    def epochs(self) -> list[Work]:
        """The work of each epoch of `make`, also before the images are on disk."""
        return [Work(trained=self.run.image_count(None))] * self.run.recipe.schedule.epochs

    @abstractmethod
    def make(self, device: torch.device) -> Iterator[Work]:
        """Store the weights and then the record, yielding each piece of work once it is done."""

    @abstractmethod
    def speed(self, device: torch.device) -> Speed:
        """Measured on this machine, without any download."""

    def classifier(self, device: torch.device) -> Classifier:
        """The finished network, ready for scoring."""
        weights = self.run.weights()
        with seeded(0, device):  # building draws initial weights from the caller's generator
            network = self.run.recipe.network.build(self.run.classes)
            self._restore(network, weights)
        normalisation, size = self.run.record()["normalisation"], self._batch_size(device)
        return Classifier(placed(network, device), **normalisation, batch_size=size)

    def passes_left(self, dataset: str | None) -> int:
        """Until `outputs` can be read, also before the images are on disk."""
        run = self.run
        if run.has_images(dataset) and run.is_trained and is_whole(self._outputs_path(dataset)):
            return 0
        return run.image_count(dataset)

    def passes_key(self, dataset: str | None) -> Hashable:
        """Equal for the runs that share those passes."""
        return self.run.recipe, dataset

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

    def _batch_size(self, device: torch.device) -> int:
        return scoring_batch_size(device)

    def _restore(self, network: Network, weights: dict[str, torch.Tensor]) -> None:
        network.load_state_dict(weights)
        fold_batch_norms(network)

    def _outputs_path(self, dataset: str | None) -> Path:
        return self.run.scores_folder(dataset) / "outputs.npz"
