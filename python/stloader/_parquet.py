"""Parquet files. A chunk is one column of one row group, and pyarrow decodes it."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stloader import _chunks, _core, _datasets, _dtypes
from stloader._arguments import require
from stloader._arrow_values import BadEntryError, Converter, measure_lists
from stloader._chunks import Shape
from stloader._container import Container, Request, blamed_on
from stloader._raw_file import RawFile, quote
from stloader._stored import Stored
from stloader.errors import InvalidValueError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NOTE = "pyarrow decodes the row groups of Parquet files, through from_chunks."


def is_parquet(file: RawFile) -> bool:
    return file.size >= 4 and file.read(0, 4) == b"PAR1"


class Parquet(Container):
    def __init__(self, path: bytes, remote: object) -> None:
        self.file = RawFile(path, remote)
        self.name = self.file.name
        pyarrow = require("pyarrow", f"the Parquet file {quote(self.name)}", installed_as="pyarrow")
        self._parquet = require("pyarrow.parquet", "Parquet")
        self.metadata: Any = None
        with blamed_on(quote(self.name), "pyarrow"), self._opened() as file:
            self.metadata, schema = file.metadata, file.schema_arrow
            # The C library says what the keys and their types are, as it does for an Arrow file.
            self._empty = pyarrow.Table.from_batches([], schema)
        self._leaves = [names for field in schema for names in _list_leaves(field, (field.name,))]
        self.counts = [
            self.metadata.row_group(group).num_rows for group in range(self.metadata.num_row_groups)
        ]

    def _opened(self) -> Any:
        import pyarrow as pa

        source = self.file.for_library()
        reader = self._parquet.ParquetReader()
        reader.open(
            source if self.file.is_remote else pa.OSFile(source),
            metadata=self.metadata,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        return contextlib.closing(reader)

    def read(self, group: int, leaves: list[int]) -> list[list[Any]]:
        """The arrays of each leaf in a row group. A struct has only the member that is asked for.

        No two of the leaves may lie in one column.
        """
        with self.blamed(group, leaves[0]), self._opened() as file:
            table = file.read_row_group(group, column_indices=leaves, use_threads=False)
            if table.num_rows != self.counts[group]:
                raise ValueError(f"it has {table.num_rows} of its {self.counts[group]} rows")
        return [column.chunks for column in table.columns]

    def blamed(self, group: int, leaf: int) -> Any:
        label = self.label(".".join(self._leaves[leaf]))
        return blamed_on(f"row group {group} of {label}", "pyarrow")

    def describe(
        self, key: str, dtype: Any, item_shape: Shape, counts: Any, read: Any
    ) -> _core.Array:
        return _chunks.describe(
            dtype,
            (int(sum(counts)), *item_shape),
            chunk_rows=counts,
            read=read,
            remote=self.file.remote,
            name=self.name,
            key=key.encode(),
            note=_NOTE,
        )

    def list_keys(self) -> dict[str, str | None]:
        entries = _datasets.list_columns(self._empty, quote(self.name))
        return {key.decode(): why.decode() if why else None for key, why in entries if key}

    def open(self, key: str | None, request: Request) -> _core.Array:
        return self._find_column(key, request).describe(request)

    def open_columns(self, keys: list[str], request: Request) -> _core.Array:
        """Columns of single numbers, as the last axis of one array."""
        columns = [self._find_column(key, request) for key in keys]
        for key, column in zip(keys, columns, strict=True):
            if (
                column.row_shape
                or column.dtype != columns[0].dtype
                or keys.count(key) > 1
                or len(self._leaves[column.leaf]) > 1
            ):
                raise InvalidValueError(
                    f"{self.label(key)} cannot be stacked with {quote(keys[0])}: a list of keys "
                    "must name different columns of single numbers, all of one dtype, and no "
                    "members of structs"
                )
        for column in columns:
            column.refuse_nulls(request)

        def read(group: int) -> tuple[NDArray[Any], ...]:
            arrays = zip(
                columns, self.read(group, [column.leaf for column in columns]), strict=True
            )
            return tuple(column.convert(group, own)[1] for column, own in arrays)

        return self.describe(keys[0], columns[0].dtype, (len(keys),), self.counts, read)

    def _find_column(self, key: str | None, request: Request) -> _Column:
        stored = Stored(key=None if key is None else key.encode(errors="surrogatepass"))
        model = _datasets.open_table(self._empty, stored, quote(self.name))
        key = next(iter(self.list_keys())) if key is None else key
        # A column with this very name goes before a struct's member. A struct means its "bytes".
        keys = [".".join(names) for names in self._leaves]
        wanted = key if key in keys else f"{key}.bytes"
        found = (leaf for leaf, own in enumerate(keys) if own == wanted)
        leaf = min(found, key=lambda leaf: len(self._leaves[leaf]))
        return _Column(self, leaf, key, model, request.stored)


def _list_leaves(field: Any, names: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """For each of Parquet's own columns under a field: the names that make up its key."""
    import pyarrow as pa

    kind = getattr(field.type, "storage_type", field.type)
    if not kind.num_fields:
        yield names
    for child in map(kind.field, range(kind.num_fields)):
        yield from _list_leaves(child, (*names, child.name) if pa.types.is_struct(kind) else names)


class _Column:
    def __init__(
        self, file: Parquet, leaf: int, key: str, model: _core.Array, stored: Stored
    ) -> None:
        self._file, self.leaf, self._key, self._label = file, leaf, key, file.label(key)
        self._is_ragged, self.dtype = model.is_ragged, _dtypes.to_numpy(model.dtype)
        self.row_shape = model.shape[1:]  # has 0 for a list whose length the type does not give
        self._groups = [group for group, count in enumerate(file.counts) if count]
        self._first_rows = [0, *itertools.accumulate(file.counts)]
        fill = stored.fill and functools.partial(_convert_fill, stored, self.dtype, self._label)
        self._converter = Converter(self.dtype, fill)
        self._has_fill = bool(fill)

    def describe(self, request: Request) -> _core.Array:
        import numpy as np

        self._measure_inner_lists()
        if not self._is_ragged:
            self.refuse_nulls(request)
            return self._describe_items(self._file.counts, self.row_shape)
        lengths = request.threads.map(lambda group: self._read(group)[0], self._groups)
        offsets = np.concatenate([[0], *lengths], dtype=np.int64)
        np.cumsum(offsets, out=offsets)
        items = self._describe_items(np.diff(offsets[self._first_rows]), self.row_shape[1:])
        return _core.make_ragged(items, offsets.ctypes.data, len(offsets) - 1)

    def _describe_items(self, counts: Any, item_shape: Shape) -> _core.Array:
        def read(group: int) -> NDArray[Any]:
            items = self._read(group)[1]
            if len(items) != counts[group]:
                raise InvalidValueError(f"{self._label} was rewritten after opening: open it again")
            return items

        return self._file.describe(self._key, self.dtype, item_shape, counts, read)

    def _measure_inner_lists(self) -> None:
        for group in itertools.takewhile(lambda _: 0 in self.row_shape, self._groups):
            for array in self._file.read(group, [self.leaf])[0]:
                self.row_shape = tuple(measure_lists(array, self.row_shape))

    def refuse_nulls(self, request: Request) -> None:
        """Reads the row groups that may have one, so that it is not found in mid-epoch."""
        doubtful = () if self._has_fill else filter(self._may_have_nulls, self._groups)
        list(request.threads.map(lambda group: len(self._read(group)), doubtful))

    def _may_have_nulls(self, group: int) -> bool:
        metadata = self._file.metadata
        if not metadata.schema.column(self.leaf).max_definition_level:
            return False
        statistics = metadata.row_group(group).column(self.leaf).statistics
        return statistics is None or not statistics.has_null_count or statistics.null_count > 0

    def _read(self, group: int) -> tuple[Any, NDArray[Any]]:
        arrays = self._file.read(group, [self.leaf])[0]
        with self._file.blamed(group, self.leaf):
            return self.convert(group, arrays)

    def convert(self, group: int, arrays: list[Any]) -> tuple[Any, NDArray[Any]]:
        """The lengths of a row group's rows if they are ragged, and its items."""
        import numpy as np

        row, lengths, items = self._first_rows[group], [], []
        for array in arrays:
            try:
                if self._is_ragged:
                    found, values = self._converter.ragged(array, self.row_shape[1:])
                    lengths.append(found)
                else:
                    values = self._converter.dense(array, self.row_shape)
            except BadEntryError as error:
                message = f"row {row + error.index} of {self._label} {error}"
                raise InvalidValueError(message) from None
            items.append(values)
            row += len(array)
        joined = items[0] if len(items) == 1 else np.concatenate(items)
        return np.concatenate(lengths) if lengths else None, joined


def _convert_fill(stored: Stored, dtype: Any, label: str) -> Any:
    import numpy as np

    given = np.frombuffer(stored.fill or b"", stored.fill_dtype)[0]
    with np.errstate(all="ignore"):
        fill = given.astype(dtype)
    if fill.item() != given.item() if dtype.kind != "f" else np.isfinite(given) > np.isfinite(fill):
        raise InvalidValueError(f"{label} holds {dtype}, which has no value {given} for `fill`")
    return fill
