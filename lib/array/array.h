/* An array describes rows without holding them.
 *
 * A plain array has shards, and strides that say where in a shard each row and element lies.
 * Slices, reshapes and conversions only change those numbers. An array that chooses its rows, such
 * as a subset or a concatenation, has plain arrays as its parts and an id map instead: see parts.h.
 * A spanned array, such as a ragged one, makes each row from some rows of another: see ragged.h.
 * An image array decodes, crops, resizes or flips the rows of another: see image.h. */
#ifndef STL_ARRAY_ARRAY_H
#define STL_ARRAY_ARRAY_H

#include "array/id_map.h"
#include "array/pattern.h"
#include "array/row_form.h"
#include "array/sequences.h"
#include "base/warnings.h"
#include "storage/source.h"

/* The rows that a plain array takes from one file or one of its record batches, or from one block
 * of memory. */
struct stl_shard {
    struct stl_source *source;   /* one reference */
    const struct stl_type *type; /* inside source->type */
    uint64_t base;               /* the offset of index 0 of the row map */
    uint64_t skip;               /* the index, in the row map, of the shard's first row */
    uint64_t rows;
    bool continues; /* it is a later record batch of the file of the shard before it */
};

/* Says where a shard's rows lie. Usually row i begins `i * stride` bytes after the shard's base:
 * then `group` is empty, `step` is 1 and the shard's `skip` is 0.
 *
 * A reshape may cut stored rows into new rows that are not evenly spaced. The new rows from one
 * stored row then form a group. The groups are `stride` bytes apart, and `group` places the rows
 * within one. An index counts through all groups' rows, and the shard's row i has the index skip +
 * i * step. */
struct stl_row_map {
    uint64_t step;
    uint64_t stride;
    struct stl_pattern group;
};

/* A cast, a reinterpretation or a normalisation of each element. In a normalisation, element e of a
 * row has the mean and std at table[first_channel + the offset of e in `channels`]. */
struct stl_conversion {
    enum stl_step_kind kind;
    stl_dtype dtype;
    float scale;
    struct stl_channel *table; /* owned */
    uint64_t table_count;
    int64_t first_channel;
    struct stl_pattern channels;
};

struct stl_image;

/* Immutable once returned to the caller. */
struct stl_array {
    uint32_t rank;
    uint64_t shape[STL_MAX_RANK];
    struct stl_warnings warnings; /* a copy starts with none */

    /* Only in an array that chooses its rows. */
    struct stl_id_map *map; /* one reference; NULL in a plain array */
    size_t part_count;
    stl_array **parts; /* owned; each is plain and has rows */

    /* Only in a spanned array. */
    struct stl_sequences *sequences; /* one reference; NULL in any other array */
    struct stl_id_map *item_map;     /* one reference: their reach, in the rows of the parts */
    struct stl_row_form form;
    stl_array *values; /* owned; has the conversions; plain, or its map consists of ranges */
    /* Owned; NULL in a ragged array. It has one item that is never read. Its stored dtype is that
     * of form.fill, and its conversions are those made since the padding. */
    stl_array *filling;

    struct stl_image *image; /* owned; NULL except in an image array */

    /* Only in a plain array. */
    stl_dtype stored_dtype; /* before the conversions */
    uint64_t stored_bytes;
    struct stl_row_map row_map;
    struct stl_pattern elements; /* byte offsets within a row; unused if rows are empty */
    uint32_t conversion_count;
    struct stl_conversion conversions[STL_MAX_STEPS];
    size_t shard_count; /* at least 1 */
    struct stl_shard shards[];
};

/* A plain array counts as its own only part. A spanned array has the parts of its values, and an
 * image array those of its input. */
size_t stl_array_part_count(const stl_array *array);
const stl_array *stl_array_part(const stl_array *array, size_t index);

/* The name of the array's first file, for messages. */
static inline const char *stl_array_name(const stl_array *array)
{
    return stl_array_part(array, 0)->shards[0].source->name;
}

/* A file format's description of one shard, whose rows are row-major elements of source->type. */
struct stl_stored {
    struct stl_source *source;
    uint64_t offset;     /* of the first row; 0 in a source that is decoded */
    uint64_t row_stride; /* 0 where nothing lies between the rows */
    uint32_t rank;       /* at least 1 */
    uint64_t shape[STL_MAX_RANK];
};

/* Joins shards along axis 0, after checking that they agree and that each fits its source. Takes
 * references of its own. */
int stl_array_from_stored(stl_array **out, const struct stl_stored *shards, size_t count,
                          stl_error *err);

/* Describes the caller's memory. Takes over what `type` owns, on failure too. */
int stl_array_from_strided(stl_array **out, const void *data, struct stl_type *type,
                           const uint64_t *shape, const int64_t *strides, uint64_t rank,
                           stl_error *err);

/* Refuses NULL. */
int stl_array_check_given(const stl_array *array, stl_error *err);

int stl_array_copy(stl_array **out, const stl_array *array, stl_error *err);

/* Copies all of a plain array but its shards, and leaves room for `capacity` of them. Returns NULL
 * if memory runs out. */
stl_array *stl_array_copy_without_shards(const stl_array *array, size_t capacity);

/* Appends the shards of `from` to `to`, which must have room for them. Leaves the shape as it is.
 */
void stl_array_append_shards(stl_array *to, const stl_array *from);

bool stl_row_map_equal(const struct stl_row_map *a, const struct stl_row_map *b);

/* Whether each row of the plain array `b` lies in the same file as that row of `a`, and always the
 * same number of bytes after it. That number is written to `*distance`. */
bool stl_array_runs_alongside(const stl_array *a, const stl_array *b, int64_t *distance);

/* concatenate.c: whether two plain arrays could be one, with the shards of both. */
bool stl_arrays_differ_only_in_shards(const stl_array *a, const stl_array *b);

/* The last step in making an array. If `rc` is 0, sets its row count, checks its size and returns
 * it through `out`. Otherwise, or if the check fails, destroys it. */
int stl_array_finish(stl_array **out, stl_array *view, int rc, stl_error *err);

/* Refuses records and opaque items, with what to do instead. */
int stl_array_check_loadable(const stl_array *array, stl_error *err);

/* The product of the lengths from `axis` on. */
uint64_t stl_array_elements_from(const stl_array *array, uint32_t axis);

/* The offset of a shard's row in its source. `group_count` is the number of rows in the map's
 * group. */
static inline uint64_t stl_row_offset(const struct stl_row_map *map, uint64_t group_count,
                                      const struct stl_shard *shard, uint64_t row)
{
    if (group_count == 1)
        return shard->base + row * map->stride;
    uint64_t index = shard->skip + row * map->step;
    return shard->base + index / group_count * map->stride +
           (uint64_t)stl_pattern_offset(&map->group, index % group_count);
}

#endif
