/* Runs many small tasks that may each wait for storage, such as opening the shards of a dataset. */
#ifndef STL_STORAGE_TASKS_H
#define STL_STORAGE_TASKS_H

#include "stloader.h"

/* Returns 0, or a negative errno. Several threads may call it at once, with different indices. */
typedef int (*stl_task)(void *context, size_t index, stl_error *err);

/* Runs task 0 to task count - 1, and waits for them. They run on the calling thread while they are
 * quick, and on up to 64 threads once they prove slow, as on NFS or an object store. After a
 * failure no more tasks start, and the failure with the lowest index is returned. */
int stl_run_tasks(stl_task task, void *context, size_t count, stl_error *err);

#endif
