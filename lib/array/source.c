#include "array/source.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"

static int create(struct stl_source **out, const char *name, stl_error *err)
{
    struct stl_source *source = calloc(1, sizeof *source);
    char *copy = strdup(name);
    if (!source || !copy) {
        free(source);
        free(copy);
        return stl_fail_memory(err);
    }
    source->name = copy;
    atomic_init(&source->references, 1);
    pthread_mutex_init(&source->decode_lock, NULL);
    *out = source;
    return 0;
}

/* Returns how many bytes there were. */
static size_t read_head(const struct stl_source *source, int fd, uint8_t *head, size_t bytes)
{
    size_t done = 0;
    while (done < bytes) {
        const ssize_t got =
            pread(fd, head + done, bytes - done, (off_t)(source->head_offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0 || errno != EINTR)
            break;
    }
    return done;
}

static uint64_t time_of_birth(int fd)
{
#ifdef STATX_BTIME
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &status) == 0 && (status.stx_mask & STATX_BTIME))
        return stl_time_ns((struct timespec){status.stx_btime.tv_sec, status.stx_btime.tv_nsec});
#endif
    (void)fd;
    return 0;
}

int stl_source_from_file(struct stl_source **out, const char *name, int fd, uint64_t head_offset,
                         stl_error *err)
{
    struct stl_source *source;
    int rc = create(&source, name, err);
    if (rc < 0)
        return rc;
    /* Absolute, because the file is opened again later, perhaps after a chdir. A file without a
     * name, such as a memfd under /proc/self/fd, keeps the path that reached it. */
    source->path = realpath(name, NULL);
    if (!source->path && errno == ENOENT)
        source->path = strdup(name);
    if (!source->path || fstat(fd, &source->status) != 0) {
        rc = stl_fail_errno(err, errno, "cannot examine %s", QUOTED(name));
        stl_source_release(source);
        return rc;
    }
    source->birth = time_of_birth(fd);
    source->bytes = (uint64_t)source->status.st_size;
    source->head_offset = head_offset;
    source->header_bytes = read_head(source, fd, source->head, sizeof source->head);
    *out = source;
    return 0;
}

int stl_source_from_memory(struct stl_source **out, const void *data, uint64_t bytes,
                           stl_error *err)
{
    int rc = create(out, "an array in memory", err);
    if (rc < 0)
        return rc;
    (*out)->data = data;
    (*out)->bytes = bytes;
    return 0;
}

struct stl_source *stl_source_retain(struct stl_source *source)
{
    atomic_fetch_add(&source->references, 1);
    return source;
}

void stl_source_release(struct stl_source *source)
{
    if (!source || atomic_fetch_sub(&source->references, 1) != 1)
        return;
    if (source->decode)
        free((void *)source->data);
    stl_type_clear(&source->type);
    pthread_mutex_destroy(&source->decode_lock);
    free(source->decode_context);
    free(source->decode_advice);
    free(source->path);
    free(source->name);
    free(source);
}

int stl_source_compare(const struct stl_source *a, const struct stl_source *b)
{
    if (stl_source_in_memory(a) != stl_source_in_memory(b))
        return stl_source_in_memory(a) ? -1 : 1;
    if (stl_source_in_memory(a))
        return stl_compare((uintptr_t)a, (uintptr_t)b);
    const uint64_t marks[][2] = {{a->status.st_dev, b->status.st_dev},
                                 {a->status.st_ino, b->status.st_ino},
                                 {a->birth, b->birth},
                                 {stl_time_ns(a->status.st_mtim), stl_time_ns(b->status.st_mtim)},
                                 {stl_time_ns(a->status.st_ctim), stl_time_ns(b->status.st_ctim)},
                                 {a->bytes, b->bytes}};
    for (size_t i = 0; i < STL_COUNT_OF(marks); i++)
        if (marks[i][0] != marks[i][1])
            return stl_compare(marks[i][0], marks[i][1]);
    /* Some file systems give two files one inode number. */
    return strcmp(a->path, b->path);
}

/* Whether the first `bytes` are as they were. A read's failure is left to those of the rows. */
static bool head_is_kept(const struct stl_source *source, int fd, size_t bytes)
{
    if (!bytes)
        return true;
    const int flags = fcntl(fd, F_GETFL);
    fcntl(fd, F_SETFL, flags & ~O_DIRECT);
    /* The kernel's read-ahead would make a cold file look cached. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    uint8_t head[sizeof source->head];
    bytes = read_head(source, fd, head, bytes);
    posix_fadvise(fd, 0, 0, POSIX_FADV_NORMAL);
    fcntl(fd, F_SETFL, flags);
    return memcmp(head, source->head, bytes) == 0;
}

/* Inode numbers settle nothing alone: ext4 gives a deleted file's to the next new one, and FUSE and
 * SMB may give a file a new one whenever it is not open. Nor do births: overlayfs copies a file
 * when it is opened for writing. */
static int check_file(const struct stl_source *source, int fd, stl_error *err)
{
    const struct stat *then = &source->status;
    struct stat now;
    if (fstat(fd, &now) != 0)
        return stl_fail_errno(err, errno, "cannot examine %s", QUOTED(source->name));
    const uint64_t birth = source->birth ? time_of_birth(fd) : 0;
    const bool seems_new = now.st_dev != then->st_dev || now.st_ino != then->st_ino ||
                           (birth && birth != source->birth);
    const bool written =
        now.st_size != then->st_size || stl_time_ns(now.st_mtim) != stl_time_ns(then->st_mtim);
    const bool touched = written || stl_time_ns(now.st_ctim) != stl_time_ns(then->st_ctim);
    if (seems_new && (written || !head_is_kept(source, fd, sizeof source->head)))
        return stl_fail(err, STL_ERROR_IO, ESTALE, "%s was replaced by another file after opening",
                        QUOTED(source->name));
    if (now.st_size < then->st_size)
        return stl_fail(
            err, STL_ERROR_IO, EIO,
            "%s was truncated after opening: it had %jd bytes, and now ends at offset %jd",
            QUOTED(source->name), (intmax_t)then->st_size, (intmax_t)now.st_size);
    if (touched && !head_is_kept(source, fd, source->header_bytes))
        return stl_fail(err, STL_ERROR_IO, ESTALE, "%s was rewritten after opening: open it again",
                        QUOTED(source->name));
    return 0;
}

int stl_source_reopen(const struct stl_source *source, int flags, stl_error *err)
{
    int fd;
    do
        fd = open(source->path, O_RDONLY | O_CLOEXEC | flags);
    while (fd < 0 && errno == EINTR);
    if (fd < 0)
        return stl_fail_errno(err, errno, "cannot open %s", QUOTED(source->name));
    const int rc = check_file(source, fd, err);
    if (rc == 0)
        return fd;
    close(fd);
    return rc;
}

static int decode(struct stl_source *source, stl_error *err)
{
    int fd = stl_source_reopen(source, 0, err);
    if (fd < 0)
        return fd;
    uint8_t *rows = malloc(stl_max(source->bytes, 1));
    int rc = rows ? source->decode(source, fd, rows, err) : stl_fail_memory(err);
    close(fd);
    if (rc < 0)
        free(rows);
    else
        source->data = rows;
    return rc;
}

int stl_source_load(struct stl_source *source, stl_error *err)
{
    if (!source->decode)
        return 0;
    /* A fork in mid-decoding leaves the lock held by a thread that the child lacks. */
    pid_t user = atomic_load(&source->lock_user);
    if (user && user != getpid() &&
        atomic_compare_exchange_strong(&source->lock_user, &user, getpid()))
        pthread_mutex_init(&source->decode_lock, NULL);
    atomic_store(&source->lock_user, getpid());
    pthread_mutex_lock(&source->decode_lock);
    int rc = source->data ? 0 : decode(source, err);
    pthread_mutex_unlock(&source->decode_lock);
    return rc;
}
