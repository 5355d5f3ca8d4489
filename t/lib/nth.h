/* Runs a script once for each request that it makes, failing that request. It uses the test driver,
 * and a test that uses it links with DISK_WRAPS and SCARCE_WRAPS. */
#ifndef T_NTH_H
#define T_NTH_H

#include "gpu.h"

/* Returns whether all that it was given was right. It may not allocate. */
typedef bool nth_script(const void *argument);

/* Loads the test driver, even where there is a GPU. */
void nth_open(void);

/* Set this if the script reads remote files, whose connections stay open for the next request. */
extern bool nth_ignores_connections;

/* One test point for each kind of request: at every N the script is right, and nothing leaks. */
void nth_try(nth_script *script, const void *argument, const char *name);

/* For a script: whether a call failed, and is to be made again. Checks that the error is the
 * injected fault's, and ends the fault. */
bool nth_failed(int rc, const stl_error *err);

#define UNTIL_DONE(call, err)                                                                      \
    while (nth_failed(call, err))                                                                  \
    continue

/* A script's own driver call, made again if the fault falls on it. */
#define NTH_GPU(call)                                                                              \
    while (gpu.call)                                                                               \
    continue

#endif
