"""nvJPEG's batched call alone: the same files again and again, from pinned memory."""

import ctypes
import io
import itertools
from ctypes import byref, c_size_t, c_void_p

import torch

from .results import Skipped
from .timing import Batches

BACKENDS = {"hardware": 3, "CUDA kernels": 2}
INTERLEAVED_RGB = 5


class Output(ctypes.Structure):
    _fields_ = (("planes", c_void_p * 4), ("pitches", c_size_t * 4))


def load() -> ctypes.CDLL:
    """Call it after decode_image, which finds the library in NVIDIA's wheel."""
    for name in "libnvjpeg.so.13", "libnvjpeg.so.12":
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    raise Skipped("nvJPEG is not installed")


def batches(files: list[bytes], backend: str, calls_in_flight: int) -> Batches:
    """Yields the whole images as (rows, height, width, 3). The files have one size."""
    from PIL import Image

    library, handle, count = load(), c_void_p(), len(files)

    def call(name: str, *arguments: object) -> None:
        if status := getattr(library, name)(*arguments):
            raise RuntimeError(f"{name} fails with the status {status}")

    width, height = Image.open(io.BytesIO(files[0])).size
    pinned = [torch.frombuffer(bytearray(file), dtype=torch.uint8).pin_memory() for file in files]
    addresses = (c_void_p * count)(*(file.data_ptr() for file in pinned))
    lengths = (c_size_t * count)(*map(len, files))
    call("nvjpegCreateEx", BACKENDS[backend], None, None, 0, byref(handle))
    slots = []
    for _ in range(calls_in_flight):
        state = c_void_p()
        call("nvjpegJpegStateCreate", handle, byref(state))
        call("nvjpegDecodeBatchedInitialize", handle, state, count, 1, INTERLEAVED_RGB)
        images = torch.empty(count, height, width, 3, dtype=torch.uint8, device="cuda")
        outputs = (Output * count)(*(Output((each.data_ptr(),), (3 * width,)) for each in images))
        slots.append((state, images, outputs, torch.cuda.Stream()))
    try:
        for state, images, outputs, stream in itertools.cycle(slots):
            stream.synchronize()
            on = c_void_p(stream.cuda_stream)
            call("nvjpegDecodeBatched", handle, state, addresses, lengths, outputs, on)
            yield images
    finally:
        torch.cuda.synchronize()
        for state, *_ in slots:
            call("nvjpegJpegStateDestroy", state)
        call("nvjpegDestroy", handle)
