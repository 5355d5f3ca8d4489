#!/usr/bin/env python3
"""Mixtures and weighted draws through a loader: shares, ranks, resume, reads and refusals."""

import copy
import itertools
import json
import math
import pickle
import tracemalloc
import warnings

from lib import support, tap
from lib.support import loader_on, np, refused, same, stloader, test_on_devices

warnings.simplefilter("error", RuntimeWarning)

SHUFFLES = False, True, "block"
SMALL_BLOCKS = {"block_bytes": 256, "shuffle_window": 4096}
ROWS = support.numbered(1000)
CUTS = [0, 130, 137, 600, 1000]
WEIGHTS = np.array([4, 1, 0, 2.5])

# Four ways to store the same kind of rows.
PARTS = [ROWS[low:high] for low, high in itertools.pairwise(CUTS)]
SOURCES = [
    stloader.open(support.saved("first.npy", PARTS[0])),
    stloader.open(PARTS[1]),
    stloader.open(support.saved("third.npy", PARTS[2].astype(">i2"))).astype("int32"),
    stloader.open(support.saved("fourth.npy", ROWS[::-1]))[np.arange(399, -1, -1)],
]
rows = stloader.open(support.saved("rows.npy", ROWS))


def endless(count):
    """An array that takes no memory, whatever its length."""
    return stloader.open(np.broadcast_to(np.zeros(1, np.uint8), (count,)))


def loader_of(fields, batch_size, device="cpu", **options):
    blocks = SMALL_BLOCKS if options.get("shuffle") == "block" else {}
    return loader_on(device, fields, batch_size, with_index=True, **blocks | options)


def ids_of(batches):
    """The ids of some batches of ROWS, after checking that each row is its id's."""
    found = [np.empty(0, int)]
    for batch, ids in batches:
        found.append(support.to_host(ids))
        same(batch, ROWS[found[-1]])
    return np.concatenate(found)


def global_ids(loaders, steps=None):
    """The ids of all ranks, step by step."""
    each = [list(itertools.islice(loader, steps)) for loader in loaders]
    return ids_of(filter(None, itertools.chain(*itertools.zip_longest(*each))))


def source_of(ids):
    return np.searchsorted(CUTS, ids, "right") - 1


def check_mixture(ids):
    """The shares in every prefix, and whole passes."""
    counts = np.cumsum(source_of(ids)[:, None] == np.arange(4), axis=0)
    shares = np.arange(1, len(ids) + 1)[:, None] * WEIGHTS / WEIGHTS.sum()
    assert abs(counts - shares).max() <= 1 and not counts[-1, 2]
    for source, (low, high) in enumerate(itertools.pairwise(CUTS)):
        own = ids[source_of(ids) == source]
        for start in range(0, len(own), high - low):
            one_pass = own[start : start + high - low]
            tap.equal(len(set(one_pass)), len(one_pass))


def z_score(counts, probabilities):
    """Pearson's statistic as a normal deviate, by Wilson and Hilferty's approximation."""
    expected = counts.sum() * probabilities
    freedom = counts.size - 1
    ratio = ((counts - expected) ** 2 / expected).sum() / freedom
    return (ratio ** (1 / 3) - 1 + 2 / (9 * freedom)) / math.sqrt(2 / (9 * freedom))


@test_on_devices("a mixture keeps its shares and makes whole passes, across epochs")
def _(device):
    mixture = stloader.mix(SOURCES, WEIGHTS, rows=777)
    for shuffle, io in itertools.product(SHUFFLES, ("auto", "pread")):
        with loader_of(mixture, 50, device, shuffle=shuffle, io=io) as loader:
            tap.equal((len(mixture), len(loader.dataset), len(loader)), (777, 777, 16))
            ids = np.concatenate([ids_of(loader) for _ in range(4)])
        tap.equal(len(ids), 4 * 777)
        check_mixture(ids)
        passes = ids[ids < 130][:260].reshape(2, 130)
        tap.equal((passes[0] == passes[1]).all(), not shuffle)
        tap.equal((passes[0] == np.arange(130)).all(), not shuffle)


@tap.test("weights in proportion to the sizes give every row once an epoch")
def _():
    mixture = stloader.mix(SOURCES, np.diff(CUTS))
    for shuffle in SHUFFLES:
        loaders = [
            loader_of(mixture, 16, shuffle=shuffle, rank=rank, world_size=3, pad=False)
            for rank in range(3)
        ]
        for _ in range(3):
            same(np.sort(global_ids(loaders)), np.arange(1000))


@tap.test("every rank sees each source in its share")
def _():
    mixture = stloader.mix([rows[:500], rows[500:]], [1, 1])
    for shuffle, rank in itertools.product(SHUFFLES, range(2)):
        for _, ids in loader_of(mixture, 10, shuffle=shuffle, rank=rank, world_size=2):
            tap.equal((ids < 500).sum(), 5)


@tap.test("a mixture resumes on other world sizes and batch sizes, and its passes go on")
def _():
    mixture = stloader.mix(SOURCES, WEIGHTS, rows=500)
    for shuffle in SHUFFLES:
        state, found = None, []
        for world, batch_size, steps in (
            (4, 12, 3),
            (3, 7, None),
            (2, 30, 2),
            (1, 9, None),
            (2, 8, 5),
        ):
            options = {"shuffle": shuffle, "world_size": world, "pad": False, "seed": world}
            loaders = [loader_of(mixture, batch_size, rank=r, **options) for r in range(world)]
            for loader in loaders if state else ():
                loader.load_state_dict(state)
            found.append(global_ids(loaders, steps))
            state = json.loads(json.dumps(loaders[0].state_dict()))
            assert all(loader.state_dict() == state for loader in loaders)
        tap.equal(sum(map(len, found)), 1080)
        check_mixture(np.concatenate(found))


@tap.test("a resumed or pickled loader of draws goes on with the same ids")
def _():
    mixture = stloader.mix(SOURCES, WEIGHTS)
    cases = [(mixture, {"shuffle": shuffle, "world_size": 2, "rank": 1}) for shuffle in SHUFFLES]
    for fields, options in [*cases, (rows, {"weights": np.arange(1000), "num_samples": 300})]:
        loader, resumed = (loader_of(fields, 20, repeat=True, **options) for _ in range(2))
        batches = iter(loader)
        ids_of(itertools.islice(batches, 31))
        resumed.load_state_dict(loader.state_dict())
        others = resumed, pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)
        expected = ids_of(itertools.islice(batches, 40))
        for other in others:
            same(ids_of(itertools.islice(other, 40)), expected)


@tap.test("sources may be tuples or dicts, with their keys in any order")
def _():
    first = {"x": rows[:300], "y": (rows[:300, 0],)}
    second = {"y": (rows[300:, 0],), "x": rows[300:]}
    mixture = pickle.loads(pickle.dumps(stloader.mix([first, second], [1, 2])))
    batch, ids = next(iter(loader_of(mixture, 90, shuffle=True)))
    same(batch["x"], ROWS[ids])
    same(batch["y"][0], ROWS[ids, 0])
    tap.equal((ids < 300).sum(), 30)


@tap.test("each rank of a block-shuffled mixture reads about its own share, in large requests")
def _():
    values = support.numbered(60_000, 32)
    paths = [support.saved(f"big-{i}.npy", part) for i, part in enumerate(np.split(values, 3))]
    mixture = stloader.mix([stloader.open(path) for path in paths], [2, 3, 4], rows=40_960)
    options = {"block_bytes": "32KiB", "shuffle_window": "256KiB", "io": "pread", "rank": 2}
    with loader_of(mixture, 256, shuffle="block", world_size=4, **options) as loader:
        for batch, ids in loader:
            same(batch, values[ids])
    stats = loader.stats()
    assert stats["bytes_read"] < 1.5 * 10_240 * 128 and stats["read_requests"] < 400, stats


@tap.test("1,000 sources of 10^12 rows in all keep their shares anywhere")
def _():
    weights = np.random.default_rng(0).pareto(1, 1000)
    mixture = stloader.mix([endless(10**9)] * 1000, weights)
    for shuffle in SHUFFLES:
        loader = loader_on("cpu", mixture, 20_000, shuffle=shuffle, with_index=True)
        loader.load_state_dict(loader.state_dict() | {"epoch": 77, "position": 987_654_321_012})
        _, ids = next(iter(loader))
        counts = np.bincount(ids // 10**9, minlength=1000)
        assert abs(counts - 20_000 * weights / weights.sum()).max() < 10
        tap.equal(len(set(ids.tolist())), 20_000)


@test_on_devices("weighted draws give the rows of their ids, and none of weight 0")
def _(device):
    weights = np.arange(1000) % 3
    for io in "auto", "pread":
        with loader_of(rows, 64, device, weights=weights, num_samples=2500, io=io) as loader:
            first, second = ids_of(loader), ids_of(loader)
            tap.equal((len(loader), len(first), len(loader.dataset)), (40, 2500, 1000))
        assert weights[first].all() and (first != second).mean() > 0.99


@tap.test("weighted draws are as even, and as uneven, as NumPy's")
def _():
    generator, draws = np.random.default_rng(1), 400_000
    for weights in np.ones(500), generator.random(1000) + 0.05, 1 / np.arange(1, 2001) ** 1.05:
        probabilities = weights / weights.sum()
        loader = loader_of(endless(len(weights)), draws, weights=weights, num_samples=draws)
        ours = [ids for _ in range(2) for _, ids in loader]
        numpys = generator.choice(len(weights), (2, draws), p=probabilities)
        coarse = np.bincount(np.arange(len(weights)) % 20, probabilities)
        for first, second in ours, numpys:  # NumPy's show that the test itself is sound
            assert abs(z_score(np.bincount(first, minlength=len(weights)), probabilities)) < 4.5
            for a, b in (first[::2], first[1::2]), (first, second):  # neighbours, and two epochs
                pairs = np.bincount(a % 20 * 20 + b % 20, minlength=400)
                assert abs(z_score(pairs, np.outer(coarse, coarse).ravel())) < 4.5


@tap.test("weighted draws depend on the seed, and not on the world size or the weights' type")
def _():
    weights = np.arange(1000) % 7
    expected = ids_of(loader_of(rows, 60, weights=weights, seed=3))
    options = {"weights": weights, "seed": 3, "world_size": 3, "pad": False}
    same(global_ids([loader_of(rows, 20, rank=rank, **options) for rank in range(3)]), expected)
    for given in weights.tolist(), weights.astype("f2") / 4, stloader.open(weights):
        same(ids_of(loader_of(rows, 60, weights=given, seed=3, shuffle=True)), expected)
    assert (ids_of(loader_of(rows, 60, weights=weights, seed=4)) != expected).mean() > 0.99
    tensor = tap.need("torch").tensor(weights)
    for given in tensor, tensor.bfloat16(), tensor.float().requires_grad_():
        same(ids_of(loader_of(rows, 60, weights=given, seed=3)), expected)


@tap.test("Python keeps no copy of the weights, and a change to them cannot go unnoticed")
def _():
    weights = np.ones(1_000_000)
    tracemalloc.start()
    loader = loader_of(endless(len(weights)), 100, weights=weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(weights), peak
    expected = loader.peek()[1]
    weights[:900_000] = 0
    same(next(iter(loader))[1], expected)
    with refused(RuntimeError, "weights.copy()"):
        pickle.dumps(loader)


@tap.test("a state of other draws is refused, or warned of")
def _():
    def state_of(fields, **options):
        loader = loader_of(fields, 10, shuffle=True, **options)
        next(iter(loader))
        return loader.state_dict()

    mixed = loader_of(stloader.mix(SOURCES, WEIGHTS), 10, shuffle=True)
    weighted = loader_of(rows, 10, weights=np.ones(1000))
    with refused(ValueError, '"full"', '"mix-full"'):
        mixed.load_state_dict(state_of(rows))
    with refused(ValueError, '"weights"', '"full"'):
        loader_of(rows, 10, shuffle=True).load_state_dict(weighted.state_dict())
    with refused(ValueError, "an epoch of 99 rows", "1000"):
        weighted.load_state_dict(state_of(rows, weights=np.ones(1000), num_samples=99))
    with support.warned("other weights"):
        weighted.load_state_dict(state_of(rows, weights=np.arange(1000)))
    mixed.load_state_dict(state_of(stloader.mix(SOURCES, WEIGHTS / WEIGHTS.sum())))
    changed = state_of(stloader.mix(SOURCES, [1, 1, 1, 1]))
    mixed.load_state_dict({key: value for key, value in changed.items() if key != "weights"})
    with support.warned("other weights or sources"):
        mixed.load_state_dict(changed)


@tap.test("bad weights and sources are refused, with the place and the numbers")
def _():
    ones, mixture = np.ones(1000), stloader.mix(SOURCES, WEIGHTS)
    for options, *words in (
        ({"weights": ones[1:]}, "999 weights", "1000 rows"),
        ({"weights": np.where(np.arange(1000) == 17, -1, 1)}, "row 17 is -1"),
        ({"weights": np.where(np.arange(1000) == 5, np.nan, 1)}, "row 5 is nan"),
        ({"weights": 0 * ones}, "all 1000 weights are 0"),
        ({"weights": ones[:, None]}, "(1000, 1)"),
        ({"weights": ["a"] * 1000}, "numbers"),
        ({"weights": dict.fromkeys(range(1000), 1)}, "numbers"),
        ({"weights": ones, "num_samples": 0}, "num_samples"),
        ({"weights": ones, "shuffle": "block"}, "block"),
        ({"weights": ones, "sampler": [1]}, "sampler"),
        ({"num_samples": 5}, "needs weights"),
    ):
        with refused(ValueError, *words):
            loader_of(rows, 10, **options)
    for call, *words in (
        (lambda: stloader.mix([rows, rows], [1]), "1 weights for 2 sources"),
        (lambda: stloader.mix([rows, rows], [1, math.inf]), "source 1 is inf"),
        (lambda: stloader.mix([rows, rows[:0]], [1, 0.5]), "source 1 has no rows", "0.5"),
        (lambda: stloader.mix([rows, rows[:, :3]], [1, 1]), "array 1", "(3,)", "(8,)"),
        (lambda: stloader.mix([{"x": rows}, {"y": rows}], [1, 1]), "sources[1] has ['y']"),
        (lambda: stloader.mix([(rows, rows[1:])], [1]), "sources[0][1] has 999 rows"),
        (lambda: stloader.mix([], []), "sources is empty"),
        (lambda: stloader.mix([rows], [1], rows=0), "rows"),
        (lambda: stloader.mix([rows, mixture], [1, 1]), "sources[1] is a mixture"),
        (lambda: stloader.random_split(mixture, [0.5, 0.5]), "mix last"),
        (lambda: loader_of(mixture, 10, weights=ones), "mixture"),
        (lambda: loader_of(mixture, None, batch_sampler=[[0]]), "mixture", "sampler"),
    ):
        with refused(ValueError, *words):
            call()
    tap.equal(len(ids_of(loader_of(stloader.mix([rows[:0], rows], [0, 1]), 100))), 1000)


tap.done()
