/* Keys from seeds. Saved states depend on these values, so they never change. */
#ifndef STL_BASE_RANDOM_H
#define STL_BASE_RANDOM_H

#include <stdint.h>

/* The SplitMix64 finaliser: a bijection in which every bit affects every other. */
static inline uint64_t stl_mix(uint64_t x)
{
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

/* The `index`th key under `key`. */
static inline uint64_t stl_derive(uint64_t key, uint64_t index)
{
    return stl_mix(key + (index + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

#endif
