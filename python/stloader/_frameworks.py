"""What differs between frameworks: the current GPU, the current stream, and the tensor type."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from stloader import _core, _dtypes, _sharding
from stloader._arguments import INT32_MAX, require
from stloader._dlpack import NO_STREAM, DLPackTensor, stream_handle
from stloader.errors import InvalidValueError

Tensors = Sequence[_core.Tensor]


class Framework:
    """Delivers batches as `DLPackTensor`s, and is the base of the other frameworks.

    Making one imports the framework, and checks that it can hold the fields.
    """

    runs_on: tuple[str, ...] = ("cpu", "cuda")
    knows_gpus = False  # whether the framework has a current GPU of its own
    sharding: Any = None  # for JAX: the user's `device`, if that was one of JAX's own objects

    def __init__(self, dtypes: Sequence[str], indexed_rows: int | None) -> None:
        """`indexed_rows` is the dataset's length if each batch ends with its row ids."""
        self.dtypes = [*dtypes] if indexed_rows is None else [*dtypes, "int64"]
        self.gpu: int | None = None

    def current_gpu(self) -> int | None:
        """The index of the framework's current GPU, or None if it can use none."""
        return None

    def bind(self, gpu: int | None) -> None:
        """Says on which GPU the tensors will arrive. None is the CPU."""
        self.gpu = gpu

    def current_stream(self) -> tuple[int, object]:
        """The stream's handle, and an object that keeps it alive."""
        return NO_STREAM, None

    def convert(self, tensors: Tensors) -> list[Any]:
        """The framework's own array for each tensor of a batch."""
        return [DLPackTensor(tensor) for tensor in tensors]

    def empty(self, shape: tuple[int, ...]) -> Any:
        """A new array of the first dtype for the library to fill, or None if that cannot be."""
        return None

    def finish(self) -> None:
        """Releases any batch that this object still holds."""


class Torch(Framework):
    knows_gpus = True

    def __init__(self, dtypes: Sequence[str], indexed_rows: int | None) -> None:
        super().__init__(dtypes, indexed_rows)
        self._torch = torch = require("torch", 'framework="torch", the default,')
        self._from_dlpack = torch.from_dlpack
        self._raw_stream: Callable[[int | None], int] = lambda _gpu: NO_STREAM
        for name in dtypes:
            if not hasattr(torch, name):
                raise InvalidValueError(f"PyTorch {torch.__version__} has no {name}: use astype()")
        # Older releases have the 8-bit floats, but not their DLPack codes. So such fields go over
        # as bytes, and are then viewed as these dtypes.
        self._float8_dtypes = {
            number: getattr(torch, name)
            for number, name in enumerate(self.dtypes)
            if name in _dtypes.FLOAT8
        }

    def current_gpu(self) -> int | None:
        cuda = self._torch.cuda
        return int(cuda.current_device()) if cuda.is_available() else None

    def bind(self, gpu: int | None) -> None:
        super().bind(gpu)
        if gpu is not None:
            cuda = self._torch.cuda
            # The public call builds a Stream object, which costs more than all the rest of `next`.
            self._raw_stream = getattr(
                self._torch._C,
                "_cuda_getCurrentRawStream",
                lambda gpu: cuda.current_stream(gpu).cuda_stream,
            )

    def current_stream(self) -> tuple[int, object]:
        return self._raw_stream(self.gpu), None  # PyTorch never destroys its streams

    def convert(self, tensors: Tensors) -> list[Any]:
        load, views = self._from_dlpack, self._float8_dtypes
        if not views:
            return [load(tensor.capsule()) for tensor in tensors]
        return [
            load(tensor.byte_capsule()).view(views[n]) if n in views else load(tensor.capsule())
            for n, tensor in enumerate(tensors)
        ]

    def empty(self, shape: tuple[int, ...]) -> Any:
        device = "cpu" if self.gpu is None else f"cuda:{self.gpu}"
        return self._torch.empty(shape, dtype=getattr(self._torch, self.dtypes[0]), device=device)


class HostMemory:
    """Memory for `numpy.asarray`, since `from_dlpack` is read-only before NumPy 2.1."""

    __slots__ = ("__array_interface__", "owner")

    def __init__(
        self, owner: object, address: int, shape: tuple[int, ...], item_bytes: int
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": f"|V{item_bytes}",
            "data": (address, False),
        }


class NumPy(Framework):
    runs_on = ("cpu",)

    def __init__(self, dtypes: Sequence[str], indexed_rows: int | None) -> None:
        super().__init__(dtypes, indexed_rows)
        self._numpy = require("numpy", 'framework="numpy"')
        self._types = [_dtypes.to_numpy(name) for name in self.dtypes]

    def convert(self, tensors: Tensors) -> list[Any]:
        numpy = self._numpy
        return [
            numpy.empty(tensor.shape, dtype)
            if 0 in tensor.shape
            else numpy.asarray(
                HostMemory(tensor, tensor.address, tensor.shape, dtype.itemsize)
            ).view(dtype)
            for tensor, dtype in zip(tensors, self._types, strict=True)
        ]

    def empty(self, shape: tuple[int, ...]) -> Any:
        return self._numpy.empty(shape, self._types[0])


class CuPy(Framework):
    runs_on = ("cuda",)
    knows_gpus = True

    def __init__(self, dtypes: Sequence[str], indexed_rows: int | None) -> None:
        super().__init__(dtypes, indexed_rows)
        self._cupy = cupy = require("cupy", 'framework="cupy"')
        self._types = [_dtypes.to_numpy(name) for name in self.dtypes]
        for dtype in self._types:
            try:
                cupy.ndarray((0,), dtype)
            except (TypeError, ValueError):
                raise InvalidValueError(
                    f"CuPy {cupy.__version__} has no {dtype}: use astype() or view()"
                ) from None

    def current_gpu(self) -> int | None:
        cuda = self._cupy.cuda
        return int(cuda.runtime.getDevice()) if cuda.is_available() else None

    def current_stream(self) -> tuple[int, object]:
        stream = self._cupy.cuda.get_current_stream(self.gpu)
        return stream_handle(stream.ptr), stream

    def convert(self, tensors: Tensors) -> list[Any]:
        return [self._wrap(*pair) for pair in zip(tensors, self._types, strict=True)]

    def empty(self, shape: tuple[int, ...]) -> Any:
        with self._cupy.cuda.Device(self.gpu):
            return self._cupy.ndarray(shape, self._types[0])

    def _wrap(self, tensor: _core.Tensor, dtype: Any) -> Any:
        # A CuPy array over the tensor's memory. from_dlpack works on the current GPU only.
        cupy, shape = self._cupy, tensor.shape
        size = math.prod(shape) * dtype.itemsize
        memory = cupy.cuda.UnownedMemory(tensor.address, size, tensor, self.gpu)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


@functools.cache
def _jax_copier(jax: Any) -> Any:
    """Compiles a copy of some arrays. Its second result shows when the copy is done.

    The copies themselves cannot show that, since the user may donate them.
    """
    return jax.jit(lambda arrays: ([array.copy() for array in arrays], jax.numpy.zeros((), bool)))


class _TensorForJax(DLPackTensor):
    __slots__ = ()

    def _use_stream(self, handle: int) -> None:
        self._tensor.use_stream(handle, None)  # JAX's streams live as long as JAX


class Jax(Framework):
    """Delivers copies that JAX owns, since JAX may free a buffer whose last use is only queued."""

    knows_gpus = True
    _MOST_HELD = 8  # batches whose copies may be queued behind the caller's work

    def __init__(self, dtypes: Sequence[str], indexed_rows: int | None) -> None:
        # The batches that are being copied, each behind the array that shows when that is done.
        self._held: collections.deque[tuple[Any, object]] = collections.deque()
        super().__init__(dtypes, indexed_rows)
        self._jax = require("jax", 'framework="jax"')
        self._copy = _jax_copier(self._jax)
        self._device: Any = None
        # Row ids may become int32 where that changes none of them.
        narrow_ids = indexed_rows is None or indexed_rows <= INT32_MAX + 1
        exact = dtypes if narrow_ids else self.dtypes
        self._wide_dtypes = [n for n in exact if n in ("int64", "uint64", "float64", "complex128")]
        self._refuse_narrowing()

    def _refuse_narrowing(self) -> None:
        if self._wide_dtypes and self._jax.dtypes.canonicalize_dtype("int64") != "int64":
            raise InvalidValueError(
                f"JAX would narrow {self._wide_dtypes[0]} to 32 bits: choose a narrower dtype with "
                'astype(), or call jax.config.update("jax_enable_x64", True)'
            )

    def current_gpu(self) -> int | None:
        mesh = _sharding.current_mesh(self._jax)
        device = mesh.local_devices[0] if mesh else self._jax.config.jax_default_device
        if device is None or isinstance(device, str):
            device = self._jax.local_devices(backend=device)[0]
        if device.platform == "cpu":
            return None
        return int(device.local_hardware_id)

    def bind(self, gpu: int | None) -> None:
        super().bind(gpu)
        devices = self._jax.local_devices(backend="cpu" if gpu is None else "gpu")
        self._device = next((d for d in devices if d.local_hardware_id == gpu), devices[0])

    def convert(self, tensors: Tensors) -> list[Any]:
        self._refuse_narrowing()
        held = self._held
        while held and (len(held) >= self._MOST_HELD or held[0][0].is_ready()):
            self._release_oldest()
        mesh = _sharding.current_mesh(self._jax)
        # Under a mesh, JAX would refuse to compute on one device.
        with self._jax.set_mesh(None) if mesh else contextlib.nullcontext():
            views = [self._view(tensor) for tensor in tensors]
            copies, done = self._copy(views)
            held.append((done, (tensors, views)))
            return _sharding.place(self._jax, list(copies), self.sharding, mesh)

    def _view(self, tensor: _core.Tensor) -> Any:
        """A JAX array over the tensor's own memory."""
        jax = self._jax
        if 0 in tensor.shape:
            dtype = jax.dtypes.canonicalize_dtype(getattr(jax.numpy, tensor.dtype))
            return jax.numpy.zeros(tensor.shape, dtype, device=self._device)
        return jax.numpy.from_dlpack(_TensorForJax(tensor))

    def _release_oldest(self) -> None:
        self._held[0][0].block_until_ready()
        self._held.popleft()

    def finish(self) -> None:
        while self._held:
            self._release_oldest()

    __del__ = finish


FRAMEWORKS: dict[str, type[Framework]] = {
    "torch": Torch,
    "numpy": NumPy,
    "jax": Jax,
    "cupy": CuPy,
    "dlpack": Framework,
}
