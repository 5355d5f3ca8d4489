"""Parquet files. A chunk is one column of one row group, and pyarrow decodes it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from stloader import _chunks, _core, _datasets, _dtypes
from stloader._arguments import require
from stloader._arrow_values import BadEntryError, Converter, measure_lists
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
        return self._parquet.ParquetFile(
            source if self.file.is_remote else pa.OSFile(source),
            metadata=self.metadata,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def read(self, group: int, leaf: int) -> list[Any]:
        """The arrays of a row group. Each struct in them has only the member that is asked for."""
        file = self._opened()
        try:
            table = file.reader.read_row_group(group, column_indices=[leaf], use_threads=False)
        finally:
            file.close(force=True)
        if table.num_rows != self.counts[group]:
            raise ValueError(f"it has {table.num_rows} of its {self.counts[group]} rows")
        return list(table.column(0).chunks)

    def list_keys(self) -> dict[str, str | None]:
        entries = _datasets.list_columns(self._empty, quote(self.name))
        return {key.decode(): why.decode() if why else None for key, why in entries if key}

    def open(self, key: str | None, request: Request) -> _core.Array:
        stored = Stored(key=None if key is None else key.encode(errors="surrogatepass"))
        model = _datasets.open_table(self._empty, stored, quote(self.name))
        key = next(iter(self.list_keys())) if key is None else key
        # A column with this very name goes before a struct's member.
        found = (leaf for leaf, names in enumerate(self._leaves) if ".".join(names) == key)
        leaf = min(found, key=lambda leaf: len(self._leaves[leaf]))
        return _Column(self, leaf, key, model, request.stored).describe(request)


def _list_leaves(field: Any, names: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """For each of Parquet's own columns under a field: the names that make up its key."""
    import pyarrow as pa

    kind = getattr(field.type, "storage_type", field.type)
    if not kind.num_fields:
        yield names
    for child in map(kind.field, range(kind.num_fields)) if kind.num_fields else ():
        yield from _list_leaves(child, (*names, child.name) if pa.types.is_struct(kind) else names)


class _Column:
    def __init__(
        self, file: Parquet, leaf: int, key: str, model: _core.Array, stored: Stored
    ) -> None:
        self._file, self._leaf, self._key, self._label = file, leaf, key, file.label(key)
        self._is_ragged, self._dtype = model.is_ragged, _dtypes.to_numpy(model.dtype)
        self._row_shape = model.shape[1:]  # has 0 for a list whose length the type does not give
        self._first_rows = [0, *itertools.accumulate(file.counts)]
        fill = stored.fill and functools.partial(_convert_fill, stored, self._dtype, self._label)
        self._converter = Converter(self._dtype, fill)
        self._has_fill = bool(fill)

    def describe(self, request: Request) -> _core.Array:
        import numpy as np

        groups = [group for group, count in enumerate(self._file.counts) if count]
        self._measure_inner_lists(groups)
        counts = np.array(self._file.counts, np.int64)
        if not self._is_ragged:
            # A null is refused now, and not in mid-epoch.
            doubtful = [] if self._has_fill else filter(self._may_have_nulls, groups)
            list(request.threads.map(self._check, doubtful))
            return self._describe_items(counts, self._row_shape)
        offsets = np.zeros(self._first_rows[-1] + 1, np.int64)
        np.concatenate([offsets[:1], *request.threads.map(self._read_lengths, groups)], out=offsets)
        np.cumsum(offsets, out=offsets)
        items = self._describe_items(np.diff(offsets[self._first_rows]), self._row_shape[1:])
        return _core.make_ragged(items, offsets.ctypes.data, len(offsets) - 1)

    def _describe_items(self, counts: NDArray[Any], item_shape: tuple[int, ...]) -> _core.Array:
        def read(group: int) -> NDArray[Any]:
            items = self._read(group)[1]
            if len(items) != counts[group]:
                raise InvalidValueError(f"{self._label} was rewritten after opening: open it again")
            return items

        return _chunks.describe(
            self._dtype,
            (int(counts.sum()), *item_shape),
            chunk_rows=counts,
            read=read,
            remote=self._file.file.remote,
            name=self._file.name,
            key=self._key.encode(),
            note=_NOTE,
        )

    def _blamed(self, group: int) -> Any:
        return blamed_on(f"row group {group} of {self._label}", "pyarrow")

    def _measure_inner_lists(self, groups: list[int]) -> None:
        for group in itertools.takewhile(lambda _: 0 in self._row_shape, groups):
            with self._blamed(group):
                for array in self._file.read(group, self._leaf):
                    self._row_shape = tuple(measure_lists(array, self._row_shape))

    def _may_have_nulls(self, group: int) -> bool:
        metadata = self._file.metadata
        if not metadata.schema.column(self._leaf).max_definition_level:
            return False
        statistics = metadata.row_group(group).column(self._leaf).statistics
        return statistics is None or not statistics.has_null_count or statistics.null_count > 0

    def _check(self, group: int) -> None:
        self._read(group)

    def _read_lengths(self, group: int) -> Any:
        return self._read(group)[0]

    def _read(self, group: int) -> tuple[Any, NDArray[Any]]:
        """The lengths of a row group's rows if they are ragged, and its items."""
        import numpy as np

        row, lengths, items = self._first_rows[group], [], []
        with self._blamed(group):
            for array in self._file.read(group, self._leaf):
                try:
                    if self._is_ragged:
                        found, values = self._converter.ragged(array, self._row_shape[1:])
                        lengths.append(found)
                    else:
                        values = self._converter.dense(array, self._row_shape)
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
