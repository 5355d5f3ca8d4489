#!/usr/bin/env python3
"""stloader.length_batches, alone and in a loader. t0230 tests the grouping itself."""

import itertools
import json
import pickle
import warnings

from lib import ragged, support, tap
from lib.support import loader_on, np, refused, same, stloader, test_on_devices

warnings.simplefilter("error", RuntimeWarning)

VALUES, OFFSETS, ROWS = ragged.some_rows(500, 60)
LENGTHS = np.diff(OFFSETS)
rows = stloader.ragged(stloader.open(support.saved("values.npy", VALUES)), OFFSETS)


def lists(batches):
    return [ids.tolist() for ids in batches]


def order_of(epoch, seed=0):
    sampler = stloader.length_batches(LENGTHS, 400, seed=seed)
    sampler.set_epoch(epoch)
    return lists(sampler)


def loader_of_ids(sampler=None, **options):
    sampler = stloader.length_batches(LENGTHS, 400) if sampler is None else sampler
    return loader_on("cpu", stloader.open(np.arange(500)), batch_sampler=sampler, **options)


@test_on_devices("each row comes once, in padded batches within the limit")
def _(device):
    for multiple in 1, 16:
        sampler = stloader.length_batches(rows, 400, multiple=multiple)
        dense, seen = rows.pad(multiple=multiple), []
        loader = loader_on(device, dense, batch_sampler=sampler, with_index=True)
        for batch, ids in loader:
            assert batch.shape[0] * batch.shape[1] <= 400
            same(batch, ragged.padded([ROWS[i] for i in ids.tolist()], VALUES, multiple=multiple))
            seen.append(ids.tolist())
        tap.equal(sorted(itertools.chain(*seen)), list(range(500)))
        tap.equal((len(loader), len(sampler)), (len(seen), len(seen)))


@tap.test("the order depends on the lengths, the seed and the epoch alone")
def _():
    changing = LENGTHS.copy()
    forms = LENGTHS.tolist(), LENGTHS.astype("u1"), stloader.open(LENGTHS), rows.pad(), changing
    samplers = [stloader.length_batches(form, 400) for form in forms]
    changing[:] = 1
    for sampler in *samplers, samplers[0], pickle.loads(pickle.dumps(samplers[0])):
        tap.equal(lists(sampler), order_of(0))
    for other in order_of(1), order_of(0, seed=1):
        shared = set(map(frozenset, other)) & set(map(frozenset, order_of(0)))
        assert len(shared) < len(other) / 4, "the batches should have other members"
    tap.equal(lists(stloader.length_batches([], 5)), [])


@tap.test("it follows the loader's epoch, also with peek and repeat, and in two loaders at once")
def _():
    sampler = stloader.length_batches(LENGTHS, 400)
    loader = loader_of_ids(sampler)
    for epoch in range(3):
        tap.equal(loader.peek().tolist(), order_of(epoch)[0])
        tap.equal(lists(loader), order_of(epoch))
    loader.set_epoch(7)
    tap.equal(lists(loader) + lists(loader), order_of(7) + order_of(8))
    repeated = itertools.islice(loader_of_ids(sampler, repeat=True), 2 * len(sampler))
    tap.equal(lists(repeated), order_of(0) + order_of(1))


@tap.test("its own set_epoch decides, once it has been called")
def _():
    loader = loader_of_ids()
    for epoch in 5, 5, 2:
        loader.batch_sampler.set_epoch(epoch)
        tap.equal(lists(loader), order_of(epoch))
    loader.set_epoch(4)
    tap.equal(lists(loader), order_of(4))
    loader.batch_sampler.set_epoch(9)
    batches = iter(loader)
    next(batches)
    resumed = loader_of_ids()
    resumed.load_state_dict(loader.state_dict())
    tap.equal(lists(resumed), order_of(9)[1:])


@tap.test("ranks share its batches, and resume on another world size")
def _():
    expected = order_of(1)
    for rank, stop in itertools.product(range(3), (0, 4)):
        loader = loader_of_ids(shard_sampler=True, rank=rank, world_size=3)
        evened = order_of(0) + order_of(0)[: -len(expected) % 3]
        tap.equal(lists(loader), evened[rank::3])
        tap.equal(lists(itertools.islice(loader, stop)), expected[rank::3][:stop])
        state = json.loads(json.dumps(loader.state_dict()))
        resumed = loader_of_ids(shard_sampler=True, rank=rank % 2, world_size=2, pad=False)
        resumed.load_state_dict(state)
        tap.equal(lists(resumed), expected[3 * stop :][rank % 2 :: 2])
        tap.equal(lists(resumed), order_of(2)[rank % 2 :: 2])


@tap.test("a resume with another seed warns")
def _():
    loader = loader_of_ids()
    batches = iter(loader)
    next(batches)
    other = loader_of_ids(stloader.length_batches(LENGTHS, 400, seed=1))
    other.load_state_dict(loader.state_dict())
    with support.warned("another order"):
        list(other)


@tap.test("PyTorch's own DataLoader takes it")
def _():
    torch = tap.need("torch")
    sampler = stloader.length_batches(LENGTHS, 400)
    tap.equal(lists(torch.utils.data.DataLoader(range(500), batch_sampler=sampler)), order_of(0))


@tap.test("a trainer that resumes by naming the epoch and skipping batches goes on exactly")
def _():
    accelerate = tap.need("accelerate")
    sampler = stloader.length_batches(LENGTHS, 400)
    numbers = stloader.open(np.arange(500))
    loader = stloader.torch.DataLoader(numbers, batch_sampler=sampler, device="cpu")
    loader.set_epoch(2)
    tap.equal(lists(accelerate.skip_first_batches(loader, 5)), order_of(2)[5:])
    tap.equal(lists(loader), order_of(3))


@tap.test("bad arguments are refused")
def _():
    for arguments, *words in [
        (([3, 12], 10), "row 1", "12", "10"),
        (([3, -2], 10), "row 1", "negative"),
        (([1.5], 10), "lengths", "integers"),
        (([[1]], 10), "lengths", "flat"),
        ((stloader.open(np.zeros((2, 2))), 10), "ragged"),
        (([1], 0), "max_elements"),
    ]:
        with refused(ValueError, *words):
            stloader.length_batches(*arguments)
    with refused(ValueError, "seed"):
        stloader.length_batches([1], 1, seed=-1)


tap.done()
