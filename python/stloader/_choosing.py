"""`stloader.concatenate`, `stloader.mix` and `stloader.random_split`."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from stloader import _arguments, _core
from stloader._array import Array
from stloader._draws import Draws, weights_on_host
from stloader._fields import Fields
from stloader._warn import warn
from stloader.errors import InvalidValueError


def concatenate(arrays: Iterable[Any]) -> Any:
    """Joins arrays of one row shape and dtype, whatever their formats and views.

    The entries may also be tuples or dicts of one structure, which are joined field by field.
    """
    return _join_fields("arrays", _list_fields("arrays", arrays))


class Mixture(Fields):
    """What `stloader.mix` returns. `fields` are the sources joined, and `len()` is an epoch."""

    def __repr__(self) -> str:
        return f"stloader.Mixture({self.fields!r}, rows={len(self)})"


def mix(sources: Iterable[Any], weights: Any, rows: int | None = None) -> Mixture:
    """Mixes sources in proportion to their weights. The result stands for `fields` in a Loader.

    The sources are fields of one structure. An epoch has `rows` rows, by default as many as all the
    sources. Each source is gone through in whole passes, shuffled as the loader says, and goes on
    across epochs. Ids count through the sources, one after another.
    """
    import numpy as np

    listed = _list_fields("sources", sources)
    values = weights_on_host(weights).copy()
    if len(values) != len(listed):
        raise InvalidValueError(f"there are {len(values)} weights for {len(listed)} sources")
    joined = _join_fields("sources", listed)
    lengths = [len(source) for source in listed]
    epoch_rows = sum(lengths) if rows is None else _arguments.integer("rows", rows, 1)
    return Mixture(joined, Draws(values, epoch_rows, np.array(lengths, np.uint64)))


def _list_fields(name: str, entries: Any) -> list[Fields]:
    """The entries of the argument `name`, each of which is fields of one length."""
    if isinstance(entries, (Array, Mapping, set, frozenset)) or not isinstance(entries, Iterable):
        raise _arguments.wrong_type(name, "a list", entries)
    listed = [_of_one_length(f"{name}[{at}]", entry) for at, entry in enumerate(entries)]
    if not listed:
        raise InvalidValueError(f"{name} is empty")
    return listed


def _of_one_length(name: str, structure: Any) -> Fields:
    fields = Fields(structure)
    if fields.draws:
        raise InvalidValueError(
            f"{name} is a mixture, which only a Loader takes: split or join its sources first, "
            "and mix last"
        )
    for path, array in fields.arrays_by_path().items():
        if len(array) != len(fields):
            raise InvalidValueError(
                f"the fields differ in length: {name}{_spell(path)} has {len(array)} rows, but "
                f"the first field of {name} has {len(fields)}"
            )
    return fields


def _spell(path: tuple[Any, ...]) -> str:
    return "".join(f"[{key!r}]" for key in path)


def _join_fields(name: str, entries: list[Fields]) -> Any:
    """Concatenates each field of the entries, into the structure of the first entry."""
    by_path = [entry.arrays_by_path() for entry in entries]
    for at, arrays in enumerate(by_path):
        if arrays.keys() != by_path[0].keys():
            theirs, firsts = (
                ", ".join(_spell(path) or "one Array" for path in paths)
                for paths in (arrays, by_path[0])
            )
            raise InvalidValueError(
                f"the fields differ in structure: {name}[{at}] has {theirs}, but {name}[0] has "
                f"{firsts}"
            )
    joined = []
    for path in by_path[0]:
        try:
            joined.append(Array._make(_concatenate, *(arrays[path] for arrays in by_path)))
        except InvalidValueError as error:
            if path:
                error.args = (f"in the field {_spell(path)}, {error}",)
            raise
    return entries[0].arrange(joined)


def _concatenate(first: _core.Array, *others: _core.Array) -> _core.Array:
    return first.concatenate(others)


def random_split(fields: Any, sizes: Iterable[int] | Iterable[float], seed: int = 0) -> list[Any]:
    """Divides the rows at random into disjoint parts, each with the structure of `fields`.

    `sizes` are row counts that add up to the length, or fractions that add up to 1. The division
    depends only on the counts and the seed, and takes no memory for each row. The rows of a part
    keep their order.
    """
    whole = _of_one_length("fields", fields)
    counts = _row_counts(sizes, len(whole))
    seed = _arguments.integer("seed", seed, 0, _arguments.UINT64_MAX)
    split = _core.Array.random_split
    return [
        whole.arrange([Array._make(split, array, counts, part, seed) for array in whole.arrays])
        for part in range(len(counts))
    ]


def _row_counts(sizes: Any, rows: int) -> tuple[int, ...]:
    listed = sizes.tolist() if hasattr(sizes, "tolist") else sizes
    if isinstance(listed, (str, bytes, Mapping, set)) or not isinstance(listed, Iterable):
        raise _arguments.wrong_type("sizes", "a list of row counts or of fractions", sizes)
    listed = list(listed)
    if not listed:
        raise InvalidValueError("sizes is empty")
    if all(isinstance(size, numbers.Integral) for size in listed):
        return tuple(_arguments.integer(f"sizes[{at}]", size) for at, size in enumerate(listed))
    for at, size in enumerate(listed):
        if not isinstance(size, numbers.Real):
            raise _arguments.wrong_type(f"sizes[{at}]", "a row count or a fraction", size)
        if not 0 <= float(size) <= 1:
            raise InvalidValueError(
                f"sizes[{at}] is {size}, but a fraction must be from 0 to 1, and row counts must "
                "all be integers"
            )
    return _counts_of_fractions([float(size) for size in listed], rows)


def _counts_of_fractions(fractions: list[float], rows: int) -> tuple[int, ...]:
    """Rounds down, and deals out the remaining rows from the first part on, as PyTorch does."""
    total = math.fsum(fractions)
    if not math.isclose(total, 1, rel_tol=1e-6):  # wide enough for fractions in float32
        raise InvalidValueError(f"the fractions in sizes add up to {total}, not to 1")
    counts = [math.floor(rows * fraction) for fraction in fractions]
    remaining = rows - sum(counts)
    if 0 <= remaining <= len(counts):
        wanted = [at for at, fraction in enumerate(fractions) if fraction]
        for at in itertools.islice(itertools.cycle(wanted), remaining):
            counts[at] += 1
    else:  # the fractions are not exact enough for so many rows
        counts[counts.index(max(counts))] += remaining
    for at, fraction in enumerate(fractions):
        if fraction and rows and not counts[at]:
            warn(
                f"part {at} of the split is empty, since {fraction} of {rows} rows is less than "
                "one: give row counts as sizes"
            )
            break
    return tuple(counts)
