#!/usr/bin/env python3
"""Samplers of single ids, samplers that ranks share, and resuming with a sampler."""

import itertools
import json
import random

from lib import support, tap
from lib.samplers import ResetsOnIter, Resumable, Seeded, lists, shuffled
from lib.support import loader_on, np, refused, stloader, warned

ids = stloader.open(np.arange(100))


def make(batch_size=None, **options):
    return loader_on("cpu", ids, batch_size, **options)


def chunks(rows, size):
    return [list(rows[i : i + size]) for i in range(0, len(rows), size)]


@tap.test("sampler= forms batches as DataLoader does")
def _():
    data = tap.need("torch").utils.data
    samplers = range(10), [], np.array([7, 7, 3]), data.DistributedSampler(range(99), 2, 1)
    for sampler, drop_last in itertools.product(samplers, (False, True)):
        options = {"sampler": sampler, "drop_last": drop_last}
        reference, loader = data.DataLoader(range(100), 4, **options), make(4, **options)
        tap.equal((len(loader), lists(loader)), (len(reference), lists(reference)))
        tap.equal((loader.batch_size, loader.drop_last), (4, drop_last))
    with refused(ValueError, "shuffle"):
        make(4, sampler=[1], shuffle=True)
    with refused(ValueError, "batch_size"):
        make(sampler=[1])
    with refused(ValueError, "1-D"):
        lists(make(2, sampler=[[1], [2]]))


@tap.test("rank and world_size beside a sampler are warned of, unless shard_sampler is given")
def _():
    for source in {"batch_sampler": [[1], [2]]}, {"batch_size": 1, "sampler": [1, 2]}:
        with warned("shard_sampler"):
            loader = make(rank=1, world_size=2, **source)
            tap.equal(lists(loader) + lists(loader), [[1], [2]] * 2)
        with warned():
            tap.equal(lists(make(rank=1, world_size=2, shard_sampler=False, **source)), [[1], [2]])
            tap.equal(lists(make(rank=0, world_size=1, **source)), [[1], [2]])


@tap.test("shard_sampler gives rank r every world_size-th batch, and pad evens the counts")
def _():
    def in_one_buffer(batches):
        buffer = np.zeros(2, "i8")
        for buffer[:] in batches:
            yield buffer

    for count, world_size, pad in itertools.product([0, 1, 2, 6, 7], [1, 3, 5], [True, False]):
        batches = chunks(range(2 * count), 2)
        total = -(-count // world_size) * world_size if pad else count
        filled = list(itertools.islice(itertools.cycle(batches), total))
        for rank in range(world_size):
            options = {"rank": rank, "world_size": world_size, "pad": pad, "shard_sampler": True}
            expected = filled[rank::world_size]
            loader = make(2, sampler=range(2 * count), **options)
            tap.equal((len(loader), lists(loader)), (len(expected), expected))
            tap.equal(lists(make(batch_sampler=in_one_buffer(batches), **options)), expected)


def run_epochs(loader, epochs, states=None):
    batches = []
    for epoch in epochs:
        loader.set_epoch(epoch)
        for batch in loader:
            batches.append(batch.tolist())
            if states is not None:
                states.append(json.loads(json.dumps(loader.state_dict())))
    return batches


def check_resume(kind):
    for rows, world_size in (12, 1), (14, 1), (14, 3):
        all_states = []
        for rank in range(world_size):
            options = {"rank": rank, "world_size": world_size, "shard_sampler": True}
            states = []
            batches = run_epochs(make(4, sampler=kind(rows), **options), range(3), states)
            steps = len(batches) // 3
            tap.equal(batches[::steps], [chunks(shuffled(rows, e), 4)[rank] for e in range(3)])
            for done, state in enumerate(states, 1):
                for first_epoch in {state["epoch"], done // steps}:
                    resumed = make(4, sampler=kind(rows), **options)
                    resumed.load_state_dict(state)
                    tap.equal(resumed.state_dict(), state)
                    tap.equal(run_epochs(resumed, range(first_epoch, 3)), batches[done:])
            all_states.append(states)
        tap.equal(all_states, all_states[:1] * world_size)


for _kind in Seeded, Resumable, ResetsOnIter:
    tap.run(f"a state saved after any batch goes on exactly: {_kind.__name__}", check_resume, _kind)


@tap.test("a sampler with its own state resumes with no set_epoch, also under repeat")
def _():
    for kind, repeat in itertools.product([Resumable, ResetsOnIter], [False, True]):
        expected = [batch for epoch in range(4) for batch in chunks(shuffled(8, epoch), 4)]
        for done in range(5):
            loader, resumed = (make(4, sampler=kind(8), repeat=repeat) for _ in range(2))
            lists(itertools.chain(loader, loader), done)
            resumed.load_state_dict(loader.state_dict())
            tap.equal(lists(itertools.chain(resumed, resumed), 3), expected[done : done + 3])


@tap.test("a state goes on with another world size and batch size")
def _():
    for kind in Seeded, Resumable:
        loader = make(4, sampler=kind(40), rank=1, world_size=2, shard_sampler=True)
        lists(loader, 2)
        resumed = make(6, sampler=kind(40))
        resumed.load_state_dict(loader.state_dict())
        tap.equal(lists(resumed), chunks(shuffled(40, 0)[16:], 6))


@tap.test("without pad, the ranks agree on the state at an epoch's end")
def _():
    options = {"world_size": 2, "shard_sampler": True, "pad": False}
    loaders = [make(1, sampler=range(3), rank=rank, **options) for rank in (0, 1)]
    tap.equal([lists(loader) for loader in loaders], [[[0], [2]], [[1]]])
    tap.equal(loaders[0].state_dict(), loaders[1].state_dict())


@tap.test("the epoch that the user gave to the sampler itself is restored")
def _():
    data = tap.need("torch").utils.data
    loaders = []
    for _ in range(2):
        sampler = data.BatchSampler(data.DistributedSampler(range(100), 1, 0), 10, False)
        loaders.append(make(batch_sampler=sampler))
    loaders[0].batch_sampler.sampler.set_epoch(5)
    batches = iter(loaders[0])
    lists(batches, 4)
    loaders[1].load_state_dict(loaders[0].state_dict())
    tap.equal(lists(loaders[1]), lists(batches))


@tap.test("a sampler that does not repeat its order, or has shrunk, is warned of on resuming")
def _():
    loader = make(4, sampler=random.Random(1).sample(range(100), 20))
    lists(loader, 3)
    first = loader.peek().tolist()
    for sampler, phrase in (range(20), "another order"), (first, "has only 4"):
        resumed = make(4, sampler=sampler)
        resumed.load_state_dict(loader.state_dict())
        with warned(phrase):
            lists(resumed)


@tap.test("a state of another kind of loader or sampler is refused")
def _():
    loaders = make(4), make(4, sampler=Seeded(9)), make(4, sampler=Resumable(9))
    for source, target in itertools.permutations(loaders, 2):
        with refused(ValueError, "state"):
            target.load_state_dict(source.state_dict())
    for change in {"position": -1}, {"epoch": "1"}, {"version": 2}:
        with refused(ValueError, *change):
            loaders[1].load_state_dict(loaders[1].state_dict() | change)
    support.same(loaders[1].peek(), shuffled(9, 0)[:4])


tap.done()
