#include "chunks/unpack.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"
#include "base/sized.h"
#include "base/vectorize.h"

#define AT_ONCE 512

// clang-format off
#define STORED_TYPES(X) \
    X(STL_UINT8, uint8_t) X(STL_INT8, int8_t) X(STL_UINT16, uint16_t) X(STL_INT16, int16_t) \
    X(STL_UINT32, uint32_t) X(STL_INT32, int32_t) X(STL_UINT64, uint64_t) X(STL_INT64, int64_t) \
    X(STL_FLOAT32, float) X(STL_FLOAT64, double)
// clang-format on

static bool is_float(uint32_t dtype)
{
    return dtype == STL_FLOAT32 || dtype == STL_FLOAT64;
}

int stl_unpacking_init(struct stl_unpacking *unpacking, const stl_unpack_options *given,
                       const struct stl_type *stored, const char *label, stl_error *err)
{
    stl_unpack_options options;
    const int rc = STL_READ_SIZED(stl_unpack_options, &options, given, err);
    if (rc < 0)
        return rc;
    if (!is_float(stored->dtype) && (stored->dtype < STL_UINT8 || stored->dtype > STL_INT64))
        return stl_fail_value(err, "%s holds %s, which cannot be unpacked", label,
                              stl_dtype_name(stored->dtype));
    if (!is_float(options.dtype))
        return stl_fail_value(err, "%s can be unpacked only to float32 or float64", label);
    if (options.missing_count > STL_MAX_MISSING_VALUES ||
        (options.missing_count && !options.missing))
        return stl_fail_value(err, "%s needs a list of at most %d missing values", label,
                              STL_MAX_MISSING_VALUES);
    *unpacking = (struct stl_unpacking){.dtype = options.dtype,
                                        .stored_dtype = stored->dtype,
                                        .swapped = stored->swapped,
                                        .scale = options.scale != 0 ? options.scale : 1,
                                        .offset = options.offset,
                                        .missing_count = options.missing_count};
    for (size_t i = 0; i < options.missing_count; i++)
        unpacking->missing[i] = options.missing[i];
    return 0;
}

STL_LOOP void load_numbers(stl_dtype dtype, const uint8_t *in, double *numbers, size_t count)
{
    switch (dtype) {
#define LOAD(name, type)                                                                           \
    case name:                                                                                     \
        for (size_t i = 0; i < count; i++) {                                                       \
            type number;                                                                           \
            memcpy(&number, in + i * sizeof number, sizeof number);                                \
            numbers[i] = (double)number;                                                           \
        }                                                                                          \
        break;
        STORED_TYPES(LOAD)
#undef LOAD
    default:
        memset(numbers, 0, count * sizeof *numbers);
    }
}

STL_LOOP void unpack_some(const struct stl_unpacking *unpacking, const uint8_t *in, uint8_t *out,
                          size_t count)
{
    double numbers[AT_ONCE];
    load_numbers(unpacking->stored_dtype, in, numbers, count);
    for (size_t k = 0; k < unpacking->missing_count; k++) {
        const double missing = unpacking->missing[k];
        for (size_t i = 0; i < count; i++)
            numbers[i] = numbers[i] == missing ? (double)NAN : numbers[i];
    }
    /* Adding -0 changes no number, while adding 0 would change -0. */
    const double scale = unpacking->scale,
                 offset = unpacking->offset != 0 ? unpacking->offset : -0.0;
    if (unpacking->dtype == STL_FLOAT64) {
        for (size_t i = 0; i < count; i++)
            numbers[i] = numbers[i] * scale + offset;
        memcpy(out, numbers, count * sizeof *numbers);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const float number = (float)numbers[i] * (float)scale + (float)offset;
        memcpy(out + i * sizeof number, &number, sizeof number);
    }
}

STL_VECTORIZED(unpack, unpack_some,
               (const struct stl_unpacking *unpacking, const uint8_t *in, uint8_t *out,
                size_t count),
               (unpacking, in, out, count))

void stl_unpack(const struct stl_unpacking *unpacking, const uint8_t *in, uint8_t *out,
                uint64_t count)
{
    const size_t in_bytes = stl_dtype_bytes(unpacking->stored_dtype);
    const size_t out_bytes = stl_dtype_bytes(unpacking->dtype);
    uint8_t swapped[AT_ONCE * sizeof(double)];
    for (uint64_t done = 0; done < count; done += AT_ONCE) {
        const size_t length = stl_min(count - done, AT_ONCE);
        const uint8_t *from = in + done * in_bytes;
        for (size_t i = 0; unpacking->swapped && i < length * in_bytes; i++)
            swapped[i] = from[i ^ (in_bytes - 1)];
        unpack(unpacking, unpacking->swapped ? swapped : from, out + done * out_bytes, length);
    }
}
