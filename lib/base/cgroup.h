/* Reads the limits of the control groups (cgroups) that this process is in. Containers and job
 * schedulers use them to limit memory and CPU time. */
#ifndef STL_BASE_CGROUP_H
#define STL_BASE_CGROUP_H

#include <stdint.h>

enum stl_cgroup_version { STL_CGROUP_V1, STL_CGROUP_V2 };

/* Reads one figure from a group's folder, which may not exist. Returns UINT64_MAX for no limit. */
typedef uint64_t (*stl_cgroup_reader)(const char *folder, enum stl_cgroup_version version);

/* Calls `read` on the process's group for a controller, such as "memory", and on each group above
 * it, and returns the smallest result. `root` stands for "/" in tests, and is "" otherwise. */
uint64_t stl_cgroup_minimum(const char *root, const char *controller, stl_cgroup_reader read);

#endif
