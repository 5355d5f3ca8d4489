/* Finds which of several consecutive intervals holds a number, mostly in one step. */
#ifndef STL_BASE_STARTS_H
#define STL_BASE_STARTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct stl_starts {
    uint64_t *values; /* where each interval starts, and last where they all end */
    size_t *buckets;  /* entry b is the interval that holds the number b << shift */
    uint32_t shift;
};

/* Lays `count` intervals end to end from 0. Their lengths are `stride` bytes apart in memory, and
 * their sum is at most 2^63. Returns false if memory runs out; clear `starts` either way. */
bool stl_starts_init(struct stl_starts *starts, const uint64_t *lengths, size_t stride,
                     size_t count);
void stl_starts_clear(struct stl_starts *starts);

/* The interval that holds `number`, which is below the end of the last one. */
static inline size_t stl_starts_find(const struct stl_starts *starts, uint64_t number)
{
    /* Search the intervals that overlap the number's bucket. Usually there is only one. */
    size_t low = starts->buckets[number >> starts->shift];
    size_t high = starts->buckets[(number >> starts->shift) + 1];
    while (low < high) {
        const size_t middle = high - (high - low) / 2;
        if (starts->values[middle] <= number)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* The index of the first of `count` ascending values that is above `number`, or else `count`. */
static inline size_t stl_first_above(const uint64_t *values, size_t count, uint64_t number)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (values[middle] <= number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

#endif
