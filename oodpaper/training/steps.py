"""One step of gradient descent, and its replay as a CUDA graph.

A step of these networks is hundreds of short kernels, which a fast GPU finishes sooner than Python
can launch them. A graph launches them all at once. No step waits for the GPU.
"""

import gc
import warnings
from collections import Counter
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

Batch = tuple[Tensor, ...]
Loss = Callable[[Batch], Tensor]

_WARM_UP_STEPS = 3  # they create the momentum buffers, compile, and let cuDNN choose its kernels
_MOST_VARIANTS = 64  # past its limit, 8 by default, Dynamo stops compiling; `paper` alone has 7


class Step:
    """Calling it updates the weights, and returns the batch's loss on the device."""

    def __init__(self, loss: Loss, optimiser: torch.optim.SGD, bfloat16: bool) -> None:
        self.loss, self.optimiser, self.bfloat16 = loss, optimiser, bfloat16

    def __call__(self, batch: Batch, lr: float | Tensor) -> Tensor:
        self.optimiser.param_groups[0]["lr"] = lr
        loss = self._backpropagate(self.loss, batch)
        self.optimiser.step()
        return loss.detach()

    def _backpropagate(self, function: Loss, batch: Batch) -> Tensor:
        self.optimiser.zero_grad()
        with torch.autocast(batch[0].device.type, torch.bfloat16, enabled=self.bfloat16):
            loss = function(batch)
        loss.backward()
        return loss


class CompiledStep(Step):
    """A step that is compiled for full batches, until compiling fails once in this process."""

    has_failed: ClassVar[bool] = False

    def __init__(self, loss: Loss, optimiser: torch.optim.SGD, bfloat16: bool, size: int) -> None:
        super().__init__(loss, optimiser, bfloat16)
        self.size = size
        self.compiled: Loss | None = None

    def _backpropagate(self, function: Loss, batch: Batch) -> Tensor:
        if self.has_failed:
            return super()._backpropagate(function, batch)
        try:  # around the backward pass too, which is compiled when it first runs
            self.compiled = self.compiled or compiled_for(self.size, function)
            return super()._backpropagate(self.compiled, batch)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Dynamo, Inductor and Triton each raise their own kinds
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        loss = super()._backpropagate(function, batch)  # raises a fault that is not the compiler's
        CompiledStep.has_failed = True
        warnings.warn(f"torch.compile failed, so training goes without it ({cause})", stacklevel=1)
        return loss


class _Recording(NamedTuple):
    batch: Batch  # the memory that each replay reads,
    loss: Tensor  # and writes
    replay: Callable[[], None]


class GraphedStep:
    """The same steps on a GPU. The loss that it returns is overwritten by the next call.

    Each batch size has a graph of its own, so an epoch's last, partial batch is kept as it is.
    """

    def __init__(self, step: Step, device: torch.device) -> None:
        self.step, self.device = step, device
        self.lr = torch.zeros((), device=device)  # a float would be frozen into the graph
        self.warm_ups: Counter[int] = Counter()
        self.recordings: dict[int, _Recording] = {}

    def __call__(self, batch: Batch, lr: float) -> Tensor:
        size = len(batch[0])
        self.lr.fill_(lr)
        if self.warm_ups[size] < _WARM_UP_STEPS:
            self.warm_ups[size] += 1
            return self._warm_up(batch)
        if size not in self.recordings:
            self.recordings[size] = self._record(tuple(map(torch.empty_like, batch)))
        recording = self.recordings[size]
        for slot, part in zip(recording.batch, batch, strict=True):
            slot.copy_(part)
        recording.replay()
        return recording.loss

    def _warm_up(self, batch: Batch) -> Tensor:
        """A real step, on a side stream as capture requires."""
        main, side = torch.cuda.current_stream(self.device), torch.cuda.Stream(self.device)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            loss = self.step(batch, self.lr)
        main.wait_stream(side)
        return loss

    def _record(self, slots: Batch) -> _Recording:
        """Recording runs no kernel, so it leaves the weights alone."""
        gc.collect()  # freeing an earlier network's graph in mid-capture would spoil this one
        graph = torch.cuda.CUDAGraph()
        self.step.optimiser.zero_grad()  # the graph must allocate its own gradients
        with (
            torch.cuda.device(self.device),
            torch.cuda.graph(graph, stream=torch.cuda.Stream(self.device)),
        ):
            loss = self.step(slots, self.lr)
        return _Recording(slots, loss, graph.replay)


def compiled_for(batch_size: int, loss: Loss) -> Loss:
    """Fuse the loss's kernels for full batches. A partial one would not repay its compilation."""
    compiled = torch.compile(loss, dynamic=False)
    compiled = torch._dynamo.config.patch(recompile_limit=_MOST_VARIANTS)(compiled)
    return lambda batch: (compiled if len(batch[0]) == batch_size else loss)(batch)
