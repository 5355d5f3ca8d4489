/* Devices, contexts and injected failures. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

#define MOST_CONTEXTS 16

struct fake_controls fake_controls = {.kernel_delay_us = 50};

static atomic_int contexts[DEVICES]; /* the references to each */
static _Thread_local atomic_int *stack[MOST_CONTEXTS];
static _Thread_local int depth;

void fake_abort(const char *why)
{
    fprintf(stderr, "test driver: %s\n", why);
    abort();
}

static int injected(void)
{
    return fake_controls.fail_in > 0 && --fake_controls.fail_in == 0 ? INJECTED : 0;
}

int fake_refusal(void)
{
    return depth && *stack[depth - 1] ? injected() : INVALID_CONTEXT;
}

int fake_current_device(void)
{
    return (int)(stack[depth - 1] - contexts);
}

int cuInit(unsigned flags)
{
    return flags ? INVALID_VALUE : injected();
}

int cuGetErrorString(int result, const char **text)
{
    *text = result == INJECTED ? "injected failure" : "refused by the test driver";
    return 0;
}

int cuDriverGetVersion(int *version)
{
    *version = 13000;
    return 0;
}

int cuDeviceGetCount(int *count)
{
    *count = DEVICES;
    return injected();
}

int cuDeviceGet(int *device, int index)
{
    *device = index;
    return index < 0 || index >= DEVICES ? INVALID_VALUE : injected();
}

int cuDeviceGetName(char *name, int capacity, int device)
{
    snprintf(name, (size_t)capacity, "test driver %d", device);
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    if (attribute == CUDA_ATTRIBUTE_HOST_NUMA_ID) {
        *value = 0;
        return 0;
    }
    const int threads_per_multiprocessor = 39;
    *value = attribute == CUDA_ATTRIBUTE_MULTIPROCESSORS ? 4
             : attribute == threads_per_multiprocessor   ? 2048
             : attribute == CUDA_ATTRIBUTE_HOST_POINTER_FOR_REGISTERED
                 ? !fake_controls.cannot_register
                 : 1;
    return device >= DEVICES ? INVALID_VALUE : injected();
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    int result = injected();
    if (!result) {
        contexts[device]++;
        *context = &contexts[device];
    }
    return result;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    const int left = --contexts[device];
    if (left < 0)
        fake_abort("a context was released more often than retained");
    if (!left)
        fake_destroy_default_stream(device);
    return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
    *flags = 0;
    *active = contexts[device] > 0;
    return 0;
}

int cuCtxGetCurrent(void **context)
{
    *context = depth ? stack[depth - 1] : NULL;
    return 0;
}

int cuCtxGetDevice(int *device)
{
    if (!depth)
        return INVALID_CONTEXT;
    *device = fake_current_device();
    return 0;
}

int cuCtxPushCurrent_v2(void *context)
{
    if (depth == MOST_CONTEXTS)
        fake_abort("contexts were pushed and not popped");
    stack[depth++] = context;
    return 0;
}

int cuCtxPopCurrent_v2(void **context)
{
    if (!depth)
        fake_abort("a context was popped and not pushed");
    depth--;
    if (context)
        *context = stack[depth];
    return 0;
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    *least = 0;
    *greatest = -5;
    return fake_refusal();
}
