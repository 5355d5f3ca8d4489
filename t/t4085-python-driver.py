#!/usr/bin/env python3
"""Streams and a second GPU, against the test driver, whose device memory is the host's."""

from ctypes import byref, c_size_t, c_void_p

from lib import support, tap
from lib.driver import NON_BLOCKING, call, current_context, enter_gpu, has_context, stall
from lib.support import np, refused, same, stloader

ROWS = support.numbered(1024, 64)
rows = stloader.open(support.saved("rows.npy", ROWS))


@tap.test("a loader on GPU 1 makes no context on GPU 0, and leaves the caller's alone")
def _():
    loader = stloader.Loader(rows, 64, device="cuda:1", framework="dlpack")
    tap.equal((len(loader), has_context(0), has_context(1)), (16, False, False))
    tap.equal({tensor.__dlpack_device__() for tensor in loader}, {(2, 1)})
    tap.equal((has_context(0), has_context(1), current_context()), (False, True, None))
    with refused(RuntimeError, "cuda:2"):
        stloader.Loader(rows, 64, device="cuda:2")


@tap.test("the default device is the one that is current at the first iter")
def _():
    loader = stloader.Loader(rows, 64, framework="dlpack")
    enter_gpu(1)
    before = current_context()
    tap.equal((next(iter(loader)).device, has_context(0)), ("cuda:1", False))
    tap.equal(current_context(), before)


def check_late_copies(order):
    """`order(tensor, stream)` must make the stream wait, and make the refill wait for it."""
    stream, copies = c_void_p(), np.zeros_like(ROWS)
    call("cuStreamCreate", byref(stream), NON_BLOCKING)
    for number, tensor in enumerate(stloader.Loader(rows, 16, framework="dlpack", io="pread")):
        order(tensor, stream.value)
        if number % 16 == 8:
            stall(stream)
        copy = copies[16 * number :][:16]
        addresses = c_void_p(copy.ctypes.data), c_void_p(tensor.data_ptr())
        call("cuMemcpyDtoHAsync_v2", *addresses, c_size_t(copy.nbytes), stream)
    call("cuStreamSynchronize", stream)
    same(copies, ROWS)


tap.run("__dlpack__ orders its stream", check_late_copies, lambda x, s: x.__dlpack__(stream=s))
tap.run("record_stream orders its stream", check_late_copies, stloader.record_stream)


@tap.test("the stream given to __dlpack__ may be destroyed before the batch is dropped")
def _():
    copies = np.zeros_like(ROWS)
    for number, tensor in enumerate(stloader.Loader(rows, 64, framework="dlpack")):
        stream = c_void_p()
        call("cuStreamCreate", byref(stream), NON_BLOCKING)
        tensor.__dlpack__(stream=stream.value)
        copy = copies[64 * number :][:64]
        addresses = c_void_p(copy.ctypes.data), c_void_p(tensor.data_ptr())
        call("cuMemcpyDtoHAsync_v2", *addresses, c_size_t(copy.nbytes), stream)
        call("cuStreamDestroy_v2", stream)  # the test driver ends the process at a later use
    del tensor
    same(copies, ROWS)


@tap.test("a batch keeps a recorded stream's object alive until it is dropped")
def _():
    dropped = []

    class Stream:
        def __cuda_stream__(self):
            return 0, 0

        def __del__(self):
            dropped.append(True)

    batches = iter(stloader.Loader((rows, rows), 64, framework="dlpack"))
    first, second = next(batches)
    stloader.record_stream(second, Stream())
    del second
    next(batches)
    assert not dropped
    del first
    next(batches)
    assert dropped


tap.done()
