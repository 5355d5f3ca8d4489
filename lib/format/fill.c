#include "format/fill.h"

#include "base/error.h"
#include "base/math.h"
#include "element.h"
#include "format/input.h"

int stl_fill_from_options(struct stl_fill *fill, const stl_open_options *options, stl_error *err)
{
    if (!options->fill)
        return 0;
    const stl_dtype dtype = (stl_dtype)stl_min(options->fill_dtype, UINT8_MAX);
    if (!stl_dtype_is_loadable(dtype) || stl_is_complex(dtype))
        return stl_fail_value(err, "`fill` needs a `fill_dtype` that is real");
    *fill = (struct stl_fill){dtype, stl_little_endian(options->fill, stl_dtype_bytes(dtype))};
    return 0;
}

static uint64_t cast(uint64_t bits, stl_dtype from, stl_dtype to)
{
    return stl_element_cast((struct stl_bits){bits, 0}, from, to).low;
}

int stl_fill_as(const struct stl_fill *fill, const struct stl_type *type, const char *label,
                uint64_t *element, stl_error *err)
{
    uint64_t bits = cast(fill->bits, fill->dtype, type->dtype);
    const double given = stl_as_double(cast(fill->bits, fill->dtype, STL_FLOAT64));
    const double stored = stl_as_double(cast(bits, type->dtype, STL_FLOAT64));
    /* A float may be rounded. Anything else must keep its value. */
    if ((stl_is_integer(type->dtype) || type->dtype == STL_BOOL) && stored != given)
        return stl_fail_value(err, "%s holds %s, which has no value %g for `fill`", label,
                              stl_dtype_name(type->dtype), given);
    if (type->swapped)
        bits = __builtin_bswap64(bits) >> (64 - 8 * type->bytes);
    *element = bits;
    return 0;
}
