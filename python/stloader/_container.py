"""What the formats that other libraries describe have in common."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import NamedTuple

from stloader import _core
from stloader._raw_file import quote
from stloader._stored import Stored
from stloader.errors import Error, InvalidTypeError, InvalidValueError

_LISTED_KEYS = 12


class Request(NamedTuple):
    """One call of `open`."""

    stored: Stored
    unpack: bool | None
    missing: str
    threads: Executor  # for work on the parts of one file
    warnings: dict[str, str]  # the first text of each kind


class Container(abc.ABC):
    """A file or a folder that holds arrays, each under a key."""

    name: bytes  # for messages

    @abc.abstractmethod
    def list_keys(self) -> dict[str, str | None]:
        """Each key, and why its type cannot be loaded."""

    @abc.abstractmethod
    def open(self, key: str | None, request: Request) -> _core.Array: ...

    def open_columns(self, keys: list[str], request: Request) -> _core.Array:
        raise refuse_list_of_keys()

    def label(self, key: str | None) -> str:
        return f"{quote(key)} in {quote(self.name)}" if key else quote(self.name)

    def refuse_key(self, key: str | None, keys: list[str]) -> InvalidValueError:
        """The error for a key that is not there, or for none where there are several."""
        listed = ", ".join([*map(quote, keys[:_LISTED_KEYS]), *["..."][: len(keys) > _LISTED_KEYS]])
        if key is not None:
            known = f"; its keys are {listed}" if keys else ""
            return InvalidValueError(f"{quote(self.name)} has no array {quote(key)}{known}")
        if not keys:
            return InvalidValueError(f"{quote(self.name)} lists no array: name one with `key`")
        return InvalidValueError(
            f"{quote(self.name)} holds {len(keys)} arrays: choose one with `key`, from {listed}"
        )


def refuse_list_of_keys() -> InvalidTypeError:
    return InvalidTypeError(
        "key must be a string, since only the columns of Parquet files can be stacked: "
        "stloader.open_all opens several keys"
    )


@contextlib.contextmanager
def blamed_on(what: str, library: str) -> Iterator[None]:
    """Turns another library's exception into an error that names the data."""
    try:
        yield
    except (Error, MemoryError, Warning):
        raise
    except Exception as error:
        reason = " ".join(str(error).split()) or type(error).__name__
        raise InvalidValueError(
            f"{what} is damaged, or {library} cannot read it: {reason}"
        ) from error
