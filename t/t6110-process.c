/* A process under restrictions: no io_uring, little lockable memory, few descriptors, a small
 * budget, and a fork. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/usage.h"
#include "lib/watch.h"
#include "lib/ways.h"

#define NOBODY 65534

static struct dataset dataset = WAYS_DATASET;
static bool path_works[STL_IO_RESIDENT + 1];
static stl_error err;

#define FOR_EACH_PATH(io, first, last)                                                             \
    for (stl_io io = (first); (io) <= (last); (io)++)                                              \
        if (path_works[io])

struct denial {
    const char *name;
    unsigned call;
    unsigned error;
    int64_t ids[WAYS][WAYS_ROWS]; /* without it */
};

static bool take_ids(enum way way, stl_device_kind device, int64_t *ids, const char *reason)
{
    stl_loader *loader = loader_over(dataset.array, way_options(way, STL_IO_AUTO, device));
    const stl_loader_stats stats = loader_stats(loader);
    const bool right = loader_take(loader, &dataset, WHOLE_EPOCH, ids) == WAYS_ROWS &&
                       (!reason || (!stats.uses_io_uring && strstr(stats.io_reason, "io_uring") &&
                                    strstr(stats.io_reason, reason) &&
                                    (stats.io == STL_IO_PREAD || way == WAY_RESIDENT)));
    if (!right)
        tap_note("%s: %s", way_names[way], stats.io_reason);
    stl_loader_destroy(loader);
    return right;
}

/* A filter binds only its thread, and those that it starts. */
static void *run_denied(void *argument)
{
    const struct denial *denial = argument;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, denial->call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | denial->error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) {
        tap_skip("seccomp", "no filter can be set here");
        return NULL;
    }
    gpu_make_current();
    FOR_EACH_DEVICE (device) {
        bool same = true;
        FOR_EACH_WAY(way)
        {
            int64_t ids[WAYS_ROWS];
            same = same && take_ids(way, device, ids, strerror((int)denial->error)) &&
                   !memcmp(ids, denial->ids[way], sizeof ids);
        }
        tap_ok(same, "%s, %s: the same batches through pread, and the reason", denial->name,
               device_name(device));
    }
    stl_loader *loader;
    const stl_loader_options options = way_options(WAY_RANDOM, STL_IO_BUFFERED, STL_DEVICE_CPU);
    tap_fails(stl_loader_create(&loader, &dataset.array, 1, &options, &err), &err, STL_ERROR_IO,
              "io_uring|\"pread\"", "%s: a path that needs io_uring is refused", denial->name);
    return NULL;
}

static void test_denied(const char *name, unsigned call, unsigned error)
{
    static struct denial denial;
    denial = (struct denial){.name = name, .call = call, .error = error};
    watch("%s", name);
    if (!path_works[STL_IO_BUFFERED] && call != SYS_io_uring_setup)
        return;
    FOR_EACH_WAY(way)
    TAP_MUST(take_ids(way, STL_DEVICE_CPU, denial.ids[way], NULL) - 1, NULL);
    pthread_t thread;
    TAP_MUST(-pthread_create(&thread, NULL, run_denied, &denial), NULL);
    pthread_join(thread, NULL);
}

/* Lowers a soft limit, and returns what it was. */
static struct rlimit lower_limit(unsigned resource, rlim_t soft)
{
    struct rlimit before;
    TAP_MUST(getrlimit(resource, &before), NULL);
    const struct rlimit lowered = {soft < before.rlim_cur ? soft : before.rlim_cur,
                                   before.rlim_max};
    TAP_MUST(setrlimit(resource, &lowered), NULL);
    return before;
}

static void run_eight_loaders(stl_io io, stl_device_kind device)
{
    stl_loader *loaders[8];
    unsigned rings = 0;
    bool right = true;
    for (size_t i = 0; i < 8; i++) {
        stl_loader_options options = way_options((enum way)(i % WAYS), io, device);
        if (stl_loader_create(&loaders[i], &dataset.array, 1, &options, &err) == 0)
            continue;
        /* Some kernels have room for only two rings, and these paths cannot do without one. */
        right = right && (io == STL_IO_DIRECT || io == STL_IO_BUFFERED) &&
                strstr(err.message, "ulimit -l");
        options.io = STL_IO_AUTO;
        loaders[i] = loader_over(dataset.array, options);
    }
    for (size_t i = 0; i < 8; i++) {
        const stl_loader_stats stats = loader_stats(loaders[i]);
        right = right && epoch_is_right(loaders[i], &dataset) && !stats.registered_buffers;
        rings += stats.uses_io_uring;
    }
    for (size_t i = 0; i < 8; i++)
        stl_loader_destroy(loaders[i]);
    tap_ok(right, "%s, %s: eight loaders work in 64 KiB of lockable memory, %u with a ring",
           device_name(device), stl_io_name(io), rings);
}

static void test_little_lockable_memory(void)
{
    watch("a memlock limit");
    const uid_t user = geteuid();
    TAP_MUST(chmod(tap_path("."), 0755), NULL);
    for (size_t i = 0; i < dataset.shards; i++)
        TAP_MUST(chmod(dataset.paths[i], 0644), NULL);
    const struct rlimit before = lower_limit(RLIMIT_MEMLOCK, 64 << 10);
    if ((!user && seteuid(NOBODY)) || eaccess(dataset.paths[0], R_OK))
        tap_skip("unprivileged", "no unprivileged user can read the tests' folder");
    else
        FOR_EACH_DEVICE (device)
            FOR_EACH_PATH(io, STL_IO_AUTO, STL_IO_PREAD)
    run_eight_loaders(io, device);
    TAP_MUST(seteuid(user), NULL);
    TAP_MUST(setrlimit(RLIMIT_MEMLOCK, &before), NULL);
}

static void test_many_shards(void)
{
    watch("5,000 shards");
    const struct rlimit before = lower_limit(RLIMIT_NOFILE, 256);
    struct dataset many = {.rows = 7500, .row_bytes = 300, .shards = 5000};
    dataset_write(&many);
    FOR_EACH_PATH(io, STL_IO_AUTO, STL_IO_RESIDENT)
    {
        stl_loader *loader = loader_over(
            many.array, (stl_loader_options){.batch_size = 500,
                                             .shuffle = STL_SHUFFLE_FULL,
                                             .memory = io == STL_IO_RESIDENT ? 0 : 2000000,
                                             .io = io});
        tap_ok(epoch_is_right(loader, &many), "%s: 5,000 shards with 256 descriptors, shuffled",
               stl_io_name(io));
        stl_loader_destroy(loader);
    }
    dataset_remove(&many);
    TAP_MUST(setrlimit(RLIMIT_NOFILE, &before), NULL);
}

static bool stays_in_budget(const struct dataset *large, stl_loader_options options, enum way way)
{
    /* For the stacks of the threads, the ring, and the test's own copies. */
    const long allowance = 1 << 20;
    options.memory = large->rows * large->row_bytes / 10;
    options.batch_size = 64000 / large->row_bytes;
    options.shuffle_window = options.memory / 4;
    malloc_trim(0);
    const long before = usage_resident_bytes();
    stl_loader *loader = loader_over(large->array, options);
    long most = 0;
    bool right = !strcmp(loader_stats(loader).strategy, way_names[way]);
    for (uint64_t left = stl_loader_batches(loader) / 16; right && left; left--) {
        right = loader_take(loader, large, 16, NULL) > 0 &&
                loader_stats(loader).memory_used <= options.memory;
        const long growth = usage_resident_bytes() - before;
        most = growth > most ? growth : most;
    }
    tap_note("%s: resident memory grew by %ld KiB, with a budget of %ld KiB",
             loader_stats(loader).strategy, most >> 10, (long)options.memory >> 10);
    stl_loader_destroy(loader);
    return right && (SANITIZED || most <= (long)options.memory + allowance);
}

static void test_budget(void)
{
    if (usage_resident_bytes() < 0)
        tap_skip("procfs",
                 "the kernel does not tell resident memory, so only statistics are checked");
    struct dataset large = {.rows = 40000, .row_bytes = 1000, .shards = 2};
    dataset_write(&large);
    /* Only small rows are worth a sweep. */
    struct dataset split = {.rows = large.rows * 5, .row_bytes = large.row_bytes / 5};
    TAP_MUST(
        stl_array_reshape(&split.array, large.array, (int64_t[]){(int64_t)split.rows, -1}, 2, &err),
        &err);
    FOR_EACH_PATH(io, STL_IO_DIRECT, STL_IO_PREAD)
    {
        watch("a dataset ten times the budget, %s", stl_io_name(io));
        bool right = true;
        for (enum way way = WAY_RANDOM; way < WAY_RESIDENT; way++)
            right &= stays_in_budget(way == WAY_SWEEP ? &split : &large,
                                     way_options(way, io, STL_DEVICE_CPU), way);
        tap_ok(right, "%s: a dataset ten times the budget stays inside it", stl_io_name(io));
    }
    stl_array_destroy(split.array);
    dataset_remove(&large);
}

static bool child_is_refused(stl_loader *loader, stl_batch *held)
{
    stl_batch *batch;
    stl_loader_stats stats = {.size = sizeof stats};
    char state[STL_STATE_BYTES];
    const bool refused =
        stl_loader_next(loader, &batch, NULL, -1, &err) == -ECHILD && err.kind == STL_ERROR_STATE &&
        strstr(err.message, "fork") && stl_loader_start(loader, NULL) == -ECHILD &&
        stl_loader_wait(loader, -1, NULL) == -ECHILD &&
        stl_loader_begin_epoch(loader, NULL) == -ECHILD &&
        stl_loader_set_epoch(loader, 1, NULL) == -ECHILD &&
        stl_loader_save_state(loader, state, sizeof state, NULL) == -ECHILD &&
        stl_loader_load_state(loader, "{}", NULL) == -ECHILD &&
        stl_loader_submit_end(loader, NULL) == -ECHILD &&
        stl_loader_get_stats(loader, &stats, NULL) == -ECHILD &&
        stl_batch_wait(held, NULL) == -ECHILD && stl_batch_use_stream(held, NULL, NULL) == -ECHILD;
    stl_batch_release(held, NULL);
    stl_loader_destroy(loader);
    return refused;
}

static bool survives_forks(stl_loader_options options)
{
    static int64_t ids[WAYS_ROWS];
    stl_loader *loader = loader_over(dataset.array, options);
    bool right = true;
    for (size_t i = 0; i < 2; i++) {
        stl_batch *held;
        TAP_MUST(stl_loader_next(loader, &held, NULL, -1, &err), &err);
        const pid_t child = fork();
        TAP_MUST(child, NULL);
        if (!child) {
            alarm(60);
            /* A sanitizer's check at exit would miss the parent's threads. */
            (SANITIZED ? _exit : exit)(i && !child_is_refused(loader, held));
        }
        int status;
        TAP_MUST(waitpid(child, &status, 0), NULL);
        right &= batch_is_right(held, options.device, &dataset, ids + i * WAYS_BATCH) && !status;
    }
    right = right && loader_take(loader, &dataset, WHOLE_EPOCH, ids + 2L * WAYS_BATCH) > 0 &&
            is_permutation(ids, WAYS_ROWS);
    stl_loader_destroy(loader);
    return right;
}

static void test_fork(stl_device_kind device)
{
    FOR_EACH_PATH(io, STL_IO_DIRECT, STL_IO_RESIDENT)
    {
        watch("a fork, %s", stl_io_name(io));
        const enum way way = io == STL_IO_RESIDENT ? WAY_RESIDENT : WAY_RANDOM;
        tap_ok(survives_forks(way_options(way, io, device)),
               "%s, %s: a forked child exits or is refused, and the parent goes on",
               device_name(device), stl_io_name(io));
    }
}

int main(void)
{
    for (stl_io io = STL_IO_AUTO; io <= STL_IO_RESIDENT; io++)
        path_works[io] = io_works(io);
    /* Before a driver's threads can add to the resident memory. */
    test_budget();
    gpu_open();
    dataset_write(&dataset);
    test_denied("io_uring_setup gives EPERM", SYS_io_uring_setup, EPERM);
    test_denied("io_uring_setup gives ENOSYS", SYS_io_uring_setup, ENOSYS);
    test_denied("io_uring_enter gives EPERM", SYS_io_uring_enter, EPERM);
    FOR_EACH_DEVICE (device)
        test_fork(device);
    test_many_shards();
    test_little_lockable_memory();
    dataset_remove(&dataset);
    return tap_done();
}
