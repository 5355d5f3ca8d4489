#include "base/cgroup.h"

#include <limits.h>
#include <string.h>

#include "base/kernel_files.h"
#include "base/math.h"

/* Whether a comma-separated list, such as "cpu,cpuacct", has this word. Overwrites the list. */
static bool list_has_word(char *list, const char *word)
{
    while (list)
        if (!strcmp(strsep(&list, ","), word))
            return true;
    return false;
}

/* Reads the folder of `group` under `mount`, then that of each parent, and returns the smallest
 * result. Overwrites `group`. */
static uint64_t minimum_up_to_root(const char *mount, char *group, stl_cgroup_reader read,
                                   enum stl_cgroup_version version)
{
    uint64_t minimum = UINT64_MAX;
    for (;;) {
        char folder[PATH_MAX];
        if (snprintf(folder, sizeof folder, "%s%s", mount, group) < (int)sizeof folder)
            minimum = stl_min(minimum, read(folder, version));
        char *last_slash = strrchr(group, '/');
        if (!last_slash)
            return minimum;
        *last_slash = '\0';
    }
}

uint64_t stl_cgroup_minimum(const char *root, const char *controller, stl_cgroup_reader read)
{
    uint64_t minimum = UINT64_MAX;
    FILE *groups = stl_open_in(root, "proc/self/cgroup");
    if (!groups)
        return minimum;
    char line[PATH_MAX], mount[PATH_MAX];
    while (fgets(line, sizeof line, groups)) {
        /* A line is "id:controllers:group". Version 2 has one line, which lists no controllers. */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        if (!group)
            continue;
        const enum stl_cgroup_version version = *controllers ? STL_CGROUP_V1 : STL_CGROUP_V2;
        if (version == STL_CGROUP_V1 && !list_has_word(controllers, controller))
            continue;
        snprintf(mount, sizeof mount, "%s/sys/fs/cgroup/%s", root,
                 version == STL_CGROUP_V1 ? controller : "");
        minimum = stl_min(minimum, minimum_up_to_root(mount, group, read, version));
    }
    fclose(groups);
    return minimum;
}
