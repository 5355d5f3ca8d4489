#!/usr/bin/env python3
"""The order, against a second implementation that follows docs/order.md step by step."""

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


def block_lanes(rows, seed, epoch, block_rows, window_rows, lanes):
    key = derive(mix(seed), epoch)
    blocks = ceil_div(rows, block_rows)
    starts = [permute(blocks, key, slot) * block_rows for slot in range(blocks)]
    sequence = (row for start in starts for row in range(start, min(start + block_rows, rows)))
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


def delivered(rows, epoch, count, **options):
    """The first ids of a dataset that takes no memory, whatever its length."""
    array = stloader.open(np.broadcast_to(np.zeros(1, np.uint8), (rows,)))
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
    for rows, block, window, lanes in ((1, 4, 9, 1), (1001, 8, 100, 1), (1001, 7, 60, 3)):
        options = {"shuffle": "block", "block_bytes": block, "shuffle_window": window, "seed": 5}
        for rank, lane in enumerate(block_lanes(rows, 5, 2, block, window, lanes)):
            got = delivered(rows, 2, None, rank=rank, world_size=lanes, pad=False, **options)
            tap.equal(got, lane)


tap.done()
