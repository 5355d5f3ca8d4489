/* Loads the NVIDIA driver with dlopen, so that the library also runs on machines without it. */
#include "device/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "base/error.h"

/* The driver is loaded once for the process, and never unloaded. */
static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct stl_driver loaded;
static stl_error load_failure;

/* Finds each driver function, or keeps the reason why it could not in `load_failure`. */
static void load_functions(void)
{
    static const struct {
        const char *name;
        size_t offset;
    } calls[] = {
#define ENTRY(name, parameters) {#name, offsetof(struct stl_driver, name)},
        STL_DRIVER_CALLS(ENTRY)
#undef ENTRY
    };
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        stl_error_set(&load_failure, STL_ERROR_DEVICE, ENODEV,
                      "no GPU can be used: the NVIDIA driver (CUDA) is missing: %s",
                      QUOTED(dlerror()));
        return;
    }
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        void *function = dlsym(library, calls[i].name);
        /* cuStreamWaitValue32_v2 may be missing: it came with CUDA 11.7, and tables can do without
         * it. */
        if (!function && calls[i].offset != offsetof(struct stl_driver, cuStreamWaitValue32_v2))
            stl_error_set(&load_failure, STL_ERROR_DEVICE, ENODEV,
                          "no GPU can be used: the CUDA driver is too old to have %s",
                          calls[i].name);
        memcpy((char *)&loaded + calls[i].offset, &function, sizeof function);
    }
}

static const char *error_text(const struct stl_driver *driver, int result)
{
    const char *text = NULL;
    driver->cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

int stl_driver_check(const struct stl_driver *driver, int result, const char *what, stl_error *err)
{
    if (!result)
        return 0;
    return stl_fail(err, STL_ERROR_DEVICE, result == CUDA_OUT_OF_MEMORY ? ENOMEM : EIO,
                    "cannot %s: %s (CUDA error %d)", what, error_text(driver, result), result);
}

int stl_driver_load(const struct stl_driver **out, stl_error *err)
{
    if (!stl_kernel_release[0])
        return stl_fail(err, STL_ERROR_DEVICE, ENODEV,
                        "no GPU can be used: this stloader was built without CUDA kernels; "
                        "build it again with the CUDA Toolkit's nvcc on the PATH");
    pthread_once(&once, load_functions);
    if (load_failure.code)
        return stl_fail_again(err, &load_failure);

    int count = 0;
    int result = loaded.cuInit(0);
    if (!result)
        result = loaded.cuDeviceGetCount(&count);
    if (result || count < 1)
        return stl_fail(err, STL_ERROR_DEVICE, ENODEV, "no GPU can be used: %s (CUDA error %d)",
                        result ? error_text(&loaded, result) : "there is none", result);
    *out = &loaded;
    return count;
}

int stl_cuda_device_count(stl_error *err)
{
    const struct stl_driver *driver;
    return stl_driver_load(&driver, err);
}

int stl_cuda_current_device(stl_error *err)
{
    const struct stl_driver *driver = NULL;
    const int count = stl_driver_load(&driver, err);
    if (!driver)
        return count;
    int index;
    return driver->cuCtxGetDevice(&index) ? 0 : index;
}
