/* What the library asks of the operating system besides reading. */
#ifndef STL_BASE_SYSTEM_H
#define STL_BASE_SYSTEM_H

#include <pthread.h>
#include <sys/types.h>
#include <time.h>

#include "stloader.h"

/* Memory from stl_pages_map is aligned to this, and so suits any direct read. */
#define STL_PAGES_ALIGNMENT (UINT64_C(64) << 10)

#define STL_NS_PER_SECOND UINT64_C(1000000000)

static inline uint64_t stl_time_ns(struct timespec time)
{
    return (uint64_t)time.tv_sec * STL_NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

uint64_t stl_now_ns(void);

/* Starts a named thread that takes no signals and has the default floating-point mode. */
int stl_thread_start(pthread_t *thread, const char *name, void (*run)(void *), void *argument,
                     stl_error *err);

/* A condition whose deadlines are on the clock of stl_now_ns. */
void stl_cond_init(pthread_cond_t *cond);
void stl_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, uint64_t deadline_ns);

/* Refuses the use of an object in any process but its maker. */
int stl_check_process(pid_t maker, const char *object, stl_error *err);

/* Zeroed memory, in huge pages where it is large enough, that a forked child does not inherit. */
int stl_pages_map(void **out, uint64_t bytes, stl_error *err);
void stl_pages_unmap(void *pages, uint64_t bytes);

/* The memory that this process could still take without swapping or meeting a cgroup's limit.
 * `root` is "" but in tests. */
uint64_t stl_available_memory(const char *root);

#endif
