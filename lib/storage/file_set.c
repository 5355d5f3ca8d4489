#include "storage/file_set.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/math.h"
#include "base/starts.h"
#include "base/system.h"
#include "random.h"
#include "storage/handle.h"
#include "storage/tasks.h"

/* So many make a task that counts as slow, even if Linux has them cached, and so gets threads. */
#define FILES_IN_TASK 256

/* A path, and what malloc and the lists add to it. */
#define FILE_OVERHEAD_BYTES 40

/* Returns the file's absolute path, which may be in `room`. One that is too long for that is also
 * too long for Linux, which then says so. */
static const char *absolute_path(const struct stl_file_set *set, size_t index,
                                 char room[PATH_MAX + 1])
{
    const char *path = set->paths.names[index];
    if (*path == '/' || !*path)
        return path;
    snprintf(room, PATH_MAX + 1, "%s%s", set->folder, path);
    return room;
}

struct survey {
    const struct stl_file_set *set;
    uint64_t *sizes; /* may be NULL */
    _Atomic uint64_t version;
};

static int examine_files(void *context, size_t task, stl_error *err)
{
    struct survey *survey = context;
    const struct stl_file_set *set = survey->set;
    const size_t first = task * FILES_IN_TASK;
    uint64_t hash = task;
    for (size_t i = first; i < stl_min(first + FILES_IN_TASK, set->paths.count); i++) {
        const char *name = set->paths.names[i];
        char room[PATH_MAX + 1];
        struct stat status;
        if (stat(absolute_path(set, i, room), &status) != 0)
            return stl_fail_errno(err, errno, "cannot open %s", QUOTED(name));
        if (!S_ISREG(status.st_mode))
            return stl_fail_value(err, "%s is %s, not a regular file", QUOTED(name),
                                  S_ISDIR(status.st_mode) ? "a directory" : "a pipe or a device");
        const uint64_t version[] = {status.st_dev,
                                    status.st_ino,
                                    (uint64_t)status.st_size,
                                    stl_time_ns(status.st_mtim),
                                    stl_time_ns(status.st_ctim),
                                    stl_hash_text(name, strlen(name))};
        for (size_t k = 0; k < STL_COUNT_OF(version); k++)
            hash = stl_derive(hash, version[k]);
        if (survey->sizes)
            survey->sizes[i] = (uint64_t)status.st_size;
    }
    survey->version += hash;
    return 0;
}

static int survey_files(struct survey *survey, stl_error *err)
{
    return stl_run_tasks(examine_files, survey, stl_div_up(survey->set->paths.count, FILES_IN_TASK),
                         err);
}

int stl_file_set_version(const struct stl_file_set *set, uint64_t *version, stl_error *err)
{
    struct survey survey = {.set = set};
    const int rc = survey_files(&survey, err);
    *version = survey.version;
    return rc;
}

/* Fills in all but the paths. */
static int measure(struct stl_file_set *set, stl_error *err)
{
    /* If the current folder has been removed, relative paths fail by themselves. */
    char folder[PATH_MAX];
    if (!getcwd(folder, sizeof folder))
        strcpy(folder, ".");
    set->folder = stl_join_text(folder, strlen(folder), "/");
    set->starts = calloc(set->paths.count + 1, sizeof *set->starts);
    if (!set->folder || !set->starts)
        return stl_fail_memory(err);
    struct survey survey = {.set = set, .sizes = set->starts + 1};
    const int rc = survey_files(&survey, err);
    set->version = survey.version;
    for (size_t i = 0; i < set->paths.count; i++) {
        set->starts[i + 1] = stl_add_capped(set->starts[i], set->starts[i + 1]);
        set->memory_bytes += strlen(set->paths.names[i]) + FILE_OVERHEAD_BYTES;
    }
    return rc;
}

int stl_file_set_create(struct stl_file_set **out, struct stl_paths *paths, stl_error *err)
{
    struct stl_file_set *set = calloc(1, sizeof *set);
    if (!set) {
        stl_paths_clear(paths);
        return stl_fail_memory(err);
    }
    set->paths = *paths;
    *paths = (struct stl_paths){0};
    const int rc = measure(set, err);
    if (rc < 0)
        stl_file_set_destroy(set);
    else
        *out = set;
    return rc;
}

void stl_file_set_destroy(struct stl_file_set *set)
{
    if (!set)
        return;
    stl_paths_clear(&set->paths);
    free(set->folder);
    free(set->starts);
    free(set);
}

size_t stl_file_set_find(const struct stl_file_set *set, uint64_t offset)
{
    return stl_first_above(set->starts, set->paths.count, offset) - 1;
}

static int read_file(const struct stl_file_set *set, size_t index, uint64_t offset, uint64_t count,
                     uint8_t *out, stl_error *err)
{
    char room[PATH_MAX + 1];
    struct stl_handle file = {.name = set->paths.names[index]};
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    file.fd = stl_open_regular_file(absolute_path(set, index, room), file.name, O_NONBLOCK,
                                    &file.version, err);
    if (file.fd < 0)
        return file.fd;
    const uint64_t listed = set->starts[index + 1] - set->starts[index];
    const int rc =
        file.version.bytes == listed
            ? stl_handle_read(&file, QUOTED(file.name), offset, out, count, err)
            : stl_fail(err, STL_ERROR_IO, ESTALE,
                       "%s had %" PRIu64 " bytes when it was listed, and now has %" PRIu64
                       ": list the files again",
                       QUOTED(file.name), listed, file.version.bytes);
    stl_handle_close(&file);
    return rc;
}

int64_t stl_file_set_read(const struct stl_file_set *set, uint64_t offset, uint64_t count,
                          uint8_t *out, stl_error *err)
{
    count = stl_min(count, stl_sub_capped(set->starts[set->paths.count], offset));
    for (uint64_t done = 0; done < count;) {
        const size_t index = stl_file_set_find(set, offset + done);
        const uint64_t bytes = stl_min(count - done, set->starts[index + 1] - (offset + done));
        const int rc =
            read_file(set, index, offset + done - set->starts[index], bytes, out + done, err);
        if (rc < 0)
            return rc;
        done += bytes;
    }
    return (int64_t)count;
}
