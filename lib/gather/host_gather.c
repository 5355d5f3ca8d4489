#include "gather/host_gather.h"

#include "base/math.h"
#include "base/vectorize.h"

#define CHUNK 256
#define PREFETCH_PIECES 8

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

/* Follows the channel of consecutive elements. */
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

STL_LOOP void walk_on(struct channel_walk *walk, uint64_t count)
{
    walk->left -= count;
    if (walk->left)
        return;
    walk->left = walk->repeat;
    walk->channel = walk->channel + 1 == walk->period ? 0 : walk->channel + 1;
}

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
        walk_on(&walk, stretch);
    }
}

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
        walk_on(&walk, stretch);
    }
}

static void swap(uint8_t *restrict out, const uint8_t *restrict in, size_t bytes, size_t unit)
{
    for (size_t i = 0; i < bytes; i++)
        out[i] = in[i ^ (unit - 1)];
}

static void run_steps(uint8_t *out, const uint8_t *in, size_t count,
                      const struct stl_program *program, uint64_t index, bool swapped)
{
    uint8_t between[2][CHUNK * sizeof(struct stl_bits)];
    if (swapped) {
        swap(between[1], in, count * program->in_bytes, program->swap_bytes);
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

void stl_host_make_run(uint8_t *out, uint64_t address, const struct stl_program *program,
                       uint64_t index)
{
    const uint8_t *in = (const uint8_t *)(uintptr_t)(address & ~STL_ADDRESS_SWAPPED);
    const bool swapped = address & STL_ADDRESS_SWAPPED;
    const size_t count = program->run_elements;
    if (program->method == STL_METHOD_STEPS)
        for (size_t at = 0; at < count; at += CHUNK)
            run_steps(out + at * program->out_bytes, in + at * program->in_bytes,
                      stl_min(count - at, CHUNK), program, index + at, swapped);
    else if (program->method == STL_METHOD_COPY && swapped)
        swap(out, in, count * program->in_bytes, program->swap_bytes);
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

static void run_job(const struct stl_gather_job *job)
{
    const struct stl_program *program = (const struct stl_program *)(uintptr_t)job->program;
    uint64_t index = 0;
    for (uint64_t piece = 0; piece < job->pieces; piece++) {
        if (piece + PREFETCH_PIECES < job->pieces)
            __builtin_prefetch(
                (const void *)(uintptr_t)(stl_piece_address(job, program, piece + PREFETCH_PIECES) &
                                          ~STL_ADDRESS_SWAPPED));
        const uint64_t address = stl_piece_address(job, program, piece);
        for (uint64_t run = 0; run < program->runs; run++, index += program->run_elements)
            stl_host_make_run((uint8_t *)(uintptr_t)job->out + index * program->out_bytes,
                              address +
                                  (uint64_t)stl_dims_offset(program->dims, program->depth, run),
                              program, index);
    }
}

void stl_host_gather(const struct stl_gather_launch *launch)
{
    for (uint64_t i = 0; i < launch->job_count; i++)
        run_job(&launch->jobs[i]);
}
