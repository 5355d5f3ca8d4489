/* Picks how a loader's files are read, and says why. */
#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "loader/loader.h"

const char *stl_io_name(stl_io io)
{
    static const char *const names[] = {"auto", "direct", "buffered", "pread", "resident"};
    return (size_t)io < STL_COUNT_OF(names) ? names[io] : NULL;
}

static int choose_engine(stl_loader *loader, struct stl_io_choice *choice, stl_error *err)
{
    const stl_io io = loader->options.io;
    struct stl_engine **engine = &loader->reader.queue.engine;
    loader->reader.queue.depth = stl_files_depth(&loader->files, "");
    if (io != STL_IO_PREAD && stl_uring_create(engine, &choice->uring_refusal) == 0) {
        loader->choices.uses_io_uring = true;
        return 0;
    }
    if (io != STL_IO_DIRECT && io != STL_IO_BUFFERED)
        return stl_pread_create(engine, err);
    return stl_fail(err, choice->uring_refusal.kind, -choice->uring_refusal.code,
                    "io=\"%s\" cannot work, so use \"auto\" or \"pread\": %.200s", stl_io_name(io),
                    choice->uring_refusal.message);
}

int stl_loader_choose_io(stl_loader *loader, struct stl_io_choice *choice, stl_error *err)
{
    const stl_io io = loader->options.io;
    choice->cached = io != STL_IO_DIRECT && stl_files_are_cached(&loader->files);
    const bool direct = io != STL_IO_BUFFERED && !choice->cached;
    loader->choices = (stl_loader_stats){0};
    for (size_t i = 0; i < loader->files.count; i++) {
        struct stl_file *file = &loader->files.all[i];
        if (stl_source_in_memory(file->source))
            continue;
        int rc = stl_file_prepare(file, direct, err);
        if (rc < 0)
            return rc;
        if (io == STL_IO_DIRECT && !file->direct)
            return stl_fail(err, STL_ERROR_IO, EINVAL,
                            "io=\"direct\" cannot work, so use \"auto\" or \"buffered\": the file "
                            "system of %s refuses O_DIRECT",
                            QUOTED(file->source->name));
        if (direct && !file->direct)
            choice->direct_refusal = file->source;
        ++*(file->direct ? &loader->choices.direct_files : &loader->choices.buffered_files);
    }
    const bool any_file = loader->choices.direct_files || loader->choices.buffered_files;
    return any_file ? choose_engine(loader, choice, err) : 0;
}

static void add_reason(stl_loader *loader, const char *format, ...) STL_PRINTF(2, 3);

static void add_reason(stl_loader *loader, const char *format, ...)
{
    size_t used = strlen(loader->io_reason);
    if (used && used + 2 < sizeof loader->io_reason)
        used += (size_t)snprintf(loader->io_reason + used, 3, "; ");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(loader->io_reason + used, sizeof loader->io_reason - used, format, arguments);
    va_end(arguments);
}

static size_t largest_track(const stl_loader *loader)
{
    size_t largest = 0;
    for (size_t i = 1; i < loader->track_count; i++)
        if (stl_track_row_bytes(&loader->tracks[i]) > stl_track_row_bytes(&loader->tracks[largest]))
            largest = i;
    return largest;
}

static void explain_memory(stl_loader *loader, const struct stl_track *track,
                           const struct stl_share *share)
{
    const uint64_t bytes = stl_resident_bytes(track);
    if (loader->options.io != STL_IO_AUTO)
        add_reason(loader, "io=\"%s\" was asked for", stl_io_name(loader->options.io));
    else if (share->strategy == STL_RESIDENT)
        add_reason(loader, "the data, %s, fits in the memory budget of %s", BYTES(bytes),
                   BYTES(loader->budget.total));
    else if (share->strategy == STL_WINDOWS && loader->options.world_size > 1)
        add_reason(loader, "each rank reads only its own blocks");
    else if (loader->schedule.recipe.rows)
        add_reason(loader, "the data, %s, does not fit in the memory budget of %s", BYTES(bytes),
                   BYTES(loader->budget.total));

    if (share->strategy == STL_SWEEP)
        add_reason(loader, "sweeping the data costs less than a read for each row");
    if (share->strategy == STL_WINDOWS &&
        share->bytes < stl_windows_bytes(track, &loader->schedule) / 4 * 3)
        add_reason(loader,
                   "the shuffle's windows would use %s and have %s, so raise `memory` or lower "
                   "`shuffle_window`",
                   BYTES(stl_windows_bytes(track, &loader->schedule)), BYTES(share->bytes));
}

void stl_loader_explain_io(stl_loader *loader, const struct stl_io_choice *choice)
{
    static const char *const strategies[] = {[STL_STREAM] = "random",
                                             [STL_IN_PLACE] = "resident",
                                             [STL_RESIDENT] = "resident",
                                             [STL_WINDOWS] = "blocks",
                                             [STL_SWEEP] = "sweep"};
    stl_loader_stats *choices = &loader->choices;
    const struct stl_track *track = &loader->tracks[largest_track(loader)];
    const struct stl_share *share = &loader->shares[largest_track(loader)];
    const bool in_order = loader->options.batch_size && !loader->options.shuffle;
    choices->strategy =
        share->strategy == STL_STREAM && in_order ? "sequential" : strategies[share->strategy];
    choices->io_reason = loader->io_reason;
    choices->io = STL_IO_RESIDENT;
    loader->io_reason[0] = '\0';
    if (!loader->track_count || stl_track_in_memory(track)) {
        add_reason(loader, "the rows are in memory");
        return;
    }

    if (share->strategy != STL_RESIDENT)
        choices->io = !choices->uses_io_uring                            ? STL_IO_PREAD
                      : choices->direct_files >= choices->buffered_files ? STL_IO_DIRECT
                                                                         : STL_IO_BUFFERED;
    explain_memory(loader, track, share);
    if (loader->options.io != STL_IO_DIRECT && loader->options.io != STL_IO_BUFFERED)
        add_reason(loader, "it is %sin the page cache", choice->cached ? "" : "not ");
    if (choice->uring_refusal.code)
        add_reason(loader, "%.200s", choice->uring_refusal.message);
    if (choice->direct_refusal)
        add_reason(loader, "the file system of %s refuses O_DIRECT",
                   QUOTED(choice->direct_refusal->name));
}
