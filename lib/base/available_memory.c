/* How much more memory the process may take: the least that the machine and each cgroup allow. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/kernel_files.h"
#include "base/math.h"
#include "base/system.h"

struct hierarchy {
    const char *mount;
    struct {
        const char *file;
        const char *key;
    } limits[2];
    const char *usage;
    const char *cache[2]; /* keys of memory.stat: usage that the kernel can drop */
};

static const struct hierarchy version_2 = {"/sys/fs/cgroup",
                                           {{"memory.max", ""}, {"memory.high", ""}},
                                           "memory.current",
                                           {"inactive_file ", "active_file "}};
static const struct hierarchy version_1 = {
    "/sys/fs/cgroup/memory",
    {{"memory.limit_in_bytes", ""}, {"memory.stat", "hierarchical_memory_limit "}},
    "memory.usage_in_bytes",
    {"total_inactive_file ", "total_active_file "}};

static uint64_t room_in_group(const struct hierarchy *hierarchy, const char *folder)
{
    uint64_t limit = UINT64_MAX;
    uint64_t used = stl_read_number(folder, hierarchy->usage, "", 0);
    for (size_t i = 0; i < 2; i++) {
        limit = stl_min(limit, stl_read_number(folder, hierarchy->limits[i].file,
                                               hierarchy->limits[i].key, UINT64_MAX));
        used = stl_sub_capped(used, stl_read_number(folder, "memory.stat", hierarchy->cache[i], 0));
    }
    return stl_sub_capped(limit, used);
}

/* Looks at every ancestor. In a container only the mount's root exists, and only version 1 tells
 * there of the limits above it. */
static uint64_t room_in_hierarchy(const struct hierarchy *hierarchy, const char *root, char *group)
{
    uint64_t room = UINT64_MAX;
    for (;;) {
        char folder[PATH_MAX];
        if (snprintf(folder, sizeof folder, "%s%s%s", root, hierarchy->mount, group) <
            (int)sizeof folder)
            room = stl_min(room, room_in_group(hierarchy, folder));
        char *slash = strrchr(group, '/');
        if (!slash)
            return room;
        *slash = '\0';
    }
}

uint64_t stl_available_memory(const char *root)
{
    const uint64_t free_bytes =
        (uint64_t)sysconf(_SC_AVPHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t room = stl_mul_capped(
        stl_read_number(root, "proc/meminfo", "MemAvailable:", free_bytes / 1024), 1024);

    FILE *groups = stl_open_in(root, "proc/self/cgroup");
    if (!groups)
        return room;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, groups)) {
        /* id:controllers:path, with no controllers in version 2. */
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = '\0';
        group[strcspn(group, "\n")] = '\0';
        if (!*controllers || strstr(controllers, "memory"))
            room = stl_min(room,
                           room_in_hierarchy(*controllers ? &version_1 : &version_2, root, group));
    }
    fclose(groups);
    return room;
}
