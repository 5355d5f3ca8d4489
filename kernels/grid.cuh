/* What kernels share that spread a list over all threads of their grid. */
#ifndef STL_KERNELS_GRID_CUH
#define STL_KERNELS_GRID_CUH

#include "buckets.h"
#include "gather.h"

static __device__ __forceinline__ uint64_t thread_number()
{
    return uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

static __device__ __forceinline__ uint64_t thread_count()
{
    return uint64_t{gridDim.x} * blockDim.x;
}

/* Writes the sum of the sizes before each bucket. Each thread sums a few buckets, and a prefix sum
 * over the block joins those. Every thread of the block must call this. */
static __device__ __forceinline__ void find_starts(uint32_t *starts, const uint32_t *sizes)
{
    constexpr uint32_t each = STL_BUCKETS / STL_GATHER_THREADS;
    __shared__ uint32_t ends[STL_GATHER_THREADS];
    const uint32_t first = threadIdx.x * each;
    uint32_t mine = 0;
    for (uint32_t i = first; i < first + each; i++) {
        starts[i] = mine;
        mine += sizes[i];
    }
    uint32_t before = 0;
    for (uint32_t distance = 1; distance < STL_GATHER_THREADS; distance *= 2) {
        ends[threadIdx.x] = before + mine;
        __syncthreads();
        if (threadIdx.x >= distance)
            before += ends[threadIdx.x - distance];
        __syncthreads();
    }
    for (uint32_t i = first; i < first + each; i++)
        starts[i] += before;
    __syncthreads();
}

#endif
