"""Reading a DataLoader's images once each and in order, as its workers and collation make them."""

from collections.abc import Sequence
from itertools import chain

from torch.utils.data import (
    BatchSampler,
    DataLoader,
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
    if isinstance(sampler, RandomSampler) or getattr(sampler, "shuffle", False):
        return list(whole)
    first, second = (
        list(map(int, chain.from_iterable(r if isinstance(r, list) else [r] for r in sampler)))
        for _ in range(2)
    )
    if first == second:
        return first
    return sorted(set(first)) if set(first) == set(second) else list(whole)


def reloaded(loader: DataLoader, rows: Sequence[int] | None) -> DataLoader:
    """It drops no last batch. `rows` is `None` for a stream."""
    batches = loader.batch_sampler
    return DataLoader(
        loader.dataset,
        None if batches is None else getattr(batches, "batch_size", 32),
        sampler=rows,
        num_workers=loader.num_workers,
        collate_fn=loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
    )
