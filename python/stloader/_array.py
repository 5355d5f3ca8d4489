"""`stloader.Array` and its views."""

from __future__ import annotations

import array
import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from stloader import _arguments, _core, _dtypes, _ids, _images, _indexing
from stloader._interruptible import call_interruptibly
from stloader._warn import library_warnings, warn
from stloader.errors import InvalidTypeError, InvalidValueError, OutOfRangeError

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Array:
    """A lazy description of rows, made by `stloader.open`. Making a view reads no row."""

    __slots__ = ("__weakref__", "_handle", "_recipe")
    _handle: _core.Array
    _recipe: tuple[Any, ...]  # the arguments of _make, which are what a pickle holds

    def __init__(self, *_args: object, **_keywords: object) -> None:
        raise InvalidTypeError("an Array is made by stloader.open")

    @classmethod
    def _make(cls, function: Callable[..., _core.Array], *args: Any) -> Array:
        """Calls `function` for a handle, and keeps the call so that a pickle can repeat it."""
        self = cls.__new__(cls)
        self._handle = function(*(arg._handle if isinstance(arg, Array) else arg for arg in args))
        self._recipe = (function, *args)
        return self

    def __copy__(self) -> Array:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Array._remake, (self.shape, self._handle.dtype, *self._recipe)

    @classmethod
    def _remake(cls, shape: tuple[Any, ...], dtype: str, *recipe: Any) -> Array:
        """Unpickles an array by opening its files again. Pickles name this method."""
        self = cls._make(*recipe)
        if (self.shape, self.dtype) != (shape, dtype):
            raise InvalidValueError(
                f"the files of a copied array have changed: it was {dtype} of shape {shape}, and "
                f"would be {self.dtype} of shape {self.shape}"
            )
        return self

    @property
    def shape(self) -> tuple[Any, ...]:
        """Axis 1 is None if its length differs from row to row, or from batch to batch.

        So are the height and the width of decoded images, until a crop or a resize fixes them.
        """
        return self._handle.shape

    @property
    def dtype(self) -> str:
        """A name such as "uint16", which also equals `numpy.uint16` and `torch.uint16`."""
        return _dtypes.DtypeName(self._handle.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements. Where axis 1 has no fixed length, filling does not count."""
        shape = self._sized().shape
        count: int = math.prod((int(self.lengths.sum()), *shape[2:]) if None in shape else shape)
        return count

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

    @property
    def is_ragged(self) -> bool:
        """Whether a batch of this array is a `stloader.Ragged`. A padded or packed one is dense."""
        return self._handle.is_ragged

    @property
    def lengths(self) -> NDArray[Any]:
        """A new int64 array with the length of each row, without filling. It reads no row."""
        import numpy as np

        lengths = np.empty(len(self), np.int64)
        _core.write_lengths(self._handle, lengths.ctypes.data)
        return lengths

    def __len__(self) -> int:
        rows: int = self.shape[0]
        return rows

    def __repr__(self) -> str:
        padded = ", padded" if self.shape[1:2] == (None,) and not self.is_ragged else ""
        return f"stloader.Array(shape={self.shape}, dtype={self.dtype!r}{padded})"

    def _refuse_values(self, *_args: object, **_keywords: object) -> NoReturn:
        raise InvalidTypeError(
            "an Array only describes rows, and has no values to compute with: get them as a NumPy "
            "array with read(), as in labels.read() == 3, or in batches with stloader.Loader"
        )

    __iter__ = __array__ = __contains__ = _refuse_values
    __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __abs__ = __invert__ = _refuse_values
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = _refuse_values
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __and__ = __or__ = _refuse_values
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        """Compares by identity, but refuses numbers, for which NumPy would compare each element."""
        if _holds_numbers(other):
            self._refuse_values()
        return NotImplemented

    def read(self) -> Any:
        """Reads all rows into a new NumPy array, or ragged rows into a list of arrays.

        For a quick look, use `a[:5].read()`.
        """
        from stloader import _reading

        return _reading.read(self._sized())

    def __getitem__(self, index: Any) -> Array:
        """NumPy's basic indexing, rows by a list of ids or a mask, or a member of a record."""
        if isinstance(index, str):
            return Array._make(_core.Array.member, self, _arguments.text("a member's name", index))
        rows, *within_rows = (index or (...,)) if isinstance(index, tuple) else (index,)
        if _indexing.lists_rows(rows):
            choice = _indexing.copy_row_choice(rows.read() if isinstance(rows, Array) else rows)
            chosen = Array._make(_indexing.choose_rows, self, choice)
            return chosen[(slice(None), *within_rows)] if within_rows else chosen
        splits_a_row = hasattr(rows, "__index__") and not within_rows and self.shape[1:2] != (1,)
        if splits_a_row and self._is_made_by(_images.decode, _images.add_step):
            raise InvalidValueError(
                "a row that is decoded, cropped, resized or flipped cannot be indexed by itself: "
                "to look at row i, use a[i:i + 1].read()[0]"
            )
        base = self if isinstance(rows, slice) and not within_rows else self._sized()
        view = Array._make(_indexing.apply, base, index)
        view._recipe = (_indexing.apply, base, _indexing.frozen(index))
        return view

    def reshape(self, *shape: int | Sequence[int]) -> Array:
        """Reshapes rows, splits them, or joins them within a shard. One length may be -1."""
        lengths = _arguments.integers("shape", shape[0] if len(shape) == 1 else shape, -1)
        return Array._make(_core.Array.reshape, self._sized(), lengths)

    def transpose(self, *axes: int | Sequence[int]) -> Array:
        """Reorders the axes of each row, as NumPy does. The first axis must stay 0, the rows."""
        if not axes:
            axes = tuple(reversed(range(self.ndim)))
        given = _arguments.integers(
            "axes", axes[0] if len(axes) == 1 else axes, -_arguments.INT64_MAX
        )
        return Array._make(
            _core.Array.transpose, self._sized(), tuple(map(self._axis_number, given))
        )

    def windows(self, length: int, stride: int | None = None, boundaries: Any = None) -> Array:
        """Makes rows of `length` consecutive rows each, `stride` apart (by default `length`).

        The windows begin anew in each shard and at each of the ascending `boundaries`, and none
        crosses either. A boundary is the row count up to the end of an episode.
        """
        length = _arguments.integer("length", length, 1)
        stride = length if stride is None else _arguments.integer("stride", stride, 1)
        if boundaries is None:
            return Array._make(_core.Array.windows, self, length, stride)
        wanted = "a flat list of integers, the row counts up to each episode's end"
        ends = copy_integers("boundaries", boundaries, wanted)
        return Array._make(_windows_within, self, length, stride, ends)

    def split(self, *, after: int | None = None, before: int | None = None) -> Array:
        """The ragged array of the documents in a 1-D array of tokens, which this reads once.

        A document ends with the token `after`, or begins with the token `before`. The end of a
        shard also ends one.
        """
        if (after is None) == (before is None):
            raise InvalidTypeError("split takes one token, either as after= or as before=")
        name, token = ("after", after) if before is None else ("before", before)
        token = _arguments.integer(name, token, -_arguments.INT64_MAX - 1)
        return Array._make(_split, self, token, before is not None)

    def flatten(self) -> Array:
        """The rows of a ragged array end to end, as one array. Its windows cross the rows."""
        return Array._make(_core.flatten_rows, self)

    def pad(
        self, length: int | None = None, *, value: float = 0, side: str = "right", multiple: int = 1
    ) -> Array:
        """Makes ragged rows dense. Each is cut at its end, or filled up with `value` on one side.

        Without a `length`, a batch is as wide as its longest row, rounded up to `multiple`.
        """
        return Array._make(
            _core.pad_rows,
            self,
            0 if length is None else _arguments.integer("length", length, 1),
            *_arguments.number_bytes("value", value),
            _arguments.integer("multiple", multiple, 1),
            _arguments.choice("side", side, ("right", "left")) == "left",
        )

    def pack(self, length: int, *, value: float = 0) -> Array:
        """Makes dense rows that each hold several whole ragged rows, and then `value`.

        A longer row is first cut into pieces of `length` and a rest. The grouping depends on the
        lengths alone, so tokens and their labels pack alike.
        """
        length = _arguments.integer("length", length, 1)
        return Array._make(_core.pack_rows, self, length, *_arguments.number_bytes("value", value))

    def mask(self) -> Array:
        """For a padded or packed array: 1 on data, and 0 on filling."""
        return Array._make(_core.make_companion, self, _core.STL_MASK)

    def positions(self) -> Array:
        """For a padded or packed array: the place in the document or piece, from 0; else 0."""
        return Array._make(_core.make_companion, self, _core.STL_POSITIONS)

    def segments(self) -> Array:
        """For a padded or packed array: the document's number in its row, from 1; else 0."""
        return Array._make(_core.make_companion, self, _core.STL_SEGMENTS)

    def astype(self, dtype: Any) -> Array:
        """Converts, to nearest even. Float to integer truncates and saturates, NaN giving 0."""
        return Array._make(_core.Array.astype, self._sized(), _dtypes.name_of(dtype))

    def view(self, dtype: Any) -> Array:
        """Reinterprets the bits. A dtype of another size rescales the last axis."""
        return Array._make(_core.Array.view, self._sized(), _dtypes.name_of(dtype))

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
            self._sized(),
            means * (count // len(means)),
            stds * (count // len(stds)),
            0 if axis is None else self._channel_axis(axis),
            scales[0],
            _dtypes.name_of(dtype),
        )

    def decode_image(
        self,
        mode: str = "RGB",
        *,
        apply_exif_orientation: bool = False,
        errors: str = "raise",
        decoder: str = "auto",
    ) -> Array:
        """Decodes rows that are JPEG, PNG or WebP files to uint8 of (channels, height, width).

        A crop or a resize must then fix the size, unless all rows have one.

        Args:
            mode: "RGB", "GRAY", or "INDEX" for the class numbers in a PNG mask.
            apply_exif_orientation: Whether to turn each image as its EXIF data says.
            errors: With "zeros", a bad image gives zeros, a warning and a count in `stats()`.
            decoder: "auto" takes nvJPEG if the loader is on a GPU and has it. "gpu" insists on
                that, and "cpu" never takes it.
        """
        options = _images.decoding(mode, apply_exif_orientation, errors, decoder)
        return Array._make(_images.decode, self, *options)

    def resize(self, size: int | Sequence[int], *, interpolation: str = "bilinear") -> Array:
        """Resizes the last two axes to a height and a width, or the shorter one to one length.

        `interpolation` is "bilinear", which is antialiased, or "nearest", for masks.
        """
        sides = _images.size_of(size, is_square=False)
        return self._with_step("resize", size=sides, nearest=_images.is_nearest(interpolation))

    def center_crop(self, size: int | Sequence[int]) -> Array:
        """Keeps the middle of the last two axes. A smaller image is filled up with zeros."""
        return self._with_step("center_crop", size=_images.size_of(size))

    def random_crop(
        self, size: int | Sequence[int], padding: int | Sequence[int] = 0, *, draw: int = 0
    ) -> Array:
        """Adds `padding` zeros around the last two axes, and keeps a random part of them.

        Fields with the same steps and `draw` get the same crops and flips.
        """
        return self._with_step(
            "random_crop",
            size=_images.size_of(size),
            padding=_images.padding_of(padding),
            draw=_images.draw_of(draw),
        )

    def random_resized_crop(
        self,
        size: int | Sequence[int],
        scale: Sequence[float] = (0.08, 1),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        *,
        interpolation: str = "bilinear",
        draw: int = 0,
    ) -> Array:
        """Keeps a random part of the last two axes, and resizes it.

        `scale` bounds its share of the area, and `ratio` its width over its height.
        """
        return self._with_step(
            "random_resized_crop",
            size=_images.size_of(size),
            nearest=_images.is_nearest(interpolation),
            scale=_images.range_of("scale", scale),
            ratio=_images.range_of("ratio", ratio),
            draw=_images.draw_of(draw),
        )

    def random_flip(self, p: float = 0.5, *, draw: int = 0) -> Array:
        """Reverses the last axis of a row with the probability `p`."""
        return self._with_step(
            "random_flip", probability=_images.real("p", p), draw=_images.draw_of(draw)
        )

    def _with_step(self, name: str, **options: Any) -> Array:
        stepped = Array._make(_images.add_step, self, *_images.Step(name, **options))
        for text in library_warnings(stepped._handle.warning):
            warn(text)
        return stepped

    def _sized(self) -> Array:
        """This array, in which decoded images whose size is not fixed have that of the first."""
        is_unsized = self.ndim > 2 and self.shape[-1] is None
        return Array._make(_images.settle_size, self) if is_unsized else self

    def _is_made_by(self, *functions: Callable[..., _core.Array]) -> bool:
        """Whether one of these made this array, or any that it was made from."""
        arrays = [self]
        while arrays:
            function, *arguments = arrays.pop()._recipe
            if function in functions:
                return True
            arrays += [argument for argument in arguments if isinstance(argument, Array)]
        return False

    def _axis_number(self, axis: int) -> int:
        """Checks an axis, and counts a negative one from the end."""
        axis = _arguments.integer("axis", axis, -_arguments.INT64_MAX)
        if not -self.ndim <= axis < self.ndim:
            raise _AxisError(f"axis {axis} is out of range for the shape {self.shape}")
        return axis % self.ndim

    def _channel_axis(self, axis: int) -> int:
        number = self._axis_number(axis)
        if number == 0:
            raise InvalidValueError(f"axis {axis} is the row axis; the channels' must follow it")
        return number


class _AxisError(InvalidValueError, OutOfRangeError):
    """Both a ValueError and an IndexError, as NumPy's is."""


def _holds_numbers(value: object) -> bool:
    """Whether a value is a number, an array of some library, or a list that begins with one."""
    if isinstance(value, (list, tuple)):
        return bool(value) and _holds_numbers(value[0])
    is_array = hasattr(type(value), "__array__") and not isinstance(value, Array)
    return is_array or isinstance(value, numbers.Number)


def copy_integers(name: str, values: Any, wanted: str = "a flat list of integers") -> NDArray[Any]:
    """The argument called `name`, which may be an Array, as a new 1-D array of int64."""
    try:
        if not isinstance(values, Array):
            return _ids.host_ids(values).astype("int64")
    except InvalidValueError:
        raise _arguments.wrong_type(name, wanted, values) from None
    except OutOfRangeError:
        raise InvalidValueError(f"{name} holds a number that is too large for int64") from None
    if values.ndim != 1 or not (values.dtype.startswith(("int", "uint")) or not len(values)):
        raise _arguments.wrong_type(name, wanted, values)
    read: NDArray[Any] = values.astype("int64").read()
    return read


def _split(handle: _core.Array, token: int, before: bool) -> _core.Array:
    return call_interruptibly(_core.split_tokens, handle, token, before)


def _windows_within(
    handle: _core.Array, length: int, stride: int, boundaries: NDArray[Any]
) -> _core.Array:
    return handle.windows(length, stride, boundaries.ctypes.data, len(boundaries))


def _floats(name: str, values: Any) -> array.array[float]:
    """One number or a list of them, as float32."""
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
    """Passes the means and stds by address. Pickles name this function."""
    addresses = means.buffer_info()[0], stds.buffer_info()[0]
    return handle.normalize(*addresses, len(means), axis, scale, dtype)
