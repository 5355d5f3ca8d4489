"""The paths that the user gives, and how a copy of an array finds the same files again."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from stloader import _arguments, _remote
from stloader.errors import InvalidTypeError, InvalidValueError

Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
Paths: TypeAlias = "bytes | tuple[bytes, ...]"  # a path or a glob, or a list of paths

_DATA_LIBRARIES = tuple(
    f"{name}."
    for name in (
        "anndata",
        "h5py",
        "netCDF4",
        "numpy.lib",
        "pandas",
        "polars",
        "pyarrow",
        "xarray",
        "zarr",
    )
)


def paths_of(source: object, name: str, wanted: str = "a glob or a list of paths") -> Paths:
    """The argument called `name`, encoded for the C library."""
    if isinstance(source, (str, bytes, os.PathLike)):
        return _arguments.path(name, source)
    if isinstance(source, (set, frozenset, Iterator)):
        # Path.glob gives the folder's order, so images and labels would not line up.
        raise InvalidTypeError(
            f"{name} is a {type(source).__name__}, which may give the files in any order: pass "
            "the glob's pattern itself, or a list such as sorted(paths)"
        )
    holds_numbers = hasattr(source, "shape") and not _holds_text(source)
    if isinstance(source, Iterable) and not holds_numbers:
        return tuple(_arguments.path(f"each entry of {name}", path) for path in source)
    raise _arguments.wrong_type(name, wanted, source)


def refuse_opened_data(source: object) -> None:
    """Refuses another library's file or table, whose keys would be taken for paths."""
    kind = type(source)
    if not f"{kind.__module__}.".startswith(_DATA_LIBRARIES) or _holds_text(source):
        return
    if hasattr(kind, "keys") or hasattr(kind, "shape") or not isinstance(source, Iterable):
        raise InvalidTypeError(
            f"source is {kind.__module__.partition('.')[0]}'s {kind.__name__}, but stloader reads "
            "files itself: pass the file's path instead, after saving data that is only in memory"
        )


def _holds_text(array: Any) -> bool:
    """Whether a NumPy array or a column of pandas has strings or other objects."""
    return getattr(getattr(array, "dtype", None), "kind", None) in ("O", "S", "T", "U")


def current_folder() -> bytes:
    try:
        return os.getcwdb()
    except OSError:  # it has been removed, and absolute paths still work
        return b""


def paths_from(folder: bytes, paths: Paths) -> Any:
    """`paths` as they were meant when `folder` was the current one."""
    if folder == current_folder():
        return paths
    if isinstance(paths, tuple):
        return tuple(_path_from(folder, path) for path in paths)
    is_literal = os.path.lexists(os.path.join(folder, paths))
    return _path_from(folder if is_literal else glob.escape(folder), paths)


def _path_from(folder: bytes, path: bytes) -> bytes:
    if _remote.is_address(path):
        return path
    first = path.partition(b"/")[0]
    means_home = os.path.expanduser(first) != first
    if means_home and not os.path.lexists(os.path.join(folder, first)):
        return path
    return os.path.join(folder, path)


def hide_secrets(paths: Paths) -> Any:
    """Wraps remote addresses that a pickle must leave out."""
    listed = paths if isinstance(paths, tuple) else (paths,)
    return _remote.Secret(paths) if any(map(_remote.may_hold_secret, listed)) else paths


def reveal_secrets(paths: Any) -> Any:
    if isinstance(paths, _remote.Secret):
        paths = paths.value
    if paths is None:
        raise InvalidValueError(
            "this array was opened by a URL with a query or a password, which a pickle leaves out: "
            "call stloader.open in this process"
        )
    return paths
