/* Warns of a loader that would send a server one request for each small row. */
#include "loader/loader.h"

/* A row counts as small if its request costs more than this many times its own bytes. */
#define SMALL_ROW_FACTOR 16

/* The bytes that one request typically brings. */
static uint64_t request_bytes(const struct stl_track *track)
{
    return stl_mul_capped(track->piece_bytes, track->run_stride ? track->items.whole : 1);
}

/* The first of a track's files in which its rows count as small, or NULL. */
static const struct stl_file *file_with_small_rows(const struct stl_track *track)
{
    for (size_t i = 0; i < track->array->shard_count; i++)
        if (request_bytes(track) < stl_file_request_cost(track->files[i]) / SMALL_ROW_FACTOR)
            return track->files[i];
    return NULL;
}

/* Whether neither a cache nor the order brings neighbouring rows in one read. Without a shuffle,
 * ranks take rows in turn, so only a single rank's rows are neighbours. */
static bool reads_row_by_row(const stl_loader *loader, const struct stl_share *share)
{
    const stl_loader_options *options = &loader->config.options;
    const bool is_in_order =
        loader->sampler->schedule && !options->shuffle && options->world_size == 1;
    return !is_in_order && !stl_share_supplies_rows(share);
}

int stl_loader_warn_of_small_requests(stl_loader *loader, stl_error *err)
{
    const struct stl_config *config = &loader->config;
    if (!loader->resources.io.remote_files || config->options.io != STL_IO_AUTO || !config->rows)
        return 0;
    for (size_t i = 0; i < config->track_count; i++) {
        const struct stl_file *file = file_with_small_rows(&config->tracks[i]);
        if (file && reads_row_by_row(loader, &loader->resources.budget.shares[i]))
            return stl_warn(
                &loader->warnings, err,
                "in this order each row of %s, which is only %s, takes a request of its "
                "own, so a few thousand rows will arrive in a second: use "
                "shuffle=\"block\", or raise `memory` until the data fits; give "
                "io=\"pread\" if this is meant",
                QUOTED(file->source->name), BYTES(request_bytes(&config->tracks[i])));
    }
    return 0;
}
