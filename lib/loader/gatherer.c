/* The gather thread: launches each staged part into a batch, and hands finished batches on. */
#include "base/system.h"
#include "loader/loader.h"

static bool can_launch(const stl_loader *loader)
{
    if (loader->launched == loader->staged)
        return false;
    if (loader->filling || !loader->ready.count)
        return true;
    const uint64_t rows = loader->parts[loader->launched % STL_PARTS].batch_rows;
    return loader->ready.count < loader->budget.depth &&
           stl_mul_capped(rows, loader->row_bytes) <=
               loader->budget.ready_bytes / (loader->ready.count + 1 + STL_HELD_BATCHES);
}

static int add_jobs(const stl_loader *loader, const struct stl_part *part,
                    struct stl_launcher *launcher, stl_error *err)
{
    const stl_batch *batch = loader->filling;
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
    return rc < 0 ? rc : stl_launcher_flush(launcher, err);
}

static int mark(struct stl_device *device, void **event, bool timed, void *stream, stl_error *err)
{
    int rc = *event ? 0 : device->ops->event_create(device, event, timed, err);
    return rc < 0 ? rc : device->ops->event_record(device, *event, stream, err);
}

/* Returns 1 if the part was its batch's last. */
static int launch(stl_loader *loader, struct stl_part *part, stl_error *err)
{
    struct stl_device *device = loader->device;
    const bool traced = loader->options.trace != NULL;
    const bool last = part->first_row + part->rows == part->batch_rows;
    void *stream = loader->streams[part->job.batch % STL_STREAMS];
    struct stl_launcher launcher = {.device = device, .stream = stream};

    int rc = 0;
    if (!loader->filling)
        rc = stl_pool_take(loader->pool, &loader->filling, part->batch_rows, stream, err);
    if (rc == 0 && traced) {
        part->launch_ns[0] = stl_now_ns();
        rc = mark(device, &part->begun, true, stream, err);
    }
    if (rc == 0)
        rc = add_jobs(loader, part, &launcher, err);
    if (traced)
        part->launch_ns[1] = stl_now_ns();
    if (rc == 0 && last)
        rc = device->ops->event_record(device, loader->filling->filled, stream, err);
    if (rc == 0)
        rc = mark(device, &part->gathered, traced, stream, err);
    return rc < 0 ? rc : last;
}

int stl_gatherer_work(stl_loader *loader, stl_error *err)
{
    uint64_t told = 0; /* parts launched when the reader was last told */
    int rc = 0;
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && !loader->failure.code) {
        if (!can_launch(loader)) {
            pthread_cond_wait(&loader->for_gatherer, &loader->lock);
            continue;
        }
        struct stl_part *part = &loader->parts[loader->launched % STL_PARTS];
        pthread_mutex_unlock(&loader->lock);
        rc = launch(loader, part, err);
        pthread_mutex_lock(&loader->lock);
        if (rc < 0)
            break;

        loader->launched++;
        if (rc) {
            stl_batch_list_push(&loader->ready, loader->filling);
            loader->filling = NULL;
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
