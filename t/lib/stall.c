/* For LD_PRELOAD: a disk that stalls. While the file named by STL_TEST_STALL exists, pread waits on
 * every file whose name holds "stalls". The wait ignores signals, as a disk's does. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread(int fd, void *buffer, size_t bytes, off_t offset)
{
    char link[64], name[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    const char *flag = getenv("STL_TEST_STALL");
    if (flag && readlink(link, name, sizeof name - 1) > 0 && strstr(name, "stalls"))
        while (access(flag, F_OK) == 0)
            usleep(10000);
    return syscall(SYS_pread64, fd, buffer, bytes, offset);
}

ssize_t pread64(int fd, void *buffer, size_t bytes, off_t offset)
{
    return pread(fd, buffer, bytes, offset);
}
