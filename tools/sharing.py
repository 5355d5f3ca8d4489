#!/usr/bin/env python3
"""Measures what a host's ranks hold in memory and read from disk, with and without `share`.

Each rank is a process that takes its part of two epochs of a cold file. Memory is the sum of the
ranks' proportional set sizes (PSS), which counts a shared page once, less what they held before.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import stloader

MIB = 1 << 20


def held_bytes():
    lines = Path("/proc/self/smaps").read_text().splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def run_rank(path, args, rank, share, barrier, results):
    rows = stloader.open(path, dtype="uint8", row_shape=(args.row_bytes,))
    options = {"shuffle": True, "device": args.device, "framework": args.framework}
    with stloader.Loader(rows[:1], 1, share=False, **options) as warm_up:
        next(iter(warm_up))  # so that the framework's and the driver's own memory is not counted
    barrier.wait()
    before = held_bytes()
    with stloader.Loader(
        rows, args.batch, rank=rank, world_size=args.ranks, share=share, **options
    ) as loader:
        seconds = []
        for _ in range(2):
            barrier.wait()
            start = time.perf_counter()
            for _batch in loader:
                pass
            seconds.append(time.perf_counter() - start)
        barrier.wait()
        results.put((held_bytes() - before, loader.stats()["bytes_read"], *seconds))
        barrier.wait()  # a rank that left early would raise the others' part of the shared pages


def measure(path, args, share):
    """Returns the ranks' bytes held and read in all, and the slowest one's time for each epoch."""
    with open(path, "rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(args.ranks, timeout=args.timeout), context.Queue()
    ranks = [
        context.Process(target=run_rank, args=(path, args, rank, share, barrier, results))
        for rank in range(args.ranks)
    ]
    for rank in ranks:
        rank.start()
    figures = np.array([results.get(timeout=args.timeout) for _ in ranks])
    for rank in ranks:
        rank.join()
    return (*figures[:, :2].sum(axis=0), *figures[:, 2:].max(axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--mib", type=int, default=1024, help="the size of the file")
    parser.add_argument("--row-bytes", type=int, default=4096)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--framework", default="numpy")
    parser.add_argument("--dir", default="/var/tmp", help="a folder on a disk, for the file")
    parser.add_argument("--timeout", type=float, default=600, help="seconds to wait for a rank")
    args = parser.parse_args()

    size = args.mib * MIB // args.row_bytes * args.row_bytes
    with tempfile.NamedTemporaryFile(dir=args.dir, suffix=".raw") as file:
        block = np.random.default_rng(0).bytes(16 * MIB)
        for offset in range(0, size, len(block)):
            file.write(block[: size - offset])
        file.flush()
        print("| share | Held, times the data | Read, times the data | Epoch 1, s | Epoch 2, s |")
        print("|---|---|---|---|---|")
        for share in False, True:
            held, read, first, second = measure(file.name, args, share)
            print(
                f"| {share} | {held / size:.2f} | {read / size:.2f} | {first:.2f} | {second:.2f} |"
            )


if __name__ == "__main__":
    main()
