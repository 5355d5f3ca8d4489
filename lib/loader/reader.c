#include "loader/reader.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "chunks/decoder.h"
#include "loader/chunk_budget.h"

/* Small parts are planned several at a time, so that their reads start in one system call. */
#define MOST_PARTS_A_TURN 64
#define MOST_ROWS_A_TURN 2048

/* A first batch with more rows than this may come sooner from a cache than by reads of its own. */
#define MOST_ROWS_READ_FIRST 16384

/* The longest sleep while a cache waits for something that cannot wake the reader. */
#define POLL_NS 1000000

static void wake_reader(void *pipeline)
{
    stl_pipeline_wake_reader(pipeline);
}

static int create_decoder(struct stl_reader *reader, stl_error *err)
{
    const struct stl_budget *budget = &reader->resources->budget;
    const struct stl_chunk_decoder_setting setting = {.queue = &reader->queue,
                                                      .files = &reader->resources->files,
                                                      .needs = budget->decoder_needs,
                                                      .bytes = budget->decoder_bytes,
                                                      .io = reader->config->options.io,
                                                      .notify = wake_reader,
                                                      .context = reader->pipeline};
    const int rc = stl_chunk_decoder_create(&reader->queue.decoder, &setting, err);
    for (size_t i = 0; i < reader->config->track_count && rc == 0; i++) {
        const struct stl_track *track = &reader->config->tracks[i];
        if (stl_share_reads_in_order(&budget->shares[i]))
            stl_chunk_decoder_expect_order(reader->queue.decoder, track->files,
                                           track->array->shard_count);
    }
    return rc;
}

int stl_reader_init(struct stl_reader *reader, struct stl_pipeline *pipeline,
                    struct stl_sampler *sampler, stl_error *err)
{
    const struct stl_config *config = pipeline->config;
    const struct stl_resources *resources = pipeline->resources;
    *reader = (struct stl_reader){.config = config, .resources = resources, .pipeline = pipeline};
    stl_read_queue_init(&reader->queue, config->options.trace, config->options.trace_context);
    reader->queue.engine = resources->io.engine;
    reader->queue.depth = resources->io.depth;
    reader->ring.bytes = resources->budget.ring_bytes;
    reader->caches = calloc(config->track_count + 1, sizeof(struct stl_cache *));
    reader->planner = (struct stl_planner){
        .config = config, .sampler = sampler, .caches = reader->caches, .ring = &reader->ring};
    if (!reader->caches)
        return stl_fail_memory(err);

    struct stl_device *device = resources->device;
    int rc = stl_planner_init(&reader->planner, resources, err);
    if (rc == 0 && resources->budget.decoder_bytes)
        rc = create_decoder(reader, err);
    if (rc == 0)
        rc = device->ops->pin(device, (void **)&reader->ring.memory, reader->ring.bytes, err);
    for (size_t i = 0; i < config->track_count && rc == 0; i++)
        rc = stl_caches_create(&reader->caches[i], &resources->budget.shares[i], &reader->queue,
                               device, resources->streams[0], err);
    struct stl_engine *engine = resources->io.engine;
    if (rc == 0 && engine && resources->budget.reads_into_ring)
        reader->ring_is_registered =
            engine->ops->offer(engine, reader->ring.memory, reader->ring.bytes);
    return rc;
}

void stl_reader_clear(struct stl_reader *reader)
{
    if (!reader->pipeline)
        return;
    struct stl_device *device = reader->resources->device;
    for (size_t i = 0; reader->caches && i < reader->config->track_count; i++)
        stl_caches_destroy(reader->caches[i]);
    device->ops->unpin(device, reader->ring.memory, reader->ring.bytes);
    device->ops->event_destroy(device, reader->clock.event);
    stl_chunk_decoder_destroy(reader->queue.decoder);
    stl_planner_clear(&reader->planner);
    free(reader->caches);
    reader->pipeline = NULL;
}

/* Frees the ring memory of the parts whose kernels have finished, and tells the caches how far
 * that is. Returns 1 if there were any. */
static int retire_parts(struct stl_reader *reader, uint64_t launched, stl_error *err)
{
    struct stl_device *device = reader->resources->device;
    const uint64_t before = reader->retired;
    while (reader->retired < launched) {
        const struct stl_part *first = stl_part_at(reader->pipeline, reader->retired);
        int rc = device->ops->event_query(device, first->finished_event, err);
        if (rc < 0)
            return rc;
        if (rc == 0)
            break;
        for (uint64_t i = 0; i < first->parts_in_launch; i++) {
            const struct stl_part *part = stl_part_at(reader->pipeline, reader->retired++);
            stl_ring_give_back(&reader->ring, part->ring_mark);
            if (reader->config->options.trace)
                stl_trace_gather(&reader->clock, reader->pipeline, part, first);
        }
    }
    struct stl_progress *progress = &reader->planner.progress;
    progress->retired = reader->retired < reader->planned
                            ? stl_part_at(reader->pipeline, reader->retired)->place
                            : progress->planned;
    return reader->retired != before;
}

/* Hands the gather thread the parts whose reads are done, in order. */
static void stage_parts(struct stl_reader *reader)
{
    const uint64_t before = reader->staged;
    while (reader->staged < reader->planned &&
           stl_read_group_done(&stl_part_at(reader->pipeline, reader->staged)->reads))
        reader->staged++;
    if (reader->staged != before)
        stl_pipeline_stage(reader->pipeline, reader->staged);
}

static bool is_reading_first_batch(const struct stl_reader *reader)
{
    if (reader->staged == reader->planned)
        return false;
    const struct stl_part *part = stl_part_at(reader->pipeline, reader->staged);
    return part->reads.batch == 0 && part->batch_rows <= MOST_ROWS_READ_FIRST;
}

/* Lets every cache read ahead. Returns 1 if any did something. */
static int prefetch_into_caches(struct stl_reader *reader, stl_error *err)
{
    /* A rank that gets no batches has no position to read ahead from. */
    const struct stl_sampler *sampler = reader->planner.sampler;
    if (sampler->schedule && !sampler->batches_per_epoch)
        return 0;
    /* The caches pause while the first batch is read, because their large reads would delay its
     * small ones. They then fill during the first training step, which is often long. */
    if (is_reading_first_batch(reader))
        return 0;
    int any = 0;
    for (size_t i = 0; i < reader->config->track_count; i++)
        for (struct stl_cache *cache = reader->caches[i]; cache; cache = stl_cache_after(cache)) {
            int rc = cache->ops->prefetch(cache, &reader->planner.progress, err);
            if (rc < 0)
                return rc;
            any |= rc;
        }
    return any;
}

static bool has_room_for_part(const struct stl_reader *reader)
{
    return reader->planned - reader->retired < STL_PARTS &&
           reader->queue.waiting[STL_FOR_BATCH] < STL_QUEUE_DEPTH;
}

/* Plans some parts, and queues their reads. Returns 1 if there were any. */
static int plan_parts(struct stl_reader *reader, uint64_t batches_taken, stl_error *err)
{
    struct stl_planner *planner = &reader->planner;
    int parts = 0;
    for (uint64_t rows = 0;
         parts < MOST_PARTS_A_TURN && rows < MOST_ROWS_A_TURN && has_room_for_part(reader);
         parts++) {
        /* A cache answers this by letting a batch read its own rows. A request to a server or a
         * large chunk for each row would take longer than waiting for the cache. */
        planner->progress.consumer_is_running_low =
            !reader->resources->io.remote_files && !reader->resources->budget.has_costly_rows &&
            planner->batches_planned - batches_taken <= reader->config->options.prefetch;
        struct stl_part *part = stl_part_at(reader->pipeline, reader->planned);
        int rc = stl_plan_part(planner, part, err);
        if (rc < 0)
            return rc;
        if (rc == 0)
            break;
        stl_read_queue_add(&reader->queue, &part->reads, STL_FOR_BATCH);
        reader->planned++;
        rows += part->rows;
    }
    return parts > 0;
}

static bool any_cache_needs_polling(const struct stl_reader *reader)
{
    for (size_t i = 0; i < reader->config->track_count; i++)
        for (const struct stl_cache *cache = reader->caches[i]; cache;
             cache = stl_cache_after(cache))
            if (cache->needs_polling)
                return true;
    return false;
}

/* Sleeps, when no read is in flight and nothing can be done now. If the planner has a batch or no
 * free part, it needs what a running kernel still uses, so this waits for the oldest kernel.
 * Otherwise it waits for another thread. */
static int wait_for_work(struct stl_reader *reader, const struct stl_snapshot *snapshot,
                         stl_error *err)
{
    struct stl_device *device = reader->resources->device;
    const bool needs_room = reader->planner.has_batch || !has_room_for_part(reader);
    if (needs_room && reader->retired < snapshot->launched)
        return device->ops->event_finish(
            device, stl_part_at(reader->pipeline, reader->retired)->finished_event, err);
    const uint64_t deadline = any_cache_needs_polling(reader) ? stl_now_ns() + POLL_NS : UINT64_MAX;
    stl_pipeline_wait_for_change(reader->pipeline, snapshot, deadline);
    return 0;
}

/* Does each of the reader's jobs once. If none had anything to do, it sleeps. */
static int take_turn(struct stl_reader *reader, const struct stl_snapshot *snapshot, stl_error *err)
{
    struct stl_progress *progress = &reader->planner.progress;
    progress->consumer_epoch = snapshot->consumer_epoch;
    progress->consumer_wants_more_epochs = snapshot->consumer_wants_more_epochs;

    int retired, prefetched, planned, finished_reads;
    if ((retired = retire_parts(reader, snapshot->launched, err)) < 0)
        return retired;
    if ((prefetched = prefetch_into_caches(reader, err)) < 0)
        return prefetched;
    if ((planned = plan_parts(reader, snapshot->batches_taken, err)) < 0)
        return planned;
    const bool did_work = retired || prefetched || planned;
    stage_parts(reader);
    if ((finished_reads = stl_read_queue_run(&reader->queue, !did_work, err)) < 0)
        return finished_reads;
    stage_parts(reader);
    if (did_work || finished_reads || reader->queue.in_flight)
        return 0;
    return wait_for_work(reader, snapshot, err);
}

static enum stl_wait_cause state_of(const struct stl_reader *reader)
{
    const struct stl_chunk_decoder *decoder = reader->queue.decoder;
    if (reader->queue.in_flight || (decoder && decoder->reads) || any_cache_needs_polling(reader))
        return STL_WAIT_FOR_READS;
    return reader->planner.has_batch ? STL_WAIT_FOR_CPU : STL_WAIT_FOR_IDS;
}

/* Forgets the parts of the thread's last run, and goes to the sampler's place. */
static void reset(struct stl_reader *reader)
{
    reader->planned = reader->staged = reader->retired = 0;
    reader->ring.head = reader->ring.tail = 0;
    stl_planner_reset(&reader->planner);
    for (size_t i = 0; i < reader->config->track_count; i++)
        for (struct stl_cache *cache = reader->caches[i]; cache; cache = cache->next)
            cache->ops->reset(cache, reader->planner.sampler->reader_start);
}

int stl_reader_run(struct stl_reader *reader, stl_error *err)
{
    reset(reader);
    int rc = 0;
    if (reader->config->options.trace)
        rc = stl_trace_clock_set(&reader->clock, reader->resources, err);
    struct stl_snapshot snapshot;
    while (rc == 0 && stl_pipeline_take_snapshot(reader->pipeline, state_of(reader), &snapshot))
        rc = take_turn(reader, &snapshot, err);
    /* The consumer hears of a failure first, since the reads in flight may take long. */
    if (rc < 0)
        stl_pipeline_fail(reader->pipeline, err);
    /* This thread must wait for them, because a buffered read fails if its submitter has ended. */
    stl_read_queue_drain(&reader->queue);
    return rc;
}
