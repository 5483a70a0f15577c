"""From `--model` and `--weights` to a network, and the preprocessing that it is known to want."""

from pathlib import Path
from typing import Any

from torch import nn

from oodpaper.classifier.fingerprint import fingerprint
from oodpaper.classifier.foreign import MODEL_SUFFIXES, as_network
from oodpaper.classifier.hooks import modules_of
from oodpaper.classifier.wrapper import Classifier
from oodpaper.networks.state_dicts import Checkpoint
from oodpaper.networks.timm_checkpoints import network_for, record_training
from oodpaper.networks.timm_models import create_model, timm_preprocessing
from oodpaper.networks.transformers_models import load_transformers_model
from oodpaper.system.storage import check_not_a_pointer
from oodpaper.system.user_code import blaming, find

_TIMM_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")


def load_model(name: str, weights: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    """The network, and arguments for its `Classifier`."""
    path = Path(name).expanduser()
    if ":" in name and not name.startswith(_TIMM_SOURCES) and not path.exists():
        return _from_function(name, weights)
    if path.suffix.lower() in MODEL_SUFFIXES:
        _check_no_weights(name, weights)
        check_not_a_pointer(path)
        return as_network(path), {}
    if path.suffix in (".py", ".pt", ".pth", ".safetensors") or path.is_file():
        raise ValueError(
            f"--model {name} is a file. Name a function that builds the network, as in "
            "--model model.py:build, and pass a file of weights as --weights."
        )
    if (config := path / "config.json").is_file() and '"architecture"' in config.read_text():
        name = f"local-dir:{path}"  # as timm saves it; transformers writes "architectures"
    elif config.is_file() or "/" in name and not name.startswith(("timm/", *_TIMM_SOURCES)):
        _check_no_weights(name, weights)
        return load_transformers_model(name), {}
    if weights:
        checkpoint = Checkpoint(weights, "--weights")
        _load(net := network_for(name, checkpoint), checkpoint)
    else:
        net = create_model(name, pretrained=True)
    return net, _timm_geometry(net)


def _timm_geometry(net: Any) -> dict[str, Any]:
    """An option replaces only its own part of a record that is known to be that of the weights."""
    if not hasattr(net, "pretrained_cfg"):
        return {}
    record = timm_preprocessing(net)
    if "refusal" not in record:
        return {name: record[name] for name in ("size", "crop", "interpolation")}
    return {"size": record["size"]} if net.pretrained_cfg.get("fixed_input_size") else {}


def _check_no_weights(name: str, weights: Path | None) -> None:
    if weights:
        raise ValueError(f"--model {name} holds its own weights; leave --weights out")


def _from_function(name: str, weights: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    function = find(name)

    def build() -> tuple[nn.Module, dict[str, Any]]:
        with blaming(f"--model {name}", function):
            built = function()
        if isinstance(built, Classifier):
            return built.net, built.stated | {"batch_size": built.chosen_batch_size}
        if not isinstance(built, nn.Module):
            raise ValueError(
                f"--model {name} must return a torch.nn.Module or a Classifier; "
                f"got {type(built).__name__}"
            )
        return built, {}

    net, settings = build()
    if weights:
        _load(net, Checkpoint(weights, "--weights"))
    elif len({fingerprint(modules_of(as_network(n))) for n in (net, build()[0])}) > 1:
        raise ValueError(f"--model {name} has other random weights at each call; pass --weights")
    return net, settings or _timm_geometry(net)


def _load(net: nn.Module, checkpoint: Checkpoint) -> None:
    try:
        net.load_state_dict(checkpoint.state_for(net))
    except RuntimeError as error:
        causes = "; ".join(line.strip()[:200] for line in str(error).splitlines()[1:3])
        raise ValueError(
            f"{checkpoint.name} does not fit --model: {causes} Name a function that builds the "
            "network as it was trained, as in --model model.py:build."
        ) from error
    if hasattr(net, "pretrained_cfg"):
        record_training(net, checkpoint)
