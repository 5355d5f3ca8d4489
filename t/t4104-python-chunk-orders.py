#!/usr/bin/env python3
"""Orders and budgets on chunks: how often each is decoded, in how much memory, and the warnings."""

import collections
import gzip
import io
import itertools

from lib import chunked, support, tap
from lib.chunked import check_epoch
from lib.support import loader_on, np, refused, same, stloader, test_on_devices, warned

WIDTH = 128  # so that a row has 1 KiB
ALIGNED = [256] * 128  # each window has eight whole chunks
EVEN = [256] * 127 + [100]
UNEVEN = [256, 300, 210, 17] * 40
BLOCKS = {"shuffle": "block", "block_bytes": "64KiB", "shuffle_window": "2MiB", "memory": "16MiB"}
WINDOWS = 16


def rows_of(first, count):
    return np.arange(first * WIDTH, (first + count) * WIDTH).reshape(count, WIDTH)


def counted(counts):
    """An array of numbered rows, and a counter of the reads of each of its chunks."""
    reads, starts = collections.Counter(), [0, *itertools.accumulate(counts)]

    def read(chunk):
        reads.update([chunk])
        return rows_of(starts[chunk], counts[chunk])

    return stloader.from_chunks(read, counts, "int64", WIDTH), reads


def first_column(batches):
    return np.concatenate([support.to_host(batch)[:, 0] // WIDTH for batch in batches])


def check_decoded_once(reads, but_for=WINDOWS):
    """A chunk that two windows share may have left a tight budget before the second needs it."""
    assert 0 < sum(reads.values()) <= len(reads) + but_for, reads


@test_on_devices("the block shuffle decodes each chunk once, in a budget of half the data")
def _(device):
    for counts, view in itertools.product(
        [ALIGNED, EVEN, UNEVEN], [slice(None), slice(77, None), slice(None, None, 2)]
    ):
        array, reads = counted(counts)
        rows = rows_of(0, len(array))[view]
        options = BLOCKS | {"shuffle_window": 2**21 // (view.step or 1), "io": "pread"}
        with warned(), loader_on(device, array[view], 64, with_index=True, **options) as loader:
            check_epoch(loader, rows)
            stats = loader.stats()
        assert stats["memory_used"] <= stats["memory_budget"] == 16 << 20, stats
        assert len(counts) <= stats["chunks_decoded"] <= sum(reads.values()), stats
        check_decoded_once(reads, 0 if counts is ALIGNED and view == slice(None) else WINDOWS)


@test_on_devices("rows that the GPU fetches ahead, or copies, follow the blocks of uneven chunks")
def _(device):
    array, _ = counted(UNEVEN)
    rows = rows_of(0, len(array))
    for gpu_memory in "2MiB", "128MiB":
        options = BLOCKS | {"memory": "128MiB", "io": "resident", "gpu_memory": gpu_memory}
        with loader_on(device, array, 64, with_index=True, **options) as loader:
            for _ in range(3):
                check_epoch(loader, rows)
            words = "batches ahead" if gpu_memory == "2MiB" else "copied to the GPU"
            assert device == "cpu" or words in loader.explain(), loader.explain()


@tap.test("each chunk is decoded once on several ranks, for a random split and for ragged rows")
def _():
    array, reads = counted(UNEVEN)
    seen = []
    for rank in range(3):
        with loader_on("cpu", array, 64, rank=rank, world_size=3, pad=False, **BLOCKS) as loader:
            seen.append(first_column(loader))
    same(np.sort(np.concatenate(seen)), np.arange(len(array)))
    assert len(set(seen[0]) & set(seen[1])) == 0
    check_decoded_once(reads, but_for=WINDOWS + 2)  # and those that two ranks share
    lengths = [length for count in UNEVEN for length in [3] * (count // 3) + [count % 3]]
    for field in (
        stloader.random_split(array, [0.9, 0.1])[0],
        stloader.ragged(array, lengths=lengths),
    ):
        reads.clear()
        with loader_on("cpu", field, 64, io="pread", **BLOCKS) as loader:
            collections.deque(loader, 0)
        check_decoded_once(reads)


@tap.test("a mixture takes whole chunks too, and gives each source in whole passes")
def _():
    (first, reads), (second, _) = counted(UNEVEN), counted([300, 90] * 20)
    mixture = stloader.mix([first, second], [len(first), len(second)])
    with loader_on("cpu", mixture, 64, with_index=True, io="pread", **BLOCKS) as loader:
        check_epoch(loader, np.concatenate([rows_of(0, len(first)), rows_of(0, len(second))]))
    check_decoded_once(reads)


@tap.test("in file order each chunk is decoded once; the exact shuffle is swept, and stays exact")
def _():
    array, reads = counted(UNEVEN)
    rows = rows_of(0, len(array))
    with warned(), loader_on("cpu", array, 100, memory="8MiB") as loader:
        same(np.concatenate(list(loader)), rows)
    check_decoded_once(reads, but_for=len(reads) // 4)  # the start of the next epoch
    reads.clear()
    options = {"shuffle": True, "memory": "16MiB", "with_index": True, "seed": 5}
    with warned(), loader_on("cpu", array, 100, **options) as loader:
        ids = check_epoch(loader, rows)
        tap.equal(loader.stats()["strategy"], "sweep")
    assert max(reads.values()) <= 8, reads
    with loader_on("cpu", stloader.open(np.arange(len(rows))), 100, shuffle=True, seed=5) as loader:
        same(ids, np.concatenate(list(loader)))


@tap.test("a state resumes on other ranks; with other chunks it is refused in mid-epoch")
def _():
    array, _ = counted(UNEVEN)
    with loader_on("cpu", array, 64, **BLOCKS) as loader:
        batches = iter(loader)
        seen = [first_column(itertools.islice(batches, 100))]
        state = loader.state_dict()
        rest = first_column(batches)
        at_end = loader.state_dict()
    with loader_on("cpu", array, 64, shuffle="block") as loader:
        loader.load_state_dict(state)
        same(first_column(loader), rest)
    for rank in range(2):
        with loader_on("cpu", array, 50, rank=rank, world_size=2, pad=False, **BLOCKS) as loader:
            loader.load_state_dict(state)
            seen.append(first_column(loader))
    same(np.sort(np.concatenate(seen)), np.arange(len(array)))
    plain = stloader.open(rows_of(0, len(array)))
    for other in counted(UNEVEN[::-1])[0], plain:
        with loader_on("cpu", other, 64, shuffle="block") as loader:
            with refused(ValueError, "other chunks"):
                loader.load_state_dict(state)
            loader.load_state_dict(at_end)
    # A state from data without chunks keeps its even blocks.
    with loader_on("cpu", plain, 64, **BLOCKS | {"memory": None}) as loader:
        batches = iter(loader)
        next(batches)
        state, rest = loader.state_dict(), first_column(batches)
    with chunked.quietly(), loader_on("cpu", array, 64, shuffle="block") as loader:
        loader.load_state_dict(state)
        assert "chunks" not in loader.state_dict()
        same(first_column(loader), rest)


def start(array, batch_size=64, **options):
    with loader_on("cpu", array, batch_size, **options) as loader:
        iter(loader)
        return loader.state_dict()


@tap.test("hopeless orders are warned of, with the figure and the way round")
def _():
    array, _ = counted([1024] * 2000)
    lengths = np.full(len(array) // 4, 4)
    scattered = array[np.random.default_rng(0).permutation(len(array))]
    for field, options, phrase in [
        (
            array,
            {"shuffle": True},
            'times in each epoch, because one row lies in chunks of 1.0 MiB: use shuffle="block"',
        ),
        (stloader.ragged(array, lengths=lengths), {"shuffle": True}, "about 25"),
        (array, {"sampler": [5], "shard_sampler": False}, "about 10"),
        (scattered, {}, "take the rows in the order of their file"),
        (array, {"shuffle": "block", "shuffle_window": "2MiB"}, "only a few chunks"),
    ]:
        with warned(phrase), loader_on("cpu", field, 1, memory="32MiB", **options) as loader:
            iter(loader)
    with warned():
        start(array, 1, shuffle=True, memory="32MiB", io="pread")
        start(array[:5000], shuffle=True, memory="32MiB")
    with refused(ValueError, "chunks of 100.0 MiB", "raise `memory`"):
        start(counted([102400])[0], memory="64MiB")


@tap.test("the default window grows to 16 chunks")
def _():
    array = stloader.from_chunks(print, [20 << 20] * 40, "uint8")
    for options, window in ({}, 320 << 20), ({"shuffle_window": "128MiB"}, 128 << 20):
        state = loader_on("cpu", array, 64, shuffle="block", **options).state_dict()
        tap.equal((state["block_rows"], state["window_rows"]), (20 << 20, window))


@tap.test("chunks that span many rows and few columns: a view decodes only its own")
def _():
    h5py, rows = tap.need("h5py"), rows_of(0, 16384).reshape(512, 4096)
    with h5py.File(tap.path("tall.h5"), "w") as file:
        file.create_dataset("x", data=rows, chunks=(512, 64))
    array = stloader.open(tap.path("tall.h5"))
    with warned(), loader_on("cpu", array[:, 60:70], 30, memory="8MiB") as loader:
        same(np.concatenate(list(loader)), rows[:, 60:70])
        assert loader.stats()["chunks_decoded"] <= 4
    with warned("chunks of fewer rows"), loader_on("cpu", array, 30, memory="12MiB") as loader:
        same(np.concatenate(list(loader)), rows)


@test_on_devices("a deflated array that does not fit is read in chunks, in the same orders")
def _(device):
    rows = rows_of(0, 40_000)[:, :125] % 1000
    np.savez_compressed(tap.path("big.npz"), x=rows)
    np.save(plain := io.BytesIO(), rows)
    halves = plain.getvalue()[:3_000_001], plain.getvalue()[3_000_001:]
    tap.path("big.npy.gz").write_bytes(b"".join(gzip.compress(half, 1) for half in halves))
    for name, shuffle in ("big.npz", "block"), ("big.npz", True), ("big.npy.gz", False):
        options = {"shuffle": shuffle, "with_index": True}
        options |= {"shuffle_window": "3MiB"} if shuffle == "block" else {}
        orders = []
        for memory in "20MiB", None:
            array = stloader.open(tap.path(name))
            with loader_on(device, array, 500, memory=memory, **options) as loader:
                orders.append(check_epoch(loader, rows))
                stats, state = loader.stats(), loader.state_dict()
            tap.equal(stats["chunks_decoded"] > 0, memory is not None)
            assert stats["memory_used"] <= stats["memory_budget"] and "chunks" not in state
        same(*orders)
    chunked.flip_byte(tap.path("big.npz"), 100_000)
    with refused(ValueError, "big.npz", "damaged"):
        start(stloader.open(tap.path("big.npz")), memory="20MiB")


@tap.test("data of twenty times the budget runs in flat memory")
def _():
    result = support.run_python("""
        import resource, numpy as np, stloader
        chunk = np.ones((1024, 1024), "u1")
        array = stloader.from_chunks(lambda k: chunk, [1024] * 640, "u1", 1024)
        array[:9].read()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for options in {}, {"shuffle": "block", "shuffle_window": "8MiB"}:
            options |= {"memory": "32MiB", "device": "cpu", "framework": "numpy"}
            with stloader.Loader(array, 256, **options) as loader:
                assert sum(map(len, loader)) == len(array)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """)
    assert int(result.stdout) < 40 << 10, result.stdout


tap.done()
