/* How much memory and how many threads a decoder needs for a loader's files. */
#ifndef STL_CHUNKS_NEEDS_H
#define STL_CHUNKS_NEEDS_H

#include "chunks/chunks.h"
#include "storage/file.h"

/* Small chunks share a job, up to this many decoded bytes. */
#define STL_JOB_BYTES STL_MIB

struct stl_chunk_decoder_needs {
    uint64_t threads; /* that could be kept busy; 0 if no file has chunks */
    uint64_t chunks;
    uint64_t half_bytes;
    uint64_t job_bytes;   /* of the pool, for the largest chunk and those that it is made from */
    uint64_t band_bytes;  /* of the pool, to keep one band of each track */
    uint64_t index_bytes; /* of the descriptions, which come on top of the next two */
    uint64_t least_bytes;
    uint64_t wanted_bytes;            /* with which memory does not limit the speed */
    const struct stl_chunks *largest; /* has the largest chunk */
};

/* How a decoder uses the memory that it is given. */
struct stl_chunk_decoder_sizes {
    uint64_t threads;
    uint64_t most_pieces; /* and as many reads */
    uint64_t buckets;
    uint64_t list_bytes; /* for those two */
    uint64_t pool_bytes;
    uint64_t active_bytes; /* of the pool, that jobs may take */
};

/* The pool memory that it takes to keep the largest chunk. */
uint64_t stl_chunks_kept_bytes(const struct stl_chunks *chunks);

/* `band_bytes` is as in the result, and `cores` are those that this loader may use. */
struct stl_chunk_decoder_needs stl_chunk_decoder_measure(const struct stl_files *files,
                                                         uint64_t band_bytes, uint64_t cores);

/* `bytes` is at least needs->least_bytes. */
struct stl_chunk_decoder_sizes stl_chunk_decoder_divide(const struct stl_chunk_decoder_needs *needs,
                                                        uint64_t bytes);

#endif
