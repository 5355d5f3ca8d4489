"""Shuffled rows from a file that is not in the page cache, with a quarter of it as the budget."""

import contextlib
import functools
import json
import mmap
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from . import feeds
from .feeds import DATALOADER
from .machine import CORES, GIB, MIB, Machine
from .results import OURS, Arena, Case, Comparison, Timing
from .rows import ROW_SIZES, SECTOR, Rows, random_file, size_text
from .timing import Batches, time_batches

FILE_BYTES = 4 * GIB
LAP_SECONDS = 1.5
TURNS = 2
CEILING = "the disk's ceiling"


def require_disk(machine: Machine) -> None:
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", machine.folder], text=True).strip()
    if kind in ("tmpfs", "ramfs"):
        raise RuntimeError("files in memory are never cold: give --dir a folder on a disk")


def cold_rows(machine: Machine, row_bytes: int, batch_size: int) -> Rows:
    require_disk(machine)
    return Rows(random_file(machine, FILE_BYTES), row_bytes, machine.scaled(batch_size, 2))


def batches_per_eviction(rows: Rows) -> int:
    """Those that touch an eighth of the file. As much again may be mapped, and so stay."""
    return max(rows.size // 8 // (max(rows.row_bytes, mmap.PAGESIZE) * rows.batch_size), 1)


def kept_cold(rows: Rows, batches: Batches) -> Batches:
    """Evicts the file first, and again and again from a thread that holds nobody up."""
    rows.evict()
    period = batches_per_eviction(rows)
    with contextlib.closing(batches), ThreadPoolExecutor(1) as evictor:
        for count, batch in enumerate(batches, 1):
            if count % period == 0:
                evictor.submit(rows.evict)
            yield batch


def ceiling(machine: Machine, rows: Rows, shuffle: str) -> Timing:
    """From stloader-bench's plain reader, which tries several queue depths."""
    search = os.pathsep.join([str(machine.build), *os.get_exec_path()])
    program = shutil.which("stloader-bench", path=search)
    if not program:
        raise FileNotFoundError("stloader-bench is in neither $STL_BUILD_DIR nor the PATH")
    flags = (
        f"--format raw --dtype uint8 --row-shape {rows.row_bytes} --batch {rows.batch_size} "
        f"--shuffle {shuffle} --no-sweep --memory {rows.size // 4} --device cpu --step-ms 0 "
        f"--seconds {machine.duration} --cold --json"
    )
    figures = json.loads(subprocess.check_output([program, rows.path, *flags.split()]))
    return Timing([figures["ceiling_bytes_per_s"]], note=figures["ceiling_method"])


def time_dataloader(machine: Machine, rows: Rows) -> Timing:
    def measure(source: str, workers: int, seconds: float, laps: int) -> Timing:
        batches = feeds.dataloader(machine, rows, source, workers, batches_per_eviction(rows))
        return time_batches(machine, kept_cold(rows, batches), rows.check, seconds, laps, workers)

    return feeds.best_dataloader(measure, CORES, LAP_SECONDS)


def time_steady(machine: Machine, rows: Rows) -> Timing:
    rows.evict()
    make = functools.partial(
        feeds.Ours, machine, rows.open(), rows.batch_size, memory=rows.size // 4
    )
    with make().loader as probe:
        iter(probe)
        sweeps = "sweep" in probe.stats()["strategy"]
    if sweeps:  # it reads a whole budget ahead, so no short run is steady
        return time_epochs(machine, rows, 2, {})
    return make().time(
        lambda batches: time_batches(machine, kept_cold(rows, batches), rows.check, LAP_SECONDS)
    )


def time_epochs(machine: Machine, rows: Rows, epochs: int, options: dict[str, Any]) -> Timing:
    """Whole epochs, each from its loader's creation, so nothing is read before the clock starts."""
    options = {"memory": rows.size // 4, "repeat": False, "drop_last": False, **options}
    rates, cores, results = [], [], []
    for seed in range(epochs):
        rows.evict()
        machine.synchronize()
        start, cpu_start = time.perf_counter(), time.process_time()
        ours = feeds.Ours(machine, rows.open(), rows.batch_size, seed=seed, **options)
        stamps, delivered = [], 0
        with contextlib.closing(kept_cold(rows, ours.batches())) as batches:
            for batch in batches:
                stamps.append(batch.view(torch.int64)[:, 0].clone())
                if delivered <= rows.count // 2:
                    middle = batch
                delivered += len(batch)
                if delivered >= rows.count:
                    break
            machine.synchronize()
            seconds = time.perf_counter() - start
            cores.append((time.process_time() - cpu_start) / seconds)
        rates.append(rows.size / seconds)
        results.append((stamps, middle.clone()))
    for stamps, batch in results:
        rows.check_epoch(stamps, rows.count)
        rows.check(batch)
    return Timing(rates, max(cores), f"{ours.note}; whole epochs from creation")


def large_rows(arena: Arena, label: str, batch_size: int) -> None:
    machine = arena.machine
    rows = cold_rows(machine, ROW_SIZES[label], batch_size)
    title = f"Cold disk, {size_text(rows.row_bytes)} rows"
    comparison = Comparison(arena, f"cold-{label}", title, rows.batch_bytes)
    samples: list[Timing] = []

    def sample_ceiling() -> Timing:
        samples.append(ceiling(machine, rows, "full"))
        return Timing([each.median for each in samples], note=samples[-1].note)

    def in_turns() -> Timing:
        """A disk drifts by more than the 5% in question, so its ceiling is taken on both sides."""
        runs = []
        for _ in range(TURNS):
            with contextlib.suppress(FileNotFoundError, subprocess.CalledProcessError):
                sample_ceiling()  # the last sample reports a failure
            runs.append(time_steady(machine, rows))
        cores = max(run.cpu_cores or 0 for run in runs)
        return Timing([rate for run in runs for rate in run.rates], cores, runs[-1].note)

    comparison.add(OURS, OURS, in_turns)
    comparison.add(CEILING, "ceiling", sample_ceiling)
    comparison.add(DATALOADER, "alternative", time_dataloader, machine, rows)
    comparison.target(0.95, CEILING)
    comparison.target(1, DATALOADER)
    comparison.target_cores(1)


def small_rows(arena: Arena) -> None:
    machine = arena.machine
    rows = cold_rows(machine, SECTOR, 1024)
    exact = Comparison(arena, "cold-512", "Cold disk, 512 B rows", rows.batch_bytes)
    exact.add(DATALOADER, "alternative", time_dataloader, machine, rows)
    exact.add("random reads of the disk", "ceiling", ceiling, machine, rows, "full")
    exact.add(OURS, OURS, time_epochs, machine, rows, 2, {})
    exact.target(4, DATALOADER)

    options: dict[str, Any] = {"shuffle": "block"}
    if machine.scale < 1:
        options.update(shuffle_window=rows.size // 32, block_bytes=machine.scaled(MIB, 4096))
    title = "Cold disk, 512 B rows, block shuffle"
    block = Comparison(arena, "cold-512-block", title, rows.batch_bytes)
    block.add(CEILING, "ceiling", ceiling, machine, rows, "none")
    block.add(OURS, OURS, time_epochs, machine, rows, 3, options)
    block.enter(exact.contenders[DATALOADER])
    block.target(30, DATALOADER)


CASES = [
    Case("cold-147k", 90, functools.partial(large_rows, label="147k", batch_size=64)),
    Case("cold-4k", 90, functools.partial(large_rows, label="4k", batch_size=256)),
    Case("cold-512", 90, small_rows),
]
