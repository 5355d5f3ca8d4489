/* The submit/reap table that io_uring and the pread threads both stand behind. One thread at a time
 * uses an engine, and it reaps everything that it submitted before it ends. */
#ifndef STL_IO_ENGINE_H
#define STL_IO_ENGINE_H

#include <stdbool.h>

#include "stloader.h"

/* The most transfers that may be between submit and reap. */
#define STL_QUEUE_DEPTH 256

struct stl_transfer {
    int fd;
    uint32_t length;
    uint64_t offset;
    uint8_t *buffer;
    int64_t result; /* bytes, or a negative errno */
};

struct stl_engine;

struct stl_engine_ops {
    void (*submit)(struct stl_engine *engine, struct stl_transfer *transfer);
    /* Starts what was submitted, waits for `wanted` transfers, and returns how many it wrote to
     * `finished`, which holds STL_QUEUE_DEPTH. That may be fewer than wanted. */
    size_t (*reap)(struct stl_engine *engine, struct stl_transfer **finished, size_t wanted);
    /* Offers memory that many transfers will use. Returns whether it was registered. */
    bool (*offer)(struct stl_engine *engine, void *memory, uint64_t bytes);
    void (*destroy)(struct stl_engine *engine);
};

struct stl_engine {
    const struct stl_engine_ops *ops;
};

int stl_uring_create(struct stl_engine **out, stl_error *err);
int stl_pread_create(struct stl_engine **out, stl_error *err);

#endif
