/* The `fill` option: the number that stands in for a null. */
#ifndef STL_FORMAT_FILL_H
#define STL_FORMAT_FILL_H

#include "base/type.h"

struct stl_fill {
    stl_dtype dtype; /* STL_DTYPE_NONE if a null is an error */
    uint64_t bits;
};

int stl_fill_from_options(struct stl_fill *fill, const stl_open_options *options, stl_error *err);

/* Converts the number to an element as `type` stores it. Fails if it does not fit. */
int stl_fill_as(const struct stl_fill *fill, const struct stl_type *type, const char *label,
                uint64_t *element, stl_error *err);

#endif
