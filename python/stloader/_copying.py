"""Copies whole tables, a chunk at a time, so that no second copy is ever in memory."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Iterator
from typing import Any

from stloader import _buffers, _dtypes
from stloader._buffers import Buffer
from stloader._calls import Calls

_CHUNK_BYTES = 16 << 20
_ID_BYTES = 16  # an id, and the scratch memory that the library takes for it


def _chunks(table: Calls, count: int) -> Iterator[tuple[int, int]]:
    """The start and stop of ranges that cover `count` rows, each of about 16 MiB."""
    row_bytes = math.prod(table.rows.shape[1:]) * _dtypes.ITEM_BYTES[table.rows.dtype]
    step = max(1, _CHUNK_BYTES // (row_bytes + _ID_BYTES))
    return ((start, min(start + step, count)) for start in range(0, count, step))


def _rows_of(whole: Buffer, start: int, stop: int) -> Buffer:
    offset = start * (whole.nbytes // whole.shape[0])
    return whole._replace(address=whole.address + offset, shape=(stop - start, *whole.shape[1:]))


def _ids(start: int, stop: int) -> Buffer:
    import numpy as np

    return _buffers.of_ids(np.arange(start, stop))


def _is_plain_copy(table: Calls, other: Buffer) -> bool:
    """Whether memmove will do: both sides are on the host, and of one dtype."""
    return table.rows.gpu is None and other.gpu is None and table.rows.dtype == other.dtype


def _write(table: Calls, start: int, rows: Buffer) -> None:
    """Replaces the table's rows from `start` on. Waits first, to bound the memory in use."""
    stop = start + rows.shape[0]
    table.wait(for_host=True)
    if _is_plain_copy(table, rows):
        ctypes.memmove(_rows_of(table.rows, start, stop).address, rows.address, rows.nbytes)
    else:
        table.write(_ids(start, stop), rows)


def _read(table: Calls, start: int, out: Buffer) -> None:
    """Fills `out` with the table's rows from `start` on. Waits first, for pending writes."""
    stop = start + out.shape[0]
    table.wait(for_host=True)
    if _is_plain_copy(table, out):
        ctypes.memmove(out.address, _rows_of(table.rows, start, stop).address, out.nbytes)
    else:
        table.read(_ids(start, stop), out)


def _lies_in(table: Calls, tensor: Any) -> bool:
    """Whether a PyTorch tensor is a view of the table. A sparse one has no address to ask for."""
    dense = tensor.layout is sys.modules["torch"].strided
    return dense and bool(0 <= tensor.data_ptr() - table.rows.address < table.rows.nbytes)


def from_tensor(table: Calls, tensor: Any, first_row: int = 0) -> None:
    """Replaces the rows from `first_row` on by those of any framework's array."""
    if _buffers.kind_of(tensor) == "dlpack":  # which cannot be sliced
        whole = _buffers.of_rows("source", tensor)
        for start, stop in _chunks(table, whole.shape[0]):
            _write(table, first_row + start, _rows_of(whole, start, stop))
        return
    if _buffers.kind_of(tensor) == "torch" and _lies_in(table, tensor):
        table.wait(for_host=True)
        tensor = tensor.clone()  # later chunks would read what earlier ones wrote
    for start, stop in _chunks(table, len(tensor)):
        rows = _buffers.of_rows("source", tensor[start:stop])
        if rows.gpu not in (None, table.gpu):
            rows = _buffers.to_host("source", tensor[start:stop])
        _write(table, first_row + start, rows)


def from_table(table: Calls, source: Calls) -> None:
    """Replaces every row by those of another table, through host memory."""
    for start, stop in _chunks(table, table.rows.shape[0]):
        rows = _buffers.empty((stop - start, *source.rows.shape[1:]), source.rows.dtype)
        _read(source, start, rows)
        _write(table, start, rows)


def to_buffer(table: Calls, out: Buffer) -> None:
    for start, stop in _chunks(table, table.rows.shape[0]):
        _read(table, start, _rows_of(out, start, stop))
