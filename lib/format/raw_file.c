#include "format/raw_file.h"

#include <stdlib.h>

#include "base/error.h"
#include "storage/paths.h"
#include "storage/url.h"

/* An stl_raw_file is a source under another name. */
static const struct stl_source *source_of(const stl_raw_file *file)
{
    return (const struct stl_source *)file;
}

int stl_source_from_path(struct stl_source **out, const char *path, stl_remote *remote,
                         stl_error *err)
{
    char *expanded = stl_expand_home(path);
    if (!expanded)
        return stl_fail_memory(err);
    struct stl_handle file;
    int rc = stl_handle_open(&file, expanded, remote, err);
    if (rc == 0) {
        /* Where the header ends is not known, so any change of the file's start counts. */
        rc = stl_source_from_file(out, &file, 0, UINT64_MAX, err);
        stl_handle_close(&file);
    }
    free(expanded);
    return rc;
}

/* Makes the default settings if the path is remote and there are none. `*made` gets those. */
static int choose_remote(const char *path, stl_remote **remote, stl_remote **made, stl_error *err)
{
    *made = NULL;
    if (!path)
        return stl_fail_value(err, "a path is NULL");
    const int rc = *remote || !stl_is_remote_address(path) ? 0 : stl_remote_create(made, NULL, err);
    *remote = *made ? *made : *remote;
    return rc;
}

int stl_find_files(const char *pattern, stl_remote *remote, stl_path_visitor visit, void *context,
                   stl_error *err)
{
    stl_remote *made;
    struct stl_paths paths = {0};
    struct stl_warnings warnings = {0};
    int rc = choose_remote(pattern, &remote, &made, err);
    if (rc == 0)
        rc = visit ? stl_paths_find(&paths, pattern, remote, &warnings, err)
                   : stl_fail_value(err, "the visitor is NULL");
    /* There is no array to hold a warning, and a shard must not be left out in silence. */
    if (rc == 0 && warnings.count)
        rc = stl_fail_value(err, "%s", stl_warning_at(&warnings, 0));
    for (size_t i = 0; rc == 0 && i < paths.count; i++)
        rc = visit(context, paths.names[i]);
    stl_warnings_clear(&warnings);
    stl_paths_clear(&paths);
    stl_remote_destroy(made);
    return rc;
}

int stl_raw_file_open(stl_raw_file **out, const char *path, stl_remote *remote, stl_error *err)
{
    if (!out)
        return stl_fail_value(err, "there is nowhere to return the file: `out` is NULL");
    stl_remote *made;
    struct stl_source *source = NULL;
    int rc = choose_remote(path, &remote, &made, err);
    if (rc == 0 && (rc = stl_source_from_path(&source, path, remote, err)) == 0)
        *out = (stl_raw_file *)source;
    stl_remote_destroy(made);
    return rc;
}

void stl_raw_file_close(stl_raw_file *file)
{
    stl_source_release((struct stl_source *)file);
}

uint64_t stl_raw_file_bytes(const stl_raw_file *file)
{
    return source_of(file)->bytes;
}

const char *stl_raw_file_name(const stl_raw_file *file)
{
    return source_of(file)->name;
}

int stl_raw_file_read(const stl_raw_file *file, uint64_t offset, void *out, uint64_t count,
                      stl_error *err)
{
    const struct stl_source *source = source_of(file);
    if (offset > source->bytes || count > source->bytes - offset)
        return stl_fail_value(err,
                              "%s is cut short or damaged: it has %" PRIu64 " bytes, and %" PRIu64
                              " are needed at offset %" PRIu64,
                              QUOTED(source->name), source->bytes, count, offset);
    struct stl_handle handle;
    int rc = stl_source_open_handle(source, &handle, err);
    if (rc < 0)
        return rc;
    rc = stl_handle_read(&handle, QUOTED(source->name), offset, out, count, err);
    stl_handle_close(&handle);
    return rc;
}
