/* Compiles a view into a program for the gather, and launches programs. */
#ifndef STL_GATHER_PROGRAM_H
#define STL_GATHER_PROGRAM_H

#include "array/array.h"
#include "device/device.h"

/* What a program is made from. */
struct stl_program_source {
    stl_dtype dtype; /* as stored */
    struct stl_pattern within;
    int64_t shift;
    const struct stl_conversion *conversions;
    uint32_t conversion_count;
    bool foreign_output; /* it may be aligned to no more than an element */
};

struct stl_compiled {
    void *program;        /* on the device, followed by its tables */
    uint64_t piece_items; /* the kernel's items in one piece */
    uint32_t blocks;      /* that keep the link full */
};

/* Waits for `stream`, on which the program is copied. Free `program` on failure too. */
int stl_program_compile(struct stl_compiled *compiled, const struct stl_program_source *source,
                        struct stl_device *device, void *stream, stl_error *err);

/* Collects jobs into as few launches as possible. */
struct stl_launcher {
    struct stl_device *device;
    void *stream;
    uint32_t batches; /* that share the blocks which one would get */
    struct stl_gather_launch launch;
    uint32_t blocks; /* that each job gets: those of the widest */
};

/* Fills in the job's program. */
int stl_launcher_add(struct stl_launcher *launcher, const struct stl_compiled *compiled,
                     struct stl_gather_job job, stl_error *err);
int stl_launcher_flush(struct stl_launcher *launcher, stl_error *err);

#endif
