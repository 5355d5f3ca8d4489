"""The user's sampler between passes: its epoch, its saved state, and where the next pass begins."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

from stloader import _arguments
from stloader._ids import host_ids
from stloader._length_batches import LengthBatches
from stloader._placement import Ranks
from stloader._sampler_pass import Position, SampledBatch, SamplerPass
from stloader.errors import InvalidTypeError, InvalidValueError, StateError

_STATE_VERSION = 1


def _has_state(sampler: Any) -> bool:
    return hasattr(sampler, "state_dict") and hasattr(sampler, "load_state_dict")


class SamplerOrder:
    """The user's sampler, and the position at which its next pass begins.

    The methods that move the position follow the same rules as those of the C loader.
    """

    fixed_place: tuple[int, int] | None = None  # for `peek`: that of the one batch

    def __init__(
        self,
        sampler: Iterable[Any],
        ranks: Ranks,
        *,
        shard: bool = False,
        batch_size: int = 0,
        drop_last: bool = False,
        pad: bool = True,
        repeat: bool = False,
    ) -> None:
        """With a `batch_size`, each item of the sampler is one id. Without, it is a whole batch."""
        self.sampler = sampler
        self._all_ranks = ranks
        self.ranks = ranks if shard else Ranks(0, 1)  # those that share the sampler's batches
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.pad = pad
        self.repeat = repeat
        self.ids_of: Callable[[Any], Any] | None = None  # for `prefetch`: from an item to its ids
        self.position = Position()
        self._sampler_epoch: int | None = None
        self._loaded = False  # `position` is from a saved state
        self._stays_finished = False  # `set_epoch` has named the epoch of a finished state
        self._may_be_used_up = False  # the sampler has loaded the state that ended its last pass
        self._peeked: SamplerPass | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_peeked": None}

    @property
    def same_on_all_ranks(self) -> bool:
        """False if there are several ranks, each with a sampler of its own."""
        return self.ranks is self._all_ranks or self._all_ranks.expected()[1] == 1

    @property
    def runs_user_code(self) -> bool:
        """Whether reading a batch may run Python code of the user's, which Ctrl-C could break."""
        return self.ids_of is not None or type(self.sampler) not in (list, tuple, LengthBatches)

    @property
    def sampler_follows_epoch(self) -> bool:
        """Whether the sampler is asked for the loader's epoch at each pass, and keeps none."""
        return isinstance(self.sampler, LengthBatches) and self.sampler.epoch is None

    def place_of(self, epoch: int, position: int) -> tuple[int, int]:
        """The two numbers that decide the random crops of the batch at a position."""
        rank, world_size = (0, 1) if self.same_on_all_ranks else self._all_ranks.expected()
        return self.fixed_place or (epoch, position * world_size + rank)

    def iterate_sampler(self, epoch: int) -> Iterator[Any]:
        """The sampler's items, for a pass in that epoch of the loader."""
        sampler: Any = self.sampler
        items: Iterator[Any] = (
            sampler.batches_of(epoch) if self.sampler_follows_epoch else iter(sampler)
        )
        return items

    def __len__(self) -> int:
        """This rank's batches in an epoch."""
        if not isinstance(self.sampler, Sized):
            name = "sampler" if self.batch_size else "batch_sampler"
            raise InvalidTypeError(f"this loader has no len(), since its {name} has none")
        batches, rest = divmod(len(self.sampler), self.batch_size or 1)
        batches += bool(rest and not self.drop_last)
        rank, world_size = self.ranks.expected()
        return len(range(0 if self.pad else rank, batches, world_size))

    def _samplers(self) -> tuple[Any, Any]:
        """The sampler, and the one inside it if it is like PyTorch's BatchSampler."""
        return self.sampler, getattr(self.sampler, "sampler", None)

    def tell_epoch(self, epoch: int) -> None:
        """Calls the sampler's own `set_epoch`, unless that might undo a state just loaded."""
        if self._loaded and epoch == self.position.epoch == self._sampler_epoch:
            return
        for sampler in self._samplers():
            if set_epoch := getattr(sampler, "set_epoch", None):
                set_epoch(epoch)
                self._sampler_epoch = epoch

    def _current_sampler_epoch(self) -> int | None:
        """Prefers the sampler's `epoch`, since the user may call its `set_epoch` directly."""
        for sampler in self._samplers():
            if hasattr(sampler, "set_epoch") and type(getattr(sampler, "epoch", None)) is int:
                return int(sampler.epoch)
        return self._sampler_epoch

    def snapshot(self) -> Any:
        """A copy of the sampler's own state, or None. `prefetch` saves no state."""
        sampler: Any = self.sampler
        wanted = _has_state(sampler) and self.ids_of is None
        return copy.deepcopy(sampler.state_dict()) if wanted else None

    def stop_at(self, position: Position) -> None:
        """Records how far an iterator came that has handed out a batch."""
        self.position, self._loaded = position, False

    def begin_epoch(self) -> None:
        """Goes on to the next epoch, unless this one is yet to begin or was loaded unfinished."""
        at = self.position
        if (at.finished and not self._stays_finished) or (at.position and not self._loaded):
            self.position, self._loaded = Position(at.epoch + 1), False

    def set_epoch(self, epoch: int) -> None:
        """Moves to the start of an epoch. A position just loaded in that epoch is kept."""
        self._loaded = self._loaded and epoch == self.position.epoch
        self._stays_finished = self._loaded and self.position.finished
        if not self._loaded:
            self.position = Position(epoch)

    def current_position(self) -> Position:
        """`position`, with the sampler's present state if its epoch has not begun."""
        at = self.position
        if at.position or at.finished:
            return at
        if self._peeked:
            return dataclasses.replace(self._peeked.start, epoch=at.epoch)
        return Position(at.epoch, self._current_sampler_epoch(), sampler_state=self.snapshot())

    @staticmethod
    def state_at(position: Position) -> dict[str, Any]:
        """A position as the dict that `Loader.state_dict` returns."""
        members = dataclasses.asdict(position)
        if position.padding:
            members["padding"] = [ids.tolist() for ids in position.padding]
        return {"version": _STATE_VERSION, **{k: v for k, v in members.items() if v is not None}}

    def load_state(self, state: Mapping[str, Any]) -> None:
        at = _read_position(state)
        if (at.sampler_state is not None) != _has_state(self.sampler):
            has = "has no" if at.sampler_state is None else "has a"
            raise InvalidValueError(
                f"the state {has} part from the sampler's own state_dict(), so it is of another "
                f"kind of sampler than this {type(self.sampler).__name__}"
            )
        self._loaded = self._stays_finished = False
        if at.sampler_epoch is not None:
            self.tell_epoch(at.sampler_epoch)
        self._restore(at)
        self.position, self._loaded = at, True
        self._may_be_used_up = at.finished and at.sampler_state is not None
        if at.sampler_state is not None or at.position:
            self._peeked = None

    def _restore(self, position: Position) -> None:
        """Gives the sampler its own part of a position, if it has one."""
        sampler: Any = self.sampler
        if position.sampler_state is not None:
            sampler.load_state_dict(copy.deepcopy(position.sampler_state))

    def open_pass(self) -> SamplerPass:
        """Begins a pass over the sampler at `position`."""
        start = self.current_position()
        if start.position and not start.finished:
            self._restore(start)  # an earlier pass may have read ahead, and handed out nothing
        opened = self._peeked or SamplerPass(self, start, 0)
        opened.start = start
        opened.may_be_empty = self._may_be_used_up and not start.finished
        self._peeked, self._stays_finished = None, False
        return opened

    def following_pass(self, ended: SamplerPass, number: int) -> SamplerPass | None:
        """The pass that gives the iterator's batch `number`, now that `ended` has no more."""
        was_empty = number == ended.first_number
        epoch = ended.start.epoch
        # Some samplers give one empty pass after they load a finished state, and some do not.
        if not (was_empty and ended.may_be_empty):
            self._may_be_used_up = self._may_be_used_up and was_empty
            if not self.repeat:
                return None
            if was_empty and not ended.start.position:
                raise InvalidValueError("repeat needs a sampler that yields ids on every pass")
            epoch += 1
        start = Position(epoch, self._current_sampler_epoch(), sampler_state=self.snapshot())
        return SamplerPass(self, start, number)

    def peek(self, after: Position | None, is_being_read: bool) -> SampledBatch | None:
        """The first batch of the next pass. `after` is where an iterator has come to, if any."""
        trial = copy.copy(self)
        trial._peeked, trial._stays_finished = self._peeked, False
        if after:
            trial.stop_at(after)
        trial.begin_epoch()
        if _has_state(self.sampler):
            trial.sampler = copy.deepcopy(self.sampler)
        elif not any(hasattr(sampler, "set_epoch") for sampler in self._samplers()):
            # This sampler may never give the same order again, so the next iter gets this pass.
            if is_being_read and isinstance(self.sampler, Iterator):
                raise StateError("peek() would take a batch from the loop that reads this sampler")
            self._peeked = trial.open_pass()
            return self._peeked.read_batch(0)
        opened = trial.open_pass()
        if (batch := opened.read_batch(0)) or not opened.may_be_empty:
            return batch
        return trial.open_pass().read_batch(0)


def _read_position(state: Mapping[str, Any]) -> Position:
    """Checks a saved state, and turns it into a Position."""
    for key in "version", "epoch", "position", "finished":
        if key not in state:
            raise InvalidValueError(
                f"this is no state of a loader with a sampler: it lacks {key!r}"
            )
    if _arguments.integer("the state's version", state["version"], 1) > _STATE_VERSION:
        raise InvalidValueError(f"the state has version {state['version']}: upgrade stloader")
    names = [member.name for member in dataclasses.fields(Position)]
    at = Position(**copy.deepcopy({name: state[name] for name in names if name in state}))
    at.epoch = _arguments.integer("the state's epoch", at.epoch)
    at.position = _arguments.integer("the state's position", at.position)
    at.padding = at.padding and [host_ids(ids) for ids in at.padding]
    return at
