"""`stloader.Loader`."""

from __future__ import annotations

import copy
import json
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from stloader import _arguments, _core, _mistakes, _options, _sharding
from stloader._array import Array
from stloader._draws import draws_of_loader
from stloader._fields import Fields
from stloader._frameworks import FRAMEWORKS
from stloader._iterators import Epoch, Progress, SampledEpoch
from stloader._native import NativeLoader
from stloader._placement import Ranks, requested_device
from stloader._sampler_pass import Position
from stloader._samplers import SamplerOrder
from stloader.errors import InvalidValueError

if TYPE_CHECKING:
    from typing_extensions import Self

FieldsLike: TypeAlias = "Array | Sequence[Any] | Mapping[Any, Any] | Fields"


class Loader:
    """An iterable of batches that are already on the device.

    Args:
        fields: An `Array`, or nested tuples, lists and dicts of them, all of one length. A batch
            has the same structure. Or a mixture from `stloader.mix`.
        batch_size: Rows per batch on each rank.
        shuffle: True permutes all rows. "block" makes large reads and mixes rows in a window.
        block_bytes: The block shuffle's read size.
        shuffle_window: The bytes that a rank mixes at once in the block shuffle.
        seed: The same on every rank.
        drop_last: Drop the epoch's last, short global batch.
        repeat: Go on through the epochs without end.
        weights: One for each row. Rows are then drawn with replacement, in proportion to them.
        num_samples: The draws of an epoch. By default the number of rows.
        sampler: An iterable of single ids, instead of `shuffle`.
        batch_sampler: An iterable of id sequences, instead of `batch_size` and `shuffle`.
        shard_sampler: True gives rank r every `world_size`-th batch of the sampler, from batch r.
            False says that the sampler is this rank's own.
        with_index: Yield `(batch, ids)`.
        transform: A function that `next` applies to each batch.
        device: "cpu", "cuda", "cuda:N" or a JAX sharding. By default the current GPU, else the CPU.
        framework: "torch", "numpy", "jax", "cupy" or "dlpack".
        rank: By default from `torch.distributed`, else 0.
        world_size: By default from `torch.distributed`, else 1.
        group: The process group that gives `rank` and `world_size`.
        pad: Fill up the last global batch, so that all ranks get equal batches. False gives each
            row exactly once.
        prefetch: Finished batches kept ready on the device.
        memory: The host memory budget, in bytes or as "4GiB".
        gpu_memory: The GPU memory in which rows may be kept, in the same form; 0 for none. By
            default up to a hundredth of the GPU's.
        share: Whether this host's processes hold one copy of the data between them. By default
            they do if the host has several ranks.
        io: "auto", "direct", "buffered", "pread" or "resident".
    """

    # The defaults are here so that pickles which lack an attribute still open.
    _sampled: SamplerOrder | None = None
    _transform: Callable[[Any], Any] | None = None
    _latest_iterator: weakref.ref[Epoch] | None = None
    _progress: Progress | None = None  # of that iterator, until the loader moves on
    _next_epoch: int | None = None  # from a set_epoch in mid-epoch, for the next iter
    _trainer_epoch: int | None = None  # the last epoch given to `loader.sampler.set_epoch`
    _has_trainer = False  # `sampler.set_epoch` was called, here or before the loaded state
    _is_resuming = False  # a state was loaded, and the loader has not moved since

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
        weights: Any = None,
        num_samples: int | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        shard_sampler: bool | None = None,
        with_index: bool = False,
        transform: Callable[[Any], Any] | None = None,
        device: Any = None,
        framework: str = "torch",
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        pad: bool = True,
        prefetch: int = 2,
        memory: int | str | None = None,
        gpu_memory: int | str | None = None,
        share: bool | None = None,
        io: str = "auto",
    ) -> None:
        structure = Fields(fields)
        structure.draws = draws_of_loader(structure.draws, weights, num_samples)
        options = {
            "batch_size": 0
            if batch_size is None
            else _arguments.integer("batch_size", batch_size, 1),
            "shuffle": _options.shuffle_number(shuffle),
            "block_bytes": _arguments.byte_count("block_bytes", block_bytes),
            "shuffle_window": _arguments.byte_count("shuffle_window", shuffle_window),
            "seed": _arguments.integer("seed", seed, 0, _arguments.UINT64_MAX),
            "drop_last": _arguments.flag("drop_last", drop_last),
            "repeat": _arguments.flag("repeat", repeat),
            "with_index": _arguments.flag("with_index", with_index),
            "no_pad": not _arguments.flag("pad", pad),
            "prefetch": _arguments.integer("prefetch", prefetch, 1, _arguments.INT32_MAX),
            "memory": _arguments.byte_count("memory", memory),
            "gpu_memory": _options.gpu_memory_number(gpu_memory),
            "share": _options.share_number(share),
            "io": _options.io_number(io),
        }
        _options.check_samplers(options, sampler, batch_sampler, shard_sampler)
        if transform is not None and not callable(transform):
            raise _arguments.wrong_type("transform", "a function of a batch", transform)
        self._transform = transform
        framework = _arguments.choice("framework", framework, FRAMEWORKS)
        ranks = given_ranks = _options.ranks_of(rank, world_size, group)

        is_for_jax = framework == "jax" and hasattr(device, "local_hardware_id")
        jax_device = device if is_for_jax else None
        if _sharding.is_sharding(device):
            _sharding.check(device, framework, options, world_size)
            _sharding.check_fields(device, structure.arrays)
            jax_device, device = device, _sharding.first_local_device(device)

        if (source := batch_sampler if sampler is None else sampler) is not None:
            self._sampled = SamplerOrder(
                source,
                ranks,
                shard=bool(shard_sampler),
                batch_size=options["batch_size"],
                drop_last=drop_last,
                pad=pad,
                repeat=repeat,
            )
            # The C loader then only fetches the rows whose ids it is given.
            options |= {"batch_size": 0, "drop_last": False, "repeat": False}
            ranks = Ranks(0, 1)
        self._native = NativeLoader(
            structure, options, ranks, framework, requested_device(device, framework), jax_device
        )
        self._native.handle()  # so that the C library checks the arguments now
        if self._sampled is not None and shard_sampler is None and given_ranks.names_several():
            self._native.warner.warn(_mistakes.IGNORED_RANKS)

    def _yield_items(self, ids_of: Callable[[Any], Any]) -> None:
        """Makes iterators yield `(item, batch)` for each item of the batch_sampler."""
        assert self._sampled is not None
        self._sampled.ids_of = ids_of

    def __iter__(self) -> Iterator[Any]:
        """Ends earlier iterators and starts an epoch: the next one, if a batch was handed out."""
        return self._begin_iterator()

    def _begin_iterator(self) -> Epoch:
        native, sampled = self._native, self._sampled
        pipeline = native.start()
        if native.current_ranks()[1] > 1 and _mistakes.is_read_by_accelerate():
            native.warner.warn(_mistakes.SHARDED_TWICE)
        if self._progress and self._is_iterating():
            self._progress.superseded = self._progress.cancelled = self._progress.ended = True
        with pipeline.lock:
            if self._next_epoch is not None:
                self._move_to_epoch(self._next_epoch)
            self._leave_iterator(None)
            native.begin_epoch()
        if sampled is None:
            iterator = Epoch(pipeline, self._transform)
            iterator.progress.start = self._saved_position()
        else:
            sampled.begin_epoch()
            ahead = native.options["prefetch"] + 1
            iterator = SampledEpoch(pipeline, self._transform, sampled, ahead)
        self._latest_iterator, self._progress = weakref.ref(iterator), iterator.progress
        native.pass_on_warnings()
        return iterator

    def _is_iterating(self) -> bool:
        """Whether the user still holds an iterator that has not ended."""
        return bool(
            self._latest_iterator
            and self._latest_iterator()
            and self._progress
            and not self._progress.ended
        )

    def _leave_iterator(self, epoch: int | None) -> None:
        """Takes over the position of the last iterator, before a move to `epoch` or the next."""
        progress = self._progress
        if progress is None or not progress.has_begun:
            return
        mistake = self._mistake_in_leaving(progress, epoch)
        if progress.handed_out:
            if self._sampled is not None and (position := self._sampler_position()):
                self._sampled.stop_at(position)
            self._is_resuming = False
        elif progress.is_holding_batch and self._sampled is None:
            self._native.load_state(self._saved_position())  # takes back the interrupted batch
        self._progress = None
        if mistake:
            self._native.warner.warn(mistake)

    def _mistake_in_leaving(self, progress: Progress, epoch: int | None) -> str | None:
        """The warning, if `next(iter(loader))` was probably meant to look and move nothing."""
        only_looked = progress.handed_out == 1 and (progress.cancelled or not progress.ended)
        if not only_looked or (self._has_length() and len(self) == 1):
            return None
        if self._is_resuming and epoch in (None, self._saved_position()["epoch"]):
            return _mistakes.LOOKED_AFTER_LOADING
        native = self._native
        epochs_differ = native.options["shuffle"] != _core.STL_SHUFFLE_NONE or native.fields.draws
        if epoch is None and epochs_differ and native.current_ranks()[1] > 1:
            return _mistakes.LOOKED_ON_ONE_RANK
        return None

    def _move_to_epoch(self, epoch: int) -> None:
        self._leave_iterator(epoch)
        self._is_resuming = self._is_resuming and epoch == self._saved_position()["epoch"]
        (self._native if self._sampled is None else self._sampled).set_epoch(epoch)
        self._next_epoch = None
        if self._progress and self._sampled is None:  # an iterator that has not begun moves along
            self._progress.start = self._saved_position()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that comes next. A position just loaded in that epoch is kept."""
        epoch = _arguments.integer("epoch", epoch)
        if self._sampled is not None and not self._sampled.sampler_follows_epoch:
            self._sampled.tell_epoch(epoch)
        self._trainer_epoch = None
        if self._progress and self._progress.has_begun and self._is_iterating():
            self._next_epoch = epoch
        else:
            self._move_to_epoch(epoch)

    def _set_trainer_epoch(self, epoch: int) -> None:
        """`set_epoch` for a trainer, whose own count of epochs may lag behind the loader's.

        A trainer may run through a short loader several times in one of its epochs. When it
        resumes, it names its own epoch again, and that must not move the loader back.
        """
        epoch = _arguments.integer("epoch", epoch)
        self._has_trainer = True
        has_moved_on = self._progress and self._progress.has_begun
        is_named_again = self._is_resuming and not has_moved_on and epoch == self._trainer_epoch
        if is_named_again and (self._is_iterating() or epoch != self._saved_position()["epoch"]):
            return
        self.set_epoch(epoch)
        self._trainer_epoch = epoch

    def _sampler_position(self) -> Position | None:
        """With a sampler: how far the last iterator has come, if it has begun."""
        progress = self._progress
        return progress.positions.get(progress.handed_out) if progress else None

    def _saved_position(self) -> dict[str, Any]:
        """The state after the batches that have reached the user."""
        if self._sampled is not None:
            position = self._sampler_position() or self._sampled.current_position()
            return self._sampled.state_at(position)
        state: dict[str, Any] = json.loads(self._native.ask("save_state"))
        if self._progress and self._progress.is_holding_batch:
            # Ctrl-C has kept the last batch from the user, so go back to that batch's start.
            start, step = self._progress.start, self._step_size()
            first = start["position"] if start["epoch"] == state["epoch"] else 0
            state["position"] = first + (state["position"] - first - 1) // step * step
        return state

    def _step_size(self) -> int:
        """By how much a whole batch on every rank advances the state's position."""
        sampled = self._sampled
        ranks = self._native.current_ranks() if sampled is None else sampled.ranks.expected()
        return (self.batch_size or 1) * ranks[1]

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed out so far: JSON-able, the same on all ranks."""
        if self._next_epoch is not None and not (self._is_iterating() or self._native.is_closed):
            self._move_to_epoch(self._next_epoch)
        state = self._saved_position()
        trainer_differs = self._has_trainer and self._trainer_epoch not in (None, state["epoch"])
        if self._next_epoch is None and trainer_differs:
            state["trainer_epoch"] = self._trainer_epoch
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Ends any iterator. The next one goes on from `state`, on any world size."""
        try:
            position = {**state}
            if self._sampled is None:
                json.dumps(position)
        except (TypeError, ValueError):
            raise _arguments.wrong_type("state", "a dict from state_dict()", state) from None
        trainer_epoch = position.pop("trainer_epoch", position.get("epoch"))
        (self._native if self._sampled is None else self._sampled).load_state(position)
        if self._progress:
            self._progress.cancelled = self._progress.ended = True
        self._progress = self._next_epoch = None
        self._trainer_epoch, self._is_resuming = trainer_epoch, True
        self._has_trainer |= "trainer_epoch" in state
        self._native.pass_on_warnings()

    def peek(self) -> Any:
        """The batch that the next `iter` would begin with. The loader does not move."""
        native = self._native.copy_for_one_batch()
        looker = Loader.__new__(Loader)
        looker._native, looker._transform = native, self._transform
        if self._sampled is None:
            native.moves = [(_core.Loader.load_state, json.dumps(self._next_position()))]
        else:
            progress = self._progress
            after = self._sampler_position() if progress and progress.handed_out else None
            first = self._sampled.peek(after, self._is_iterating())
            looker._sampled = SamplerOrder([first.ids] if first else [], Ranks(0, 1))
            looker._sampled.fixed_place = first.place if first else None
        with looker:
            for batch in looker:
                return batch
        raise InvalidValueError("there is no batch to look at: this rank's next epoch is empty")

    def _next_position(self) -> dict[str, Any]:
        """Without a sampler: the state from which the next `iter` would go on."""
        state = self._saved_position()
        if self._next_epoch is not None:
            return state | {"epoch": self._next_epoch, "position": 0}
        if self._progress and self._progress.handed_out:
            return state | {"epoch": state["epoch"] + 1, "position": 0}
        return state

    def _has_length(self) -> bool:
        return self._sampled is None or isinstance(self._sampled.sampler, Sized)

    def __len__(self) -> int:
        """This rank's batches in an epoch."""
        return int(self._native.ask("batches")) if self._sampled is None else len(self._sampled)

    def __bool__(self) -> bool:
        return not self._has_length() or len(self) > 0

    def stats(self) -> dict[str, Any]:
        """Which I/O path is in use and why, and counters since the loader was made."""
        return {**self._native.ask("stats"), "device": self.device}

    def explain(self) -> str:
        """Says where the rows come from, what limits the loader, and which argument would help."""
        text: str = self._native.ask("explain")
        return text

    def close(self) -> None:
        """Ends the threads and frees the memory. Batches that are still held stay valid."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        if exception and isinstance(exception[1], KeyboardInterrupt):
            self._native.close(exception[1])
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for a spawned process, starts afresh from this loader's position."""
        native = copy.copy(self._native)
        if self._native.pipeline and self._sampled is None:
            native.moves = [(_core.Loader.load_state, json.dumps(self._saved_position()))]
        sampled = copy.copy(self._sampled)
        if sampled is not None and (position := self._sampler_position()):
            sampled.stop_at(position)
        changes = {
            "_native": native,
            "_sampled": sampled,
            "_latest_iterator": None,
            "_progress": None,
        }
        return self.__dict__ | changes

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state if "_native" in state else _from_first_release(state))

    @property
    def device(self) -> str | None:
        """Such as "cpu" or "cuda:0"; None until the first `iter` settles it."""
        if self._native.pipeline is None:
            return None
        gpu = self._native.pipeline.framework.gpu
        return "cpu" if gpu is None else f"cuda:{gpu}"

    @property
    def dataset(self) -> Array | Fields:
        """The one Array, or an object that holds the `fields`. Its `len()` is the row count."""
        fields = self._native.fields
        if fields.draws and fields.draws.is_mixture:
            return fields
        if isinstance(fields.fields, Array):
            return fields.fields
        return Fields(fields.fields) if fields.draws else fields

    @property
    def batch_size(self) -> int | None:
        if self._sampled is not None:
            return self._sampled.batch_size or None
        return int(self._native.options["batch_size"])

    @property
    def drop_last(self) -> bool:
        if self._sampled is not None:
            return bool(self._sampled.drop_last)
        return bool(self._native.options["drop_last"])

    @property
    def batch_sampler(self) -> Iterable[Any] | None:
        sampled = self._sampled
        return None if sampled is None or sampled.batch_size else sampled.sampler

    @property
    def sampler(self) -> _Sampler:
        """For trainers, which call `loader.sampler.set_epoch`."""
        return _Sampler(self)


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self.set_epoch = loader._set_trainer_epoch


def _from_first_release(old: dict[str, Any]) -> dict[str, Any]:
    """Converts the attributes in a pickle that stloader 0.1 wrote. A subclass's own are kept."""
    unused = "_place", "_handle", "_pipeline", "_iterator", "_last_answers"
    new = {name: value for name, value in old.items() if name not in unused}
    parts = (new.pop(name) for name in ("_fields", "_options", "_ranks", "_framework", "_device"))
    new["_native"] = NativeLoader(*parts)
    new["_native"].moves = new.pop("_moves")
    sampler, repeat = new.pop("_batch_sampler"), new.pop("_repeat")
    if sampler is not None:
        new["_sampled"] = SamplerOrder(sampler, Ranks(0, 1), repeat=repeat)
    return new
