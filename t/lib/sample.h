/* A dataset drawn from a seed: files, and views of them. Each view is also worked out here, by
 * copying elements one by one, so that every byte of every row is known. */
#ifndef T_SAMPLE_H
#define T_SAMPLE_H

#include "dataset.h"

#define SAMPLE_FIELDS 4
#define SAMPLE_SHARDS 12
#define SAMPLE_RANK 3
#define SAMPLE_CHOICES 3

struct view {
    stl_array *array;
    uint8_t *bytes; /* row-major, in the machine's byte order */
    stl_dtype dtype;
    uint32_t rank;
    uint64_t shape[SAMPLE_RANK];
    uint64_t shard_rows[SAMPLE_SHARDS];
    bool chosen; /* its rows were chosen or joined, so shard_rows counts them all as one shard */
    struct row_model *model; /* NULL unless spans.h has made the rows; then `shape` is outdated */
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
    REMOTE, /* these two only while the server of web.h runs */
    REMOTE_CACHED,
    CHUNKS_IN_TABLE, /* these three in the order of enum chunk_home */
    CHUNKS_IN_OWN_FILES,
    CHUNKS_FROM_FUNCTION,
    UNEVEN_CHUNKS,
    SPARSE,
    TRANSPOSED,
    BOUNDARIES,
    ID_LIST,
    MASK,
    RANDOM_SPLIT,
    SEVERAL_PARTS,
    FIELDS_CHOOSE_APART,
    RAGGED, /* these only after sample_make_spans */
    PADDED,
    PADDED_TO_LONGEST,
    PACKED,
    COMPANION,
    SPANNED_AND_FIXED,
    IMAGE_FILES, /* and these after sample_add_images */
    IMAGE_TAR,
    IMAGE_BYTES,
    CROPPED,
    TRAITS
};

extern const char *const trait_names[TRAITS];

struct sample {
    size_t field_count;
    struct view fields[SAMPLE_FIELDS];
    uint64_t rows;
    uint64_t row_bytes; /* of all fields, at most */
    uint64_t stored_bytes;
    bool has[TRAITS];
    void *memory[2 + SAMPLE_CHOICES]; /* of arrays that are not files */
    size_t choices;                   /* of rows, so far */
    char story[1024];                 /* how it was made */
};

/* A large sample has a few MiB of small rows, nearly all of which its first field keeps. Only one
 * sample may exist at a time. */
void sample_draw(struct sample *sample, uint64_t *random, bool large);
void sample_clear(struct sample *sample);

/* Stores random rows of at least `row_bytes`, as the sample's source number `source`. */
struct view sample_draw_source(struct sample *sample, size_t source, uint64_t *random,
                               uint64_t rows, uint64_t row_bytes);
void sample_clear_chunks(void);
void sample_store_in_memory(struct sample *sample, struct view *view, size_t source);

/* Appends to the story. */
void sample_tell(struct sample *sample, const char *format, ...) TAP_PRINTF(2, 3);

/* Draws a mixture over `rows` rows, or else, unless `only_mixture`, a weight for each row. */
stl_draws *random_draws(uint64_t *random, uint64_t rows, bool only_mixture);

/* The bytes of the axes from `axis` on. */
uint64_t view_bytes_from(const struct view *view, uint32_t axis);
uint64_t view_row_bytes(const struct view *view);

/* From 1 to `most`, each doubling being equally likely. */
uint64_t random_size(uint64_t *random, uint64_t most);
bool one_in(uint64_t *random, uint64_t count);

#endif
