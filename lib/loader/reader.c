/* The reader thread: frees the staging of finished gathers, feeds the stores, plans parts, and
 * hands those whose rows have arrived to the gather thread. */
#include "base/system.h"
#include "loader/loader.h"

/* Small parts are planned several at a time, so that their reads start in one system call. */
#define MOST_PARTS_A_TURN 64
#define MOST_ROWS_A_TURN 2048

/* A longer first batch may come sooner from a store than by reads of its own. */
#define MOST_ROWS_READ_FIRST 16384

/* What the other threads had done at the start of a turn. */
struct snapshot {
    uint64_t news;
    uint64_t launched;
    uint64_t handed;
};

static bool look(stl_loader *loader, struct snapshot *seen)
{
    struct stl_progress *progress = &loader->reader.progress;
    pthread_mutex_lock(&loader->lock);
    *seen = (struct snapshot){loader->news, loader->launched, loader->handed};
    progress->consumer_epoch = loader->cursor.epoch;
    progress->more_epochs = loader->more_epochs || loader->options.repeat;
    const bool go_on = !loader->stopping && !loader->failure.code;
    pthread_mutex_unlock(&loader->lock);
    return go_on;
}

/* Ties the GPU's clock to the host's, for the trace. */
static int tie_clocks(stl_loader *loader, stl_error *err)
{
    struct stl_device *device = loader->device;
    struct stl_reader *reader = &loader->reader;
    int rc = 0;
    if (!reader->trace_origin)
        rc = device->ops->event_create(device, &reader->trace_origin, true, err);
    if (rc == 0)
        rc = device->ops->event_record(device, reader->trace_origin, loader->streams[0], err);
    if (rc == 0)
        rc = device->ops->stream_finish(device, loader->streams[0], err);
    reader->trace_origin_ns = stl_now_ns();
    return rc;
}

/* Parts that shared a launch have the same times, which its `first` holds. */
static void trace_gather(const stl_loader *loader, const struct stl_part *part,
                         const struct stl_part *first)
{
    struct stl_device *device = loader->device;
    const struct stl_reader *reader = &loader->reader;
    stl_trace_event event = {sizeof event,        STL_TRACE_GATHER,
                             part->job.batch,     first->launch_ns[0],
                             first->launch_ns[1], part->rows * loader->row_bytes};
    if (device->kind == STL_DEVICE_CUDA) {
        event.begin_ns = reader->trace_origin_ns +
                         device->ops->event_interval_ns(device, reader->trace_origin, first->begun);
        event.end_ns =
            event.begin_ns + device->ops->event_interval_ns(device, first->begun, first->gathered);
    }
    loader->options.trace(loader->options.trace_context, &event);
}

static int retire(stl_loader *loader, uint64_t launched, stl_error *err)
{
    struct stl_device *device = loader->device;
    struct stl_reader *reader = &loader->reader;
    int moved = 0;
    for (; reader->retired < launched; moved = 1) {
        const struct stl_part *first = stl_part_at(loader, reader->retired);
        int rc = device->ops->event_query(device, first->gathered, err);
        if (rc < 0)
            return rc;
        if (rc == 0)
            break;
        for (uint64_t i = 0; i < first->launched_parts; i++) {
            const struct stl_part *part = stl_part_at(loader, reader->retired++);
            stl_ring_give_back(&reader->ring, part->ring_mark);
            if (loader->options.trace)
                trace_gather(loader, part, first);
        }
    }
    reader->progress.retired = reader->retired < reader->planned
                                   ? stl_part_at(loader, reader->retired)->place
                                   : reader->progress.planned;
    return moved;
}

static void hand_over(stl_loader *loader)
{
    struct stl_reader *reader = &loader->reader;
    const uint64_t before = reader->staged;
    while (reader->staged < reader->planned &&
           stl_job_done(&stl_part_at(loader, reader->staged)->job))
        reader->staged++;
    if (reader->staged == before)
        return;
    pthread_mutex_lock(&loader->lock);
    const bool was_starved = loader->launched == loader->staged;
    loader->staged = reader->staged;
    pthread_mutex_unlock(&loader->lock);
    if (was_starved)
        pthread_cond_signal(&loader->for_gatherer);
}

/* Beside a store's large reads, a batch's small ones crawl. So the stores pause for the first
 * batch, and fill during the first step, which is often long. */
static bool reading_first_batch(stl_loader *loader)
{
    const struct stl_reader *reader = &loader->reader;
    if (reader->staged == reader->planned)
        return false;
    const struct stl_part *part = stl_part_at(loader, reader->staged);
    return part->job.batch == 0 && part->batch_rows <= MOST_ROWS_READ_FIRST;
}

static int pump_stores(stl_loader *loader, stl_error *err)
{
    struct stl_reader *reader = &loader->reader;
    int moved = 0;
    /* A rank without a batch has no place for a store to work from. */
    if ((loader->options.batch_size && !loader->batches) || reading_first_batch(loader))
        return 0;
    for (size_t i = 0; i < loader->track_count; i++) {
        struct stl_store *store = reader->stores[i];
        int rc = store ? store->ops->pump(store, &reader->progress, err) : 0;
        if (rc < 0)
            return rc;
        moved |= rc;
    }
    return moved;
}

static int plan(stl_loader *loader, uint64_t handed, stl_error *err)
{
    struct stl_reader *reader = &loader->reader;
    const uint64_t first_ticket = reader->progress.planned.ticket;
    int parts = 0;
    while (parts < MOST_PARTS_A_TURN &&
           reader->progress.planned.ticket - first_ticket < MOST_ROWS_A_TURN) {
        reader->progress.hurry = reader->batches - handed <= loader->options.prefetch;
        int rc = stl_plan_part(loader, err);
        if (rc <= 0)
            return rc < 0 ? rc : parts > 0;
        parts++;
    }
    return 1;
}

/* Sleeps until something can have changed. Nothing is in flight. */
static int rest(stl_loader *loader, const struct snapshot *seen, stl_error *err)
{
    const struct stl_reader *reader = &loader->reader;
    /* Between batches the planner waits for the consumer, not for staging. */
    const bool wants_staging = reader->in_batch || loader->options.batch_size ||
                               reader->planned - reader->retired == STL_PARTS;
    if (reader->retired < seen->launched && wants_staging)
        return loader->device->ops->event_finish(
            loader->device, stl_part_at(loader, reader->retired)->gathered, err);
    pthread_mutex_lock(&loader->lock);
    while (loader->news == seen->news)
        pthread_cond_wait(&loader->for_reader, &loader->lock);
    pthread_mutex_unlock(&loader->lock);
    return 0;
}

static int take_turn(stl_loader *loader, const struct snapshot *seen, stl_error *err)
{
    struct stl_queue *queue = &loader->reader.queue;
    int retired, pumped, planned, finished;
    if ((retired = retire(loader, seen->launched, err)) < 0)
        return retired;
    if ((pumped = pump_stores(loader, err)) < 0)
        return pumped;
    if ((planned = plan(loader, seen->handed, err)) < 0)
        return planned;
    const bool moved = retired || pumped || planned;
    hand_over(loader);
    if ((finished = stl_queue_run(queue, !moved, err)) < 0)
        return finished;
    hand_over(loader);
    return moved || finished || queue->in_flight ? 0 : rest(loader, seen, err);
}

int stl_reader_work(stl_loader *loader, stl_error *err)
{
    struct stl_reader *reader = &loader->reader;
    for (size_t i = 0; i < loader->track_count; i++)
        if (reader->stores[i])
            reader->stores[i]->ops->reset(reader->stores[i], reader->cursor);

    struct snapshot seen;
    int rc = loader->options.trace ? tie_clocks(loader, err) : 0;
    while (rc == 0 && look(loader, &seen))
        rc = take_turn(loader, &seen, err);
    if (rc < 0)
        stl_loader_fail(loader, err);
    /* By this thread, because a buffered read fails if the thread that submitted it has ended. */
    stl_queue_drain(&reader->queue);
    return rc;
}
