#!/usr/bin/env python3
"""A batch never changes while it is held or still in use on a stream, and is reused after."""

import gc
import os
import threading
from pathlib import Path

from lib import support, tap
from lib.support import np, refused, same, stloader, test_on_devices

ROWS = support.numbered(4096, 256)
rows = stloader.open(support.saved("rows.npy", ROWS))
SUMS = ROWS.reshape(64, -1).sum(1, dtype="i8")  # of batches of 64
LONG_KERNEL = 10_000_000  # cycles: several milliseconds
# A GPU keeps 64 of these small batches ready, which is all of the rows.
BATCH_MEMORY_BOUND = {"cpu": ROWS.nbytes, "cuda": 2 * ROWS.nbytes}


def torch_loader(device, fields=rows, **options):
    tap.need("torch")
    return stloader.Loader(fields, 64, device=device, **options)


@test_on_devices("list(loader), slices of batches, and batches after close()")
def _(device):
    for io in "auto", "pread":
        with torch_loader(device, (rows, rows[:, 0]), io=io) as loader:
            kept = list(loader)
            slices = [x[3:5, 7] for x, _ in loader]
            for x, y in loader:
                assert x.is_contiguous() and y.is_contiguous() and x.device.type == device
                x.zero_()
        del loader
        list(torch_loader(device, shuffle=True))
        same(tap.need("torch").cat([x for x, _ in kept]), ROWS)
        same(tap.need("torch").stack(slices), ROWS.reshape(64, 64, 256)[:, 3:5, 7])


@test_on_devices("a dropped batch is reused, on whichever thread it was dropped")
def _(device):
    loader, sizes = torch_loader(device, (rows, rows[:, 0]), with_index=True), []
    for _ in range(4):
        for batch in loader:
            held = [batch]
            del batch
            thread = threading.Thread(target=held.clear)
            thread.start()
            thread.join()
        sizes.append(loader.stats()["batch_memory"])
    assert 0 < sizes[-1] < BATCH_MEMORY_BOUND[device], sizes


@test_on_devices("an iterator outlives its loader")
def _(device):
    batches = iter(torch_loader(device))
    gc.collect()
    same(tap.need("torch").cat(list(batches)), ROWS)


def late_checksums(loader, torch, stream=None):
    """Queues a long kernel and then a checksum for each batch, and never synchronises."""
    sums = []
    for batch in loader:
        view = batch[:, 1:], batch[:, 0]
        if stream:
            stloader.record_stream(view[0], stream)
        with torch.cuda.stream(stream):
            torch.cuda._sleep(LONG_KERNEL)
            sums.append(view[0].sum() + view[1].sum())
        del batch, view
    return sums


def check_late_checksums(where, io):
    torch = support.need_gpu()
    loader, side = torch_loader("cuda", io=io), torch.cuda.Stream()
    for _ in range(2):  # the first pass also loads kernels, which synchronises
        with torch.cuda.stream(side if where == "a side stream" else None):
            sums = late_checksums(loader, torch, side if where == "a recorded stream" else None)
        torch.cuda.synchronize()
        same(torch.stack(sums), SUMS)


for _where in "the default stream", "a side stream", "a recorded stream":
    for _io in "auto", "pread":
        tap.run(f"late checksums on {_where}, io={_io}", check_late_checksums, _where, _io)


@tap.test("late checksums on a recorded torch.Stream")
def _():
    torch = support.need_gpu()
    loader, stream = torch_loader("cuda", io="pread"), torch.Stream("cuda")
    for _ in range(2):
        sums = []
        for batch in loader:
            stloader.record_stream(batch, stream)
            with stream:
                torch.cuda._sleep(LONG_KERNEL)
                sums.append(batch.sum())
        torch.cuda.synchronize()
        same(torch.stack(sums), SUMS)


@tap.test("transform runs on the caller's stream")
def _():
    torch = support.need_gpu()
    side = torch.cuda.Stream()
    loader = torch_loader("cuda", transform=lambda x: (x.sum(), torch.cuda.current_stream()))
    with torch.cuda.stream(side):
        sums, streams = zip(*loader, strict=True)
        same(torch.stack(sums), SUMS)
    assert all(stream == side for stream in streams)


@tap.test("a large batch is filled before the caller's stream reads it")
def _():
    torch = support.need_gpu()
    values = support.numbered(64, 2**19)
    loader = stloader.Loader(stloader.open(values), 16, shuffle=True, with_index=True, prefetch=1)
    with torch.cuda.stream(torch.cuda.Stream()):
        seen = [(x[:, -1].clone(), ids.clone()) for _ in range(5) for x, ids in loader]
        for last, ids in seen:
            same(last, values[ids.tolist(), -1])


@test_on_devices("record_stream takes any view of a batch, and nothing else")
def _(device):
    torch = tap.need("torch")
    stream = torch.cuda.Stream() if device == "cuda" else None
    (x, y), ids = next(iter(torch_loader(device, (rows, rows[:, 0]), with_index=True)))
    for view in x, x[-1, -1], x.T, x[:0], y[5:], ids[63:], x.view(torch.uint8):
        stloader.record_stream(view, stream)
    with refused(TypeError, "tensor"):
        stloader.record_stream([1], stream)
    if device == "cuda":
        stloader.record_stream(x, stream.cuda_stream)
        with refused(ValueError, "not part of a batch"):
            stloader.record_stream(x.clone(), stream)
        with refused(TypeError, "stream"):
            stloader.record_stream(x, "side")


def check_capture_during_refills(framework, io):
    torch = support.need_gpu()
    side = torch.cuda.Stream()

    def from_dlpack(tensor):
        with torch.cuda.stream(side):
            torch.from_dlpack(tensor)
        return torch.from_dlpack(tensor)

    transform = from_dlpack if framework == "dlpack" else None
    batches = iter(torch_loader("cuda", io=io, framework=framework, transform=transform))
    static, sums = torch.zeros(64, 256, dtype=torch.int32, device="cuda"), []
    static.sum()
    for _ in range(4):
        held = [next(batches) for _ in range(8)]  # their refills run during the capture
        sums += [batch.sum() for batch in held]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            held.clear()
            threading.Event().wait(0.05)
            total = static.sum()
        for _ in range(8):
            static.copy_(next(batches))
            graph.replay()
            sums.append(total.clone())
    same(torch.stack(sums), SUMS)


for _options in ("torch", "pread"), ("torch", "resident"), ("dlpack", "pread"):
    _name = f"the trainer captures CUDA graphs while the loader refills, with {_options}"
    tap.run(_name, check_capture_during_refills, *_options)


@tap.test("by default batches come on the current GPU")
def _():
    torch = support.need_gpu()
    loader = stloader.Loader(rows, 64)
    current = torch.device("cuda", torch.cuda.current_device())
    tap.equal((next(iter(loader)).device, loader.device), (current, str(current)))
    for device in current, current.index:
        tap.equal(next(iter(stloader.Loader(rows, 64, device=device))).device, current)


def usage():
    """Threads (less the kernel's own io_uring workers), descriptors and resident MiB."""
    gc.collect()
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    threads = sum(not name.startswith("iou-") for name in names)
    return np.array(
        [threads, len(os.listdir("/proc/self/fd")), pages * os.sysconf("SC_PAGE_SIZE") >> 20]
    )


def check_flat(step, count):
    for _ in range(count // 10):
        step()
    before = usage()
    for _ in range(count):
        step()
    assert (usage() - before <= [0, 0, 16]).all(), f"from {before} to {usage()}"


@test_on_devices("next(iter(loader)) 1,000 times keeps threads, descriptors and memory flat")
def _(device):
    loader = torch_loader(device, shuffle=True, io="pread")
    check_flat(lambda: next(iter(loader)), 1000)
    assert loader.stats()["batch_memory"] < BATCH_MEMORY_BOUND[device], loader.stats()


@test_on_devices("so do loaders that are dropped in mid-epoch")
def _(device):
    check_flat(lambda: next(iter(torch_loader(device, shuffle=True))), 50)


@test_on_devices("a shard truncated in mid-epoch fails with its path")
def _(device):
    path = support.saved("shrinks.npy", support.numbered(2**16, 256))
    batches = iter(torch_loader(device, stloader.open(path), io="pread", memory="8MiB"))
    first = next(batches)
    os.truncate(path, 4096)
    with tap.raises(stloader.Error, "shrinks.npy"):
        for _ in batches:
            pass
    same(first, ROWS[:64])


tap.done()
