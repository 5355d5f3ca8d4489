"""Zarr 2 and 3. zarr reads the metadata."""

from __future__ import annotations

import base64
import contextlib
import itertools
import math
import os
import re
import struct
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from stloader import _chunks, _core, _remote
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
from stloader.errors import InvalidValueError, MissingPackageError, as_file_errors

if TYPE_CHECKING:
    from numpy.typing import NDArray

_METADATA = (b"zarr.json", b".zarray", b".zgroup")
_ZARR_NAME = re.compile(rb"\.zarr(/|$)", re.IGNORECASE)
_CODECS = {
    "zlib": _core.STL_CODEC_ZLIB,
    "gzip": _core.STL_CODEC_GZIP,
    "zstd": _core.STL_CODEC_ZSTD,
    "blosc": _core.STL_CODEC_BLOSC,
    "lz4": _core.STL_CODEC_LZ4_BLOCK,
    "shuffle": _core.STL_CODEC_SHUFFLE,
    "fletcher32": _core.STL_CODEC_FLETCHER32,
    "crc32c": _core.STL_CODEC_CRC32C,
}
_ABSENT = (1 << 64) - 1  # in a shard's index


def is_zarr(path: bytes) -> bool:
    """An address is known only by its name."""
    if _remote.is_address(path):
        return bool(_ZARR_NAME.search(path.partition(b"?")[0]))
    has_metadata = any(os.path.exists(os.path.join(path, name)) for name in _METADATA)
    return has_metadata or (os.path.isdir(path) and bool(_ZARR_NAME.search(path)))


class _Codec(NamedTuple):
    name: str
    settings: dict[str, Any]


class Zarr(Hierarchy):
    library = "zarr"

    def __init__(self, path: bytes, remote: object) -> None:
        if _remote.may_hold_secret(path):
            raise InvalidValueError(
                "a Zarr array is many files, so its address can have no query or password: use "
                "s3:// with `storage_options`"
            )
        self.name = path.rstrip(b"/") or path
        self._zarr = require("zarr", f"the Zarr folder {quote(self.name)}", installed_as="zarr")
        if not hasattr(self._zarr, "abc"):
            raise MissingPackageError(
                f"{quote(self.name)} needs version 3 of zarr, which also reads the older format: "
                "pip install --upgrade zarr"
            )
        if _remote.is_address(path):
            self._path, self._remote = self.name, remote
            self._store = self._zarr.storage.MemoryStore(
                _Fetched(self.name, remote), read_only=True
            )
            return
        self._path, self._remote = os.path.abspath(os.path.expanduser(path)), None
        with as_file_errors():
            os.stat(self._path + b"/")
        self._store = self._zarr.storage.LocalStore(os.fsdecode(self._path), read_only=True)

    def opened(self) -> contextlib.nullcontext[Any]:
        return contextlib.nullcontext(self._store)

    def find(self, root: Any, key: str) -> Any:
        try:
            return self._zarr.open(root, path=key.strip("/"), mode="r")
        except self._zarr.errors.NodeNotFoundError:
            return None

    def walk(self, root: Any) -> Iterator[tuple[str, Any]]:
        top = self.find(root, "")
        if isinstance(top, self._zarr.Array):
            raise InvalidValueError(f"{quote(self.name)} is one array, and has no keys")
        yield from sorted(top.members(max_depth=None)) if top is not None else ()

    def packing_attributes(self, node: Any) -> dict[str, Any]:
        """xarray keeps _FillValue as Zarr 2's own fill value, and a float in Zarr 3 as base64."""
        attributes = super().packing_attributes(node)
        if node.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in node.attrs:
            attributes.setdefault("_FillValue", node.fill_value)
        if isinstance(text := attributes.get("_FillValue"), str):
            with contextlib.suppress(ValueError, struct.error):
                (attributes["_FillValue"],) = struct.unpack("<d", base64.b64decode(text))
        return attributes

    def _folder_of(self, node: Any) -> bytes:
        return b"/".join(filter(None, [self._path, os.fsencode(node.path)])) + b"/"

    def describe(self, node: Any, key: str, request: Request, elements: Elements) -> _core.Array:
        import numpy as np

        metadata = node.metadata.to_dict()
        prefix, separator = _chunk_names(metadata)
        prefix = self._folder_of(node) + prefix
        codecs = _list_codecs(metadata, node.ndim)
        options: dict[str, Any] = elements.options | {"remote": self._remote}
        if [codec.name for codec in codecs] == ["sharding_indexed"]:
            sharding = codecs[0].settings
            codecs = _named_codecs(sharding["codecs"])
            shards = _Shards(node, prefix, separator, sharding, self._remote)
            options["paths"], options["table"] = shards.list_chunks(request)
        else:
            witness = self._folder_of(node) + _METADATA[node.metadata.zarr_format == 2]
            options |= {"prefix": prefix, "separator": separator, "paths": (witness,)}
        byte_order = _translate(codecs, node.ndim, options)
        dtype = elements.dtype.newbyteorder(byte_order) if byte_order else elements.dtype
        if "fill" in options:
            options["fill"] = np.frombuffer(options["fill"], elements.dtype).astype(dtype).tobytes()
        return _chunks.describe(dtype, node.shape, chunk_shape=node.chunks, **options)

    def make_reader(self, node: Any, key: str, request: Request) -> Callable[[Any], Any]:
        if request.missing == "raise" and node.shards:
            raise InvalidValueError(
                f'missing="raise" cannot work for {self.label(key)}, because zarr decodes its '
                "shards and does not say which chunks they lack"
            )
        folder = self._folder_of(node)

        def read(box: Any) -> Any:
            if request.missing == "raise":
                indices = tuple(
                    part.start // step for part, step in zip(box, node.chunks, strict=True)
                )
                name = node.metadata.encode_chunk_key(indices)
                if _open_if_present(folder + name.encode(), self._remote) is None:
                    raise refuse_absent(self.label(key), box)
            if self._remote is None:
                with as_file_errors():  # a folder that is gone must give no fill values
                    os.stat(folder)
            return node[box]

        return read


def _open_if_present(path: bytes, remote: object) -> RawFile | None:
    try:
        return RawFile(path, remote)
    except FileNotFoundError:
        if os.path.islink(path):
            raise
        return None


class _Fetched(dict[str, Any]):
    """A remote folder, as the dict of a MemoryStore. It lists no files."""

    def __init__(self, address: bytes, remote: object) -> None:
        self._address, self._remote = address, remote

    def __missing__(self, key: str) -> Any:
        file = _open_if_present(self._address + b"/" + key.encode(), self._remote)
        if file is None:
            raise KeyError(key)
        buffers = require("zarr.core.buffer.cpu", "a remote Zarr folder")
        return buffers.Buffer.from_bytes(bytes(file.read(0, file.size)))


def _chunk_names(metadata: dict[str, Any]) -> tuple[bytes, bytes]:
    """What comes before the indices in the name of a chunk's file, and what lies between them."""
    if metadata["zarr_format"] == 2:
        return b"", (metadata.get("dimension_separator") or ".").encode()
    encoding = metadata["chunk_key_encoding"]
    if encoding["name"] not in ("default", "v2") or metadata.get("storage_transformers"):
        raise RareEncodingError("its own way to name chunks")
    separator = encoding["configuration"]["separator"].encode()
    return b"c" + separator if encoding["name"] == "default" else b"", separator


def _named_codecs(entries: Any) -> list[_Codec]:
    return [
        _Codec(entry["name"].removeprefix("numcodecs."), entry.get("configuration", {}))
        for entry in entries
    ]


def _list_codecs(metadata: dict[str, Any], rank: int) -> list[_Codec]:
    """The codecs of either version, in the writer's order."""
    if metadata["zarr_format"] == 3:
        return _named_codecs(metadata["codecs"])
    entries = [*(metadata["filters"] or ()), *filter(None, [metadata["compressor"]])]
    transposed = [_Codec("transpose", {"order": range(rank)[::-1]})] * (metadata["order"] == "F")
    return transposed + [_Codec(entry["id"], entry) for entry in entries]


def _translate(codecs: list[_Codec], rank: int, options: dict[str, Any]) -> str | None:
    """Adds the codecs to the options of `_chunks.describe`. Returns the byte order, if stated."""
    axes, byte_order = list(range(rank)), None
    numbers: list[int] = []
    for name, settings in codecs:
        if name == "transpose":
            axes = [axes[axis] for axis in settings["order"]]
        elif name == "bytes":
            byte_order = {"little": "<", "big": ">"}.get(settings.get("endian", ""))
        elif (
            name not in _CODECS
            or settings.get("location", "end") != "end"
            or (name == "shuffle" and "shuffle_bytes" in options)
            or len(numbers) == _core.STL_MAX_CODECS
        ):
            raise RareEncodingError(f"the codec {quote(name)}")
        else:
            numbers.append(_CODECS[name])
            if name == "shuffle":
                options["shuffle_bytes"] = max(settings.get("elementsize", 4), 1)
    options |= {"chunk_axes": axes, "codecs": numbers}
    return byte_order


class _Shards:
    """The files of a sharded array. Each has an index, with an offset and a size for each chunk."""

    def __init__(
        self, node: Any, prefix: bytes, separator: bytes, sharding: dict[str, Any], remote: object
    ) -> None:
        self._node, self._prefix, self._separator, self._remote = node, prefix, separator, remote
        self._per_shard = count_chunks(node.shards, node.chunks)
        self._is_at_start = sharding.get("index_location") == "start"
        first, *rest = _named_codecs(sharding["index_codecs"])
        if first.name != "bytes" or [codec.name for codec in rest] not in ([], ["crc32c"]):
            raise RareEncodingError("shards with an encoded index")
        self._index_dtype = ">u8" if first.settings.get("endian") == "big" else "<u8"
        self._has_checksum = bool(rest)

    def _read_index(self, shard: tuple[int, ...]) -> tuple[bytes, NDArray[Any]] | None:
        import numpy as np

        path = self._prefix + self._separator.join(b"%d" % index for index in shard)
        file = _open_if_present(path, self._remote)
        if file is None:
            return None
        size = 16 * math.prod(self._per_shard) + 4 * self._has_checksum
        data = file.read(0 if self._is_at_start else max(file.size - size, 0), size)
        if self._has_checksum:
            checksum = require("numcodecs", "Zarr shards").CRC32C(location="end")
            if bytes(checksum.encode(data[:-4])) != data:
                raise InvalidValueError(
                    f"the shard {quote(file.name)} is cut short or damaged: the checksum of its "
                    "index does not match"
                )
        index = np.frombuffer(data, self._index_dtype, 2 * math.prod(self._per_shard))
        index = index.reshape(*self._per_shard, 2)
        if not index[..., 1].all():
            raise InvalidValueError(
                f"the shard {quote(file.name)} is damaged: a chunk has no bytes"
            )
        return path, index

    def list_chunks(self, request: Request) -> tuple[tuple[bytes, ...], NDArray[Any]]:
        """The paths of the shards that exist, and the table of the whole array's chunks."""
        import numpy as np

        node = self._node
        table = np.zeros(count_chunks(node.shape, node.chunks), _chunks.PLACE)
        shards = list(itertools.product(*map(range, count_chunks(node.shape, node.shards))))
        paths: list[bytes] = []
        for shard, found in zip(shards, request.threads.map(self._read_index, shards), strict=True):
            if found is None:
                continue
            box = zip(shard, self._per_shard, strict=True)
            places = table[tuple(slice(at * count, (at + 1) * count) for at, count in box)]
            index = found[1][tuple(map(slice, places.shape))]
            places["offset"], places["file"] = index[..., 0], len(paths)
            places["bytes"] = np.where((index == _ABSENT).all(axis=-1), 0, index[..., 1])
            paths.append(found[0])
        return tuple(paths), table
