#include "array/source.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"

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
static size_t read_head(int fd, uint8_t *head, size_t bytes)
{
    ssize_t got;
    do
        got = pread(fd, head, bytes, 0);
    while (got < 0 && errno == EINTR);
    return got < 0 ? 0 : (size_t)got;
}

int stl_source_from_file(struct stl_source **out, const char *name, int fd, stl_error *err)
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
    source->bytes = (uint64_t)source->status.st_size;
    source->header_bytes = read_head(fd, source->head, sizeof source->head);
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

static bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool stl_source_same(const struct stl_source *a, const struct stl_source *b)
{
    if (stl_source_in_memory(a) || stl_source_in_memory(b))
        return a == b;
    return same_file(&a->status, &b->status) && a->bytes == b->bytes;
}

int stl_source_reopen(const struct stl_source *source, int flags, stl_error *err)
{
    int fd;
    do
        fd = open(source->path, O_RDONLY | O_CLOEXEC | flags);
    while (fd < 0 && errno == EINTR);
    if (fd < 0)
        return stl_fail_errno(err, errno, "cannot open %s", QUOTED(source->name));

    struct stat now;
    int rc = fd;
    if (fstat(fd, &now) != 0)
        rc = stl_fail_errno(err, errno, "cannot examine %s", QUOTED(source->name));
    else if (!same_file(&now, &source->status))
        rc = stl_fail(err, STL_ERROR_IO, ESTALE, "%s was replaced by another file after opening",
                      QUOTED(source->name));
    else if (now.st_size < source->status.st_size)
        rc =
            stl_fail(err, STL_ERROR_IO, EIO,
                     "%s was truncated after opening: it had %jd bytes, and now ends at offset %jd",
                     QUOTED(source->name), (intmax_t)source->status.st_size, (intmax_t)now.st_size);
    if (rc < 0)
        close(fd);
    return rc;
}

int stl_source_check_header(const struct stl_source *source, stl_error *err)
{
    int fd = source->header_bytes ? stl_source_reopen(source, 0, err) : 0;
    if (fd < 0 || !source->header_bytes)
        return fd;
    /* The kernel's read-ahead would make a cold file look cached. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    uint8_t head[sizeof source->head];
    const size_t bytes = read_head(fd, head, source->header_bytes);
    close(fd);
    if (memcmp(head, source->head, bytes) == 0)
        return 0;
    return stl_fail(err, STL_ERROR_IO, ESTALE, "%s was rewritten after opening: open it again",
                    QUOTED(source->name));
}

static int decode(struct stl_source *source, stl_error *err)
{
    int fd = stl_source_check_header(source, err);
    if (fd == 0)
        fd = stl_source_reopen(source, 0, err);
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
