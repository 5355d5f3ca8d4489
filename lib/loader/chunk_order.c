#include "loader/chunk_order.h"

#include "chunks/chunks.h"

/* A field's chunks decide the blocks only if its rows have at least this part of the widest row. */
#define LEAST_WIDTH_FRACTION 8

/* The default window grows until it holds this many chunks, but not beyond this size. */
#define CHUNKS_IN_WINDOW 16
#define MOST_WINDOW_BYTES (2 * STL_GIB)

/* With fewer chunks in a window, the shuffle is warned of. */
#define FEW_CHUNKS 4

/* Ids that change their chunk more often than this, for each band, are in no useful order. */
#define MOST_CUTS_PER_BAND 4

/* The chunk that an id lies in. Rows that are not in chunks count as one chunk for each MiB. */
struct chunk_key {
    size_t output;
    const struct stl_source *source;
    uint64_t band;
};

/* The field whose chunks decide the blocks. */
struct leader {
    const struct stl_config *config;
    const struct stl_output *outputs; /* one for each of its parts */
    size_t output_count;
    const struct stl_chunks *chunks; /* the first of its widest chunked part */
    uint64_t id_bytes;
    uint64_t bands; /* in all */
};

static const struct stl_chunks *first_chunks(const struct stl_track *track)
{
    for (size_t i = 0; i < track->array->shard_count; i++)
        if (stl_source_is_chunked(track->array->shards[i].source))
            return track->array->shards[i].source->chunks;
    return NULL;
}

static uint64_t count_bands(const struct stl_track *track)
{
    uint64_t bands = 0;
    for (size_t i = 0; i < track->array->shard_count; i++) {
        const struct stl_source *source = track->array->shards[i].source;
        if (track->array->shards[i].continues)
            continue;
        bands += stl_source_is_chunked(source)
                     ? source->chunks->grid.count / source->chunks->grid.band_chunks
                     : source->bytes / STL_MIB + 1;
    }
    return bands;
}

/* Takes the first of the fields that have the most bytes in chunks for each id. */
static struct leader find_leader(const struct stl_config *config)
{
    struct leader leader = {.config = config};
    size_t field = 0;
    for (size_t i = 0; i < config->output_count; i++) {
        const struct stl_track *track = &config->tracks[config->outputs[i].track];
        if (stl_track_id_bytes(track) <= leader.id_bytes || !first_chunks(track))
            continue;
        leader.chunks = first_chunks(track);
        leader.id_bytes = stl_track_id_bytes(track);
        field = config->outputs[i].field;
    }
    for (size_t i = config->output_count; leader.chunks && i--;)
        if (config->outputs[i].field == field) {
            leader.outputs = &config->outputs[i];
            leader.output_count++;
            leader.bands += count_bands(&config->tracks[config->outputs[i].track]);
        }
    return leader;
}

static struct chunk_key key_of(const struct leader *leader, uint64_t id)
{
    for (size_t i = 0; i < leader->output_count; i++) {
        const struct stl_track *track = &leader->config->tracks[leader->outputs[i].track];
        uint64_t row = id, offset;
        if (track->selection)
            stl_selection_apply(track->selection, &id, 1, &row);
        if (row == STL_NO_ROW)
            continue;
        const struct stl_source *source = stl_track_source(track, row, &offset);
        return (struct chunk_key){i, source,
                                  stl_source_is_chunked(source)
                                      ? stl_grid_band_at(&source->chunks->grid, offset)
                                      : offset / STL_MIB};
    }
    return (struct chunk_key){0};
}

static bool has_key(const struct leader *leader, uint64_t id, struct chunk_key key)
{
    const struct chunk_key own = key_of(leader, id);
    return own.output == key.output && own.source == key.source && own.band == key.band;
}

/* How many of some ids lie in the chunk of the first. It tries `guess`, and then searches. */
static uint64_t measure_chunk(const struct leader *leader, struct stl_range ids, uint64_t guess)
{
    const struct chunk_key key = key_of(leader, ids.first);
    uint64_t low = 1, high = stl_min(guess, ids.count); /* the first `low` ids are in the chunk */
    if (has_key(leader, ids.first + high - 1, key))
        for (low = high; high < ids.count && has_key(leader, ids.first + high, key);) {
            low = high + 1;
            high = stl_min(2 * high, ids.count);
        }
    while (low < high) {
        const uint64_t middle = low + (high - low) / 2;
        if (has_key(leader, ids.first + middle, key))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Fills the lists. Returns 1, or 0 if the ids do not follow the chunks. */
static int find_cuts(struct stl_cuts *cuts, const struct leader *leader, stl_error *err)
{
    const stl_draws *mixture = leader->config->options.draws;
    uint64_t found = 0;
    for (size_t i = 0; i < cuts->count; i++) {
        struct stl_range ids =
            mixture ? mixture->sources[i].ids : (struct stl_range){0, leader->config->rows};
        for (uint64_t length = 1; ids.count; ids.first += length, ids.count -= length) {
            length = measure_chunk(leader, ids, length);
            if (++found > MOST_CUTS_PER_BAND * leader->bands + cuts->count)
                return 0;
            if (stl_cut_list_add(&cuts->lists[i], length, err) < 0)
                return -ENOMEM;
        }
    }
    return 1;
}

/* Whether there is one list, and all its chunks but the last have one length, which is no less. */
static bool are_even(const struct stl_cuts *cuts)
{
    const struct stl_cut_list *list = cuts->lists;
    for (size_t i = 1; i < list->count; i++)
        if (list->starts[i] != i * list->starts[1])
            return false;
    return cuts->count == 1 && list->starts[list->count] <= list->count * list->starts[1];
}

static uint64_t mean_rows(const struct stl_cuts *cuts)
{
    uint64_t rows = 0, chunks = 0;
    for (const struct stl_cut_list *list = cuts->lists; list < cuts->lists + cuts->count; list++) {
        rows += list->count ? list->starts[list->count] : 0;
        chunks += list->count;
    }
    return stl_div_up(rows, stl_max(chunks, 1));
}

static int warn_of_few_chunks(const struct leader *leader, const struct stl_recipe *recipe,
                              uint64_t chunk_rows, uint64_t row_bytes,
                              struct stl_warnings *warnings, stl_error *err)
{
    if (recipe->window_rows >= stl_min(FEW_CHUNKS * chunk_rows, leader->config->rows))
        return 0;
    return stl_warn(warnings, err,
                    "a chunk of %s has about %" PRIu64 " rows (%s), and the shuffle_window holds "
                    "%" PRIu64
                    ", so a batch has rows of only a few chunks: raise `shuffle_window`, "
                    "or write the data in smaller chunks",
                    leader->chunks->label, chunk_rows, BYTES(stl_mul_capped(chunk_rows, row_bytes)),
                    recipe->window_rows);
}

/* Sets the blocks, and returns the rows of a typical chunk; or 0 if the ids do not follow the
 * chunks. */
static int64_t fit_blocks(struct stl_config *config, const struct leader *leader,
                          struct stl_recipe *recipe, stl_error *err)
{
    const struct stl_sequences *sequences = config->fields[leader->outputs->field]->sequences;
    if (sequences && sequences->group_rows > 1) {
        /* Packed rows follow the chunks only roughly, so a block is as long as two of them. */
        const uint64_t rows =
            stl_div_up(stl_chunks_typical_bytes(leader->chunks), leader->id_bytes);
        recipe->block_rows =
            stl_max(recipe->block_rows, stl_align_up(2 * rows, sequences->group_rows));
        return (int64_t)rows;
    }
    config->cuts = stl_cuts_create(recipe->draws ? recipe->draws->source_count : 1);
    int64_t rc = config->cuts ? find_cuts(config->cuts, leader, err) : stl_fail_memory(err);
    if (rc > 0 && !are_even(config->cuts)) {
        const uint64_t rows = mean_rows(config->cuts);
        recipe->block_rows = stl_max(recipe->block_rows, rows / 2);
        recipe->cuts = config->cuts;
        recipe->may_have_cuts = true;
        return stl_cuts_finish(config->cuts, err) < 0 ? -ENOMEM : (int64_t)rows;
    }
    if (rc > 0) {
        const uint64_t rows = config->cuts->lists->starts[1];
        recipe->block_rows = stl_max((recipe->block_rows + rows / 2) / rows, 1) * rows;
        rc = (int64_t)rows;
    }
    stl_cuts_destroy(config->cuts);
    config->cuts = NULL;
    return rc;
}

int stl_fit_blocks_to_chunks(struct stl_config *config, struct stl_recipe *recipe,
                             uint64_t row_bytes, struct stl_warnings *warnings, stl_error *err)
{
    const struct leader leader = find_leader(config);
    if (!leader.chunks || !config->rows || leader.id_bytes < row_bytes / LEAST_WIDTH_FRACTION)
        return 0;
    const int64_t chunk_rows = fit_blocks(config, &leader, recipe, err);
    if (chunk_rows <= 0)
        return (int)chunk_rows;
    recipe->block_rows = stl_min(recipe->block_rows, config->rows);
    if (config->has_default_window)
        recipe->window_rows = stl_max(
            recipe->window_rows, stl_min(stl_mul_capped((uint64_t)chunk_rows, CHUNKS_IN_WINDOW),
                                         MOST_WINDOW_BYTES / row_bytes));
    return warn_of_few_chunks(&leader, recipe, (uint64_t)chunk_rows, row_bytes, warnings, err);
}
