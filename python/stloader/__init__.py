"""Rows from disk to the GPU, ready before they are asked for.

Importing this package starts no CUDA and imports no framework.
"""

import importlib as _importlib

from stloader import _core
from stloader._array import Array
from stloader._dlpack import DLPackTensor
from stloader._loader import Loader, prefetch
from stloader._open import open  # noqa: A004
from stloader._streams import record_stream
from stloader._table import Table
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
    "Table",
    "open",
    "prefetch",
    "record_stream",
]


def __getattr__(name: str) -> object:
    if name == "torch":  # on first use, since it imports PyTorch
        return _importlib.import_module("stloader.torch")
    raise AttributeError(f"module 'stloader' has no attribute {name!r}")
