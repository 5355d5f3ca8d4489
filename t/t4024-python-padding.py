#!/usr/bin/env python3
"""pad and pack, and their masks, positions and segments."""

import itertools
import pickle
import warnings

from lib import ragged, support, tap
from lib.ragged import companion_rows, padded
from lib.support import loader_on, np, read, refused, same, stloader, test_on_devices

warnings.simplefilter("error", RuntimeWarning)

KINDS = "mask", "positions", "segments"
NUMBERS = np.zeros(0, np.int64)
VALUES, OFFSETS, ROWS = ragged.some_rows(300, 40, dtype="uint16")
rows = stloader.ragged(stloader.open(support.saved("values.npy", VALUES)), OFFSETS)


def with_companions(dense):
    return dense, dense.mask(), dense.positions(), dense.segments()


@test_on_devices("a small example, written out")
def _(device):
    tokens = stloader.ragged(np.arange(1, 11), lengths=[2, 0, 7, 1])
    batch = next(iter(loader_on(device, with_companions(tokens.pad(3, value=-1, side="left")), 4)))
    tap.equal(batch[0].tolist(), [[-1, 1, 2], [-1, -1, -1], [3, 4, 5], [-1, -1, 10]])
    tap.equal(batch[1].tolist(), [[0, 1, 1], [0, 0, 0], [1, 1, 1], [0, 0, 1]])
    tap.equal(batch[2].tolist(), [[0, 0, 1], [0, 0, 0], [0, 1, 2], [0, 0, 0]])
    tap.equal(batch[3].tolist(), batch[1].tolist())
    batch = next(iter(loader_on(device, with_companions(tokens.pack(4)), 4)))
    tap.equal(batch[0].tolist(), [[1, 2, 0, 0], [3, 4, 5, 6], [7, 8, 9, 10]])
    tap.equal(batch[1].tolist(), [[1, 1, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1]])
    tap.equal(batch[2].tolist(), [[0, 1, 0, 0], [0, 1, 2, 3], [0, 1, 2, 0]])
    tap.equal(batch[3].tolist(), [[1, 1, 0, 0], [1, 1, 1, 1], [1, 1, 1, 2]])


@test_on_devices("pad gives a length, or each batch's longest, on either side")
def _(device):
    widths = {"length": 1}, {"length": 17}, {"length": 64}, {}, {"multiple": 8}
    for width, side in itertools.product(widths, ("right", "left")):
        form = width | {"side": side}
        dense = rows.pad(value=9, **form)
        tap.equal(dense.shape, (300, width.get("length")))
        loader = loader_on(device, with_companions(dense), 3, shuffle=True, with_index=True)
        for (data, *companions), ids in loader:
            chosen = [ROWS[i] for i in ids.tolist()]
            same(data, padded(chosen, VALUES, value=9, **form))
            for kind, got in zip(KINDS, companions, strict=True):
                same(got, padded(companion_rows(kind, [[row] for row in chosen]), NUMBERS, **form))


@test_on_devices("a batch of empty rows has the width 0")
def _(device):
    empty = np.flatnonzero(np.diff(OFFSETS) == 0)[:3]
    loader = loader_on(device, with_companions(rows.pad(multiple=8)), batch_sampler=[empty, []])
    tap.equal([{tuple(each.shape) for each in batch} for batch in loader], [{(3, 0)}, {(0, 0)}])


@test_on_devices("items with axes are filled whole, and their companions have two axes")
def _(device):
    frames, offsets, clips = ragged.some_rows(30, 9, 1, "float32", (2, 3))
    dense = stloader.ragged(frames, offsets).pad(6, value=float("-inf"))
    same(read(dense, device), padded(clips, frames, 6, float("-inf")))
    same(read(dense[:, 1:, 0], device), padded(clips, frames, 6, float("-inf"))[:, 1:, 0])
    same(read(dense.mask(), device), (padded(clips, frames, 6)[..., 0, 0] > 0).astype(np.int64))


@test_on_devices("a conversion after pad converts the filling too, and one before does not")
def _(device):
    halves = [(row.astype("f4") - 1) / 2 for row in ROWS]
    same(read(rows.normalize(1, 2).pad(9), device), padded(halves, halves[0], 9))
    same(read(rows.pad(9).normalize(1, 2), device), padded(halves, halves[0], 9, -0.5))
    labels = rows.astype("int64").pad(9, value=-100)
    same(read(labels, device), padded(ROWS, NUMBERS, 9, -100))
    same(read(labels.mask().astype("bool"), device), padded(ROWS, VALUES, 9) > 0)


@tap.test("the filling keeps its exact value in every dtype")
def _():
    for dtype, value in [
        ("uint64", 2**64 - 1),
        ("int64", -(2**63)),
        ("int64", 2**53 + 1),
        ("int8", np.int64(-128)),
        ("int16", 3.0),
        ("bool", True),
        ("float16", np.float32(0.1)),
        ("float64", float("nan")),
        ("complex64", 2.5),
    ]:
        expected = padded([row.astype(dtype) for row in ROWS], VALUES.astype(dtype), 50, value)
        same(rows.astype(dtype).pad(50, value=value).read(), expected)


@tap.test("read pads all rows as one batch would, and lengths leave the filling out")
def _():
    values, offsets, long = ragged.some_rows(700, 9000)
    dense = stloader.ragged(values, offsets).pad(side="left", multiple=64)
    same(dense.read(), padded(long, values, side="left", multiple=64))
    tap.equal((dense.size, dense[:0].read().shape), (len(values), (0, 0)))
    same(rows.pad(9).lengths, np.minimum(np.diff(OFFSETS), 9))
    same(rows.pack(64)[:, 1:].lengths, (rows.pack(64).read()[:, 1:] > 0).sum(1))


@test_on_devices("pack holds each document whole and once, and its companions describe that")
def _(device):
    for length in 1, 7, 40, 256, 100_000:
        groups = ragged.packed_groups(ROWS, length)
        data, *companions = with_companions(rows.pack(length, value=5))
        expected = padded([np.concatenate(group) for group in groups], VALUES, length, 5)
        same(read(data, device), expected)
        same(read(data[::2, 1:], device), expected[::2, 1:])
        for kind, array in zip(KINDS, companions, strict=True):
            same(read(array, device), padded(companion_rows(kind, groups), NUMBERS, length))


@tap.test("pack loses nothing between its groups, and fills 99% on lengths like those of web text")
def _():
    lengths = np.random.default_rng(0).lognormal(6, 1, 20_000).astype(np.int64)
    documents = ragged.rows_of(np.zeros(lengths.sum(), bool), ragged.offsets_of(lengths))
    groups = ragged.packed_groups(documents[:5000], 512)
    assert lengths[:5000].sum() / (len(groups) * 512) > 0.99
    packed = stloader.ragged(np.zeros(lengths.sum(), bool), lengths=lengths).pack(2048)
    tap.equal(int(packed.lengths.sum()), int(lengths.sum()))
    assert lengths.sum() / packed.size > 0.99


@tap.test("loading a companion reads no file")
def _():
    with loader_on("cpu", with_companions(rows.pack(64))[1:], 8, shuffle=True) as loader:
        tap.equal(sum(int(mask.sum()) for mask, _, _ in loader), len(VALUES))
        tap.equal(loader.stats()["bytes_read"], 0)


@tap.test("padded and packed arrays are joined with each other and with plain ones, and pickled")
def _():
    plain = np.arange(80, dtype=np.uint16).reshape(5, 16)
    parts = rows.pad(16, value=3), stloader.open(plain)[[4, 0]], rows[:50].pack(16, value=3)
    expected = [padded(ROWS, VALUES, 16, 3), plain[[4, 0]], parts[2].read()]
    both = pickle.loads(pickle.dumps(stloader.concatenate(parts)))
    same(both.read(), np.concatenate(expected))
    masks = [padded(ROWS, VALUES, 16) > 0, np.ones((2, 16)), rows[:50].pack(16).read() > 0]
    same(pickle.loads(pickle.dumps(both.mask())).read(), np.concatenate(masks).astype(np.int64))


@tap.test("bad arguments are refused")
def _():
    for view, *words in [
        (lambda: rows.pad(0), "length", "at least 1"),
        (lambda: rows.pad(2.5), "length", "integer"),
        (lambda: rows.pad(2**63 - 1), "too large"),
        (lambda: rows.pad(multiple=0), "multiple"),
        (lambda: rows.pad(10, multiple=8), "no multiple"),
        (lambda: rows.pad(side="both"), "side", "'left'"),
        (lambda: rows.pad(value=-100), "-100", "uint16", "astype"),
        (lambda: rows.pad(value=0.5), "0.5", "uint16"),
        (lambda: rows.pad(value=None), "value", "None"),
        (lambda: rows.pad(value=[1]), "value"),
        (lambda: rows.pad(value=2**64), "value"),
        (lambda: rows.astype("int64").pad(value=2**63), "int64"),
        (lambda: rows.astype("float16").pack(8, value=1e9), "float16"),
        (lambda: rows.pack(None), "length"),
        (lambda: rows.pack(0), "length"),
        (lambda: rows.pad(4).pad(4), "ragged"),
        (lambda: rows.pack(4).flatten(), "ragged"),
        (lambda: rows.pad()[:, 1:], "slice before padding"),
        (lambda: rows.pad(4)[:, ::2], "step"),
        (rows.mask, "pad or pack first"),
        (rows.flatten().positions, "padded or packed"),
        (lambda: rows.flatten().pad(3), "ragged"),
        (lambda: stloader.concatenate([rows.pad(4), rows.pad(4, value=1)]), "different values"),
        (lambda: stloader.concatenate([rows.pad(), rows.pad(side="left")]), "different sides"),
    ]:
        with refused(ValueError, *words):
            view()


tap.done()
