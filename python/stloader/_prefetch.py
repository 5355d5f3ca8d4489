"""`stloader.prefetch`."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NoReturn, TypeVar

from stloader import _arguments, _core
from stloader._iterators import Epoch
from stloader._loader import FieldsLike, Loader
from stloader.errors import InvalidValueError

Item = TypeVar("Item")


def prefetch(
    fields: FieldsLike,
    items: Iterable[Item],
    ids: Callable[[Item], Any] | None = None,
    **loader_options: Any,
) -> Generator[tuple[Item, Any], None, None]:
    """Yields `(item, batch)` for each item, looking a few items ahead.

    Row i of the batch is row `ids(item)[i]`. Without `ids`, each item is the ids themselves.
    `loader_options` are those of `Loader`. Once the result is exhausted, another `for` over it goes
    through `items` again, and reuses what the loader has cached.
    """
    if ids is not None and not callable(ids):
        raise _arguments.wrong_type("ids", "a function from an item to its row ids", ids)
    if items is None or "batch_sampler" in loader_options or "sampler" in loader_options:
        raise InvalidValueError("prefetch takes its ids from items, which must be an iterable")
    for name in "batch_size", "shuffle", "drop_last":
        if loader_options.get(name):
            raise InvalidValueError(f"prefetch takes no {name}: each item's ids are one batch")
    loader = Loader(fields, batch_sampler=items, **loader_options)
    loader._yield_items(_same if ids is None else ids)
    return Prefetcher(loader)


def _same(item: Item) -> Item:
    return item


class Prefetcher(_core.Iterator, Generator[Any, None, None]):
    """Acts as a generator, except that it survives Ctrl-C, and `iter` restarts it after its end."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self._epoch: Epoch | None = None  # made by the first `next` of each pass
        self._exhausted = False
        self._closed = False

    def __iter__(self) -> Prefetcher:
        if self._exhausted and not self._closed:
            self._epoch, self._exhausted = None, False
        return self

    def _prepare(self) -> list[Any]:
        """Returns a list with the next pair. The base class's `__next__` takes it from there."""
        if self._exhausted:
            raise StopIteration
        try:
            if self._epoch is None:
                self._epoch = self.loader._begin_iterator()
            return self._epoch._prepare()
        except Exception:  # the end or a failure, either of which ends a generator
            self._exhausted = True
            if isinstance(self.loader.batch_sampler, Iterator):  # there can be no second pass
                self.close()
            raise

    def send(self, _value: None, /) -> Any:
        return next(self)

    def throw(self, error: Any, value: Any = None, traceback: Any = None, /) -> NoReturn:
        """Closes the loader, and raises the exception."""
        self.close()
        if isinstance(error, type):
            error = value if isinstance(value, error) else error(*[] if value is None else [value])
        raise error.with_traceback(traceback or error.__traceback__)

    def close(self) -> None:
        """Ends the loader's threads and frees its memory."""
        self._epoch, self._exhausted, self._closed = None, True, True
        self.loader.close()
