#include "device/host_gather.h"

#include "base/math.h"
#include "base/vectorize.h"

/* A program's steps convert this many elements at a time, so that what lies between two steps stays
 * in the CPU's cache. */
#define CHUNK_ELEMENTS 256

/* How far ahead pieces are prefetched, and how much of each. The CPU fetches the rest of a long
 * piece by itself. */
#define PREFETCH_AHEAD_BYTES (16 * STL_KIB)
#define MOST_PREFETCH_PIECES 32
#define MOST_PREFETCH_BYTES 512
#define CACHE_LINE_BYTES 64

STL_LOOP void cast_loop(uint8_t *restrict out, const uint8_t *restrict in, size_t count,
                        uint32_t from, uint32_t to)
{
    const size_t in_bytes = stl_element_bytes(from);
    const size_t out_bytes = stl_element_bytes(to);
    for (size_t i = 0; i < count; i++) {
        struct stl_bits bits = {0, 0};
        memcpy(&bits, in + i * in_bytes, in_bytes);
        bits = stl_element_cast(bits, from, to);
        memcpy(out + i * out_bytes, &bits, out_bytes);
    }
}

/* Gives each common pair of dtypes its own copy of the loop, in which they are constants, so that
 * the compiler vectorizes it. */
STL_LOOP void cast_any(uint8_t *out, const uint8_t *in, size_t count, uint32_t from, uint32_t to)
{
    switch (STL_CAST_KEY(from, to)) {
#define FAST_CAST(known_from, known_to)                                                            \
    case STL_CAST_KEY(known_from, known_to):                                                       \
        cast_loop(out, in, count, known_from, known_to);                                           \
        return;
        STL_FAST_CASTS(FAST_CAST)
#undef FAST_CAST
    default:
        cast_loop(out, in, count, from, to);
    }
}

STL_VECTORIZED(cast, cast_any,
               (uint8_t * out, const uint8_t *in, size_t count, uint32_t from, uint32_t to),
               (out, in, count, from, to))

void stl_host_cast(uint8_t *out, const uint8_t *in, size_t count, uint32_t from, uint32_t to)
{
    cast(out, in, count, from, to);
}

/* Tracks the channel of consecutive elements. Element e has the channel (e / repeat) % period. */
struct channel_walk {
    uint64_t repeat;
    uint64_t period;
    uint64_t channel;
    uint64_t left; /* elements in this channel */
};

static struct channel_walk walk_from(uint64_t index, uint64_t repeat, uint64_t period)
{
    if (period == 1)
        return (struct channel_walk){.left = UINT64_MAX};
    return (struct channel_walk){repeat, period, index / repeat % period, repeat - index % repeat};
}

STL_LOOP void advance_walk(struct channel_walk *walk, uint64_t count)
{
    walk->left -= count;
    if (walk->left)
        return;
    walk->left = walk->repeat;
    walk->channel = walk->channel + 1 == walk->period ? 0 : walk->channel + 1;
}

/* Normalizes float32 elements, the first of which has this index, each by its channel's values. */
static void normalize(uint8_t *restrict out, const uint8_t *restrict in, size_t count,
                      const struct stl_step *step, uint64_t index)
{
    struct channel_walk walk = walk_from(index, step->repeat, step->period);
    for (size_t i = 0; i < count;) {
        const struct stl_channel channel =
            ((const struct stl_channel *)(uintptr_t)step->channels)[walk.channel];
        const size_t stretch = stl_min(walk.left, count - i);
        for (const size_t end = i + stretch; i < end; i++) {
            uint32_t bits;
            memcpy(&bits, in + i * sizeof bits, sizeof bits);
            bits = stl_element_normalize(bits, step->scale, channel);
            memcpy(out + i * sizeof bits, &bits, sizeof bits);
        }
        advance_walk(&walk, stretch);
    }
}

/* Converts one-byte elements by the program's table, which has 256 results for each channel. */
STL_LOOP void look_up(uint8_t *restrict out, const uint8_t *restrict in, size_t count,
                      const struct stl_program *program, uint64_t index, size_t out_bytes)
{
    struct channel_walk walk = walk_from(index, program->lookup_repeat, program->lookup_period);
    for (size_t i = 0; i < count;) {
        const uint8_t *table =
            (const uint8_t *)(uintptr_t)program->lookup + walk.channel * 256 * out_bytes;
        const size_t stretch = stl_min(walk.left, count - i);
        for (const size_t end = i + stretch; i < end; i++)
            memcpy(out + i * out_bytes, table + in[i] * out_bytes, out_bytes);
        advance_walk(&walk, stretch);
    }
}

/* Reverses the bytes of each `unit` bytes. `unit` is a power of two. */
static void swap_byte_order(uint8_t *restrict out, const uint8_t *restrict in, size_t bytes,
                            size_t unit)
{
    for (size_t i = 0; i < bytes; i++)
        out[i] = in[i ^ (unit - 1)];
}

/* Takes up to CHUNK_ELEMENTS elements through the program's steps. The results between steps
 * alternate between two buffers. */
static void run_steps(uint8_t *out, const uint8_t *in, size_t count,
                      const struct stl_program *program, uint64_t index, bool swapped)
{
    uint8_t between[2][CHUNK_ELEMENTS * sizeof(struct stl_bits)];
    if (swapped) {
        swap_byte_order(between[1], in, count * program->in_bytes, program->swap_bytes);
        in = between[1];
    }
    for (uint32_t i = 0; i < program->step_count; i++) {
        const struct stl_step *step = &program->steps[i];
        uint8_t *result = i + 1 == program->step_count ? out : between[i % 2];
        if (step->kind == STL_STEP_CAST)
            cast(result, in, count, step->from, step->to);
        else
            normalize(result, in, count, step, index);
        in = result;
    }
}

void stl_host_convert(uint8_t *out, uint64_t address, size_t count,
                      const struct stl_program *program, uint64_t index)
{
    const uint8_t *in = (const uint8_t *)(uintptr_t)(address & ~STL_ADDRESS_SWAPPED);
    const bool swapped = address & STL_ADDRESS_SWAPPED;
    if (program->method == STL_METHOD_STEPS)
        for (size_t at = 0; at < count; at += CHUNK_ELEMENTS)
            run_steps(out + at * program->out_bytes, in + at * program->in_bytes,
                      stl_min(count - at, CHUNK_ELEMENTS), program, index + at, swapped);
    else if (program->method == STL_METHOD_COPY && swapped)
        swap_byte_order(out, in, count * program->in_bytes, program->swap_bytes);
    else if (program->method == STL_METHOD_COPY)
        memcpy(out, in, count * program->in_bytes);
    else if (program->out_bytes == 1)
        look_up(out, in, count, program, index, 1);
    else if (program->out_bytes == 2)
        look_up(out, in, count, program, index, 2);
    else if (program->out_bytes == 4)
        look_up(out, in, count, program, index, 4);
    else
        look_up(out, in, count, program, index, 8);
}

/* Starts to fetch the first `bytes` of a piece from memory. It fetches into the second-level cache,
 * which can have many more fetches in flight than the first. */
STL_LOOP void prefetch_piece(const struct stl_gather_job *job, const struct stl_program *program,
                             uint64_t piece, uint64_t bytes)
{
    const uint64_t start = stl_piece_address(job, program, piece) & ~STL_ADDRESS_SWAPPED;
    for (uint64_t line = stl_align_down(start, CACHE_LINE_BYTES); start && line < start + bytes;
         line += CACHE_LINE_BYTES)
        __builtin_prefetch((const void *)(uintptr_t)line, 0, 2);
}

/* Writes one piece, whose first element has this index in the job's output. */
static void make_piece(uint8_t *out, uint64_t address, const struct stl_program *program,
                       uint64_t index)
{
    for (uint64_t run = 0; run < program->runs; run++, index += program->run_elements)
        stl_host_convert(out + index * program->out_bytes,
                         address + (uint64_t)stl_dims_offset(program->dims, program->depth, run),
                         program->run_elements, program, index);
}

/* Writes a job's pieces one after another. They lie at random places, so waiting for memory sets
 * the pace, and each is prefetched well before its turn. */
static void run_job(const struct stl_gather_job *job)
{
    const struct stl_program *program = (const struct stl_program *)(uintptr_t)job->program;
    uint8_t *out = (uint8_t *)(uintptr_t)job->out;
    const uint32_t *places = (const uint32_t *)(uintptr_t)job->places;
    const uint64_t run_bytes = program->run_elements * program->in_bytes;
    const uint64_t piece_elements = program->runs * program->run_elements;
    const uint64_t prefetch_bytes = stl_min(run_bytes, MOST_PREFETCH_BYTES);
    const uint64_t distance = stl_clamp(
        PREFETCH_AHEAD_BYTES / stl_max(run_bytes * program->runs, 1), 1, MOST_PREFETCH_PIECES);
    const bool is_plain_copy = program->method == STL_METHOD_COPY && program->runs == 1;
    for (uint64_t piece = 0; piece < job->pieces; piece++) {
        if (piece + distance < job->pieces)
            prefetch_piece(job, program, piece + distance, prefetch_bytes);
        const uint64_t address = stl_piece_address(job, program, piece);
        if (!address) /* another job writes this piece */
            continue;
        const uint64_t place = places ? places[piece] : piece;
        if (is_plain_copy && !(address & STL_ADDRESS_SWAPPED))
            memcpy(out + place * run_bytes, (const void *)(uintptr_t)address, run_bytes);
        else
            make_piece(out, address, program, place * piece_elements);
    }
}

void stl_host_gather(const struct stl_gather_launch *launch)
{
    for (uint64_t i = 0; i < launch->job_count; i++)
        run_job(&launch->jobs[i]);
}
