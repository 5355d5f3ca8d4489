"""A convolutional forecast model on a Zarr array of weather-like fields, compressed by zstd.

A sample is one chunk. The files are in the page cache, and stloader's budget is a quarter of the
decoded data, so every contender decompresses at every step.
"""

import itertools
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset

import stloader

from .. import feeds
from ..machine import CORES, MIB, Machine
from ..results import OURS, Arena, Timing, need, require
from ..training import Block, convolution
from .job import Job, make_step

SAMPLES, BATCH, BLOCKS = 2048, 32, 19
CHANNELS, HEIGHT, WIDTH = 8, 128, 256
STAMP_SCALE = 1 << 16  # a sample's first element is its number, divided by this


def write_fields(machine: Machine, path: Path, shape: tuple[int, ...]) -> Any:
    """Smooth fields with eight bits of mantissa, as lossy archives keep them."""
    import zarr

    array = zarr.create_array(path, shape=shape, chunks=(1, *shape[1:]), dtype="float32")

    def write(first: int) -> None:
        count = min(BATCH, shape[0] - first)
        coarse = torch.randn(count, CHANNELS, 8, 16, device=machine.device)
        fields = nn.functional.interpolate(coarse, shape[2:], mode="bicubic").bfloat16().float()
        fields[:, 0, 0, 0] = torch.arange(first, first + count, device=machine.device) / STAMP_SCALE
        array[first : first + count] = fields.cpu().numpy()

    list(feeds.on_threads(write, range(0, shape[0], BATCH), 4))
    return array


def forecaster(blocks: int) -> nn.Module:
    """Residual blocks at a quarter of the resolution. It predicts one channel from the others."""
    stem = convolution(CHANNELS, 64, 5, 2), nn.ReLU(), Block(64, 128)
    body = (Block(128, 128) for _ in range(blocks - 1))
    return nn.Sequential(*stem, *body, nn.Conv2d(128, 16, 1), nn.PixelShuffle(4))


class Samples(Dataset[torch.Tensor]):
    """Shuffled batches, each read by one call of zarr."""

    def __init__(self, array: Any, batch_size: int) -> None:
        self.array, self.shape = array, (batch_size, *array.shape[1:])

    def ids(self, number: int) -> np.ndarray:
        return np.random.default_rng(number).choice(self.array.shape[0], self.shape[0], False)

    def __getitem__(self, number: int) -> torch.Tensor:
        from zarr.buffer.cpu import NDBuffer

        batch = feeds.shared_tensor(*self.shape, dtype=torch.float32)
        out = NDBuffer.from_numpy_array(batch.numpy())
        self.array.get_orthogonal_selection(self.ids(number), out=out)
        return batch

    def check(self, batch: torch.Tensor) -> None:
        ids = (batch[:, 0, 0, 0] * STAMP_SCALE).long().tolist()
        require(batch.shape == self.shape and len(set(ids)) == len(ids), "a batch repeats a sample")
        for place in 0, -1:
            stored = self.array[ids[place]]
            require(np.array_equal(batch[place].cpu(), stored), "a sample differs from zarr's")


def run(arena: Arena) -> None:
    need("zarr")
    machine = arena.machine
    path, batch_size = machine.folder / "weather.zarr", machine.scaled(BATCH, 2)
    grid = 4 * machine.scaled(HEIGHT // 4, 8), 4 * machine.scaled(WIDTH // 4, 8)
    array = write_fields(machine, path, (machine.scaled(SAMPLES, 256), CHANNELS, *grid))
    samples = Samples(array, batch_size)
    torch.backends.cudnn.benchmark = True
    model = forecaster(machine.scaled(BLOCKS)).to(machine.device, memory_format=torch.channels_last)
    known = torch.arange(CHANNELS, device=machine.device)[:, None, None] < CHANNELS - 1

    def loss_of(batch: torch.Tensor) -> torch.Tensor:
        inputs = (batch * known).contiguous(memory_format=torch.channels_last)
        return nn.functional.mse_loss(model(inputs), batch[:, -1:])

    def ours() -> Timing:
        memory = max(array.nbytes // 4, 4 * MIB)
        return feeds.Ours(machine, stloader.open(path), batch_size, memory=memory).time(job.time)

    def dataloader(workers: int, laps: int) -> Timing:
        return job.time(feeds.on_workers(machine, samples, workers), workers, laps)

    def tensorstore(threads: int, laps: int) -> Timing:
        need("tensorstore")
        import tensorstore as ts

        source = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}
        store = ts.open(source).result()

        def read(number: int) -> torch.Tensor:
            batch = machine.pinned(*samples.shape, dtype=torch.float32)
            pairs = zip(batch.numpy(), samples.ids(number).tolist(), strict=True)
            for copy in [ts.array(row, copy=False).write(store[index]) for row, index in pairs]:
                copy.result()
            return batch

        pinned = feeds.on_threads(read, itertools.count(), threads)
        return job.time(feeds.upload(machine, pinned), threads, laps)

    step = make_step(machine, loss_of, torch.optim.AdamW(model.parameters(), 1e-4))
    title, batch_bytes = "Convolutions on compressed Zarr", 4 * int(np.prod(samples.shape))
    job = Job(arena, "weather", title, batch_bytes, step, samples.check)
    job.add_on_device(samples[number].to(machine.device) for number in range(2))
    job.add_link()
    job.add(OURS, OURS, ours)
    settings = (max(CORES // 2, 1),), (CORES,)
    job.add("DataLoader on zarr", "alternative", job.tuned, "{} workers", dataloader, *settings)
    # It comes last, since a process cannot fork once TensorStore has started its threads.
    job.add("TensorStore", "alternative", job.tuned, "{} batches at once", tensorstore, (1,), (3,))
    job.decide()
    shutil.rmtree(path)
