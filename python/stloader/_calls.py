"""Puts a table's gathers and scatters on the right stream, and keeps their buffers alive."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

from stloader import _buffers, _core, _dtypes
from stloader._arguments import require
from stloader._buffers import Buffer
from stloader._dlpack import LEGACY_STREAM, NO_STREAM
from stloader._frameworks import FRAMEWORKS, Framework
from stloader.errors import InvalidValueError

# Arrays of other frameworks are held until their calls are over. Beyond this many, or this many
# bytes, a call first waits, so that they can be released.
_MOST_HELD, _MOST_HELD_BYTES = 64, 256 << 20


class Calls:
    """An open table. Its memory is freed when this and every view have gone."""

    def __init__(self, handle: _core.Table, framework: str, on_device: bool) -> None:
        self.handle = handle
        shape, dtype, gpu, address = handle.describe()
        self.gpu = None if gpu < 0 else gpu
        self.rows = Buffer(address, shape, dtype, self.gpu if on_device else None, "", handle)
        self._row_shape = shape[1:]
        self._row_elements = math.prod(shape[1:])
        self._kind = framework
        self._frameworks: dict[str, Framework] = {}
        self._base = self._bind_framework([])
        self._held: list[Buffer] = []
        self._views: list[weakref.ref[Any]] = []
        self._lock = threading.Lock()  # owns _held, _views, and the batches that JAX holds

    def _bind_framework(self, dtypes: list[str]) -> Framework:
        framework = FRAMEWORKS[self._kind](dtypes, None)
        framework.bind(self.gpu)
        return framework

    def _framework(self, dtype: str) -> Framework:
        if dtype not in self._frameworks:
            self._frameworks[dtype] = self._bind_framework([dtype])
        return self._frameworks[dtype]

    def current_stream(self) -> int:
        return self._base.current_stream()[0]

    def note_view(self, view: Any) -> None:
        """Remembers, for as long as it lives, an array that shows the table's host memory."""
        with self._lock:
            self._views = [*(each for each in self._views if each() is not None), weakref.ref(view)]

    def wait(self, for_host: bool = False) -> None:
        """Waits for the pending calls, and releases the arrays that were held for them.

        If the host may go on to use the table's memory, because `for_host` says so or a view of it
        exists, the cache on the GPU is also written back and emptied.
        """
        with self._lock:
            held, self._held = self._held, []
        try:
            if for_host or any(view() is not None for view in self._views):
                self.handle.wait()
            else:
                self.handle.synchronize()
        finally:
            held.clear()

    def __del__(self) -> None:
        """Waits if arrays are still held, because the GPU may be reading them."""
        if getattr(self, "_held", None):
            try:  # noqa: SIM105 (contextlib may be gone at exit)
                self.handle.synchronize()
            except Exception:
                pass

    def _run_on_stream(
        self, call: Callable[[int], Any], ids: Buffer, rows: Buffer | None, name: str
    ) -> Any:
        """Makes `call(stream)` on the current stream, and keeps its GPU buffers valid meanwhile.

        PyTorch and CuPy free their own arrays in that stream's order, so in a table of the same
        framework nothing is needed. Any other array is "foreign": the call waits for its producer,
        and the array is held until the call is over. If its owner could change it meanwhile, or
        read it too early, this waits for the call. `name` is what messages call `rows`.
        """
        foreign = []
        for label, buffer in ("ids", ids), (name, rows):
            if buffer is None or buffer.gpu is None or 0 in buffer.shape:
                continue
            if buffer.gpu != self.gpu:
                device = "the CPU" if self.gpu is None else f"cuda:{self.gpu}"
                raise InvalidValueError(
                    f"the table's device is {device}, so it cannot use {label} on cuda:{buffer.gpu}"
                )
            if buffer.kind != self._kind or buffer.kind not in ("torch", "cupy"):
                foreign.append(buffer)
        stream = self.current_stream()
        if not foreign:
            return call(stream)

        if len(self._held) >= _MOST_HELD or sum(b.nbytes for b in self._held) > _MOST_HELD_BYTES:
            self.wait()
        for buffer in foreign:
            _buffers.wait_for_producer(buffer)
        if stream not in (NO_STREAM, LEGACY_STREAM):
            # A DLPack producer was asked to make only the legacy stream wait for its values.
            self._wait_for_legacy_stream()
        result = call(LEGACY_STREAM if stream == NO_STREAM else stream)
        with self._lock:
            self._held += foreign
        written = name == "out" and any(buffer is rows for buffer in foreign)
        if written or not all(map(_buffers.stays_unchanged, foreign)):
            self.wait()
        return result

    def _wait_for_legacy_stream(self) -> None:
        """Makes later calls wait for the legacy stream, by gathering one row on that stream."""
        if self.rows.shape[0]:
            first = _buffers.of_ids(0)
            self.handle.fetch(first.for_library(), self.rows.dtype, self._row_shape, LEGACY_STREAM)

    def _check_shape(self, name: str, buffer: Buffer, ids: Buffer) -> None:
        if buffer.shape != ids.shape + self._row_shape:
            raise InvalidValueError(
                f"{name} has the shape {buffer.shape}, but ids of shape {ids.shape} need "
                f"{ids.shape + self._row_shape}"
            )

    def _move(self, method: Callable[..., None], ids: Buffer, rows: Buffer, name: str) -> None:
        self._run_on_stream(
            lambda stream: method(ids.for_library(), rows.for_library(), stream), ids, rows, name
        )

    def gather(self, ids: Any, dtype: Any, out: Any) -> Any:
        """`Table.gather`. Without `out`, the framework allocates it, or else the library does."""
        wanted = None if dtype is None else _dtypes.name_of(dtype)
        ids = _buffers.of_ids(ids)
        if out is None:
            wanted = wanted or self.rows.dtype
            shape = ids.shape + self._row_shape
            framework = self._framework(wanted)
            out = framework.empty(shape)
            if out is None:
                return self._fetch(ids, wanted, shape, framework)
        rows = _buffers.of_rows("out", out, written=True)
        self._check_shape("out", rows, ids)
        if wanted not in (None, rows.dtype):
            raise InvalidValueError(f"dtype is {wanted}, but out holds {rows.dtype}")
        if rows.overlaps(ids) or rows.overlaps(self.rows):
            raise InvalidValueError("out shares memory with the ids or with the table")
        self.read(ids, rows)
        _buffers.note_write(rows)
        return out

    def prefetch(self, ids: Any) -> None:
        ids = _buffers.of_ids(ids)
        lookup = ids.for_library(), None, None, None, _core.POOLING_NONE, False, 0, 0, 0
        self._run_on_stream(
            lambda stream: self.handle.prefetch([lookup], (), stream), ids, None, ""
        )

    def read(self, ids: Buffer, out: Buffer) -> None:
        self._move(self.handle.gather, ids, out, "out")

    def _fetch(self, ids: Buffer, dtype: str, shape: tuple[int, ...], framework: Framework) -> Any:
        """Gathers into a batch of the library, and returns it as the framework's array."""
        tensor = self._run_on_stream(
            lambda stream: self.handle.fetch(ids.for_library(), dtype, shape, stream), ids, None, ""
        )
        with self._lock:
            return framework.convert([tensor])[0]

    def scatter(self, ids: Any, rows: Any, add: bool) -> None:
        self.write(_buffers.of_ids(ids), _buffers.of_rows("rows", rows), add)

    def write(self, ids: Buffer, rows: Buffer, add: bool = False) -> None:
        self._check_shape("rows", rows, ids)
        if rows.gpu is None and rows.overlaps(self.rows):  # a view from Table.numpy()
            self.wait(for_host=True)
            rows = _buffers.copied(rows)
        self._move(self.handle.scatter_add if add else self.handle.scatter, ids, rows, "rows")


class TorchCalls(Calls):
    """A shortcut for PyTorch tensors that the library can use as they are. Others go to `Calls`."""

    def __init__(self, handle: _core.Table, framework: str, on_device: bool) -> None:
        super().__init__(handle, framework, on_device)
        torch = require("torch", 'framework="torch"')
        self._tensor, self._strided, self._empty = torch.Tensor, torch.strided, torch.empty
        self._device = torch.device("cpu" if self.gpu is None else f"cuda:{self.gpu}")
        self._bytes = self.rows.nbytes
        self._on_gpu = self.gpu is not None
        self._names = {getattr(torch, n): n for n in _dtypes.NAMES if hasattr(torch, n)}
        self._id_names = {torch.int32: "int32", torch.int64: "int64"}
        self._types: dict[Any, Any] = {name: dtype for dtype, name in self._names.items()}
        self._types |= {dtype: dtype for dtype in self._names}
        self._dtype_key_types = type(None), torch.dtype, str
        self._types[None] = self._types.get(self.rows.dtype)

    def _describe_if_ready(
        self, tensor: Any, names: dict[Any, str]
    ) -> tuple[int, int, str, bool] | None:
        """The library's description of a contiguous tensor on the table's device, else None."""
        if (
            type(tensor) is self._tensor
            and (name := names.get(tensor.dtype))
            and tensor.device == self._device
            and tensor.layout is self._strided
            and tensor.is_contiguous()
        ):
            return tensor.data_ptr(), tensor.numel(), name, self._on_gpu
        return None

    def gather(self, ids: Any, dtype: Any, out: Any) -> Any:
        plain = self._describe_if_ready(ids, self._id_names)
        wanted = self._types.get(dtype) if isinstance(dtype, self._dtype_key_types) else None
        if plain is None or wanted is None or out is not None:
            return super().gather(ids, dtype, out)
        out = self._empty((*ids.shape, *self._row_shape), dtype=wanted, device=self._device)
        rows = out.data_ptr(), plain[1] * self._row_elements, self._names[wanted], self._on_gpu
        self.handle.gather(plain, rows, self.current_stream())
        return out

    def scatter(self, ids: Any, rows: Any, add: bool) -> None:
        plain_ids, plain_rows = (
            self._describe_if_ready(ids, self._id_names),
            self._describe_if_ready(rows, self._names),
        )
        if (
            plain_ids is None
            or plain_rows is None
            or rows.shape != (*ids.shape, *self._row_shape)
            or rows.is_conj()
            or rows.is_neg()
            or 0 <= plain_rows[0] - self.rows.address < self._bytes
        ):
            super().scatter(ids, rows, add)
        else:
            method = self.handle.scatter_add if add else self.handle.scatter
            method(plain_ids, plain_rows, self.current_stream())
