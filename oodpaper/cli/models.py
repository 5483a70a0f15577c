"""From `--model` and `--weights` to a network, and the preprocessing that it is known to want."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from oodpaper.classifier.fingerprint import Fingerprint
from oodpaper.classifier.foreign import as_network
from oodpaper.classifier.hooks import modules_of
from oodpaper.classifier.wrapper import Classifier
from oodpaper.networks.state_dicts import state_for
from oodpaper.networks.timm_models import create_model, timm_preprocessing
from oodpaper.system.storage import check_not_a_pointer
from oodpaper.system.user_code import blaming, find

_TIMM_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")


def load_model(name: str, weights: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    """The network, and arguments for its `Classifier`."""
    if (file := Path(name).expanduser()).suffix.lower() in (".keras", ".onnx"):
        if weights:
            raise ValueError(f"--model {name} holds its own weights; leave --weights out")
        check_not_a_pointer(file)
        return as_network(file), {}
    if ":" in name and not name.startswith(_TIMM_SOURCES):
        return _from_function(name, weights)
    if name.endswith(".py") or Path(name).is_file():
        raise ValueError(
            f"--model {name} is a file. Name a function that builds the network, as in "
            "--model model.py:build, and pass a file of weights as --weights."
        )
    return _from_timm(name, weights)


def _from_function(name: str, weights: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    function = find(name)

    def build() -> tuple[nn.Module, dict[str, Any]]:
        with blaming(f"--model {name}", function):
            built = function()
        if isinstance(built, Classifier):
            return built.net, built.settings() | {"batch_size": built.chosen_batch_size}
        if not isinstance(built, nn.Module):
            raise ValueError(
                f"--model {name} must return a torch.nn.Module or a Classifier; "
                f"got {type(built).__name__}"
            )
        return built, timm_preprocessing(built) if hasattr(built, "pretrained_cfg") else {}

    net, settings = build()
    if weights:
        _load(net, state_for(net, weights, "--weights"), weights)
    elif len({Fingerprint()(modules_of(as_network(n))) for n in (net, build()[0])}) > 1:
        raise ValueError(f"--model {name} has other random weights at each call; pass --weights")
    return net, settings


def _from_timm(name: str, weights: Path | None) -> tuple[nn.Module, dict[str, Any]]:
    net = create_model(name, pretrained=weights is None)
    if weights:
        state, head = state_for(net, weights, "--weights"), net.pretrained_cfg.get("classifier")
        trained_head = state.get(f"{head if isinstance(head, str) else head and head[0]}.weight")
        if trained_head is not None and len(trained_head) != net.num_classes:
            net.reset_classifier(len(trained_head))
        _load(net, state, weights)
    if not net.num_classes:
        raise ValueError(f"--model {name} has no classifier, so it gives no logits; train one")
    return net, timm_preprocessing(net)


def _load(net: nn.Module, state: dict[str, Tensor], path: Path) -> None:
    try:
        net.load_state_dict(state)
    except RuntimeError as error:
        causes = "; ".join(line.strip()[:200] for line in str(error).splitlines()[1:3])
        raise ValueError(f"--weights {path} does not fit --model: {causes}") from error
