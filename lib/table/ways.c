#include "table/ways.h"

#include "base/math.h"

/* In a round each way has a turn, and a second one if it came near the best. The better counts. */
#define ROUND (2 * STL_WAYS)
#define NEAR 0.6
#define FIRST_PAUSE 128
#define LONGEST_PAUSE 8192

/* The share that is best cannot be told from the speeds of sorting and packing alone, because the
 * two contend for the link. */
#define SHARE_STEP_PERCENT 15

/* Packing takes the cores from the program, so it must be clearly the quicker. */
#define PACKING_MARGIN 1.1

/* Below this a call is over before the threads are awake; above that, it would pin too much. */
#define LEAST_BYTES (4 * STL_MIB)
#define MOST_BYTES (512 * STL_MIB)
#define MOST_ID_BYTES (64 * STL_MIB)

/* Other calls fill the link as they are. */
static bool may_gain(const struct stl_table_call *call)
{
    const uint64_t row_bytes = stl_call_row_bytes(call);
    const uint64_t bytes = call->count * row_bytes;
    const bool large_table = call->table_rows * row_bytes > 2 * STL_GIB;
    return bytes >= LEAST_BYTES && bytes <= MOST_BYTES &&
           call->count * sizeof(uint64_t) <= MOST_ID_BYTES &&
           row_bytes <= (large_table ? 2048 : 256);
}

static unsigned quickest(const double *speed, unsigned first, unsigned end)
{
    unsigned best = first;
    for (unsigned way = first; way < end; way++)
        best = speed[way] > speed[best] ? way : best;
    return best;
}

static void end_round(struct stl_trials *trials)
{
    const double *speed = trials->best_speed;
    const unsigned unpacked = quickest(speed, 0, STL_WAY_PACKED);
    const unsigned packed = quickest(speed, STL_WAY_PACKED, STL_WAYS);
    if (trials->turn == ROUND)
        trials->kept = speed[packed] > PACKING_MARGIN * speed[unpacked] ? packed : unpacked;
    trials->rest = trials->pause = stl_clamp(4 * trials->pause, FIRST_PAUSE, LONGEST_PAUSE);
    trials->turn = 0;
    memset(trials->best_speed, 0, sizeof trials->best_speed);
}

static void take_time(struct stl_trials *trials, struct stl_device *device)
{
    if (!trials->pending_bytes || device->ops->event_query(device, trials->ended, NULL) != 1)
        return;
    const uint64_t ns = device->ops->event_interval_ns(device, trials->begun, trials->ended);
    const double speed = (double)trials->pending_bytes / (double)stl_max(ns, 1);
    const unsigned way = trials->turn++ % STL_WAYS;
    double *best = trials->best_speed;
    best[way] = speed > best[way] ? speed : best[way];
    trials->pending_bytes = 0;

    const double near = NEAR * best[quickest(best, 0, STL_WAYS)];
    while (trials->turn >= STL_WAYS && trials->turn < ROUND && best[trials->turn % STL_WAYS] < near)
        trials->turn++;
    if (trials->turn == ROUND)
        end_round(trials);
}

struct stl_choice stl_way_choose(struct stl_trials *trials, struct stl_device *device,
                                 const struct stl_table_call *call)
{
    struct stl_choice choice = {0};
    if (!may_gain(call))
        return choice;
    take_time(trials, device);
    unsigned way = trials->kept;
    if (trials->rest) {
        trials->rest--;
    } else if (!trials->pending_bytes) {
        way = trials->turn % STL_WAYS;
        choice.trial = trials;
    }
    choice.sorts = way != STL_WAY_IN_PLACE;
    if (way >= STL_WAY_PACKED)
        choice.packed_count =
            call->count - call->count * (way - STL_WAY_PACKED) * SHARE_STEP_PERCENT / 100;
    return choice;
}

void stl_trial_begin(struct stl_trials *trials, struct stl_device *device, void *stream)
{
    if ((!trials->begun && device->ops->event_create(device, &trials->begun, true, NULL) < 0) ||
        (!trials->ended && device->ops->event_create(device, &trials->ended, true, NULL) < 0) ||
        device->ops->event_record(device, trials->begun, stream, NULL) < 0)
        end_round(trials);
}

void stl_trial_end(struct stl_trials *trials, struct stl_device *device,
                   const struct stl_table_call *call, void *stream)
{
    if (!trials->rest && device->ops->event_record(device, trials->ended, stream, NULL) == 0)
        trials->pending_bytes = call->count * stl_call_row_bytes(call);
}

void stl_trials_give_up(struct stl_trials *trials)
{
    trials->pending_bytes = 0;
    trials->kept = STL_WAY_IN_PLACE;
    end_round(trials);
}

void stl_trials_clear(struct stl_trials *trials, struct stl_device *device)
{
    device->ops->event_destroy(device, trials->begun);
    device->ops->event_destroy(device, trials->ended);
}
