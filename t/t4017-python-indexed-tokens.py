#!/usr/bin/env python3
"""Megatron's and datatrove's tokens with an index, and `open_all` on the formats with no index."""

import os
import pickle
import struct

from lib import servers, support, tap
from lib.ragged import offsets_of, same_rows, some_rows
from lib.support import np, numbered, refused, same, saved, stloader, warned

CODES = {"uint8": 1, "int32": 4, "int64": 5, "float32": 7, "float64": 6, "uint16": 8}


def write_megatron(name, rows):
    offsets, count = offsets_of(map(len, rows)), len(rows)
    np.concatenate(rows).tofile(tap.path(f"{name}.bin"))
    tap.path(f"{name}.idx").write_bytes(
        b"MMIDIDX\0\0"
        + struct.pack("<QBQQ", 1, CODES[rows[0].dtype.name], count, count + 1)
        + np.diff(offsets).astype("<i4").tobytes()
        + (offsets[:-1] * rows[0].itemsize).tobytes()
        + np.arange(count + 1).tobytes()
    )


def write_datatrove(name, rows):
    np.concatenate(rows).tofile(tap.path(f"{name}.ds"))
    offsets_of(map(len, rows))[1:].tofile(tap.path(f"{name}.ds.index"))


@tap.test("a Megatron pair opens by either name, with its own dtype")
def _():
    for dtype in CODES:
        rows = some_rows(20, 9, dtype=dtype)[2]
        write_megatron("m", rows)
        for name in "m.bin", "m.idx":
            same_rows(pickle.loads(pickle.dumps(stloader.open(tap.path(name)))), rows)
    same(stloader.open(tap.path("m.bin"), dtype="uint16").read(), np.concatenate(rows))
    text = support.run([tap.BUILD / "stloader-info", tap.path("m.bin")]).stdout
    assert ": megatron" in text, text
    assert "uint16, shape (20, None)" in text, text


@tap.test("`rows` does not change the size of a token")
def _():
    for dtype in "float32", "float64":
        rows = list(np.arange(6, dtype=dtype).reshape(2, 3))
        write_megatron("floats", rows)
        same_rows(stloader.open(tap.path("floats.idx"), rows=1), rows[:1])
    rows = list(np.arange(12, dtype="uint32").reshape(4, 3))
    write_datatrove("wide", rows)
    same_rows(stloader.open(tap.path("wide.ds"), rows=1), rows[:1])
    for size in 52, 44, 20:
        os.truncate(tap.path("wide.ds"), size)
        with refused(ValueError, "wide.ds.index", f"12 tokens in {size} bytes", ".metadata"):
            stloader.open(tap.path("wide.ds"), rows=1)
    tap.path("wide.ds.metadata").write_text("gpt2|4\n")
    same_rows(stloader.open(tap.path("wide.ds"), rows=1), rows[:1])


@tap.test("an index that is longer than one read")
def _():
    values, offsets, rows = some_rows(70_000, 3)
    write_megatron("long", rows)
    array = stloader.open(tap.path("long.idx"))
    same(array.lengths, np.diff(offsets))
    same(array.flatten().read(), values)


@tap.test("a glob that takes in both files of each pair gives each row once")
def _():
    rows = some_rows(30, 9, dtype="uint16")[2]
    for write, folder in (write_megatron, "megatron"), (write_datatrove, "datatrove"):
        tap.path(folder).mkdir()
        write(f"{folder}/part-2", rows[:10])
        write(f"{folder}/part-10", rows[10:])
        if write is write_datatrove:
            tap.path(f"{folder}/part-2.ds.metadata").write_text("gpt2|2\n")
        with warned():
            same_rows(stloader.open(tap.path(f"{folder}/*")), rows)
        same_rows(stloader.open(tap.path(f"{folder}/*"), rows=[2, 3]), rows[:2] + rows[10:13])


@tap.test("pairs on a server")
def _():
    servers.need_curl()
    server = servers.Server()
    rows = some_rows(3000, 9, dtype="uint16")[2]
    write_megatron("served", rows)
    write_datatrove("served", rows)
    for name in "served.bin", "served.idx", "served.ds", "served.ds.index":
        same_rows(stloader.open(f"{server.url}/{name}"), rows)
    with refused(ValueError, "x.bin and x.idx"):
        stloader.open(f"{server.url}/served.idx?signature=1")
    sizes = stloader.open(f"{server.url}/served.idx", dtype="int32", offset=34, rows=len(rows))
    tap.equal(sizes.read().tolist(), [len(row) for row in rows])


@tap.test("an index opens as raw data without its tokens")
def _():
    rows = some_rows(20, 9, dtype="uint16")[2]
    write_megatron("alone", rows)
    tap.path("alone.bin").unlink()
    with warned():
        sizes = stloader.open(tap.path("alone.idx"), dtype="int32", offset=34, rows=len(rows))
    tap.equal(sizes.read().tolist(), [len(row) for row in rows])


@tap.test("open_all gives the keys that can be loaded, or those that are named")
def _():
    parts = [{"x": numbered(3) + at, "y": np.arange(3) * at} for at in (2, 10)]
    for at, part in zip((2, 10), parts, strict=True):
        np.savez(tap.path(f"all-{at}.npz"), **part, names=np.array(["a", "b", "c"]), one=1)
    with warned():
        arrays = stloader.open_all(tap.path("all-*.npz"))
    tap.equal(list(arrays), ["x", "y"])
    for key, array in arrays.items():
        same(array.read(), np.concatenate([part[key] for part in parts]))
    tap.equal(list(stloader.open_all(tap.path("all-2.npz"), ["y"])), ["y"])
    with refused(ValueError, "names"):
        stloader.open_all(tap.path("all-2.npz"), ["y", "names"])
    with refused(TypeError, "a list of strings"):
        stloader.open_all(tap.path("all-2.npz"), "y")
    with refused(ValueError, "no keys", "stloader.open"):
        stloader.open_all(saved("one.npy", numbered(2)))
    np.savez(tap.path("text.npz"), names=np.array(["a"]))
    with refused(ValueError, "no key can be loaded", "names"):
        stloader.open_all(tap.path("text.npz"))


@tap.test("open_all warns of a key that a later shard lacks, from a glob as from a list")
def _():
    paths = [tap.path(f"uneven-{number}.npz") for number in (0, 1)]
    np.savez(paths[0], x=numbered(2), y=numbered(2))
    np.savez(paths[1], x=numbered(2))
    for source in paths, tap.path("uneven-*.npz"):
        with warned("uneven-1.npz"):
            tap.equal(list(stloader.open_all(source)), ["x"])


tap.done()
