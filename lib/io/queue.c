#include "io/queue.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"

/* Of each priority: enough to keep a disk busy. */
#define MOST_BYTES_IN_FLIGHT (64 * STL_MIB)

#define MOST_FRUITLESS_ATTEMPTS 1000

void stl_queue_init(struct stl_queue *queue, struct stl_files *files, stl_trace_callback trace,
                    void *trace_context)
{
    queue->trace = trace;
    queue->trace_context = trace_context;
    queue->files = files;
    queue->depth = STL_QUEUE_DEPTH;
    for (size_t i = 0; i < STL_QUEUE_DEPTH; i++) {
        queue->flights[i].next_free = queue->free_flights;
        queue->free_flights = &queue->flights[i];
    }
}

static void drop_reads(struct stl_job *job)
{
    free(job->reads);
    job->reads = NULL;
}

void stl_queue_add(struct stl_queue *queue, struct stl_job *job, enum stl_priority priority)
{
    job->priority = priority;
    job->started = 0;
    job->unfinished = job->count;
    job->bytes = 0;
    job->next = NULL;
    if (!job->count) {
        drop_reads(job);
        return;
    }
    *(queue->first[priority] ? &queue->last[priority]->next : &queue->first[priority]) = job;
    queue->last[priority] = job;
    queue->waiting[priority] += job->count;
}

static void finish_read(const struct stl_queue *queue, struct stl_job *job, uint64_t bytes)
{
    job->bytes += bytes;
    if (--job->unfinished || !queue->trace)
        return;
    const stl_trace_event event = {sizeof event,  STL_TRACE_READ, job->batch,
                                   job->begin_ns, stl_now_ns(),   job->bytes};
    queue->trace(queue->trace_context, &event);
}

/* Asks for what the read still lacks. */
static void attempt(struct stl_queue *queue, struct stl_flight *flight)
{
    const struct stl_read *read = &flight->read;
    flight->transfer = (struct stl_transfer){
        .fd = read->file->fd,
        .length = read->length - flight->done,
        .offset = read->offset + flight->done,
        .buffer = flight->job->buffer + read->place + flight->done,
    };
    atomic_fetch_add_explicit(&queue->requests, 1, memory_order_relaxed);
    queue->engine->ops->submit(queue->engine, &flight->transfer);
}

/* Returns 1 if the read is finished already, 0 if it is in flight, and -EAGAIN if it must wait. */
static int start_read(struct stl_queue *queue, struct stl_job *job, stl_error *err)
{
    const struct stl_read *read = &job->reads[job->started];
    if (queue->trace && !job->started)
        job->begin_ns = stl_now_ns();
    if (stl_source_in_memory(read->file->source)) {
        memcpy(job->buffer + read->place, read->file->source->data + read->offset, read->needed);
        finish_read(queue, job, read->needed);
        return 1;
    }
    /* While both priorities have reads to start, neither takes more than half of the queue. */
    struct stl_traffic *traffic = &queue->traffic[job->priority];
    const bool contested = queue->waiting[STL_FOR_BATCH] && queue->waiting[STL_AHEAD];
    if (queue->in_flight == queue->depth || traffic->bytes >= MOST_BYTES_IN_FLIGHT ||
        (contested && traffic->reads >= queue->depth / 2))
        return -EAGAIN;
    int rc = stl_files_acquire(queue->files, read->file, err);
    if (rc < 0)
        return rc;

    struct stl_flight *flight = queue->free_flights;
    queue->free_flights = flight->next_free;
    *flight = (struct stl_flight){.read = *read, .job = job};
    queue->in_flight++;
    traffic->reads++;
    traffic->bytes += read->length;
    attempt(queue, flight);
    return 0;
}

static int start_reads(struct stl_queue *queue, stl_error *err)
{
    int finished = 0;
    for (int priority = 0; priority < STL_PRIORITIES; priority++)
        while (queue->first[priority]) {
            struct stl_job *job = queue->first[priority];
            int rc = start_read(queue, job, err);
            if (rc == -EAGAIN)
                break;
            if (rc < 0)
                return rc;
            finished += rc;
            queue->waiting[priority]--;
            if (++job->started == job->count) {
                queue->first[priority] = job->next;
                drop_reads(job);
            }
        }
    return finished;
}

static void land(struct stl_queue *queue, struct stl_flight *flight)
{
    flight->read.file->users--;
    queue->in_flight--;
    queue->traffic[flight->job->priority].reads--;
    queue->traffic[flight->job->priority].bytes -= flight->read.length;
    flight->next_free = queue->free_flights;
    queue->free_flights = flight;
}

/* Returns 1 if the read is whole, and 0 if it is worth another attempt. */
static int judge(struct stl_queue *queue, struct stl_flight *flight, stl_error *err)
{
    const struct stl_read *read = &flight->read;
    const char *name = read->file->source->name;
    const int64_t result = flight->transfer.result;
    const uint64_t reached = flight->done + (uint64_t)(result > 0 ? result : 0);
    atomic_fetch_add_explicit(&queue->bytes_read, reached - flight->done, memory_order_relaxed);
    if (reached >= read->needed)
        return 1;
    /* io_uring cancels a read for which it cannot start a worker. */
    if (result < 0 && result != -EINTR && result != -EAGAIN && result != -ECANCELED)
        return stl_fail_errno(err, (int)-result, "cannot read %s at offset %" PRIu64, QUOTED(name),
                              flight->transfer.offset);

    struct stat now;
    if (result >= 0 && fstat(read->file->fd, &now) == 0 &&
        (uint64_t)now.st_size < read->offset + read->needed)
        return stl_fail(err, STL_ERROR_IO, EIO,
                        "cannot read %s at offset %" PRIu64 ": it was truncated from %" PRIu64
                        " to %jd bytes after opening",
                        QUOTED(name), read->offset + reached, read->file->source->bytes,
                        (intmax_t)now.st_size);
    const uint32_t done = (uint32_t)stl_align_down(reached, read->file->alignment);
    flight->fruitless = done > flight->done ? 0 : flight->fruitless + 1;
    flight->done = done;
    if (flight->fruitless < MOST_FRUITLESS_ATTEMPTS)
        return 0;
    return stl_fail_errno(err, result < 0 ? (int)-result : EIO,
                          "cannot read %s at offset %" PRIu64 " in %d attempts%s", QUOTED(name),
                          flight->transfer.offset, MOST_FRUITLESS_ATTEMPTS,
                          result == -ECANCELED ? ", perhaps at a limit on threads" : "");
}

int stl_queue_run(struct stl_queue *queue, bool wait, stl_error *err)
{
    int finished = start_reads(queue, err);
    if (finished < 0 || !queue->in_flight)
        return finished;

    /* Waking for a few at a time costs less CPU, and leaves the queue nearly full. */
    struct stl_transfer *transfers[STL_QUEUE_DEPTH];
    const size_t wanted = wait && !finished ? stl_max(queue->in_flight / 16, 1) : 0;
    const size_t count = queue->engine->ops->reap(queue->engine, transfers, wanted);
    int failure = 0;
    for (size_t i = 0; i < count; i++) {
        struct stl_flight *flight = (struct stl_flight *)transfers[i];
        const int rc = failure ? failure : judge(queue, flight, err);
        if (rc == 0) {
            attempt(queue, flight);
            continue;
        }
        if (rc > 0)
            finish_read(queue, flight->job, flight->read.length);
        else
            failure = rc;
        finished++;
        land(queue, flight);
    }
    return failure ? failure : finished;
}

void stl_queue_drain(struct stl_queue *queue)
{
    for (int priority = 0; priority < STL_PRIORITIES; priority++) {
        for (struct stl_job *job = queue->first[priority]; job; job = job->next)
            drop_reads(job);
        queue->first[priority] = NULL;
        queue->waiting[priority] = 0;
    }
    while (queue->in_flight) {
        struct stl_transfer *transfers[STL_QUEUE_DEPTH];
        const size_t count = queue->engine->ops->reap(queue->engine, transfers, queue->in_flight);
        for (size_t i = 0; i < count; i++) {
            struct stl_flight *flight = (struct stl_flight *)transfers[i];
            if (judge(queue, flight, NULL) > 0)
                finish_read(queue, flight->job, flight->read.length);
            land(queue, flight);
        }
    }
}
