#include "base/crew.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"

#define MOST_THREADS 16
#define NO_TASK UINT64_MAX

struct member {
    struct stl_crew *crew;
    pthread_t thread;
    uint64_t task; /* the lock's */
};

struct stl_crew {
    struct member members[MOST_THREADS];
    size_t size;

    pthread_mutex_t lock; /* owns the rest */
    pthread_cond_t begun;
    pthread_cond_t finished;
    void (*run)(void *, uint64_t);
    void *context;
    uint64_t count;
    uint64_t taken;
    _Atomic uint32_t *done;
    bool ending;
};

/* A thread that loses its core to the program's or the driver's holds up all the others. */
static size_t wanted_size(void)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        return MOST_THREADS;
    const uint64_t count = (uint64_t)CPU_COUNT(&cores);
    return stl_clamp(count - count / 8, 1, MOST_THREADS);
}

static uint64_t first_unfinished(const struct stl_crew *crew)
{
    uint64_t first = crew->taken;
    for (size_t i = 0; i < MOST_THREADS; i++)
        first = stl_min(first, crew->members[i].task);
    return first;
}

static void serve(void *argument)
{
    struct member *member = argument;
    struct stl_crew *crew = member->crew;
    pthread_mutex_lock(&crew->lock);
    while (!crew->ending) {
        if (crew->taken == crew->count) {
            pthread_cond_wait(&crew->begun, &crew->lock);
            continue;
        }
        member->task = crew->taken++;
        pthread_mutex_unlock(&crew->lock);
        crew->run(crew->context, member->task);
        pthread_mutex_lock(&crew->lock);
        member->task = NO_TASK;
        const uint64_t done = first_unfinished(crew);
        if (crew->done)
            atomic_store_explicit(crew->done, (uint32_t)done, memory_order_release);
        if (done == crew->count)
            pthread_cond_broadcast(&crew->finished);
    }
    pthread_mutex_unlock(&crew->lock);
}

int stl_crew_create(struct stl_crew **out, const char *name, stl_error *err)
{
    struct stl_crew *crew = calloc(1, sizeof *crew);
    if (!crew)
        return stl_fail_memory(err);
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->begun, NULL);
    pthread_cond_init(&crew->finished, NULL);
    for (size_t i = 0; i < MOST_THREADS; i++)
        crew->members[i] = (struct member){.crew = crew, .task = NO_TASK};

    int rc = 0;
    for (const size_t wanted = wanted_size(); rc == 0 && crew->size < wanted;) {
        struct member *member = &crew->members[crew->size];
        rc = stl_thread_start(&member->thread, name, serve, member, err);
        crew->size += rc == 0;
    }
    if (rc < 0 && !crew->size) {
        stl_crew_destroy(crew);
        return rc;
    }
    *out = crew;
    return 0;
}

static void await_locked(struct stl_crew *crew)
{
    while (first_unfinished(crew) < crew->count)
        pthread_cond_wait(&crew->finished, &crew->lock);
}

void stl_crew_destroy(struct stl_crew *crew)
{
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    await_locked(crew);
    crew->ending = true;
    pthread_cond_broadcast(&crew->begun);
    pthread_mutex_unlock(&crew->lock);
    for (size_t i = 0; i < crew->size; i++)
        pthread_join(crew->members[i].thread, NULL);
    pthread_cond_destroy(&crew->finished);
    pthread_cond_destroy(&crew->begun);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}

void stl_crew_begin(struct stl_crew *crew, void (*run)(void *, uint64_t), void *context,
                    uint64_t count, _Atomic uint32_t *done)
{
    pthread_mutex_lock(&crew->lock);
    await_locked(crew);
    crew->run = run;
    crew->context = context;
    crew->count = count;
    crew->taken = 0;
    crew->done = done;
    if (done)
        atomic_store(done, 0);
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->begun);
}

void stl_crew_extend(struct stl_crew *crew, uint64_t count)
{
    pthread_mutex_lock(&crew->lock);
    crew->count = count;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->begun);
}

void stl_crew_await(struct stl_crew *crew)
{
    pthread_mutex_lock(&crew->lock);
    await_locked(crew);
    pthread_mutex_unlock(&crew->lock);
}
