#!/usr/bin/env python3
"""Opening warns of what would go wrong in silence, and accepts what other libraries accept."""

import gzip
import io
import json
import os
import pickle
import struct
import wave
from unittest import mock

from lib import support, tap
from lib.support import np, numbered, read, refused, same, saved, stloader, warned

TOKENS = np.array([5, 70, 7, 40000], "u2")
NOBODY = 65534


def written(name, data):
    tap.path(name).parent.mkdir(parents=True, exist_ok=True)
    tap.path(name).write_bytes(data)
    return tap.path(name)


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def llmc(tokens):
    return struct.pack("<3i1012x", 20240520, 1, len(tokens)) + tokens.tobytes()


def safetensors(tensors, **options):
    return tap.need("safetensors.numpy").save(tensors, **options)


@tap.test("an offset that leaves a header among the rows is warned of")
def _():
    values = numbered(4).astype("f4")
    for name, data, dtype, rows_start in [
        ("a.npy", npy(values), "f4", 128),
        ("a.npy.gz", gzip.compress(npy(values)), "f4", 128),
        ("shard.bin", llmc(TOKENS), "u2", 1024),
        ("a.safetensors", safetensors({"x": values}), "f4", len(safetensors({"x": values})) - 128),
        ("a.fbin", struct.pack("<II", 4, 8) + values.tobytes(), "f4", 8),
    ]:
        path = written(name, data)
        for offset in 0, 4:
            with warned('format="raw"'):
                stloader.open(path, dtype=dtype, offset=offset)
        with warned():
            stloader.open(path, dtype="u1", offset=0, format="raw")
            rows = read(stloader.open(path, dtype=dtype, offset=rows_start))
        same(rows, TOKENS if dtype == "u2" else values.ravel())
    with warned("header for uint16"):
        stloader.open(tap.path("shard.bin"), dtype="int32", offset=1024)
    with warned("an HDF5 file"):
        stloader.open(written("a.h5", b"\x89HDF\r\n\x1a\n" + bytes(8)), dtype="u1", offset=0)
    with warned():
        stloader.open(tap.path("a.h5"), dtype="u1", offset=8)


@tap.test("every shard is checked, and the warning comes once")
def _():
    paths = [written("plain", bytes(8)), saved("b.npy", TOKENS), saved("c.npy", TOKENS)]
    with warned("b.npy"):
        stloader.open(paths[:2], dtype="u2", offset=0)
    with warned("has a header"):
        array = stloader.open(paths, dtype="u2", offset=0)
    with warned():
        array[1:].astype("int64")


@tap.test("a dtype that contradicts Megatron's or datatrove's own record is refused")
def _():
    index = b"MMIDIDX\0\0" + struct.pack("<QBQQ2i2q3q", 1, 8, 2, 3, 2, 2, 0, 4, 0, 1, 2)
    for name, sidecar, content in [
        ("m.bin", "m.idx", index),
        ("d.ds", "d.ds.metadata", b"org/gpt2|2\n4\n4.00 T"),
        ("d.bin", "d.bin.metadata", b"Unknown Tokenizer|2|2\n4\n4.00 T"),
    ]:
        path = written(name, TOKENS.tobytes())
        written(sidecar, content)
        for dtype in "int32", "uint8", "float16":
            with refused(ValueError, name, sidecar, dtype, "uint16"):
                stloader.open(path, dtype=dtype)
        with refused(ValueError, sidecar, 'dtype="uint16"'):
            stloader.open(path, offset=0)
        with warned("negative"):
            stloader.open(path, dtype="int16")
        with warned():
            same(read(stloader.open(path, dtype="uint16")), TOKENS)
            same(read(stloader.open(path, dtype="int32", format="raw")), TOKENS.view("i4"))
    written("m.idx", index[:17] + b"\4" + index[18:])
    with refused(ValueError, 'dtype="int32"'):
        stloader.open(tap.path("m.bin"), offset=0)
    written("m.idx", b"some other program's index")
    with warned():
        stloader.open(tap.path("m.bin"), dtype="int64")


@tap.test("bytes after the data that a header describes are warned of")
def _():
    first, second = npy(numbered(3)), npy(numbered(5))
    for name, data, spare in [
        ("twice.npy", first + second, len(second)),
        ("twice.npy.gz", gzip.compress(first + second), len(second)),
        ("twice.bin", llmc(TOKENS) * 2, 1032),
        ("twice.safetensors", safetensors({"x": numbered(3)}) + bytes(7), 7),
    ]:
        with warned(f"has {spare} bytes after"):
            stloader.open(written(name, data))
        with warned():
            stloader.open(tap.path(name), rows=3)


@tap.test("a glob names a dangling link that hides a shard")
def _():
    written("links/a/x.npy", npy(numbered(2)))
    written("links/lacks-it/y.txt", b"")
    written("links/README", b"")
    with warned():
        stloader.open(tap.path("links/*/x.npy"))
    for target in "unmounted", "b":
        tap.path("links/b").unlink(missing_ok=True)
        tap.path("links/b").symlink_to(target)
        for pattern in "links/*/x.npy", "links/*/*.npy", "l*/[ab]/x.npy":
            with warned("links/b/"):
                tap.equal(len(stloader.open(tap.path(pattern))), 2)
    with refused(FileNotFoundError, "no file matches", "links/b/"):
        stloader.open(tap.path("links/*/z.npy"))


@tap.test("a glob names a folder that cannot be entered")
def _():
    for name in "ab":
        written(f"locked/{name}/x.npy", npy(numbered(2)))
    user = os.geteuid()
    tap.path(".").chmod(0o755)
    tap.path("locked/b").chmod(0)
    try:
        os.seteuid(user or NOBODY)
        if not os.access(tap.path("locked/a/x.npy"), os.R_OK, effective_ids=True):
            raise tap.Missing("unprivileged", "no unprivileged user can read the tests' folder")
        with warned("locked/b/"):
            stloader.open(tap.path("locked/*/x.npy"))
        with refused(PermissionError, "locked/b/"):
            stloader.open(tap.path("locked/*/*.npy"))
    finally:
        os.seteuid(user)
        tap.path("locked/b").chmod(0o755)


@tap.test("~ is the home folder, also in a copy that is made elsewhere")
def _():
    for n in 1, 2:
        written(f"home[1]/data/part-{n}.npy", npy(numbered(n)))
    start = os.getcwd()
    with mock.patch.dict(os.environ, HOME=str(tap.path("home[1]"))):
        sources = "~/data/part-*.npy", "~/data/part-2.npy", ["~/data/part-1.npy"]
        arrays = [stloader.open(source) for source in sources]
        try:
            os.chdir(tap.path("home[1]"))
            tap.equal([len(pickle.loads(pickle.dumps(array))) for array in arrays], [3, 2, 1])
            written("home[1]/~/x.npy", npy(numbered(7)))
            tap.equal(len(stloader.open("~/x.npy")), 7)
        finally:
            os.chdir(start)


@tap.test("safetensors headers that the reference library reads")
def _():
    reference = tap.need("safetensors.numpy")
    with_nul = safetensors({"x": numbered(3)}, metadata={"a\0b": "c\0d", "e": "\\u0000"})
    plain = safetensors({"x": numbered(3)})
    length = struct.unpack_from("<Q", plain)[0]
    spaced = [struct.pack("<Q", length + n) + b" " * (n - 1) + b"\n" + plain[8:] for n in (2, 2000)]
    for data in with_nul, *spaced:
        path = written("odd.safetensors", data)
        same(read(stloader.open(path)), reference.load_file(path)["x"])
    same(read(stloader.open(written("no-extension", spaced[0]))), numbered(3))


@tap.test("a safetensors index leads to the file that holds a key")
def _():
    tensors = {"a": numbered(2), "b": numbered(3), "c": numbered(4)}
    written("model/one.safetensors", safetensors({key: tensors[key] for key in "ab"}))
    written("model/two.safetensors", safetensors({"c": tensors["c"]}))
    files = {"a": "one.safetensors", "b": "one.safetensors", "c": "two.safetensors"}

    def index(**changes):
        text = json.dumps({"metadata": {"total_size": 288}, "weight_map": files | changes})
        return written("model/model.safetensors.index.json", text.encode())

    for key, values in tensors.items():
        same(read(stloader.open(index(), key=key)), values)
    (listing,) = json.loads(support.run([tap.BUILD / "stloader-info", "--json", index()]).stdout)
    tap.equal(sorted(tensor["key"] for tensor in listing["tensors"]), ["a", "b", "c"])
    with refused(ValueError, "3 tensors", '"c"'):
        stloader.open(index())
    with refused(ValueError, 'no tensor "d"'):
        stloader.open(index(), key="d")
    with refused(FileNotFoundError, "three.safetensors"):
        stloader.open(index(c="three.safetensors"), key="c")
    with refused(ValueError, "its own folder"):
        stloader.open(index(c="../model/two.safetensors"), key="c")


def wav():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(TOKENS.tobytes())
    return file.getvalue()


@tap.test("other formats are named for what they are")
def _():
    columns = b'{"column_encodings": ["int"], "column_names": ["x"]}'
    end = 12 + len(columns)
    for data, what, way in [
        (b"\xff\xd8\xff\xe0\0\x10JFIF\0" + bytes(20), "a JPEG", "decode_image"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "a PNG", "decode_image"),
        (wav(), "a WAV", "soundfile"),
        (b"CDF\1" + struct.pack(">III", 0, 10, 1), "a NetCDF 3", "netcdf_file"),
        (struct.pack("<3I", 1, end, end + 8) + columns + bytes(8), "MDS", "StreamingDataset"),
        (struct.pack("<4I", 2, 16, 20, 24) + bytes(8), "litdata", "StreamingDataset"),
        (b'{"shards": [' + columns + b'], "version": 2}', "MDS", "StreamingDataset"),
        (b'{"chunks": [{"chunk_bytes": 24}]}', "litdata", "StreamingDataset"),
    ]:
        path = written("unnamed", data)
        with refused(ValueError, what, way):
            stloader.open(path)
        with warned(what):
            stloader.open(path, dtype="u1")
        with warned():
            stloader.open(path, dtype="u1", format="raw")
    with warned():
        same(read(stloader.open(written("a.wav", wav()), dtype="u2", offset=44)), TOKENS)
        for start in b"\xff\xd8\xff\0", b"CDF\1", b"RIFF", b"ID3\0":
            stloader.open(written("tokens.bin", start + bytes(range(100))), dtype="u2")


@tap.test("20 loaders on 300 shards work with 1,024 descriptors")
def _():
    for n in range(300):
        written(f"many/{n}.npy", npy(np.full((4, 1024), n, "i4")))
    support.run_python(
        """
        import resource, sys, stloader
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        array = stloader.open(sys.argv[1])
        options = dict(shuffle=True, device="cpu", framework="numpy", memory="4MiB")
        loaders = [stloader.Loader(array, 40, seed=seed, **options) for seed in range(20)]
        totals = [0] * 20
        for batches in zip(*loaders):
            totals = [total + batch[:, -1].sum() for total, batch in zip(totals, batches)]
        assert totals == [4 * sum(range(300))] * 20, totals
        own_files = [open(sys.executable, "rb") for _ in range(500)]
        """,
        tap.path("many/*.npy"),
    )


STALL = """
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
char *realpath(const char *path, char *out)
{
    for (int i = 0; i < 300 && strstr(path, "stalled"); i++)
        usleep(100000);
    return out ? strcpy(out, path) : strdup(path);
}
"""


@tap.test("Ctrl-C ends an open that waits for the disk")
def _():
    library = tap.path("stall.so")
    support.run(["cc", "-shared", "-fPIC", "-o", library, written("stall.c", STALL.encode())])
    support.run_python(
        """
        import os, signal, sys, threading, stloader
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            stloader.open(sys.argv[1])
        except KeyboardInterrupt:
            sys.exit(0)
        sys.exit("the file opened")
        """,
        saved("stalled.npy", numbered(2)),
        LD_PRELOAD=str(library),
        timeout=20,  # the disk stalls for 30 seconds
    )


tap.done()
