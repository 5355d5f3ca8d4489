#include "sampler/permutation.h"

#include "base/math.h"
#include "base/vectorize.h"
#include "random.h"

/* Narrow digits mix slowly, so small counts get a larger domain and more rounds. */
#define LEAST_DOMAIN 64
#define SMALL_COUNT 65536

#define GROUP 64 /* values that go through the network together, in vector registers */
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

/* Hashes a digit under a round's key. Only the high bits of the result are well mixed. */
STL_LOOP uint32_t scramble(uint32_t digit, uint32_t key)
{
    uint32_t x = (digit ^ key) * 0x9e3779b1U;
    return (x ^ x >> 15) * 0x85ebca6bU;
}

/* Computes x * radix / 2^32. With a `narrow` radix it avoids 64-bit products, which are slow in
 * vector registers, and gives the same result. */
STL_LOOP uint32_t scale(uint32_t x, uint32_t radix, bool narrow)
{
    if (narrow)
        return ((x >> 16) * radix + ((x & 0xffff) * radix >> 16)) >> 16;
    return (uint32_t)((uint64_t)x * radix >> 32);
}

/* One odd round: adds a hash of each low digit to its high digit, or subtracts it, modulo `radix`.
 */
STL_LOOP void shift_high_digits(uint32_t *high, const uint32_t *low, size_t count, uint32_t key,
                                uint32_t radix, bool inverse, bool narrow)
{
    for (size_t i = 0; i < count; i++) {
        const uint32_t by = scale(scramble(low[i], key), radix, narrow);
        const uint32_t sum = high[i] + (inverse ? radix - by : by);
        high[i] = sum - radix < sum ? sum - radix : sum;
    }
}

/* Takes up to GROUP values through all rounds. Returns whether any result may be out of range. */
STL_LOOP bool run_network(const struct stl_permutation *permutation, uint64_t *values, size_t count,
                          bool inverse)
{
    const uint32_t low_bits = permutation->low_bits;
    const uint32_t radix = permutation->high_radix;
    uint32_t low[GROUP], high[GROUP];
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
            shift_high_digits(high, low, count, key, radix, inverse, true);
        } else {
            shift_high_digits(high, low, count, key, radix, inverse, false);
        }
    }
    uint32_t highest = 0;
    for (size_t i = 0; i < count; i++) {
        values[i] = (uint64_t)high[i] << low_bits | low[i];
        highest = high[i] > highest ? high[i] : highest;
    }
    return highest >= permutation->count >> low_bits;
}

/* For a count below LEAST_DOMAIN, a value needs many passes through the network to come back into
 * range. So the network is run once on its whole domain, and the passes look the results up. */
STL_LOOP void permute_by_table(const struct stl_permutation *permutation, uint64_t *values,
                               size_t count, bool inverse)
{
    _Static_assert(LEAST_DOMAIN <= GROUP, "the domain goes through the network at once");
    uint64_t once[LEAST_DOMAIN], results[LEAST_DOMAIN];
    for (size_t i = 0; i < LEAST_DOMAIN; i++)
        once[i] = i;
    run_network(permutation, once, LEAST_DOMAIN, inverse);
    for (size_t i = 0; i < permutation->count; i++)
        for (results[i] = once[i]; results[i] >= permutation->count;)
            results[i] = once[results[i]];
    for (size_t i = 0; i < count; i++)
        values[i] = results[values[i]];
}

STL_LOOP void permute_values(const struct stl_permutation *permutation, uint64_t *values,
                             size_t count, bool inverse)
{
    if (permutation->count == 1)
        return;
    if (permutation->count < LEAST_DOMAIN) {
        permute_by_table(permutation, values, count, inverse);
        return;
    }
    /* A whole group gets a call of its own, so that the compiler knows its loops' length. */
    for (size_t at = 0; at < count; at += GROUP) {
        const size_t length = stl_min(count - at, GROUP);
        const bool any_out_of_range = length == GROUP
                                          ? run_network(permutation, values + at, GROUP, inverse)
                                          : run_network(permutation, values + at, length, inverse);
        for (size_t i = at; any_out_of_range && i < at + length; i++)
            while (values[i] >= permutation->count)
                run_network(permutation, values + i, 1, inverse);
    }
}

/* Makes `inverse` a constant, so that each direction gets loops without that test. */
STL_LOOP void permute_either_way(const struct stl_permutation *permutation, uint64_t *values,
                                 size_t count, bool inverse)
{
    if (inverse)
        permute_values(permutation, values, count, true);
    else
        permute_values(permutation, values, count, false);
}

STL_VECTORIZED(permute, permute_either_way,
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
