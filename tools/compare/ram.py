"""Shuffled rows of a file that fits in memory."""

import functools
from collections.abc import Callable

from . import feeds
from .feeds import CUPY, DATALOADER, INDEX_SELECT, MEMMAP_LOOP
from .machine import CORES, GIB, MIB, Machine
from .results import OURS, Arena, Case, Comparison, Timing
from .rows import ROW_SIZES, Rows, random_file, size_text
from .timing import Batches, time_batches, time_copy

FILE_BYTES = GIB
BATCH_BYTES = 64 * MIB
LAP_SECONDS = 0.2
LINK = "bare pinned copy"


def warm_rows(machine: Machine, row_bytes: int, batch_size: int | None = None) -> Rows:
    batch_size = batch_size or machine.scaled(-(-BATCH_BYTES // row_bytes), 2)
    rows = Rows(random_file(machine, FILE_BYTES), row_bytes, batch_size)
    rows.warm()
    return rows


def time_dataloader(machine: Machine, rows: Rows) -> Timing:
    def measure(source: str, workers: int, seconds: float, laps: int) -> Timing:
        batches = feeds.dataloader(machine, rows, source, workers)
        return time_batches(machine, batches, rows.check, seconds, laps, workers)

    return feeds.best_dataloader(measure, max(CORES // 2, 1), 2 * LAP_SECONDS)


def shuffled(arena: Arena, label: str) -> None:
    machine = arena.machine
    rows = warm_rows(machine, ROW_SIZES[label])
    data = functools.cache(lambda: feeds.load_pinned(machine, rows))

    def clock(batches: Batches) -> Timing:
        return time_batches(machine, batches, rows.check, LAP_SECONDS)

    def time_feed(feed: Callable[..., Batches]) -> Timing:
        return clock(feed(machine, rows, data()))

    title = f"In RAM, {size_text(rows.row_bytes)} rows"
    comparison = Comparison(arena, f"ram-{label}", title, rows.batch_bytes)
    add = comparison.add
    add(LINK, "ceiling", time_copy, machine, rows.batch_bytes, True)
    add(OURS, OURS, lambda: feeds.Ours(machine, rows.open(), rows.batch_size).time(clock))
    add(DATALOADER, "alternative", time_dataloader, machine, rows)
    add(MEMMAP_LOOP, "alternative", lambda: clock(feeds.memmap_loop(machine, rows)))
    add(INDEX_SELECT, "alternative", time_feed, feeds.index_select)
    add(CUPY, "alternative", time_feed, feeds.cupy_in_place)
    comparison.target(10, DATALOADER, MEMMAP_LOOP)
    comparison.target(2, INDEX_SELECT)
    comparison.target(0.85, LINK)
    comparison.target(1, *comparison.alternatives())


CASES = [Case(f"ram-{label}", 45, functools.partial(shuffled, label=label)) for label in ROW_SIZES]
