#!/usr/bin/env python3
"""The portable wheel, if `./run wheel` has left one in dist/, decodes with its own libraries."""

import json
import os
import sys

from lib import support, tap
from lib.support import np, stloader

PREFIX = tap.path("installed here")
CODECS = "blosc", "deflate", "jpeg", "lz4", "spng", "webp", "zstd"

# Prints the rows of the files that it is given, and the libraries that this loaded.
READER = """if True:
    import ctypes, json, os, sys, stloader
    def libraries():
        return {line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")}
    def is_known(soname):
        try:
            return bool(ctypes.CDLL(soname, os.RTLD_NOLOAD))
        except OSError:
            return False
    arrays = [
        stloader.open(path) if path.endswith(".zarr") else stloader.files([path]).decode_image()
        for path in sys.argv[1:]
    ]
    rows = [array.read().tolist() for array in arrays]
    sonames = "libblosc.so.1", "libspng.so.0", "libjpeg.so.8", "liburing.so.2"
    print(json.dumps([rows, sorted(libraries()), [*filter(is_known, sonames)]]))
"""


def install():
    for wheel in tap.ROOT.glob(f"dist/libstloader-{stloader.__version__}-*manylinux*.whl"):
        options = ["--no-index", "--no-deps", "--disable-pip-version-check", "--target", PREFIX]
        return support.run([sys.executable, "-m", "pip", "install", *options, wheel])
    raise tap.Missing("wheel", "dist/ has no wheel: ./run wheel builds it")


tap.need_for_all(install)


@tap.test("images and compressed chunks need no library of the machine's, and displace none")
def _():
    zarr, codecs, image = tap.need("zarr"), tap.need("numcodecs"), tap.need("PIL.Image")
    rows, files = support.numbered(64), {}
    for codec in codecs.Blosc("zstd"), codecs.Zlib(), codecs.LZ4(), codecs.Zstd():
        path = tap.path(f"{codec.codec_id}.zarr")
        zarr.create_array(path, data=rows, chunks=(16, 8), compressors=codec, zarr_format=2)
        files[path] = rows
    picture = image.fromarray(np.full((16, 16, 3), (10, 200, 90), np.uint8))
    for path in map(tap.path, ["a.jpg", "a.png", "a.webp"]):
        picture.save(path, lossless=True)
        files[path] = np.asarray(image.open(path)).transpose(2, 0, 1)[None]
    search = os.pathsep.join([str(PREFIX), os.environ.get("PYTHONPATH", "")])
    output = support.run([sys.executable, "-c", READER, *files], cwd="/", PYTHONPATH=search)
    decoded, libraries, usual_names = json.loads(output.stdout)
    tap.equal(decoded, [expected.tolist() for expected in files.values()])
    for codec in CODECS:
        assert any(f"{PREFIX}/libstloader.libs/lib{codec}-" in path for path in libraries), codec
    tap.equal(usual_names, [])


@tap.test("it has the licence of each codec")
def _():
    (licences,) = PREFIX.glob("*.dist-info/licenses")
    for codec in CODECS:
        (folder,) = licences.glob(f"*{codec}*")
        assert any(file.is_file() and file.stat().st_size for file in folder.rglob("*")), codec


tap.done()
