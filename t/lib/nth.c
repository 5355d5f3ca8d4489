#include "nth.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "disk.h"
#include "scarce.h"
#include "usage.h"
#include "watch.h"

#define MOST_ERRORS 4 /* that one fault may cause */

struct fault {
    const char *name;
    atomic_long *countdown;
    bool lasting;
    stl_error_kind kind;
    const char *words;
};

bool nth_ignores_connections;

static const struct fault *fault;
static long errors;
static bool unclear, struck;

static void end_fault(void)
{
    const long left = atomic_exchange(fault->countdown, 0);
    struck = struck || left <= 0 || scarce.refused;
}

bool nth_failed(int rc, const stl_error *err)
{
    if (rc >= 0)
        return false;
    end_fault();
    /* A stream that the driver will not describe is taken for a foreign one. */
    const bool refuses_stream = fault->kind == STL_ERROR_DEVICE && rc == -EBUSY;
    const bool names_fault = err->kind == fault->kind && strstr(err->message, fault->words);
    if (!struck || err->code != rc || !(names_fault || refuses_stream)) {
        tap_note("error %d of kind %u does not name the fault: %s", rc, err->kind, err->message);
        unclear = true;
    }
    if (++errors > MOST_ERRORS)
        TAP_MUST(rc, err);
    return true;
}

struct holdings {
    long blocks, mapped_bytes, in_driver, threads, descriptors;
};

static struct holdings holdings(void)
{
    return (struct holdings){scarce.blocks, scarce.mapped_bytes, gpu.fake->live, usage_threads(),
                             usage_descriptors() -
                                 (nth_ignores_connections ? usage_connections() : 0)};
}

/* A batch that outlives its loader is freed by a thread, a little later. */
static bool returns_to(struct holdings before)
{
    struct holdings now = holdings();
    for (int waits = 0; waits < 50000 && memcmp(&now, &before, sizeof now) != 0; waits++) {
        usleep(100);
        now = holdings();
    }
    if (!memcmp(&now, &before, sizeof now))
        return true;
    tap_note(
        "leaked: %ld blocks, %ld mapped bytes, %ld in the driver, %ld threads, %ld descriptors",
        now.blocks - before.blocks, now.mapped_bytes - before.mapped_bytes,
        now.in_driver - before.in_driver, now.threads - before.threads,
        now.descriptors - before.descriptors);
    return false;
}

static void try_fault(nth_script *script, const void *argument, const char *name)
{
    struct holdings before = holdings();
    before.threads = 0; /* the kernel may still list one that was joined */
    long n = 0, reported = 0;
    bool right;
    do {
        watch("%s: %s, N = %ld", name, fault->name, ++n);
        errors = 0;
        scarce.refused = 0;
        unclear = struck = false;
        scarce.lasting = fault->lasting;
        *fault->countdown = n;
        right = script(argument);
        end_fault();
        right = returns_to(before) && right && !unclear && !disk.abandoned;
        reported += errors > 0;
    } while (right && struck);
    if (!right)
        tap_ok(false, "%s: %s, N = %ld", name, fault->name, n);
    else if (n > 1)
        tap_ok(true, "%s: %s, for N up to %ld, with %ld errors", name, fault->name, n - 1,
               reported);
}

void nth_open(void)
{
    setenv("STL_TEST_DRIVER", "fake", 1);
    gpu_open();
    gpu.fake->kernel_delay_us = 0;
    disk.cached = true;
}

void nth_try(nth_script *script, const void *argument, const char *name)
{
    const struct fault faults[] = {
        {"allocation N fails", &scarce.fail_in[ALLOCATION], false, STL_ERROR_MEMORY, "memory"},
        {"allocations fail from N on", &scarce.fail_in[ALLOCATION], true, STL_ERROR_MEMORY,
         "memory"},
        {"mapping N fails", &scarce.fail_in[MAPPING], false, STL_ERROR_MEMORY, "memory"},
        {"thread N fails", &scarce.fail_in[THREAD_START], false, STL_ERROR_IO, "thread"},
        {"threads fail from N on", &scarce.fail_in[THREAD_START], true, STL_ERROR_IO, "thread"},
        {"read N fails", &disk.fail_in, false, STL_ERROR_IO, ".bin"},
        {"CUDA call N fails", &gpu.fake->fail_in, false, STL_ERROR_DEVICE, "injected failure"},
    };
    for (fault = faults; fault < faults + sizeof faults / sizeof *faults; fault++)
        try_fault(script, argument, name);
    fault = NULL;
}
