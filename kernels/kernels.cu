/* The kernels' entry points, as lib/device/device.h lists them. */
#include "move.cuh"
#include "table.cuh"

#define KERNEL extern "C" __global__ void __launch_bounds__(STL_GATHER_THREADS)

KERNEL stl_gather(const stl_gather_launch launch)
{
    const stl_gather_job job = launch.jobs[blockIdx.y];
    move_pieces<false>(job.program, job.pieces, job.out,
                       [&](const stl_program &program, uint64_t piece) {
                           return stl_piece_address(&job, &program, piece);
                       });
}

KERNEL stl_table_claim_ids(const stl_table_call call)
{
    for (uint64_t i = thread_number(); i < call.count; i += thread_count())
        claim_id(call, i);
}

KERNEL stl_table_gather_rows(const stl_table_call call)
{
    if (!stl_call_cancelled(&call))
        move_pieces<false>(call.program, call.count, call.rows,
                           [&](const stl_program &, uint64_t i) { return stl_call_row(&call, i); });
}

KERNEL stl_table_scatter_rows(const stl_table_call call)
{
    if (!stl_call_cancelled(&call))
        move_pieces<true>(call.program, call.count, call.rows,
                          [&](const stl_program &, uint64_t i) {
                              return stl_call_last_of(&call, i) == i ? stl_call_row(&call, i) : 0;
                          });
}

KERNEL stl_table_list_ids(const stl_table_call call)
{
    for (uint64_t i = thread_number(); i < call.count; i += thread_count())
        stl_call_list_id(&call, i);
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
