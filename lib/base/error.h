/* Reports failures. The function in which one arises describes it in an stl_error, which may be
 * NULL, and returns a negative errno. Its callers only pass that on. */
#ifndef STL_BASE_ERROR_H
#define STL_BASE_ERROR_H

#include <errno.h>
#include <inttypes.h>

#include "stloader.h"

#define STL_PRINTF(format_at, first) __attribute__((format(printf, format_at, first)))

void stl_error_set(stl_error *err, stl_error_kind kind, int errno_value, const char *format, ...)
    STL_PRINTF(4, 5);

/* These describe a failure, and give its negative errno. They are macros so that the compiler and
 * the static analyser can see that the result is negative. */
#define stl_fail(err, kind, errno_value, ...)                                                      \
    (stl_error_set(err, kind, errno_value, __VA_ARGS__), -(errno_value))
#define stl_fail_value(err, ...) stl_fail(err, STL_ERROR_VALUE, EINVAL, __VA_ARGS__)
#define stl_fail_index(err, ...) stl_fail(err, STL_ERROR_INDEX, ERANGE, __VA_ARGS__)
#define stl_fail_memory(err) stl_fail(err, STL_ERROR_MEMORY, ENOMEM, "out of host memory")

/* Describes a failed system call, and appends the system's text for `errno_value`. Returns a
 * negative errno. */
int stl_fail_errno(stl_error *err, int errno_value, const char *format, ...) STL_PRINTF(3, 4);

/* Copies a failure that was described earlier to `err`, and returns its code. */
int stl_fail_again(stl_error *err, const stl_error *stored);

/* Text for a message, returned by value so that it can stand in an argument list. */
struct stl_phrase {
    char text[640];
};

/* Quotes and escapes a user's path or key, and shortens it in the middle if it is very long. */
struct stl_phrase stl_phrase_quote(const char *text);
/* Gives text such as "1.5 GiB". */
struct stl_phrase stl_phrase_bytes(uint64_t bytes);
/* Gives text such as "(3, 4)" or "(3,)", as Python would. */
struct stl_phrase stl_phrase_shape(const uint64_t *shape, uint32_t rank);

#define QUOTED(string) (stl_phrase_quote(string).text)
#define BYTES(count) (stl_phrase_bytes(count).text)
#define SHAPE(shape, rank) (stl_phrase_shape(shape, rank).text)

#endif
