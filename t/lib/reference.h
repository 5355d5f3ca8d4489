/* Element conversions done the slow, plain way, in long double: what the kernels are held to. */
#ifndef T_REFERENCE_H
#define T_REFERENCE_H

#include <stdbool.h>

#include "stloader.h"

void reference_cast(void *out, stl_dtype to, const void *in, stl_dtype from);

/* Equal bits, or both NaN. */
bool reference_same(const void *a, const void *b, stl_dtype dtype);

#endif
