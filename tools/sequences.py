#!/usr/bin/env python3
"""Measures rows of any length, on made-up tokens whose lengths are like those of web text.

padded    shuffled, padded batches from an Arrow file in RAM, against `datasets` and a DataLoader
ragged    large shuffled batches as values and offsets, from RAM, against a bare copy
cold      the block shuffle from the disk, against large direct reads of the same file
pack      how full pack's rows are, and how long the grouping takes
megatron  the time and the memory that opening an index takes
"""

import argparse
import concurrent.futures
import functools
import itertools
import mmap
import multiprocessing
import os
import statistics
import struct
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from row_choices import MIB, endless_array, evict, print_speeds, resident_bytes

import stloader

COLUMN = "input_ids"
CONTEXT = 2048  # the Arrow file's rows are cut to this
RECORD_BATCH_ROWS = 1000  # as `datasets` writes them
LARGE_BATCH = 8192
ROUNDS = 3


def some_lengths(count):
    """Log-normal, with a median of 400 tokens and a mean of 660."""
    return np.random.default_rng(count).lognormal(6, 1, count).astype(np.int64) + 1


@functools.cache
def arrow_file(folder, mib):
    """Writes rows of int32 tokens as `datasets` does, and returns the file's path."""
    import pyarrow as pa

    lengths = some_lengths(mib * MIB // 2400 + RECORD_BATCH_ROWS).clip(max=CONTEXT)
    tokens = np.random.default_rng(0).integers(1, 50_000, 2 * RECORD_BATCH_ROWS * CONTEXT, np.int32)
    path, schema = Path(folder, "tokens.arrow"), pa.schema({COLUMN: pa.list_(pa.int32())})
    with path.open("wb") as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for first in range(0, len(lengths), RECORD_BATCH_ROWS):
                ends = lengths[first : first + RECORD_BATCH_ROWS].cumsum()
                values = tokens[first % (len(tokens) // 2) :][: ends[-1]]
                rows = pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), values)
                writer.write_batch(pa.record_batch([rows], schema=schema))
        file.flush()
        os.fsync(file.fileno())
    return path


# ---- Clocks ----


def wait_for(device):
    if device != "cpu":
        sys.modules["torch"].cuda.synchronize()


def cpu_seconds():
    """Of this process and its workers."""
    ticks = 0
    for worker in multiprocessing.active_children():
        fields = Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()
        ticks += int(fields[11]) + int(fields[12])
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def measure_stream(args, amounts, burst=1):
    """The median rate of an endless stream, and its cores. A first lap uses up what was prefetched.

    Laps hold whole bursts, since each worker delivers one batch in turn.
    """

    def lap():
        total, start = 0, time.perf_counter()
        while time.perf_counter() < start + args.seconds / ROUNDS:
            total += sum(itertools.islice(amounts, burst))
        wait_for(args.device)
        return total / (time.perf_counter() - start)

    sum(itertools.islice(amounts, burst))
    lap()
    cpu_start, start = cpu_seconds(), time.perf_counter()
    rate = statistics.median(lap() for _ in range(ROUNDS))
    return rate, (cpu_seconds() - cpu_start) / (time.perf_counter() - start)


def measure_from_ram(args, fields, batch_size, amount_of):
    """The exact shuffle of rows that the loader holds in host memory, and not on the GPU."""
    options = {"shuffle": True, "repeat": True, "io": "resident", "gpu_memory": 0}
    with stloader.Loader(fields, batch_size, device=args.device, **options) as loader:
        batches = iter(loader)
        while (stats := loader.stats())["resident_filled"] < stats["resident_bytes"]:
            next(batches)
        return measure_stream(args, map(amount_of, batches), burst=4)


# ---- Padded batches, against `datasets` ----


def collate_with_numpy(table):
    """Pads a batch of Arrow rows, and never makes Python lists as the usual collator does."""
    import torch

    rows = table[COLUMN].combine_chunks()
    values, offsets = rows.values.to_numpy(), rows.offsets.to_numpy()
    shape = len(rows), np.diff(offsets).max()
    tokens, mask = np.zeros(shape, np.int32), np.zeros(shape, bool)
    for row, (start, end) in enumerate(itertools.pairwise(offsets.tolist())):
        tokens[row, : end - start] = values[start:end]  # quicker than assigning through the mask
        mask[row, : end - start] = True
    # These narrow dtypes are widened on the device, so that less goes between the processes.
    return {COLUMN: torch.from_numpy(tokens), "attention_mask": torch.from_numpy(mask)}


def library_collator():
    import tokenizers
    import transformers

    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(tokenizers.models.WordLevel({"0": 0}, "0")),
        pad_token="0",
    )
    return transformers.DataCollatorWithPadding(tokenizer)


def peer_batches(args, dataset, collator, sampler, workers):
    """Batches of int64 on the device, from a DataLoader."""
    import torch

    options = {"num_workers": workers, "pin_memory": args.device != "cpu", "collate_fn": collator}
    if workers:
        options |= {"prefetch_factor": 4, "multiprocessing_context": "fork"}
    if collator is collate_with_numpy:  # one lookup for the whole batch
        dataset, options = dataset.with_format("arrow"), options | {"batch_size": None}
        options["sampler"] = sampler
    else:
        options["batch_sampler"] = sampler
    for batch in torch.utils.data.DataLoader(dataset, **options):
        yield {key: x.to(args.device, non_blocking=True).long() for key, x in batch.items()}


def random_batches(rows, batch_size):
    generator = np.random.default_rng(0)
    while True:
        yield generator.integers(rows, size=batch_size).tolist()


def check_agreement(args, fields, dataset, collator):
    lists = list(itertools.islice(random_batches(len(dataset), 16), 2))
    with stloader.Loader(fields, batch_sampler=lists, device=args.device, io="pread") as loader:
        for ours, theirs in zip(
            loader, peer_batches(args, dataset, collator, lists, 0), strict=True
        ):
            if not all(ours[key].equal(theirs[key]) for key in fields):
                sys.exit("the loaders' batches differ")


def measure_padded(args):
    import datasets

    path = arrow_file(args.folder, args.mib)
    tokens = stloader.open(path, key=COLUMN).astype("int64").pad()
    fields = {COLUMN: tokens, "attention_mask": tokens.mask()}
    dataset = datasets.Dataset.from_file(str(path), in_memory=True)
    usual = library_collator()
    peers = [("DataCollatorWithPadding", usual, max(args.workers))]
    peers += [("a NumPy collator", collate_with_numpy, workers) for workers in args.workers]
    for collator in usual, collate_with_numpy:
        check_agreement(args, fields, dataset, collator)

    def rows_of(batch):
        return batch[COLUMN].shape[0]

    for size in args.batches:
        print(f"{f'Padded, with a mask, {size} rows a batch':56} rows/s   cores   stloader's gain")
        ours, cores = measure_from_ram(args, fields, size, rows_of)
        print(f"  {'stloader':48} {ours:12,.0f} {cores:7.1f}")
        for name, collator, workers in peers:
            sampler = random_batches(len(dataset), size)
            batches = peer_batches(args, dataset, collator, sampler, workers)
            theirs, cores = measure_stream(args, map(rows_of, batches), workers)
            batches.close()
            label = f"datasets, {name}, {workers} workers"
            print(f"  {label:48} {theirs:12,.0f} {cores:7.1f} {ours / theirs:9.1f}")


# ---- Against the link and the disk ----


def measure_ragged(args):
    import torch

    rows = stloader.open(arrow_file(args.folder, args.mib), key=COLUMN)
    ours, cores = measure_from_ram(args, rows, LARGE_BATCH, lambda batch: batch.values.nbytes)
    size = rows.nbytes * min(LARGE_BATCH, len(rows)) // len(rows)
    source = torch.ones(size, dtype=torch.uint8, pin_memory=args.device != "cpu")
    target = torch.empty_like(source, device=args.device)

    def copies():
        while True:
            for _ in range(8):
                target.copy_(source, non_blocking=True)
            wait_for(args.device)
            yield 8 * size

    bare, _ = measure_stream(args, copies())
    print(
        f"Values and offsets, {size / MIB:.0f} MiB a batch: {ours / 1e9:.1f} GB/s on {cores:.1f} "
        f"cores; a bare copy {bare / 1e9:.1f} GB/s; the ratio {ours / bare:.2f}"
    )


def seconds_to_read_directly(path, threads=16, block=4 * MIB):
    def read_share(first):
        with mmap.mmap(-1, block) as aligned:
            for offset in range(first * block, path.stat().st_size, threads * block):
                os.preadv(descriptor, [aligned], offset)

    descriptor, start = os.open(path, os.O_RDONLY | os.O_DIRECT), time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_share, range(threads)))
    os.close(descriptor)
    return time.perf_counter() - start


def seconds_for_epoch(args, fields):
    """With the loader's start."""
    start = time.perf_counter()
    with stloader.Loader(fields, 1024, shuffle="block", io="direct", device=args.device) as loader:
        for _ in loader:
            pass
        wait_for(args.device)
        return time.perf_counter() - start


def measure_cold(args):
    path = arrow_file(args.folder, args.mib)
    rows = stloader.open(path, key=COLUMN)
    seconds_for_epoch(args, rows[:1])  # imports PyTorch, and starts the device
    cases = {
        "the disk": functools.partial(seconds_to_read_directly, path),
        "values and offsets": functools.partial(seconds_for_epoch, args, rows),
        "packed": functools.partial(seconds_for_epoch, args, rows.pack(CONTEXT)),
    }
    speeds = {name: [] for name in cases}
    for _, name in itertools.product(range(ROUNDS), cases):
        evict([path])
        speeds[name].append(path.stat().st_size / cases[name]())
    print_speeds("Cold, block shuffle", speeds, "the disk", "GB/s", 1e9)


# ---- Many documents ----


def measure_pack(args):
    lengths = some_lengths(args.documents or 10**7)
    documents = stloader.ragged(endless_array(int(lengths.sum())), lengths=lengths)
    for length in 512, 2048, 8192:
        start = time.perf_counter()
        fill = lengths.sum() / documents.pack(length).size
        seconds = time.perf_counter() - start
        print(f"pack({length}) of {len(lengths):,} documents: {seconds:.2f} s, fill {fill:.4f}")


def write_megatron(path, count):
    """An index of `count` documents of uint16. Their tokens are a hole in the .bin file."""
    pattern = some_lengths(min(count, 10**6))
    parts = [pattern[: count - first] for first in range(0, count, len(pattern))]
    with path.open("wb") as file:
        file.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1))
        for part in parts:
            file.write(part.astype(np.int32))
        tokens = 0
        for part in parts:
            file.write(2 * (tokens + part.cumsum() - part))
            tokens += int(part.sum())
        for first in range(0, count + 1, len(pattern)):
            file.write(np.arange(first, min(first + len(pattern), count + 1)))
    with path.with_suffix(".bin").open("wb") as file:
        file.truncate(2 * tokens)


def time_opening(path):
    """The seconds, the bytes that the array holds, and the most that were held on the way."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        before, start = resident_bytes(), time.perf_counter()
        opening, peak = pool.submit(stloader.open, path), before
        while concurrent.futures.wait([opening], 0.005).not_done:
            peak = max(peak, resident_bytes())
        opening.result()
        seconds, held = time.perf_counter() - start, resident_bytes()
    return seconds, held - before, max(peak, held) - before


def measure_megatron(args):
    count, path = args.documents or 10**8, Path(args.folder, "corpus.idx")
    write_megatron(path, count)
    # A new process has no freed memory that the array could reuse unseen.
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, held, peak = pool.submit(time_opening, path).result()
    print(
        f"A Megatron index of {count:,} documents, just written: {held / count:.1f} bytes a "
        f"document, {peak / count:.1f} at the peak; seconds to open {seconds:.3g}"
    )


CASES = {
    "padded": measure_padded,
    "ragged": measure_ragged,
    "cold": measure_cold,
    "pack": measure_pack,
    "megatron": measure_megatron,
}


def main():
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help="by default all")
    parser.add_argument("--device", default="cuda", help='"cuda" or "cpu"')
    parser.add_argument("--folder", default=".", help="where to write the data, for the run only")
    parser.add_argument("--mib", type=int, default=2048, help="the size of the Arrow file")
    parser.add_argument("--seconds", type=float, default=1.2, help="of each timing from RAM")
    parser.add_argument("--batches", type=int, nargs="+", default=[32, 256], help="for padded")
    parser.add_argument("--workers", type=int, nargs="+", help="the DataLoader's, to try")
    parser.add_argument("--documents", type=int, help="default: 10M for pack, 100M for megatron")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}: choose among {', '.join(CASES)}")
    args.workers = args.workers or sorted({max(cores // 2, 1), max(cores - 2, 1)})
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(dir=args.folder) as args.folder:
        for name in args.cases or CASES:
            CASES[name](args)


if __name__ == "__main__":
    main()
