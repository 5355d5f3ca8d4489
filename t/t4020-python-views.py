#!/usr/bin/env python3
"""Random chains of views give NumPy's bits. STL_TEST_SEED and STL_TEST_CHAINS choose others."""

import itertools
import math
import os
import pickle
import random
import warnings

from lib import support, tap
from lib.support import np, numpy_dtype, read, same, stloader, test_on_devices

FIRST_SEED = int(os.environ.get("STL_TEST_SEED", "0"))
CHAINS = int(os.environ.get("STL_TEST_CHAINS", "600"))
FLOATS = ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]

warnings.simplefilter("ignore")  # NumPy's, about overflow and discarded imaginary parts


def random_values(rng, name, shape):
    """A mix of arbitrary bit patterns and everyday numbers."""
    dtype, generator = numpy_dtype(name), np.random.default_rng(rng.getrandbits(32))
    if name == "bool":
        return generator.random(shape) < 0.5
    if rng.random() < 0.5:
        return convert(np.round(generator.normal(0, 300, shape)) / 4, name)
    return generator.integers(256, size=(*shape, dtype.itemsize), dtype="u1").view(dtype)[..., 0]


def to_float32_odd(values):
    """Rounds to odd, so that rounding again to a narrower float is as good as rounding once."""
    wide = values.astype(np.longdouble)
    near = wide.astype(np.float32)
    inexact = (near != wide) & (wide == wide)
    toward_zero = near.view("u4") - (inexact & (abs(near) > abs(wide))).astype("u4")
    return (toward_zero | inexact.astype("u4")).view(np.float32)


def convert(values, name):
    """NumPy's astype, made exact where it is undefined or rounds twice."""
    target = numpy_dtype(name)
    if values.dtype == target:
        return values
    if values.dtype.kind == "c" and name != "bool" and target.kind != "c":
        values = values.real
    if values.dtype.name in FLOATS and values.dtype.itemsize < 4:
        values = values.astype(np.float32)
    if name in INTEGERS and values.dtype.kind == "f":
        limits = np.iinfo(target)
        exact = [
            0 if x != x else int(min(max(x, limits.min), limits.max))
            for x in values.ravel().tolist()
        ]
        return np.array(exact, target).reshape(values.shape)
    if name in FLOATS and target.itemsize < 4:
        values = to_float32_odd(values)
    return values.astype(target)


def random_slice(rng, length, steps):
    if rng.random() < 0.3:
        return slice(None)
    step = rng.choice(steps)
    low, high = rng.randint(0, length // 2), rng.randint(length // 2, length + 1)
    high = high + 1 if rng.random() < 0.9 else low  # seldom empty
    low = low - length if rng.random() < 0.3 else low
    return slice(low, high, step) if step > 0 else slice(high, low or None, step)


def index_step(rng, values):
    index = [random_slice(rng, len(values), [1, 1, 1, 2, 3])]
    for length in values.shape[1:]:
        pick = length and rng.random() < 0.25
        index.append(
            rng.randrange(-length, length) if pick else random_slice(rng, length, [1, 1, 2, -1])
        )
    if rng.random() < 0.3:
        start = rng.randint(1, len(index))
        index[start : rng.randint(start, len(index))] = [...]
    if rng.random() < 0.15:
        index.insert(rng.randint(1, len(index)), None)
    return f"[{index}]", lambda a: a[tuple(index)], values[tuple(index)]


def reshape_step(rng, values):
    if not values.size:
        return None
    keep = rng.randint(1, values.ndim)  # the leading axes that become rows
    rest, shape = math.prod(values.shape[keep:]), [-1]
    while rest > 1:
        shape.append(rng.choice([n for n in range(2, rest + 1) if rest % n == 0]))
        rest //= shape[-1]
    return f".reshape({shape})", lambda a: a.reshape(*shape), values.reshape(shape)


def windows_step(rng, values):
    length, stride = rng.randint(1, 6), rng.randint(1, 7)
    ends = sorted(rng.randint(0, len(values)) for _ in range(rng.choice([0, 0, 1, 4])))
    episodes = itertools.pairwise([0, *ends, len(values)])
    starts = np.array([at for a, b in episodes for at in range(a, b - length + 1, stride)], int)
    expected = values[starts[:, None] + np.arange(length)]
    arguments = length, stride, ends or None
    return f".windows{arguments}", lambda a: a.windows(*arguments), expected


def transpose_step(rng, values):
    axes = [0, *rng.sample(range(1, values.ndim), values.ndim - 1)]
    return f".transpose({axes})", lambda a: a.transpose(axes), values.transpose(axes)


def subset_step(rng, values):
    rows = len(values)
    if rng.random() < 0.4 or not rows:
        index = np.array([rng.random() < 0.7 for _ in range(rows)], bool)
    else:
        index = [rng.randrange(-rows, rows) for _ in range(rng.randint(1, min(2 * rows, 200)))]
    return f"[{index}]", lambda a: a[index], values[index]


def split_step(rng, values):
    """Which rows a part has is learnt from a split of their numbers. t4022 tests that choice."""
    cuts = sorted(rng.randint(0, len(values)) for _ in range(rng.randint(1, 3)))
    sizes, seed = np.diff([0, *cuts, len(values)]), rng.getrandbits(64)

    def make(array):
        return stloader.random_split(array, sizes, seed)[np.argmax(sizes)]

    return f" split {sizes}", make, values[make(stloader.open(np.arange(len(values)))).read()]


def concatenate_step(rng, values):
    """Joins the array, a slice of it, and other rows that are stored in another way."""
    rows = random_slice(rng, len(values), [1, 2])
    wide = random_values(rng, values.dtype.name, [rng.randint(0, 5), 2, *values.shape[1:]])
    other = stloader.open(wide)[:, 1]
    order = [rng.randrange(3) for _ in range(rng.randint(2, 4))]
    return (
        f" concatenate {order} of itself, {rows} and {len(wide)} others",
        lambda a: stloader.concatenate([(a, a[rows], other)[at] for at in order]),
        np.concatenate([(values, values[rows], wide[:, 1])[at] for at in order]),
    )


def astype_step(rng, values):
    name = rng.choice(DTYPES)
    return f".astype({name})", lambda a: a.astype(name), convert(values, name)


def view_step(rng, values):
    name = rng.choice(DTYPES[1:])  # NumPy's bools may hold only 0 and 1
    dtype = numpy_dtype(name)
    if not values.size or values.shape[-1] * values.itemsize % dtype.itemsize:
        return None
    return f".view({name})", lambda a: a.view(name), np.ascontiguousarray(values).view(dtype)


def normalize_step(rng, values):
    if values.dtype.kind == "c" or not values.size:
        return None
    axis = rng.choice([None, *range(1, values.ndim), *range(1 - values.ndim, 0)])
    count, shape = 1 if axis is None else values.shape[axis], [1] * values.ndim
    shape[axis or 0] = count
    mean, std = (np.float32([rng.uniform(0.1, 9) for _ in range(count)]) for _ in range(2))
    scale, name = rng.choice([1, 1 / 255]), rng.choice(FLOATS)
    result = (convert(values, "float32") * np.float32(scale) - mean.reshape(shape)) / std.reshape(
        shape
    )
    return (
        f".normalize({mean}, {std}, {scale=}, {axis=}, {name})",
        lambda a: a.normalize(mean, std, scale=scale, axis=axis, dtype=name),
        convert(result, name),
    )


LAYOUT_STEPS = [*[index_step] * 3, reshape_step, windows_step, view_step, transpose_step]
CHOOSING_STEPS = [subset_step, split_step, concatenate_step, concatenate_step]
COMPUTING_STEPS = [astype_step, astype_step, normalize_step]


def random_source(rng, may_shard):
    shape = [rng.randint(1, 40), *(rng.randint(1, 8) for _ in range(rng.randint(0, 3)))]
    name = rng.choice(DTYPES)
    values = random_values(rng, name, shape)
    place = rng.choice(["memory", "file", "shards" if may_shard else "file"])
    if place == "memory":
        return stloader.open(values), values, f"{name}{shape} in memory"
    swapped = values.dtype.kind in "iufc" and "float8" not in name and rng.random() < 0.3
    stored = values.astype(values.dtype.newbyteorder(">")) if swapped else values
    cuts = sorted(rng.randint(0, len(values)) for _ in range(2 if place == "shards" else 0))
    offset, paths = rng.choice([0, 1, 6, 128]), []
    for part in np.split(stored, cuts):
        paths.append(tap.path(f"shard-{len(paths)}"))
        paths[-1].write_bytes(bytes(offset) + part.tobytes())
    array = stloader.open(paths, dtype=stored.dtype, row_shape=shape[1:], offset=offset)
    return array, values, f"{stored.dtype}{shape} at offset {offset}, cut at {cuts}"


def check_chain(seed, device):
    """Returns the description of a chain that was refused, else None."""
    rng = random.Random(seed)
    kinds = LAYOUT_STEPS + COMPUTING_STEPS + CHOOSING_STEPS
    steps = [rng.choice(kinds) for _ in range(rng.randint(1, 6))]
    # These two may join rows, which they do only within a shard.
    array, values, text = random_source(rng, not {windows_step, view_step} & set(steps))
    computed = has_seams = False  # windows do not cross a seam, which NumPy does not know of
    try:
        for step in steps:
            if step is view_step and computed and (values != values).any():
                continue  # it would show a NaN's payload
            if (step is windows_step and has_seams) or not (made := step(rng, values)):
                continue
            has_seams |= step in (windows_step, concatenate_step)
            words, make, values = made
            text += words
            computed |= step in COMPUTING_STEPS
            try:
                array = make(array)
            except stloader.InvalidValueError as error:
                return f"{text}: {error}"
            tap.equal((array.shape, array.dtype), (values.shape, values.dtype.name))
        if rng.random() < 0.2:
            array = pickle.loads(pickle.dumps(array))
        io = rng.choice(["auto", "pread"])
        same(
            read(array, device, rng.randint(1, len(values) + 1) + len(values) // 8, io=io),
            values,
            computed,
        )
    except (AssertionError, stloader.Error) as error:
        raise AssertionError(f"seed {seed}: {text}: {error}") from None
    return None


@test_on_devices(f"{CHAINS} random chains of views")
def _(device):
    refusals, failures = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + CHAINS):
        try:
            refusals += filter(None, [check_chain(seed, device)])
        except AssertionError as error:
            failures.append(str(error))
    assert not failures, "\n".join([f"{len(failures)} failed", *failures[:15]])
    tap.note(f"{len(refusals)} chains were refused")
    assert len(refusals) <= CHAINS // 10, "\n".join(["too many refusals", *refusals[:15]])


@test_on_devices("every conversion between two dtypes")
def _(device):
    rng, failures = random.Random(FIRST_SEED), []
    edges = [0, -0.0, 0.5, 1.5, 2.5, 448, 464, 465, 57344, 61440, 65504, 65520, 2.0**31, 2.0**63]
    edges = np.array([*edges, 2.0**64, 2.0**-10, 2.0**-17, 2.0**-25, 1e-40, math.inf, math.nan])
    for source in DTYPES:
        parts = [random_values(rng, source, [100]) for _ in range(8)]
        values = np.concatenate([*parts, convert(edges, source), convert(-edges, source)])
        fields = {target: stloader.open(values).astype(target) for target in DTYPES}
        for target, got in next(iter(support.loader_on(device, fields, len(values)))).items():
            try:
                same(got, convert(values, target), any_nan=source != target)
            except AssertionError as error:
                failures.append(f"{source} to {target}: {error}")
    assert not failures, "\n".join(failures[:20])


@test_on_devices("windows do not cross shards")
def _(device):
    parts = [np.arange(n, dtype="u2") + 100 * n for n in (10, 3, 4, 0, 9)]
    array = stloader.open([support.saved(f"w{len(part)}.npy", part) for part in parts])
    expected = [part[at : at + 4] for part in parts for at in range(0, len(part) - 3, 3)]
    same(read(array.windows(4, stride=3), device), expected)
    tap.equal(len(array.windows(4)), 2 + 1 + 2)


@test_on_devices("one layer's tokens are read without the other layers")
def _(device):
    values = support.numbered(6, 8 * 65 * 256).reshape(6, 8, 65, 256)
    array = stloader.open(support.saved("layers.npy", values))[:, 5, 1:].reshape(-1, 256)
    same(read(array, device), values[:, 5, 1:].reshape(-1, 256))
    with support.loader_on(device, array, batch_sampler=[range(len(array))], io="pread") as loader:
        list(loader)
    assert array.nbytes <= loader.stats()["bytes_read"] < 1.5 * array.nbytes, loader.stats()


@test_on_devices("a resident batch of more pieces than are planned at once")
def _(device):
    values, labels = support.numbered(6000, 3 * 300).reshape(6000, 3, 300), np.arange(6000)
    stored = stloader.open(support.saved("wide.npy", values))
    fields = stored[:, :, :2], stloader.open(labels), stored[:, :2, 299]
    expected = values[:, :, :2], labels, values[:, :2, 299]
    order = {"shuffle": "block", "rank": 1, "world_size": 2}
    with support.loader_on("cpu", fields, 100, **order) as loader:
        epochs = [np.concatenate([batch[1] for batch in loader]) for _ in range(4)]
    for with_index in False, True:
        options = {"io": "resident", "with_index": with_index, **order}
        with support.loader_on(device, fields, 3000, **options) as loader:
            # Rows may still be read in the first epochs, while memory fills.
            for ids in epochs:
                (batch,) = loader
                if with_index:
                    batch, got = batch
                    same(got, ids)
                for got, rows in zip(batch, expected, strict=True):
                    same(got, rows[ids])


@tap.test("an integer or None on the row axis")
def _():
    values = support.numbered(4, 6).reshape(4, 3, 2)
    for index in -1, (2, slice(1, None)), (1, ..., 0), None, (None, 1), (), ...:
        same(read(stloader.open(values)[index]), values[index])


tap.done()
