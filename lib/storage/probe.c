/* Asks the kernel how files are best read: whether they allow O_DIRECT and with what alignment,
 * whether they are in the page cache, and how many reads their disk takes at once. */
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/kernel_files.h"
#include "base/math.h"
#include "base/system.h"
#include "random.h"
#include "storage/engine.h"
#include "storage/file.h"
#include "storage/tasks.h"

#define SECTOR 512
#define CACHE_SAMPLES 32
#define MOST_MISSING_SAMPLES (CACHE_SAMPLES / 4)

/* The page cache answers a read in a few microseconds, and an SSD in about a hundred. */
#define CACHED_READ_NS 50000

/* Keep this many reads in flight even if the disk takes fewer, as on SATA. The kernel then sorts
 * and merges those that wait. */
#define LEAST_DEPTH 128

/* The alignment that the file system states for O_DIRECT. Returns 0 if it has no direct reads, and
 * -1 if it does not say. */
static int64_t alignment_from_statx(int fd)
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

/* Finds the alignment for O_DIRECT by reading 512 bytes, then 1,024 and so on, until a read is
 * accepted. Returns 0 if none is. */
static int64_t alignment_by_trial(int fd, stl_error *err)
{
    uint8_t *pages;
    int64_t result = stl_pages_map((void **)&pages, 2 * STL_PAGES_ALIGNMENT, err);
    if (result < 0)
        return result;
    /* Read where there is data, because a hole can be read at any alignment. */
    const off_t found = lseek(fd, 0, SEEK_DATA);
    const uint64_t data = found > 0 ? (uint64_t)found : 0;
    for (uint64_t size = SECTOR; !result && size <= STL_PAGES_ALIGNMENT; size *= 2) {
        ssize_t got;
        do
            got = pread(fd, pages + size, size, (off_t)stl_align_down(data, size));
        while (got < 0 && errno == EINTR);
        /* Only EINVAL means a wrong alignment. The reads of the rows will report other failures. */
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
    int64_t alignment = try_direct ? alignment_from_statx(fd) : 0;
    if (alignment < 0)
        alignment = alignment_by_trial(fd, err);
    if (alignment > 0 && (uint64_t)alignment <= STL_PAGES_ALIGNMENT &&
        !(alignment & (alignment - 1))) {
        file->direct = true;
        file->alignment = (uint64_t)alignment;
    }
    close(fd);
    return alignment < 0 ? (int)alignment : 0;
}

static struct rusage usage_of_thread(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage;
}

/* Reads one byte in the ordinary way, and returns whether that was quick and never slept. */
static bool reads_without_waiting(int fd, uint64_t offset)
{
    char byte;
    const long sleeps = usage_of_thread().ru_nvcsw;
    const uint64_t start_ns = stl_now_ns();
    return pread(fd, &byte, 1, (off_t)offset) == 1 && stl_now_ns() - start_ns < CACHED_READ_NS &&
           usage_of_thread().ru_nvcsw == sleeps;
}

/* It asks with RWF_NOWAIT, because mincore and cachestat do not answer truly for another user's
 * file. Such a read still fetches a missing page, and succeeds if the disk is very quick, so the
 * thread's count of sectors must not change either. overlayfs and FUSE may refuse RWF_NOWAIT. */
bool stl_reads_from_page_cache(int fd, uint64_t offset)
{
    char byte;
    const struct iovec vector = {&byte, 1};
    const long sectors = usage_of_thread().ru_inblock;
    const ssize_t got = preadv2(fd, &vector, 1, (off_t)offset, RWF_NOWAIT);
    const bool at_once =
        got < 0 && errno == EOPNOTSUPP ? reads_without_waiting(fd, offset) : got == 1;
    return at_once && usage_of_thread().ru_inblock == sectors;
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
                        stl_reads_from_page_cache(fd, offset);
    close(fd);
    return cached;
}

static uint64_t bytes_on_disk(const struct stl_file *file)
{
    return stl_source_is_local(file->source) ? file->source->bytes : 0;
}

/* Bytes that are spread evenly over a loader's files. */
struct cache_samples {
    const struct stl_source *sources[CACHE_SAMPLES];
    uint64_t offsets[CACHE_SAMPLES];
    atomic_uint missing;
};

static int check_sample(void *context, size_t index, stl_error *err)
{
    (void)err;
    struct cache_samples *samples = context;
    if (samples->missing <= MOST_MISSING_SAMPLES &&
        !byte_is_cached(samples->sources[index], samples->offsets[index]))
        samples->missing++;
    return 0;
}

bool stl_files_are_cached(const struct stl_files *files)
{
    uint64_t total = 0;
    for (size_t i = 0; i < files->count; i++)
        total = stl_add_capped(total, bytes_on_disk(&files->all[i]));
    const uint64_t stretch = total / CACHE_SAMPLES;
    if (!stretch)
        return total > 0;

    /* Take one byte at random from each equal stretch of the data. Sampling brings a page into the
     * cache, so the clock seeds the choice, and the next call looks at other pages. */
    const uint64_t key = stl_now_ns();
    const struct stl_file *file = files->all;
    uint64_t file_start = 0;
    struct cache_samples samples = {0};
    for (uint64_t i = 0; i < CACHE_SAMPLES; i++) {
        const uint64_t at = i * stretch + stl_derive(key, i) % stretch;
        for (; at - file_start >= bytes_on_disk(file); file++)
            file_start += bytes_on_disk(file);
        samples.sources[i] = file->source;
        samples.offsets[i] = at - file_start;
    }
    stl_run_tasks(check_sample, &samples, CACHE_SAMPLES, NULL);
    return samples.missing <= MOST_MISSING_SAMPLES;
}

/* How many requests one hardware queue of a disk holds, or `otherwise` if sysfs does not say. For a
 * partition, that number is in the parent folder, which is its disk's. */
static uint64_t disk_queue_length(dev_t device, const char *root, uint64_t otherwise)
{
    char name[64];
    for (int partition = 1; partition >= 0; partition--) {
        snprintf(name, sizeof name, "sys/dev/block/%u:%u/%smq/0/nr_tags", major(device),
                 minor(device), partition ? "../" : "");
        otherwise = stl_read_number(root, name, "", otherwise);
    }
    return otherwise;
}

/* Files on one disk get as many reads as its queue holds. Further reads would wait in the kernel,
 * where a worker thread competes with the reader thread to pass them on, and that costs more than
 * holding them back. */
size_t stl_files_depth(const struct stl_files *files, const char *root)
{
    const struct stl_file_version *first = NULL;
    for (size_t i = 0; i < files->count; i++) {
        const struct stl_source *source = files->all[i].source;
        if (!stl_source_is_local(source))
            continue;
        if (!first)
            first = &source->version;
        if (source->version.device != first->device)
            return STL_QUEUE_DEPTH;
    }
    const uint64_t tags = first ? disk_queue_length(first->device, root, UINT64_MAX) : UINT64_MAX;
    return stl_clamp(tags, LEAST_DEPTH, STL_QUEUE_DEPTH);
}
