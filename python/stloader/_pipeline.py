"""A started C loader, and what becomes of it at a fork and at exit."""

from __future__ import annotations

import atexit
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from stloader import _core, _images
from stloader._fields import Fields
from stloader._frameworks import Framework
from stloader._interruptible import GRACE_SECONDS, call_interruptibly, call_with_deadline
from stloader._warn import Warner

_running: weakref.WeakSet[Pipeline] = weakref.WeakSet()
exiting = threading.Event()


def _close_all() -> None:
    """Ends the loaders' threads at exit, while CUDA and the frameworks are still there."""
    exiting.set()
    for pipeline in list(_running):
        pipeline.close(getattr(sys, "last_value", None))


def _replace_locks() -> None:
    """Runs in a forked child, where the thread that held a lock may be gone."""
    for pipeline in _running:
        pipeline.lock, pipeline._move_lock = threading.RLock(), threading.Lock()


os.register_at_fork(after_in_child=_replace_locks)


class Pipeline:
    """Starts a C loader, and holds what iterators need to turn its tensors into batches."""

    def __init__(
        self,
        handle: _core.Loader,
        framework: Framework,
        fields: Fields,
        with_index: bool,
        warner: Warner,
    ) -> None:
        self.handle = handle
        self.framework = framework
        self.fields = fields
        self.with_index = with_index
        self.warner = warner
        self.may_meet_bad_images = any(array._is_made_by(_images.decode) for array in fields.arrays)
        # Held while taking a batch or starting an epoch, so that no thread runs past an end.
        self.lock = threading.RLock()
        self._move_lock = threading.Lock()
        framework.bind(call_interruptibly(handle.start))
        _running.add(self)
        # Exit handlers run last to first, and this one must precede the framework's.
        atexit.unregister(_close_all)
        atexit.register(_close_all)

    def move(self, method: Callable[..., None], *args: Any) -> None:
        """Calls a method that moves the C loader. It may have to wait for reads under way."""

        def run() -> None:
            # The thread of a move that Ctrl-C has abandoned may get here after a later move.
            with self._move_lock:
                if not abandoned:
                    method(self.handle, *args)

        abandoned = False
        try:
            call_interruptibly(run)
        finally:
            abandoned = True

    def close(self, reason: BaseException | None = None) -> None:
        """Ends the threads. After Ctrl-C, it does not wait long for reads from a stalled disk."""
        seconds = GRACE_SECONDS if isinstance(reason, KeyboardInterrupt) else math.inf
        call_with_deadline(seconds, self.handle.close)
        self.framework.finish()
