"""Clocks. Every timing starts and ends with an idle device."""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import torch

from .machine import Machine
from .results import Timing, explain

Batches = Generator[Any, None, None]
Check = Callable[[Any], None]


def cpu_seconds() -> float:
    """Of this process and its workers, the kernel's part included."""
    ticks = 0
    for worker in multiprocessing.active_children():
        fields = Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()
        ticks += int(fields[11]) + int(fields[12])
    ended = os.times().children_user + os.times().children_system
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK") + ended


def held_bytes() -> int:
    """The memory of this process and its workers, without the page cache."""
    total = 0
    for pid in os.getpid(), *(worker.pid for worker in multiprocessing.active_children()):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith(("Pss_Anon:", "Pss_Shmem:")):
                total += 1024 * int(line.split()[1])
    return total


def time_batches(
    machine: Machine,
    batches: Batches,
    check: Check,
    seconds: float,
    laps: int = 3,
    group: int = 1,
    size: int | None = None,
    memory_before: int | None = None,
) -> Timing:
    """Times an endless stream in its steady state, and checks each lap's last batch.

    A lead-in uses up what was read ahead, and any credit that a rate-limited disk has saved. The
    laps follow it with no pause in which to gain more. They hold whole groups of batches, since
    workers deliver in bursts of one batch each.

    A batch counts as `size` bytes, if that is given. With `memory_before`, a reading of
    `held_bytes`, the result also says how much more is held while the stream runs.
    """
    seconds *= machine.duration

    def take(deadline: float) -> tuple[int, Any]:
        count = 0
        while True:
            batch = next(batches)
            count += 1
            if count % group == 0 and time.perf_counter() >= deadline:
                machine.synchronize()
                return count, batch

    with contextlib.closing(batches):
        take(0)
        take(time.perf_counter() + seconds / 2)
        rates, kept = [], []
        cpu_start = cpu_seconds()
        first = start = time.perf_counter()
        for _ in range(laps):
            count, batch = take(start + seconds)
            end = time.perf_counter()
            rates.append(count * (size or batch.nbytes) / (end - start))
            kept.append(batch)
            start = end
        cores = (cpu_seconds() - cpu_start) / (start - first)
        memory = None if memory_before is None else max(held_bytes() - memory_before, 0)
    for batch in kept:
        check(batch)
    return Timing(rates, cores, memory_bytes=memory)


def time_calls(machine: Machine, call: Callable[[int], Any], size: int, laps: int = 5) -> Timing:
    """Times `call(0)`, `call(1)`, ..., which move `size` bytes, and waits for each one."""
    for count in range(2):
        call(count)
        machine.synchronize()
    rates, begun, cpu_start = [], time.perf_counter(), time.process_time()
    for _ in range(laps):
        first, start, elapsed = count, time.perf_counter(), 0.0
        while elapsed < 0.03 * machine.duration:
            count += 1
            call(count)
            machine.synchronize()
            elapsed = time.perf_counter() - start
        rates.append((count - first) * size / elapsed)
    return Timing(rates, (time.process_time() - cpu_start) / (time.perf_counter() - begun))


def time_copy(machine: Machine, size: int, to_device: bool) -> Timing:
    """The link's ceiling: a bare copy from or to pinned memory."""
    host = machine.pinned(size).zero_()
    device = torch.zeros(size, dtype=torch.uint8, device=machine.device)
    target, source = (device, host) if to_device else (host, device)
    return time_calls(machine, lambda _: target.copy_(source, non_blocking=True), size)


class Tuner:
    """Short trials choose a setting. It is then timed afresh, as the best trial was also lucky."""

    def __init__(self, label: str, trial: Callable[..., Timing]) -> None:
        self.label, self.trial = label, trial
        self.rates: dict[tuple[Any, ...], float] = {}
        self.trials: dict[str, float | str] = {}

    def best(self, *settings: tuple[Any, ...]) -> tuple[Any, ...]:
        """The fastest of these settings and all earlier ones."""
        for setting in settings:
            label = self.label.format(*setting)
            if label in self.trials:
                continue
            try:
                self.trials[label] = self.rates[setting] = self.trial(*setting).median
            except (OSError, RuntimeError) as error:
                if isinstance(error, TimeoutError):
                    raise
                self.trials[label] = explain(error)
        if not self.rates:
            raise RuntimeError(f"every setting failed: {self.trials}")
        return max(self.rates, key=self.rates.__getitem__)

    def finish(self, measure: Callable[..., Timing]) -> Timing:
        setting = self.best()
        timing = measure(*setting)
        timing.note, timing.trials = self.label.format(*setting), self.trials
        failed = len(self.trials) - len(self.rates)
        timing.note += f"; {failed} other settings failed" if failed else ""
        return timing
