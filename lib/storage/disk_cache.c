#include "storage/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zlib.h>

#include "base/error.h"
#include "base/grow.h"
#include "base/math.h"
#include "base/system.h"
#include "storage/object.h"
#include "storage/paths.h"

#define PAGE_BYTES STL_OBJECT_PAGE_BYTES
#define SEGMENT_BYTES (16 * STL_MIB)
#define SEGMENT_PAGES (SEGMENT_BYTES / PAGE_BYTES)
#define TABLE_BYTES (SEGMENT_PAGES * sizeof(uint32_t))

/* The cache reads, writes and deletes only inside this subfolder of the user's `cache_dir`. */
#define SUBFOLDER "/stloader-1/"
/* This file holds the bytes in use, as a uint64. Two of its bytes also serve as locks: the first is
 * held while that count changes, and the second is shared by all who are writing pages. */
#define USAGE_FILE "usage"
#define COUNT_LOCK 0
#define WRITERS_LOCK 1
#define SEGMENT_NAME_BYTES 96

/* A lock's holder may have been suspended, so nobody waits for one longer than this. */
#define LOCK_PATIENCE_NS (5 * STL_NS_PER_SECOND)

struct stl_disk_cache {
    uint64_t limit_bytes;
    char folder[PATH_MAX + sizeof SUBFOLDER]; /* absolute, and ending with a slash */
};

static int open_in_cache(const struct stl_disk_cache *cache, const char *name)
{
    char path[sizeof cache->folder + SEGMENT_NAME_BYTES];
    snprintf(path, sizeof path, "%s%s", cache->folder, name);
    return open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
}

/* Locks one byte of a file against other threads and processes: alone with F_WRLCK, or shared with
 * F_RDLCK. The kernel frees the lock if its holder dies. Returns false if it could not be had in
 * time. */
static bool lock_byte(int fd, uint64_t offset, short type, const atomic_bool *cancelled)
{
    struct flock lock = {.l_type = type, .l_start = (off_t)offset, .l_len = 1};
    const uint64_t deadline_ns = stl_now_ns() + LOCK_PATIENCE_NS;
    while (fcntl(fd, F_OFD_SETLK, &lock) != 0) {
        if ((errno != EAGAIN && errno != EACCES) || stl_now_ns() > deadline_ns ||
            (cancelled && *cancelled))
            return false;
        usleep(1000);
    }
    return true;
}

/* Closing alone would leave the lock held if a child was forked in the meantime. */
static void unlock_and_close(int fd)
{
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    close(fd);
}

/* ---- Keeping within the limit ---- */

struct stored_segment {
    uint64_t used_ns;
    uint64_t bytes;
    char name[SEGMENT_NAME_BYTES];
};

struct segment_list {
    struct stored_segment *all;
    size_t count;
    size_t capacity;
    uint64_t total_bytes;
};

/* Returns false if memory ran out. */
static bool list_segments(DIR *folder, struct segment_list *list)
{
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        const size_t name_bytes = strlen(entry->d_name) + 1;
        if (!strcmp(entry->d_name, USAGE_FILE) || name_bytes > SEGMENT_NAME_BYTES ||
            fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode))
            continue;
        if (!STL_GROW(list->all, list->capacity, list->count + 1))
            return false;
        struct stored_segment *segment = &list->all[list->count++];
        segment->used_ns = stl_time_ns(status.st_mtim);
        segment->bytes = (uint64_t)status.st_blocks * 512;
        memcpy(segment->name, entry->d_name, name_bytes);
        list->total_bytes += segment->bytes;
    }
    return true;
}

static int compare_by_last_use(const void *a, const void *b)
{
    return stl_compare(((const struct stored_segment *)a)->used_ns,
                       ((const struct stored_segment *)b)->used_ns);
}

/* Counts the bytes that are really in use. If `needed` more would pass the limit, deletes the
 * oldest segments, and a tenth of the limit more so that this runs seldom. Returns the bytes then
 * in use, or UINT64_MAX if they cannot be counted. */
static uint64_t count_and_evict(const struct stl_disk_cache *cache, uint64_t needed)
{
    DIR *folder = opendir(cache->folder);
    if (!folder)
        return UINT64_MAX;
    struct segment_list list = {0};
    const bool listed = list_segments(folder, &list);
    if (listed && list.count && list.total_bytes + needed > cache->limit_bytes) {
        const uint64_t goal = stl_sub_capped(cache->limit_bytes / 10 * 9, needed);
        qsort(list.all, list.count, sizeof *list.all, compare_by_last_use);
        for (size_t i = 0; i < list.count && list.total_bytes > goal; i++)
            if (unlinkat(dirfd(folder), list.all[i].name, 0) == 0)
                list.total_bytes -= list.all[i].bytes;
    }
    free(list.all);
    closedir(folder);
    return listed ? list.total_bytes : UINT64_MAX;
}

/* Makes room for `needed` bytes and counts them. On success the caller holds a share of the
 * writers' lock. The bytes are counted before they are written, so a kill leaves the count too
 * high, and the next real count corrects that. */
static bool reserve_bytes(const struct stl_disk_cache *cache, int usage_fd, uint64_t needed,
                          const atomic_bool *cancelled)
{
    uint64_t used;
    if (!lock_byte(usage_fd, COUNT_LOCK, F_WRLCK, cancelled))
        return false;
    if (pread(usage_fd, &used, sizeof used, 0) != sizeof used ||
        stl_add_capped(used, needed) > cache->limit_bytes) {
        /* Wait for all writers first, or the real count would miss what they have reserved. */
        if (!lock_byte(usage_fd, WRITERS_LOCK, F_WRLCK, cancelled))
            return false;
        used = count_and_evict(cache, needed);
    }
    used = stl_add_capped(used, needed);
    return used <= cache->limit_bytes && pwrite(usage_fd, &used, sizeof used, 0) == sizeof used &&
           lock_byte(usage_fd, WRITERS_LOCK, F_RDLCK, cancelled) &&
           lock_byte(usage_fd, COUNT_LOCK, F_UNLCK, cancelled);
}

/* ---- Reading and writing pages ---- */

/* Some pages of one segment, and the memory that holds them. */
struct page_run {
    int fd;          /* of the segment's file */
    uint64_t offset; /* within the segment */
    uint64_t length;
    uint8_t *bytes;
};

/* Never 0, which is what the table holds for a page that was never written. */
static uint32_t crc_of_page(const struct page_run *run, uint64_t page)
{
    const uint64_t at = page * PAGE_BYTES;
    return (uint32_t)crc32(0, run->bytes + at, (uInt)stl_min(PAGE_BYTES, run->length - at)) | 1;
}

static off_t table_offset(const struct page_run *run)
{
    return (off_t)(run->offset / PAGE_BYTES * sizeof(uint32_t));
}

/* Reads the run from its file, and returns the part from its first missing page to its last. That
 * has a length of 0 if no page is missing. */
static struct page_run load_pages(const struct page_run *run)
{
    const uint64_t pages = stl_div_up(run->length, PAGE_BYTES);
    uint32_t crcs[SEGMENT_PAGES] = {0};
    if (pread(run->fd, crcs, pages * sizeof *crcs, table_offset(run)) <= 0 ||
        (!crcs[0] && !crcs[pages - 1]))
        return *run;
    const ssize_t got = pread(run->fd, run->bytes, run->length, (off_t)(TABLE_BYTES + run->offset));
    const uint64_t pages_read = got == (ssize_t)run->length ? pages
                                : got > 0                   ? (uint64_t)got / PAGE_BYTES
                                                            : 0;
    uint64_t first = 0, end = pages;
    while (first < pages_read && crcs[first] == crc_of_page(run, first))
        first++;
    while (pages_read == pages && end > first && crcs[end - 1] == crc_of_page(run, end - 1))
        end--;
    const uint64_t start = stl_min(first * PAGE_BYTES, run->length);
    return (struct page_run){run->fd, run->offset + start,
                             stl_min(end * PAGE_BYTES, run->length) - start, run->bytes + start};
}

/* Writes the pages and then their CRCs, and returns whether it did. */
static bool store_pages(const struct stl_disk_cache *cache, const struct page_run *run,
                        const atomic_bool *cancelled)
{
    const uint64_t pages = stl_div_up(run->length, PAGE_BYTES);
    /* Their entries may fill two more blocks of the table than their own size suggests. */
    const uint64_t needed = (pages + pages * sizeof(uint32_t) / PAGE_BYTES + 2) * PAGE_BYTES;
    const int usage_fd = needed <= cache->limit_bytes ? open_in_cache(cache, USAGE_FILE) : -1;
    if (usage_fd < 0)
        return false;
    uint32_t crcs[SEGMENT_PAGES];
    for (uint64_t page = 0; page < pages; page++)
        crcs[page] = crc_of_page(run, page);
    const bool stored =
        reserve_bytes(cache, usage_fd, needed, cancelled) &&
        pwrite(run->fd, run->bytes, run->length, (off_t)(TABLE_BYTES + run->offset)) > 0 &&
        pwrite(run->fd, crcs, pages * sizeof *crcs, table_offset(run)) > 0;
    unlock_and_close(usage_fd);
    return stored;
}

/* Reads a range that lies within one segment. */
static int read_in_segment(const struct stl_disk_cache *cache,
                           const struct stl_cache_origin *origin, uint64_t offset, uint64_t length,
                           uint8_t *out, stl_error *err)
{
    char name[SEGMENT_NAME_BYTES];
    snprintf(name, sizeof name, "%s-%" PRIu64, origin->key, offset / SEGMENT_BYTES);
    const struct page_run run = {open_in_cache(cache, name), offset % SEGMENT_BYTES, length, out};
    if (run.fd < 0)
        return origin->fetch(origin->context, offset, length, out, err);
    /* Ranks that want the same range take turns, so only the first fetches it. The lock is no more
     * than a saving: without it, both would write the same bytes. */
    lock_byte(run.fd, run.offset, F_WRLCK, origin->cancelled);
    futimens(run.fd, NULL); /* marks the segment as recently used */
    const struct page_run missing = load_pages(&run);
    int rc = 0;
    if (missing.length)
        rc = origin->fetch(origin->context, offset + (missing.offset - run.offset), missing.length,
                           missing.bytes, err);
    if (missing.length && rc == 0)
        store_pages(cache, &missing, origin->cancelled);
    unlock_and_close(run.fd);
    return rc;
}

int stl_disk_cache_read(const struct stl_disk_cache *cache, const struct stl_cache_origin *origin,
                        uint64_t offset, uint64_t length, uint8_t *out, stl_error *err)
{
    int rc = 0;
    for (uint64_t done = 0; rc == 0 && done < length;) {
        const uint64_t count =
            stl_min(length - done, SEGMENT_BYTES - (offset + done) % SEGMENT_BYTES);
        rc = read_in_segment(cache, origin, offset + done, count, out + done, err);
        done += count;
    }
    return rc;
}

/* ---- Opening ---- */

/* Makes each missing folder of a path that ends with a slash. A failure shows when it is used. */
static void make_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, slash[1] ? 0777 : 0700);
        *slash = '/';
    }
}

/* Makes the folders, and sets cache->folder. Returns false, with errno set, on failure. */
static bool prepare_folder(struct stl_disk_cache *cache, const char *folder)
{
    char *expanded = stl_expand_home(folder);
    char *path = expanded ? stl_join_text(expanded, strlen(expanded), SUBFOLDER) : NULL;
    free(expanded);
    if (!path)
        return false;
    make_folders(path);
    const bool found = realpath(path, cache->folder);
    free(path);
    if (found)
        memcpy(cache->folder + strlen(cache->folder), "/", 2);
    return found;
}

/* Half of the sum of what the cache holds and what is free, which stays the same as it fills. */
static uint64_t default_limit(int usage_fd)
{
    uint64_t used;
    struct statvfs disk = {0};
    if (pread(usage_fd, &used, sizeof used, 0) != sizeof used)
        used = 0;
    fstatvfs(usage_fd, &disk);
    return stl_add_capped(used, (uint64_t)disk.f_bavail * disk.f_frsize) / 2;
}

int stl_disk_cache_open(struct stl_disk_cache **out, const char *folder, uint64_t limit_bytes,
                        stl_error *err)
{
    if (!*folder)
        return stl_fail_value(err, "`cache_dir` is empty: name a folder, or leave it out");
    struct stl_disk_cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return stl_fail_memory(err);
    const int usage_fd = prepare_folder(cache, folder) ? open_in_cache(cache, USAGE_FILE) : -1;
    if (usage_fd < 0) {
        const int errno_value = errno;
        free(cache);
        return stl_fail_errno(err, errno_value, "cannot write to the `cache_dir` %s",
                              QUOTED(folder));
    }
    cache->limit_bytes = limit_bytes ? limit_bytes : default_limit(usage_fd);
    close(usage_fd);
    *out = cache;
    return 0;
}
