"""Rows from disk to the GPU, ready before they are asked for.

Importing this package starts no CUDA and imports no framework.
"""

import importlib as _importlib

from stloader import _core
from stloader._array import Array
from stloader._choosing import Mixture, concatenate, mix, random_split
from stloader._chunks import from_chunks
from stloader._dlpack import DLPackTensor
from stloader._files import ImageFolder, files, image_folder
from stloader._length_batches import length_batches
from stloader._loader import Loader
from stloader._open import open, open_all  # noqa: A004
from stloader._prefetch import prefetch
from stloader._ragged import Ragged, ragged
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
    "ImageFolder",
    "InvalidTypeError",
    "InvalidValueError",
    "Loader",
    "MissingPackageError",
    "Mixture",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Ragged",
    "StateError",
    "Table",
    "concatenate",
    "files",
    "from_chunks",
    "image_folder",
    "length_batches",
    "mix",
    "open",
    "open_all",
    "prefetch",
    "ragged",
    "random_split",
    "record_stream",
]


def __getattr__(name: str) -> object:
    if name in ("torch", "transformers"):  # on first use, since each imports its framework
        return _importlib.import_module(f"stloader.{name}")
    raise AttributeError(f"module 'stloader' has no attribute {name!r}")
