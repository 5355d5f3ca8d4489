/* The loop of the kernel that spans.h describes. Each warp takes some moves, one after another. */
#ifndef STL_KERNELS_SPANS_CUH
#define STL_KERNELS_SPANS_CUH

#include "grid.cuh"
#include "move.cuh"
#include "spans.h"

#define WARP_THREADS 32

/* Copies a move in items of sixteen source bytes, as move.cuh does. A flat move is one long run.
 * Its first item is cut short, so that the others are stored at aligned addresses. */
static __device__ __forceinline__ void copy_move(const stl_span_job &job,
                                                 const stl_program &program,
                                                 const stl_span_move &move, uint32_t lane)
{
    const uint32_t in_bytes = program.in_bytes, per_item = STL_VECTOR_BYTES / in_bytes;
    const bool flat = stl_moves_are_flat(&job, &program);
    const uint64_t first_index = move.place * program.runs * program.run_elements;
    const uint64_t run_elements = program.run_elements * (flat ? move.pieces : 1);
    const uint64_t lead = flat ? first_index & (per_item - 1) : 0;
    const uint64_t run_items = ((lead + run_elements) * in_bytes + 15) / STL_VECTOR_BYTES;
    const uint64_t items = flat ? run_items : run_items * program.runs * move.pieces;
    const uint64_t source = move.source + static_cast<uint64_t>(program.shift);

    for (uint64_t at = lane; at < items; at += WARP_THREADS * STL_GATHER_LOADS) {
        Item item[STL_GATHER_LOADS];
        Fetch loaded[STL_GATHER_LOADS];
#pragma unroll
        for (int k = 0; k < STL_GATHER_LOADS; k++) {
            const uint64_t number = at + k * WARP_THREADS;
            item[k].count = 0;
            if (number >= items)
                continue;
            const uint64_t run = flat ? 0 : number / run_items;
            const uint64_t start = (number - run * run_items) * per_item;
            const uint64_t in_run = max(start, lead) - lead;
            item[k].count = min(start + per_item - lead, run_elements) - in_run;
            item[k].index = first_index + run * run_elements + in_run;
            item[k].source =
                source + in_run * in_bytes + (flat ? 0 : stl_move_run_offset(&job, &program, run));
            loaded[k] = fetch(item[k].source & ~STL_ADDRESS_SWAPPED, item[k].count * in_bytes);
        }
#pragma unroll
        for (int k = 0; k < STL_GATHER_LOADS; k++)
            if (item[k].count)
                store_item(program, item[k], realign(loaded[k], item[k].source & 15),
                           job.out + item[k].index * program.out_bytes);
    }
}

static __device__ __forceinline__ void make_move(const stl_span_job &job,
                                                 const stl_program &program,
                                                 const stl_span_move &move, uint32_t lane)
{
    const uint64_t piece_elements = program.runs * program.run_elements;
    const uint64_t first_index = move.place * piece_elements;
    for (uint64_t i = lane; i < move.pieces * piece_elements; i += WARP_THREADS) {
        /* Only pieces of one element have a step. */
        const stl_bits bits = {move.source + i * move.step, 0};
        stl_store_element(job.out + (first_index + i) * program.out_bytes,
                          stl_steps_apply(program.steps, program.step_count, bits, first_index + i),
                          program.out_bytes);
    }
}

/* The list of moves is in host memory. So each thread of a warp loads one, and shows it to the
 * others when its turn comes. */
static __device__ __forceinline__ void run_moves(const stl_span_job &job)
{
    __shared__ stl_program program;
    load_program(program, job.program);

    const uint32_t lane = threadIdx.x % WARP_THREADS;
    const uint64_t warps = job.blocks * (STL_GATHER_THREADS / WARP_THREADS);
    const uint64_t share = (job.move_count + warps - 1) / warps;
    const uint64_t begin = thread_number() / WARP_THREADS * share;
    const uint64_t end = min(job.move_count, begin + share);
    for (uint64_t first = begin; first < end; first += WARP_THREADS) {
        const uint32_t count = min(uint64_t{WARP_THREADS}, end - first);
        stl_span_move mine = {};
        if (lane < count)
            mine = reinterpret_cast<const stl_span_move *>(job.moves)[first + lane];
        for (uint32_t turn = 0; turn < count; turn++) {
            const stl_span_move move = {
                __shfl_sync(~0u, mine.source, turn), __shfl_sync(~0u, mine.place, turn),
                __shfl_sync(~0u, mine.pieces, turn), __shfl_sync(~0u, mine.step, turn)};
            if (job.makes)
                make_move(job, program, move, lane);
            else
                copy_move(job, program, move, lane);
        }
    }
}

#endif
