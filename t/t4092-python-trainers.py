#!/usr/bin/env python3
"""Hugging Face's Trainer, accelerate, Lightning and Fabric, on two gloo ranks and on one GPU.

lib/trainers.py does the training. Imports are slow, so each process runs all of the trainers.
"""

import functools
import importlib.util
import json
import os
import signal
import subprocess
import sys

from lib import support, tap
from lib.support import np, stloader

TRAIN_ROWS, EVAL_ROWS, BATCH, EPOCHS = 37, 21, 4, 3
TRAININGS = [
    "Trainer",
    "Trainer with accumulation",
    "Trainer with a batch_sampler",
    "accelerate",
    "accelerate with skip_first_batches",
    "Lightning",
    "Lightning with a DataLoader",
    "Lightning with a batch_sampler",
    "Lightning with a CombinedLoader",
    "Lightning with combined DataLoaders",
    "Lightning with estimated_stepping_batches",
    "Fabric",
    "Fabric with a batch_sampler",
]
WORLD_SIZES = {"cpu": 2, "cuda": 1}


def need_trainers():
    for name in "torch", "lightning", "accelerate", "transformers":
        if not importlib.util.find_spec(name):
            raise tap.Missing(name, f"{name} is not installed")


tap.need_for_all(need_trainers)


def launch(device, run):
    """Starts the ranks as torchrun does, and returns what each wrote."""
    folder, world_size = tap.path(device), WORLD_SIZES[device]
    folder.mkdir(exist_ok=True)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(support.SITE), os.environ.get("PYTHONPATH", "")]),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(support.free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "TORCHELASTIC_RUN_ID": "test",
        "GROUP_RANK": "0",
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(world_size)),
        **({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}),
    }
    logs = [folder / f"{run}-{rank}.log" for rank in range(world_size)]
    ranks = []
    for rank, log in enumerate(logs):
        with log.open("w") as output:
            ranks.append(
                subprocess.Popen(
                    [sys.executable, tap.ROOT / "t/lib/trainers.py", folder, device, run],
                    env=environment | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
                    cwd=folder,
                    stdout=output,
                    stderr=output,
                )
            )
    try:
        statuses = [rank.wait(tap.HANG_SECONDS - 20) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    expected = -signal.SIGKILL if run == "first" else 0
    assert set(statuses) == {expected}, "\n".join(log.read_text()[-3000:] for log in logs)
    return [json.loads(log.with_suffix(".json").read_text()) for log in logs]


def joined(batches):
    return [row for batch in batches for row in batch]


def expected_batches(rank, world_size):
    options = {"shuffle": True, "rank": rank, "world_size": world_size}
    loader = support.loader_on("cpu", stloader.open(np.arange(TRAIN_ROWS)), BATCH, **options)
    return [batch.tolist() for _ in range(EPOCHS) for batch in loader]


# The runs whose batches are not those of a plain shuffled Loader.
OTHER_ORDER = {
    "Trainer with a batch_sampler",
    "Lightning with a batch_sampler",
    "Lightning with a CombinedLoader",
    "Lightning with combined DataLoaders",
    "Fabric with a batch_sampler",
}


def check_training(first, resumed, name):
    world_size = len(first)
    steps = -(-TRAIN_ROWS // (BATCH * world_size))
    seen = [results[name]["seen"] for results in first]
    tap.equal([len(batches) for batches in seen], [EPOCHS * steps] * world_size)
    epochs = [joined(joined(b[e * steps :][:steps] for b in seen)) for e in range(EPOCHS)]
    tap.equal([set(epoch) for epoch in epochs], [set(range(TRAIN_ROWS))] * EPOCHS)
    tap.equal(len(set(map(tuple, epochs))), EPOCHS)
    if name not in OTHER_ORDER:
        tap.equal(seen, [expected_batches(rank, world_size) for rank in range(world_size)])
    for stop, done in {"mid-epoch": steps + 2, "epoch's end": 2 * steps}.items():
        for unbroken, results in zip(first, resumed, strict=True):
            got = results[f"{name}, {stop}"]
            tap.equal((stop, got["seen"]), (stop, unbroken[name]["seen"][done:]))
            tap.equal((stop, got["weights"]), (stop, unbroken[name]["weights"]))


def check_trainer_evaluation(ranks):
    for results in ranks:
        outcome = results["evaluate_hf"]
        tap.equal(outcome["ids"], [list(range(EVAL_ROWS))] * 2)
        tap.equal(outcome["several"], [EVAL_ROWS, TRAIN_ROWS, EVAL_ROWS])
        np.testing.assert_allclose(*outcome["losses"], rtol=1e-6)


def check_trainer_arguments(ranks):
    told, seen = ranks[0]["misuse_hf"]
    phrases = "the fields themselves", "a dict whose keys", "['y']", "pad", "data_collator"
    for text, phrase in zip(told, phrases, strict=True):
        assert phrase in text, text
    tap.equal(set(joined(seen)), {0, 1, 2})


def check_iterable_dataset(ranks):
    default, whole = zip(*(results["wrap_in_iterable_dataset"] for results in ranks), strict=True)
    told = joined(outcome["warnings"] for outcome in default)
    tap.equal(any("rank=0 and world_size=1" in text for text in told), len(ranks) > 1)
    tap.equal(joined(outcome["warnings"] for outcome in whole), [])
    seen = joined(joined(outcome["seen"] for outcome in whole))
    tap.equal(sorted(seen), list(range(4 * BATCH * len(ranks))))


def check_accelerate(ranks):
    for results in ranks:
        ours, theirs = results["evaluate_accelerate"]
        # Before 1.16, accelerate itself keeps the padding after skip_first_batches.
        tap.equal(ours[1:], theirs[1:])
        rows = list(range(EVAL_ROWS))
        tap.equal(ours[0], [rows, rows[BATCH * len(ranks) :], rows])


def check_lightning_evaluation(ranks):
    each = [[*results["evaluate_lightning"], results["evaluate_fabric"]] for results in ranks]
    for rows_of_ranks in zip(*each, strict=True):
        tap.equal(sorted(joined(rows_of_ranks)), list(range(EVAL_ROWS)))


def check_overfit(ranks):
    for rank, results in enumerate(ranks):
        starts = [(step * len(ranks) + rank) * BATCH for step in (0, 1, 0, 1)]
        batches = [list(range(start, start + BATCH)) for start in starts]
        tap.equal(results["overfit_lightning"], [batches] * 2)


def check_groups(ranks):
    for rank, results in enumerate(ranks):
        first, own = list(range(BATCH)), list(range(rank * BATCH, (rank + 1) * BATCH))
        tap.equal(results["load_in_groups"], {"alone": first, "world": own, "dp": own, "tp": first})


def check_unshared_sampler(ranks):
    for results in ranks:
        told = ["shard_sampler" in text for text in results["leave_sampler_unshared"]]
        tap.equal(told, [True] * (len(ranks) > 1))


CHECKS = {
    "Trainer evaluates each of 21 rows once, as the stock one does": check_trainer_evaluation,
    "Trainer takes a mixture, and objects to what it cannot use": check_trainer_arguments,
    "a Loader inside an IterableDataset gives each row once, or a warning": check_iterable_dataset,
    "accelerate gathers, accumulates and skips as with PyTorch's loader": check_accelerate,
    "Lightning's validate and predict, and Fabric, see each row once": check_lightning_evaluation,
    "Lightning's overfit_batches repeats the first batches": check_overfit,
    "group gives the rank and the world size": check_groups,
    "a sampler that no trainer will share out is warned of": check_unshared_sampler,
}


def test_on(device):
    runs = {}

    def record(run):
        if device == "cuda":
            support.need_gpu()
        runs[run] = launch(device, run)

    tap.run(f"the trainers run, and are killed ({device})", record, "first")
    if runs:
        for title, check in CHECKS.items():
            tap.run(f"{title} ({device})", check, runs["first"])
        tap.run(f"the trainers resume in new processes ({device})", record, "resumed")
    if "resumed" in runs:
        check = functools.partial(check_training, runs["first"], runs["resumed"])
        for name in TRAININGS:
            tap.run(f"{name}: a resumed run ends as an unbroken one ({device})", check, name)


for _device in sys.argv[1:] or WORLD_SIZES:
    test_on(_device)

tap.done()
