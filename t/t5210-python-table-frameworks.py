#!/usr/bin/env python3
"""Tables in each framework, and with another framework's ids and rows."""

from lib import support, tap
from lib.support import np, refused, same, stloader

Table = stloader.Table
ROWS = support.numbered(60, 6).astype(np.float32)
IDS = np.array([[5, 0, 5], [59, 7, 1]], np.int32)


def maker(framework, device):
    """A function from NumPy's arrays to the framework's."""
    if framework == "numpy":
        return np.array
    if framework == "dlpack":
        options = {"device": device, "framework": "dlpack"}
        return lambda x: Table.from_array(x, **options).gather(range(len(x)))
    module = tap.need(framework)
    if framework == "jax":
        try:
            target = module.devices(device)[0]
        except RuntimeError as error:
            raise tap.Missing("jax", str(error)) from None
        return lambda x: module.device_put(x, target)
    return module.array if framework == "cupy" else lambda x: module.tensor(x, device=device)


def on_host(rows):
    if isinstance(rows, stloader.DLPackTensor):
        return (
            np.from_dlpack(rows) if rows.device == "cpu" else support.need_gpu().from_dlpack(rows)
        )
    return rows


def check(framework, theirs, device):
    if device == "cuda":
        support.need_gpu()
    make, own_type = maker(theirs, device), type(maker(framework, device)(ROWS))
    table = Table.from_array(make(ROWS), device=device, framework=framework)
    rows = table.gather(make(IDS))
    tap.equal(type(rows), own_type)
    same(on_host(rows), ROWS[IDS])
    same(on_host(table.gather(IDS, dtype="float16")), ROWS[IDS].astype(np.float16))
    same(on_host(table.gather(7)), ROWS[7])
    same(on_host(table.gather([])), ROWS[:0])

    expected = ROWS.copy()
    table.scatter(make(IDS[1]), make(-ROWS[:3]))
    expected[IDS[1]] = -ROWS[:3]
    for _ in range(40 if theirs == framework else 2):
        table.scatter_add(make(IDS), make(ROWS[IDS]))
        np.add.at(expected, IDS, ROWS[IDS])
    same(table.numpy(), expected)
    same(on_host(rows), ROWS[IDS])

    out = make(np.zeros((2, 3, 6), np.float32))
    if theirs == "jax":
        with refused(ValueError, "immutable"):
            table.gather(IDS, out=out)
    else:
        same(on_host(table.gather(make(IDS), out=out)), expected[IDS])
    if theirs != "dlpack":
        same(on_host(table.gather(make(IDS.astype(np.uint8)).T)), expected[IDS.T])
    with refused(IndexError, "row id 60"):
        table.scatter(make(IDS + 1), make(ROWS[IDS]))
        table.synchronize()
    same(table.numpy(), expected)


for place, own in ("cpu", "numpy"), ("cuda", "cupy"):
    for first in "torch", own, "jax", "dlpack":
        for second in "torch", own, "jax", "dlpack":
            tap.run(
                f"a {first} table with arrays of {second} ({place})", check, first, second, place
            )


@tap.test("JAX: bfloat16 is kept, and 64 bits and traced ids are refused")
def _():
    jax = tap.need("jax")
    half = jax.numpy.asarray(ROWS, "bfloat16")
    table = Table.from_array(half, framework="jax")
    same(table.gather(IDS), np.asarray(half)[IDS])
    with refused(ValueError, "float64"):
        table.gather(IDS, dtype="float64")
    with refused(TypeError, "jax.jit"):
        jax.jit(table.gather)(IDS)


@tap.test("on a side stream, CuPy's calls follow its work, and PyTorch's follow JAX's")
def _():
    torch, cupy = support.need_gpu(), tap.need("cupy")
    table = Table(ROWS.shape, framework="cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        rows, ids = cupy.array(ROWS), cupy.arange(60)
        for factor in 2, 3:
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                torch.cuda._sleep(100_000_000)
            table.scatter(ids, rows * factor)
            same(table.numpy(), ROWS * factor)
    table, make = Table(ROWS.shape), maker("jax", "cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        table.scatter(range(60), make(ROWS) + 1)
        same(table.gather(make(IDS)), ROWS[IDS] + 1)


tap.done()
