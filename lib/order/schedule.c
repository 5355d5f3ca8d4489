#include "order/schedule.h"

#include "base/math.h"

static uint64_t global_batch(const struct stl_schedule *schedule)
{
    return schedule->batch_size * schedule->world_size;
}

struct stl_cursor stl_schedule_epoch_start(const struct stl_schedule *schedule, uint64_t epoch)
{
    return (struct stl_cursor){epoch, 0, schedule->world_size};
}

bool stl_schedule_epoch_over(const struct stl_schedule *schedule, uint64_t position)
{
    const uint64_t left = schedule->recipe.rows - position;
    return !left || (schedule->drop_last && left < global_batch(schedule));
}

struct stl_span stl_schedule_batch(const struct stl_schedule *schedule, uint64_t position)
{
    if (stl_schedule_epoch_over(schedule, position))
        return (struct stl_span){position, 1, 0};
    const uint64_t world = schedule->world_size;
    const uint64_t rows = stl_schedule_advance(schedule, position) - position;
    const uint64_t share = stl_div_up(rows, world);
    const bool interleaved = schedule->recipe.shuffle == STL_SHUFFLE_BLOCK;
    const uint64_t lead =
        interleaved ? (schedule->rank + world - position % world) % world : schedule->rank * share;

    struct stl_span span = {position + lead, interleaved ? world : 1, share};
    if (!schedule->pad)
        span.count = stl_min(share, stl_div_up(stl_sub_capped(rows, lead), span.stride));
    return span;
}

uint64_t stl_schedule_advance(const struct stl_schedule *schedule, uint64_t position)
{
    return stl_min(schedule->recipe.rows, position + global_batch(schedule));
}

struct stl_cursor stl_schedule_settle(const struct stl_schedule *schedule, struct stl_cursor cursor)
{
    if (stl_schedule_batch(schedule, cursor.position).count)
        return cursor;
    return stl_schedule_epoch_start(schedule, cursor.epoch + 1);
}

uint64_t stl_schedule_rows_left(const struct stl_schedule *schedule, uint64_t start)
{
    const uint64_t whole = (schedule->recipe.rows - start) / global_batch(schedule);
    return whole * schedule->batch_size +
           stl_schedule_batch(schedule, start + whole * global_batch(schedule)).count;
}

uint64_t stl_schedule_index_of(const struct stl_schedule *schedule, uint64_t start,
                               uint64_t position)
{
    if (position < start)
        return UINT64_MAX;
    if (schedule->world_size == 1 && !schedule->drop_last)
        return position - start;
    const uint64_t batch = (position - start) / global_batch(schedule);
    const struct stl_span span =
        stl_schedule_batch(schedule, start + batch * global_batch(schedule));
    const uint64_t within = position - span.first;
    return within < span.count ? batch * schedule->batch_size + within : UINT64_MAX;
}
