"""A folder of tables that is replaced as a whole: new files first, then the index to them."""

from __future__ import annotations

import contextlib
import errno
import io
import itertools
import math
import os
import pickle
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import torch

from stloader import _arguments, _folder_lock, _open, _sources
from stloader._array import Array
from stloader._loader import Loader
from stloader._table import Table
from stloader._table_shards import Shards
from stloader.errors import InvalidValueError, as_file_errors

_INDEX = "index.pt"
# The index's versions. Its "files" name a file for each table, or a list with one for each rank.
_ONE_RANK, _SEVERAL_RANKS = 1, 2
_OWN_FILE = re.compile(r"[0-9a-f]{16}-(?:[0-9]+\.npy|index\.tmp)")


def _with_python_numbers(value: Any) -> Any:
    """Replaces NumPy's scalars, which a scheduler may set and torch.load refuses, by Python's."""
    import numpy as np

    if isinstance(value, (np.generic, np.ndarray)) and not value.ndim:
        return value.item()
    if type(value) is dict:
        return {key: _with_python_numbers(item) for key, item in value.items()}
    return type(value)(map(_with_python_numbers, value)) if type(value) in (list, tuple) else value


def _read_index(stream: IO[bytes]) -> Any:
    return torch.load(stream, map_location="cpu", weights_only=True)


def _index_bytes(index: dict[str, Any]) -> bytes:
    """Serialises an index, and refuses one that would not load again."""
    # In memory, since some releases of PyTorch report a failed write to a file without its cause.
    content = io.BytesIO()
    try:
        torch.save(_with_python_numbers(index), content)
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
    """Makes the folder's entries, such as a rename, survive a power failure."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # not every file system can flush a folder
            raise
    finally:
        os.close(descriptor)


def _read_folder_index(folder: Path) -> dict[str, Any]:
    file = folder / _INDEX
    refusal = InvalidValueError(f"{str(file)!r} is no index that this release of stloader saves")
    with as_file_errors(), file.open("rb") as stream:
        try:
            index = _read_index(stream)
        except Exception as error:
            raise refusal from error
    if not isinstance(index, dict) or index.get("version") not in (_ONE_RANK, _SEVERAL_RANKS):
        raise refusal
    return index


def _files_of(index: Mapping[str, Any]) -> dict[str, list[str]]:
    """The files of each table, one for each rank that saved it."""
    is_one = index["version"] == _ONE_RANK
    return {name: [files] if is_one else files for name, files in index["files"].items()}


def _delete_unused_files(folder: Path) -> None:
    """Deletes the files of saves that were replaced or killed: all ours that the index lacks."""
    try:
        used = set(itertools.chain(*_files_of(_read_folder_index(folder)).values()))
    except FileNotFoundError:
        used = set()
    except (InvalidValueError, OSError):  # the files may be a checkpoint that we cannot read
        return
    for file in folder.iterdir():
        if _OWN_FILE.fullmatch(file.name) and file.name not in used:
            file.unlink(missing_ok=True)


def _write_files(
    folder: Path, token: str, tables: Mapping[str, Table], rest: dict[str, Any], shards: Shards
) -> None:
    """Each rank writes its rows of each table. Once all have, rank 0 drafts the index."""
    files = {
        name: [f"{token}-{number * shards.count + rank}.npy" for rank in range(shards.count)]
        for number, name in enumerate(tables)
    }
    with shards.failing_together():
        if shards.count == 1:
            listing = {"version": _ONE_RANK, "files": {name: own for name, (own,) in files.items()}}
        else:
            listing = {"version": _SEVERAL_RANKS, "files": files}
        index = _index_bytes(listing | rest)
        for name, table in tables.items():
            table.save(folder / files[name][shards.rank])
    with shards.failing_together(), as_file_errors():
        if shards.rank == 0:
            _write(folder / f"{token}-index.tmp", index)
            # A rank may see another folder. And without locks, another saver may delete files.
            for file in itertools.chain(*files.values()):
                (folder / file).stat()


def save(
    path: _sources.Path, tables: Mapping[str, Table], rest: dict[str, Any], shards: Shards
) -> None:
    """Replaces the folder's checkpoint. `rest` goes into the index.

    Only rank 0 locks, deletes and replaces the index, and it replaces the index only after every
    rank has said that its files are on disk. So a rank may be killed at any moment.
    """
    folder, leads = Path(os.fsdecode(_arguments.path("folder", path))), shards.rank == 0
    with as_file_errors(), contextlib.ExitStack() as lock:
        with shards.failing_together():
            if leads:
                folder.mkdir(parents=True, exist_ok=True)
                lock.enter_context(_folder_lock.for_saving(folder))
                _delete_unused_files(folder)
        token = shards.gather_objects(secrets.token_hex(8))[0]
        try:
            _write_files(folder, token, tables, rest, shards)
        except Exception:
            for file in folder.glob(f"{token}-*") if leads else ():
                file.unlink(missing_ok=True)
            raise
        # Outside the clean-up: a signal's handler may raise when the index already names the files.
        with shards.failing_together():
            if leads:
                (folder / f"{token}-index.tmp").replace(folder / _INDEX)
                _flush(folder)
                _delete_unused_files(folder)


class SavedTable:
    """A table as n ranks saved it: `parts[r]` is an Array or tensor of the rows r, r + n, ..."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self._parts = parts
        rows = sum(len(part) for part in parts)
        self.shape = (rows, *parts[0].shape[1:])
        for rank, part in enumerate(parts):
            if tuple(part.shape) != (len(range(rank, rows, len(parts))), *self.shape[1:]):
                shapes = [tuple(part.shape) for part in parts]
                raise InvalidValueError(
                    f"files of the shapes {shapes} are not the parts of a table"
                )

    def copy_to(self, table: Table, shards: Shards) -> None:
        """Fills `table` with this rank's rows. There may be more or fewer ranks than saved them."""
        saved_ranks = len(self._parts)
        if saved_ranks == shards.count:
            table.copy_from(self._parts[shards.rank])
        elif saved_ranks == 1:
            table.copy_from(shards.own_rows(self._parts[0]))
        else:
            # The rows that one old rank and this rank have in common recur with this period.
            period = math.lcm(saved_ranks, shards.count)
            for row in range(shards.rank, min(period, self.shape[0]), shards.count):
                rows = self._parts[row % saved_ranks][row // saved_ranks :: period // saved_ranks]
                ids = range(row // shards.count, len(table), period // shards.count)
                _scatter_from_file(table, ids, rows)


def _scatter_from_file(table: Table, ids: range, rows: Array) -> None:
    """Writes `rows` to the rows `ids` of a table, 16 MiB at a time."""
    if rows.names:  # a record, which is how a dtype that NumPy lacks is saved
        rows = rows.view(rows.names[0])
    batch_size = max((16 << 20) * len(table) // max(table.nbytes, 1), 1)
    with Loader(rows, batch_size, io="pread", device="cpu", rank=0, world_size=1) as loader:
        for start, batch in zip(range(0, len(ids), batch_size), loader, strict=True):
            own = ids[start : start + batch_size]
            table.scatter(torch.arange(own.start, own.stop, own.step, device="cpu"), batch)
    table.synchronize()


@contextlib.contextmanager
def opened(
    path: _sources.Path, shards: Shards
) -> Iterator[tuple[dict[str, SavedTable], dict[str, Any]]]:
    """Gives the tables, opened but not read, and the index. No save replaces them meanwhile."""
    folder = Path(os.fsdecode(_arguments.path("folder", path)))
    with _folder_lock.for_loading(folder):
        with shards.failing_together():
            index = _read_folder_index(folder)
            files = _files_of(index)
        if any(theirs != files for theirs in shards.gather_objects(files)):
            raise InvalidValueError(f"the ranks see different checkpoints in {str(folder)!r}")
        with shards.failing_together():
            arrays = {name: [_open.open([folder / f]) for f in own] for name, own in files.items()}
            yield {name: SavedTable(parts) for name, parts in arrays.items()}, index
