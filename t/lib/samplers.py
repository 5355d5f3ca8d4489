"""Samplers of the kinds that users write, over the ids from 0 to `count`."""

import itertools
import random


def lists(batches, limit=None):
    return [batch.tolist() for batch in itertools.islice(batches, limit)]


def shuffled(count, epoch):
    return random.Random(epoch).sample(range(count), count)


class Seeded:
    """Its order is fixed by set_epoch, as DistributedSampler's is."""

    def __init__(self, count):
        self.count, self._seed = count, 0

    def __len__(self):
        return self.count

    def set_epoch(self, epoch):
        self._seed = epoch

    def __iter__(self):
        return iter(shuffled(self.count, self._seed))


class Resumable:
    """It counts its own epochs, and has a state."""

    def __init__(self, count):
        self.count, self.state = count, {"pass": 0, "next": 0}

    def __len__(self):
        return self.count

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state

    def __iter__(self):
        for row in shuffled(self.count, self.state["pass"])[self.state["next"] :]:
            self.state["next"] += 1
            yield row
        self.state.update({"pass": self.state["pass"] + 1, "next": 0})


class ResetsOnIter(Resumable):
    """Its state stays at the end of a pass until the next one begins, as torchdata's does."""

    loaded = False

    def load_state_dict(self, state):
        self.state, self.loaded = state, True

    def __iter__(self):
        if not self.loaded and self.state["next"]:
            self.state = {"pass": self.state["pass"] + 1, "next": 0}
        self.loaded = False
        for row in shuffled(self.count, self.state["pass"])[self.state["next"] :]:
            self.state["next"] += 1
            yield row
