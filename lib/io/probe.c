/* Asks the kernel how files are best read. */
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/kernel_files.h"
#include "base/math.h"
#include "base/random.h"
#include "base/system.h"
#include "io/engine.h"
#include "io/file.h"

#define SECTOR 512
#define CACHE_SAMPLES 32

/* A disk that takes fewer, as one on SATA does, gains from what the kernel sorts and merges. */
#define LEAST_DEPTH 128

/* The alignment that the file system states, 0 if it has no direct reads, or -1 if it is silent. */
static int64_t stated_alignment(int fd)
{
#ifdef STATX_DIOALIGN
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 &&
        (status.stx_mask & STATX_DIOALIGN))
        return status.stx_dio_offset_align
                   ? (int64_t)stl_max(status.stx_dio_offset_align, status.stx_dio_mem_align)
                   : 0;
#endif
    (void)fd;
    return -1;
}

/* Reads one unit of each size until one is accepted. */
static int64_t tried_alignment(int fd, stl_error *err)
{
    uint8_t *pages;
    int64_t result = stl_pages_map((void **)&pages, 2 * STL_PAGES_ALIGNMENT, err);
    if (result < 0)
        return result;
    /* A hole may be read at any alignment. */
    const off_t found = lseek(fd, 0, SEEK_DATA);
    const uint64_t data = found > 0 ? (uint64_t)found : 0;
    for (uint64_t size = SECTOR; !result && size <= STL_PAGES_ALIGNMENT; size *= 2) {
        ssize_t got;
        do
            got = pread(fd, pages + size, size, (off_t)stl_align_down(data, size));
        while (got < 0 && errno == EINTR);
        /* Any other failure is the reads' to report, with the rows that it concerns. */
        if (got >= 0 || errno != EINVAL)
            result = (int64_t)size;
    }
    stl_pages_unmap(pages, 2 * STL_PAGES_ALIGNMENT);
    return result;
}

int stl_file_prepare(struct stl_file *file, bool try_direct, stl_error *err)
{
    file->direct = false;
    file->alignment = 1;
    int fd = stl_source_reopen(file->source, try_direct ? O_DIRECT : 0, err);
    if (try_direct && (fd == -EINVAL || fd == -EOPNOTSUPP || fd == -EPERM))
        return stl_file_prepare(file, false, err);
    if (fd < 0)
        return fd;
    int64_t alignment = try_direct ? stated_alignment(fd) : 0;
    if (alignment < 0)
        alignment = tried_alignment(fd, err);
    close(fd);
    if (alignment > 0 && (uint64_t)alignment <= STL_PAGES_ALIGNMENT &&
        !(alignment & (alignment - 1))) {
        file->direct = true;
        file->alignment = (uint64_t)alignment;
    }
    return alignment < 0 ? (int)alignment : 0;
}

static long sectors_asked_by_thread(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_inblock : 0;
}

/* RWF_NOWAIT, because mincore lies and cachestat refuses on another user's file. It starts to read
 * a missing page, and returns that too if the disk is done before the kernel looks again. */
static bool reads_without_disk(int fd, uint64_t offset)
{
    char byte;
    const struct iovec vector = {&byte, 1};
    const long sectors = sectors_asked_by_thread();
    return preadv2(fd, &vector, 1, (off_t)offset, RWF_NOWAIT) == 1 &&
           sectors_asked_by_thread() == sectors;
}

static bool byte_is_cached(const struct stl_source *source, uint64_t offset)
{
    int fd = stl_source_reopen(source, 0, NULL);
    if (fd < 0)
        return false;
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    struct statfs system;
    const bool cached = (fstatfs(fd, &system) == 0 &&
                         (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC)) ||
                        reads_without_disk(fd, offset);
    close(fd);
    return cached;
}

static uint64_t bytes_on_disk(const struct stl_file *file)
{
    return stl_source_in_memory(file->source) ? 0 : file->source->bytes;
}

bool stl_files_are_cached(const struct stl_files *files)
{
    uint64_t total = 0;
    for (size_t i = 0; i < files->count; i++)
        total = stl_add_capped(total, bytes_on_disk(&files->all[i]));
    const uint64_t stratum = total / CACHE_SAMPLES;
    if (!stratum)
        return total > 0;

    /* A sample brings its page in, so each call must look at other pages. */
    const uint64_t key = stl_now_ns();
    const struct stl_file *file = files->all;
    uint64_t file_start = 0;
    unsigned missing = 0;
    for (uint64_t i = 0; i < CACHE_SAMPLES; i++) {
        const uint64_t at = i * stratum + stl_derive(key, i) % stratum;
        for (; at - file_start >= bytes_on_disk(file); file++)
            file_start += bytes_on_disk(file);
        missing += !byte_is_cached(file->source, at - file_start);
        if (missing > CACHE_SAMPLES / 4)
            return false;
    }
    return true;
}

/* How many requests one queue of a disk holds, or `otherwise`. A partition's folder lies in its
 * disk's. */
static uint64_t disk_tags(dev_t device, const char *root, uint64_t otherwise)
{
    char name[64];
    for (int partition = 1; partition >= 0; partition--) {
        snprintf(name, sizeof name, "sys/dev/block/%u:%u/%smq/0/nr_tags", major(device),
                 minor(device), partition ? "../" : "");
        otherwise = stl_read_number(root, name, "", otherwise);
    }
    return otherwise;
}

/* Reads that the disk has no room for wait in the kernel, where a worker competes with the reader
 * thread to pass them on. That costs more than keeping them back. */
size_t stl_files_depth(const struct stl_files *files, const char *root)
{
    const struct stat *first = NULL;
    for (size_t i = 0; i < files->count; i++) {
        const struct stl_source *source = files->all[i].source;
        if (stl_source_in_memory(source))
            continue;
        if (!first)
            first = &source->status;
        if (source->status.st_dev != first->st_dev)
            return STL_QUEUE_DEPTH;
    }
    const uint64_t tags = first ? disk_tags(first->st_dev, root, UINT64_MAX) : UINT64_MAX;
    return stl_clamp(tags, LEAST_DEPTH, STL_QUEUE_DEPTH);
}
