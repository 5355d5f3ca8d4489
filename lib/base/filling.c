#include "base/filling.h"

#include <math.h>

#include "element.h"

static double as_double(struct stl_bits bits, stl_dtype dtype)
{
    return stl_as_double(stl_element_cast(bits, dtype, STL_FLOAT64).low);
}

struct stl_filling stl_convert_filling(uint64_t bits, stl_dtype from, stl_dtype to)
{
    const struct stl_bits given = {bits, 0}, converted = stl_element_cast(given, from, to);
    const double before = as_double(given, from), after = as_double(converted, to);
    return (struct stl_filling){
        .bits = converted.low,
        .given = before,
        .fits = stl_is_integer(to) ? before == after : !isfinite(before) || isfinite(after),
    };
}
