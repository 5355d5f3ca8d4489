#include "table/transfer_method.h"

#include "base/math.h"

/* In a round each method has one trial, and a second if it reached 0.6 of the best speed. The
 * quicker of its two counts. */
#define ROUND_TURNS (2 * STL_TRANSFER_METHODS)
#define SECOND_TURN_SPEED 0.6

/* The calls between rounds grow fourfold each time, from the first number to the second. */
#define FIRST_INTERVAL 128
#define LONGEST_INTERVAL 8192

/* Each method after STL_TRANSFER_PACKED packs this much less of a call. Every share has its own
 * trial: the kernel and the packer contend for PCIe, so their separate speeds do not predict it. */
#define SHARE_STEP_PERCENT 15

/* Packing wins only if it is this much quicker, because it takes cores from the program. */
#define PACKING_MARGIN 1.1

/* Only calls within these sizes are sorted or packed. A smaller one is over before the threads are
 * awake, and a larger one would pin too much memory. */
#define LEAST_BYTES (4 * STL_MIB)
#define MOST_BYTES (512 * STL_MIB)
#define MOST_ID_BYTES (64 * STL_MIB)

/* Whether the rows are small enough that translating their addresses slows the call down. Larger
 * rows fill PCIe as they are. The limit is higher in a table over 2 GiB, which needs more
 * translations. */
static bool may_gain_from_sorting(const struct stl_table_call *call)
{
    const uint64_t row_bytes = stl_call_row_bytes(call);
    const uint64_t bytes = call->count * row_bytes;
    const bool large_table = call->table_rows * row_bytes > 2 * STL_GIB;
    return bytes >= LEAST_BYTES && bytes <= MOST_BYTES &&
           call->count * sizeof(uint64_t) <= MOST_ID_BYTES &&
           row_bytes <= (large_table ? 2048 : 256);
}

static unsigned quickest_method(const double *speed, unsigned first, unsigned end)
{
    unsigned best = first;
    for (unsigned method = first; method < end; method++)
        best = speed[method] > speed[best] ? method : best;
    return best;
}

/* Picks the winner, if the round was completed, and sets the time of the next round. */
static void end_round(struct stl_method_trials *trials)
{
    const double *speed = trials->best_speed;
    const unsigned unpacked = quickest_method(speed, 0, STL_TRANSFER_PACKED);
    const unsigned packed = quickest_method(speed, STL_TRANSFER_PACKED, STL_TRANSFER_METHODS);
    if (trials->turn == ROUND_TURNS)
        trials->winner = speed[packed] > PACKING_MARGIN * speed[unpacked] ? packed : unpacked;
    trials->calls_until_round = trials->round_interval =
        stl_clamp(4 * trials->round_interval, FIRST_INTERVAL, LONGEST_INTERVAL);
    trials->turn = 0;
    memset(trials->best_speed, 0, sizeof trials->best_speed);
}

/* If the latest trial has finished, notes its speed and moves on to the next method that has a
 * turn. It does not wait. */
static void read_trial_time(struct stl_method_trials *trials, struct stl_device *device)
{
    if (!trials->pending_bytes || device->ops->event_query(device, trials->ended, NULL) != 1)
        return;
    const uint64_t ns = device->ops->event_interval_ns(device, trials->begun, trials->ended);
    const double speed = (double)trials->pending_bytes / (double)stl_max(ns, 1);
    const unsigned method = trials->turn++ % STL_TRANSFER_METHODS;
    double *best = trials->best_speed;
    best[method] = speed > best[method] ? speed : best[method];
    trials->pending_bytes = 0;

    const double near = SECOND_TURN_SPEED * best[quickest_method(best, 0, STL_TRANSFER_METHODS)];
    while (trials->turn >= STL_TRANSFER_METHODS && trials->turn < ROUND_TURNS &&
           best[trials->turn % STL_TRANSFER_METHODS] < near)
        trials->turn++;
    if (trials->turn == ROUND_TURNS)
        end_round(trials);
}

struct stl_method_choice stl_choose_transfer_method(struct stl_method_trials *trials,
                                                    struct stl_device *device,
                                                    const struct stl_table_call *call)
{
    struct stl_method_choice choice = {0};
    if (!may_gain_from_sorting(call))
        return choice;
    read_trial_time(trials, device);
    unsigned method = trials->winner;
    if (trials->calls_until_round) {
        trials->calls_until_round--;
    } else if (!trials->pending_bytes) {
        method = trials->turn % STL_TRANSFER_METHODS;
        choice.is_trial = true;
    }
    choice.sorts = method != STL_TRANSFER_IN_PLACE;
    if (method >= STL_TRANSFER_PACKED)
        choice.packed_count =
            call->count - call->count * (method - STL_TRANSFER_PACKED) * SHARE_STEP_PERCENT / 100;
    return choice;
}

void stl_trial_begin(struct stl_method_trials *trials, struct stl_device *device, void *stream)
{
    if ((!trials->begun && device->ops->event_create(device, &trials->begun, true, NULL) < 0) ||
        (!trials->ended && device->ops->event_create(device, &trials->ended, true, NULL) < 0) ||
        device->ops->event_record(device, trials->begun, stream, NULL) < 0)
        end_round(trials);
}

void stl_trial_end(struct stl_method_trials *trials, struct stl_device *device,
                   const struct stl_table_call *call, void *stream)
{
    if (!trials->calls_until_round &&
        device->ops->event_record(device, trials->ended, stream, NULL) == 0)
        trials->pending_bytes = call->count * stl_call_row_bytes(call);
}

void stl_trials_give_up(struct stl_method_trials *trials)
{
    trials->pending_bytes = 0;
    trials->winner = STL_TRANSFER_IN_PLACE;
    end_round(trials);
}

void stl_trials_clear(struct stl_method_trials *trials, struct stl_device *device)
{
    device->ops->event_destroy(device, trials->begun);
    device->ops->event_destroy(device, trials->ended);
}
