"""Endless streams of shuffled batches on the device: stloader's, and the alternatives'."""

import collections
import contextlib
import functools
import gc
import itertools
import math
import mmap
import os
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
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


def wait_until_resident(loader: stloader.Loader) -> None:
    while (stats := loader.stats())["resident_filled"] < stats["resident_bytes"]:
        time.sleep(0.005)


class Ours:
    """stloader with its defaults, unless `options` say otherwise."""

    def __init__(self, machine: Machine, fields: Any, batch_size: int, **options: Any):
        options = {"shuffle": True, "repeat": True, "drop_last": True, **options}
        self.loader = stloader.Loader(fields, batch_size, device=machine.device, **options)
        self.note = self.explanation = ""

    def batches(self) -> Batches:
        with self.loader:
            batches = iter(self.loader)
            for first in itertools.islice(batches, 1):
                stats = self.loader.stats()
                self.note = f"io: {stats['io']}, strategy: {stats['strategy']}"
                wait_until_resident(self.loader)
                yield first
            try:
                yield from batches
            finally:
                self.explanation = self.loader.explain()

    def time(self, clock: Callable[[Batches], Timing]) -> Timing:
        timing = clock(self.batches())
        timing.note, timing.explanation = self.note, self.explanation
        return timing


def beside(machine: Machine, fetch: Callable[[Any], Any], items: Iterable[Any]) -> Batches:
    """Runs `fetch` on a stream of its own, beside whatever the consumer has queued.

    `fetch` returns a tensor on the device, or a list of them.
    """
    if not machine.gpu:
        yield from map(fetch, items)
        return
    side, consumer = torch.cuda.Stream(), torch.cuda.current_stream()
    for item in items:
        with torch.cuda.stream(side):
            batch = fetch(item)
        consumer.wait_stream(side)
        for tensor in batch if isinstance(batch, list) else [batch]:
            tensor.record_stream(consumer)
        yield batch


def upload(machine: Machine, batches: Iterable[Any]) -> Batches:
    """Copies pinned tensors, or lists of them, to the device."""

    def copy(batch: Any) -> Any:
        if isinstance(batch, torch.Tensor):
            return batch.to(machine.device, non_blocking=True)
        return [copy(tensor) for tensor in batch]

    return beside(machine, copy, batches)


def epochs(loader: Iterable[Any]) -> Batches:
    while True:
        yield from loader


def on_threads(fetch: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Batches:
    """`map`, in order, on a pool of threads that works ahead of the consumer."""
    pending: collections.deque[Future[Any]] = collections.deque()
    with contextlib.ExitStack() as stack:
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        for item in items:
            pending.append(pool.submit(fetch, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def prepare_to_fork() -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    gc.freeze()  # a worker that collected inherited CUDA objects would abort


def on_workers(machine: Machine, batches: Dataset[Any], workers: int) -> Batches:
    """Uploads `batches[0]`, `batches[1]`, ..., which a DataLoader's processes make."""
    prepare_to_fork()
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=itertools.count(),
        num_workers=workers,
        pin_memory=machine.gpu,
        multiprocessing_context="fork",
    )
    return upload(machine, loader)


def shared_tensor(*shape: int, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
    """In memory that a worker can hand to its parent with no copy."""
    storage = torch.UntypedStorage._new_shared(math.prod(shape) * dtype.itemsize)
    return torch.empty(0, dtype=dtype).set_(storage).view(shape)


class Fetcher(Dataset[torch.Tensor]):
    """Fetches a whole batch in one call, straight into the memory that the parent will map."""

    def __init__(self, rows: Rows, source: str, unmap_every: int) -> None:
        self.rows, self.source, self.unmap_every = rows, source, unmap_every
        self.order = rows.order
        self.mapping, self.array = rows.map()
        self.fetched = 0

    def __getitem__(self, number: int) -> torch.Tensor:
        ids, size = self.order[number % len(self.order)], self.rows.row_bytes
        batch = shared_tensor(len(ids), size)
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
    return on_workers(machine, Fetcher(rows, source, -(-unmap_batches // workers)), workers)


def best_dataloader(measure: Callable[..., Timing], workers: int, seconds: float) -> Timing:
    """Finds the better source with `workers`, then tries it with half and twice as many."""
    tuner = Tuner("{}, {} workers", functools.partial(measure, seconds=seconds / 3, laps=1))
    source, _ = tuner.best(("pread", workers), ("MADV_RANDOM memmap", workers))
    tuner.best((source, max(workers // 2, 1)), (source, workers * 2))
    return tuner.finish(functools.partial(measure, seconds=seconds, laps=3))


def take_from_memmap(machine: Machine, rows: Rows) -> Callable[[np.ndarray], torch.Tensor]:
    """A function from ids to a pinned batch. It does not hold the GIL while it copies."""
    _, array = rows.map()
    array[:, :: mmap.PAGESIZE].max()  # takes the page faults before the clock starts

    def fetch(ids: np.ndarray) -> torch.Tensor:
        batch = machine.pinned(len(ids), rows.row_bytes)
        np.take(array, ids, axis=0, out=batch.numpy(), mode="clip")
        return batch

    return fetch


def memmap_loop(machine: Machine, rows: Rows) -> Batches:
    return upload(machine, map(take_from_memmap(machine, rows), itertools.cycle(rows.order)))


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
