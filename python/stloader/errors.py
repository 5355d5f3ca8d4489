"""Every error derives from `Error` and from the built-in exception that fits."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any


class Error(Exception):
    """The base of every error that stloader raises."""


class InvalidValueError(Error, ValueError):
    """An argument, or a file's content, is wrong."""


class InvalidTypeError(InvalidValueError, TypeError):
    """An argument has the wrong type."""


class OutOfRangeError(Error, IndexError):
    """A row id or an index is out of range."""


class DeviceError(Error, RuntimeError):
    """The GPU is missing, or CUDA failed."""


class StateError(Error, RuntimeError):
    """The call cannot be made now, as after `close()` or in a forked child."""


class OutOfMemoryError(Error, MemoryError):
    """Host memory ran out, or would."""


class MissingPackageError(Error, ImportError):
    """A framework, or another package that the request needs, is not installed."""


class ExportError(Error, BufferError):
    """A DLPack consumer asked for something other than the batch's own memory."""


class FileError(Error, OSError):
    """I/O failed. Each one is also the subclass of OSError for its errno."""

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = super().__reduce__()[1]  # unlike `args`, these include the file's name
        return _file_error, arguments, self.__dict__


@functools.cache
def _file_error_class(builtin: type[OSError]) -> type[FileError]:
    """A class that derives from both FileError and `builtin`, such as FileNotFoundError."""
    if builtin is OSError:
        return FileError
    return type(builtin.__name__, (FileError, builtin), {"__module__": __name__})


def _file_error(*args: Any) -> FileError:
    """Makes a FileError from OSError's arguments. Stored pickles name this function."""
    builtin: type = type(OSError(*args))  # OSError chooses its subclass by the errno
    return _file_error_class(builtin)(*args)


@contextlib.contextmanager
def as_file_errors() -> Iterator[None]:
    """Turns the OSErrors of Python's own file calls into FileErrors."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise _file_error(error.errno, error.strerror, error.filename) from None


_CLASS_OF_KIND: dict[str, type[Error]] = {
    "value": InvalidValueError,
    "index": OutOfRangeError,
    "device": DeviceError,
    "memory": OutOfMemoryError,
    "state": StateError,
}


# The latest exceptions of functions that the C library called, by the message that it was given.
_raised: dict[bytes, BaseException] = {}
_MOST_RAISED = 256


def keep_raised(message: bytes, error: BaseException) -> None:
    """Has `from_library` give `error` for this message."""
    _raised[message] = error
    for old in list(_raised)[:-_MOST_RAISED]:
        _raised.pop(old, None)


def from_library(kind: str, errno: int, message: bytes) -> BaseException:
    """The exception for an `stl_error` of the C library. The extension calls this."""
    if (error := _raised.pop(message, None)) is not None:
        # Its traceback will soon hold the loader, so a later call gets a copy without one.
        with contextlib.suppress(Exception):
            _raised[message] = copy.copy(error)
        return error
    text = message.decode(errors="backslashreplace")
    return _file_error(errno, text) if kind == "io" else _CLASS_OF_KIND.get(kind, Error)(text)
