"""Warnings about calls that are allowed, but seldom do what was meant."""

from __future__ import annotations

import inspect
import warnings


def warn(message: str) -> None:
    """Issues a RuntimeWarning that points at the line that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
