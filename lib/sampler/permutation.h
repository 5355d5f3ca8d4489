/* A keyed, invertible permutation of 0 .. count - 1, in constant memory. Saved states depend on its
 * values, so they never change. docs/order.md defines it.
 *
 * It is a Feistel network. A value is written as two digits, and each round changes one digit by a
 * hash of the other. The low digit's radix is a power of two near the square root of `count`, and
 * the high digit's is just large enough. So few results are `count` or more, and those go through
 * the network again. */
#ifndef STL_SAMPLER_PERMUTATION_H
#define STL_SAMPLER_PERMUTATION_H

#include <stddef.h>
#include <stdint.h>

#define STL_MAX_ROUNDS 24

struct stl_permutation {
    uint64_t count;
    uint32_t low_bits;
    uint32_t high_radix;
    uint32_t rounds;
    uint32_t keys[STL_MAX_ROUNDS]; /* one for each round */
};

/* `count` is at most INT64_MAX. */
void stl_permutation_init(struct stl_permutation *permutation, uint64_t count, uint64_t key);

/* Replace each value by its image or its preimage. Values must be below the permutation's count. */
void stl_permutation_apply(const struct stl_permutation *permutation, uint64_t *values,
                           size_t count);
void stl_permutation_invert(const struct stl_permutation *permutation, uint64_t *values,
                            size_t count);

#endif
