/* What the gather kernel does, on the CPU. */
#ifndef STL_GATHER_HOST_GATHER_H
#define STL_GATHER_HOST_GATHER_H

#include "gather.h"

void stl_host_gather(const struct stl_gather_launch *launch);

/* Converts `count` packed elements at any alignment. */
void stl_host_cast(uint8_t *out, const uint8_t *in, size_t count, uint32_t from, uint32_t to);

#endif
