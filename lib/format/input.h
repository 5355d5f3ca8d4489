/* An input gives a format the bytes of a file, or of a region of one such as a zip member. If they
 * are compressed it inflates them on the way, and offsets count inflated bytes. */
#ifndef STL_FORMAT_INPUT_H
#define STL_FORMAT_INPUT_H

#include <stdbool.h>
#include <string.h>

#include "storage/handle.h"

enum stl_compression { STL_UNCOMPRESSED, STL_DEFLATE, STL_GZIP };

struct stl_file_region {
    enum stl_compression compression;
    uint64_t offset;       /* where the region begins in the file */
    uint64_t stored_bytes; /* its size in the file */
    uint64_t bytes;        /* its size once inflated; only an upper bound unless `measured` */
    bool measured;
    bool has_crc; /* set for a zip member; zlib checks gzip's own CRC */
    uint32_t crc;
};

struct stl_inflate_mark;
struct stl_inflater;

struct stl_input {
    const char *label;       /* the quoted name that messages give */
    struct stl_handle *file; /* borrowed */
    struct stl_file_region region;
    struct stl_inflater *inflater; /* owned; made by the first read of a compressed region */
    bool keeps_crc;                /* even if the region has none to compare it with */
};

struct stl_file_region stl_uncompressed_region(uint64_t offset, uint64_t bytes);

/* The most bytes that `stored_bytes` of deflate data can inflate to. */
uint64_t stl_inflated_bound(uint64_t stored_bytes);

/* Frees the inflater. The file stays open, and the input can still be read. */
void stl_input_close(struct stl_input *input);

/* Reads `count` bytes, or fewer at the input's end, and returns how many. In a compressed input,
 * going backwards inflates it again from its start. */
int64_t stl_input_read_some(struct stl_input *input, uint64_t offset, void *out, uint64_t count,
                            stl_error *err);

/* Reads exactly `count` bytes. */
int stl_input_read(struct stl_input *input, uint64_t offset, void *out, uint64_t count,
                   stl_error *err);

/* Makes region.bytes exact, by inflating all of a gzip input. The size in gzip's trailer cannot be
 * trusted, because it counts only the last member, and only modulo 2^32. */
int stl_input_measure(struct stl_input *input, stl_error *err);

/* Fails if the input is already known to end before `end`. Reads nothing. */
int stl_input_require(const struct stl_input *input, uint64_t end, stl_error *err);

/* Like stl_input_require, for an input that should end at exactly `end`. If gzip's trailer gives
 * another size, this first measures the input, as long as that takes no more than about a second.
 * It stops at `end` unless `measure_beyond` is set. */
int stl_input_expect(struct stl_input *input, uint64_t end, bool measure_beyond, stl_error *err);

/* Reads on to the input's end, and checks its size and its CRC. */
int stl_input_verify(struct stl_input *input, stl_error *err);

/* A mark is the inflater's state at one offset of a compressed input. It takes about this much. */
#define STL_INFLATE_MARK_BYTES (UINT64_C(41) << 10)

/* Inflates on to `offset`, and makes a mark there. The input must keep its CRC. */
int stl_input_mark(struct stl_input *input, uint64_t offset, struct stl_inflate_mark **out,
                   stl_error *err);
void stl_inflate_mark_destroy(struct stl_inflate_mark *mark);

/* Reads the bytes from one mark to a later one, and checks that they are the same as when those
 * were made. Returns how many stored bytes that took. Several threads may share the marks. */
int64_t stl_input_read_between(struct stl_input *input, struct stl_inflate_mark *start,
                               const struct stl_inflate_mark *end, uint8_t *out, stl_error *err);

/* Decodes a little-endian number of up to 8 bytes. */
static inline uint64_t stl_little_endian(const uint8_t *at, size_t bytes)
{
    uint64_t value = 0;
    memcpy(&value, at, bytes);
    return value;
}

#endif
