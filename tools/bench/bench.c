#include "bench.h"

#include <stdio.h>
#include <string.h>

static void note_choice(struct bench *bench, stl_loader *loader)
{
    stl_loader_stats *choice = &bench->choice;
    *choice = stats_of(loader);
    snprintf(bench->io_reason, sizeof bench->io_reason, "%s", choice->io_reason);
    snprintf(bench->strategy, sizeof bench->strategy, "%s", choice->strategy);
    choice->io_reason = bench->io_reason;
    choice->strategy = bench->strategy;
    bench->epoch_batches = stl_loader_batches(loader);
}

int bench_open(struct bench *bench, const struct options *options)
{
    stl_error err;
    stl_loader *loader;
    bench->options = options;
    /* Known before a dataset is written in vain. */
    if (options->loader.device == STL_DEVICE_CUDA && stl_cuda_device_count(&err) < 0)
        return FAIL("%s", err.message);
    if (dataset_open(&bench->dataset, options) < 0 || bench_cool(bench) < 0 ||
        bench_create_loader(bench, &options->loader, &loader) < 0)
        return -1;
    note_choice(bench, loader);
    bool on_gpu = bench->choice.device == STL_DEVICE_CUDA;
    /* While the loader lives, so that the context is made only once. */
    if (on_gpu)
        bench->gpu = gpu_open(bench->choice.device_index);
    stl_loader_destroy(loader);
    if (on_gpu && !bench->gpu)
        return -1;
    return options->step_seconds == 0 ? 0 : step_calibrate(&bench->step, bench->gpu);
}

void bench_close(struct bench *bench)
{
    gpu_close(bench->gpu);
    dataset_close(&bench->dataset);
}

bool bench_uses(const struct bench *bench, const char *strategy)
{
    return strcmp(bench->strategy, strategy) == 0;
}

bool bench_from_memory(const struct bench *bench)
{
    return bench_uses(bench, "resident") || !bench->dataset.plain;
}

bool bench_warms_cache(const struct bench *bench)
{
    return bench->options->cold && bench->choice.buffered_files && !bench_from_memory(bench);
}

int bench_cool(const struct bench *bench)
{
    return bench->options->cold ? dataset_evict(&bench->dataset) : 0;
}

int bench_create_loader(const struct bench *bench, const stl_loader_options *options,
                        stl_loader **loader)
{
    stl_error err;
    return checked(stl_loader_create(loader, &bench->dataset.array, 1, options, &err), &err);
}

void bench_destroy_loader(struct bench *bench, stl_loader *loader)
{
    if (!loader)
        return;
    stl_loader_stats stats = stats_of(loader);
    bench->memory_used = MAX(bench->memory_used, stats.memory_used);
    bench->batch_memory = MAX(bench->batch_memory, stats.batch_memory);
    stl_loader_destroy(loader);
}

int bench_next(const struct bench *bench, stl_loader *loader, stl_batch **batch)
{
    stl_error err;
    int rc = stl_loader_next(loader, batch, gpu_stream(bench->gpu), -1, &err);
    if (rc <= 0)
        *batch = NULL;
    return checked(rc, &err);
}

void bench_release(const struct bench *bench, stl_batch **batch)
{
    if (*batch)
        stl_batch_release(*batch, gpu_stream(bench->gpu));
    *batch = NULL;
}

int wait_until_filled(stl_batch *batch)
{
    stl_error err;
    return checked(stl_batch_wait(batch, &err), &err);
}

stl_loader_stats stats_of(stl_loader *loader)
{
    stl_loader_stats stats = {.size = sizeof stats};
    stl_loader_get_stats(loader, &stats, NULL);
    return stats;
}

bool is_filling(stl_loader *loader)
{
    stl_loader_stats stats = stats_of(loader);
    return stats.resident_filled < stats.resident_bytes;
}
