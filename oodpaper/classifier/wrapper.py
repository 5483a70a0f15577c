"""The wrapper that turns any classifier into a source of features and logits."""

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from oodpaper.classifier import hooks
from oodpaper.classifier.fingerprint import Fingerprint, loose_marks, tensors
from oodpaper.classifier.foreign import Foreign, as_network
from oodpaper.classifier.heads import Reading, find_reading
from oodpaper.classifier.hooks import Pass, Taps, average, check_layers, evaluation_mode
from oodpaper.classifier.outputs import Outputs
from oodpaper.datasets.image_set import Images, ImageSet
from oodpaper.datasets.pixels import ImageFormat
from oodpaper.system.checks import check_count
from oodpaper.system.devices import full_precision, seeded

_BATCH_SIZE = 256
_BATCH_PIXELS = 2**20  # 20 images of 224 px, whose gradient through a ViT-B takes about 3 GB
_TURN = threading.RLock()  # one thread's hooks and modes would reach into another's pass


class Classifier:
    """A network, bound to its preprocessing and to the layer that gives its features.

    The network runs on its own device and in its own precision, and is left as it was found.

    Args:
        net: Any module that maps N x C x H x W images to N x classes logits, or to something with
            `.logits`; or a Keras 3 model, or a `.keras` or `.onnx` file. A softmax or sigmoid
            after its head is left out.
        mean: Subtracted from the [0, 1] pixels: one number, or one per channel.
        std: What the result is divided by.
        layer: The name of the module whose output is the features, as in `net.named_modules()`.
            N x C x H x W maps are averaged over their positions, and N x tokens x D over the
            tokens. A map counts as N x H x W x C if only that has the image's proportions. By
            default the features are the input of the head, the layer that makes the logits.
        size: A number scales each image's shorter side, and keeps the central square of that many
            pixels. `(height, width)` stretches it instead. By default images keep their size,
            unless a Keras or ONNX model fixes it.
        crop: The share of each side that is kept: 0.875 scales to 256 px to keep 224.
        interpolation: "bilinear" or "bicubic".
        channels: 1 reads files as grey and 3 as RGB. By default it is the length of `mean`, or
            else what the first convolution takes.
        batch_size: Images per pass. By default 256, or as many as make a megapixel.
    """

    def __init__(
        self,
        net: nn.Module | str | os.PathLike[str],
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        layer: str | None = None,
        *,
        size: int | tuple[int, int] | None = None,
        crop: float = 1.0,
        interpolation: str = "bilinear",
        channels: int | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.net, self.layer = as_network(net), layer
        check_layers(self.net, [] if layer is None else [layer])
        self.mean = torch.as_tensor(mean, dtype=torch.float64).reshape(-1, 1, 1).cpu()
        self.std = torch.as_tensor(std, dtype=torch.float64).reshape(-1, 1, 1).cpu()
        if not ((self.mean.abs() <= 1).all() and ((self.std > 0) & (self.std <= 1)).all()):
            raise ValueError(
                "mean and std describe pixels in [0, 1], so neither exceeds 1 and std is above 0; "
                f"got mean={mean}, std={std}. Divide 0-255 values by 255."
            )
        if isinstance(self.net, Foreign):
            size, channels = size or self.net.size, channels or self.net.channels  # type: ignore[assignment]
            if self.net.takes_bytes and self.std.max() > 0.01:
                warnings.warn(
                    "The model seems to take pixels from 0 to 255, and gets them in [0, 1]. "
                    "Set its `std` to 1/255, which is 0.00392157.",
                    stacklevel=2,
                )
        channels = self._guess_channels() if channels is None else channels
        self.form = ImageFormat(size, crop, interpolation, channels)
        self.choose_batch_size(batch_size)
        self._layout = torch.channels_last  # convolutions are faster in it
        self._fingerprint = Fingerprint()
        self._last_answer: tuple[list[Any], Tensor] | None = None
        self._modules: list[nn.Module] = []
        self._heads: list[nn.Module] = []
        #: C x H x W of the last batch, and where that pass had its logits and features.
        self.last_shape: tuple[int, ...] | None = None
        self.last_reading: Reading | None = None

    def outputs(self, images: Images, name: str = "images", taps: Taps | None = None) -> Outputs:
        """The features, logits and any labels of a set of images. Errors call the set `name`."""
        source = self.open(images, name)

        def batches() -> Iterator[Outputs]:
            for start, pixels in self.batches(source, progress=True):
                batch = self(pixels, taps)
                batch.check_finite(source.describe_from(start))
                yield batch.but(parts=batch.parts | {"checksums": batch.checksums()})

        with self.exact_arithmetic(), torch.no_grad():
            outputs = Outputs.concatenate(batches())
        return outputs.but(labels=source.labels(), fingerprint=self.fingerprint(quick=True))

    def __call__(
        self, pixels: Tensor, taps: Taps | None = None, reading: Reading | None = None
    ) -> Outputs:
        """One differentiable pass in evaluation mode, on N x C x H x W pixels in [0, 1]."""
        inputs = self.normalised(pixels)
        features = {} if self.layer is None else {"features": (self.layer, self._pooled)}
        try:
            with _TURN, evaluation_mode(self._all_modules()):
                seen = hooks.watch(self.net, inputs, self._heads, {**features, **(taps or {})})
        except (RuntimeError, AssertionError) as error:
            if self._layout == torch.channels_last and "view" in str(error):
                self._layout = torch.contiguous_format  # the network flattens with .view()
                return self(pixels, taps, reading)
            remedy = "If it takes other images, set the model's `size` or `channels`."
            if isinstance(error, torch.OutOfMemoryError):
                remedy = "Lower the model's `batch_size`."
            error.add_note(f"The network was given N x C x H x W = {tuple(inputs.shape)}. {remedy}")
            raise
        if reading is None:
            reading = self._find_reading(seen, len(inputs))
            self.last_shape, self.last_reading = tuple(inputs.shape[1:]), reading
        outputs = reading.apply(seen).but(inputs=inputs)
        # A conversion that waited might happen under no_grad, and cut the graph.
        return outputs.clone() if torch.is_grad_enabled() else outputs

    def normalised(self, pixels: Tensor) -> Tensor:
        pixels = self.place(pixels)
        for name, values in [("mean", self.mean), ("std", self.std)]:
            if len(values) not in (1, pixels.shape[1]):
                raise ValueError(
                    f"{name} has {len(values)} values, but the images' channel count is "
                    f"{pixels.shape[1]}"
                )
        if torch.compiler.is_exporting():  # the runtime chooses its own layout
            return ((pixels - self.mean.to(pixels)) / self.std.to(pixels)).to(self.dtype)
        # Spread over one image first: broadcasting along three channels is several times slower.
        mean, std = (torch.empty_like(pixels[:1]).copy_(part) for part in (self.mean, self.std))
        return (pixels - mean).div_(std).to(self.dtype).contiguous(memory_format=self._layout)

    @property
    def dtype(self) -> torch.dtype:
        return self._a_weight().dtype

    def choose_batch_size(self, batch_size: int | None) -> None:
        self.batch_size = _BATCH_SIZE if batch_size is None else batch_size
        check_count("batch_size", self.batch_size)
        self.chosen_batch_size = batch_size
        self._batch_pixels = _BATCH_PIXELS if batch_size is None else np.inf

    def open(self, images: Images, name: str) -> ImageSet:
        return images if isinstance(images, ImageSet) else ImageSet(images, name, self.form)

    def batches(self, source: ImageSet, progress: bool) -> Iterator[tuple[int, Tensor]]:
        """Each batch of pixels, after the index of its first image."""
        start = 0
        hidden = None if progress and source.count != 1 else True  # None: unless on a terminal
        with tqdm(
            desc=source.name, total=source.count, delay=2, leave=False, disable=hidden
        ) as bar:
            for pixels in source.batches(self.batch_size, self._batch_pixels):
                yield start, pixels
                start += len(pixels)
                bar.update(len(pixels))

    def place(self, pixels: Tensor) -> Tensor:
        """Move pixels to the network's device, in float32 or better so that a small step counts."""
        weight = self._a_weight()
        return pixels.to(weight.device, torch.promote_types(weight.dtype, torch.float32))

    @contextmanager
    def exact_arithmetic(self) -> Iterator[None]:
        """Set aside the caller's autocast, inference and training modes, which change scores."""
        with (
            _TURN,
            evaluation_mode(self._all_modules()),
            torch.inference_mode(False),
            torch.autocast(self._a_weight().device.type, enabled=False),
            full_precision(),
        ):
            yield

    def settings(self) -> dict[str, Any]:
        """The arguments that decide the outputs, beside the network itself."""
        mean, std = self.mean.flatten().tolist(), self.std.flatten().tolist()
        return {"mean": mean, "std": std, "layer": self.layer, **asdict(self.form)}

    def description(self) -> dict[str, Any]:
        """What a saved detector records of the model that it was fitted to."""
        return {"weights": self.fingerprint(), "settings": self.settings()}

    def fingerprint(self, quick: bool = False) -> str:
        """A hash of the parameters and buffers. `quick` is as for `Fingerprint`."""
        return self._fingerprint(self._all_modules(), quick)

    def answer(self, shape: Sequence[int], quick: bool = False) -> Tensor:
        """The logits for one fixed image, which show whatever else decides them.

        `quick` gives the last answer, unless a glance shows that something loose has changed.
        """
        marks = [*shape, self._fingerprint.last, *loose_marks(self._all_modules())]
        if not (quick and self._last_answer and self._last_answer[0] == marks):
            with self.exact_arithmetic(), torch.no_grad(), seeded(0, self._a_weight().device):
                self._last_answer = marks, self(pattern(shape)).logits
        return self._last_answer[1]

    def matches(
        self, fingerprint: str | None, answer: tuple[Sequence[int], Tensor] | None, quick: bool
    ) -> bool:
        """Whether the network has this hash and, but for rounding, gives this answer."""
        if fingerprint not in (None, self.fingerprint(quick)):
            return False
        if answer is None or (found := self.answer(answer[0], quick)) is answer[1]:
            return True
        rounding = max(1e-3, 8 * torch.finfo(self.dtype).eps) * answer[1].abs().nan_to_num().max()
        is_alike = found.shape == answer[1].shape
        return is_alike and torch.allclose(found, answer[1], 0, float(rounding), equal_nan=True)

    def _pooled(self, maps: Tensor) -> Tensor:
        return average(maps)

    def _find_reading(self, seen: Pass, images: int) -> Reading:
        return find_reading(seen, images)

    def _all_modules(self) -> list[nn.Module]:
        """It also notes which may be the head, whenever they have changed."""
        if (modules := hooks.modules_of(self.net)) != self._modules:
            self._modules, self._heads = modules, hooks.possible_heads(self.net)
        return modules

    def _a_weight(self) -> Tensor:
        """The first matrix or kernel: a scalar or a normalisation may be in another precision."""
        for weight in self.net.parameters():
            if weight.is_floating_point() and weight.ndim > 1 and len(weight) > 1:
                return weight
        floats = filter(Tensor.is_floating_point, tensors(self._all_modules()))
        return next(floats, torch.empty(0))

    def _guess_channels(self) -> int:
        if (given := max(len(self.mean), len(self.std))) > 1:
            return given
        takes = [m.in_channels for m in self.net.modules() if isinstance(m, nn.Conv2d)] or [3]
        return 3 if 3 in takes and takes[0] > 4 else takes[0]  # a stem may be defined last


def pattern(shape: Sequence[int]) -> Tensor:
    """A batch of one C x H x W image, the same on every machine."""
    return (torch.arange(int(np.prod(shape))).square() % 251 / 250).reshape(1, *shape)
