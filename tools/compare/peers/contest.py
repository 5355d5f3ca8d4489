"""One peer beside stloader, on shuffled rows of 512 B from a file of 2 GiB."""

import contextlib
import ctypes
import functools
import gc
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .. import cold, feeds
from ..blocks import Blocks, power_of_two
from ..machine import GIB
from ..results import OURS, Arena, Comparison, Timing
from ..rows import SECTOR, Rows, random_file
from ..timing import Batches, Tuner, cpu_seconds, held_bytes, time_batches

FILE_BYTES, BATCH = 2 * GIB, 16_384
LAP_SECONDS = 0.4


@dataclass(frozen=True)
class Feed:
    """`batches` takes one of the settings, which `label` puts into words."""

    batches: Callable[..., Batches]
    label: str = ""
    settings: Sequence[tuple[Any, ...]] = ((),)


def evict(path: Path) -> None:
    """Writes a file, or a folder's files, to the disk and drops them from the page cache."""
    for file in [path] if path.is_file() else path.iterdir():
        descriptor = os.open(file, os.O_RDONLY)
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


class Contest:
    def __init__(self, arena: Arena, peer: str) -> None:
        self.arena, self.machine, self.peer = arena, arena.machine, peer
        cold.require_disk(self.machine)
        path = random_file(self.machine, FILE_BYTES)
        self.rows = Rows(path, SECTOR, power_of_two(self.machine, BATCH, 8))
        self.blocks = Blocks(self.machine, self.rows)
        self.convert_seconds: float | None = None

    def _memory_at_rest(self) -> int:
        """Frees what earlier timings left, since reusing it would hide a loader's needs."""
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        if self.machine.gpu:
            torch.cuda.synchronize()
            torch._C._host_emptyCache()
        return held_bytes()

    def _time_steady(self, feed: Feed, *setting: Any, final: bool) -> Timing:
        before = self._memory_at_rest()
        options = {"laps": 3 if final else 1, "group": self.blocks.window_batches}
        batches, check = feed.batches(*setting), self.rows.check
        return time_batches(
            self.machine, batches, check, LAP_SECONDS, memory_before=before, **options
        )

    def _time_cold(self, files: Path, feed: Feed, *setting: Any, final: bool) -> Timing:
        """Whole epochs, each from its loader's creation, so nothing is read off the clock."""
        rates, cores, memory = [], [], None
        count = self.blocks.size // SECTOR
        for _ in range(2 if final else 1):
            before = self._memory_at_rest()
            evict(files)
            stamps, delivered, middle = [], 0, None
            start, cpu_start = time.perf_counter(), cpu_seconds()
            with contextlib.closing(feed.batches(*setting)) as batches:
                for batch in batches:
                    stamps.append(batch.view(torch.int64)[:, 0].clone())
                    delivered += len(batch)
                    if middle is None and delivered > count // 2:
                        middle = batch.clone()
                    if delivered >= count:
                        break
                self.machine.synchronize()
                seconds = time.perf_counter() - start
                cores.append((cpu_seconds() - cpu_start) / seconds)
                memory = max(held_bytes() - before, 0)
            rates.append(self.blocks.size / seconds)
            self.rows.check_epoch(stamps, count)
            self.rows.check(middle)
        return Timing(rates, max(cores), memory_bytes=memory)

    def _tuned(self, measure: Callable[..., Timing], feed: Feed) -> Timing:
        tuner = Tuner(feed.label, functools.partial(measure, feed, final=False))
        tuner.best(*feed.settings)
        timing = tuner.finish(functools.partial(measure, feed, final=True))
        timing.convert_seconds = self.convert_seconds
        return timing

    def _compare(self, name: str, title: str, ours: Any, theirs: Any) -> None:
        name, title = f"peer-{self.peer.lower()}-{name}", f"{self.peer}: {title}"
        comparison = Comparison(self.arena, name, title, self.rows.batch_bytes)
        comparison.add(OURS, OURS, ours)
        comparison.add(self.peer, "alternative", theirs)
        comparison.target(1, self.peer)

    def _compare_warm(self, name: str, ours: Callable[[], feeds.Ours], theirs: Feed) -> None:
        self.rows.warm()
        self._compare(
            name,
            f"{name} shuffle, warm",
            lambda: self._time_steady(Feed(lambda: ours().batches()), final=True),
            lambda: self._tuned(self._time_steady, theirs),
        )

    def exact_shuffle(self, endless: Feed) -> None:
        make = functools.partial(feeds.Ours, self.machine, self.rows.open(), self.rows.batch_size)
        self._compare_warm("exact", make, endless)

    def warm_blocks(self, endless: Feed) -> None:
        self._compare_warm("block", self.blocks.ours, endless)

    def cold_blocks(self, epoch: Feed, files: Path) -> None:
        """Call this before the warm timings, since pages that they leave mapped are not evicted."""
        options = {"memory": self.rows.size // 4, "repeat": False, "drop_last": False}
        ours = Feed(lambda: self.blocks.ours(**options).batches())
        self._compare(
            "cold",
            "block shuffle, cold",
            lambda: self._time_cold(self.rows.path, ours, final=True),
            lambda: self._tuned(functools.partial(self._time_cold, files), epoch),
        )
