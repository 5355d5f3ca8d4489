"""Checks the arguments of an Array's methods for images, and passes them to the C library."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import numbers
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from stloader import _arguments, _core
from stloader._interruptible import call_interruptibly
from stloader.errors import InvalidValueError

_DECODERS = ("auto", "cpu", "gpu")  # in the order of stl_decoder

# Where NVIDIA's wheels put nvJPEG in the package `nvidia`, the newest first.
_NVJPEG_FILES = ("cu13/lib/libnvjpeg.so.13", "nvjpeg/lib/libnvjpeg.so.12")


class Step(NamedTuple):
    """In the order of `_core.add_image_step`. Pickles hold these, so new ones go at the end."""

    name: str
    size: tuple[int, ...] = (0, 0)
    nearest: bool = False
    padding: tuple[int, ...] = (0, 0, 0, 0)
    scale: tuple[float, ...] = (0, 0)
    ratio: tuple[float, ...] = (0, 0)
    probability: float = 0
    draw: int = 0


def add_step(array: _core.Array, *step: Any) -> _core.Array:
    """Pickles name this function, and the next two."""
    return _core.add_image_step(array, *Step(*step))


def decode(
    array: _core.Array, gray: bool, oriented: bool, zeros: bool, decoder: str, indices: bool = False
) -> _core.Array:
    if decoder != "cpu" and not indices:
        _load_nvjpeg_from_wheel()
    return _core.decode_image(array, gray, oriented, zeros, _DECODERS.index(decoder), indices)


def settle_size(array: _core.Array) -> _core.Array:
    return call_interruptibly(_core.settle_image_size, array)


@functools.cache
def _load_nvjpeg_from_wheel() -> None:
    """Once it is loaded, the library finds it by its name. Loading it starts no CUDA."""
    package = importlib.util.find_spec("nvidia")
    for name in _NVJPEG_FILES:
        for folder in package.submodule_search_locations or () if package else ():
            with contextlib.suppress(OSError):
                ctypes.CDLL(os.path.join(folder, name))
                return


def decoding(
    mode: Any, oriented: Any, errors: Any, decoder: Any
) -> tuple[bool, bool, bool, str, bool]:
    """The arguments of `decode`."""
    return (
        _arguments.choice("mode", mode, ("RGB", "GRAY", "INDEX")) == "GRAY",
        _arguments.flag("apply_exif_orientation", oriented),
        _arguments.choice("errors", errors, ("raise", "zeros")) == "zeros",
        _arguments.choice("decoder", decoder, _DECODERS),
        mode == "INDEX",
    )


def size_of(size: Any, *, is_square: bool = True) -> tuple[int, ...]:
    """A height and a width. One length stands for both, or for the shorter side and a 0."""
    sides = _arguments.integers("size", size, 1)
    if len(sides) == 1:
        return sides[0], sides[0] if is_square else 0
    if len(sides) != 2:
        raise InvalidValueError(f"size must be one length, or a height and a width, not {sides}")
    return sides


def padding_of(padding: Any) -> tuple[int, ...]:
    sides = _arguments.integers("padding", 0 if padding is None else padding)
    if len(sides) not in (1, 2, 4):
        raise InvalidValueError(
            "padding must be one number, two for left and right and for top and bottom, or four "
            f"for left, top, right and bottom, not {sides}"
        )
    return sides * (4 // len(sides))


def is_nearest(interpolation: Any) -> bool:
    name = getattr(interpolation, "value", interpolation)  # torchvision's InterpolationMode
    return _arguments.choice("interpolation", name, ("bilinear", "nearest")) == "nearest"


def real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise _arguments.wrong_type(name, "a number", value)
    return float(value)


def range_of(name: str, bounds: Any) -> tuple[float, ...]:
    listed = bounds.tolist() if hasattr(bounds, "tolist") else bounds
    if not isinstance(listed, Sequence) or len(listed) != 2:
        raise _arguments.wrong_type(name, "two numbers, the least and the most", bounds)
    pair = tuple(real(f"each entry of {name}", bound) for bound in listed)
    if not any(pair):  # which the library would take for the default
        raise InvalidValueError(f"{name} must be two positive numbers, not {bounds}")
    return pair


def draw_of(draw: Any) -> int:
    return _arguments.integer("draw", draw, 0, _arguments.UINT64_MAX)
