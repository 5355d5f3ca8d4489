/* A program tells the gather kernel where a field's elements lie in a stored row, and how to
 * convert them. This compiles programs, and launches the kernel on jobs that use them.
 * kernels/gather.h defines the terms. */
#ifndef STL_GATHER_PROGRAM_H
#define STL_GATHER_PROGRAM_H

#include "array/array.h"
#include "device/device.h"

/* What a program is made from. */
struct stl_program_source {
    stl_dtype dtype;           /* as stored */
    struct stl_pattern within; /* the byte offsets of a piece's elements */
    int64_t shift;             /* from a piece's address to its first element */
    const struct stl_conversion *conversions;
    uint32_t conversion_count;
    bool foreign_output; /* the output is a caller's buffer, aligned only to an element */
};

struct stl_compiled {
    void *program;        /* on the device, followed by its tables */
    uint64_t piece_items; /* the 16-byte loads that one piece takes */
    uint32_t blocks;      /* how many thread blocks it takes to keep PCIe busy */
};

/* Makes a program, copies it to the device on `stream`, and waits for that. The caller frees
 * `compiled->program`, on failure too. */
int stl_program_compile(struct stl_compiled *compiled, const struct stl_program_source *source,
                        struct stl_device *device, void *stream, stl_error *err);

/* The same for a program that copies pieces of this size as they are stored. */
int stl_program_compile_copy(struct stl_compiled *compiled, uint64_t piece_bytes,
                             struct stl_device *device, void *stream, stl_error *err);

/* Gives a program the blocks for a job of which some pieces lie in the GPU's own memory. */
struct stl_compiled stl_program_widen(struct stl_compiled compiled, const struct stl_device *device,
                                      uint64_t pieces, uint64_t pieces_on_gpu);

/* Collects jobs into as few launches as possible. */
struct stl_launcher {
    struct stl_device *device;
    void *stream;
    uint32_t batches; /* in this launch; together they get the blocks of one */
    struct stl_gather_launch launch;
    uint32_t blocks; /* for each job: the most that any of them needs */
};

/* Adds a job, and sets its program. If the launch is full, it is first sent off. */
int stl_launcher_add(struct stl_launcher *launcher, const struct stl_compiled *compiled,
                     struct stl_gather_job job, stl_error *err);
/* Launches the jobs that have been added. */
int stl_launcher_flush(struct stl_launcher *launcher, stl_error *err);

#endif
