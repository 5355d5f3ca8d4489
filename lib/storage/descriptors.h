/* The open descriptors of the files that loaders read. All loaders of a process share one limit, so
 * a loader that needs a descriptor may close one that another loader is not using. Any thread may
 * make these calls, but only one thread at a time for any one file. */
#ifndef STL_STORAGE_DESCRIPTORS_H
#define STL_STORAGE_DESCRIPTORS_H

#include "storage/file.h"

/* How many descriptors the loaders keep open in all: a third of `ulimit -n`. */
size_t stl_descriptor_limit(void);

/* Makes file->fd valid for one read, until stl_descriptor_release. Returns 1 if it did. Returns 0
 * if every descriptor is in use and `can_wait` is set: the caller then finishes one of its reads
 * and asks again. A caller that cannot wait gets a descriptor beyond the limit. */
int stl_descriptor_acquire(struct stl_file *file, bool can_wait, stl_error *err);
void stl_descriptor_release(struct stl_file *file);

static inline bool stl_descriptor_is_open(const struct stl_file *file)
{
    return atomic_load(&file->references);
}

/* Opens distinct files that will soon be read, side by side if opening is slow, as on NFS. A
 * failure is left for stl_descriptor_acquire to meet again and report. */
void stl_descriptors_open(struct stl_file **files, size_t count);

/* Closes the descriptors of `count` files, none of which is being read. */
void stl_descriptors_close(struct stl_file *files, size_t count);

#endif
