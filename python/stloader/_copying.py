"""Copies whole tables, a stretch at a time, so that no second copy is ever in memory."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Iterator
from typing import Any

from stloader import _buffers, _dtypes
from stloader._array import Array
from stloader._buffers import Buffer
from stloader._calls import Calls
from stloader._loader import Loader

_STRETCH_BYTES = 16 << 20
_ID_BYTES = 16  # with the scratch memory that each takes


def _stretch_rows(table: Calls) -> int:
    row_bytes = math.prod(table.rows.shape[1:]) * _dtypes.ITEM_BYTES[table.rows.dtype]
    return max(1, _STRETCH_BYTES // (row_bytes + _ID_BYTES))


def _stretches(table: Calls) -> Iterator[tuple[int, int]]:
    count, step = table.rows.shape[0], _stretch_rows(table)
    return ((start, min(start + step, count)) for start in range(0, count, step))


def _part(whole: Buffer, start: int, stop: int) -> Buffer:
    offset = start * (whole.nbytes // whole.shape[0])
    return whole._replace(address=whole.address + offset, shape=(stop - start, *whole.shape[1:]))


def _ids(start: int, stop: int) -> Buffer:
    import numpy as np

    return _buffers.of_ids(np.arange(start, stop))


def _is_plain_copy(table: Calls, other: Buffer) -> bool:
    return table.rows.gpu is None and other.gpu is None and table.rows.dtype == other.dtype


def _write(table: Calls, start: int, rows: Buffer) -> None:
    stop = start + rows.shape[0]
    table.wait()
    if _is_plain_copy(table, rows):
        ctypes.memmove(_part(table.rows, start, stop).address, rows.address, rows.nbytes)
    else:
        table.write(_ids(start, stop), rows)


def _read(table: Calls, start: int, out: Buffer) -> None:
    stop = start + out.shape[0]
    table.wait()
    if _is_plain_copy(table, out):
        ctypes.memmove(out.address, _part(table.rows, start, stop).address, out.nbytes)
    else:
        table.read(_ids(start, stop), out)


def from_files(table: Calls, array: Array) -> None:
    """An array of the table's shape."""
    options: dict[str, Any] = {"rank": 0, "world_size": 1, "device": "cpu", "framework": "dlpack"}
    with Loader(array, _stretch_rows(table), io="pread", **options) as loader:
        for (start, _), rows in zip(_stretches(table), loader, strict=True):
            _write(table, start, _buffers.of_rows("source", rows))


def _lies_in(table: Calls, tensor: Any) -> bool:
    """Sparse tensors have no address, and are refused later."""
    dense = tensor.layout is sys.modules["torch"].strided
    return dense and bool(0 <= tensor.data_ptr() - table.rows.address < table.rows.nbytes)


def from_tensor(table: Calls, tensor: Any) -> None:
    """Any framework's array of the table's shape."""
    if _buffers.kind_of(tensor) == "dlpack":  # which cannot be sliced
        whole = _buffers.of_rows("source", tensor)
        for start, stop in _stretches(table):
            _write(table, start, _part(whole, start, stop))
        return
    if _buffers.kind_of(tensor) == "torch" and _lies_in(table, tensor):
        table.wait()
        tensor = tensor.clone()  # later stretches would read what earlier ones wrote
    for start, stop in _stretches(table):
        rows = _buffers.of_rows("source", tensor[start:stop])
        if rows.gpu not in (None, table.gpu):
            rows = _buffers.to_host("source", tensor[start:stop])
        _write(table, start, rows)


def from_table(table: Calls, source: Calls) -> None:
    for start, stop in _stretches(table):
        rows = _buffers.empty((stop - start, *source.rows.shape[1:]), source.rows.dtype)
        _read(source, start, rows)
        _write(table, start, rows)


def to_buffer(table: Calls, out: Buffer) -> None:
    for start, stop in _stretches(table):
        _read(table, start, _part(out, start, stop))
