"""Files of random rows, and the check of batches drawn from them.

Each sector begins with its own number, so a row says where it came from. A batch is then checked
against plain reads of the file, and no contender has to deliver ids as well.
"""

import functools
import mmap
import os
from pathlib import Path

import numpy as np
import torch

import stloader

from .machine import MIB, Machine
from .results import require

SECTOR = 512
IMAGE_BYTES = 224 * 224 * 3
ROW_SIZES = {"512": SECTOR, "4k": 4096, "147k": IMAGE_BYTES}
WHOLE_ROWS = 4 * IMAGE_BYTES  # a multiple of every row size
CHECKED_BYTES = 8 * MIB


def random_file(machine: Machine, size: int) -> Path:
    """Made by the first case that asks for this size."""
    size = -(-machine.scaled(size, 16 * MIB) // WHOLE_ROWS) * WHOLE_ROWS
    path = machine.folder / f"{size}.bin"
    if path.exists():
        return path
    sectors = size // SECTOR
    staging = machine.pinned(min(sectors, 64 * MIB // SECTOR), SECTOR)
    with path.with_suffix(".part").open("wb") as file:
        for first in range(0, sectors, len(staging)):
            part = staging[: sectors - first]
            chunk = torch.randint(256, part.shape, dtype=torch.uint8, device=machine.device)
            chunk.view(torch.int64)[:, 0] = torch.arange(first, first + len(part)).to(chunk.device)
            file.write(part.copy_(chunk).numpy().data)
        file.flush()
        os.fsync(file.fileno())
    return path.with_suffix(".part").rename(path)


def size_text(size: int) -> str:
    return f"{size} B" if size < 1024 else f"{size // 1024} KiB"


class Rows:
    """A file as rows of bytes, drawn in shuffled batches."""

    def __init__(self, path: Path, row_bytes: int, batch_size: int) -> None:
        self.path, self.row_bytes, self.batch_size = path, row_bytes, batch_size
        self.size = path.stat().st_size
        self.count = self.size // row_bytes
        self.batch_bytes = batch_size * row_bytes
        self.descriptor = os.open(path, os.O_RDONLY)
        os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_RANDOM)

    @functools.cached_property
    def order(self) -> np.ndarray:
        """An epoch's ids, by batch. The alternatives get their shuffle free of charge."""
        ids = np.random.default_rng(0).permutation(self.count)
        return ids[: self.count - self.count % self.batch_size].reshape(-1, self.batch_size)

    def open(self) -> stloader.Array:
        return stloader.open(self.path, dtype="uint8", row_shape=(self.row_bytes,), format="raw")

    def map(self) -> tuple[mmap.mmap, np.ndarray]:
        """Without MADV_RANDOM, each fault on cold data would read megabytes."""
        mapping = mmap.mmap(self.descriptor, 0, prot=mmap.PROT_READ)
        mapping.madvise(mmap.MADV_RANDOM)
        return mapping, np.frombuffer(mapping, np.uint8).reshape(self.count, self.row_bytes)

    def warm(self) -> None:
        with self.path.open("rb") as file:
            buffer = bytearray(8 * MIB)
            while file.readinto(buffer):
                pass

    def evict(self) -> None:
        os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def ids(self, stamps: torch.Tensor) -> np.ndarray:
        """Row ids, from the rows' first eight bytes."""
        ids, rest = np.divmod(stamps.cpu().numpy(), self.row_bytes // SECTOR)
        require(not rest.any() and ids.min() >= 0 and ids.max() < self.count, "a row is no row")
        return ids

    def check_epoch(self, stamps: list[torch.Tensor], count: int) -> None:
        """`stamps` are the first eight bytes of an epoch's rows, batch by batch."""
        ids = np.sort(self.ids(torch.cat(stamps)))
        require(np.array_equal(ids, np.arange(count)), "an epoch does not hold each row once")

    def check(self, batch: torch.Tensor) -> None:
        """Every row's id, and the bytes of up to 512 rows from all over the batch."""
        expected = (torch.uint8, (self.batch_size, self.row_bytes))
        require((batch.dtype, batch.shape) == expected, "a batch has the wrong shape or dtype")
        ids = self.ids(batch.view(torch.int64)[:, 0])
        require(len(np.unique(ids)) == len(ids), "a batch repeats a row")
        require(len(ids) < 8 or (np.diff(ids) != 1).any(), "a batch is not shuffled")
        count = min(len(ids), 512, CHECKED_BYTES // self.row_bytes)
        places = torch.linspace(0, len(ids) - 1, count).long()
        sample = batch[places.to(batch.device)].cpu().numpy()
        for row, index in zip(sample, ids[places.numpy()].tolist(), strict=True):
            stored = os.pread(self.descriptor, self.row_bytes, index * self.row_bytes)
            require(row.tobytes() == stored, f"row {index} differs from the file")
