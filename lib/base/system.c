/* The clock, threads, and the check for use in a forked child. */
#include "base/system.h"

#include <fenv.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"

/* The usual 8 MiB would let a pool of threads use up the address space that `ulimit -v` allows. */
#define THREAD_STACK_BYTES (2 * STL_MIB)

uint64_t stl_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return stl_time_ns(now);
}

/* What stl_thread_start passes to the new thread, which frees it. */
struct thread_start {
    const char *name;
    void (*run)(void *);
    void *argument;
};

static void *thread_main(void *argument)
{
    struct thread_start *start = argument;
    pthread_setname_np(pthread_self(), start->name);
    /* Reset the floating-point mode. A thread inherits its creator's, and frameworks set that to
     * flush subnormal numbers to zero, which would change converted values. */
    fesetenv(FE_DFL_ENV);
    start->run(start->argument);
    /* Free this last. A thread's first use of the heap makes glibc reserve 64 MiB of address space
     * for it, and many of our threads need no heap. */
    free(start);
    return NULL;
}

/* Creates the thread with all signals blocked, so that they go to the program's own threads.
 * Returns 0 or an errno. */
static int create_thread(pthread_t *thread, struct thread_start *start)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    sigset_t all_signals, previous_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
    const int failure = pthread_create(thread, &attributes, thread_main, start);
    pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

int stl_thread_start(pthread_t *thread, const char *name, void (*run)(void *), void *argument,
                     stl_error *err)
{
    struct thread_start *start = malloc(sizeof *start);
    if (!start)
        return stl_fail_memory(err);
    *start = (struct thread_start){name, run, argument};
    const int failure = create_thread(thread, start);
    if (!failure)
        return 0;
    free(start);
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

int stl_check_process(pid_t creator, const char *object, stl_error *err)
{
    if (getpid() == creator)
        return 0;
    return stl_fail(err, STL_ERROR_STATE, ECHILD,
                    "this %s belongs to process %ld, and cannot be used in a forked child: "
                    "make a new one there",
                    object, (long)creator);
}
