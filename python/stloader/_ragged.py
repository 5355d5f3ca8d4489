"""`stloader.ragged` and `stloader.Ragged`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from stloader import _arguments, _core, _open
from stloader._array import Array, copy_integers
from stloader.errors import InvalidTypeError, InvalidValueError

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Ragged(NamedTuple):
    """A batch of rows of any length. Row i is `values[offsets[i]:offsets[i + 1]]`."""

    values: Any  # the rows, end to end
    offsets: Any  # int32, from 0, on the device of the values
    max_length: int  # of the longest row


def ragged(values: Any, offsets: Any = None, *, lengths: Any = None) -> Array:
    """The array whose row i is `values[offsets[i]:offsets[i + 1]]`.

    Args:
        values: An Array, or a NumPy array.
        offsets: One more than there are rows, as an Array or anything that NumPy takes.
        lengths: Instead of offsets, for rows that lie end to end from the first value on.
    """
    import numpy as np

    if isinstance(values, np.ndarray):
        values = _open.open(values)
    if not isinstance(values, Array):
        raise _arguments.wrong_type("values", "an Array from stloader.open", values)
    if (offsets is None) == (lengths is None):
        raise InvalidTypeError("ragged takes either offsets or lengths")
    name, given = ("offsets", offsets) if lengths is None else ("lengths", lengths)
    # An Array is kept as it is, so that a pickle holds its file's name and not all its numbers.
    kept = given if isinstance(given, Array) else copy_integers(name, given)
    return Array._make(_divide_values, values, (name, kept))


def _divide_values(values: _core.Array, division: tuple[str, Any]) -> _core.Array:
    """`division` is "offsets" or "lengths", and those numbers. Pickles name this function."""
    name, given = division
    numbers = copy_integers(name, given) if isinstance(given, Array) else given
    offsets = numbers if name == "offsets" else _offsets_of(numbers)
    if not len(offsets):
        raise InvalidValueError("offsets is empty: it needs one more entry than there are rows")
    return _core.make_ragged(values, offsets.ctypes.data, len(offsets) - 1)


def _offsets_of(lengths: NDArray[Any]) -> NDArray[Any]:
    import numpy as np

    if len(lengths) and lengths[row := lengths.argmin()] < 0:
        raise InvalidValueError(f"row {row} has the negative length {lengths[row]}")
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
