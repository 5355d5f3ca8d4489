#!/usr/bin/env python3
"""Looking at a batch: peek() moves nothing, and next(iter(loader)) warns where it does harm."""

import itertools
import pickle
import random

from lib import support, tap
from lib.samplers import Resumable, Seeded, lists
from lib.support import loader_on, np, refused, stloader, test_on_devices, warned

ids = stloader.open(support.saved("ids.npy", np.arange(40)))


def make(**options):
    return loader_on("cpu", ids, 5, **{"shuffle": True} | options)


def state_after(batches, **options):
    loader = make(**options)
    lists(loader, batches)
    return loader.state_dict()


@tap.test("a rank that looks with next(iter(loader)) is told of peek(), once")
def _():
    reference, loader = make(rank=0, world_size=2), make(rank=0, world_size=2)
    epochs = [lists(reference) for _ in range(4)]
    with warned("peek()"):
        for epoch in 1, 3:
            next(iter(loader))
            tap.equal(lists(loader), epochs[epoch])
    with warned("peek()"):
        drawing = make(shuffle=False, weights=np.ones(40), rank=0, world_size=2)
        next(iter(drawing))
        iter(drawing)


@tap.test("so is anyone who looks after load_state_dict")
def _():
    for names_epoch in False, True:
        loader = make()
        loader.load_state_dict(state_after(3))
        with warned("peek()"):
            next(iter(loader))
            if names_epoch:
                loader.set_epoch(0)
            iter(loader)


@tap.test("a look that does no harm, and an epoch that is cut short on purpose, are not warned of")
def _():
    ranks = {"rank": 1, "world_size": 2}
    with warned():
        for loader in make(), make(shuffle=False, **ranks), make(rank=0, world_size=8):
            next(iter(loader))
            lists(loader)
        loader = make(**ranks)
        for epoch in range(3):
            loader.set_epoch(epoch)
            lists(loader, 1)
        loader = make(**ranks)
        for _ in range(3):
            lists(loader, 2)
        loader = make()
        loader.load_state_dict(state_after(7))
        tap.equal((len(lists(loader)), len(lists(loader))), (1, 8))


ORDERS = {
    "no shuffle": lambda: {"batch_size": 7},
    "a shuffle": lambda: {"batch_size": 7, "shuffle": True, "rank": 1, "world_size": 2},
    "blocks": lambda: {"batch_size": 7, "shuffle": "block", "block_bytes": 16, "repeat": True},
    "weights": lambda: {"batch_size": 7, "weights": np.arange(40), "num_samples": 30},
    "a seeded sampler": lambda: {"batch_size": 7, "sampler": Seeded(40)},
    "a resumable sampler": lambda: {"batch_size": 7, "sampler": Resumable(40)},
    "a list": lambda: {"batch_sampler": [[1, 2], [3], [4], [5]]},
}


def check_peeks(options):
    """Two loaders get the same random calls, and one also peeks."""
    rng = random.Random(0)
    peeking, plain = (loader_on("cpu", ids, **options()) for _ in range(2))
    states = []
    for _ in range(40):
        epoch, count = rng.randrange(9), rng.choice([2, 3, 6, 9])
        action = rng.choice(["none", "none", "set_epoch", "load"])
        state = rng.choice(states) if states else None
        for loader in peeking, plain:
            if action == "set_epoch":
                loader.set_epoch(100 + epoch)
                loader.set_epoch(epoch)
            elif action == "load" and state:
                loader.load_state_dict(state)
        seen = peeking.peek().tolist()
        tap.equal((peeking.peek().tolist(), peeking.state_dict()), (seen, plain.state_dict()))
        expected, batches = lists(plain, count), iter(peeking)
        got = lists(batches, 1)
        peeking.peek()
        tap.equal((got + lists(batches, count - 1), seen), (expected, expected[0]))
        del batches
        states.append(plain.state_dict())
    tap.equal(peeking.stats()["batches"], plain.stats()["batches"])


for _name, _options in ORDERS.items():
    tap.run(f"peek() gives the next iter's first batch, with {_name}", check_peeks, _options)


@tap.test("peek() loses nothing of a sampler that can be read only once")
def _():
    loader = loader_on("cpu", ids, batch_sampler=([n] for n in range(9)))
    tap.equal((loader.peek().tolist(), loader.peek().tolist()), ([0], [0]))
    batches = iter(loader)
    first = lists(batches, 1)
    with refused(RuntimeError, "peek"):
        loader.peek()
    tap.equal(first + lists(batches), [[n] for n in range(9)])
    with refused(ValueError, "empty"):
        loader.peek()


@test_on_devices("peek() gives a whole batch, and settles nothing")
def _(device):
    options = {"with_index": True, "transform": lambda batch: batch["x"] * 2}
    loader = loader_on(device, {"x": ids[10:]}, 3, **options)
    batch, index = loader.peek()
    tap.equal((batch.tolist(), index.tolist(), loader.device), ([20, 22, 24], [0, 1, 2], None))


@tap.test("a warning comes once, though the C loader is remade and the loader is copied")
def _():
    with warned("shuffle_window"):
        loader = make(shuffle="block", shuffle_window=16)
        for each in itertools.repeat(loader, 2):
            each.peek()
            lists(each)
            lists(pickle.loads(pickle.dumps(each)))


tap.done()
