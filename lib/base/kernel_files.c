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

uint64_t stl_read_number(const char *folder, const char *name, const char *key, uint64_t otherwise)
{
    FILE *file = stl_open_in(folder, name);
    if (!file)
        return otherwise;
    char line[256];
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, key, strlen(key))) {
            char *end;
            uint64_t number = strtoull(line + strlen(key), &end, 10);
            if (end > line + strlen(key))
                otherwise = number;
            break;
        }
    fclose(file);
    return otherwise;
}
