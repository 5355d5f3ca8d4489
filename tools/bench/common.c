#include "common.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

void sleep_for(double seconds)
{
    struct timespec left = {.tv_sec = (time_t)seconds};
    left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

void complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr);
    progress_clear();
    fputs(PROGRAM ": ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    funlockfile(stderr);
    va_end(arguments);
}

/* The library's messages name options as C and Python do. */
static void name_flags(const char *message)
{
    static const char *const options[][2] = {
        {"batch_size", "batch"},
        {"dtype", "dtype"},
        {"format", "format"},
        {"io", "io"},
        {"key", "key"},
        {"memory", "memory"},
        {"offset", "offset"},
        {"rows", "rows"},
        {"row_shape", "row-shape"},
    };
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        char named[32], assigned[32];
        snprintf(named, sizeof named, "`%s`", options[i][0]);
        snprintf(assigned, sizeof assigned, "%s=", options[i][0]);
        if (strstr(message, named) || strstr(message, assigned))
            complain("the flag for %s is --%s", named, options[i][1]);
    }
}

int checked(int rc, const stl_error *err)
{
    if (rc >= 0)
        return rc;
    complain("%s", err->message);
    name_flags(err->message);
    return -1;
}

static bool progress_shown; /* under the lock of stderr */

void progress(const char *activity, double fraction)
{
    static _Thread_local double due;
    double time = now();
    if (time < due)
        return;
    due = time + 0.1;
    if (!isatty(STDERR_FILENO))
        return;
    flockfile(stderr);
    fprintf(stderr, "\r%3.0f%% %s\033[K", 100 * MIN(fraction, 1), activity);
    progress_shown = true;
    funlockfile(stderr);
}

void progress_clear(void)
{
    flockfile(stderr);
    if (progress_shown)
        fputs("\r\033[K", stderr);
    progress_shown = false;
    funlockfile(stderr);
}

const char *quote_into(char *out, const char *text)
{
    if (stl_quote(out, QUOTED_BYTES, text) >= QUOTED_BYTES)
        memcpy(out + QUOTED_BYTES - sizeof "...", "...", sizeof "...");
    return out;
}

static const char *scale_into(char *out, double value, double base, const char *const units[5])
{
    size_t unit = 0;
    for (; value >= base && unit < 4; unit++)
        value /= base;
    snprintf(out, AMOUNT_BYTES, value < 100 ? "%.3g %s" : "%.0f %s", value, units[unit]);
    return out;
}

const char *size_into(char *out, uint64_t bytes)
{
    return scale_into(out, (double)bytes, 1024, (const char *[]){"B", "KiB", "MiB", "GiB", "TiB"});
}

const char *rate_into(char *out, double bytes_per_s)
{
    return scale_into(out, bytes_per_s, 1000,
                      (const char *[]){"B/s", "kB/s", "MB/s", "GB/s", "TB/s"});
}

#define HUGE_PAGE (2 * MIB)

void *buffer_allocate(size_t bytes)
{
    bytes = round_up(bytes, HUGE_PAGE);
    uint8_t *map =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (map == MAP_FAILED) {
        complain("cannot allocate %s: %s", SIZE(bytes), strerror(errno));
        return NULL;
    }
    size_t before = round_up((uintptr_t)map, HUGE_PAGE) - (uintptr_t)map;
    uint8_t *buffer = map + before;
    if (before)
        munmap(map, before);
    munmap(buffer + bytes, HUGE_PAGE - before);
    madvise(buffer, bytes, MADV_HUGEPAGE);
    /* Take the page faults now, outside any timing. */
    return memset(buffer, 0, bytes);
}

void buffer_free(void *buffer, size_t bytes)
{
    if (buffer)
        munmap(buffer, round_up(bytes, HUGE_PAGE));
}

unsigned usable_cores(void)
{
    cpu_set_t set;
    long cores =
        sched_getaffinity(0, sizeof set, &set) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&set);
    return (unsigned)MAX(cores, 1);
}

int run_threads(void *(*work)(void *), void *items, size_t item_bytes, unsigned count)
{
    pthread_t threads[MAX_THREADS];
    unsigned started = 0;
    int error = 0;
    while (started < count && !error) {
        error = pthread_create(&threads[started], NULL, work, (char *)items + started * item_bytes);
        started += !error;
    }
    for (unsigned i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    return error ? FAIL("cannot start a thread: %s", strerror(error)) : 0;
}
