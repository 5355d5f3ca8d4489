/* Ranges of row ids. */
#ifndef STL_BASE_RANGE_H
#define STL_BASE_RANGE_H

#include <stdint.h>

/* Consecutive row ids. */
struct stl_range {
    uint64_t first;
    uint64_t count;
};

#endif
