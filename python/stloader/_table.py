"""`stloader.Table`."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from stloader import _arguments, _buffers, _copying, _core, _dtypes, _open
from stloader._array import Array
from stloader._calls import Calls, TorchCalls
from stloader._frameworks import FRAMEWORKS, HostMemory
from stloader._placement import requested_device, settle_device
from stloader.errors import InvalidTypeError, InvalidValueError, StateError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_RANDOM_INITS = {"uniform": 1, "normal": 2}


def _init_options(init: Any) -> tuple[int, float, float]:
    if isinstance(init, str) and init == "zeros":
        return 0, 0.0, 0.0
    if isinstance(init, (tuple, list)) and len(init) == 3:
        name, first, second = init
        numeric = isinstance(first, numbers.Real) and isinstance(second, numbers.Real)
        if numeric and isinstance(name, str) and name in _RANDOM_INITS:
            return _RANDOM_INITS[name], float(first), float(second)
    wanted = '"zeros", ("uniform", low, high) or ("normal", mean, std)'
    raise _arguments.wrong_type("init", wanted, init)


def _layout(source: Any) -> tuple[tuple[int, ...], str]:
    """The shape and dtype of a table, or of any framework's array."""
    if _buffers.kind_of(source) == "dlpack":
        buffer = _buffers.of_rows("source", source)
        return buffer.shape, buffer.dtype
    return tuple(source.shape), _dtypes.name_of(source.dtype)


def _described(source: Any) -> Any:
    """An Array for what is on disk or in NumPy. Tables and tensors stay as they are."""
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
    """

    __slots__ = ("__weakref__", "_calls", "_device", "_dtype", "_framework", "_location", "_shape")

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
    ) -> None:
        self._create(
            _arguments.integers("shape", shape),
            _dtypes.name_of(dtype),
            location,
            device,
            framework,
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
        **options: Any,
    ) -> None:
        self._location = _arguments.choice("location", location, ("host", "device"))
        self._framework = _arguments.choice("framework", framework, FRAMEWORKS)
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
    def from_array(
        cls,
        x: Any,
        dtype: Any = None,
        *,
        location: str = "host",
        device: Any = None,
        framework: str = "torch",
    ) -> Table:
        """A copy of any framework's array, an `Array` or a `Table`, converted to any `dtype`."""
        source = _described(x)
        name = None if dtype is None else _dtypes.name_of(dtype)
        self = cls.__new__(cls)
        if isinstance(source, Array):
            self._create(source._handle, name, location, device, framework)
        else:
            shape, stored = _layout(source)
            self._create(shape, name or stored, location, device, framework)
            self.copy_from(source)
        return self

    @classmethod
    def load(
        cls,
        path: _open.Path | Sequence[_open.Path],
        dtype: Any = None,
        *,
        location: str = "host",
        device: Any = None,
        framework: str = "torch",
        **open_options: Any,
    ) -> Table:
        """A table with the rows of `stloader.open(path, dtype=dtype, **open_options)`.

        Where the file's header names another dtype, the rows are converted to `dtype`.
        """
        try:  # without the dtype first, which would make a file with a weak header a raw one
            array = _open.open(path, **open_options)
        except InvalidValueError as refusal:
            if dtype is None or not _open.may_be_raw(refusal):
                raise
            array, dtype = _open.open(path, dtype=dtype, **open_options), None
        return cls.from_array(array, dtype, location=location, device=device, framework=framework)

    def _live(self) -> Calls:
        calls = self._calls
        if calls is None:
            raise StateError("the table is closed")
        return calls

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> str:
        """A name such as "float32" or "bfloat16"."""
        return self._dtype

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

    def __len__(self) -> int:
        return self._shape[0]

    def __repr__(self) -> str:
        return (
            f"stloader.Table(shape={self._shape}, dtype={self._dtype!r}, "
            f"location={self._location!r}, device={self._device!r})"
        )

    def gather(self, ids: Any, *, dtype: Any = None, out: Any = None) -> Any:
        """The rows `ids`, in the shape `ids.shape + self.shape[1:]`, as `dtype` or as `out`'s."""
        return self._live().gather(ids, dtype, out)

    def scatter(self, ids: Any, rows: Any) -> None:
        """Replaces the rows `ids`. Of repeated ids the last wins, whole."""
        self._live().scatter(ids, rows, False)

    def scatter_add(self, ids: Any, rows: Any) -> None:
        """Adds to the rows `ids`. The rows of a repeated id are all summed, in no fixed order."""
        self._live().scatter(ids, rows, True)

    def synchronize(self) -> None:
        """Waits for the pending calls, and raises if one of them had a bad id."""
        self._live().wait()

    def numpy(self) -> NDArray[Any]:
        """Waits, and returns a writable view of a host table, up to date until the next scatter."""
        import numpy as np

        calls = self._live()
        if self._location != "host":
            raise InvalidValueError("the rows are on the device, so have no view: use copy_to()")
        dtype = _dtypes.to_numpy(self._dtype)
        calls.wait()
        if not self.nbytes:
            return np.empty(self._shape, dtype)
        memory = HostMemory(calls.handle, calls.rows.address, self._shape, dtype.itemsize)
        view: NDArray[Any] = np.asarray(memory).view(dtype)
        return view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        view = self.numpy()
        return view.astype(view.dtype if dtype is None else dtype, copy=bool(copy))

    def _check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if shape != self._shape:
            raise InvalidValueError(f"{name} has the shape {shape}, and the table {self._shape}")

    def copy_from(self, source: Any) -> None:
        """Replaces every row by those of a path, or of whatever `from_array` takes. Waits."""
        calls, source = self._live(), _described(source)
        if (
            isinstance(source, Array)
            and len(source.names) == 1
            and source.names[0] in _dtypes.NAMES
        ):
            source = source.view(source.names[0])  # how a dtype that NumPy lacks is saved
        self._check_shape(
            "source", source.shape if isinstance(source, Array) else _layout(source)[0]
        )
        if not self.nbytes:
            return
        if isinstance(source, Array):
            _copying.from_files(calls, source.astype(self._dtype))
        elif isinstance(source, Table):
            _copying.from_table(calls, source._live())
        else:
            _copying.from_tensor(calls, source)
        calls.wait()

    def copy_to(self, out: Any) -> Any:
        """Writes every row to a contiguous array of the table's shape, waits, and returns it."""
        calls, buffer = self._live(), _buffers.of_rows("out", out, written=True)
        self._check_shape("out", buffer.shape)
        _copying.to_buffer(calls, buffer)
        _buffers.note_write(buffer)
        calls.wait()
        return out

    def save(self, path: _open.Path) -> None:
        """Waits, then replaces `path` by a .npy file atomically."""
        self._live().handle.save(_arguments.path("path", path))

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
            self, location=self._location, device=self._device, framework=self._framework
        )

    def __deepcopy__(self, _memo: object) -> Table:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError(
            "a Table cannot be pickled: use its save() and Table.load(), or a module's state_dict()"
        )
