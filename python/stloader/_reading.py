"""`Array.read`."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any

from stloader import _dtypes
from stloader._array import Array
from stloader._loader import Loader

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BATCH_BYTES = 8 << 20
_MOST_RAGGED_ROWS = 1 << 15  # in a batch, since each takes memory even if it is empty


def read(array: Array) -> Any:
    if None not in array.shape:
        return _read_fixed(array)
    return _read_ragged(array) if array.is_ragged else _read_padded(array)


def _open_loader(array: Array, **batching: Any) -> Loader:
    # With io="pread", the loader keeps no second copy of the rows.
    return Loader(
        array, device="cpu", framework="numpy", io="pread", rank=0, world_size=1, **batching
    )


def _batch_size(array: Array, longest: int = 1) -> int:
    """`longest` stands in for an axis of any length."""
    elements = math.prod(longest if length is None else length for length in array.shape[1:])
    return max(1, _BATCH_BYTES // max(elements * array.itemsize, 1))


def _allocate(array: Array, shape: tuple[int, ...]) -> NDArray[Any]:
    import numpy as np

    return np.empty(shape, _dtypes.to_numpy(array._handle.dtype))


def _read_fixed(array: Array) -> NDArray[Any]:
    size = min(_batch_size(array), max(len(array), 1))
    with _open_loader(array, batch_size=size) as loader:
        rows = _allocate(array, array.shape)
        for start, batch in zip(itertools.count(0, size), loader if rows.size else ()):
            rows[start : start + size] = batch
    return rows


def _read_ragged(array: Array) -> list[NDArray[Any]]:
    """The rows are views of one array. A batch is the rows that begin in one stretch of it."""
    import numpy as np

    offsets = np.append(0, array.lengths.cumsum())
    values = _allocate(array, (int(offsets[-1]), *array.shape[2:]))
    cuts = np.union1d(
        offsets.searchsorted(range(0, len(values), _batch_size(array))),
        [*range(0, len(array), _MOST_RAGGED_ROWS), len(array)],
    )
    ranges = list(itertools.pairwise(cuts)) if values.size else []
    batches = itertools.starmap(np.arange, ranges)
    with _open_loader(array, batch_sampler=batches, shard_sampler=False) as loader:
        for (first, end), batch in zip(ranges, loader, strict=True):
            values[offsets[first] : offsets[end]] = batch.values
    return [values[start:end] for start, end in itertools.pairwise(offsets.tolist())]


def _read_padded(array: Array) -> NDArray[Any]:
    """Pads all rows as one batch would, by adding the longest row to each batch."""
    import numpy as np

    lengths, count = array.lengths, len(array)
    if not count:
        return _allocate(array, (0, 0, *array.shape[2:]))
    size, longest = _batch_size(array, int(lengths.max(initial=1))), lengths.argmax()
    starts = range(0, count, size)
    batches = (np.append(np.arange(start, min(start + size, count)), longest) for start in starts)
    with _open_loader(array, batch_sampler=batches, shard_sampler=False) as loader:
        for start, batch in zip(starts, loader, strict=True):
            if start == 0:
                rows = _allocate(array, (count, *batch.shape[1:]))
            rows[start : start + size] = batch[:-1]
    return rows
