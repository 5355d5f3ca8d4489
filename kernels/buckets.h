/* The counters of a counting sort on the GPU. One kernel counts the keys in each bucket, and a
 * second gives each key a place. Keys within one bucket stay in any order. */
#ifndef STL_KERNELS_BUCKETS_H
#define STL_KERNELS_BUCKETS_H

#include <stdint.h>

#define STL_BUCKETS 4096

struct stl_buckets {
    uint32_t sizes[STL_BUCKETS];  /* the keys in each bucket */
    uint32_t placed[STL_BUCKETS]; /* counts up as the keys are written to their places */
};

#endif
