/* Checks what a loader is asked for, and works out what follows from that alone. */
#include <stdlib.h>

#include "base/error.h"
#include "base/sized.h"
#include "loader/loader.h"

/* These two are part of the block shuffle's order, so they never change. */
#define DEFAULT_BLOCK_BYTES STL_MIB
#define DEFAULT_WINDOW_BYTES (128 * STL_MIB)

#define DEFAULT_PREFETCH 2

static uint32_t ranks_on_host(const stl_loader_options *options)
{
    const char *text = getenv("LOCAL_WORLD_SIZE");
    const unsigned long count = text ? strtoul(text, NULL, 10) : 0;
    return count && count <= UINT32_MAX ? (uint32_t)count : options->world_size;
}

static int read_options(stl_loader_options *options, const stl_loader_options *given,
                        stl_error *err)
{
    int rc = STL_READ_SIZED(stl_loader_options, options, given, err);
    if (rc < 0)
        return rc;
    options->world_size = options->world_size ? options->world_size : 1;
    options->local_ranks = options->local_ranks ? options->local_ranks : ranks_on_host(options);
    options->prefetch = options->prefetch ? options->prefetch : DEFAULT_PREFETCH;
    options->block_bytes = options->block_bytes ? options->block_bytes : DEFAULT_BLOCK_BYTES;
    if (!options->shuffle_window)
        options->shuffle_window = DEFAULT_WINDOW_BYTES;

    if (options->shuffle > STL_SHUFFLE_BLOCK)
        return stl_fail_value(err, "%" PRIu32 " is no stl_shuffle", options->shuffle);
    if (!stl_io_name(options->io))
        return stl_fail_value(err, "%" PRIu32 " is no stl_io", options->io);
    if (options->rank >= options->world_size)
        return stl_fail_value(err, "rank %" PRIu32 " is not below the world size, %" PRIu32,
                              options->rank, options->world_size);
    if (stl_mul_capped(options->batch_size, options->world_size) > INT64_MAX / 2)
        return stl_fail_value(err, "the batch size %" PRIu64 " is too large", options->batch_size);
    if (!options->batch_size && (options->shuffle || options->drop_last || options->repeat))
        return stl_fail_value(err, "shuffle, drop_last and repeat need a batch size: without one, "
                                   "the caller submits the ids");
    return stl_device_check(options->device, options->device_number, err);
}

static int take_fields(stl_loader *loader, stl_array *const *fields, size_t count, stl_error *err)
{
    if (!fields || !count)
        return stl_fail_value(err, "a loader needs at least one field");
    loader->fields = calloc(count, sizeof(stl_array *));
    loader->layouts = calloc(count, sizeof *loader->layouts);
    loader->tracks = calloc(count, sizeof *loader->tracks);
    loader->shares = calloc(count, sizeof *loader->shares);
    if (!loader->fields || !loader->layouts || !loader->tracks || !loader->shares)
        return stl_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        int rc = stl_array_copy(&loader->fields[i], fields[i], err);
        if (rc < 0)
            return rc;
        loader->field_count++;
        if (fields[i]->shape[0] != fields[0]->shape[0])
            return stl_fail_value(err,
                                  "the fields differ in length: field %zu (from %s) has %" PRIu64
                                  " rows, but field 0 (from %s) has %" PRIu64,
                                  i, QUOTED(fields[i]->shards[0].source->name), fields[i]->shape[0],
                                  QUOTED(fields[0]->shards[0].source->name), fields[0]->shape[0]);
        if ((rc = stl_array_check_loadable(fields[i], err)) < 0)
            return rc;
        loader->row_bytes = stl_add_capped(loader->row_bytes, stl_array_row_bytes(fields[i]));
    }
    return stl_tracks_build(loader->fields, count, loader->tracks, &loader->track_count,
                            loader->layouts, err);
}

static int list_files(stl_loader *loader, stl_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < loader->track_count; i++)
        count += loader->tracks[i].array->shard_count;
    struct stl_source **sources = calloc(count + 1, sizeof(struct stl_source *));
    if (!sources)
        return stl_fail_memory(err);
    count = 0;
    for (size_t i = 0; i < loader->track_count; i++) {
        const struct stl_track *track = &loader->tracks[i];
        loader->row_units = stl_add_capped(loader->row_units, track->piece_count);
        for (size_t k = 0; k < track->array->shard_count; k++)
            sources[count++] = track->array->shards[k].source;
    }
    int rc = stl_files_init(&loader->files, sources, count, err);
    free(sources);
    return rc;
}

/* The stored bytes that a row adds to its widest field: what the block shuffle's sizes count in. */
static uint64_t widest_row(const stl_loader *loader)
{
    uint64_t widest = 1;
    for (size_t i = 0; i < loader->field_count; i++) {
        const stl_array *field = loader->fields[i];
        uint64_t bytes = stl_mul_capped(stl_array_elements_from(field, 1), field->stored_bytes);
        if (!field->row_map.group.depth)
            bytes = stl_min(bytes, field->row_map.stride);
        widest = stl_max(widest, bytes);
    }
    return widest;
}

static int make_schedule(stl_loader *loader, stl_error *err)
{
    const stl_loader_options *options = &loader->options;
    const uint64_t rows = loader->fields[0]->shape[0];
    const uint64_t row_bytes = widest_row(loader);
    loader->schedule = (struct stl_schedule){
        .recipe = {.shuffle = options->shuffle,
                   .rows = rows,
                   .seed = options->seed,
                   .block_rows = stl_clamp(options->block_bytes / row_bytes, 1, rows),
                   .window_rows = stl_clamp(options->shuffle_window / row_bytes, 1, INT64_MAX)},
        .batch_size = options->batch_size,
        .rank = options->rank,
        .world_size = options->world_size,
        .drop_last = options->drop_last,
        .pad = !options->no_pad,
    };
    loader->cursor = stl_schedule_epoch_start(&loader->schedule, 0);
    if (!options->batch_size)
        return 0;
    loader->batches = stl_div_up(stl_schedule_rows_left(&loader->schedule, 0), options->batch_size);
    if (loader->batches || !options->repeat)
        return 0;
    return stl_fail_value(err,
                          "repeat would never yield: %" PRIu64 " rows give rank %" PRIu32
                          " of %" PRIu32 " no batch of %" PRIu64 "%s",
                          rows, options->rank, options->world_size, options->batch_size,
                          options->drop_last ? " with drop_last" : "");
}

int stl_loader_describe(stl_loader *loader, stl_array *const *fields, size_t count,
                        const stl_loader_options *options, stl_error *err)
{
    int rc = read_options(&loader->options, options, err);
    if (rc == 0)
        rc = take_fields(loader, fields, count, err);
    if (rc == 0)
        rc = list_files(loader, err);
    return rc < 0 ? rc : make_schedule(loader, err);
}
