#include "chunks/prefetch.h"

#include "base/math.h"
#include "chunks/needs.h"

#define MOST_BANDS 1024

static struct stl_prefetch_state *state_of(const struct stl_prefetcher *prefetcher,
                                           const struct stl_file *file)
{
    return &prefetcher->states[file - prefetcher->files->all];
}

void stl_prefetcher_expect(struct stl_prefetcher *prefetcher, struct stl_file *const *files,
                           size_t count)
{
    struct stl_file *last = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!files[i]->chunks || !files[i]->chunks->grid.bytes || files[i] == last)
            continue;
        state_of(prefetcher, files[i])->is_read_in_order = true;
        if (last)
            state_of(prefetcher, last)->follower = files[i];
        last = files[i];
    }
}

static uint64_t count_bands(const struct stl_file *file)
{
    return file->chunks->grid.count / file->chunks->grid.band_chunks;
}

/* Adds the chunk that has this place in its band. Bands count on through the following files. */
static void prefetch(const struct stl_prefetcher *prefetcher, struct stl_file *file, uint64_t band,
                     uint64_t place)
{
    for (; file && band >= count_bands(file); file = state_of(prefetcher, file)->follower)
        band -= count_bands(file);
    const struct stl_grid *grid = file ? &file->chunks->grid : NULL;
    if (grid && place < grid->band_chunks && stl_grid_chunk_bytes(grid, band))
        stl_entries_get(prefetcher->entries, file, band * grid->band_chunks + place);
}

void stl_prefetcher_note(struct stl_prefetcher *prefetcher, struct stl_file *file, uint64_t index)
{
    struct stl_prefetch_state *state = state_of(prefetcher, file);
    if (!state->is_read_in_order)
        return;
    const struct stl_chunks *chunks = file->chunks;
    const uint64_t band = index / chunks->grid.band_chunks;
    if (band + 1 != state->next_band) {
        state->streak = band == state->next_band ? state->streak + 1 : 1;
        state->next_band = band + 1;
        if (state->next_band == count_bands(file) && state->follower) {
            state_of(prefetcher, state->follower)->next_band = 0;
            state_of(prefetcher, state->follower)->streak = state->streak;
        }
    }
    /* Two jobs for each thread are enough. */
    const uint64_t job_chunks = stl_div_up(STL_JOB_BYTES, stl_chunks_typical_bytes(chunks));
    const uint64_t useful =
        stl_div_up(2 * prefetcher->threads * job_chunks, chunks->grid.band_chunks);
    const uint64_t reach =
        stl_min(stl_min(state->streak - 1, useful), stl_min(prefetcher->most_bands, MOST_BANDS));
    /* The reach grows by at most one band at a time, so the nearer ones have been added. */
    for (uint64_t ahead = stl_max(reach, 2) - 1; ahead <= reach; ahead++)
        prefetch(prefetcher, file, band + ahead, index % chunks->grid.band_chunks);
}
