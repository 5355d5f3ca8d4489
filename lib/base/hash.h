/* A hash of some text that is never 0. It is not cryptographic. */
#ifndef STL_BASE_HASH_H
#define STL_BASE_HASH_H

#include <stddef.h>

#include "random.h"

static inline uint64_t stl_hash_text(const char *text, size_t length)
{
    uint64_t hash = length;
    for (size_t i = 0; i < length; i++)
        hash = stl_derive(hash, (unsigned char)text[i]);
    return hash ? hash : 1;
}

#endif
