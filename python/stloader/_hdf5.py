"""HDF5 and NetCDF-4 files. h5py says where the chunks lie."""

from __future__ import annotations

import contextlib
import importlib
import math
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from stloader import _chunks, _core, _dtypes
from stloader._arguments import require
from stloader._container import Request
from stloader._hierarchy import (
    Elements,
    Hierarchy,
    RareEncodingError,
    count_chunks,
    refuse_absent,
)
from stloader._raw_file import RawFile, quote
from stloader._stored import Stored
from stloader.errors import MissingPackageError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MAGIC = b"\x89HDF\r\n\x1a\n"
_SHUFFLE = 2
_CODECS = {
    1: _core.STL_CODEC_ZLIB,
    _SHUFFLE: _core.STL_CODEC_SHUFFLE,
    3: _core.STL_CODEC_FLETCHER32,
    32001: _core.STL_CODEC_BLOSC,
    32004: _core.STL_CODEC_LZ4_HDF5,
    32015: _core.STL_CODEC_ZSTD,
}
# NetCDF keeps a dataset, which has no values, for each dimension that has no variable.
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"

# A contiguous dataset is unpacked in chunks of about this size.
_UNPACKED_BYTES = 64 << 10


def is_hdf5(file: RawFile) -> bool:
    """The magic follows the user block, whose size is 0 or a power of two from 512 on."""
    offsets = [0, *(1 << bits for bits in range(9, 21))]
    return any(file.read(at, 8) == _MAGIC for at in offsets if at + 8 <= file.size)


class Hdf5(Hierarchy):
    library = "h5py"

    def __init__(self, path: bytes, remote: object) -> None:
        self._file = RawFile(path, remote)
        self.name = self._file.name
        self._h5py = require("h5py", f"the HDF5 file {quote(self.name)}", installed_as="h5py")

    def opened(self) -> Any:
        return self._h5py.File(self._file.for_library(), "r")

    def find(self, root: Any, key: str) -> Any:
        node = root.get(key or "/")
        return None if isinstance(node, self._h5py.Datatype) else node

    def walk(self, root: Any) -> Iterator[tuple[str, Any]]:
        keys: list[str] = []
        root.visit(keys.append)
        for key in keys:
            node = self.find(root, key)
            name = None if node is None else node.attrs.get("NAME")
            if node is not None and not (isinstance(name, bytes) and _BARE_DIMENSION in name):
                yield key, node

    def fill_value(self, node: Any) -> Any:
        is_set = node.id.get_create_plist().fill_value_defined()
        return node.fillvalue if is_set == self._h5py.h5d.FILL_VALUE_USER_DEFINED else None

    def describe(self, node: Any, key: str, request: Request, elements: Elements) -> _core.Array:
        h5py, settings = self._h5py, node.id.get_create_plist()
        if not _lies_as_in_numpy(h5py, node):
            raise RareEncodingError("a number type that NumPy lacks")
        if settings.get_layout() not in (h5py.h5d.CONTIGUOUS, h5py.h5d.CHUNKED) or node.external:
            raise RareEncodingError("a compact, virtual or external layout")
        # HDF5 lists wrong places for such chunks, in files of its newer format.
        if node.maxshape.count(None) == 1 and node.maxshape[0] is not None:
            raise RareEncodingError("one unlimited axis that is not the first")
        node.file.flush()  # in case this process is still writing it
        # An external link leads to another file.
        is_here = self._file.is_remote or os.fsencode(node.file.filename) == self._file.path
        path = self._file.path if is_here else os.fsencode(node.file.filename)
        options: dict[str, Any] = elements.options | {"paths": (path,), "remote": self._file.remote}
        if not node.chunks:
            return _describe_contiguous(node, elements.dtype, options)
        filters = _list_filters(node)
        for code, _, _, name in filters:
            if code not in _CODECS:
                raise RareEncodingError(f"the filter {code} ({quote(name[:40])})")
        sizes = {values[0] for code, _, values, _ in filters if code == _SHUFFLE and values}
        if len(sizes) > 1 or len(filters) > _core.STL_MAX_CODECS:
            raise RareEncodingError("too many filters")
        return _chunks.describe(
            elements.dtype,
            node.shape,
            chunk_shape=node.chunks,
            table=self._list_chunks(node, path),
            codecs=[_CODECS[code] for code, *_ in filters],
            shuffle_bytes=max(sizes, default=0),
            **options,
        )

    def _list_chunks(self, node: Any, path: bytes) -> NDArray[Any]:
        import numpy as np

        table = np.zeros(count_chunks(node.shape, node.chunks), _chunks.PLACE)
        found: list[tuple[int, ...]] = []

        def flush() -> None:
            entries = np.array(found, np.int64).reshape(-1, 3 + node.ndim)
            entries = entries[(entries[:, 3:] < node.shape).all(axis=1)]
            indices = tuple((entries[:, 3:] // node.chunks).T)
            for column, name in enumerate(("offset", "bytes", "skipped")):
                table[name][indices] = entries[:, column]
            found.clear()

        def note(chunk: Any) -> None:
            found.append((chunk.byte_offset, chunk.size, chunk.filter_mask, *chunk.chunk_offset))
            if len(found) == 1 << 16:
                flush()

        if not hasattr(node.id, "chunk_iter"):
            raise RareEncodingError(
                "chunks that h5py lists only from version 3.8, with HDF5 1.12.3"
            )
        node.id.chunk_iter(note)
        flush()
        if node.file.userblock_size and table["bytes"].any():
            table["offset"] += self._find_base(node, path)
        return table

    def _find_base(self, node: Any, path: bytes) -> int:
        """Some versions of HDF5 count a chunk's offset from the end of the user block."""
        chunk = node.id.get_chunk_info(0)
        _, data = node.id.read_direct_chunk(chunk.chunk_offset)
        file = RawFile(path, self._file.remote)
        return (
            0 if file.read(chunk.byte_offset, chunk.size) == data else int(node.file.userblock_size)
        )

    def make_reader(self, node: Any, key: str, request: Request) -> Callable[[Any], Any]:
        for code, *_ in _list_filters(node):
            self._load_filter(code, key)
        checks_presence = request.missing == "raise" and node.chunks

        # The file is opened for each chunk, so that nothing stays open or is shared with a fork.
        def read(box: Any) -> Any:
            with self.opened() as root:
                corner = tuple(part.start for part in box)
                if checks_presence and not _has_chunk(root[key], corner):
                    raise refuse_absent(self.label(key), box)
                return root[key][box]

        return read

    def _load_filter(self, code: int, key: str) -> None:
        if not self._h5py.h5z.filter_avail(code):
            with contextlib.suppress(ImportError):
                importlib.import_module("hdf5plugin")
        if not self._h5py.h5z.filter_avail(code):
            raise MissingPackageError(
                f"{self.label(key)} has the HDF5 filter {code}, which h5py lacks: most filters "
                "come with `pip install hdf5plugin`"
            )


def _has_chunk(node: Any, corner: tuple[int, ...]) -> bool:
    """It reads the chunk, since HDF5's calls that only describe one may pick another."""
    try:
        node.id.read_direct_chunk(corner)
    except RuntimeError:
        return False
    return True


def _list_filters(node: Any) -> list[tuple[int, int, tuple[int, ...], bytes]]:
    settings = node.id.get_create_plist()
    return [settings.get_filter(index) for index in range(settings.get_nfilters())]


def _lies_as_in_numpy(h5py: Any, node: Any) -> bool:
    stored = node.id.get_type()
    if stored == h5py.h5t.py_create(node.dtype, logical=True):
        return True
    # A single byte has no order, though HDF5 gives it one.
    is_byte = stored.get_class() == h5py.h5t.INTEGER and stored.get_size() == 1
    return bool(is_byte and stored.get_precision() == 8)


def _describe_contiguous(node: Any, dtype: Any, options: dict[str, Any]) -> _core.Array:
    """Such rows are read in place, unless they are unpacked or were never written."""
    import numpy as np

    offset = node.id.get_offset() if node.id.get_storage_size() else None
    if offset is not None and node.size and "unpacked" not in options:
        raw = Stored(
            *_dtypes.stored_as(dtype), b"raw", None, node.shape[1:], offset, node.shape[:1]
        )
        return _core.open_files(options["paths"], *raw, options["remote"], None)
    row_bytes = math.prod(node.shape[1:]) * dtype.itemsize
    starts = np.arange(0, len(node), max(_UNPACKED_BYTES // max(row_bytes, 1), 1))
    rows = np.diff(starts, append=len(node))
    table = np.zeros(len(rows), _chunks.PLACE)
    if offset is not None:
        table["offset"], table["bytes"] = offset + starts * row_bytes, rows * row_bytes
    return _chunks.describe(dtype, node.shape, chunk_rows=rows, table=table, **options)
