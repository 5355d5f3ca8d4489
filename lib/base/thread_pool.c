#include "base/thread_pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"

#define MOST_THREADS 16
#define NO_TASK UINT64_MAX

struct worker {
    struct stl_thread_pool *pool;
    pthread_t thread;
    uint64_t task; /* that it is running, or NO_TASK; guarded by the pool's lock */
};

struct stl_thread_pool {
    struct worker workers[MOST_THREADS];
    size_t worker_count;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t tasks_added;
    pthread_cond_t job_finished;
    void (*run)(void *, uint64_t);
    void *context;
    uint64_t count; /* the tasks of the current job */
    uint64_t taken; /* by the workers so far */
    _Atomic uint32_t *progress;
    bool stopping;
};

/* Leaves an eighth of the cores to the program and the CUDA driver. A worker that had to share its
 * core would be late with its task, and the whole job would wait for it. */
static size_t choose_worker_count(void)
{
    const uint64_t cores = stl_available_cores("");
    return stl_min(cores - cores / 8, MOST_THREADS);
}

/* The lowest task that is running or has not been taken. Call it with the lock held. */
static uint64_t first_unfinished_task(const struct stl_thread_pool *pool)
{
    uint64_t first = pool->taken;
    for (size_t i = 0; i < MOST_THREADS; i++)
        first = stl_min(first, pool->workers[i].task);
    return first;
}

/* A worker's thread: runs one task after another, and sleeps while there is none. */
static void run_worker(void *argument)
{
    struct worker *worker = argument;
    struct stl_thread_pool *pool = worker->pool;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        if (pool->taken == pool->count) {
            pthread_cond_wait(&pool->tasks_added, &pool->lock);
            continue;
        }
        worker->task = pool->taken++;
        pthread_mutex_unlock(&pool->lock);
        pool->run(pool->context, worker->task);
        pthread_mutex_lock(&pool->lock);
        worker->task = NO_TASK;
        const uint64_t unfinished = first_unfinished_task(pool);
        if (pool->progress)
            atomic_store_explicit(pool->progress, (uint32_t)unfinished, memory_order_release);
        if (unfinished == pool->count)
            pthread_cond_broadcast(&pool->job_finished);
    }
    pthread_mutex_unlock(&pool->lock);
}

int stl_thread_pool_create(struct stl_thread_pool **out, const char *name, stl_error *err)
{
    struct stl_thread_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return stl_fail_memory(err);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->tasks_added, NULL);
    pthread_cond_init(&pool->job_finished, NULL);
    for (size_t i = 0; i < MOST_THREADS; i++)
        pool->workers[i] = (struct worker){.pool = pool, .task = NO_TASK};

    int rc = 0;
    for (const size_t wanted = choose_worker_count(); rc == 0 && pool->worker_count < wanted;) {
        struct worker *worker = &pool->workers[pool->worker_count];
        rc = stl_thread_start(&worker->thread, name, run_worker, worker, err);
        pool->worker_count += rc == 0;
    }
    if (rc < 0 && !pool->worker_count) {
        stl_thread_pool_destroy(pool);
        return rc;
    }
    *out = pool;
    return 0;
}

/* Call it with the lock held. */
static void wait_for_job(struct stl_thread_pool *pool)
{
    while (first_unfinished_task(pool) < pool->count)
        pthread_cond_wait(&pool->job_finished, &pool->lock);
}

void stl_thread_pool_destroy(struct stl_thread_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    wait_for_job(pool);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->tasks_added);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->worker_count; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->job_finished);
    pthread_cond_destroy(&pool->tasks_added);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void stl_thread_pool_begin(struct stl_thread_pool *pool, void (*run)(void *, uint64_t),
                           void *context, uint64_t count, _Atomic uint32_t *progress)
{
    pthread_mutex_lock(&pool->lock);
    wait_for_job(pool);
    pool->run = run;
    pool->context = context;
    pool->count = count;
    pool->taken = 0;
    pool->progress = progress;
    if (progress)
        atomic_store(progress, 0);
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->tasks_added);
}

void stl_thread_pool_extend(struct stl_thread_pool *pool, uint64_t count)
{
    pthread_mutex_lock(&pool->lock);
    pool->count = count;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->tasks_added);
}

void stl_thread_pool_await(struct stl_thread_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    wait_for_job(pool);
    pthread_mutex_unlock(&pool->lock);
}
