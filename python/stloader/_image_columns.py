"""Hugging Face keeps an image or a sound as a struct of the file's "bytes" and its "path"."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from stloader._array import Array
from stloader._keys import KeyEntries
from stloader._raw_file import quote
from stloader._stored import Stored, fill_option
from stloader.errors import Error, InvalidValueError


def find(entries: KeyEntries) -> list[bytes]:
    """The names of such structs."""
    keys = {key for key, _ in entries if key}
    names = (key.removesuffix(b".bytes") for key in keys if key.endswith(b".bytes"))
    return [name for name in names if name + b".path" in keys]


def open_key(open_array: Callable[[Stored], Array], stored: Stored) -> Array:
    """Calls `open_array`. Corrects its advice to fill nulls, where they are images with a path."""
    try:
        return open_array(stored)
    except InvalidValueError as error:
        place, is_null, _ = str(error).rpartition(" has a null: ")
        if not is_null or not isinstance(stored.key, bytes):
            raise
        name = stored.key.removesuffix(b".bytes")
        if not _has_bare_paths(open_array, stored, name):
            raise
        raise InvalidValueError(
            f"{place} has no bytes, because {quote(name)} holds only the paths of its images or "
            "sounds: load the file with datasets.Dataset.from_parquet, or from_file for Arrow, and "
            "pass that dataset, whose paths are then read"
        ) from None


def _has_bare_paths(open_array: Callable[[Stored], Array], stored: Stored, name: bytes) -> bool:
    """Whether some row of the struct has a path and no bytes."""
    fill, fill_dtype = fill_option(0)

    def is_present(member: bytes) -> Any:
        filled = stored._replace(key=name + member, fill=fill, fill_dtype=fill_dtype)
        return open_array(filled).lengths > 0

    with contextlib.suppress(Error, ImportError):
        return bool((is_present(b".path") & ~is_present(b".bytes")).any())
    return False


class Columns(dict[str, Array]):
    """A dict in which "image" also finds "image.bytes". Pickles name this class.

    With an entry for each, a Loader of the whole dict would read every image twice.
    """

    def _full_key(self, key: Any) -> Any:
        has = super().__contains__
        return f"{key}.bytes" if not has(key) and has(f"{key}.bytes") else key

    def __getitem__(self, key: str) -> Array:
        return super().__getitem__(self._full_key(key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._full_key(key))

    def get(self, key: str, *default: Any) -> Any:
        return super().get(self._full_key(key), *default)

    def pop(self, key: str, *default: Any) -> Any:
        return super().pop(self._full_key(key), *default)
