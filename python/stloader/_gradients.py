"""The gradients that a host embedding collects between two steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stloader._lookups import Lookup
from stloader._table import Table


class Gradient(NamedTuple):
    """The gradient of one lookup's result."""

    lookup: Lookup
    rows: Tensor  # contiguous, on the table's device
    stream: Any  # the CUDA stream that made the tensors; None on the CPU
    is_summed: bool = False  # the ids are distinct and in order, and none is padding


_streams: dict[tuple[int | None, int], Any] = {}


def current_stream(table: Table) -> Any:
    """PyTorch's current stream on the table's GPU, or None on the CPU.

    The objects are kept by their handles, because making one takes longer than a kernel's launch.
    """
    calls = table._open_calls()
    key = calls.gpu, calls.current_stream()
    if key not in _streams:
        _streams[key] = None if calls.gpu is None else torch.cuda.current_stream(calls.gpu)
    return _streams[key]


def use_on_stream(gradients: Sequence[Gradient], stream: Any) -> None:
    """Makes `stream` wait for gradients from other streams, and keeps their memory until then."""
    for lookup, rows, made_on, _ in gradients:
        if made_on is not stream:
            stream.wait_stream(made_on)
            for tensor in lookup.ids, lookup.offsets, lookup.weights, rows:
                if tensor is not None and tensor.is_cuda:
                    tensor.record_stream(stream)


def _rows_by_id(gradient: Gradient) -> tuple[Tensor, Tensor]:
    """The table's row for each id that is not padding, and that id's share of the gradient."""
    lookup, device = gradient.lookup, gradient.rows.device
    ids, rows = lookup.table_rows(device), gradient.rows
    if lookup.pooling:
        bags, factors = lookup.bags_and_factors(device, rows.dtype)
        rows = rows[bags] * factors[:, None].to(rows.dtype)
    rows = rows.reshape(len(ids), rows.shape[-1])
    if lookup.padding_idx is None:
        return ids, rows
    kept = (ids != lookup.first_row + lookup.padding_idx).nonzero()[:, 0]
    return ids[kept], rows[kept]


def sum_by_id(gradients: Sequence[Gradient]) -> tuple[Tensor, Tensor]:
    """The distinct rows of the table, in order, and the gradient of each. Waits for the GPU."""
    if len(gradients) == 1 and gradients[0].is_summed:
        return gradients[0].lookup.ids, gradients[0].rows
    parts = [_rows_by_id(gradient) for gradient in gradients]
    ids, rows = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
    distinct, places = torch.unique(ids, return_inverse=True)
    sums = rows.new_zeros((len(distinct), rows.shape[1]))
    # Each of these two is deterministic only on its own device.
    if rows.is_cuda:
        return distinct, sums.index_put_((places,), rows, accumulate=True)
    return distinct, sums.index_add_(0, places, rows)
