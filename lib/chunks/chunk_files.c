#include "chunks/chunk_files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/math.h"
#include "base/system.h"
#include "random.h"
#include "storage/file.h"
#include "storage/object.h"
#include "storage/paths.h"
#include "storage/url.h"

/* For a smaller file, asking the page cache would cost more than a direct read saves. */
#define LEAST_DIRECT_BYTES (64 * STL_KIB)

#define MOST_SEPARATOR_BYTES 8

struct stl_chunk_files {
    char *prefix;  /* absolute, or an address */
    char *witness; /* a local file that exists as long as the array does, or NULL */
    stl_remote *remote;
    char separator[MOST_SEPARATOR_BYTES + 1];
    uint32_t rank;
    uint64_t counts[STL_MAX_RANK]; /* of the chunks along each axis */
};

/* The end of a file's name: an index for each axis. */
struct key {
    char text[STL_MAX_RANK * (20 + MOST_SEPARATOR_BYTES) + 1];
};

static struct key spell_key(const struct stl_chunk_files *files, uint64_t index)
{
    uint64_t indices[STL_MAX_RANK];
    for (uint32_t i = files->rank; i--; index /= files->counts[i])
        indices[i] = index % files->counts[i];
    struct key key = {""};
    for (size_t i = 0, used = 0; i < files->rank; i++)
        used += (size_t)snprintf(key.text + used, sizeof key.text - used, "%s%" PRIu64,
                                 i ? files->separator : "", indices[i]);
    return key;
}

struct stl_phrase stl_chunk_files_quote(const struct stl_chunk_files *files, uint64_t index)
{
    return stl_phrase_quote(spell_key(files, index).text);
}

/* A copy of a path that stays right after a chdir. Returns NULL on failure. */
static char *make_absolute(const char *path)
{
    if (*path == '/' || stl_is_remote_address(path))
        return strdup(path);
    char folder[PATH_MAX + 1];
    if (!getcwd(folder, PATH_MAX))
        return NULL;
    const size_t length = strlen(folder);
    folder[length] = '/';
    return stl_join_text(folder, length + 1, path);
}

int stl_chunk_files_create(struct stl_chunk_files **out, const stl_chunk_options *options,
                           stl_error *err)
{
    if (!options->separator || strlen(options->separator) > MOST_SEPARATOR_BYTES)
        return stl_fail_value(err, "`prefix` needs a `separator` of at most %d bytes",
                              MOST_SEPARATOR_BYTES);
    struct stl_chunk_files *files = *out = calloc(1, sizeof *files);
    if (!files)
        return stl_fail_memory(err);
    snprintf(files->separator, sizeof files->separator, "%s", options->separator);
    files->rank = options->chunk_shape ? (uint32_t)options->rank : 1;
    for (uint32_t i = 0; i < files->rank; i++)
        files->counts[i] = options->chunk_shape
                               ? stl_div_up(options->shape[i], options->chunk_shape[i])
                               : options->chunk_count;
    if (stl_is_remote_address(options->prefix))
        files->remote = stl_remote_retain(options->remote);
    else if (options->path_count && !(files->witness = make_absolute(options->paths[0])))
        return stl_fail_memory(err);
    files->prefix = make_absolute(options->prefix);
    return files->prefix ? 0 : stl_fail_memory(err);
}

void stl_chunk_files_destroy(struct stl_chunk_files *files)
{
    if (!files)
        return;
    stl_remote_destroy(files->remote);
    free(files->prefix);
    free(files->witness);
    free(files);
}

const stl_remote *stl_chunk_files_remote(const struct stl_chunk_files *files)
{
    return files->remote;
}

static int check_size(const struct stl_chunk_task *task, const char *name, uint64_t bytes,
                      stl_error *err)
{
    if (bytes <= task->chunks->half_bytes)
        return 0;
    return stl_fail_value(err,
                          "chunk %" PRIu64 " of %s is damaged: the file %s has %" PRIu64
                          " bytes, which is too many for its shape",
                          task->index, task->chunks->label, QUOTED(name), bytes);
}

static int read_remote(const struct stl_chunk_files *files, const char *address,
                       struct stl_chunk_task *task, uint8_t *out, uint64_t *bytes, stl_error *err)
{
    struct stl_object *object = NULL;
    int64_t rc = stl_object_open(&object, address, files->remote, out, task->cancelled, err);
    task->requests++;
    if (rc < 0)
        return rc == -ENOENT ? 0 : (int)rc;
    *bytes = object->version.bytes;
    rc = check_size(task, object->name, *bytes, err);
    if (rc == 0 && *bytes > STL_OBJECT_PAGE_BYTES) {
        rc = stl_object_read(object, STL_OBJECT_PAGE_BYTES,
                             stl_align_up(*bytes, STL_OBJECT_PAGE_BYTES) - STL_OBJECT_PAGE_BYTES,
                             out + STL_OBJECT_PAGE_BYTES, task->cancelled, err);
        task->requests++;
    }
    stl_object_release(object);
    return rc < 0 ? (int)rc : 1;
}

/* For a file that could not be found. A dangling link or a lost folder is no absent chunk. */
static int confirm_absence(const struct stl_chunk_files *files, const char *path, stl_error *err)
{
    struct stat status;
    if (lstat(path, &status) == 0)
        return stl_fail_errno(err, ENOENT, "cannot follow the link %s", QUOTED(path));
    if (files->witness && stat(files->witness, &status) < 0)
        return stl_fail_errno(err, errno, "cannot read %s, and %s is gone too", QUOTED(path),
                              QUOTED(files->witness));
    return 0;
}

/* Reads the whole file past the page cache, unless it is there. Returns whether it did. */
static bool read_directly(int fd, stl_io io, uint8_t *out, uint64_t bytes)
{
    if (io == STL_IO_BUFFERED || (io != STL_IO_DIRECT && bytes < LEAST_DIRECT_BYTES))
        return false;
    /* The test brings a page into the cache, so the next one must look at another. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    if (io != STL_IO_DIRECT &&
        stl_reads_from_page_cache(fd, stl_scale(stl_mix(stl_now_ns()), bytes)))
        return false;
    if (fcntl(fd, F_SETFL, O_DIRECT) == 0 &&
        pread(fd, out, stl_align_up(bytes, STL_CHUNK_FILE_ALIGNMENT), 0) == (ssize_t)bytes)
        return true;
    fcntl(fd, F_SETFL, 0);
    return false;
}

static int read_local(const struct stl_chunk_files *files, const char *path,
                      struct stl_chunk_task *task, uint8_t *out, uint64_t *bytes, stl_error *err)
{
    struct stl_handle file;
    int rc = stl_handle_open(&file, path, NULL, err);
    if (rc < 0)
        return rc == -ENOENT ? confirm_absence(files, path, err) : rc;
    *bytes = file.version.bytes;
    task->requests++;
    rc = check_size(task, path, *bytes, err);
    if (rc == 0 && !read_directly(file.fd, task->io, out, *bytes))
        rc = stl_handle_read(&file, QUOTED(path), 0, out, *bytes, err);
    stl_handle_close(&file);
    return rc < 0 ? rc : 1;
}

int stl_chunk_files_read(const struct stl_chunk_files *files, struct stl_chunk_task *task,
                         uint8_t *out, uint64_t *bytes, stl_error *err)
{
    char *path =
        stl_join_text(files->prefix, strlen(files->prefix), spell_key(files, task->index).text);
    if (!path)
        return stl_fail_memory(err);
    const int rc = files->remote ? read_remote(files, path, task, out, bytes, err)
                                 : read_local(files, path, task, out, bytes, err);
    free(path);
    task->bytes_read += rc > 0 ? *bytes : 0;
    return rc;
}
