"""Local and remote files as h5py, zarr and pyarrow read them, and their names in messages."""

from __future__ import annotations

import ctypes
import functools
import io
import json
import os
from typing import Any

from stloader import _core, _remote

# Metadata is read in many small pieces, each of which would be a request to a server.
_BLOCK_BYTES = 64 << 10
_KEPT_BLOCKS = 32


def quote(text: str | bytes) -> str:
    """A path or a key, as the C library writes it in a message."""
    quoted = json.dumps(os.fsdecode(text), ensure_ascii=False)
    return quoted.encode(errors="backslashreplace").decode()


class RawFile:
    """One version of a file. It keeps no descriptor open, and any thread may read it."""

    def __init__(self, path: bytes, remote: object) -> None:
        self._handle, self.size, self.name = _core.open_raw_file(path, remote)
        self.is_remote = _remote.is_address(path)
        self.path = path if self.is_remote else os.path.abspath(os.path.expanduser(path))
        self.remote = remote if self.is_remote else None
        read_block = functools.partial(_read_block, self._handle, self.size)
        self._read_block = functools.lru_cache(_KEPT_BLOCKS)(read_block)

    def read(self, offset: int, count: int) -> bytearray:
        """Exactly `count` bytes."""
        block, within = divmod(offset, _BLOCK_BYTES)
        if self.is_remote and within + count <= _BLOCK_BYTES and offset + count <= self.size:
            return self._read_block(block)[within : within + count]
        return _read(self._handle, offset, count)

    def for_library(self) -> Any:
        """A path or a new file object. Refuses a local file that has been replaced."""
        if self.is_remote:
            return _Stream(self)
        self.read(0, 0)
        return self.path


def _read(handle: object, offset: int, count: int) -> bytearray:
    data = bytearray(count)
    address = ctypes.addressof(ctypes.c_char.from_buffer(data)) if count else 0
    _core.read_raw_file(handle, offset, address, count)
    return data


def _read_block(handle: object, size: int, block: int) -> bytearray:
    return _read(handle, block * _BLOCK_BYTES, min(_BLOCK_BYTES, size - block * _BLOCK_BYTES))


class _Stream(io.RawIOBase):
    def __init__(self, file: RawFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), max(self._file.size - self._position, 0))
        if count:
            memoryview(buffer).cast("B")[:count] = self._file.read(self._position, count)
        self._position += count
        return count
