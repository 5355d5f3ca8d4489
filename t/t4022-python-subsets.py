#!/usr/bin/env python3
"""Subsets, concatenations, random splits and windows with boundaries.

t4020 holds random chains of these views against NumPy.
"""

import gc
import itertools
import math
import pickle
import warnings

from lib import support, tap
from lib.support import loader_on, np, read, refused, same, stloader, test_on_devices

warnings.simplefilter("error", RuntimeWarning)

ROWS = support.numbered(1000)
rows = stloader.open(support.saved("rows.npy", ROWS))


def split_ids(count, sizes, seed=0):
    return [
        part.read() for part in stloader.random_split(stloader.open(np.arange(count)), sizes, seed)
    ]


@test_on_devices("a list, an array or a mask picks rows as in NumPy")
def _(device):
    ids, mask = np.array([5, -1, 5, 0, -1000, 999]), ROWS[:, 0] % 3 == 0
    lists = ids.tolist(), [], range(9, -1, -2), mask.tolist(), np.nonzero(mask)
    arrays = ids, ids.astype(">i2"), ids[::2], abs(ids[:4]).astype("u8"), mask, mask & False
    for index in *lists, *arrays, (ids, 3), (mask, slice(1, 6, 2)), (ids, ..., None):
        same(read(rows[index], device), ROWS[index])
    same(read(rows[stloader.open(mask)], device), ROWS[mask])
    batch, index = next(iter(loader_on(device, rows[ids], 4, with_index=True)))
    same(batch, ROWS[ids[:4]])
    same(index, np.arange(4))


@tap.test("ids and masks may be tensors, and may change afterwards")
def _():
    torch = tap.need("torch")
    ids, mask = torch.tensor([7, 2]), torch.arange(1000) < 3
    subsets = rows[ids], rows[mask]
    ids[:], mask[:] = 0, False
    for subset, expected in zip(subsets, (ROWS[[7, 2]], ROWS[:3]), strict=True):
        same(subset.read(), expected)
        same(pickle.loads(pickle.dumps(subset)).read(), expected)


@test_on_devices("fields may each choose other rows, with any order and with a sampler")
def _(device):
    generator = np.random.default_rng(0)
    left, right = generator.integers(1000, size=(2, 300))
    floats = stloader.open(ROWS.astype("f4")).astype("int32")
    fields = rows[left], rows[right], stloader.concatenate([floats[:100], rows[left[:200]]])
    expected = ROWS[left], ROWS[right], np.concatenate([ROWS[:100], ROWS[left[:200]]])
    orders = [{"batch_size": 32, "shuffle": shuffle} for shuffle in (False, True, "block")]
    for options, io in itertools.product(
        [*orders, {"batch_sampler": [[299, 0, 0]]}], ("auto", "pread")
    ):
        for batch, ids in loader_on(device, fields, with_index=True, io=io, **options):
            for got, values in zip(batch, expected, strict=True):
                same(got, values[support.to_host(ids)])


@tap.test("a concatenation keeps its arrays alive, joins structures, and may grow one by one")
def _():
    joined = stloader.concatenate(stloader.open(np.full((2, 9000), n)) for n in range(3))
    handle = joined._handle
    del joined
    gc.collect()
    same(stloader.Array._make(lambda: handle).read()[:, -1], [0, 0, 1, 1, 2, 2])
    x, y = stloader.concatenate([(rows[:2], rows[:2, 0]), (rows[5:6], rows[5:6, 0])])
    same(x.read(), ROWS[[0, 1, 5]])
    same(y.read(), ROWS[[0, 1, 5], 0])
    grown = rows[:0]
    for at in range(100):
        grown = stloader.concatenate([grown, rows[[999 - at]]])
    same(grown.read(), ROWS[:-101:-1])


@tap.test("subsets of one array are read and held once")
def _():
    values = support.numbered(20_000, 32)
    array = stloader.open(support.saved("classes.npy", values))
    classes = [array[np.arange(20_000) % 10 == label] for label in range(10)]
    with loader_on("cpu", stloader.concatenate(classes), 500, io="resident") as loader:
        same(
            np.concatenate(list(loader)), values.reshape(-1, 10, 32).swapaxes(0, 1).reshape(-1, 32)
        )
    assert loader.stats()["bytes_read"] < 1.2 * values.nbytes, loader.stats()


@tap.test("a table is filled from chosen rows")
def _():
    chosen = stloader.concatenate([rows[[9, 3]], stloader.open(ROWS)[:2]]).astype("float32")
    expected = ROWS[[9, 3, 0, 1]].astype("float32")
    table = stloader.Table.from_array(chosen, device="cpu")
    same(np.asarray(table), expected)
    table.copy_from(chosen[[3, 2, 1, 0]])
    same(np.asarray(table), expected[::-1])


@tap.test("a random split has the sizes asked for, and each row once, in order")
def _():
    for count, sizes, expected in (
        (1000, [0.8, 0.1, 0.1], [800, 100, 100]),
        (11, [0.5, 0.3, 0.2], [6, 3, 2]),
        (7, [0.0, 0.5, 0.5], [0, 4, 3]),
        (100_003, [1, 0, 99_000, 2, 1000], None),
        (64, [32, 32], None),
        (5, [5], None),
        (0, [0.5, 0.5], [0, 0]),
        (5000, [50] * 100, None),
    ):
        parts = split_ids(count, sizes, seed=count)
        tap.equal([len(part) for part in parts], expected or sizes)
        same(np.sort(np.concatenate(parts)), np.arange(count))
        assert all((np.diff(part) > 0).all() for part in parts)


@tap.test("a random split keeps the fields together, and survives a pickle")
def _():
    train, val = stloader.random_split({"x": rows, "y": [rows[:, 1]]}, [0.9, 0.1], seed=5)
    ids = split_ids(1000, [900, 100], seed=5)[1]
    val = pickle.loads(pickle.dumps(val))
    same(val["x"].read(), ROWS[ids])
    same(val["y"][0].read(), ROWS[ids, 1])
    tap.equal(len(train["x"]), 900)
    assert len(np.intersect1d(ids, split_ids(1000, [900, 100], seed=6)[1])) < 30


@tap.test("a random split of 10^15 rows takes no memory")
def _():
    array = stloader.open(np.broadcast_to(np.int8(3), (10**15,)))
    train, val = stloader.random_split(array, [10**15 - 10, 10])
    same(val.read(), np.full(10, 3, "i1"))
    same(next(iter(loader_on("cpu", train, 4, shuffle=True))), np.full(4, 3, "i1"))


@tap.test("a random split is unrelated to sorted or periodic labels, as NumPy's choice is")
def _():
    count = 1_000_000
    for size in 500_000, 100_000, 4000:
        share = size / count
        ours = split_ids(count, [size, count - size])[0]
        for ids in ours, np.random.default_rng(0).choice(count, size, replace=False):
            member = np.zeros(count, bool)
            member[ids] = True
            # Labels that repeat with a period, or that are sorted.
            periods = [ids % period for period in (2, 10, 64, count // size, 1000)]
            for labels in *periods, ids * 50 // count:
                found = np.bincount(labels)
                assert abs(found - found.mean()).max() < 5 * math.sqrt(found.mean()) + 5
            # Strata share a few patterns, so pairs within one are only roughly independent.
            for distance in 1, 2, 64, 128, 256, 4096:
                both = (member[distance:] & member[:-distance]).sum()
                slack = 0.3 * size * share * (distance < 256) + 5 * math.sqrt(size * share)
                assert abs(both - size * share) < slack or (size == 4000 and both < size * share)


def read_epoch(loader):
    """Returns the batches, and the statistics from a few batches before the end. After that the
    loader may begin the next epoch, and it reads those first batches row by row."""
    batches, stats = [], []
    for batch in loader:
        batches.append(batch)
        stats.append(loader.stats())
    return batches, stats[-5]


@tap.test("the block shuffle of a 90% split makes about as few reads as that of all rows")
def _():
    values = support.numbered(40_000, 128)
    array = stloader.open(support.saved("blocks.npy", values))
    options = {"block_bytes": "256KiB", "shuffle_window": "4MiB", "io": "pread"}
    requests = []
    for field in array, stloader.random_split(array, [0.9, 0.1])[0]:
        with loader_on("cpu", field, 1000, shuffle="block", **options) as loader:
            batches, stats = read_epoch(loader)
        tap.equal(len(np.unique(np.concatenate(batches)[:, 0])), len(field))
        requests.append(stats["read_requests"])
        assert len(field) * 512 <= stats["bytes_read"] < 1.35 * values.nbytes, stats
    assert requests[1] < 2 * requests[0], requests


@tap.test("a state that was saved on another split is warned of")
def _():
    saved, other = (
        loader_on("cpu", stloader.random_split(rows, [900, 100], seed)[0], 10) for seed in (0, 1)
    )
    next(iter(saved))
    with support.warned("other files or rows"):
        other.load_state_dict(saved.state_dict())


@test_on_devices("windows begin anew at each boundary and shard, and cross neither")
def _(device):
    frames = ROWS[:120].reshape(60, 4, 4)
    shards = [support.saved("f0.npy", frames[:25]), support.saved("f1.npy", frames[25:50])]
    array = stloader.concatenate([stloader.open(shards), stloader.open(frames[50:])])
    ends = [0, 7, 9, 9, 25, 30, 58]
    for length, stride in (1, 1), (3, 1), (4, 3), (2, 5), (19, 1), (30, 1):
        episodes = itertools.pairwise(sorted({*ends, 50, 60}))
        starts = [at for low, high in episodes for at in range(low, high - length + 1, stride)]
        expected = frames[np.array(starts, int)[:, None] + np.arange(length)]
        windows = pickle.loads(pickle.dumps(array.windows(length, stride, boundaries=ends)))
        same(read(windows, device), expected)
        same(read(windows[:, -1, 2], device, io="pread"), expected[:, -1, 2])


@tap.test("the block shuffle counts windows with boundaries by their stride")
def _():
    tokens = stloader.open(support.saved("tokens.npy", np.arange(50_000, dtype="u2")))
    windows = tokens.windows(100, boundaries=range(0, 50_000, 1234))
    options = {"block_bytes": 4000, "shuffle_window": 20_000, "io": "pread"}
    with loader_on("cpu", windows, 8, shuffle="block", **options) as loader:
        tap.equal(loader.state_dict()["block_rows"], 20)
        batches, stats = read_epoch(loader)
    tap.equal(sum(map(len, batches)), 40 * 12 + 6)
    assert stats["bytes_read"] >= (40 * 12 + 6) * 200 and stats["read_requests"] < 60, stats


@tap.test("a transposed row is read in one piece")
def _():
    values = support.numbered(3, 700 * 600).reshape(3, 700, 600)
    array = stloader.open(support.saved("wide.npy", values)).transpose(0, -1, 1)
    with loader_on("cpu", array, batch_sampler=[[2, 0]], io="pread", memory="24MiB") as loader:
        same(next(iter(loader)), values.transpose(0, 2, 1)[[2, 0]])
    assert loader.stats()["read_requests"] < 20, loader.stats()


@tap.test("bad choices are refused, with the place and the numbers")
def _():
    for index, *words in (
        ([0, 1000], "1000, at index 1", "1000 rows"),
        ([-1001], "-1001, at index 0"),
        ([2**70], 2**70),
        (np.array([2**63], "u8"), 2**63),
        (np.ones(999, bool), "999 entries", "1000 rows"),
    ):
        with refused(IndexError, *words):
            rows[index]
    cube, records = rows.reshape(-1, 2, 4), stloader.open(np.zeros(2, "i4,i4"))
    for call, *words in (
        (lambda: rows[[0.5]], "integers"),
        (lambda: rows[[[0, 1]]], "(1, 2)"),
        (lambda: rows[ROWS > 3], "(1000, 8)"),
        (lambda: rows[:, [0, 1]], "for the rows alone"),
        (lambda: rows[[3, 1]].windows(2), "make the windows first"),
        (lambda: rows[[3, 1]].reshape(1, 16), "reshape first"),
        (lambda: rows.windows(2, boundaries=[5, 1001]), "1001, at index 1", "1000"),
        (lambda: rows.windows(2, boundaries=[-1]), "-1, at index 0"),
        (lambda: rows.windows(2, boundaries=[9, 4]), "4, at index 1", "not its length"),
        (lambda: rows.windows(2, boundaries=ROWS[:, 0] > 3), "boundaries"),
        (lambda: cube.transpose(1, 0, 2), "the first must be 0"),
        (lambda: cube.transpose(0, 1), "3 axes", "got 2"),
        (lambda: cube.transpose(0, 1, -2), "axis 1 twice"),
        (lambda: cube.transpose(0, 1, 3), "axis 3"),
        (lambda: stloader.concatenate([]), "empty"),
        (lambda: stloader.concatenate(rows), "a list"),
        (lambda: stloader.concatenate([rows, ROWS]), "an Array"),
        (lambda: stloader.concatenate([rows, rows, cube]), "array 2", "rows.npy", "(2, 4)"),
        (lambda: stloader.concatenate([rows, rows.astype("int8")]), "int8", "int32", "astype"),
        (lambda: stloader.concatenate([{"x": rows}, {"x": cube}]), "field ['x']"),
        (lambda: stloader.concatenate([records, stloader.open(np.zeros(2, "i4,f4"))]), "array 1"),
        (lambda: stloader.random_split(rows, [900, 99]), "999", "1000 rows"),
        (lambda: stloader.random_split(rows, [0.8, 0.1]), "0.9"),
        (lambda: stloader.random_split(rows, [1100, -100]), "sizes[1]", "-100"),
        (lambda: stloader.random_split(rows, [0.5, math.nan]), "sizes[1]", "nan"),
        (lambda: stloader.random_split(rows, [900, 0.1]), "sizes[0]"),
        (lambda: stloader.random_split(rows, 0.9), "a list"),
        (lambda: stloader.random_split((rows, rows[1:]), [0.5, 0.5]), "fields[1] has 999"),
    ):
        with refused(ValueError, *words):
            call()
    with support.warned("part 1 of the split is empty"):
        stloader.random_split(rows, [0.9999, 0.0001])


tap.done()
