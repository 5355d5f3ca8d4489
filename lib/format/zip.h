/* The members of a zip archive, zip64 included. */
#ifndef STL_FORMAT_ZIP_H
#define STL_FORMAT_ZIP_H

#include "format/input.h"

#define STL_ZIP_MEMBER_MAGIC "PK\3\4"
#define STL_ZIP_END_MAGIC "PK\5\6"

struct stl_zip {
    struct stl_input *file;
    uint8_t *directory; /* owned */
    uint64_t directory_bytes;
    uint64_t next;
    char *name; /* owned: that of the latest member */
};

struct stl_zip_member {
    char *name; /* the caller may change it; valid until the next member */
    uint32_t flags;
    uint32_t method;
    uint32_t crc;
    uint64_t stored_bytes;
    uint64_t bytes;
    uint64_t header_offset;
};

/* Whether a file's first bytes are a plausible member's header, beyond the four of the magic. */
bool stl_zip_is_header(const uint8_t *head, size_t bytes);

/* Reads the directory. The caller closes the archive, on failure too. */
int stl_zip_open(struct stl_zip *zip, struct stl_input *file, stl_error *err);
void stl_zip_close(struct stl_zip *zip);

/* Returns 1 with the next member, or 0 after the last. */
int stl_zip_next(struct stl_zip *zip, struct stl_zip_member *member, stl_error *err);

/* Finds a member's data. `label` names it in messages. */
int stl_zip_locate(struct stl_zip *zip, const struct stl_zip_member *member, const char *label,
                   struct stl_file_region *region, stl_error *err);

#endif
