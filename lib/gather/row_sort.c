#include "gather/row_sort.h"

#include "base/math.h"

void stl_row_sort_prepare(struct stl_look_ahead_job *job, uint64_t memory, uint64_t rows,
                          uint64_t span)
{
    job->buckets = memory;
    job->rows = job->buckets + STL_SORT_FIXED_BYTES;
    job->addresses = job->rows + rows * sizeof(uint64_t);
    job->places = job->addresses + rows * sizeof(uint64_t);
    job->bucket_shift = 0;
    while ((span - 1) >> job->bucket_shift >= STL_BUCKETS)
        job->bucket_shift++;
}

/* Both kernels are short, and take half of the GPU. */
int stl_find_addresses(struct stl_device *device, struct stl_look_ahead_job *job, void *stream,
                       stl_error *err)
{
    const uint32_t blocks = (uint32_t)stl_clamp(stl_div_up(job->count, STL_GATHER_THREADS), 1,
                                                device->multiprocessors / 2);
    void *buckets = (void *)(uintptr_t)job->buckets;
    int rc = buckets ? device->ops->zero(device, buckets, STL_SORT_FIXED_BYTES, stream, err) : 0;
    if (rc == 0)
        rc = device->ops->launch(device, STL_KERNEL_FIND_ROWS, job, blocks, 1, stream, err);
    if (rc == 0 && buckets)
        rc = device->ops->launch(device, STL_KERNEL_SORT_ROWS, job, blocks, 1, stream, err);
    return rc;
}
