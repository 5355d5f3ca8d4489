/* Finds how much memory and how many cores this process may use. */
#include <sched.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/kernel_files.h"
#include "base/math.h"
#include "base/system.h"

/* The bytes that a cgroup's processes could still take. Its usage includes page cache, which the
 * kernel drops on demand, so that counts as free. */
static uint64_t memory_left_in_cgroup(const char *folder, enum stl_cgroup_version version)
{
    const bool v1 = version == STL_CGROUP_V1;
    /* A container cannot see its parent groups, but version 1 tells it their lowest limit. */
    const uint64_t limit =
        v1 ? stl_min(
                 stl_read_number(folder, "memory.limit_in_bytes", "", UINT64_MAX),
                 stl_read_number(folder, "memory.stat", "hierarchical_memory_limit ", UINT64_MAX))
           : stl_min(stl_read_number(folder, "memory.max", "", UINT64_MAX),
                     stl_read_number(folder, "memory.high", "", UINT64_MAX));
    const uint64_t usage =
        stl_read_number(folder, v1 ? "memory.usage_in_bytes" : "memory.current", "", 0);
    const uint64_t page_cache =
        stl_read_number(folder, "memory.stat", v1 ? "total_inactive_file " : "inactive_file ", 0) +
        stl_read_number(folder, "memory.stat", v1 ? "total_active_file " : "active_file ", 0);
    return stl_sub_capped(limit, stl_sub_capped(usage, page_cache));
}

uint64_t stl_available_memory(const char *root)
{
    const uint64_t free_kib =
        (uint64_t)sysconf(_SC_AVPHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / STL_KIB;
    const uint64_t available_kib = stl_read_number(root, "proc/meminfo", "MemAvailable:", free_kib);
    return stl_min(stl_mul_capped(available_kib, STL_KIB),
                   stl_cgroup_minimum(root, "memory", memory_left_in_cgroup));
}

/* The bytes left under a resource limit. `usage_key` names the line of /proc/self/status that the
 * kernel compares with that limit. */
static uint64_t bytes_left_under_limit(rlim_t limit, const char *usage_key)
{
    if (limit == RLIM_INFINITY)
        return UINT64_MAX;
    return stl_sub_capped(limit, stl_read_number("", "proc/self/status", usage_key, 0) * STL_KIB);
}

uint64_t stl_available_address_space(void)
{
    struct rlimit all = {.rlim_cur = RLIM_INFINITY}, data = all;
    getrlimit(RLIMIT_AS, &all);
    getrlimit(RLIMIT_DATA, &data);
    return stl_min(bytes_left_under_limit(all.rlim_cur, "VmSize:"),
                   bytes_left_under_limit(data.rlim_cur, "VmData:"));
}

/* A cgroup's CPU quota in cores, rounded up, or UINT64_MAX if it has none. The quota is the CPU
 * time that its processes may use in each period. */
static uint64_t cores_of_cgroup(const char *folder, enum stl_cgroup_version version)
{
    uint64_t quota = 0, period = 0;
    char line[STL_KERNEL_LINE_BYTES];
    if (version == STL_CGROUP_V1) {
        quota = stl_read_number(folder, "cpu.cfs_quota_us", "", 0);
        period = stl_read_number(folder, "cpu.cfs_period_us", "", 0);
    } else if (stl_read_line(folder, "cpu.max", "", line)) {
        char *after_quota; /* the line is "200000 100000" or "max 100000" */
        quota = strtoull(line, &after_quota, 10);
        period = strtoull(after_quota, NULL, 10);
    }
    /* Version 1 writes -1 for no quota, which is read as the largest number. */
    return quota && quota != UINT64_MAX && period ? stl_div_up(quota, period) : UINT64_MAX;
}

uint64_t stl_available_cores(const char *root)
{
    cpu_set_t allowed;
    const long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : sysconf(_SC_NPROCESSORS_ONLN);
    return stl_clamp(stl_cgroup_minimum(root, "cpu", cores_of_cgroup), 1, (uint64_t)cores);
}
