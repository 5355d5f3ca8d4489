/* The arguments of the kernel that writes ragged, padded and packed fields. The host cuts their
 * rows into moves. A move either copies some consecutive pieces, or makes filling, masks, positions
 * or segments from nothing. gather.h defines programs and pieces. C and CUDA share these structs.
 */
#ifndef STL_KERNELS_SPANS_H
#define STL_KERNELS_SPANS_H

#include "gather.h"

/* One warp does a move, so long stretches are cut into moves of about this many bytes. */
#define STL_MOVE_BYTES 8192

struct stl_span_move {
    /* To copy: the first piece's address, which may have STL_ADDRESS_SWAPPED set. To make: the bits
     * of the first piece's elements, before the program's steps. */
    uint64_t source;
    uint64_t place; /* of the first piece in the output */
    uint32_t pieces;
    uint32_t step; /* to make: what each further piece adds to those bits */
};

struct stl_span_job {
    uint64_t program;
    uint64_t moves; /* the address of their list */
    uint64_t move_count;
    uint64_t out;
    uint64_t stride; /* to copy: the bytes from each piece of a move to the next */
    uint32_t makes;  /* nonzero if the moves make their pieces */
    uint32_t blocks; /* the grid's further blocks leave this job alone */
};

struct stl_span_launch {
    uint64_t job_count;
    struct stl_span_job jobs[STL_MAX_JOBS];
};

/* Whether the elements of all pieces of a move follow each other without a gap. */
STL_INLINE bool stl_moves_are_flat(const struct stl_span_job *job,
                                   const struct stl_program *program)
{
    return program->runs == 1 && job->stride == program->run_elements * program->in_bytes;
}

/* The bytes from a move's source to one of its runs, which are counted through all its pieces. */
STL_INLINE uint64_t stl_move_run_offset(const struct stl_span_job *job,
                                        const struct stl_program *program, uint64_t run)
{
    const uint64_t piece = run / program->runs;
    return piece * job->stride +
           (uint64_t)stl_dims_offset(program->dims, program->depth, run - piece * program->runs);
}

#endif
