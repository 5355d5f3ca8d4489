/* Starts and ends a loader's two threads. */
#include "base/error.h"
#include "base/system.h"
#include "loader/loader.h"

static int run_reader(stl_loader *loader, stl_error *err)
{
    return stl_reader_run(&loader->reader, err);
}

static int run_gatherer(stl_loader *loader, stl_error *err)
{
    return stl_gatherer_run(&loader->gatherer, err);
}

/* Runs a thread's work inside the device, and passes a failure on to the consumer. */
static void work_on_device(stl_loader *loader, int (*work)(stl_loader *, stl_error *))
{
    struct stl_device *device = loader->resources.device;
    struct stl_scope scope;
    stl_error failure;
    int rc = device->ops->enter(device, &scope, &failure);
    if (rc == 0) {
        rc = work(loader, &failure);
        device->ops->leave(device, &scope);
    }
    if (rc < 0)
        stl_pipeline_fail(&loader->pipeline, &failure);
}

static void reader_main(void *loader)
{
    work_on_device(loader, run_reader);
}

static void gatherer_main(void *loader)
{
    work_on_device(loader, run_gatherer);
}

static int start_thread(stl_loader *loader, const char *name, void (*run)(void *), stl_error *err)
{
    int rc = stl_thread_start(&loader->threads[loader->thread_count], name, run, loader, err);
    loader->thread_count += rc == 0;
    return rc;
}

int stl_loader_start_threads(stl_loader *loader, stl_error *err)
{
    stl_error failure;
    if (start_thread(loader, "stl-read", reader_main, &failure) == 0 &&
        start_thread(loader, "stl-gather", gatherer_main, &failure) == 0)
        return 0;
    stl_pipeline_fail(&loader->pipeline, &failure);
    return stl_fail_again(err, &failure);
}

void stl_loader_end_threads(stl_loader *loader)
{
    stl_pipeline_stop(&loader->pipeline);
    stl_image_fields_cancel(&loader->gatherer.images);
    while (loader->thread_count)
        pthread_join(loader->threads[--loader->thread_count], NULL);

    /* Wait for the kernels that are still queued: they read the ring, and write the batches. */
    struct stl_device *device = loader->resources.device;
    struct stl_scope scope;
    const bool entered = device->ops->enter(device, &scope, NULL) == 0;
    for (size_t i = 0; i < STL_STREAMS; i++)
        stl_device_drain_stream(device, loader->resources.streams[i]);
    if (entered)
        device->ops->leave(device, &scope);

    stl_gatherer_drop_batches(&loader->gatherer);
    stl_pipeline_drop_batches(&loader->pipeline);
}
