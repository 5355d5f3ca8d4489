"""Between the library's dtype names and the dtypes of NumPy and the frameworks."""

from __future__ import annotations

import codecs
import reprlib
from typing import Any

from stloader import _core
from stloader._arguments import require
from stloader.errors import InvalidTypeError, InvalidValueError

NAMES = tuple(_core.dtype_names())
ITEM_BYTES = {name: _core.dtype_bytes(name) for name in NAMES}
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")


class DtypeName(str):
    """A name such as "int64" that also equals that dtype of NumPy, PyTorch or JAX."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return str.__eq__(self, other)
        if not isinstance(other, type) and "dtype" not in type(other).__name__.lower():
            return NotImplemented
        try:
            return str.__eq__(self, name_of(other))
        except InvalidTypeError:
            return False

    def __ne__(self, other: object) -> bool:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else not equal

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickles as a plain str, so that a checkpoint which holds a dtype needs no stloader.

        `torch.load` refuses to call `str`, but allows `codecs.encode`, and ROT13 undoes itself.
        """
        return codecs.encode, (codecs.encode(self, "rot13"), "rot13")


def _unknown(dtype: object) -> InvalidTypeError:
    return InvalidTypeError(
        f"{reprlib.repr(dtype)} is not a dtype that stloader has: use one of {', '.join(NAMES)}"
    )


def _resolve(dtype: Any) -> Any:
    """The dtype's name, or a NumPy dtype if it is structured, byte-swapped or unknown to us."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype in NAMES:
        return str(dtype)
    if dtype is None:  # NumPy would take it for float64
        raise _unknown(dtype)
    import numpy as np

    try:
        resolved = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise _unknown(dtype) from None
    return resolved.name if resolved.isnative and resolved.name in NAMES else resolved


def name_of(dtype: Any) -> str:
    """The name of a dtype that a batch can have."""
    resolved = _resolve(dtype)
    if not isinstance(resolved, str):
        raise _unknown(dtype)
    return resolved


def _describe(dtype: Any) -> Any:
    """A dtype's description as in a .npy header. NumPy's `descr` would lose ml_dtypes' types."""
    if dtype.subdtype:
        return _describe(dtype.base), dtype.shape
    if dtype.names is None:
        return dtype.name if dtype.isnative and dtype.name in NAMES else dtype.str
    members: list[tuple[str, Any]] = []
    end = 0
    for name in sorted(dtype.names, key=lambda name: dtype.fields[name][1]):
        member, offset = dtype.fields[name][:2]
        if offset < end:
            raise InvalidValueError(f"the member {name!r} overlaps another: open it on its own")
        if offset > end:
            members.append(("", f"|V{offset - end}"))
        members.append((name, _describe(member)))
        end = offset + member.itemsize
    if dtype.itemsize > end:
        members.append(("", f"|V{dtype.itemsize - end}"))
    return members


def descr_of(dtype: Any) -> bytes:
    """A NumPy dtype as the header of a .npy file spells it."""
    described = _describe(dtype)
    return (described if isinstance(described, str) else repr(described)).encode()


def stored_as(dtype: Any) -> tuple[str | None, bytes | None]:
    """The `dtype` and `descr` options for a file, whose dtype may be structured or byte-swapped."""
    if dtype is None:
        return None, None
    resolved = _resolve(dtype)
    return (resolved, None) if isinstance(resolved, str) else (None, descr_of(resolved))


def to_numpy(name: str) -> Any:
    """The NumPy dtype of a name. Those that NumPy lacks come from the package ml_dtypes."""
    import numpy as np

    if name == "bfloat16" or name in FLOAT8:
        return np.dtype(getattr(require("ml_dtypes", f"{name} in NumPy or CuPy"), name))
    return np.dtype(name)
