"""A folder of tables that is replaced as a whole: new files first, then the index to them."""

from __future__ import annotations

import errno
import io
import os
import pickle
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import torch

from stloader import _arguments, _open
from stloader._array import Array
from stloader._table import Table
from stloader.errors import InvalidValueError, as_file_errors

_INDEX, _VERSION = "index.pt", 1
_OWN_FILE = re.compile(r"[0-9a-f]{16}-(?:[0-9]+\.npy|index\.tmp)")


def _plain(value: Any) -> Any:
    """With Python's numbers for NumPy's, as a scheduler may set them."""
    import numpy as np

    if isinstance(value, (np.generic, np.ndarray)) and not value.ndim:
        return value.item()
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    return type(value)(map(_plain, value)) if type(value) in (list, tuple) else value


def _read_index(stream: IO[bytes]) -> Any:
    return torch.load(stream, map_location="cpu", weights_only=True)


def _index_bytes(index: dict[str, Any]) -> bytes:
    # Given a file, some releases of PyTorch turn a failed write into an error with no cause.
    content = io.BytesIO()
    try:
        torch.save(_plain(index), content)
        content.seek(0)
        _read_index(content)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise InvalidValueError(
            "the optimizer's settings hold an object that torch.load refuses with weights_only, "
            "so nothing was saved: keep to numbers, text and tensors"
        ) from error
    return content.getvalue()


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _flush(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # not every file system can flush a folder
            raise
    finally:
        os.close(descriptor)


def save(path: _open.Path, tables: Mapping[str, Table], rest: dict[str, Any]) -> None:
    folder, token = Path(os.fsdecode(_arguments.path("folder", path))), secrets.token_hex(8)
    files = {name: f"{token}-{number}.npy" for number, name in enumerate(tables)}
    index = _index_bytes({"version": _VERSION, "files": files, **rest})
    draft = folder / f"{token}-index.tmp"
    with as_file_errors():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for name, table in tables.items():
                table.save(folder / files[name])
            _write(draft, index)
        except Exception:
            for file in folder.glob(f"{token}-*"):
                file.unlink()
            raise
        # Outside the clean-up: a signal's handler may raise when the index already names the files.
        draft.replace(folder / _INDEX)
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
            index = _read_index(stream)
        except Exception as error:
            raise refusal from error
    if not isinstance(index, dict) or index.get("version") != _VERSION:
        raise refusal
    return {name: _open.open([file.with_name(n)]) for name, n in index["files"].items()}, index
