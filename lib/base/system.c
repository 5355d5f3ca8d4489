#include "base/system.h"

#include <fenv.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"

#define HUGE_PAGE (2 * STL_MIB)

uint64_t stl_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return stl_time_ns(now);
}

struct errand {
    const char *name;
    void (*run)(void *);
    void *argument;
};

static void *thread_main(void *argument)
{
    const struct errand errand = *(struct errand *)argument;
    free(argument);
    pthread_setname_np(pthread_self(), errand.name);
    /* A thread inherits its maker's mode, and frameworks flush subnormals to zero. */
    fesetenv(FE_DFL_ENV);
    errand.run(errand.argument);
    return NULL;
}

int stl_thread_start(pthread_t *thread, const char *name, void (*run)(void *), void *argument,
                     stl_error *err)
{
    struct errand *errand = malloc(sizeof *errand);
    if (!errand)
        return stl_fail_memory(err);
    *errand = (struct errand){name, run, argument};

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, thread_main, errand);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failure)
        return 0;
    free(errand);
    return stl_fail_errno(err, failure, "cannot start the thread %s", name);
}

void stl_cond_init(pthread_cond_t *cond)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

void stl_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, uint64_t deadline_ns)
{
    const struct timespec deadline = {(time_t)(deadline_ns / STL_NS_PER_SECOND),
                                      (long)(deadline_ns % STL_NS_PER_SECOND)};
    pthread_cond_timedwait(cond, lock, &deadline);
}

int stl_check_process(pid_t maker, const char *object, stl_error *err)
{
    if (getpid() == maker)
        return 0;
    return stl_fail(err, STL_ERROR_STATE, ECHILD,
                    "this %s belongs to process %ld, and cannot be used in a forked child: "
                    "make a new one there",
                    object, (long)maker);
}

int stl_pages_map(void **out, uint64_t bytes, stl_error *err)
{
    const uint64_t length = stl_align_up(stl_max(bytes, 1), STL_PAGES_ALIGNMENT);
    const uint64_t alignment = length >= HUGE_PAGE ? HUGE_PAGE : STL_PAGES_ALIGNMENT;
    uint8_t *mapped = mmap(NULL, stl_add_capped(length, alignment), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return stl_fail_errno(err, errno, "cannot allocate %s of host memory", BYTES(bytes));
    const uint64_t lead = stl_align_up((uintptr_t)mapped, alignment) - (uintptr_t)mapped;
    if (lead)
        munmap(mapped, lead);
    munmap(mapped + lead + length, alignment - lead);

    madvise(mapped + lead, length, MADV_HUGEPAGE);
    /* After a fork, copy-on-write would move a page from under a read or the GPU. */
    madvise(mapped + lead, length, MADV_DONTFORK);
    *out = mapped + lead;
    return 0;
}

void stl_pages_unmap(void *pages, uint64_t bytes)
{
    if (pages)
        munmap(pages, stl_align_up(stl_max(bytes, 1), STL_PAGES_ALIGNMENT));
}
