/* A file set is many local files that are read as one, as if they lay end to end. So a million
 * small files need no more shards, descriptors or checks than one large file. A read opens, reads
 * and closes each file that it touches, on a thread of the engine. */
#ifndef STL_STORAGE_FILE_SET_H
#define STL_STORAGE_FILE_SET_H

#include "storage/paths.h"

/* Constant once it is made. */
struct stl_file_set {
    struct stl_paths paths;
    char *folder;          /* that relative paths start from, with a final slash */
    uint64_t *starts;      /* of each file, and the size of all last */
    uint64_t version;      /* stl_file_set_version when it was made */
    uint64_t memory_bytes; /* that all this takes */
};

/* Asks for each file's size, and refuses anything but regular files. Takes over the paths and
 * leaves the list empty, on failure too. */
int stl_file_set_create(struct stl_file_set **out, struct stl_paths *paths, stl_error *err);

/* Accepts NULL. */
void stl_file_set_destroy(struct stl_file_set *set);

/* Hashes which files the paths name now, and when each last changed. */
int stl_file_set_version(const struct stl_file_set *set, uint64_t *version, stl_error *err);

/* The index of the file that holds a byte of the set. */
size_t stl_file_set_find(const struct stl_file_set *set, uint64_t offset);

/* Reads `count` bytes, or fewer at the set's end, and returns how many. Refuses a file whose size
 * has changed. Any thread may call it. */
int64_t stl_file_set_read(const struct stl_file_set *set, uint64_t offset, uint64_t count,
                          uint8_t *out, stl_error *err);

#endif
