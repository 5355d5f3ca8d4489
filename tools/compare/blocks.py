"""The block shuffle, alike for stloader and for the alternatives.

A file is read in blocks of 1 MiB, in a random order, and the rows of every 128 blocks are mixed.
The alternatives deliver pieces of a few blocks, and their rows are mixed on the device.
"""

import itertools
import mmap
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from . import feeds
from .machine import MIB, Machine
from .rows import Rows
from .timing import Batches

WINDOW_BLOCKS = 128
PIECE_BLOCKS = 8
# Like `map`, on a number of threads.
Mapper = Callable[[Callable[[Any], Any], Iterable[Any], int], Batches]


def power_of_two(machine: Machine, size: int, least: int) -> int:
    """A scaled size for blocks and batches, such that a window holds whole ones."""
    return 1 << machine.scaled(size, least).bit_length() - 1


class Blocks:
    """The whole windows of a file."""

    def __init__(self, machine: Machine, rows: Rows) -> None:
        self.machine, self.rows = machine, rows
        self.block_bytes = power_of_two(machine, MIB, 4 * mmap.PAGESIZE)
        self.window_bytes = WINDOW_BLOCKS * self.block_bytes
        self.size = rows.size - rows.size % self.window_bytes
        self.window_batches = self.window_bytes // rows.batch_bytes

    def ours(self, **options: Any) -> feeds.Ours:
        array = self.rows.open()[: self.size // self.rows.row_bytes]
        sizes = {"block_bytes": self.block_bytes, "shuffle_window": self.window_bytes}
        options = {"shuffle": "block", **sizes, **options}
        return feeds.Ours(self.machine, array, self.rows.batch_size, **options)

    def as_arrays(self) -> Iterable[np.ndarray]:
        """Each block's rows, in the file's order."""
        with self.rows.path.open("rb") as file:
            for _ in range(self.size // self.block_bytes):
                yield np.fromfile(file, np.uint8, self.block_bytes).reshape(-1, self.rows.row_bytes)

    def mixed(self, pieces: Iterable[torch.Tensor]) -> Batches:
        """Batches from pinned pieces, which must not repeat a block within a window."""
        device, window, held = self.machine.device, [], 0
        for piece in itertools.chain(feeds.upload(self.machine, pieces), [None]):
            if piece is not None:
                window.append(piece.view(-1, self.rows.row_bytes).view(torch.int64))
                held += piece.nbytes
            if window and (piece is None or held >= self.window_bytes):
                rows, window, held = torch.cat(window), [], 0
                shuffled = rows.index_select(0, torch.randperm(len(rows), device=device))
                yield from shuffled.view(torch.uint8).split(self.rows.batch_size)

    def read(self, mapper: Mapper, reads: str, threads: int, repeat: bool = False) -> Batches:
        """Threads read blocks straight into pinned memory. `reads` is "direct" or "buffered"."""
        piece_bytes = PIECE_BLOCKS * self.block_bytes

        def read_piece(numbers: list[int]) -> torch.Tensor:
            # Direct reads need whole pages. Only a rehearsal's memory may start within one.
            piece = self.machine.pinned(piece_bytes + (0 if self.machine.gpu else mmap.PAGESIZE))
            piece = piece[-piece.data_ptr() % mmap.PAGESIZE :][:piece_bytes]
            for block, number in zip(piece.numpy().reshape(len(numbers), -1), numbers, strict=True):
                os.preadv(descriptor, (block,), number * self.block_bytes)
            return piece

        count, random = self.size // self.block_bytes, np.random.default_rng(0)
        epochs = (random.permutation(count) for _ in (itertools.count() if repeat else range(1)))
        order = (part for each in epochs for part in each.reshape(-1, PIECE_BLOCKS).tolist())
        descriptor = os.open(self.rows.path, os.O_DIRECT if reads == "direct" else os.O_RDONLY)
        pieces = mapper(read_piece, order, threads)
        try:
            yield from self.mixed(pieces)
        finally:
            pieces.close()
            os.close(descriptor)
