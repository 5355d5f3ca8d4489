"""Measures the block shuffle of cold, compressed datasets: python -m tools.chunks --help

Every rate is of decoded bytes, in batches on the device. Each loader runs in a process of its own,
after a warm-up. The files are then dropped from the page cache, and one epoch is timed from its
start. A peer gets the best of its settings, and stloader the median of three epochs.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import shutil
import signal
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import stloader

from . import ceilings, data, peers
from .data import MIB, Dataset

PEERS = {
    "h5py": ("DataLoader over h5py", peers.over_h5py),
    "zarr": ("DataLoader over zarr", peers.over_zarr),
    "tensorstore": ("DataLoader over tensorstore", peers.over_tensorstore),
    "annbatch": ("annbatch", peers.annbatch),
}

# Each case's title, what writes it, the package that this needs, and its peers.
CASES = {
    "hdf5": ("HDF5, shuffle and gzip", data.hdf5, "h5py", ["h5py"]),
    "zarr2": ("Zarr 2, Blosc with LZ4", data.zarr_files, "zarr", ["zarr", "tensorstore"]),
    "zarr3": (
        "Zarr 3, zstd in shards",
        data.zarr_shards,
        "zarr",
        ["zarr", "tensorstore", "annbatch"],
    ),
    "anndata": ("AnnData, sparse, as dense rows", data.cells, "zarr", ["annbatch"]),
    "tokens": ("Parquet, lists of tokens", data.tokens, "pyarrow", []),
    "clicks": ("Parquet, 26 columns of ids", data.clicks, "pyarrow", []),
}


def in_process(args: argparse.Namespace, function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns the function's result, or the text of its failure. This process never starts CUDA."""

    def run() -> None:
        os.setpgid(0, 0)
        try:
            sender.send(function(args, *arguments))
        except Exception as error:
            sender.send(f"failed: {type(error).__name__}: {' '.join(str(error).split())[-300:]}")

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=run)
    process.start()
    try:
        return receiver.recv() if receiver.poll(args.timeout) else "failed: it took too long"
    finally:
        os.killpg(process.pid, signal.SIGKILL)  # its workers too
        process.join()


def time_epoch(
    args: argparse.Namespace, dataset: Dataset, start: Callable[[], Iterable[Any]], seconds: float
) -> float:
    """Ends early once `seconds` have passed."""
    dataset.evict()
    rows, begun = 0, time.perf_counter()
    for batch in start():
        rows += len(batch)
        if time.perf_counter() > begun + seconds:
            break
    if args.device == "cuda":
        torch.cuda.synchronize()
    return rows * dataset.row_bytes / (time.perf_counter() - begun)


def time_peer(args: argparse.Namespace, dataset: Dataset, settings: Any) -> tuple[float, str]:
    warnings.simplefilter("ignore")
    results = []
    for name, start in settings(dataset, args.device):
        first = next(iter(start()))
        if first[0].nbytes != dataset.row_bytes or not first.any():
            raise RuntimeError(f"its batch has the shape {first.shape}, or only zeros")
        time.sleep(args.seconds / 8)  # for its workers to finish what they have begun
        results.append((time_epoch(args, dataset, start, args.seconds), name.strip()))
    return max(results)


def open_loader(args: argparse.Namespace, dataset: Dataset, **options: Any) -> stloader.Loader:
    array = stloader.open(dataset.path, key=dataset.key)
    options |= {"device": args.device, "framework": "torch", "with_index": True}
    return stloader.Loader(array, dataset.batch_size, **options)


def time_stloader(args: argparse.Namespace, dataset: Dataset) -> tuple[float, str]:
    """A named `io` keeps no rows from one epoch to the next."""
    warnings.simplefilter("error", RuntimeWarning)
    dataset.evict()
    sizes = {
        "block_bytes": dataset.block_rows * dataset.row_bytes,
        "shuffle_window": dataset.window_rows * dataset.row_bytes,
    }
    with open_loader(args, dataset, shuffle="block", io=args.io, **sizes) as loader:
        for number, (batch, ids) in enumerate(loader):
            if number % 64 == 0 and not np.array_equal(
                batch.cpu(), dataset.expected(ids.cpu().numpy())
            ):
                raise RuntimeError("a batch is wrong")
        decoded = loader.stats()["bytes_decoded"] / (dataset.rows * dataset.row_bytes)

        def start(epoch: int) -> Iterable[torch.Tensor]:
            loader.set_epoch(epoch)  # which drops all that was read ahead
            return (batch for batch, _ in loader)

        cpu, begun = time.process_time(), time.perf_counter()
        rates = [time_epoch(args, dataset, lambda n=n: start(n), np.inf) for n in (10, 20, 30)]
        cores = (time.process_time() - cpu) / (time.perf_counter() - begun)
    return statistics.median(rates), f"{cores:.1f} cores; decodes {decoded:.2f} x the rows"


def held_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return sum(
        1024 * int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem"))
    )


def measure_memory(args: argparse.Namespace, dataset: Dataset, shuffle: Any) -> tuple[float, str]:
    """One epoch in a tenth of the data's size. Reports the growth by each quarter of the epoch."""
    budget = dataset.rows * dataset.row_bytes // 10
    options = {"shuffle_window": budget // 4} if shuffle == "block" else {}
    with open_loader(args, dataset, memory=budget, io="pread") as warm_up:
        next(iter(warm_up))  # so that the libraries' own memory is not counted
    dataset.evict()
    before, peaks, begun = held_bytes(), [0] * 4, time.perf_counter()
    with open_loader(args, dataset, shuffle=shuffle, memory=budget, **options) as loader:
        for number, _ in enumerate(loader):
            quarter = 4 * number // len(loader)
            peaks[quarter] = max(peaks[quarter], held_bytes() - before)
        rate = dataset.rows * dataset.row_bytes / (time.perf_counter() - begun)
        strategy = loader.stats()["strategy"]
    grown = ", ".join(f"{peak / budget:.2f}" for peak in peaks)
    return rate, f"{strategy}; by quarters it holds {grown} of its {budget // MIB} MiB"


def run_case(args: argparse.Namespace, case: str, folder: Path) -> dict[str, Any]:
    title, write, package, peer_names = CASES[case]
    if not importlib.util.find_spec(package):
        print(f"\n{title}: skipped, because {package} is not installed")
        return {}
    dataset = write(folder, args.mib * MIB)
    os.sync()
    size = dataset.rows * dataset.row_bytes
    print(f"\n{title}: {size // MIB} MiB in {dataset.stored_bytes() // MIB} MiB", flush=True)
    results: dict[str, Any] = {}

    def report(
        name: str, function: Callable[..., Any], *arguments: Any, compare: bool = True
    ) -> None:
        result = results[name] = in_process(args, function, dataset, *arguments)
        if isinstance(result, str):
            print(f"  {name:34} {result}", flush=True)
            return
        ours = results["stloader"]
        has_ratio = compare and name != "stloader" and not isinstance(ours, str)
        ratio = f"stloader is {ours[0] / result[0]:5.2f} x" if has_ratio else ""
        print(f"  {name:34} {result[0] / 1e9:6.2f} GB/s  {ratio:19}  {result[1]}", flush=True)

    report("stloader", time_stloader)
    if dataset.codec:
        report("the disk", lambda _, dataset: (ceilings.disk(dataset), ""))
        report("the bare codec", lambda _, dataset: (ceilings.codec(dataset, args.seconds / 4), ""))
    if package == "pyarrow":
        report("pyarrow's unshuffled scan", lambda _, dataset: ceilings.scan(dataset))
    for module in () if args.no_peers else peer_names:
        name, settings = PEERS[module]
        if importlib.util.find_spec(module):
            report(name, time_peer, settings)
        else:
            print(f"  {name:34} skipped, because {module} is not installed")
    if case == "zarr3" and size >= 1024 * MIB:
        for shuffle in False, "block", True:
            report(f"a tenth in memory, shuffle={shuffle}", measure_memory, shuffle, compare=False)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.chunks", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=list(CASES), help=f"any of {', '.join(CASES)}; default all")
    add("--mib", type=int, default=4096, help="the decoded size of each dataset")
    add("--folder", default="/var/tmp", help="on the disk to measure")
    add("--device", default="cuda" if torch.cuda.device_count() else "cpu", choices=["cpu", "cuda"])
    add("--io", default="direct", choices=["direct", "pread"], help="pread needs no io_uring")
    add("--seconds", type=float, default=3, help="the longest that a peer's epoch is timed")
    add("--timeout", type=float, default=60, help="the seconds after which a measurement fails")
    add("--no-peers", action="store_true")
    add("--json", type=Path, help="a file for the results")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    print(f"{ceilings.CORES} cores, batches on {args.device}")
    results = {}
    for case in args.cases:
        folder = Path(tempfile.mkdtemp(prefix="stloader-chunks-", dir=args.folder))
        try:
            results[case] = run_case(args, case, folder)
        finally:
            shutil.rmtree(folder)
        if args.json:
            args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
