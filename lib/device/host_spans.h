/* What the kernel of kernels/spans.h does, on the CPU. */
#ifndef STL_DEVICE_HOST_SPANS_H
#define STL_DEVICE_HOST_SPANS_H

#include "spans.h"

void stl_host_move_spans(const struct stl_span_launch *launch);

#endif
