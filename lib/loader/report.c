/* Says how a loader reads its rows and why, and gives its statistics. */
#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "base/sized.h"
#include "loader/loader.h"

static void add_reason(struct stl_io_report *report, const char *format, ...) STL_PRINTF(2, 3);

/* Appends a clause to the report's reason, after a semicolon. */
static void add_reason(struct stl_io_report *report, const char *format, ...)
{
    size_t used = strlen(report->reason);
    if (used && used + 2 < sizeof report->reason)
        used += (size_t)snprintf(report->reason + used, 3, "; ");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(report->reason + used, sizeof report->reason - used, format, arguments);
    va_end(arguments);
}

/* Says why the track got the caches that it has. */
static void explain_caches(stl_loader *loader, const struct stl_share *share)
{
    const stl_loader_options *options = &loader->config.options;
    struct stl_io_report *report = &loader->report;
    const uint64_t bytes = stl_share_data_bytes(share);
    const uint64_t total = loader->resources.budget.total;
    if (options->io != STL_IO_AUTO)
        add_reason(report, "io=\"%s\" was asked for", stl_io_name(options->io));
    else if (share->uses[STL_CACHE_RESIDENT])
        add_reason(report, "the data, %s, fits in the memory budget of %s", BYTES(bytes),
                   BYTES(total));
    else if (share->uses[STL_CACHE_BLOCKS] && options->world_size > 1)
        add_reason(report, "each rank reads only its own blocks");
    else if (loader->config.rows)
        add_reason(report, "the data, %s, does not fit in the memory budget of %s", BYTES(bytes),
                   BYTES(total));

    if (share->setting.shared_copy)
        add_reason(report, "the host's processes share one copy");
    if (share->uses[STL_CACHE_HOST_ROWS])
        add_reason(report, "up to %s of its rows stay in memory",
                   BYTES(share->bytes[STL_CACHE_HOST_ROWS]));
    if (!strcmp(report->strategy, "sweep"))
        add_reason(report, "sweeping the data costs less than a read for each row");
    if (!share->uses[STL_CACHE_BLOCKS])
        return;
    const uint64_t two_windows = stl_mul_capped(stl_blocks_window_bytes(&share->setting), 2);
    if (share->bytes[STL_CACHE_BLOCKS] < two_windows / 4 * 3)
        add_reason(report,
                   "the shuffle's windows would use %s and have %s, so raise `memory` or lower "
                   "`shuffle_window`",
                   BYTES(two_windows), BYTES(share->bytes[STL_CACHE_BLOCKS]));
}

/* Says why the files are read as they are. */
static void explain_reads(stl_loader *loader)
{
    const struct stl_io_choice *choice = &loader->resources.io;
    const stl_io io = loader->config.options.io;
    if (loader->resources.budget.decoder_bytes)
        add_reason(&loader->report, "its chunks are decoded");
    if (choice->remote_files)
        add_reason(&loader->report, "it is fetched from a server");
    else if (choice->file_set)
        add_reason(&loader->report, "threads open and read its many files, through the page cache");
    else if (choice->engine && io != STL_IO_DIRECT && io != STL_IO_BUFFERED)
        add_reason(&loader->report, "it is %sin the page cache", choice->cached ? "" : "not ");
    if (choice->uring_refusal.code)
        add_reason(&loader->report, "%.200s", choice->uring_refusal.message);
    if (choice->direct_refusal)
        add_reason(&loader->report, "the file system of %s refuses O_DIRECT",
                   QUOTED(choice->direct_refusal->name));
}

/* Warns if the budget cannot hold even the rows of one shuffle window, so that each window's blocks
 * must be read several times. */
static int warn_of_small_budget(stl_loader *loader, const struct stl_share *share, stl_error *err)
{
    if (!share->uses[STL_CACHE_BLOCKS])
        return 0;
    const struct stl_schedule *schedule = share->setting.schedule;
    const uint64_t budget = share->bytes[STL_CACHE_BLOCKS];
    const uint64_t window_bytes = stl_blocks_window_bytes(&share->setting);
    const uint64_t window_rows =
        stl_min(schedule->recipe.window_rows, stl_schedule_rows_left(schedule, 0));
    if (window_bytes <= budget || stl_read_ahead_rows(&share->setting, budget) >= window_rows)
        return 0;
    return stl_warn(&loader->warnings, err,
                    "one shuffle_window of this data takes %s, and the memory budget leaves %s for "
                    "it, so the data will be read several times in each epoch: raise `memory`, or "
                    "lower `shuffle_window`, which changes the order",
                    BYTES(window_bytes), BYTES(budget));
}

static stl_io way_of_reading(const struct stl_io_choice *choice)
{
    if (!choice->uses_io_uring)
        return STL_IO_PREAD;
    return choice->direct_files >= choice->buffered_files ? STL_IO_DIRECT : STL_IO_BUFFERED;
}

int stl_loader_make_report(stl_loader *loader, stl_error *err)
{
    const struct stl_config *config = &loader->config;
    const struct stl_share *share = &loader->resources.budget.shares[config->largest_track];
    struct stl_io_report *report = &loader->report;
    int rc =
        stl_warn_if_not_shared(&loader->resources.shared, &config->options, &loader->warnings, err);
    if (rc < 0)
        return rc;
    *report = (struct stl_io_report){.io = STL_IO_RESIDENT, .strategy = stl_share_strategy(share)};
    if (!report->strategy)
        report->strategy =
            loader->sampler->schedule && !config->options.shuffle ? "sequential" : "random";
    if (!config->track_count || stl_track_in_memory(share->setting.track)) {
        add_reason(report, "the rows are in memory");
        return 0;
    }
    if (!share->uses[STL_CACHE_RESIDENT])
        report->io = way_of_reading(&loader->resources.io);
    explain_caches(loader, share);
    explain_reads(loader);
    rc = warn_of_small_budget(loader, share, err);
    if (rc == 0)
        rc = stl_loader_warn_of_chunks(loader, err);
    return rc < 0 ? rc : stl_loader_warn_of_small_requests(loader, err);
}

static void add_memory_stats(const stl_loader *loader, stl_loader_stats *stats)
{
    const struct stl_resources *resources = &loader->resources;
    const struct stl_image_maker *maker = &loader->gatherer.images.maker;
    stats->memory_budget = resources->budget.total;
    stats->batch_memory = resources->pool->bytes + maker->device_bytes;
    stats->memory_used =
        resources->budget.fixed_bytes + resources->budget.ring_bytes + maker->pinned_bytes;
    if (resources->device->kind == STL_DEVICE_CPU)
        stats->memory_used += stats->batch_memory;
    if (resources->sort_memory)
        stats->gpu_memory_used = STL_STREAMS * stl_sort_stream_bytes(resources->budget.sort_rows);
    for (size_t i = 0; i < loader->config.track_count; i++)
        for (const struct stl_cache *cache = loader->reader.caches[i]; cache; cache = cache->next) {
            stats->memory_used += cache->host_bytes;
            stats->gpu_memory_used += cache->gpu_bytes;
            stats->resident_bytes += cache->bytes_to_keep;
            stats->resident_filled += cache->bytes_kept;
        }
}

/* The statistics that exist only once the loader has started. */
static stl_loader_stats running_stats(const stl_loader *loader)
{
    const struct stl_resources *resources = &loader->resources;
    stl_loader_stats stats = {
        .io = loader->report.io,
        .io_reason = loader->report.reason,
        .strategy = loader->report.strategy,
        .device = resources->device->kind,
        .device_index = resources->device->index,
        .direct_files = resources->io.direct_files,
        .buffered_files = resources->io.buffered_files,
        .uses_io_uring = resources->io.uses_io_uring,
        .registered_buffers = loader->reader.ring_is_registered,
        .bytes_read = loader->reader.queue.bytes_read,
        .read_requests = loader->reader.queue.requests,
    };
    add_memory_stats(loader, &stats);
    const struct stl_chunk_decoder *decoder = loader->reader.queue.decoder;
    if (decoder) {
        stats.chunks_decoded = decoder->chunks_decoded;
        stats.bytes_decoded = decoder->bytes_decoded;
        stats.memory_used += decoder->host_bytes;
    }
    return stats;
}

int stl_loader_get_stats(stl_loader *loader, stl_loader_stats *out, stl_error *err)
{
    int rc = stl_loader_check(loader, err);
    if (rc < 0)
        return rc;
    stl_loader_stats stats = {.io_reason = "the loader has not started", .strategy = ""};
    if (loader->started)
        stats = running_stats(loader);
    const struct stl_totals totals = stl_pipeline_totals(&loader->pipeline);
    stats.epoch = totals.epoch;
    stats.batches = totals.batches;
    stats.rows = totals.rows;
    stats.bytes_delivered = totals.bytes;
    stats.gpu_hits = totals.gpu_hits;
    stats.host_hits = totals.host_hits;
    stats.misses = totals.rows - totals.gpu_hits - totals.host_hits;
    stats.bad_images = totals.bad_images;
    stats.wait_ns = totals.wait_ns;
    return STL_WRITE_SIZED(stl_loader_stats, out, &stats, err);
}
