"""Shuffled windows of 16-bit tokens in memory, widened to int64. Rates count the widened bytes."""

import itertools

import numpy as np
import torch

import stloader

from . import feeds
from .machine import Machine
from .ram import LAP_SECONDS, warm_rows
from .results import OURS, Arena, Case, Comparison, Timing, require
from .rows import Rows
from .timing import Batches, time_batches

STACK_LOOP = "memmap, stack and pin loop"


def stack_loop(machine: Machine, rows: Rows) -> Batches:
    """The loop of most language-model scripts, but with the file mapped only once."""
    _, array = rows.map()
    array[:, 0].max()  # takes the page faults before the clock starts
    tokens, length = array.view(np.uint16).reshape(-1), rows.row_bytes // 2
    for ids in itertools.cycle(rows.order):
        starts = (ids * length).tolist()
        windows = [torch.from_numpy(tokens[at : at + length].astype(np.int64)) for at in starts]
        batch = torch.stack(windows, out=machine.pinned(len(ids), length, dtype=torch.int64))
        yield batch.to(machine.device, non_blocking=True)


def widened_on_device(machine: Machine, rows: Rows) -> Batches:
    """One indexing call for the batch, and a quarter of the bytes on the link."""
    for batch in feeds.memmap_loop(machine, rows):
        yield batch.view(torch.uint16).to(torch.int64)


def compare_shape(arena: Arena, batch_size: int, length: int) -> None:
    machine = arena.machine
    rows = warm_rows(machine, 2 * length, batch_size)

    def check(batch: torch.Tensor) -> None:
        wide = batch.cpu().numpy()
        narrow = wide.astype(np.uint16)
        require(wide.dtype == np.int64 and (wide == narrow).all(), "tokens are widened wrongly")
        rows.check(torch.from_numpy(narrow.view(np.uint8)))

    def clock(batches: Batches) -> Timing:
        return time_batches(machine, batches, check, LAP_SECONDS)

    def time_ours() -> Timing:
        tokens = stloader.open(rows.path, dtype="uint16", format="raw")
        return feeds.Ours(machine, tokens.windows(length).astype("int64"), batch_size).time(clock)

    name, title = f"tokens-{batch_size}x{length}", f"Token windows, {batch_size} x {length:,}"
    comparison = Comparison(arena, name, title, 4 * rows.batch_bytes)
    comparison.add(OURS, OURS, time_ours)
    comparison.add(STACK_LOOP, "alternative", lambda: clock(stack_loop(machine, rows)))
    comparison.add(
        "memmap loop, widened on the GPU",
        "alternative",
        lambda: clock(widened_on_device(machine, rows)),
    )
    comparison.target(10, STACK_LOOP)
    comparison.target(1, *comparison.alternatives())


def both_shapes(arena: Arena) -> None:
    compare_shape(arena, 12, 1024)
    compare_shape(arena, 512, 2048)


CASES = [Case("tokens", 30, both_shapes)]
