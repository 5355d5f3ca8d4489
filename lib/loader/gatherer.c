/* The gather thread: launches staged parts into batches, and hands finished batches on. */
#include "base/system.h"
#include "loader/loader.h"

/* A launch costs more than filling a small batch, so those that are waiting share one. */
#define MOST_SHARED_BYTES (4 * STL_MIB)

/* Parts that go in one launch: some rows of one batch, or several whole batches. */
struct group {
    uint64_t first;
    uint64_t count;
    void *stream;
};

static bool ends_batch(const struct stl_part *part)
{
    return part->first_row + part->rows == part->batch_rows;
}

static uint64_t batch_bytes(const stl_loader *loader, const struct stl_part *part)
{
    return stl_mul_capped(part->batch_rows, loader->row_bytes);
}

bool stl_loader_runs_low(const stl_loader *loader)
{
    return loader->ready.count < stl_max(loader->options.prefetch, loader->budget.depth / 2);
}

/* How many parts can be launched now, if up to `wanted` batches may be begun. */
static uint64_t count_group(stl_loader *loader, uint64_t wanted)
{
    if (loader->launched == loader->staged)
        return 0;
    const struct stl_part *first = stl_part_at(loader, loader->launched);
    uint64_t bytes = batch_bytes(loader, first);
    const uint64_t room = loader->budget.ready_bytes / (loader->ready.count + 1 + STL_HELD_BATCHES);
    if (!loader->filling.count && loader->ready.count && (!wanted || bytes > room))
        return 0;
    /* On the CPU a launch is a plain call, and sharing it would only hold the first batch up. */
    if (first->rows < first->batch_rows || loader->device->kind == STL_DEVICE_CPU)
        return 1;
    uint64_t count = 1;
    for (; count < stl_min(wanted, loader->staged - loader->launched); count++) {
        const struct stl_part *part = stl_part_at(loader, loader->launched + count);
        bytes = stl_add_capped(bytes, batch_bytes(loader, part));
        if (!ends_batch(part) || bytes > MOST_SHARED_BYTES)
            break;
    }
    return count;
}

static int add_jobs(const stl_loader *loader, const struct stl_part *part, const stl_batch *batch,
                    struct stl_launcher *launcher, stl_error *err)
{
    int rc = 0;
    for (size_t i = 0; i < loader->pool->column_count && rc == 0; i++) {
        struct stl_gather_job job = {
            .out = (uintptr_t)batch->memory + batch->offsets[i] +
                   part->first_row * loader->pool->row_bytes[i],
        };
        if (i == loader->field_count) {
            job.packed = (uintptr_t)part->ids;
            job.pieces = part->rows;
        } else if (loader->layouts[i].track != SIZE_MAX) {
            const uint64_t *addresses = part->addresses;
            const struct stl_track *track = loader->tracks;
            for (; track < loader->tracks + loader->layouts[i].track; track++)
                addresses += part->rows * track->piece_count;
            job.addresses = (uintptr_t)addresses;
            job.pieces = part->rows * track->piece_count;
        }
        rc = stl_launcher_add(launcher, &loader->programs[i], job, err);
    }
    return rc;
}

static int mark(struct stl_device *device, void **event, bool timed, void *stream, stl_error *err)
{
    int rc = *event ? 0 : device->ops->event_create(device, event, timed, err);
    return rc < 0 ? rc : device->ops->event_record(device, *event, stream, err);
}

static int take_batches(stl_loader *loader, struct group group, stl_error *err)
{
    while (loader->filling.count < group.count) {
        const uint64_t rows = stl_part_at(loader, group.first + loader->filling.count)->batch_rows;
        stl_batch *batch;
        int rc = stl_pool_take(loader->pool, &batch, rows, group.stream, err);
        if (rc < 0)
            return rc;
        stl_batch_list_push(&loader->filling, batch);
    }
    return 0;
}

static int fill(stl_loader *loader, struct group group, stl_error *err)
{
    struct stl_launcher launcher = {
        .device = loader->device, .stream = group.stream, .batches = (uint32_t)group.count};
    int rc = 0;
    for (const stl_batch *batch = loader->filling.first; batch && rc == 0; batch = batch->next)
        rc = add_jobs(loader, stl_part_at(loader, group.first++), batch, &launcher, err);
    return rc < 0 ? rc : stl_launcher_flush(&launcher, err);
}

static int mark_filled(stl_loader *loader, void *stream, stl_error *err)
{
    int rc = 0;
    for (stl_batch *batch = loader->filling.first; batch && rc == 0; batch = batch->next) {
        batch->filled_with_next = batch->next != NULL;
        rc = loader->device->ops->event_record(loader->device, batch->filled, stream, err);
    }
    return rc;
}

static int launch(stl_loader *loader, struct group group, stl_error *err)
{
    struct stl_device *device = loader->device;
    struct stl_part *first = stl_part_at(loader, group.first);
    const bool traced = loader->options.trace != NULL;
    first->launched_parts = group.count;

    int rc = take_batches(loader, group, err);
    if (rc == 0 && traced) {
        first->launch_ns[0] = stl_now_ns();
        rc = mark(device, &first->begun, true, group.stream, err);
    }
    if (rc == 0)
        rc = fill(loader, group, err);
    if (traced)
        first->launch_ns[1] = stl_now_ns();
    if (rc == 0 && ends_batch(first))
        rc = mark_filled(loader, group.stream, err);
    return rc < 0 ? rc : mark(device, &first->gathered, traced, group.stream, err);
}

int stl_gatherer_work(stl_loader *loader, stl_error *err)
{
    uint64_t told = 0;   /* parts launched when the reader was last told */
    uint64_t wanted = 0; /* batches, until the queue has been topped up */
    size_t turn = 0;
    int rc = 0;
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && !loader->failure.code) {
        if (stl_loader_runs_low(loader))
            wanted = stl_sub_capped(loader->budget.depth, loader->ready.count);
        const struct group group = {loader->launched, count_group(loader, wanted),
                                    loader->streams[turn % STL_STREAMS]};
        if (!group.count) {
            pthread_cond_wait(&loader->for_gatherer, &loader->lock);
            continue;
        }
        pthread_mutex_unlock(&loader->lock);
        rc = launch(loader, group, err);
        pthread_mutex_lock(&loader->lock);
        if (rc < 0)
            break;

        loader->launched += group.count;
        if (ends_batch(stl_part_at(loader, group.first))) {
            while (loader->filling.count)
                stl_batch_list_push(&loader->ready, stl_batch_list_pop(&loader->filling));
            wanted = stl_sub_capped(wanted, group.count);
            turn++;
            pthread_cond_broadcast(&loader->for_consumer);
        }
        /* A reader that is far ahead is woken for several parts at once. */
        if (4 * (loader->launched - told) >= loader->staged - loader->launched) {
            told = loader->launched;
            stl_loader_tell_reader(loader);
        }
    }
    pthread_mutex_unlock(&loader->lock);
    return rc < 0 ? rc : 0;
}
