/* Turns a loader's options into its sampler, and warns of orders that will disappoint. */
#include <stdlib.h>

#include "loader/chunk_order.h"

/* Rows that overlap more than this many times are shuffled badly by blocks. */
#define MOST_OVERLAP 4

#define LEAST_GROUPS_IN_WINDOW 16

/* For a spanned field, this is the size of one item. */
static uint64_t part_row_bytes(const struct stl_output *output)
{
    return stl_mul_capped(stl_array_elements_from(output->array, 1), output->array->stored_bytes);
}

static uint64_t stored_row_bytes(const struct stl_config *config, const struct stl_output *output)
{
    return stl_mul_capped(part_row_bytes(output), config->tracks[output->track].items.whole);
}

/* How much of the file one more row adds. That is less than a row if rows overlap. A field that
 * takes every n-th stored row, as windows with boundaries do, moves on by n strides. */
static uint64_t added_row_bytes(const struct stl_config *config, const struct stl_output *output)
{
    const struct stl_row_map *row_map = &output->array->row_map;
    const struct stl_id_map *id_map = config->fields[output->field]->map;
    const struct stl_track *track = &config->tracks[output->track];
    const uint64_t bytes = part_row_bytes(output);
    if (track->sequences)
        return stl_mul_capped(bytes, track->items.added);
    if (row_map->group.depth)
        return bytes;
    return stl_min(bytes, stl_mul_capped(row_map->stride, id_map ? id_map->step : 1));
}

/* The row size that turns `block_bytes` and `shuffle_window` into rows. It is part of the block
 * shuffle's order, so its results never change. */
static uint64_t widest_row(const struct stl_config *config)
{
    uint64_t widest = 1;
    for (size_t i = 0; i < config->output_count; i++)
        widest = stl_max(widest, added_row_bytes(config, &config->outputs[i]));
    return widest;
}

/* Packed rows come in groups that take their items from one stretch of the file. A block is whole
 * groups, if the window still holds many blocks then. This too is part of the order. */
static uint64_t round_to_groups(const struct stl_config *config, uint64_t block_rows,
                                uint64_t window_rows)
{
    uint64_t group_rows = 1;
    for (size_t i = 0; i < config->spanned_count; i++)
        group_rows =
            stl_max(group_rows, config->fields[config->spanned[i].field]->sequences->group_rows);
    return group_rows <= window_rows / LEAST_GROUPS_IN_WINDOW ? stl_align_up(block_rows, group_rows)
                                                              : block_rows;
}

static int check_draws(const struct stl_config *config, stl_error *err)
{
    const stl_loader_options *options = &config->options;
    const stl_draws *draws = options->draws;
    if (!draws)
        return 0;
    const bool is_mixture = stl_draws_are_mixture(draws);
    if (!options->batch_size)
        return stl_fail_value(err,
                              "%s cannot be used with ids from a sampler: give a batch size alone",
                              is_mixture ? "a mixture" : "weights");
    if (draws->rows != config->rows)
        return stl_fail_value(err, "there are %" PRIu64 " %s, but the fields have %" PRIu64 " rows",
                              draws->rows, is_mixture ? "rows in the mixture's sources" : "weights",
                              config->rows);
    if (!is_mixture && options->shuffle == STL_SHUFFLE_BLOCK)
        return stl_fail_value(err, "weights draw single rows, so they cannot be used with "
                                   "shuffle=\"block\": leave shuffle out, or mix subsets that each "
                                   "have one weight");
    return 0;
}

static struct stl_schedule make_schedule(const struct stl_config *config)
{
    const stl_loader_options *options = &config->options;
    const uint64_t row_bytes = widest_row(config);
    const uint64_t window_rows = stl_clamp(options->shuffle_window / row_bytes, 1, INT64_MAX);
    const uint64_t block_rows = round_to_groups(
        config, stl_clamp(options->block_bytes / row_bytes, 1, config->rows), window_rows);
    const stl_draws *draws = options->draws;
    /* Weighted draws are in random order whether or not a shuffle was asked for. */
    const bool by_weights = draws && !stl_draws_are_mixture(draws);
    return (struct stl_schedule){
        .recipe = {.shuffle = by_weights ? STL_SHUFFLE_FULL : options->shuffle,
                   .rows = draws ? draws->epoch_rows : config->rows,
                   .draws = draws,
                   .seed = options->seed,
                   .block_rows = stl_clamp(block_rows, 1, config->rows),
                   .window_rows = window_rows},
        .batch_size = options->batch_size,
        .rank = options->rank,
        .world_size = options->world_size,
        .drop_last = options->drop_last,
        .pad = !options->no_pad,
    };
}

static int check_has_batches(const struct stl_schedule *schedule, bool repeat,
                             struct stl_warnings *warnings, stl_error *err)
{
    const uint64_t rows = schedule->recipe.rows;
    if (stl_schedule_rows_left(schedule, 0))
        return 0;
    if (repeat)
        return stl_fail_value(err,
                              "repeat would never yield: %" PRIu64 " rows give rank %" PRIu64
                              " of %" PRIu64 " no batch of %" PRIu64 "%s",
                              rows, schedule->rank, schedule->world_size, schedule->batch_size,
                              schedule->drop_last ? " with drop_last" : "");
    /* A dataset may have no rows, and without padding some ranks may get none of a few. */
    if (!rows || !schedule->drop_last)
        return 0;
    return stl_warn(warnings, err,
                    "every epoch is empty: drop_last drops all %" PRIu64 " rows, since a batch "
                    "needs %" PRIu64 " (batch_size %" PRIu64 " on %" PRIu64 " rank%s); lower "
                    "batch_size, or give drop_last=False",
                    rows, schedule->batch_size * schedule->world_size, schedule->batch_size,
                    schedule->world_size, schedule->world_size == 1 ? "" : "s");
}

static int warn_of_narrow_window(const struct stl_recipe *recipe, struct stl_warnings *warnings,
                                 stl_error *err)
{
    if (recipe->window_rows >= recipe->block_rows)
        return 0;
    return stl_warn(warnings, err,
                    "shuffle_window holds %" PRIu64 " rows and a block %" PRIu64 ", so a batch has "
                    "only neighbouring rows: both sizes are in bytes, and the window should hold "
                    "many blocks",
                    recipe->window_rows, recipe->block_rows);
}

/* Whether two rows of a shard share an element: some steps along one axis of a row go as far as
 * some steps from row to row. Column-major rows lie between each other, but share none. */
static bool rows_share_elements(const stl_array *array)
{
    const uint64_t row_stride = array->row_map.stride;
    uint64_t most_rows = 0;
    for (size_t i = 0; i < array->shard_count; i++)
        most_rows = stl_max(most_rows, array->shards[i].rows);
    for (uint32_t i = 0; i < array->elements.depth; i++) {
        const struct stl_dim axis = array->elements.dims[i];
        const uint64_t stride = (uint64_t)llabs(axis.stride), unit = stl_gcd(stride, row_stride);
        if (stride && row_stride / unit < axis.count && stride / unit < most_rows)
            return true;
    }
    return false;
}

/* The block shuffle delivers every row of one shuffle window before it goes on. If rows overlap,
 * training therefore sees that small part of the file many times over. */
static int warn_of_overlap(const struct stl_config *config, const struct stl_output *output,
                           const struct stl_recipe *recipe, struct stl_warnings *warnings,
                           stl_error *err)
{
    const uint64_t added = added_row_bytes(config, output);
    const uint64_t uses = added ? stored_row_bytes(config, output) / added : 0;
    const stl_array *field = config->fields[output->field];
    if (uses <= MOST_OVERLAP || recipe->rows <= recipe->window_rows ||
        !(field->sequences ? field->form.is_full : rows_share_elements(output->array)))
        return 0;
    return stl_warn(warnings, err,
                    "these rows overlap, and shuffle=\"block\" gives all %" PRIu64 " rows of one "
                    "shuffle_window before any other, so training sees that part of the data "
                    "%" PRIu64 " times before it moves on: use shuffle=True, or a stride nearer to "
                    "the length",
                    recipe->window_rows, uses);
}

static int settle_block_shuffle(struct stl_config *config, struct stl_recipe *recipe,
                                struct stl_warnings *warnings, stl_error *err)
{
    int rc = warn_of_narrow_window(recipe, warnings, err);
    if (rc == 0)
        rc = stl_fit_blocks_to_chunks(config, recipe, widest_row(config), warnings, err);
    for (size_t i = 0; i < config->output_count && rc == 0; i++)
        rc = warn_of_overlap(config, &config->outputs[i], recipe, warnings, err);
    return rc;
}

int stl_config_make_sampler(struct stl_config *config, struct stl_sampler **out,
                            struct stl_warnings *warnings, stl_error *err)
{
    const stl_loader_options *options = &config->options;
    int rc = check_draws(config, err);
    if (rc < 0)
        return rc;
    if (!options->batch_size)
        return stl_submitted_sampler_create(out, err);
    struct stl_schedule schedule = make_schedule(config);
    rc = check_has_batches(&schedule, options->repeat, warnings, err);
    if (rc == 0 && options->shuffle == STL_SHUFFLE_BLOCK)
        rc = settle_block_shuffle(config, &schedule.recipe, warnings, err);
    if (rc < 0)
        return rc;
    const struct stl_shard_digest shards = stl_config_digest_shards(config);
    return stl_epoch_sampler_create(out, &schedule, options->repeat, &shards, err);
}
