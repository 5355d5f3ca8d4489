/* Converts single elements between dtypes, and normalises them. C and CUDA both compile this, so
 * that the CPU and the GPU give the same bits. For that, the compiler may not fuse a multiplication
 * and an addition. */
#ifndef STL_KERNELS_ELEMENT_H
#define STL_KERNELS_ELEMENT_H

#include <stdbool.h>
#include <string.h>

#include "stloader.h"

#ifdef __CUDACC__
#define STL_INLINE static __host__ __device__ __forceinline__
#else
#define STL_INLINE static inline __attribute__((always_inline, unused))
#endif

/* An element's bytes, zero-extended. Only complex128 reaches `high`. */
struct stl_bits {
    uint64_t low;
    uint64_t high;
};

/* The bytes of one element, or 0 if the dtype has no fixed size. It is a macro, so that templates
 * can use it. */
#define STL_BYTES_OF(dtype)                                                                        \
    ((dtype) == STL_DTYPE_NONE || (dtype) > STL_FLOAT8_E5M2                      ? 0U              \
     : (dtype) <= STL_INT8 || (dtype) >= STL_FLOAT8_E4M3FN                       ? 1U              \
     : (dtype) <= STL_INT16 || (dtype) == STL_FLOAT16 || (dtype) == STL_BFLOAT16 ? 2U              \
     : (dtype) <= STL_INT32 || (dtype) == STL_FLOAT32                            ? 4U              \
     : (dtype) == STL_COMPLEX128                                                 ? 16U             \
                                                                                 : 8U)

STL_INLINE uint32_t stl_element_bytes(uint32_t dtype)
{
    return STL_BYTES_OF(dtype);
}

STL_INLINE bool stl_is_integer(uint32_t dtype)
{
    return dtype >= STL_BOOL && dtype <= STL_INT64;
}

STL_INLINE bool stl_is_signed(uint32_t dtype)
{
    return dtype == STL_INT8 || dtype == STL_INT16 || dtype == STL_INT32 || dtype == STL_INT64;
}

STL_INLINE bool stl_is_complex(uint32_t dtype)
{
    return dtype == STL_COMPLEX64 || dtype == STL_COMPLEX128;
}

STL_INLINE uint64_t stl_low_bytes(uint64_t value, uint32_t bytes)
{
    return bytes >= 8 ? value : value & ((UINT64_C(1) << 8 * bytes) - 1);
}

/* These two need an address that is aligned to the element, or to 8 bytes if that is less. */
STL_INLINE uint64_t stl_load_element(uint64_t address, uint32_t bytes)
{
    const void *at = (const void *)(uintptr_t)address;
    return bytes == 1   ? *(const uint8_t *)at
           : bytes == 2 ? *(const uint16_t *)at
           : bytes == 4 ? *(const uint32_t *)at
                        : *(const uint64_t *)at;
}

STL_INLINE void stl_store_element(uint64_t address, struct stl_bits bits, uint32_t bytes)
{
    void *at = (void *)(uintptr_t)address;
    if (bytes == 1)
        *(uint8_t *)at = (uint8_t)bits.low;
    else if (bytes == 2)
        *(uint16_t *)at = (uint16_t)bits.low;
    else if (bytes == 4)
        *(uint32_t *)at = (uint32_t)bits.low;
    else
        *(uint64_t *)at = bits.low;
    if (bytes == 16)
        ((uint64_t *)at)[1] = bits.high;
}

STL_INLINE float stl_as_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

STL_INLINE double stl_as_double(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* These two give a float's bits. They turn every NaN into the same one, because processors differ
 * in the sign and payload of the NaNs that they compute. */
STL_INLINE uint32_t stl_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc00000U : bits;
}

STL_INLINE uint64_t stl_double_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits << 1 > UINT64_C(0x7ff) << 53 ? UINT64_C(0x7ff8) << 48 : bits;
}

/* The format of float16 or of an 8-bit float. In a format without infinities, the only NaN is the
 * value whose exponent and fraction bits are all set. */
struct stl_small_float {
    uint32_t exponent_bits;
    uint32_t fraction_bits;
    bool has_infinity;
};

STL_INLINE struct stl_small_float stl_small_float_of(uint32_t dtype)
{
    struct stl_small_float format = {dtype == STL_FLOAT8_E4M3FN ? 4U : 5U,
                                     dtype == STL_FLOAT16         ? 10U
                                     : dtype == STL_FLOAT8_E4M3FN ? 3U
                                                                  : 2U,
                                     dtype != STL_FLOAT8_E4M3FN};
    return format;
}

/* Converts a small float to float32, exactly. It moves the exponent and fraction into place, and
 * then corrects the subnormal values, the infinities and the NaNs. */
STL_INLINE float stl_small_float_widen(uint32_t bits, struct stl_small_float format)
{
    const uint32_t width = format.exponent_bits + format.fraction_bits;
    const uint32_t bias = (1U << (format.exponent_bits - 1)) - 1;
    const uint32_t all_ones = (1U << width) - 1;
    const uint32_t infinity = all_ones >> format.fraction_bits << format.fraction_bits;
    const uint32_t magnitude = bits & all_ones;

    uint32_t wide = (magnitude << (23 - format.fraction_bits)) + ((127 - bias) << 23);
    if (magnitude >> format.fraction_bits == 0)
        wide = stl_float_bits((float)(int32_t)magnitude *
                              stl_as_float((128 - bias - format.fraction_bits) << 23));
    if (format.has_infinity ? magnitude >= infinity : magnitude == all_ones)
        wide = magnitude == infinity ? 0x7f800000U : 0x7fc00000U;
    return stl_as_float(wide | bits >> width << 31);
}

/* Shifts right, and rounds to the nearest result. A tie goes to the even one. */
STL_INLINE uint32_t stl_shift_to_even(uint32_t value, uint32_t shift)
{
    return (value + (1U << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

/* Rounds a float32 to the nearest small float. A value that is too large becomes infinity, or NaN
 * in a format that has none. */
STL_INLINE uint32_t stl_small_float_narrow(float value, struct stl_small_float format)
{
    const uint32_t width = format.exponent_bits + format.fraction_bits;
    const uint32_t bias = (1U << (format.exponent_bits - 1)) - 1;
    const uint32_t all_ones = (1U << width) - 1;
    const uint32_t overflow =
        format.has_infinity ? all_ones >> format.fraction_bits << format.fraction_bits : all_ones;
    const uint32_t bits = stl_float_bits(value);
    const uint32_t magnitude = bits & 0x7fffffffU;

    uint32_t narrow =
        stl_shift_to_even(magnitude - ((127 - bias) << 23), 23 - format.fraction_bits);
    if (magnitude < (128 - bias) << 23) {
        /* The result is subnormal. Add a float whose last bit is worth the smallest subnormal, so
         * that the addition does the rounding and leaves the result in the low bits. */
        const uint32_t anchor = (151 - bias - format.fraction_bits) << 23;
        narrow = stl_float_bits(stl_as_float(magnitude) + stl_as_float(anchor)) - anchor;
    }
    if (narrow > overflow)
        narrow = overflow;
    if (magnitude > 0x7f800000U)
        narrow = overflow | 1U << (format.fraction_bits - 1);
    return narrow | bits >> 31 << width;
}

/* The value of a float of 32 bits or fewer, exactly. */
STL_INLINE float stl_float_decode(uint32_t bits, uint32_t dtype)
{
    if (dtype == STL_FLOAT32)
        return stl_as_float(bits);
    if (dtype == STL_BFLOAT16)
        return stl_as_float(bits << 16);
    return stl_small_float_widen(bits, stl_small_float_of(dtype));
}

/* Rounds a float32 to a float dtype of 32 bits or fewer, and returns its bits. */
STL_INLINE uint32_t stl_float_encode(float value, uint32_t dtype)
{
    if (dtype == STL_FLOAT32)
        return stl_float_bits(value);
    if (dtype == STL_BFLOAT16)
        return stl_shift_to_even(stl_float_bits(value), 16);
    return stl_small_float_narrow(value, stl_small_float_of(dtype));
}

/* Converts to float32 on the way to a narrower float. An inexact value goes to the neighbour whose
 * last bit is set, so that the second rounding gives what one direct rounding would. */
STL_INLINE float stl_round_to_odd(double value)
{
    const float nearest = (float)value;
    const double back = nearest;
    if (!(back < value || back > value))
        return nearest;
    const bool rounded_away = value < 0 ? back < value : back > value;
    return stl_as_float((stl_float_bits(nearest) - rounded_away) | 1);
}

/* Truncates towards zero, and saturates at the limits of the dtype `to`. NaN gives 0, or true for a
 * bool. */
STL_INLINE uint64_t stl_real_to_integer(double value, uint32_t to)
{
    const uint32_t bytes = stl_element_bytes(to);
    if (to == STL_BOOL)
        return value != 0;
    const uint64_t largest = stl_low_bytes(UINT64_MAX, bytes) >> stl_is_signed(to);
    /* largest + 1, which unlike largest is exact as a double. */
    const double limit = (double)((largest >> 1) + 1) * 2;
    if (value >= limit)
        return largest;
    if (value > 0)
        return (uint64_t)value;
    if (!stl_is_signed(to) || !(value < 0))
        return 0;
    return stl_low_bytes(value <= -limit ? ~largest : (uint64_t)(int64_t)value, bytes);
}

/* Converts an integer or a bool to any dtype that is not complex. Integers wrap around. */
STL_INLINE uint64_t stl_integer_cast(uint64_t bits, uint32_t from, uint32_t to)
{
    const uint32_t unused_bits = 64 - 8 * stl_element_bytes(from);
    if (from == STL_BOOL)
        bits = bits != 0;
    if (stl_is_signed(from))
        bits = (uint64_t)((int64_t)(bits << unused_bits) >> unused_bits);
    if (stl_is_integer(to))
        return to == STL_BOOL ? bits != 0 : stl_low_bytes(bits, stl_element_bytes(to));

    const bool is_signed = from != STL_UINT64;
    if (to == STL_FLOAT32)
        return stl_float_bits(is_signed ? (float)(int64_t)bits : (float)bits);
    /* A double would round a value of more than 53 bits, and the narrow float would round it again.
     * So replace its low bits by one bit that says whether any was set. */
    const uint64_t magnitude = is_signed && (int64_t)bits < 0 ? 0 - bits : bits;
    if (to != STL_FLOAT64 && magnitude >> 53 && (bits & 0xfff))
        bits = (bits & ~UINT64_C(0xfff)) | 0x800;
    const double value = is_signed ? (double)(int64_t)bits : (double)bits;
    return to == STL_FLOAT64 ? stl_double_bits(value)
                             : stl_float_encode(stl_round_to_odd(value), to);
}

/* Converts an element's bits between any two dtypes that are not complex. */
STL_INLINE uint64_t stl_real_cast(uint64_t bits, uint32_t from, uint32_t to)
{
    if (from == to)
        return bits;
    if (stl_is_integer(from))
        return stl_integer_cast(bits, from, to);
    if (from == STL_FLOAT64) {
        const double wide = stl_as_double(bits);
        if (stl_is_integer(to))
            return stl_real_to_integer(wide, to);
        return stl_float_encode(to == STL_FLOAT32 ? (float)wide : stl_round_to_odd(wide), to);
    }
    const float value = stl_float_decode((uint32_t)bits, from);
    if (stl_is_integer(to))
        return stl_real_to_integer(value, to);
    return to == STL_FLOAT64 ? stl_double_bits(value) : stl_float_encode(value, to);
}

/* The dtype of a complex number's halves; any other dtype is its own. */
STL_INLINE uint32_t stl_component_dtype(uint32_t dtype)
{
    return dtype == STL_COMPLEX64    ? (uint32_t)STL_FLOAT32
           : dtype == STL_COMPLEX128 ? (uint32_t)STL_FLOAT64
                                     : dtype;
}

/* Converts between any two dtypes. A complex number is converted half by half. As a real number it
 * loses its imaginary part, and as a bool it is true if either half is not zero. */
STL_INLINE struct stl_bits stl_element_cast(struct stl_bits in, uint32_t from, uint32_t to)
{
    if (from == STL_COMPLEX64) {
        in.high = in.low >> 32;
        in.low &= UINT32_MAX;
    }
    struct stl_bits out = {
        stl_real_cast(in.low, stl_component_dtype(from), stl_component_dtype(to)), 0};
    if (stl_is_complex(from) && (stl_is_complex(to) || to == STL_BOOL))
        out.high = stl_real_cast(in.high, stl_component_dtype(from), stl_component_dtype(to));
    if (to == STL_COMPLEX64 || to == STL_BOOL) {
        out.low |= to == STL_BOOL ? out.high : out.high << 32;
        out.high = 0;
    }
    return out;
}

struct stl_channel {
    float mean;
    float std;
};

STL_INLINE uint32_t stl_element_normalize(uint32_t bits, float scale, struct stl_channel channel)
{
    return stl_float_bits((stl_as_float(bits) * scale - channel.mean) / channel.std);
}

#endif
