/* Copies that write around the cache, which spares reading each line before it is written. On other
 * processors than x86 they are plain copies. */
#ifndef STL_BASE_UNCACHED_H
#define STL_BASE_UNCACHED_H

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Addresses and lengths are multiples of this. */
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

/* No lock orders such copies until their thread has called this. */
static inline void stl_finish_uncached(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

#endif
