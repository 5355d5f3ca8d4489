#!/usr/bin/env python3
"""Signals, threads, fork and exit."""

import os
import signal
import textwrap
import threading

from lib import support, tap
from lib.support import loader_on, refused, same, stloader, test_on_devices

ROWS = support.numbered(1000)
PATH = support.saved("rows.npy", ROWS)


def starved():
    """A loader, and an iterator that waits for ever, since no ids are submitted for it."""
    loader = loader_on("cpu", stloader.open(PATH), batch_sampler=[[4]])
    return loader, stloader._iterators.Epoch(loader._native.start())


def run_with_loader(device, source):
    prelude = f"""
        import os, sys, threading, warnings, stloader
        warnings.simplefilter("ignore", DeprecationWarning)  # about fork beside threads
        def make(**options):
            return stloader.Loader(stloader.open({str(PATH)!r})[:, 0], 10, device={device!r},
                framework={"numpy" if device == "cpu" else "torch"!r}, **options)
    """
    result = support.run_python(textwrap.dedent(prelude) + textwrap.dedent(source), timeout=120)
    tap.equal(result.stderr, "")
    return result.stdout


@tap.test("a wait lets other threads run, and Ctrl-C ends it")
def _():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a harness may have it ignored
    loader, batches = starved()
    with tap.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        next(batches)
    same(next(iter(loader)), ROWS[[4]])


@tap.test("a signal that arrives just before a batch loses none")
def _():
    def interrupt_then_feed():
        os.kill(os.getpid(), signal.SIGINT)
        loader._native.pipeline.handle.submit((ids.ctypes.data, 1, "int64", False), 0, 0)

    ids = support.np.array([7])
    loader, batches = starved()
    with tap.raises(KeyboardInterrupt):
        threading.Timer(0.12, interrupt_then_feed).start()
        next(batches)
    tap.equal(loader.stats()["batches"], 0)


@tap.test("close() from another thread ends a wait")
def _():
    loader, batches = starved()
    threading.Timer(0.2, loader.close).start()
    with refused(RuntimeError, "closed"):
        next(batches)


@tap.test("close() from a signal handler ends a wait")
def _():
    loader, batches = starved()
    signal.signal(signal.SIGALRM, lambda *_: loader.close())
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with refused(RuntimeError, "closed"):
        next(batches)


@test_on_devices("threads that share an iterator get each batch once")
def _(device):
    batches, got = iter(loader_on(device, stloader.open(PATH)[:, 0], 1, io="pread")), []
    threads = [
        threading.Thread(target=lambda: got.extend(int(x[0]) for x in batches)) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    tap.equal(sorted(got), ROWS[:, 0].tolist())


@test_on_devices("exit without close() is silent, with batches held and a thread still loading")
def _(device):
    source = """
        batches = iter(make(io="pread"))
        cycle = [next(batches), batches]
        cycle.append(cycle)
        endless = iter(make(repeat=True, shuffle=True))
        if not hasattr(cycle[0], "is_cuda"):  # PyTorch aborts if a daemon thread is inside it
            threading.Thread(target=lambda: all(map(len, endless)), daemon=True).start()
        print(cycle[0][1].item())
    """
    tap.equal(run_with_loader(device, source), "8\n")


@test_on_devices("a forked child gets an error or exits cleanly, and the parent goes on")
def _(device):
    source = """
        loader = make(io="pread")
        batches = iter(loader)
        first = next(batches)
        for calls_next in False, True:
            if not os.fork():
                try:
                    calls_next and next(batches)
                except stloader.Error as error:
                    print(isinstance(error, RuntimeError), flush=True)
                    loader.close()
                if hasattr(first, "is_cuda"):  # CUDA's own exit handlers are not for a child
                    del first, batches, loader
                    os._exit(0)
                sys.exit()
            print(os.wait()[1], flush=True)
        print(sum(int(x.sum()) for x in [first, *batches]))
    """
    tap.equal(run_with_loader(device, source).split(), ["0", "True", "0", str(ROWS[:, 0].sum())])


@tap.test("a loader that has not started may be used in a forked child")
def _():
    source = """
        loader = make(shuffle=True)
        loader.set_epoch(3)
        if os.fork():
            os.wait()
        print(next(iter(loader)).tolist())
    """
    child, parent = run_with_loader("cpu", source).splitlines()
    tap.equal(child, parent)


tap.done()
