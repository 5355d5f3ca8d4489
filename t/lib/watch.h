/* Names what a test was doing when it hangs or crashes. */
#ifndef T_WATCH_H
#define T_WATCH_H

#include "tap.h"

/* From now on, a crash, or two minutes without another call, ends the test with this text. */
void watch(const char *format, ...) TAP_PRINTF(1, 2);

/* The number in an environment variable, or `otherwise` if it is not set. */
uint64_t setting(const char *name, uint64_t otherwise);

#endif
