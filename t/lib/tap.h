/* TAP output for the C tests. Every function may be called from any thread. */
#ifndef T_TAP_H
#define T_TAP_H

#include <stdbool.h>
#include <stdint.h>

#include "stloader.h"

#define TAP_PRINTF(format_at, first) __attribute__((format(printf, format_at, first)))

/* Each of these is one test point, and returns whether it passed. */
bool tap_ok(bool passed, const char *format, ...) TAP_PRINTF(2, 3);
bool tap_equal(uint64_t got, uint64_t expected, const char *format, ...) TAP_PRINTF(3, 4);
bool tap_text(const char *got, const char *expected, const char *format, ...) TAP_PRINTF(3, 4);

/* Passes if a call failed with this kind, and its message holds each of the '|'-separated
 * `words`. */
bool tap_fails(int rc, const stl_error *err, stl_error_kind kind, const char *words,
               const char *format, ...) TAP_PRINTF(5, 6);

/* Skips for want of `prerequisite`, or fails if the comma-separated STL_TEST_REQUIRE names it. */
void tap_skip(const char *prerequisite, const char *format, ...) TAP_PRINTF(2, 3);

void tap_note(const char *format, ...) TAP_PRINTF(1, 2);

/* For a test's set-up: ends the test if `rc` is negative. `err` may be NULL, to use errno. */
#define TAP_MUST(rc, err) tap_must(rc, err, __FILE__, __LINE__)
void tap_must(int64_t rc, const stl_error *err, const char *file, int line);

/* Zeroed memory, for free(); ends the test if there is none. */
void *must_allocate(size_t bytes);

/* Prints the plan, and returns the exit status. */
int tap_done(void);

/* A path in a folder that is removed at exit. The string lives until then. */
const char *tap_path(const char *format, ...) TAP_PRINTF(1, 2);

/* Writes a file in that folder, and returns its path. */
const char *tap_write(const char *name, const void *data, size_t bytes);

/* Writes a text file there, and makes the folders in its name. */
void tap_put(const char *name, const char *text);

#endif
