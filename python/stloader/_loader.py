"""`stloader.Loader` and `stloader.prefetch`."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from stloader import _arguments, _core
from stloader._array import Array
from stloader._fields import Fields
from stloader._frameworks import FRAMEWORKS
from stloader._iterators import Epoch, Pipeline, SampledEpoch
from stloader._placement import Device, Ranks, requested_device, settle_device
from stloader._warn import warn
from stloader.errors import Error, InvalidTypeError, InvalidValueError, StateError

if TYPE_CHECKING:
    from typing_extensions import Self

Item = TypeVar("Item")
FieldsLike: TypeAlias = "Array | Sequence[Array] | Mapping[Any, Array]"

_IO_NAMES = tuple(str(n) for n in itertools.takewhile(bool, map(_core.io_name, itertools.count())))
_BLOCK_SHUFFLE = 2


class Loader:
    """An iterable of batches that are already on the device.

    Args:
        fields: An `Array`, or a tuple or dict of them, all of one length. A batch has the same
            structure.
        batch_size: Rows per batch on each rank.
        shuffle: True permutes all rows. "block" makes large reads and mixes rows in a window.
        block_bytes: The block shuffle's read size.
        shuffle_window: The bytes that a rank mixes at once in the block shuffle.
        seed: The same on every rank.
        drop_last: Drop the epoch's last, short global batch.
        repeat: Go on through the epochs without end.
        batch_sampler: An iterable of id sequences, instead of `batch_size` and `shuffle`.
        with_index: Yield `(batch, ids)`.
        device: "cpu", "cuda" or "cuda:N". By default the current GPU, else the CPU.
        framework: "torch", "numpy", "jax", "cupy" or "dlpack".
        rank: By default from `torch.distributed`, else 0.
        world_size: By default from `torch.distributed`, else 1.
        pad: Fill up the last global batch, so that all ranks get equal batches. False gives each
            row exactly once.
        prefetch: Finished batches kept ready on the device.
        memory: The host memory budget, in bytes or as "4GiB".
        io: "auto", "direct", "buffered", "pread" or "resident".
    """

    def __init__(
        self,
        fields: FieldsLike,
        batch_size: int | None = None,
        *,
        shuffle: bool | Literal["block"] = False,
        block_bytes: int | str | None = None,
        shuffle_window: int | str | None = None,
        seed: int = 0,
        drop_last: bool = False,
        repeat: bool = False,
        batch_sampler: Iterable[Any] | None = None,
        with_index: bool = False,
        device: Any = None,
        framework: str = "torch",
        rank: int | None = None,
        world_size: int | None = None,
        pad: bool = True,
        prefetch: int = 2,
        memory: int | str | None = None,
        io: str = "auto",
    ) -> None:
        self._fields = Fields(fields)
        self._batch_sampler = batch_sampler
        self._repeat = _arguments.flag("repeat", repeat)
        self._options = {
            "batch_size": 0
            if batch_size is None
            else _arguments.integer("batch_size", batch_size, 1),
            "shuffle": _shuffle_mode(shuffle),
            "block_bytes": _arguments.byte_count("block_bytes", block_bytes),
            "shuffle_window": _arguments.byte_count("shuffle_window", shuffle_window),
            "seed": _arguments.integer("seed", seed, 0, _arguments.UINT64_MAX),
            "drop_last": _arguments.flag("drop_last", drop_last),
            "repeat": self._repeat and batch_sampler is None,
            "with_index": _arguments.flag("with_index", with_index),
            "no_pad": not _arguments.flag("pad", pad),
            "prefetch": _arguments.integer("prefetch", prefetch, 1, _arguments.INT32_MAX),
            "memory": _arguments.byte_count("memory", memory),
            "io": _IO_NAMES.index(_arguments.choice("io", io, _IO_NAMES)),
        }
        self._check_order()
        self._ranks = Ranks(rank, world_size)
        if batch_sampler is not None:
            self._ranks = Ranks(0, 1)
        self._framework = _arguments.choice("framework", framework, FRAMEWORKS)
        self._device = requested_device(device, self._framework)

        # Until the first iter, the C loader is remade whenever its place changes. These are the
        # calls that then bring the new one to the same position.
        self._moves: list[tuple[Callable[[_core.Loader, Any], None], Any]] = []
        self._place: tuple[int, tuple[int, int], Device] | None = None
        self._handle: _core.Loader | None = None
        self._pipeline: Pipeline | None = None
        self._iterator: weakref.ref[Epoch] | None = None
        self._next_epoch: int | None = None  # set in mid-epoch, for the next iter
        self._last_answers: dict[str, Any] | None = None  # once closed
        handle = self._current_handle()
        if self._options["shuffle"] == _BLOCK_SHUFFLE:
            _warn_of_narrow_window(json.loads(handle.save_state()))

    def _check_order(self) -> None:
        sampler = self._batch_sampler
        if sampler is None:
            if not self._options["batch_size"]:
                raise InvalidValueError("a loader needs a batch_size or a batch_sampler")
            return
        if not isinstance(sampler, Iterable) and not hasattr(sampler, "__getitem__"):
            raise _arguments.wrong_type("batch_sampler", "an iterable of id sequences", sampler)
        for name in ("batch_size", "shuffle", "drop_last"):
            if self._options[name]:
                raise InvalidValueError(f"{name} cannot be used with a batch_sampler")

    def _handle_at(self, ranks: tuple[int, int], device: Device) -> _core.Loader:
        place = os.getpid(), ranks, device
        if self._handle is None or place != self._place:
            arrays = tuple(array._handle for array in self._fields.arrays)
            options = self._options | device.options()
            try:
                handle = _core.create_loader(arrays, rank=ranks[0], world_size=ranks[1], **options)
            except InvalidValueError as error:
                error.args = (f"{error}{self._fields.explain_lengths()}",)
                raise
            for move, argument in self._moves:
                move(handle, argument)
            self._handle, self._place = handle, place
        return self._handle

    def _current_handle(self) -> _core.Loader:
        if self._last_answers is not None:
            raise StateError("the loader is closed")
        if self._pipeline:
            return self._pipeline.handle
        return self._handle_at(self._ranks.expected(), self._device)

    def _start(self) -> Pipeline:
        self._current_handle()
        if self._pipeline is None:
            ranks, with_index = self._ranks.settled(), bool(self._options["with_index"])
            dtypes = [array.dtype for array in self._fields.arrays]
            framework = FRAMEWORKS[self._framework](
                dtypes, len(self._fields) if with_index else None
            )
            handle = self._handle_at(ranks, settle_device(self._device, framework))
            self._place = None  # a handle that fails to start is not used again
            self._pipeline = Pipeline(handle, framework, self._fields, with_index)
        return self._pipeline

    def _move(self, move: Callable[[_core.Loader, Any], None], argument: Any) -> None:
        move(self._current_handle(), argument)
        self._next_epoch = None
        if self._pipeline is None:
            self._moves.append((move, argument))

    def _live_iterator(self) -> Epoch | None:
        iterator = self._iterator() if self._iterator else None
        return None if iterator is None or iterator.ended else iterator

    def _move_to_chosen_epoch(self) -> None:
        if self._next_epoch is not None and not self._live_iterator():
            self._move(_core.Loader.set_epoch, self._next_epoch)

    def __iter__(self) -> Iterator[Any]:
        """Ends earlier iterators and starts an epoch: the next one, if a batch was handed out."""
        return self._iterate(None)

    def _iterate(self, ids_of: Callable[[Any], Any] | None) -> Epoch:
        pipeline = self._start()
        if earlier := self._live_iterator():
            earlier.superseded = earlier.ended = True
        with pipeline.lock:
            self._move_to_chosen_epoch()
            pipeline.handle.begin_epoch()
        if self._batch_sampler is None:
            iterator = Epoch(pipeline)
        else:
            items = _repeated(self._batch_sampler) if self._repeat else self._batch_sampler
            iterator = SampledEpoch(pipeline, items, ids_of, self._options["prefetch"] + 1)
        self._iterator = weakref.ref(iterator)
        return iterator

    def _ask(self, question: str) -> Any:
        if self._last_answers and question in self._last_answers:
            return self._last_answers[question]
        return getattr(self._current_handle(), question)()

    def __len__(self) -> int:
        """This rank's batches in an epoch."""
        if self._batch_sampler is None:
            return int(self._ask("batches"))
        if not isinstance(self._batch_sampler, Sized):
            raise InvalidTypeError("this loader has no len(), since its batch_sampler has none")
        return len(self._batch_sampler)

    def __bool__(self) -> bool:
        sized = self._batch_sampler is None or isinstance(self._batch_sampler, Sized)
        return not sized or len(self) > 0

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that comes next. A position just loaded in that epoch is kept."""
        epoch = _arguments.integer("epoch", epoch)
        iterator = self._live_iterator()
        if self._batch_sampler is not None:
            for sampler in self._batch_sampler, getattr(self._batch_sampler, "sampler", None):
                if set_epoch := getattr(sampler, "set_epoch", None):
                    set_epoch(epoch)
        elif iterator and iterator.has_yielded:
            self._next_epoch = epoch
        else:
            self._move(_core.Loader.set_epoch, epoch)

    def _refuse_sampler_state(self) -> None:
        if self._batch_sampler is not None:
            raise InvalidValueError(
                "a loader with a batch_sampler has no state: save the sampler's"
            )

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed out so far: JSON-able, the same on all ranks."""
        self._refuse_sampler_state()
        if self._last_answers is None:
            self._move_to_chosen_epoch()
        return dict(json.loads(self._ask("save_state")))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Ends any iterator. The next one goes on from `state`, on any world size."""
        self._refuse_sampler_state()
        try:
            text = json.dumps({**state})
        except (TypeError, ValueError):
            raise _arguments.wrong_type("state", "a dict from state_dict()", state) from None
        self._move(_core.Loader.load_state, text)
        if iterator := self._live_iterator():
            iterator.ended = True

    def stats(self) -> dict[str, Any]:
        """Which I/O path is in use and why, and counters since the loader was made."""
        return {**self._ask("stats"), "device": self.device}

    def close(self) -> None:
        """Ends the threads and frees the memory. Batches that are still held stay valid."""
        if self._last_answers is not None:
            return
        answers = {}
        for question in "batches", "save_state", "stats":
            with contextlib.suppress(Error):  # a forked child gets no answer
                answers[question] = self._ask(question)
        self._last_answers = answers
        if self._pipeline:
            self._pipeline.close()
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for a spawned process, starts afresh from this loader's position."""
        state = self.__dict__ | dict.fromkeys(
            ("_handle", "_pipeline", "_iterator", "_last_answers")
        )
        state["_moves"] = self._moves.copy()
        if self._pipeline and self._batch_sampler is None:
            state["_moves"] = [(_core.Loader.load_state, self._ask("save_state"))]
        return state

    @property
    def device(self) -> str | None:
        """Such as "cpu" or "cuda:0"; None until the first `iter` settles it."""
        if self._pipeline is None:
            return None
        gpu = self._pipeline.framework.gpu
        return "cpu" if gpu is None else f"cuda:{gpu}"

    @property
    def dataset(self) -> Array | Fields:
        """The one Array, or an object that holds the `fields`. Its `len()` is the row count."""
        fields = self._fields.fields
        return fields if isinstance(fields, Array) else self._fields

    @property
    def batch_size(self) -> int | None:
        return self._options["batch_size"] or None

    @property
    def drop_last(self) -> bool:
        return bool(self._options["drop_last"])

    @property
    def batch_sampler(self) -> Iterable[Any] | None:
        return self._batch_sampler

    @property
    def sampler(self) -> _Sampler:
        """For code that calls `loader.sampler.set_epoch`."""
        return _Sampler(self)


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self.set_epoch = loader.set_epoch


def _shuffle_mode(shuffle: Any) -> int:
    if isinstance(shuffle, str) and shuffle == "block":
        return _BLOCK_SHUFFLE
    if shuffle is None or _arguments.is_flag(shuffle):
        return int(bool(shuffle))
    raise InvalidValueError(f'shuffle must be False, True or "block", not {shuffle!r}')


def _warn_of_narrow_window(state: dict[str, Any]) -> None:
    block, window = state["block_rows"], state["window_rows"]
    if window < block:
        warn(
            f"shuffle_window holds {window} rows and a block {block}, so a batch has only "
            "neighbouring rows: both sizes are in bytes, and the window should hold many blocks"
        )


def _repeated(items: Iterable[Any]) -> Iterator[Any]:
    while True:
        empty = True
        for item in items:
            empty = False
            yield item
        if empty:
            raise InvalidValueError("repeat needs a batch_sampler that yields ids on every pass")


def prefetch(
    fields: FieldsLike,
    items: Iterable[Item],
    ids: Callable[[Item], Any] | None = None,
    **loader_options: Any,
) -> Generator[tuple[Item, Any], None, None]:
    """Yields `(item, batch)` for each item, looking a few items ahead.

    Row i of the batch is row `ids(item)[i]`. Without `ids`, each item is the ids themselves.
    `loader_options` are those of `Loader`.
    """
    if ids is not None and not callable(ids):
        raise _arguments.wrong_type("ids", "a function from an item to its row ids", ids)
    if items is None or "batch_sampler" in loader_options:
        raise InvalidValueError("prefetch takes its ids from items, which must be an iterable")
    for name in "batch_size", "shuffle", "drop_last":
        if loader_options.get(name):
            raise InvalidValueError(f"prefetch takes no {name}: each item's ids are one batch")
    loader = Loader(fields, batch_sampler=items, **loader_options)

    def pairs() -> Generator[tuple[Item, Any], None, None]:
        with loader:
            yield from loader._iterate((lambda item: item) if ids is None else ids)

    return pairs()
