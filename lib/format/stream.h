/* The bytes of a file or of a part of one, inflated on the way if they are compressed. */
#ifndef STL_FORMAT_STREAM_H
#define STL_FORMAT_STREAM_H

#include <stdbool.h>
#include <string.h>

#include "stloader.h"

enum stl_packing { STL_PLAIN, STL_DEFLATE, STL_GZIP };

struct stl_extent {
    enum stl_packing packing;
    uint64_t offset; /* in the file */
    uint64_t stored_bytes;
    uint64_t bytes; /* once inflated; only an upper bound unless `measured` */
    bool measured;
    bool has_crc; /* a zip member's; gzip carries its own */
    uint32_t crc;
};

struct stl_inflater;

struct stl_stream {
    const char *label; /* names the stream in messages; already quoted */
    int fd;            /* borrowed */
    struct stl_extent extent;
    struct stl_inflater *inflater; /* owned; made by the first read */
};

struct stl_extent stl_extent_plain(uint64_t offset, uint64_t bytes);

/* The most that deflate can make of so many bytes. */
uint64_t stl_inflated_bound(uint64_t stored_bytes);

void stl_stream_close(struct stl_stream *stream);

/* Reads `count` bytes, or fewer at the end, and returns how many. In a
 * compressed stream, going backwards starts it again. */
int64_t stl_stream_read_some(struct stl_stream *stream, uint64_t offset, void *out, uint64_t count,
                             stl_error *err);

/* Reads exactly `count` bytes. */
int stl_stream_read(struct stl_stream *stream, uint64_t offset, void *out, uint64_t count,
                    stl_error *err);

/* Makes extent.bytes exact. gzip's trailer cannot say, since it counts the last member alone and
 * modulo 2^32, so this inflates the whole stream. */
int stl_stream_measure(struct stl_stream *stream, stl_error *err);

/* Fails if the stream is known to end before `end`. */
int stl_stream_require(const struct stl_stream *stream, uint64_t end, stl_error *err);

/* The same for a stream that should end at `end`, which is first measured if gzip's trailer
 * disagrees and that is quick. With `exactly`, a longer stream is measured too. */
int stl_stream_expect(struct stl_stream *stream, uint64_t end, bool exactly, stl_error *err);

/* Reads on to the end, and checks the CRC. */
int stl_stream_verify(struct stl_stream *stream, stl_error *err);

/* A little-endian number of up to 8 bytes. */
static inline uint64_t stl_little(const uint8_t *at, size_t bytes)
{
    uint64_t value = 0;
    memcpy(&value, at, bytes);
    return value;
}

#endif
