/* The engine that reads with a pool of threads, each in one blocking read at a time. It serves
 * remote files, sets of files, and other local ones where io_uring is refused. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/system.h"
#include "storage/engine.h"
#include "storage/file_set.h"
#include "storage/object.h"

/* A remote read may take a minute to fail, and the reader thread has other work meanwhile. So a
 * wait for remote reads ends after this long, whether or not any has finished. */
#define LONGEST_REMOTE_WAIT_NS 2000000

struct pool {
    struct stl_engine engine;
    bool reads_remote_files;
    atomic_bool cancelled;
    pthread_t threads[STL_MOST_CONNECTIONS];
    size_t thread_count;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work;
    pthread_cond_t enough_finished;
    struct stl_transfer *waiting[STL_QUEUE_DEPTH]; /* a ring, from `taken` to `submitted` */
    uint64_t submitted;
    uint64_t taken;
    struct stl_transfer *finished[STL_QUEUE_DEPTH];
    size_t finished_count;
    size_t wanted;     /* how many finished transfers the reader thread is waiting for */
    stl_error failure; /* the first with a message, since the last cancellation */
    bool stopping;
};

/* Does the read. If it has no descriptor and fails, `failure` says why. */
static void carry_out(struct pool *pool, struct stl_transfer *transfer, stl_error *failure)
{
    if (transfer->object) {
        transfer->result = stl_object_read(transfer->object, transfer->offset, transfer->length,
                                           transfer->buffer, &pool->cancelled, failure);
        return;
    }
    if (transfer->set) {
        transfer->result = stl_file_set_read(transfer->set, transfer->offset, transfer->length,
                                             transfer->buffer, failure);
        return;
    }
    const ssize_t got =
        pread(transfer->fd, transfer->buffer, transfer->length, (off_t)transfer->offset);
    transfer->result = got < 0 ? -errno : got;
}

/* With the lock held: hands a transfer back for reaping. */
static void add_finished(struct pool *pool, struct stl_transfer *transfer, const stl_error *failure)
{
    if ((transfer->object || transfer->set) && transfer->result < 0) {
        if (!pool->failure.code)
            pool->failure = *failure;
        transfer->failure = &pool->failure;
    }
    pool->finished[pool->finished_count++] = transfer;
    if (pool->finished_count == pool->wanted)
        pthread_cond_signal(&pool->enough_finished);
}

static void run_thread(void *argument)
{
    struct pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        if (pool->taken == pool->submitted) {
            pthread_cond_wait(&pool->has_work, &pool->lock);
            continue;
        }
        struct stl_transfer *transfer = pool->waiting[pool->taken++ % STL_QUEUE_DEPTH];
        pthread_mutex_unlock(&pool->lock);
        stl_error failure;
        carry_out(pool, transfer, &failure);
        pthread_mutex_lock(&pool->lock);
        add_finished(pool, transfer, &failure);
    }
    pthread_mutex_unlock(&pool->lock);
}

static void pool_submit(struct stl_engine *engine, struct stl_transfer *transfer)
{
    struct pool *pool = (struct pool *)engine;
    pthread_mutex_lock(&pool->lock);
    pool->waiting[pool->submitted++ % STL_QUEUE_DEPTH] = transfer;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_signal(&pool->has_work);
}

static size_t pool_reap(struct stl_engine *engine, struct stl_transfer **finished, size_t wanted)
{
    struct pool *pool = (struct pool *)engine;
    pthread_mutex_lock(&pool->lock);
    pool->wanted = wanted;
    if (pool->reads_remote_files && pool->finished_count < wanted)
        stl_cond_wait_until(&pool->enough_finished, &pool->lock,
                            stl_now_ns() + LONGEST_REMOTE_WAIT_NS);
    while (!pool->reads_remote_files && pool->finished_count < wanted)
        pthread_cond_wait(&pool->enough_finished, &pool->lock);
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

static void pool_set_cancelled(struct stl_engine *engine, bool cancelled)
{
    struct pool *pool = (struct pool *)engine;
    pthread_mutex_lock(&pool->lock);
    pool->cancelled = cancelled;
    if (!cancelled)
        pool->failure.code = 0;
    pthread_mutex_unlock(&pool->lock);
}

static void pool_destroy(struct stl_engine *engine)
{
    struct pool *pool = (struct pool *)engine;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->enough_finished);
    pthread_cond_destroy(&pool->has_work);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

int stl_read_threads_create(struct stl_engine **out, size_t threads, bool reads_remote_files,
                            stl_error *err)
{
    static const struct stl_engine_ops ops = {.submit = pool_submit,
                                              .reap = pool_reap,
                                              .offer = pool_offer,
                                              .set_cancelled = pool_set_cancelled,
                                              .destroy = pool_destroy};
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return stl_fail_memory(err);
    pool->engine.ops = &ops;
    pool->reads_remote_files = reads_remote_files;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->has_work, NULL);
    stl_cond_init(&pool->enough_finished);

    const char *name = reads_remote_files ? "stl-fetch" : "stl-pread";
    int rc = 0;
    while (rc == 0 && pool->thread_count < threads) {
        rc = stl_thread_start(&pool->threads[pool->thread_count], name, run_thread, pool, err);
        pool->thread_count += rc == 0;
    }
    /* Getting fewer threads than wanted only makes the reads slower. */
    if (!pool->thread_count) {
        pool_destroy(&pool->engine);
        return rc;
    }
    *out = &pool->engine;
    return 0;
}
