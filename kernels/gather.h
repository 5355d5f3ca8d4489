/* The arguments of the gather kernel, which copies scattered rows into a batch and converts them.
 *
 * A launch has several jobs. A job writes one field of some rows. Its program says where the
 * field's elements lie in a stored row, and which steps convert them.
 *
 * C and CUDA share these structs. Addresses are integers, because they may be the GPU's. */
#ifndef STL_KERNELS_GATHER_H
#define STL_KERNELS_GATHER_H

#include "element.h"

#define STL_MAX_DEPTH 12 /* the axes that a stored row may have, after merging */
#define STL_MAX_STEPS 16 /* conversions of a field */
#define STL_MAX_JOBS 32  /* fields of all batches in one launch */

#define STL_GATHER_THREADS 512
#define STL_GATHER_LOADS 4 /* loads that each thread has in flight */
#define STL_VECTOR_BYTES 16

/* Marks an address whose elements are in the other byte order. */
#define STL_ADDRESS_SWAPPED (UINT64_C(1) << 63)

/* In a job's list of addresses: leave this piece of the output as it is. Another job writes it. */
#define STL_NO_PIECE UINT64_MAX

/* The conversions that get a fast loop of their own. The rest go element by element. */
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

/* One axis: `count` entries, `stride` bytes apart. */
struct stl_dim {
    uint64_t count;
    int64_t stride;
};

enum stl_step_kind {
    STL_STEP_CAST,
    STL_STEP_VIEW,     /* only the dtype changes: never part of a program */
    STL_STEP_NORMALIZE /* float32 to float32 */
};

/* One conversion of each element. `from` and `to` are dtypes. */
struct stl_step {
    uint8_t kind;
    uint8_t from;
    uint8_t to;
    uint8_t unused;
    float scale;
    /* To normalise: the address of a list of stl_channel. Element e of a row uses its entry (e /
     * repeat) % period. */
    uint64_t channels;
    uint64_t repeat;
    uint64_t period;
};

enum stl_method {
    STL_METHOD_COPY,   /* no conversion */
    STL_METHOD_LOOKUP, /* one-byte elements: a table holds each result, for each channel */
    STL_METHOD_STEPS   /* each element goes through the steps */
};

/* How one field's rows are made. A stored row is one or more pieces, each with an address of its
 * own. A piece is `runs` runs, whose offsets `dims` gives. A run is `run_elements` adjacent
 * elements. */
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
    uint64_t addresses; /* a list with one for each piece, or 0 */
    /* Without that list: the first piece's address, which may have STL_ADDRESS_SWAPPED set, */
    uint64_t packed;
    uint64_t stride; /* and the bytes from each piece to the next */
    uint64_t places; /* 0, or a list of uint32 that says which piece of `out` each one becomes */
    uint64_t out;
    uint64_t pieces;
};

struct stl_gather_launch {
    uint64_t job_count;
    struct stl_gather_job jobs[STL_MAX_JOBS];
};

/* The byte offset of entry number `index`, counting in row-major order over `depth` axes. */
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

/* The address of a piece's first element, which may have STL_ADDRESS_SWAPPED set. Returns 0 for a
 * piece that this job must leave out. */
STL_INLINE uint64_t stl_piece_address(const struct stl_gather_job *job,
                                      const struct stl_program *program, uint64_t piece)
{
    if (!job->addresses)
        return job->packed + piece * job->stride + (uint64_t)program->shift;
    const uint64_t address = ((const uint64_t *)(uintptr_t)job->addresses)[piece];
    return address == STL_NO_PIECE ? 0 : address + (uint64_t)program->shift;
}

/* Converts one element by each step in turn. Its `index` in the row selects its channel. */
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
