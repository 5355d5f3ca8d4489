/* An engine carries out many reads at once, with io_uring or with a pool of threads. Its user
 * submits transfers, and later reaps the finished ones. One thread at a time uses an engine, and
 * reaps every transfer before it destroys the engine. */
#ifndef STL_STORAGE_ENGINE_H
#define STL_STORAGE_ENGINE_H

#include <stdbool.h>

#include "stloader.h"

/* The most transfers that may be between submit and reap. */
#define STL_QUEUE_DEPTH 256

struct stl_file_set;
struct stl_object;

/* One attempt to read a range. It may bring fewer bytes than `length`, as pread may. */
struct stl_transfer {
    const struct stl_object *object; /* a remote file, or NULL */
    const struct stl_file_set *set;  /* a set of files; if both are NULL, it reads from `fd` */
    int fd;
    uint32_t length;
    uint64_t offset;
    uint8_t *buffer;
    int64_t result;           /* bytes, or a negative errno */
    const stl_error *failure; /* set if a read without `fd` has failed; the engine owns it */
};

struct stl_engine;

struct stl_engine_ops {
    /* Queues a transfer without blocking. */
    void (*submit)(struct stl_engine *engine, struct stl_transfer *transfer);
    /* Starts what was submitted, and waits until `wanted` transfers have finished. Writes all
     * finished ones to `finished`, which holds STL_QUEUE_DEPTH, and returns their count. It may
     * return early, with fewer than wanted. */
    size_t (*reap)(struct stl_engine *engine, struct stl_transfer **finished, size_t wanted);
    /* Announces memory that many transfers will read into, so that the kernel can pin it once.
     * Returns whether the engine made use of that. */
    bool (*offer)(struct stl_engine *engine, void *memory, uint64_t bytes);
    /* While this is set, transfers that could take long end early, with a failure. NULL in an
     * engine whose transfers cannot be cut short. */
    void (*set_cancelled)(struct stl_engine *engine, bool cancelled);
    void (*destroy)(struct stl_engine *engine);
};

struct stl_engine {
    const struct stl_engine_ops *ops;
};

int stl_uring_create(struct stl_engine **out, stl_error *err);

/* `threads` is at most STL_MOST_CONNECTIONS. */
int stl_read_threads_create(struct stl_engine **out, size_t threads, bool reads_remote_files,
                            stl_error *err);

#endif
