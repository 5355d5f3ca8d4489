#include "loader/chunk_budget.h"

#include "base/error.h"
#include "base/system.h"

/* A row is costly if it takes the decoding of more than this, and of many times its own size. */
#define COSTLY_BYTES (64 * STL_KIB)
#define COSTLY_FACTOR 8

#define SAMPLED_PIECES 256
#define LEAST_CORES 2
#define MOST_CORES 64

/* How many chunks of a band the pieces of the track's first row touch. Reads go on across small
 * gaps, and so through the chunks that lie in those. */
static uint64_t count_touched(const struct stl_track *track, const struct stl_chunks *chunks)
{
    if (track->array->row_map.stride <= stl_track_row_bytes(track) + STL_REQUEST_COST_BYTES)
        return chunks->grid.band_chunks;
    const uint64_t sampled = stl_clamp(track->piece_count, 1, SAMPLED_PIECES);
    uint64_t count = 0, end = 0, mark;
    for (uint64_t piece = 0; piece < sampled; piece++) {
        const struct stl_extent extent = stl_track_extent(track, piece, &mark);
        if (!extent.file->chunks)
            return chunks->grid.band_chunks;
        const struct stl_range found = stl_grid_find(
            &extent.file->chunks->grid, (struct stl_range){extent.offset, extent.length});
        count += stl_sub_capped(found.first + found.count, stl_max(found.first, end));
        end = stl_max(end, found.first + found.count);
    }
    return stl_clamp(stl_mul_capped(count, stl_div_up(track->piece_count, sampled)), 1,
                     chunks->grid.band_chunks);
}

struct stl_chunk_cost stl_track_chunk_cost(const struct stl_track *track)
{
    const struct stl_chunks *largest = NULL;
    for (size_t i = 0; i < track->array->shard_count; i++) {
        const struct stl_chunks *chunks = track->files[i]->chunks;
        if (chunks && (!largest || chunks->grid.chunk_bytes > largest->grid.chunk_bytes))
            largest = chunks;
    }
    if (!largest || !track->array->shape[0])
        return (struct stl_chunk_cost){0};
    const uint64_t touched = count_touched(track, largest);
    struct stl_chunk_cost cost = {largest,
                                  stl_mul_capped(touched, stl_chunks_typical_bytes(largest)),
                                  stl_mul_capped(touched, stl_chunks_kept_bytes(largest))};
    for (size_t i = 0; largest->is_nested && i < largest->file_count; i++)
        if (largest->files[i]->chunks)
            cost.band_bytes += stl_chunks_kept_bytes(largest->files[i]->chunks);
    return cost;
}

static void measure_needs(struct stl_budget *budget, const struct stl_demand *demand)
{
    const struct stl_config *config = demand->config;
    uint64_t band_bytes = 0;
    for (size_t i = 0; i < config->track_count; i++) {
        const struct stl_chunk_cost cost = stl_track_chunk_cost(&config->tracks[i]);
        band_bytes = stl_add_capped(band_bytes, cost.band_bytes);
        if (cost.row_bytes > COSTLY_BYTES &&
            cost.row_bytes / COSTLY_FACTOR > stl_track_id_bytes(&config->tracks[i]))
            budget->has_costly_rows = true;
    }
    const uint64_t cores = stl_available_cores("") / config->options.local_ranks;
    budget->decoder_needs = stl_chunk_decoder_measure(demand->files, band_bytes,
                                                      stl_clamp(cores, LEAST_CORES, MOST_CORES));
}

/* The decoder gets a third, or more to keep a band of each track. It gets less if all rows then
 * fit.
 */
static uint64_t choose_share(const struct stl_budget *budget, const struct stl_demand *demand,
                             uint64_t left)
{
    const struct stl_chunk_decoder_needs *needs = &budget->decoder_needs;
    const uint64_t with_bands = stl_add_capped(needs->least_bytes, needs->band_bytes / 4 * 5);
    const uint64_t least = with_bands <= left / 4 * 3 ? with_bands : needs->least_bytes;
    uint64_t all_rows = 0;
    for (size_t i = 0; i < demand->config->track_count; i++)
        if (!stl_share_supplies_rows(&budget->shares[i]))
            all_rows = stl_add_capped(all_rows, stl_resident_bytes(&budget->shares[i].setting));
    const uint64_t most = all_rows <= left - least ? stl_min(left - all_rows, left / 3) : left / 3;
    return stl_clamp(needs->wanted_bytes, least, most);
}

int stl_take_decoder_memory(struct stl_budget *budget, const struct stl_demand *demand,
                            uint64_t *left, stl_error *err)
{
    if (!stl_files_have_chunks(demand->files))
        return 0;
    measure_needs(budget, demand);
    const struct stl_chunk_decoder_needs *needs = &budget->decoder_needs;
    const uint64_t least = stl_add_capped(needs->least_bytes, needs->index_bytes);
    if (least > *left)
        return stl_fail_value(
            err,
            "%s has chunks of %s, and decoding those needs a memory budget of %s, not %s: raise "
            "`memory`, or write the data in smaller chunks",
            needs->largest->label, BYTES(needs->largest->grid.chunk_bytes),
            BYTES(stl_add_capped(least + least / 16, budget->total - *left)), BYTES(budget->total));
    budget->fixed_bytes += needs->index_bytes;
    *left -= needs->index_bytes;
    budget->decoder_bytes = choose_share(budget, demand, *left);
    *left -= budget->decoder_bytes;
    return 0;
}

bool stl_share_reads_in_order(const struct stl_share *share)
{
    const struct stl_schedule *schedule = share->setting.schedule;
    if (share->uses[STL_CACHE_RESIDENT] || share->uses[STL_CACHE_BLOCKS])
        return false;
    return share->uses[STL_CACHE_SWEEP] || share->uses[STL_CACHE_READ_AHEAD] || !schedule ||
           !schedule->recipe.shuffle;
}

/* Whether a track may come back to a chunk at any time, so that all memory for chunks helps. */
static bool returns_to_chunks(const struct stl_share *share, struct stl_chunk_cost cost)
{
    const struct stl_schedule *schedule = share->setting.schedule;
    return cost.chunks && !stl_share_supplies_rows(share) &&
           (!schedule || schedule->recipe.shuffle || share->setting.density.ranges_per_id > 0.5);
}

void stl_top_up_decoder(struct stl_budget *budget, const struct stl_demand *demand, uint64_t *left)
{
    uint64_t useful = stl_sub_capped(budget->decoder_needs.wanted_bytes, budget->decoder_bytes);
    for (size_t i = 0; budget->decoder_bytes && i < demand->config->track_count; i++) {
        const struct stl_share *share = &budget->shares[i];
        if (returns_to_chunks(share, stl_track_chunk_cost(share->setting.track)))
            useful = UINT64_MAX;
    }
    const uint64_t more = stl_min(useful, *left - stl_min(*left / 2, 128 * STL_MIB));
    budget->decoder_bytes += more;
    *left -= more;
}
