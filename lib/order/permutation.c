#include "order/permutation.h"

#include "base/math.h"
#include "base/random.h"
#include "base/vectorize.h"

/* Narrow digits mix slowly, so small counts get a larger domain and more rounds. */
#define LEAST_DOMAIN 64
#define SMALL_COUNT 65536
#define LANES 64
#define NARROW_RADIX 65536

void stl_permutation_init(struct stl_permutation *permutation, uint64_t count, uint64_t key)
{
    const uint64_t domain = stl_max(count, LEAST_DOMAIN);
    const uint32_t bits = 64 - (uint32_t)__builtin_clzll(domain - 1);
    permutation->count = count;
    permutation->low_bits = (bits + 1) / 2;
    permutation->high_radix = (uint32_t)stl_div_up(domain, UINT64_C(1) << permutation->low_bits);
    permutation->rounds = count < SMALL_COUNT ? STL_MAX_ROUNDS : 8;
    for (uint32_t i = 0; i < permutation->rounds; i++)
        permutation->keys[i] = (uint32_t)stl_derive(key, i);
}

/* Only the high bits of the result are good. */
STL_LOOP uint32_t scramble(uint32_t digit, uint32_t key)
{
    uint32_t x = (digit ^ key) * 0x9e3779b1U;
    return (x ^ x >> 15) * 0x85ebca6bU;
}

/* The high word of x * radix. Vectors do this much faster where no product needs 64 bits. */
STL_LOOP uint32_t scale(uint32_t x, uint32_t radix, bool narrow)
{
    if (narrow)
        return ((x >> 16) * radix + ((x & 0xffff) * radix >> 16)) >> 16;
    return (uint32_t)((uint64_t)x * radix >> 32);
}

STL_LOOP void turn(uint32_t *high, const uint32_t *low, size_t count, uint32_t key, uint32_t radix,
                   bool inverse, bool narrow)
{
    for (size_t i = 0; i < count; i++) {
        const uint32_t by = scale(scramble(low[i], key), radix, narrow);
        const uint32_t sum = high[i] + (inverse ? radix - by : by);
        high[i] = sum - radix < sum ? sum - radix : sum;
    }
}

/* Returns whether any result may be beyond the permutation's count. */
STL_LOOP bool network(const struct stl_permutation *permutation, uint64_t *values, size_t count,
                      bool inverse)
{
    const uint32_t low_bits = permutation->low_bits;
    const uint32_t radix = permutation->high_radix;
    uint32_t low[LANES], high[LANES];
    for (size_t i = 0; i < count; i++) {
        high[i] = (uint32_t)(values[i] >> low_bits);
        low[i] = (uint32_t)(values[i] - ((uint64_t)high[i] << low_bits));
    }
    for (uint32_t step = 0; step < permutation->rounds; step++) {
        const uint32_t round = inverse ? permutation->rounds - 1 - step : step;
        const uint32_t key = permutation->keys[round];
        if (round % 2 == 0) {
            for (size_t i = 0; i < count; i++)
                low[i] ^= scramble(high[i], key) >> (32 - low_bits);
        } else if (radix <= NARROW_RADIX) {
            turn(high, low, count, key, radix, inverse, true);
        } else {
            turn(high, low, count, key, radix, inverse, false);
        }
    }
    uint32_t highest = 0;
    for (size_t i = 0; i < count; i++) {
        values[i] = (uint64_t)high[i] << low_bits | low[i];
        highest = high[i] > highest ? high[i] : highest;
    }
    return highest >= permutation->count >> low_bits;
}

STL_LOOP void walk(const struct stl_permutation *permutation, uint64_t *values, size_t count,
                   bool inverse)
{
    for (size_t at = 0; at < count; at += LANES) {
        const size_t lanes = stl_min(count - at, LANES);
        const bool strayed = lanes == LANES ? network(permutation, values + at, LANES, inverse)
                                            : network(permutation, values + at, lanes, inverse);
        for (size_t i = at; strayed && i < at + lanes; i++)
            while (values[i] >= permutation->count)
                network(permutation, values + i, 1, inverse);
    }
}

STL_LOOP void walk_either(const struct stl_permutation *permutation, uint64_t *values, size_t count,
                          bool inverse)
{
    if (inverse)
        walk(permutation, values, count, true);
    else
        walk(permutation, values, count, false);
}

STL_VECTORIZED(permute, walk_either,
               (const struct stl_permutation *permutation, uint64_t *values, size_t count,
                bool inverse),
               (permutation, values, count, inverse))

void stl_permutation_apply(const struct stl_permutation *permutation, uint64_t *values,
                           size_t count)
{
    permute(permutation, values, count, false);
}

void stl_permutation_invert(const struct stl_permutation *permutation, uint64_t *values,
                            size_t count)
{
    permute(permutation, values, count, true);
}
