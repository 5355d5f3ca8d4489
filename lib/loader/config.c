#include "loader/config.h"

#include <stdlib.h>

#include "array/image.h"
#include "base/error.h"
#include "base/local_ranks.h"
#include "base/sized.h"
#include "device/device.h"

/* These two are part of the block shuffle's order, so they never change. */
#define DEFAULT_BLOCK_BYTES STL_MIB
#define DEFAULT_WINDOW_BYTES (128 * STL_MIB)

#define DEFAULT_PREFETCH 2

static int read_options(stl_loader_options *options, const stl_loader_options *given,
                        stl_error *err)
{
    int rc = STL_READ_SIZED(stl_loader_options, options, given, err);
    options->draws = rc < 0 ? NULL : stl_draws_retain(options->draws);
    if (rc < 0)
        return rc;
    options->world_size = options->world_size ? options->world_size : 1;
    if (!options->local_ranks)
        options->local_ranks = stl_count_local_ranks(options->world_size);
    options->prefetch = options->prefetch ? options->prefetch : DEFAULT_PREFETCH;
    options->block_bytes = options->block_bytes ? options->block_bytes : DEFAULT_BLOCK_BYTES;

    if (options->shuffle > STL_SHUFFLE_BLOCK)
        return stl_fail_value(err, "%" PRIu32 " is no stl_shuffle", options->shuffle);
    if (options->share > STL_SHARE_NEVER)
        return stl_fail_value(err, "%" PRIu64 " is no stl_sharing", options->share);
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

static int check_length(stl_array *const *fields, size_t index, stl_error *err)
{
    const stl_array *field = fields[index], *first = fields[0];
    if (field->shape[0] == first->shape[0])
        return 0;
    return stl_fail_value(err,
                          "the fields differ in length: field %zu (from %s) has %" PRIu64
                          " rows, but field 0 (from %s) has %" PRIu64,
                          index, QUOTED(stl_array_name(field)), field->shape[0],
                          QUOTED(stl_array_name(first)), first->shape[0]);
}

static int copy_field(struct stl_config *config, size_t index, const stl_array *field,
                      stl_error *err)
{
    int rc = stl_array_check_given(field, err);
    if (rc < 0 || (rc = stl_image_check_size(field, "a loader", err)) < 0 ||
        (rc = stl_array_copy(&config->fields[index], stl_array_innermost(field), err)) < 0)
        return rc;
    config->field_count++;
    if (!field->image)
        return 0;
    rc = stl_array_copy(&config->images[index], field, err);
    config->image_count++;
    config->decodes |= stl_field_is_encoded(config, index);
    return rc;
}

static int copy_fields(struct stl_config *config, stl_array *const *fields, size_t count,
                       stl_error *err)
{
    if (!fields || !count)
        return stl_fail_value(err, "a loader needs at least one field");
    config->fields = calloc(count, sizeof(stl_array *));
    config->images = calloc(count, sizeof(stl_array *));
    if (!config->fields || !config->images)
        return stl_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        int rc = copy_field(config, i, fields[i], err);
        if (rc < 0 || (rc = check_length(fields, i, err)) < 0 ||
            (rc = stl_array_check_loadable(fields[i], err)) < 0)
            return rc;
        if (!fields[i]->sequences)
            config->fixed_row_bytes =
                stl_add_capped(config->fixed_row_bytes, stl_array_row_bytes(fields[i]));
    }
    config->row_bytes = config->fixed_row_bytes;
    config->rows = stl_array_rows(fields[0]);
    return 0;
}

static void find_largest_track(struct stl_config *config)
{
    uint64_t most = 0;
    for (size_t i = 0; i < config->output_count; i++) {
        const struct stl_output *output = &config->outputs[i];
        const uint64_t bytes = stl_track_id_bytes(&config->tracks[output->track]);
        if (bytes > most) {
            most = bytes;
            config->largest_track = output->track;
            config->largest_field = output->field;
        }
    }
}

/* The items that a typical row of a spanned field has in a batch. */
static int count_typical_items(const stl_array *array, uint64_t *count, stl_error *err)
{
    struct stl_row_items items = {0};
    const int rc = array->form.length || !array->shape[0]
                       ? 0
                       : stl_sample_row_items(array->sequences->reach, &items, err);
    *count =
        array->form.length ? array->form.width : stl_min(items.whole, array->sequences->longest);
    return rc;
}

static int list_spanned_fields(struct stl_config *config, stl_error *err)
{
    config->spanned = calloc(config->field_count, sizeof *config->spanned);
    int rc = config->spanned ? 0 : stl_fail_memory(err);
    for (size_t i = 0, output = 0; i < config->field_count && rc == 0; i++) {
        const stl_array *array = config->fields[i];
        if (!array->sequences)
            continue;
        size_t first = 0;
        while (config->fields[first]->sequences != array->sequences)
            first++;
        while (output < config->output_count && config->outputs[output].field < i)
            output++;
        const uint64_t item_bytes = stl_array_row_bytes(array->values);
        config->spanned[config->spanned_count++] =
            (struct stl_spanned_field){i, first, output, item_bytes};
        if (config->images[i])
            continue;
        uint64_t items;
        rc = count_typical_items(array, &items, err);
        config->row_bytes = stl_add_capped(config->row_bytes, stl_mul_capped(items, item_bytes));
    }
    return rc;
}

static int build_tracks(struct stl_config *config, stl_error *err)
{
    int rc = stl_tracks_build(config->fields, config->field_count, &config->tracks,
                              &config->track_count, &config->outputs, &config->output_count, err);
    for (size_t i = 0; i < config->track_count; i++)
        if (!config->tracks[i].sequences)
            config->row_units = stl_add_capped(config->row_units, config->tracks[i].piece_count);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < config->output_count; i++)
        config->tracks[config->outputs[i].track].is_encoded |=
            stl_field_is_encoded(config, config->outputs[i].field);
    find_largest_track(config);
    return list_spanned_fields(config, err);
}

int stl_config_init(struct stl_config *config, stl_array *const *fields, size_t count,
                    const stl_loader_options *options, stl_error *err)
{
    int rc = read_options(&config->options, options, err);
    config->has_default_window = !config->options.shuffle_window;
    if (config->has_default_window)
        config->options.shuffle_window = DEFAULT_WINDOW_BYTES;
    if (rc == 0)
        rc = copy_fields(config, fields, count, err);
    return rc < 0 ? rc : build_tracks(config, err);
}

void stl_config_clear(struct stl_config *config)
{
    stl_tracks_destroy(config->tracks, config->track_count);
    for (size_t i = 0; i < config->field_count; i++) {
        stl_array_destroy(config->fields[i]);
        stl_array_destroy(config->images[i]);
    }
    stl_draws_destroy((stl_draws *)config->options.draws);
    stl_cuts_destroy(config->cuts);
    free(config->spanned);
    free(config->outputs);
    free(config->images);
    free(config->fields);
}
