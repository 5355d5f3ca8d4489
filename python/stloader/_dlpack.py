"""The DLPack protocol over a field of a batch."""

from __future__ import annotations

from typing import Any

from stloader import _arguments, _core
from stloader.errors import ExportError

_CPU, _CUDA = 1, 2
NO_STREAM = -1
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
        return self._tensor.dtype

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
            self._tensor.use_stream(stream_handle(handle), None)
        if max_version is not None and max_version[0] >= 1:
            return self._tensor.versioned_capsule()
        return self._tensor.capsule()
