/* The parts of a table's kernels that need atomics. Those are only ever used on the GPU's own
 * memory: not every link carries them. */
#ifndef STL_KERNELS_TABLE_CUH
#define STL_KERNELS_TABLE_CUH

#include "table_sort.h"

static __device__ __forceinline__ uint64_t thread_number()
{
    return uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

static __device__ __forceinline__ uint64_t thread_count()
{
    return uint64_t{gridDim.x} * blockDim.x;
}

static __device__ __forceinline__ void cancel(const stl_table_call &call, uint64_t index)
{
    if (atomicExch(reinterpret_cast<unsigned long long *>(call.cancelled), call.serial) ==
        call.serial)
        return;
    volatile stl_bad_ids *report = reinterpret_cast<volatile stl_bad_ids *>(call.report);
    const uint64_t count = report->count;
    report->ids[count % STL_BAD_IDS] = static_cast<int64_t>(stl_call_id(&call, index));
    report->indices[count % STL_BAD_IDS] = index;
    __threadfence_system();
    report->count = count + 1;
}

static __device__ __forceinline__ void claim_id(const stl_table_call &call, uint64_t index)
{
    const uint64_t id = stl_call_id(&call, index);
    if (id >= call.table_rows) {
        cancel(call, index);
        return;
    }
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

/* The sum of the sizes before each bucket. The whole block takes part. */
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
    for (uint32_t reach = 1; reach < STL_GATHER_THREADS; reach *= 2) {
        ends[threadIdx.x] = before + mine;
        __syncthreads();
        if (threadIdx.x >= reach)
            before += ends[threadIdx.x - reach];
        __syncthreads();
    }
    for (uint32_t i = first; i < first + each; i++)
        starts[i] += before;
    __syncthreads();
}

/* Calls visit(index, the last index with the same id, element) for all of a call's rows. */
template <typename Visit>
static __device__ __forceinline__ void for_each_element(const stl_table_call &call, Visit visit)
{
    if (stl_call_cancelled(&call))
        return;
    for (uint64_t at = thread_number(); at < call.count * call.row_elements; at += thread_count()) {
        const uint64_t index = at / call.row_elements;
        visit(index, stl_call_last_of(&call, index), at - index * call.row_elements);
    }
}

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
