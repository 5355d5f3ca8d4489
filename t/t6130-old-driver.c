/* A CUDA driver that lacks a function. A process loads its driver once, so each case has its own.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device/device.h"
#include "lib/gpu.h"

static const char *hidden = "";

/* The linker's --wrap would also catch a sanitizer's own lookups, before it is ready. */
#define dlsym(library, name) (strcmp(name, hidden) ? dlsym(library, name) : NULL)
#include "device/driver.c" // NOLINT(bugprone-suspicious-include)

static bool is_refused_by_name(void)
{
    stl_error err;
    return stl_cuda_device_count(&err) == -ENODEV && strstr(err.message, "too old") &&
           strstr(err.message, hidden);
}

/* A table takes such a refusal as the cue for its other wait. */
static bool refuses_only_the_wait(void)
{
    struct stl_device *device;
    _Atomic uint32_t count = 0;
    if (stl_device_open(&device, STL_DEVICE_CUDA, 0, NULL) < 0)
        return false;
    const int rc = device->ops->stream_wait_count(device, NULL, &count, 0, NULL);
    stl_device_release(device);
    return rc == -ENOTSUP;
}

static bool holds_without(const char *name, bool (*check)(void))
{
    const pid_t child = fork();
    TAP_MUST(child, NULL);
    if (!child) {
        /* Only the parent speaks TAP. */
        TAP_MUST(dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO), NULL);
        gpu_load();
        hidden = name;
        _exit(!check());
    }
    int status;
    TAP_MUST(waitpid(child, &status, 0), NULL);
    return status == 0;
}

int main(void)
{
    tap_ok(holds_without("cuLaunchHostFunc", is_refused_by_name),
           "a driver without a function that is needed is refused by its name");
    tap_ok(holds_without("cuStreamWaitValue32_v2", refuses_only_the_wait),
           "a driver that cannot wait for a count is used all the same");
    return tap_done();
}
