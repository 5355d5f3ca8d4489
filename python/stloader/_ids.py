"""Row ids from whatever a sampler yields."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from stloader._arguments import INT64_MAX, wrong_type
from stloader.errors import InvalidTypeError, InvalidValueError, OutOfRangeError

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _on_host(ids: Any) -> Any:
    """Copies ids from a GPU, since reads are planned on the host. Each framework's own copy is
    used, because it waits for the stream that writes the ids.
    """
    if hasattr(ids, "is_cuda"):  # PyTorch
        return ids.detach().cpu().numpy()
    if hasattr(ids, "get") and hasattr(ids, "__cuda_array_interface__"):  # CuPy
        with ids.device:
            return ids.get()
    if hasattr(ids, "__array__") or isinstance(ids, Sequence):
        return ids
    if hasattr(ids, "__dlpack__"):
        import numpy as np

        return np.from_dlpack(ids)
    return list(ids) if isinstance(ids, Iterable) else ids


def host_ids(ids: Any) -> NDArray[Any]:
    """The ids of one batch, as a 1-D NumPy array of int32 or int64."""
    array = shaped_host_ids(ids)
    if array.ndim != 1:
        raise InvalidValueError(
            f"a batch's row ids must be a 1-D sequence, but their shape is {array.shape}"
        )
    return array


def shaped_host_ids(ids: Any) -> NDArray[Any]:
    """Ids of any shape, as a contiguous array of int32 or int64. The library checks their range."""
    import numpy as np

    try:
        ids = _on_host(ids)
        array = np.asarray(ids)
    except (TypeError, ValueError, BufferError) as error:
        raise wrong_type("row ids", "a sequence of integers", ids) from error
    if array.dtype in (np.int32, np.int64):
        return np.require(array, requirements=["C", "A"])
    if array.size and array.dtype.kind in "ufO":  # how NumPy holds integers beyond int64
        for value in [array.max()] if array.dtype.kind == "u" else np.array(ids, object).flat:
            if isinstance(value, numbers.Integral) and abs(int(value)) > INT64_MAX:
                raise OutOfRangeError(f"row id {value} is out of range")
    if array.size and array.dtype.kind not in "iu":
        raise InvalidTypeError(f"row ids must be integers, not {array.dtype}")
    return array.astype(np.int64, order="C")
