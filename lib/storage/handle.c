#include "storage/handle.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/math.h"
#include "base/system.h"
#include "storage/object.h"

#define LARGEST_BUFFER (4 * STL_MIB)

static uint64_t birth_time_ns(int fd)
{
#ifdef STATX_BTIME
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &status) == 0 && (status.stx_mask & STATX_BTIME))
        return stl_time_ns((struct timespec){status.stx_btime.tv_sec, status.stx_btime.tv_nsec});
#endif
    (void)fd;
    return 0;
}

static int read_version(int fd, const char *name, struct stl_file_version *version, stl_error *err)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return stl_fail_errno(err, errno, "cannot examine %s", QUOTED(name));
    if (S_ISDIR(status.st_mode))
        return stl_fail(err, STL_ERROR_IO, EISDIR,
                        "%s is a directory: name the files in it, with a glob such as *.npy or "
                        "*.jpg. A folder of Zarr or Parquet opens only in Python",
                        QUOTED(name));
    if (!S_ISREG(status.st_mode))
        return stl_fail_value(err,
                              "%s is a %s, not a regular file: rows are read at any offset, so "
                              "save the data to a file first",
                              QUOTED(name), S_ISFIFO(status.st_mode) ? "pipe" : "device");
    *version = (struct stl_file_version){.device = status.st_dev,
                                         .inode = status.st_ino,
                                         .birth_ns = birth_time_ns(fd),
                                         .modified_ns = stl_time_ns(status.st_mtim),
                                         .changed_ns = stl_time_ns(status.st_ctim),
                                         .bytes = (uint64_t)status.st_size};
    return 0;
}

int stl_open_regular_file(const char *path, const char *name, int flags,
                          struct stl_file_version *version, stl_error *err)
{
    int fd;
    do
        fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | flags);
    while (fd < 0 && errno == EINTR);
    if (fd < 0)
        return stl_fail_errno(err, errno, "cannot open %s", QUOTED(name));
    const int rc = read_version(fd, name, version, err);
    if (rc == 0)
        return fd;
    close(fd);
    return rc;
}

static uint64_t hash_of(const char *text)
{
    return text ? stl_hash_text(text, strlen(text)) : 0;
}

static int open_remote_file(struct stl_handle *handle, const char *address, stl_remote *remote,
                            stl_error *err)
{
    handle->buffer = malloc(STL_OBJECT_PAGE_BYTES);
    if (!handle->buffer)
        return stl_fail_memory(err);
    const int rc = stl_object_open(&handle->object, address, remote, handle->buffer, NULL, err);
    if (rc < 0) {
        free(handle->buffer);
        return rc;
    }
    const struct stl_object_version *version = &handle->object->version;
    handle->name = handle->object->name;
    handle->version = (struct stl_file_version){.device = hash_of(remote->endpoint_url),
                                                .inode = hash_of(address),
                                                .modified_ns = stl_object_version_hash(version),
                                                .bytes = version->bytes};
    handle->buffer_bytes = stl_min(STL_OBJECT_PAGE_BYTES, version->bytes);
    return 0;
}

/* For a path that does not exist, and looks like an address such as gs://bucket/key. */
static int fail_unknown_scheme(const char *path, stl_error *err)
{
    char *name = stl_public_address(path);
    stl_error_set(err, STL_ERROR_IO, ENOENT,
                  "cannot open %s: only local files and s3://, https:// and http:// addresses are "
                  "read, so download or mount it first",
                  QUOTED(name ? name : "the address"));
    free(name);
    return -ENOENT;
}

int stl_handle_open(struct stl_handle *handle, const char *path, stl_remote *remote, stl_error *err)
{
    *handle = (struct stl_handle){.name = path};
    if (remote && stl_is_remote_address(path))
        return open_remote_file(handle, path, remote, err);
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    handle->fd = stl_open_regular_file(path, path, O_NONBLOCK, &handle->version, err);
    if (handle->fd == -ENOENT && strstr(path, "://"))
        return fail_unknown_scheme(path, err);
    return handle->fd < 0 ? handle->fd : 0;
}

void stl_handle_close(struct stl_handle *handle)
{
    if (!handle->object)
        close(handle->fd);
    stl_object_release(handle->object);
    free(handle->buffer);
}

/* Fills the buffer with the pages that hold `count` bytes at `offset`, or as many as one request
 * may bring. While reads follow one another, as in a gzip file, each request is twice the last. */
static int refill_buffer(struct stl_handle *handle, uint64_t offset, uint64_t count, stl_error *err)
{
    const bool follows = offset == handle->buffer_offset + handle->buffer_bytes;
    const uint64_t start = stl_align_down(offset, STL_OBJECT_PAGE_BYTES);
    const uint64_t wanted = stl_max(offset - start + count, follows ? 2 * handle->buffer_bytes : 0);
    const uint64_t length = stl_align_up(stl_min(wanted, LARGEST_BUFFER), STL_OBJECT_PAGE_BYTES);
    free(handle->buffer);
    handle->buffer = malloc(length);
    const int64_t got =
        handle->buffer ? stl_object_read(handle->object, start, length, handle->buffer, NULL, err)
                       : stl_fail_memory(err);
    handle->buffer_offset = start;
    handle->buffer_bytes = got > 0 ? (uint64_t)got : 0;
    return got < 0 ? (int)got : 0;
}

static int read_remote(struct stl_handle *handle, const char *label, uint64_t offset, uint8_t *out,
                       uint64_t count, stl_error *err)
{
    if (count && stl_add_capped(offset, count) > handle->version.bytes)
        return stl_fail_value(err, "%s ends before offset %" PRIu64, label, offset + count);
    for (uint64_t done = 0; done < count;) {
        const uint64_t at = offset + done - handle->buffer_offset;
        if (at >= handle->buffer_bytes) {
            const int rc = refill_buffer(handle, offset + done, count - done, err);
            if (rc < 0)
                return rc;
            continue;
        }
        const uint64_t piece = stl_min(count - done, handle->buffer_bytes - at);
        memcpy(out + done, handle->buffer + at, piece);
        done += piece;
    }
    return 0;
}

static int read_local(int fd, const char *label, uint64_t offset, uint8_t *out, uint64_t count,
                      stl_error *err)
{
    for (uint64_t done = 0; done < count;) {
        const ssize_t got = pread(fd, out + done, count - done, (off_t)(offset + done));
        if (got < 0 && errno != EINTR && errno != EAGAIN)
            return stl_fail_errno(err, errno, "cannot read %s at offset %" PRIu64, label,
                                  offset + done);
        if (got == 0)
            return stl_fail(err, STL_ERROR_IO, EIO,
                            "%s was truncated while it was read: it ends at offset %" PRIu64, label,
                            offset + done);
        done += got > 0 ? (uint64_t)got : 0;
    }
    return 0;
}

int stl_handle_read(struct stl_handle *handle, const char *label, uint64_t offset, void *out,
                    uint64_t count, stl_error *err)
{
    if (handle->object)
        return read_remote(handle, label, offset, out, count, err);
    const size_t start_bytes = stl_min(sizeof handle->start, handle->version.bytes);
    if (!count || stl_add_capped(offset, count) > start_bytes)
        return read_local(handle->fd, label, offset, out, count, err);
    if (!handle->start_bytes) {
        const int rc = read_local(handle->fd, label, 0, handle->start, start_bytes, err);
        if (rc < 0)
            return rc;
        handle->start_bytes = start_bytes;
    }
    memcpy(out, handle->start + offset, count);
    return 0;
}
