"""From a seed: ragged files, a chain of views, and a loader's options. All are held against NumPy.

The expected ids come from a loader of the same options over plain row numbers. The block shuffle's
order depends on the rows' sizes, so there only the ids of whole epochs are known.
"""

import itertools
import json
import os
import pickle
import random
import warnings

from lib import ragged, support, tap
from lib.support import np, stloader

FIRST_SEED = int(os.environ.get("STL_TEST_SEED", "0"))
CHAINS = int(os.environ.get("STL_TEST_CHAINS", "300"))


class Case:
    """A ragged Array with the rows that it should have, and the steps that made it."""

    def __init__(self, array, rows, like, steps):
        self.array, self.rows, self.like, self.steps = array, rows, like, steps

    def then(self, step, array, rows, like=None):
        return Case(array, rows, self.like if like is None else like, [*self.steps, step])

    def mapped(self, step, array, function):
        """After a view that does the same to each row."""
        return self.then(step, array, [function(row) for row in self.rows], function(self.like))


def open_values(draw, values, name):
    """The values in memory, or in some files, whose ends may fall inside a row."""
    if draw.random() < 0.2:
        return stloader.open(values)
    cuts = sorted(draw.randint(0, len(values)) for _ in range(draw.choice([0, 0, 1, 4])))
    stored = values.astype(values.dtype.newbyteorder(draw.choice("<<>")))
    parts = enumerate(np.split(stored, cuts))
    return stloader.open([support.saved(f"{name}-{number}.npy", part) for number, part in parts])


def draw_source(draw, name, dtype, item):
    count, longest = draw.choice([(1, 9), (30, 3), (200, 40), (1500, 6), (40, 3000), (900, 700)])
    values, offsets, rows = ragged.some_rows(count, longest, draw.getrandbits(32), dtype, item)
    first = draw.choice([0, 0, count // 3])
    array = stloader.ragged(open_values(draw, values, name), offsets[first:])
    return Case(array, rows[first:], values[:0], [f"{count} rows to {longest} of {dtype}{item}"])


def draw_choice(draw, count):
    """An index that chooses rows, and the ids that it stands for."""
    ids = np.arange(count)
    index = draw.choice(
        [
            slice(draw.randint(0, count // 2), None, draw.choice([1, 1, 3])),
            slice(draw.randint(count // 2, count)),
            np.array([draw.randrange(-count, count) for _ in range(count // 2 * 3)], np.int64),
            np.array([draw.random() < 0.7 for _ in ids], bool),
        ]
    )
    return index, ids[index]


def add_view(draw, case, name):
    array, rows, like = case.array, case.rows, case.like
    kind = draw.choice(["rows", "rows", "split", "cut", "cut", "astype", "join", "item"])
    if kind == "rows":
        index, ids = draw_choice(draw, len(rows))
        return case.then(f"[{index!r:.40}]", array[index], [rows[i] for i in ids])
    if kind == "split":
        fields = array, stloader.open(np.arange(len(rows)))
        part, ids = stloader.random_split(fields, [len(rows) - len(rows) // 4, len(rows) // 4])[0]
        return case.then("random_split", part, [rows[i] for i in ids.read()])
    if kind == "cut":
        cut = slice(draw.choice([None, 1, 2, -5, -300]), draw.choice([None, -1, 4, 500]))
        return case.mapped(f"[:, {cut}]", array[:, cut], lambda row: row[cut])
    if kind == "astype":
        dtype = "float64" if like.dtype.kind == "f" else draw.choice(["int64", "int16", "float32"])
        return case.mapped(dtype, array.astype(dtype), lambda row: row.astype(dtype))
    if kind == "item" and like.ndim > 1:
        key = draw.choice([-1, slice(None, None, -1), slice(None, None, 2)])
        return case.mapped(f"[:, :, {key}]", array[:, :, key], lambda row: row[:, key])
    other = draw.choice([case, draw_source(draw, name, like.dtype.name, like.shape[1:])])
    both = stloader.concatenate([array, other.array])
    return case.then(f"joined with {other.steps}", both, rows + other.rows)


def dense_fields(draw, dense, groups, like, options, steps):
    """Some of a dense array and its companions, each with the function that gives its batch."""
    picked = np.arange(len(groups))
    if draw.random() < 0.3:
        index, picked = draw_choice(draw, len(groups))
        dense = dense[index]
        steps.append(f"[{index!r:.40}]")
    groups, fields = [groups[i] for i in picked], []
    for kind in draw.sample(["data", "data", "mask", "positions", "segments"], draw.randint(1, 3)):
        if kind == "data":
            array, rows, blank = dense, [np.concatenate(group) for group in groups], like
            form = options
        else:
            array, rows = getattr(dense, kind)(), ragged.companion_rows(kind, groups)
            blank, form = np.zeros(0, np.int64), options | {"value": 0}
        cut = draw.choice([slice(None), slice(1, None), slice(-1), slice(2, 9)])
        cut = cut if options.get("length") else slice(None)
        dtype = draw.choice([blank.dtype, blank.dtype, np.dtype("float64")])
        steps.append(f"{kind}[:, {cut}] as {dtype}")

        def batch(ids, rows=rows, blank=blank, form=form, cut=cut, dtype=dtype):
            return ragged.padded([rows[i] for i in ids], blank, **form)[:, cut].astype(dtype)

        fields.append((array[:, cut].astype(dtype), batch))
    return fields


def draw_fields(draw, case):
    """A list of fields, each with the function that gives its batch from ids."""
    array, rows, like, steps = case.array, case.rows, case.like, case.steps
    kind = draw.choice(["ragged", "ragged", "pad", "pad", "pad", "pack", "pack", "flatten"])
    options = {"value": draw.choice([0, 7]), "length": draw.choice([1, 16, 100, 1024])}
    if kind == "pad" and draw.random() < 0.6:
        options |= {"length": None, "multiple": draw.choice([1, 1, 8])}
    if kind == "pad":
        options["side"] = draw.choice(["right", "left"])
    elif sum(map(len, rows)) > 5000:
        options["length"] = max(options["length"], 100)
    steps.append(f"{kind} {options}")
    if kind == "ragged":
        return [
            (array, lambda ids: ragged.joined([rows[i] for i in ids], like)),
            (array[:, 1:], lambda ids: ragged.joined([rows[i][1:] for i in ids], like)),
            (array.pad(5), lambda ids: ragged.padded([rows[i] for i in ids], like, 5)),
        ][: draw.randint(1, 3)]
    if kind == "flatten":
        whole = np.concatenate([like, *rows])[:5000]
        return [(array.flatten()[:5000], lambda ids: whole[ids])]
    if kind == "pad":
        return dense_fields(draw, array.pad(**options), [[r] for r in rows], like, options, steps)
    groups = ragged.packed_groups(rows, options["length"])
    return dense_fields(draw, array.pack(**options), groups, like, options, steps)


def draw_order(draw, count):
    kind = draw.choice(["plain", "shuffle", "shuffle", "block", "block", "weights", "sampler"])
    order = {
        "batch_size": max(count // 40, draw.choice([1, 3, 16, 600])),
        "seed": draw.randrange(9),
    }
    order |= {"world_size": draw.choice([1, 1, 2, 3]), "pad": draw.random() < 0.5}
    if kind == "sampler":
        sizes = [draw.choice([0, 1, 5, 90]) if count else 0 for _ in range(8)]
        lists = [[draw.randrange(count) for _ in range(size)] for size in sizes]
        return order | {"batch_size": None, "batch_sampler": lists, "shard_sampler": True}
    if kind == "weights" and count:
        return order | {"weights": [draw.random() for _ in range(count)]}
    if kind == "block":
        sizes = {"block_bytes": draw.choice([4096, 65536]), "shuffle_window": "256KiB"}
        return order | sizes | {"shuffle": "block", "pad": False}
    return order | {"shuffle": kind == "shuffle"}


def draw_path(draw, on_gpu):
    """Options that must change no batch."""
    path = {
        "io": draw.choice(["auto", "auto", "pread", "resident"]),
        "prefetch": draw.randint(1, 3),
    }
    if path["io"] != "resident":
        path["memory"] = draw.choice([None, "1MiB", "4MiB", "64MiB"])
    if on_gpu:
        path["gpu_memory"] = draw.choice([None, 0, "256KiB", "64MiB"])
    return path


def open_loader(arrays, options):
    """A budget that is too small for the batches is raised until it is accepted."""
    if "batch_sampler" in options and options.get("memory"):
        options["memory"] = "64MiB"  # its batches are checked only when they come
    try:
        return stloader.Loader(arrays, with_index=True, **options)
    except stloader.InvalidValueError as error:
        if not options.get("memory") or "memory" not in str(error):
            raise
        options["memory"] = {"1MiB": "4MiB", "4MiB": "64MiB"}.get(options["memory"])
        return open_loader(arrays, options)


def run_rank(draw, fields, options, fetch):
    """Checks two epochs, with a resume somewhere in the first. Returns the ids of their batches."""
    arrays, epochs = [array for array, _ in fields], [[], []]

    def check(batches, seen):
        for batch, ids in batches:
            seen.append(fetch(ids).tolist())
            for got, (_, expected) in zip(batch, fields, strict=True):
                ragged.same_batch(got, expected(seen[-1]), fetch)

    with open_loader(arrays, options) as loader:
        check(itertools.islice(loader, draw.randint(0, max(len(loader) - 1, 0))), epochs[0])
        state = json.loads(json.dumps(loader.state_dict()))
    options = options | {"memory": None} | draw_path(draw, options["device"] != "cpu")
    with open_loader(pickle.loads(pickle.dumps(arrays)), options) as loader:
        loader.load_state_dict(state)
        check(loader, epochs[0])
        loader.set_epoch(1)
        check(loader, epochs[1])
    return epochs


def check_chain(seed, where, fetch, steps):
    draw = random.Random(seed)
    dtype = draw.choice(["uint8", "uint16", "int32", "int64", "float32"])
    case = draw_source(draw, "values", dtype, draw.choice([(), (), (), (3,), (2, 2)]))
    for number in range(draw.randint(0, 4)):
        steps[:] = case.steps
        case = add_view(draw, case, f"other-{number}")
    steps[:] = case.steps
    case.steps = steps
    ragged.same_rows(case.array[:50], case.rows[:50])
    fields = draw_fields(draw, case)
    count = len(fields[0][0])
    order, path = draw_order(draw, count), draw_path(draw, where["device"] != "cpu")
    steps.append(repr(path | {name: repr(value)[:30] for name, value in order.items()}))
    ranks = [order | {"rank": rank} for rank in range(order["world_size"])]
    seen = [run_rank(draw, fields, where | path | options, fetch) for options in ranks]
    if order.get("shuffle") == "block":
        for epoch in zip(*seen, strict=True):
            tap.equal(sorted(i for rank in epoch for ids in rank for i in ids), list(range(count)))
        return
    for options, epochs in zip(ranks, seen, strict=True):
        with support.loader_on("cpu", stloader.open(np.arange(count)), **options) as numbers:
            tap.equal(epochs, [[ids.tolist() for ids in numbers] for _ in range(2)])


def check_chains(count, fetch=support.to_host, **where):
    """`where` is the loaders' device and framework. `fetch` makes a NumPy array of a tensor."""
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        steps = []
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                check_chain(seed, where, fetch, steps)
        except Exception as error:
            raise AssertionError(f"STL_TEST_SEED={seed}: {steps}") from error
