/* For the format tests: writes files byte by byte, and checks what they open as. */
#ifndef T_FILES_H
#define T_FILES_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tap.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define OPTIONS(...) (&(const stl_open_options){.size = sizeof(stl_open_options), __VA_ARGS__})
#define ROWS(count) .rows = (const uint64_t[]){count}, .rows_count = 1

/* A string literal as a pointer and a length, so that it may hold zeros. */
#define LITERAL(text) (text), sizeof(text) - 1

/* Starts zeroed. */
struct bytes {
    uint8_t *data;
    size_t size;
    size_t capacity;
};

/* NULL appends zeros. */
void put(struct bytes *to, const void *data, size_t size);
void put_text(struct bytes *to, const char *format, ...) TAP_PRINTF(2, 3);
void put_little(struct bytes *to, uint64_t value, size_t size);

/* A .npy header around any dict, padded so that the data begins at `data_at`, if that is not 0. */
void put_npy_dict(struct bytes *to, int version, const char *dict, size_t data_at);
/* A whole .npy file, with its data at 128 where the header fits. */
void put_npy(struct bytes *to, const char *descr, const char *shape, bool fortran, const void *data,
             size_t size);

/* One gzip member, or a bare deflate stream. */
void put_deflated(struct bytes *to, bool gzip, const void *data, size_t size);

/* These write a file, free the content, and return the path. */
const char *save(const char *name, struct bytes *content);
const char *save_gzipped(const char *name, struct bytes *content);
const char *save_npy(const char *name, const char *descr, const char *shape, const void *data,
                     size_t size);

/* Bytes that neither repeat soon nor compress. 9 MiB of them, for as long as the test runs. */
const uint8_t *noise(void);

/* Reorders a row-major array of rows x height x width items to column-major. */
void put_column_major(struct bytes *to, const uint8_t *data, const size_t shape[3], size_t item);

/* Ends the test if the file does not open. */
stl_array *must_open(const char *path, const stl_open_options *options);

/* Appends every row, from a loader on the CPU. */
int load_all(stl_array *array, struct bytes *rows, stl_error *err);

/* One test point: the array is as `description` says, such as "int16 2 3", and has these bytes.
 * Destroys the array. */
bool check_array(stl_array *array, const char *description, const void *expected, size_t size,
                 const char *name);
bool check_file(const char *path, const stl_open_options *options, const char *description,
                const void *expected, size_t size, const char *name);

/* One test point: opening fails with a value error that names the file and has the `words`. */
bool check_refused(const char *path, const stl_open_options *options, const char *words,
                   const char *name);

/* The same for a file that opens, and fails when it is loaded. */
bool check_load_fails(const char *path, const stl_open_options *options, const char *words,
                      const char *name);

#endif
