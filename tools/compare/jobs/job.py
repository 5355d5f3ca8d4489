"""What the jobs share: the training step, its clock and the targets."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .. import feeds
from ..machine import Machine, Mark
from ..ram import LINK
from ..results import Arena, Comparison, Timing, require
from ..timing import Batches, Check, Tuner, time_batches, time_copy
from ..training import ON_DEVICE

LAP_SECONDS = 0.7
GOAL = 0.9
STEPS_QUEUED = 2
Step = Callable[[Any], torch.Tensor]  # trains on a batch, and returns the loss


def make_step(
    machine: Machine, loss_of: Step, optimizer: torch.optim.Optimizer, bfloat16: bool = True
) -> Step:
    """Matrix products are in bfloat16, or else in TF32."""
    if machine.gpu:
        torch.set_float32_matmul_precision("high")

    def step(batch: Any) -> torch.Tensor:
        with torch.autocast(machine.device, torch.bfloat16, enabled=bfloat16 and machine.gpu):
            loss = loss_of(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


class Job(Comparison):
    """`batch_bytes` is the data that a step needs from the host, on average."""

    def __init__(
        self, arena: Arena, name: str, title: str, batch_bytes: int, step: Step, check: Check
    ) -> None:
        super().__init__(arena, f"job-{name}", title, batch_bytes)
        self.machine, self.batch_bytes = arena.machine, batch_bytes
        self.step, self.check = step, check

    def _trained(self, batches: Batches) -> Batches:
        """Takes a step on each batch. The host stays only a little ahead of the device."""
        queued: collections.deque[Mark] = collections.deque()
        with contextlib.closing(batches):
            for batch in batches:
                loss = self.step(batch)
                queued.append(Mark(self.machine.gpu))
                if len(queued) > STEPS_QUEUED:
                    queued.popleft().wait()
                yield batch, loss

    def time(self, batches: Batches, group: int = 1, laps: int = 3) -> Timing:
        """Times training on an endless feed, which delivers in bursts of `group` batches."""

        def check(result: tuple[Any, torch.Tensor]) -> None:
            self.check(result[0])
            require(result[1].isfinite(), "the loss is not finite")

        steps = self._trained(batches)
        return time_batches(self.machine, steps, check, LAP_SECONDS, laps, group, self.batch_bytes)

    def tuned(
        self, label: str, measure: Callable[..., Timing], *settings: tuple[Any, ...]
    ) -> Timing:
        """`measure` takes a setting, and then `laps`."""
        tuner = Tuner(label, functools.partial(measure, laps=1))
        tuner.best(*settings)
        return tuner.finish(functools.partial(measure, laps=3))

    def add_on_device(self, batches: Iterable[Any]) -> None:
        """Comes first, since its untimed steps also choose the kernels and take the memory."""

        def measure() -> Timing:
            held = list(batches)
            for batch in itertools.islice(itertools.cycle(held), self.machine.scaled(5)):
                self.step(batch)
            return self.time(feeds.epochs(held))

        self.add(ON_DEVICE, "ceiling", measure)

    def add_link(self) -> None:
        """Steps overlap their copies, so the limit is the rate of a large one."""
        self.add(LINK, "limit", time_copy, self.machine, self.machine.scaled(64 << 20), True)

    def decide(self) -> None:
        self.target(GOAL, *self.names("ceiling", "limit"), pick=min)
        if alternatives := self.alternatives():
            self.target(1, *alternatives)
