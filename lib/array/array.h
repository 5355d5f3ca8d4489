/* An array: shards and views, reduced to "row i is these bytes of this source". */
#ifndef STL_ARRAY_ARRAY_H
#define STL_ARRAY_ARRAY_H

#include "array/pattern.h"
#include "array/source.h"

struct stl_shard {
    struct stl_source *source;   /* one reference */
    const struct stl_type *type; /* inside source->type */
    uint64_t base;               /* the offset of index 0 of the row map */
    uint64_t skip;               /* the index, in the row map, of the shard's first row */
    uint64_t rows;
};

/* Where a shard's rows lie. Row i has the index skip + i * step. Indices come in groups: `group`
 * places one inside its group, and the groups are `stride` bytes apart. A group is a stored row
 * that a reshape has split; without that, it holds one index, `step` is 1 and `skip` is 0. */
struct stl_row_map {
    uint64_t step;
    uint64_t stride;
    struct stl_pattern group;
};

/* One conversion. A normalisation finds an element's mean and std through `channels`. */
struct stl_conversion {
    enum stl_step_kind kind;
    stl_dtype dtype;
    float scale;
    struct stl_channel *table; /* owned */
    uint64_t table_count;
    int64_t first_channel;
    struct stl_pattern channels;
};

/* Immutable once returned to the caller. */
struct stl_array {
    uint32_t rank;
    uint64_t shape[STL_MAX_RANK];
    stl_dtype stored_dtype; /* before the conversions */
    uint64_t stored_bytes;
    struct stl_row_map row_map;
    struct stl_pattern elements; /* byte offsets within a row; unused if rows are empty */
    uint32_t conversion_count;
    struct stl_conversion conversions[STL_MAX_STEPS];
    size_t shard_count; /* at least 1 */
    struct stl_shard shards[];
};

/* What a format says of one shard: row-major rows of source->type. */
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

int stl_array_copy(stl_array **out, const stl_array *array, stl_error *err);

/* Ends the making of a view: returns `view` through `out` if `rc` is 0, else destroys it. */
int stl_array_finish(stl_array **out, stl_array *view, int rc, stl_error *err);

/* Refuses records and opaque items, with what to do instead. */
int stl_array_check_loadable(const stl_array *array, stl_error *err);

/* The product of the lengths from `axis` on. */
uint64_t stl_array_elements_from(const stl_array *array, uint32_t axis);

/* The offset of a shard's row in its source. */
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
