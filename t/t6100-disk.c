/* File systems that refuse, interrupt, cut short or fail reads: on every path, in every way. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/disk.h"
#include "lib/usage.h"
#include "lib/watch.h"
#include "lib/ways.h"

static const struct path {
    const char *name;
    stl_io io;
    bool direct;
} paths[] = {{"io_uring, direct", STL_IO_DIRECT, true},
             {"io_uring, buffered", STL_IO_BUFFERED, false},
             {"pread, direct", STL_IO_PREAD, true},
             {"pread, buffered", STL_IO_PREAD, false}};

/* What is being tried. */
static struct dataset dataset = WAYS_DATASET;
static const struct path *path;
static stl_loader_options options;
static enum way way;
static stl_error err;

static bool reads_an_epoch(stl_loader_stats *stats)
{
    stl_loader *loader = loader_over(dataset.array, options);
    const bool right = epoch_is_right(loader, &dataset);
    *stats = loader_stats(loader);
    stl_loader_destroy(loader);
    return right;
}

static bool has_no_fault(void)
{
    stl_loader_stats stats;
    return reads_an_epoch(&stats) && !strcmp(stats.strategy, way_names[way]) &&
           stats.direct_files == (path->direct ? dataset.shards : 0);
}

static bool rides_out(int hiccup, bool short_reads)
{
    stl_loader_stats stats;
    disk.hiccup = hiccup;
    disk.short_reads = short_reads;
    /* Single rows are too small for a direct read of them to be short. */
    const bool may_be_spared = !hiccup && path->direct && way == WAY_RANDOM;
    return reads_an_epoch(&stats) && (disk.injected || may_be_spared);
}

static bool has_short_reads(void)
{
    return rides_out(0, true);
}

static bool is_interrupted(void)
{
    return rides_out(EINTR, false);
}

static bool is_cancelled(void)
{
    stl_loader_stats stats;
    disk.cancelled = 5;
    return reads_an_epoch(&stats) && disk.injected;
}

static bool is_told_to_try_again(void)
{
    return rides_out(EAGAIN, true);
}

static void set_rules(size_t shard, struct disk_file rules)
{
    rules.inode = inode_of(dataset.paths[shard]);
    disk.files[shard] = rules;
}

static bool has_alignments(bool silent)
{
    set_rules(0, (struct disk_file){.alignment = 4096, .silent = silent});
    set_rules(1, (struct disk_file){.alignment = 65536, .silent = silent});
    stl_loader_stats stats;
    /* Only trying finds out what statx does not tell. */
    return reads_an_epoch(&stats) && stats.direct_files == dataset.shards &&
           (silent || !disk.misaligned);
}

static bool states_alignments(void)
{
    return has_alignments(false);
}

static bool hides_alignments(void)
{
    return has_alignments(true);
}

static bool refuses_direct(struct disk_file rules)
{
    set_rules(0, rules);
    stl_loader *loader;
    if (options.io == STL_IO_DIRECT) {
        if (stl_loader_create(&loader, &dataset.array, 1, &options, &err) != -EINVAL ||
            !strstr(err.message, dataset.paths[0]) || !strstr(err.message, "O_DIRECT"))
            return false;
        options.io = STL_IO_AUTO;
    }
    loader = loader_over(dataset.array, options);
    const stl_loader_stats stats = loader_stats(loader);
    const bool right = epoch_is_right(loader, &dataset) && stats.buffered_files == 1 &&
                       stats.direct_files == dataset.shards - 1 &&
                       strstr(stats.io_reason, dataset.paths[0]);
    stl_loader_destroy(loader);
    return right;
}

static bool refuses_to_open_direct(void)
{
    return refuses_direct((struct disk_file){.open_refusal = EINVAL});
}

static bool refuses_to_read_direct(void)
{
    return refuses_direct((struct disk_file){.alignment = UINT32_MAX, .silent = way % 2});
}

/* Takes right batches until one fails, for at most three epochs. */
static bool fails_naming(stl_loader *loader, const char *file, int code)
{
    for (uint64_t left = 3 * stl_loader_batches(loader); left; left--) {
        stl_batch *batch;
        const int rc = stl_loader_next(loader, &batch, NULL, -1, &err);
        if (rc < 0)
            return rc == code && err.kind == STL_ERROR_IO && strstr(err.message, file) &&
                   strstr(err.message, "offset") &&
                   stl_loader_next(loader, &batch, NULL, -1, NULL) == code;
        if (rc && !batch_is_right(batch, options.device, &dataset, NULL))
            return false;
    }
    snprintf(err.message, sizeof err.message, "no batch failed");
    return false;
}

static bool has_bad_byte(int error)
{
    disk.bad_inode = inode_of(dataset.paths[1]);
    disk.bad_offset = 300000;
    disk.bad_errno = error;
    stl_loader *loader = loader_over(dataset.array, options);
    bool right = fails_naming(loader, dataset.paths[1], error == ETIMEDOUT ? -EIO : -error);
    const uint64_t offset = right ? strtoull(strstr(err.message, "offset") + 6, NULL, 10) : 0;
    disk.bad_errno = 0;
    TAP_MUST(stl_loader_set_epoch(loader, 0, &err), &err);
    right = right && disk.bad_offset - offset < 1 << 20 && epoch_is_right(loader, &dataset);
    stl_loader_destroy(loader);
    return right;
}

static bool has_bad_sector(void)
{
    return has_bad_byte(EIO);
}

static bool times_out(void)
{
    return has_bad_byte(ETIMEDOUT) && strstr(err.message, strerror(ETIMEDOUT));
}

static bool never_stops_interrupting(void)
{
    return has_bad_byte(EAGAIN);
}

static bool never_gets_a_worker(void)
{
    return has_bad_byte(ECANCELED) && strstr(err.message, "limit on threads");
}

static bool is_truncated(void)
{
    static uint8_t content[WAYS_ROWS * WAYS_ROW_BYTES];
    const int fd = open(dataset.paths[2], O_RDWR);
    const ssize_t bytes = read(fd, content, sizeof content);
    TAP_MUST(bytes, NULL);
    stl_loader *loader = loader_over(dataset.array, options);
    bool right = loader_take(loader, &dataset, 2, NULL) == 2L * WAYS_BATCH;
    if (way == WAY_RESIDENT)
        right = right && loader_take(loader, &dataset, WHOLE_EPOCH, NULL) > 0;
    TAP_MUST(ftruncate(fd, 4096L * 50), NULL);
    right = right && (way == WAY_RESIDENT ? epoch_is_right(loader, &dataset)
                                          : fails_naming(loader, dataset.paths[2], -EIO) &&
                                                strstr(err.message, "truncated"));
    stl_loader_destroy(loader);
    TAP_MUST(pwrite(fd, content, (size_t)bytes, 0), NULL);
    fdatasync(fd);
    close(fd);
    return right;
}

static bool loses_its_ring(void)
{
    if (way == WAY_RESIDENT)
        return true;
    stl_loader *loader = loader_over(dataset.array, options);
    disk.ring_errno = EPERM;
    const bool right = fails_naming(loader, "data-", -EPERM);
    stl_loader_destroy(loader);
    return right;
}

static bool is_closed_early(void)
{
    bool right = true;
    for (uint64_t i = 0; i < 8; i++) {
        stl_loader *loader = loader_over(dataset.array, options);
        right = right && loader_take(loader, &dataset, i % 2, NULL) >= 0;
        usleep((useconds_t)(50 * i));
        stl_loader_destroy(loader);
    }
    return right;
}

static const struct fault {
    const char *claim;
    bool (*holds)(void);
    enum { ANY_PATH, DIRECT_PATHS, RING_PATHS } on;
} faults[] = {
    {"a last row that ends inside a sector is right", has_no_fault, ANY_PATH},
    {"short reads are completed", has_short_reads, ANY_PATH},
    {"EINTR is tried again", is_interrupted, ANY_PATH},
    {"EAGAIN among short reads is tried again", is_told_to_try_again, ANY_PATH},
    {"a read that the kernel cancels is tried again", is_cancelled, RING_PATHS},
    {"one that it always cancels names the likely cause", never_gets_a_worker, RING_PATHS},
    {"each file gets the alignment that it states", states_alignments, DIRECT_PATHS},
    {"each file gets the alignment that it does not state", hides_alignments, DIRECT_PATHS},
    {"a file that does not open with O_DIRECT is buffered", refuses_to_open_direct, DIRECT_PATHS},
    {"a file that has no direct reads is buffered", refuses_to_read_direct, DIRECT_PATHS},
    {"EIO fails with the path and offset, until a move", has_bad_sector, ANY_PATH},
    {"a read that times out does not give the code for trying again", times_out, ANY_PATH},
    {"endless EAGAIN is an error, not a hang", never_stops_interrupting, ANY_PATH},
    {"a truncated shard gives an error, and no wrong row", is_truncated, ANY_PATH},
    {"a ring that stops working gives an error", loses_its_ring, RING_PATHS},
    {"closing waits for the reads in flight", is_closed_early, RING_PATHS},
};

static void try_fault(const struct fault *fault)
{
    if ((fault->on == DIRECT_PATHS && !path->direct) ||
        (fault->on == RING_PATHS && path->io == STL_IO_PREAD))
        return;
    bool right = true;
    for (way = WAY_RANDOM; way < WAYS; way++) {
        /* The devices take turns, so that each fault meets each way on both. */
        const stl_device_kind device =
            (way + (path - paths) / 2) % 2 ? STL_DEVICE_CPU : STL_DEVICE_CUDA;
        watch("%s, %s: %s", path->name, way_names[way], fault->claim);
        options = way_options(way, path->io, device);
        disk = (struct disk){.cached = !path->direct};
        err.message[0] = '\0';
        if (fault->holds() && !disk.abandoned)
            continue;
        tap_note("not %s on %s, with %ld reads abandoned: %s", way_names[way], device_name(device),
                 (long)disk.abandoned, err.message);
        right = false;
    }
    tap_ok(right, "%s: %s", path->name, fault->claim);
}

static bool direct_reads_work(void)
{
    stl_loader *loader =
        loader_over(dataset.array, way_options(WAY_SEQUENTIAL, STL_IO_PREAD, STL_DEVICE_CPU));
    const bool direct = loader_stats(loader).direct_files;
    stl_loader_destroy(loader);
    if (!direct)
        tap_skip("o_direct", "the tests' folder has no direct reads");
    return direct;
}

static void test_sparse_start(void)
{
    struct dataset sparse = {.rows = 100, .row_bytes = 701, .header = 1 << 18};
    disk = (struct disk){0};
    dataset_write(&sparse);
    const int fd = open(sparse.paths[0], O_WRONLY);
    const int rc = fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1 << 18);
    close(fd);
    disk.files[0] =
        (struct disk_file){.inode = inode_of(sparse.paths[0]), .alignment = 4096, .silent = true};
    stl_loader *loader =
        loader_over(sparse.array, way_options(WAY_RANDOM, STL_IO_PREAD, STL_DEVICE_CPU));
    if (rc == 0)
        tap_ok(epoch_is_right(loader, &sparse) && loader_stats(loader).direct_files == 1,
               "a hole at a file's start does not hide its alignment");
    else
        tap_skip("holes", "the tests' folder has no sparse files");
    stl_loader_destroy(loader);
    dataset_remove(&sparse);
}

/* As on overlayfs and FUSE. */
static void test_without_nowait(void)
{
    struct dataset file = {.rows = 4096, .row_bytes = 4096};
    disk = (struct disk){0};
    dataset_write(&file);
    disk.refuses_nowait = true;
    const stl_loader_options chosen = way_options(WAY_RANDOM, STL_IO_PREAD, STL_DEVICE_CPU);
    stl_loader *loader = loader_over(file.array, chosen);
    tap_equal(loader_stats(loader).direct_files, 1, "without RWF_NOWAIT, a cold file is cold");
    stl_loader_destroy(loader);

    static uint8_t chunk[1 << 20];
    const int fd = open(file.paths[0], O_RDONLY);
    while (read(fd, chunk, sizeof chunk) > 0)
        continue;
    close(fd);
    loader = loader_over(file.array, chosen);
    tap_equal(loader_stats(loader).buffered_files, 1, "and a cached one is read from the cache");
    stl_loader_destroy(loader);
    dataset_remove(&file);
}

static void test_prompt_disk(void)
{
    struct dataset cold = {.rows = 4096, .row_bytes = 4096};
    disk = (struct disk){0};
    dataset_write(&cold);
    char byte;
    const int fd = open(cold.paths[0], O_RDONLY);
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    const long sectors = usage_sectors();
    const bool counted = pread(fd, &byte, 1, 8 << 20) == 1 && usage_sectors() > sectors;
    close(fd);

    disk.prompt = true;
    stl_loader *loader =
        loader_over(cold.array, way_options(WAY_RANDOM, STL_IO_PREAD, STL_DEVICE_CPU));
    if (counted)
        tap_ok(loader_stats(loader).direct_files == 1,
               "a disk that answers at once is not taken for the page cache");
    else
        tap_skip("page_cache", "the file is not evicted, or its reads are not counted");
    stl_loader_destroy(loader);
    dataset_remove(&cold);
}

int main(void)
{
    gpu_open();
    dataset_write(&dataset);
    for (path = paths; path < paths + sizeof paths / sizeof *paths; path++) {
        disk = (struct disk){0};
        if ((path->direct && !direct_reads_work()) || !io_works(path->io))
            continue;
        for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
            try_fault(&faults[i]);
    }
    disk = (struct disk){0};
    if (direct_reads_work()) {
        test_sparse_start();
        test_prompt_disk();
        test_without_nowait();
    }
    dataset_remove(&dataset);
    return tap_done();
}
