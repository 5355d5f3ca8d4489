"""Puts the test driver, whose device memory is the host's, in the place of CUDA's."""

import ctypes
from ctypes import byref, c_int, c_void_p

from lib import tap
from lib.support import np, stloader

NON_BLOCKING = 1


def load_driver():
    """Once it is loaded, the library finds it by its name."""
    path = tap.BUILD / "t" / "driver" / "libcuda.so.1"
    if not path.exists():
        raise tap.Missing("driver", f"{path} is not built: run `make check`")
    library = ctypes.CDLL(str(path))
    try:
        stloader.Loader(stloader.open(np.zeros(1)), 1, device="cuda")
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


def stall(stream, microseconds=50_000):
    call("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, c_void_p(microseconds))
