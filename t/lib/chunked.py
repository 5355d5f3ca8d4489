"""Random arrays, views and loaders, for the tests of the formats that are stored in chunks."""

import contextlib
import math
import os
import warnings

from lib import tap
from lib.support import loader_on, np, same, stloader, to_host

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
SEED = int(os.environ.get("STL_TEST_SEED", "0"))
CASES = int(os.environ.get("STL_TEST_CHAINS", "60"))


def cases(device):
    """Yields a generator for each seed. A failure's variables show its seed."""
    for seed in range(SEED, SEED + (CASES if device == "cpu" else CASES // 4)):
        yield seed, np.random.default_rng(seed)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng):
    """The shapes of an array and of its chunks. Every fourth array has a few MiB."""
    rank = rng.integers(1, 5)
    row = [int(rng.integers(1, 12)) for _ in range(rank - 1)]
    rows = int(rng.integers(1, 90))
    if rng.random() < 0.25:
        rows = int(rng.integers(300_000, 900_000)) // math.prod(row)
    chunk_rows = int(rng.integers(max(rows // 40, 1), max(rows // pick(rng, [1, 8]), 1) + 1))
    chunk = [pick(rng, [length, int(rng.integers(-(-length // 3), length + 1))]) for length in row]
    return (rows, *row), (chunk_rows, *chunk)


def random_values(rng, shape):
    dtype = np.dtype(pick(rng, DTYPES)).newbyteorder(pick(rng, "<<>"))
    return rng.integers(0, pick(rng, [2, 100, 30000]), shape).astype(dtype)


def random_view(rng, array, rows):
    """The same few views of an Array and of NumPy's rows."""
    for _ in range(rng.integers(4)):
        kind, count = rng.integers(7), len(rows)
        if kind == 0:
            start = int(rng.integers(count))
            index = slice(start, int(rng.integers(start, count)) + 1, pick(rng, [1, 1, 3]))
        elif kind == 1 and rows.ndim > 1:
            index = (slice(None), slice(int(rng.integers(rows.shape[1])), None, pick(rng, [1, 2])))
        elif kind == 2 and rows.ndim > 1:
            index = (..., int(rng.integers(rows.shape[-1])))
        elif kind == 3:
            index = pick(rng, [np.sort, np.asarray])(rng.integers(0, count, min(count, 300)))
        elif kind == 4 and rows.ndim > 2:
            axes = (0, *(1 + rng.permutation(rows.ndim - 1)).tolist())
            array, rows = array.transpose(axes), rows.transpose(axes)
            continue
        elif kind == 5 and rows.dtype.kind in "iub":
            array, rows = array.astype("float32"), rows.astype("float32")
            continue
        else:
            array, rows = stloader.concatenate([array, array[:5]]), np.concatenate([rows, rows[:5]])
            continue
        array, rows = array[index], rows[index]
    return array, rows


def random_options(rng, rows):
    """A loader's options. The budget holds either all rows, or little more than a few chunks."""
    options = {
        "batch_size": max(len(rows) // int(rng.integers(1, 12)), 1),
        "shuffle": pick(rng, [False, True, "block"]),
        "io": pick(rng, ["auto", "auto", "pread", "buffered"]),
    }
    if options["shuffle"] == "block":
        options["block_bytes"] = int(rng.integers(1, rows.nbytes // 8 + 2))
        options["shuffle_window"] = options["block_bytes"] * int(rng.integers(1, 6))
    return options


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def check_epoch(loader, rows):
    """Each row of an epoch must be the right one, and come once. Returns the ids."""
    seen = []
    for batch, ids in loader:
        seen.append(to_host(ids))
        same(batch, rows[seen[-1]], any_nan=True)
    seen = np.concatenate(seen)
    same(np.sort(seen), np.arange(len(rows)))
    return seen


def check_randomly(rng, array, rows, device):
    """Reads a random view in a random order, for two epochs."""
    tap.equal((array.shape, array.dtype), (rows.shape, rows.dtype.name))
    array, rows = random_view(rng, array, rows)
    options = random_options(rng, rows)
    with quietly(), loader_on(device, array, with_index=True, **options) as loader:
        check_epoch(loader, rows)
        check_epoch(loader, rows)


def explained(array):
    with loader_on("cpu", array, 4) as loader:
        next(iter(loader))
        return loader.explain()


def flip_byte(path, offset):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x55]))


def sparse_rows(rows, width, dtype="float32", seed=0):
    """A dense array that is mostly zeros, and its data, indices and indptr."""
    rng = np.random.default_rng(seed)
    dense = (rng.integers(1, 100, (rows, width)) * (rng.random((rows, width)) < 0.1)).astype(dtype)
    dense[rows // 2 : rows // 2 + 3] = 0
    at_rows, columns = dense.nonzero()
    offsets = np.searchsorted(at_rows, np.arange(rows + 1))
    return dense, {"data": dense[at_rows, columns], "indices": columns, "indptr": offsets}
