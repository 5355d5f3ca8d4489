"""Opens a column of a Hugging Face `datasets.Dataset`.

A dataset's table consists of blocks, each in an Arrow file or in memory. A block in a file is read
in place. Any other is copied once, to an Arrow file in memory, so that the same C code reads both.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from stloader import _core, _remote
from stloader._array import Array
from stloader._choosing import concatenate
from stloader._files import files
from stloader._interruptible import call_interruptibly
from stloader._raw_file import quote
from stloader._stored import Stored
from stloader._warn import warn
from stloader.errors import InvalidTypeError, InvalidValueError

# What datasets may have done to a file's table, without changing the values of a column.
_HARMLESS_STEPS = {"combine_chunks", "drop", "remove_column", "replace_schema_metadata", "select"}
_FSSPEC_ADDRESS = re.compile(r"\w+://")  # such as zip://1.jpg::images.zip, or hf://


class _InFile(NamedTuple):
    """Where a column of a block lies."""

    path: bytes
    column: str
    rows: slice


def is_dataset(source: object) -> bool:
    """Refuses the library's other kinds of dataset."""
    datasets = sys.modules.get("datasets")
    if datasets is None or not hasattr(datasets, "DatasetDict"):  # or it is a project's own module
        return False
    if isinstance(source, datasets.DatasetDict):
        raise InvalidTypeError(f"source is a DatasetDict: pass one of its splits, {list(source)}")
    if isinstance(source, (datasets.IterableDataset, datasets.IterableDatasetDict)):
        raise InvalidTypeError(
            "source is a streaming dataset, whose rows cannot be read in any order: load it "
            "without streaming=True"
        )
    return isinstance(source, datasets.Dataset)


def list_keys(dataset: Any) -> list[tuple[bytes | None, bytes | None]]:
    return list_columns(dataset.data.schema.empty_table(), "the dataset")


def list_columns(table: Any, name: str) -> list[tuple[bytes | None, bytes | None]]:
    """The keys of a pyarrow table, and why each is refused. Messages call the table `name`."""
    file = _ArrowInMemory(table, name)
    with file.named_in_errors():
        entries = _core.list_keys(file.path, b"arrow", None)
        return [(key, why and file.rename(why.decode()).encode()) for key, why in entries]


def open_column(dataset: Any, stored: Stored, open_files: Callable[[Any, Stored], Array]) -> Array:
    """The rows of `stored.key`, in the dataset's order."""
    key = _find_key(dataset, stored)
    stored = stored._replace(key=key.encode())
    # The key is a column's name, or that of a struct followed by a member's.
    column = max(
        (name for name in dataset.column_names if f"{key}.".startswith(f"{name}.")), key=len
    )
    if dataset.format["type"] == "custom":
        warn(
            "stloader reads a dataset's stored columns, so its transform is not applied: use map, "
            "or the Loader's `transform`"
        )
    ids = (
        None if dataset._indices is None else dataset._indices.column(0).to_numpy().astype("int64")
    )
    if key in (column, f"{column}.bytes") and (paths := _paths_for_bytes(dataset, column)):
        return _open_files_and_bytes(dataset, column, paths, ids, stored)
    blocks = _blocks_with(dataset.data, column)
    places = [_find_in_file(block, column) for block in blocks]
    try:
        array = _open_blocks(blocks, places, column, stored, open_files)
    except InvalidValueError:
        if not _leaves_out_rows(dataset, places):
            raise
        # The fault may be a null in one of those rows.
        table = dataset.data.table.select([column])
        return Array._make(_open_copy, table if ids is None else table.take(ids), *stored)
    return array if ids is None else array[ids]


def _paths_for_bytes(dataset: Any, column: str) -> dict[int, str]:
    """The rows of an image or sound column that have only their file's path, with that path."""
    pc = importlib.import_module("pyarrow.compute")

    structs = dataset.data.column(column)
    if {member.name for member in getattr(structs.type, "fields", ())} != {"bytes", "path"}:
        return {}
    paths = pc.struct_field(structs, "path")
    lacks_bytes = pc.and_(pc.struct_field(structs, "bytes").is_null(), paths.is_valid())
    rows = pc.indices_nonzero(lacks_bytes) if len(structs) else None
    return dict(zip(rows.to_pylist(), paths.take(rows).to_pylist(), strict=True)) if rows else {}


def _open_files_and_bytes(
    dataset: Any, column: str, paths: dict[int, str], ids: Any, stored: Stored
) -> Array:
    """The rows `ids` of such a column, or all if that is None. Those without a path are copied.

    The other rows are not opened, since they may have been filtered out for lacking their image.
    """
    import numpy as np

    table = dataset.data.table.select([column])
    rows = np.arange(table.num_rows) if ids is None else ids
    has_path = np.isin(rows, list(paths))
    # A file is listed once, in the table's order, however the dataset is shuffled.
    listed, places = np.unique(rows[has_path], return_inverse=True)
    arrays = [_open_paths([paths[row] for row in listed.tolist()])] if len(listed) else []
    if len(listed) and has_path.all():
        return arrays[0] if ids is None else arrays[0][places]
    others = table.take(rows[~has_path])
    if others.column(0).null_count and stored.fill is None:
        nulls = np.flatnonzero(~has_path)[np.asarray(others.column(0).is_null())]
        raise InvalidValueError(
            f"row {nulls[0]} of {column!r} in the dataset has a null: give `fill` a value for nulls"
        )
    joined: Array = concatenate([*arrays, Array._make(_open_copy, others, *stored)])
    order = np.empty(len(rows), np.int64)
    order[has_path], order[~has_path] = places, len(listed) + np.arange(len(others))
    return joined[order]


def _open_paths(paths: list[str]) -> Array:
    for path in filter(_FSSPEC_ADDRESS.match, paths):
        if not _remote.is_address(os.fsencode(path)):
            # What follows "::" is the archive's address, which may hold a secret.
            raise InvalidValueError(
                f"the dataset has only the path {quote(path.partition('::')[0])} of a file, which "
                "lies in an archive or a store that stloader cannot read: unpack or download the "
                "files, and give their folder to load_dataset as data_dir"
            )
    return files(paths)


def _find_key(dataset: Any, stored: Stored) -> str:
    """Has the C library check the key and its type, on a table with no rows."""
    _open_copy(dataset.data.schema.empty_table(), *Stored(key=stored.key))
    return (stored.key or list_keys(dataset)[0][0] or b"").decode()


def _blocks_with(table: Any, column: str) -> list[Any]:
    """The blocks that hold a column, from the first rows to the last."""
    blocks = [
        block
        for side_by_side in getattr(table, "blocks", [[table]])
        for block in side_by_side
        if block.num_rows and column in block.column_names
    ]
    return blocks or [table]


def _find_in_file(block: Any, column: str) -> _InFile | None:
    """Follows the steps that made a block from its file. None if they may change the values."""
    import pyarrow as pa

    # A dataset outlives its temporary files, which it has mapped.
    if not hasattr(block, "replays") or not os.path.exists(block.path):
        return None
    with pa.memory_map(block.path) as file:
        table = pa.ipc.open_stream(file).schema.empty_table()
    origins = {name: name for name in table.column_names}
    start = None
    for step, args, keywords in block.replays:
        if step == "slice":
            start = (start or 0) + args[0]
            continue
        if step not in _HARMLESS_STEPS | {"rename_columns", "flatten", "cast"}:
            return None
        before, table = table, block._apply_replays(table, [(step, args, keywords)])
        origins = _follow_step(step, origins, before.schema, table.schema)
    if column not in origins:
        return None
    rows = slice(None) if start is None else slice(start, start + block.num_rows)
    return _InFile(os.fsencode(block.path), origins[column], rows)


def _follow_step(step: str, origins: dict[str, str], before: Any, after: Any) -> dict[str, str]:
    """Updates `origins`, which has the key in the file of each column that is unchanged."""
    if step == "rename_columns":
        pairs = zip(before.names, after.names, strict=True)
        return {new: origins[old] for old, new in pairs if old in origins}
    known = {
        field.name: (origins[field.name], field.type) for field in before if field.name in origins
    }
    if step == "flatten":
        for name, (origin, kind) in list(known.items()):
            for member in getattr(kind, "fields", ()):
                known[f"{name}.{member.name}"] = f"{origin}.{member.name}", member.type
    return {
        field.name: known[field.name][0]
        for field in after
        if field.name in known and known[field.name][1] == field.type
    }


def _leaves_out_rows(dataset: Any, places: list[_InFile | None]) -> bool:
    is_sliced = any(place and place.rows != slice(None) for place in places)
    return is_sliced or len(dataset) < dataset.data.num_rows


def _open_blocks(
    blocks: list[Any],
    places: list[_InFile | None],
    column: str,
    stored: Stored,
    open_files: Callable[[Any, Stored], Array],
) -> Array:
    member = (stored.key or b"")[len(column.encode()) :]

    def open_in_place(*places: _InFile) -> Array:
        key = places[0].column.encode() + member
        return open_files(tuple(place.path for place in places), stored._replace(key=key))

    whole = [place for place in places if place and place.rows == slice(None)]
    if len(whole) == len(places) and len({place.column for place in whole}) == 1:
        return open_in_place(*whole)  # in one call, which opens the files side by side
    arrays = [
        open_in_place(place)[place.rows]
        if place
        else Array._make(_open_copy, block.table.select([column]), *stored)
        for block, place in zip(blocks, places, strict=True)
    ]
    return arrays[0] if len(arrays) == 1 else concatenate(arrays)


class _ArrowInMemory:
    """An Arrow file that has no name, and lasts as long as this object."""

    def __init__(self, table: Any, name: str) -> None:
        import pyarrow as pa

        self._name = name
        self._descriptor = _core.create_memory_file()
        self.path = f"/proc/self/fd/{self._descriptor}".encode()
        with pa.OSFile(self.path, "wb") as file, pa.ipc.new_stream(file, table.schema) as writer:
            writer.write_table(table)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if hasattr(self, "_descriptor"):
            close(self._descriptor)

    def rename(self, message: str) -> str:
        return message.replace(f'"{self.path.decode()}"', self._name)

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InvalidValueError as error:
            raise InvalidValueError(self.rename(str(error))) from None


def _open_copy(table: Any, *options: Any) -> _core.Array:
    """Pickles name this function."""
    return open_table(table, Stored(*options), "the dataset")


def open_table(table: Any, stored: Stored, name: str) -> _core.Array:
    """Opens a column of a copy of a pyarrow table. Messages call the table `name`."""
    file = _ArrowInMemory(table, name)
    with file.named_in_errors():
        return call_interruptibly(_core.open_files, (file.path,), *stored, None, file)
