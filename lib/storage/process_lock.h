/* A lock that survives a fork. A mutex that another thread holds during a fork stays locked for
 * ever in the child. This lock holds the id of the owning process instead, so a child finds its
 * parent's id there and takes the lock over. Waiting threads poll, so it suits locks that are
 * seldom fought over. Zero is unlocked. */
#ifndef STL_STORAGE_PROCESS_LOCK_H
#define STL_STORAGE_PROCESS_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

struct stl_process_lock {
    _Atomic pid_t owner;
};

static inline bool stl_process_try_lock(struct stl_process_lock *lock, pid_t self)
{
    return atomic_exchange(&lock->owner, self) != self;
}

static inline void stl_process_lock(struct stl_process_lock *lock)
{
    while (!stl_process_try_lock(lock, getpid()))
        usleep(500);
}

static inline void stl_process_unlock(struct stl_process_lock *lock)
{
    atomic_store(&lock->owner, 0);
}

#endif
