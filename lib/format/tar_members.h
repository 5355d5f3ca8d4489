/* Goes through the regular files in a tar archive: POSIX, pax and GNU ones. A member is a header of
 * 512 bytes, and then its data, filled up to a multiple of that. */
#ifndef STL_FORMAT_TAR_MEMBERS_H
#define STL_FORMAT_TAR_MEMBERS_H

#include "base/warnings.h"
#include "format/input.h"

#define STL_TAR_BLOCK_BYTES 512
#define STL_TAR_NAME_BYTES 4096

struct stl_tar_member {
    char name[STL_TAR_NAME_BYTES];
    uint64_t offset; /* of its data */
    uint64_t bytes;
};

/* Set the first two members and zero the rest. Free `window` at the end. */
struct stl_tar {
    struct stl_input *input;
    struct stl_warnings *warnings;
    uint64_t header;   /* where the last header lies, */
    uint64_t data_end; /* where its data ends, */
    uint64_t next;     /* and where the next header lies */

    uint8_t *window; /* the bytes that were read last */
    uint64_t window_offset;
    uint64_t window_bytes;
};

/* Whether a block is a header, by its checksum. */
bool stl_tar_is_header(const uint8_t *block);

/* Returns 1 with the next regular file, or 0 after the last. */
int stl_tar_next(struct stl_tar *tar, struct stl_tar_member *member, stl_error *err);

/* Points `*out` to `count` bytes of the archive, at most STL_TAR_VIEW_BYTES, until the next call.
 * Returns how many there are, which is fewer at its end. */
#define STL_TAR_VIEW_BYTES 1024
int64_t stl_tar_view(struct stl_tar *tar, uint64_t offset, uint64_t count, const uint8_t **out,
                     stl_error *err);

#endif
