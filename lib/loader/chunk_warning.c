/* Warns of a loader whose order would decode its chunks very many times. */
#include "loader/chunk_budget.h"
#include "loader/loader.h"

/* An epoch may decode this many times the bytes that it delivers without a warning. */
#define MOST_WASTE 32

/* How many times its own bytes are decoded for a row, if the decoder keeps nothing. */
static uint64_t estimate_waste(const struct stl_share *share, struct stl_chunk_cost cost)
{
    const struct stl_cache_setting *setting = &share->setting;
    const struct stl_schedule *schedule = setting->schedule;
    const uint64_t id_bytes = stl_max(stl_track_id_bytes(setting->track), 1);
    const uint64_t alone = cost.row_bytes / id_bytes;
    const bool is_scattered =
        setting->density.ranges_per_id > 0.5 &&
        (!setting->track->selection || setting->track->selection->map->spacing > (double)alone);
    if (share->uses[STL_CACHE_SWEEP])
        return stl_min(alone, stl_sweep_cost(setting, share->bytes[STL_CACHE_SWEEP]) / id_bytes);
    if (share->uses[STL_CACHE_BLOCKS] && !is_scattered)
        return alone / schedule->recipe.block_rows;
    if (share->uses[STL_CACHE_READ_AHEAD]) {
        const uint64_t rows = stl_read_ahead_rows(setting, share->bytes[STL_CACHE_READ_AHEAD]);
        return stl_min(alone, setting->track->array->shape[0] / stl_max(rows, 1));
    }
    return schedule && !schedule->recipe.shuffle && !is_scattered ? 1 : alone;
}

static const char *choose_advice(const struct stl_share *share)
{
    const struct stl_schedule *schedule = share->setting.schedule;
    if (share->setting.density.ranges_per_id > 0.5)
        return "take the rows in the order of their file, and shuffle with shuffle=\"block\"";
    if (schedule && schedule->recipe.shuffle == STL_SHUFFLE_BLOCK)
        return "raise `block_bytes`";
    return "use shuffle=\"block\", which decodes each chunk once an epoch";
}

static int warn_of_track(stl_loader *loader, const struct stl_share *share, stl_error *err)
{
    const struct stl_budget *budget = &loader->resources.budget;
    const struct stl_chunk_cost cost = stl_track_chunk_cost(share->setting.track);
    if (!cost.chunks || share->uses[STL_CACHE_RESIDENT])
        return 0;
    const uint64_t pool_bytes =
        stl_chunk_decoder_divide(&budget->decoder_needs, budget->decoder_bytes).pool_bytes;
    if (cost.band_bytes > pool_bytes &&
        !(share->uses[STL_CACHE_BLOCKS] && cost.row_bytes <= share->bytes[STL_CACHE_BLOCKS] / 2))
        return stl_warn(&loader->warnings, err,
                        "one row of %s lies in chunks of %s in all, and the memory budget leaves "
                        "%s for chunks, so they will be decoded again and again: raise `memory`, "
                        "or write the data in chunks of fewer rows",
                        cost.chunks->label, BYTES(cost.row_bytes), BYTES(pool_bytes));
    const uint64_t all_bytes = stl_resident_bytes(&share->setting);
    const double kept =
        (double)(pool_bytes + share->bytes[STL_CACHE_HOST_ROWS]) / (double)all_bytes;
    const double waste = (double)estimate_waste(share, cost) * (1 - kept);
    if (waste <= MOST_WASTE)
        return 0;
    return stl_warn(&loader->warnings, err,
                    "in this order, %s is decoded about %.0f times in each epoch, because one row "
                    "lies in chunks of %s: %s, or raise `memory` to about %s; give io=\"pread\" if "
                    "this is meant",
                    cost.chunks->label, waste, BYTES(cost.row_bytes), choose_advice(share),
                    BYTES(stl_add_capped(all_bytes + all_bytes / 8, budget->total)));
}

int stl_loader_warn_of_chunks(stl_loader *loader, stl_error *err)
{
    const struct stl_config *config = &loader->config;
    int rc = 0;
    for (size_t i = 0; config->options.io == STL_IO_AUTO && i < config->track_count && !rc; i++)
        rc = config->rows ? warn_of_track(loader, &loader->resources.budget.shares[i], err) : 0;
    return rc;
}
