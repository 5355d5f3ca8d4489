/* The choice among the methods of large table calls, on a device whose clock the test sets. */
#include "lib/tap.h"
#include "table/transfer_method.h"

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

/* The time of a call that stays in place, and of the two sides of a sorted one if each had all its
 * rows. A call that is shared lasts as long as its slower side, and `toll` more. */
struct machine {
    uint64_t in_place, sorted, packed, toll;
};

struct tally {
    unsigned in_place, packing, trials;
    uint64_t ns, last_ns;
};

static uint64_t time_of(struct stl_method_choice choice, struct machine machine)
{
    if (!choice.sorts)
        return machine.in_place;
    const uint64_t kernel = machine.sorted * (COUNT - choice.packed_count) / COUNT;
    const uint64_t threads = machine.packed * choice.packed_count / COUNT;
    return (kernel > threads ? kernel : threads) + (kernel && threads ? machine.toll : 0);
}

static struct tally run(struct stl_method_trials *trials, unsigned calls, struct machine machine)
{
    struct tally tally = {0};
    while (calls--) {
        const struct stl_method_choice choice =
            stl_choose_transfer_method(trials, &clock_only, &call);
        tally.in_place += !choice.sorts;
        tally.packing += choice.packed_count != 0;
        tally.ns += tally.last_ns = time_of(choice, machine);
        if (!choice.is_trial)
            continue;
        tally.trials++;
        stl_trial_begin(trials, &clock_only, NULL);
        last_ns = tally.last_ns;
        stl_trial_end(trials, &clock_only, &call, NULL);
    }
    return tally;
}

static void test_keeps(struct machine machine, uint64_t ns, const char *name)
{
    struct stl_method_trials trials = {0};
    run(&trials, 2 * STL_TRANSFER_METHODS, machine);
    tap_equal(run(&trials, 100, machine).ns, 100 * ns, "%s", name);
}

static void test_second_turns(void)
{
    const struct machine even = {1000, 1000, 1000, 200}, uneven = {9000, 1000, 9000, 0};
    tap_equal(run(&(struct stl_method_trials){0}, 100, even).trials,
              UINT64_C(2) * STL_TRANSFER_METHODS, "methods that are close have two turns");
    tap_equal(run(&(struct stl_method_trials){0}, 100, uneven).trials, STL_TRANSFER_METHODS + 1,
              "those far behind have one");

    struct stl_method_trials trials = {0};
    run(&trials, 1, (struct machine){.in_place = 1500});
    tap_equal(run(&trials, 100, (struct machine){1000, 1200, 9000, 0}).last_ns, 1000,
              "a method that was disturbed in its first turn wins with its second");
}

int main(void)
{
    const struct machine in_place = {1000, 3000, 3000, 0}, packed = {3000, 2500, 1000, 500};
    test_keeps(in_place, 1000, "in place is kept where it is quickest");
    test_keeps((struct machine){2000, 1000, 9000, 0}, 1000, "so is sorting");
    test_keeps(packed, 1000, "so is packing");
    test_keeps((struct machine){9000, 7000, 3000, 0}, 2100, "quick threads get 70% of the rows");
    test_keeps((struct machine){9000, 2000, 6000, 0}, 1500, "slow ones get a quarter");
    test_keeps((struct machine){1000, 9000, 950, 500}, 1000, "a small gain takes no cores");
    test_keeps((struct machine){2000, 1000, 950, 500}, 1000, "nor one over sorting");
    test_second_turns();

    struct stl_method_trials trials = {0};
    run(&trials, 20, in_place);
    tap_ok(run(&trials, 1000, packed).packing > 800, "an early choice is revised");
    tap_ok(run(&trials, 100000, packed).trials < 200, "trials become rare");

    stl_trials_give_up(&trials);
    tap_ok(run(&trials, 100, packed).in_place == 100, "failed packing has a rest");

    trials = (struct stl_method_trials){0};
    finished = false;
    tap_ok(run(&trials, 100, packed).trials == 1, "no trial begins before the last has its time");
    finished = true;

    call.row_elements = 512;
    tap_ok(run(&trials, 100, packed).in_place == 100, "wide rows of a small table stay in place");
    return tap_done();
}
