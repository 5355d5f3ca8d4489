"""`stloader.from_chunks`, and the ways to describe chunks to the C library."""

from __future__ import annotations

import atexit
import math
import os
import sys
import threading
import time
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from stloader import _arguments, _core, _dtypes, errors
from stloader._array import Array, copy_integers
from stloader._interruptible import GRACE_SECONDS
from stloader.errors import InvalidValueError, StateError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The layout of stl_chunk_place.
PLACE: Any = [("offset", "u8"), ("bytes", "u8"), ("file", "u4"), ("skipped", "u4")]

Shape: TypeAlias = "tuple[int, ...]"

_LONGEST_MESSAGE = 1500


def from_chunks(
    read: Callable[[int], Any],
    counts: Sequence[int] | NDArray[Any],
    dtype: Any,
    row_shape: int | Sequence[int] = (),
    *,
    threads: int | None = None,
) -> Array:
    """The rows of any format that can be read a chunk at a time.

    Args:
        read: `read(k)` returns the `counts[k]` rows of chunk k, as anything that NumPy takes, and
            the same rows each time. Loaders call it ahead of their batches, on several threads at
            once. An exception in it is raised by the loader's `next`.
        counts: The number of rows in each chunk.
        dtype: The elements of the rows.
        row_shape: The shape of one row; scalars by default.
        threads: The most calls of `read` at once. Give 1 if it is not thread-safe.
    """
    import numpy as np

    if not callable(read):
        raise _arguments.wrong_type("read", "a function of a chunk's number", read)
    rows = copy_integers("counts", counts)
    if len(rows) and rows[chunk := rows.argmin()] < 0:
        raise InvalidValueError(f"chunk {chunk} has the negative count {rows[chunk]}")
    name, descr = _dtypes.stored_as(dtype)
    if not (name or descr):
        _dtypes.name_of(dtype)  # which refuses None
    return Array._make(
        _describe_function,
        read,
        rows,
        _dtypes.to_numpy(name) if name else np.dtype(dtype),
        _arguments.integers("row_shape", row_shape),
        None if threads is None else _arguments.integer("threads", threads, 1),
    )


def _describe_function(
    read: Callable[[int], Any],
    counts: NDArray[Any],
    dtype: Any,
    row_shape: Shape,
    threads: int | None,
) -> _core.Array:
    """Pickles name this function."""
    # One for each process, since a forked child lacks the threads that held its parent's.
    turns: dict[int, threading.Semaphore] = {}

    def read_checked(chunk: int) -> NDArray[Any]:
        with turns.setdefault(os.getpid(), threading.Semaphore(threads or sys.maxsize)):
            rows = read(chunk)
        return _check_rows(rows, chunk, (int(counts[chunk]), *row_shape), dtype)

    rows = min(sum(counts.tolist()), _arguments.INT64_MAX)
    note = "A Python function given to from_chunks reads chunks."
    return describe(dtype, (rows, *row_shape), chunk_rows=counts, read=read_checked, note=note)


def _check_rows(result: Any, chunk: int, shape: Shape, dtype: Any) -> NDArray[Any]:
    """The result of `read` as an array. Another dtype passes only if no value changes."""
    import numpy as np

    rows = np.asarray(result)
    if rows.shape != shape:
        raise InvalidValueError(
            f"read({chunk}) returned a {type(result).__name__} of the shape {rows.shape}, but "
            f"chunk {chunk} has the shape {shape}"
        )
    if np.can_cast(rows.dtype, dtype, "equiv"):
        return rows
    if rows.dtype.kind in "biuf" and dtype.names is None:
        with np.errstate(all="ignore"):
            cast = rows.astype(dtype)
            is_same = (cast == rows) & (cast.astype(rows.dtype) == rows)
            if (is_same | ((cast != cast) & (rows != rows))).all():
                return cast
    raise InvalidValueError(
        f"read({chunk}) returned {rows.dtype} values that {dtype} cannot hold: convert them with "
        "astype, or give from_chunks that dtype"
    )


def describe(
    dtype: Any,
    shape: Shape,
    *,
    chunk_shape: Shape | None = None,
    chunk_rows: Any = None,
    chunk_axes: Sequence[int] | None = None,
    table: NDArray[Any] | None = None,
    codecs: Sequence[int] = (),
    read: Callable[[int], Any] | None = None,
    missing_values: Sequence[float] = (),
    note: str | None = None,
    **options: Any,
) -> _core.Array:
    """Calls stl_array_from_chunks.

    `read` returns an array, without the part of a chunk that overhangs, or a tuple of its columns.
    """
    import numpy as np

    lists = {
        name: np.ascontiguousarray(values, kind)
        for name, values, kind in [
            ("shape", shape, "u8"),
            ("chunk_shape", chunk_shape, "u8"),
            ("chunk_rows", chunk_rows, "u8"),
            ("chunk_axes", chunk_axes, "u4"),
            ("chunks", table, PLACE),
            ("codecs", codecs, "u4"),
            ("missing", missing_values, "f8"),
        ]
        if values is not None
    }
    counted = lists.get("chunks", lists.get("chunk_rows"))
    return _core.from_chunks(
        descr=_dtypes.descr_of(dtype),
        rank=len(shape),
        chunk_count=0 if counted is None else counted.size,
        codec_count=len(codecs),
        missing_count=len(missing_values),
        read=read and _Reader(read, dtype, chunk_shape),
        note=note and note.encode(errors="backslashreplace"),
        **{name: values.ctypes.data for name, values in lists.items()},
        **options,
    )


class _Reader:
    """What the library's threads call for a chunk. It returns None, or a failure's message."""

    def __init__(self, read: Callable[[int], Any], dtype: Any, chunk_shape: Shape | None) -> None:
        self._read, self._dtype, self._chunk_shape = read, dtype, chunk_shape

    def __call__(self, chunk: int, address: int, size: int) -> bytes | None:
        try:
            rows = self._read(chunk)
        except BaseException as error:
            return _keep_for_next(error, chunk)
        import numpy as np

        if isinstance(rows, tuple):
            columns = [np.ascontiguousarray(column, self._dtype) for column in rows]
            count = size // len(columns) // self._dtype.itemsize
            if any(column.shape != (count,) for column in columns):
                raise AssertionError("a column does not have its chunk's length")
            addresses = tuple(column.ctypes.data for column in columns)
            _core.stack_columns(address, addresses, count, self._dtype.itemsize)
            return None
        # No traceback may hold this array, since the memory is the library's.
        interface = {"data": (address, False), "shape": (size,), "typestr": "|u1", "version": 3}
        memory = np.asarray(types.SimpleNamespace(__array_interface__=interface))
        out = memory.view(self._dtype).reshape(self._chunk_shape or rows.shape)
        out[tuple(map(slice, rows.shape))] = rows
        return None


def _keep_for_next(error: BaseException, chunk: int) -> bytes:
    """Returns a message for the library, by which `next` finds the exception again."""
    if isinstance(error, (StopIteration, StopAsyncIteration)):  # it would end the epoch in silence
        cause, error = error, StateError(f"read({chunk}) raised {type(error).__name__}")
        error.__cause__ = cause
    elif not isinstance(error, errors.Error) and hasattr(error, "add_note"):
        error.add_note(f"stloader was reading chunk {chunk}")
    text = f"reading chunk {chunk} raised {type(error).__name__} (at {id(error):#x})"
    message = text.encode(errors="backslashreplace")[:_LONGEST_MESSAGE]
    errors.keep_raised(message, error)
    return message


@atexit.register
def _wait_for_readers() -> None:
    """Runs after the loaders have been closed. Only one that Ctrl-C abandoned may still read."""
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    deadline = time.monotonic() + (GRACE_SECONDS if was_interrupted else math.inf)
    while _core.stop_reading_chunks() and time.monotonic() < deadline:
        time.sleep(0.005)
