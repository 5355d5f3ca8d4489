#!/usr/bin/env python3
"""Measures splits, mixtures and weighted draws against a plain loader on the same files.

Speeds are given as ratios to the plain loader, from rounds in which all cases take turns.
"""

import argparse
import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import stloader

ROW_BYTES = 512
BATCH = 16_384
SOURCES = 10
WEIGHTS = 20_000_000
MIB = 1 << 20


def write_sources(folder, rows):
    """Writes ten files of random rows, and returns their paths."""
    chunk = np.random.default_rng(0).bytes(rows // SOURCES * ROW_BYTES)
    paths = [Path(folder, f"source-{number}.bin") for number in range(SOURCES)]
    for path in paths:
        with path.open("wb") as file:
            file.write(chunk)
            os.fsync(file.fileno())
    return paths


def evict(paths):
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def make_cases(paths):
    """The fields and the further options of each case."""
    layout = {"dtype": "uint8", "row_shape": (ROW_BYTES,)}
    plain = stloader.open(paths, **layout)
    sources = [stloader.open(path, **layout) for path in paths]
    generator = np.random.default_rng(0)
    return {
        "plain": (plain, {}),
        "90% split": (stloader.random_split(plain, [0.9, 0.1])[0], {}),
        "mixture of ten": (stloader.mix(sources, np.arange(SOURCES) + 5), {}),
        "90% mask": (plain[generator.random(len(plain)) < 0.9], {}),
        "weighted draws": (plain, {"weights": generator.random(len(plain))}),
    }


class Consumer:
    """Takes batches as fast as they come, and waits for the device before it reads the clock."""

    def __init__(self, device):
        self.options = {"device": device, "framework": "dlpack"}
        self.wait = lambda: None
        if device != "cpu":
            import torch

            self.options["framework"] = "torch"
            self.wait = torch.cuda.synchronize

    def rows_per_second(self, batches):
        self.wait()
        rows, start = 0, time.perf_counter()
        for batch in batches:
            rows += batch.shape[0]
        self.wait()
        return rows / (time.perf_counter() - start)


def measure_from_ram(cases, consumer, rounds, batches):
    """The exact shuffle of rows that the loader already holds in host memory."""
    speeds = {name: [] for name in cases}
    loaders = {
        name: stloader.Loader(
            fields, BATCH, shuffle=True, repeat=True, io="resident", **consumer.options, **options
        )
        for name, (fields, options) in cases.items()
    }
    iterators = {name: iter(loader) for name, loader in loaders.items()}
    for name, loader in loaders.items():
        while (stats := loader.stats())["resident_filled"] < stats["resident_bytes"]:
            next(iterators[name])
    for _ in range(rounds):
        for name, iterator in iterators.items():
            consumer.rows_per_second(itertools.islice(iterator, batches // 4))  # those prefetched
            speeds[name].append(consumer.rows_per_second(itertools.islice(iterator, batches)))
    for loader in loaders.values():
        loader.close()
    return speeds


def measure_cold(cases, consumer, rounds, paths):
    """One epoch of the block shuffle from the disk, with the loader's start."""
    speeds = {name: [] for name, (_, options) in cases.items() if "weights" not in options}
    for _, name in itertools.product(range(rounds), speeds):
        evict(paths)
        fields = cases[name][0]
        with stloader.Loader(
            fields, BATCH, shuffle="block", io="direct", **consumer.options
        ) as loader:
            speeds[name].append(consumer.rows_per_second(loader))
    return speeds


def print_speeds(title, speeds, baseline="plain", unit="million rows/s", scale=1e6):
    print(f"{title:32} {unit:>14}   of {baseline} (median, least, most)")
    for name, values in speeds.items():
        ratios = [ours / base for ours, base in zip(values, speeds[baseline], strict=True)]
        print(
            f"  {name:30} {statistics.median(values) / scale:14.2f}   "
            f"{statistics.median(ratios):.2f} {min(ratios):.2f} {max(ratios):.2f}"
        )


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def endless_array(rows):
    """An array that takes no memory, whatever its length."""
    return stloader.open(np.broadcast_to(np.zeros(1, np.uint8), (rows,)))


def measure_huge_mixture():
    print("1,000 sources, 10^12 rows        seconds to the first batch, to one after a resume; MiB")
    for shuffle in True, "block":
        before, start = resident_bytes(), time.perf_counter()
        sources = [endless_array(10**9) for _ in range(1000)]
        mixture = stloader.mix(sources, np.arange(1000) + 1)
        with stloader.Loader(
            mixture, BATCH, shuffle=shuffle, device="cpu", framework="numpy"
        ) as loader:
            next(iter(loader))
            started = time.perf_counter()
            loader.load_state_dict(loader.state_dict() | {"epoch": 9, "position": 876_543_210_987})
            next(iter(loader))
            resumed, grown = time.perf_counter(), (resident_bytes() - before) / MIB
        print(
            f"  shuffle={shuffle!r:22} {started - start:.3f} {resumed - started:.3f} {grown:6.1f}"
        )


def measure_weights(rows):
    weights = np.random.default_rng(0).random(rows)
    before, start = resident_bytes(), time.perf_counter()
    with stloader.Loader(endless_array(rows), BATCH, weights=weights, device="cpu"):
        seconds, grown = time.perf_counter() - start, resident_bytes() - before
    print(f"{rows:,} weights: {grown / rows:.1f} bytes a row, and {seconds:.2f} s to prepare")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help='"cuda" or "cpu"')
    parser.add_argument("--folder", default=".", help="where to write the data, for the run only")
    parser.add_argument("--mib", type=int, default=2048, help="the size of the data")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    rows = args.mib * MIB // ROW_BYTES
    measure_huge_mixture()
    measure_weights(WEIGHTS)
    consumer = Consumer(args.device)
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        paths = write_sources(folder, rows)
        cases = make_cases(paths)
        speeds = measure_from_ram(cases, consumer, args.rounds, 3 * rows // BATCH)
        print_speeds("From RAM, exact shuffle", speeds)
        print_speeds("Cold, block shuffle", measure_cold(cases, consumer, args.rounds, paths))


if __name__ == "__main__":
    main()
