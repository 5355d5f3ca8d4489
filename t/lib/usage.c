#include "usage.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tap.h"

static void read_text(const char *path, char *text, size_t capacity)
{
    const int fd = open(path, O_RDONLY);
    const ssize_t length = fd < 0 ? 0 : read(fd, text, capacity - 1);
    text[length < 0 ? 0 : length] = '\0';
    if (fd >= 0)
        close(fd);
}

static bool is_ours(const char *thread)
{
    char path[300], name[32];
    snprintf(path, sizeof path, "/proc/self/task/%s/comm", thread);
    read_text(path, name, sizeof name);
    return !strncmp(name, "stl-", 4);
}

static long count_entries(const char *path, bool (*counts)(const char *))
{
    DIR *folder = opendir(path);
    if (!folder)
        abort();
    long count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.' && (!counts || counts(entry->d_name));
    closedir(folder);
    return count;
}

long usage_threads(void)
{
    return count_entries("/proc/self/task", is_ours);
}

long usage_descriptors(void)
{
    return count_entries("/proc/self/fd", NULL);
}

static bool is_connection(const char *descriptor)
{
    char path[300], target[32] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%s", descriptor);
    return readlink(path, target, sizeof target - 1) > 0 &&
           (strstr(target, "socket:") || strstr(target, "eventfd"));
}

long usage_connections(void)
{
    return count_entries("/proc/self/fd", is_connection);
}

long usage_resident_bytes(void)
{
    char status[8192];
    read_text("/proc/self/status", status, sizeof status);
    const char *anonymous = strstr(status, "RssAnon:"), *shared = strstr(status, "RssShmem:");
    if (!anonymous || !shared)
        return -1;
    return 1024 * (strtol(strchr(anonymous, ':') + 1, NULL, 10) +
                   strtol(strchr(shared, ':') + 1, NULL, 10));
}

long usage_sectors(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_inblock : 0;
}
