/* Decides which caches each track gets in GPU memory. */
#include "gather/row_sort.h"
#include "loader/budget.h"

/* Larger rows cross the link at full speed in any order, so looking ahead gains nothing. */
#define SMALL_ROW_BYTES 2048

/* By default, GPU memory is used only where the link can be the limit: a batch must take longer to
 * cross it than a call of `next` does. A look-ahead also needs this much data to gain. */
#define LARGE_BATCH_BYTES STL_MIB
#define LARGE_BATCH_ROWS 512
#define LARGE_DATA_BYTES (512 * STL_MIB)

/* A look-ahead reaches the link's speed with windows of about a sixtieth of the data. It is given
 * up to twice that, and no less than a size that makes its launches negligible. */
#define WINDOW_FRACTION 32
#define LEAST_WINDOW_BYTES (64 * STL_MIB)

/* A part has at most this many rows, even in the largest ring. */
#define MOST_SORTED_ROWS (UINT64_C(1) << 20)

/* Beside a copy on the GPU, a window holds only addresses. */
#define ADDRESS_WINDOW_ROWS (UINT64_C(1) << 20)

/* What is still to be given out. */
struct room {
    uint64_t gpu_bytes;
    uint64_t host_bytes;
};

static bool is_asked_for(const struct stl_demand *demand)
{
    return demand->config->options.gpu_memory != 0;
}

/* How much of some data is worth sorting at once. */
static uint64_t window_bytes(uint64_t data_bytes)
{
    return stl_max(data_bytes / WINDOW_FRACTION, LEAST_WINDOW_BYTES);
}

static uint64_t epoch_rows(const struct stl_demand *demand)
{
    return stl_schedule_rows_left(demand->schedule, 0);
}

/* Gives a track a look-ahead with windows of up to `rows` rows, if one batch or a useful part of
 * one fits `gpu_bytes`. */
static void give_look_ahead(struct stl_share *share, const struct stl_demand *demand, uint64_t rows,
                            uint64_t gpu_bytes, struct room *room)
{
    const struct stl_cache_setting *setting = &share->setting;
    const bool fetches = !share->uses[STL_CACHE_GPU_COPY];
    const uint64_t fixed = stl_look_ahead_gpu_bytes(setting, 0, fetches);
    const uint64_t row_bytes = stl_look_ahead_gpu_bytes(setting, 1, fetches) - fixed;
    rows = stl_min(stl_min(rows, epoch_rows(demand)), stl_sub_capped(gpu_bytes, fixed) / row_bytes);
    const uint64_t host_row_bytes = stl_look_ahead_host_bytes(setting, 1);
    if (host_row_bytes)
        rows = stl_min(rows, room->host_bytes / 2 / host_row_bytes);
    rows = stl_min(rows, UINT32_MAX);
    if (rows < stl_min(demand->schedule->batch_size, LARGE_BATCH_ROWS))
        return;
    stl_share_give(share, STL_CACHE_LOOK_AHEAD, fixed + rows * row_bytes);
    room->gpu_bytes -= fixed + rows * row_bytes;
    room->host_bytes -= rows * host_row_bytes;
}

/* A shared copy holds the whole track, even if the loader uses only a part of it. Encoded images
 * are never copied. */
uint64_t stl_share_gpu_copy_bytes(const struct stl_share *share)
{
    if (share->setting.track->is_encoded)
        return 0;
    return stl_max(stl_gpu_copy_bytes(&share->setting),
                   share->setting.shared_copy ? share->bytes[STL_CACHE_RESIDENT] : 0);
}

/* Copies resident tracks whole: all of them if they fit. Otherwise, if the caller asked for GPU
 * memory, each that takes at most a quarter of what is left. */
static void choose_copies(struct stl_share *shares, const struct stl_demand *demand,
                          struct room *room)
{
    const struct stl_config *config = demand->config;
    uint64_t all = 0;
    for (size_t i = 0; i < config->track_count; i++)
        all = stl_add_capped(all, stl_share_gpu_copy_bytes(&shares[i]));
    const bool all_fit = all <= room->gpu_bytes;
    const uint64_t batch_bytes = stl_mul_capped(config->options.batch_size, config->row_bytes);
    if (!is_asked_for(demand) && (!all_fit || batch_bytes < LARGE_BATCH_BYTES))
        return;
    for (size_t i = 0; i < config->track_count; i++) {
        const uint64_t bytes = stl_share_gpu_copy_bytes(&shares[i]);
        if (shares[i].uses[STL_CACHE_RESIDENT] && !shares[i].setting.track->is_encoded &&
            (all_fit || bytes <= room->gpu_bytes / 4)) {
            stl_share_give(&shares[i], STL_CACHE_GPU_COPY, bytes);
            room->gpu_bytes -= bytes;
        }
    }
    for (size_t i = 0; i < config->track_count; i++)
        if (shares[i].uses[STL_CACHE_GPU_COPY] && stl_look_ahead_can_serve(&shares[i].setting))
            give_look_ahead(&shares[i], demand, ADDRESS_WINDOW_ROWS,
                            room->gpu_bytes / (config->track_count - i) / (all_fit ? 1 : 8), room);
}

static bool gains_from_look_ahead(const struct stl_share *share)
{
    return share->uses[STL_CACHE_RESIDENT] && !share->uses[STL_CACHE_GPU_COPY] &&
           share->setting.track->piece_bytes < SMALL_ROW_BYTES &&
           stl_look_ahead_can_serve(&share->setting);
}

/* Gives the resident tracks of small rows look-aheads whose windows have equally many rows. */
static void choose_look_aheads(struct stl_share *shares, const struct stl_demand *demand,
                               struct room *room)
{
    const struct stl_config *config = demand->config;
    uint64_t data_bytes = 0, row_bytes = 0, fixed_bytes = 0, gpu_row_bytes = 0;
    for (size_t i = 0; i < config->track_count; i++) {
        const struct stl_cache_setting *setting = &shares[i].setting;
        if (!gains_from_look_ahead(&shares[i]))
            continue;
        const uint64_t fixed = stl_look_ahead_gpu_bytes(setting, 0, true);
        data_bytes += stl_resident_bytes(setting);
        row_bytes += setting->track->piece_bytes;
        fixed_bytes += fixed;
        gpu_row_bytes += stl_look_ahead_gpu_bytes(setting, 1, true) - fixed;
    }
    const bool gains =
        data_bytes >= LARGE_DATA_BYTES && config->options.batch_size >= LARGE_BATCH_ROWS;
    if (!row_bytes || !gpu_row_bytes || !(gains || is_asked_for(demand)))
        return;
    const uint64_t rows = stl_min(window_bytes(data_bytes) / row_bytes,
                                  stl_sub_capped(room->gpu_bytes, fixed_bytes) / gpu_row_bytes);
    for (size_t i = 0; i < config->track_count; i++)
        if (gains_from_look_ahead(&shares[i]))
            give_look_ahead(&shares[i], demand, rows, room->gpu_bytes, room);
}

static bool has_gpu_cache(const struct stl_share *share)
{
    return share->uses[STL_CACHE_GPU_COPY] || share->uses[STL_CACHE_LOOK_AHEAD];
}

uint64_t stl_sort_stream_bytes(uint64_t rows)
{
    return stl_align_up(STL_SORT_FIXED_BYTES + rows * STL_SORT_ROW_BYTES, sizeof(uint64_t));
}

/* Where no look-ahead serves a resident track of small rows, as with the caller's ids, each large
 * part is sorted by itself. That may take a quarter of the GPU memory that is left. */
static void choose_sorts(struct stl_budget *budget, const struct stl_demand *demand,
                         struct room *room)
{
    uint64_t most_rows =
        stl_min(stl_sub_capped(room->gpu_bytes / 4 / STL_STREAMS, stl_sort_stream_bytes(1)) /
                    STL_SORT_ROW_BYTES,
                MOST_SORTED_ROWS);
    if (demand->schedule)
        most_rows = stl_min(most_rows, demand->schedule->batch_size);
    if (most_rows < STL_LEAST_SORTED_ROWS)
        return;
    for (size_t i = 0; i < demand->config->track_count; i++) {
        struct stl_share *share = &budget->shares[i];
        const struct stl_track *track = share->setting.track;
        if (!share->uses[STL_CACHE_RESIDENT] || has_gpu_cache(share) || track->sequences ||
            track->piece_count != 1 || track->piece_bytes >= SMALL_ROW_BYTES)
            continue;
        const uint64_t bytes = stl_resident_bytes(&share->setting);
        if (bytes < LARGE_DATA_BYTES && !is_asked_for(demand))
            continue;
        share->sorted_bytes = bytes;
        budget->sort_rows = stl_clamp(window_bytes(bytes) / stl_max(track->piece_bytes, 1),
                                      budget->sort_rows, most_rows);
    }
    if (budget->sort_rows)
        room->gpu_bytes -= STL_STREAMS * stl_sort_stream_bytes(budget->sort_rows);
}

/* Gives the other tracks caches of hot rows, in proportion to their size. Their indices may take
 * half of the host memory that is left. */
static void choose_hot_rows(struct stl_share *shares, const struct stl_demand *demand,
                            struct room *room)
{
    const size_t count = demand->config->track_count;
    double all_bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (!has_gpu_cache(&shares[i]) && !shares[i].setting.track->is_encoded)
            all_bytes += (double)stl_resident_bytes(&shares[i].setting);
    const struct room whole = *room;
    for (size_t i = 0; i < count; i++) {
        const struct stl_cache_setting *setting = &shares[i].setting;
        if (has_gpu_cache(&shares[i]) || setting->track->is_encoded)
            continue;
        const double part = (double)stl_resident_bytes(setting) / all_bytes;
        const double most_index_bytes = (double)whole.host_bytes / 2 * part;
        uint64_t slots =
            stl_hot_rows_capacity(setting, (uint64_t)((double)whole.gpu_bytes * part), true);
        while (slots && (double)stl_hot_rows_index_bytes(slots) > most_index_bytes)
            slots =
                stl_hot_rows_capacity(setting, slots / 4 * 3 * setting->track->piece_bytes, true);
        if (!slots)
            continue;
        stl_share_give(&shares[i], STL_CACHE_GPU_ROWS, slots * setting->track->piece_bytes);
        room->host_bytes -= stl_hot_rows_index_bytes(slots);
    }
}

void stl_choose_gpu_caches(struct stl_budget *budget, const struct stl_demand *demand,
                           uint64_t *left)
{
    if (!demand->gpu_memory)
        return;
    for (size_t i = 0; i < demand->config->track_count; i++)
        budget->shares[i].setting.gpu_memory_is_required = is_asked_for(demand);
    struct room room = {demand->gpu_memory, *left};
    choose_copies(budget->shares, demand, &room);
    choose_look_aheads(budget->shares, demand, &room);
    choose_sorts(budget, demand, &room);
    if (is_asked_for(demand))
        choose_hot_rows(budget->shares, demand, &room);
    *left = room.host_bytes;
}
