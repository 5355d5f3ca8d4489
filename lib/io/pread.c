/* The engine for where io_uring is refused: a pool of threads, each in one pread at a time. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/system.h"
#include "io/engine.h"

#define THREADS 32

struct pool {
    struct stl_engine engine;
    pthread_t threads[THREADS];
    size_t thread_count;

    pthread_mutex_t lock; /* owns the rest */
    pthread_cond_t work;
    pthread_cond_t done;
    struct stl_transfer *waiting[STL_QUEUE_DEPTH];
    uint64_t submitted;
    uint64_t taken;
    struct stl_transfer *finished[STL_QUEUE_DEPTH];
    size_t finished_count;
    size_t wanted;
    bool stopping;
};

static void serve(void *argument)
{
    struct pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        if (pool->taken == pool->submitted) {
            pthread_cond_wait(&pool->work, &pool->lock);
            continue;
        }
        struct stl_transfer *transfer = pool->waiting[pool->taken++ % STL_QUEUE_DEPTH];
        pthread_mutex_unlock(&pool->lock);
        ssize_t got =
            pread(transfer->fd, transfer->buffer, transfer->length, (off_t)transfer->offset);
        transfer->result = got < 0 ? -errno : got;
        pthread_mutex_lock(&pool->lock);
        pool->finished[pool->finished_count++] = transfer;
        if (pool->finished_count == pool->wanted)
            pthread_cond_signal(&pool->done);
    }
    pthread_mutex_unlock(&pool->lock);
}

static void pool_submit(struct stl_engine *engine, struct stl_transfer *transfer)
{
    struct pool *pool = (struct pool *)engine;
    pthread_mutex_lock(&pool->lock);
    pool->waiting[pool->submitted++ % STL_QUEUE_DEPTH] = transfer;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->work);
}

static size_t pool_reap(struct stl_engine *engine, struct stl_transfer **finished, size_t wanted)
{
    struct pool *pool = (struct pool *)engine;
    pthread_mutex_lock(&pool->lock);
    pool->wanted = wanted;
    while (pool->finished_count < wanted)
        pthread_cond_wait(&pool->done, &pool->lock);
    const size_t count = pool->finished_count;
    memcpy(finished, pool->finished, count * sizeof(struct stl_transfer *));
    pool->finished_count = pool->wanted = 0;
    pthread_mutex_unlock(&pool->lock);
    return count;
}

static bool pool_offer(struct stl_engine *engine, void *memory, uint64_t bytes)
{
    (void)engine, (void)memory, (void)bytes;
    return false;
}

static void pool_destroy(struct stl_engine *engine)
{
    struct pool *pool = (struct pool *)engine;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->work);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->done);
    pthread_cond_destroy(&pool->work);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

int stl_pread_create(struct stl_engine **out, stl_error *err)
{
    static const struct stl_engine_ops ops = {pool_submit, pool_reap, pool_offer, pool_destroy};
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return stl_fail_memory(err);
    pool->engine.ops = &ops;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work, NULL);
    pthread_cond_init(&pool->done, NULL);

    int rc = 0;
    while (rc == 0 && pool->thread_count < THREADS) {
        rc = stl_thread_start(&pool->threads[pool->thread_count], "stl-pread", serve, pool, err);
        pool->thread_count += rc == 0;
    }
    /* Fewer threads are only slower. */
    if (!pool->thread_count) {
        pool_destroy(&pool->engine);
        return rc;
    }
    *out = &pool->engine;
    return 0;
}
