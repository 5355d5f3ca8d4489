#include "chunks/jobs.h"

#include <stdlib.h>

#include "base/error.h"
#include "storage/read_plan.h"

#define MOST_JOB_CHUNKS 64
#define MOST_JOBS 512

/* A server wants fewer and larger requests than a disk. */
#define REMOTE_JOB_BYTES (4 * STL_MIB)
#define REMOTE_GAP_BYTES (8 * STL_KIB)

/* A job before it has any memory. */
struct plan {
    const struct stl_chunks *chunks;
    size_t count;
    uint64_t stored_bytes;
    uint64_t kept_bytes;
};

static uint64_t gap_of(const struct stl_chunks *chunks)
{
    return chunks->is_remote ? REMOTE_GAP_BYTES : STL_NEAR_BYTES;
}

/* Writes the extents of a chunk, whose addresses go to `addresses`, and returns their number. */
static size_t locate(const struct stl_jobs *jobs, const struct stl_chunk_entry *entry,
                     struct stl_extent *extents, uint64_t *addresses)
{
    const struct stl_chunks *chunks = entry->file->chunks;
    struct stl_chunk_extent found[STL_MAX_CHUNK_EXTENTS];
    const size_t count = chunks->ops->locate && !entry->is_decoded
                             ? chunks->ops->locate(chunks, entry->index, found)
                             : 0;
    for (size_t i = 0; i < count; i++)
        extents[i] = (struct stl_extent){stl_files_find(jobs->files, chunks->files[found[i].file]),
                                         found[i].offset, found[i].bytes, &addresses[i]};
    return count;
}

/* Whether later reads will need the chunk, so that it must be decoded into a buffer of its own. */
static bool needs_buffer(const struct stl_chunk_entry *entry)
{
    return !entry->is_decoded && (entry->is_reread || entry->bytes_asked < entry->bytes);
}

static void add_to_plan(const struct stl_jobs *jobs, struct plan *plan,
                        const struct stl_chunk_entry *entry)
{
    struct stl_extent extents[STL_MAX_CHUNK_EXTENTS];
    uint64_t addresses[STL_MAX_CHUNK_EXTENTS];
    for (size_t i = locate(jobs, entry, extents, addresses); i--;) {
        const uint64_t alignment = extents[i].file->alignment;
        plan->stored_bytes +=
            stl_extent_bound(extents[i].length, alignment, gap_of(plan->chunks) + alignment);
    }
    if (needs_buffer(entry))
        plan->kept_bytes += stl_buffer_size(stl_chunk_decoded_bytes(plan->chunks, entry->index));
    plan->count++;
}

static uint64_t bytes_of(const struct plan *plan)
{
    return plan->kept_bytes + (plan->stored_bytes ? stl_buffer_size(plan->stored_bytes) : 0);
}

/* Takes the first entries of a list that belong to one file, as far as they make a small job. A
 * chunk that the worker itself must wait for gets a job of its own. */
static struct plan plan_job(const struct stl_jobs *jobs, const struct stl_chunk_entry *first)
{
    struct plan plan = {.chunks = first->file->chunks};
    /* A sparse matrix's job keeps its memory while it waits for this one, so both must fit. */
    const uint64_t room = stl_sub_capped(jobs->sizes.pool_bytes, jobs->bytes[1]);
    const uint64_t most_bytes =
        stl_min(plan.chunks->is_remote ? REMOTE_JOB_BYTES : STL_JOB_BYTES,
                stl_min(jobs->sizes.active_bytes / jobs->sizes.threads / 4, room / 2));
    const uint64_t most_chunks = plan.chunks->file_count ? MOST_JOB_CHUNKS : 1;
    uint64_t bytes = 0;
    for (const struct stl_chunk_entry *entry = first;
         entry && entry->file == first->file && plan.count < most_chunks;
         entry = (struct stl_chunk_entry *)entry->link.next) {
        bytes += entry->bytes;
        struct plan longer = plan;
        add_to_plan(jobs, &longer, entry);
        if (plan.count && (bytes > most_bytes || bytes_of(&longer) > 2 * most_bytes))
            break;
        plan = longer;
    }
    return plan;
}

/* A job that does not fit waits only if another will end without it, and so free memory. */
static bool make_room(struct stl_jobs *jobs, const struct plan *plan)
{
    const bool nested = plan->chunks->is_nested;
    const uint64_t bytes = bytes_of(plan);
    const uint64_t most_bytes = jobs->sizes.active_bytes / (nested || jobs->counts[1] ? 2 : 1);
    if (jobs->counts[nested] &&
        (jobs->bytes[nested] + bytes > most_bytes || jobs->counts[nested] >= MOST_JOBS))
        return false;
    return stl_entries_make_room(jobs->entries, bytes) ||
           !(jobs->counts[0] || jobs->counts[nested]);
}

static int take_buffers(struct stl_jobs *jobs, struct stl_job *job, const struct plan *plan,
                        stl_error *err)
{
    struct stl_buffer_pool *pool = &jobs->entries->pool;
    int rc = plan->stored_bytes ? stl_buffer_take(pool, &job->stored, plan->stored_bytes, err) : 0;
    for (size_t i = 0; rc == 0 && i < job->count; i++) {
        struct stl_chunk_entry *entry = job->chunks[i].entry;
        if (needs_buffer(entry))
            rc = stl_buffer_take(pool, &entry->kept,
                                 stl_chunk_decoded_bytes(plan->chunks, entry->index), err);
    }
    return rc;
}

static int queue_reads(struct stl_jobs *jobs, struct stl_job *job, const struct plan *plan,
                       stl_error *err)
{
    struct stl_extent extents[MOST_JOB_CHUNKS * STL_MAX_CHUNK_EXTENTS];
    size_t count = 0;
    for (size_t i = 0; i < job->count; i++)
        count += locate(jobs, job->chunks[i].entry, extents + count, job->chunks[i].stored);
    job->reads = (struct stl_read_group){.buffer = job->stored.data, .batch = UINT64_MAX};
    const int64_t used =
        stl_plan_reads(&job->reads, plan->stored_bytes, extents, count, gap_of(plan->chunks), err);
    if (used >= 0)
        stl_read_queue_add(jobs->queue, &job->reads, STL_FOR_DECODER);
    return used < 0 ? (int)used : 0;
}

/* Makes a job of the first entries of a list. Returns 1, or 0 if it must wait. */
static int make_job(struct stl_jobs *jobs, int list, stl_error *err)
{
    const struct stl_list *waiting = &jobs->entries->lists[list];
    const struct plan plan = plan_job(jobs, (struct stl_chunk_entry *)waiting->first);
    if (list != STL_TO_COPY && !make_room(jobs, &plan))
        return 0;
    struct stl_job *job = calloc(1, sizeof *job + plan.count * sizeof *job->chunks);
    if (!job)
        return stl_fail_memory(err);
    for (; job->count < plan.count; job->count++) {
        struct stl_chunk_entry *entry = (struct stl_chunk_entry *)waiting->first;
        job->chunks[job->count] =
            (struct stl_job_chunk){.entry = entry, .is_decoded = entry->is_decoded};
        stl_entries_move(jobs->entries, entry, STL_IN_JOB);
    }
    job->bytes = bytes_of(&plan);
    jobs->counts[plan.chunks->is_nested]++;
    jobs->bytes[plan.chunks->is_nested] += job->bytes;
    stl_list_append(&jobs->reading, &job->link);
    int rc = take_buffers(jobs, job, &plan, err);
    if (rc == 0)
        rc = queue_reads(jobs, job, &plan, err);
    return rc < 0 ? rc : 1;
}

/* The job takes its pieces only now, so that those which came during its reads are among them. */
static int hand_to_workers(struct stl_jobs *jobs, struct stl_job *job, stl_error *err)
{
    for (size_t i = 0; i < job->count; i++) {
        job->chunks[i].pieces = job->chunks[i].entry->pieces;
        job->chunks[i].entry->pieces = (struct stl_list){0};
    }
    stl_list_remove(&jobs->reading, &job->link);
    const int rc = stl_workers_submit(jobs->workers, job, err);
    if (rc < 0)
        stl_list_append(&jobs->reading, &job->link);
    return rc;
}

int stl_jobs_advance(struct stl_jobs *jobs, stl_error *err)
{
    static const int lists[] = {STL_TO_COPY, STL_FOR_DECODER, STL_FOR_BATCH, STL_AHEAD,
                                STL_PREFETCHED};
    int rc = 1, any = 0;
    for (size_t i = 0; i < STL_COUNT_OF(lists) && rc > 0; i++)
        while (jobs->entries->lists[lists[i]].first && (rc = make_job(jobs, lists[i], err)) > 0)
            any = 1;
    for (struct stl_link *link = jobs->reading.first, *next; link && rc >= 0; link = next) {
        next = link->next;
        if (stl_read_group_done(&((struct stl_job *)link)->reads)) {
            rc = hand_to_workers(jobs, (struct stl_job *)link, err);
            any = 1;
        }
    }
    return rc < 0 ? rc : any;
}

void stl_jobs_retire(struct stl_jobs *jobs, struct stl_job *job)
{
    const bool nested = job->chunks->entry->file->chunks->is_nested;
    jobs->counts[nested]--;
    jobs->bytes[nested] -= job->bytes;
    stl_buffer_give(&jobs->entries->pool, &job->stored);
    for (size_t i = 0; i < job->count; i++) {
        struct stl_chunk_entry *entry = job->chunks[i].entry;
        entry->is_decoded = job->chunks[i].is_decoded && entry->kept.data;
        stl_entries_settle(jobs->entries, entry);
    }
    free(job);
}
