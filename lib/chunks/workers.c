#include "chunks/workers.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"

struct worker {
    struct stl_workers *all;
    pthread_t thread;
    uint8_t *memory; /* its two halves */
};

struct stl_workers {
    struct stl_workers_setting setting;
    struct worker threads[STL_MOST_WORKERS];
    size_t thread_count;
    atomic_bool cancelled;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_job;
    pthread_cond_t all_finished;
    struct stl_list waiting;
    struct stl_list finished;
    size_t unfinished; /* jobs that wait or run */
    bool stopping;
};

/* The piece that a chunk can be decoded straight into, and where; or NULL. */
static uint8_t *find_direct_place(const struct stl_job_chunk *chunk, const struct stl_piece **piece)
{
    const struct stl_chunks *chunks = chunk->entry->file->chunks;
    const struct stl_piece *first = (struct stl_piece *)chunk->pieces.first;
    const uint64_t start = stl_grid_plain_start(&chunks->grid, chunk->entry->index);
    if (!first || !first->is_whole || chunks->ops->copy || start == UINT64_MAX)
        return NULL;
    *piece = first;
    return first->read->out + (start - first->read->bytes.first);
}

/* Decodes a chunk unless it is kept, and copies its pieces. */
static int serve_chunk(const struct worker *worker, struct stl_job *job,
                       struct stl_job_chunk *chunk, stl_error *err)
{
    const struct stl_workers_setting *setting = &worker->all->setting;
    const struct stl_chunk_entry *entry = chunk->entry;
    const struct stl_piece *written = NULL;
    struct stl_chunk_task task = {
        .chunks = entry->file->chunks,
        .index = entry->index,
        .stored = {(uint8_t *)(uintptr_t)chunk->stored[0], (uint8_t *)(uintptr_t)chunk->stored[1]},
        .out = entry->kept.data ? entry->kept.data : find_direct_place(chunk, &written),
        .halves = {worker->memory, worker->memory + setting->half_bytes},
        .io = setting->io,
        .cancelled = &worker->all->cancelled};
    task.out = task.out ? task.out : task.halves[0];
    if (!chunk->is_decoded) {
        const int rc = task.chunks->ops->decode(&task, err);
        job->bytes_read += task.bytes_read;
        job->requests += task.requests;
        if (rc < 0)
            return rc;
        chunk->is_decoded = true;
        job->chunks_decoded++;
        job->bytes_decoded += entry->bytes;
    }
    for (const struct stl_link *link = chunk->pieces.first; link; link = link->next)
        if ((const struct stl_piece *)link != written)
            stl_piece_copy((const struct stl_piece *)link, entry->index, task.out);
    return 0;
}

/* A chunk that no read waits for may never be needed, so its failure is left for that read. */
static void run_job(const struct worker *worker, struct stl_job *job)
{
    stl_error failure;
    for (size_t i = 0; i < job->count && !job->failure.code && !worker->all->cancelled; i++)
        if (serve_chunk(worker, job, &job->chunks[i], &failure) < 0 && job->chunks[i].pieces.first)
            job->failure = failure;
}

static void run_thread(void *argument)
{
    const struct worker *worker = argument;
    struct stl_workers *workers = worker->all;
    pthread_mutex_lock(&workers->lock);
    while (!workers->stopping) {
        struct stl_job *job = stl_list_take(&workers->waiting);
        if (!job) {
            pthread_cond_wait(&workers->has_job, &workers->lock);
            continue;
        }
        pthread_mutex_unlock(&workers->lock);
        run_job(worker, job);
        pthread_mutex_lock(&workers->lock);
        if (!workers->finished.first)
            workers->setting.notify(workers->setting.context);
        stl_list_append(&workers->finished, &job->link);
        if (!--workers->unfinished)
            pthread_cond_signal(&workers->all_finished);
    }
    pthread_mutex_unlock(&workers->lock);
}

int stl_workers_create(struct stl_workers **out, const struct stl_workers_setting *setting,
                       stl_error *err)
{
    struct stl_workers *workers = calloc(1, sizeof *workers);
    if (!workers)
        return stl_fail_memory(err);
    workers->setting = *setting;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->has_job, NULL);
    pthread_cond_init(&workers->all_finished, NULL);
    *out = workers;
    return 0;
}

void stl_workers_destroy(struct stl_workers *workers)
{
    if (!workers)
        return;
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->has_job);
    pthread_mutex_unlock(&workers->lock);
    for (size_t i = 0; i < workers->thread_count; i++) {
        pthread_join(workers->threads[i].thread, NULL);
        stl_pages_unmap(workers->threads[i].memory, 2 * workers->setting.half_bytes);
    }
    pthread_cond_destroy(&workers->all_finished);
    pthread_cond_destroy(&workers->has_job);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}

static int start_thread(struct stl_workers *workers, stl_error *err)
{
    struct worker *worker = &workers->threads[workers->thread_count];
    const uint64_t bytes = 2 * workers->setting.half_bytes;
    worker->all = workers;
    int rc = stl_pages_map((void **)&worker->memory, bytes, err);
    if (rc == 0 && (rc = stl_thread_start(&worker->thread, "stl-decode", run_thread, worker, err)))
        stl_pages_unmap(worker->memory, bytes);
    workers->thread_count += rc == 0;
    return rc;
}

int stl_workers_submit(struct stl_workers *workers, struct stl_job *job, stl_error *err)
{
    pthread_mutex_lock(&workers->lock);
    const bool all_busy = workers->unfinished >= workers->thread_count;
    pthread_mutex_unlock(&workers->lock);
    if (all_busy && workers->thread_count < workers->setting.most_threads) {
        const int rc = start_thread(workers, err);
        if (!workers->thread_count)
            return rc;
        /* Getting fewer threads than wanted only makes the decoding slower. */
        if (rc < 0)
            workers->setting.most_threads = workers->thread_count;
    }
    pthread_mutex_lock(&workers->lock);
    stl_list_append(&workers->waiting, &job->link);
    workers->unfinished++;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->has_job);
    return 0;
}

struct stl_list stl_workers_collect(struct stl_workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    const struct stl_list finished = workers->finished;
    workers->finished = (struct stl_list){0};
    pthread_mutex_unlock(&workers->lock);
    return finished;
}

struct stl_list stl_workers_cancel(struct stl_workers *workers)
{
    workers->cancelled = true;
    pthread_mutex_lock(&workers->lock);
    while (workers->unfinished)
        pthread_cond_wait(&workers->all_finished, &workers->lock);
    pthread_mutex_unlock(&workers->lock);
    workers->cancelled = false;
    return stl_workers_collect(workers);
}

uint64_t stl_workers_bytes(const struct stl_workers *workers)
{
    return workers->thread_count * 2 * workers->setting.half_bytes;
}
