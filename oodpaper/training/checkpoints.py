"""The state of an unfinished training, as one safetensors file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from oodpaper.system.storage import DamagedFileError, write_bytes

_MOMENTUM = "momentum/"


@dataclass
class History:
    losses: dict[str, list[float]] = field(default_factory=dict)  # per stage, one per epoch
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    devices: list[str] = field(default_factory=list)  # more than one if resumed elsewhere

    @property
    def epochs(self) -> int:
        return sum(map(len, self.losses.values()))


def save_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    plain = {name: tensor.detach().cpu() for name, tensor in tensors.items()}
    # Copied, since safetensors refuses tied weights.
    plain = {name: t.clone(memory_format=torch.contiguous_format) for name, t in plain.items()}
    write_bytes(path, safetensors.torch.save(plain, metadata or None))


def save_checkpoint(
    path: Path, network: nn.Module, optimiser: torch.optim.SGD, history: History
) -> None:
    momentum = {
        _MOMENTUM + name: optimiser.state[parameter]["momentum_buffer"]
        for name, parameter in network.named_parameters()
        if optimiser.state.get(parameter)  # one that is fixed or unused has none
    }
    save_tensors(path, network.state_dict() | momentum, history=json.dumps(asdict(history)))


def read_history(path: Path) -> History:
    """How far the training has come; an empty history if it has no checkpoint."""
    try:
        with safe_open(path, "pt") as file:
            return History(**json.loads(file.metadata()["history"]))
    except FileNotFoundError:
        return History()
    except SafetensorError as error:
        remedy = "Delete it to train this network from the start."
        raise DamagedFileError(path, error, remedy) from error


def restore_checkpoint(path: Path, network: nn.Module, optimiser: torch.optim.SGD) -> None:
    tensors = safetensors.torch.load_file(path)
    for name, parameter in network.named_parameters():
        if _MOMENTUM + name in tensors:
            # The fused optimiser needs each buffer in its parameter's memory layout.
            buffer = torch.empty_like(parameter).copy_(tensors.pop(_MOMENTUM + name))
            optimiser.state[parameter]["momentum_buffer"] = buffer
    network.load_state_dict(tensors)
