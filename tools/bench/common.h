/* The clock, messages and small arithmetic that every part of the benchmark uses.
 * A function of this tool that fails prints why, and returns -1. */
#ifndef BENCH_COMMON_H
#define BENCH_COMMON_H

#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/param.h>

#include "stloader.h"

#define PROGRAM "stloader-bench"
#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Seconds on CLOCK_MONOTONIC. */
double now(void);
void sleep_for(double seconds);

/* Prints a line on standard error. */
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define FAIL(...) (complain(__VA_ARGS__), -1)

/* Passes on the result of a library call, printing its message if it failed. */
int checked(int rc, const stl_error *err);

/* Shows what is going on, where standard error is a terminal. Cheap enough for every batch. */
void progress(const char *activity, double fraction);
void progress_clear(void);

/* Text that lives to the end of the enclosing block. */
enum { QUOTED_BYTES = 4096, AMOUNT_BYTES = 32 };
#define QUOTED(text) quote_into((char[QUOTED_BYTES]){0}, text)
#define SIZE(bytes) size_into((char[AMOUNT_BYTES]){0}, bytes)
#define RATE(bytes_per_s) rate_into((char[AMOUNT_BYTES]){0}, bytes_per_s)
const char *quote_into(char *out, const char *text);
const char *size_into(char *out, uint64_t bytes);
const char *rate_into(char *out, double bytes_per_s);

/* Page-aligned memory, on huge pages where possible, that really leaves the process when freed. */
void *buffer_allocate(size_t bytes);
void buffer_free(void *buffer, size_t bytes);

unsigned usable_cores(void);

/* Runs `work` on `count` threads, each given its own element of `items`, and waits for them. */
enum { MAX_THREADS = 64 };
int run_threads(void *(*work)(void *), void *items, size_t item_bytes, unsigned count);

/* A bijection that spreads every bit: the finalizer of SplitMix64. */
static inline uint64_t mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

static inline uint64_t next_random(uint64_t *state)
{
    return mix(*state += 0x9e3779b97f4a7c15);
}

static inline uint64_t divide_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return divide_up(value, unit) * unit;
}

#endif
