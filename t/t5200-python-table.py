#!/usr/bin/env python3
"""stloader.Table against NumPy, with PyTorch's tensors and NumPy's arrays."""

import copy
import gc
import pickle
import struct
import threading

from lib import support, tap
from lib.support import np, refused, same, stloader

torch = tap.need_for_all(lambda: tap.need("torch"))
Table = stloader.Table
rng = np.random.default_rng(0)
ROWS = rng.normal(size=(50, 3, 4)).astype(np.float32)


def locations(device):
    return ("host",) if device == "cpu" else ("host", "device")


def contents(table):
    return table.copy_to(np.empty(table.shape, support.numpy_dtype(table.dtype)))


def forms(array, device):
    """The same values in each way that a caller may hold them."""
    wide = np.stack([array, array], -1)
    yield array
    yield wide[..., 0]
    yield array.astype(array.dtype.newbyteorder())
    for place in dict.fromkeys(["cpu", device]):
        yield torch.tensor(array, device=place)
        yield torch.tensor(wide, device=place)[..., 0]


@support.test_on_devices("gather takes ids of any shape, integer dtype, place and layout")
def _(device):
    for location in locations(device):
        table = Table.from_array(ROWS, device=device, location=location)
        for shape in (), (0,), (7,), (2, 0, 3), (2, 5, 3):
            for dtype in "int64", "int32", "uint8", "int16":
                ids = np.asarray(rng.integers(50, size=shape), dtype)
                for given in forms(ids, device):
                    rows = table.gather(given)
                    tap.equal(rows.device.type, device)
                    same(rows, ROWS[ids])
        for listed in [[1, 2], [3, 1]], range(4), 7:
            same(table.gather(listed), ROWS[np.array(listed)])
        same(table.gather([]), ROWS[:0])


@support.test_on_devices("scatter keeps the last of repeated ids, and scatter_add sums them")
def _(device):
    for location in locations(device):
        ids = rng.integers(40, size=(20, 9))
        rows = rng.integers(-9, 9, size=(20, 9, 3, 4)).astype(np.float32)
        for given_ids in forms(ids, device):
            table = Table(ROWS.shape, device=device, location=location)
            for given_rows in forms(rows, device):
                expected = np.ones_like(ROWS)
                table.copy_from(expected)
                table.scatter(given_ids, given_rows)
                for index in np.ndindex(ids.shape):
                    expected[ids[index]] = rows[index]
                same(contents(table), expected)
                table.scatter_add(given_ids, given_rows)
                np.add.at(expected, ids, rows)
                same(contents(table), expected)


@support.test_on_devices("conversion is fused, both ways, and out is filled in place")
def _(device):
    table, ids = Table.from_array(ROWS, device=device), torch.arange(50, device=device)
    rounded = torch.tensor(ROWS).bfloat16()
    for dtype in "bfloat16", torch.bfloat16:
        same(table.gather(ids, dtype=dtype), support.to_host(rounded))
    same(table.gather(ids, dtype=np.float64), ROWS.astype(np.float64))
    for out in np.zeros(ROWS.shape), *(torch.zeros(ROWS.shape, device=d) for d in ("cpu", device)):
        assert table.gather(ids, out=out) is out
        same(out, ROWS.astype(support.to_host(out).dtype))
    product = out * torch.ones((), device=device, requires_grad=True)
    table.gather(ids, out=out)
    with tap.raises(RuntimeError, "modified by an inplace operation"):
        product.sum().backward()
    table.scatter(ids, rounded.to(device, copy=True).requires_grad_())
    same(table.numpy(), rounded.float().numpy())
    numbers = Table(2, "complex64", device=device)
    numbers.scatter(ids[:2], torch.tensor([1 + 2j, 3j], device=device).conj())
    same(numbers.numpy(), np.array([1 - 2j, complex(0, -3)], np.complex64))


@support.test_on_devices("a wrong out, wrong rows or wrong ids are refused, and nothing is written")
def _(device):
    table, ids = Table.from_array(ROWS, device=device), torch.arange(4, device=device)

    def zeros(*shape, **options):
        return torch.zeros(shape, device=device, **options)

    for out, words in [
        (zeros(4, 12), ["(4, 12)", "(4, 3, 4)"]),
        (zeros(4, 3, 8)[..., ::2], ["contiguous"]),
        (zeros(4, 3, 4, requires_grad=True), ["requires grad"]),
        (zeros(4, 3, 4, dtype=torch.float16), ["float16", "float32"]),
        (np.broadcast_to(np.float32(0), (4, 3, 4)), ["writable"]),
        (table.numpy()[4:8], ["shares memory"]),
        ([0.0], ["out must be"]),
    ]:
        with refused(ValueError, *words):
            table.gather(ids, dtype="float32", out=out)
    for call in table.scatter, table.scatter_add:
        for rows in zeros(3, 3, 4), zeros(4, 4, 3), zeros(48), 0.0:
            with refused(ValueError, "(4, 3, 4)"):
                call(ids, rows)
        with refused(ValueError, "dense"):
            call(ids, zeros(4, 3, 4).to_sparse())
        with refused(TypeError, "numbers"):
            call(ids, "rows")
    for wrong in ids.float(), ids.bool(), [0.5], None:
        with refused(TypeError, "integers"):
            table.gather(wrong)
    with refused(IndexError, 2**70):
        table.gather([[2**70]])
    same(table.numpy(), ROWS)


@support.test_on_devices("an id of -1 or N cancels its whole call, and the device survives")
def _(device):
    table, rows = Table.from_array(ROWS, device=device), torch.ones(3, 3, 4, device=device)
    for bad in -1, 50:
        for ids in [0, bad, 1], torch.tensor([0, bad, 1], device=device):
            for call, args in (
                (table.gather, ()),
                (table.scatter, [rows]),
                (table.scatter_add, [rows]),
            ):
                with refused(IndexError, f"row id {bad}", "50 rows"):
                    call(ids, *args)
                    table.synchronize()
                same(table.gather(range(50)), ROWS)


@support.test_on_devices("random values follow the seed and their distribution")
def _(device):
    def made(init, seed, **options):
        return contents(Table((500, 200), init=init, seed=seed, **options))

    uniform, normal = (made((name, 1, 3), 5, device=device) for name in ("uniform", "normal"))
    assert uniform.min() >= 1 and uniform.max() <= 3
    np.testing.assert_allclose([uniform.mean(), uniform.var()], [2, 1 / 3], atol=0.01)
    np.testing.assert_allclose([normal.mean(), normal.std()], [1, 3], atol=0.05)
    same(made(("normal", 1, 3), 5, device="cpu"), normal)
    assert (made(("normal", 1, 3), 6, device=device) != normal).mean() > 0.99


@support.test_on_devices("from_array copies arrays, tensors, views and tables")
def _(device):
    # Several stretches long.
    large = np.arange(9_000_000, dtype=np.float32).reshape(-1, 1000)
    for location in locations(device):
        options = {"device": device, "location": location}
        for source in *forms(ROWS, device), stloader.open(ROWS), Table.from_array(ROWS, **options):
            same(contents(Table.from_array(source, **options)), ROWS)
            same(contents(Table.from_array(source, "float16", **options)), ROWS.astype(np.float16))
        half = torch.tensor(ROWS, device=device).bfloat16()
        same(Table.from_array(half, **options).gather(range(50)), support.to_host(half))
        table = Table.from_array(torch.tensor(large, device=device), **options)
        same(contents(copy.deepcopy(table)), large)
        table.copy_from(-large)
        same(contents(table), -large)
    weight = torch.nn.Parameter(torch.tensor(ROWS, device=device))
    same(Table.from_array(weight, device="cpu").numpy(), ROWS)
    same(Table.from_array([[1, 2]], device=device).numpy(), np.array([[1, 2]]))
    with refused(ValueError, "(50, 3, 4)", "(9000, 1000)"):
        table.copy_from(ROWS)


@support.test_on_devices("saved tables are read by np.load, and come back with their dtype")
def _(device):
    path = tap.path("table.npy")
    for location in locations(device):
        for name in "float32", "int16", "bool", "complex64", "bfloat16", "float8_e4m3fn":
            expected = (ROWS * 9).astype(support.numpy_dtype(name))
            table = Table(ROWS.shape, name, device=device, location=location)
            table.scatter(torch.arange(50, device=device), expected)
            table.save(path)
            saved = np.load(path)
            same(saved.view(expected.dtype) if saved.dtype.names == (name,) else saved, expected)
            same(Table.load(path, device=device, location=location).gather(range(50)), expected)
            table = Table(ROWS.shape, name, device=device, location=location)
            table.copy_from(path)
            same(contents(table), expected)
    with refused(FileNotFoundError, "absent"):
        table.save(tap.path("absent") / "table.npy")


@tap.test("load takes what open takes")
def _():
    ROWS.tofile(tap.path("raw"))
    same(Table.load(tap.path("raw"), dtype="float32", row_shape=(3, 4)).numpy(), ROWS)
    np.savez(tap.path("both.npz"), a=ROWS[:1], b=ROWS)
    same(Table.load(tap.path("both.npz"), key="b").numpy(), ROWS)
    paths = [support.saved("part-2.npy", ROWS[:9]), support.saved("part-10.npy", ROWS[9:])]
    same(Table.load(tap.path("part-*.npy")).numpy(), ROWS)
    same(Table.load(paths, dtype="float16").numpy(), ROWS.astype(np.float16))
    with refused(FileNotFoundError, "absent"):
        Table.load(tap.path("absent"))


@tap.test("a dtype neither turns a damaged file into raw rows, nor renames other bits")
def _():
    cut = tap.path("cut.fbin")
    cut.write_bytes(struct.pack("<II", 100, 12) + ROWS.tobytes())
    with refused(ValueError, "cut short"):
        Table.load(cut, "float32")
    same(Table.load(cut, "float32", offset=8).numpy(), ROWS.ravel())
    tap.path("pickle-like").write_bytes(b"\x80\x04\x95\x00" * 9)
    tap.equal(Table.load(tap.path("pickle-like"), "int32").shape, (9,))

    halves = ROWS.astype(support.numpy_dtype("bfloat16"))
    path = support.saved("opaque.npy", halves.view("V2"))
    same(Table.load(path, "bfloat16").numpy(), halves)
    with refused(ValueError, "opaque", "view"):
        Table.load(path, "float16")
    with refused(ValueError, "opaque", "view"):
        Table.from_array(np.zeros(3, "V1"), "float8_e4m3fn")


@tap.test("a table takes its own rows, transposed")
def _():
    square = np.arange(2100 * 2100, dtype=np.float32).reshape(2100, 2100)  # over one stretch
    for view_of in np.asarray, torch.from_numpy:
        table = Table.from_array(square, device="cpu")
        table.copy_from(view_of(table.numpy()).T)
        same(table.numpy(), square.T)


@support.test_on_devices("a view is live and writable, and outlives its table")
def _(device):
    with Table.from_array(ROWS, device=device) as table:
        view = table.numpy()
        view[0] = 7
        table.scatter([1, 2], view[:2])
        kept = table.gather([0, 1, 2])
    with refused(RuntimeError, "closed"):
        table.gather([0])
    table.close()
    del table
    gc.collect()
    expected = np.concatenate([np.full((2, 3, 4), 7, np.float32), ROWS[1:2], ROWS[3:]])
    same(view, expected)
    same(kept, expected[:3])


@tap.test("a table describes itself, and refuses bad arguments and pickling")
def _():
    table = Table((5, 2), torch.float16, device="cpu")
    described = len(table), table.shape, table.dtype, table.nbytes, table.location, table.device
    tap.equal(described, (5, (5, 2), "float16", 20, "host", "cpu"))
    assert "(5, 2)" in repr(table)
    same(np.asarray(table), np.zeros((5, 2), np.float16))
    same(Table((0, 2), device="cpu").numpy(), np.zeros((0, 2), np.float32))
    same(Table((3, 0), device="cpu").gather([1]), np.zeros((1, 0), np.float32))
    for shape, options, word in [
        ((), {}, "shape"),
        ((-1, 2), {}, "shape"),
        (3, {"dtype": "text"}, "dtype"),
        (3, {"init": "normal"}, "init"),
        (3, {"init": ("uniform", 2, 1)}, "uniform"),
        (3, {"init": ("normal", 0, 1), "dtype": "int32"}, "float"),
        (3, {"location": "disk"}, "location"),
        (3, {"location": "device", "device": "cpu"}, "CPU"),
        (3, {"framework": "other"}, "framework"),
    ]:
        with refused(ValueError, word):
            Table(shape, **options)
    with refused(MemoryError, "memory"):
        Table((2**36, 1024))
    with refused(TypeError, "save()"):
        pickle.dumps(table)


@support.test_on_devices("threads lose no update")
def _(device):
    table = Table((4, 8), "int64", device=device)
    ids, ones = torch.arange(16, device=device) % 4, torch.ones(16, 8, device=device)

    def add():
        for _ in range(200):
            table.scatter_add(ids, ones)

    threads = [threading.Thread(target=add) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    same(table.numpy(), np.full((4, 8), 3200))


@tap.test("calls on the GPU do not wait, and take effect in order across streams")
def _():
    support.need_gpu()
    table, ids = Table((4096, 64)), torch.arange(4096, device="cuda")
    wide = torch.ones(4096, 128, device="cuda")
    writer, reader = torch.cuda.Stream(), torch.cuda.Stream()
    # The first rounds load kernels and take memory, which may wait.
    for value in 1, 2, 3:
        torch.cuda.synchronize()
        with torch.cuda.stream(writer):
            torch.cuda._sleep(300_000_000)
            table.scatter(ids.short(), (wide * value)[:, ::2])
            torch.full((4096, 64), -1.0, device="cuda")  # takes the temporary's memory
        with torch.cuda.stream(reader):
            rows = table.gather(ids)
        pending = not writer.query()
        same(table.numpy(), np.full((4096, 64), value, np.float32))
        same(rows, table.numpy())
    assert pending


@tap.test("a forked child's calls raise, and the parent goes on")
def _():
    support.run_python("""
        import os, stloader
        table = stloader.Table((3, 2), framework="numpy")
        if not os.fork():
            refusals = 0
            for call in table.numpy, lambda: table.gather([0]), lambda: table.copy_from(table):
                try:
                    call()
                except stloader.StateError:
                    refusals += 1
            table.close()
            os._exit(refusals)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
        assert table.gather([1]).tolist() == [[0, 0]]
    """)


@tap.test("importing stloader, and a NumPy table, import no PyTorch until stloader.torch is used")
def _():
    support.run_python("""
        import sys, stloader
        assert stloader.Table((3, 2), framework="numpy").gather([1]).tolist() == [[0, 0]]
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        try:
            stloader.torch
        except stloader.MissingPackageError:
            sys.exit()
        sys.exit("stloader.torch did without PyTorch")
    """)


@tap.test("load converts the rows of a file whose header has no magic")
def _():
    values = np.arange(6, dtype="f4").reshape(2, 3)
    path = tap.path("vectors.fbin")
    path.write_bytes(np.array(values.shape, "i4").tobytes() + values.tobytes())
    table = stloader.Table.load(path, "float16", framework="numpy")
    support.same(table.numpy(), values.astype("f2"))


@support.test_on_devices("a list of integers on both sides of 2**63 keeps every bit")
def _(device):
    rows = [[2**64 - 1, 2**60 + 1], [3, 2**63 + 1]]
    table = Table.from_array(rows, "uint64", device=device)
    tap.equal(table.numpy().tolist(), rows)
    table.scatter([1, 0], rows)
    tap.equal(table.numpy().tolist(), rows[::-1])
    tap.equal(Table.from_array([[2**63, 0.5]], device=device).numpy().tolist(), [[2**63, 0.5]])


tap.done()
