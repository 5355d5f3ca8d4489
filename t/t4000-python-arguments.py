#!/usr/bin/env python3
"""Importing, the errors, and the refusal of wrong arguments."""

import collections
import copy
import errno
import os
import pickle
import threading
import time

from lib import support, tap
from lib.support import loader_on, np, numbered, refused, same, stloader

ROWS = numbered(10)
rows = stloader.open(ROWS)


@tap.test("importing loads no framework, no NumPy and no CUDA, and neither does making a loader")
def _():
    source = """
        import sys, stloader
        loader = stloader.Loader(stloader.open(sys.argv[1]), 4, shuffle=True)
        loader.set_epoch(3)
        loader.load_state_dict(loader.state_dict())
        print(len(loader), {"torch", "jax", "cupy", "numpy"} & set(sys.modules))
        print("libcuda" in open("/proc/self/maps").read())
    """
    tap.equal(support.run_python(source, support.saved("a.npy", ROWS)).stdout, "3 set()\nFalse\n")


@tap.test("errors derive from the fitting built-in, and survive a pickle")
def _():
    cases = [
        (FileNotFoundError, lambda: stloader.open(tap.path("absent.npy"))),
        (NotADirectoryError, lambda: stloader.open([support.saved("a.npy", ROWS) / "b"])),
        (ValueError, lambda: rows.reshape(7, 7)),
        (TypeError, lambda: rows.astype("float128x")),
        (IndexError, lambda: rows[:, 8]),
    ]
    for builtin, call in cases:
        try:
            call()
        except stloader.Error as error:
            copy = pickle.loads(pickle.dumps(error))
            assert isinstance(error, builtin), repr(error)
            tap.equal((type(copy), str(copy)), (type(error), str(error)))
            if builtin is FileNotFoundError:
                tap.equal(copy.errno, errno.ENOENT)
        else:
            raise AssertionError(f"no {builtin}")


@tap.test("wrong loader arguments are refused at construction, by name")
def _():
    wrong = {
        "batch_size": [0, -1, 2.5, "4", True, None, 2**64],
        "shuffle": ["yes", 2],
        "seed": [-1, 2**64, None],
        "drop_last": ["no"],
        "prefetch": [0, 2**32 + 2],
        "memory": [0, -5, "lots", 1.5, "4\0"],
        "block_bytes": [0, "x"],
        "io": ["mmap", None],
        "framework": ["tensorflow", None, []],
        "device": ["tpu", "cuda:-1", "cuda:x", "cpu:3", 1.5],
        "rank": [-1, "0"],
        "world_size": [0],
        "batch_sampler": [[[1]], 5],
        "sampler": [5],
        "shard_sampler": [True, False, "yes"],
        "transform": ["double"],
    }
    for name, values in wrong.items():
        for value in values:
            with refused(ValueError, name):
                stloader.Loader(rows, **{"batch_size": 2, name: value})
    with refused(ValueError, "rank"):
        stloader.Loader(rows, 2, rank=2, world_size=2)
    for fields in (), {}, ROWS, "a.npy", (rows, None):
        with refused(ValueError, "field"):
            stloader.Loader(fields, 2)
    with refused(ValueError, "prefetch takes no batch_size"):
        stloader.prefetch(rows, [[1]], batch_size=3)
    with refused(ValueError, "numpy"):
        stloader.Loader(rows, 2, framework="numpy", device="cuda")
    with refused(ValueError, "cupy"):
        stloader.Loader(rows, 2, framework="cupy", device="cpu")


@tap.test("a dict's fields of unequal length are named by key and file")
def _():
    short = stloader.open(support.saved("short.npy", ROWS[:2]))
    with refused(ValueError, "short.npy", "field 2 is 'y\\n', and field 0 is 'x'"):
        stloader.Loader({"x": rows, "mask": rows, "y\n": short}, 2)


@tap.test("a GPU that is not there is an error, never the CPU")
def _():
    with refused(RuntimeError):
        stloader.Loader(rows, 2, device="cuda:999")


@tap.test("wrong arguments of open and of views are refused")
def _():
    path = support.saved("a.npy", ROWS)
    for source in None, 5, [path, 5], [], "a\0b", np.float32(1), np.array(1), np.array(["a"]):
        with refused(ValueError):
            stloader.open(source)
    for options in {"offset": -1}, {"rows": -1}, {"rows": []}, {"key": 3}, {"format": "nope"}:
        with refused(ValueError):
            stloader.open(path, **options)
    for options in {"key": "a"}, {"dtype": "int8"}, {"rows": 11}, {"offset": 0}:
        with refused(ValueError):
            stloader.open(ROWS, **options)
    for index in [1.5], (0, np.arange(2)), 1.5, True, slice(0, 1.5), slice(0, 5, 0), (1, 1), "a":
        with refused(ValueError):
            rows[index]
    for index in 10, -11, (0, 0, 0), (..., ...), (slice(None), 2**70):
        with refused(IndexError):
            rows[index]
    flat = rows.reshape(-1)
    for call in (
        lambda: flat.windows(0),
        lambda: flat.windows(4, 0),
        lambda: rows.reshape(-2, 4),
        lambda: rows.astype(None),
        lambda: rows.view(">i4"),
        lambda: rows.normalize(0, 1, scale=0),
        lambda: rows.normalize(0, 1, axis=0),
        lambda: rows.normalize(0, 1, axis=2),
        lambda: rows.normalize([0] * 8, [1] * 3, axis=1),
        lambda: rows.normalize([0] * 8, 1),
        lambda: rows.normalize("a", 1),
        lambda: rows.normalize([], [], axis=1),
        lambda: rows.normalize(0, 1, dtype="int32"),
        lambda: list(rows),
        lambda: np.asarray(rows),
    ):
        with refused(ValueError):
            call()


@tap.test("dtypes may be names, or those of Python and NumPy")
def _():
    for dtype, name in (
        (np.uint16, "uint16"),
        ("<f2", "float16"),
        (float, "float64"),
        (bool, "bool"),
    ):
        tap.equal(rows.astype(dtype).dtype, name)
    tap.equal(rows.astype(support.numpy_dtype("bfloat16")).dtype, "bfloat16")


@tap.test("a batch has the structure of the fields")
def _():
    pair = collections.namedtuple("pair", "x y")
    for make in tuple, list, pair._make:
        batch = next(iter(loader_on("cpu", make([rows, rows[:, 1]]), 3)))
        tap.equal(type(batch), type(make([0, 0])))
        same(batch[1], ROWS[:3, 1])
    batch, ids = next(iter(loader_on("cpu", {"b": rows, "a": rows[:, 1]}, 3, with_index=True)))
    tap.equal(list(batch), ["b", "a"])
    same(batch["b"], ROWS[:3])
    same(ids, np.arange(3))
    tap.equal(len(next(iter(loader_on("cpu", (rows,), 3)))), 1)


@tap.test("fields may nest")
def _():
    pair = collections.namedtuple("pair", "x y")
    fields = {"in": (rows, [rows[:, 1], pair(rows[:, 2], {})]), "out": {"y": rows[:, 3]}}
    batch = next(iter(loader_on("cpu", fields, 3)))
    (whole, [one, named]), three = batch["in"], batch["out"]["y"]
    tap.equal([type(x) for x in (batch["in"], batch["in"][1], named)], [tuple, list, pair])
    same(whole, ROWS[:3])
    same(np.stack([one, named.x, three], 1), ROWS[:3, 1:4])
    tap.equal(named.y, {})
    with refused(ValueError, "field 1 is fields['b'][0]"):
        stloader.Loader({"a": rows, "b": [rows[1:]]}, 2)


@tap.test("transform runs on the caller's thread, and a failure costs only its batch")
def _():
    def transform(batch):
        assert threading.current_thread() is threading.main_thread()
        return {"share": 16 // int(batch["x"][0] - 16)}

    options = {"transform": transform, "with_index": True}
    batches = iter(loader_on("cpu", {"x": rows[:, 0]}, 2, **options))
    tap.equal(next(batches)[0], {"share": -1})
    with tap.raises(ZeroDivisionError):
        next(batches)
    batch, ids = next(batches)
    tap.equal((batch, ids.tolist()), ({"share": 1}, [4, 5]))
    with tap.raises(RuntimeError, "StopIteration"):
        list(loader_on("cpu", rows, 2, transform=lambda _: next(iter(()))))


@tap.test("a loader has DataLoader's attributes, and stats that outlast it")
def _():
    path = support.saved("a.npy", ROWS)
    with loader_on("cpu", (stloader.open(path), rows), 4, memory="64MiB", io="pread") as loader:
        tap.equal((len(loader), len(loader.dataset), loader.batch_size), (3, 10, 4))
        assert loader.dataset is loader.dataset
        tap.equal(len(list(loader)), 3)
    stats = loader.stats()
    tap.equal((stats["bytes_delivered"], stats["device"]), (2 * ROWS.nbytes, "cpu"))
    assert stats["bytes_read"] >= ROWS.nbytes, stats
    assert {"io", "read_requests", "wait_seconds"} <= set(stats), stats
    with refused(RuntimeError, "closed"):
        iter(loader)


@tap.test("arrays and loaders can be pickled, as for a spawned process")
def _():
    view = stloader.open(support.saved("a.npy", ROWS))[2:, ::2].normalize(1, 2)
    loader = loader_on("cpu", (view, rows[2:]), 3)
    next(iter(loader))
    x, y = next(iter(pickle.loads(pickle.dumps(loader))))
    same(x, (ROWS[5:8, ::2].astype("f4") - 1) / 2)
    same(y, ROWS[5:8])


@tap.test("a missing package is named")
def _():
    source = """
        import sys, numpy, stloader
        sys.modules["ml_dtypes"] = sys.modules["torch"] = None
        rows = stloader.open(numpy.zeros(4)).astype("bfloat16")
        for framework in "numpy", "torch":
            try:
                iter(stloader.Loader(rows, 2, framework=framework))
            except stloader.Error as error:
                print(error.name, isinstance(error, ImportError))
    """
    tap.equal(support.run_python(source).stdout, "ml_dtypes True\ntorch True\n")


@tap.test("a copy reads the same files after a chdir, and refuses ones that have changed")
def _():
    for name, value in ("a[1]", 1), ("b", 2):
        tap.path(name).mkdir()
        np.save(tap.path(name) / "p0.npy", np.full(3, value))
    before = os.getcwd()
    os.chdir(tap.path("a[1]"))
    pickles = [pickle.dumps(stloader.open(source)) for source in ("p0.npy", ["p0.npy"], "p*.npy")]
    os.chdir(tap.path("b"))
    for each in pickles:
        same(support.read(pickle.loads(each)), np.full(3, 1))
    os.chdir(before)
    np.save(tap.path("a[1]") / "p1.npy", np.full(3, 1))
    with refused(ValueError, "changed", "(3,)", "(6,)"):
        pickle.loads(pickles[2])


@tap.test("a file that is saved again after opening is not read by its old header")
def _():
    path = support.saved("again.npy", np.ones((4, 2), "f4"))
    array = stloader.open(path)
    np.save(path, np.zeros((4, 2), "f4"))
    same(support.read(array), np.zeros((4, 2), "f4"))
    np.save(path, np.ones((4, 2), "f8"))
    with refused(OSError, "again.npy", "open it again"):
        support.read(array)


@tap.test("so is a later member of a .npz")
def _():
    path, first = tap.path("again.npz"), np.zeros(500)
    np.savez(path, first=first, second=np.ones(4, "f4"))
    array = stloader.open(path, key="second")
    time.sleep(0.03)  # for the clock of the file's times to move
    np.savez(path, first=first, second=np.ones(4, "i4"))
    with refused(OSError, "again.npz", "open it again"):
        support.read(array)


@tap.test("a copy keeps the index, and a shallow one the file, that the original had")
def _():
    column = np.array(0)
    view = stloader.open(ROWS)[column:, column]
    column += 1
    same(support.read(pickle.loads(pickle.dumps(view))), ROWS[:, 0])
    link = tap.path("current.npy")
    link.symlink_to(support.saved("v1.npy", ROWS))
    array = stloader.open(link)
    link.unlink()
    link.symlink_to(support.saved("v2.npy", ROWS + 1))
    same(support.read(copy.copy(array)), ROWS)


tap.done()
