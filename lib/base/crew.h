/* Threads that work through numbered tasks, in order, one job at a time. */
#ifndef STL_BASE_CREW_H
#define STL_BASE_CREW_H

#include "stloader.h"

struct stl_crew;

/* Starts a thread for most cores that the process may use, up to a limit. Fails only if it gets
 * none. */
int stl_crew_create(struct stl_crew **out, const char *name, stl_error *err);

/* Waits for the job in hand. */
void stl_crew_destroy(struct stl_crew *crew);

/* Waits for the job in hand, then begins run(context, 0) to run(context, count - 1). From
 * then until the job's end, `done`, unless it is NULL, holds the first task that is not done. */
void stl_crew_begin(struct stl_crew *crew, void (*run)(void *, uint64_t), void *context,
                    uint64_t count, _Atomic uint32_t *done);

/* Raises the count of the latest job, whether or not it has got through its tasks. */
void stl_crew_extend(struct stl_crew *crew, uint64_t count);

/* Waits for the job in hand. */
void stl_crew_await(struct stl_crew *crew);

#endif
