/* What the process holds, as the kernel tells it. */
#ifndef T_USAGE_H
#define T_USAGE_H

#include <stdbool.h>

/* Those that the library has named as its own. */
long usage_threads(void);
long usage_descriptors(void);
/* Those that are sockets or eventfds. */
long usage_connections(void);

/* Anonymous and shared memory that is resident. */
long usage_resident_bytes(void);

/* Sectors that this thread has asked of a disk. Stays 0 where the kernel does not count them. */
long usage_sectors(void);

/* A sanitizer keeps freed memory and shadows the rest, so that figure then says nothing. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED false
#endif

#endif
