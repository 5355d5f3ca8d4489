#!/usr/bin/env python3
"""The orders and the random split, against programs that follow docs/order.md and docs/rows.md."""

import collections
import itertools

from lib import tap
from lib.support import loader_on, np, stloader

WORD = 2**64


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


def derive(key, index):
    return mix((key + (index + 1) * 0x9E3779B97F4A7C15) % WORD)


def scramble(digit, key):
    x = (digit ^ key) * 0x9E3779B1 % 2**32
    return (x ^ x >> 15) * 0x85EBCA6B % 2**32


def ceil_div(a, b):
    return -(-a // b)


def permute(count, key, value):
    domain = max(count, 64)
    low_radix = 2 ** ceil_div((domain - 1).bit_length(), 2)
    high_radix = ceil_div(domain, low_radix)
    while True:
        high, low = divmod(value, low_radix)
        for turn in range(24 if count < 65536 else 8):
            round_key = derive(key, turn) % 2**32
            if turn % 2:
                high = (high + scramble(low, round_key) * high_radix // 2**32) % high_radix
            else:
                low ^= scramble(high, round_key) * low_radix // 2**32
        value = high * low_radix + low
        if value < count:
            return value


def exact_order(rows, seed, epoch, count):
    return [permute(rows, derive(mix(seed), epoch), position) for position in range(count)]


def block_lanes(rows, seed, epoch, block_rows, window_rows, lanes, chunks=()):
    key = derive(mix(seed), epoch)
    starts = [0] if chunks else list(range(0, rows, block_rows))
    for end in itertools.accumulate(chunks):
        if end - starts[-1] >= block_rows and end < rows:
            starts.append(end)
    sequence = itertools.chain(*shuffled(list(map(range, starts, [*starts[1:], rows])), key))
    longest = ceil_div(rows, lanes)
    window = ceil_div(longest, ceil_div(longest, window_rows))
    for lane in range(lanes):
        stretch = list(itertools.islice(sequence, len(range(lane, rows, lanes))))
        order = []
        for index, start in enumerate(range(0, len(stretch), window)):
            part = stretch[start : start + window]
            part_key = derive(derive(mix(key), lane), index)
            order += [part[permute(len(part), part_key, i)] for i in range(len(part))]
        yield order


def scale(key, count):
    return key * count // WORD


def shuffled(entries, key):
    return [entries[permute(len(entries), key, at)] for at in range(len(entries))]


def alias_table(weights):
    """Each row's own units, each cell's alias, and the units of a cell."""
    cell = 2 ** (63 - len(weights).bit_length())
    ratios = [weight / max(weights) for weight in weights]
    total = lost = fraction = 0.0
    for ratio in ratios:
        term = ratio - lost
        total, lost = total + term, (total + term - total) - term
    units, aliases = [], {}
    for ratio in ratios:
        whole, fraction = divmod(fraction + ratio * (len(weights) * cell / total), 1)
        units.append(int(whole))
    heaviest = max(row for row, ratio in enumerate(ratios) if ratio == 1)
    units[heaviest] += len(weights) * cell - sum(units)
    for row in range(len(weights)):
        lacking = row
        while lacking <= row and units[lacking] < cell and lacking not in aliases:
            donor = aliases[lacking] = next(at for at, count in enumerate(units) if count > cell)
            units[donor] -= cell - units[lacking]
            lacking = donor
    return units, aliases, cell


def weighted_order(weights, seed, epoch, count):
    units, aliases, cell = alias_table(weights)
    for position in range(count):
        random = derive(derive(mix(seed), epoch), position)
        row = scale(random, len(weights))
        yield row if mix(random) % cell < units[row] else aliases[row]


Node = collections.namedtuple("Node", "share left right")


def mixture_tree(numbers, weights):
    """A Node or a source's number, and its weight."""
    if len(numbers) == 1:
        return numbers[0], weights[numbers[0]] / max(weights)
    left, left_weight = mixture_tree(numbers[: len(numbers) // 2], weights)
    right, right_weight = mixture_tree(numbers[len(numbers) // 2 :], weights)
    weight = left_weight + right_weight
    return Node(min(int(left_weight / weight * WORD), WORD - 1), left, right), weight


def follow_draw(node, draw, quota):
    """The draw's source, its number among that source's draws, and the source's quota."""
    if not isinstance(node, Node):
        return node, draw, quota
    before, after = ((n * node.share + WORD // 2) // WORD for n in (draw, draw + 1))
    if after > before:
        return follow_draw(node.left, before, scale(node.share, quota))
    return follow_draw(node.right, draw - before, scale(WORD - node.share, quota))


def pass_rows(rows, key, shuffle, block_rows):
    if shuffle != "block":
        return shuffled(range(rows), key) if shuffle else range(rows)
    starts = shuffled(range(0, rows, block_rows), key)
    return [row for start in starts for row in range(start, min(start + block_rows, rows))]


def mix_piece(rows, positions, key, quota, own_rounds, lanes, run):
    """The row at each of the piece's positions."""
    own = quota * len(own_rounds)
    lists = [rows[lane * own : (lane + 1) * own] for lane in range(lanes)] + [rows[lanes * own :]]
    lists = [iter(shuffled(entries, derive(key, lane))) for lane, entries in enumerate(lists)]
    for number, in_run in itertools.groupby(positions, lambda position: position // run):
        for rank, position in enumerate(in_run):
            is_own = rank < quota and number // lanes in own_rounds
            yield position, next(lists[number % lanes if is_own else lanes])


def mixture_order(
    sizes, weights, rows, seed, epoch, shuffle, block_rows, window_rows, lanes, batch
):
    run = batch if lanes > 1 else 1
    round_rows, rounds = lanes * run, ceil_div(rows, lanes * run)
    window = round_rows * ceil_div(rounds, ceil_div(rounds, max(1, window_rows // run)))
    tree, _ = mixture_tree([number for number, weight in enumerate(weights) if weight], weights)
    first = epoch % ((WORD - 1) // rows) * rows
    draws = [follow_draw(tree, first + at, run if lanes > 1 else 0) for at in range(rows)]
    pieces = collections.defaultdict(list)
    for position, (source, draw, _) in enumerate(draws):
        pieces[source, draw // sizes[source], position // window].append(position)
    order = [None] * rows
    for (source, number, _), positions in pieces.items():
        key = derive(derive(mix(seed), source), number)
        _, draw, quota = draws[positions[0]]
        entry = draw % sizes[source]
        listed = pass_rows(sizes[source], key, shuffle, block_rows)[entry : entry + len(positions)]
        found = zip(positions, listed, strict=True)
        if shuffle == "block":
            others = {at for at, drawn in enumerate(draws) if drawn[0] == source} - set(positions)
            own_rounds = {at // round_rows for at in positions} - {
                at // round_rows for at in others
            }
            own_rounds.discard(rows // round_rows)  # a short last round
            found = mix_piece(
                listed, positions, derive(mix(key), entry), quota, own_rounds, lanes, run
            )
        for position, row in found:
            order[position] = sum(sizes[:source]) + row
    return order


def pattern(key, number, count, length):
    places = set()
    for top in range(length - count, length):
        place = scale(derive(derive(derive(derive(key, 2), number), count), top), top + 1)
        places.add(top if place in places else place)
    return places


def smaller_side(rows, size, key):
    share = ceil_div(size * WORD, rows)
    offset = scale(derive(key, 0), WORD - 1 - share * rows % WORD)
    is_sparse = share < 2**58
    length = next(2**b for b in range(64) if 2**b * share >= WORD) if is_sparse else 256
    for start in range(0, rows, length):
        end = min(start + length, rows)
        count = (end * share + offset) // WORD - (start * share + offset) // WORD
        random = derive(derive(key, 1), start)
        if is_sparse:
            first, second = scale(random, end - start), scale(mix(random), end - start - 1)
            places = [first, second + (second >= first)][:count]
        elif end - start < 256:
            places = pattern(key, 16, count, end - start)
        else:
            places = [(at - (random >> 56)) % 256 for at in pattern(key, random % 16, count, 256)]
        yield from (start + place for place in places)


def split_parts(rows, sizes, key):
    if len(sizes) == 1:
        return [rows]
    first, second = sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]
    size = min(sum(first), sum(second))
    chosen = set(smaller_side(len(rows), size, derive(key, 0))) if size else ()
    in_first = [(at in chosen) == (size == sum(first)) for at in range(len(rows))]
    sides = [
        [row for row, flag in zip(rows, in_first, strict=True) if flag == side]
        for side in (True, False)
    ]
    return split_parts(sides[0], first, derive(key, 1)) + split_parts(
        sides[1], second, derive(key, 2)
    )


def endless(rows):
    """An array that takes no memory, whatever its length."""
    return stloader.open(np.broadcast_to(np.zeros(1, np.uint8), (rows,)))


def delivered(rows, epoch, count, **options):
    """The first ids of a mixture, or of a dataset with this many rows."""
    array = endless(rows) if isinstance(rows, int) else rows
    with loader_on("cpu", array, 50, with_index=True, **options) as loader:
        loader.set_epoch(epoch)
        return list(itertools.islice((int(i) for _, ids in loader for i in ids), count))


@tap.test("the exact shuffle")
def _():
    small = (1, 2, 63, 64, 65, 1000, 65535, 65536, 10**6 + 3)
    for rows in (*small, 2**32, 2**33, 2**33 + 1, 9 * 10**9, 2**62 + 1):
        for seed, epoch in ((0, 0), (7, 1), (2**64 - 1, 12345)):
            count = min(rows, 200)
            got = delivered(rows, epoch, count, shuffle=True, seed=seed)
            tap.equal(got, exact_order(rows, seed, epoch, count))


@tap.test("the block shuffle")
def _():
    cases = (1, 4, 9, 1), (1001, 8, 100, 1), (1001, 7, 60, 3), (300, 1, 40, 2), (3000, 2, 3000, 1)
    for rows, block, window, lanes in cases:
        options = {"shuffle": "block", "block_bytes": block, "shuffle_window": window, "seed": 5}
        for rank, lane in enumerate(block_lanes(rows, 5, 2, block, window, lanes)):
            got = delivered(rows, 2, None, rank=rank, world_size=lanes, pad=False, **options)
            tap.equal(got, lane)


@tap.test("weighted draws")
def _():
    skewed = (np.random.default_rng(0).pareto(1, 300) * (np.arange(300) % 4 > 0)).tolist()
    for weights, seed, epoch in ([2.0], 0, 0), ([0, 1, 3, 3], 1, 2), (skewed, 2**64 - 1, 12345):
        got = delivered(len(weights), epoch, None, weights=weights, num_samples=3000, seed=seed)
        tap.equal(got, list(weighted_order(weights, seed, epoch, 3000)))


@tap.test("mixtures")
def _():
    sizes, weights, rows = [400, 9, 50, 1, 700, 130], [5, 0.3, 0, 0.11, 2, 2.5], 1730
    mixture = stloader.mix([endless(size) for size in sizes], weights, rows)
    orders = (False, 1), (True, 2), ("block", 1), ("block", 3)
    for (shuffle, lanes), epoch in itertools.product(orders, (0, 3, 2**63 - 1)):
        order = mixture_order(sizes, weights, rows, 9, epoch, shuffle, 8, 260, lanes, 50)
        blocks = {"block_bytes": 8, "shuffle_window": 260} if shuffle == "block" else {}
        options = {"shuffle": shuffle, "seed": 9, "world_size": lanes, "drop_last": True, **blocks}
        for rank in range(lanes):
            kept = range(rows - rows % (50 * lanes))
            expected = [order[at] for at in kept if at // 50 % lanes == rank]
            tap.equal(delivered(mixture, epoch, None, rank=rank, **options), expected)


@tap.test("random splits")
def _():
    cases = [3, 3], [900, 124], [4000, 70, 0, 31, 2000], [63 * 64, 64], [5000, 1], [9, 20_000]
    for sizes, seed in itertools.product(cases, (0, 2**64 - 1)):
        parts = stloader.random_split(stloader.open(np.arange(sum(sizes))), sizes, seed)
        expected = split_parts(list(range(sum(sizes))), sizes, mix(seed ^ 0x73706C6974))
        tap.equal([part.read().tolist() for part in parts], expected)


@tap.test("the block shuffle of chunks")
def _():
    for chunks, block_bytes, block_rows in [
        ([7] * 30 + [3], 8 * 24, 21),
        ([7] * 30 + [3], 8, 7),
        ([40, 3, 0, 25, 25, 2, 60, 9, 9, 9, 30, 1], 8 * 15, 15),
        ([40, 3, 0, 25, 25, 2, 60, 9, 9, 9, 30, 1], 8, 10),
    ]:
        starts = [0, *itertools.accumulate(chunks)]
        array = stloader.from_chunks(lambda k, at=starts: range(at[k], at[k + 1]), chunks, "int64")
        options = {"shuffle": "block", "block_bytes": block_bytes, "shuffle_window": 8 * 90}
        for rank, lanes in (0, 1), (1, 3):
            with loader_on(
                "cpu", array, 1, rank=rank, world_size=lanes, seed=4, **options
            ) as loader:
                tap.equal(loader.state_dict()["block_rows"], block_rows)
                for epoch in range(3):
                    expected = list(block_lanes(213, 4, epoch, block_rows, 90, lanes, chunks))
                    tap.equal([int(batch[0]) for batch in loader], expected[rank])


tap.done()
