/* The choice among the ways of large table calls, on a device whose clock the test sets. */
#include "lib/tap.h"
#include "table/ways.h"

#define COUNT 100000

static uint64_t last_ns;
static bool finished = true;

static int event_create(struct stl_device *device, void **out, bool timed, stl_error *err)
{
    (void)timed, (void)err;
    *out = device;
    return 0;
}

static int event_record(struct stl_device *device, void *event, void *stream, stl_error *err)
{
    (void)device, (void)event, (void)stream, (void)err;
    return 0;
}

static int event_query(struct stl_device *device, void *event, stl_error *err)
{
    (void)device, (void)event, (void)err;
    return finished;
}

static uint64_t event_interval_ns(struct stl_device *device, void *from, void *to)
{
    (void)device, (void)from, (void)to;
    return last_ns;
}

static const struct stl_device_ops ops = {.event_create = event_create,
                                          .event_record = event_record,
                                          .event_query = event_query,
                                          .event_interval_ns = event_interval_ns};
static struct stl_device clock_only = {.ops = &ops};
static struct stl_table_call call = {
    .table_rows = 1 << 20, .row_elements = 128, .table_dtype = STL_UINT8, .count = COUNT};

struct tally {
    unsigned calls[STL_WAYS];
    unsigned trials;
};

/* Each way takes the time given for it. */
static struct tally run(struct stl_trials *trials, unsigned calls, const uint64_t ns[STL_WAYS])
{
    struct tally tally = {0};
    while (calls--) {
        const struct stl_choice choice = stl_way_choose(trials, &clock_only, &call);
        const enum stl_way way = !choice.sorts                  ? STL_WAY_IN_PLACE
                                 : !choice.packed_count         ? STL_WAY_SORTED
                                 : choice.packed_count == COUNT ? STL_WAY_PACKED
                                                                : STL_WAY_SHARED;
        tally.calls[way]++;
        if (!choice.trial)
            continue;
        tally.trials++;
        stl_trial_begin(choice.trial, &clock_only, NULL);
        last_ns = ns[way];
        stl_trial_end(choice.trial, &clock_only, &call, NULL);
    }
    return tally;
}

static void test_keeps(const uint64_t ns[STL_WAYS], enum stl_way way, const char *name)
{
    tap_ok(run(&(struct stl_trials){0}, 100, ns).calls[way] == 94, "%s", name);
}

int main(void)
{
    const uint64_t in_place[] = {1000, 1500, 2000, 3000}, packed[] = {3000, 2500, 1000, 2000};
    test_keeps(in_place, STL_WAY_IN_PLACE, "in place is kept where it is quickest");
    test_keeps((uint64_t[]){2000, 1000, 3000, 1500}, STL_WAY_SORTED, "so is sorting");
    test_keeps(packed, STL_WAY_PACKED, "so is packing");
    test_keeps((uint64_t[]){3000, 2500, 2000, 1000}, STL_WAY_SHARED, "so is sharing");
    test_keeps((uint64_t[]){1000, 2000, 950, 950}, STL_WAY_IN_PLACE, "a small gain takes no cores");
    test_keeps((uint64_t[]){2000, 1000, 950, 950}, STL_WAY_SORTED, "nor one over sorting");

    struct stl_trials trials = {0};
    run(&trials, 10, in_place);
    tap_ok(run(&trials, 1000, packed).calls[STL_WAY_PACKED] > 800, "an early choice is revised");
    tap_ok(run(&trials, 100000, packed).trials < 100, "trials become rare");

    stl_trials_give_up(&trials);
    tap_ok(run(&trials, 100, packed).calls[STL_WAY_IN_PLACE] == 100, "failed packing has a rest");

    trials = (struct stl_trials){0};
    finished = false;
    tap_ok(run(&trials, 100, packed).trials == 1, "no trial begins before the last has its time");
    finished = true;

    call.row_elements = 512;
    tap_ok(run(&trials, 100, packed).calls[STL_WAY_IN_PLACE] == 100,
           "wide rows of a small table stay in place");
    return tap_done();
}
