/* What the library asks of the operating system, apart from reading files. */
#ifndef STL_BASE_SYSTEM_H
#define STL_BASE_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>
#include <time.h>

#include "stloader.h"

/* ---- system.c: time, threads and processes ---- */

#define STL_NS_PER_SECOND UINT64_C(1000000000)

static inline uint64_t stl_time_ns(struct timespec time)
{
    return (uint64_t)time.tv_sec * STL_NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

/* The time on CLOCK_MONOTONIC. */
uint64_t stl_now_ns(void);

/* Starts a named thread that takes no signals and has the default floating-point mode. */
int stl_thread_start(pthread_t *thread, const char *name, void (*run)(void *), void *argument,
                     stl_error *err);

/* Initializes a condition variable whose deadlines are times from stl_now_ns, and waits on one. */
void stl_cond_init(pthread_cond_t *cond);
void stl_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, uint64_t deadline_ns);

/* Fails unless this is the process that created an object, because a forked child has neither the
 * object's threads nor its pinned memory. `object` is the word for it in the message. */
int stl_check_process(pid_t creator, const char *object, stl_error *err);

/* ---- pages.c: memory that disks and GPUs access directly ---- */

/* Memory from stl_pages_map is aligned to this, which is enough for any read with O_DIRECT. */
#define STL_PAGES_ALIGNMENT (UINT64_C(64) << 10)

#define STL_HUGE_PAGE_BYTES (UINT64_C(2) << 20)

/* Maps zeroed memory, in huge pages if it is large enough. A forked child does not inherit it. */
int stl_pages_map(void **out, uint64_t bytes, stl_error *err);
void stl_pages_unmap(void *pages, uint64_t bytes);

/* Moves mapped memory into huge pages now, and returns whether that worked. */
bool stl_pages_make_huge(void *pages, uint64_t bytes);

/* Asks that mapped pages which have not been touched yet come from a NUMA node while it has free
 * memory. Does nothing if `node` is negative, or if the user has set a policy, as with numactl. */
void stl_pages_prefer_node(void *pages, uint64_t bytes, int node);

/* ---- capacity.c: what this process may use. `root` stands for "/" in tests, and is else "". ----
 */

/* The bytes that the host's processes could still take without swapping, and without reaching the
 * limit of a cgroup that this process is in. */
uint64_t stl_available_memory(const char *root);

/* The bytes that this process could still map under `ulimit -v` and `ulimit -d`, or UINT64_MAX. */
uint64_t stl_available_address_space(void);

/* The cores that this process may run on, or its cgroup's CPU quota if that is less. At least 1. */
uint64_t stl_available_cores(const char *root);

#endif
