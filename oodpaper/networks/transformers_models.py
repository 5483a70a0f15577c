"""Image models from Hugging Face's transformers, with their preprocessing and class names."""

import math
import os
import re
from itertools import product
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from oodpaper.datasets.pixels import ImageFormat
from oodpaper.networks.timm_models import create_model

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_HEADLESS = re.compile(r"(Model|ModelWithProjection|Backbone|PreTraining|MaskedImageModeling)$")
_UNUSED_WEIGHTS = ("mask_token", "num_batches_tracked")


def is_transformers_model(net: object) -> bool:
    return any(_is_the_librarys(c) and c.__name__ == "PreTrainedModel" for c in type(net).__mro__)


def load_transformers_model(name_or_folder: str | os.PathLike[str]) -> nn.Module:
    """The checkpoint's image classifier if it has one, else its bare vision model."""
    folder = Path(name_or_folder).expanduser()
    name = str(folder.resolve()) if folder.is_dir() else os.fspath(name_or_folder)
    if not (folder / "config.json").is_file() and (
        folder.exists() or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)
    ):
        raise ValueError(
            f"{name} is neither a Hugging Face name, such as microsoft/resnet-50, nor a folder "
            "that holds a config.json, as save_pretrained() writes"
        )
    try:
        import transformers
    except ImportError as error:
        raise ValueError(f"{name} needs transformers: pip install transformers") from error
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would report a pooler that is then left out
    quiet = {"disable": None, "leave": False}  # a progress bar only on a terminal
    hook = transformers.logging.set_tqdm_hook(
        lambda bar, given, named: bar(*given, **named | quiet)
    )
    try:
        return _load(transformers, name).eval()
    except Exception as error:  # the library, the hub and safetensors each raise their own kinds
        cause = " ".join(str(error).split())
        if "trust_remote_code" in cause:
            cause = "it needs code of its own, which is never run. Load it yourself, and pass that."
        elif "couldn't connect" in cause:  # a mirror of the hub answers so to an unknown name
            cause += " Check the name too."
        raise ValueError(f"cannot load {name} from Hugging Face: {cause}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        transformers.logging.set_tqdm_hook(hook)


def transformers_record(net: Any) -> dict[str, Any]:
    """The arguments of the network's `Classifier`, or a "refusal" for its preprocessing."""
    record: dict[str, Any] = {}
    if _is_the_librarys(type(net)) and _HEADLESS.search(type(net).__name__):
        record["returns"] = "features"
    elif names := _class_names(net):
        record["classes"] = names
    try:
        return record | _preprocessing(net.name_or_path, getattr(net.config, "num_channels", 3))
    except Exception as error:  # a processor's settings can be anything
        return record | {
            "refusal": f"the image processor of {net.name_or_path} cannot be followed: "
            f"{str(error).rstrip('.')}. Set the model's `mean`, `std` and `size` yourself."
        }


def _load(transformers: Any, name: str) -> nn.Module:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type == "timm_wrapper":
        return create_model(("local-dir:" if Path(name).is_dir() else "hf-hub:") + name, True)
    saved = (config.architectures or ["model of no stated class"])[0]
    kind = getattr(transformers, saved, None)
    if "ForImageClassification" not in saved:
        config = getattr(config, "vision_config", config)  # CLIP's image half
        is_bare = kind and _HEADLESS.search(saved) and not getattr(config, "is_encoder_decoder", 0)
        kind = transformers.MODEL_MAPPING.get(type(config), None) if is_bare else None
    if getattr(kind, "main_input_name", None) != "pixel_values":
        raise ValueError(
            f"it is a {saved}. Name one of the library's image classifiers or image encoders, such "
            "as microsoft/resnet-50 or facebook/dinov2-small."
        )
    config.return_dict = True
    if config.model_type == "vit_mae":
        config.mask_ratio = 0.0  # or it hides random patches
    # A checkpoint could name an attention kernel on the hub, which is code.
    options = {"config": config, "dtype": torch.float32, "attn_implementation": None}
    net, report = kind.from_pretrained(name, output_loading_info=True, **options)  # type: ignore[union-attr]
    missing = sorted(key for key in report["missing_keys"] if not key.endswith(_UNUSED_WEIGHTS))
    if missing and all(key.startswith("pooler.") for key in missing):
        net.pooler = None
    elif missing:
        raise ValueError(f"it has no weights for {missing[0]}; save the whole trained model again")
    if saved == "IJepaModel":  # it has no class token, so its tokens are averaged
        net.pooler = nn.Sequential(nn.AdaptiveAvgPool2d((1, None)), nn.Flatten())
    return net


def _class_names(net: Any) -> list[str] | None:
    names = [str(name) for _, name in sorted((net.config.id2label or {}).items())]
    widths = [layer.out_features for layer in net.modules() if isinstance(layer, nn.Linear)]
    is_stale = widths[-1:] != [len(names)]  # the head was replaced
    is_unnamed = all(re.fullmatch(r"LABEL_\d+", name) for name in names)
    return None if is_stale or is_unnamed or len(names) == 1 else names


def _preprocessing(name: str, channels: int) -> dict[str, Any]:
    """Processors read the same settings differently, so each reading is tried against this one."""
    from transformers import AutoImageProcessor

    if not name or all(_is_known_absent(name, file) for file in _PROCESSOR_FILES):
        return {}
    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    unit = 255 * processor.rescale_factor if processor.do_rescale else 255
    stated = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = (torch.tensor(part, dtype=torch.float64).view(-1, 1, 1) / unit for part in stated)

    probes = [_ramps(300, 420, channels), _ramps(420, 300, channels)]
    made = [processor(p, return_tensors="pt")["pixel_values"] * std + mean for p in probes]
    height, width = made[0].shape[-2:]
    forms = [ImageFormat(channels=channels)]
    if processor.do_resize:
        side = processor.size.get("shortest_edge") or processor.size.get("height") or height
        shares = [1, getattr(processor, "crop_pct", None) or 1, 224 / 256]  # the last is LeViT's
        interpolation = Image.Resampling(processor.resample).name.lower()
        forms = [
            ImageFormat(size, _crop(height, scaled), interpolation, channels, floor_crop=True)
            for size, scaled in product(
                [height, (height, width)], [height, *(int(side / share) for share in shares)]
            )
        ]

    def error(form: ImageFormat) -> float:
        pairs = zip((form.resized(probe[None]) / 255 for probe in probes), made, strict=True)
        return max(float((a - b).abs().mean()) if a.shape == b.shape else 1.0 for a, b in pairs)

    best = min(forms, key=error)
    if error(best) > 1 / 255:  # rounding
        raise ValueError("it does more than scale, crop the centre and normalise")
    return {"mean": mean.flatten().tolist(), "std": std.flatten().tolist(), **vars(best)}


def _is_known_absent(name: str, file: str) -> bool:
    """With no network, a file that was never downloaded may still exist."""
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache
    from transformers.utils import cached_file

    if Path(name).is_dir():
        return not Path(name, file).exists()
    cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    return try_to_load_from_cache(name, file) is _CACHED_NO_EXIST


def _crop(kept: int, scaled: int) -> float:
    """The share that `ImageFormat`, which rounds down, turns back into `scaled`."""
    return (
        kept / scaled if int(kept / (kept / scaled)) == scaled else math.nextafter(kept / scaled, 0)
    )


def _ramps(height: int, width: int, channels: int) -> Tensor:
    """A picture whose colours say where each pixel came from."""
    down, across = torch.meshgrid(
        *(torch.linspace(0, 255, n) for n in (height, width)), indexing="ij"
    )
    return torch.stack([(across, down, 255 - across)[i % 3] for i in range(channels)]).byte()


def _is_the_librarys(kind: type) -> bool:
    return kind.__module__.startswith("transformers.")
