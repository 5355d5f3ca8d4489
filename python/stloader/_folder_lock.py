"""A lock on a checkpoint's folder, so that processes take turns at saving to it."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

# NFS locks a file for all hosts, but a folder only for one.
_LOCK_FILE = ".stloader-lock"
_NO_LOCKS_HERE = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


def _is_still_at(descriptor: int, path: Path) -> bool:
    """Whether `path` names the open file. An earlier holder of the lock may have deleted it."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _flock(descriptor: int, mode: int) -> None:
    """Waits for the lock. Does nothing on a file system that has no locks."""
    try:
        fcntl.flock(descriptor, mode)
    except OSError as error:
        if error.errno not in _NO_LOCKS_HERE:
            raise


def _open_for_lock(path: Path) -> int:
    """Creates the file if need be. Opens another user's, or one in a read-only folder, to read."""
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as refusal:
        try:
            return os.open(path, os.O_RDONLY)
        except OSError:
            raise refusal from None


@contextlib.contextmanager
def _locked(path: Path, mode: int) -> Iterator[None]:
    """Holds an flock on the file at `path`. The last process to let go deletes the file."""
    while True:
        descriptor = _open_for_lock(path)
        try:
            _flock(descriptor, mode)
            if _is_still_at(descriptor, path):
                yield
                return
        finally:
            with contextlib.suppress(OSError):
                _flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_still_at(descriptor, path):
                    path.unlink()
                # A child that was forked meanwhile would otherwise keep the lock.
                _flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def for_saving(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Waits until no other process saves to the folder or loads from it."""
    return _locked(folder / _LOCK_FILE, fcntl.LOCK_EX)


@contextlib.contextmanager
def for_loading(folder: Path) -> Iterator[None]:
    """Keeps savers from deleting the files. A read-only folder is read without the lock."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(_locked(folder / _LOCK_FILE, fcntl.LOCK_SH))
        yield
