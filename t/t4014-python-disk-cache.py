#!/usr/bin/env python3
"""`cache_dir` spares requests, keeps to its limit, and never gives a wrong byte."""

import os
import random
import re
import subprocess
import sys
import time

from lib import servers, support, tap
from lib.support import np, numbered, read, refused, same, saved, stloader

tap.need_for_all(servers.need_curl)
server = servers.Server()
os.environ["AWS_ENDPOINT_URL"] = server.url
tap.path("bucket").mkdir()
ROWS = numbered(20_000, 250)  # more than one segment, in rows that straddle pages
saved("bucket/rows.npy", ROWS)
URL = f"{server.url}/bucket/rows.npy"
BLOCKS = {"shuffle": "block", "shuffle_window": "8MiB", "memory": "20MiB"}

READER = """
import sys, numpy as np, stloader
array = stloader.open(sys.argv[1], cache_dir=sys.argv[2], cache_bytes=int(sys.argv[3]))
expected = np.arange(array.size, dtype="i4").reshape(array.shape)
print(flush=True)
for _ in range(int(sys.argv[4])):
    with stloader.Loader(array, 1000, device="cpu", framework="numpy") as loader:
        assert (np.concatenate([batch.copy() for batch in loader]) == expected).all()
"""


def start_reader(cache, limit, epochs):
    """Returns once the process has opened the file."""
    command = [sys.executable, "-c", READER, URL, cache, str(limit), str(epochs)]
    environment = os.environ | {"PYTHONPATH": str(support.SITE)}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
    with process.stdout:
        process.stdout.readline()
    return process


def segments(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.name != "usage"]


def bytes_on_disk(cache):
    return sum(path.stat().st_blocks * 512 for path in segments(cache))


@support.test_on_devices("a second epoch fetches nothing, in any order and from a new array")
def _(device):
    cache = tap.path(f"epochs-{device}/made/on/demand")
    array = stloader.open(URL, cache_dir=cache)
    server.forget()
    read(array, device, **BLOCKS)
    assert ROWS.nbytes <= server.bytes_asked() <= 1.1 * ROWS.nbytes
    array = stloader.open(URL, cache_dir=cache)
    server.forget()
    shuffled = read(array, device, seed=1, **BLOCKS)
    same(shuffled[np.argsort(shuffled[:, 0])], ROWS)
    same(read(array[7::3, 5:], device), ROWS[7::3, 5:])
    tap.equal(server.requests, [])


@tap.test("ranks that want the same rows at once fetch them once")
def _():
    server.forget()
    server.delay = 0.3
    readers = [start_reader(tap.path("ranks"), 1 << 30, 1) for _ in range(3)]
    tap.equal([reader.wait() for reader in readers], [0] * 3)
    server.delay = 0
    assert sum(server.sent) <= 1.5 * ROWS.nbytes, sum(server.sent)


@tap.test("the cache keeps to its limit, and drops what was used longest ago")
def _():
    cache = tap.path("limited")
    cache.mkdir()
    (cache / "mine.txt").write_text("not the cache's")

    def load(n):
        array = stloader.open(f"{server.url}/bucket/{n}.npy", cache_dir=cache, cache_bytes="4MB")
        server.forget()
        same(read(array), ROWS[:1100] + n)
        assert bytes_on_disk(cache / "stloader-1") <= 4e6
        time.sleep(0.02)  # for the files' times to differ
        return bool(server.requests)

    for n in range(4):
        saved(f"bucket/{n}.npy", ROWS[:1100] + n)
    fetched = [load(n) for n in (0, 1, 2, 0, 3, 0, 1)]
    tap.equal(fetched, [True, True, True, False, True, False, True])
    same(read(stloader.open(URL, cache_dir=tap.path("tiny"), cache_bytes=1000)), ROWS)
    tap.equal(bytes_on_disk(tap.path("tiny")), 0)
    assert (cache / "mine.txt").exists()


@tap.test("processes that are killed at random leave a cache that gives the right rows")
def _():
    cache, limit = tap.path("killed"), 12 << 20
    survivor = start_reader(cache, limit, 12)
    for _ in range(8):
        victim = start_reader(cache, limit, 1000)
        time.sleep(random.random() * 0.15)
        victim.kill()
        tap.equal(victim.wait(), -9)
    tap.equal(survivor.wait(), 0)
    same(read(stloader.open(URL, cache_dir=cache, cache_bytes=limit)), ROWS)
    assert bytes_on_disk(cache) <= limit


@tap.test("damaged, cut and deleted files of the cache are fetched again")
def _():
    cache = tap.path("damaged")
    array = stloader.open(URL, cache_dir=cache)
    read(array)
    large, small = sorted(segments(cache))
    with large.open("r+b") as file:
        for offset in 100, 5_000_000, 9_000_000:
            file.seek(offset)
            file.write(b"\xff" * 8)
    os.truncate(small, 1_000_001)
    (cache / "stloader-1" / "usage").write_bytes(b"\xff" * 8)
    for expect_requests in True, False:
        server.forget()
        same(read(array), ROWS)
        tap.equal(bool(server.requests), expect_requests)
        assert server.bytes_asked() < ROWS.nbytes / 4
    tap.path("damaged").rename(tap.path("gone"))
    same(read(array), ROWS)


@tap.test("a new version of a file is never served from the old one's pages")
def _():
    for change in 0, 1:
        os.utime(saved("bucket/changing.npy", ROWS[:100] + change), (change, change))
        array = stloader.open(f"{server.url}/bucket/changing.npy", cache_dir=tap.path("versions"))
        same(read(array), ROWS[:100] + change)

    def hide_versions(request):
        return request.answer_altered(
            lambda head, body: (re.sub(b"ETag|Last-Modified", b"Other", head), body)
        )

    with server.faulty(hide_versions), support.warned("neither an ETag"):
        same(read(stloader.open(URL, cache_dir=tap.path("unversioned"))), ROWS)
    tap.equal(segments(tap.path("unversioned")), [])


@tap.test("no key leads outside the cache's folder")
def _():
    root = tap.path("jail")
    address = "s3://bucket/../bucket/./rows.npy"
    server.forget()
    array = stloader.open(address, cache_dir=root / "a/b/cache", storage_options={"anon": True})
    same(read(array), ROWS)
    tap.equal({path for path, _ in server.requests}, {"/bucket/../bucket/./rows.npy"})
    names = [str(path.relative_to(root)) for path in segments(root)]
    assert names and all(re.fullmatch(r"a/b/cache/stloader-1/[0-9a-f]{64}-\d", n) for n in names)


@tap.test("a folder that cannot be used is refused at once")
def _():
    with refused(NotADirectoryError, "cache_dir", "rows.npy"):
        stloader.open(URL, cache_dir=tap.path("bucket/rows.npy"))
    with refused(ValueError, "cache_dir"):
        stloader.open(URL, cache_bytes="1GiB")
    with refused(ValueError, "cache_dir"):
        stloader.open(URL, cache_dir="")


tap.done()
