"""`stloader.Array` and its views."""

from __future__ import annotations

import array
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from stloader import _arguments, _core, _dtypes, _indexing
from stloader.errors import InvalidTypeError, InvalidValueError, OutOfRangeError


class Array:
    """A lazy description of rows, made by `stloader.open`. Making a view reads no row."""

    __slots__ = ("__weakref__", "_handle", "_recipe")
    _handle: _core.Array
    _recipe: tuple[Any, ...]  # the arguments of _make, which are what a pickle holds

    def __init__(self, *_args: object, **_keywords: object) -> None:
        raise InvalidTypeError("an Array is made by stloader.open")

    @classmethod
    def _make(cls, function: Callable[..., _core.Array], *args: Any) -> Array:
        self = cls.__new__(cls)
        self._handle = function(*(arg._handle if isinstance(arg, Array) else arg for arg in args))
        self._recipe = (function, *args)
        return self

    def __copy__(self) -> Array:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Array._remake, (self.shape, self.dtype, *self._recipe)

    @classmethod
    def _remake(cls, shape: tuple[int, ...], dtype: str, *recipe: Any) -> Array:
        self = cls._make(*recipe)
        if (self.shape, self.dtype) != (shape, dtype):
            raise InvalidValueError(
                f"the files of a copied array have changed: it was {dtype} of shape {shape}, and "
                f"would be {self.dtype} of shape {self.shape}"
            )
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        return self._handle.shape

    @property
    def dtype(self) -> str:
        """A name such as "uint16" or "bfloat16"."""
        return self._handle.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self._handle.item_bytes

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def names(self) -> tuple[str, ...]:
        """The members of a structured dtype; empty for any other."""
        names = []
        for index in itertools.count():
            name = self._handle.member_name(index)
            if name is None:
                break
            names.append(name.decode(errors="surrogatepass"))
        return tuple(names)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"stloader.Array(shape={self.shape}, dtype={self.dtype!r})"

    def __iter__(self) -> NoReturn:
        raise InvalidTypeError("an Array only describes rows: read them with stloader.Loader")

    def __array__(self, *_args: object, **_keywords: object) -> NoReturn:
        self.__iter__()

    def __getitem__(self, index: Any) -> Array:
        """NumPy's basic indexing, or a member of a structured dtype by name."""
        if isinstance(index, str):
            return Array._make(_core.Array.member, self, _arguments.text("a member's name", index))
        view = Array._make(_indexing.apply, self, index)
        view._recipe = (_indexing.apply, self, _indexing.frozen(index))
        return view

    def reshape(self, *shape: int | Sequence[int]) -> Array:
        """Reshapes rows, splits them, or joins them within a shard. One length may be -1."""
        lengths = _arguments.integers("shape", shape[0] if len(shape) == 1 else shape, -1)
        return Array._make(_core.Array.reshape, self, lengths)

    def windows(self, length: int, stride: int | None = None) -> Array:
        """Rows that are windows on a 1-D array, `length` apart by default. None crosses a shard."""
        length = _arguments.integer("length", length, 1)
        stride = length if stride is None else _arguments.integer("stride", stride, 1)
        return Array._make(_core.Array.windows, self, length, stride)

    def astype(self, dtype: Any) -> Array:
        """Converts, to nearest even. Float to integer truncates and saturates, NaN giving 0."""
        return Array._make(_core.Array.astype, self, _dtypes.name_of(dtype))

    def view(self, dtype: Any) -> Array:
        """Reinterprets the bits. A dtype of another size rescales the last axis."""
        return Array._make(_core.Array.view, self, _dtypes.name_of(dtype))

    def normalize(
        self,
        mean: Any,
        std: Any,
        *,
        scale: float = 1.0,
        axis: int | None = None,
        dtype: Any = "float32",
    ) -> Array:
        """`(x * scale - mean) / std` in float32, then converted to `dtype`.

        `mean` and `std` are each a number, or one for each channel along `axis`. The row axis is 0.
        """
        means, stds, scales = _floats("mean", mean), _floats("std", std), _floats("scale", scale)
        if len(scales) != 1 or scales[0] == 0:
            raise InvalidValueError(f"scale must be one float32 other than 0, not {scale!r}")
        count = max(len(means), len(stds))
        if {len(means), len(stds)} - {1, count}:
            raise InvalidValueError(f"mean has {len(means)} values and std has {len(stds)}")
        return Array._make(
            _normalize,
            self,
            means * (count // len(means)),
            stds * (count // len(stds)),
            0 if axis is None else self._channel_axis(axis),
            scales[0],
            _dtypes.name_of(dtype),
        )

    def _channel_axis(self, axis: int) -> int:
        axis = _arguments.integer("axis", axis, -_arguments.INT64_MAX)
        if not -self.ndim <= axis < self.ndim:
            raise _AxisError(f"axis {axis} is out of range for the shape {self.shape}")
        if axis % self.ndim == 0:
            raise InvalidValueError(f"axis {axis} is the row axis; the channels' must follow it")
        return axis % self.ndim


class _AxisError(InvalidValueError, OutOfRangeError):
    """Both a ValueError and an IndexError, as NumPy's is."""


def _floats(name: str, values: Any) -> array.array[float]:
    listed = values.tolist() if hasattr(values, "tolist") else values
    try:
        floats = array.array("f", list(listed) if isinstance(listed, Sequence) else [listed])
    except (TypeError, OverflowError):
        raise _arguments.wrong_type(name, "a number or a flat list of numbers", values) from None
    if not floats:
        raise InvalidValueError(f"{name} is empty")
    return floats


def _normalize(
    handle: _core.Array,
    means: array.array[float],
    stds: array.array[float],
    axis: int,
    scale: float,
    dtype: str,
) -> _core.Array:
    addresses = means.buffer_info()[0], stds.buffer_info()[0]
    return handle.normalize(*addresses, len(means), axis, scale, dtype)
