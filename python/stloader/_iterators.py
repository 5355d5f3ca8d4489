"""The iterators over a loader's epochs.

Ctrl-C may raise at any line here, and a later `next` must go on as if it had not. So each step
either can be repeated, or records its result in the same statement that makes it.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable
from typing import Any

from stloader import _core
from stloader._frameworks import Tensors
from stloader._interruptible import append_result, call_delaying_ctrl_c
from stloader._pipeline import Pipeline, exiting
from stloader._ragged import Ragged
from stloader._sampler_pass import Position, SampledBatch, SamplerPass
from stloader._samplers import SamplerOrder
from stloader._warn import warn
from stloader.errors import StateError

Transform = Callable[[Any], Any]


class Progress:
    """How far an iterator has come. The loader keeps this after the user drops the iterator."""

    def __init__(self) -> None:
        # A batch goes from the C loader to `taken`, from there to `ready`, and then to the user.
        self.taken: list[tuple[_core.Tensor, ...]] = []  # at most one batch; () is an epoch's end
        self.ready: dict[int, list[Any]] = collections.defaultdict(list)  # at most one per thread
        self.built = 0  # batches that have left `taken`
        self.start: dict[str, Any] = {}  # without a sampler: the state before the first batch
        self.positions: dict[int, Position] = {}  # with a sampler: after so many batches
        self.ended = False
        self.cancelled = False  # ended by the loader, so a batch that is ready no longer counts
        self.superseded = False  # cancelled by a new iterator, and the user has not been told

    @property
    def handed_out(self) -> int:
        return self.built - sum(map(len, list(self.ready.values())))

    @property
    def is_holding_batch(self) -> bool:
        """Whether a batch has left the C loader and not reached the user, as after Ctrl-C."""
        return any(self.taken) or self.handed_out < self.built

    @property
    def has_begun(self) -> bool:
        return bool(self.built or any(self.taken) or self.positions)


class Epoch(_core.Iterator):
    """The batches up to the C loader's next end of an epoch."""

    def __init__(self, pipeline: Pipeline, transform: Transform | None = None) -> None:
        self._pipeline = pipeline
        self._transform = transform
        self.progress = Progress()

    def _prepare(self) -> list[Any]:
        """Returns a list with the next batch. The base class's `__next__` takes it from there."""
        progress = self.progress
        ready = progress.ready[threading.get_ident()]
        try:
            with self._pipeline.lock:
                if progress.cancelled or not (ready or self._wait()):
                    raise self._reason_for_end()
                if ready:
                    return ready
                if self._transform is None:
                    self._build(ready)
                else:  # a transform that works in place must not run twice
                    call_delaying_ctrl_c(self._build, ready)
                return ready
        except StateError:
            if exiting.is_set() and threading.current_thread().daemon:
                raise SystemExit from None  # ends the thread without a message
            raise

    def _wait(self) -> bool:
        """Waits until `taken` holds a batch's tensors. Returns False at the end."""
        pipeline, progress = self._pipeline, self.progress
        taken = progress.taken
        while not progress.ended:  # signal handlers run between the C loader's short waits
            if not taken:
                pipeline.handle.next(taken, pipeline.framework.current_stream())
            elif taken[0]:
                if pipeline.may_meet_bad_images:
                    pipeline.warner.pass_on(pipeline.handle.warning)
                return True
            else:
                progress.ended = True
                pipeline.warner.pass_on(pipeline.handle.warning)
        return False

    def _build(self, ready: list[Any]) -> None:
        """Turns the tensors in `taken` into the batch in `ready`. If that fails, drops them."""
        progress = self.progress
        try:
            batch = self._batch_of(progress.taken[0])
        except Exception as error:
            progress.taken, progress.built = [], progress.built + 1
            if isinstance(error, StopIteration):  # it would pass for the end of the epoch
                raise RuntimeError("the transform raised StopIteration") from error
            raise
        ready[:], progress.taken, progress.built = [batch], [], progress.built + 1

    def _batch_of(self, tensors: Tensors) -> Any:
        """What `next` returns for a batch's tensors: its fields, any offsets, and any ids."""
        pipeline = self._pipeline
        converted = pipeline.framework.convert(tensors)
        ids = converted.pop() if pipeline.with_index else None
        if pipeline.fields.ragged_numbers:
            for n in reversed(pipeline.fields.ragged_numbers):
                converted[n] = Ragged(converted[n], converted.pop(), tensors[n].longest_row)
        batch = pipeline.fields.arrange(converted)
        if self._transform is not None:
            batch = self._transform(batch)
        return batch if ids is None else (batch, ids)

    def _reason_for_end(self) -> BaseException:
        """The exception that `next` raises when there are no more batches."""
        if self.progress.superseded:
            self.progress.superseded = False
            warn(
                "this epoch ends early, because iter() was called on its loader again: make a "
                "second Loader for a nested loop"
            )
        return StopIteration()


class SampledEpoch(Epoch):
    """Batches whose ids come from the user's sampler, which is read on the caller's thread."""

    def __init__(
        self, pipeline: Pipeline, transform: Transform | None, order: SamplerOrder, ahead: int
    ) -> None:
        """The ids of `ahead` more batches are given to the C loader before one is waited for."""
        super().__init__(pipeline, transform)
        self._order = order
        self._ahead = ahead
        self._pass: SamplerPass | None = None  # opened by the first `next`
        self._batches: dict[int, SampledBatch] = {}  # by number, until they are handed out
        self._submitted = 0
        self._sampler_ended = False
        self._end_receipt: list[None] = []  # filled once the C loader knows of the end
        self._failure: Exception | None = None  # raised after the batches before it

    def _wait(self) -> bool:
        progress = self.progress
        while not (self._sampler_ended or progress.ended):
            if self._submitted > progress.built + self._ahead:
                break
            if self._order.runs_user_code:
                call_delaying_ctrl_c(self._submit_one)
            else:
                self._submit_one()
        if self._sampler_ended and not (self._end_receipt or progress.ended):
            append_result(self._end_receipt, self._pipeline.handle.submit_end)
        return super()._wait()

    def _submit_one(self) -> None:
        """Gives the C loader the ids of one more batch, or notes that there are no more."""
        number = self._submitted
        try:
            batch = self._batches.get(number) or self._read_batch(number)
            if batch is None:
                self._sampler_ended = True
                return
            self._batches[number] = batch
            if not batch.receipt:
                ids = batch.ids
                buffer = ids.ctypes.data, ids.size, "int32" if ids.itemsize == 4 else "int64", False
                append_result(batch.receipt, self._pipeline.handle.submit, buffer, *batch.place)
            self._submitted = number + 1
        except Exception as error:
            self._failure, self._sampler_ended = error, True

    def _read_batch(self, number: int) -> SampledBatch | None:
        """Reads this iterator's batch of that number, from a new pass if one is due."""
        if self._pass is None:
            self._pass = self._order.open_pass()
        if not self.progress.positions:
            self.progress.positions[0] = self._pass.start
        while (batch := self._pass.read_batch(number)) is None:
            following = self._order.following_pass(self._pass, number)
            if following is None:
                break
            self._pass = following
        return batch

    def _batch_of(self, tensors: Tensors) -> Any:
        progress = self.progress
        sampled = self._batches[progress.built]
        self._batches.pop(progress.built - 1, None)
        progress.positions.pop(progress.built - 1, None)
        progress.positions[progress.built + 1] = sampled.position_after()
        batch = super()._batch_of(tensors)
        return batch if self._order.ids_of is None else (sampled.item, batch)

    def _reason_for_end(self) -> BaseException:
        progress = self.progress
        self._batches.clear()
        if progress.cancelled:
            return super()._reason_for_end()
        failure, self._failure = self._failure, None
        if failure is None and self._pass and self._pass.end:
            # Without `pad`, other ranks may have had one more batch, and all have one state.
            progress.positions[progress.built] = self._pass.end
        return failure or StopIteration()
