#include "sampler/schedule.h"

#include "base/math.h"

static uint64_t global_batch(const struct stl_schedule *schedule)
{
    return schedule->batch_size * schedule->world_size;
}

struct stl_cursor stl_schedule_epoch_start(const struct stl_schedule *schedule, uint64_t epoch)
{
    return (struct stl_cursor){epoch, 0, schedule->world_size, schedule->batch_size};
}

bool stl_schedule_epoch_over(const struct stl_schedule *schedule, uint64_t position)
{
    const uint64_t left = schedule->recipe.rows - position;
    return !left || (schedule->drop_last && left < global_batch(schedule));
}

/* Under the block shuffle of all rows, position p goes to rank p % world_size. In any other order a
 * rank takes a contiguous slice of each global batch. A mixture needs that, because its sources
 * take turns, so that every second position could be from the same one. */
static bool interleaves_ranks(const struct stl_schedule *schedule)
{
    return schedule->recipe.shuffle == STL_SHUFFLE_BLOCK &&
           stl_recipe_is_permutation(&schedule->recipe);
}

struct stl_positions stl_schedule_batch(const struct stl_schedule *schedule, uint64_t position)
{
    if (stl_schedule_epoch_over(schedule, position))
        return (struct stl_positions){position, 1, 0};
    const uint64_t world = schedule->world_size;
    const uint64_t rows = stl_schedule_advance(schedule, position) - position;
    const uint64_t rank_rows = stl_div_up(rows, world);
    const bool interleaved = interleaves_ranks(schedule);
    const uint64_t offset = interleaved ? (schedule->rank + world - position % world) % world
                                        : schedule->rank * rank_rows;

    struct stl_positions positions = {position + offset, interleaved ? world : 1, rank_rows};
    if (!schedule->pad)
        positions.count =
            stl_min(rank_rows, stl_div_up(stl_sub_capped(rows, offset), positions.stride));
    return positions;
}

uint64_t stl_schedule_advance(const struct stl_schedule *schedule, uint64_t position)
{
    return stl_min(schedule->recipe.rows, position + global_batch(schedule));
}

struct stl_cursor stl_schedule_skip_finished_epoch(const struct stl_schedule *schedule,
                                                   struct stl_cursor cursor)
{
    if (stl_schedule_batch(schedule, cursor.position).count)
        return cursor;
    return stl_schedule_epoch_start(schedule, cursor.epoch + 1);
}

uint64_t stl_schedule_rows_left(const struct stl_schedule *schedule, uint64_t start)
{
    const uint64_t full_batches = (schedule->recipe.rows - start) / global_batch(schedule);
    return full_batches * schedule->batch_size +
           stl_schedule_batch(schedule, start + full_batches * global_batch(schedule)).count;
}

uint64_t stl_schedule_index_of(const struct stl_schedule *schedule, uint64_t start,
                               uint64_t position)
{
    if (position < start)
        return UINT64_MAX;
    if (schedule->world_size == 1 && !schedule->drop_last)
        return position - start;
    const uint64_t batch = (position - start) / global_batch(schedule);
    const struct stl_positions positions =
        stl_schedule_batch(schedule, start + batch * global_batch(schedule));
    const uint64_t within = position - positions.first;
    return within < positions.count ? batch * schedule->batch_size + within : UINT64_MAX;
}

uint64_t stl_schedule_lane_spacing(const struct stl_schedule *schedule, struct stl_cursor start)
{
    if (interleaves_ranks(schedule))
        return stl_gcd(start.lanes, schedule->world_size);
    const bool batches_are_lanes = start.lanes == schedule->world_size &&
                                   start.lane_batch == schedule->batch_size &&
                                   start.position % global_batch(schedule) == 0;
    return batches_are_lanes ? start.lanes : 1;
}
