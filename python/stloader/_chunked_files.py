"""Opens the formats that another library describes: HDF5, Zarr and Parquet."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from stloader import _core, _dtypes, _remote, _splits
from stloader._container import Container, Request
from stloader._hdf5 import Hdf5, is_hdf5
from stloader._parquet import Parquet, is_parquet
from stloader._raw_file import RawFile, quote
from stloader._stored import Stored
from stloader._zarr import Zarr, is_zarr
from stloader.errors import Error, InvalidValueError

FORMATS: dict[bytes, Callable[[bytes, object], Container]] = {
    b"hdf5": Hdf5,
    b"netcdf": Hdf5,
    b"zarr": Zarr,
    b"parquet": Parquet,
}

_MOST_THREADS = 16
_RANGE = re.compile(rb"\{\d+\.\.\d+\}")


def named_format(paths: bytes | tuple[bytes, ...], given: bytes | None) -> bytes | None:
    """One of our formats, if `format` names it. An address with ".zarr" names that too, since the C
    library would take each of its chunks for a shard."""
    if given:
        return given if given in FORMATS else None
    first = paths if isinstance(paths, bytes) else next(iter(paths), b"")
    return b"zarr" if _remote.is_address(first) and is_zarr(first) else None


def detect(paths: bytes | tuple[bytes, ...], remote: object) -> bytes | None:
    """The format of the first file, if it is one of ours."""
    with contextlib.suppress(Error, IndexError):
        first = match(paths, remote)[0]
        if is_zarr(os.path.expanduser(first)):
            return b"zarr"
        file = RawFile(_parquet_files([first])[0], remote)
        return b"parquet" if is_parquet(file) else b"hdf5" if is_hdf5(file) else None
    return None


def match(paths: bytes | tuple[bytes, ...], remote: object) -> list[bytes]:
    if isinstance(paths, tuple):
        return list(paths)
    if paths[:5].lower() != b"s3://" or glob.has_magic(paths) or _RANGE.search(paths):
        return _core.find_files(paths, remote)
    if not paths.endswith(b"/"):  # it may still be a folder
        with contextlib.suppress(FileNotFoundError):
            return [RawFile(paths, remote).path]
    return list(filter(_is_data, _core.find_files(paths.rstrip(b"/") + b"/", remote)))


def _parquet_files(paths: list[bytes]) -> list[bytes]:
    """A local folder stands for the Parquet files in it and below it."""
    files = []
    for path in paths:
        if not os.path.isdir(os.path.expanduser(path)):
            files.append(path)
            continue
        folder = glob.escape(os.path.expanduser(path).rstrip(b"/"))
        entries = _core.find_files(folder + b"/*", None) if glob.glob(folder + b"/*") else []
        files += _parquet_files(
            [
                entry
                for entry in entries
                if _is_data(entry)
                and (os.path.isdir(entry) or entry.lower().endswith((b".parquet", b".pq")))
            ]
        )
    return files


@contextlib.contextmanager
def thread_pool() -> Iterator[Executor]:
    """The calling thread only waits for these, so Ctrl-C reaches it. It then drops their work."""
    pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)) + 2, _MOST_THREADS), "stl-open")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class ChunkedFiles:
    """The shards of one source, which may be asked for several keys."""

    def __init__(
        self, paths: bytes | tuple[bytes, ...], format_name: bytes, remote: object
    ) -> None:
        with thread_pool() as threads:
            if format_name == b"zarr" and isinstance(paths, bytes) and _remote.is_address(paths):
                paths = (paths,)
            found = threads.submit(match, paths, remote).result()
            found = _parquet_files(found) if format_name == b"parquet" else found
            if not found:
                raise InvalidValueError("the list of files is empty: an array needs at least one")
            self._warnings = _splits.warnings_for(paths, found)
            make = FORMATS[format_name]
            self._files = list(threads.map(lambda path: make(path, remote), found))

    def list_keys(self) -> list[dict[str, str | None]]:
        """The keys of each file."""
        with thread_pool() as threads:
            return list(threads.map(lambda file: file.list_keys(), self._files))

    def open(
        self, stored: Stored, unpack: bool | None, missing: str
    ) -> tuple[_core.Array, list[str]]:
        """Returns the array and its warnings."""
        if stored.offset is not None:
            raise InvalidValueError('`offset` is for raw files: leave it out, or give format="raw"')
        counts = stored.rows or (None,)
        if len(counts) not in (1, len(self._files)):
            raise InvalidValueError(
                f"`rows` has {len(counts)} numbers for {len(self._files)} files: give one for all, "
                "or one for each"
            )
        is_list = isinstance(stored.key, tuple)
        listed = stored.key if is_list else [stored.key] * (stored.key is not None)
        keys = [key.decode(errors="surrogatepass") for key in listed]
        key = next(iter(keys), None)

        def open_shard(file: Container) -> _core.Array:
            return file.open_columns(keys, request) if is_list else file.open(key, request)

        with thread_pool() as for_files, thread_pool() as for_parts:
            request = Request(stored, unpack, missing, for_parts, {})
            shards = list(for_files.map(open_shard, self._files))
        for index, (file, shard) in enumerate(zip(self._files, shards, strict=True)):
            _check_agrees(shard, file, shards[0], self._files[0])
            shards[index] = _apply_options(
                shard, file.label(key), stored, counts[index % len(counts)]
            )
        first, *others = shards
        joined = first.concatenate(tuple(others)) if others else first
        return joined, [*self._warnings, *request.warnings.values()]


def _is_data(path: bytes) -> bool:
    """Spark and others mark their by-products, such as _SUCCESS, by the name's first letter."""
    return not os.path.basename(path).startswith((b".", b"_"))


def _check_agrees(
    shard: _core.Array, file: Container, model: _core.Array, first: Container
) -> None:
    for what, own, wanted in [
        ("row shape", shard.shape[1:], model.shape[1:]),
        ("dtype", shard.dtype, model.dtype),
    ]:
        if own != wanted:
            raise InvalidValueError(
                f"shards differ in {what}: {quote(file.name)} has {own}, but {quote(first.name)} "
                f"has {wanted}"
            )


def _apply_options(shard: _core.Array, label: str, stored: Stored, rows: Any) -> _core.Array:
    """Checks `dtype` and `row_shape` against the file, and keeps the first `rows`."""
    import numpy as np

    given = stored.dtype or (stored.descr and stored.descr.decode())
    if given and not stored.dtype_only_if_raw:
        name = (
            "record"
            if given[0] == "["
            else given
            if given in _dtypes.NAMES
            else np.dtype(given).name
        )
        if name != shard.dtype:
            raise InvalidValueError(
                f"{label} holds {shard.dtype}, not {given}: leave out `dtype`, and use astype() or "
                "view() on the result"
            )
    if stored.row_shape is not None and stored.row_shape != shard.shape[1:]:
        raise InvalidValueError(
            f"{label} has rows of the shape {shard.shape[1:]}, not {stored.row_shape}: leave out "
            "`row_shape`, and use reshape() on the result"
        )
    if rows is not None and rows > shard.shape[0]:
        raise InvalidValueError(f"`rows` is {rows}, but {label} has only {shard.shape[0]}")
    return shard if rows is None else shard.slice(0, 0, rows, 1)
