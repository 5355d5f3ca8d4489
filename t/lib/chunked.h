/* Stores rows in chunks, element by element, and describes them to the library. The encoders are
 * written here. Only zlib's compresses, and the others wrap the bytes as their formats allow. */
#ifndef T_CHUNKED_H
#define T_CHUNKED_H

#include "files.h"

#define CHUNKED_RANK 3
#define CHUNKED_MOST_FILES 3

enum chunk_home { IN_TABLE, IN_OWN_FILES, FROM_FUNCTION, CHUNK_HOMES };

struct chunked {
    /* The caller sets these, and zeroes the rest. */
    const char *name; /* begins the names of its files */
    const char *descr;
    size_t item_bytes;
    uint64_t shape[CHUNKED_RANK];
    uint64_t chunk_shape[CHUNKED_RANK];
    uint32_t axes[CHUNKED_RANK]; /* all 0 means row-major */
    bool uneven;                 /* chunks of whole rows, about chunk_shape[0] each */
    enum chunk_home home;
    size_t file_count; /* of a table; 0 means 1 */
    uint32_t codecs[STL_MAX_CODECS];
    size_t codec_count;

    /* chunked_write sets these. `options` is ready for stl_array_from_chunks. */
    stl_chunk_options options;
    const char *paths[CHUNKED_MOST_FILES];
    uint64_t *chunk_rows;
    stl_chunk_place *table;
    struct bytes stored[CHUNKED_MOST_FILES];
    _Atomic uint64_t calls; /* of the function */
};

/* Whether a codec's library is on this machine. */
bool codec_works(stl_codec codec);

void put_encoded(struct bytes *to, stl_codec codec, const struct bytes *plain, size_t item_bytes);

/* Draws all but the name, the type and the shape. Chunks have at most about `most_bytes`. */
void chunked_draw(struct chunked *chunked, uint64_t *random, uint64_t most_bytes);

/* Every fifth chunk of a table skips a codec. */
void chunked_write(struct chunked *chunked, const uint8_t *rows);

/* Removes the files too. */
void chunked_clear(struct chunked *chunked);

#endif
