/* Quoting, sizes, option structs of other releases, and what the host lets a process use. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/local_ranks.h"
#include "base/math.h"
#include "base/system.h"
#include "lib/tap.h"

static void test_quoting(void)
{
    static const char *const cases[][2] = {
        {"", "\"\""},
        {"a \"b\"\\\n\t\x1b[0m\x7f", "\"a \\\"b\\\"\\\\\\n\\t\\u001b[0m\\u007f\""},
        {"donn\xc3\xa9"
         "es \xf0\x9f\x98\x80",
         "\"donn\xc3\xa9"
         "es \xf0\x9f\x98\x80\""},
        {"\xc2\x9b", "\"\\u009b\""},
        {"\xff\xc3(\xed\xa0\x80", "\"\\udcff\\udcc3(\\udced\\udca0\\udc80\""},
    };
    char out[100];
    for (size_t i = 0; i < STL_COUNT_OF(cases); i++) {
        stl_quote(out, sizeof out, cases[i][0]);
        tap_text(out, cases[i][1], "quoting %zu", i);
    }
    tap_ok(stl_quote(out, 5, "ab\ncd") == 8 && !strcmp(out, "\"ab") && stl_quote(NULL, 0, "x") == 3,
           "a short buffer cuts no escape in two, and the whole length is returned");

    char path[5000] = "/first";
    memset(path + 6, '\n', 4000);
    memcpy(path + 4006, "/last", 6);
    const struct stl_phrase phrase = stl_phrase_quote(path);
    tap_ok(!strncmp(phrase.text, "\"/first\\n", 9) && strstr(phrase.text, "\\n...\\n") &&
               strstr(phrase.text, "\\n/last\""),
           "a long path keeps both ends");
}

static void test_sizes(void)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {{"0", 0},
                {"4096", 4096},
                {"512KiB", 524288},
                {"4G", 4294967296},
                {"1.5GB", 1500000000},
                {" 2 mib", 2097152},
                {".5k", 512},
                {"7B", 7},
                {"18446744073709551615", UINT64_MAX}};
    static const char *const bad[] = {"",    "GiB",    "-1",   "1.5", "0x10",
                                      "1e3", "4 Gb x", "1,5G", "3Q"};
    uint64_t bytes;
    stl_error err;
    for (size_t i = 0; i < STL_COUNT_OF(good); i++)
        tap_ok(stl_parse_bytes(good[i].text, &bytes, &err) == 0 && bytes == good[i].bytes,
               "the size \"%s\"", good[i].text);
    for (size_t i = 0; i < STL_COUNT_OF(bad); i++)
        tap_fails(stl_parse_bytes(bad[i], &bytes, &err), &err, STL_ERROR_VALUE, "is not a size",
                  "\"%s\" is no size", bad[i]);
    tap_fails(stl_parse_bytes("17000000TiB", &bytes, &err), &err, STL_ERROR_VALUE, "64 bits",
              "a size that overflows");
    tap_text(BYTES(STL_GIB + STL_MIB), "1.1 GiB", "a size is rounded up");
    tap_text(BYTES(STL_GIB + 1), "1.1 GiB", "even by a byte");
}

static void test_struct_sizes(void)
{
    stl_array *array;
    stl_loader *loader;
    stl_error err;
    const stl_memory_options memory = {
        .size = sizeof memory, .dtype = STL_UINT8, .shape = (uint64_t[]){6}, .rank = 1};
    TAP_MUST(stl_array_from_memory(&array, "abcdef", &memory, &err), &err);
    struct {
        stl_loader_options known;
        uint64_t later;
    } options = {{.size = sizeof options, .batch_size = 4, .device = STL_DEVICE_CPU}, 1};
    tap_fails(stl_loader_create(&loader, &array, 1, &options.known, &err), &err, STL_ERROR_VALUE,
              "does not have", "an option of a later release is refused");
    options.later = 0;
    TAP_MUST(stl_loader_create(&loader, &array, 1, &options.known, &err), &err);
    tap_equal(stl_loader_batches(loader), 2, "unless it is left at its default");

    stl_loader_stats stats = {.size = 16, .batches = 99};
    TAP_MUST(stl_loader_get_stats(loader, &stats, &err), &err);
    tap_ok(stats.io == STL_IO_RESIDENT && stats.batches == 99,
           "a shorter struct is filled no further");
    stl_loader_destroy(loader);
    options.known.size = 0;
    tap_fails(stl_loader_create(&loader, &array, 1, &options.known, &err), &err, STL_ERROR_VALUE,
              "sizeof(stl_loader_options)", "a size that was not set");
    stl_array_destroy(array);
}

static void test_available_memory(void)
{
    const char *root = tap_path(".");
    tap_put("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 1 kB\nMemAvailable:    8000 kB\n");
    tap_put("proc/self/cgroup", "0::/job/task\n");
    tap_put("sys/fs/cgroup/job/task/memory.max", "max\n");
    tap_equal(stl_available_memory(root), 8192000, "without a limit, the machine's");
    tap_put("sys/fs/cgroup/job/memory.max", "5000000\n");
    tap_put("sys/fs/cgroup/job/memory.current", "4000000\n");
    tap_put("sys/fs/cgroup/job/memory.stat", "anon 1\ninactive_file 2000000\nactive_file 500000\n");
    tap_equal(stl_available_memory(root), 3500000, "a parent's limit, less what cannot be dropped");
    tap_put("sys/fs/cgroup/job/task/memory.high", "3000000\n");
    tap_equal(stl_available_memory(root), 3000000, "a limit at which the group is throttled");
    tap_put("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/0123\n");
    tap_put("sys/fs/cgroup/memory/memory.limit_in_bytes", "700000\n");
    tap_put("sys/fs/cgroup/memory/memory.usage_in_bytes", "100000\n");
    tap_equal(stl_available_memory(root), 600000, "a container's limit under cgroup v1");
    tap_put("sys/fs/cgroup/memory/memory.stat", "cache 0\nhierarchical_memory_limit 500000\n");
    tap_equal(stl_available_memory(root), 400000, "and that of a parent which it cannot see");
}

static void test_available_cores(void)
{
    const char *root = tap_path(".");
    cpu_set_t allowed;
    TAP_MUST(sched_getaffinity(0, sizeof allowed, &allowed), NULL);
    const uint64_t cores = (uint64_t)CPU_COUNT(&allowed);
    tap_put("proc/self/cgroup", "0::/job/task\n");
    tap_put("sys/fs/cgroup/job/task/cpu.max", "max 100000\n");
    tap_equal(stl_available_cores(root), cores, "without a quota, the cores that are allowed");
    tap_put("sys/fs/cgroup/job/cpu.max", "150000 100000\n");
    tap_equal(stl_available_cores(root), stl_min(cores, 2), "a quota is rounded up");
    tap_put("sys/fs/cgroup/job/cpu.max", "50000 50000\n");
    tap_equal(stl_available_cores(root), 1, "a parent's quota of one core");

    tap_put("proc/self/cgroup", "5:cpuset:/small\n4:cpu,cpuacct:/docker/0123\n");
    tap_put("sys/fs/cgroup/cpu/small/cpu.cfs_quota_us", "1000\n");
    tap_put("sys/fs/cgroup/cpu/small/cpu.cfs_period_us", "100000\n");
    tap_put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    tap_put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    tap_equal(stl_available_cores(root), cores, "no quota under cgroup v1");
    tap_put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "20000\n");
    tap_equal(stl_available_cores(root), 1, "a container's quota under cgroup v1");
}

/* Counts the local ranks in an environment that holds only the space-separated `variables`. */
static uint32_t local_ranks_with(const char *variables, uint32_t world_size)
{
    char text[256], *list[16] = {0}, *rest = text, **original = environ;
    snprintf(text, sizeof text, "%s", variables);
    for (size_t i = 0; rest; i++)
        list[i] = strsep(&rest, " ");
    environ = list;
    const uint32_t count = stl_count_local_ranks(world_size);
    environ = original;
    return count;
}

static void test_local_ranks(void)
{
    static const struct {
        const char *variables;
        uint32_t world_size;
        uint32_t expected;
    } cases[] = {
        {"", 1, 1},
        {"", 4, 4},
        {"", 1024, 8},
        {"WORLD_SIZE=4", 1, 4},
        {"LOCAL_WORLD_SIZE=16 SLURM_STEP_TASKS_PER_NODE=1(x4)", 64, 16},
        {"OMPI_COMM_WORLD_LOCAL_SIZE=8 OMPI_COMM_WORLD_SIZE=1024", 1, 8},
        {"OMPI_COMM_WORLD_LOCAL_SIZE=4 SLURM_STEP_TASKS_PER_NODE=1(x2)", 8, 4},
        {"MPI_LOCALNRANKS=6 PMI_SIZE=1024", 1024, 6},
        {"MV2_COMM_WORLD_LOCAL_SIZE=3", 6, 3},
        {"SLURM_STEP_TASKS_PER_NODE=8(x2),4 SLURM_STEP_NUM_TASKS=20 SLURM_NODEID=1", 20, 8},
        {"SLURM_STEP_TASKS_PER_NODE=8(x2),4 SLURM_STEP_NUM_TASKS=20 SLURM_NODEID=2", 20, 4},
        {"SLURM_STEP_TASKS_PER_NODE=2,8(x2),4", 1, 8},
        {"SLURM_STEP_TASKS_PER_NODE=1(x4) SLURM_STEP_NUM_TASKS=4 SLURM_NODEID=3", 24, 6},
        {"SLURM_STEP_TASKS_PER_NODE=2 SLURM_TASKS_PER_NODE=64 ENVIRONMENT=BATCH", 1, 2},
        {"SLURM_TASKS_PER_NODE=64 ENVIRONMENT=BATCH", 1, 1},
        {"SLURM_TASKS_PER_NODE=8(x128) SLURM_NTASKS=1024", 1024, 8},
        {"SLURM_NTASKS_PER_NODE=8", 1, 8},
        {"LOCAL_WORLD_SIZE=-1 MPI_LOCALNRANKS=many SLURM_STEP_TASKS_PER_NODE=(x,,(x", 2, 2},
    };
    for (size_t i = 0; i < STL_COUNT_OF(cases); i++)
        tap_equal(local_ranks_with(cases[i].variables, cases[i].world_size), cases[i].expected,
                  "the local ranks of %" PRIu32 " with \"%s\"", cases[i].world_size,
                  cases[i].variables);
}

int main(void)
{
    test_quoting();
    test_sizes();
    test_struct_sizes();
    test_available_memory();
    test_available_cores();
    test_local_ranks();
    return tap_done();
}
