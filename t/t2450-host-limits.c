/* A loader under the limits that a host may set: ulimit, a cap on pinned memory, and a NUMA policy.
 */
#include <linux/mempolicy.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/kernel_files.h"
#include "base/math.h"
#include "device/device.h"
#include "lib/dataset.h"
#include "lib/usage.h"

#define ROWS 40960

static struct dataset dataset = {.rows = ROWS, .row_bytes = 4096};
static stl_error err;

struct ulimit {
    const char *name;
    unsigned resource;
    const char *usage_key; /* in /proc/self/status */
};

/* Sets the limit so that the process can map `bytes` more, and returns the limit before. */
static struct rlimit leave_room(const struct ulimit *ulimit, uint64_t bytes)
{
    struct rlimit before;
    TAP_MUST(getrlimit(ulimit->resource, &before), NULL);
    const uint64_t used = stl_read_number("", "proc/self/status", ulimit->usage_key, 0) * STL_KIB;
    TAP_MUST(setrlimit(ulimit->resource, &(struct rlimit){used + bytes, before.rlim_max}), NULL);
    return before;
}

static void test_ulimit(const struct ulimit *ulimit, uint64_t memory, stl_io io)
{
    const uint64_t room = 256 * STL_MIB; /* too little for the data and the threads */
    const struct rlimit before = leave_room(ulimit, room);
    stl_loader_options options = {.batch_size = 256,
                                  .shuffle = STL_SHUFFLE_FULL,
                                  .device = STL_DEVICE_CPU,
                                  .memory = memory,
                                  .io = io};
    stl_loader *loader = loader_over(dataset.array, options);
    const int64_t rows = loader_take(loader, &dataset, UINT64_MAX, NULL);
    const uint64_t budget = loader_stats(loader).memory_budget;
    stl_loader_destroy(loader);
    TAP_MUST(setrlimit(ulimit->resource, &before), NULL);
    tap_ok(rows == ROWS && budget < room / 2, "%s lowers %s, and io=%s gets through an epoch",
           ulimit->name, memory ? "a budget that was asked for" : "the default budget",
           stl_io_name(io));
}

static void test_ulimit_below_one_batch(const struct ulimit *ulimit)
{
    const struct rlimit before = leave_room(ulimit, 100 * STL_MIB);
    const stl_loader_options options = {
        .size = sizeof options, .batch_size = ROWS, .device = STL_DEVICE_CPU};
    stl_loader *loader;
    const int rc = stl_loader_create(&loader, &dataset.array, 1, &options, &err);
    TAP_MUST(setrlimit(ulimit->resource, &before), NULL);
    tap_fails(rc, &err, STL_ERROR_MEMORY, "ulimit|batch_size",
              "%s below one batch is an error at the start", ulimit->name);
}

static void test_cap_on_pinned_memory(const char *name, stl_loader_options options)
{
    if (!gpu.fake) {
        tap_skip("test_driver", "only the test driver can cap pinned memory");
        return;
    }
    const long cap = 50 * STL_MIB;
    gpu.fake->most_pinned_bytes = cap;
    options.batch_size = 512;
    options.device = STL_DEVICE_CUDA;
    options.gpu_memory = STL_NO_GPU_MEMORY;
    stl_loader *loader = loader_over(dataset.array, options);
    const int64_t rows = loader_take(loader, &dataset, UINT64_MAX, NULL);
    const stl_loader_stats stats = loader_stats(loader);
    tap_ok(rows == ROWS && !strcmp(stats.strategy, options.memory ? "blocks" : "resident") &&
               stats.memory_used < (uint64_t)cap + 4 * STL_MIB,
           "under a cap on pinned memory, %s stops growing and the epoch is right", name);
    stl_loader_destroy(loader);
    gpu.fake->most_pinned_bytes = 0;
}

/* Pins memory for the GPU, and returns the NUMA policy that was set on it. */
static int policy_of_pinned_memory(void)
{
    struct stl_device *device;
    struct stl_scope scope;
    void *memory;
    int policy;
    TAP_MUST(stl_device_open(&device, STL_DEVICE_CUDA, 0, &err), &err);
    TAP_MUST(device->ops->enter(device, &scope, &err), &err);
    TAP_MUST(device->ops->pin(device, &memory, STL_MIB, &err), &err);
    TAP_MUST(syscall(SYS_get_mempolicy, &policy, NULL, 0UL, memory, MPOL_F_ADDR), NULL);
    device->ops->unpin(device, memory, STL_MIB);
    device->ops->leave(device, &scope);
    stl_device_release(device);
    return policy;
}

static void test_numa(void)
{
    int node = -1, policy;
    gpu.cuDeviceGetAttribute(&node, CUDA_ATTRIBUTE_HOST_NUMA_ID, 0);
    if (node < 0 || syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) != 0 ||
        policy != MPOL_DEFAULT) {
        tap_skip("numa", "the GPU has no NUMA node, or the policy cannot be chosen here");
        return;
    }
    tap_ok(policy_of_pinned_memory() == MPOL_PREFERRED, "pinned memory prefers the GPU's node");
    const uint64_t all_nodes = UINT64_MAX;
    TAP_MUST(syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &all_nodes, 65UL), NULL);
    tap_ok(policy_of_pinned_memory() == MPOL_DEFAULT, "unless the user has set a policy");
    TAP_MUST(syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL), NULL);
}

int main(void)
{
    static const struct ulimit ulimits[] = {{"ulimit -v", RLIMIT_AS, "VmSize:"},
                                            {"ulimit -d", RLIMIT_DATA, "VmData:"}};
    dataset_write(&dataset);
    if (SANITIZED)
        tap_skip("ulimit", "a sanitizer cannot run under ulimit");
    for (size_t i = 0; i < STL_COUNT_OF(ulimits) && !SANITIZED; i++) {
        test_ulimit(&ulimits[i], 0, STL_IO_AUTO);
        test_ulimit(&ulimits[i], 0, STL_IO_PREAD);
        test_ulimit(&ulimits[i], 4 * STL_GIB, STL_IO_AUTO);
        test_ulimit_below_one_batch(&ulimits[i]);
    }
    gpu_open();
    test_cap_on_pinned_memory("a resident copy", (stl_loader_options){.shuffle = STL_SHUFFLE_FULL});
    test_cap_on_pinned_memory("a shared copy", (stl_loader_options){.shuffle = STL_SHUFFLE_FULL,
                                                                    .share = STL_SHARE_ALWAYS});
    test_cap_on_pinned_memory("a shuffle window",
                              (stl_loader_options){.shuffle = STL_SHUFFLE_BLOCK,
                                                   .shuffle_window = 64 * STL_MIB,
                                                   .memory = 150 * STL_MIB});
    test_numa();
    dataset_remove(&dataset);
    return tap_done();
}
