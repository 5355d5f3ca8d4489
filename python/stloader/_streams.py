"""`stloader.record_stream`."""

from __future__ import annotations

import sys
from typing import Any

from stloader import _arguments, _core
from stloader._dlpack import DLPackTensor, stream_handle
from stloader._ragged import Ragged
from stloader.errors import InvalidValueError


def record_stream(tensor: Any, stream: Any) -> None:
    """Makes a batch safe to use on a further stream, which must outlive the batch.

    Args:
        tensor: Any tensor or `Ragged` of the batch, or any view of one. On the CPU nothing needs
            doing.
        stream: A stream of PyTorch or CuPy, an object with `__cuda_stream__`, or a raw handle.
    """
    address = _gpu_address(tensor.offsets if isinstance(tensor, Ragged) else tensor)
    if address is not None and not _core.record_stream(address, _handle_of(stream), stream):
        raise InvalidValueError(
            "this tensor is not part of a batch, so its own framework looks after it "
            "(in PyTorch, call its record_stream method)"
        )


def _gpu_address(tensor: Any) -> int | None:
    """Where the tensor's first element lies, or None if it has none on a GPU."""
    if not hasattr(tensor, "__dlpack_device__"):
        raise _arguments.wrong_type("tensor", "a tensor of a batch", tensor)
    if 0 in tensor.shape:
        return None
    if isinstance(tensor, DLPackTensor):
        return None if tensor.device == "cpu" else tensor.data_ptr()
    if hasattr(tensor, "is_cuda"):
        return int(tensor.data_ptr()) if tensor.is_cuda else None
    # Only CuPy's arrays have `get`. NumPy's are on the CPU, and JAX's are copies that JAX owns.
    pointer = getattr(tensor, "data", None) if hasattr(tensor, "get") else None
    return None if pointer is None else int(pointer.ptr)


def _handle_of(stream: Any) -> int:
    """The CUDA handle of any framework's stream."""
    if hasattr(stream, "stream_id") and not hasattr(stream, "cuda_stream"):  # a torch.Stream
        if stream.device.type != "cuda":
            raise InvalidValueError(f"the batch is on a GPU, but the stream is on {stream.device}")
        stream = sys.modules["torch"].cuda.Stream(
            stream_id=stream.stream_id,
            device_index=stream.device_index,
            device_type=stream.device_type,
        )
    if hasattr(stream, "cuda_stream"):
        stream = stream.cuda_stream
    elif hasattr(stream, "ptr"):
        stream = stream.ptr
    elif hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    return stream_handle(_arguments.integer("stream", stream))
