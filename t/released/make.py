#!/usr/bin/env python3
"""Writes this folder's files. STL_BUILD_DIR must name a build of the release: see README.md."""

import contextlib
import ctypes
import gzip
import inspect
import itertools
import json
import os
import pickle
import re
import shutil
import struct
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from lib import support, tap
from lib.support import np, stloader
from released import common
from released.common import FOLDER, ROWS

DATA = support.numbered(ROWS, 4)
LABELS = np.arange(ROWS, dtype=np.int16) * 3
IMAGES = np.arange(120, dtype=np.uint8).reshape(5, 3, 2, 4)
TOKENS = np.arange(100, 140, dtype=np.uint16)
RECORDS = np.array([(n, (n / 2, -n)) for n in range(6)], [("id", "<i2"), ("point", "<f4", 2)])
VECTORS = np.arange(12, dtype=np.float32).reshape(4, 3) / 4

ORDERS = {
    "sequential": {},
    "full": {"shuffle": True, "seed": 7},
    "block": {"shuffle": "block", "seed": 7, "block_bytes": 48, "shuffle_window": 192},
}
ENDINGS = {"pad": {}, "no pad": {"pad": False}, "drop_last": {"drop_last": True}}


def write_json(name, entries):
    """Writes a dictionary with one entry on each line."""
    lines = (f"{json.dumps(k)}: {json.dumps(v, separators=(',', ':'))}" for k, v in entries.items())
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_pickle(name, value, protocol=4):
    (FOLDER / "pickles" / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol))


def write_data():
    np.save("rows.npy", DATA)
    np.save("labels.npy", LABELS)
    np.save("part-2.npy", DATA[:20])
    np.save("part-10.npy", DATA[20:].astype(">i4"))
    np.save("images.npy", IMAGES)
    np.save("records.npy", RECORDS)
    np.save("column-major.npy", np.asfortranarray(VECTORS))
    np.savez("stored.npz", images=IMAGES, tokens=TOKENS)
    np.savez_compressed("deflated.npz", images=IMAGES, tokens=TOKENS)
    header = json.dumps({"v": {"dtype": "F32", "shape": [4, 3], "data_offsets": [0, 48]}}).encode()
    idx = struct.pack(">5I", 0x804, *IMAGES.shape) + IMAGES.tobytes()
    for name, content in {
        "tokens.raw": TOKENS.tobytes(),
        "records.raw": RECORDS.tobytes(),
        "llmc.bin": struct.pack("<3I1012x", 20240520, 1, len(TOKENS)) + TOKENS.tobytes(),
        "images.idx.gz": gzip.compress(idx, mtime=0),
        "vectors.safetensors": struct.pack("<Q", len(header)) + header + VECTORS.tobytes(),
        "vectors.fvecs": b"".join(struct.pack("<I", 3) + row.tobytes() for row in VECTORS),
        "vectors.fbin": struct.pack("<2I", 4, 3) + VECTORS.tobytes(),
    }.items():
        Path(name).write_bytes(content)


def sources():
    """By name: an Array, and its rows according to NumPy."""
    load = stloader.open
    return {
        "npy": (load("rows.npy"), DATA),
        "glob": (load("part-*.npy"), DATA),
        "list": (load(["part-10.npy", "part-2.npy"], rows=[3, 2]), DATA[[20, 21, 22, 0, 1]]),
        "column-major": (load("column-major.npy"), VECTORS),
        "npz": (load("stored.npz", key="tokens"), TOKENS),
        "npz-deflated": (load("deflated.npz", key="images"), IMAGES),
        "safetensors": (load("vectors.safetensors", key="v"), VECTORS),
        "llmc": (load("llmc.bin"), TOKENS),
        "idx-gzip": (load("images.idx.gz"), IMAGES),
        "fvecs": (load("vectors.fvecs"), VECTORS),
        "fbin": (load("vectors.fbin", format="fbin"), VECTORS),
        "raw": (
            load("tokens.raw", dtype="uint16", row_shape=(2, 3), offset=8, rows=5, format="raw"),
            TOKENS[4:34].reshape(5, 2, 3),
        ),
        "raw-big-endian": (load("tokens.raw", dtype=">u2"), TOKENS.byteswap()),
        "raw-records": (load("records.raw", dtype=RECORDS.dtype)["id"], RECORDS["id"]),
        "memory": (load(IMAGES), IMAGES),
        "memory-strided": (load(DATA[::-2, 1:], rows=9), DATA[::-2, 1:][:9]),
        "memory-records": (load(RECORDS)["point"], RECORDS["point"]),
    }


def views():
    """By name: an Array, and its rows according to NumPy."""
    rows, images = stloader.open("rows.npy"), stloader.open("images.npy")
    tokens = stloader.open("llmc.bin")
    windows = np.lib.stride_tricks.sliding_window_view(TOKENS, 6)
    mean, std = np.float32([1, 2, 3]), np.float32([2, 4, 8])  # so that no result is rounded
    return {
        "slice": (rows[3:40:5, ::-2], DATA[3:40:5, ::-2]),
        "select": (images[..., -1], IMAGES[..., -1]),
        "one-row": (images[2], IMAGES[2]),
        "new-axis": (rows[:4, None], DATA[:4, None]),
        "empty": (rows[:0], DATA[:0]),
        "member": (stloader.open("records.npy")["point"], RECORDS["point"]),
        "reshape": (images.reshape(-1, 8), IMAGES.reshape(-1, 8)),
        "windows": (tokens.windows(6, 4), windows[::4]),
        "astype": (rows.astype("float16"), DATA.astype(np.float16)),
        "view": (rows.view("uint16"), DATA.view(np.uint16)),
        "normalize": (images.normalize(8, 4), (IMAGES.astype(np.float32) - 8) / 4),
        "normalize-channels": (
            images.normalize(mean, std, scale=0.5, axis=1, dtype="float16"),
            ((IMAGES * 0.5 - mean[:, None, None]) / std[:, None, None]).astype(np.float16),
        ),
        "chain": (
            tokens.windows(6)[1:, :-1].astype("bfloat16").astype("float32"),
            windows[::6][1:, :-1].astype(np.float32),
        ),
    }


def write_arrays():
    arrays = sources() | views()
    for protocol in 2, 5:
        arrays[f"protocol-{protocol}"] = arrays["normalize-channels"]
    for name, (array, _) in arrays.items():
        write_pickle(f"array-{name}", array, int(name[-1]) if "protocol" in name else 4)
    return {f"array-{name}": rows for name, (_, rows) in arrays.items()}


def take(loader, count):
    """Hands out `count` batches, and returns the iterator, which is still open."""
    iterator = iter(loader)
    for _ in range(count):
        next(iterator)
    return iterator


def write_loaders():
    rows, labels = stloader.open("rows.npy"), stloader.open("labels.npy")

    def make(fields=rows, batch_size=8, **options):
        options = {"device": "cpu", "framework": "numpy", "with_index": True} | options
        return stloader.Loader(fields, batch_size, **options)

    full, sampler = ORDERS["full"], [[5, 1, 5], [52], [0, 30]]
    loaders = {
        "fresh": make(**full),
        "tuple": make((rows, labels)),
        "list": make([rows, labels], **full),
        "dict": make({"rows": rows, "labels": labels}, **full),
        "named-tuple": make(common.Pair(rows, labels), **full),
        "torch": make(framework="torch", device=None, **full),
        "options": make(drop_last=True, prefetch=3, memory="64MiB", io="pread", **full),
        "rank": make(rank=2, world_size=3, pad=False, **ORDERS["block"]),
        "moved-set-epoch": make(**full),
        "moved-load-state": make(**full),
        "sampler": make(batch_size=None, batch_sampler=sampler),
        "running-sampler": make(batch_size=None, batch_sampler=sampler),
        "running-repeat": make(repeat=True, **full),
        "running-next-epoch": make(**full),
        **{f"running-{order}": make(**options) for order, options in ORDERS.items()},
        "finished": make(**full),
        "closed": make(**full),
    }
    running = [take(loader, 2) for name, loader in loaders.items() if name.startswith("running")]
    loaders["moved-set-epoch"].set_epoch(3)
    loaders["moved-load-state"].load_state_dict(loaders["running-full"].state_dict())
    loaders["running-next-epoch"].set_epoch(5)
    list(loaders["finished"])
    take(loaders["closed"], 3)
    loaders["closed"].close()

    ids = {}
    for name, loader in loaders.items():
        write_pickle(f"loader-{name}", loader)
        with pickle.loads(pickle.dumps(loader)) as copy:
            ids[name] = common.ids_in(common.two_passes(copy))
    del running
    write_json("loader_ids.json", ids)


def write_errors():
    for name, call in {
        "file": lambda: stloader.open("absent.npy"),
        "checkpoint": lambda: common.make_optimizer("sgd", 0).load("absent"),
        "value": lambda: stloader.open("tokens.raw"),
        "axis": lambda: stloader.open(IMAGES).normalize(0, 1, axis=9),
    }.items():
        try:
            call()
        except stloader.Error as error:
            write_pickle(f"error-{name}", error)


def state_after(fields, options, runs):
    """Each run is a world size and a number of batches, and resumes the run before it.

    "all" stops just after the epoch's last batch, and "loop" lets the `for` loop end too.
    """
    state = None
    for world_size, batches in runs:
        with common.make_loader(fields, options, 0, world_size) as loader:
            if state:
                loader.load_state_dict(state)
            if batches == "loop":
                list(loader)
            elif batches:
                take(loader, len(loader) if batches == "all" else batches)
            state = loader.state_dict()
    return state


def state_cases():
    """Yields a name, the fields, the options, the runs before the state, and the new world size."""
    for (order, shuffle), (ending, end) in itertools.product(ORDERS.items(), ENDINGS.items()):
        for name, runs, world_size in [
            ("at the start", [(1, 0)], 1),
            ("in mid-epoch", [(2, 2)], 2),
            ("after the last batch", [(2, "all")], 2),
            ("after the loop", [(2, "loop")], 2),
            ("in the second epoch, from 2 ranks to 3", [(2, "loop"), (2, 2)], 3),
            ("from 3 ranks to 1", [(3, 2)], 1),
            ("from 2 ranks to 3, and saved again", [(2, 1), (3, 1)], 3),
            ("from 2 ranks to 3 to 2", [(2, 1), (3, 1)], 2),
        ]:
            options = {"batch_size": 4} | shuffle | end
            yield f"{order}, {ending}, {name}", "rows", options, runs, world_size
    for order, shuffle in ORDERS.items():
        options = {"batch_size": 4} | shuffle
        yield f"{order}, repeat", "rows", options | {"repeat": True}, [(2, 9)], 2
        yield f"{order}, largest seed", "rows", options | {"seed": 2**64 - 1}, [(1, 3)], 1
        defaults = {"batch_size": 2, "shuffle": shuffle.get("shuffle", False)}
        yield f"{order}, a million rows, default sizes", "large", defaults, [(2, 5)], 2
    for fields in "two fields", "shards", "columns", "converted":
        yield f"block, {fields}", fields, {"batch_size": 4} | ORDERS["block"], [(2, 2)], 2


def write_states():
    cases = {}
    for name, fields, options, runs, world_size in state_cases():
        state = state_after(fields, options, runs)
        ids = common.ids_after(state, fields, options, world_size)
        cases[name] = {"fields": fields, "options": options, "state": state, "ids": ids}
    write_json("states.json", cases)


def write_tables():
    rows = (np.arange(42, dtype=np.float32).reshape(7, 2, 3) - 20) / 8  # exact in bfloat16
    for dtype in "float32", "bfloat16":
        with stloader.Table.from_array(rows, dtype, device="cpu") as table:
            table.save(FOLDER / "tables" / f"{dtype}.npy")
    return {"table": rows}


def write_checkpoints():
    """The expected weights are those of a run that was never interrupted."""
    expected = {}
    for name in common.OPTIMIZERS:
        optimizer = common.make_optimizer(name, seed=1)
        common.train(optimizer, range(common.FURTHER_STEPS.start))
        optimizer.save(FOLDER / "checkpoints" / name)
        state = {"module": optimizer.embedding.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state, FOLDER / "checkpoints" / f"{name}.pt")
        expected[f"saved-{name}"] = common.rows_of(optimizer.embedding.table)
        common.train(optimizer, common.FURTHER_STEPS)
        expected[f"trained-{name}"] = common.rows_of(optimizer.embedding.table)
    return expected


def describe_class(name, kind):
    """Yields each public member's name, with its parameters or as an attribute."""
    example = common.example_of(name)
    inherited = dir(torch.nn.Module()) + dir(torch.optim.SGD([torch.zeros(1)]))
    attributes = [n for n in getattr(example, "__dict__", ()) if n not in inherited]
    attributes += list(getattr(example, "_parameters", ()))
    hooks = "__init__", "__reduce__", "__getstate__"
    for member in sorted({*vars(kind), *attributes} - {*hooks}):
        value = getattr(example, member, None)
        if inspect.ismethod(value) and re.fullmatch("[a-z].*|__.*__", member):
            on_class = {"on_class": True} if value.__self__ is kind else {}
            yield member, {"parameters": common.parameters_of(value), **on_class}
        elif not member.startswith("_"):
            yield member, {"attribute": True}


def describe_module(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        entry = {}
        if inspect.isclass(value):
            entry["bases"] = [base.__name__ for base in value.__mro__[1:-1]]
        if "Exception" not in entry.get("bases", ()):
            if name not in ("Array", "DLPackTensor"):  # which users do not construct
                entry["parameters"] = common.parameters_of(value)
            if inspect.isclass(value):
                entry["members"] = dict(describe_class(name, value))
        yield path, entry


# Values that a flag takes, by the flag or by the word that stands for its value in --help.
FLAG_VALUES = {
    "N": ["3"],
    "SIZE": ["4096", "512KiB", "1.5GB"],
    "--dtype": ["uint8", "bfloat16"],
    "--row-shape": ["784", "3,224,224", "3x4"],
    "--key": ["images"],
    "--format": ["raw", "npy"],
    "--dir": ["."],
    "--shuffle": ["none", "full", "block"],
    "--io": ["auto", "direct", "buffered", "pread", "resident"],
    "--device": ["auto", "cpu", "cuda", "cuda:1"],
    "--step-ms": ["auto", "0", "2.5"],
    "--seconds": ["0.5"],
    "--trace": ["trace.json"],
}


def describe_flags(tool):
    text = support.run([tap.BUILD / tool, "--help"]).stdout
    return {
        flag: FLAG_VALUES.get(flag) or FLAG_VALUES[word] if word else []
        for flag, word in re.findall(r"^  (--[a-z-]+)(?: ([A-Z]+))?", text, re.MULTILINE)
    }


def write_interface():
    interface = {
        "python": dict([*describe_module(stloader), *describe_module(stloader.torch)]),
        "dictionaries": common.dictionary_types(),
        "flags": {tool: describe_flags(tool) for tool in ("stloader-bench", "stloader-info")},
    }
    text = json.dumps(interface, indent=1)
    innermost = r"\[[^][{}]*\]|\{[^][{}]{,40}\}"  # each goes on one line
    text = re.sub(innermost, lambda match: " ".join(match[0].split()), text)
    (FOLDER / "interface.json").write_text(text + "\n")


def main():
    if hasattr(ctypes.CDLL(str(tap.BUILD / ".libs" / "libstloader.so")), "stl_loader_warning"):
        sys.exit(f"{tap.BUILD} is newer than the release: see README.md")
    for name in "data", "pickles", "tables", "checkpoints":
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(FOLDER / name)
        (FOLDER / name).mkdir()
    os.chdir(FOLDER / "data")
    # Pickles get this path in place of the current folder's, so that they open in any checkout.
    stloader._open._folder = lambda: b"/proc/self/cwd/data"
    write_data()
    expected = write_arrays() | write_tables() | write_checkpoints()
    np.savez_compressed(FOLDER / "expected.npz", **expected)
    write_loaders()
    write_errors()
    write_states()
    write_interface()


main()
