/* A dataset drawn from a seed: files, and views of them. Each view is also worked out here, by
 * copying elements one by one, so that every byte of every row is known. */
#ifndef T_SAMPLE_H
#define T_SAMPLE_H

#include "dataset.h"

#define SAMPLE_FIELDS 4
#define SAMPLE_SHARDS 12
#define SAMPLE_RANK 3

struct view {
    stl_array *array;
    uint8_t *bytes; /* row-major, in the machine's byte order */
    stl_dtype dtype;
    uint32_t rank;
    uint64_t shape[SAMPLE_RANK];
    uint64_t shard_rows[SAMPLE_SHARDS];
};

/* What a sample may have come to include. */
enum trait {
    MIXED_BYTE_ORDER,
    EMPTY_SHARD,
    IN_MEMORY,
    COMPRESSED,
    COLUMN_MAJOR,
    SHARED_BYTES,
    SCATTERED_PIECES,
    SPLIT_ROWS,
    JOINED_ROWS,
    WINDOWS,
    CONVERTED,
    TRAITS
};

extern const char *const trait_names[TRAITS];

struct sample {
    size_t field_count;
    struct view fields[SAMPLE_FIELDS];
    uint64_t rows;
    uint64_t row_bytes; /* of all fields */
    uint64_t stored_bytes;
    bool has[TRAITS];
    void *memory[2];  /* of arrays that are not files */
    char story[1024]; /* how it was made */
};

/* A large sample has a few MiB of small rows, nearly all of which its first field keeps. Only one
 * sample may exist at a time. */
void sample_draw(struct sample *sample, uint64_t *random, bool large);
void sample_clear(struct sample *sample);

uint64_t view_row_bytes(const struct view *view);

/* From 1 to `most`, each doubling being equally likely. */
uint64_t random_size(uint64_t *random, uint64_t most);
bool one_in(uint64_t *random, uint64_t count);

#endif
