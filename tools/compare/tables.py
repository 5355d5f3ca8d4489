"""Gather and scatter of float32 rows in pinned host memory.

Every contender works on the same memory, the table's own, and finds its ids where it wants them.
The caller waits for each call.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import stloader

from .machine import CORES, GIB, MIB, Machine, Mark
from .ram import BATCH_BYTES, LINK
from .results import OURS, Arena, Case, Comparison, Timing, require
from .timing import Tuner, time_calls, time_copy

SPEEDTORCH = "SpeedTorch's method"
Call = Callable[[int], Any]


def random_table(machine: Machine, rows: int, width: int) -> tuple[Any, torch.Tensor]:
    """A table, and its memory."""
    table = stloader.Table((rows, width), "float32", device=machine.device)
    host = torch.from_numpy(table.numpy())
    staging = machine.pinned(min(rows, 16 * MIB // width), width, dtype=torch.float32)
    for part in host.split(len(staging)):
        part.copy_(staging[: len(part)].copy_(torch.rand(part.shape, device=machine.device)))
    return table, host


class Job(abc.ABC):
    """Batches of distinct ids, in turn, so that no call finds its rows in a cache."""

    def __init__(self, machine: Machine, table: Any, host: torch.Tensor, count: int) -> None:
        self.machine, self.table, self.host = machine, table, host
        self.shape = (count, host.shape[1])
        self.bytes = 4 * count * host.shape[1]
        self.turns = min(max(machine.scaled(256 * MIB) // self.bytes, 4), 512)
        self.random = np.random.default_rng(0)
        drawn = [self.random.choice(len(host), count, replace=False) for _ in range(self.turns)]
        self.host_ids = [torch.from_numpy(ids) for ids in drawn]
        self.ids = [ids.to(machine.device) for ids in self.host_ids]
        self.rows = torch.empty(self.shape, device=machine.device)
        self.staging = machine.pinned(*self.shape, dtype=torch.float32)

    def holds_rows(self, ids: torch.Tensor, rows: torch.Tensor) -> bool:
        return torch.equal(self.host.index_select(0, ids).to(rows.device), rows)

    def time(self, call: Call, laps: int = 5) -> Timing:
        return time_calls(self.machine, lambda n: call(n % self.turns), self.bytes, laps)

    @abc.abstractmethod
    def checked(self, call: Call) -> Timing:
        """Times `call`, then checks one more call against PyTorch's indexing on the CPU."""

    @abc.abstractmethod
    def in_pieces(self, pieces: int) -> Call:
        """The CPU works on one piece while another is on the link."""

    @abc.abstractmethod
    def idiom(self, turn: int) -> Any:
        """What users write."""

    def pipelined(self) -> Timing:
        tuner = Tuner("pieces: {}", lambda pieces: self.time(self.in_pieces(pieces), 1))
        tuner.best((1,), (4,), (16,))
        return tuner.finish(lambda pieces: self.checked(self.in_pieces(pieces)))

    def pieces(self, count: int) -> list[list[tuple[torch.Tensor, ...]]]:
        """For each turn: the ids, staging and device rows of each piece."""
        buffers = self.staging.chunk(count), self.rows.chunk(count)
        return [list(zip(ids.chunk(count), *buffers, strict=True)) for ids in self.host_ids]

    def idiom_on(self, cores: int) -> Timing:
        torch.set_num_threads(cores)
        try:
            return self.checked(self.idiom)
        finally:
            torch.set_num_threads(CORES)


class Gather(Job):
    VERB, PACKING, IDIOM = "gather", "index_select", "cpu[ids].cuda()"

    def checked(self, call: Call) -> Timing:
        timing = self.time(call)
        self.rows.zero_()
        self.staging.zero_()
        rows = call(1)
        self.machine.synchronize()
        rows = self.rows if rows is None else rows
        require(self.holds_rows(self.host_ids[1], rows), "gathered rows differ from the table's")
        return timing

    def ours(self) -> Timing:
        return self.checked(lambda turn: self.table.gather(self.ids[turn]))

    def speedtorch(self) -> Timing:
        cupy, array = self.machine.in_place(self.host)
        return self.checked(lambda turn: torch.from_dlpack(array[cupy.from_dlpack(self.ids[turn])]))

    def cupy_alone(self) -> Timing:
        cupy, array = self.machine.in_place(self.host)
        ids, out = [cupy.from_dlpack(each) for each in self.ids], cupy.from_dlpack(self.rows)

        def call(turn: int) -> None:
            array.take(ids[turn], axis=0, out=out)

        return self.checked(call)

    def cupy_sorted(self) -> Timing:
        cupy, array = self.machine.in_place(self.host)

        def call(turn: int) -> None:
            ids, places = self.ids[turn].int().sort()
            self.rows.index_copy_(0, places, torch.from_dlpack(array[cupy.from_dlpack(ids.long())]))

        return self.checked(call)

    def in_pieces(self, pieces: int) -> Call:
        turns = self.pieces(pieces)

        def call(turn: int) -> None:
            for ids, staging, rows in turns[turn]:
                torch.index_select(self.host, 0, ids, out=staging)
                rows.copy_(staging, non_blocking=True)

        return call

    def idiom(self, turn: int) -> torch.Tensor:
        return self.host[self.host_ids[turn]].to(self.machine.device)


class Scatter(Job):
    VERB, PACKING, IDIOM = "scatter", "index_copy_", "cpu[ids] = gpu.cpu()"

    def checked(self, call: Call) -> Timing:
        self.rows.uniform_()
        timing = self.time(call)
        others, written = self.host_ids[:2]
        others = others[~torch.from_numpy(np.isin(others.numpy(), written.numpy(), kind="table"))]
        before = self.host.index_select(0, others)
        self.rows.uniform_()
        call(1)
        self.machine.synchronize()
        require(self.holds_rows(written, self.rows), "scattered rows are not in the table")
        require(self.holds_rows(others, before), "a scatter changed other rows")
        return timing

    def ours(self) -> Timing:
        def call(turn: int) -> None:
            self.table.scatter(self.ids[turn], self.rows)

        timing = self.checked(call)
        # The same call must keep the last of each repeated id.
        ids = self.random.choice(self.host_ids[0].numpy(), self.shape[0])
        distinct, from_end = np.unique(ids[::-1], return_index=True)
        self.table.scatter(torch.from_numpy(ids).to(self.machine.device), self.rows.uniform_())
        self.table.synchronize()
        last = self.rows[torch.from_numpy(len(ids) - 1 - from_end).to(self.machine.device)]
        require(
            self.holds_rows(torch.from_numpy(distinct), last), "a repeated id lost its last row"
        )
        return timing

    def speedtorch(self) -> Timing:
        cupy, array = self.machine.in_place(self.host)

        def call(turn: int) -> None:
            array[cupy.from_dlpack(self.ids[turn])] = cupy.from_dlpack(self.rows)

        return self.checked(call)

    def cupy_alone(self) -> Timing:
        cupy, array = self.machine.in_place(self.host)
        ids, rows = [cupy.from_dlpack(each) for each in self.ids], cupy.from_dlpack(self.rows)

        def call(turn: int) -> None:
            array[ids[turn]] = rows

        return self.checked(call)

    def cupy_sorted(self) -> Timing:
        cupy, array = self.machine.in_place(self.host)

        def call(turn: int) -> None:
            ids, places = self.ids[turn].int().sort()
            rows = self.rows.index_select(0, places)
            array[cupy.from_dlpack(ids.long())] = cupy.from_dlpack(rows)

        return self.checked(call)

    def in_pieces(self, pieces: int) -> Call:
        # index_copy_ moves one element at a time, so it gets the widest there is.
        turns, wide = self.pieces(pieces), self.host.view(torch.complex128)

        def call(turn: int) -> None:
            marks = []
            for _, staging, rows in turns[turn]:
                staging.copy_(rows, non_blocking=True)
                marks.append(Mark(self.machine.gpu))
            for (ids, staging, _), mark in zip(turns[turn], marks, strict=True):
                mark.wait()
                wide.index_copy_(0, ids, staging.view(wide.dtype))

        return call

    def idiom(self, turn: int) -> None:
        self.host[self.host_ids[turn]] = self.rows.cpu()


def contest(arena: Arena, job: Gather | Scatter, name: str, title: str) -> Comparison:
    comparison = Comparison(arena, f"{name}-{job.VERB}", title.format(job.VERB), job.bytes)
    add = comparison.add
    add(LINK, "ceiling", time_copy, job.machine, job.bytes, isinstance(job, Gather))
    add(OURS, OURS, job.ours)
    add(f"{job.PACKING} through pinned memory", "alternative", job.pipelined)
    add(f"{job.IDIOM}, two cores", "alternative", job.idiom_on, min(CORES, 2))
    add(f"{job.IDIOM}, all cores", "alternative", job.idiom_on, CORES)
    add(SPEEDTORCH, "alternative", job.speedtorch)
    add("CuPy, no PyTorch tensors", "alternative", job.cupy_alone)
    add("CuPy, sorted ids", "alternative", job.cupy_sorted)
    return comparison


def million_rows(arena: Arena) -> None:
    machine = arena.machine
    table, host = random_table(machine, machine.scaled(1_000_000, 1024), 128)
    many, few = machine.scaled(131_072, 32), machine.scaled(1024, 16)
    for kind, goal in (Gather, 0.92), (Scatter, 0.88):
        job = kind(machine, table, host, many)
        comparison = contest(arena, job, "table", f"Table {{}}, {many:,} x 512 B")
        comparison.target(goal, LINK)
        if kind is Gather:
            comparison.target(1, SPEEDTORCH)
    for kind in Gather, Scatter:
        job = kind(machine, table, host, few)
        comparison = contest(arena, job, "table-few", f"Table {{}}, {few:,} x 512 B")
        comparison.target(1.5, SPEEDTORCH)


def large_table(arena: Arena, row_bytes: int) -> None:
    machine = arena.machine
    table, host = random_table(machine, machine.scaled(16 * GIB // row_bytes, 1024), row_bytes // 4)
    title = f"{host.nbytes / GIB:.3g} GiB table {{}}, {row_bytes} B rows"
    for kind in Gather, Scatter:
        job = kind(machine, table, host, machine.scaled(BATCH_BYTES // row_bytes, 32))
        comparison = contest(arena, job, f"large-table-{row_bytes}", title)
        comparison.target(1.25, *comparison.alternatives())


CASES = [
    Case("table", 45, million_rows),
    Case("large-table-128", 60, functools.partial(large_table, row_bytes=128)),
    Case("large-table-512", 60, functools.partial(large_table, row_bytes=512)),
]
