/* The public calls that make, start and destroy a loader, and take its batches. */
#include "loader/loader.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/system.h"

int stl_loader_check(const stl_loader *loader, stl_error *err)
{
    if (!loader)
        return stl_fail_value(err, "the loader is NULL");
    return stl_check_process(loader->process, "loader", err);
}

/* Does all that needs neither the device nor the files' contents. */
static int describe(stl_loader *loader, stl_array *const *fields, size_t count,
                    const stl_loader_options *options, stl_error *err)
{
    int rc = stl_config_init(&loader->config, fields, count, options, err);
    if (rc == 0)
        rc = stl_resources_init(&loader->resources, &loader->config, err);
    if (rc == 0)
        rc = stl_config_make_sampler(&loader->config, &loader->sampler, &loader->warnings, err);
    loader->pipeline.sampler = loader->sampler;
    return rc;
}

int stl_loader_create(stl_loader **out, stl_array *const *fields, size_t count,
                      const stl_loader_options *options, stl_error *err)
{
    if (!out)
        return stl_fail_value(err, "there is nowhere to return the loader: `out` is NULL");
    stl_loader *loader = calloc(1, sizeof *loader);
    if (!loader)
        return stl_fail_memory(err);
    loader->process = getpid();
    pthread_mutex_init(&loader->control, NULL);
    stl_pipeline_init(&loader->pipeline, &loader->config, &loader->resources);
    loader->gatherer = (struct stl_gatherer){
        .config = &loader->config, .resources = &loader->resources, .pipeline = &loader->pipeline};

    int rc = describe(loader, fields, count, options, err);
    if (rc == 0 && loader->config.options.deferred)
        rc = stl_resources_check_budget(&loader->resources, &loader->config, loader->sampler, err);
    else if (rc == 0)
        rc = stl_loader_start(loader, err);
    if (rc < 0) {
        stl_loader_destroy(loader);
        return rc;
    }
    *out = loader;
    return 0;
}

static int set_up(stl_loader *loader, stl_error *err)
{
    int rc = stl_resources_acquire(&loader->resources, &loader->config, loader->sampler, err);
    struct stl_device *device = loader->resources.device;
    struct stl_scope scope;
    if (rc < 0 || (rc = device->ops->enter(device, &scope, err)) < 0)
        return rc;
    rc = stl_reader_init(&loader->reader, &loader->pipeline, loader->sampler, err);
    if (rc == 0)
        rc = stl_image_fields_init(&loader->gatherer.images, &loader->config, &loader->resources,
                                   err);
    device->ops->leave(device, &scope);
    return rc < 0 ? rc : stl_loader_make_report(loader, err);
}

/* Undoes set_up, however far it got. No thread may be running. */
static void tear_down(stl_loader *loader)
{
    struct stl_device *device = loader->resources.device;
    if (!device)
        return;
    /* The engine goes first, since the ring may be registered with it. */
    struct stl_engine *engine = loader->resources.io.engine;
    if (engine)
        engine->ops->destroy(engine);
    /* If the context is lost, the driver refuses each call, but host memory is still freed. */
    struct stl_scope scope;
    const bool entered = device->ops->enter(device, &scope, NULL) == 0;
    stl_reader_clear(&loader->reader);
    stl_image_fields_clear(&loader->gatherer.images);
    stl_gatherer_destroy_events(&loader->gatherer);
    stl_resources_free_on_device(&loader->resources, &loader->config);
    if (entered)
        device->ops->leave(device, &scope);
    stl_resources_release(&loader->resources);
}

int stl_loader_start(stl_loader *loader, stl_error *err)
{
    int rc = stl_loader_check(loader, err);
    if (rc < 0 || loader->started)
        return rc;
    pthread_mutex_lock(&loader->control);
    if (!loader->started) {
        rc = set_up(loader, err);
        if (rc < 0) {
            tear_down(loader); /* so that the caller may try again */
        } else {
            rc = stl_loader_start_threads(loader, err);
            loader->started = true;
        }
    }
    pthread_mutex_unlock(&loader->control);
    return rc;
}

void stl_loader_destroy(stl_loader *loader)
{
    if (stl_loader_check(loader, NULL) < 0)
        return;
    if (loader->started)
        stl_loader_end_threads(loader);
    tear_down(loader);
    if (loader->sampler)
        loader->sampler->ops->destroy(loader->sampler);
    stl_resources_clear(&loader->resources);
    stl_config_clear(&loader->config);
    stl_warnings_clear(&loader->warnings);
    stl_pipeline_clear(&loader->pipeline);
    pthread_mutex_destroy(&loader->control);
    free(loader);
}

/* It is tried again with the next bad image if memory runs out, or if the loader is being moved. */
static void warn_of_bad_images(stl_loader *loader)
{
    if (pthread_mutex_trylock(&loader->control) != 0)
        return;
    stl_warn(
        &loader->warnings, NULL,
        "bad images become zeros, and the statistics count them as `bad_images`; the first: %s",
        stl_pipeline_first_bad_image(&loader->pipeline).message);
    pthread_mutex_unlock(&loader->control);
}

int stl_loader_next(stl_loader *loader, stl_batch **batch, void *stream, int64_t timeout_ms,
                    stl_error *err)
{
    if (!batch)
        return stl_fail_value(err, "there is nowhere to return the batch: `batch` is NULL");
    *batch = NULL;
    int rc = stl_loader_start(loader, err);
    if (rc == 0)
        rc = stl_pipeline_next(&loader->pipeline, batch, stream, timeout_ms, err);
    if (*batch && (*batch)->bad_images)
        warn_of_bad_images(loader);
    return rc;
}

int stl_loader_wait(stl_loader *loader, int64_t timeout_ms, stl_error *err)
{
    int rc = stl_loader_start(loader, err);
    return rc < 0 ? rc : stl_pipeline_wait(&loader->pipeline, timeout_ms, err);
}

uint64_t stl_loader_batches(const stl_loader *loader)
{
    return loader->sampler->batches_per_epoch;
}

const char *stl_loader_warning(const stl_loader *loader, size_t index)
{
    return stl_warning_at(&loader->warnings, index);
}
