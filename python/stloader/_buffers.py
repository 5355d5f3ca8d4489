"""The caller's ids and rows, from any framework, as contiguous memory for a table."""

from __future__ import annotations

import ctypes
import math
import numbers
import sys
from typing import Any, NamedTuple

from stloader import _core, _dtypes
from stloader._arguments import wrong_type
from stloader._dlpack import DLPackTensor
from stloader._ids import shaped_host_ids
from stloader.errors import InvalidTypeError, InvalidValueError

_ID_DTYPES = ("int32", "int64")
_DLPACK_CUDA, _DLPACK_LEGACY_STREAM = 2, 1


class Buffer(NamedTuple):
    """Contiguous memory, on the host if `gpu` is None. `owner` keeps it alive."""

    address: int
    shape: tuple[int, ...]
    dtype: str
    gpu: int | None
    kind: str  # the framework that it came from
    owner: Any

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * _dtypes.ITEM_BYTES[self.dtype]

    def for_library(self) -> tuple[int, int, str, bool]:
        return self.address, math.prod(self.shape), self.dtype, self.gpu is not None

    def overlaps(self, other: Buffer) -> bool:
        end = min(self.address + self.nbytes, other.address + other.nbytes)
        return self.gpu == other.gpu and max(self.address, other.address) < end


def kind_of(value: Any) -> str:
    """The framework of an array. Lists and the like count as NumPy's."""
    for kind, name in ("torch", "Tensor"), ("cupy", "ndarray"), ("jax", "Array"):
        if isinstance(value, getattr(sys.modules.get(kind), name, ())):
            return kind
    if hasattr(value, "__dlpack_device__") and not hasattr(value, "__array_interface__"):
        return "dlpack"
    return "numpy"


def _not_contiguous(name: str) -> InvalidValueError:
    return InvalidValueError(f"{name} must be contiguous, in row-major order")


def _from_torch(name: str, tensor: Any, written: bool) -> Buffer:
    if tensor.layout is not sys.modules["torch"].strided or not (tensor.is_cuda or tensor.is_cpu):
        raise InvalidValueError(
            f"{name} must be a dense tensor on the CPU or a GPU, not {tensor.layout} on "
            f"{tensor.device}"
        )
    if written and tensor.requires_grad:
        raise InvalidValueError(f"{name} requires grad, which a gather cannot give: detach it")
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        if written:
            raise _not_contiguous(name)
        tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    gpu = tensor.get_device() if tensor.is_cuda else None
    dtype = _dtypes.name_of(tensor.dtype)
    return Buffer(tensor.data_ptr(), tuple(tensor.shape), dtype, gpu, "torch", tensor)


def _from_cupy(name: str, array: Any, written: bool) -> Buffer:
    if not array.flags.c_contiguous:
        if written:
            raise _not_contiguous(name)
        with array.device:
            array = array.copy(order="C")
    dtype = _dtypes.name_of(array.dtype)
    return Buffer(array.data.ptr, array.shape, dtype, array.device.id, "cupy", array)


def _exact_array(value: Any) -> Any:
    """Like np.asarray, but a list that mixes small integers with some of 2**63 or more becomes
    uint64. NumPy would round it to float64."""
    import numpy as np

    array = np.asarray(value)
    if isinstance(value, (list, tuple)) and array.dtype == np.float64 and (array >= 2**63).any():
        items = np.array(value, object)
        if all(isinstance(item, numbers.Integral) and int(item) >= 0 for item in items.flat):
            return items.astype(np.uint64)
    return array


def _from_numpy(name: str, value: Any, written: bool) -> Buffer:
    import numpy as np

    if written:
        if not isinstance(value, np.ndarray):
            raise wrong_type(name, "an array or a tensor", value)
        if not (value.flags.writeable and value.flags.aligned and value.dtype.isnative):
            raise InvalidValueError(f"{name} must be writable, aligned and in native byte order")
        if not value.flags.c_contiguous:
            raise _not_contiguous(name)
    try:
        array = _exact_array(value)
        array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
        dtype = _dtypes.name_of(array.dtype)
    except (TypeError, ValueError):
        raise wrong_type(name, "an array of numbers", value) from None
    return Buffer(array.ctypes.data, array.shape, dtype, None, "numpy", array)


def _from_dlpack(name: str, value: Any, kind: str) -> Buffer:
    """Imports an array through DLPack. Its producer makes the legacy stream wait for the values."""
    device, number = value.__dlpack_device__()
    gpu = number if device == _DLPACK_CUDA else None
    capsule = value.__dlpack__(stream=None if gpu is None else _DLPACK_LEGACY_STREAM)
    address, shape, dtype, contiguous = _core.describe_capsule(capsule)
    if dtype is None:
        raise InvalidTypeError(f"{name} has a dtype or a device that stloader lacks")
    if not contiguous:
        raise _not_contiguous(name)
    return Buffer(address, shape, dtype, gpu, kind, (value, capsule))


def _on_one_gpu(jax_array: Any) -> bool:
    devices = jax_array.devices()
    return len(devices) == 1 and next(iter(devices)).platform == "gpu"


def of_rows(name: str, value: Any, written: bool = False) -> Buffer:
    """Describes any array. One that is not contiguous is copied, or refused if to be `written`."""
    kind = kind_of(value)
    if kind == "torch":
        return _from_torch(name, value, written)
    if kind == "cupy":
        return _from_cupy(name, value, written)
    if kind == "jax":
        if written:
            raise InvalidValueError(f"{name} cannot be a JAX array, which is immutable")
        if isinstance(value, sys.modules["jax"].core.Tracer):
            raise InvalidTypeError(f"{name} is traced: use the table outside jax.jit and jax.grad")
        if value.size and _on_one_gpu(value):
            # A copy, so that the caller may donate the array while this is still held.
            return _from_dlpack(name, value.copy(), kind)
    if kind == "dlpack":
        return _from_dlpack(name, value, kind)
    return _from_numpy(name, value, written)


def of_ids(ids: Any) -> Buffer:
    """Describes ids as int32 or int64. Other integers are converted, on their GPU if possible."""
    kind = kind_of(ids)
    if kind == "numpy":
        return _from_numpy("ids", shaped_host_ids(ids), False)
    buffer = of_rows("ids", ids)
    if buffer.dtype in _ID_DTYPES:
        return buffer
    if 0 in buffer.shape:
        return buffer._replace(dtype="int64")
    if "int" not in buffer.dtype:
        raise InvalidTypeError(f"row ids must be integers, not {buffer.dtype}")
    if buffer.gpu is None or kind == "jax":
        return _from_numpy("ids", shaped_host_ids(ids), False)
    if kind == "torch":
        return _from_torch("ids", ids.long(), False)
    if kind == "cupy":
        with ids.device:
            return _from_cupy("ids", ids.astype("int64"), False)
    raise InvalidTypeError(f"DLPack row ids on a GPU must be int32 or int64, not {buffer.dtype}")


def empty(shape: tuple[int, ...], dtype: str) -> Buffer:
    import numpy as np

    array = np.empty(math.prod(shape) * _dtypes.ITEM_BYTES[dtype], np.uint8)
    return Buffer(array.ctypes.data, shape, dtype, None, "numpy", array)


def copied(on_host: Buffer) -> Buffer:
    copy = empty(on_host.shape, on_host.dtype)
    ctypes.memmove(copy.address, on_host.address, copy.nbytes)
    return copy


def to_host(name: str, value: Any) -> Buffer:
    kind = kind_of(value)
    if kind == "torch":
        return _from_torch(name, value.detach().cpu(), False)
    if kind == "cupy":
        with value.device:
            value = value.get()
    return _from_numpy(name, value, False)


def note_write(buffer: Buffer) -> None:
    """Marks a tensor as changed, so that autograd refuses a backward pass through old values."""
    if buffer.kind == "torch" and not buffer.owner.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(buffer.owner)


def wait_for_producer(buffer: Buffer) -> None:
    """Waits for the current stream of PyTorch or CuPy, before another stream uses their array."""
    if buffer.kind == "torch":
        sys.modules["torch"].cuda.current_stream(buffer.gpu).synchronize()
    elif buffer.kind == "cupy":
        with buffer.owner.device:
            sys.modules["cupy"].cuda.get_current_stream().synchronize()


def stays_unchanged(buffer: Buffer) -> bool:
    """Whether the array is immutable, so that a reference to it is enough to keep its values."""
    return buffer.kind == "jax" or (
        buffer.kind == "dlpack" and isinstance(buffer.owner[0], DLPackTensor)
    )
