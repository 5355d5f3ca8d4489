"""Reads generated rows from a server on loopback that is as slow as an object store."""

import argparse
import contextlib
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import stloader
from remote_bench import bare, peers
from remote_bench.server import Server

ROW_BYTES = 4096
SHARD_BYTES = 64 << 20
BATCH_ROWS = 1024
SMALL_SHARDS = 1000
PARTS = "open", "stream", "cache", "litdata", "mosaic"


class ByteCounter:
    """Stands in for the server's list `sent`, and adds up across its processes."""

    def __init__(self):
        self.total = multiprocessing.Value("q")

    def append(self, count):
        with self.total.get_lock():
            self.total.value += count


@contextlib.contextmanager
def serving(folder, delay, rate):
    """Runs the server in several processes, and points every S3 client of this one at it."""
    server = Server(folder, delay, rate)
    server.sent = ByteCounter()
    server.socket.setblocking(False)  # all processes wake for a connection that only one gets
    context = multiprocessing.get_context("fork")
    count = max(2, len(os.sched_getaffinity(0)) // 3)
    processes = [context.Process(target=server.serve_forever, daemon=True) for _ in range(count)]
    for process in processes:
        process.start()
    for name in [name for name in os.environ if name.startswith(("AWS_", "LIGHTNING_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=server.url,
        S3_ENDPOINT_URL=server.url,
        AWS_ACCESS_KEY_ID="id",
        AWS_SECRET_ACCESS_KEY="secret",
        AWS_CONFIG_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
        LITDATA_DISABLE_VERSION_CHECK="1",
        no_proxy="*",
        NO_PROXY="*",
    )
    try:
        yield server
    finally:
        for process in processes:
            process.terminate()


def write_shards(folder, total_bytes):
    """Each row begins with its id, as an int32. Returns the paths."""
    folder.mkdir(parents=True)
    rows = np.random.default_rng(0).integers(2**31, size=(SHARD_BYTES // ROW_BYTES, ROW_BYTES // 4))
    rows = rows.astype("i4")
    paths = [folder / f"part-{n}.npy" for n in range(total_bytes // SHARD_BYTES)]
    for n, path in enumerate(paths):
        rows[:, 0] = np.arange(len(rows)) + n * len(rows)
        np.save(path, rows)
    return paths


def check_ids(ids, total_bytes):
    if not np.array_equal(np.sort(ids), np.arange(total_bytes // ROW_BYTES)):
        raise SystemExit("an epoch did not have every row once")


def run_epoch(server, options, connections=64, **open_options):
    """Times opening and one epoch. Returns bytes a second, and bytes fetched per byte delivered."""
    settings = {"config_kwargs": {"max_pool_connections": connections}}
    framework = "numpy" if options.device == "cpu" else "torch"
    sent_before, start = server.sent.total.value, time.perf_counter()
    array = stloader.open("s3://bucket/rows/part-*.npy", storage_options=settings, **open_options)
    # The budget holds the shuffle's windows, but not the data.
    order = {"shuffle": "block", "memory": "768MiB", "device": options.device}
    with stloader.Loader(array, BATCH_ROWS, framework=framework, **order) as loader:
        ids = [batch[:, 0].tolist() for batch in loader]
        seconds = time.perf_counter() - start
    check_ids(np.concatenate(ids), array.nbytes)
    return array.nbytes / seconds, (server.sent.total.value - sent_before) / array.nbytes


def report(name, rate, note=""):
    print(f"{name:<58}{rate / 1e6:7.0f} MB/s  {note}", flush=True)


def measure_open(server):
    folder = server.folder / "bucket/small"
    folder.mkdir()
    for n in range(SMALL_SHARDS):
        np.save(folder / f"part-{n}.npy", np.zeros((2, ROW_BYTES), "u1"))
    start = time.perf_counter()
    shards = len(stloader.open("s3://bucket/small/part-*.npy")) // 2
    print(f"{shards} shards open in {time.perf_counter() - start:.2f} s", flush=True)


def measure_stream(server, options, paths):
    """Compares with the best bare download on as many connections."""
    for connections in 64, 128:
        rates = {mib: bare.download(server, paths, connections, mib << 20) for mib in (1, 8)}
        for mib, rate in rates.items():
            report(f"bare download, {connections} connections, {mib} MiB a request", rate)
        rate, fetched = run_epoch(server, options, connections)
        ratios = " and ".join(f"{rate / bare_rate:.2f}" for bare_rate in rates.values())
        note = f"{ratios} of those; fetches {fetched:.3f}x"
        report(f"stloader, block shuffle, {connections} connections", rate, note)


def measure_cache(server, options):
    with tempfile.TemporaryDirectory(dir=options.folder) as cache:
        for name in "first", "second":
            rate, fetched = run_epoch(server, options, cache_dir=cache)
            report(f"stloader, {name} epoch with cache_dir", rate, f"fetches {fetched:.4f}x")


def measure_peer(name, server, options, paths):
    """Tries each of the peer's settings, with an empty cache each time."""
    peer = peers.PEERS[name]
    if not peer.is_installed():
        print(f"{name} is not installed")
        return
    peer.write(peers.items_of(paths), server.folder / "bucket" / name)
    for settings in peer.SETTINGS:
        with tempfile.TemporaryDirectory(dir=options.folder) as cache:
            start = time.perf_counter()
            batches = peer.loader(f"s3://bucket/{name}", cache, BATCH_ROWS, **settings)
            ids = [peer.ids_of(batch) for batch in batches]
            seconds = time.perf_counter() - start
        check_ids(np.concatenate(ids), len(paths) * SHARD_BYTES)
        words = ", ".join(f"{key}={value}" for key, value in settings.items())
        report(f"{name}, {words}", len(paths) * SHARD_BYTES / seconds)


def main():
    parser = argparse.ArgumentParser("remote_bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; default all")
    parser.add_argument("--gib", type=int, default=2, help="the size of the data; default 2")
    parser.add_argument("--delay", type=float, default=30, help="ms for each request; default 30")
    parser.add_argument("--rate", type=float, default=50, help="MB/s of a connection; default 50")
    parser.add_argument("--device", default="cpu", help="where stloader delivers; default cpu")
    parser.add_argument("--folder", help="where the files are made, and then removed")
    options = parser.parse_args()
    if options.gib < 1 or set(options.parts) - set(PARTS):
        parser.error(f"--gib must be at least 1, and the parts are {', '.join(PARTS)}")
    parts = options.parts or PARTS

    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        serving(folder, options.delay / 1e3, options.rate * 1e6) as server,
    ):
        paths = write_shards(Path(folder, "bucket/rows"), options.gib << 30)
        # A first loader pays for importing the framework and starting the device.
        warm_up = stloader.open(np.zeros(1))
        framework = "numpy" if options.device == "cpu" else "torch"
        list(stloader.Loader(warm_up, 1, device=options.device, framework=framework))
        print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}", flush=True)
        if "open" in parts:
            measure_open(server)
        if "stream" in parts:
            measure_stream(server, options, paths)
        if "cache" in parts:
            measure_cache(server, options)
        for name in sorted(peers.PEERS.keys() & parts):
            measure_peer(name, server, options, paths)


main()
