/* The decoder of a loader's chunked files.
 *
 * It cuts each read of rows into pieces, one for each chunk that the read touches. A chunk is then
 * read and decoded once for all the pieces that wait for it. If they are only a part of it, it is
 * kept for later reads, as far as the budget allows. */
#ifndef STL_CHUNKS_DECODER_H
#define STL_CHUNKS_DECODER_H

#include "chunks/needs.h"
#include "storage/queue.h"

struct stl_chunk_decoder_setting {
    struct stl_read_queue *queue; /* that reads the stored bytes; it outlives the decoder */
    const struct stl_files *files;
    struct stl_chunk_decoder_needs needs;
    uint64_t bytes; /* its share of the budget */
    stl_io io;

    /* Called on another thread, when the queue should be run again. */
    void (*notify)(void *context);
    void *context;
};

int stl_chunk_decoder_create(struct stl_chunk_decoder **out,
                             const struct stl_chunk_decoder_setting *setting, stl_error *err);

/* The queue must have been drained. `decoder` may be NULL. */
void stl_chunk_decoder_destroy(struct stl_chunk_decoder *decoder);

/* Says that these files are read from start to end, one after another. */
void stl_chunk_decoder_expect_order(struct stl_chunk_decoder *decoder,
                                    struct stl_file *const *files, size_t count);

#endif
