"""Hugging Face keeps an image or a sound as a struct of the file's "bytes" and its "path"."""

from __future__ import annotations

from typing import Any

from stloader._array import Array
from stloader._keys import KeyEntries


def find(entries: KeyEntries) -> list[bytes]:
    """The names of such structs."""
    keys = {key for key, _ in entries if key}
    names = (key.removesuffix(b".bytes") for key in keys if key.endswith(b".bytes"))
    return [name for name in names if name + b".path" in keys]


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
