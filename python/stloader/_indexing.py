"""NumPy's indexing, as a series of the library's views."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Sequence
from typing import Any

from stloader import _arguments, _core, _ids
from stloader.errors import InvalidTypeError, InvalidValueError, OutOfRangeError


def lists_rows(entry: Any) -> bool:
    """Whether an entry of an index is a list or an array, which holds row ids or a mask."""
    if isinstance(entry, (str, bytes)):
        return False
    return isinstance(entry, Sequence) or getattr(entry, "ndim", 0) > 0


def copy_row_choice(entry: Any) -> Any:
    """Ids or a mask as a NumPy array of our own, so that the caller may change the original."""
    import numpy as np

    try:
        values = np.asarray(_ids._on_host(entry))
    except (TypeError, ValueError) as error:
        raise _arguments.wrong_type("an index", "a flat list of ids or of bools", entry) from error
    if values.ndim != 1:
        raise InvalidValueError(
            f"row ids or a mask must have one axis, but this index has the shape {values.shape}"
        )
    if values.dtype == bool:
        return values.copy()
    ids = _ids.host_ids(values if values.dtype.kind in "iu" else entry)
    is_narrow = not ids.size or max(int(ids.max()), -int(ids.min())) <= _arguments.INT32_MAX
    return ids.astype(np.int32 if is_narrow else np.int64)


def choose_rows(array: _core.Array, choice: Any) -> _core.Array:
    """Applies the result of `copy_row_choice`."""
    if choice.dtype == bool:
        return array.filter(choice.ctypes.data, len(choice))
    return array.take((choice.ctypes.data, len(choice), choice.dtype.name, False))


def apply(array: _core.Array, index: Any) -> _core.Array:
    """Applies an index of integers, slices, `...` and None. Pickles name this function."""
    entries = _one_entry_per_axis(index, array.shape)
    if array.is_ragged and entries[0] is not None and not isinstance(entries[0], slice):
        row = array.slice(0, _position(entries[0], array.shape[0]), 1, 1)
        return apply(_core.flatten_rows(row), tuple(entries[1:]))
    shape: list[int | None] = []  # of the result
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
    if array.shape == tuple(shape):
        return array
    return array.reshape(tuple(-1 if length is None else length for length in shape))


def frozen(index: Any) -> Any:
    """Copies a valid index with plain integers, since an integer in a tensor may change later."""
    if isinstance(index, tuple):
        return tuple(map(frozen, index))
    if isinstance(index, slice):
        return slice(*frozen((index.start, index.stop, index.step)))
    return index if index is None or index is Ellipsis else operator.index(index)


def _one_entry_per_axis(index: Any, shape: tuple[Any, ...]) -> list[Any]:
    """Replaces `...`, or the missing end of an index, by whole slices."""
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
    if length is None:
        return _slice_each_row(array, entry)
    try:
        kept = range(length)[entry]
    except TypeError:
        raise InvalidTypeError(f"{entry!r} must hold integers") from None
    except ValueError:
        raise InvalidValueError("a slice's step cannot be 0") from None
    if kept == range(length):
        return array
    return array.slice(axis, kept.start if kept else 0, len(kept), kept.step if kept[1:] else 1)


def _slice_each_row(array: _core.Array, entry: slice) -> _core.Array:
    """Slices an axis of any length."""
    most = _arguments.INT64_MAX
    try:
        start, stop, step = (
            default if given is None else max(-most, min(operator.index(given), most))
            for given, default in ((entry.start, 0), (entry.stop, most), (entry.step, 1))
        )
    except TypeError:
        raise InvalidTypeError(f"{entry!r} must hold integers") from None
    if step != 1:
        raise InvalidValueError(
            "rows of any length cannot be sliced with a step: slice the batch, in a transform"
        )
    return array if (start, stop) == (0, most) else _core.slice_each(array, start, stop)


def _position(entry: Any, length: int | None) -> int:
    """Checks an integer index, and counts a negative one from the end."""
    try:
        position = operator.index(entry)
    except TypeError:
        position = None
    if position is None or isinstance(entry, bool) or getattr(entry, "ndim", 0) != 0:
        raise InvalidTypeError(
            f"{reprlib.repr(entry)} is no index of an Array, which takes integers, slices, ..., "
            "None or a member's name, and for the rows alone a list of ids or a mask"
        )
    if length is None:
        raise InvalidValueError(
            f"a row of any length may have no element {position}: slice and pad, as in "
            f"a[:, {position}:{position + 1 or ''}].pad(1)"
        )
    if not -length <= position < length:
        raise OutOfRangeError(f"index {position} is out of range for an axis of length {length}")
    return position % length
