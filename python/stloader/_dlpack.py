"""The DLPack protocol over a field of a batch."""

from __future__ import annotations

import sys
from typing import Any

from stloader import _arguments, _core
from stloader._dtypes import DtypeName
from stloader.errors import ExportError

_CPU, _CUDA = 1, 2  # DLPack's device types
NO_STREAM = -1  # in place of a stream's handle: wait for nothing
LEGACY_STREAM = 0


def stream_handle(handle: int) -> int:
    """Maps CUDA's two special handles to the legacy default stream.

    A batch may be dropped on another thread, where the per-thread stream (2) is another stream.
    The legacy stream (1) orders itself against all of those.
    """
    return LEGACY_STREAM if handle in (1, 2) else handle


class DLPackTensor:
    """A field of a batch, for any library's `from_dlpack`."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: _core.Tensor) -> None:
        self._tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape

    @property
    def dtype(self) -> str:
        return DtypeName(self._tensor.dtype)

    @property
    def device(self) -> str:
        gpu = self._tensor.gpu
        return "cpu" if gpu is None else f"cuda:{gpu}"

    def data_ptr(self) -> int:
        """The address of the first element. Order a stream first, with `record_stream`."""
        return self._tensor.address

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"DLPackTensor(shape={self.shape}, dtype={self.dtype!r}, device={self.device!r})"

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._tensor.gpu
        return (_CPU, 0) if gpu is None else (_CUDA, gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Makes `stream` wait for the batch, and the batch's reuse wait for `stream`."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise ExportError(f"a batch is exported only in place, on {self.device}: copy it after")
        if self._tensor.gpu is not None and stream != NO_STREAM:
            handle = LEGACY_STREAM if stream is None else _arguments.integer("stream", stream)
            self._use_stream(stream_handle(handle))
        if max_version is not None and max_version[0] >= 1:
            return self._tensor.versioned_capsule()
        return self._tensor.capsule()

    def _use_stream(self, handle: int) -> None:
        """The protocol gives only a handle, whose owner may destroy the stream at any time."""
        if handle == LEGACY_STREAM:
            self._tensor.use_stream(handle, None)
        elif owner := _find_stream_owner(handle, self._tensor.gpu):
            self._tensor.use_stream(handle, owner)
        else:
            self._tensor.use_temporary_stream(handle)


def _find_stream_owner(handle: int, gpu: int | None) -> object:
    """An object that keeps the stream alive, or None. `from_dlpack` passes the current stream."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        stream = torch.cuda.current_stream(gpu)
        is_external = stream.stream_id == handle  # PyTorch's own streams have small ids
        if stream.cuda_stream == handle and not is_external:
            return stream
    if cupy:
        stream = cupy.cuda.get_current_stream(gpu)
        # An ExternalStream is no Stream, and does not own its handle.
        if stream.ptr == handle and isinstance(stream, cupy.cuda.Stream):
            return stream
    return None
