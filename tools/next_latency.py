#!/usr/bin/env python3
"""Measures what `next` costs the caller when the batch is ready, and what dropping it costs."""

import argparse
import statistics
import time

import numpy as np

import stloader

BURST = 8  # batches taken at once, all of them prefetched


def measure(fields, calls, **options):
    """Returns the microseconds of each `next` and of each drop, and the loader's stats."""
    arrays = tuple(stloader.open(np.zeros((4096, 16), np.float32)) for _ in range(fields))
    taking, dropping = [], []
    with stloader.Loader(arrays, 32, repeat=True, prefetch=2 * BURST, **options) as loader:
        batches = iter(loader)
        for call in range(-10 * BURST, calls):  # the first calls only warm up
            if call % BURST == 0:
                time.sleep(0.002)  # as in a training step, the loader refills
            start = time.perf_counter_ns()
            batch = next(batches)
            taken = time.perf_counter_ns()
            del batch
            dropped = time.perf_counter_ns()
            if call >= 0:
                taking.append((taken - start) / 1000)
                dropping.append((dropped - taken) / 1000)
    return taking, dropping, loader.stats()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--framework", default="torch")
    parser.add_argument("--device", help="default: the current GPU, else the CPU")
    parser.add_argument("--calls", type=int, default=4000)
    args = parser.parse_args()
    print("device   fields  next, median  90th percentile  per field  drop, median  (microseconds)")
    for fields in 1, 2, 8:
        taking, dropping, stats = measure(
            fields, args.calls, framework=args.framework, device=args.device
        )
        median, slow = statistics.median(taking), statistics.quantiles(taking, n=10)[-1]
        print(
            f"{stats['device']:8} {fields:6} {median:13.1f} {slow:16.1f} {median / fields:10.1f} "
            f"{statistics.median(dropping):13.1f}"
        )


if __name__ == "__main__":
    main()
