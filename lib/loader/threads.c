/* Starts and ends a loader's threads. */
#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "loader/loader.h"

void stl_loader_tell_reader(stl_loader *loader)
{
    loader->news++;
    pthread_cond_signal(&loader->for_reader);
}

void stl_loader_fail(stl_loader *loader, const stl_error *failure)
{
    pthread_mutex_lock(&loader->lock);
    if (!loader->failure.code)
        loader->failure = *failure;
    stl_loader_tell_reader(loader);
    pthread_cond_signal(&loader->for_gatherer);
    pthread_cond_broadcast(&loader->for_consumer);
    pthread_mutex_unlock(&loader->lock);
}

static void work_on_device(stl_loader *loader, int (*work)(stl_loader *, stl_error *))
{
    struct stl_device *device = loader->device;
    struct stl_scope scope;
    stl_error failure;
    int rc = device->ops->enter(device, &scope, &failure);
    if (rc == 0) {
        rc = work(loader, &failure);
        device->ops->leave(device, &scope);
    }
    if (rc < 0)
        stl_loader_fail(loader, &failure);
}

static void reader_main(void *loader)
{
    work_on_device(loader, stl_reader_work);
}

static void gatherer_main(void *loader)
{
    work_on_device(loader, stl_gatherer_work);
}

int stl_loader_run(stl_loader *loader, stl_error *err)
{
    struct stl_reader *reader = &loader->reader;
    reader->planned = reader->staged = reader->retired = 0;
    reader->ring.head = reader->ring.tail = 0;
    pthread_mutex_lock(&loader->lock);
    stl_planner_reset(loader, loader->cursor);
    loader->staged = loader->launched = loader->handed = 0;
    loader->stopping = false;
    loader->failure.code = 0;
    pthread_mutex_unlock(&loader->lock);

    stl_error failure;
    int rc = stl_thread_start(&loader->threads[0], "stl-read", reader_main, loader, &failure);
    if (rc == 0) {
        loader->thread_count++;
        rc = stl_thread_start(&loader->threads[1], "stl-gather", gatherer_main, loader, &failure);
    }
    if (rc == 0) {
        loader->thread_count++;
        return 0;
    }
    stl_loader_fail(loader, &failure);
    return stl_fail_again(err, &failure);
}

void stl_loader_halt(stl_loader *loader)
{
    struct stl_device *device = loader->device;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    stl_loader_tell_reader(loader);
    pthread_cond_signal(&loader->for_gatherer);
    pthread_mutex_unlock(&loader->lock);
    while (loader->thread_count)
        pthread_join(loader->threads[--loader->thread_count], NULL);

    /* Gathers still read the staging and write the batches. */
    struct stl_scope scope;
    const bool entered = device->ops->enter(device, &scope, NULL) == 0;
    for (size_t i = 0; i < STL_STREAMS; i++)
        stl_device_settle(device, loader->streams[i]);
    if (entered)
        device->ops->leave(device, &scope);

    pthread_mutex_lock(&loader->lock);
    while (loader->filling.count)
        stl_pool_give(stl_batch_list_pop(&loader->filling), true);
    while (loader->ready.count)
        stl_pool_give(stl_batch_list_pop(&loader->ready), true);
    stl_submissions_clear(&loader->submitted);
    stl_submissions_clear(&loader->ends);
    loader->submitted_count = 0;
    pthread_mutex_unlock(&loader->lock);
    free(loader->reader.submission);
    loader->reader.submission = NULL;
}
