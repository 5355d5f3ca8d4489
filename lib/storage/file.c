#include "storage/file.h"

#include <stdlib.h>

#include "base/error.h"
#include "storage/descriptors.h"
#include "storage/object.h"
#include "storage/tasks.h"

static int compare_source_pointers(const void *a, const void *b)
{
    return stl_source_compare(*(struct stl_source *const *)a, *(struct stl_source *const *)b);
}

static int compare_source_with_file(const void *source, const void *file)
{
    return stl_source_compare(source, ((const struct stl_file *)file)->source);
}

/* The disk cache of remote files works in whole pages. A local file's alignment is found later, by
 * stl_file_prepare. */
static uint64_t initial_alignment(const struct stl_source *source)
{
    return stl_source_is_remote(source) && stl_object_is_cached(source->object)
               ? STL_OBJECT_PAGE_BYTES
               : 1;
}

int stl_files_init(struct stl_files *files, struct stl_source **sources, size_t count,
                   stl_error *err)
{
    qsort(sources, count, sizeof(struct stl_source *), compare_source_pointers);
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++)
        if (!distinct || stl_source_compare(sources[distinct - 1], sources[i]) != 0)
            sources[distinct++] = sources[i];

    *files = (struct stl_files){.all = calloc(distinct + 1, sizeof *files->all)};
    if (!files->all)
        return stl_fail_memory(err);
    for (; files->count < distinct; files->count++)
        files->all[files->count] =
            (struct stl_file){.source = sources[files->count],
                              .alignment = initial_alignment(sources[files->count]),
                              .is_remote = stl_source_is_remote(sources[files->count])};
    return 0;
}

void stl_files_clear(struct stl_files *files)
{
    if (files->all)
        stl_descriptors_close(files->all, files->count);
    free(files->all);
    *files = (struct stl_files){0};
}

bool stl_files_have_chunks(const struct stl_files *files)
{
    for (size_t i = 0; i < files->count; i++)
        if (files->all[i].chunks)
            return true;
    return false;
}

struct stl_file *stl_files_find(const struct stl_files *files, const struct stl_source *source)
{
    return bsearch(source, files->all, files->count, sizeof *files->all, compare_source_with_file);
}

static int load_file(void *files, size_t index, stl_error *err)
{
    const struct stl_file *file = (struct stl_file *)files + index;
    return file->chunks ? 0 : stl_source_load(file->source, err);
}

int stl_files_load(const struct stl_files *files, stl_error *err)
{
    return stl_run_tasks(load_file, files->all, files->count, err);
}

uint64_t stl_file_request_cost(const struct stl_file *file)
{
    return file->is_remote ? STL_REMOTE_REQUEST_BYTES : 0;
}

uint64_t stl_files_memory_bytes(const struct stl_files *files)
{
    uint64_t bytes = files->count * sizeof *files->all;
    for (size_t i = 0; i < files->count; i++)
        bytes += stl_source_memory_bytes(files->all[i].source);
    return bytes;
}
