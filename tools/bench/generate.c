#include "generate.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#define CHUNK_BYTES (4 * MIB)
#define UNWRITTEN_BYTES (32 * CHUNK_BYTES)

static char path[PATH_MAX];

static const char *npy_descr(uint32_t dtype)
{
    static const char *const descrs[] = {
        [STL_BOOL] = "|b1",      [STL_UINT8] = "|u1",      [STL_INT8] = "|i1",
        [STL_UINT16] = "<u2",    [STL_INT16] = "<i2",      [STL_UINT32] = "<u4",
        [STL_INT32] = "<i4",     [STL_UINT64] = "<u8",     [STL_INT64] = "<i8",
        [STL_FLOAT16] = "<f2",   [STL_FLOAT32] = "<f4",    [STL_FLOAT64] = "<f8",
        [STL_COMPLEX64] = "<c8", [STL_COMPLEX128] = "<c16"};
    return dtype < COUNT_OF(descrs) ? descrs[dtype] : NULL;
}

static bool is_npy(const struct options *options)
{
    return strcmp(options->open.format, "npy") == 0;
}

static uint64_t row_bytes(const stl_open_options *open)
{
    uint64_t bytes = stl_dtype_bytes((stl_dtype)open->dtype);
    for (uint32_t i = 0; i < open->row_rank; i++)
        if (__builtin_mul_overflow(bytes, open->row_shape[i], &bytes))
            return UINT64_MAX;
    return bytes;
}

int generate_check(const struct options *options)
{
    const stl_open_options *open = &options->open;
    if (!is_npy(options) && strcmp(open->format, "raw") != 0)
        return FAIL("with no FILE, --format takes raw or npy, not %s", QUOTED(open->format));
    if (is_npy(options) && open->has_offset)
        return FAIL("--offset describes a raw file: leave it out with --format npy");
    if (is_npy(options) && !npy_descr(open->dtype))
        return FAIL("a .npy file cannot hold %s: use --format raw",
                    stl_dtype_name((stl_dtype)open->dtype));
    if (options->generated_bytes > INT64_MAX / 2 || open->offset > INT64_MAX / 2)
        return FAIL("--size or --offset is beyond any file");
    if (row_bytes(open) > options->generated_bytes)
        return FAIL("one row is larger than the dataset's %s: raise --size",
                    SIZE(options->generated_bytes));
    return 0;
}

/* Writes the header as NumPy pads it, and returns its length. */
static size_t npy_header(char *out, const stl_open_options *open, uint64_t rows)
{
    static const char magic[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0};
    const size_t prefix = sizeof magic + sizeof(uint16_t);
    char *at = out + prefix;
    at += sprintf(at, "{'descr': '%s', 'fortran_order': False, 'shape': (%" PRIu64,
                  npy_descr(open->dtype), rows);
    for (uint32_t i = 0; i < open->row_rank; i++)
        at += sprintf(at, ", %" PRIu64, open->row_shape[i]);
    at += sprintf(at, "), }");

    size_t bytes = round_up((size_t)(at - out) + 1, 64);
    memset(at, ' ', (size_t)(out + bytes - at));
    out[bytes - 1] = '\n';
    uint16_t text_bytes = (uint16_t)(bytes - prefix);
    memcpy(out, magic, sizeof magic);
    memcpy(out + sizeof magic, &text_bytes, sizeof text_bytes);
    return bytes;
}

static const char *choose_folder(void)
{
    const char *const folders[] = {getenv("TMPDIR"), "/var/tmp", "/tmp", "."};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        struct statfs system;
        if (folders[i] && access(folders[i], W_OK | X_OK) == 0 && !statfs(folders[i], &system) &&
            system.f_type != TMPFS_MAGIC && system.f_type != RAMFS_MAGIC)
            return folders[i];
    }
    complain("found no writable folder on a disk: name one with --dir");
    return NULL;
}

static void remove_file(void)
{
    unlink(path);
}

static void remove_and_end(int number)
{
    unlink(path);
    raise(number);
}

static int create_file(const char *folder)
{
    static const int endings[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                  SIGALRM, SIGXCPU, SIGXFSZ, SIGABRT};
    if ((size_t)snprintf(path, sizeof path, "%s/" PROGRAM "-XXXXXX", folder) >= sizeof path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    /* No signal may come between the file and its handlers. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    int fd = mkostemp(path, O_CLOEXEC);
    for (size_t i = 0; fd >= 0 && i < COUNT_OF(endings); i++) {
        struct sigaction old, ours = {.sa_handler = remove_and_end, .sa_flags = (int)SA_RESETHAND};
        if (sigaction(endings[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(endings[i], &ours, NULL);
    }
    if (fd >= 0)
        atexit(remove_file);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return fd;
}

static bool write_all(int fd, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t written = write(fd, (const char *)data + done, bytes - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(written, 0);
    }
    return true;
}

/* Keeps the disk busy and the page cache small: starts writing the newest chunk, drops an old one.
 * A failure here shows again in the final fdatasync. */
static void write_behind(int fd, uint64_t offset)
{
    sync_file_range(fd, (off_t)offset, CHUNK_BYTES, SYNC_FILE_RANGE_WRITE);
    if (offset >= UNWRITTEN_BYTES)
        posix_fadvise(fd, (off_t)(offset - UNWRITTEN_BYTES), CHUNK_BYTES, POSIX_FADV_DONTNEED);
}

static int write_rows(int fd, const struct options *options, const char *folder)
{
    const stl_open_options *open = &options->open;
    uint64_t rows = options->generated_bytes / row_bytes(open);
    char header[1024];
    size_t header_bytes = is_npy(options) ? npy_header(header, open, rows) : 0;
    uint64_t total = header_bytes + open->offset + rows * row_bytes(open);

    struct statfs system;
    if (fstatfs(fd, &system) == 0 && system.f_blocks &&
        system.f_bavail < total / (uint64_t)system.f_bsize)
        return FAIL("the dataset needs %s, and %s has %s free: lower --size, or give --dir",
                    SIZE(total), QUOTED(folder), SIZE(system.f_bavail * (uint64_t)system.f_bsize));

    uint64_t *chunk = buffer_allocate(CHUNK_BYTES);
    if (!chunk)
        return -1;
    uint64_t mask = open->dtype == STL_BOOL ? 0x0101010101010101 : UINT64_MAX;
    uint64_t random = 0;
    bool written = true;
    for (uint64_t offset = 0; offset < total && written; offset += CHUNK_BYTES) {
        progress("writing the dataset", (double)offset / (double)total);
        for (size_t i = 0; i < CHUNK_BYTES / sizeof *chunk; i++)
            chunk[i] = next_random(&random) & mask;
        if (offset == 0)
            memcpy(chunk, header, header_bytes);
        written = write_all(fd, chunk, MIN(CHUNK_BYTES, total - offset));
        if (written)
            write_behind(fd, offset);
    }
    int rc = 0;
    if (!written || fdatasync(fd) < 0)
        rc =
            FAIL("cannot write %s: %s; lower --size, or give --dir", QUOTED(path), strerror(errno));
    buffer_free(chunk, CHUNK_BYTES);
    return rc;
}

const char *generate_dataset(const struct options *options)
{
    const char *folder = options->folder ? options->folder : choose_folder();
    if (!folder)
        return NULL;
    int fd = create_file(folder);
    if (fd < 0) {
        complain("cannot make a dataset in %s: %s; name another folder with --dir", QUOTED(folder),
                 strerror(errno));
        return NULL;
    }
    int rc = write_rows(fd, options, folder);
    close(fd);
    return rc < 0 ? NULL : path;
}
