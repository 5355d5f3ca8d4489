#!/usr/bin/env python3
"""The colours that the library makes of nvJPEG's planes, with the test driver and its stand-in."""

import ctypes
import io
from ctypes import c_size_t, c_void_p

from lib import support, tap

STAND_IN = tap.BUILD / "t" / "driver" / "libnvjpeg.so.13"


def load_stand_in():
    """It must come before the real one, which decode_image would load from NVIDIA's wheel."""
    if not STAND_IN.exists():
        raise tap.Missing("images", f"{STAND_IN} is not built: install libjpeg-dev")
    ctypes.CDLL(str(STAND_IN))


tap.need_for_all(load_stand_in)

from lib.driver import call, enter_gpu  # noqa: E402
from lib.images import Image, encode, pixels_of, rows_of  # noqa: E402

np, stloader = support.np, support.stloader
enter_gpu(0)


def on_gpu(images):
    with stloader.Loader(images, len(images), device="cuda", framework="dlpack") as loader:
        (tensor,) = loader
        assert "CPU the 0 that" in loader.explain(), loader.explain()
    copy = np.zeros(tensor.shape, tensor.dtype)
    stloader.record_stream(tensor, 0)
    addresses = c_void_p(copy.ctypes.data), c_void_p(tensor.data_ptr())
    call("cuMemcpyDtoHAsync_v2", *addresses, c_size_t(copy.nbytes), None)
    call("cuStreamSynchronize", None)
    return copy


@tap.test("every sampling and size gives Pillow's bits, whole and cropped")
def _():
    random = np.random.default_rng(0)
    for size in (32, 32), (33, 47), (64, 35), (50, 130):
        noise = Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8))
        files = [encode(noise, subsampling=number, quality=95) for number in range(3)]
        files.append(encode(noise.convert("L")))
        for mode, pillows in ("RGB", "RGB"), ("GRAY", "L"):
            images = rows_of(files).decode_image(mode)
            opened = [Image.open(io.BytesIO(file)) for file in files]
            for image in opened:
                image.draft(pillows, image.size)
            support.same(on_gpu(images), [pixels_of(image.convert(pillows)) for image in opened])
            crops = images[[0, 1, 2, 3] * 8].random_crop((9, 14), 3)
            support.same(on_gpu(crops), crops.read())


tap.done()
