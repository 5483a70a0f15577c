"""Exact nearest-neighbour search at the speed, and in the memory, of float32."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_BLOCK = 2**22  # products held at once; more would leave the cache
_GROUP = 16  # rows that are passed over together, unless the best of them counts
_SPARE = 6  # finalists beyond the k-th
_LARGEST_HALVED = 2**30  # bytes of a bank
_HALVED = WeakIdKeyDictionary()  # a bank's scaled rows in float16, for as long as its scales exist


def best_rows(queries: Tensor, bank: Tensor, scales: Tensor, offsets: Tensor, k: int) -> Tensor:
    """For each float64 query q, the k rows with the largest (scale row)·q + offset.

    Neither a query nor a scaled row may be longer than 1. The answer is that of float64, and ends
    with the k-th: finalists whose order float32 could have changed are compared again.
    """
    if torch.compiler.is_exporting():  # a graph cannot branch on its data
        return (queries @ bank.T.double() * scales + offsets).topk(k).indices
    error = (bank.shape[1] + 8) * 2**-24  # at most, from one rounding for each term
    if len(queries) == 1 and bank.nbytes <= _LARGEST_HALVED:
        rows = _finalists(queries[0], bank, scales, offsets, k, error)
        if len(rows) <= k + len(bank) // 8:  # else the rows are too alike for float16
            exact = torch.addcmul(offsets[rows], bank[rows].double().mv(queries[0]), scales[rows])
            return rows[exact.topk(k).indices][None]
    values, rows = _top(queries.to(bank.dtype), bank, scales, offsets, min(k + _SPARE, len(bank)))
    if bank.dtype == torch.float64:
        return rows[:, :k]
    is_close = (values - values[:, k - 1, None]).abs() <= 2 * error
    query, place = is_close.nonzero(as_tuple=True)
    values, row = values.double(), rows[query, place]
    values[query, place] = (queries[query] * bank[row]).sum(dim=1) * scales[row] + offsets[row]
    best = rows.gather(1, values.topk(k).indices)
    if len(bank) > k + _SPARE and (has_too_few := is_close[:, -1]).any():
        best[has_too_few] = _top(queries[has_too_few], bank, scales, offsets, k)[1]
    return best


def _finalists(
    query: Tensor, bank: Tensor, scales: Tensor, offsets: Tensor, k: int, error: float
) -> Tensor:
    """The rows that may be among the best. One query waits on memory, which float16 halves."""
    if (halved := _HALVED.get(scales)) is None:
        halved = torch.empty_like(bank, dtype=torch.float16)
        for rows, block, scale in zip(
            *(a.split(4096) for a in (halved, bank, scales)), strict=True
        ):
            rows.copy_(block * scale[:, None])
        _HALVED[scales] = halved
    values = halved.mv(query.half()) + offsets
    error += 4 * 2**-11  # the row, the query and their product are rounded; the sum is in float32
    return (values >= values.topk(k).values[-1] - 2 * error).nonzero()[:, 0]


def _top(
    queries: Tensor, bank: Tensor, scales: Tensor, offsets: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """The k largest values in descending order, and their rows, in the queries' precision."""
    count = len(queries)
    values, rows = queries.new_full((count, k), -torch.inf), torch.zeros(count, k, dtype=torch.long)
    step = min(len(bank), _BLOCK // max(count, bank.shape[1] // 2) + 1)
    step += -step % _GROUP
    products = queries.new_empty(count, step)
    groups = products.view(count, _GROUP, -1)
    for start in range(0, len(bank), step):
        block, scale, offset = (a[start:][:step].to(queries) for a in (bank, scales, offsets))
        filled = torch.mm(queries, block.T, out=products[:, : len(block)])
        torch.addcmul(offset, filled, scale, out=filled)
        products[:, len(block) :] = -torch.inf
        best_of_group = groups.amax(dim=1)  # several times quicker than topk
        wanted = min(k, int((best_of_group > values[:, -1:]).sum(dim=1).max()))
        chosen = best_of_group.topk(wanted, sorted=False).indices
        places = (chosen[:, None] + groups.shape[2] * torch.arange(_GROUP)[:, None]).flatten(1)
        values, order = torch.cat([values, products.gather(1, places)], dim=1).topk(k)
        rows = torch.cat([rows, places + start], dim=1).gather(1, order)
    return values, rows
