"""Turns a pyarrow array with one leaf into NumPy's, by the rules that hold for Arrow files."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from stloader._arguments import require
from stloader._chunks import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray


class BadEntryError(Exception):
    """An entry of the array that was given has a fault. `index` says which."""

    def __init__(self, index: int, fault: str) -> None:
        super().__init__(fault)
        self.index = index


class Converter:
    """`fill` is a function that gives the element for a null, or None."""

    def __init__(self, dtype: Any, fill: Any) -> None:
        self._dtype, self._fill = dtype, fill

    def ragged(self, array: Any, item_shape: Shape) -> tuple[NDArray[Any], NDArray[Any]]:
        """The length of each row, and the items of all. A null row is empty."""
        import numpy as np

        array = _unwrap(array)
        if array.null_count and not self._fill:
            self._find_valid(array)
        if _is_struct(array):
            return self.ragged(array.flatten()[0], item_shape)
        lengths, items = _split_lists(array)
        try:
            return lengths, self.dense(items, item_shape)
        except BadEntryError as error:
            error.index = int(np.searchsorted(lengths.cumsum(), error.index, "right"))
            raise

    def dense(self, array: Any, shape: Shape) -> NDArray[Any]:
        """Entries that each have this shape."""
        import numpy as np

        array = _unwrap(array)
        if array.null_count:
            valid = self._find_valid(array)
            values = np.full((len(array), *shape), self._fill(), self._dtype)
            try:
                values[valid] = self.dense(array.filter(valid), shape)
            except BadEntryError as error:
                error.index = int(np.flatnonzero(valid)[error.index])
                raise
            return values
        if _is_struct(array):
            return self.dense(array.flatten()[0], shape)
        if not shape:
            return np.asarray(array.to_numpy(zero_copy_only=False), self._dtype)
        return self._dense_lists(array, shape)

    def _dense_lists(self, array: Any, shape: Shape) -> NDArray[Any]:
        lengths, items = _split_lists(array)
        axes = _count_axes(array, shape)
        size = math.prod(shape[:axes])
        if (wrong := (lengths != size).nonzero()[0]).size:
            raise BadEntryError(
                int(wrong[0]),
                f"has an inner list of length {lengths[wrong[0]]}, where {size} is expected: only "
                "a row's first axis may vary",
            )
        try:
            return self.dense(items, shape[axes:]).reshape(len(array), *shape)
        except BadEntryError as error:
            error.index //= size
            raise

    def _find_valid(self, array: Any) -> NDArray[Any]:
        """Which entries are not null. Refuses a null if there is nothing to fill it with."""
        valid: NDArray[Any] = array.is_valid().to_numpy(zero_copy_only=False)
        if not self._fill:
            raise BadEntryError(int(valid.argmin()), "has a null: give `fill` a value for nulls")
        return valid


def measure_lists(array: Any, shape: tuple[int | None, ...]) -> list[int | None]:
    """Replaces each 0 in the shape of an entry by the length of the first list on that axis."""
    array = _unwrap(array)
    if not shape or 0 not in shape:
        return list(shape)
    if _is_struct(array):
        return measure_lists(array.flatten()[0], shape)
    lengths, items = _split_lists(array.drop_null())
    axes = _count_axes(array, shape)
    own = [int(lengths[0])] if shape[0] == 0 and len(lengths) else list(shape[:axes])
    return own + measure_lists(items, shape[axes:])


def _unwrap(array: Any) -> Any:
    array = getattr(array, "storage", array)
    return array.dictionary_decode() if hasattr(array, "dictionary_decode") else array


def _is_struct(array: Any) -> bool:
    import pyarrow as pa

    return bool(pa.types.is_struct(array.type))


def _count_axes(array: Any, shape: tuple[int | None, ...]) -> int:
    """How many axes of the shape this list makes. That of a tensor type makes several."""
    import pyarrow as pa

    kind, deeper = array.type, -1
    while True:
        kind = getattr(kind, "storage_type", kind)
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        is_number = pa.types.is_primitive(kind)
        deeper += not is_number and not pa.types.is_struct(kind)
        if not kind.num_fields:
            return len(shape) - deeper if pa.types.is_fixed_size_list(array.type) else 1
        kind = kind.field(0).type


def _split_lists(array: Any) -> tuple[NDArray[Any], Any]:
    """The lengths of lists, texts or bytes, and all their items. A null has none."""
    import numpy as np
    import pyarrow as pa

    if array.type.num_fields:
        lengths = require("pyarrow.compute", "Parquet").list_value_length(array)
        return lengths.fill_null(0).to_numpy(), array.flatten()
    data = array.cast(pa.large_binary())
    data = data.fill_null(b"") if data.null_count else data
    if not len(data):
        return np.zeros(0, np.int64), pa.array([], pa.uint8())
    _, offsets, content = data.buffers()
    ends = np.frombuffer(offsets, np.int64, len(data) + 1, 8 * data.offset)
    items = pa.Array.from_buffers(pa.uint8(), int(ends[-1]), [None, content or pa.py_buffer(b"")])
    return np.diff(ends), items[int(ends[0]) :]
