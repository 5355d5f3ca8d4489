/* A device is where batches are made: a GPU, or the CPU. Both offer the same table of calls, so the
 * rest of the library is the same for both. On the CPU, streams and events are NULL, and every call
 * has finished its work when it returns.
 *
 * Make every call on a device between its `enter` and its `leave`. Pinned memory is host memory
 * that the device can read and write. It has the same address on both. */
#ifndef STL_DEVICE_DEVICE_H
#define STL_DEVICE_DEVICE_H

#include <stdatomic.h>

#include "colour.h"
#include "gather.h"
#include "look_ahead.h"
#include "picture.h"
#include "spans.h"
#include "table_kernels.h"

/* Each kernel's number, its name on the GPU, the function that does its work on the CPU, and the
 * struct that both take. */
#define STL_KERNEL_LIST(X)                                                                         \
    X(STL_KERNEL_GATHER, stl_gather, stl_host_gather, stl_gather_launch)                           \
    X(STL_KERNEL_MOVE_SPANS, stl_move_spans, stl_host_move_spans, stl_span_launch)                 \
    X(STL_KERNEL_CONVERT_COLOURS, stl_convert_colours, stl_host_convert_colours,                   \
      stl_colour_launch)                                                                           \
    X(STL_KERNEL_MAKE_PICTURES, stl_make_pictures, stl_host_make_pictures, stl_picture_launch)     \
    X(STL_KERNEL_FIND_ROWS, stl_find_rows, stl_host_find_rows, stl_look_ahead_job)                 \
    X(STL_KERNEL_SORT_ROWS, stl_sort_rows, stl_host_sort_rows, stl_look_ahead_job)                 \
    STL_TABLE_KERNEL_LIST(X)

enum stl_kernel {
#define STL_KERNEL_NUMBER(number, name, on_host, argument) number,
    STL_KERNEL_LIST(STL_KERNEL_NUMBER)
#undef STL_KERNEL_NUMBER
        STL_KERNELS
};

struct stl_device;

/* What `enter` changed on the calling thread, so that `leave` can change it back. */
struct stl_scope {
    bool pushed;      /* it made the GPU's context current */
    int capture_mode; /* the thread's earlier mode */
};

struct stl_device_ops {
    /* Makes the device current on the calling thread, until `leave`. */
    int (*enter)(struct stl_device *, struct stl_scope *scope, stl_error *err);
    void (*leave)(struct stl_device *, const struct stl_scope *scope);
    void (*close)(struct stl_device *);
    /* Waits for the work queued so far on all streams. It spoils any capture of a CUDA graph. */
    int (*finish_all_streams)(struct stl_device *, stl_error *err);

    /* `pin` gives zeroed, aligned pinned memory, and `allocate` gives the device's own. Freeing
     * either may wait for the GPU. */
    int (*pin)(struct stl_device *, void **out, uint64_t bytes, stl_error *err);
    void (*unpin)(struct stl_device *, void *memory, uint64_t bytes);
    /* Pins whole pages that the caller has mapped, and undoes that before they are unmapped. Fails
     * with -ENOTSUP on a GPU that would see them at another address. */
    int (*pin_existing)(struct stl_device *, void *memory, uint64_t bytes, stl_error *err);
    void (*unpin_existing)(struct stl_device *, void *memory);
    int (*allocate)(struct stl_device *, void **out, uint64_t bytes, stl_error *err);
    void (*free)(struct stl_device *, void *memory);
    /* The bytes of the device's own memory that are free now, and in all; 0 on the CPU. */
    int (*count_memory)(struct stl_device *, uint64_t *free_bytes, uint64_t *total_bytes,
                        stl_error *err);
    /* Queues a copy. Each side may be on the host or on the device. */
    int (*copy)(struct stl_device *, void *to, const void *from, uint64_t bytes, void *stream,
                stl_error *err);
    int (*zero)(struct stl_device *, void *memory, uint64_t bytes, void *stream, stl_error *err);

    /* A call named `finish` makes the host wait. One named `wait` makes a stream wait. */
    int (*stream_create)(struct stl_device *, void **out, stl_error *err);
    void (*stream_destroy)(struct stl_device *, void *stream);
    int (*stream_finish)(struct stl_device *, void *stream, stl_error *err);
    int (*stream_wait)(struct stl_device *, void *stream, void *event, stl_error *err);
    /* Makes the stream wait until the host has raised a count in pinned memory to `least`. */
    int (*stream_wait_count)(struct stl_device *, void *stream, _Atomic uint32_t *count,
                             uint32_t least, stl_error *err);
    /* Whether work on the stream would go into a CUDA graph, or spoil one. */
    bool (*stream_captures)(struct stl_device *, void *stream);

    int (*event_create)(struct stl_device *, void **out, bool timed, stl_error *err);
    void (*event_destroy)(struct stl_device *, void *event);
    int (*event_record)(struct stl_device *, void *event, void *stream, stl_error *err);
    /* 1 if the event has happened, else 0. */
    int (*event_query)(struct stl_device *, void *event, stl_error *err);
    int (*event_finish)(struct stl_device *, void *event, stl_error *err);
    uint64_t (*event_interval_ns)(struct stl_device *, void *from, void *to);

    /* Runs a function on the host, after the stream's earlier work. It may make no device call. */
    int (*call)(struct stl_device *, void (*function)(void *), void *argument, void *stream,
                stl_error *err);
    /* Runs a kernel on a grid of `blocks` by `jobs`. `argument` is the one struct that it takes. */
    int (*launch)(struct stl_device *, enum stl_kernel kernel, void *argument, uint32_t blocks,
                  uint32_t jobs, void *stream, stl_error *err);
};

struct stl_device {
    const struct stl_device_ops *ops;
    stl_device_kind kind;
    uint32_t index;
    uint32_t multiprocessors;
    atomic_uint references;
};

/* `number` is the GPU's index plus one, or 0 for the current one. */
int stl_device_open(struct stl_device **out, stl_device_kind kind, uint32_t number, stl_error *err);
struct stl_device *stl_device_retain(struct stl_device *device);
/* Closes the device with its last reference. Call it outside enter and leave. */
void stl_device_release(struct stl_device *device);

/* Refuses values that name no device. */
int stl_device_check(uint32_t kind, uint32_t number, stl_error *err);

/* Copies, and waits until the copy is done. */
int stl_device_copy_now(struct stl_device *device, void *to, const void *from, uint64_t bytes,
                        void *stream, stl_error *err);

/* Working memory on a device, which one call after another reuses. A zeroed struct has none. */
struct stl_scratch {
    uint8_t *memory;
    uint64_t bytes;
};

/* Grows the scratch to at least `bytes`. If it must, it first waits for the event `idle`. */
int stl_scratch_reserve(struct stl_scratch *scratch, struct stl_device *device, uint64_t bytes,
                        void *idle, stl_error *err);

/* Waits until nothing queued on a stream can still touch memory that is about to be reused. */
void stl_device_drain_stream(struct stl_device *device, void *stream);

int stl_cpu_open(struct stl_device **out, stl_error *err);
int stl_cuda_open(struct stl_device **out, uint32_t number, stl_error *err);

#endif
