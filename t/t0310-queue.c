/* How many reads are in flight: the depth that a disk gets, how the queue shares it out, and how
 * many slow opens run at once. */
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/error.h"
#include "lib/tap.h"
#include "storage/queue.h"
#include "storage/tasks.h"

#define READS 1000

static char some_path[] = "/data";

/* A minor number of 0 stands for rows in memory. */
static size_t depth_of(unsigned first_minor, unsigned second_minor)
{
    struct stl_source sources[2] = {
        {.path = first_minor ? some_path : NULL, .version.device = makedev(259, first_minor)},
        {.path = second_minor ? some_path : NULL, .version.device = makedev(259, second_minor)}};
    struct stl_file all[2] = {{.source = &sources[0]}, {.source = &sources[1]}};
    return stl_files_depth(&(struct stl_files){.all = all, .count = 2}, tap_path("."));
}

static void test_depth(void)
{
    tap_equal(depth_of(1, 1), 256, "a disk that tells nothing gets the whole queue");
    tap_put("sys/dev/block/259:1/mq/0/nr_tags", "128\n");
    tap_equal(depth_of(1, 1), 128, "a disk with a short queue gets what it holds");
    tap_equal(depth_of(0, 1), 128, "also beside rows in memory");
    tap_put("sys/dev/block/259:2/mq/0/nr_tags", "1023\n");
    tap_equal(depth_of(2, 2), 256, "a long queue gets no more than there is");
    tap_put("sys/dev/block/259:3/mq/0/nr_tags", "32\n");
    tap_equal(depth_of(3, 3), 128, "a very short one leaves the kernel something to sort");
    tap_equal(depth_of(1, 3), 256, "two disks get the whole queue");
    tap_put("sys/dev/block/259:4/mq/0/nr_tags", "many\n");
    tap_equal(depth_of(4, 4), 256, "and so does one that tells no number");

    tap_put("sys/devices/disk/mq/0/nr_tags", "160\n");
    tap_put("sys/devices/disk/part/partition", "1\n");
    TAP_MUST(symlink("../../devices/disk/part", tap_path("sys/dev/block/259:5")), NULL);
    tap_equal(depth_of(5, 5), 160, "a partition gets what its disk holds");
}

/* Finishes the newest transfer whenever it is waited for. */
struct slow_engine {
    struct stl_engine engine;
    struct stl_transfer *held[STL_QUEUE_DEPTH];
    size_t count;
    size_t most;
};

static void hold(struct stl_engine *engine, struct stl_transfer *transfer)
{
    struct slow_engine *slow = (struct slow_engine *)engine;
    slow->held[slow->count++] = transfer;
    slow->most = slow->count > slow->most ? slow->count : slow->most;
}

static size_t let_go(struct stl_engine *engine, struct stl_transfer **finished, size_t wanted)
{
    struct slow_engine *slow = (struct slow_engine *)engine;
    if (!wanted)
        return 0;
    finished[0] = slow->held[--slow->count];
    finished[0]->result = finished[0]->length;
    return 1;
}

static void test_sharing(size_t depth)
{
    static const struct stl_engine_ops ops = {.submit = hold, .reap = let_go};
    struct slow_engine slow = {.engine.ops = &ops};
    struct stl_source source = {.path = some_path};
    struct stl_file file = {.source = &source, .alignment = 1, .references = 1};
    struct stl_read_queue *queue = must_allocate(sizeof *queue);
    stl_read_queue_init(queue, NULL, NULL);
    queue->engine = &slow.engine;
    queue->depth = depth;

    uint8_t buffers[STL_PRIORITIES];
    struct stl_read_group jobs[STL_PRIORITIES];
    for (size_t i = STL_FOR_BATCH; i < STL_PRIORITIES; i++) {
        struct stl_read *reads = must_allocate(READS * sizeof *reads);
        for (size_t k = 0; k < READS; k++)
            reads[k] = (struct stl_read){.file = &file, .length = 1, .needed = 1};
        jobs[i] = (struct stl_read_group){.reads = reads, .count = READS, .buffer = &buffers[i]};
        stl_read_queue_add(queue, &jobs[i], (enum stl_priority)i);
    }

    stl_error err;
    TAP_MUST(stl_read_queue_run(queue, false, &err), &err);
    size_t ahead = 0;
    for (size_t i = 0; i < slow.count; i++)
        ahead += slow.held[i]->buffer == &buffers[STL_AHEAD];
    tap_ok(slow.count == depth && ahead == depth / 2, "two priorities get half of %zu each", depth);

    for (size_t i = 0; i < (size_t)STL_PRIORITIES * READS; i++)
        TAP_MUST(stl_read_queue_run(queue, true, &err), &err);
    tap_ok(stl_read_group_done(&jobs[STL_FOR_BATCH]) && stl_read_group_done(&jobs[STL_AHEAD]),
           "both finish");
    tap_equal(slow.most, depth, "with no more in flight when one is left");
    free(queue);
}

#define TASKS 20

/* The first task is slow. Each of the others waits, for up to ten seconds, until all have begun,
 * and the last ten then fail. */
static int wait_for_the_others(void *context, size_t index, stl_error *err)
{
    atomic_uint *begun = context;
    ++*begun;
    usleep(5000);
    for (int waits = 0; index && *begun < TASKS && waits < 10000; waits++)
        usleep(1000);
    if (index && *begun < TASKS)
        return stl_fail_value(err, "task %zu ran alone", index);
    return index < TASKS - 10 ? 0 : stl_fail_value(err, "task %zu failed", index);
}

static void test_slow_tasks(void)
{
    atomic_uint begun = 0;
    stl_error err;
    tap_fails(stl_run_tasks(wait_for_the_others, &begun, TASKS, &err), &err, STL_ERROR_VALUE,
              "task 10 failed", "slow tasks run side by side, and the first failure is returned");
}

int main(void)
{
    test_slow_tasks();
    test_depth();
    test_sharing(128);
    test_sharing(256);
    return tap_done();
}
