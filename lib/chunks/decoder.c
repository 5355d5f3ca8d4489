#include "chunks/decoder.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "chunks/jobs.h"
#include "chunks/prefetch.h"

/* Copying this much from a kept chunk is quicker than handing the work to another thread. */
#define SMALL_PIECE_BYTES (32 * STL_KIB)

struct decoder {
    struct stl_chunk_decoder base;
    struct stl_chunk_entries entries;
    struct stl_jobs jobs;
    struct stl_prefetcher prefetcher;

    struct stl_list uncut[STL_PRIORITIES]; /* the reads that have chunks to look up */
    struct stl_list cut;                   /* the other reads */
    uint64_t pieces;
};

/* Jobs wait for the reads of the priority STL_FOR_DECODER, so no limit may hold those up. */
static bool is_beyond_limit(const struct decoder *decoder, int priority, uint64_t count)
{
    return priority != STL_FOR_DECODER && count >= decoder->jobs.sizes.most_pieces;
}

static int submit(struct stl_chunk_decoder *base, const struct stl_read *planned,
                  struct stl_read_group *group, stl_error *err)
{
    struct decoder *decoder = (struct decoder *)base;
    if (is_beyond_limit(decoder, (int)group->priority, base->reads))
        return 0;
    struct stl_chunk_read *read = malloc(sizeof *read);
    if (!read)
        return stl_fail_memory(err);
    const struct stl_range bytes = {planned->offset, planned->length};
    *read = (struct stl_chunk_read){.group = group,
                                    .file = planned->file,
                                    .bytes = bytes,
                                    .out = group->buffer + planned->place,
                                    .chunks = stl_grid_find(&planned->file->chunks->grid, bytes)};
    stl_list_append(&decoder->uncut[group->priority], &read->link);
    base->reads++;
    return 1;
}

static void finish_if_complete(struct decoder *decoder, struct stl_chunk_read *read)
{
    if (read->pieces || read->chunks.count)
        return;
    stl_read_queue_count_read(decoder->jobs.queue, read->group, read->bytes.count);
    stl_list_remove(&decoder->cut, &read->link);
    decoder->base.reads--;
    free(read);
}

/* Takes note that a read asks for some bytes of a chunk, which count through the chunk alone. */
static void note_demand(struct decoder *decoder, struct stl_chunk_entry *entry, uint64_t first,
                        uint64_t end)
{
    if (!entry->was_asked)
        stl_prefetcher_note(&decoder->prefetcher, entry->file, entry->index);
    entry->was_asked = true;
    entry->is_reread = entry->is_reread || first < entry->bytes_asked;
    if (first <= entry->bytes_asked)
        entry->bytes_asked = stl_max(entry->bytes_asked, end);
}

/* Gives a read what one chunk has of it, now or through a job. */
static int add_piece(struct decoder *decoder, struct stl_chunk_read *read, uint64_t index,
                     stl_error *err)
{
    const struct stl_grid *grid = &read->file->chunks->grid;
    const uint64_t first = stl_grid_count_before(grid, index, read->bytes.first);
    const uint64_t end = stl_grid_count_before(grid, index, read->bytes.first + read->bytes.count);
    if (first == end)
        return 0;
    struct stl_chunk_entry *entry = stl_entries_get(&decoder->entries, read->file, index);
    if (!entry)
        return stl_fail_memory(err);
    note_demand(decoder, entry, first, end);
    const struct stl_piece wanted = {.read = read, .is_whole = end - first == entry->bytes};
    if (entry->list == STL_KEPT && end - first <= SMALL_PIECE_BYTES) {
        stl_piece_copy(&wanted, index, entry->kept.data);
        stl_entries_settle(&decoder->entries, entry);
        return 0;
    }
    struct stl_piece *piece = malloc(sizeof *piece);
    if (!piece)
        return stl_fail_memory(err);
    *piece = wanted;
    stl_list_append(&entry->pieces, &piece->link);
    read->pieces++;
    decoder->pieces++;
    const int priority = (int)read->group->priority;
    if (entry->list == STL_KEPT)
        stl_entries_move(&decoder->entries, entry, STL_TO_COPY);
    else if (entry->list <= STL_PREFETCHED && priority < entry->list)
        stl_entries_move(&decoder->entries, entry, priority);
    return 0;
}

/* Cuts the waiting reads of one priority into pieces. Returns 1 if it did anything. */
static int cut_reads(struct decoder *decoder, int priority, stl_error *err)
{
    int any = 0;
    struct stl_chunk_read *read;
    while ((read = (struct stl_chunk_read *)decoder->uncut[priority].first) &&
           !is_beyond_limit(decoder, priority, decoder->pieces)) {
        const int rc = add_piece(decoder, read, read->chunks.first++, err);
        if (rc < 0)
            return rc;
        any = 1;
        if (--read->chunks.count)
            continue;
        stl_list_append(&decoder->cut, stl_list_take(&decoder->uncut[priority]));
        finish_if_complete(decoder, read);
    }
    return any;
}

/* Frees some pieces. If they were not copied, their reads never finish. */
static void free_pieces(struct decoder *decoder, struct stl_list *pieces, bool were_copied)
{
    for (struct stl_piece *piece; (piece = stl_list_take(pieces)); free(piece)) {
        decoder->pieces--;
        piece->read->pieces -= were_copied;
        if (were_copied)
            finish_if_complete(decoder, piece->read);
    }
}

static void count_work(struct decoder *decoder, const struct stl_job *job)
{
    decoder->base.chunks_decoded += job->chunks_decoded;
    decoder->base.bytes_decoded += job->bytes_decoded;
    decoder->jobs.queue->bytes_read += job->bytes_read;
    decoder->jobs.queue->requests += job->requests;
}

/* Takes in the jobs that the workers have finished. Returns 1 if there were any. */
static int collect_jobs(struct decoder *decoder, stl_error *err)
{
    struct stl_list finished = stl_workers_collect(decoder->jobs.workers);
    int rc = finished.first != NULL;
    for (struct stl_job *job; (job = stl_list_take(&finished));) {
        count_work(decoder, job);
        if (job->failure.code && rc >= 0)
            rc = stl_fail_again(err, &job->failure);
        for (size_t i = 0; i < job->count; i++)
            free_pieces(decoder, &job->chunks[i].pieces, !job->failure.code);
        stl_jobs_retire(&decoder->jobs, job);
    }
    return rc;
}

static int advance(struct stl_chunk_decoder *base, stl_error *err)
{
    struct decoder *decoder = (struct decoder *)base;
    int rc = collect_jobs(decoder, err);
    int any = rc;
    for (int priority = 0; priority < STL_PRIORITIES && rc >= 0; priority++)
        any |= rc = cut_reads(decoder, priority, err);
    if (rc >= 0)
        any |= rc = stl_jobs_advance(&decoder->jobs, err);
    const struct stl_buffer_pool *pool = &decoder->entries.pool;
    base->host_bytes = decoder->jobs.sizes.list_bytes + pool->used_bytes + pool->idle_bytes +
                       stl_workers_bytes(decoder->jobs.workers);
    return rc < 0 ? rc : any;
}

static void drop_jobs(struct decoder *decoder, struct stl_list *jobs)
{
    for (struct stl_job *job; (job = stl_list_take(jobs));) {
        count_work(decoder, job);
        for (size_t i = 0; i < job->count; i++) {
            free_pieces(decoder, &job->chunks[i].pieces, false);
            free_pieces(decoder, &job->chunks[i].entry->pieces, false);
        }
        stl_jobs_retire(&decoder->jobs, job);
    }
}

static void free_reads(struct stl_list *reads)
{
    while (reads->first)
        free(stl_list_take(reads));
}

/* The chunks that are kept stay. */
static void drain(struct stl_chunk_decoder *base)
{
    struct decoder *decoder = (struct decoder *)base;
    struct stl_list cancelled = stl_workers_cancel(decoder->jobs.workers);
    drop_jobs(decoder, &cancelled);
    drop_jobs(decoder, &decoder->jobs.reading);
    struct stl_chunk_entry *entry;
    for (int list = 0; list < STL_KEPT; list++)
        while ((entry = (struct stl_chunk_entry *)decoder->entries.lists[list].first)) {
            free_pieces(decoder, &entry->pieces, false);
            stl_entries_settle(&decoder->entries, entry);
        }
    for (int priority = 0; priority < STL_PRIORITIES; priority++)
        free_reads(&decoder->uncut[priority]);
    free_reads(&decoder->cut);
    base->reads = 0;
}

int stl_chunk_decoder_create(struct stl_chunk_decoder **out,
                             const struct stl_chunk_decoder_setting *setting, stl_error *err)
{
    static const struct stl_chunk_decoder_ops ops = {submit, advance, drain};
    struct decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder)
        return stl_fail_memory(err);
    const struct stl_chunk_decoder_sizes sizes =
        stl_chunk_decoder_divide(&setting->needs, setting->bytes);
    decoder->base.ops = &ops;
    decoder->jobs = (struct stl_jobs){.entries = &decoder->entries,
                                      .queue = setting->queue,
                                      .files = setting->files,
                                      .sizes = sizes};
    /* Prefetched bands must not push out those that are being read. */
    const uint64_t bands = sizes.pool_bytes / 3 * 2 / stl_max(setting->needs.band_bytes, 1);
    decoder->prefetcher =
        (struct stl_prefetcher){&decoder->entries, setting->files,
                                calloc(setting->files->count, sizeof *decoder->prefetcher.states),
                                stl_sub_capped(bands, 2), sizes.threads};
    const struct stl_workers_setting workers = {sizes.threads, setting->needs.half_bytes,
                                                setting->io, setting->notify, setting->context};
    int rc = decoder->prefetcher.states
                 ? stl_entries_init(&decoder->entries, sizes.buckets, sizes.pool_bytes, err)
                 : stl_fail_memory(err);
    if (rc == 0)
        rc = stl_workers_create(&decoder->jobs.workers, &workers, err);
    if (rc < 0)
        stl_chunk_decoder_destroy(&decoder->base);
    else
        *out = &decoder->base;
    return rc;
}

void stl_chunk_decoder_destroy(struct stl_chunk_decoder *base)
{
    struct decoder *decoder = (struct decoder *)base;
    if (!decoder)
        return;
    stl_workers_destroy(decoder->jobs.workers);
    stl_entries_clear(&decoder->entries);
    free(decoder->prefetcher.states);
    free(decoder);
}

void stl_chunk_decoder_expect_order(struct stl_chunk_decoder *decoder,
                                    struct stl_file *const *files, size_t count)
{
    stl_prefetcher_expect(&((struct decoder *)decoder)->prefetcher, files, count);
}
