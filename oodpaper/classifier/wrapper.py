"""The wrapper that turns any classifier into a source of features and logits."""

import copy
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from oodpaper.classifier import hooks
from oodpaper.classifier.basis import Basis
from oodpaper.classifier.company import check_batch_norms, needs_own_pass
from oodpaper.classifier.fingerprint import Known
from oodpaper.classifier.heads import Reading, find_reading, joined
from oodpaper.classifier.hooks import Pass, Taps, average, check_layers, evaluation_mode
from oodpaper.classifier.outputs import Outputs
from oodpaper.classifier.records import network_of, recorded_arguments
from oodpaper.datasets.image_set import Images, ImageSet
from oodpaper.datasets.pixels import ImageFormat
from oodpaper.system.checks import check_choice, check_count
from oodpaper.system.devices import cpu_may_round, full_precision

_AS_IS = nullcontext()
_BATCH_SIZE = 256
_BATCH_PIXELS = 2**20  # 20 images of 224 px, whose gradient through a ViT-B takes about 3 GB


class Classifier:
    """A network, bound to its preprocessing and to the layer that gives its features.

    The network runs on its own device and in its own precision, and is left as it was found. What
    you do not state is taken from the model's own library, where that has a record of it.

    Args:
        net: Any module that maps N x C x H x W images to N x classes logits, to something with
            `.logits`, or to an embedding; a Keras 3 model; a `.keras`, `.h5` or `.onnx` file; or
            the name or folder of a Hugging Face model. A softmax or sigmoid after its head is left
            out.
        mean: Subtracted from the [0, 1] pixels: one number, or one per channel. With no record, 0.
        std: What the result is divided by. With no record, 1.
        layer: The name of the module whose output is the features, as in `net.named_modules()`.
            N x C x H x W maps are averaged over their positions, and N x tokens x D over the
            tokens. A map counts as N x H x W x C if only that has the image's proportions. By
            default the features are the input of the head, the layer that makes the logits.
        size: A number scales each image's shorter side, and keeps the central square of that many
            pixels. `(height, width)` stretches it instead. With none, a detector scales images to
            the size of those that it was fitted to.
        crop: The share of each side that is kept: 0.875 scales to 256 px to keep 224.
        interpolation: "bilinear" or "bicubic".
        floor_crop: A crop that would start between two pixels starts at the first, as Hugging
            Face's does. Otherwise it starts at the even one, as torchvision's does.
        channels: 1 reads files as grey and 3 as RGB. By default it is the length of `mean`, or
            else what the first convolution takes.
        batch_size: Images per pass. By default 256, or as many as make a megapixel.
        returns: "logits", or "features" for an embedding model. By default its last layer tells.
        classes: The name of each logit, in order.
    """

    def __init__(
        self,
        net: nn.Module | str | os.PathLike[str],
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        layer: str | None = None,
        *,
        size: int | tuple[int, int] | None = None,
        crop: float | None = None,
        interpolation: str | None = None,
        floor_crop: bool | None = None,
        channels: int | None = None,
        batch_size: int | None = None,
        returns: str | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        self.net, self.layer = network_of(net), layer
        check_layers(self.net, [] if layer is None else [layer])
        form = {"size": size, "crop": crop, "interpolation": interpolation, "channels": channels}
        form["floor_crop"] = floor_crop
        others = {"layer": layer, "batch_size": batch_size, "returns": returns, "classes": classes}
        given = {"mean": mean, "std": std} | form | others
        #: The arguments that the caller gave, and those that the model's library has.
        self.stated: dict[str, Any] = {k: v for k, v in given.items() if v is not None}
        self.recorded = recorded_arguments(self.net, self.stated)
        chosen: dict[str, Any] = {"mean": 0.0, "std": 1.0} | self.recorded | self.stated
        self.mean = torch.as_tensor(chosen["mean"], dtype=torch.float64).reshape(-1, 1, 1).cpu()
        self.std = torch.as_tensor(chosen["std"], dtype=torch.float64).reshape(-1, 1, 1).cpu()
        if not ((self.mean.abs() <= 1).all() and ((self.std > 0) & (self.std <= 1)).all()):
            raise ValueError(
                "mean and std describe pixels in [0, 1], so neither exceeds 1 and std is above 0; "
                f"got mean={chosen['mean']}, std={chosen['std']}. Divide 0-255 values by 255."
            )
        if chosen.get("channels") is None:
            chosen["channels"] = self._guess_channels()
        self.form = ImageFormat(**{name: chosen[name] for name in form if name in chosen})
        self.returns: str | None = chosen.get("returns")
        if self.returns is not None:
            check_choice("returns", self.returns, ["logits", "features"])
        if isinstance(classes, str):
            raise TypeError(f"classes must be a list with a name per logit; got {classes!r}")
        self.classes = [str(name) for name in chosen.get("classes", ())] or None
        self.choose_batch_size(batch_size)
        self._layout = torch.channels_last  # convolutions are faster in it
        self._known, self._is_bound = Known(self.net), False
        #: C x H x W of a detector's images, once it has been given some.
        self.last_shape: tuple[int, ...] | None = None

    def outputs(self, images: Images, name: str = "images", taps: Taps | None = None) -> Outputs:
        """The features, logits and any labels of a set of images. Errors call the set `name`."""
        self.refresh()
        source, model = self.open(images, name), self.bound()

        def batches() -> Iterator[Outputs]:
            for start, pixels in model.batches(source, progress=True):
                batch = model(pixels, taps)
                batch.check_finite(source.describe_from(start))
                yield batch.but(parts=batch.parts | {"checksums": batch.checksums()})

        with self.exact_arithmetic(), torch.no_grad():
            outputs = Outputs.concatenate(batches())
        assert model.last_shape
        origin = model.bound(model.last_shape).basis(model.last_shape)
        return outputs.but(labels=source.labels(), class_names=source.class_names(), origin=origin)

    def bound(self, shape: Sequence[int] | None = None) -> Self:
        """A detector's own copy. With no `size`, it scales images to this C x H x W shape.

        With neither, it takes only images of the size of the first that it is given.
        """
        model = copy.copy(self)
        model._is_bound, model.last_shape = True, shape and tuple(shape)  # type: ignore[assignment]
        if shape and self.form.size is None:
            channels, height, width = shape
            size = height if height == width else (height, width)
            model.form = replace(self.form, size=size, channels=channels)
        return model

    def __call__(
        self, pixels: Tensor, taps: Taps | None = None, reading: Reading | None = None
    ) -> Outputs:
        """One differentiable pass in evaluation mode, on N x C x H x W pixels in [0, 1]."""
        with self._known.turn, evaluation_mode(self._known.modules):
            reading = reading or self.reading(pixels)
            if reading.is_alone and not torch.compiler.is_exporting() and len(pixels) > 1:
                return Outputs.join([self(image, taps, reading) for image in pixels.split(1)])
            inputs, seen = self._watch(pixels, [module for module, _ in reading.calls], taps)
        outputs = reading.apply(seen)
        vars(outputs)["inputs"] = inputs
        # A conversion that waited might happen under no_grad, and cut the graph.
        return outputs.clone() if torch.is_grad_enabled() else outputs

    def reading(self, pixels: Tensor) -> Reading:
        """Where a pass on such images has its features and logits. It is proved once."""
        count = int(max(1, min(3, self.batch_size, self._batch_pixels / pixels.shape[2:].numel())))
        key = *pixels.shape[1:], self.layer, self.returns, count
        if key not in self._known.memory:
            with self.exact_arithmetic(), torch.no_grad(), self._known.noting_scratch():
                self._known.memory[key] = self._prove(pixels.detach(), count)
        return self._known.memory[key]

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
        mean, std = self.mean.to(pixels), self.std.to(pixels)
        if not pixels.is_contiguous():  # broadcasting along a last axis of 3 is much slower
            mean, std = (torch.empty_like(pixels[:1]).copy_(part) for part in (mean, std))
        # For one image, turning each kernel into the faster layout would cost more than it saves.
        is_plain = len(pixels) == 1 and self._known.weight.is_contiguous()
        layout = torch.contiguous_format if is_plain else self._layout
        return (pixels - mean).div_(std).to(self.dtype).contiguous(memory_format=layout)

    @property
    def dtype(self) -> torch.dtype:
        return self._known.weight.dtype

    def choose_batch_size(self, batch_size: int | None) -> None:
        self.batch_size = _BATCH_SIZE if batch_size is None else batch_size
        check_count("batch_size", self.batch_size)
        self.chosen_batch_size = batch_size
        self._batch_pixels = _BATCH_PIXELS if batch_size is None else np.inf

    def open(self, images: Images, name: str) -> ImageSet:
        if not isinstance(images, ImageSet):
            return ImageSet(images, name, self.form)
        images.form = self.form
        return images

    def batches(self, source: ImageSet, progress: bool) -> Iterator[tuple[int, Tensor]]:
        """Each batch of pixels, after the index of its first image."""
        start, shape = 0, self.last_shape
        batches = source.batches(self.batch_size, self._batch_pixels)
        for pixels in _counted(batches, source) if progress and source.count != 1 else batches:
            if shape and self.form.size is None and pixels.shape[2:] != shape[1:]:
                raise ValueError(
                    f"{source.describe(start)} has {pixels.shape[3]} x {pixels.shape[2]} px, but "
                    f"earlier images have {shape[2]} x {shape[1]} px, and size alone changes a "
                    "score. Set the model's `size` to the network's own, and fit again."
                )
            shape = tuple(pixels.shape[1:])
            yield start, pixels
            start += len(pixels)
        if self._is_bound:
            self.last_shape = shape

    def place(self, pixels: Tensor) -> Tensor:
        """Move pixels to the network's device, in float32 or better so that a small step counts."""
        weight = self._known.weight
        return pixels.to(weight.device, torch.promote_types(weight.dtype, torch.float32))

    @contextmanager
    def exact_arithmetic(self) -> Iterator[None]:
        """Set aside the caller's autocast, inference and training modes, which change scores."""
        kind = self._known.weight.device.type
        with (
            self._known.turn,
            evaluation_mode(self._known.modules),
            torch.inference_mode(False) if torch.is_inference_mode_enabled() else _AS_IS,
            torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else _AS_IS,
            full_precision() if kind != "cpu" or cpu_may_round() else _AS_IS,
        ):
            yield

    def settings(self) -> dict[str, Any]:
        """The arguments that decide the outputs, beside the network itself."""
        mean, std = self.mean.flatten().tolist(), self.std.flatten().tolist()
        read = {"layer": self.layer} | ({"returns": self.returns} if self.returns else {})
        form = {name: value for name, value in vars(self.form).items() if value is not False}
        return {"mean": mean, "std": std, **read, **form}

    def description(self) -> dict[str, Any]:
        """What a saved detector needs to feed the network again."""
        return {"weights": self.fingerprint(), "settings": self.settings()}

    def refresh(self, thoroughly: bool = False) -> None:
        """Notice changes to the network: at a glance, or `thoroughly` by all its weights."""
        self._known.refresh(thoroughly)

    def fingerprint(self) -> str:
        """A hash of the parameters and buffers."""
        self.refresh(thoroughly=True)
        return self._known.fingerprint()

    def basis(self, shape: Sequence[int] | None) -> Basis:
        """All that decides the outputs for images of this shape, as of the last `refresh`."""
        settings, memory = self.settings(), self._known.memory
        if shape is None:
            return Basis({}, self._known.fingerprint(), settings)
        if (key := (*shape, repr(settings))) not in memory:
            with self.exact_arithmetic(), torch.no_grad():
                outputs = self(pattern(shape))
            answer = outputs.logits if "logits" in outputs.known() else outputs.features
            rounding = max(1e-3, 8 * torch.finfo(self.dtype).eps)
            found = outputs.widths(), self._known.fingerprint(), settings, tuple(shape), answer
            memory[key] = Basis(*found, rounding)
        return memory[key]

    def _prove(self, pixels: Tensor, count: int) -> Reading:
        """On made-up images, `count` at a time, so that it does not matter which came first."""
        check_batch_norms(self._known.modules)
        image = pattern(pixels.shape[1:]).to(pixels)
        # The first also runs alone, and is faint, so that a batch changes its extremes.
        probes = torch.cat([0.6 + image / 4, image, image.flip(3).cumsum(3) / image.shape[3]])
        modules = hooks.watchable(self.net)
        for images in (probes, pixels[:3]):  # the network may overflow on the made-up ones
            passes = [self._watch(part, modules)[1] for part in images.split(count)]
            seen, rows = passes[0], min(count, len(images))
            if count == 1:
                with suppress(ValueError, RuntimeError):  # each image ran other layers
                    seen, rows = joined(passes), len(images)
            reading = self._find_reading(seen, rows)
            together = reading.apply(seen)
            if all(rows.isfinite().all() for rows in together.known().values()):
                break
        alone, again = (self(images[:1], reading=reading) for _ in range(2))
        if len(alone) != 1:
            raise ValueError("the network must return a row per image, but returns a column")
        kinds = {self.dtype, *(call.made.dtype for call in seen.calls)}
        return reading._replace(is_alone=needs_own_pass(together, alone, again, kinds))

    def _watch(
        self, pixels: Tensor, modules: list[nn.Module], taps: Taps | None = None
    ) -> tuple[Tensor, Pass]:
        inputs = self.normalised(pixels)
        features = {} if self.layer is None else {"features": (self.layer, self._pooled)}
        try:
            is_compiled = self._known.is_compiled and not torch.compiler.is_exporting()
            with hooks.uncompiled() if is_compiled else _AS_IS:
                return inputs, hooks.watch(self.net, inputs, modules, {**features, **(taps or {})})
        except (RuntimeError, AssertionError) as error:
            if self._layout == torch.channels_last and "view" in str(error):
                self._layout = torch.contiguous_format  # the network flattens with .view()
                return self._watch(pixels, modules, taps)
            remedy = "If it takes other images, set the model's `size` or `channels`."
            if isinstance(error, torch.OutOfMemoryError):
                remedy = "Lower the model's `batch_size`."
            error.add_note(f"The network was given N x C x H x W = {tuple(inputs.shape)}. {remedy}")
            raise

    def _pooled(self, maps: Tensor) -> Tensor:
        return average(maps)

    def _find_reading(self, seen: Pass, images: int) -> Reading:
        return find_reading(seen, images, self.returns)

    def _guess_channels(self) -> int:
        if (given := max(len(self.mean), len(self.std))) > 1:
            return given
        takes = [m.in_channels for m in self.net.modules() if isinstance(m, nn.Conv2d)] or [3]
        return 3 if 3 in takes and takes[0] > 4 else takes[0]  # a stem may be defined last


def _counted(batches: Iterator[Tensor], source: ImageSet) -> Iterator[Tensor]:
    """With a progress bar, on a terminal."""
    with tqdm(desc=source.name, total=source.count, delay=2, leave=False, disable=None) as bar:
        for pixels in batches:
            yield pixels
            bar.update(len(pixels))


def pattern(shape: Sequence[int]) -> Tensor:
    """A batch of one C x H x W image, the same on every machine."""
    return (torch.arange(int(np.prod(shape))).square() % 251 / 250).reshape(1, *shape)
