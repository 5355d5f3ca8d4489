/* The row id at one position of an epoch, for a GPU thread. It gives the same values as
 * lib/sampler, which computes many at once in the CPU's vector registers. docs/order.md defines
 * them. */
#ifndef STL_KERNELS_ORDER_H
#define STL_KERNELS_ORDER_H

#include "random.h"

/* One epoch of the file order, the exact shuffle or the block shuffle without cuts. */
struct stl_kernel_order {
    uint64_t shuffle; /* stl_shuffle */
    uint64_t rows;
    uint64_t key;

    /* Of the block shuffle, as in struct stl_order and struct stl_block_sequence. */
    uint64_t lanes;
    uint64_t lane_window;
    uint64_t block_rows;
    uint64_t blocks;
    uint64_t short_end;
};

/* The number of bits that a value above 0 needs. */
STL_INLINE uint32_t stl_bit_length(uint64_t value)
{
#ifdef __CUDA_ARCH__
    return 64 - (uint32_t)__clzll((long long)value);
#else
    return 64 - (uint32_t)__builtin_clzll(value);
#endif
}

STL_INLINE uint32_t stl_scramble_digit(uint32_t digit, uint64_t key, uint32_t round)
{
    const uint32_t x = (digit ^ (uint32_t)stl_derive(key, round)) * 0x9e3779b1U;
    return (x ^ x >> 15) * 0x85ebca6bU;
}

/* The keyed permutation of 0 .. count - 1: a Feistel network on a low and a high digit. A result of
 * `count` or more goes through it again. */
STL_INLINE uint64_t stl_permute_one(uint64_t value, uint64_t count, uint64_t key)
{
    const uint64_t largest = (count > 64 ? count : 64) - 1;
    const uint32_t low_bits = (stl_bit_length(largest) + 1) / 2;
    const uint64_t high_radix = (largest >> low_bits) + 1;
    const uint32_t rounds = count < 65536 ? 24 : 8;
    do {
        uint64_t high = value >> low_bits;
        uint32_t low = (uint32_t)(value - (high << low_bits));
        for (uint32_t round = 0; round < rounds; round += 2) {
            low ^= stl_scramble_digit((uint32_t)high, key, round) >> (32 - low_bits);
            high += stl_scramble_digit(low, key, round + 1) * high_radix >> 32;
            high -= high >= high_radix ? high_radix : 0;
        }
        value = high << low_bits | low;
    } while (value >= count);
    return value;
}

/* Which place in the shuffled sequence of blocks a position gets. Each lane has one stretch of that
 * sequence, and permutes it window by window. */
STL_INLINE uint64_t stl_block_place(const struct stl_kernel_order *order, uint64_t position)
{
    const uint64_t lane = position % order->lanes, entry = position / order->lanes;
    const uint64_t share = order->rows / order->lanes, longer_lanes = order->rows % order->lanes;
    const uint64_t lane_start = lane * share + (lane < longer_lanes ? lane : longer_lanes);
    const uint64_t window = entry / order->lane_window, before = window * order->lane_window;
    const uint64_t left = share + (lane < longer_lanes) - before;
    const uint64_t key = stl_derive(stl_derive(stl_mix(order->key), lane), window);
    return lane_start + before +
           stl_permute_one(entry - before, left < order->lane_window ? left : order->lane_window,
                           key);
}

/* A position past the epoch's end wraps to its start. */
STL_INLINE uint64_t stl_kernel_order_id(const struct stl_kernel_order *order, uint64_t position)
{
    if (position >= order->rows)
        position %= order->rows;
    if (order->shuffle == STL_SHUFFLE_NONE)
        return position;
    if (order->shuffle == STL_SHUFFLE_FULL)
        return stl_permute_one(position, order->rows, order->key);
    uint64_t place = stl_block_place(order, position);
    /* After the one short block, count on as if it were whole. */
    if (place >= order->short_end)
        place += order->blocks * order->block_rows - order->rows;
    const uint64_t block = stl_permute_one(place / order->block_rows, order->blocks, order->key);
    return block * order->block_rows + place % order->block_rows;
}

#endif
