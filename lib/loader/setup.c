/* Takes and gives back everything that a running loader needs. */
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "loader/loader.h"

static int share_budget(stl_loader *loader, bool on_cpu, bool cached, stl_error *err)
{
    for (size_t i = 0; i < loader->track_count; i++)
        stl_track_bind(&loader->tracks[i], &loader->files);
    const struct stl_demand demand = {
        .options = &loader->options,
        .schedule = &loader->schedule,
        .tracks = loader->tracks,
        .track_count = loader->track_count,
        .files = &loader->files,
        .batch_row_bytes =
            stl_add_capped(loader->row_bytes, loader->options.with_index ? sizeof(int64_t) : 0),
        .available = loader->options.memory ? 0 : stl_available_memory(""),
        .on_cpu = on_cpu,
        .cached = cached,
    };
    return stl_budget_share(&loader->budget, loader->shares, &demand, err);
}

int stl_loader_check_budget(stl_loader *loader, stl_error *err)
{
    const stl_device_kind kind = loader->options.device;
    if (kind == STL_DEVICE_AUTO && share_budget(loader, false, false, NULL) == 0)
        return 0;
    return share_budget(loader, kind != STL_DEVICE_CUDA, false, err);
}

static int compile_programs(stl_loader *loader, stl_error *err)
{
    loader->programs = calloc(loader->field_count + 1, sizeof *loader->programs);
    if (!loader->programs)
        return stl_fail_memory(err);
    int rc = 0;
    for (size_t i = 0; i < loader->field_count && rc == 0; i++) {
        const stl_array *field = loader->fields[i];
        const struct stl_field_layout *layout = &loader->layouts[i];
        if (layout->track == SIZE_MAX)
            continue;
        const struct stl_program_source source = {.dtype = field->stored_dtype,
                                                  .within = layout->within,
                                                  .shift = layout->origin -
                                                           loader->tracks[layout->track].low,
                                                  .conversions = field->conversions,
                                                  .conversion_count = field->conversion_count};
        rc = stl_program_compile(&loader->programs[i], &source, loader->device, loader->streams[0],
                                 err);
    }
    const struct stl_program_source ids = {.dtype = STL_INT64};
    if (rc == 0 && loader->options.with_index)
        rc = stl_program_compile(&loader->programs[loader->field_count], &ids, loader->device,
                                 loader->streams[0], err);
    return rc;
}

static int make_pool(stl_loader *loader, stl_error *err)
{
    const stl_loader_options *options = &loader->options;
    int rc = stl_pool_create(&loader->pool, loader->device, loader->field_count,
                             options->with_index, err);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < loader->field_count; i++)
        loader->pool->row_bytes[i] = stl_array_row_bytes(loader->fields[i]);
    loader->pool->least_rows = stl_min(options->batch_size, loader->schedule.recipe.rows);
    /* On the CPU, batches count against the budget. On a GPU freeing stalls, so only what a caller
     * hoarded and then dropped is freed. */
    const size_t depth = loader->budget.depth;
    loader->pool->most_idle = loader->device->kind == STL_DEVICE_CPU ? 1 : 2 * depth + 8;
    loader->pool->most_batches = depth + STL_HELD_BATCHES;
    return 0;
}

static int make_staging(stl_loader *loader, stl_error *err)
{
    static int (*const makers[])(struct stl_store **, const struct stl_store_setting *,
                                 stl_error *) = {[STL_RESIDENT] = stl_resident_create,
                                                 [STL_WINDOWS] = stl_windows_create,
                                                 [STL_SWEEP] = stl_sweep_create};
    struct stl_reader *reader = &loader->reader;
    struct stl_device *device = loader->device;
    reader->stores = calloc(loader->track_count + 1, sizeof(struct stl_store *));
    reader->ids = calloc(loader->budget.part_units, sizeof *reader->ids);
    reader->extents = calloc(loader->budget.part_units, sizeof *reader->extents);
    if (!reader->stores || !reader->ids || !reader->extents)
        return stl_fail_memory(err);

    reader->ring.bytes = loader->budget.ring_bytes;
    int rc = device->ops->pin(device, (void **)&reader->ring.memory, reader->ring.bytes, err);
    bool streams = false;
    for (size_t i = 0; i < loader->track_count && rc == 0; i++) {
        const struct stl_share *share = &loader->shares[i];
        const struct stl_store_setting setting = {&loader->tracks[i], &loader->schedule,
                                                  &reader->queue, device, share->bytes};
        if (makers[share->strategy])
            rc = makers[share->strategy](&reader->stores[i], &setting, err);
        streams = streams || share->strategy == STL_STREAM;
    }
    struct stl_engine *engine = reader->queue.engine;
    if (rc == 0 && engine && streams)
        loader->choices.registered_buffers =
            engine->ops->offer(engine, reader->ring.memory, reader->ring.bytes);
    return rc;
}

static int set_up_device(stl_loader *loader, stl_error *err)
{
    struct stl_device *device = loader->device;
    struct stl_scope scope;
    int rc = device->ops->enter(device, &scope, err);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < STL_STREAMS && rc == 0; i++)
        rc = device->ops->stream_create(device, &loader->streams[i], err);
    if (rc == 0)
        rc = compile_programs(loader, err);
    if (rc == 0)
        rc = make_staging(loader, err);
    device->ops->leave(device, &scope);
    return rc < 0 ? rc : make_pool(loader, err);
}

int stl_loader_set_up(stl_loader *loader, stl_error *err)
{
    const stl_loader_options *options = &loader->options;
    struct stl_io_choice choice = {0};
    stl_queue_init(&loader->reader.queue, &loader->files, options->trace, options->trace_context);
    int rc = stl_device_open(&loader->device, options->device, options->device_number, err);
    if (rc == 0)
        rc = stl_loader_choose_io(loader, &choice, err);
    if (rc == 0)
        rc = share_budget(loader, loader->device->kind == STL_DEVICE_CPU, choice.cached, err);
    for (size_t i = 0; i < loader->files.count && rc == 0; i++)
        rc = stl_source_load(loader->files.all[i].source, err);
    if (rc == 0)
        rc = set_up_device(loader, err);
    if (rc < 0) {
        stl_loader_tear_down(loader);
        return rc;
    }
    stl_loader_explain_io(loader, &choice);
    return 0;
}

static void free_on_device(stl_loader *loader)
{
    struct stl_device *device = loader->device;
    struct stl_reader *reader = &loader->reader;
    for (size_t i = 0; reader->stores && i < loader->track_count; i++)
        if (reader->stores[i])
            reader->stores[i]->ops->destroy(reader->stores[i]);
    device->ops->unpin(device, reader->ring.memory, reader->ring.bytes);
    device->ops->event_destroy(device, reader->trace_origin);
    for (size_t i = 0; i < STL_PARTS; i++) {
        device->ops->event_destroy(device, loader->parts[i].gathered);
        device->ops->event_destroy(device, loader->parts[i].begun);
    }
    for (size_t i = 0; loader->programs && i <= loader->field_count; i++)
        device->ops->free(device, loader->programs[i].program);
    for (size_t i = 0; i < STL_STREAMS; i++)
        device->ops->stream_destroy(device, loader->streams[i]);
}

void stl_loader_tear_down(stl_loader *loader)
{
    struct stl_device *device = loader->device;
    struct stl_reader *reader = &loader->reader;
    if (!device)
        return;
    if (reader->queue.engine)
        reader->queue.engine->ops->destroy(reader->queue.engine);
    struct stl_scope scope;
    const bool entered = device->ops->enter(device, &scope, NULL) == 0;
    free_on_device(loader);
    if (entered)
        device->ops->leave(device, &scope);
    stl_pool_close(loader->pool);
    stl_device_release(device);
    free(reader->stores);
    free(reader->ids);
    free(reader->extents);
    free(loader->programs);

    /* A start that failed may be tried again. */
    memset(reader, 0, sizeof *reader);
    memset(loader->parts, 0, sizeof loader->parts);
    memset(loader->streams, 0, sizeof loader->streams);
    loader->programs = NULL;
    loader->pool = NULL;
    loader->device = NULL;
}
