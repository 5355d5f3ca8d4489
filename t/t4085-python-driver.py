#!/usr/bin/env python3
"""Streams and a second GPU, against the test driver, whose device memory is the host's."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_void_p

from lib import support, tap
from lib.support import np, refused, same, stloader

ROWS = support.numbered(1024, 64)
rows = stloader.open(support.saved("rows.npy", ROWS))
NON_BLOCKING = 1


def load_driver():
    """Once it is loaded, the library finds it by its name."""
    path = tap.BUILD / "t" / "driver" / "libcuda.so.1"
    if not path.exists():
        raise tap.Missing("driver", f"{path} is not built: run `make check`")
    library = ctypes.CDLL(str(path))
    try:
        stloader.Loader(rows, 1, device="cuda")
    except stloader.DeviceError as error:
        raise tap.Missing("nvcc", str(error)) from None
    return library


driver = tap.need_for_all(load_driver)


def call(name, *args):
    tap.equal((name, getattr(driver, name)(*args)), (name, 0))


def has_context(gpu):
    flags, active = c_int(), c_int()
    call("cuDevicePrimaryCtxGetState", gpu, byref(flags), byref(active))
    return bool(active.value)


def current_context():
    context = c_void_p()
    call("cuCtxGetCurrent", byref(context))
    return context.value


def enter_gpu(gpu):
    context = c_void_p()
    call("cuDevicePrimaryCtxRetain", byref(context), gpu)
    call("cuCtxPushCurrent_v2", context)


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
            call("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, c_void_p(50_000))
        copy = copies[16 * number :][:16]
        addresses = c_void_p(copy.ctypes.data), c_void_p(tensor.data_ptr())
        call("cuMemcpyDtoHAsync_v2", *addresses, c_size_t(copy.nbytes), stream)
    call("cuStreamSynchronize", stream)
    same(copies, ROWS)


tap.run("__dlpack__ orders its stream", check_late_copies, lambda x, s: x.__dlpack__(stream=s))
tap.run("record_stream orders its stream", check_late_copies, stloader.record_stream)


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
