"""`stloader.Table`."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from stloader import _arguments, _buffers, _copying, _core, _dtypes, _open, _sources
from stloader._array import Array
from stloader._calls import Calls, TorchCalls
from stloader._frameworks import FRAMEWORKS, HostMemory
from stloader._placement import requested_device, settle_device
from stloader.errors import InvalidTypeError, InvalidValueError, StateError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_RANDOM_INITS = {"uniform": _core.INIT_UNIFORM, "normal": _core.INIT_NORMAL}


def _init_options(init: Any) -> tuple[int, float, float]:
    """Checks an `init` argument, and returns the library's code for it with its two numbers."""
    if isinstance(init, str) and init == "zeros":
        return _core.INIT_ZEROS, 0.0, 0.0
    if isinstance(init, (tuple, list)) and len(init) == 3:
        name, first, second = init
        numeric = isinstance(first, numbers.Real) and isinstance(second, numbers.Real)
        if numeric and isinstance(name, str) and name in _RANDOM_INITS:
            return _RANDOM_INITS[name], float(first), float(second)
    wanted = '"zeros", ("uniform", low, high) or ("normal", mean, std)'
    raise _arguments.wrong_type("init", wanted, init)


def _shape_and_dtype(source: Any) -> tuple[tuple[int, ...], str]:
    """The shape and dtype of a table, or of any framework's array."""
    if _buffers.kind_of(source) == "dlpack":
        buffer = _buffers.of_rows("source", source)
        return buffer.shape, buffer.dtype
    return tuple(source.shape), _dtypes.name_of(source.dtype)


def check_shape(name: str, array: Any, wanted: tuple[int, ...]) -> None:
    """Refuses an Array, a table or any framework's array that has another shape."""
    shape = array.shape if isinstance(array, Array) else _shape_and_dtype(array)[0]
    if shape != wanted:
        raise InvalidValueError(f"{name} has the shape {shape}, and the table {wanted}")


def gpu_bytes(gpu_memory: Any) -> int:
    """Checks a `gpu_memory` argument: a number of bytes, or text such as "4GiB"."""
    is_zero = isinstance(gpu_memory, numbers.Integral) and gpu_memory == 0
    return 0 if is_zero else _arguments.byte_count("gpu_memory", gpu_memory)


def as_copy_source(source: Any) -> Any:
    """Opens a path, a NumPy array or a list as an Array. Tables and tensors stay as they are."""
    if isinstance(source, (Array, Table)) or _buffers.kind_of(source) != "numpy":
        return source
    if isinstance(source, (str, bytes, os.PathLike)):
        return _open.open(source)
    import numpy as np

    if not isinstance(source, np.ndarray):
        source = _buffers.of_rows("source", source).owner
    return _open.open(source)


class Table:
    """Mutable rows in pinned host memory, which the GPU gathers and scatters in place.

    Calls are queued on the framework's current stream, and take effect in the order in which they
    were made. A bad id cancels its whole call; among ids on the GPU, a later call raises.

    Args:
        shape: The row count, then the shape of a row.
        dtype: Of the stored rows.
        init: "zeros", ("uniform", low, high) or ("normal", mean, std).
        seed: Of random values, which never depend on the device.
        location: "host", or "device" to keep the rows in the GPU's own memory.
        device: Where gathered rows go; by default the current GPU, else the CPU.
        framework: Of gathered rows: "torch", "numpy", "jax", "cupy" or "dlpack".
        gpu_memory: The size of a cache on the GPU for the rows that are gathered most. It changes
            no result.
    """

    __slots__ = (
        "__weakref__",
        "_calls",
        "_device",
        "_dtype",
        "_framework",
        "_gpu_memory",
        "_location",
        "_shape",
    )

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: Any = "float32",
        *,
        init: str | tuple[str, float, float] = "zeros",
        seed: int = 0,
        location: str = "host",
        device: Any = None,
        framework: str = "torch",
        gpu_memory: int | str = 0,
    ) -> None:
        self._create(
            _arguments.integers("shape", shape),
            _dtypes.name_of(dtype),
            location,
            device,
            framework,
            gpu_memory,
            init=_init_options(init),
            seed=_arguments.integer("seed", seed, 0, _arguments.UINT64_MAX),
        )

    def _create(
        self,
        source: Any,
        dtype: str | None,
        location: str,
        device: Any,
        framework: str,
        gpu_memory: Any = 0,
        **options: Any,
    ) -> None:
        """Makes the library's table from `source`, which is a shape or an Array's handle."""
        self._location = _arguments.choice("location", location, ("host", "device"))
        self._framework = _arguments.choice("framework", framework, FRAMEWORKS)
        self._gpu_memory = options["gpu_memory"] = gpu_bytes(gpu_memory)
        on_device = location == "device"
        requested = requested_device("cuda" if on_device and device is None else device, framework)
        settled = settle_device(requested, FRAMEWORKS[framework]([], None))
        handle = _core.create_table(
            source, dtype, on_device=on_device, **settled.options(), **options
        )
        calls = (TorchCalls if framework == "torch" else Calls)(handle, framework, on_device)
        self._shape, self._dtype = calls.rows.shape, calls.rows.dtype
        self._device = "cpu" if calls.gpu is None else f"cuda:{calls.gpu}"
        self._calls: Calls | None = calls

    @classmethod
    def _share_of(
        cls,
        shape: tuple[int, ...],
        dtype: Any,
        *,
        init: Any,
        seed: int,
        first_row: int,
        row_step: int,
        location: str,
        device: Any,
    ) -> Table:
        """A table with the initial values of the rows `first_row::row_step` of a larger one."""
        self = cls.__new__(cls)
        seed = _arguments.integer("seed", seed, 0, _arguments.UINT64_MAX)
        options = {"init": _init_options(init), "seed": seed, "init_rows": (first_row, row_step)}
        self._create(shape, _dtypes.name_of(dtype), location, device, "torch", **options)
        return self

    @classmethod
    def from_array(
        cls,
        x: Any,
        dtype: Any = None,
        *,
        location: str = "host",
        device: Any = None,
        framework: str = "torch",
        gpu_memory: int | str = 0,
    ) -> Table:
        """A copy of any framework's array, an `Array` or a `Table`, converted to any `dtype`."""
        source = as_copy_source(x)
        name = None if dtype is None else _dtypes.name_of(dtype)
        self = cls.__new__(cls)
        if isinstance(source, Array):
            self._create(source._handle, name, location, device, framework, gpu_memory)
        else:
            shape, stored = _shape_and_dtype(source)
            self._create(shape, name or stored, location, device, framework, gpu_memory)
            self.copy_from(source)
        return self

    @classmethod
    def load(
        cls,
        path: _sources.Path | Sequence[_sources.Path],
        dtype: Any = None,
        *,
        location: str = "host",
        device: Any = None,
        framework: str = "torch",
        gpu_memory: int | str = 0,
        **open_options: Any,
    ) -> Table:
        """A table with the rows of `stloader.open(path, dtype=dtype, **open_options)`.

        Where the file's header names another dtype, the rows are converted to `dtype`.
        """
        array = _open.open(path, dtype=_open.OnlyIfRaw(dtype), **open_options)
        if _dtypes.stored_as(dtype)[0] is None:
            dtype = None  # a dtype with no name, such as ">f4", can only describe a raw file
        return cls.from_array(
            array,
            dtype,
            location=location,
            device=device,
            framework=framework,
            gpu_memory=gpu_memory,
        )

    def _open_calls(self) -> Calls:
        calls = self._calls
        if calls is None:
            raise StateError("the table is closed")
        return calls

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        """A name such as "float32" or "bfloat16". It also equals NumPy's and PyTorch's dtype."""
        return _dtypes.DtypeName(self._dtype)

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self._shape) * _dtypes.ITEM_BYTES[self._dtype]

    @property
    def device(self) -> str:
        """Where gathered rows go: "cpu" or "cuda:N"."""
        return self._device

    @property
    def location(self) -> str:
        """Where the rows are kept: "host" or "device"."""
        return self._location

    @property
    def framework(self) -> str:
        return self._framework

    @property
    def gpu_memory(self) -> int:
        """The most bytes that the cache on the GPU may take. Setting it waits, and empties it."""
        return self._gpu_memory

    @gpu_memory.setter
    def gpu_memory(self, size: int | str) -> None:
        self._open_calls().handle.set_gpu_memory(budget := gpu_bytes(size))
        self._gpu_memory = budget

    def stats(self) -> dict[str, int]:
        """Waits, and returns the cache's `gpu_memory_used`, `gpu_hits` and `misses`.

        The last two count the distinct rows of each gather or lookup, and only with a cache.
        """
        return self._open_calls().handle.stats()

    def __len__(self) -> int:
        return self._shape[0]

    def __repr__(self) -> str:
        return (
            f"stloader.Table(shape={self._shape}, dtype={self._dtype!r}, "
            f"location={self._location!r}, device={self._device!r})"
        )

    def gather(self, ids: Any, *, dtype: Any = None, out: Any = None) -> Any:
        """The rows `ids`, in the shape `ids.shape + self.shape[1:]`, as `dtype` or as `out`'s."""
        return self._open_calls().gather(ids, dtype, out)

    def prefetch(self, ids: Any) -> None:
        """Starts to bring the rows `ids` to the GPU, beside the work that is queued next."""
        self._open_calls().prefetch(ids)

    def scatter(self, ids: Any, rows: Any) -> None:
        """Replaces the rows `ids`. Of repeated ids the last wins, whole."""
        self._open_calls().scatter(ids, rows, False)

    def scatter_add(self, ids: Any, rows: Any) -> None:
        """Adds to the rows `ids`. The rows of a repeated id are all summed, in no fixed order."""
        self._open_calls().scatter(ids, rows, True)

    def synchronize(self) -> None:
        """Waits for the pending calls, and raises if one of them had a bad id."""
        self._open_calls().wait()

    def numpy(self) -> NDArray[Any]:
        """Waits, and returns a writable view of a host table, up to date until the next scatter."""
        import numpy as np

        calls = self._open_calls()
        if self._location != "host":
            raise InvalidValueError("the rows are on the device, so have no view: use copy_to()")
        dtype = _dtypes.to_numpy(self._dtype)
        calls.wait(for_host=True)
        if not self.nbytes:
            return np.empty(self._shape, dtype)
        memory = HostMemory(calls.handle, calls.rows.address, self._shape, dtype.itemsize)
        calls.note_view(base := np.asarray(memory))  # which every view of it keeps alive
        view: NDArray[Any] = base.view(dtype)
        return view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        view = self.numpy()
        return view.astype(view.dtype if dtype is None else dtype, copy=bool(copy))

    def copy_from(self, source: Any) -> None:
        """Replaces every row by those of a path, or of whatever `from_array` takes. Waits."""
        calls, source = self._open_calls(), as_copy_source(source)
        if isinstance(source, Array):
            calls.handle.copy_from_array(source._handle)
            return
        check_shape("source", source, self._shape)
        if not self.nbytes:
            return
        if isinstance(source, Table):
            _copying.from_table(calls, source._open_calls())
        else:
            _copying.from_tensor(calls, source)
        calls.wait()

    def copy_to(self, out: Any) -> Any:
        """Writes every row to a contiguous array of the table's shape, waits, and returns it."""
        calls, buffer = self._open_calls(), _buffers.of_rows("out", out, written=True)
        check_shape("out", out, self._shape)
        _copying.to_buffer(calls, buffer)
        _buffers.note_write(buffer)
        calls.wait()
        return out

    def save(self, path: _sources.Path) -> None:
        """Waits, then replaces `path` by a .npy file atomically."""
        self._open_calls().handle.save(_arguments.path("path", path))

    def close(self) -> None:
        """Waits, and frees the memory once no `numpy()` view is left. Raises a pending bad id."""
        calls, self._calls = self._calls, None
        if calls is not None:
            try:
                calls.wait()
            except StateError:  # a forked child has nothing to wait for
                return

    def __enter__(self) -> Table:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __copy__(self) -> Table:
        return self.from_array(
            self,
            location=self._location,
            device=self._device,
            framework=self._framework,
            gpu_memory=self._gpu_memory,
        )

    def __deepcopy__(self, _memo: object) -> Table:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError(
            "a Table cannot be pickled: use its save() and Table.load(), or a module's state_dict()"
        )
