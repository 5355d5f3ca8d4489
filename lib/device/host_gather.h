/* What the gather kernel does, on the CPU. */
#ifndef STL_DEVICE_HOST_GATHER_H
#define STL_DEVICE_HOST_GATHER_H

#include "gather.h"

void stl_host_gather(const struct stl_gather_launch *launch);

/* Takes `count` adjacent elements at `address` through a program. The first has this index. */
void stl_host_convert(uint8_t *out, uint64_t address, size_t count,
                      const struct stl_program *program, uint64_t index);

/* Converts `count` packed elements at any alignment. */
void stl_host_cast(uint8_t *out, const uint8_t *in, size_t count, uint32_t from, uint32_t to);

#endif
