"""Describes lookups of rows, or of bags of rows, to the library and in PyTorch's own terms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stloader import _core
from stloader._ids import shaped_host_ids
from stloader._table import Table
from stloader.errors import InvalidTypeError, InvalidValueError, OutOfRangeError

_DTYPE_NAMES = {
    getattr(torch, name): name
    for name in ("int32", "int64", "float16", "bfloat16", "float32", "float64")
}

_device_named = functools.cache(torch.device)


def as_indices(name: str, value: Any, device: torch.device) -> Tensor:
    """Ids or offsets as contiguous int32 or int64, on the CPU or on `device`."""
    if not isinstance(value, Tensor):
        return torch.tensor(shaped_host_ids(value), device="cpu")
    if value.layout is not torch.strided or not (value.is_cuda or value.is_cpu):
        raise InvalidValueError(
            f"{name} must be a dense tensor on the CPU or a GPU, not {value.layout} on "
            f"{value.device}"
        )
    if value.dtype is not torch.int64 and value.dtype is not torch.int32:
        dtype = str(value.dtype).removeprefix("torch.")
        if value.numel() and "int" not in dtype:
            raise InvalidTypeError(f"{name} must be integers, not {dtype}")
        value = value.long()
    indices: Tensor = value.to(device) if value.is_cuda and value.device != device else value
    return indices.contiguous()


def _buffer(tensor: Tensor | None) -> tuple[int, int, str, bool] | None:
    if tensor is None:
        return None
    return tensor.data_ptr(), tensor.numel(), _DTYPE_NAMES[tensor.dtype], tensor.is_cuda


class Lookup(NamedTuple):
    """An `stl_lookup_args` without its rows. The tensors are contiguous."""

    ids: Tensor
    row_count: int  # ids must be below this
    first_row: int = 0  # the table's row for id 0
    padding_idx: int | None = None
    pooling: int = _core.POOLING_NONE
    offsets: Tensor | None = None
    offsets_include_end: bool = False
    weights: Tensor | None = None

    def for_library(self, rows: Tensor | None) -> tuple[Any, ...]:
        padding = 0 if self.padding_idx is None else self.padding_idx + 1
        buffers = _buffer(self.ids), _buffer(self.offsets), _buffer(self.weights), _buffer(rows)
        bags = self.pooling, self.offsets_include_end
        return *buffers, *bags, padding, self.first_row, self.row_count

    def result_shape(self, dim: int) -> tuple[int, ...]:
        if self.offsets is None:
            return *self.ids.shape, dim
        return max(len(self.offsets) - self.offsets_include_end, 0), dim

    def without_bags(self) -> Lookup:
        return Lookup(self.ids, self.row_count, self.first_row)

    def copy(self) -> Lookup:
        """With tensors of its own, so that the caller may refill theirs before the step."""
        if self.offsets is None:
            return Lookup(self.ids.clone(), self.row_count, self.first_row, self.padding_idx)
        weights = None if self.weights is None else self.weights.detach().clone()
        return self._replace(ids=self.ids.clone(), offsets=self.offsets.clone(), weights=weights)

    def table_rows(self, device: torch.device) -> Tensor:
        """The table's row for each id, flat. A bad id stays outside the table."""
        ids = self.ids.to(device, torch.int64).reshape(-1)
        if not self.pooling and not self.first_row:
            return ids
        return torch.where((ids >= 0) & (ids < self.row_count), ids + self.first_row, -1)

    def bags_and_factors(self, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """For each id, the number of its bag, and what its row is multiplied by in that bag."""
        assert self.offsets is not None
        ids, bag_count = self.ids.to(device).reshape(-1), self.result_shape(0)[0]
        indices = torch.arange(len(ids), device=device)
        bags = torch.searchsorted(self.offsets.to(device, torch.int64), indices, right=True) - 1
        bags.clamp_(0, max(bag_count - 1, 0))  # bad offsets must not index beyond a tensor
        factors = (ids != (-1 if self.padding_idx is None else self.padding_idx)).to(dtype)
        if self.pooling == _core.POOLING_MEAN:
            sizes = factors.new_zeros(bag_count).index_add_(0, bags, factors)
            factors = factors / sizes.clamp(min=1)[bags]
        return bags, factors if self.weights is None else factors * self.weights.reshape(-1)

    def check(self) -> None:
        """Raises for a bad id or offset, where the library will not see them. Waits for the GPU."""
        ids = self.ids.reshape(-1).long()
        for index in ((ids < 0) | (ids >= self.row_count)).nonzero()[:1, 0].tolist():
            raise OutOfRangeError(
                f"the row id {int(ids[index])}, at index {index}, is out of range for "
                f"{self.row_count} rows"
            )
        if self.offsets is None:
            return
        bounds = self.offsets.tolist() + ([] if self.offsets_include_end else [len(ids)])
        if bounds[:1] != [0] or bounds[-1] != len(ids) or bounds != sorted(bounds):
            raise InvalidValueError(
                "offsets must start at 0, never fall, and have bags that end with the "
                f"{len(ids)} ids"
            )


def look_up(table: Table, lookups: Sequence[Lookup], dtype: torch.dtype) -> list[Tensor]:
    """The result of each lookup, on the table's device, from one call."""
    calls, dim, device = table._open_calls(), table.shape[1], _device_named(table.device)
    results = [torch.empty(each.result_shape(dim), dtype=dtype, device=device) for each in lookups]
    described = [each.for_library(rows) for each, rows in zip(lookups, results, strict=True)]
    calls.handle.lookup(described, calls.current_stream())
    return results


def prefetch(table: Table, lookups: Sequence[Lookup], states: Sequence[Table]) -> None:
    calls = table._open_calls()
    handles = tuple(state._open_calls().handle for state in states[: _core.MAX_STATE_TABLES])
    described = [each.for_library(None) for each in lookups]
    calls.handle.prefetch(described, handles, calls.current_stream())
