/* Loads, converts and stores vectors of sixteen bytes, the most that a GPU thread loads at once. */
#ifndef STL_KERNELS_VECTOR_CUH
#define STL_KERNELS_VECTOR_CUH

#include "gather.h"

/* The one or two aligned vectors that hold up to sixteen wanted bytes. */
struct Fetch {
    uint4 first;
    uint4 second;
};

/* Loads the aligned vectors around `bytes` bytes at any address, for `realign` to cut to size. It
 * reads beyond those bytes, which is safe in the library's own buffers of whole vectors. */
static __device__ __forceinline__ Fetch fetch(uint64_t address, uint32_t bytes)
{
    const uint4 *aligned = reinterpret_cast<const uint4 *>(address & ~uint64_t{15});
    Fetch loaded = {__ldg(aligned), {0, 0, 0, 0}};
    if ((address & 15) + bytes > 16)
        loaded.second = __ldg(aligned + 1);
    return loaded;
}

/* Loads up to sixteen bytes one by one, and reads no others. It is for the edges of a caller's
 * buffer. */
static __device__ __noinline__ uint4 load_exactly(uint64_t address, uint32_t bytes)
{
    ulonglong2 v = {0, 0};
    while (bytes--)
        v = {v.x << 8 | reinterpret_cast<const uint8_t *>(address)[bytes], v.y << 8 | v.x >> 56};
    return {static_cast<uint32_t>(v.x), static_cast<uint32_t>(v.x >> 32),
            static_cast<uint32_t>(v.y), static_cast<uint32_t>(v.y >> 32)};
}

/* Returns the sixteen bytes that begin `skew` bytes into the two vectors. */
static __device__ __forceinline__ uint4 realign(const Fetch &loaded, uint32_t skew)
{
    uint4 a = loaded.first;
    if (!skew)
        return a;
    uint4 b = loaded.second;
    if (skew & 8) {
        a = {a.z, a.w, b.x, b.y};
        b = {b.z, b.w, 0, 0};
    }
    if (skew & 4) {
        a = {a.y, a.z, a.w, b.x};
        b.x = b.y;
    }
    const uint32_t bits = (skew & 3) * 8;
    return {__funnelshift_r(a.x, a.y, bits), __funnelshift_r(a.y, a.z, bits),
            __funnelshift_r(a.z, a.w, bits), __funnelshift_r(a.w, b.x, bits)};
}

/* Reverses the bytes within each `unit` of 1, 2, 4 or 8 bytes, which changes the byte order. */
static __device__ __forceinline__ uint4 swap_bytes(uint4 v, uint32_t unit)
{
    const uint32_t order = unit == 1 ? 0x3210 : unit == 2 ? 0x2301 : 0x0123;
    if (unit == 8)
        v = {v.y, v.x, v.w, v.z};
    return {__byte_perm(v.x, 0, order), __byte_perm(v.y, 0, order), __byte_perm(v.z, 0, order),
            __byte_perm(v.w, 0, order)};
}

/* Returns a vector's first element, and shifts the others down into its place. */
static __device__ __forceinline__ stl_bits pop_element(uint4 &v, uint32_t bytes)
{
    const uint64_t low = uint64_t{v.y} << 32 | v.x;
    const stl_bits bits = {stl_low_bytes(low, bytes), bytes == 16 ? uint64_t{v.w} << 32 | v.z : 0};
    v = realign({v, {0, 0, 0, 0}}, bytes & 15);
    return bits;
}

/* Turns `count` elements of IN bytes into elements of OUT bytes by calling `map` on each in order,
 * and stores them at `out`. If the vector is full and `out` is aligned, it stores up to sixteen
 * bytes at a time. Otherwise it stores element by element. */
template <uint32_t IN, uint32_t OUT, typename Map>
static __device__ __forceinline__ void map_vector(uint4 v, uint32_t count, uint64_t out, Map map)
{
    constexpr uint32_t total = 16 / IN * OUT;
    constexpr uint32_t piece = total < 16 ? total : 16;
    if (count < 16 / IN || out % piece) {
#pragma unroll 1
        for (uint32_t i = 0; i < count; i++)
            stl_store_element(out + i * OUT, {map(pop_element(v, IN).low), 0}, OUT);
        return;
    }
#pragma unroll
    for (uint32_t at = 0; at < total; at += piece) {
        uint64_t halves[2] = {0, 0};
#pragma unroll
        for (uint32_t byte = 0; byte < piece; byte += OUT)
            halves[byte / 8] |= map(pop_element(v, IN).low) << byte % 8 * 8;
        if (piece == 16)
            *reinterpret_cast<ulonglong2 *>(out + at) = {halves[0], halves[1]};
        else
            stl_store_element(out + at, {halves[0], 0}, piece);
    }
}

/* Converts `count` one-byte elements by the program's table, which has 256 results for each
 * channel. `index` is the first element's index, from which its channel follows. */
template <typename Result>
static __device__ __forceinline__ void look_up(const stl_program &program, uint4 v, uint32_t count,
                                               uint64_t out, uint64_t index)
{
    const Result *table = reinterpret_cast<const Result *>(program.lookup);
    if (program.lookup_period == 1) {
        map_vector<1, sizeof(Result)>(v, count, out,
                                      [&](uint64_t byte) { return uint64_t{__ldg(table + byte)}; });
        return;
    }
    const uint32_t period = static_cast<uint32_t>(program.lookup_period);
    const uint32_t repeat = static_cast<uint32_t>(program.lookup_repeat);
    const uint64_t stretch = index / repeat;
    uint32_t channel = static_cast<uint32_t>(stretch % period);
    uint32_t left = repeat - static_cast<uint32_t>(index - stretch * repeat);
    map_vector<1, sizeof(Result)>(v, count, out, [&](uint64_t byte) {
        const Result result = __ldg(table + channel * 256 + static_cast<uint32_t>(byte));
        if (--left == 0) {
            left = repeat;
            channel = channel + 1 == period ? 0 : channel + 1;
        }
        return uint64_t{result};
    });
}

/* Casts between two dtypes that are known at compile time, so the cast takes few instructions. */
template <uint32_t FROM, uint32_t TO>
static __device__ __forceinline__ void cast_vector(uint4 v, uint32_t count, uint64_t out)
{
    map_vector<STL_BYTES_OF(FROM), STL_BYTES_OF(TO)>(
        v, count, out, [](uint64_t bits) { return stl_real_cast(bits, FROM, TO); });
}

/* Converts `count` elements as the program says, and stores them at `out`. `index` is the first
 * one's index. It uses a lookup table or a fast cast where it can, and else goes element by
 * element. It is not inlined, so that the loop that calls it keeps its loads in registers. */
static __device__ __noinline__ void convert_vector(const stl_program &program, uint4 v,
                                                   uint32_t count, uint64_t out, uint64_t index)
{
    if (program.method == STL_METHOD_LOOKUP) {
        if (program.out_bytes == 1)
            look_up<unsigned char>(program, v, count, out, index);
        else if (program.out_bytes == 2)
            look_up<unsigned short>(program, v, count, out, index);
        else if (program.out_bytes == 4)
            look_up<unsigned int>(program, v, count, out, index);
        else
            look_up<unsigned long long>(program, v, count, out, index);
        return;
    }
    if (program.step_count == 1 && program.steps[0].kind == STL_STEP_CAST) {
        switch (STL_CAST_KEY(program.steps[0].from, program.steps[0].to)) {
#define FAST_CAST(from, to)                                                                        \
    case STL_CAST_KEY(from, to):                                                                   \
        cast_vector<from, to>(v, count, out);                                                      \
        return;
            STL_FAST_CASTS(FAST_CAST)
#undef FAST_CAST
        }
    }
#pragma unroll 1
    for (uint32_t i = 0; i < count; i++) {
        const stl_bits bits = pop_element(v, program.in_bytes);
        stl_store_element(out + i * program.out_bytes,
                          stl_steps_apply(program.steps, program.step_count, bits, index + i),
                          program.out_bytes);
    }
}

#endif
