/* The parts of a table's kernels that need atomics. Atomics are used only on the GPU's own
 * memory, because not every PCIe link supports them. */
#ifndef STL_KERNELS_TABLE_CUH
#define STL_KERNELS_TABLE_CUH

#include "grid.cuh"
#include "table_sort.h"

/* Checks the id at `index`. If the call has claims, also raises the id's entry there to index + 1,
 * so that the entry ends up naming the id's last index. */
static __device__ __forceinline__ void claim_id(const stl_table_call &call, uint64_t index)
{
    if (!stl_call_check_id(&call, index))
        return;
    const uint64_t id = stl_call_id(&call, index);
    uint32_t *claims = reinterpret_cast<uint32_t *>(call.claims);
    const uint32_t mine = static_cast<uint32_t>(index) + 1;
    for (uint64_t slot = stl_call_first_slot(&call, id); claims;
         slot = (slot + 1) & call.claim_mask) {
        const uint32_t holder = atomicCAS(claims + slot, 0, mine);
        if (!holder)
            return;
        if (stl_call_id(&call, holder - 1) == id) {
            atomicMax(claims + slot, mine);
            return;
        }
    }
}

/* Calls visit(index, the last index with the same id, element) for all of a call's rows. */
template <typename Visit>
static __device__ __forceinline__ void for_each_element(const stl_table_call &call, Visit visit)
{
    if (stl_is_cancelled(&call.cancel))
        return;
    for (uint64_t at = thread_number(); at < call.count * call.row_elements; at += thread_count()) {
        const uint64_t index = at / call.row_elements;
        visit(index, stl_call_last_of(&call, index), at - index * call.row_elements);
    }
}

/* An atomic addition. */
static __device__ __forceinline__ void add_double(double *sum, double addend)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600
    /* CUDA 12 still builds for GPUs that have no such instruction. */
    unsigned long long *bits = reinterpret_cast<unsigned long long *>(sum);
    for (unsigned long long guess = 0;;) {
        const unsigned long long found =
            atomicCAS(bits, guess, __double_as_longlong(stl_as_double(guess) + addend));
        if (found == guess)
            return;
        guess = found;
    }
#else
    atomicAdd(sum, addend);
#endif
}

/* Atomically adds to element `at` of the call's sums. `addend` has the bits of their dtype. */
static __device__ __forceinline__ void add_to_sum(const stl_table_call &call, uint64_t at,
                                                  uint64_t addend)
{
    if (call.sum_dtype == STL_FLOAT32)
        atomicAdd(reinterpret_cast<float *>(call.sums) + at,
                  stl_as_float(static_cast<uint32_t>(addend)));
    else if (call.sum_dtype == STL_FLOAT64)
        add_double(reinterpret_cast<double *>(call.sums) + at, stl_as_double(addend));
    else
        atomicAdd(reinterpret_cast<unsigned long long *>(call.sums) + at, addend);
}

#endif
