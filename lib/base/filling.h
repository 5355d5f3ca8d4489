/* The number that stands in for missing elements, such as nulls or the padding of a short row. */
#ifndef STL_BASE_FILLING_H
#define STL_BASE_FILLING_H

#include <stdbool.h>

#include "stloader.h"

struct stl_filling {
    uint64_t bits; /* in the elements' dtype */
    double given;  /* the number before the conversion, for messages */
    bool fits;     /* an integer kept its value, or a finite float stayed finite */
};

/* `from` is a real dtype, and `to` a loadable one. */
struct stl_filling stl_convert_filling(uint64_t bits, stl_dtype from, stl_dtype to);

#endif
