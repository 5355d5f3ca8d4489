/* Arithmetic on 64-bit sizes. */
#ifndef STL_BASE_MATH_H
#define STL_BASE_MATH_H

#include <stdbool.h>
#include <stdint.h>

#define STL_KIB (UINT64_C(1) << 10)
#define STL_MIB (UINT64_C(1) << 20)
#define STL_GIB (UINT64_C(1) << 30)

#define STL_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

__extension__ typedef unsigned __int128 stl_uint128;

/* These two return false on overflow. */
static inline bool stl_add(uint64_t a, uint64_t b, uint64_t *sum)
{
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool stl_mul(uint64_t a, uint64_t b, uint64_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

/* These three give UINT64_MAX or 0 where the result would overflow. They suit estimates and limits.
 */
static inline uint64_t stl_add_capped(uint64_t a, uint64_t b)
{
    uint64_t sum;
    return stl_add(a, b, &sum) ? sum : UINT64_MAX;
}

static inline uint64_t stl_mul_capped(uint64_t a, uint64_t b)
{
    uint64_t product;
    return stl_mul(a, b, &product) ? product : UINT64_MAX;
}

static inline uint64_t stl_sub_capped(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static inline uint64_t stl_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t stl_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* Returns -1, 0 or 1 if `a` is below, equal to or above `b`, as qsort expects. */
static inline int stl_compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* If `low` is above `high`, the result is `low`. */
static inline uint64_t stl_clamp(uint64_t value, uint64_t low, uint64_t high)
{
    return stl_max(low, stl_min(value, high));
}

static inline uint64_t stl_div_up(uint64_t a, uint64_t b)
{
    return a / b + (a % b != 0);
}

/* `value` times `fraction` / 2^64, rounded down. A random `fraction` gives a number below `value`.
 */
static inline uint64_t stl_scale(uint64_t fraction, uint64_t value)
{
    return (uint64_t)((stl_uint128)fraction * value >> 64);
}

/* These two round to a multiple of `alignment`, which is a power of two. */
static inline uint64_t stl_align_down(uint64_t value, uint64_t alignment)
{
    return value & ~(alignment - 1);
}

static inline uint64_t stl_align_up(uint64_t value, uint64_t alignment)
{
    return stl_align_down(stl_add_capped(value, alignment - 1), alignment);
}

/* The greatest common divisor. That of 0 and 0 is 1 here, so that callers can divide by it. */
static inline uint64_t stl_gcd(uint64_t a, uint64_t b)
{
    while (b) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a ? a : 1;
}

/* Multiplies the `count` lengths of a shape. Returns false if the product of those that are not 0
 * exceeds INT64_MAX. So even in an empty shape that is accepted, no stride can overflow. */
static inline bool stl_product(const uint64_t *lengths, uint32_t count, uint64_t *product)
{
    uint64_t nonzero = 1;
    bool empty = false;
    for (uint32_t i = 0; i < count; i++) {
        empty = empty || !lengths[i];
        nonzero = stl_mul_capped(nonzero, stl_max(lengths[i], 1));
    }
    *product = empty ? 0 : nonzero;
    return nonzero <= INT64_MAX;
}

#define STL_GROWTH_STEP (64 * STL_KIB)

/* The new size for a buffer of `present` bytes that is too small. It grows by at least half so that
 * it is replaced rarely, because freeing GPU or pinned memory stalls the GPU. */
static inline uint64_t stl_regrown(uint64_t present, uint64_t needed)
{
    return stl_align_up(stl_max(needed, present + present / 2), STL_GROWTH_STEP);
}

#endif
