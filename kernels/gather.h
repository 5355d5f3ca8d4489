/* What a gather is told to do. C and CUDA share these structs. Addresses are integers because they
 * may be the GPU's. */
#ifndef STL_KERNELS_GATHER_H
#define STL_KERNELS_GATHER_H

#include "element.h"

#define STL_MAX_DEPTH 12 /* digits of a pattern */
#define STL_MAX_STEPS 16 /* conversions of a field */
#define STL_MAX_JOBS 32  /* fields of all batches in one launch */

#define STL_GATHER_THREADS 512
#define STL_GATHER_LOADS 4 /* in flight per thread */
#define STL_VECTOR_BYTES 16

/* Marks an address whose elements are in the other byte order. */
#define STL_ADDRESS_SWAPPED (UINT64_C(1) << 63)

/* The conversions that have a loop of their own; the rest go through the general one. */
#define STL_FAST_CASTS(X)                                                                          \
    X(STL_UINT16, STL_INT64)                                                                       \
    X(STL_UINT16, STL_INT32)                                                                       \
    X(STL_UINT32, STL_INT64)                                                                       \
    X(STL_INT32, STL_INT64)                                                                        \
    X(STL_INT16, STL_FLOAT32)                                                                      \
    X(STL_FLOAT16, STL_FLOAT32)                                                                    \
    X(STL_BFLOAT16, STL_FLOAT32)                                                                   \
    X(STL_FLOAT32, STL_FLOAT16)                                                                    \
    X(STL_FLOAT32, STL_BFLOAT16)                                                                   \
    X(STL_FLOAT64, STL_FLOAT32)

#define STL_CAST_KEY(from, to) ((uint32_t)(from) << 8 | (uint32_t)(to))

struct stl_dim {
    uint64_t count;
    int64_t stride;
};

enum stl_step_kind {
    STL_STEP_CAST,
    STL_STEP_VIEW,     /* only the dtype changes: never part of a program */
    STL_STEP_NORMALIZE /* float32 to float32 */
};

struct stl_step {
    uint8_t kind;
    uint8_t from;
    uint8_t to;
    uint8_t unused;
    float scale;
    /* Element e of a row has the channel (e / repeat) % period of this table of stl_channel. */
    uint64_t channels;
    uint64_t repeat;
    uint64_t period;
};

enum stl_method {
    STL_METHOD_COPY,
    STL_METHOD_LOOKUP, /* one-byte elements: a table holds each result, for each channel */
    STL_METHOD_STEPS
};

/* How one field's rows are made. A row is one or more pieces, each with an address of its own; a
 * piece is `runs` runs, placed by `dims`; a run is `run_elements` adjacent elements. */
struct stl_program {
    uint32_t method;
    uint32_t in_bytes; /* per element; a copy counts in the widest unit that divides its runs */
    uint32_t out_bytes;
    uint32_t swap_bytes; /* the unit of a byte swap */
    uint64_t runs;
    uint64_t run_elements;
    int64_t shift;   /* from a piece's address to its first element */
    uint64_t lookup; /* 256 results per channel, with channels as in stl_step */
    uint64_t lookup_repeat;
    uint64_t lookup_period;
    uint32_t depth;
    uint32_t step_count;
    struct stl_dim dims[STL_MAX_DEPTH];
    struct stl_step steps[STL_MAX_STEPS];
};

struct stl_gather_job {
    uint64_t program;
    uint64_t addresses; /* one for each piece; 0: the pieces lie packed at `packed` */
    uint64_t packed;
    uint64_t out;
    uint64_t pieces;
};

struct stl_gather_launch {
    uint64_t job_count;
    struct stl_gather_job jobs[STL_MAX_JOBS];
};

STL_INLINE int64_t stl_dims_offset(const struct stl_dim *dims, uint32_t depth, uint64_t index)
{
    int64_t offset = 0;
    for (; depth > 1; depth--) {
        const uint64_t rest = index / dims[depth - 1].count;
        offset += (int64_t)(index - rest * dims[depth - 1].count) * dims[depth - 1].stride;
        index = rest;
    }
    return depth ? offset + (int64_t)index * dims[0].stride : 0;
}

/* The address of a piece's first element, with its byte order mark. */
STL_INLINE uint64_t stl_piece_address(const struct stl_gather_job *job,
                                      const struct stl_program *program, uint64_t piece)
{
    if (!job->addresses)
        return job->packed + piece * program->run_elements * program->in_bytes;
    return ((const uint64_t *)(uintptr_t)job->addresses)[piece] + (uint64_t)program->shift;
}

/* Takes element `index` of a row through the steps. */
STL_INLINE struct stl_bits stl_steps_apply(const struct stl_step *steps, uint32_t count,
                                           struct stl_bits bits, uint64_t index)
{
    for (const struct stl_step *step = steps; step < steps + count; step++) {
        if (step->kind == STL_STEP_CAST) {
            bits = stl_element_cast(bits, step->from, step->to);
            continue;
        }
        const struct stl_channel *channel = (const struct stl_channel *)(uintptr_t)step->channels;
        if (step->period > 1)
            channel += index / step->repeat % step->period;
        bits.low = stl_element_normalize((uint32_t)bits.low, step->scale, *channel);
    }
    return bits;
}

#endif
