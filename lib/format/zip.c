/* A zip archive ends with an end record, which locates the directory, which lists the members. The
 * numbers added to a record's address here are its fields' offsets, from PKWARE's APPNOTE. */
#include "format/zip.h"

#include <stdlib.h>

#include "base/error.h"
#include "format/bounds.h"

#define MAGIC_BYTES 4
#define LOCAL_BYTES 30
#define CENTRAL_BYTES 46
#define END_BYTES 22
#define LOCATOR_BYTES 20
#define END64_BYTES 56
#define LONGEST_FIELD 65535

#define ZIP64_EXTRA_ID 1
#define FLAG_ENCRYPTED 1u
#define FLAG_SIZES_FOLLOW 8u
#define METHOD_STORED 0
#define METHOD_DEFLATE 8

static bool has_magic(const uint8_t *record, const char *magic)
{
    return !memcmp(record, magic, MAGIC_BYTES);
}

bool stl_zip_is_header(const uint8_t *head, size_t bytes)
{
    if (bytes < LOCAL_BYTES || !has_magic(head, STL_ZIP_MEMBER_MAGIC))
        return false;
    uint64_t version = head[4], method = stl_little_endian(head + 8, 2),
             name = stl_little_endian(head + 26, 2);
    bool plausible = version >= 10 && version < 100 && method < 100 && name && name < 4096;
    for (size_t i = LOCAL_BYTES; plausible && i < stl_min(LOCAL_BYTES + name, bytes); i++)
        plausible = head[i] >= ' ';
    return plausible;
}

static int fail_damaged(const struct stl_zip *zip, const char *part, stl_error *err)
{
    return stl_fail_value(err, "%s is damaged: its zip %s is malformed; fetch or write it again",
                          zip->file->label, part);
}

/* Replaces each of `numbers` that is UINT32_MAX by its 64-bit value from the zip64 extra field,
 * which has those values in the same order. Returns false if one is missing. */
static bool read_zip64_numbers(const uint8_t *extra, uint64_t bytes, uint64_t *const *numbers,
                               size_t count)
{
    while (bytes >= 4 && stl_little_endian(extra, 2) != ZIP64_EXTRA_ID) {
        uint64_t field = stl_min(4 + stl_little_endian(extra + 2, 2), bytes);
        extra += field;
        bytes -= field;
    }
    uint64_t end = bytes >= 4 ? stl_min(4 + stl_little_endian(extra + 2, 2), bytes) : 0;
    uint64_t at = 4;
    for (size_t i = 0; i < count; i++) {
        if (*numbers[i] != UINT32_MAX)
            continue;
        if (at + 8 > end)
            return false;
        *numbers[i] = stl_little_endian(extra + at, 8);
        at += 8;
    }
    return true;
}

/* Where a member's data begins: after its local header, its name and its extra field. */
static uint64_t member_data_offset(const uint8_t *local, uint64_t header_offset)
{
    return header_offset + LOCAL_BYTES + stl_little_endian(local + 26, 2) +
           stl_little_endian(local + 28, 2);
}

/* Fails for an archive with no end record. To tell the user how long the file should at least be,
 * it walks the members' local headers. `buffer` has room for LONGEST_FIELD bytes. */
static int fail_cut_short(struct stl_input *file, uint8_t *buffer, stl_error *err)
{
    uint64_t end = 0;
    uint8_t local[LOCAL_BYTES];
    while (stl_input_read(file, end, local, sizeof local, NULL) == 0 &&
           has_magic(local, STL_ZIP_MEMBER_MAGIC)) {
        uint64_t stored = stl_little_endian(local + 18, 4),
                 bytes = stl_little_endian(local + 22, 4);
        uint64_t extra = stl_little_endian(local + 28, 2);
        end = member_data_offset(local, end);
        if (stl_little_endian(local + 6, 2) & FLAG_SIZES_FOLLOW ||
            stl_input_read(file, end - extra, buffer, extra, NULL) < 0 ||
            !read_zip64_numbers(buffer, extra, (uint64_t *[]){&bytes, &stored}, 2))
            break;
        end = stl_add_capped(end, stored);
    }
    return stl_fail_value(err,
                          "%s is cut short: the zip directory is missing from its end, so it needs "
                          "more than %" PRIu64 " bytes, and has %" PRIu64
                          "; fetch or write it again",
                          file->label, stl_max(end, file->region.bytes), file->region.bytes);
}

/* Reads the directory's offset and size from the end record at `tail` + `end`, or from the zip64
 * end record if there is one. */
static int parse_end_record(struct stl_zip *zip, const uint8_t *tail, uint64_t end,
                            uint64_t *offset, stl_error *err)
{
    zip->directory_bytes = stl_little_endian(tail + end + 12, 4);
    *offset = stl_little_endian(tail + end + 16, 4);
    if (end < LOCATOR_BYTES || !has_magic(tail + end - LOCATOR_BYTES, "PK\6\7"))
        return 0;
    uint8_t end64[END64_BYTES];
    int rc = stl_input_read(zip->file, stl_little_endian(tail + end - LOCATOR_BYTES + 8, 8), end64,
                            sizeof end64, err);
    if (rc < 0)
        return rc;
    zip->directory_bytes = stl_little_endian(end64 + 40, 8);
    *offset = stl_little_endian(end64 + 48, 8);
    return has_magic(end64, "PK\6\6") ? 0 : fail_damaged(zip, "end record", err);
}

/* Searches backwards from the file's end for the end record, and parses it. A comment of up to 64
 * KiB may follow that record. Few archives have one, so a short read is tried first. */
static int find_directory(struct stl_zip *zip, uint64_t *offset, stl_error *err)
{
    static const uint64_t searches[] = {LOCATOR_BYTES + END_BYTES,
                                        LOCATOR_BYTES + END_BYTES + LONGEST_FIELD};
    const uint64_t size = zip->file->region.bytes;
    uint8_t *tail = malloc(searches[1]);
    int rc = tail ? 0 : stl_fail_memory(err);
    for (size_t i = 0; rc == 0 && i < STL_COUNT_OF(searches); i++) {
        uint64_t count = stl_min(searches[i], size);
        uint64_t lowest = count == size ? 0 : LOCATOR_BYTES;
        rc = stl_input_read(zip->file, size - count, tail, count, err);
        for (uint64_t after = count; rc == 0 && after >= lowest + END_BYTES; after--) {
            const uint8_t *end = tail + after - END_BYTES;
            if (has_magic(end, STL_ZIP_END_MAGIC) &&
                stl_little_endian(end + 20, 2) <= count - after) {
                rc = parse_end_record(zip, tail, after - END_BYTES, offset, err);
                goto done;
            }
        }
    }
    if (rc == 0)
        rc = fail_cut_short(zip->file, tail, err);
done:
    free(tail);
    return rc;
}

int stl_zip_open(struct stl_zip *zip, struct stl_input *file, stl_error *err)
{
    *zip = (struct stl_zip){.file = file};
    uint64_t offset = 0;
    int rc = find_directory(zip, &offset, err);
    if (rc < 0)
        return rc;
    if (zip->directory_bytes > STL_MAX_ZIP_DIRECTORY)
        return stl_fail_value(err,
                              "%s claims a zip directory of %" PRIu64 " bytes; the limit is %s",
                              file->label, zip->directory_bytes, BYTES(STL_MAX_ZIP_DIRECTORY));
    if (stl_add_capped(offset, zip->directory_bytes) > file->region.bytes)
        return fail_damaged(zip, "end record", err);
    zip->directory = malloc(zip->directory_bytes + 1);
    zip->name = malloc(LONGEST_FIELD + 1);
    if (!zip->directory || !zip->name)
        return stl_fail_memory(err);
    return stl_input_read(file, offset, zip->directory, zip->directory_bytes, err);
}

void stl_zip_close(struct stl_zip *zip)
{
    free(zip->directory);
    free(zip->name);
}

int stl_zip_next(struct stl_zip *zip, struct stl_zip_member *member, stl_error *err)
{
    const uint8_t *record = zip->directory + zip->next;
    const uint64_t left = zip->directory_bytes - zip->next;
    if (!left)
        return 0;
    if (left < CENTRAL_BYTES || !has_magic(record, "PK\1\2"))
        return fail_damaged(zip, "directory", err);
    const uint64_t name = stl_little_endian(record + 28, 2),
                   extra = stl_little_endian(record + 30, 2);
    const uint64_t whole = CENTRAL_BYTES + name + extra + stl_little_endian(record + 32, 2);
    *member = (struct stl_zip_member){
        .name = zip->name,
        .flags = (uint32_t)stl_little_endian(record + 8, 2),
        .method = (uint32_t)stl_little_endian(record + 10, 2),
        .crc = (uint32_t)stl_little_endian(record + 16, 4),
        .stored_bytes = stl_little_endian(record + 20, 4),
        .bytes = stl_little_endian(record + 24, 4),
        .header_offset = stl_little_endian(record + 42, 4),
    };
    uint64_t *const wide[] = {&member->bytes, &member->stored_bytes, &member->header_offset};
    if (whole > left ||
        !read_zip64_numbers(record + CENTRAL_BYTES + name, extra, wide, STL_COUNT_OF(wide)))
        return fail_damaged(zip, "directory", err);
    memcpy(zip->name, record + CENTRAL_BYTES, name);
    zip->name[name] = '\0';
    zip->next += whole;
    return 1;
}

int stl_zip_locate(struct stl_zip *zip, const struct stl_zip_member *member, const char *label,
                   struct stl_file_region *region, stl_error *err)
{
    const bool deflated = member->method == METHOD_DEFLATE;
    if (member->flags & FLAG_ENCRYPTED)
        return stl_fail_value(err, "%s is encrypted: unpack it with unzip", label);
    if (!deflated && member->method != METHOD_STORED)
        return stl_fail_value(err,
                              "%s is compressed by zip method %" PRIu32 ", and only deflate is "
                              "read: write it again with numpy.savez",
                              label, member->method);
    if (deflated ? member->bytes > stl_inflated_bound(member->stored_bytes)
                 : member->bytes != member->stored_bytes)
        return stl_fail_value(err,
                              "%s is damaged: it claims %" PRIu64 " bytes, which its %" PRIu64
                              " stored bytes cannot give",
                              label, member->bytes, member->stored_bytes);
    uint8_t local[LOCAL_BYTES];
    int rc = stl_input_read(zip->file, member->header_offset, local, sizeof local, err);
    if (rc < 0)
        return rc;
    if (!has_magic(local, STL_ZIP_MEMBER_MAGIC))
        return fail_damaged(zip, "member header", err);
    *region = (struct stl_file_region){
        .compression = deflated ? STL_DEFLATE : STL_UNCOMPRESSED,
        .offset = member_data_offset(local, member->header_offset),
        .stored_bytes = member->stored_bytes,
        .bytes = member->bytes,
        .measured = true,
        .has_crc = true,
        .crc = member->crc,
    };
    return stl_input_require(zip->file, stl_add_capped(region->offset, region->stored_bytes), err);
}
