"""Checks of the caller's arguments, so that the extension sees only what fits its C types."""

from __future__ import annotations

import importlib
import numbers
import operator
import os
import reprlib
import struct
from collections.abc import Iterable
from typing import Any

from stloader import _core
from stloader.errors import InvalidTypeError, InvalidValueError, MissingPackageError

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1
UINT64_MAX = 2**64 - 1


def wrong_type(name: str, wanted: str, value: object) -> InvalidTypeError:
    return InvalidTypeError(f"{name} must be {wanted}, not {reprlib.repr(value)}")


def integer(name: str, value: Any, low: int = 0, high: int = INT64_MAX) -> int:
    """The argument called `name` as an int, which must lie from `low` to `high`."""
    if isinstance(value, bool):
        raise wrong_type(name, "an integer", value)
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_type(name, "an integer", value) from None
    if not low <= number <= high:
        bound = f"at least {low}" if number < low else f"at most {high}"
        raise InvalidValueError(f"{name} must be {bound}, not {number}")
    return number


def integers(name: str, values: Any, low: int = 0) -> tuple[int, ...]:
    """One integer, or several."""
    several = isinstance(values, Iterable) and getattr(values, "ndim", 1) != 0
    if not several or isinstance(values, (str, bytes)):
        return (integer(name, values, low),)
    return tuple(integer(f"each entry of {name}", value, low) for value in values)


def number_bytes(name: str, value: Any) -> tuple[bytes, str]:
    """A real number as 8 bytes, and the name of their dtype, which holds it exactly."""
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(number, numbers.Integral):
        whole = integer(name, int(number), -INT64_MAX - 1, UINT64_MAX)
        dtype = "int64" if whole <= INT64_MAX else "uint64"
        return whole.to_bytes(8, "little", signed=whole < 0), dtype
    if not isinstance(number, numbers.Real):
        raise wrong_type(name, "a real number", value)
    return struct.pack("<d", number), "float64"


def is_flag(value: Any) -> bool:
    """Whether the value is a scalar that equals True or False."""
    return getattr(value, "ndim", 0) == 0 and value in (False, True)


def flag(name: str, value: Any) -> bool:
    if not is_flag(value):
        raise wrong_type(name, "True or False", value)
    return bool(value)


def choice(name: str, value: object, choices: Iterable[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    listed = ", ".join(map(repr, choices))
    raise InvalidValueError(f"{name} must be one of {listed}, not {reprlib.repr(value)}")


def _refuse_nul(name: str, encoded: bytes) -> bytes:
    """Returns `encoded`, unless it holds a NUL, where a C string would end."""
    if b"\0" in encoded:
        raise InvalidValueError(f"{name} holds a NUL character: {encoded!r}")
    return encoded


def text(name: str, value: object) -> bytes:
    """A string argument, encoded for the C library."""
    if not isinstance(value, str):
        raise wrong_type(name, "a string", value)
    return _refuse_nul(name, value.encode(errors="surrogatepass"))


def path(name: str, value: Any) -> bytes:
    """A path argument, encoded for the C library."""
    try:
        return _refuse_nul(name, os.fsencode(value))
    except (TypeError, UnicodeError):
        raise wrong_type(name, "a path", value) from None


def byte_count(name: str, value: Any) -> int:
    """A positive size, given as a number or as text such as "4GiB"; 0 for None."""
    if value is None:
        return 0
    if isinstance(value, str):
        encoded = text(name, value)
        try:
            value = _core.parse_bytes(encoded)
        except InvalidValueError as error:
            raise InvalidValueError(f"{name}: {error}") from None
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return integer(name, value, 1)


def require(module: str, purpose: str, *, installed_as: str = "") -> Any:
    """Imports a package that only some requests need. `installed_as` is its name for pip."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f"; run `pip install {installed_as}`" if installed_as else ""
        raise MissingPackageError(
            f"{purpose} needs the package {module}, which cannot be imported: {error}{advice}",
            name=module,
        ) from error
