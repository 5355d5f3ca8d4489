"""NumPy's basic indexing, as a series of the library's views."""

from __future__ import annotations

import operator
import reprlib
from typing import Any

from stloader import _core
from stloader.errors import InvalidTypeError, InvalidValueError, OutOfRangeError


def apply(array: _core.Array, index: Any) -> _core.Array:
    entries = _one_entry_per_axis(index, array.shape)
    shape: list[int] = []  # of the result
    axis = 0
    for entry in entries:
        if entry is None:
            shape.append(1)
            continue
        if isinstance(entry, slice):
            array = _slice(array, axis, entry)
            shape.append(array.shape[axis])
            axis += 1
        elif axis == 0:  # the row axis stays until the final reshape
            array = array.slice(0, _position(entry, array.shape[0]), 1, 1)
            axis += 1
        else:
            array = array.select(axis, _position(entry, array.shape[axis]))
    if not shape:
        raise InvalidValueError(
            "this index leaves one element and no rows: take a range of rows, as in a[i:i + 1]"
        )
    return array if array.shape == tuple(shape) else array.reshape(tuple(shape))


def frozen(index: Any) -> Any:
    """A valid index with Python's integers, since a counter in a tensor may change later."""
    if isinstance(index, tuple):
        return tuple(map(frozen, index))
    if isinstance(index, slice):
        return slice(*frozen((index.start, index.stop, index.step)))
    return index if index is None or index is Ellipsis else operator.index(index)


def _one_entry_per_axis(index: Any, shape: tuple[int, ...]) -> list[Any]:
    entries = list(index) if isinstance(index, tuple) else [index]
    ellipses = [at for at, entry in enumerate(entries) if entry is Ellipsis]
    if len(ellipses) > 1:
        raise OutOfRangeError("an index may hold only one '...'")
    given = sum(entry is not None and entry is not Ellipsis for entry in entries)
    if given > len(shape):
        raise OutOfRangeError(f"{given} indices are too many for the shape {shape}")
    at = ellipses[0] if ellipses else len(entries)
    entries[at : at + 1] = [slice(None)] * (len(shape) - given)
    return entries


def _slice(array: _core.Array, axis: int, entry: slice) -> _core.Array:
    length = array.shape[axis]
    try:
        kept = range(length)[entry]
    except TypeError:
        raise InvalidTypeError(f"{entry!r} must hold integers") from None
    except ValueError:
        raise InvalidValueError("a slice's step cannot be 0") from None
    if kept == range(length):
        return array
    return array.slice(axis, kept.start if kept else 0, len(kept), kept.step if kept[1:] else 1)


def _position(entry: Any, length: int) -> int:
    try:
        position = operator.index(entry)
    except TypeError:
        position = None
    if position is None or isinstance(entry, bool) or getattr(entry, "ndim", 0) != 0:
        raise InvalidTypeError(
            f"{reprlib.repr(entry)} is no index of an Array, which takes integers, slices, ..., "
            "None or a member's name: to pick rows by id, give the Loader a batch_sampler"
        )
    if not -length <= position < length:
        raise OutOfRangeError(f"index {position} is out of range for an axis of length {length}")
    return position % length
