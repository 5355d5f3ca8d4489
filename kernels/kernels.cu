/* The kernels' entry points, as lib/device/device.h lists them. */
#include "colour.h"
#include "grid.cuh"
#include "look_ahead.h"
#include "move.cuh"
#include "picture.h"
#include "spans.cuh"

#define KERNEL extern "C" __global__ void __launch_bounds__(STL_GATHER_THREADS)

/* Copies scattered pieces of rows into a batch. Each row of the grid does one job. */
KERNEL stl_gather(const stl_gather_launch launch)
{
    const stl_gather_job job = launch.jobs[blockIdx.y];
    const Packed out = {job.out, job.pieces, reinterpret_cast<const uint32_t *>(job.places)};
    move_pieces<false>(job.program, job.pieces, out,
                       [&](const stl_program &program, uint64_t piece) {
                           return stl_piece_address(&job, &program, piece);
                       });
}

/* Writes ragged, padded and packed fields. Each row of the grid does one job. */
KERNEL stl_move_spans(const stl_span_launch launch)
{
    const stl_span_job job = launch.jobs[blockIdx.y];
    if (blockIdx.x < job.blocks)
        run_moves(job);
}

/* Turns nvJPEG's planes into pixels. Each row of the grid does one job. */
KERNEL stl_convert_colours(const stl_colour_launch launch)
{
    const stl_colour_job job = reinterpret_cast<const stl_colour_job *>(launch.jobs)[blockIdx.y];
    for (uint64_t i = thread_number(); i < job.region.height * job.region.width;
         i += thread_count())
        stl_convert_pixel(&job, static_cast<uint32_t>(i));
}

/* Crops, resizes and flips. Each row of the grid does one job, and a thread one pixel at a time. */
KERNEL stl_make_pictures(const stl_picture_launch launch)
{
    const stl_picture_job job = reinterpret_cast<const stl_picture_job *>(launch.jobs)[blockIdx.y];
    /* The blocks take rows of the picture in turn, about STL_PIXELS_IN_BLOCK pixels at once. */
    const uint32_t width = job.x.count, height = job.y.count;
    const uint32_t rows = max(STL_PIXELS_IN_BLOCK / max(width, 1U), 1U);
    for (uint32_t top = blockIdx.x * rows; top < height; top += gridDim.x * rows)
        for (uint32_t i = threadIdx.x; i < min(rows, height - top) * width; i += blockDim.x) {
            if (launch.dtype == STL_UINT8)
                stl_make_pixel(&launch, &job, STL_UINT8, top + i / width, i % width);
            else
                stl_make_pixel(&launch, &job, launch.dtype, top + i / width, i % width);
        }
}

/* Finds each row of a look-ahead. Writes its address, or counts it for the sort. */
KERNEL stl_find_rows(const stl_look_ahead_job job)
{
    stl_buckets *buckets = reinterpret_cast<stl_buckets *>(job.buckets);
    for (uint64_t i = thread_number(); i < job.count; i += thread_count()) {
        const uint64_t row = stl_look_ahead_row(&job, i);
        if (buckets) {
            reinterpret_cast<uint64_t *>(job.rows)[i] = row;
            atomicAdd(&buckets->sizes[stl_look_ahead_bucket(&job, row)], 1);
        } else {
            stl_look_ahead_write(&job, i, row);
        }
    }
}

/* Writes the counted rows' addresses bucket by bucket, and the index that each row had. */
KERNEL stl_sort_rows(const stl_look_ahead_job job)
{
    __shared__ uint32_t starts[STL_BUCKETS];
    stl_buckets *buckets = reinterpret_cast<stl_buckets *>(job.buckets);
    find_starts(starts, buckets->sizes);
    for (uint64_t i = thread_number(); i < job.count; i += thread_count()) {
        const uint64_t row = reinterpret_cast<const uint64_t *>(job.rows)[i];
        const uint64_t bucket = stl_look_ahead_bucket(&job, row);
        const uint32_t at = starts[bucket] + atomicAdd(&buckets->placed[bucket], 1);
        stl_look_ahead_write(&job, at, row);
        reinterpret_cast<uint32_t *>(job.places)[at] = static_cast<uint32_t>(i);
    }
}

#include "table_kernels.cuh"
