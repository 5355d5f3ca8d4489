/* Processes that share one copy of their files, and all that may happen to one of them. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/math.h"
#include "base/system.h"
#include "cache/shared_memory.h"
#include "lib/dataset.h"
#include "lib/rank.h"
#include "lib/watch.h"

#define RANKS 4
#define ROWS 24000
#define ROW_BYTES 4001
#define BYTES ((uint64_t)ROWS * ROW_BYTES)
#define OTHER_USER 65534

static struct dataset large = {.rows = ROWS, .row_bytes = ROW_BYTES, .header = 80, .shards = 3};
static struct dataset small = {.rows = 1000, .row_bytes = ROW_BYTES};
static stl_error err;

/* ---- What a rank does ---- */

struct job {
    const struct dataset *dataset;
    stl_loader_options options;
    void (*prepare)(void); /* runs first, unless it is NULL */
    bool stops_in_fill;    /* stops itself once it has read a segment, and before it says so */
    bool forks;            /* has a child from before its first segment is done */
};

struct result {
    bool right; /* every row of its epoch */
    uint64_t bytes_read;
    uint64_t held_bytes;
    uint64_t budget;
    uint64_t copy; /* the inode of the shared memory that it holds, or 0 */
    bool resident;
    char warning[256];
};

/* Returns the inode of a shared memory among a process's descriptors, or 0. */
static uint64_t copy_held_by(pid_t process)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%ld/fd", (long)process);
    DIR *folder = opendir(path);
    struct stat status = {0};
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char link[64] = "";
        if (readlinkat(dirfd(folder), entry->d_name, link, sizeof link - 1) > 0 &&
            strstr(link, "memfd:stloader"))
            fstatat(dirfd(folder), entry->d_name, &status, 0);
    }
    if (folder)
        closedir(folder);
    return status.st_ino;
}

static const struct rank *this_rank;

/* The reader thread calls this when a segment's reads are done, so it still holds the claim. */
static void stop_in_fill(void *job, const stl_trace_event *event)
{
    static bool stopped;
    if (event->stage != STL_TRACE_READ || event->batch != UINT64_MAX || stopped)
        return;
    stopped = true;
    const pid_t child = ((const struct job *)job)->forks ? fork() : -1;
    if (child == 0) {
        const pid_t self = getpid();
        rank_send(this_rank, &self, sizeof self);
        sleep(60);
        _exit(0);
    }
    if (child < 0)
        rank_send(this_rank, &child, sizeof child);
    raise(SIGSTOP);
}

/* Takes one epoch, sends the result, and keeps the loader. */
static void run_job(const struct rank *self, const void *argument)
{
    struct job job = *(const struct job *)argument;
    this_rank = self;
    if (job.prepare)
        job.prepare();
    if (job.options.device == STL_DEVICE_CUDA)
        gpu_open_silently();
    else
        job.options.device = STL_DEVICE_CPU;
    job.options.batch_size = 100;
    job.options.trace = job.stops_in_fill ? stop_in_fill : NULL;
    job.options.trace_context = &job;
    stl_loader *loader = loader_over(job.dataset->array, job.options);
    const int64_t rows = loader_take(loader, job.dataset, UINT64_MAX, NULL);
    const stl_loader_stats stats = loader_stats(loader);
    struct result result = {
        .right = rows == (int64_t)(job.dataset->rows / stl_max(job.options.world_size, 1)) &&
                 stats.memory_used <= stats.memory_budget,
        .bytes_read = stats.bytes_read,
        .budget = stats.memory_budget,
        .held_bytes = stats.resident_filled,
        .copy = copy_held_by(getpid()),
        .resident = !strcmp(stats.strategy, "resident"),
    };
    if (stl_loader_warning(loader, 0))
        snprintf(result.warning, sizeof result.warning, "%s", stl_loader_warning(loader, 0));
    rank_send(self, &result, sizeof result);
}

/* ---- Running ranks ---- */

/* With a budget of its own, the job does not depend on what other programs share on this host. */
static struct job sharing_job(const struct dataset *dataset)
{
    return (struct job){
        dataset,
        .options = {.shuffle = STL_SHUFFLE_FULL, .share = STL_SHARE_ALWAYS, .memory = STL_GIB}};
}

static struct result result_of(struct rank rank)
{
    struct result result = {0};
    rank_receive(&rank, &result, sizeof result);
    return result;
}

static struct result run_alone(struct job job)
{
    const struct rank rank = rank_start(run_job, &job);
    const struct result result = result_of(rank);
    rank_kill(rank);
    return result;
}

static void start_ranks(struct rank *ranks, struct job job, uint32_t first)
{
    job.options.world_size = RANKS;
    for (job.options.rank = first; job.options.rank < RANKS; job.options.rank++)
        ranks[job.options.rank] = rank_start(run_job, &job);
}

/* Sums the results of the ranks from `first` on, and ends them. `copy` is 0 unless all hold one. */
static struct result finish_ranks(const struct rank *ranks, uint32_t first)
{
    struct result all = result_of(ranks[first]);
    for (uint32_t i = first + 1; i < RANKS; i++) {
        const struct result result = result_of(ranks[i]);
        all.right = all.right && result.right && !result.warning[0];
        all.bytes_read += result.bytes_read;
        all.held_bytes = stl_min(all.held_bytes, result.held_bytes);
        all.copy = all.copy == result.copy ? all.copy : 0;
    }
    for (uint32_t i = first; i < RANKS; i++)
        rank_kill(ranks[i]);
    return all;
}

static struct result run_ranks(struct job job)
{
    struct rank ranks[RANKS];
    start_ranks(ranks, job, 0);
    const struct result all = finish_ranks(ranks, 0);
    tap_note("the ranks read %.2f times the data", (double)all.bytes_read / BYTES);
    return all;
}

static bool read_once(struct result all)
{
    return all.right && all.copy && all.bytes_read >= BYTES && all.bytes_read < BYTES / 10 * 13;
}

/* ---- The tests ---- */

static void test_four_ranks(stl_device_kind device)
{
    static const char *const orders[] = {"file order", "the full shuffle", "the block shuffle"};
    for (uint32_t shuffle = 0; shuffle < STL_COUNT_OF(orders); shuffle++) {
        const struct job job = {&large, .options = {.shuffle = shuffle, .device = device}};
        tap_ok(read_once(run_ranks(job)), "%s, %s: by default, ranks hold and read one copy",
               device_name(device), orders[shuffle]);
    }
}

static void test_choice(void)
{
    struct job job = sharing_job(&small);
    job.options.share = STL_SHARE_NEVER;
    job.options.world_size = RANKS;
    struct result result = run_alone(job);
    tap_ok(result.right && result.resident && !result.copy, "share=False keeps a private copy");
    result = run_alone((struct job){.dataset = &small});
    tap_ok(result.right && result.resident && !result.copy, "as does a lone process by default");

    job = sharing_job(&small);
    job.options.memory = 3 * STL_MIB;
    result = run_alone(job);
    tap_ok(result.right && !result.copy && strstr(result.warning, "raise `memory`"),
           "share=True warns if the whole copy does not fit `memory`");
    job.options.share = STL_SHARE_AUTO;
    job.options.local_ranks = RANKS;
    result = run_alone(job);
    tap_ok(result.right && !result.copy && !result.warning[0], "the default does not warn");
}

/* Takes an epoch of a view, and returns the bytes that were read for it. */
static uint64_t bytes_read_for(stl_array *view, stl_loader **loader)
{
    stl_loader_options options = sharing_job(NULL).options;
    options.batch_size = 100;
    options.device = STL_DEVICE_CPU;
    *loader = loader_over(view, options);
    stl_batch *batch;
    while (stl_loader_next(*loader, &batch, NULL, -1, &err) > 0)
        stl_batch_release(batch, NULL);
    return loader_stats(*loader).bytes_read;
}

/* It runs in this process, so it must come after all forks. */
static void test_loaders_of_one_process(void)
{
    int64_t ids[900];
    for (size_t i = 0; i < STL_COUNT_OF(ids); i++)
        ids[i] = (int64_t)(i * 7 % small.rows);
    stl_array *chosen;
    const stl_buffer list = {sizeof list, STL_INT64, ids, STL_COUNT_OF(ids), 0};
    TAP_MUST(stl_array_take(&chosen, small.array, &list, &err), &err);
    stl_loader *loaders[2];
    const uint64_t first = bytes_read_for(small.array, &loaders[0]);
    const uint64_t second = bytes_read_for(chosen, &loaders[1]);
    tap_ok(first && !second, "a second loader on most of the same rows uses the first one's copy");
    stl_loader_destroy(loaders[0]);
    stl_loader_destroy(loaders[1]);
    stl_array_destroy(chosen);
    tap_ok(!copy_held_by(getpid()), "destroying the loaders closes it");
}

static void read_through_page_cache(void)
{
    static char buffer[1 << 16];
    const int fd = open(small.paths[0], O_RDONLY);
    while (read(fd, buffer, sizeof buffer) > 0)
        continue;
    close(fd);
}

static void test_latecomer(void)
{
    struct job job = sharing_job(&small);
    const int fd = open(small.paths[0], O_RDONLY); // NOLINT(*NullDereference): it was written
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    close(fd);
    const struct rank first = rank_start(run_job, &job);
    const uint64_t copy = result_of(first).copy;
    job.prepare = read_through_page_cache;
    const struct rank second = rank_start(run_job, &job);
    struct result result = result_of(second);
    tap_ok(result.right && result.copy == copy && !result.bytes_read,
           "a latecomer reads nothing, although it finds the file cached and the first did not");
    rank_kill(first);
    result = run_alone(job);
    tap_ok(result.right && result.copy == copy && !result.bytes_read,
           "the copy outlives the process that made it");
    rank_kill(second);
    result = run_alone(job);
    tap_ok(result.right && result.copy != copy && result.bytes_read,
           "nothing is left once all its holders are killed");
}

static void test_killed_at_random(stl_device_kind device, uint64_t tries)
{
    struct job job = sharing_job(&large);
    job.options.device = device;
    uint64_t random = stl_now_ns(), right = 0, span_ns = 0;
    for (uint64_t i = 0; i < tries; i++) {
        struct rank ranks[RANKS];
        const uint64_t start_ns = stl_now_ns();
        start_ranks(ranks, job, 0);
        usleep((useconds_t)random_below(&random, span_ns / 1000 + 1));
        rank_kill(ranks[0]);
        const struct result all = finish_ranks(ranks, 1);
        right += all.right && all.copy;
        span_ns = stl_now_ns() - start_ns;
    }
    tap_equal(right, tries, "%s: a rank that is killed at a random moment harms no other",
              device_name(device));
}

/* Starts a rank that stops while it holds a claim. Writes its forked child's id, or -1. */
static struct rank start_stopped_rank(struct job job, pid_t *child)
{
    job.stops_in_fill = true;
    const struct rank rank = rank_start(run_job, &job);
    TAP_MUST(rank_receive(&rank, child, sizeof *child) ? 0 : -1, NULL);
    return rank;
}

static void test_stopped_in_fill(void)
{
    pid_t child;
    struct rank ranks[RANKS];
    const struct rank stopped = start_stopped_rank(sharing_job(&large), &child);
    start_ranks(ranks, sharing_job(&large), 1);
    const struct result all = finish_ranks(ranks, 1);
    tap_ok(all.right && all.copy == copy_held_by(stopped.process) && all.held_bytes < BYTES &&
               all.held_bytes > BYTES / 2,
           "while a rank is stopped in its fill, the others use the rest of the copy");
    kill(stopped.process, SIGCONT);
    tap_ok(result_of(stopped).right, "and it goes on afterwards");
    rank_kill(stopped);
}

static void test_killed_in_fill(void)
{
    pid_t child;
    struct job job = sharing_job(&large);
    job.forks = true;
    const struct rank victim = start_stopped_rank(job, &child);
    const uint64_t copy = copy_held_by(victim.process);
    tap_ok(copy && child > 0 && !copy_held_by(child), "a forked child does not hold the copy");
    job.forks = false;
    const struct rank other = rank_start(run_job, &job);
    while (!copy_held_by(other.process))
        usleep(200);
    rank_kill(victim);
    const struct result result = result_of(other);
    tap_ok(result.right && result.copy == copy && result.held_bytes >= BYTES,
           "another rank fills what a killed one had claimed, although that one's child lives");
    rank_kill(other);
    if (child > 0)
        kill(child, SIGKILL);
}

static void become_other_user(void)
{
    TAP_MUST(setgid(OTHER_USER) | setuid(OTHER_USER), NULL);
    prctl(PR_SET_DUMPABLE, 1);
}

static void test_other_user(void)
{
    if (geteuid() != 0) {
        tap_skip("root", "only root can run a rank as another user");
        return;
    }
    TAP_MUST(chmod(tap_path("."), 0755) | chmod(small.paths[0], 0644), NULL);
    for (int root_is_first = 0; root_is_first < 2; root_is_first++) {
        struct job job = sharing_job(&small);
        job.prepare = root_is_first ? NULL : become_other_user;
        const struct rank first = rank_start(run_job, &job);
        const uint64_t copy = result_of(first).copy;
        job.prepare = root_is_first ? become_other_user : NULL;
        const struct result result = run_alone(job);
        tap_ok(copy && result.right && result.copy != copy && result.bytes_read,
               root_is_first ? "another user does not get root's copy"
                             : "root does not take another user's copy");
        rank_kill(first);
    }
}

/* Each round's contents are written while all earlier copies are still held. The array was opened
 * before any of them, and the size and mtime never change. */
static void test_changed_file(bool through_mapping)
{
    struct dataset dataset = {.rows = 300, .row_bytes = ROW_BYTES};
    dataset_write(&dataset);
    const size_t bytes = dataset.rows * dataset.row_bytes;
    const int fd = open(dataset.paths[0], O_RDWR);
    struct stat status;
    TAP_MUST(fstat(fd, &status), NULL);
    uint8_t *content = through_mapping ? mmap(NULL, bytes, PROT_WRITE, MAP_SHARED, fd, 0)
                                       : mmap(NULL, bytes, PROT_WRITE, MAP_PRIVATE, fd, 0);
    struct rank holders[3];
    bool right = true;
    for (size_t i = 0; i < STL_COUNT_OF(holders); i++) {
        pattern_fill(content, ++dataset.seed, 0, bytes);
        if (!through_mapping) {
            TAP_MUST(pwrite(fd, content, bytes, 0), NULL);
            TAP_MUST(futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim}), NULL);
        }
        const struct job job = sharing_job(&dataset);
        holders[i] = rank_start(run_job, &job);
        const struct result result = result_of(holders[i]);
        right = right && result.right && result.copy;
    }
    tap_ok(right, "a file that is overwritten %s is not served from an old copy",
           through_mapping ? "through a mapping" : "in place");
    for (size_t i = 0; i < STL_COUNT_OF(holders); i++)
        rank_kill(holders[i]);
    munmap(content, bytes);
    close(fd);
    dataset_remove(&dataset);
}

static void limit_file_size(void)
{
    TAP_MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){STL_MIB, STL_MIB}), NULL);
}

static void use_gpu_that_cannot_pin_in_place(void)
{
    setenv("STL_TEST_DRIVER", "fake", 1);
    gpu_open_silently();
    gpu.fake->cannot_register = true;
}

static void test_sharing_is_refused(void)
{
    struct job job = sharing_job(&small);
    job.prepare = limit_file_size;
    struct result result = run_alone(job);
    tap_ok(result.right && result.resident && !result.copy && strstr(result.warning, "ulimit -f"),
           "without shared memory, the copy is private and a warning says why");
    job.prepare = use_gpu_that_cannot_pin_in_place;
    job.options.device = STL_DEVICE_CUDA;
    result = run_alone(job);
    tap_ok(result.right && result.resident && !result.copy && strstr(result.warning, "pin"),
           "the same on a GPU that cannot pin it");
}

/* The copy is a memfd, which lies in no mounted file system. */
static void test_dev_shm_is_unused(void)
{
    const struct job job = sharing_job(&small);
    const struct rank rank = rank_start(run_job, &job);
    const struct result result = result_of(rank);
    char path[64], line[512];
    snprintf(path, sizeof path, "/proc/%ld/maps", (long)rank.process);
    FILE *maps = fopen(path, "r");
    bool maps_memfd = false, maps_dev_shm = false;
    while (maps && fgets(line, sizeof line, maps)) {
        maps_memfd = maps_memfd || strstr(line, "/memfd:stloader");
        maps_dev_shm = maps_dev_shm || strstr(line, "/dev/shm");
    }
    tap_ok(result.right && maps_memfd && !maps_dev_shm, "nothing in /dev/shm is used");
    if (maps)
        fclose(maps);
    rank_kill(rank);
}

/* Holds a shared memory of the size at `argument`, and gives it no pages. */
static void hold_empty_memory(const struct rank *self, const void *argument)
{
    static struct stl_shared_memory memory;
    const struct stl_shared_key key = {{(uint64_t)getpid(), 1}};
    const int rc = stl_shared_memory_open(&memory, key, *(const uint64_t *)argument,
                                          &(struct stl_host_limit){0}, &err);
    rank_send(self, &rc, sizeof rc);
}

static void test_default_budget(void)
{
    /* So many ranks that one's part of the host's memory is well below the data. */
    const uint64_t third = stl_available_memory("") / 3;
    struct job job = {&large, .options = {.local_ranks = (uint32_t)(third / (BYTES / 4)) + 1}};
    const struct rank holder = rank_start(run_job, &job);
    const struct result first = result_of(holder);
    tap_ok(first.right && first.resident && first.copy,
           "data that fits the host, but not one rank's part of it, is resident");

    const uint64_t bytes = stl_align_up(third + third / 4, STL_MIB);
    const struct rank other_files = rank_start(hold_empty_memory, &bytes);
    int rc = -1;
    rank_receive(&other_files, &rc, sizeof rc);
    struct result result = run_alone(job);
    tap_ok(rc == 0 && result.right && result.copy == first.copy,
           "a copy that exists is joined, whatever the others take");
    rank_kill(holder);
    result = run_alone(job);
    tap_ok(result.right && !result.copy && !result.resident,
           "no copy is made that would bring all to more than a third of the host's memory");
    job.options.local_ranks = 2;
    result = run_alone(job);
    tap_ok(result.right && !result.copy && result.budget < 400 * STL_MIB,
           "and a rank that then reads for itself gets only a small budget");
    rank_kill(other_files);
}

int main(void)
{
    dataset_write(&large);
    dataset_write(&small);
    FOR_EACH_DEVICE (device) {
        watch("four ranks on %s", device_name(device));
        test_four_ranks(device);
        test_killed_at_random(device, setting("STL_TEST_TRIES", 4));
    }
    watch("ranks that are stopped or killed in their fill");
    test_stopped_in_fill();
    test_killed_in_fill();
    watch("single ranks");
    test_choice();
    test_latecomer();
    test_other_user();
    test_changed_file(false);
    test_changed_file(true);
    test_sharing_is_refused();
    test_dev_shm_is_unused();
    test_default_budget();
    test_loaders_of_one_process();
    dataset_remove(&large);
    dataset_remove(&small);
    return tap_done();
}
