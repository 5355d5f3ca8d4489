"""The structure of a loader's fields, which its batches have too."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stloader._arguments import wrong_type
from stloader._array import Array
from stloader.errors import InvalidValueError


class Fields:
    """An Array, or a tuple, list or dict of them. `len()` is the number of rows."""

    def __init__(self, fields: Any) -> None:
        self.fields = fields
        self._keys = tuple(fields) if isinstance(fields, Mapping) else None
        if self._keys is not None:
            self.arrays = tuple(fields.values())
        else:
            self.arrays = tuple(fields) if isinstance(fields, (tuple, list)) else (fields,)
        if not self.arrays:
            raise InvalidValueError("fields is empty: a loader needs at least one Array")
        for array in self.arrays:
            if not isinstance(array, Array):
                raise wrong_type("each field", "an Array from stloader.open", array)

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __repr__(self) -> str:
        return f"Fields({self.fields!r})"

    def explain_lengths(self) -> str:
        """For the library's refusal of unequal lengths, which knows a dict's fields by number."""
        for number, key in enumerate(self._keys or ()):
            if len(self.arrays[number]) != len(self):
                return f"; field {number} is {key!r}, and field 0 is {next(iter(self.fields))!r}"
        return ""

    def arrange(self, tensors: list[Any]) -> Any:
        """Puts one tensor for each array into the fields' structure."""
        kind = type(self.fields)
        if kind is tuple:
            return tuple(tensors)
        if kind is Array:
            return tensors[0]
        if self._keys is not None:
            return dict(zip(self._keys, tensors, strict=True))
        if hasattr(kind, "_make"):  # a named tuple
            return kind._make(tensors)
        return tensors if issubclass(kind, list) else tuple(tensors)
