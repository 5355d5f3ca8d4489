#include "format/files.h"

#include <stdlib.h>

#include "array/ragged.h"
#include "storage/file_set.h"
#include "storage/url.h"

bool stl_is_by_product(const char *name, size_t length)
{
    static const char *const others[] = {"__MACOSX", "@eaDir", "lost+found", "__pycache__"};
    for (size_t i = 0; i < STL_COUNT_OF(others); i++)
        if (length == strlen(others[i]) && !memcmp(name, others[i], length))
            return true;
    const bool is_dots = length <= 2 && !memcmp(name, "..", length);
    return !is_dots && *name == '.';
}

int stl_array_from_local_files(stl_array **out, const char *name, struct stl_paths *paths,
                               stl_error *err)
{
    struct stl_source *source = NULL;
    int rc = stl_source_from_files(&source, name, paths, err);
    if (rc < 0)
        return rc;
    const struct stl_stored bytes = {.source = source, .rank = 1, .shape = {source->bytes}};
    stl_array *values = NULL;
    rc = stl_array_from_stored(&values, &bytes, 1, err);
    if (rc == 0)
        rc = stl_array_ragged(out, values, (const int64_t *)source->set->starts,
                              source->set->paths.count, err);
    stl_array_destroy(values);
    stl_source_release(source);
    return rc;
}

/* Each remote file is a shard of its own, and costs a request to open. */
static int open_as_shards(stl_array **out, const struct stl_paths *paths, stl_remote *remote,
                          stl_error *err)
{
    const stl_open_options options = {
        .size = sizeof options, .dtype = STL_UINT8, .format = "raw", .remote = remote};
    stl_array *values;
    int rc = stl_array_open_shards(&values, (const char *const *)paths->names, paths->count,
                                   &options, err);
    if (rc < 0)
        return rc;
    uint64_t *offsets = calloc(values->shard_count + 1, sizeof *offsets);
    for (size_t i = 0; offsets && i < values->shard_count; i++)
        offsets[i + 1] = offsets[i] + values->shards[i].rows;
    rc = offsets ? stl_array_from_offsets(out, values, offsets, values->shard_count, err)
                 : stl_fail_memory(err);
    stl_array_destroy(values);
    return rc;
}

static int open_listed(stl_array **out, struct stl_paths *paths, stl_remote *remote, stl_error *err)
{
    for (size_t i = 0; i < paths->count; i++)
        if (stl_is_remote_address(paths->names[i]))
            return open_as_shards(out, paths, remote, err);
    return stl_array_from_local_files(out, paths->names[0], paths, err);
}

int stl_array_from_files(stl_array **out, const char *const *paths, size_t count,
                         stl_remote *remote, stl_error *err)
{
    if (!paths || !count)
        return stl_fail_value(err, "the list of files is empty: an array needs at least one");
    struct stl_paths list = {0};
    int rc = 0;
    for (size_t i = 0; i < count && rc == 0; i++) {
        char *path = paths[i] ? stl_expand_home(paths[i]) : NULL;
        rc = path       ? stl_paths_add(&list, path, "", err)
             : paths[i] ? stl_fail_memory(err)
                        : stl_fail_value(err, "path %zu is NULL", i);
        free(path);
    }
    if (rc == 0)
        rc = open_listed(out, &list, remote, err);
    stl_paths_clear(&list);
    return rc;
}

int stl_array_from_matching_files(stl_array **out, const char *pattern, stl_remote *remote,
                                  stl_error *err)
{
    if (!pattern)
        return stl_fail_value(err, "the pattern is NULL");
    stl_remote *own = NULL;
    struct stl_paths paths = {0};
    struct stl_warnings warnings = {0};
    int rc = !remote && stl_is_remote_address(pattern) ? stl_remote_create(&own, NULL, err) : 0;
    remote = own ? own : remote;
    if (rc == 0)
        rc = stl_paths_find(&paths, pattern, remote, &warnings, err);
    if (rc == 0)
        rc = open_listed(out, &paths, remote, err);
    if (rc == 0)
        stl_warnings_take(&(*out)->warnings, &warnings);
    stl_warnings_clear(&warnings);
    stl_paths_clear(&paths);
    stl_remote_destroy(own);
    return rc;
}
