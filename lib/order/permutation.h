/* A keyed, invertible permutation of 0 .. count - 1, in constant memory. Saved states depend on its
 * values, so they never change.
 *
 * It is a Feistel network on two digits. The low digit is a power of two near the square root of
 * `count`, and the high one just large enough, so that few results fall beyond `count`; those are
 * put through again. */
#ifndef STL_ORDER_PERMUTATION_H
#define STL_ORDER_PERMUTATION_H

#include <stddef.h>
#include <stdint.h>

#define STL_MAX_ROUNDS 24

struct stl_permutation {
    uint64_t count;
    uint32_t low_bits;
    uint32_t high_radix;
    uint32_t rounds;
    uint32_t keys[STL_MAX_ROUNDS];
};

/* `count` is at most INT64_MAX. */
void stl_permutation_init(struct stl_permutation *permutation, uint64_t count, uint64_t key);

/* These replace each value, which must be below the permutation's count. */
void stl_permutation_apply(const struct stl_permutation *permutation, uint64_t *values,
                           size_t count);
void stl_permutation_invert(const struct stl_permutation *permutation, uint64_t *values,
                            size_t count);

#endif
