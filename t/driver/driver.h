/* A stand-in for libcuda.so.1, with two devices whose memory is the host's. Each stream runs its
 * work late, on a thread of its own, so that a missing wait gives a wrong result. It tests the host
 * code; only a GPU tests the kernels. */
#ifndef T_DRIVER_H
#define T_DRIVER_H

#include <pthread.h>
#include <stdbool.h>

#include "device/driver.h"

/* What the tests and stloader-bench call besides. */
#define TEST_DRIVER_CALLS(X)                                                                       \
    X(cuDeviceGetName, (char *name, int capacity, int device))                                     \
    X(cuDevicePrimaryCtxGetState, (int device, unsigned *flags, int *active))                      \
    X(cuStreamCreate, (void **stream, unsigned flags))                                             \
    X(cuStreamBeginCapture_v2, (void *stream, int mode))                                           \
    X(cuStreamEndCapture, (void *stream, void **graph))                                            \
    X(cuGraphDestroy, (void *graph))                                                               \
    X(cuMemcpyHtoDAsync_v2, (void *to, const void *from, size_t bytes, void *stream))              \
    X(cuMemcpyDtoHAsync_v2, (void *to, const void *from, size_t bytes, void *stream))

/* What only the stand-in has. */
struct fake_controls {
    _Atomic long fail_in;       /* if above 0: the call, counted from now, that fails */
    _Atomic long live;          /* streams, events, modules and allocations */
    _Atomic long device_stalls; /* calls that waited for every stream */
    _Atomic long launches;
    _Atomic long device_bytes;
    _Atomic long most_device_bytes; /* if above 0 */
    _Atomic long pinned_bytes;
    _Atomic long most_pinned_bytes; /* if above 0 */
    _Atomic long kernel_delay_us;
    _Atomic long large_copy_delay_us; /* for 1 MiB or more; zeroing as much takes twice as long */
    _Atomic bool cannot_register;     /* registered memory would not keep its address */
    _Atomic bool cannot_wait_for_values;
};

#ifdef T_DRIVER_INSIDE
#define DECLARE(name, parameters) int name parameters; // NOLINT(*-macro-parentheses)
STL_DRIVER_CALLS(DECLARE)
TEST_DRIVER_CALLS(DECLARE)
#undef DECLARE

enum {
    INVALID_VALUE = 1,
    INVALID_CONTEXT = 201,
    NOT_SUPPORTED = 801,
    CAPTURE_INVALIDATED = 901,
    INJECTED = 999
};
#define DEVICES 2

extern struct fake_controls fake_controls;

/* The result with which a call must fail: for want of a context, or because it is the Nth. */
int fake_refusal(void);
int fake_current_device(void);

/* Ends the process: the code under test broke a rule that the real driver would not report. */
_Noreturn void fake_abort(const char *why);

/* Queues `run` with a copy of `bytes` bytes at `argument`. */
int fake_enqueue(void *handle, void (*run)(void *), const void *argument, size_t bytes);
void fake_stall_device(void);
void fake_destroy_default_stream(int device);

/* For calls that spoil any thread's capture, unless this thread's mode is relaxed. */
void fake_note_unsafe_call(void);

bool fake_can_reach(uint64_t address, uint64_t bytes);
#endif

#endif
