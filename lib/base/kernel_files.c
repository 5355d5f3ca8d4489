#include "base/kernel_files.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

FILE *stl_open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return NULL;
    return fopen(path, "re");
}

bool stl_read_line(const char *folder, const char *name, const char *key,
                   char line[STL_KERNEL_LINE_BYTES])
{
    FILE *file = stl_open_in(folder, name);
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(line, STL_KERNEL_LINE_BYTES, file))
        found = !strncmp(line, key, strlen(key));
    fclose(file);
    return found;
}

uint64_t stl_read_number(const char *folder, const char *name, const char *key, uint64_t otherwise)
{
    char line[STL_KERNEL_LINE_BYTES], *end;
    if (!stl_read_line(folder, name, key, line))
        return otherwise;
    const char *digits = line + strlen(key);
    const uint64_t number = strtoull(digits, &end, 10);
    return end > digits ? number : otherwise;
}
