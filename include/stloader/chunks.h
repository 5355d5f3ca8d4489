/* Arrays that are stored in chunks, as in HDF5, Zarr and Parquet.
 * Programs include <stloader.h>, which gives the rules for all calls. */
#ifndef STLOADER_CHUNKS_H
#define STLOADER_CHUNKS_H

#include "remote.h"

STL_BEGIN_PUBLIC

/* ---- Chunked arrays --------------------------------------------------------------------------
 *
 * A chunk is a box of an array that can only be decoded as a whole. The chunks form a grid, and are
 * numbered in row-major order. The format's own library says where they lie, and loaders read and
 * decode them on threads of their own. */

/* One step of the encoding. The compressors' libraries are loaded when an array needs them. */
typedef enum stl_codec {
    STL_CODEC_ZLIB = 1, /* HDF5's "gzip" */
    STL_CODEC_GZIP = 2,
    STL_CODEC_ZSTD = 3,
    STL_CODEC_BLOSC = 4,      /* version 1, with any of its compressors and shuffles */
    STL_CODEC_LZ4_FRAME = 5,  /* as in Arrow */
    STL_CODEC_LZ4_BLOCK = 6,  /* after its decoded size in 32 bits, as in numcodecs */
    STL_CODEC_LZ4_HDF5 = 7,   /* HDF5's filter 32004 */
    STL_CODEC_SHUFFLE = 8,    /* all elements' first bytes, then their second bytes, and so on */
    STL_CODEC_FLETCHER32 = 9, /* HDF5's checksum, at the end */
    STL_CODEC_CRC32C = 10     /* Zarr's checksum, at the end */
} stl_codec;

#define STL_MAX_CODECS 8

/* Where one chunk is stored. */
typedef struct stl_chunk_place {
    uint64_t offset;
    uint64_t bytes;   /* 0 for a chunk that was never written */
    uint32_t file;    /* an index into `paths` */
    uint32_t skipped; /* bit i: codecs[i] was not applied to this chunk */
} stl_chunk_place;

/* Writes the `bytes` of a chunk's elements to `out`, and returns 0. Or it fills in `err`, which
 * stl_loader_next then gives, and returns a negative errno. Several of a loader's threads call it
 * at once, ahead of the batches. It must not call that loader. */
typedef int (*stl_chunk_reader)(void *context, uint64_t chunk, void *out, uint64_t bytes,
                                stl_error *err);

/* Turns each stored number x into x * scale + offset, computed in `dtype`, as NetCDF means it. */
typedef struct stl_unpack_options {
    uint32_t size;
    uint32_t dtype; /* STL_FLOAT32 or STL_FLOAT64 */
    double scale;   /* default 1 */
    double offset;
    const double *missing; /* up to 8 stored numbers that become NaN */
    uint64_t missing_count;
} stl_unpack_options;

typedef struct stl_chunk_options {
    uint32_t size;
    uint32_t dtype;    /* stl_dtype of the stored elements, in the machine's byte order */
    const char *descr; /* instead of `dtype`, as in stl_open_options */
    const uint64_t *shape;
    uint64_t rank; /* the number of axes */

    /* Give one of these two. With `chunk_shape`, a chunk that overhangs the array is stored whole.
     * With `chunk_rows`, each chunk has its own number of whole rows. */
    const uint64_t *chunk_shape;
    const uint64_t *chunk_rows;
    uint64_t chunk_count;       /* the entries of `chunk_rows` and of `chunks` */
    const uint32_t *chunk_axes; /* a stored chunk's axes, slowest first; NULL means row-major */

    /* Give one of these three: a table of chunks, a file for each chunk, or a function. The file
     * of the chunk (1, 0) is `prefix` followed by "1", `separator` and "0". */
    const stl_chunk_place *chunks;
    const char *prefix;
    stl_chunk_reader read;

    /* The files that `chunks` points into. With `prefix`, it is one file that must still exist when
     * a chunk's does not, such as the metadata: a lost folder then gives no fill values. */
    const char *const *paths;
    uint64_t path_count;
    const char *separator;
    /* For s3:// and https:// addresses; NULL for the defaults. With `read`, it says that the
     * function waits for a server, so more calls are made at once. */
    stl_remote *remote;
    void *context; /* for `read`; valid until the array, its views and loaders are destroyed */

    const uint32_t *codecs; /* stl_codec, in the order in which the writer applied them */
    uint64_t codec_count;
    uint64_t shuffle_bytes; /* the element size of STL_CODEC_SHUFFLE; default: that of the dtype */

    /* One stored element, which fills the chunks that were never written. If it is NULL, reading
     * such a chunk is an error. */
    const void *fill;
    const stl_unpack_options *unpack; /* may be NULL */

    const char *name; /* of the file, for messages; default: the first path */
    const char *key;  /* of the array within that file, for messages; may be NULL */
    const char *note; /* a sentence for stl_loader_explain; may be NULL */
} stl_chunk_options;

/* Makes an array of chunks, and copies what the options point to. It reads no chunk. If a codec's
 * library is missing, it fails with -ENOSYS. */
int stl_array_from_chunks(stl_array **out, const stl_chunk_options *options, stl_error *err);

/* Makes the dense rows of a sparse matrix in CSR form. Row i has the entries from offsets[i] up to
 * offsets[i + 1] of `values`, in the int32 or int64 `columns`. Entries of one column are added up.
 * Both arrays have one axis and one shard, are in the machine's byte order, and are no views. There
 * are `rows` + 1 offsets, and they are copied. */
int stl_array_from_sparse(stl_array **out, const stl_array *values, const stl_array *columns,
                          const int64_t *offsets, uint64_t rows, uint64_t width, stl_error *err);

/* ---- Files, for a format's own library -------------------------------------------------------
 *
 * With these, a library that finds or decodes chunks reaches the same files as stl_array_open. */

/* Receives a path. If it returns anything but 0, stl_find_files stops and returns that. */
typedef int (*stl_path_visitor)(void *context, const char *path);

/* Calls `visit` for each file that a path, a glob or an S3 folder stands for, in natural order. */
int stl_find_files(const char *pattern, stl_remote *remote, stl_path_visitor visit, void *context,
                   stl_error *err);

/* One version of a local or remote file. It keeps no descriptor open, and any thread may read it.
 */
typedef struct stl_raw_file stl_raw_file;

int stl_raw_file_open(stl_raw_file **out, const char *path, stl_remote *remote, stl_error *err);
void stl_raw_file_close(stl_raw_file *file);

uint64_t stl_raw_file_bytes(const stl_raw_file *file);

/* The path, or an address without its secrets. The file owns the text. */
const char *stl_raw_file_name(const stl_raw_file *file);

/* Reads exactly `count` bytes. Fails if the file has been replaced since it was opened. */
int stl_raw_file_read(const stl_raw_file *file, uint64_t offset, void *out, uint64_t count,
                      stl_error *err);

STL_END_PUBLIC

#endif
