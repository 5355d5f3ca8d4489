"""A folder of tables that is replaced as a whole: new files first, then the index to them."""

from __future__ import annotations

import io
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from stloader import _arguments, _open
from stloader._array import Array
from stloader._table import Table
from stloader.errors import InvalidValueError, as_file_errors

_INDEX, _VERSION = "index.pt", 1
_OWN_FILE = re.compile(r"[0-9a-f]{16}-(?:[0-9]+\.npy|index\.tmp)")


def _write_index(folder: Path, draft: Path, index: dict[str, Any]) -> None:
    # Given a file, some releases of PyTorch turn a failed write into an error with no cause.
    content = io.BytesIO()
    torch.save(index, content)
    with draft.open("wb") as file:
        file.write(content.getbuffer())
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / _INDEX)


def _flush(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def save(path: _open.Path, tables: Mapping[str, Table], rest: dict[str, Any]) -> None:
    folder, token = Path(os.fsdecode(_arguments.path("folder", path))), secrets.token_hex(8)
    files = {name: f"{token}-{number}.npy" for number, name in enumerate(tables)}
    draft = folder / f"{token}-index.tmp"
    with as_file_errors():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for name, table in tables.items():
                table.save(folder / files[name])
            _write_index(folder, draft, {"version": _VERSION, "files": files, **rest})
        except Exception:
            for file in folder.glob(f"{token}-*"):
                file.unlink()
            raise
        _flush(folder)
        for file in folder.iterdir():
            if _OWN_FILE.fullmatch(file.name) and not file.name.startswith(token):
                file.unlink()


def load(path: _open.Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """The tables, opened but not read, and the rest."""
    file = Path(os.fsdecode(_arguments.path("folder", path)), _INDEX)
    refusal = InvalidValueError(f"{str(file)!r} is no index that this release of stloader saves")
    with as_file_errors(), file.open("rb") as stream:
        try:
            index = torch.load(stream, map_location="cpu", weights_only=True)
        except Exception as error:
            raise refusal from error
    if not isinstance(index, dict) or index.get("version") != _VERSION:
        raise refusal
    return {name: _open.open([file.with_name(n)]) for name, n in index["files"].items()}, index
