/* Saves a table as a .npy file: written beside its destination, flushed, then renamed over it. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/math.h"
#include "base/random.h"
#include "base/system.h"
#include "table/table.h"

/* A whole page, so that the rows lie on sectors for direct reads. */
#define HEADER_BYTES 4096
#define PREAMBLE_BYTES 10
#define MOST_LINKS 40
#define STRETCH_BYTES (32 * STL_MIB)

static void make_header(char *header, const stl_table *table)
{
    static const char *const codes[STL_DTYPES] = {
        [STL_BOOL] = "|b1",      [STL_UINT8] = "|u1",      [STL_INT8] = "|i1",
        [STL_UINT16] = "<u2",    [STL_INT16] = "<i2",      [STL_UINT32] = "<u4",
        [STL_INT32] = "<i4",     [STL_UINT64] = "<u8",     [STL_INT64] = "<i8",
        [STL_FLOAT16] = "<f2",   [STL_FLOAT32] = "<f4",    [STL_FLOAT64] = "<f8",
        [STL_COMPLEX64] = "<c8", [STL_COMPLEX128] = "<c16"};
    char descr[64];
    if (codes[table->dtype])
        snprintf(descr, sizeof descr, "'%s'", codes[table->dtype]);
    else
        snprintf(descr, sizeof descr, "[('%s', '|V%zu')]", stl_dtype_name(table->dtype),
                 stl_dtype_bytes(table->dtype));
    const int text_bytes = HEADER_BYTES - PREAMBLE_BYTES;
    const int used =
        snprintf(header, HEADER_BYTES,
                 "\x93NUMPY%c%c%c%c{'descr': %s, 'fortran_order': False, 'shape': %s, }", 1, 0,
                 text_bytes & 0xff, text_bytes >> 8, descr, SHAPE(table->shape, table->rank));
    memset(header + used, ' ', (size_t)(HEADER_BYTES - used));
    header[HEADER_BYTES - 1] = '\n';
}

static int write_all(int fd, const void *data, uint64_t bytes, const char *path, stl_error *err)
{
    for (uint64_t done = 0; done < bytes;) {
        const ssize_t written = write(fd, (const char *)data + done, bytes - done);
        if (written <= 0 && errno != EINTR)
            return stl_fail_errno(err, errno, "cannot save %s", QUOTED(path));
        done += written > 0 ? (uint64_t)written : 0;
    }
    return 0;
}

static int write_table(stl_table *table, int fd, const char *path, stl_error *err)
{
    char header[HEADER_BYTES];
    make_header(header, table);
    int rc = write_all(fd, header, sizeof header, path, err);
    if (rc < 0 || !table->on_device)
        return rc < 0 ? rc : write_all(fd, table->data, table->bytes, path, err);

    uint8_t *buffer = malloc(stl_clamp(table->bytes, 1, STRETCH_BYTES));
    rc = buffer ? 0 : stl_fail_memory(err);
    for (uint64_t at = 0; at < table->bytes && rc == 0; at += STRETCH_BYTES) {
        const uint64_t bytes = stl_min(table->bytes - at, STRETCH_BYTES);
        rc =
            stl_device_copy_now(table->device, buffer, table->data + at, bytes, table->stream, err);
        if (rc == 0)
            rc = write_all(fd, buffer, bytes, path, err);
    }
    free(buffer);
    return rc;
}

/* Where the file goes, and how it gets there. */
struct destination {
    char folder[PATH_MAX];
    const char *name;
    char draft[64];
    int folder_fd;
};

/* Writes where a chain of symbolic links ends, whether or not a file is there. The result has a
 * slash. Returns an errno. */
static int follow_links(char target[PATH_MAX], const char *path)
{
    if (snprintf(target, PATH_MAX, "%s%s", path[0] == '/' ? "/" : "./", path) >= PATH_MAX)
        return ENAMETOOLONG;
    for (int links = 0; links < MOST_LINKS; links++) {
        char link[PATH_MAX];
        const ssize_t length = readlink(target, link, sizeof link);
        if (length <= 0)
            return 0;
        char *end = link[0] == '/' ? target + 1 : strrchr(target, '/') + 1;
        if (end - target + length >= PATH_MAX)
            return ENAMETOOLONG;
        if (link[0] == '/')
            target[0] = '/';
        *(char *)mempcpy(end, link, (size_t)length) = '\0';
    }
    return ELOOP;
}

static int open_folder(struct destination *to, const char *path, stl_error *err)
{
    /* A symbolic link stays one: its target is replaced. */
    const int error = follow_links(to->folder, path);
    if (error)
        return stl_fail_errno(err, error, "cannot save %s", QUOTED(path));
    char *slash = strrchr(to->folder, '/');
    *slash = '\0';
    to->name = slash + 1;
    snprintf(to->draft, sizeof to->draft, ".stloader-%016" PRIx64 ".tmp",
             stl_derive(stl_now_ns(), (uint64_t)getpid() << 32 ^ (uintptr_t)to));
    to->folder_fd = open(to->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return to->folder_fd < 0 ? stl_fail_errno(err, errno, "cannot save %s", QUOTED(path)) : 0;
}

/* Where it can, makes a file without a name, which a crash cannot leave behind. */
static int open_draft(const struct destination *to, bool *named)
{
    int fd = access("/proc/self/fd", X_OK) == 0
                 ? openat(to->folder_fd, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666)
                 : -1;
    *named = fd < 0;
    return *named ? openat(to->folder_fd, to->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)
                  : fd;
}

/* As far as it is allowed: only root may give a file away, but a member may give it to its group.
 */
static void keep_owners(int fd, const struct stat *earlier)
{
    if (fchown(fd, earlier->st_uid, earlier->st_gid) != 0)
        (void)!fchown(fd, (uid_t)-1, earlier->st_gid);
}

static bool publish(const struct destination *to, int fd, bool named)
{
    char handle[64];
    snprintf(handle, sizeof handle, "/proc/self/fd/%d", fd);
    /* Not every file system can flush a folder. */
    return fsync(fd) == 0 &&
           (named || linkat(AT_FDCWD, handle, to->folder_fd, to->draft, AT_SYMLINK_FOLLOW) == 0) &&
           renameat(to->folder_fd, to->draft, to->folder_fd, to->name) == 0 &&
           (fsync(to->folder_fd) == 0 || errno == EINVAL);
}

static int save(stl_table *table, const char *path, stl_error *err)
{
    struct destination to;
    int rc = open_folder(&to, path, err);
    if (rc < 0)
        return rc;
    struct stat earlier;
    const bool replaces = fstatat(to.folder_fd, to.name, &earlier, 0) == 0;
    bool named = false;
    int fd = -1;
    if (!*to.name || (replaces && !S_ISREG(earlier.st_mode)))
        rc = stl_fail_errno(err, !*to.name || S_ISDIR(earlier.st_mode) ? EISDIR : EINVAL,
                            "cannot save %s, which is no regular file", QUOTED(path));
    else if (!replaces && access(path, F_OK) == 0) /* a link in /proc to a pipe or a memfd */
        rc = stl_fail_errno(err, EINVAL, "cannot save %s, which is in no folder", QUOTED(path));
    else if ((fd = open_draft(&to, &named)) < 0)
        rc = stl_fail_errno(err, errno, "cannot save %s", QUOTED(path));
    if (rc == 0 && replaces)
        fchmod(fd, earlier.st_mode & 0777);
    if (rc == 0 && (rc = write_table(table, fd, path, err)) == 0 && !publish(&to, fd, named))
        rc = stl_fail_errno(err, errno, "cannot save %s", QUOTED(path));
    if (rc == 0 && replaces)
        keep_owners(fd, &earlier);
    if (fd >= 0)
        close(fd);
    if (rc < 0 && fd >= 0)
        unlinkat(to.folder_fd, to.draft, 0);
    close(to.folder_fd);
    return rc;
}

int stl_table_save(stl_table *table, const char *path, stl_error *err)
{
    if (!path || !*path)
        return stl_fail_value(err, "saving needs a path");
    struct stl_scope scope;
    int rc = stl_table_enter(table, &scope, err);
    if (rc < 0)
        return rc;
    rc = stl_table_finish(table, err);
    return stl_table_leave(table, &scope, rc < 0 ? rc : save(table, path, err));
}
