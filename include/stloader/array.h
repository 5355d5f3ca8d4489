/* Arrays: rows in memory, and views of any array's rows.
 * Programs include <stloader.h>, which gives the rules for all calls. */
#ifndef STLOADER_ARRAY_H
#define STLOADER_ARRAY_H

#include "base.h"

STL_BEGIN_PUBLIC

/* ---- Arrays: lazy descriptions of rows -------------------------------------------------------
 *
 * An array says where its rows are stored and how to convert them, and reads none. Axis 0 counts
 * the rows. The rows may lie in several files, which are called shards.
 *
 * Each call with an `out` makes a new array for the caller to destroy. Arrays, their views and
 * loaders share what they need, so they may be destroyed in any order. */

typedef struct stl_memory_options {
    uint32_t size;
    uint32_t dtype;    /* stl_dtype, in the machine's byte order */
    const char *descr; /* instead of `dtype`, as in stl_open_options */
    const uint64_t *shape;
    const int64_t *strides; /* in bytes; strides[0] may not be negative; NULL means row-major */
    uint64_t rank;          /* the number of axes */
} stl_memory_options;

/* Describes rows in host memory, which must stay valid and unchanged until the array, its views and
 * their loaders are destroyed. */
int stl_array_from_memory(stl_array **out, const void *data, const stl_memory_options *options,
                          stl_error *err);

void stl_array_destroy(stl_array *array);

uint64_t stl_array_rows(const stl_array *array);
/* The number of axes, the row axis included. */
uint32_t stl_array_rank(const stl_array *array);
/* The length of each axis, beginning with the row count. The array owns the list. */
const uint64_t *stl_array_shape(const stl_array *array);
stl_dtype stl_array_dtype(const stl_array *array);
/* The bytes of one element. */
uint64_t stl_array_item_bytes(const stl_array *array);
/* The bytes of one row in a batch. */
uint64_t stl_array_row_bytes(const stl_array *array);
/* The name of a record's member, or NULL past the last. */
const char *stl_array_member_name(const stl_array *array, size_t index);

/* A warning from the call that made this array, or NULL past the last. The array owns the text. */
const char *stl_array_warning(const stl_array *array, size_t index);

typedef struct stl_shard_info {
    uint32_t size;
    uint32_t byte_swapped; /* stored in the other byte order */
    const char *path;      /* NULL where the rows are read from memory; owned by the array */
    uint64_t rows;
    uint64_t offset;     /* of the first row's first element */
    uint64_t row_stride; /* bytes from one row to the next; 0 where that varies */
    /* Nonzero: the array is a subset or a concatenation that has these rows in another order, or
     * only some of them. Otherwise its rows are those of its shards, one shard after another. */
    uint64_t rows_are_chosen;
} stl_shard_info;

/* Says where a shard's rows lie. Here each record batch of an Arrow file counts as a shard. Returns
 * 1, or 0 past the last shard. */
int stl_array_shard(const stl_array *array, size_t index, stl_shard_info *info);

/* Keeps `count` entries of an axis: start, start + step, and so on. On axis 0, the rows, `step`
 * must be positive. */
int stl_array_slice(stl_array **out, const stl_array *array, uint32_t axis, uint64_t start,
                    uint64_t count, int64_t step, stl_error *err);

/* Keeps one entry of an axis other than 0, and drops the axis. */
int stl_array_select(stl_array **out, const stl_array *array, uint32_t axis, uint64_t index,
                     stl_error *err);

/* Keeps one member of an array whose dtype is STL_RECORD. */
int stl_array_member(stl_array **out, const stl_array *array, const char *name, stl_error *err);

/* Gives the elements a new shape, in which one length may be -1. This may split rows or join them,
 * but a row cannot span two shards. */
int stl_array_reshape(stl_array **out, const stl_array *array, const int64_t *shape, uint32_t rank,
                      stl_error *err);

/* Reorders the axes of each row: the new axis i is the old axis axes[i]. `count` is the array's
 * rank, and axes[0] is 0. */
int stl_array_transpose(stl_array **out, const stl_array *array, const uint32_t *axes,
                        uint32_t count, stl_error *err);

/* Makes rows that are windows of `length` consecutive rows, `stride` rows apart. A stride of 0
 * means `length`. The windows begin anew in each shard, and none crosses a shard's end. */
int stl_array_windows(stl_array **out, const stl_array *array, uint64_t length, uint64_t stride,
                      stl_error *err);

/* The same, but the windows also begin anew at each of the ascending `boundaries`, and none crosses
 * one. A boundary b lies between the rows b - 1 and b, such as at the end of an episode. */
int stl_array_windows_within(stl_array **out, const stl_array *array, uint64_t length,
                             uint64_t stride, const uint64_t *boundaries, size_t count,
                             stl_error *err);

/* Takes the rows with the given int32 or int64 ids, which are in host memory and are copied. They
 * may come in any order and repeat, and a negative id counts from the end. */
int stl_array_take(stl_array **out, const stl_array *array, const stl_buffer *ids, stl_error *err);

/* Keeps the rows whose byte in `mask` is not 0. `count` must be the row count. */
int stl_array_filter(stl_array **out, const stl_array *array, const uint8_t *mask, uint64_t count,
                     stl_error *err);

/* Divides the rows at random into `count` disjoint parts of the given sizes, which add up to the
 * row count, and makes the part with the number `part`. Its rows keep their order. The division
 * depends only on the sizes and the seed, so fields of one length are divided alike. */
int stl_array_random_split(stl_array **out, const stl_array *array, const uint64_t *sizes,
                           size_t count, size_t part, uint64_t seed, stl_error *err);

/* Joins arrays of one row shape and dtype, one after another. */
int stl_array_concatenate(stl_array **out, stl_array *const *arrays, size_t count, stl_error *err);

/* Converts the elements as they are loaded. Floats round to the nearest value, and ties to even.
 * From float to integer it truncates and saturates, and NaN gives 0. From integer to integer it
 * wraps around. From complex to real it keeps the real part. */
int stl_array_astype(stl_array **out, const stl_array *array, stl_dtype dtype, stl_error *err);

/* Reads the same bits as another dtype. If its size differs, the last axis changes length to fit.
 */
int stl_array_view(stl_array **out, const stl_array *array, stl_dtype dtype, stl_error *err);

typedef struct stl_normalize_options {
    uint32_t size;
    uint32_t dtype;    /* of the result, a float; default STL_FLOAT32 */
    const float *mean; /* `count` values each */
    const float *std;
    uint64_t count; /* 1, or the length of `axis` */
    uint32_t axis;  /* of the channels; 0 means none */
    float scale;    /* default 1 */
} stl_normalize_options;

/* Turns each element x into (x * scale - mean) / std as it is loaded. Each step is rounded to
 * float32. */
int stl_array_normalize(stl_array **out, const stl_array *array,
                        const stl_normalize_options *options, stl_error *err);

STL_END_PUBLIC

#endif
