#include "base/starts.h"

#include <stdlib.h>

#include "base/math.h"

/* Many buckets for each interval make it rare that a bucket holds two, which takes a search. Large
 * tables get only one for each, to save memory. */
#define BUCKETS_PER_INTERVAL 64
#define SMALL_TABLE_BUCKETS 8192

bool stl_starts_init(struct stl_starts *starts, const uint64_t *lengths, size_t stride,
                     size_t count)
{
    *starts = (struct stl_starts){.values = calloc(count + 1, sizeof *starts->values)};
    if (!starts->values)
        return false;
    for (size_t i = 0; i < count; i++)
        starts->values[i + 1] =
            starts->values[i] + *(const uint64_t *)((const char *)lengths + i * stride);

    /* Make each bucket just wide enough that there are no more than `most` of them. */
    const uint64_t end = starts->values[count];
    const uint64_t most =
        stl_max(stl_min(count * BUCKETS_PER_INTERVAL, SMALL_TABLE_BUCKETS), count);
    while (end >> starts->shift > most)
        starts->shift++;
    const size_t bucket_count = (end >> starts->shift) + 2;
    starts->buckets = calloc(bucket_count, sizeof *starts->buckets);
    if (!starts->buckets)
        return false;
    for (size_t bucket = 0, interval = 0; bucket < bucket_count; bucket++) {
        while (interval + 1 < count && starts->values[interval + 1] <= bucket << starts->shift)
            interval++;
        starts->buckets[bucket] = interval;
    }
    return true;
}

void stl_starts_clear(struct stl_starts *starts)
{
    free(starts->values);
    free(starts->buckets);
}
