/* A pool of threads that runs one job at a time. A job is a number of tasks, which the threads take
 * in order. */
#ifndef STL_BASE_THREAD_POOL_H
#define STL_BASE_THREAD_POOL_H

#include "stloader.h"

struct stl_thread_pool;

/* Starts a thread for most of the cores that the process may use, up to a limit. Fails only if no
 * thread at all can be started. */
int stl_thread_pool_create(struct stl_thread_pool **out, const char *name, stl_error *err);

/* Waits for the current job, then ends the threads and frees the pool, which may be NULL. */
void stl_thread_pool_destroy(struct stl_thread_pool *pool);

/* Waits for the current job. Then starts a new one, which calls run(context, 0) to
 * run(context, count - 1), and returns at once. Unless `progress` is NULL, the threads keep in it
 * the number of the first task that has not finished. */
void stl_thread_pool_begin(struct stl_thread_pool *pool, void (*run)(void *, uint64_t),
                           void *context, uint64_t count, _Atomic uint32_t *progress);

/* Raises the task count of the latest job, even if all its tasks so far have finished. */
void stl_thread_pool_extend(struct stl_thread_pool *pool, uint64_t count);

/* Waits until every task of the current job has finished. */
void stl_thread_pool_await(struct stl_thread_pool *pool);

#endif
