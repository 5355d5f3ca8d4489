"""Ragged, padded and packed rows in plain NumPy, to compare stloader's with."""

import itertools

from lib import tap
from lib.support import np, same, stloader, to_host


def offsets_of(lengths):
    return np.array([0, *itertools.accumulate(lengths)], np.int64)


def rows_of(values, offsets):
    return [values[start:end] for start, end in itertools.pairwise(offsets)]


def some_rows(count, longest, seed=0, dtype="int32", item=()):
    """Values that all differ and are not 0, their offsets, and their rows. Some rows are empty."""
    generator = np.random.default_rng(seed)
    lengths = generator.integers(0, longest + 1, count) * (generator.random(count) < 0.9)
    offsets = offsets_of(lengths)
    values = np.arange(1, 1 + offsets[-1] * np.prod(item, dtype=int)).reshape(offsets[-1], *item)
    values = values.astype(dtype)
    return values, offsets, rows_of(values, offsets)


def joined(rows, like):
    """The rows as a batch that has no padding. `like` has their dtype and further axes."""
    lengths = [len(row) for row in rows]
    values = np.concatenate([like[:0], *rows])
    return values, offsets_of(lengths).astype(np.int32), max(lengths, default=0)


def padded(rows, like, length=None, value=0, side="right", multiple=1):
    if length is None:
        length = -(-max(map(len, rows), default=0) // multiple) * multiple
    dense = np.full((len(rows), length, *like.shape[1:]), value, like.dtype)
    for target, row in zip(dense, rows, strict=True):
        kept = min(len(row), length)
        start = 0 if side == "right" else length - kept
        target[start : start + kept] = row[:kept]
    return dense


def companion_rows(kind, groups):
    """The mask, positions or segments of rows that each hold a group of pieces."""
    of_piece = {
        "mask": lambda _number, length: [1] * length,
        "positions": lambda _number, length: range(length),
        "segments": lambda number, length: [number] * length,
    }[kind]
    return [
        np.array([x for n, piece in enumerate(group, 1) for x in of_piece(n, len(piece))], np.int64)
        for group in groups
    ]


def packed_groups(rows, length):
    """For each row that `pack(length)` makes, its pieces of `rows`.

    The grouping is stloader's choice. So this packs items that name their own piece, and checks
    that each piece is there once and whole.
    """
    pieces = [row[at : at + length] for row in rows for at in range(0, len(row), length)]
    names = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
    dense = stloader.ragged(names, lengths=[len(row) for row in rows]).pack(length, value=-1).read()
    groups = []
    for line in dense.tolist():
        runs = [(name, len(list(run))) for name, run in itertools.groupby(line)]
        runs = runs[:-1] if line[-1] == -1 else runs
        assert runs, "a packed row is empty"
        assert all(name >= 0 and count == len(pieces[name]) for name, count in runs), line
        groups.append([name for name, _ in runs])
    tap.equal(sorted(itertools.chain(*groups)), list(range(len(pieces))))
    return [[pieces[name] for name in group] for group in groups]


def same_batch(got, expected, fetch=to_host):
    """Compares a Ragged with the result of `joined`, or a dense batch with an array."""
    if not isinstance(expected, tuple):
        same(fetch(got), expected)
        return
    tap.equal((type(got), type(got.max_length)), (stloader.Ragged, int))
    same(fetch(got.values), expected[0])
    same(fetch(got.offsets), expected[1])
    tap.equal(got.max_length, expected[2])


def same_rows(array, rows):
    """Compares a ragged Array's lengths and values with a list of arrays."""
    same(array.lengths, np.array([len(row) for row in rows], np.int64))
    read = array.read()
    tap.equal((type(read), len(read), len(array)), (list, len(rows), len(rows)))
    for got, expected in zip(read, rows, strict=True):
        same(got, expected)
