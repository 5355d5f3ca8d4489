"""The options of `stloader.open`, in the form that the C library takes."""

from __future__ import annotations

from typing import Any, NamedTuple

from stloader import _arguments


class Stored(NamedTuple):
    """In the order of `_core.open_files`. Pickles hold these, so new ones go at the end."""

    dtype: str | None = None
    descr: bytes | None = None
    format: bytes | None = None
    key: Any = None  # bytes; for Parquet also a tuple of them
    row_shape: tuple[int, ...] | None = None
    offset: int | None = None
    rows: tuple[int, ...] | None = None
    dtype_only_if_raw: bool = False
    fill: bytes | None = None
    fill_dtype: str | None = None


def fill_option(fill: Any) -> tuple[bytes | None, str | None]:
    """The members `fill` and `fill_dtype`."""
    return (None, None) if fill is None else _arguments.number_bytes("fill", fill)
