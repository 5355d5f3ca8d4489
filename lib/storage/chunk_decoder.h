/* A decoder carries out the read queue's reads of chunked files. It reads the stored chunks through
 * that same queue, and decodes them on threads of its own. lib/chunks has the implementation. The
 * calls belong to the reader thread, and none of them waits, except `drain`. */
#ifndef STL_STORAGE_CHUNK_DECODER_H
#define STL_STORAGE_CHUNK_DECODER_H

#include "stloader.h"

struct stl_chunk_decoder;
struct stl_read;
struct stl_read_group;

struct stl_chunk_decoder_ops {
    /* Takes a read, and returns 1. Returns 0 if it has too many. */
    int (*submit)(struct stl_chunk_decoder *, const struct stl_read *read,
                  struct stl_read_group *group, stl_error *err);
    /* Finishes reads and starts work, as far as it can. Returns 1 if it did anything. */
    int (*advance)(struct stl_chunk_decoder *, stl_error *err);
    /* Drops its reads, and waits until no thread writes to their buffers. The engine is idle. */
    void (*drain)(struct stl_chunk_decoder *);
};

struct stl_chunk_decoder {
    const struct stl_chunk_decoder_ops *ops;
    uint64_t reads; /* that it has taken and not finished */

    /* Any thread may read these. */
    _Atomic uint64_t chunks_decoded;
    _Atomic uint64_t bytes_decoded;
    _Atomic uint64_t host_bytes;
};

#endif
