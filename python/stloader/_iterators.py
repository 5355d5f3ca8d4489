"""A running loader, and the iterators over its epochs."""

from __future__ import annotations

import atexit
import collections
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stloader import _core
from stloader._fields import Fields
from stloader._frameworks import Framework, Tensors
from stloader._ids import host_ids
from stloader._warn import warn
from stloader.errors import StateError

_running: weakref.WeakSet[Pipeline] = weakref.WeakSet()
_exiting = threading.Event()


def _close_all() -> None:
    """Ends the loaders' threads while CUDA and the frameworks are still there."""
    _exiting.set()
    for pipeline in list(_running):
        pipeline.close()


def _unlock_all() -> None:
    """In a forked child, where the thread that held a lock may be gone."""
    for pipeline in _running:
        pipeline.lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_all)


class Pipeline:
    """A started C loader, and the way from its tensors to the caller's batches."""

    def __init__(
        self, handle: _core.Loader, framework: Framework, fields: Fields, with_index: bool
    ) -> None:
        self.handle = handle
        self.framework = framework
        self.fields = fields
        self.with_index = with_index
        # Held while taking a batch or starting an epoch, so that no thread runs past an end.
        self.lock = threading.RLock()
        framework.bind(handle.start())
        _running.add(self)
        # Exit handlers run last to first, and this one must precede the framework's.
        atexit.unregister(_close_all)
        atexit.register(_close_all)

    def batch_of(self, tensors: Tensors) -> Any:
        converted = self.framework.convert(tensors)
        if self.with_index:
            ids = converted.pop()
            return self.fields.arrange(converted), ids
        return self.fields.arrange(converted)

    def close(self) -> None:
        self.handle.close()
        self.framework.finish()


class Epoch(Iterator[Any]):
    """The batches up to the C loader's next end. It stays usable after a KeyboardInterrupt."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.has_yielded = False
        self.ended = False
        self.superseded = False  # ended by a later iterator, and its reader has not been told

    def __next__(self) -> Any:
        try:
            with self._pipeline.lock:
                return self._take()
        except StateError:
            if _exiting.is_set() and threading.current_thread().daemon:
                raise SystemExit from None  # ends the thread without a word
            raise

    def _take(self) -> Any:
        tensors = self._wait()
        if not tensors:
            raise StopIteration
        return self._pipeline.batch_of(tensors)

    def _wait(self) -> Tensors:
        """The next batch's tensors, or none at the end."""
        pipeline = self._pipeline
        while not self.ended:  # signal handlers run between the waits
            tensors = pipeline.handle.next(*pipeline.framework.current_stream())
            if tensors:
                self.has_yielded = True
                return tensors
            if tensors is not None:
                self.ended = True
        if self.superseded:
            self.superseded = False
            warn(
                "this epoch ends early, because iter() was called on its loader again: make a "
                "second Loader for a nested loop"
            )
        return ()


class SampledEpoch(Epoch):
    """Batches whose ids come from the caller's items, pulled a few ahead on the caller's thread."""

    def __init__(
        self,
        pipeline: Pipeline,
        items: Iterable[Any],
        ids_of: Callable[[Any], Any] | None,
        ahead: int,
    ) -> None:
        """With `ids_of` it yields `(item, batch)`; without, each item is the ids themselves."""
        super().__init__(pipeline)
        self._items: Iterator[Any] | None = iter(items)  # None once the end is submitted
        self._ids_of = ids_of
        self._ahead = ahead
        self._submitted: collections.deque[Any] = collections.deque()
        self._failure: Exception | None = None  # raised after the batches before it

    def _take(self) -> Any:
        while self._items is not None and not self.ended and len(self._submitted) <= self._ahead:
            if not self._submit_one(self._items):
                self._items = None
                self._pipeline.handle.submit_end()
        if tensors := self._wait():
            item = self._submitted.popleft()
            batch = self._pipeline.batch_of(tensors)
            return batch if self._ids_of is None else (item, batch)
        if self._submitted or self._failure is None:  # ended by a later iterator, or in order
            raise StopIteration
        try:
            raise self._failure
        finally:
            self._failure = None

    def _submit_one(self, items: Iterator[Any]) -> bool:
        try:
            for item in items:
                ids = host_ids(item if self._ids_of is None else self._ids_of(item))
                dtype = "int32" if ids.itemsize == 4 else "int64"
                self._pipeline.handle.submit((ids.ctypes.data, ids.size, dtype, False))
                self._submitted.append(None if self._ids_of is None else item)
                return True
        except StopIteration as error:  # from `ids_of`, where it would pass for the end
            self._failure = RuntimeError("the ids function raised StopIteration")
            self._failure.__cause__ = error
        except Exception as error:
            self._failure = error
        return False
