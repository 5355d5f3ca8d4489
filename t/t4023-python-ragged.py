#!/usr/bin/env python3
"""Ragged arrays: making them, their views, their batches, and what they refuse."""

import gc
import itertools
import pickle
import warnings

from lib import ragged, support, tap
from lib.ragged import joined, same_batch, same_rows
from lib.support import loader_on, np, read, refused, same, stloader, test_on_devices

warnings.simplefilter("error", RuntimeWarning)

VALUES, OFFSETS, ROWS = ragged.some_rows(300, 20)
values = stloader.open(support.saved("values.npy", VALUES))
rows = stloader.ragged(values, OFFSETS)
FRAMES, FRAME_OFFSETS, CLIPS = ragged.some_rows(40, 9, 1, "float32", (2, 3))
clips = stloader.ragged(stloader.open(support.saved("frames.npy", FRAMES)), FRAME_OFFSETS)


@tap.test("a ragged array describes itself")
def _():
    tap.equal((rows.shape, clips.shape, clips.ndim), ((300, None), (40, None, 2, 3), 4))
    tap.equal((clips.size, clips.nbytes, clips.dtype), (FRAMES.size, FRAMES.nbytes, "float32"))
    tap.equal([a.is_ragged for a in (rows, values, rows.pad())], [True, False, False])
    tap.equal(repr(rows), "stloader.Array(shape=(300, None), dtype='int32')")
    tap.equal(repr(rows.pad()), "stloader.Array(shape=(300, None), dtype='int32', padded)")
    same_rows(rows, ROWS)
    same_rows(clips, CLIPS)


@tap.test("offsets and lengths may be lists, arrays or Arrays, and may change afterwards")
def _():
    lengths = np.diff(OFFSETS)
    stored = stloader.open(support.saved("offsets.npy", OFFSETS.astype(">u2")))
    for offsets in OFFSETS.tolist(), OFFSETS.astype("u8"), np.repeat(OFFSETS, 2)[::2], stored:
        same_rows(stloader.ragged(values, offsets), ROWS)
    for given in lengths.tolist(), lengths.astype("u1"), stloader.open(lengths):
        same_rows(stloader.ragged(values, lengths=given), ROWS)
    offsets = OFFSETS[5:9].copy()
    part = stloader.ragged(VALUES.copy(), offsets)
    offsets[:] = part.lengths[:] = 0
    gc.collect()
    same_rows(part, ROWS[5:8])
    same_rows(pickle.loads(pickle.dumps(part)), ROWS[5:8])


@test_on_devices("a batch is the rows end to end, int32 offsets and the longest length")
def _(device):
    for array, expected, like in (rows, ROWS, VALUES), (clips, CLIPS, FRAMES):
        seen = []
        for batch, ids in loader_on(device, array, 7, shuffle=True, with_index=True):
            same_batch(batch, joined([expected[i] for i in ids.tolist()], like))
            tap.equal(str(getattr(batch.offsets, "device", "cpu"))[:3], device[:3])
            seen += ids.tolist()
        tap.equal(sorted(seen), list(range(len(expected))))


@test_on_devices("rows, batches and whole arrays may be empty")
def _(device):
    nothing = stloader.ragged(VALUES[:0], [0, 0, 0])
    same_rows(nothing, [VALUES[:0]] * 2)
    same_rows(stloader.ragged(values, lengths=[]), [])
    same_batch(next(iter(loader_on(device, nothing, 2))), joined([VALUES[:0]] * 2, VALUES))
    lists = [[], [3, 3, 1], []]
    for ids, batch in zip(lists, loader_on(device, rows, batch_sampler=lists), strict=True):
        same_batch(batch, joined([ROWS[i] for i in ids], VALUES))
    tap.equal(list(loader_on(device, rows[:0], 4)), [])


@test_on_devices("batches that are held never change")
def _(device):
    with loader_on(device, rows, 3) as loader:
        batches = list(loader)
    for number, batch in enumerate(batches):
        same_batch(batch, joined(ROWS[3 * number :][:3], VALUES))


@tap.test("read copes with a few huge rows among many tiny ones")
def _():
    lengths = np.arange(70_000) % 3
    lengths[[5, 40_000]] = 5_000_000
    many = np.arange(lengths.sum(), dtype=np.int32)
    got = stloader.ragged(stloader.open(support.saved("uneven.npy", many)), lengths=lengths).read()
    tap.equal(list(map(len, got)), lengths.tolist())
    same(np.concatenate(got), many)


@tap.test("each row is sliced as a list would be")
def _():
    bounds = None, 0, 1, 7, -1, -7, 10**30, -(10**30)
    for start, stop in itertools.product(bounds, bounds):
        same_rows(rows[:40, start:stop], [row[start:stop] for row in ROWS[:40]])
    same_rows(rows[:, 1:][:, :-1][:, -3:], [row[1:][:-1][-3:] for row in ROWS])


@tap.test("rows are chosen, and items converted and indexed")
def _():
    same_rows(rows[250::7], ROWS[250::7])
    same_rows(rows[[5, -1, 5], :2], [ROWS[i][:2] for i in (5, -1, 5)])
    same_rows(rows[rows.lengths > 15], [row for row in ROWS if len(row) > 15])
    same_rows(stloader.concatenate([rows[:3], rows[:, 1:]]), ROWS[:3] + [r[1:] for r in ROWS])
    same_rows(rows.astype("float16"), [row.astype("float16") for row in ROWS])
    same_rows(rows.view("float32"), [row.view("float32") for row in ROWS])
    same_rows(clips[..., 1, ::-1], [clip[:, 1, ::-1] for clip in CLIPS])
    same_rows(clips.transpose(0, 1, 3, 2), [clip.transpose(0, 2, 1) for clip in CLIPS])
    mean = np.float32([1, 2, 3])
    same_rows(clips.normalize(mean, 4, axis=-1), [(clip - mean) / 4 for clip in CLIPS])
    for number in 0, 17, -1:
        same(rows[number].read(), ROWS[number])
        same(clips[number, 1:, 0].read(), CLIPS[number][1:, 0])


@tap.test("the values may be a view")
def _():
    wide = np.stack([VALUES, -VALUES], 1)
    column = stloader.open(support.saved("wide.npy", wide))[:, 1].astype("int64")
    same_rows(stloader.ragged(column, OFFSETS), [-row.astype("int64") for row in ROWS])
    halves = stloader.concatenate([values[100:], stloader.open(VALUES[:100])])
    same_rows(stloader.ragged(halves, OFFSETS), ragged.rows_of(np.roll(VALUES, -100), OFFSETS))


@test_on_devices("windows of flattened rows cross the rows")
def _(device):
    for array, expected in (rows, ROWS), (rows[::2, 1:], [row[1:] for row in ROWS[::2]]):
        whole = np.concatenate(expected)
        same(read(array.flatten(), device), whole)
        windows = np.lib.stride_tricks.sliding_window_view(whole, 33)[::32]
        same(read(array.flatten().windows(33, 32)[:, 1:], device), windows[:, 1:])
    same(clips[3:].flatten().read(), np.concatenate(CLIPS[3:]))


def documents_of(shards, token, is_after):
    """Cuts each shard by NumPy, and drops the empty parts."""
    parts = (np.split(shard, np.flatnonzero(shard == token) + is_after) for shard in shards)
    return [part for part in itertools.chain(*parts) if len(part)]


@tap.test("split finds the documents, and a shard's end also ends one")
def _():
    generator = np.random.default_rng(0)
    for dtype, token in ("u1", 0), (">u2", 3), ("i4", -1), ("i8", 2):
        shards = [generator.integers(-1, 9, size).astype(dtype) for size in (700, 0, 1, 90, 50)]
        shards[3][[0, 1, -1]] = token
        paths = [support.saved(f"tokens-{n}.npy", shard) for n, shard in enumerate(shards)]
        tokens = stloader.open(paths)
        same_rows(tokens.split(after=token), documents_of(shards, token, True))
        copy = pickle.loads(pickle.dumps(tokens.split(before=token)))
        same_rows(copy, documents_of(shards, token, False))
        same_rows(tokens.split(after=100), [shard for shard in shards if len(shard)])
    long = generator.integers(0, 50_000, 9_000_000).astype("u2")
    split = stloader.open(support.saved("long.npy", long))[5:].astype("int64").split(after=7)
    same_rows(split, documents_of([long[5:].astype("int64")], 7, True))


@tap.test("a pickle names the files, and does not hold offsets that came from one")
def _():
    offsets = stloader.open(support.saved("many.npy", np.arange(100_001) // 100))
    array = stloader.ragged(values, offsets)[99::100, :5].astype("int64")
    assert len(pickle.dumps(array)) < 2000
    same_rows(pickle.loads(pickle.dumps(array)), list(VALUES[:1000, None].astype("int64")))
    loader = loader_on("cpu", rows, 4)
    batch = pickle.loads(pickle.dumps(next(iter(loader))))
    same_batch(batch, joined(ROWS[:4], VALUES))
    same_batch(next(iter(pickle.loads(pickle.dumps(loader)))), joined(ROWS[4:8], VALUES))


@tap.test("a mixture takes ragged sources")
def _():
    mixture = stloader.mix([rows[:100], rows[100:, :3]], [1, 3], rows=64)
    expected = ROWS[:100] + [row[:3] for row in ROWS[100:]]
    for shuffle in True, "block":
        batches = list(loader_on("cpu", mixture, 16, shuffle=shuffle, with_index=True))
        tap.equal(sum(int((ids < 100).sum()) for _, ids in batches), 16)
        for batch, ids in batches:
            same_batch(batch, joined([expected[i] for i in ids], VALUES))


@tap.test("bad offsets and lengths are refused, with the file and the row")
def _():
    for offsets, words in [
        ([0, 5, 4], ("values.npy", "backwards", "row 1")),
        ([0, 1, 2, len(VALUES) + 1], ("values.npy", "row 2", len(VALUES))),
        ([-1, 4], ("values.npy", "-1")),
        ([], ("one more",)),
        ([0, 2**63], ("offsets", "too large")),
        ([0.0, 1.5], ("offsets", "integers")),
        ([[0, 1]], ("offsets", "flat")),
        (stloader.open(np.zeros(3)), ("offsets", "integers")),
        (rows, ("offsets", "flat")),
    ]:
        with refused(ValueError, *words):
            stloader.ragged(values, offsets)
    with refused(ValueError, "row 1", "negative"):
        stloader.ragged(values, lengths=[3, -1])
    with refused(ValueError, "row 0"):
        stloader.ragged(values, lengths=[2**62] * 4)
    for arguments in {}, {"offsets": [0], "lengths": []}:
        with refused(TypeError, "offsets or lengths"):
            stloader.ragged(values, **arguments)
    with refused(TypeError, "values"):
        stloader.ragged("values.npy", [0])


@tap.test("what cannot be done with a ragged array is refused, with the way round")
def _():
    for view, *words in [
        (lambda: rows[:, 0], "a[:, 0:1].pad(1)"),
        (lambda: rows[:, -1], "a[:, -1:].pad(1)"),
        (lambda: rows[:, ::2], "step"),
        (lambda: rows[:, 1.5:], "integers"),
        (lambda: rows[..., None], "reshape"),
        (lambda: rows.reshape(-1), "reshape"),
        (lambda: rows.windows(4), "flatten"),
        (lambda: rows.view("uint8"), "another size"),
        (lambda: clips.transpose(0, 2, 1, 3), "transpose"),
        (lambda: clips.normalize([1, 2], 1, axis=1), "axis 1"),
        (lambda: stloader.ragged(rows, [0, 1]), "flatten"),
        (lambda: stloader.ragged(values[[3, 1]], [0, 1]), "choose among its rows"),
        (lambda: stloader.concatenate([rows, rows.pad()]), "padded"),
        (lambda: stloader.concatenate([rows, rows.pad(3)]), "shape"),
        (lambda: stloader.Table.from_array(rows, device="cpu"), "pad the array"),
        (lambda: stloader.Loader(rows, 4, weights=rows), "weights"),
        (lambda: rows[rows], "index"),
        (lambda: values.lengths, "ragged"),
        (values.flatten, "ragged"),
        (values.split, "after=", "before="),
        (lambda: values.split(after=1, before=2), "one token"),
        (lambda: values.split(after="\n"), "after"),
        (lambda: rows.split(after=1),),
        (lambda: values.astype("float32").split(after=1), "float32"),
        (lambda: values.astype("uint8").split(after=256), "256"),
    ]:
        with refused(ValueError, *words):
            view()
    with refused(IndexError, "300"):
        rows[300]


@tap.test("a batch too large for int32 offsets is an error that gives its size")
def _():
    endless = stloader.open(np.broadcast_to(np.zeros(1, np.uint8), (2**32,)))
    array = stloader.ragged(endless, lengths=[2**30 + 1] * 2)
    with tap.raises(stloader.Error, 2**31 + 2):
        list(loader_on("cpu", array, 2))


tap.done()
