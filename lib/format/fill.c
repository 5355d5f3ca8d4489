#include "format/fill.h"

#include "base/error.h"
#include "base/filling.h"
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

int stl_fill_as(const struct stl_fill *fill, const struct stl_type *type, const char *label,
                uint64_t *element, stl_error *err)
{
    const struct stl_filling filling = stl_convert_filling(fill->bits, fill->dtype, type->dtype);
    if (!filling.fits)
        return stl_fail_value(err, "%s holds %s, which has no value %g for `fill`", label,
                              stl_dtype_name(type->dtype), filling.given);
    uint64_t bits = filling.bits;
    if (type->swapped)
        bits = __builtin_bswap64(bits) >> (64 - 8 * type->bytes);
    *element = bits;
    return 0;
}
