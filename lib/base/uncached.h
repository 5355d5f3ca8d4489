/* Copies with non-temporal stores, which bypass the CPU's cache. An ordinary store first reads the
 * cache line that it will overwrite, and these do not. They are plain copies except on x86. */
#ifndef STL_BASE_UNCACHED_H
#define STL_BASE_UNCACHED_H

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Both addresses and the length of a copy must be multiples of this. */
#define STL_UNCACHED_UNIT 16

static inline void stl_copy_uncached(uint8_t *to, const uint8_t *from, uint64_t bytes)
{
#ifdef __SSE2__
    for (uint64_t at = 0; at < bytes; at += STL_UNCACHED_UNIT)
        _mm_stream_si128((void *)(to + at), _mm_load_si128((const void *)(from + at)));
#else
    memcpy(to, from, bytes);
#endif
}

/* Makes this thread's copies visible to other threads and devices. Unlocking a mutex does not. */
static inline void stl_finish_uncached(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

#endif
