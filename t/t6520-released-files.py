#!/usr/bin/env python3
"""What the first release stored opens whole, and with no warning. See released/README.md."""

import contextlib
import errno
import json
import os
import pickle
import shutil
import warnings

from lib import support, tap
from lib.support import np, same, stloader
from released import common
from released.common import FOLDER

os.chdir(FOLDER)  # where the pickles look for their files
EXPECTED = np.load("expected.npz")
ROWS, LABELS = np.load("data/rows.npy"), np.load("data/labels.npy")


# PyTorch is imported here, since its own warnings at import are not this test's concern.
with contextlib.suppress(tap.Missing):
    tap.need("torch._dynamo")


def run_strictly(name, function, *args):
    """Runs one test point, with warnings turned into errors."""

    def strict():
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            function(*args)

    tap.run(name, strict)


def read_json(name):
    return json.loads((FOLDER / name).read_text())


def unpickle(name):
    return pickle.loads((FOLDER / "pickles" / f"{name}.pickle").read_bytes())


def check_state(case):
    ids = common.ids_after(case["state"], case["fields"], case["options"], len(case["ids"]))
    tap.equal(ids, case["ids"])


for name, case in read_json("states.json").items():
    run_strictly(f"state: {name}", check_state, case)


def check_array(name):
    array = unpickle(name)
    same(support.read(array), EXPECTED[name])
    same(support.read(pickle.loads(pickle.dumps(array))), EXPECTED[name])


for name in EXPECTED:
    if name.startswith("array-"):
        run_strictly(f"pickle: {name}", check_array, name)


def check_batch(name, batch, ids):
    kind = {"tuple": tuple, "list": list, "dict": dict, "named-tuple": common.Pair}.get(name)
    if kind is None:
        same(batch, ROWS[ids])
        return
    tap.equal(type(batch), kind)
    rows, labels = (batch["rows"], batch["labels"]) if kind is dict else batch
    same(rows, ROWS[ids])
    same(labels, LABELS[ids])


def check_loader(name, expected_ids):
    tensor = tap.need("torch").Tensor if name == "torch" else np.ndarray
    copy = pickle.loads(pickle.dumps(unpickle(f"loader-{name}")))
    for loader in unpickle(f"loader-{name}"), copy:
        with loader:
            passes = common.two_passes(loader)
            tap.equal(common.ids_in(passes), expected_ids)
            for batch, ids in passes[0] + passes[1]:
                assert isinstance(ids, tensor)
                check_batch(name, batch, ids.tolist())
            if name != "running-repeat":
                tap.equal(len(loader), len(expected_ids[1]))
            if name == "options":
                stats = loader.stats()
                tap.equal((stats["io"], stats["memory_budget"]), ("pread", 64 << 20))


for name, ids in read_json("loader_ids.json").items():
    run_strictly(f"pickle: loader-{name}", check_loader, name, ids)


def check_error(name, kinds, word):
    error = unpickle(f"error-{name}")
    with tap.raises(kinds, word):
        raise error
    if isinstance(error, OSError):
        tap.equal(error.errno, errno.ENOENT)


for name, kinds, word in [
    ("file", (stloader.FileError, FileNotFoundError), "absent.npy"),
    ("checkpoint", (stloader.FileError, FileNotFoundError), "No such file"),
    ("value", stloader.InvalidValueError, "tokens.raw"),
    ("axis", (stloader.InvalidValueError, stloader.OutOfRangeError), "axis 9"),
]:
    run_strictly(f"pickle: error-{name}", check_error, name, kinds, word)


def check_table(dtype):
    path, options = f"tables/{dtype}.npy", {"device": "cpu", "framework": "dlpack"}
    with stloader.Table.load(path, **options) as table:
        tap.equal(table.dtype, dtype)
        same(common.rows_of(table), EXPECTED["table"])
    with stloader.Table(EXPECTED["table"].shape, dtype, **options) as table:
        table.copy_from(path)
        same(common.rows_of(table), EXPECTED["table"])


for dtype in "float32", "bfloat16":
    run_strictly(f"table: {dtype}", check_table, dtype)


def copy_checkpoint(name, purpose):
    """Returns a copy, so that a load or a save cannot change the source tree."""
    folder = tap.path(f"{purpose}-{name}")
    folder.mkdir()
    for file in (FOLDER / "checkpoints" / name).iterdir():
        shutil.copyfile(file, folder / file.name)
    return folder


def load_folder(optimizer, name):
    optimizer.load(copy_checkpoint(name, "load"))


def load_state_dicts(optimizer, name):
    state = tap.need("torch").load(f"checkpoints/{name}.pt", weights_only=True)
    optimizer.embedding.load_state_dict(state["module"])
    optimizer.load_state_dict(state["optimizer"])


def load_after_saving_over(optimizer, name):
    folder, saver = copy_checkpoint(name, "save"), common.make_optimizer(name, seed=3)
    old_tables = list(folder.glob("*.npy"))
    saver.load(folder)
    saver.save(folder)
    tap.equal([file for file in old_tables if file.exists()], [])
    optimizer.load(folder)


def check_checkpoint(name, load):
    optimizer = common.make_optimizer(name, seed=2, lr=9.0)  # the load must replace both
    load(optimizer, name)
    table = optimizer.embedding.table
    same(common.rows_of(table), EXPECTED[f"saved-{name}"])
    common.train(optimizer, common.FURTHER_STEPS)
    # Processors and releases of PyTorch may round a step differently.
    tolerance = 2**-7 if table.dtype == "bfloat16" else 1e-5
    np.testing.assert_allclose(
        common.rows_of(table), EXPECTED[f"trained-{name}"], rtol=tolerance, atol=tolerance
    )


for name in common.OPTIMIZERS:
    for load in load_folder, load_state_dicts, load_after_saving_over:
        run_strictly(f"checkpoint: {name}, {load.__name__}", check_checkpoint, name, load)

tap.done()
