"""What trainers need of a loader beyond iterating it: skipping, and knowing the last batch."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator
from typing import Any

from stloader._arguments import require
from stloader._loader import Loader


class _EpochStatus:
    """What accelerate reads from the loader that is being iterated."""

    def __init__(self, remainder: int) -> None:
        self.end_of_dataloader = False  # whether the last batch has been handed out
        self.remainder = remainder  # the rows of the last global batch that are no padding, or -1


class TrainerLoader(Loader):
    """The loader inside a `stloader.torch.DataLoader`."""

    reports_to_accelerate = False
    unpadded_rows = 0  # with a sampler that pads its own last step: that step's real rows
    _epoch_offset = 0

    def _is_at_epoch_end(self, state: dict[str, Any]) -> bool:
        return bool(state["position"]) and self._batches_after(state) == 0

    def _batches_after(self, state: dict[str, Any]) -> int | None:
        """How many batches of the state's epoch are left for this rank, if that is known."""
        if state.get("finished"):
            return 0
        if not self._has_length():
            return None
        position = int(state["position"])
        steps_done, is_between_steps = divmod(position, self._step_size())
        if not is_between_steps:
            return len(self) - steps_done
        steps, rest = divmod(self._epoch_length() - position, self._step_size())
        return steps + bool(rest and not self.drop_last)

    def _epoch_length(self) -> int:
        """The state's position at the end of an epoch."""
        source: Any = self._native.fields if self._sampled is None else self._sampled.sampler
        return len(source)

    def _set_trainer_epoch(self, epoch: int) -> None:
        """Also copes with Fabric, which counts epochs from 0 again after a state is loaded."""
        if self._is_resuming and not self._progress:
            state = self._saved_position()
            if epoch < max(state["epoch"], 1):
                self._epoch_offset = state["epoch"] + self._is_at_epoch_end(state) - epoch
        super()._set_trainer_epoch(epoch + self._epoch_offset)

    def iterate_from(self, number: int | None = None) -> Iterator[Any]:
        """Like `iter`, but begins with the batch of that number in the epoch that is under way.

        The number counts from the epoch's start, also after `load_state_dict`. So a program that
        both loads a state and skips its batches does not skip them twice.
        """
        to_discard = self._seek(number) if number else 0
        batches = iter(self)
        if self.reports_to_accelerate:
            batches = self._report_to_accelerate(batches, self._saved_position())
        return itertools.islice(batches, to_discard, None) if to_discard else batches

    def _seek(self, number: int) -> int:
        """Moves as near to a batch as it can, and returns how many batches are still in between."""
        state = self.state_dict()
        if self._next_epoch is not None or self._is_at_epoch_end(state):
            epoch = state["epoch"] + 1 if self._next_epoch is None else self._next_epoch
            self._move_to_epoch(epoch)
            state = self.state_dict()
        if self._sampled is None:
            position = min(number * self._step_size(), self._epoch_length())
            self.load_state_dict(state | {"position": position})
            return 0
        if state["position"]:
            self.load_state_dict(state)
        return max(0, number - int(state["position"]) // self._step_size())

    def _report_to_accelerate(
        self, batches: Iterator[Any], start: dict[str, Any]
    ) -> Generator[Any, None, None]:
        """Lets `gather_for_metrics` drop the padding, and `accumulate` step at an epoch's end."""
        options = self._native.options
        repeats = options["repeat"] if self._sampled is None else self._sampled.repeat
        count = None if repeats else self._batches_after(start)
        remainder = self.unpadded_rows or -1
        if self._sampled is None and not (options["drop_last"] or options["no_pad"]):
            remainder = (self._epoch_length() - start["position"]) % self._step_size()
        status = _EpochStatus(remainder)
        gradient_state = require("accelerate.state", "prepare").GradientState()
        gradient_state._add_dataloader(status)
        try:
            for number, batch in enumerate(batches, 1):
                # A sampler without a length has been read far enough ahead to know its end.
                is_unsized_end = not (repeats or count) and self._saved_position().get("finished")
                status.end_of_dataloader = number == count or bool(is_unsized_end)
                yield batch
        finally:
            gradient_state._remove_dataloader(status)
