/* Loads and stores the floats of lookups and updates, which compute in float64 whatever is stored.
 * The dtype is always float16, bfloat16, float32 or float64. */
#ifndef STL_KERNELS_TABLE_NUMBERS_H
#define STL_KERNELS_TABLE_NUMBERS_H

#include "table_cancel.h"

/* A thread works on four neighbouring elements of a row at a time, which is one load. */
#define STL_QUAD 4

struct stl_quad {
    double at[STL_QUAD];
};

struct __attribute__((aligned(16))) stl_float32_quad {
    float at[STL_QUAD];
};

/* The elements of a row that one quad covers. The last quad of a row may have fewer than four. */
struct stl_columns {
    uint64_t first;
    uint32_t count;
};

STL_INLINE struct stl_columns stl_columns_from(uint64_t first, uint64_t row_elements)
{
    const uint64_t left = row_elements - first;
    const struct stl_columns columns = {first, left < STL_QUAD ? (uint32_t)left : STL_QUAD};
    return columns;
}

/* Each branch has a constant dtype, so that the compiler drops the code for the others. */
STL_INLINE float stl_decode_half(uint32_t bits, uint32_t dtype)
{
    return dtype == STL_BFLOAT16 ? stl_float_decode(bits, STL_BFLOAT16)
                                 : stl_float_decode(bits, STL_FLOAT16);
}

STL_INLINE uint32_t stl_encode_half(double value, uint32_t dtype)
{
    const float narrow = stl_round_to_odd(value);
    return dtype == STL_BFLOAT16 ? stl_float_encode(narrow, STL_BFLOAT16)
                                 : stl_float_encode(narrow, STL_FLOAT16);
}

STL_INLINE double stl_load_number(uint64_t address, uint32_t dtype)
{
    if (dtype == STL_FLOAT32)
        return *STL_ARRAY_AT(const float, address);
    if (dtype == STL_FLOAT64)
        return *STL_ARRAY_AT(const double, address);
    return stl_decode_half(*STL_ARRAY_AT(const uint16_t, address), dtype);
}

STL_INLINE void stl_store_number(uint64_t address, uint32_t dtype, double value)
{
    if (dtype == STL_FLOAT32)
        *STL_ARRAY_AT(float, address) = (float)value;
    else if (dtype == STL_FLOAT64)
        *STL_ARRAY_AT(double, address) = value;
    else
        *STL_ARRAY_AT(uint16_t, address) = (uint16_t)stl_encode_half(value, dtype);
}

STL_INLINE uint32_t stl_number_bytes(uint32_t dtype)
{
    return dtype == STL_FLOAT32 ? 4 : dtype == STL_FLOAT64 ? 8 : 2;
}

/* Reads some columns of the row at `row`. The rest of the quad is zero. */
STL_INLINE struct stl_quad stl_load_quad(uint64_t row, uint32_t dtype, struct stl_columns columns)
{
    const uint64_t bytes = stl_number_bytes(dtype), address = row + columns.first * bytes;
    struct stl_quad quad;
    if (columns.count == STL_QUAD && dtype == STL_FLOAT32 && address % 16 == 0) {
        const struct stl_float32_quad floats = *STL_ARRAY_AT(struct stl_float32_quad, address);
        for (uint32_t i = 0; i < STL_QUAD; i++)
            quad.at[i] = floats.at[i];
    } else if (columns.count == STL_QUAD && bytes == 2 && address % 8 == 0) {
        const uint64_t halves = stl_load_element(address, 8);
        for (uint32_t i = 0; i < STL_QUAD; i++)
            quad.at[i] = stl_decode_half((uint16_t)(halves >> 16 * i), dtype);
    } else {
        for (uint32_t i = 0; i < STL_QUAD; i++)
            quad.at[i] = i < columns.count ? stl_load_number(address + i * bytes, dtype) : 0;
    }
    return quad;
}

/* Writes some columns of the row at `row`, rounded to the nearest value of the dtype. */
STL_INLINE void stl_store_quad(uint64_t row, uint32_t dtype, struct stl_columns columns,
                               struct stl_quad quad)
{
    const uint64_t bytes = stl_number_bytes(dtype), address = row + columns.first * bytes;
    if (columns.count == STL_QUAD && dtype == STL_FLOAT32 && address % 16 == 0) {
        struct stl_float32_quad floats;
        for (uint32_t i = 0; i < STL_QUAD; i++)
            floats.at[i] = (float)quad.at[i];
        *STL_ARRAY_AT(struct stl_float32_quad, address) = floats;
    } else if (columns.count == STL_QUAD && bytes == 2 && address % 8 == 0) {
        uint64_t halves = 0;
        for (uint32_t i = 0; i < STL_QUAD; i++)
            halves |= (uint64_t)stl_encode_half(quad.at[i], dtype) << 16 * i;
        *STL_ARRAY_AT(uint64_t, address) = halves;
    } else {
        for (uint32_t i = 0; i < STL_QUAD; i++)
            if (i < columns.count)
                stl_store_number(address + i * bytes, dtype, quad.at[i]);
    }
}

/* Returns sum + scale * addend. */
STL_INLINE struct stl_quad stl_add_scaled(struct stl_quad sum, struct stl_quad addend, double scale)
{
    for (uint32_t i = 0; i < STL_QUAD; i++)
        sum.at[i] += scale * addend.at[i];
    return sum;
}

/* Rounds to one of the two neighbouring values of a 16-bit dtype, by the 64 random bits. The chance
 * of each grows with its nearness, so that on average the result is `value`. */
STL_INLINE double stl_round_stochastically(double value, uint32_t dtype, uint64_t random)
{
    const uint32_t bits = stl_encode_half(value, dtype);
    const double nearest = stl_decode_half(bits, dtype);
    /* The next bit pattern is the next value away from zero, for either sign. */
    const bool lies_beyond = value < 0 ? value < nearest : value > nearest;
    const double other = stl_decode_half((lies_beyond ? bits + 1 : bits - 1) & 0xffff, dtype);
    /* Where a value is exact, infinite or a NaN, this is 0 or a NaN, and `nearest` is kept. */
    const double chance = (value - nearest) / (other - nearest);
    return (double)(random >> 11) * 0x1p-53 < chance ? other : nearest;
}

#endif
