#include "cache/upcoming.h"

static void enter_epoch(struct stl_upcoming *upcoming, struct stl_cursor cursor)
{
    const struct stl_schedule *schedule = upcoming->setting->schedule;
    const struct stl_positions first_batch = stl_schedule_batch(schedule, cursor.position);
    upcoming->cursor = cursor;
    stl_order_init(&upcoming->order, &schedule->recipe, cursor);
    upcoming->rows = stl_schedule_rows_left(schedule, cursor.position);
    upcoming->whole_rows = upcoming->rows / schedule->batch_size * schedule->batch_size;
    upcoming->positions =
        (struct stl_rank_positions){first_batch.first, first_batch.stride, schedule->batch_size,
                                    schedule->batch_size * schedule->world_size};
}

void stl_upcoming_reset(struct stl_upcoming *upcoming, const struct stl_cache_setting *setting,
                        struct stl_cursor start)
{
    upcoming->setting = setting;
    upcoming->first_sequence_number = 0;
    enter_epoch(upcoming, start);
}

uint64_t stl_upcoming_seek(struct stl_upcoming *upcoming, uint64_t sequence_number)
{
    while (sequence_number - upcoming->first_sequence_number >= upcoming->rows) {
        upcoming->first_sequence_number += upcoming->rows;
        enter_epoch(upcoming, stl_schedule_epoch_start(upcoming->setting->schedule,
                                                       upcoming->cursor.epoch + 1));
    }
    return sequence_number - upcoming->first_sequence_number;
}

/* The positions from an index on, as far as they are evenly spaced. */
static struct stl_positions positions_from(const struct stl_upcoming *upcoming, uint64_t index)
{
    const struct stl_rank_positions *whole = &upcoming->positions;
    if (index < upcoming->whole_rows) {
        const bool batches_adjoin = whole->batch_rows * whole->stride == whole->batch_step;
        const uint64_t count = batches_adjoin ? upcoming->whole_rows - index
                                              : whole->batch_rows - index % whole->batch_rows;
        return (struct stl_positions){stl_rank_position(whole, index), whole->stride, count};
    }
    const uint64_t whole_batches = upcoming->whole_rows / whole->batch_rows;
    struct stl_positions last = stl_schedule_batch(
        upcoming->setting->schedule, upcoming->cursor.position + whole_batches * whole->batch_step);
    last.first += (index - upcoming->whole_rows) * last.stride;
    last.count -= index - upcoming->whole_rows;
    return last;
}

uint64_t stl_upcoming_position(const struct stl_upcoming *upcoming, uint64_t index)
{
    return positions_from(upcoming, index).first;
}

void stl_upcoming_rows(const struct stl_upcoming *upcoming, uint64_t index, uint64_t count,
                       uint64_t *rows)
{
    for (uint64_t done = 0; done < count;) {
        struct stl_positions positions = positions_from(upcoming, index + done);
        positions.count = stl_min(positions.count, count - done);
        stl_order_ids(&upcoming->order, positions, rows + done);
        done += positions.count;
    }
    const struct stl_selection *selection = upcoming->setting->track->selection;
    if (selection)
        stl_selection_apply(selection, rows, count, rows);
}

bool stl_forecast_has(const struct stl_forecast *forecast, struct stl_place place, uint64_t count)
{
    const uint64_t offset = place.sequence_number - forecast->first_sequence_number;
    return offset < forecast->count && count <= forecast->count - offset &&
           place.epoch == forecast->epoch.cursor.epoch &&
           place.position ==
               stl_upcoming_position(&forecast->epoch, forecast->first_index + offset);
}
