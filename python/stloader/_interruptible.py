"""Ways to call a function so that Ctrl-C is raised promptly, and loses nothing.

Python runs signal handlers only on the main thread, between bytecodes. So a C call that waits for
a stalled disk would ignore Ctrl-C, and Python code can be interrupted at any line.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` adds microseconds to each call
import _thread
import inspect
import itertools
import math
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

# A signal may be delivered to another thread, which does not wake the main one.
_SLICE_SECONDS = 0.1
# How long Ctrl-C waits for work that is better finished.
GRACE_SECONDS = 0.5


def call_interruptibly(function: Callable[..., Result], *args: Any) -> Result:
    """Returns `function(*args)`, or raises what a signal handler raises in the meantime.

    An interrupted call runs on in the background, and its result is dropped. The function must
    release the GIL while it blocks. It runs on another thread, so it sees no thread-local state
    such as the current GPU, and its warnings would not point at the user's line.
    """
    (result,) = call_with_deadline(math.inf, function, *args)
    return result


def call_with_deadline(seconds: float, function: Callable[..., Result], *args: Any) -> list[Result]:
    """Like `call_interruptibly`, but returns `[result]`, or `[]` once `seconds` have passed."""
    if threading.current_thread() is not threading.main_thread():
        return [function(*args)]  # no signal handler runs here
    results: list[Result] = []
    errors: list[BaseException] = []
    running = threading.Lock()
    running.acquire()

    def run() -> None:
        try:
            results.append(function(*args))
        except BaseException as error:
            errors.append(error)
        running.release()

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # Python 3.12 and later start no thread while they exit
        run()
    deadline = time.monotonic() + seconds
    while not running.acquire(timeout=_SLICE_SECONDS):
        if time.monotonic() > deadline:
            return []
    if errors:
        raise errors.pop()
    return results


def append_result(results: list[Any], function: Callable[..., Any], *args: Any) -> None:
    """Does `results.append(function(*args))` for a C function, with no signal handler in between.

    So a caller that was interrupted can tell from `results` whether the call was made.
    """
    results.extend(itertools.starmap(function, (args,)))


class _DelayedHandler:
    """Stands in for the SIGINT handler, and holds signals back for up to GRACE_SECONDS."""

    is_holding = False
    _is_overdue = False

    def __init__(self, original: Callable[..., Any]) -> None:
        self._original = original

    def __call__(self, *_args: Any) -> None:
        was_holding, self.is_holding = self.is_holding, True
        if self._is_overdue:
            self.deliver()
        elif not was_holding:
            # The `threading` module takes locks, which a signal handler must not do.
            _thread.start_new_thread(self._signal_again, (threading.get_ident(),))

    def _signal_again(self, main_thread: int) -> None:
        time.sleep(GRACE_SECONDS)
        self._is_overdue = True
        if self.is_holding:
            signal.pthread_kill(main_thread, signal.SIGINT)

    def deliver(self) -> None:
        self.is_holding = False
        self._original(signal.SIGINT, inspect.currentframe())


def call_delaying_ctrl_c(function: Callable[..., Result], *args: Any) -> Result:
    """Returns `function(*args)`. Ctrl-C waits until the call returns, but at most half a second.

    This is for the user's code that cannot be run again: a KeyboardInterrupt inside a generator
    ends it for good. The function should store its result, since a delayed interrupt drops it.
    """
    original = _signal.getsignal(signal.SIGINT)
    if not callable(original) or threading.current_thread() is not threading.main_thread():
        return function(*args)
    handler = _DelayedHandler(original)
    try:
        _signal.signal(signal.SIGINT, handler)
        return function(*args)
    finally:
        if _signal.getsignal(signal.SIGINT) is handler:  # the function may have set its own
            _signal.signal(signal.SIGINT, original)
        if handler.is_holding:
            handler.deliver()
