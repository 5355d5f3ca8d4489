"""One pass over the user's sampler: forming its batches, and taking this rank's share of them."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import traceback
import zlib
from typing import TYPE_CHECKING, Any

from stloader._ids import host_ids
from stloader._warn import warn
from stloader.errors import StateError

if TYPE_CHECKING:
    from stloader._samplers import SamplerOrder


@dataclasses.dataclass
class Position:
    """A place in the sampler's output. Its members are the keys of a saved state."""

    epoch: int = 0
    sampler_epoch: int | None = None  # what the sampler's own `set_epoch` was last given
    position: int = 0  # the sampler's items that are used up, by all ranks together
    finished: bool = False  # whether those were all that the epoch has
    sampler_state: Any = None  # from the sampler's own `state_dict`, if it has one
    checksum: int | None = None  # of the epoch's first item, to notice another order on resuming
    padding: list[Any] | None = None  # the epoch's first batches, if they cannot be re-read


@dataclasses.dataclass(eq=False)
class SampledBatch:
    """One batch of ids for this rank."""

    item: Any  # as the sampler gave it
    ids: Any  # a NumPy array
    source: SamplerPass
    position: Position  # after this batch, and after the other ranks' batches of the same step
    place: tuple[int, int]  # its epoch and its number among all ranks, for its random crops
    receipt: list[None] = dataclasses.field(default_factory=list)  # filled once it is submitted

    def position_after(self) -> Position:
        """`position`, or the end of the pass if this has turned out to be its last batch."""
        end = self.source.end
        return end if end and end.position == self.position.position else self.position


def _ended_a_generator(error: BaseException) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_code.co_flags & inspect.CO_GENERATOR for frame in frames)


class SamplerPass:
    """One pass over the sampler, in steps. In each step, every rank gets one batch in turn.

    Ctrl-C may raise at any line, so every method can be called again and then goes on.
    """

    def __init__(self, order: SamplerOrder, start: Position, first_number: int) -> None:
        """`first_number` is how many batches the iterator has had from earlier passes."""
        self._order = order
        self.start = start
        self.first_number = first_number
        self.end: Position | None = start if start.finished else None  # set once it is reached
        self.may_be_empty = False
        self._rank, self._world_size = order.ranks.settled()
        # `chain` stays exhausted, even if the user's iterator would begin again.
        self._items = itertools.chain(() if start.finished else order.iterate_sampler(start.epoch))
        self._position = 0 if start.sampler_state is None else start.position  # items read
        self._partial: list[Any] = []  # the items of a batch that is being read
        self._latest: list[Any] = []  # the items of the last whole batch
        self._latest_ids: Any = None  # and their ids, once converted
        self._count = 0  # batches read since `start`
        self._own: tuple[int, int, Any, Any] | None = None  # latest step, position, item and ids
        self._checksum = start.checksum
        self._was_cut_off = False
        # The epoch's first items with their ids, for the ranks that the last step leaves out.
        self._padding = [(ids, ids) for ids in start.padding or ()]
        self._padding_until = self._position  # the position up to which they have been kept

    def read_batch(self, number: int) -> SampledBatch | None:
        """This rank's batch of that number, or None at the end. Ask for each number in turn."""
        step, world_size = number - self.first_number, self._world_size
        if self._own is None or self._own[0] != step:
            if self._read_until(step * world_size + self._rank + 1):
                self._own = step, self._position - len(self._latest), *self._latest_batch()
            elif self._order.pad and self._count > step * world_size:
                missing = self._rank - self._count % world_size
                padding = self._padding[missing % len(self._padding)]
                self._own = step, self._position + missing, *padding
            else:
                return None
        if self._rank + 1 < world_size:
            self._read_until((step + 1) * world_size)  # the later ranks' batches
        _, position, item, ids = self._own
        place = self._order.place_of(self.start.epoch, position)
        return SampledBatch(item, ids, self, self.end or self._position_now(), place)

    def _position_now(self, finished: bool = False) -> Position:
        """The position after the items that have been read, with the sampler's state for it."""
        state, start = self._order.snapshot(), self.start
        padding = None
        if state is not None and self._padding and not finished:
            padding = [ids for _, ids in self._padding]
        return Position(
            start.epoch,
            start.sampler_epoch,
            self._position,
            finished,
            state,
            self._checksum,
            padding,
        )

    def _read_until(self, count: int) -> bool:
        """Skips to `start`, and reads until `count` batches are read. False if there are fewer."""
        size = self._order.batch_size or 1
        while self._count < count and not self.end:
            self._remember_latest()
            to_skip = self.start.position - self._position
            self._read_one(min(size, to_skip) if to_skip > 0 else size, is_skipped=to_skip > 0)
        self._remember_latest()
        return self._count >= count

    def _read_one(self, size: int, is_skipped: bool) -> None:
        """Reads the next `size` items into `_latest`, or sets `end`."""
        items = self._partial
        try:
            items.extend(itertools.islice(self._items, size - len(items)))
        except BaseException as error:
            self._was_cut_off |= _ended_a_generator(error)
            raise
        if len(items) < size and self._was_cut_off:
            raise StateError(
                "the rest of this epoch is lost, because the sampler's generator was interrupted "
                "and cannot go on: load a state_dict() to resume"
            )
        if len(items) < (size if self._order.drop_last else 1):
            if is_skipped:
                warn(
                    f"the state is at item {self.start.position} of the sampler, which has only "
                    f"{self._position}, so this epoch is empty: resume with the same sampler"
                )
            self.end = self._position_now(finished=True)
            return
        after: Any = self._position + len(items), self._count + (not is_skipped), items, None, []
        self._position, self._count, self._latest, self._latest_ids, self._partial = after

    def _latest_batch(self) -> tuple[Any, Any]:
        """The last batch that was read, as the sampler's item and as an array of ids."""
        order = self._order
        item = self._latest if order.batch_size else self._latest[0]
        if self._latest_ids is None:
            try:
                ids = host_ids(item if order.ids_of is None else order.ids_of(item))
            except StopIteration as error:  # it would pass for the end of the epoch
                raise RuntimeError("the ids function raised StopIteration") from error
            # The sampler may reuse its buffer for the other ranks' batches.
            self._latest_ids = ids.copy() if self._world_size > 1 else ids
        return item, self._latest_ids

    def _remember_latest(self) -> None:
        """Keeps what is needed later of an epoch's first batches: a checksum, and the padding."""
        if not self._latest:
            return
        if self._position == len(self._latest):
            self._check_first_item()
        wanted = self._order.pad and len(self._padding) < self._world_size - 1
        if wanted and self._padding_until < self._position:
            padding = [*self._padding, self._latest_batch()]
            self._padding, self._padding_until = padding, self._position

    def _check_first_item(self) -> None:
        """Warns if a pass that resumes by skipping does not begin as the saved one did."""
        order = self._order
        if order.ids_of is not None or not order.same_on_all_ranks:
            return
        ids = self._latest_batch()[1][: 1 if order.batch_size else None]
        expected, self._checksum = self._checksum, zlib.crc32(ids.astype("int64").tobytes())
        if expected not in (None, self._checksum):
            warn(
                "the sampler gives another order than when the state was saved, so this epoch "
                "will repeat some rows and miss others: give the sampler a set_epoch() that fixes "
                "its order, or state_dict() and load_state_dict(); or use shuffle=True"
            )
