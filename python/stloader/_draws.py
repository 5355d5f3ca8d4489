"""Epochs in which some rows come more often than others: weighted draws and mixtures."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stloader import _arguments, _core, _ids
from stloader._array import Array
from stloader.errors import InvalidValueError, StateError

if TYPE_CHECKING:
    from numpy.typing import NDArray


def weights_on_host(weights: Any) -> NDArray[Any]:
    """The weights as a 1-D NumPy array, which may share its memory with the caller's."""
    import numpy as np

    wanted = "a flat list of numbers"
    if isinstance(weights, (Mapping, set, frozenset)) or getattr(weights, "is_ragged", False):
        raise _arguments.wrong_type("weights", wanted, weights)
    if str(getattr(weights, "dtype", "")) == "torch.bfloat16":  # which NumPy lacks
        weights = weights.float()
    try:
        values = (
            weights.read() if isinstance(weights, Array) else np.asarray(_ids._on_host(weights))
        )
    except (TypeError, ValueError) as error:
        raise _arguments.wrong_type("weights", wanted, weights) from error
    if not np.can_cast(values.dtype, np.float64, "same_kind"):
        raise _arguments.wrong_type("weights", wanted, weights)
    if values.ndim != 1:
        raise InvalidValueError(f"weights must have one axis, but their shape is {values.shape}")
    return values


def _as_doubles(weights: NDArray[Any]) -> NDArray[Any]:
    import numpy as np

    return np.require(weights, np.float64, ["C", "A"])


class Draws:
    """The C library's draws, and the arguments from which a pickle makes them again.

    With `source_rows` they are a mixture, with a weight for each source. Without, each row has a
    weight. Those may be billions, so they are not copied. A checksum notices if they change.
    """

    def __init__(
        self, weights: NDArray[Any], epoch_rows: int, source_rows: NDArray[Any] | None = None
    ) -> None:
        doubles = _as_doubles(weights)
        sources_address = 0 if source_rows is None else source_rows.ctypes.data
        self.handle = _core.create_draws(
            doubles.ctypes.data, sources_address, len(doubles), epoch_rows
        )
        self.epoch_rows = epoch_rows
        self._weights, self._source_rows = weights, source_rows
        self._checksum = zlib.crc32(doubles.data)

    @property
    def is_mixture(self) -> bool:
        return self._source_rows is not None

    def __reduce__(self) -> tuple[Any, ...]:
        if zlib.crc32(_as_doubles(self._weights).data) != self._checksum:
            raise StateError(
                "the loader cannot be copied, since its weights have been changed in place after "
                "it was made: give it weights.copy()"
            )
        return Draws, (self._weights, self.epoch_rows, self._source_rows)


def draws_of_loader(given: Draws | None, weights: Any, num_samples: Any) -> Draws | None:
    """The draws for Loader's arguments. `given` are those that came with its fields."""
    if weights is None:
        if num_samples is not None:
            raise InvalidValueError(
                "num_samples is the number of draws by weight, so it needs weights; a mixture "
                "takes rows=, and a[:n] takes the first rows"
            )
        return given
    if given is not None:
        raise InvalidValueError("weights cannot be used with a mixture, which has its own")
    values = weights_on_host(weights)
    if num_samples is None:
        return Draws(values, len(values))
    return Draws(values, _arguments.integer("num_samples", num_samples, 1))
