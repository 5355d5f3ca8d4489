#include "device/host_look_ahead.h"

void stl_host_find_rows(const struct stl_look_ahead_job *job)
{
    struct stl_buckets *buckets = (struct stl_buckets *)(uintptr_t)job->buckets;
    for (uint64_t i = 0; i < job->count; i++) {
        const uint64_t row = stl_look_ahead_row(job, i);
        if (buckets) {
            ((uint64_t *)(uintptr_t)job->rows)[i] = row;
            buckets->sizes[stl_look_ahead_bucket(job, row)]++;
        } else {
            stl_look_ahead_write(job, i, row);
        }
    }
}

void stl_host_sort_rows(const struct stl_look_ahead_job *job)
{
    struct stl_buckets *buckets = (struct stl_buckets *)(uintptr_t)job->buckets;
    uint32_t starts[STL_BUCKETS] = {0};
    for (size_t i = 1; i < STL_BUCKETS; i++)
        starts[i] = starts[i - 1] + buckets->sizes[i - 1];
    for (uint32_t i = 0; i < job->count; i++) {
        const uint64_t row = ((const uint64_t *)(uintptr_t)job->rows)[i];
        const uint64_t bucket = stl_look_ahead_bucket(job, row);
        const uint32_t at = starts[bucket] + buckets->placed[bucket]++;
        stl_look_ahead_write(job, at, row);
        ((uint32_t *)(uintptr_t)job->places)[at] = i;
    }
}
