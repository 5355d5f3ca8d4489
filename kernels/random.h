/* Makes pseudo-random numbers from seeds. The shuffles are built on them, and a saved loader state
 * must give the same order in every release, so the results must never change. */
#ifndef STL_KERNELS_RANDOM_H
#define STL_KERNELS_RANDOM_H

#include "element.h"

/* Scrambles a number, with the finaliser of SplitMix64. Different inputs give different results,
 * and each input bit affects all the bits of the result. */
STL_INLINE uint64_t stl_mix(uint64_t x)
{
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

/* Returns entry `index` of the random sequence that has the seed `key`. The result can serve as the
 * key of a further sequence. */
STL_INLINE uint64_t stl_derive(uint64_t key, uint64_t index)
{
    return stl_mix(key + (index + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

#endif
