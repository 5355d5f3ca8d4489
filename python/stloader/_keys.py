"""Lists the keys of a source's files, for `open_all`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import TypeAlias

from stloader import _chunked_files, _core
from stloader._interruptible import call_interruptibly
from stloader._sources import Paths
from stloader._stored import Stored
from stloader.errors import Error, InvalidValueError

KeyEntries: TypeAlias = "list[tuple[bytes | None, bytes | None]]"  # each key, and why it is refused

# Each remote file takes requests of its own, so no more than this many follow the first.
_MOST_REMOTE_FILES = 8


def of_native_files(paths: Paths, remote: object, stored: Stored) -> KeyEntries:
    """The keys of files that the C library opens."""
    if paths == ():
        raise InvalidValueError("the list of files is empty: an array needs at least one")
    source = paths if isinstance(paths, bytes) else paths[0]
    first = call_interruptibly(_core.list_keys, source, stored.format, remote)
    if not any(key is not None for key, _ in first):
        return first

    def list_keys(path: bytes) -> KeyEntries:
        with contextlib.suppress(Error):  # opening the file reports it
            return _core.list_keys(path, stored.format, remote)
        return []

    later = call_interruptibly(_later_files, paths, remote)
    with _chunked_files.thread_pool() as threads:
        return _merge([first, *threads.map(list_keys, later)])


def of_chunked_files(files: _chunked_files.ChunkedFiles, _: Stored) -> KeyEntries:
    return _merge(
        [(key.encode(errors="surrogatepass"), why.encode() if why else None) for key, why in keys]
        for keys in map(dict.items, files.list_keys())
    )


def of_loadable_types(entries: KeyEntries) -> list[bytes]:
    refusals = {key: refusal for key, refusal in entries if key is not None}
    if not refusals:
        raise InvalidValueError("this format holds one array and no keys: use stloader.open")
    if all(refusals.values()):
        reason = next(filter(None, refusals.values())).decode(errors="backslashreplace")
        raise InvalidValueError(f"no key can be loaded: {reason}")
    return [key for key, refusal in refusals.items() if not refusal]


def _later_files(paths: Paths, remote: object) -> list[bytes]:
    """The files after the first. Of remote ones, a few that are evenly spread, with the last."""
    try:
        files = _chunked_files.match(paths, remote)
    except Error:  # opening the files reports it
        return []
    if b"state.json" in map(os.path.basename, files):  # of save_to_disk, whose shards are alike
        return []
    later = files[1:]
    step = -(-len(later) // _MOST_REMOTE_FILES) if remote and later else 1
    return later[::-step][::-1]


def _merge(files: Iterable[KeyEntries]) -> KeyEntries:
    """Every file's keys. One is refused for its type only if no file has a loadable one."""
    refusals: dict[bytes | None, bytes | None] = {}
    for entries in files:
        for key, refusal in entries:
            refusals[key] = refusal and refusals.get(key, refusal)
    return list(refusals.items())
