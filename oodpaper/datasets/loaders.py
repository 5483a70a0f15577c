"""Reading a DataLoader's images once each and in order, as its workers and collation make them."""

import copy
from collections.abc import Iterable, Sequence, Sized
from contextlib import suppress
from itertools import islice

from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)


def rows_of(loader: DataLoader) -> list[int]:
    """Those of its dataset that it draws from. A sampler that does not shuffle keeps its order."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    sampler = sampler.sampler if type(sampler) is BatchSampler else sampler
    whole = range(len(loader.dataset))  # type: ignore[arg-type]
    if isinstance(sampler, SubsetRandomSampler):
        return list(map(int, sampler.indices))
    if isinstance(sampler, WeightedRandomSampler):
        return sampler.weights.nonzero().flatten().tolist()
    if isinstance(sampler, RandomSampler):
        return list(range(len(sampler.data_source)))
    if isinstance(sampler, DistributedSampler) and sampler.shuffle:
        return list(whole)
    first, second = (_drawn(sampler, loader) for _ in range(2))
    if first == second or not second:  # an iterator gives its rows once
        return first
    if set(first) == set(second):
        return sorted(set(first))
    return sorted(set(map(int, getattr(sampler, "indices", whole))))  # it balances the classes


def _drawn(sampler: Iterable, loader: DataLoader) -> list[int]:
    """In one epoch. The sampler of a loader that keeps its workers, as timm's does, never ends."""
    if not isinstance(sampler, Sized):
        with suppress(TypeError):  # the loader has no length either
            sampler = islice(sampler, len(loader))
    return [int(row) for rows in sampler for row in (rows if isinstance(rows, list) else [rows])]


def reloaded(loader: DataLoader, rows: Sequence[int] | None) -> DataLoader:
    """It drops no last batch. `rows` is `None` for a stream."""
    batches = loader.batch_sampler
    plain = DataLoader(
        loader.dataset,
        None if batches is None else getattr(batches, "batch_size", 32),
        sampler=rows,
        num_workers=loader.num_workers,
        collate_fn=loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
    )
    is_endless = not isinstance(loader.sampler if batches is None else batches, Sized)
    if is_endless or any(isinstance(value, DataLoader) for value in vars(loader).values()):
        return plain  # such a subclass draws in its own way
    again = copy.copy(loader)  # a subclass may change each batch as it passes
    vars(again).update(vars(plain))
    return again
