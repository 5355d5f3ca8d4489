/* What the gather kernel does, on the CPU. */
#ifndef STL_GATHER_HOST_GATHER_H
#define STL_GATHER_HOST_GATHER_H

#include "gather.h"

void stl_host_gather(const struct stl_gather_launch *launch);

/* Takes the run at `address`, whose first element has this index, through a program. */
void stl_host_make_run(uint8_t *out, uint64_t address, const struct stl_program *program,
                       uint64_t index);

/* Converts `count` packed elements at any alignment. */
void stl_host_cast(uint8_t *out, const uint8_t *in, size_t count, uint32_t from, uint32_t to);

#endif
