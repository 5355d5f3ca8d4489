"""Endless streams of shuffled batches on the device: stloader's, and the alternatives'."""

import collections
import functools
import gc
import itertools
import mmap
import os
import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import stloader

from .machine import Machine, Mark
from .results import Timing
from .rows import Rows
from .timing import Batches, Tuner

DATALOADER = "DataLoader"
MEMMAP_LOOP = "memmap loop"
INDEX_SELECT = "index_select"
CUPY = "CuPy on pinned memory"


class Ours:
    """stloader with its defaults, unless `options` say otherwise."""

    def __init__(self, machine: Machine, array: stloader.Array, batch_size: int, **options: Any):
        options = {"shuffle": True, "repeat": True, "drop_last": True, **options}
        self.loader = stloader.Loader(array, batch_size, device=machine.device, **options)
        self.note = ""

    def batches(self) -> Batches:
        with self.loader:
            batches = iter(self.loader)
            for first in itertools.islice(batches, 1):
                stats = self.loader.stats()
                self.note = f"io: {stats['io']}, strategy: {stats['strategy']}"
                while stats["resident_filled"] < stats["resident_bytes"]:
                    time.sleep(0.005)
                    stats = self.loader.stats()
                yield first
            yield from batches

    def time(self, clock: Callable[[Batches], Timing]) -> Timing:
        timing = clock(self.batches())
        timing.note = self.note
        return timing


def upload(machine: Machine, batches: Iterable[torch.Tensor]) -> Batches:
    """Copies pinned batches on a stream of their own, beside whatever the consumer runs."""
    if not machine.gpu:
        yield from batches
        return
    side, consumer = torch.cuda.Stream(), torch.cuda.current_stream()
    for pinned in batches:
        with torch.cuda.stream(side):
            batch = pinned.to("cuda", non_blocking=True)
        consumer.wait_stream(side)
        batch.record_stream(consumer)
        yield batch


class Fetcher(Dataset[torch.Tensor]):
    """Fetches a whole batch in one call, straight into the memory that the parent will map."""

    def __init__(self, rows: Rows, source: str, unmap_every: int) -> None:
        self.rows, self.source, self.unmap_every = rows, source, unmap_every
        self.order = rows.order
        self.mapping, self.array = rows.map()
        self.fetched = 0

    def __getitem__(self, number: int) -> torch.Tensor:
        ids, size = self.order[number % len(self.order)], self.rows.row_bytes
        storage = torch.UntypedStorage._new_shared(self.rows.batch_bytes)
        batch = torch.empty(0, dtype=torch.uint8).set_(storage).view(len(ids), size)
        if self.source == "pread":
            descriptor = self.rows.descriptor
            for row, offset in zip(batch.numpy(), (ids * size).tolist(), strict=True):
                os.preadv(descriptor, (row,), offset)
            return batch
        # The default mode would go through a second buffer.
        np.take(self.array, ids, axis=0, out=batch.numpy(), mode="clip")
        self.fetched += 1
        if self.unmap_every and self.fetched % self.unmap_every == 0:
            self.mapping.madvise(mmap.MADV_DONTNEED)
        return batch


def dataloader(
    machine: Machine, rows: Rows, source: str, workers: int, unmap_batches: int = 0
) -> Batches:
    """Mapped pages cannot be evicted, so the workers drop theirs after every `unmap_batches`."""
    warnings.filterwarnings("ignore", "This DataLoader will create")
    gc.freeze()  # a worker that collected inherited CUDA objects would abort
    loader = DataLoader(
        Fetcher(rows, source, -(-unmap_batches // workers)),
        batch_size=None,
        sampler=itertools.count(),
        num_workers=workers,
        pin_memory=machine.gpu,
        multiprocessing_context="fork",
    )
    return upload(machine, loader)


def best_dataloader(measure: Callable[..., Timing], workers: int, seconds: float) -> Timing:
    """Finds the better source with `workers`, then tries it with half and twice as many."""
    tuner = Tuner("{}, {} workers", functools.partial(measure, seconds=seconds / 3, laps=1))
    source, _ = tuner.best(("pread", workers), ("MADV_RANDOM memmap", workers))
    tuner.best((source, max(workers // 2, 1)), (source, workers * 2))
    return tuner.finish(functools.partial(measure, seconds=seconds, laps=3))


def memmap_loop(machine: Machine, rows: Rows) -> Batches:
    _, array = rows.map()
    array[:, :: mmap.PAGESIZE].max()  # takes the page faults before the clock starts

    def fetch(ids: np.ndarray) -> torch.Tensor:
        batch = machine.pinned(len(ids), rows.row_bytes)
        np.take(array, ids, axis=0, out=batch.numpy(), mode="clip")
        return batch

    return upload(machine, map(fetch, itertools.cycle(rows.order)))


def load_pinned(machine: Machine, rows: Rows) -> torch.Tensor:
    """The whole file, in wide elements: both PyTorch and CuPy index those faster than bytes."""
    data = machine.pinned(rows.count, rows.row_bytes)
    with rows.path.open("rb") as file:
        file.readinto(data.numpy().data)
    return data.view(torch.int64)


def index_select(machine: Machine, rows: Rows, data: torch.Tensor) -> Batches:
    """Packs on all cores, while the batch before is on the link."""

    def fetch(ids: torch.Tensor) -> torch.Tensor:
        batch = machine.pinned(len(ids), rows.row_bytes)
        torch.index_select(data, 0, ids, out=batch.view(data.dtype))
        return batch

    return upload(machine, map(fetch, itertools.cycle(torch.from_numpy(rows.order))))


def cupy_in_place(machine: Machine, rows: Rows, data: torch.Tensor) -> Batches:
    """Keeps two batches queued, so that the link never idles."""
    cupy, array = machine.in_place(data)
    queued: collections.deque[Mark] = collections.deque()
    for ids in itertools.cycle(cupy.asarray(rows.order)):
        batch = torch.from_dlpack(array[ids]).view(torch.uint8)
        queued.append(Mark(machine.gpu))
        if len(queued) > 2:
            queued.popleft().wait()
        yield batch
