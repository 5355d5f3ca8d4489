#include "storage/queue.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"
#include "storage/descriptors.h"

/* The limit for each priority. It is enough to keep a disk busy. */
#define MOST_BYTES_IN_FLIGHT (64 * STL_MIB)

/* A read fails after this many attempts in a row that bring no byte. */
#define MOST_EMPTY_ATTEMPTS 1000
#define FILES_OPENED_AT_ONCE 64

void stl_read_queue_init(struct stl_read_queue *queue, stl_trace_callback trace,
                         void *trace_context)
{
    queue->trace = trace;
    queue->trace_context = trace_context;
    queue->depth = STL_QUEUE_DEPTH;
    for (size_t i = 0; i < STL_QUEUE_DEPTH; i++) {
        queue->slots[i].next_free = queue->free_slots;
        queue->free_slots = &queue->slots[i];
    }
}

static void free_read_list(struct stl_read_group *group)
{
    free(group->reads);
    group->reads = NULL;
}

void stl_read_queue_add(struct stl_read_queue *queue, struct stl_read_group *group,
                        enum stl_priority priority)
{
    group->priority = priority;
    group->started = 0;
    group->unfinished = group->count;
    group->bytes = 0;
    group->next = NULL;
    if (!group->count) {
        free_read_list(group);
        return;
    }
    *(queue->first[priority] ? &queue->last[priority]->next : &queue->first[priority]) = group;
    queue->last[priority] = group;
    queue->waiting[priority] += group->count;
}

/* Traces the group if this was its last read. */
void stl_read_queue_count_read(const struct stl_read_queue *queue, struct stl_read_group *group,
                               uint64_t bytes)
{
    group->bytes += bytes;
    if (--group->unfinished || !queue->trace)
        return;
    const stl_trace_event event = {sizeof event,    STL_TRACE_READ, group->batch,
                                   group->begin_ns, stl_now_ns(),   group->bytes};
    queue->trace(queue->trace_context, &event);
}

/* Submits a transfer for the bytes that the slot's read still lacks. */
static void submit_remainder(struct stl_read_queue *queue, struct stl_read_slot *slot)
{
    const struct stl_read *read = &slot->read;
    slot->transfer = (struct stl_transfer){
        .object = read->file->source->object,
        .set = read->file->source->set,
        .fd = read->file->fd,
        .length = read->length - slot->done,
        .offset = read->offset + slot->done,
        .buffer = slot->group->buffer + read->place + slot->done,
    };
    atomic_fetch_add_explicit(&queue->requests, 1, memory_order_relaxed);
    queue->engine->ops->submit(queue->engine, &slot->transfer);
}

/* Opens the closed files among the group's next reads. */
static void open_next_files(const struct stl_read_group *group)
{
    struct stl_file *files[FILES_OPENED_AT_ONCE];
    size_t count = 0;
    const size_t end = stl_min(group->count, group->started + STL_QUEUE_DEPTH);
    for (size_t i = group->started; i < end && count < STL_COUNT_OF(files); i++) {
        struct stl_file *file = group->reads[i].file;
        bool wanted = stl_source_is_local(file->source) && !stl_descriptor_is_open(file);
        for (size_t k = count; wanted && k--;)
            wanted = files[k] != file;
        if (wanted)
            files[count++] = file;
    }
    if (count > 1)
        stl_descriptors_open(files, count);
}

/* stl_descriptor_acquire for the group's next read. */
static int acquire_descriptor(const struct stl_read_queue *queue,
                              const struct stl_read_group *group, stl_error *err)
{
    struct stl_file *file = group->reads[group->started].file;
    if (!stl_descriptor_is_open(file))
        open_next_files(group);
    return stl_descriptor_acquire(file, queue->in_flight > 0, err);
}

enum start_result { IN_FLIGHT, FINISHED, MUST_WAIT };

/* Starts the group's next read. Returns a start_result, or a negative errno. */
static int start_read(struct stl_read_queue *queue, struct stl_read_group *group, stl_error *err)
{
    const struct stl_read *read = &group->reads[group->started];
    if (queue->trace && !group->started)
        group->begin_ns = stl_now_ns();
    if (read->file->chunks) {
        const int taken = queue->decoder->ops->submit(queue->decoder, read, group, err);
        return taken < 0 ? taken : taken ? IN_FLIGHT : MUST_WAIT;
    }
    if (stl_source_in_memory(read->file->source)) {
        memcpy(group->buffer + read->place, read->file->source->data + read->offset, read->needed);
        stl_read_queue_count_read(queue, group, read->needed);
        return FINISHED;
    }
    /* While both priorities have reads to start, neither takes more than half of the queue. */
    struct stl_in_flight *own = &queue->by_priority[group->priority];
    const bool disk_is_busy = own->bytes >= MOST_BYTES_IN_FLIGHT && !read->file->is_remote;
    const bool contested = queue->waiting[STL_FOR_BATCH] && queue->waiting[STL_AHEAD];
    if (queue->in_flight == queue->depth || disk_is_busy ||
        (contested && own->reads >= queue->depth / 2))
        return MUST_WAIT;
    const int rc =
        stl_source_is_local(read->file->source) ? acquire_descriptor(queue, group, err) : 1;
    if (rc <= 0)
        return rc < 0 ? rc : MUST_WAIT;

    struct stl_read_slot *slot = queue->free_slots;
    queue->free_slots = slot->next_free;
    *slot = (struct stl_read_slot){.read = *read, .group = group};
    queue->in_flight++;
    own->reads++;
    own->bytes += read->length;
    submit_remainder(queue, slot);
    return IN_FLIGHT;
}

/* Starts reads, most urgent first, until none is left or there is no room. Returns how many of them
 * finished at once, which those from memory do. */
static int start_reads(struct stl_read_queue *queue, stl_error *err)
{
    int finished = 0;
    for (int priority = 0; priority < STL_PRIORITIES; priority++)
        while (queue->first[priority]) {
            struct stl_read_group *group = queue->first[priority];
            int rc = start_read(queue, group, err);
            if (rc == MUST_WAIT)
                break;
            if (rc < 0)
                return rc;
            finished += rc == FINISHED;
            queue->waiting[priority]--;
            if (++group->started == group->count) {
                queue->first[priority] = group->next;
                free_read_list(group);
            }
        }
    return finished;
}

static void release_read_slot(struct stl_read_queue *queue, struct stl_read_slot *slot)
{
    if (stl_source_is_local(slot->read.file->source))
        stl_descriptor_release(slot->read.file);
    queue->in_flight--;
    queue->by_priority[slot->group->priority].reads--;
    queue->by_priority[slot->group->priority].bytes -= slot->read.length;
    slot->next_free = queue->free_slots;
    queue->free_slots = slot;
}

/* Takes in the result of a slot's transfer. Returns 1 if the read is complete, 0 if the remainder
 * should be tried again, and a negative errno if the read has failed. */
static int check_read_result(struct stl_read_queue *queue, struct stl_read_slot *slot,
                             stl_error *err)
{
    const struct stl_read *read = &slot->read;
    const char *name = read->file->source->name;
    const int64_t result = slot->transfer.result;
    const uint64_t reached = slot->done + (uint64_t)(result > 0 ? result : 0);
    atomic_fetch_add_explicit(&queue->bytes_read, reached - slot->done, memory_order_relaxed);
    if (reached >= read->needed)
        return 1;
    if (slot->transfer.failure)
        return stl_fail_again(err, slot->transfer.failure);
    /* io_uring cancels a read for which it cannot start a worker. */
    if (result < 0 && result != -EINTR && result != -EAGAIN && result != -ECANCELED)
        return stl_fail_errno(err, (int)-result, "cannot read %s at offset %" PRIu64, QUOTED(name),
                              slot->transfer.offset);

    struct stat now;
    if (result >= 0 && fstat(read->file->fd, &now) == 0 &&
        (uint64_t)now.st_size < read->offset + read->needed)
        return stl_fail(err, STL_ERROR_IO, EIO,
                        "cannot read %s at offset %" PRIu64 ": it was truncated from %" PRIu64
                        " to %jd bytes after opening",
                        QUOTED(name), read->offset + reached, read->file->source->bytes,
                        (intmax_t)now.st_size);
    /* A direct read can resume only at an aligned offset. */
    const uint32_t done = (uint32_t)stl_align_down(reached, read->file->alignment);
    slot->empty_attempts = done > slot->done ? 0 : slot->empty_attempts + 1;
    slot->done = done;
    if (slot->empty_attempts < MOST_EMPTY_ATTEMPTS)
        return 0;
    return stl_fail_errno(err, result < 0 ? (int)-result : EIO,
                          "cannot read %s at offset %" PRIu64 " in %d attempts%s", QUOTED(name),
                          slot->transfer.offset, MOST_EMPTY_ATTEMPTS,
                          result == -ECANCELED ? ", perhaps at a limit on threads" : "");
}

/* Gives the decoder its new reads, and then starts those that it has made. */
static int run_decoder(struct stl_read_queue *queue, stl_error *err)
{
    const int advanced = queue->decoder->ops->advance(queue->decoder, err);
    const int finished = advanced > 0 ? start_reads(queue, err) : advanced;
    return finished < 0 ? finished : advanced + finished;
}

int stl_read_queue_run(struct stl_read_queue *queue, bool wait, stl_error *err)
{
    int finished = start_reads(queue, err);
    if (finished >= 0 && queue->decoder) {
        const int more = run_decoder(queue, err);
        finished = more < 0 ? more : finished + more;
    }
    if (finished < 0 || !queue->in_flight)
        return finished;

    /* Wait for a sixteenth of the reads. Waking for each one would cost more CPU, and waiting for
     * more would let the disk run dry. */
    struct stl_transfer *transfers[STL_QUEUE_DEPTH];
    const size_t wanted = wait && !finished ? stl_max(queue->in_flight / 16, 1) : 0;
    const size_t count = queue->engine->ops->reap(queue->engine, transfers, wanted);
    int failure = 0;
    for (size_t i = 0; i < count; i++) {
        struct stl_read_slot *slot = (struct stl_read_slot *)transfers[i];
        const int rc = failure ? failure : check_read_result(queue, slot, err);
        if (rc == 0) {
            submit_remainder(queue, slot);
            continue;
        }
        if (rc > 0)
            stl_read_queue_count_read(queue, slot->group, slot->read.length);
        else
            failure = rc;
        finished++;
        release_read_slot(queue, slot);
    }
    return failure ? failure : finished;
}

static void set_cancelled(const struct stl_read_queue *queue, bool cancelled)
{
    if (queue->engine && queue->engine->ops->set_cancelled)
        queue->engine->ops->set_cancelled(queue->engine, cancelled);
}

void stl_read_queue_drain(struct stl_read_queue *queue)
{
    for (int priority = 0; priority < STL_PRIORITIES; priority++) {
        for (struct stl_read_group *group = queue->first[priority]; group; group = group->next)
            free_read_list(group);
        queue->first[priority] = NULL;
        queue->waiting[priority] = 0;
    }
    set_cancelled(queue, true);
    while (queue->in_flight) {
        struct stl_transfer *transfers[STL_QUEUE_DEPTH];
        const size_t count = queue->engine->ops->reap(queue->engine, transfers, queue->in_flight);
        for (size_t i = 0; i < count; i++) {
            struct stl_read_slot *slot = (struct stl_read_slot *)transfers[i];
            if (check_read_result(queue, slot, NULL) > 0)
                stl_read_queue_count_read(queue, slot->group, slot->read.length);
            release_read_slot(queue, slot);
        }
    }
    set_cancelled(queue, false);
    if (queue->decoder)
        queue->decoder->ops->drain(queue->decoder);
}
