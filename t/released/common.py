"""What make.py does with the first release, and the tests repeat with this build."""

import inspect
import itertools
from typing import Any, NamedTuple

from lib import tap
from lib.support import np, stloader

FOLDER = tap.ROOT / "t" / "released"
ROWS = 53
MOST_BATCHES = 20  # recorded in each pass, which ends those that repeat or are large

# By checkpoint: the table's dtype, the optimizer's class, and its arguments.
OPTIMIZERS = {
    "sgd": ("float32", "SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}),
    "adagrad": ("float32", "Adagrad", {"lr": 0.1, "lr_decay": 0.1}),
    "adam": ("float32", "Adam", {"lr": 0.05, "amsgrad": True}),
    "adam-fused": ("float32", "Adam", {"lr": 0.05, "fused": True}),
    "adamw-bfloat16": ("bfloat16", "AdamW", {"lr": 0.25, "weight_decay": 0.1}),
    "sparse-adam": ("float32", "SparseAdam", {"lr": 0.05}),
    "nadam": ("float32", "NAdam", {"lr": 0.05}),
}
EMBEDDING_SHAPE = 12, 4
FURTHER_STEPS = range(3, 6)


class Pair(NamedTuple):
    """Fields of a pickled loader. The pickle names this module and class."""

    rows: Any
    labels: Any


def open_fields(name):
    """The fields of a loader state. The block shuffle's order depends on the widths of rows."""
    if name == "large":
        with tap.path("large").open("wb") as file:
            file.truncate(64 << 20)
        return stloader.open(tap.path("large"), dtype="uint8", row_shape=64, format="raw")
    rows, labels = (stloader.open(FOLDER / "data" / n) for n in ("rows.npy", "labels.npy"))
    return {
        "rows": rows,
        "two fields": (labels, rows),
        "shards": stloader.open([FOLDER / "data" / f"part-{n}.npy" for n in (2, 10)]),
        "columns": rows[:, :2],
        "converted": rows.astype("float64"),
    }[name]


def make_loader(fields, options, rank, world_size):
    place = {"rank": rank, "world_size": world_size, "device": "cpu", "framework": "numpy"}
    return stloader.Loader(open_fields(fields), with_index=True, **place, **options)


def two_passes(loader):
    """The batches of the next two `for` loops."""
    return [list(itertools.islice(loader, MOST_BATCHES)) for _ in range(2)]


def ids_in(passes):
    return [[ids.tolist() for _, ids in batches] for batches in passes]


def ids_after(state, fields, options, world_size):
    """The ids that follow a state, by rank, pass and batch."""
    ids = []
    for rank in range(world_size):
        with make_loader(fields, options, rank, world_size) as loader:
            loader.load_state_dict(state)
            ids.append(ids_in(two_passes(loader)))
    return ids


def make_optimizer(name, seed, **overrides):
    torch = tap.need("torch")
    dtype, kind, arguments = OPTIMIZERS[name]
    embedding = stloader.torch.HostEmbedding(*EMBEDDING_SHAPE, dtype=dtype, seed=seed, device="cpu")
    return stloader.torch.HostOptimizer(
        embedding, getattr(torch.optim, kind), **arguments | overrides
    )


def train(optimizer, steps):
    """Each step repeats an id and leaves most rows out."""
    torch = tap.need("torch")
    for step in steps:
        ids = torch.tensor([step, step + 1, step, 2 * step % 7, 10])
        rows = optimizer.embedding(ids).float()
        optimizer.zero_grad()
        (rows - torch.arange(rows.numel()).view(rows.shape) / 4).square().sum().backward()
        optimizer.step()


def rows_of(table):
    return table.copy_to(np.empty(table.shape, np.float32))


def parameters_of(function):
    """Each parameter as its name, its kind, and the text of its default or None."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def example_of(name):
    """An object of a public class, for the attributes that only objects have."""
    if name in ("HostEmbedding", "HostOptimizer"):
        optimizer = make_optimizer("sgd", 0)
        return optimizer if name == "HostOptimizer" else optimizer.embedding
    array = stloader.open(np.zeros((4, 2)))
    loader = stloader.Loader(array, 2, device="cpu", framework="dlpack")
    return {
        "Array": array,
        "Loader": loader,
        "DLPackTensor": next(iter(loader)),
        "Table": stloader.Table((4, 2), device="cpu", framework="numpy"),
    }[name]


def dictionary_types():
    """The type of each value in the dictionaries that a loader returns."""
    with make_loader("rows", {"batch_size": 4, "shuffle": "block"}, 0, 1) as loader:
        next(iter(loader))
        results = {"stats": loader.stats(), "state_dict": loader.state_dict()}
    return {
        method: {key: type(value).__name__ for key, value in result.items()}
        for method, result in results.items()
    }
