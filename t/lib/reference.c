#include "reference.h"

#include <float.h>
#include <math.h>
#include <string.h>

_Static_assert(LDBL_MANT_DIG >= 64, "long double must hold every 64-bit integer");

struct format {
    int exponent_bits; /* 0 for an integer */
    int fraction_bits;
    bool is_signed;
};

static stl_dtype half_of(stl_dtype dtype)
{
    return dtype == STL_COMPLEX64 ? STL_FLOAT32 : dtype == STL_COMPLEX128 ? STL_FLOAT64 : dtype;
}

static struct format format_of(stl_dtype dtype)
{
    static const struct format formats[] = {
        [STL_INT8] = {0, 0, true},          [STL_INT16] = {0, 0, true},
        [STL_INT32] = {0, 0, true},         [STL_INT64] = {0, 0, true},
        [STL_FLOAT16] = {5, 10, true},      [STL_BFLOAT16] = {8, 7, true},
        [STL_FLOAT32] = {8, 23, true},      [STL_FLOAT64] = {11, 52, true},
        [STL_FLOAT8_E4M3FN] = {4, 3, true}, [STL_FLOAT8_E5M2] = {5, 2, true},
    };
    return formats[dtype];
}

static uint64_t ones(int count)
{
    return count == 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

static long double decode(const void *in, stl_dtype dtype)
{
    const struct format format = format_of(dtype);
    const int width = 8 * (int)stl_dtype_bytes(dtype);
    uint64_t bits = 0;
    memcpy(&bits, in, stl_dtype_bytes(dtype));
    const bool negative = format.is_signed && bits > ones(width - 1);
    if (!format.exponent_bits)
        return dtype == STL_BOOL ? bits != 0
                                 : (long double)bits - (negative ? ldexpl(1, width) : 0);

    const uint64_t fraction = bits & ones(format.fraction_bits);
    const uint64_t exponent = bits >> format.fraction_bits & ones(format.exponent_bits);
    const int bias = (int)ones(format.exponent_bits - 1);
    long double value =
        ldexpl((long double)fraction + (exponent ? ldexpl(1, format.fraction_bits) : 0),
               (exponent ? (int)exponent : 1) - bias - format.fraction_bits);
    if (exponent == ones(format.exponent_bits) && dtype != STL_FLOAT8_E4M3FN)
        value = fraction ? NAN : INFINITY;
    if (dtype == STL_FLOAT8_E4M3FN && (bits & 0x7f) == 0x7f)
        value = NAN;
    return negative ? -value : value;
}

static uint64_t encode_float(long double value, stl_dtype dtype)
{
    const struct format format = format_of(dtype);
    const int width = format.exponent_bits + format.fraction_bits;
    const uint64_t sign = (uint64_t)(signbit(value) != 0) << width;
    const uint64_t overflow = dtype == STL_FLOAT8_E4M3FN
                                  ? ones(width)
                                  : ones(format.exponent_bits) << format.fraction_bits;
    if (!isfinite(value))
        return sign | (isnan(value) ? ones(width) : overflow);
    const int least = 1 - (int)ones(format.exponent_bits - 1);
    const int exponent = value == 0 || ilogbl(value) < least ? least : ilogbl(value);
    const long double bits = rintl(ldexpl(fabsl(value), format.fraction_bits - exponent)) +
                             ldexpl(exponent - least, format.fraction_bits);
    return sign | (bits < (long double)overflow ? (uint64_t)bits : overflow);
}

static void encode(void *out, stl_dtype dtype, long double value, bool wraps)
{
    const struct format format = format_of(dtype);
    uint64_t bits;
    if (format.exponent_bits) {
        bits = encode_float(value, dtype);
    } else {
        const long double limit = ldexpl(1, 8 * (int)stl_dtype_bytes(dtype) - format.is_signed);
        if (!wraps)
            value = isnan(value)
                        ? 0
                        : fminl(fmaxl(truncl(value), format.is_signed ? -limit : 0), limit - 1);
        bits = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    }
    memcpy(out, &bits, stl_dtype_bytes(dtype));
}

void reference_cast(void *out, stl_dtype to, const void *in, stl_dtype from)
{
    const long double real = decode(in, half_of(from));
    const long double imaginary =
        half_of(from) == from ? 0
                              : decode((const char *)in + stl_dtype_bytes(from) / 2, half_of(from));
    if (from == to)
        memcpy(out, in, stl_dtype_bytes(to));
    else if (to == STL_BOOL)
        *(uint8_t *)out = real != 0 || imaginary != 0;
    else
        encode(out, half_of(to), real, !format_of(half_of(from)).exponent_bits);
    if (from != to && half_of(to) != to)
        encode((char *)out + stl_dtype_bytes(to) / 2, half_of(to), imaginary, false);
}

bool reference_same(const void *a, const void *b, stl_dtype dtype)
{
    const size_t half = stl_dtype_bytes(half_of(dtype));
    for (size_t at = 0; at < stl_dtype_bytes(dtype); at += half) {
        const char *x = (const char *)a + at;
        const char *y = (const char *)b + at;
        if (memcmp(x, y, half) != 0 &&
            !(isnan(decode(x, half_of(dtype))) && isnan(decode(y, half_of(dtype)))))
            return false;
    }
    return true;
}
