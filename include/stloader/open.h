/* Opening files as arrays, and listing what a file holds.
 * Programs include <stloader.h>, which gives the rules for all calls. */
#ifndef STLOADER_OPEN_H
#define STLOADER_OPEN_H

#include "remote.h"

STL_BEGIN_PUBLIC

/* ---- Opening --------------------------------------------------------------------------------- */

typedef struct stl_open_options {
    uint32_t size;
    uint32_t dtype;            /* stl_dtype of a raw file, in the machine's byte order */
    const char *descr;         /* instead of `dtype`: a dtype as .npy writes it, such as ">u2" */
    const char *format;        /* such as "npy" or "raw"; NULL detects it */
    const char *key;           /* a tensor of safetensors or .npz, or an Arrow column */
    const uint64_t *row_shape; /* of a raw file; NULL means scalar rows */
    uint32_t row_rank;         /* the number of lengths in `row_shape` */
    uint32_t has_offset;       /* nonzero: `offset` is given even if it is 0, so the file is raw */
    uint64_t offset;           /* where a raw file's rows begin */
    /* How many rows to use, of files that were allocated larger than their data. Give one number
     * that holds for all shards, or one number for each. */
    const uint64_t *rows;
    uint64_t rows_count;
    /* Nonzero: `dtype` or `descr` applies only to a file with no header. A file whose header
     * stloader knows opens with the header's dtype. */
    uint64_t dtype_only_if_raw;
    stl_remote *remote; /* settings for s3:// and https:// addresses; NULL for the defaults */
    /* One element of `fill_dtype`, which stands in for each null of an Arrow column. A null list
     * becomes an empty row. Without it, a null is an error. */
    const void *fill;
    uint64_t fill_dtype;
} stl_open_options;

/* Opens a file as an array, and reads only its header, or its index of rows. `pattern` is a path,
 * in which a leading "~" is the home folder, or a remote address. If no file has that name, it is
 * taken as a glob. The matching files become the array's shards, in natural order: "part-2" comes
 * before "part-10". A folder that Hugging Face's save_to_disk wrote stands for the files that it
 * lists.
 *
 * `options` may be NULL. A likely mistake, such as a header that would be read as rows, leaves a
 * text for stl_array_warning. */
int stl_array_open(stl_array **out, const char *pattern, const stl_open_options *options,
                   stl_error *err);

/* Opens the given paths as shards, in the given order. */
int stl_array_open_shards(stl_array **out, const char *const *paths, size_t count,
                          const stl_open_options *options, stl_error *err);

/* ---- What a file holds ----------------------------------------------------------------------- */

typedef struct stl_tensor_info {
    uint32_t size;
    uint32_t dtype; /* stl_dtype; STL_DTYPE_NONE for one that stloader lacks */
    const char *format;
    const char *key;       /* NULL in a format without keys */
    const char *refusal;   /* why this tensor cannot be opened, or NULL */
    const uint64_t *shape; /* has STL_ANY_LENGTH for a ragged axis */
    uint64_t item_bytes;
    uint64_t offset;       /* of the first element in the file, or in its decompressed contents */
    uint32_t rank;         /* the number of axes */
    uint32_t byte_swapped; /* stored in the other byte order */
    uint32_t column_major;
    uint32_t compressed;
    uint64_t decoded; /* nonzero: it is not read in place, but decoded into memory first */
} stl_tensor_info;

/* Receives one tensor's description, which is valid only during the call. If it returns anything
 * but 0, stl_inspect stops and returns that. */
typedef int (*stl_tensor_visitor)(void *context, const stl_tensor_info *info);

/* Calls `visit` for each tensor in a file, or for the one that `options` names. `path` may be
 * anything that stl_array_open takes. If that is several files, the description is that of the
 * first, with the rows of all. If `rows` is a single 0, only the first is read. */
int stl_inspect(const char *path, const stl_open_options *options, stl_tensor_visitor visit,
                void *context, stl_error *err);

STL_END_PUBLIC

#endif
