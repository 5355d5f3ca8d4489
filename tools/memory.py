#!/usr/bin/env python3
"""Measures the loader on a GPU at sizes where its caches matter.

Each speed is a ratio to a bare copy from pinned memory to the GPU, measured in the same run.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import stloader

MIB, GIB = 1 << 20, 1 << 30
ROUNDS = 3


def write_file(path, size):
    """Writes a file whose 8-byte words count up, so that any row can be checked by its id."""
    words = np.arange(32 * MIB // 8, dtype=np.int64)
    with path.open("wb") as file:
        for _ in range(size // words.nbytes):
            file.write(words.data)
            words += len(words)


def open_rows(path, size, row_bytes):
    return stloader.open(path, dtype="int64", row_shape=(row_bytes // 8,))[: size // row_bytes]


def seconds_of(function):
    torch.cuda.synchronize()
    start = time.perf_counter()
    function()
    torch.cuda.current_stream().synchronize()
    return time.perf_counter() - start


def measure_link():
    """The best speed of a large copy, in bytes a second."""
    source = torch.empty(GIB, dtype=torch.uint8, pin_memory=True)
    target = torch.empty_like(source, device="cuda")
    return GIB / min(seconds_of(lambda: target.copy_(source, non_blocking=True)) for _ in range(5))


def graph_batches(rows, count, exponent=1.05):
    """Each batch has the distinct ids of a million draws of a power law, in random order."""
    row_of_rank = torch.randperm(rows, device="cuda")
    power = 1 - exponent
    for _ in range(count):
        uniform = torch.rand(1_000_000, device="cuda", dtype=torch.float64)
        ranks = ((1 + uniform * (rows**power - 1)) ** (1 / power)).long().unique() - 1
        yield row_of_rank[ranks[torch.randperm(len(ranks), device="cuda")]].cpu().numpy()


class ResNetStep:
    """A training step of ResNet-18 on images that are already on the GPU."""

    def __init__(self):
        import torchvision

        self.model = torchvision.models.resnet18().cuda().to(memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.images = torch.randn(256, 3, 224, 224, device="cuda")
        self.images = self.images.contiguous(memory_format=torch.channels_last)
        self.run(itertools.repeat(None), 5)

    def run(self, batches, steps):
        for _ in itertools.islice(batches, steps):
            with torch.autocast("cuda", torch.bfloat16):
                self.model(self.images).float().square().mean().backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def loss_beside(self, batches, steps=40):
        """The part of its speed that the step loses if it takes a batch each time."""
        alone = beside = 0.0
        for _ in range(2):
            alone += seconds_of(lambda: self.run(itertools.repeat(None), steps))
            beside += seconds_of(lambda: self.run(batches, steps))
        return 1 - alone / beside


def check_batch(loader, batches):
    batch = next(batches)
    first_words = batch[:, :1]
    width = batch.shape[1]
    if (first_words % width).any() or not torch.equal(
        batch, first_words + torch.arange(width, device="cuda")
    ):
        raise SystemExit(f"a batch is wrong. {loader.explain()}")


def measure(name, loader, link, step, warm_up_bytes, seconds):
    batches = iter(loader)
    batch_bytes = next(batches).nbytes  # about, where a sampler's batches vary
    while (stats := loader.stats())["resident_filled"] < stats["resident_bytes"]:
        next(batches)

    def take(count):
        for _ in itertools.islice(batches, count):
            pass

    def bytes_per_second(count):
        delivered = loader.stats()["bytes_delivered"]
        elapsed = seconds_of(lambda: take(count))
        return (loader.stats()["bytes_delivered"] - delivered) / elapsed

    count = warm_up_bytes // batch_bytes
    count = int(count * seconds / seconds_of(lambda: take(count)))
    before, start, cpu_start = loader.stats(), time.perf_counter(), time.process_time()
    speeds = [bytes_per_second(count) for _ in range(ROUNDS)]
    cores = (time.process_time() - cpu_start) / (time.perf_counter() - start)
    after = loader.stats()
    check_batch(loader, batches)
    on_gpu = (after["gpu_hits"] - before["gpu_hits"]) / (after["rows"] - before["rows"])
    speed = statistics.median(speeds)
    print(
        f"{name:44} {speed / 1e9:7.1f} {speed / link:8.2f} {cores:6.1f} "
        f"{after['gpu_memory_used'] / MIB:8.0f} {on_gpu:7.0%}"
        + (f" {step.loss_beside(batches):10.1%}" if step else ""),
        flush=True,
    )


def make_cases(path, scale):
    """Yields the group, the name and the loader's arguments of each case."""

    def shuffled(size, row_bytes, batch_bytes, shuffle=True, **options):
        rows = open_rows(path, int(size * scale), row_bytes)
        name = f"{size // GIB} GiB, {row_bytes} B, {batch_bytes // MIB} MiB batches"
        name += ", block" if shuffle == "block" else ""
        return name, rows, {"batch_size": batch_bytes // row_bytes, "shuffle": shuffle, **options}

    for row_bytes in 128, 512:
        yield "large", *shuffled(16 * GIB, row_bytes, 8 * MIB)
    for shuffle in True, "block":
        yield "medium", *shuffled(2 * GIB, 512, 8 * MIB, shuffle)
    for batch_bytes in 8 * MIB, 64 * MIB:
        name, rows, options = shuffled(4 * GIB, 512, batch_bytes, gpu_memory="5GiB")
        yield "copy", f"{name}, on the GPU", rows, options
    size = int(16 * GIB * scale)
    rows = open_rows(path, size, 512)
    sampler = list(graph_batches(len(rows), 1000))
    options = {"batch_sampler": sampler, "gpu_memory": size // 10}
    yield "graph", "16 GiB, power-law ids, a tenth on the GPU", rows, options


def main():
    groups = "large", "medium", "copy", "graph"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=groups, default=groups)
    parser.add_argument("--folder", help="for a file of 16 GiB; default: the temporary folder")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the data's sizes")
    parser.add_argument("--seconds", type=float, default=0.7, help="of each of three rounds")
    parser.add_argument("--resnet", action="store_true", help="also time a step beside each case")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        path = Path(folder, "rows.bin")
        write_file(path, int(16 * GIB * args.scale))
        link, step = measure_link(), ResNetStep() if args.resnet else None
        print(f"{torch.cuda.get_device_name()}: a bare copy makes {link / 1e9:.1f} GB/s")
        print(f"{'':44}    GB/s  of link  cores  GPU MiB  on GPU" + "  step loss" * args.resnet)
        for group, name, rows, options in make_cases(path, args.scale):
            if group in args.groups:
                with stloader.Loader(rows, repeat=True, **options) as loader:
                    measure(name, loader, link, step, int(16 * GIB * args.scale), args.seconds)


if __name__ == "__main__":
    main()
