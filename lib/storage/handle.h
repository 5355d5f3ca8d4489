/* An open file, local or remote, for the blocking reads that parse a header or decode a whole
 * tensor. A loader's reads of rows go through storage/queue.h instead. */
#ifndef STL_STORAGE_HANDLE_H
#define STL_STORAGE_HANDLE_H

#include <stdbool.h>

#include "stloader.h"

/* What tells one file, and one state of it, from another. For a remote file, hashes of its
 * endpoint, its address and its ETag stand in for `device`, `inode` and `modified_ns`. */
struct stl_file_version {
    uint64_t device;
    uint64_t inode;
    uint64_t birth_ns;    /* when the file was made; 0 if the file system does not say */
    uint64_t modified_ns; /* mtime */
    uint64_t changed_ns;  /* ctime */
    uint64_t bytes;
};

struct stl_object;

struct stl_handle {
    const char *name;          /* for messages; borrowed */
    int fd;                    /* of a local file */
    struct stl_object *object; /* of a remote file, or NULL; one reference */
    struct stl_file_version version;

    /* A copy of a local file's start. A header is read in several pieces, and on a network file
     * system each read call would be a round trip. */
    size_t start_bytes;
    uint8_t start[1024];

    /* The bytes of a remote file that were fetched last. */
    uint8_t *buffer; /* owned */
    uint64_t buffer_offset;
    uint64_t buffer_bytes;
};

/* Opens a regular file, or a remote one with the settings of `remote`. After success the caller
 * closes the handle. */
int stl_handle_open(struct stl_handle *handle, const char *path, stl_remote *remote,
                    stl_error *err);
void stl_handle_close(struct stl_handle *handle);

/* Reads exactly `count` bytes. `label` is the quoted name that a failure's message gives. */
int stl_handle_read(struct stl_handle *handle, const char *label, uint64_t offset, void *out,
                    uint64_t count, stl_error *err);

/* Opens `path` for reading with further `flags`, and returns the descriptor. Fills in `version`,
 * and refuses anything but a regular file. Messages call the file `name`. */
int stl_open_regular_file(const char *path, const char *name, int flags,
                          struct stl_file_version *version, stl_error *err);

#endif
