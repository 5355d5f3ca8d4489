#include "format/tar_members.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/math.h"

/* A read of a local file gets a few small members with their headers. A request to a server takes
 * as long as some megabytes do, so a remote archive is read right through. */
#define LOCAL_WINDOW_BYTES 4096
#define REMOTE_WINDOW_BYTES (4 * STL_MIB)

/* Where the fields of a header begin. */
enum { NAME = 0, SIZE = 124, CHECKSUM = 148, TYPE = 156, MAGIC = 257, PREFIX = 345 };

int64_t stl_tar_view(struct stl_tar *tar, uint64_t offset, uint64_t count, const uint8_t **out,
                     stl_error *err)
{
    const uint64_t capacity = tar->input->file->object ? REMOTE_WINDOW_BYTES : LOCAL_WINDOW_BYTES;
    const uint64_t end = tar->window_offset + tar->window_bytes;
    if (!tar->window && !(tar->window = malloc(capacity)))
        return stl_fail_memory(err);
    if (offset < tar->window_offset || offset + count > end) {
        /* What is there already is kept, because a compressed input cannot go back cheaply. */
        const uint64_t kept = offset >= tar->window_offset ? stl_sub_capped(end, offset) : 0;
        memmove(tar->window, tar->window + tar->window_bytes - kept, kept);
        const int64_t got = stl_input_read_some(tar->input, offset + kept, tar->window + kept,
                                                capacity - kept, err);
        tar->window_offset = offset;
        tar->window_bytes = kept + (got > 0 ? (uint64_t)got : 0);
        if (got < 0)
            return got;
    }
    *out = tar->window + (offset - tar->window_offset);
    return (int64_t)stl_min(count, tar->window_offset + tar->window_bytes - offset);
}

/* Reads digits after any spaces. The result stops at UINT64_MAX. */
static uint64_t parse_digits(const uint8_t *text, size_t length, unsigned base)
{
    size_t i = 0;
    while (i < length && text[i] == ' ')
        i++;
    uint64_t number = 0;
    for (; i < length && (unsigned)(text[i] - '0') < base; i++)
        number = stl_add_capped(stl_mul_capped(number, base), text[i] - '0');
    return number;
}

/* A size is octal or, if its first bit is set, binary. */
static uint64_t parse_size(const uint8_t *field)
{
    if (!(*field & 0x80))
        return parse_digits(field, 12, 8);
    uint64_t size = *field & 0x7f;
    for (size_t i = 1; i < 12; i++)
        size = stl_add_capped(stl_mul_capped(size, 256), field[i]);
    return size;
}

bool stl_tar_is_header(const uint8_t *block)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < STL_TAR_BLOCK_BYTES; i++)
        sum += i >= CHECKSUM && i < TYPE ? ' ' : block[i];
    return sum == parse_digits(block + CHECKSUM, 8, 8);
}

static bool is_zeros(const uint8_t *bytes, size_t count)
{
    return !count || (!*bytes && !memcmp(bytes, bytes + 1, count - 1));
}

static int fail_cut_short(const struct stl_tar *tar, uint64_t header_offset, stl_error *err)
{
    return stl_fail_value(
        err, "%s is cut short in the member at offset %" PRIu64 ": fetch or write it again",
        tar->input->label, header_offset);
}

/* An archive ends with two blocks of zeros, and more of them fill up its last record. That has 10
 * KiB by default, or else usually a power of two. A download that stopped leaves far more zeros. */
static int warn_of_many_zeros(struct stl_tar *tar, uint64_t zeros_start, stl_error *err)
{
    const uint64_t largest_power_of_two = tar->next & -tar->next; /* that divides the size */
    const uint64_t record = stl_max(10 * STL_KIB, largest_power_of_two);
    if (tar->next - zeros_start <= record + 2 * (uint64_t)STL_TAR_BLOCK_BYTES)
        return 0;
    return stl_warn(tar->warnings, err,
                    "%s has only zeros from offset %" PRIu64
                    " on, so it may be unfinished: fetch or write it again",
                    tar->input->label, zeros_start);
}

/* Copies the next header to `block` and returns 1, or returns 0 at the end. Blocks of zeros end an
 * archive, but another may have been appended, so the search goes on behind them. */
static int find_header(struct stl_tar *tar, uint8_t *block, stl_error *err)
{
    const uint64_t start = tar->next;
    for (bool has_ended = false;; has_ended = true, tar->next += STL_TAR_BLOCK_BYTES) {
        const uint8_t *bytes = NULL;
        const int64_t got = stl_tar_view(tar, tar->next, STL_TAR_BLOCK_BYTES, &bytes, err);
        if (got < 0)
            return (int)got;
        if (got == STL_TAR_BLOCK_BYTES && stl_tar_is_header(bytes)) {
            memcpy(block, bytes, STL_TAR_BLOCK_BYTES);
            return 1;
        }
        if (got && is_zeros(bytes, (size_t)got))
            continue;
        if (!got)
            return has_ended
                       ? warn_of_many_zeros(tar, start, err)
                       : stl_warn(tar->warnings, err,
                                  "%s lacks the end of a tar archive, so it may be cut short: "
                                  "fetch or write it again",
                                  tar->input->label);
        if (has_ended)
            return stl_warn(tar->warnings, err,
                            "%s has other data behind its end, from offset %" PRIu64
                            " on, which is left out",
                            tar->input->label, tar->next);
        return got < STL_TAR_BLOCK_BYTES
                   ? fail_cut_short(tar, tar->next, err)
                   : stl_fail_value(err, "%s is damaged: there is no tar header at offset %" PRIu64,
                                    tar->input->label, tar->next);
    }
}

/* What the headers before a member's own say of it. */
struct extension {
    bool has_name;
    bool has_size;
    uint64_t size;
};

static int read_name(struct stl_tar *tar, uint64_t offset, uint64_t count, char *name,
                     stl_error *err)
{
    if (count >= STL_TAR_NAME_BYTES)
        return stl_fail_value(err, "%s has a name of %" PRIu64 " bytes, and the limit is %d",
                              tar->input->label, count, STL_TAR_NAME_BYTES - 1);
    for (uint64_t done = 0; done < count;) {
        const uint8_t *bytes = NULL;
        const int64_t got = stl_tar_view(tar, offset + done,
                                         stl_min(count - done, STL_TAR_VIEW_BYTES), &bytes, err);
        if (got <= 0)
            return got < 0 ? (int)got : fail_cut_short(tar, offset, err);
        memcpy(name + done, bytes, (size_t)got);
        done += (uint64_t)got;
    }
    name[count] = 0;
    return 0;
}

static int refuse_sparse(const struct stl_tar *tar, stl_error *err)
{
    return stl_fail_value(err, "%s has a sparse member: pack it again without --sparse",
                          tar->input->label);
}

/* A pax header's data is records such as "12 size=100\n", whose first number is their length. */
static int read_pax(struct stl_tar *tar, struct stl_tar_member *member, struct extension *extension,
                    stl_error *err)
{
    const uint64_t end = member->offset + member->bytes;
    int rc = 0;
    for (uint64_t at = member->offset, length; at < end && rc == 0; at += length) {
        char start[48] = "";
        const uint8_t *bytes = NULL;
        const int64_t got = stl_tar_view(tar, at, stl_min(end - at, sizeof start - 1), &bytes, err);
        if (got <= 0)
            return got < 0 ? (int)got : fail_cut_short(tar, member->offset, err);
        memcpy(start, bytes, (size_t)got);
        length = parse_digits(bytes, (size_t)got, 10);
        const char *key = start + strspn(start, "0123456789");
        const uint64_t value = (uint64_t)(key - start) + strcspn(key, "=") + 1;
        if (*key != ' ' || length > end - at || length < (uint64_t)(key - start) + 4)
            return stl_fail_value(err,
                                  "%s is damaged: the pax record at offset %" PRIu64 " is invalid",
                                  tar->input->label, at);
        if (!strncmp(key, " path=", 6) && value < length) {
            extension->has_name = true;
            rc = read_name(tar, at + value, length - value - 1, member->name, err);
        } else if (!strncmp(key, " size=", 6)) {
            extension->has_size = true;
            extension->size =
                parse_digits((const uint8_t *)start + value, sizeof start - value, 10);
        } else if (!strncmp(key, " GNU.sparse", 11)) {
            rc = refuse_sparse(tar, err);
        }
    }
    return rc;
}

static void copy_plain_name(char *name, const uint8_t *header)
{
    const char *text = (const char *)header;
    const bool has_prefix = !memcmp(text + MAGIC, "ustar", 6) && text[PREFIX];
    snprintf(name, STL_TAR_NAME_BYTES, "%.*s%s%.100s", has_prefix ? 155 : 0, text + PREFIX,
             has_prefix ? "/" : "", text + NAME);
}

/* Fails if the archive is known to end before the member does. */
static int step_over(struct stl_tar *tar, const struct stl_tar_member *member, stl_error *err)
{
    if (stl_add_capped(member->offset, member->bytes) > tar->input->region.bytes)
        return fail_cut_short(tar, tar->next, err);
    tar->next = member->offset + stl_align_up(member->bytes, STL_TAR_BLOCK_BYTES);
    tar->data_end = member->offset + member->bytes;
    return 0;
}

/* The size of a compressed archive is not known ahead, so this looks at the last member's end. */
static int check_last_member(struct stl_tar *tar, stl_error *err)
{
    const uint8_t *bytes;
    if (!tar->data_end || tar->input->region.measured)
        return 0;
    const int64_t got = stl_tar_view(tar, tar->data_end - 1, 1, &bytes, err);
    return got < 0 ? (int)got : got ? 0 : fail_cut_short(tar, tar->header, err);
}

int stl_tar_next(struct stl_tar *tar, struct stl_tar_member *member, stl_error *err)
{
    struct extension extension = {0};
    for (;;) {
        uint8_t header[STL_TAR_BLOCK_BYTES] = {0};
        int rc = check_last_member(tar, err);
        if (rc < 0 || (rc = find_header(tar, header, err)) <= 0)
            return rc;
        const uint8_t type = header[TYPE];
        const bool extends = type == 'x' || type == 'g' || type == 'L' || type == 'K';
        const bool has_no_data = type >= '1' && type <= '6';
        member->offset = tar->next + STL_TAR_BLOCK_BYTES;
        member->bytes = has_no_data                      ? 0
                        : extension.has_size && !extends ? extension.size
                                                         : parse_size(header + SIZE);
        tar->header = tar->next;
        if ((rc = step_over(tar, member, err)) < 0)
            return rc;
        if (!extends && !extension.has_name)
            copy_plain_name(member->name, header);
        if (type == '0' || type == '7' || !type)
            return 1;
        if (type == 'x')
            rc = read_pax(tar, member, &extension, err);
        else if (type == 'L')
            rc = read_name(tar, member->offset, member->bytes, member->name, err);
        else if (type == 'S')
            rc = refuse_sparse(tar, err);
        else if (type == '1' || type == '2')
            rc = stl_warn(tar->warnings, err,
                          "%s in %s is a link, and links are left out: pack the files again with "
                          "tar --dereference --hard-dereference",
                          QUOTED(member->name), tar->input->label);
        else
            rc = 0;
        if (rc < 0)
            return rc;
        extension.has_name |= type == 'L';
        if (!extends)
            extension = (struct extension){0};
    }
}
