#!/usr/bin/env python3
"""Savers that meet, and savers that are killed. STL_TEST_TRIES sets how often each is tried."""

import ctypes
import errno
import fcntl
import os
import platform
import random
import signal
import struct
import time
import traceback
from unittest import mock

from lib import support, tap
from lib.support import np, stloader
from lib.training import HostEmbedding, HostOptimizer, torch

# PyTorch's optimizers start CUDA even for a step on the CPU, and then fail in a forked child.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

TRIES = int(os.environ.get("STL_TEST_TRIES", "12"))
SHAPE = 2000, 64
torch.set_num_threads(1)


def filled_with(value):
    """An optimizer whose weights, state and rate all hold `value`, so that a mixture shows."""
    embedding = HostEmbedding(*SHAPE, init="zeros", device="cpu")
    optimizer = HostOptimizer(embedding, torch.optim.Adam)
    state = {name: torch.full(SHAPE, float(value)) for name in ("exp_avg", "exp_avg_sq")}
    groups = [optimizer.state_dict()["param_groups"][0] | {"lr": value}]
    optimizer.load_state_dict({"state": {0: state}, "param_groups": groups})
    embedding.table.copy_from(state["exp_avg"])
    return optimizer


def value_in(folder):
    """Loads the checkpoint, and asserts that all of it comes from one save."""
    optimizer = filled_with(0)
    optimizer.load(folder)
    value, tables = optimizer.param_groups[0]["lr"], optimizer.tables.values()
    tap.equal(
        [(t.numpy() == value).all() for t in (optimizer.embedding.table, *tables)], [True] * 3
    )
    return value


def fork(function, *args):
    if pid := os.fork():
        return pid
    try:
        function(*args)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def succeeded(pid):
    return os.waitpid(pid, 0)[1] == 0


def refuse_tmpfile():
    """Makes openat fail for O_TMPFILE in this process, as on NFS, with a seccomp filter."""
    openat = {"x86_64": 257, "aarch64": 56}[platform.machine()]
    load, if_equal, if_any_bit, answer = 0x20, 0x15, 0x45, 0x06
    program = [
        (load, 0, 0, 0),  # the call's number
        (if_equal, 0, 3, openat),
        (load, 0, 0, 32),  # its third argument
        (if_any_bit, 0, 1, os.O_TMPFILE & ~os.O_DIRECTORY),
        (answer, 0, 0, 0x50000 | errno.EOPNOTSUPP),
        (answer, 0, 0, 0x7FFF0000),  # allow
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    prctl, no_new_privileges, set_seccomp, with_filter = ctypes.CDLL(None).prctl, 38, 22, 2
    tap.equal(prctl(no_new_privileges, *map(ctypes.c_long, (1, 0, 0, 0))), 0)
    tap.equal(prctl(set_seccomp, ctypes.c_long(with_filter), header), 0)
    with tap.raises(OSError, "not supported"):
        os.open(tap.path(""), os.O_TMPFILE | os.O_WRONLY)


def need_seccomp():
    if not succeeded(fork(refuse_tmpfile)):
        raise tap.Missing("seccomp", "O_TMPFILE cannot be turned off here")


def kill_while_saving(make_saver, has_tmpfile):
    """Forks a process that calls make_saver() and then its result for ever, and kills it."""
    ready, tell = os.pipe()

    def save_for_ever():
        if not has_tmpfile:
            refuse_tmpfile()
        save = make_saver()
        os.write(tell, b".")
        while True:
            save()

    pid = fork(save_for_ever)
    os.close(tell)
    os.read(ready, 1)
    os.close(ready)
    time.sleep(random.uniform(0, 0.03))
    os.kill(pid, signal.SIGKILL)
    tap.equal(os.waitpid(pid, 0)[1], signal.SIGKILL)


@tap.test(f"two savers and a loader on one folder see whole checkpoints, {TRIES} times")
def _():
    folder = tap.path("contended")
    filled_with(1).save(folder)

    def save(value):
        optimizer = filled_with(value)
        for _ in range(3):
            optimizer.save(folder)

    for attempt in range(TRIES):
        values = 2 * attempt + 2, 2 * attempt + 3
        children = [*(fork(save, value) for value in values), fork(value_in, folder)]
        tap.equal([succeeded(pid) for pid in children], [True] * 3)
        assert value_in(folder) in values
        tap.equal(len(os.listdir(folder)), 4)


for tmpfile in True, False:
    where = "" if tmpfile else ", without O_TMPFILE"

    @tap.test(f"{TRIES} killed savers leave a whole checkpoint, and no files that stay{where}")
    def _(has_tmpfile=tmpfile):
        if not has_tmpfile:
            need_seccomp()
        folder, most = tap.path(f"killed-{has_tmpfile}"), 0
        filled_with(1).save(folder)

        def make_saver():
            optimizer = filled_with(2)
            return lambda: optimizer.save(folder)

        for attempt in range(TRIES):
            kill_while_saving(make_saver, has_tmpfile)
            assert value_in(folder) in (1, 2)
            most = max(most, len(os.listdir(folder)))
            if attempt % 4 == 3:
                filled_with(1).save(folder)
                tap.equal(len(os.listdir(folder)), 4)
        assert 4 < most <= 8, f"the folder had {most} files: a checkpoint and one save make 8"


@tap.test("a save clears what a killed one left before it writes, and only that")
def _():
    folder, optimizer = tap.path("leftovers"), filled_with(2)
    filled_with(1).save(folder)
    (folder / "notes.npy").touch()
    expected = sorted(os.listdir(folder))
    (folder / "0123456789abcdef-0.npy").touch()
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch.object(stloader.Table, "save", side_effect=full), tap.raises(OSError, "space"):
        optimizer.save(folder)
    tap.equal((sorted(os.listdir(folder)), value_in(folder)), (expected, 1))


@tap.test("without locks, a save works, and one that has lost a file to another says so")
def _():
    folder, optimizer, save_table = tap.path("no-locks"), filled_with(2), stloader.Table.save

    def meet_another_saver(table, path):
        save_table(table, path)
        with mock.patch.object(stloader.Table, "save", save_table):
            filled_with(1).save(folder)

    with mock.patch.object(fcntl, "flock", side_effect=OSError(errno.ENOSYS, "No locks")):
        meeting = mock.patch.object(stloader.Table, "save", meet_another_saver)
        with meeting, support.refused(FileNotFoundError):
            optimizer.save(folder)
        tap.equal((value_in(folder), len(os.listdir(folder))), (1, 4))


def table_saver(path, value):
    table = stloader.Table(SHAPE, init=("uniform", value, value), framework="numpy")
    return lambda: table.save(path)


@tap.test(f"Table.save, killed {TRIES} times without O_TMPFILE, leaves no drafts that stay")
def _():
    need_seccomp()
    path, most = tap.path("tables") / "table.npy", 0
    path.parent.mkdir()
    table_saver(path, 1)()
    for _ in range(TRIES):
        kill_while_saving(lambda: table_saver(path, 2), has_tmpfile=False)
        assert np.unique(np.load(path)).tolist() in ([1], [2])
        most = max(most, len(os.listdir(path.parent)))
    table_saver(path, 1)()
    tap.equal((most, os.listdir(path.parent)), (2, ["table.npy"]))


@tap.test("savers of tables in one folder leave each other's drafts alone")
def _():
    need_seccomp()
    folder = tap.path("neighbours")
    folder.mkdir()

    def save(number):
        refuse_tmpfile()
        saver = table_saver(folder / f"{number}.npy", number)
        for _ in range(4 * TRIES):
            saver()

    tap.equal([succeeded(pid) for pid in [fork(save, n) for n in range(3)]], [True] * 3)
    tap.equal(sorted(os.listdir(folder)), ["0.npy", "1.npy", "2.npy"])


@tap.test("a draft of another host, or of the first release, goes once it has been idle")
def _():
    folder = tap.path("shared")
    folder.mkdir()
    drafts = ".stloader-00000000-0123456789abcdef.tmp", ".stloader-0123456789abcdef.tmp"
    for age, left in (0, 3), (3600, 1):
        for name in drafts:
            (folder / name).touch()
            os.utime(folder / name, (time.time() - age,) * 2)
        table_saver(folder / "table.npy", 1)()
        tap.equal(len(os.listdir(folder)), left)


tap.done()
