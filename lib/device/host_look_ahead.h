/* What the look-ahead's kernels do, on the CPU. Only the tests' stand-in for a GPU runs these. */
#ifndef STL_DEVICE_HOST_LOOK_AHEAD_H
#define STL_DEVICE_HOST_LOOK_AHEAD_H

#include "look_ahead.h"

void stl_host_find_rows(const struct stl_look_ahead_job *job);
void stl_host_sort_rows(const struct stl_look_ahead_job *job);

#endif
