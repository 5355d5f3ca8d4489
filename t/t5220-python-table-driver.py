#!/usr/bin/env python3
"""Tables with ids and rows on a GPU, against the test driver."""

import weakref
from ctypes import byref, c_size_t, c_void_p

from lib import support, tap
from lib.driver import NON_BLOCKING, call, enter_gpu, has_context, stall
from lib.support import np, refused, same, stloader

Table = stloader.Table
ROWS = support.numbered(256, 32)
IDS = np.arange(0, 256, 4).reshape(8, 8)
LEGACY = c_void_p(0)


def on_gpu(array, device="cuda:1"):
    return Table.from_array(array, device=device, framework="dlpack").gather(range(len(array)))


def on_host(tensor):
    stream, copy = c_void_p(), np.empty(tensor.shape, tensor.dtype)
    call("cuStreamCreate", byref(stream), NON_BLOCKING)
    stloader.record_stream(tensor, stream.value)
    addresses = c_void_p(copy.ctypes.data), c_void_p(tensor.data_ptr())
    call("cuMemcpyDtoHAsync_v2", *addresses, c_size_t(copy.nbytes), stream)
    call("cuStreamSynchronize", stream)
    return copy


def made(**options):
    return Table.from_array(ROWS, device="cuda:1", framework="dlpack", **options)


class Foreign:
    """Another library's tensor, which its owner may change as soon as a call returns."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@tap.test("a table on GPU 1 makes no context on GPU 0")
def _():
    table = made()
    tap.equal((table.device, table.gather([1]).device), ("cuda:1", "cuda:1"))
    tap.equal((has_context(0), has_context(1)), (False, True))


enter_gpu(1)


@tap.test("ids and rows on the GPU are gathered and scattered, wherever the table is kept")
def _():
    for location in "host", "device":
        table, expected = made(location=location), ROWS.copy()
        same(on_host(table.gather(on_gpu(IDS), dtype="float64")), ROWS[IDS].astype(np.float64))
        table.scatter(on_gpu(IDS), on_gpu(-ROWS[IDS]))
        table.scatter_add(IDS, on_gpu(-ROWS[IDS]))
        expected[IDS] *= -2
        same(table.copy_to(np.empty_like(ROWS)), expected)
        same(on_host(table.gather(IDS, out=on_gpu(ROWS[IDS]))), expected[IDS])
        table.copy_from(on_gpu(ROWS + 1))
        same(Table.from_array(table, framework="numpy").numpy(), ROWS + 1)
    with refused(ValueError, "copy_to"):
        table.numpy()


@tap.test("calls do not wait, their buffers outlive them, and numpy() and save() do wait")
def _():
    table, source, ids = made(), made(), on_gpu(IDS)
    table.scatter_add(ids, source.gather(ids))
    for finish in table.numpy, lambda: table.save(tap.path("t.npy")) or np.load(tap.path("t.npy")):
        table.copy_from(ROWS)
        view = table.numpy()
        stall(LEGACY, 1_000_000)
        for shift in range(3):
            table.scatter_add(ids, source.gather(IDS + shift))
        same(view, ROWS)
        same(finish()[IDS], ROWS[IDS] + sum(ROWS[IDS + shift] for shift in range(3)))


@tap.test("a call with another library's tensor is over when it returns, and lets go of it")
def _():
    table, rows = made(), Foreign(on_gpu(-ROWS[IDS]))
    view, alive = table.numpy(), weakref.ref(rows)
    stall(LEGACY)
    table.scatter(IDS, rows)
    del rows
    same(view[IDS], -ROWS[IDS])
    assert alive() is None


@tap.test("a call on the framework's own stream follows DLPack's producer on another")
def _():
    stream, table, rows = c_void_p(), made(), on_gpu(ROWS[IDS])
    call("cuStreamCreate", byref(stream), NON_BLOCKING)
    # As in PyTorch or CuPy on a side stream, neither of which runs on this driver.
    table._calls._base.current_stream = lambda: (stream.value, None)
    for factor in 2, 3:
        expected = ROWS[IDS] * factor
        late = on_gpu(expected)
        stloader.record_stream(late, 0)
        stall(LEGACY, 200_000)
        addresses = c_void_p(rows.data_ptr()), c_void_p(late.data_ptr())
        call("cuMemcpyAsync", *addresses, c_size_t(expected.nbytes), LEGACY)
        table.scatter(IDS, rows)
        same(table.numpy()[IDS], expected)


@tap.test("a bad id on the GPU raises once, at the latest from a call that waits")
def _():
    table, ids, rows = made(), on_gpu(IDS + 4), on_gpu(ROWS[IDS] + 1)
    for wait in table.synchronize, table.numpy, table.close:
        same(table.numpy(), ROWS)
        table.scatter(ids, rows)
        with refused(IndexError, "row id 256"):
            wait()


@tap.test("tensors on another GPU are refused")
def _():
    ids, rows = on_gpu(IDS, "cuda:0"), on_gpu(ROWS[IDS], "cuda:0")
    for table, device in (made(), "cuda:1"), (Table.from_array(ROWS, framework="numpy"), "CPU"):
        with refused(ValueError, "ids on cuda:0", device):
            table.gather(ids)
        with refused(ValueError, "rows on cuda:0", device):
            table.scatter(IDS, rows)
        with refused(ValueError, "out on cuda:0", device):
            table.gather(IDS, out=rows)


tap.done()
