"""A timm network with a user's weights: built as they were trained, and with a record of them."""

from bisect import bisect_left
from collections.abc import Mapping
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oodpaper.networks.state_dicts import Checkpoint
from oodpaper.networks.timm_models import (
    built_sides,
    create_model,
    first_layer,
    published_config,
    timm_preprocessing,
)

_MOST_SIDE = 1024  # px
_LOADING = ("pretrained", "checkpoint_path", "cache_dir")  # a checkpoint may name no other file


def network_for(name: str, checkpoint: Checkpoint) -> nn.Module:
    """Built with the checkpoint's classes, channels and size, and ready to load it."""
    args = _timms_args(checkpoint.args)
    options = {"global_pool": args.get("gp"), "bn_eps": args.get("bn_eps")}
    options |= {k: v for k, v in args.get("model_kwargs", {}).items() if not k.startswith(_LOADING)}
    body = create_model(name, False, **options | {"num_classes": 0})
    saved, own = checkpoint.state_for(body), body.state_dict()
    head, stem = (f"{first_layer(body, part)}.weight" for part in ("classifier", "first_conv"))
    if stem in saved and stem in own and saved[stem].ndim == own[stem].ndim == 4:
        if saved[stem].shape[1] != own[stem].shape[1]:
            options["in_chans"] = 3 * saved[stem].shape[1] // own[stem].shape[1]
        if saved[stem].shape[3] != own[stem].shape[3] and stem == "patch_embed.proj.weight":
            options["patch_size"] = saved[stem].shape[3]
    options["num_classes"] = len(saved.get(head, ()))
    if body.pretrained_cfg.get("fixed_input_size") or built_sides(body):
        sides = args["input_size"][1:] if args.get("input_size") else args.get("img_size")
        is_other = any(saved[k].shape != own[k].shape for k in saved.keys() & own.keys() - {stem})
        is_other = is_other or "patch_size" in options
        if not options.get("img_size") and (sides or is_other):
            options["img_size"] = sides or _fitting_side(name, options, saved)
    net = create_model(name, False, **options)
    net.pretrained_cfg.pop("label_names", None)
    if not args:
        usual = timm_preprocessing(net)
        typed = " ".join(
            f"--{part} {('x' if part == 'size' else ' ').join(map(str, np.ravel(usual[part])))}"
            for part in ("mean", "std", "size", "crop", "interpolation")
        )
        net.pretrained_cfg["refusal"] = (
            f"{checkpoint.name} does not record how its images were prepared. Give the --mean and "
            "--std that it was trained with (0 and 1 for none), and the --size if the images were "
            f"scaled. timm's defaults for this model are {typed}"
        )
    return net


def record_training(net: Any, checkpoint: Checkpoint) -> None:
    """Make the network's record that of these weights, as far as the checkpoint tells."""
    net.pretrained_cfg.pop("tag", None)  # which says that the classes are ImageNet's
    if args := _timms_args(checkpoint.args):
        # The script's defaults were those of the weights that it started from.
        start = published_config(str(args.get("model")))
        kept = ("mean", "std", "input_size", "crop_pct", "crop_mode", "interpolation")
        net.pretrained_cfg |= {key: start[key] for key in kept if key in start}
        net.pretrained_cfg["args"] = {k: args[k] for k in (*kept, "img_size") if args.get(k)}


def _timms_args(args: Mapping[str, Any]) -> dict[str, Any]:
    """Empty unless they settle the normalisation. In timm's script, `None` means the model's."""
    is_timms = {"mean", "std", "crop_pct", "img_size"} <= args.keys()
    stated = {key: value for key, value in args.items() if value is not None}
    try:
        for part in ("mean", "std"):
            if part in stated or not is_timms:
                stated[part] = np.array(stated[part], float).ravel().tolist()
    except (KeyError, TypeError, ValueError):
        return {}
    if isinstance(stated.get("input_size"), int):  # as DeiT's script and its heirs write it
        stated["img_size"] = stated.pop("input_size")
    return stated | {"model": args.get("model")}


def _fitting_side(name: str, options: dict[str, Any], saved: dict[str, Tensor]) -> int | None:
    """The side for which the network has as many weights: more pixels never need fewer."""

    def surplus(side: int) -> int:
        try:
            with torch.device("meta"):
                own = create_model(name, False, **options | {"img_size": side}).state_dict()
        except ValueError:  # it is too small to be built
            return -1
        return sum(own[key].numel() - saved[key].numel() for key in own.keys() & saved.keys())

    least = bisect_left(range(_MOST_SIDE), 0, lo=1, key=surplus)
    # A range of sides fits. People choose whole patches of 14 px, or else a round number.
    has_14 = any(weight.shape[2:] == (14, 14) for weight in saved.values())
    usual = [least] if has_14 else [step * ceil(least / step) for step in (32, 16, 1)]
    return next((side for side in usual if surplus(side) == 0), None)
