#!/usr/bin/env python3
"""Epochs, shuffles, ranks and resume, as Python sees them."""

import itertools
import json
import os
from unittest import mock

from lib import support, tap
from lib.support import loader_on, np, refused, stloader, test_on_devices

BLOCKS = {"shuffle": "block", "block_bytes": 64, "shuffle_window": "1KiB"}
SHUFFLES = [{}, {"shuffle": True}, BLOCKS]


def counting(rows, batch_size, device="cpu", **options):
    """A loader whose row i holds i."""
    path = tap.path(f"{rows}.npy")
    if not path.exists():
        np.save(path, np.arange(rows))
    return loader_on(device, stloader.open(path), batch_size, **options)


def lists(batches, limit=None):
    return [batch.tolist() for batch in itertools.islice(batches, limit)]


def flat(batches):
    return list(itertools.chain.from_iterable(batches))


def ranks(rows, batch_size, world_size, **options):
    return [
        counting(rows, batch_size, rank=r, world_size=world_size, **options)
        for r in range(world_size)
    ]


def global_batches(loaders, limit=None):
    each = [lists(loader, limit) for loader in loaders]
    return [flat(parts) for parts in itertools.zip_longest(*each, fillvalue=[])]


@test_on_devices("1,001 rows on 4 ranks: equal batch counts, or each row once")
def _(device):
    for options in SHUFFLES:
        padded = ranks(1001, 10, 4, device=device, **options)
        each = [lists(loader) for loader in padded]
        tap.equal(
            [(len(loader), len(b), len(b[-1])) for loader, b in zip(padded, each, strict=True)],
            [(26, 26, 1)] * 4,
        )
        tap.equal(set(flat(flat(each))), set(range(1001)))
        exact = ranks(1001, 10, 4, device=device, pad=False, **options)
        each = [lists(loader) for loader in exact]
        tap.equal([len(loader) for loader in exact], [len(batches) for batches in each])
        tap.equal(sorted(flat(flat(each))), list(range(1001)))
        assert all(flat(each)), "an empty batch"


@tap.test("ranks take contiguous slices, and the last batch is filled from the epoch's start")
def _():
    tap.equal(global_batches(ranks(10, 2, 3)), [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 0, 1]])
    tap.equal(global_batches(ranks(10, 2, 3, drop_last=True)), [[0, 1, 2, 3, 4, 5]])
    tap.equal(global_batches(ranks(96, 4, 3, shuffle=True)), lists(counting(96, 12, shuffle=True)))


@tap.test("repeat goes on through the epochs, and never spins on an empty one")
def _():
    once = counting(10, 4, shuffle=True)
    tap.equal(
        lists(counting(10, 4, shuffle=True, repeat=True), 9), flat(lists(once) for _ in range(3))
    )
    with refused(ValueError):
        counting(7, 4, rank=0, world_size=2, drop_last=True, repeat=True)


@test_on_devices("a shuffle is a permutation, and a new one each epoch")
def _(device):
    for rows, options in itertools.product([1, 2, 255, 256, 257], SHUFFLES[1:]):
        loader = counting(rows, 50, device, **options)
        epochs = [flat(lists(loader)) for _ in range(3)]
        tap.equal([sorted(epoch) for epoch in epochs], [list(range(rows))] * 3)
        assert rows < 3 or len({tuple(epoch) for epoch in [*epochs, range(rows)]}) == 4
    assert lists(counting(99, 99, shuffle=True, seed=1)) != lists(counting(99, 99, shuffle=True))


@tap.test("a shuffle of 9 billion windows starts at once, with no bias in the early ids")
def _():
    rows = 9 * 10**9
    with tap.path("sparse").open("wb") as file:
        file.truncate(rows + 15)
    windows = stloader.open(tap.path("sparse"), dtype="uint8").windows(16, stride=1)
    with loader_on("cpu", windows, 2000, shuffle=True, with_index=True, memory="64MiB") as loader:
        _, ids = next(iter(loader))
    counts = np.bincount(ids * 10 // rows, minlength=10)
    assert ((counts - 200) ** 2 / 200).sum() < 33.7, counts  # chi-squared, 9 degrees, p = 0.0001


@tap.test("iter ends earlier iterators, and advances only if a batch was yielded")
def _():
    reference = counting(40, 10, shuffle=True)
    epochs = [lists(reference) for _ in range(6)]
    loader = counting(40, 10, shuffle=True)
    unused, first = iter(loader), iter(loader)
    with support.warned("ends early"):
        tap.equal((lists(unused), lists(first, 1)), ([], epochs[0][:1]))
    tap.equal(lists(loader), epochs[1])
    with support.warned("ends early"):
        tap.equal((lists(first), lists(first)), ([], []))
    tap.equal(lists(loader, 4), epochs[2])  # all its batches, but not its end
    finished = iter(loader)
    tap.equal((lists(finished), lists(finished)), (epochs[3], []))
    loader.sampler.set_epoch(1)
    tap.equal((lists(loader), lists(loader)), (epochs[1], epochs[2]))
    running = iter(loader)
    next(running)
    loader.set_epoch(5)  # in mid-epoch it is for the next iter
    tap.equal(lists(running), epochs[3][1:])
    tap.equal((loader.state_dict()["epoch"], lists(loader)), (5, epochs[5]))


@test_on_devices("a state saved after any batch goes on exactly")
def _(device):
    for options in SHUFFLES:
        loader, states, batches = counting(45, 10, device, **options), [], []
        for _ in range(3):
            for batch in loader:
                batches.append(batch.tolist())
                states.append(json.dumps(loader.state_dict()))
        for done, state in enumerate(states[:10], 1):
            resumed = counting(45, 10, device, **options)
            resumed.load_state_dict(json.loads(state))
            tap.equal(lists(resumed), batches[done : (done // 5 + 1) * 5])


@tap.test("a new process goes on from a state, with the state's seed")
def _():
    loader = counting(100, 10, shuffle=True, seed=2**64 - 1, prefetch=4)
    batches = iter(loader)
    lists(batches, 3)
    source = """
        import json, sys, stloader
        loader = stloader.Loader(stloader.open(sys.argv[1]), 10, shuffle=True, framework="numpy")
        loader.load_state_dict(json.loads(sys.argv[2]))
        print([batch.tolist() for batch in loader])
    """
    result = support.run_python(source, tap.path("100.npy"), json.dumps(loader.state_dict()))
    tap.equal(json.loads(result.stdout), lists(batches))


@tap.test("set_epoch keeps a position loaded in that epoch, before or after iter")
def _():
    loader = counting(40, 10, shuffle=True)
    loader.set_epoch(2)
    batches = iter(loader)
    first, state, rest = lists(batches, 1), loader.state_dict(), lists(batches)
    for target in loader, counting(40, 10, shuffle=True):
        target.load_state_dict(state)
        target.set_epoch(2)
        batches = iter(target)
        target.set_epoch(2)
        tap.equal(lists(batches), rest)
        target.set_epoch(2)
        tap.equal(lists(target), first + rest)


@tap.test("saved on 4 ranks of 8, resumed on 2 ranks of 16")
def _():
    for options in SHUFFLES:
        before, after = ranks(320, 8, 4, **options), ranks(320, 16, 2, **options)
        early = global_batches(before, 3)
        tap.equal([loader.state_dict() for loader in before], [before[0].state_dict()] * 4)
        for loader in after:
            loader.load_state_dict(before[0].state_dict())
        late = global_batches(after)
        tap.equal(sorted(flat(early + late)), list(range(320)))
        if options is not BLOCKS:
            tap.equal(early + late, global_batches(ranks(320, 8, 4, **options)))


@tap.test("a state of another dataset, or no state at all, is refused")
def _():
    with refused(ValueError, 100, 99):
        counting(99, 10).load_state_dict(counting(100, 10).state_dict())
    for state in {}, None, "text", {"epoch": object()}:
        with refused(ValueError):
            counting(99, 10).load_state_dict(state)


@tap.test("WORLD_SIZE above 1 needs a process group or a rank, by the first iter")
def _():
    with mock.patch.dict(os.environ, WORLD_SIZE="4"):
        loader = counting(40, 5)
        with refused(ValueError, "WORLD_SIZE"):
            iter(loader)
        tap.equal(lists(counting(40, 5, rank=1, world_size=4), 1), [[5, 6, 7, 8, 9]])
        tap.equal(len(lists(counting(40, 5, rank=0, world_size=1))), 8)


@tap.test("half of rank and world_size does not pass in silence")
def _():
    with refused(ValueError, "rank 1", "world_size"):
        iter(counting(40, 5, rank=1))
    with support.warned("taken for rank 0", "loads every row"):
        iter(counting(40, 5, world_size=2))
        with mock.patch.dict(os.environ, WORLD_SIZE="4"):
            iter(counting(40, 5, rank=0))


@tap.test("an epoch that a nested loop cuts short does not pass in silence")
def _():
    sampled = loader_on("cpu", stloader.open(np.arange(9)), batch_sampler=[[1], [2], [3]])
    for loader in counting(40, 5), sampled:
        with support.warned("ends early"):
            tap.equal(len([next(iter(loader)) for _ in loader]), 1)
        with support.warned():
            left = iter(loader)
            next(left)
            finished = iter(loader)
            tap.equal(len(list(finished)), len(loader))
            iter(loader)
            tap.equal(list(finished), [])


@tap.test("a shuffle window smaller than a block does not pass in silence")
def _():
    with support.warned("holds 125 rows and a block 4000"):
        counting(4000, 5, shuffle="block", shuffle_window=1000)
    with support.warned():
        counting(4000, 5, **BLOCKS)
        counting(4000, 5, shuffle="block")
        counting(4000, 5, shuffle="block", shuffle_window=32000)
        counting(0, 5, shuffle="block")


@tap.test("a resumed loader saves the same states as an unbroken one, in later epochs too")
def _():
    unbroken, resumed = counting(40, 8, shuffle=True), counting(40, 8, shuffle=True)
    first_epoch = iter(unbroken)
    next(first_epoch)
    resumed.load_state_dict(unbroken.state_dict())
    tap.equal(lists(resumed), lists(first_epoch))
    tap.equal(lists(resumed, 2), lists(unbroken, 2))
    tap.equal(resumed.state_dict(), unbroken.state_dict())


tap.done()
