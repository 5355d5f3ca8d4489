#include "loader/gatherer.h"

#include "base/system.h"
#include "gather/row_sort.h"
#include "gather/span_launcher.h"

/* Where the kernels write the batch's first row of a field. */
static uint64_t field_address(const struct stl_gatherer *gatherer, const stl_batch *batch,
                              size_t field)
{
    return gatherer->config->images[field] ? stl_image_field_input(&gatherer->images, field)
                                           : (uintptr_t)stl_batch_data(batch, field);
}

/* Launches a job with its rows in the order of their addresses, a stretch of them at a time. Each
 * sort reuses the stream's memory, so its gather gets a launch of its own. */
static int launch_sorted(const struct stl_resources *resources, const struct stl_output *output,
                         const struct stl_compiled *program, struct stl_gather_job job,
                         void *stream, stl_error *err)
{
    const uint64_t most_rows = resources->budget.sort_rows;
    const uint8_t *memory = resources->sort_memory;
    for (size_t i = 0; resources->streams[i] != stream; i++)
        memory += stl_sort_stream_bytes(most_rows);
    struct stl_look_ahead_job sort = {0};
    stl_row_sort_prepare(&sort, (uintptr_t)memory, most_rows,
                         resources->budget.shares[output->track].sorted_bytes);
    const uint64_t stretch = stl_div_up(job.pieces, stl_div_up(job.pieces, most_rows));
    struct stl_launcher launcher = {.device = resources->device, .stream = stream, .batches = 1};
    int rc = 0;
    for (uint64_t first = 0; first < job.pieces && rc == 0; first += stretch) {
        sort.listed_rows = job.addresses + first * sizeof(uint64_t);
        sort.count = stl_min(stretch, job.pieces - first);
        const struct stl_gather_job sorted = {.addresses = sort.addresses,
                                              .places = sort.places,
                                              .out = job.out + first * output->row_bytes,
                                              .pieces = sort.count};
        if ((rc = stl_find_addresses(launcher.device, &sort, stream, err)) == 0 &&
            (rc = stl_launcher_add(&launcher, program, sorted, err)) == 0)
            rc = stl_launcher_flush(&launcher, err);
    }
    return rc;
}

/* Adds the job that writes the part's rows of one output. */
static int add_output_job(const struct stl_gatherer *gatherer, size_t index,
                          const struct stl_part *part, const stl_batch *batch,
                          struct stl_launcher *launcher, stl_error *err)
{
    struct stl_device *device = launcher->device;
    const struct stl_output *output = &gatherer->config->outputs[index];
    const struct stl_row_source *source = &part->sources[output->track];
    const struct stl_gather_job job = {
        .addresses = source->addresses,
        .packed = source->packed,
        .stride = source->stride,
        .out = field_address(gatherer, batch, output->field) + part->first_row * output->row_bytes,
        .pieces = part->rows * gatherer->config->tracks[output->track].piece_count,
    };
    const struct stl_resources *resources = gatherer->resources;
    const struct stl_compiled program =
        stl_program_widen(resources->programs[index], device, job.pieces, source->units_on_gpu);
    int rc =
        source->event ? device->ops->stream_wait(device, launcher->stream, source->event, err) : 0;
    if (rc < 0)
        return rc;
    if (resources->sort_memory && resources->budget.shares[output->track].sorted_bytes &&
        job.addresses && job.pieces - source->units_on_gpu >= STL_LEAST_SORTED_ROWS)
        return launch_sorted(resources, output, &program, job, launcher->stream, err);
    return stl_launcher_add(launcher, &program, job, err);
}

/* Adds all jobs of a part: one for each output, one for the ids, and those that fill caches. */
static int add_jobs(const struct stl_gatherer *gatherer, const struct stl_part *part,
                    const stl_batch *batch, struct stl_launcher *launcher, stl_error *err)
{
    const struct stl_config *config = gatherer->config;
    int rc = 0;
    for (size_t i = 0; i < config->output_count && part->rows && rc == 0; i++)
        if (!config->fields[config->outputs[i].field]->sequences)
            rc = add_output_job(gatherer, i, part, batch, launcher, err);
    if (rc == 0 && config->options.with_index) {
        const struct stl_gather_job job = {.packed = (uintptr_t)part->ids,
                                           .stride = sizeof *part->ids,
                                           .out =
                                               (uintptr_t)(stl_batch_ids(batch) + part->first_row),
                                           .pieces = part->rows};
        rc = stl_launcher_add(launcher, &gatherer->resources->programs[stl_id_program(config)], job,
                              err);
    }
    for (const struct stl_cache_fill *fill = part->fills; fill && rc == 0; fill = fill->next)
        rc = stl_launcher_add(launcher, fill->program, fill->job, err);
    return rc;
}

/* Adds the jobs that write the part's ragged, padded and packed fields. */
static int add_span_jobs(const struct stl_gatherer *gatherer, const struct stl_part *part,
                         const stl_batch *batch, struct stl_span_launcher *launcher, stl_error *err)
{
    int rc = 0;
    for (size_t i = 0; i < part->span_job_count && rc == 0; i++) {
        const struct stl_planned_span_job *planned = &part->span_jobs[i];
        if (stl_field_is_encoded(gatherer->config, planned->field))
            continue;
        struct stl_span_job job = planned->job;
        const bool copies_offsets =
            planned->program >= gatherer->config->output_count && !job.makes;
        job.program = (uintptr_t)gatherer->resources->programs[planned->program].program;
        job.out = copies_offsets ? (uintptr_t)stl_batch_offsets(batch, planned->field)
                                 : field_address(gatherer, batch, planned->field);
        rc = stl_span_launcher_add(launcher, job, planned->moves_on_gpu, err);
    }
    return rc;
}

/* The bytes of a batch's rows, without offsets and alignment. */
static uint64_t count_bytes(const struct stl_config *config, const stl_batch *batch)
{
    uint64_t bytes = batch->rows * config->fixed_row_bytes;
    for (size_t i = 0; i < config->spanned_count; i++)
        bytes += stl_batch_items(batch, config->spanned[i].field) * config->spanned[i].item_bytes;
    return bytes;
}

/* Records an event, and creates it first if this is its first use. */
static int record_event(struct stl_device *device, void **event, bool timed, void *stream,
                        stl_error *err)
{
    int rc = *event ? 0 : device->ops->event_create(device, event, timed, err);
    return rc < 0 ? rc : device->ops->event_record(device, *event, stream, err);
}

/* Takes a batch from the pool for each part, unless the part continues the one in `filling`. */
static int take_batches(struct stl_gatherer *gatherer, struct stl_launch_parts parts, void *stream,
                        stl_error *err)
{
    while (gatherer->filling.count < parts.count) {
        const struct stl_part *part =
            stl_part_at(gatherer->pipeline, parts.first + gatherer->filling.count);
        stl_batch *batch;
        const struct stl_batch_size size = {part->batch_rows, part->spanned_bytes, part->sizes};
        int rc = stl_batch_pool_take(gatherer->resources->pool, &batch, size, stream, err);
        if (rc < 0)
            return rc;
        batch->bytes = count_bytes(gatherer->config, batch);
        batch->gpu_hits = batch->host_hits = batch->bad_images = 0;
        stl_batch_list_push(&gatherer->filling, batch);
    }
    return 0;
}

static int launch_kernels(struct stl_gatherer *gatherer, struct stl_launch_parts parts,
                          void *stream, stl_error *err)
{
    struct stl_launcher launcher = {
        .device = gatherer->resources->device, .stream = stream, .batches = (uint32_t)parts.count};
    struct stl_span_launcher spans = {
        .device = launcher.device, .stream = stream, .batches = launcher.batches};
    uint64_t number = parts.first;
    int rc = 0;
    for (stl_batch *batch = gatherer->filling.first; batch && rc == 0; batch = batch->next) {
        const struct stl_part *part = stl_part_at(gatherer->pipeline, number++);
        batch->gpu_hits += part->rows_from[STL_FROM_GPU];
        batch->host_hits += part->rows_from[STL_FROM_HOST];
        rc = add_jobs(gatherer, part, batch, &launcher, err);
        if (rc == 0)
            rc = add_span_jobs(gatherer, part, batch, &spans, err);
    }
    if (rc == 0)
        rc = stl_span_launcher_flush(&spans, err);
    return rc < 0 ? rc : stl_launcher_flush(&launcher, err);
}

/* The launch of a loader with images has one part. */
static int launch_with_images(struct stl_gatherer *gatherer, struct stl_launch_parts parts,
                              void *stream, stl_error *err)
{
    const struct stl_part *part = stl_part_at(gatherer->pipeline, parts.first);
    stl_error first_bad;
    first_bad.code = 0;
    int rc = stl_image_fields_begin_part(&gatherer->images, part, err);
    if (rc == 0)
        rc = launch_kernels(gatherer, parts, stream, err);
    if (rc == 0)
        rc = stl_image_fields_make(&gatherer->images, part, gatherer->filling.first, &first_bad,
                                   err);
    if (first_bad.code)
        stl_pipeline_note_bad_image(gatherer->pipeline, &first_bad);
    return rc;
}

/* Records each batch's `filled` event, which the consumer's stream will wait for. */
static int mark_filled(struct stl_gatherer *gatherer, void *stream, stl_error *err)
{
    struct stl_device *device = gatherer->resources->device;
    int rc = 0;
    for (stl_batch *batch = gatherer->filling.first; batch && rc == 0; batch = batch->next) {
        batch->filled_with_next = batch->next != NULL;
        rc = device->ops->event_record(device, batch->filled, stream, err);
    }
    return rc;
}

/* Queues the parts' kernels, and then the event that tells the reader when it may retire them. */
static int launch(struct stl_gatherer *gatherer, struct stl_launch_parts parts, void *stream,
                  stl_error *err)
{
    struct stl_device *device = gatherer->resources->device;
    struct stl_part *first = stl_part_at(gatherer->pipeline, parts.first);
    const bool traced = gatherer->config->options.trace != NULL;
    first->parts_in_launch = parts.count;

    int rc = take_batches(gatherer, parts, stream, err);
    if (rc == 0 && traced) {
        first->launch_ns[0] = stl_now_ns();
        rc = record_event(device, &first->begun_event, true, stream, err);
    }
    if (rc == 0)
        rc = gatherer->config->image_count ? launch_with_images(gatherer, parts, stream, err)
                                           : launch_kernels(gatherer, parts, stream, err);
    if (traced)
        first->launch_ns[1] = stl_now_ns();
    if (rc == 0 && stl_part_ends_batch(first))
        rc = mark_filled(gatherer, stream, err);
    return rc < 0 ? rc : record_event(device, &first->finished_event, traced, stream, err);
}

/* All parts of one batch go on one stream, so that the event after the last covers them all. Images
 * share their working memory from batch to batch, so with them all batches do. */
int stl_gatherer_run(struct stl_gatherer *gatherer, stl_error *err)
{
    size_t turn = 0;
    struct stl_launch_parts parts;
    while (stl_pipeline_wait_for_parts(gatherer->pipeline, gatherer->filling.count > 0, &parts)) {
        int rc = launch(gatherer, parts, gatherer->resources->streams[turn % STL_STREAMS], err);
        /* The threads are being ended, which is no failure that a consumer may hear of. */
        if (rc == -ECANCELED)
            return 0;
        /* A bad image spoils only its own batch, so the consumer still gets those before it. */
        if (rc < 0 && err->kind == STL_ERROR_VALUE) {
            stl_pipeline_fail_after_ready(gatherer->pipeline, err);
            return 0;
        }
        if (rc < 0)
            return rc;
        stl_pipeline_finish_launch(gatherer->pipeline, parts, &gatherer->filling);
        turn += !gatherer->filling.count && !gatherer->config->image_count;
    }
    return 0;
}

void stl_gatherer_drop_batches(struct stl_gatherer *gatherer)
{
    while (gatherer->filling.count)
        stl_batch_pool_give(stl_batch_list_pop(&gatherer->filling), true);
    stl_image_fields_reset(&gatherer->images);
}

void stl_gatherer_destroy_events(struct stl_gatherer *gatherer)
{
    struct stl_device *device = gatherer->resources->device;
    for (size_t i = 0; i < STL_PARTS; i++) {
        struct stl_part *part = stl_part_at(gatherer->pipeline, i);
        device->ops->event_destroy(device, part->finished_event);
        device->ops->event_destroy(device, part->begun_event);
        part->finished_event = part->begun_event = NULL;
    }
}
