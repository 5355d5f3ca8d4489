/* Cuts upcoming batches into parts: finds each row in a store, or plans a read for it. */
#include <stdlib.h>

#include "loader/loader.h"

/* Points `rest` at the batch under the cursor. */
static void aim(stl_loader *loader)
{
    struct stl_reader *reader = &loader->reader;
    if (!loader->batches)
        return;
    reader->cursor = stl_schedule_settle(&loader->schedule, reader->cursor);
    if (!reader->order.lanes || reader->order.epoch != reader->cursor.epoch) {
        stl_order_init(&reader->order, &loader->schedule.recipe, reader->cursor.epoch,
                       reader->cursor.lanes);
        reader->epoch_batches = 0;
    }
    reader->rest = stl_schedule_batch(&loader->schedule, reader->cursor.position);
    reader->progress.planned.epoch = reader->cursor.epoch;
    reader->progress.planned.position = reader->rest.first;
}

void stl_planner_reset(stl_loader *loader, struct stl_cursor start)
{
    struct stl_reader *reader = &loader->reader;
    reader->cursor = start;
    reader->order.lanes = 0;
    reader->in_batch = false;
    reader->batches = 0;
    reader->progress = (struct stl_progress){0};
    aim(loader);
}

/* The next epoch may never be asked for, so only its first batches are read ahead. */
static bool may_begin_batch(const stl_loader *loader)
{
    const struct stl_reader *reader = &loader->reader;
    if (loader->options.repeat || reader->cursor.epoch <= reader->progress.consumer_epoch)
        return true;
    return reader->cursor.epoch == reader->progress.consumer_epoch + 1 &&
           reader->epoch_batches < stl_max(loader->batches / 8, 1);
}

static bool begin_batch(stl_loader *loader)
{
    struct stl_reader *reader = &loader->reader;
    if (loader->options.batch_size) {
        reader->in_batch = loader->batches && may_begin_batch(loader);
    } else {
        pthread_mutex_lock(&loader->lock);
        reader->submission = stl_submissions_pop(&loader->submitted);
        pthread_mutex_unlock(&loader->lock);
        reader->in_batch = reader->submission != NULL;
        reader->rest = (struct stl_span){0, 1, reader->submission ? reader->submission->count : 0};
    }
    reader->batch_rows = reader->rest.count;
    return reader->in_batch;
}

static void advance(stl_loader *loader, uint64_t rows)
{
    struct stl_reader *reader = &loader->reader;
    reader->planned++;
    reader->rest.first += rows * reader->rest.stride;
    reader->rest.count -= rows;
    reader->progress.planned.ticket += rows;
    reader->progress.planned.position = reader->rest.first;
    if (reader->rest.count)
        return;
    reader->in_batch = false;
    reader->batches++;
    reader->epoch_batches++;
    free(reader->submission);
    reader->submission = NULL;
    reader->cursor.position = stl_schedule_advance(&loader->schedule, reader->cursor.position);
    aim(loader);
}

static bool may_be_read(const stl_loader *loader, size_t track)
{
    const struct stl_store *store = loader->reader.stores[track];
    return loader->shares[track].strategy != STL_IN_PLACE && !(store && store->complete);
}

/* The most of the ring that one row takes. */
static uint64_t ring_row_bytes(const stl_loader *loader)
{
    uint64_t bytes = (loader->row_units + 1) * sizeof(uint64_t);
    for (size_t i = 0; i < loader->track_count; i++)
        if (may_be_read(loader, i))
            bytes += stl_staged_row_bytes(&loader->tracks[i]);
    return bytes;
}

/* The rows that the reader's lists of ids and extents hold. */
static uint64_t listed_rows(const stl_loader *loader)
{
    return loader->budget.part_units / stl_max(loader->row_units, 1);
}

static uint64_t rows_to_plan(stl_loader *loader, uint64_t row_bytes)
{
    struct stl_reader *reader = &loader->reader;
    /* The link idles between launches, so only the planning of reads cuts parts shorter. */
    uint64_t most = stl_max(reader->ring.bytes / 8 / row_bytes, 1);
    for (size_t i = 0; i < loader->track_count; i++)
        if (may_be_read(loader, i))
            most = stl_min(most, listed_rows(loader));
    struct stl_span span = reader->rest;
    if (span.count > most)
        span.count = stl_div_up(span.count, stl_div_up(span.count, most));
    for (size_t i = 0; i < loader->track_count && span.count; i++)
        if (reader->stores[i])
            span.count =
                reader->stores[i]->ops->available(reader->stores[i], &reader->progress, span);
    return span.count;
}

/* Writes the address of each of a track's units that is in memory, and lists the others. */
static size_t locate(stl_loader *loader, size_t index, struct stl_place place, const uint64_t *ids,
                     uint64_t rows, uint64_t *addresses, struct stl_extent *missing)
{
    const struct stl_track *track = &loader->tracks[index];
    struct stl_store *store = loader->reader.stores[index];
    if (store && !store->ops->locate(store, place, ids, rows, addresses))
        return 0;
    size_t count = 0;
    for (uint64_t row = 0; row < rows; row++)
        for (uint64_t piece = 0; piece < track->piece_count; piece++, addresses++) {
            if (store && *addresses)
                continue;
            const struct stl_extent extent =
                stl_track_extent(track, ids[row] * track->piece_count + piece, addresses);
            if (loader->shares[index].strategy == STL_IN_PLACE)
                *addresses += (uintptr_t)extent.file->source->data + extent.offset;
            else
                missing[count++] = extent;
        }
    return count;
}

/* Finds the ids and addresses of the part's rows from `first` on, as many as can be listed. Returns
 * the number of extents to read. A part that may have any is no longer than that. */
static size_t find_rows(stl_loader *loader, const struct stl_part *part, uint64_t first)
{
    struct stl_reader *reader = &loader->reader;
    const struct stl_span span = {reader->rest.first + first * reader->rest.stride,
                                  reader->rest.stride,
                                  stl_min(part->rows - first, listed_rows(loader))};
    uint64_t *ids = part->ids ? part->ids + first : reader->ids;
    if (reader->submission)
        memcpy(ids, reader->submission->ids + span.first, span.count * sizeof *ids);
    else
        stl_order_ids(&reader->order, span, ids);

    uint64_t *addresses = part->addresses;
    size_t missing = 0;
    for (size_t i = 0; i < loader->track_count; i++) {
        const uint64_t pieces = loader->tracks[i].piece_count;
        missing += locate(loader, i, part->place, ids, span.count, addresses + first * pieces,
                          reader->extents + missing);
        addresses += part->rows * pieces;
    }
    return missing;
}

/* Lays the part out in the ring from `memory` on, and returns the bytes that it takes. */
static int64_t lay_out(stl_loader *loader, struct stl_part *part, uint8_t *memory, uint64_t room,
                       stl_error *err)
{
    struct stl_reader *reader = &loader->reader;
    part->ids = loader->options.with_index ? (uint64_t *)memory : NULL;
    part->addresses = (uint64_t *)memory + (part->ids ? part->rows : 0);
    size_t missing = 0;
    for (uint64_t first = 0; first < part->rows; first += listed_rows(loader))
        missing += find_rows(loader, part, first);

    part->job.buffer = (uint8_t *)(part->addresses + part->rows * loader->row_units);
    const int64_t lists = part->job.buffer - memory;
    const int64_t used = stl_plan_reads(&part->job, room - (uint64_t)lists, reader->extents,
                                        missing, STL_NEAR_BYTES, err);
    return used < 0 ? used : lists + used;
}

int stl_plan_part(stl_loader *loader, stl_error *err)
{
    struct stl_reader *reader = &loader->reader;
    if (reader->planned - reader->retired == STL_PARTS ||
        reader->queue.waiting[STL_FOR_BATCH] >= STL_QUEUE_DEPTH ||
        (!reader->in_batch && !begin_batch(loader)))
        return 0;
    const uint64_t row_bytes = ring_row_bytes(loader);
    const uint64_t rows = rows_to_plan(loader, row_bytes);
    if (!rows && reader->rest.count)
        return 0;
    uint8_t *memory = stl_ring_reserve(&reader->ring, rows * row_bytes + STL_PART_SLACK);
    if (!memory)
        return 0;

    struct stl_part *part = stl_part_at(loader, reader->planned);
    part->place = reader->progress.planned;
    part->batch_rows = reader->batch_rows;
    part->first_row = reader->batch_rows - reader->rest.count;
    part->rows = rows;
    part->job.batch = reader->batches;
    const int64_t used = lay_out(loader, part, memory, rows * row_bytes, err);
    if (used < 0)
        return (int)used;
    part->ring_mark = stl_ring_take(&reader->ring, (uint64_t)used);
    stl_queue_add(&reader->queue, &part->job, STL_FOR_BATCH);
    advance(loader, rows);
    return 1;
}
