#!/usr/bin/env python3
"""from_chunks, and the safety of calling Python from the loader's threads."""

import contextlib
import functools
import gc
import pickle
import threading
import time

from lib import chunked, support, tap
from lib.support import loader_on, np, numbered, read, refused, same, stloader, test_on_devices

ROWS = numbered(100)


def from_parts(parts, **options):
    reader = functools.partial(list.__getitem__, parts)
    counts = list(map(len, parts))
    return stloader.from_chunks(reader, counts, parts[0].dtype, parts[0].shape[1:], **options)


def tens(read_chunk, **options):
    return stloader.from_chunks(read_chunk, [10] * 10, "int32", 8, **options)


@test_on_devices("random chunks, also empty ones, under random views and orders")
def _(device):
    for _seed, rng in chunked.cases(device):
        values = chunked.random_values(rng, chunked.random_shape(rng)[0])
        cuts = np.sort(rng.integers(0, len(values) + 1, rng.integers(30)))
        chunked.check_randomly(rng, from_parts(np.split(values, cuts)), values, device)


@tap.test("records, lists, pickles, tables, documents, and no chunks at all")
def _():
    records = np.zeros(100, [("a", "u1"), ("b", ">i4", 8)])
    records["b"] = ROWS
    same(read(from_parts(np.split(records, 4))["b"]), ROWS)
    same(read(tens(lambda k: ROWS[10 * k : 10 * k + 10].tolist())), ROWS)
    array = pickle.loads(pickle.dumps(from_parts(np.split(ROWS, [30, 31]))))
    same(read(array), ROWS)
    table = stloader.Table.from_array(array, device="cpu")
    same(np.from_dlpack(table.gather(np.int64([99, 30]))), ROWS[[99, 30]])
    same(array.reshape(-1).split(after=99).lengths, [100, 700])
    tap.equal(read(stloader.from_chunks(print, [], "float32", (2, 3))).shape, (0, 2, 3))


@tap.test("wrong arguments and wrong results are refused")
def _():
    for arguments, word in [
        ((3, [1], "int8"), "read"),
        ((print, [1, -2], "int8"), "chunk 1"),
        ((print, [1.5], "int8"), "counts"),
        ((print, [1], None), "dtype"),
        ((print, [1], object), "object"),
        ((print, [2**62] * 3, "int64"), "too large"),
    ]:
        with refused(ValueError, word):
            stloader.from_chunks(*arguments)
    for result, word in (ROWS[:9], "(9, 8)"), (None, "NoneType"), (ROWS[:10] / 2, "float64"):
        with refused(ValueError, "read(0)", word):
            read(tens(lambda _, result=result: result)[:5])


@tap.test("an exception reaches next as it is, and a new epoch tries again")
def _():
    class Broken(Exception):
        pass

    error = Broken("the disk is on fire")

    def read_chunk(k):
        if k == 6 and error:
            raise error
        return ROWS[10 * k : 10 * k + 10]

    same(read(tens(read_chunk)[:60]), ROWS[:60])  # though chunk 6 may be read ahead
    with loader_on("cpu", tens(read_chunk), 10) as loader:
        batches = iter(loader)
        try:
            list(batches)
        except Broken as raised:
            assert raised is error
        else:
            raise AssertionError("nothing was raised")
        with tap.raises(Broken, "on fire"):
            next(batches)
        error = None
        loader.set_epoch(0)
        same(np.concatenate(list(loader)), ROWS)
    with refused(RuntimeError, "StopIteration"):
        read(tens(lambda _: next(iter(()))))


@tap.test("chunks are read on several other threads at once, unless `threads` forbids it")
def _():
    def read_chunk(k):
        assert threading.current_thread() is not threading.main_thread()
        running.append(k)
        counts.append(len(running))
        if k < 2 and not threads:
            both.wait(60)
        time.sleep(0.01)
        running.remove(k)
        return ROWS[10 * k : 10 * k + 10]

    for threads in None, 1:
        running, counts, both = [], [], threading.Barrier(2)
        same(read(tens(read_chunk, threads=threads)), ROWS)
        tap.equal((len(counts), max(counts) > 1), (10, threads is None))


def has_decoding_threads():
    with contextlib.suppress(OSError):  # a thread has just ended
        names = tap.Path("/proc/self/task").glob("*/comm")
        return any(name.read_text() == "stl-decode\n" for name in names)
    return True


def closing(loader):
    with loader:
        yield from loader


def check_collected_on_own_thread(wrap):
    dropped, collected = threading.Event(), threading.Event()

    def read_chunk(k):
        if k == 9 and dropped.wait(60):
            gc.collect()
            collected.set()
        return ROWS[10 * k : 10 * k + 10]

    gc.disable()
    cycle = [wrap(loader_on("cpu", tens(read_chunk), 10, io="pread", prefetch=20))]
    cycle.append(cycle)
    next(iter(cycle[0]))
    del cycle
    dropped.set()
    assert collected.wait(60)
    gc.enable()
    deadline = time.monotonic() + 60
    while has_decoding_threads():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@tap.test("a loader can be collected, or closed by a collected generator, on its own thread")
def _():
    check_collected_on_own_thread(lambda loader: loader)
    check_collected_on_own_thread(closing)


SLOW = """
import os, signal, sys, time
import numpy as np, stloader

def read(k):
    if k > 1:
        time.sleep(float(sys.argv[1]))
    return np.full(10, k)

array = stloader.from_chunks(read, [10] * 200, "int64")
loader = stloader.Loader(array, 10, device="cpu", framework="numpy", io="pread")
batches = iter(loader)
next(batches)
"""


@tap.test("the interpreter exits, and a forked child reads, while chunks are being read")
def _():
    tap.equal(support.run_python(SLOW, 0.05).stderr, "")
    forks = """
if os.fork() == 0:
    print(array[50:70].read().sum(), flush=True)
    sys.exit()
assert os.wait()[1] == 0
print(sum(int(next(batches)[0]) for _ in range(5)))
"""
    for program in SLOW, SLOW.replace('"int64"', '"int64", threads=1'):
        tap.equal(support.run_python(program + forks, 0.05).stdout.split(), ["110", "15"])


@tap.test("Ctrl-C ends the program while a read hangs")
def _():
    interrupts = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.alarm(1)
sys.excepthook = lambda kind, *_: print(kind.__name__, flush=True)
list(batches)
"""
    runs = "import subprocess, sys; subprocess.run([sys.executable, '-c', *sys.argv[1:]])"
    result = support.run_python(runs, SLOW + interrupts, 3600, timeout=100)
    tap.equal((result.stdout, result.stderr), ("KeyboardInterrupt\n", ""))


tap.done()
