"""Rows from disk to the GPU, ready before they are asked for.

Importing this package starts no CUDA and imports no framework.
"""

from stloader import _core
from stloader._array import Array
from stloader._dlpack import DLPackTensor
from stloader._loader import Loader, prefetch
from stloader._open import open  # noqa: A004
from stloader._streams import record_stream
from stloader.errors import (
    DeviceError,
    Error,
    ExportError,
    FileError,
    InvalidTypeError,
    InvalidValueError,
    MissingPackageError,
    OutOfMemoryError,
    OutOfRangeError,
    StateError,
)

__version__ = _core.version()

__all__ = [
    "Array",
    "DLPackTensor",
    "DeviceError",
    "Error",
    "ExportError",
    "FileError",
    "InvalidTypeError",
    "InvalidValueError",
    "Loader",
    "MissingPackageError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "StateError",
    "open",
    "prefetch",
    "record_stream",
]
