/* Errors, element types and buffers: what every other part uses.
 * Programs include <stloader.h>, which gives the rules for all calls. */
#ifndef STLOADER_BASE_H
#define STLOADER_BASE_H

#include <stddef.h>
#include <stdint.h>

/* The library exports the functions between these two, and no others. */
#ifdef __cplusplus
#define STL_BEGIN_PUBLIC                                                                           \
    _Pragma("GCC visibility push(default)") extern "C"                                             \
    {
#define STL_END_PUBLIC                                                                             \
    }                                                                                              \
    _Pragma("GCC visibility pop")
#else
#define STL_BEGIN_PUBLIC _Pragma("GCC visibility push(default)")
#define STL_END_PUBLIC _Pragma("GCC visibility pop")
#endif

STL_BEGIN_PUBLIC

/* The most axes that an array may have, the row axis included. */
#define STL_MAX_RANK 32

/* Pass this for a stream to have no stream wait. Call stl_batch_wait before using such a batch. */
#define STL_NO_STREAM ((void *)-1)

typedef struct stl_array stl_array;
typedef struct stl_loader stl_loader;
typedef struct stl_batch stl_batch;
typedef struct stl_table stl_table;

typedef enum stl_error_kind {
    STL_ERROR_NONE = 0,
    STL_ERROR_VALUE = 1,  /* an argument, or a file's content */
    STL_ERROR_INDEX = 2,  /* a row id or an index out of range */
    STL_ERROR_IO = 3,     /* the operating system refused or failed; `code` is its errno */
    STL_ERROR_DEVICE = 4, /* CUDA */
    STL_ERROR_MEMORY = 5, /* there is not enough host memory */
    STL_ERROR_STATE = 6   /* the call cannot be made now, as in a forked child */
} stl_error_kind;

typedef struct stl_error {
    int32_t code;       /* the call's return value */
    uint32_t kind;      /* stl_error_kind */
    char message[2040]; /* one line of UTF-8 */
} stl_error;

typedef enum stl_dtype {
    STL_DTYPE_NONE = 0,
    STL_BOOL = 1,
    STL_UINT8 = 2,
    STL_INT8 = 3,
    STL_UINT16 = 4,
    STL_INT16 = 5,
    STL_UINT32 = 6,
    STL_INT32 = 7,
    STL_UINT64 = 8,
    STL_INT64 = 9,
    STL_FLOAT16 = 10,
    STL_BFLOAT16 = 11,
    STL_FLOAT32 = 12,
    STL_FLOAT64 = 13,
    STL_COMPLEX64 = 14,
    STL_COMPLEX128 = 15,
    STL_FLOAT8_E4M3FN = 16,
    STL_FLOAT8_E5M2 = 17,
    STL_VOID = 18,  /* opaque bytes: load them through stl_array_view */
    STL_RECORD = 19 /* a structured dtype: load it through stl_array_member */
} stl_dtype;

typedef enum stl_device_kind {
    STL_DEVICE_AUTO = 0, /* CUDA if it works, else the CPU */
    STL_DEVICE_CPU = 1,
    STL_DEVICE_CUDA = 2
} stl_device_kind;

/* Describes contiguous memory of the caller's, which holds row ids or rows. */
typedef struct stl_buffer {
    uint32_t size;
    uint32_t dtype; /* stl_dtype */
    void *data;
    uint64_t count;     /* elements */
    uint64_t on_device; /* nonzero: `data` is memory of the GPU */
} stl_buffer;

/* "major.minor.patch" of the library that is running. */
const char *stl_version(void);

/* A name such as "bfloat16", or NULL for a value that is no dtype. */
const char *stl_dtype_name(stl_dtype dtype);

/* The numeric or bool dtype with this name, or STL_DTYPE_NONE if there is none. */
stl_dtype stl_dtype_from_name(const char *name);

/* Bytes per element. It is 0 for STL_VOID and STL_RECORD: ask stl_array_item_bytes for those. */
size_t stl_dtype_bytes(stl_dtype dtype);

/* The number of GPUs, or -ENODEV and the reason why this build or machine can use none. Creates no
 * CUDA context. */
int stl_cuda_device_count(stl_error *err);

/* The index of the GPU whose context is current on this thread, or 0 if none is. Fails as
 * stl_cuda_device_count does. */
int stl_cuda_current_device(stl_error *err);

/* Parses a byte count such as "4096", "512KiB", "1.5GB" or "4G". K, M, G and T alone are powers
 * of 1024. */
int stl_parse_bytes(const char *text, uint64_t *bytes, stl_error *err);

/* Writes `text` as a JSON string, quotes included, and returns its length as snprintf does. A byte
 * that is not UTF-8 becomes \udcXX, as in Python's file names. */
size_t stl_quote(char *out, size_t capacity, const char *text);

STL_END_PUBLIC

#endif
