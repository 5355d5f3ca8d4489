#!/usr/bin/env python3
"""The library's warnings about orders and states reach Python, once. t2310 has all the cases."""

import shutil

from lib import tap
from lib.samplers import lists
from lib.support import loader_on, np, saved, stloader, warned


def shuffled(source, **options):
    return loader_on("cpu", stloader.open(source), 8, shuffle=True, **options)


@tap.test("a state that is loaded on swapped shards is warned of, and one on moved shards is not")
def _():
    a, b = saved("a.npy", np.arange(30)), saved("b.npy", np.arange(30, 80))
    original = shuffled([a, b])
    batches = iter(original)
    lists(batches, 5)
    state = original.state_dict()
    swapped = shuffled([b, a])
    with warned("in another order"):
        swapped.load_state_dict(state)
        swapped.load_state_dict(state)
        lists(swapped)

    tap.path("moved").mkdir()
    with warned():
        moved = shuffled([shutil.copy(path, tap.path("moved")) for path in (a, b)])
        moved.load_state_dict(state)
        tap.equal(lists(moved), lists(batches))
        del state["shards"]  # as the warning advises
        shuffled([b, a]).load_state_dict(state)


@tap.test("a state from an epoch's end gives the next epoch of a dataset that has grown")
def _():
    original, reference, grown = (shuffled(np.arange(rows), seed=3) for rows in (80, 100, 100))
    lists(original)
    reference.set_epoch(1)
    with warned("set_epoch(1)"):
        grown.load_state_dict(original.state_dict())
        tap.equal([lists(grown), lists(grown)], [lists(reference), lists(reference)])


@tap.test("epochs that drop_last leaves empty are warned of, with the numbers")
def _():
    with warned("drops all 5 rows, since a batch needs 8"):
        loader = shuffled(np.arange(5), drop_last=True)
        tap.equal([lists(loader), lists(loader)], [[], []])
    with warned():
        tap.equal(len(lists(shuffled(np.arange(8), drop_last=True))), 1)


@tap.test("overlapping windows under the block shuffle are warned of")
def _():
    path = tap.path("tokens.bin")
    with path.open("wb") as file:
        file.truncate(2 * 20_000_000)
    tokens = stloader.open(path, dtype="uint16")

    def take_two(stride, shuffle):
        sizes = {"shuffle_window": "4MiB", "block_bytes": "32KiB"} if shuffle == "block" else {}
        windows = tokens.windows(1024, stride=stride)
        with loader_on("cpu", windows, 8, shuffle=shuffle, **sizes) as loader:
            lists(loader, 2)

    with warned("shuffle=True"):
        take_two(1, "block")
    with warned():
        take_two(1, True)
        take_two(1024, "block")


tap.done()
