#!/usr/bin/env python3
"""Ragged batches against the test driver, which runs each stream's work late."""

from ctypes import byref, c_size_t, c_void_p

from lib import ragged, ragged_chains, tap
from lib.driver import NON_BLOCKING, call, enter_gpu, stall
from lib.support import np, same, stloader

enter_gpu(0)
STREAM = c_void_p()
call("cuStreamCreate", byref(STREAM), NON_BLOCKING)


def start_copy(tensor):
    """A NumPy array that STREAM will fill."""
    copy = np.zeros(tensor.shape, tensor.dtype)
    if copy.size:
        addresses = c_void_p(copy.ctypes.data), c_void_p(tensor.data_ptr())
        call("cuMemcpyDtoHAsync_v2", *addresses, c_size_t(copy.nbytes), STREAM)
    return copy


def fetch(tensor):
    stloader.record_stream(tensor, STREAM.value)
    copy = start_copy(tensor)
    call("cuStreamSynchronize", STREAM)
    return copy


@tap.test("random ragged, padded and packed fields are NumPy's")
def _():
    ragged_chains.check_chains(ragged_chains.CHAINS // 3, fetch, device="cuda", framework="dlpack")


@tap.test("record_stream takes a Ragged, and keeps its values and offsets from being refilled")
def _():
    values, offsets, rows = ragged.some_rows(512, 20)
    copies = []
    for batch in stloader.Loader(stloader.ragged(values, offsets), 8, framework="dlpack"):
        stloader.record_stream(batch, STREAM.value)
        if len(copies) % 16 == 8:
            stall(STREAM)
        copies.append((start_copy(batch.values), start_copy(batch.offsets)))
    call("cuStreamSynchronize", STREAM)
    tap.equal(len(copies), 64)
    for number, copy in enumerate(copies):
        expected = ragged.joined(rows[8 * number :][:8], values)
        same(copy[0], expected[0])
        same(copy[1], expected[1])


tap.done()
