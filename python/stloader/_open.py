"""`stloader.open`."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from stloader import _arguments, _core, _dtypes
from stloader._array import Array
from stloader._warn import warn
from stloader.errors import Error, InvalidTypeError, InvalidValueError

if TYPE_CHECKING:
    from numpy.typing import NDArray

Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"


def open(  # noqa: A001
    source: Path | Sequence[Path] | NDArray[Any],
    *,
    key: str | None = None,
    dtype: Any = None,
    row_shape: int | Sequence[int] | None = None,
    offset: int | None = None,
    rows: int | Sequence[int] | None = None,
    format: str | None = None,  # noqa: A002
) -> Array:
    """Describes the rows of files or of a NumPy array. Reads headers only.

    Args:
        source: A path, a glob (in natural order), a list of paths (in its own order), or a NumPy
            array, which must not change while a loader reads it. Shards join along axis 0.
        key: The tensor in a safetensors or .npz file.
        dtype: The elements of a raw file.
        row_shape: The shape of a raw file's rows; scalars by default.
        offset: Where a raw file's rows begin, in bytes.
        rows: The true row count of files allocated larger than their data: one, or one per shard.
        format: A name such as "npy" or "raw"; detected by default.
    """
    counts = None if rows is None else _arguments.integers("rows", rows)
    if counts == ():
        raise InvalidValueError("rows is empty: give one count, or one for each shard")
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(source, numpy.ndarray):
        for_files = {"key": key, "row_shape": row_shape, "offset": offset, "format": format}
        for name, value in for_files.items():
            if value is not None:
                raise InvalidValueError(f"{name} is for files, and the source is a NumPy array")
        return _first_rows(_open_memory(numpy.asarray(source), dtype), counts)
    paths = _paths(source)
    array = Array._make(
        _open_files,
        _folder(),
        paths,
        *_dtypes.stored_as(dtype),
        None if format is None else _arguments.text("format", format),
        None if key is None else _arguments.text("key", key),
        None if row_shape is None else _arguments.integers("row_shape", row_shape),
        None if offset is None else _arguments.integer("offset", offset),
        counts,
    )
    if dtype is not None and format is None and offset is None:
        _warn_of_header(paths, dtype)
    return array


def may_be_raw(refusal: Error) -> bool:
    """Whether the library, given no dtype, suggests one. If not, it found a damaged format."""
    return "`dtype`" in str(refusal)


def _warn_of_header(paths: bytes | tuple[bytes, ...], dtype: Any) -> None:
    """A dtype makes a file raw unless it has a strong magic, which IDX and vector files lack."""

    def opened(dtype: Any) -> Array | Error:
        try:
            return Array._make(_core.open_files, paths, *_dtypes.stored_as(dtype), *[None] * 5)
        except Error as refusal:
            return refusal

    detected = opened(None)
    if isinstance(detected, Error) and (may_be_raw(detected) or "(0 bytes)" in str(detected)):
        return
    typed = opened(dtype)
    if isinstance(typed, Error):
        return
    first = os.fsdecode(paths[0] if isinstance(paths, tuple) else paths)
    if isinstance(detected, Error):
        warn(
            f'{first!r} is read as raw data: give format="raw" if that is meant. Without dtype, '
            f"{detected}"
        )
    elif detected.nbytes != typed.nbytes:
        warn(
            f"{first!r} has a header for {detected.dtype} of shape {detected.shape}, which dtype "
            'makes part of the data: leave out dtype, or give format="raw" if that is meant'
        )


def _folder() -> bytes:
    try:
        return os.getcwdb()
    except OSError:  # it has been removed, and absolute paths still work
        return b""


def _open_files(folder: bytes, paths: bytes | tuple[bytes, ...], *options: Any) -> _core.Array:
    """Relative paths start from `folder`, also for a copy that is made after a chdir."""
    if folder != _folder():
        if isinstance(paths, tuple):
            paths = tuple(os.path.join(folder, path) for path in paths)
        else:
            is_literal = os.path.lexists(os.path.join(folder, paths))
            paths = os.path.join(folder if is_literal else glob.escape(folder), paths)
    return _core.open_files(paths, *options)


def _paths(source: object) -> bytes | tuple[bytes, ...]:
    if isinstance(source, (str, bytes, os.PathLike)):
        return _arguments.path("source", source)
    if isinstance(source, (set, frozenset, Iterator)):
        # Path.glob gives the folder's order, so images and labels would not line up.
        raise InvalidTypeError(
            f"source is a {type(source).__name__}, which may give the shards in any order: pass "
            "the glob's pattern itself, or a list such as sorted(paths)"
        )
    if isinstance(source, Iterable) and not hasattr(source, "shape"):
        return tuple(_arguments.path("each entry of source", path) for path in source)
    raise _arguments.wrong_type("source", "a path, a list of paths or a NumPy array", source)


def _open_memory(source: NDArray[Any], dtype: Any) -> Array:
    if dtype is not None and _dtypes.stored_as(dtype) != _dtypes.stored_as(source.dtype):
        raise InvalidValueError(
            f"the array holds {source.dtype}, not {dtype}: use astype() or view() on the result"
        )
    return Array._make(_describe_memory, source)


def _describe_memory(source: NDArray[Any]) -> _core.Array:
    descr = _dtypes.descr_of(source.dtype)
    if _rows_are_scattered(source):
        source = source.copy(order="C")
    return _core.open_memory(source, source.ctypes.data, descr, source.shape, source.strides)


def _rows_are_scattered(source: NDArray[Any]) -> bool:
    """Whether the rows run backwards, or interleave as those of a column-major array do."""
    if source.ndim == 0:
        return False
    row_stride, *inner = source.strides
    steps = [abs(step) for step, size in zip(inner, source.shape[1:], strict=True) if size > 1]
    return row_stride < 0 or 0 < row_stride < max(steps, default=0)


def _first_rows(array: Array, counts: tuple[int, ...] | None) -> Array:
    if counts is None:
        return array
    if len(counts) != 1 or counts[0] > len(array):
        raise InvalidValueError(f"rows must be one count of at most {len(array)}, not {counts}")
    return array[: counts[0]]
