/* What the look-ahead's kernels are told to do. They find the addresses of the rows of many coming
 * batches, and can sort those by address. They also sort the addresses of one large part. C and
 * CUDA share this. */
#ifndef STL_KERNELS_LOOK_AHEAD_H
#define STL_KERNELS_LOOK_AHEAD_H

#include "buckets.h"
#include "order.h"
#include "run_table.h"

/* The positions of one rank's rows, through batches of equal length. */
struct stl_rank_positions {
    uint64_t first;  /* of the first batch's first row */
    uint64_t stride; /* from row to row within a batch */
    uint64_t batch_rows;
    uint64_t batch_step; /* from batch to batch */
};

STL_INLINE uint64_t stl_rank_position(const struct stl_rank_positions *positions, uint64_t index)
{
    const uint64_t batch = index / positions->batch_rows;
    return positions->first + batch * positions->batch_step +
           (index - batch * positions->batch_rows) * positions->stride;
}

struct stl_look_ahead_job {
    uint64_t count; /* of rows */

    /* The rows are either listed by the CPU, or follow from the order. */
    uint64_t listed_rows; /* the address of `count` row numbers, or 0 */
    struct stl_kernel_order order;
    struct stl_rank_positions positions;
    uint64_t first_index; /* in `positions` */

    /* In the GPU's memory. Without runs, the listed rows are addresses already. */
    struct stl_run_table table;
    uint64_t addresses; /* the result: of each row */

    /* For sorting; `buckets` is 0 otherwise. */
    uint64_t buckets; /* a zeroed stl_buckets */
    uint64_t bucket_shift;
    uint64_t rows;   /* scratch, for `count` row numbers */
    uint64_t places; /* the result: the index that each sorted row had, as uint32 */
};

/* The track's row for one of the job's indices. */
STL_INLINE uint64_t stl_look_ahead_row(const struct stl_look_ahead_job *job, uint64_t index)
{
    if (job->listed_rows)
        return ((const uint64_t *)(uintptr_t)job->listed_rows)[index];
    return stl_kernel_order_id(&job->order,
                               stl_rank_position(&job->positions, job->first_index + index));
}

/* Addresses do not start at 0, so the buckets wrap round. */
STL_INLINE uint64_t stl_look_ahead_bucket(const struct stl_look_ahead_job *job, uint64_t row)
{
    return (row >> job->bucket_shift) % STL_BUCKETS;
}

/* Writes a row's address as entry `at` of the result. */
STL_INLINE void stl_look_ahead_write(const struct stl_look_ahead_job *job, uint64_t at,
                                     uint64_t row)
{
    ((uint64_t *)(uintptr_t)job->addresses)[at] =
        job->table.run_count ? stl_run_table_find(&job->table, row) : row;
}

#endif
