#include "storage/io_choice.h"

#include "base/error.h"
#include "base/math.h"
#include "storage/descriptors.h"
#include "storage/object.h"
#include "storage/tasks.h"

#define LOCAL_READ_THREADS 32

/* These also wait while files are opened. Each holds a descriptor. */
#define FILE_SET_THREADS 64

const char *stl_io_name(stl_io io)
{
    static const char *const names[] = {"auto", "direct", "buffered", "pread", "resident"};
    return (size_t)io < STL_COUNT_OF(names) ? names[io] : NULL;
}

struct preparation {
    const struct stl_files *files;
    bool try_direct;
};

static int prepare_file(void *context, size_t index, stl_error *err)
{
    const struct preparation *preparation = context;
    struct stl_file *file = &preparation->files->all[index];
    return stl_source_is_local(file->source) ? stl_file_prepare(file, preparation->try_direct, err)
                                             : 0;
}

/* Counts the files of each kind, and notes the first local one that did not get O_DIRECT. */
static void count_files(const struct preparation *preparation, struct stl_io_choice *choice)
{
    const struct stl_files *files = preparation->files;
    for (const struct stl_file *file = files->all; file < files->all + files->count; file++) {
        choice->remote_files += stl_source_is_remote(file->source);
        if (file->source->set)
            choice->file_set = file->source;
        if (!stl_source_is_local(file->source))
            continue;
        ++*(file->direct ? &choice->direct_files : &choice->buffered_files);
        if (preparation->try_direct && !file->direct && !choice->direct_refusal)
            choice->direct_refusal = file->source;
    }
}

/* A remote read blocks a thread, so there is a thread for each connection. The same threads read
 * any local files of the loader. */
static int create_remote_engine(struct stl_io_choice *choice, const struct stl_files *files,
                                stl_error *err)
{
    size_t connections = 1;
    for (size_t i = 0; i < files->count; i++) {
        const struct stl_source *source = files->all[i].source;
        if (stl_source_is_remote(source))
            connections = stl_max(connections, source->object->remote->connections);
    }
    /* A few more reads than threads, so that a thread that finishes has its next read at hand. */
    choice->depth = connections + stl_div_up(connections, 4);
    return stl_read_threads_create(&choice->engine, connections, true, err);
}

/* Takes io_uring if it is allowed. Otherwise takes threads, unless `io` names a way that needs it.
 */
static int create_local_engine(struct stl_io_choice *choice, const struct stl_files *files,
                               stl_io io, stl_error *err)
{
    choice->depth = stl_files_depth(files, "");
    choice->uses_io_uring =
        io != STL_IO_PREAD && stl_uring_create(&choice->engine, &choice->uring_refusal) == 0;
    if (choice->uses_io_uring)
        return 0;
    if (io != STL_IO_DIRECT && io != STL_IO_BUFFERED)
        return stl_read_threads_create(&choice->engine, LOCAL_READ_THREADS, false, err);
    return stl_fail(err, choice->uring_refusal.kind, -choice->uring_refusal.code,
                    "io=\"%s\" cannot work, so use \"auto\" or \"pread\": %.200s", stl_io_name(io),
                    choice->uring_refusal.message);
}

int stl_choose_io(struct stl_io_choice *choice, struct stl_files *files, stl_io io, stl_error *err)
{
    *choice = (struct stl_io_choice){.cached = io != STL_IO_DIRECT && stl_files_are_cached(files)};
    struct preparation preparation = {files, io != STL_IO_BUFFERED && !choice->cached};
    const int rc = stl_run_tasks(prepare_file, &preparation, files->count, err);
    if (rc < 0)
        return rc;
    count_files(&preparation, choice);
    if (io == STL_IO_DIRECT && choice->direct_refusal)
        return stl_fail(err, STL_ERROR_IO, EINVAL,
                        "io=\"direct\" cannot work, so use \"auto\" or \"buffered\": the file "
                        "system of %s refuses O_DIRECT",
                        QUOTED(choice->direct_refusal->name));
    if (io == STL_IO_DIRECT && choice->file_set)
        return stl_fail_value(err,
                              "io=\"direct\" cannot work, so use \"auto\": rows that are files, "
                              "as those from %s, are read through the page cache",
                              QUOTED(choice->file_set->name));
    if (choice->remote_files)
        return create_remote_engine(choice, files, err);
    if (choice->file_set) {
        choice->depth = STL_QUEUE_DEPTH;
        return stl_read_threads_create(
            &choice->engine, stl_min(FILE_SET_THREADS, stl_descriptor_limit() / 4), false, err);
    }
    return choice->direct_files || choice->buffered_files
               ? create_local_engine(choice, files, io, err)
               : 0;
}
