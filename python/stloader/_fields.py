"""The structure of a loader's fields, which its batches have too."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from stloader._arguments import wrong_type
from stloader._array import Array
from stloader._draws import Draws
from stloader._files import ImageFolder
from stloader.errors import InvalidTypeError, InvalidValueError

_Path = tuple[Any, ...]  # the keys and indices that lead to an array


def map_fields(function: Callable[[Any], Any], fields: Any) -> Any:
    """Copies nested tuples, named tuples, lists and dicts, applying `function` to each leaf."""
    if isinstance(fields, (tuple, list)):
        parts = [map_fields(function, part) for part in fields]
        if hasattr(fields, "_make"):  # a named tuple
            return fields._make(parts)
        return parts if isinstance(fields, list) else tuple(parts)
    if isinstance(fields, Mapping):
        return {key: map_fields(function, part) for key, part in fields.items()}
    return function(fields)


def _leaves(fields: Any, path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    """Each leaf with its path, in the order in which `map_fields` visits them."""
    if isinstance(fields, (tuple, list, Mapping)):
        for key, part in fields.items() if isinstance(fields, Mapping) else enumerate(fields):
            yield from _leaves(part, (*path, key))
    else:
        yield path, fields


def holds_arrays(value: Any) -> bool:
    """Whether `value` is meant as fields. Only its first leaf is looked at."""
    return any(isinstance(leaf, Array) for _, leaf in itertools.islice(_leaves(value), 1))


def _describe(path: _Path) -> str:
    return repr(path[0]) if len(path) == 1 else "fields" + "".join(f"[{key!r}]" for key in path)


class Fields:
    """An Array, or nested tuples, lists and dicts of them. `len()` is the rows of an epoch."""

    def __init__(self, fields: Any, draws: Draws | None = None) -> None:
        if isinstance(fields, Fields):
            fields, draws = fields.fields, fields.draws
        self.draws: Draws | None = draws  # unless an epoch has every row once
        self.fields: Any = map_fields(lambda leaf: leaf, fields)  # the user may change theirs
        leaves = list(_leaves(self.fields))
        if not leaves:
            raise InvalidValueError("fields is empty: a loader needs at least one Array")
        for _, leaf in leaves:
            if isinstance(leaf, ImageFolder):
                raise InvalidTypeError(
                    "an ImageFolder is no field: pass its arrays, as in "
                    "(folder.data.decode_image().random_resized_crop(224), folder.labels)"
                )
            if not isinstance(leaf, Array):
                raise wrong_type("each field", "an Array from stloader.open", leaf)
        self._paths = [path for path, _ in leaves]
        self._is_flat = all(len(path) == 1 for path in self._paths) and (
            len(leaves) == len(self.fields)
        )
        self.arrays: tuple[Array, ...] = tuple(leaf for _, leaf in leaves)
        self.ragged_numbers = [n for n, array in enumerate(self.arrays) if array.is_ragged]

    def __getstate__(self) -> dict[str, Any]:
        return {"fields": self.fields, "draws": self.draws}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Fields.__init__(self, state["fields"], state.get("draws"))

    def __len__(self) -> int:
        return self.draws.epoch_rows if self.draws else len(self.arrays[0])

    def __repr__(self) -> str:
        return f"Fields({self.fields!r})"

    def arrays_by_path(self) -> dict[_Path, Array]:
        """Each array, under the keys and indices that lead to it."""
        return dict(zip(self._paths, self.arrays, strict=True))

    def explain_lengths(self) -> str:
        """An addition to the C library's refusal of unequal lengths, which only numbers fields."""
        for number, (array, path) in enumerate(zip(self.arrays, self._paths, strict=True)):
            if len(array) != len(self.arrays[0]) and path != (number,):
                first = _describe(self._paths[0])
                return f"; field {number} is {_describe(path)}, and field 0 is {first}"
        return ""

    def arrange(self, tensors: list[Any]) -> Any:
        """Puts one tensor for each array into the fields' structure."""
        fields = self.fields
        if isinstance(fields, Array):
            return tensors[0]
        # This runs for every batch, so the usual structures skip the general walk.
        if self._is_flat and type(fields) is tuple:
            return tuple(tensors)
        if self._is_flat and type(fields) is dict:
            return dict(zip(fields, tensors, strict=True))
        remaining = iter(tensors)
        return map_fields(lambda _array: next(remaining), fields)
