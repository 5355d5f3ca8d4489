#!/usr/bin/env python3
"""Ctrl-C is raised promptly, wherever it strikes, and no batch is lost or repeated."""

import gzip
import itertools
import os
import shutil
import signal
import sys
import time

from lib import support, tap
from lib.samplers import Resumable, lists, shuffled
from lib.support import loader_on, np, refused, stloader

signal.signal(signal.SIGINT, signal.default_int_handler)  # a harness may have it ignored
ids = stloader.open(np.arange(100))
BATCHES = [[3 * n, 3 * n + 1] for n in range(6)]


class Interrupter:
    """Raises KeyboardInterrupt before the nth line that runs in the package or in `nodes_of`."""

    def __init__(self, line):
        self.lines_left = line

    def __call__(self, frame, event, _argument):
        code = frame.f_code
        if not code.co_filename.startswith(str(support.SITE)) and code is not nodes_of.__code__:
            return None
        self.lines_left -= event == "line"
        if self.lines_left == 0:
            raise KeyboardInterrupt
        return self

    def read(self, batches, got):
        """Returns whether it interrupted."""
        try:
            sys.settrace(self)
            got.extend(batches)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(None)
            signal.signal(signal.SIGINT, signal.default_int_handler)
        return False


def nodes_of(item):
    nodes = item["nodes"]
    return nodes[::-1]


def check_every_line(make, expected, convert=lists):
    for line in itertools.count(1):
        batches, got = iter(make()), []
        if not Interrupter(line).read(batches, got):
            break
        got.extend(map(next, itertools.repeat(batches)))  # a new iter() would restart prefetch
        tap.equal((line, convert(got)), (line, expected))
    assert line > 50, line


def sharded(**options):
    return loader_on("cpu", ids, rank=2, world_size=3, shard_sampler=True, **options)


ORDER = shuffled(7, 0)
LOADERS = {
    "a batch size": (lambda: loader_on("cpu", ids[:5], 2), [[0, 1], [2, 3], [4]]),
    "a batch_sampler": (lambda: loader_on("cpu", ids, batch_sampler=iter(BATCHES)), BATCHES),
    "a shared sampler": (
        lambda: sharded(batch_size=2, sampler=Resumable(7)),
        [ORDER[4:6], ORDER[2:4]],
    ),
}
for _name, _case in LOADERS.items():
    tap.run(f"Ctrl-C at each line of next loses nothing, with {_name}", check_every_line, *_case)


@tap.test("nor with prefetch, where each item keeps its own rows")
def _():
    items = [{"nodes": nodes} for nodes in BATCHES]
    check_every_line(
        lambda: stloader.prefetch(ids, items, ids=nodes_of, framework="numpy"),
        [(item, item["nodes"][::-1]) for item in items],
        lambda pairs: [(item, batch.tolist()) for item, batch in pairs],
    )


def check_state_at_every_line(make, expected):
    for line in itertools.count(1):
        loader, got = make(), []
        if not Interrupter(line).read(iter(loader), got):
            break
        resumed = make()
        resumed.load_state_dict(loader.state_dict())
        resumed.set_epoch(0)
        tap.equal((line, lists(got) + lists(resumed)), (line, expected))


for _name, _case in LOADERS.items():
    _title = f"a state saved after Ctrl-C counts only the batches that arrived, with {_name}"
    tap.run(_title, check_state_at_every_line, *_case)


@tap.test("a loop that is run again after Ctrl-C in its first next keeps the loaded position")
def _():
    original = loader_on("cpu", ids, 20, shuffle=True)
    batches = iter(original)
    lists(batches, 2)
    state, rest = original.state_dict(), lists(batches)
    for line in itertools.count(1):
        loader, got = loader_on("cpu", ids, 20, shuffle=True), []
        loader.load_state_dict(state)
        Interrupter(line).read(iter(loader), got)
        if got:
            break
        tap.equal((line, lists(loader)), (line, rest))


def read_through_interrupts(batches):
    got, interrupts = [], 0
    while True:
        try:
            got.extend(batches)
            return lists(got), interrupts
        except KeyboardInterrupt:
            interrupts += 1


@tap.test("Ctrl-C inside a sampler's generator, or a transform, waits until that has returned")
def _():
    def sampler():
        for batch in BATCHES:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)  # a held key
            yield batch

    def transform(batch):
        batch *= 2
        signal.raise_signal(signal.SIGINT)
        return batch

    batches = iter(loader_on("cpu", ids, batch_sampler=sampler(), transform=transform))
    tap.equal(read_through_interrupts(batches), ((np.array(BATCHES) * 2).tolist(), 12))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@tap.test("a generator that hangs is interrupted, and its epoch does not end in silence")
def _():
    def sampler():
        yield from BATCHES[:2]
        signal.raise_signal(signal.SIGINT)
        time.sleep(tap.HANG_SECONDS * 2)

    batches = iter(loader_on("cpu", ids, batch_sampler=sampler()))
    with tap.raises(KeyboardInterrupt):
        next(batches)
    tap.equal(lists(batches, 2), BATCHES[:2])
    with refused(RuntimeError, "interrupted"):
        next(batches)


@tap.test("Ctrl-C ends iter, set_epoch and close while the disk stalls, and the loader goes on")
def _():
    if not (compiler := shutil.which("cc")):
        raise tap.Missing("cc", "there is no C compiler")
    library = tap.path("stall.so")
    support.run([compiler, "-shared", "-fPIC", "-o", library, tap.ROOT / "t/lib/stall.c"])
    plain = support.saved("stalls.npy", np.arange(100))
    tap.path("stalls.npy.gz").write_bytes(gzip.compress(plain.read_bytes()))
    source = """
        import contextlib, os, pathlib, signal, sys, threading, stloader
        signal.signal(signal.SIGINT, signal.default_int_handler)
        flag = pathlib.Path(os.environ["STL_TEST_STALL"])

        def interrupt(name, function, *args):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                function(*args)
            except KeyboardInterrupt:
                print(name)

        def read_in_with(loader):
            with loader:
                list(loader)

        def stalled(suffix=""):
            flag.unlink(missing_ok=True)
            array = stloader.open(sys.argv[1] + suffix)
            flag.touch()
            return stloader.Loader(array, 50, framework="numpy", io="auto" if suffix else "pread")

        loader = stalled(".gz")
        interrupt("iter", iter, loader)
        flag.unlink()
        print(sum(batch.sum() for batch in loader))
        for name, *args in ("close",), ("set_epoch", 3):
            loader = stalled()
            interrupt("next", list, loader)
            interrupt(name, getattr(loader, name), *args)
        flag.unlink()
        print(sum(batch.sum() for batch in loader))
        interrupt("with", read_in_with, stalled())
        flag.unlink()
    """
    environment = {"LD_PRELOAD": str(library), "STL_TEST_STALL": os.fspath(tap.path("flag"))}
    output = support.run_python(source, plain, timeout=30, **environment).stdout
    tap.equal(" ".join(output.split()), "iter 4950 next close next set_epoch 4950 with")


tap.done()
