"""`stloader.open` and `stloader.open_all`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from stloader import (
    _arguments,
    _chunked_files,
    _core,
    _datasets,
    _dtypes,
    _image_columns,
    _keys,
    _remote,
    _sources,
)
from stloader._array import Array
from stloader._container import refuse_list_of_keys
from stloader._interruptible import call_interruptibly
from stloader._sources import Path
from stloader._stored import Stored, fill_option
from stloader._warn import library_warnings, warn
from stloader.errors import InvalidValueError

if TYPE_CHECKING:
    from datasets import Dataset
    from numpy.typing import NDArray

_ChunkOptions: TypeAlias = "tuple[bool | None, str]"  # `unpack` and `missing`


class OnlyIfRaw(NamedTuple):
    """A `dtype` for `open` that applies only to files with no header."""

    dtype: Any


def open(  # noqa: A001
    source: Path | Sequence[Path] | NDArray[Any] | Dataset,
    *,
    key: str | Sequence[str] | None = None,
    dtype: Any = None,
    row_shape: int | Sequence[int] | None = None,
    offset: int | None = None,
    rows: int | Sequence[int] | None = None,
    format: str | None = None,  # noqa: A002
    fill: float | None = None,
    unpack: bool | None = None,
    missing: str = "fill",
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: Path | None = None,
    cache_bytes: int | str | None = None,
) -> Array:
    """Describes the rows of files, a dataset or a NumPy array. Reads headers and indexes only.

    Args:
        source: A path, a glob (in natural order), a list of paths (in its own order), or a NumPy
            array, which must not change while a loader reads it. Shards join along axis 0. A
            leading "~" is the home folder. A path may also be an s3://, https:// or http://
            address. A folder from `save_to_disk` stands for its files, and a `datasets.Dataset`
            gives its rows in its own order.
        key: The tensor in a safetensors file, a safetensors index or a .npz file, the path of an
            array in HDF5 or Zarr, the column of Arrow, Parquet or a dataset, or the extension of a
            tar's members. "a.b" is the member b of a struct a. A list of Parquet columns stacks
            them, as the last axis of one array.
        dtype: The elements of a raw file.
        row_shape: The shape of a raw file's rows; scalars by default.
        offset: Where a raw file's rows begin, in bytes.
        rows: The true row count of files allocated larger than their data: one, or one per shard.
        format: A name such as "npy" or "raw"; detected by default.
        fill: The number that stands in for a null in Arrow or Parquet. A null list becomes empty.
        unpack: Whether to apply scale_factor, add_offset, _FillValue and _Unsigned in HDF5, NetCDF
            and Zarr, as xarray does. If there are such and this is not given, it warns.
        missing: "fill" gives the fill value for a chunk that was never written, and "raise" makes
            reading it an error.
        storage_options: How to reach remote files, with the keys of fsspec's S3 file system.
        cache_dir: A local folder that keeps what was fetched of remote files.
        cache_bytes: The limit of that folder, such as "100GiB"; by default half of its disk's room.
    """
    counts, chunk_options = _row_counts(rows), _chunk_options(unpack, missing)
    dtype_only_if_raw = isinstance(dtype, OnlyIfRaw)
    dtype = dtype.dtype if dtype_only_if_raw else dtype
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(source, numpy.ndarray):
        _refuse_given(
            "a NumPy array", key=key, row_shape=row_shape, offset=offset, format=format, fill=fill
        )
        array = _open_memory(numpy.asarray(source), None if dtype_only_if_raw else dtype)
        return _first_rows(array, counts)
    stored = Stored(
        *_dtypes.stored_as(dtype),
        None if format is None else _arguments.text("format", format),
        _encode_key(key),
        None if row_shape is None else _arguments.integers("row_shape", row_shape),
        None if offset is None else _arguments.integer("offset", offset),
        counts,
        dtype_only_if_raw,
        *fill_option(fill),
    )
    found = _find_source(source, chunk_options, storage_options, cache_dir, cache_bytes)
    array = _image_columns.open_key(found.open, stored)
    _pass_on_warnings([array], found.warnings)
    return array


def open_all(
    source: Path | Sequence[Path] | Dataset,
    keys: Iterable[str] | None = None,
    *,
    rows: int | Sequence[int] | None = None,
    format: str | None = None,  # noqa: A002
    fill: float | None = None,
    unpack: bool | None = None,
    missing: str = "fill",
    storage_options: Mapping[str, Any] | None = None,
    cache_dir: Path | None = None,
    cache_bytes: int | str | None = None,
) -> dict[str, Array]:
    """Opens several keys of one source, as a dict that can be the `fields` of a Loader.

    By default these are all the keys that can be loaded. One that is left out for its content, such
    as a null, and not for its type, is warned of. The other arguments are those of `open`.
    """
    wanted = None if keys is None else _key_list(keys)
    chunk_options = _chunk_options(unpack, missing)
    found = _find_source(source, chunk_options, storage_options, cache_dir, cache_bytes)
    fill_bytes, fill_dtype = fill_option(fill)
    stored = Stored(
        format=None if format is None else _arguments.text("format", format),
        rows=_row_counts(rows),
        fill=fill_bytes,
        fill_dtype=fill_dtype,
    )
    arrays, refusals = {}, {}
    entries = [] if wanted else found.list_keys(stored)
    images = _image_columns.find(entries)
    for key in wanted or _keys.of_loadable_types(entries):
        try:
            array = _image_columns.open_key(found.open, stored._replace(key=key))
            arrays[key.decode(errors="surrogatepass")] = array
        except InvalidValueError as refusal:
            if wanted:
                raise
            refusals[key] = refusal
    if not arrays:
        raise next(iter(refusals.values()))
    for name in images:  # one that was saved from memory has no path
        refusals.pop(name + b".path", None)
    if refusals:
        warn(
            f"open_all leaves out {len(refusals)} of the keys; give `keys` if that is meant: "
            + "; ".join(map(str, list(refusals.values())[:3]))
        )
    _pass_on_warnings(arrays.values(), found.warnings)
    return _image_columns.Columns(arrays) if images else arrays


def _refuse_given(source: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise InvalidValueError(f"{name} is for files, and the source is {source}")


def _row_counts(rows: Any) -> tuple[int, ...] | None:
    counts = None if rows is None else _arguments.integers("rows", rows)
    if counts == ():
        raise InvalidValueError("rows is empty: give one count, or one for each shard")
    return counts


def _chunk_options(unpack: Any, missing: Any) -> _ChunkOptions:
    checked = None if unpack is None else _arguments.flag("unpack", unpack)
    return checked, _arguments.choice("missing", missing, ("fill", "raise"))


def _encode_key(key: Any) -> bytes | tuple[bytes, ...] | None:
    if isinstance(key, (list, tuple)) and key:
        return tuple(_arguments.text("each entry of key", entry) for entry in key)
    return None if key is None else _arguments.text("key", key)


def _key_list(keys: Any) -> list[bytes]:
    if isinstance(keys, (str, bytes)) or not isinstance(keys, Iterable):
        raise _arguments.wrong_type("keys", "a list of strings", keys)
    listed = [_arguments.text("each entry of keys", key) for key in keys]
    if not listed:
        raise InvalidValueError("keys is empty: leave it out to open every key")
    return listed


def _pass_on_warnings(arrays: Iterable[Array], others: Iterable[str]) -> None:
    texts = (text for array in arrays for text in library_warnings(array._handle.warning))
    for text in dict.fromkeys([*texts, *others]):
        warn(text)


class _Source(NamedTuple):
    """What can be done with a dataset, or with files."""

    open: Callable[[Stored], Array]
    list_keys: Callable[[Stored], _keys.KeyEntries]
    warnings: Sequence[str] = ()  # of the arrays so far, beside those that they hold themselves


def _find_source(source: object, chunk_options: _ChunkOptions, *remote_options: Any) -> _Source:
    if _datasets.is_dataset(source):
        return _Source(
            functools.partial(_open_dataset, source), lambda _: _datasets.list_keys(source)
        )
    _sources.refuse_opened_data(source)
    paths = _sources.paths_of(
        source, "source", "a path, a list of paths, a dataset or a NumPy array"
    )
    listed = paths if isinstance(paths, tuple) else (paths,)
    if not any(map(_remote.is_address, listed)):
        native = _Source(
            functools.partial(_open_local, paths),
            functools.partial(_keys.of_native_files, paths, None),
        )
        return _AnyFormat(native, None, paths, chunk_options).source()
    remote = _remote.configure(listed, *remote_options)
    hidden = _sources.hide_secrets(paths)
    native = _Source(
        lambda stored: Array._make(
            _open_remote_files, remote, _sources.current_folder(), hidden, *stored
        ),
        functools.partial(_keys.of_native_files, paths, remote.handle),
    )
    return _AnyFormat(native, remote, hidden, chunk_options).source()


class _AnyFormat:
    """Files that the C library opens, unless it refuses them and another library knows them."""

    def __init__(
        self, native: _Source, remote: _remote.Remote | None, paths: Any, options: _ChunkOptions
    ) -> None:
        self._native, self._remote, self._paths, self._options = native, remote, paths, options
        self._format: bytes | None = None
        self._chunked: _chunked_files.ChunkedFiles | None = None
        self._warnings: list[str] = []

    def source(self) -> _Source:
        return _Source(
            functools.partial(self._call, self._native.open, self._open_chunked),
            functools.partial(self._call, self._native.list_keys, _keys.of_chunked_files),
            self._warnings,
        )

    def _call(self, native: Callable[[Stored], Any], chunked: Any, stored: Stored) -> Any:
        paths, remote = _sources.reveal_secrets(self._paths), self._remote and self._remote.handle
        self._format = self._format or _chunked_files.named_format(paths, stored.format)
        if not self._format:
            try:
                if isinstance(stored.key, tuple):
                    raise refuse_list_of_keys()
                return native(stored)
            except (InvalidValueError, IsADirectoryError):
                if stored.format is None and stored.offset is None:
                    self._format = call_interruptibly(_chunked_files.detect, paths, remote)
                if not self._format:
                    raise
        self._chunked = self._chunked or _chunked_files.ChunkedFiles(paths, self._format, remote)
        return chunked(self._chunked, stored._replace(format=self._format))

    def _open_chunked(self, files: _chunked_files.ChunkedFiles, stored: Stored) -> Array:
        handle, warnings = files.open(stored, *self._options)
        self._warnings += warnings
        array = Array._make(lambda: handle)
        where = self._remote, _sources.current_folder(), self._paths
        array._recipe = (_open_chunked, *where, self._options, *stored)
        return array


def _open_chunked(
    remote: _remote.Remote | None, folder: bytes, paths: Any, options: _ChunkOptions, *rest: Any
) -> _core.Array:
    """Pickles name this function."""
    stored, paths = Stored(*rest), _sources.paths_from(folder, _sources.reveal_secrets(paths))
    files = _chunked_files.ChunkedFiles(paths, stored.format or b"", remote and remote.handle)
    return files.open(stored, *options)[0]


def _open_local(paths: bytes | tuple[bytes, ...], stored: Stored) -> Array:
    return Array._make(_open_files, _sources.current_folder(), paths, *stored)


def _open_dataset(dataset: Dataset, stored: Stored) -> Array:
    if isinstance(stored.key, tuple):
        raise refuse_list_of_keys()
    _refuse_given("a dataset", offset=stored.offset, format=stored.format)
    return _first_rows(
        _datasets.open_column(dataset, stored._replace(rows=None), _open_local), stored.rows
    )


def _open_files(
    folder: bytes, paths: bytes | tuple[bytes, ...], *options: Any, remote: object = None
) -> _core.Array:
    """Relative paths start from `folder`, also for a copy that is made after a chdir.

    Pickles name this function, and older ones have fewer options.
    """
    paths = _sources.paths_from(folder, paths)
    return call_interruptibly(_core.open_files, paths, *Stored(*options), remote, None)


def _open_remote_files(
    remote: _remote.Remote, folder: bytes, paths: Any, *options: Any
) -> _core.Array:
    return _open_files(folder, _sources.reveal_secrets(paths), *options, remote=remote.handle)


def _open_memory(source: NDArray[Any], dtype: Any) -> Array:
    if dtype is not None and _dtypes.stored_as(dtype) != _dtypes.stored_as(source.dtype):
        raise InvalidValueError(
            f"the array holds {source.dtype}, not {dtype}: use astype() or view() on the result"
        )
    return Array._make(_describe_memory, source)


def _describe_memory(source: NDArray[Any]) -> _core.Array:
    descr = _dtypes.descr_of(source.dtype)
    if _rows_are_scattered(source):
        source = source.copy(order="C")
    return _core.open_memory(source, source.ctypes.data, descr, source.shape, source.strides)


def _rows_are_scattered(source: NDArray[Any]) -> bool:
    """Whether the rows run backwards, or interleave as those of a column-major array do."""
    if source.ndim == 0:
        return False
    row_stride, *inner = source.strides
    steps = [abs(step) for step, size in zip(inner, source.shape[1:], strict=True) if size > 1]
    return row_stride < 0 or 0 < row_stride < max(steps, default=0)


def _first_rows(array: Array, counts: tuple[int, ...] | None) -> Array:
    if counts is None:
        return array
    if len(counts) != 1 or counts[0] > len(array):
        raise InvalidValueError(f"rows must be one count of at most {len(array)}, not {counts}")
    return array[: counts[0]]
