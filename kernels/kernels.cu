/* The kernels' entry points, as lib/device/device.h lists them. */
#include "move.cuh"
#include "table.cuh"

#define KERNEL extern "C" __global__ void __launch_bounds__(STL_GATHER_THREADS)

KERNEL stl_gather(const stl_gather_launch launch)
{
    const stl_gather_job job = launch.jobs[blockIdx.y];
    move_pieces<false>(job.program, job.pieces, Packed{job.out, job.pieces, nullptr},
                       [&](const stl_program &program, uint64_t piece) {
                           return stl_piece_address(&job, &program, piece);
                       });
}

KERNEL stl_table_claim_ids(const stl_table_call call)
{
    for (uint64_t i = thread_number(); i < call.count; i += thread_count())
        claim_id(call, i);
}

static __device__ __forceinline__ Packed callers_rows(const stl_table_call &call)
{
    return {call.rows, stl_call_callers_rows(&call),
            reinterpret_cast<const uint32_t *>(call.places)};
}

KERNEL stl_table_gather_rows(const stl_table_call call)
{
    if (!stl_call_cancelled(&call))
        move_pieces<false>(call.program, call.count, callers_rows(call),
                           [&](const stl_program &, uint64_t i) { return stl_call_row(&call, i); });
}

KERNEL stl_table_scatter_rows(const stl_table_call call)
{
    if (!stl_call_cancelled(&call))
        move_pieces<true>(call.program, call.count, callers_rows(call),
                          [&](const stl_program &, uint64_t i) {
                              return stl_call_writes(&call, i) ? stl_call_row(&call, i) : 0;
                          });
}

KERNEL stl_table_count_ids(const stl_table_sort sort)
{
    stl_buckets *buckets = reinterpret_cast<stl_buckets *>(sort.buckets);
    for (uint64_t i = thread_number(); i < sort.call.count; i += thread_count())
        atomicAdd(&buckets->sizes[stl_sort_bucket(&sort, i)], 1);
}

KERNEL stl_table_sort_ids(const stl_table_sort sort)
{
    __shared__ uint32_t starts[STL_BUCKETS];
    stl_buckets *buckets = reinterpret_cast<stl_buckets *>(sort.buckets);
    find_starts(starts, buckets->sizes);
    for (uint64_t i = thread_number(); i < sort.call.count; i += thread_count()) {
        const uint32_t bucket = stl_sort_bucket(&sort, i);
        stl_sort_place(&sort, i, starts[bucket] + atomicAdd(&buckets->placed[bucket], 1));
    }
}

KERNEL stl_table_sum_repeats(const stl_table_call call)
{
    for_each_element(call, [&](uint64_t i, uint64_t last, uint64_t element) {
        if (i != last)
            add_to_sum(call, last * call.row_elements + element,
                       stl_call_addend(&call, i, element));
    });
}

KERNEL stl_table_add_rows(const stl_table_call call)
{
    for_each_element(call, [&](uint64_t i, uint64_t last, uint64_t element) {
        if (i == last)
            stl_call_add_element(&call, i, element);
    });
}
