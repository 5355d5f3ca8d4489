/* Memory that one user's processes on a host find by a key, and map together.
 *
 * It is a memfd whose name holds the key. A process finds it among the other processes' descriptors
 * in /proc, and opens it again there. So any holder can serve a newcomer, even while it is stopped;
 * the kernel keeps other users out; and the memory vanishes with its last holder, however that
 * ends. /dev/shm is not used. A forked child inherits nothing of it. */
#ifndef STL_CACHE_SHARED_MEMORY_H
#define STL_CACHE_SHARED_MEMORY_H

#include <stdbool.h>

#include "stloader.h"

struct stl_shared_key {
    uint64_t words[2];
};

struct stl_shared_memory {
    uint8_t *data; /* NULL while it is closed */
    uint64_t bytes;
    int fd;
    struct stl_shared_memory *next; /* in the list of all that this process has open */
};

/* A limit on all of one user's shared memories together. */
struct stl_host_limit {
    double fraction;     /* of the host's available memory; 0 for no limit */
    uint64_t bytes_left; /* under the limit; written only when it refuses a memory */
};

/* Maps the memory that has this key and size. If there is none, creates it zeroed, unless that
 * would exceed the limit. The struct must stay in place until it is closed. */
int stl_shared_memory_open(struct stl_shared_memory *memory, struct stl_shared_key key,
                           uint64_t bytes, struct stl_host_limit *limit, stl_error *err);

/* Unmaps the memory, if it is open, and gives up its locks. */
void stl_shared_memory_close(struct stl_shared_memory *memory);

/* Takes the lock with this number without waiting. Returns false if another holder has it. The
 * kernel releases a holder's locks when it dies. */
bool stl_shared_memory_try_lock(const struct stl_shared_memory *memory, uint64_t number);
void stl_shared_memory_unlock(const struct stl_shared_memory *memory, uint64_t number);

/* Gives a range its pages, and keeps what it holds. Returns false if the host has no memory left.
 */
bool stl_shared_memory_allocate(const struct stl_shared_memory *memory, uint64_t offset,
                                uint64_t bytes);

#endif
