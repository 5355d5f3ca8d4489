"""Warnings about calls that are allowed, but seldom do what was meant."""

from __future__ import annotations

import inspect
import itertools
import warnings
from collections.abc import Callable


def warn(message: str) -> None:
    """Issues a RuntimeWarning that points at the line that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def library_warnings(warning_at: Callable[[int], str | None]) -> list[str]:
    """The warnings that the C library keeps for an array or loader, given its `warning` method."""
    texts = map(warning_at, itertools.count())
    return [str(text) for text in itertools.takewhile(bool, texts)]


class Warner:
    """Issues each of one loader's warnings once, also if its C loader is remade or copied."""

    def __init__(self, muted: bool = False) -> None:
        self._muted = muted
        self._issued: set[str] = set()

    def warn(self, message: str) -> None:
        if not self._muted and message not in self._issued:
            self._issued.add(message)
            warn(message)

    def pass_on(self, warning_at: Callable[[int], str | None]) -> None:
        """Issues the new warnings of a C loader, given its `warning` method."""
        for message in library_warnings(warning_at):
            self.warn(message)
