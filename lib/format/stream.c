#include "format/stream.h"

#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "base/error.h"
#include "format/bounds.h"

#define CHUNK_BYTES (64 * STL_KIB)
/* Two bits of deflate can stand for 258 bytes. */
#define DEFLATE_BEST_RATIO 1032
/* About a second of inflating. */
#define QUICK_BYTES (256 * STL_MIB)

struct stl_inflater {
    z_stream zlib;
    uint64_t consumed; /* stored bytes handed to zlib */
    uint64_t position; /* inflated bytes so far */
    uint32_t crc;
    bool member_ended;
    uint8_t input[CHUNK_BYTES];
    uint8_t discarded[CHUNK_BYTES];
};

struct stl_extent stl_extent_plain(uint64_t offset, uint64_t bytes)
{
    return (struct stl_extent){
        .offset = offset, .stored_bytes = bytes, .bytes = bytes, .measured = true};
}

uint64_t stl_inflated_bound(uint64_t stored_bytes)
{
    return stl_mul_capped(stored_bytes, DEFLATE_BEST_RATIO);
}

void stl_stream_close(struct stl_stream *stream)
{
    if (stream->inflater)
        inflateEnd(&stream->inflater->zlib);
    free(stream->inflater);
    stream->inflater = NULL;
}

static int read_stored(const struct stl_stream *stream, uint64_t offset, uint8_t *out,
                       uint64_t count, stl_error *err)
{
    offset += stream->extent.offset;
    for (uint64_t done = 0; done < count;) {
        ssize_t got = pread(stream->fd, out + done, count - done, (off_t)(offset + done));
        if (got < 0 && errno != EINTR && errno != EAGAIN)
            return stl_fail_errno(err, errno, "cannot read %s at offset %" PRIu64, stream->label,
                                  offset + done);
        if (got == 0)
            return stl_fail(err, STL_ERROR_IO, EIO,
                            "%s was truncated while it was read: it ends at offset %" PRIu64,
                            stream->label, offset + done);
        done += got > 0 ? (uint64_t)got : 0;
    }
    return 0;
}

static int restart(struct stl_stream *stream, stl_error *err)
{
    stl_stream_close(stream);
    struct stl_inflater *inflater = calloc(1, sizeof *inflater);
    /* zlib takes the kind of wrapper from the window's size. */
    int window = stream->extent.packing == STL_GZIP ? MAX_WBITS + 16 : -MAX_WBITS;
    if (!inflater || inflateInit2(&inflater->zlib, window) != Z_OK) {
        free(inflater);
        return stl_fail_memory(err);
    }
    stream->inflater = inflater;
    return 0;
}

static int refill(struct stl_stream *stream, stl_error *err)
{
    struct stl_inflater *inflater = stream->inflater;
    if (inflater->zlib.avail_in)
        return 0;
    uint64_t count = stl_min(CHUNK_BYTES, stream->extent.stored_bytes - inflater->consumed);
    int rc = read_stored(stream, inflater->consumed, inflater->input, count, err);
    inflater->consumed += count;
    inflater->zlib.next_in = inflater->input;
    inflater->zlib.avail_in = (uInt)count;
    return rc;
}

/* Returns 1 if another gzip member follows, after any padding of zeros. */
static int begin_next_member(struct stl_stream *stream, stl_error *err)
{
    z_stream *zlib = &stream->inflater->zlib;
    while (stream->extent.packing == STL_GZIP) {
        int rc = refill(stream, err);
        if (rc < 0 || !zlib->avail_in)
            return rc;
        if (*zlib->next_in) {
            inflateReset(zlib);
            stream->inflater->member_ended = false;
            return 1;
        }
        zlib->next_in++;
        zlib->avail_in--;
    }
    return 0;
}

/* Inflates at most `count` bytes, and perhaps none. */
static int inflate_step(struct stl_stream *stream, uint8_t *out, uint64_t count, stl_error *err)
{
    struct stl_inflater *inflater = stream->inflater;
    z_stream *zlib = &inflater->zlib;
    int rc = refill(stream, err);
    if (rc < 0)
        return rc;
    zlib->next_out = out;
    zlib->avail_out = (uInt)count;
    int status = inflate(zlib, Z_NO_FLUSH);
    uInt made = (uInt)count - zlib->avail_out;
    inflater->position += made;
    if (stream->extent.has_crc)
        inflater->crc = (uint32_t)crc32(inflater->crc, out, made);
    inflater->member_ended = status == Z_STREAM_END;
    if (status == Z_OK || status == Z_STREAM_END)
        return 0;
    if (status == Z_MEM_ERROR)
        return stl_fail_memory(err);
    if (status == Z_BUF_ERROR)
        return stl_fail_value(err,
                              "%s is cut short: its %" PRIu64 " compressed bytes break off after "
                              "giving %" PRIu64 "; fetch or write it again",
                              stream->label, stream->extent.stored_bytes, inflater->position);
    return stl_fail_value(err, "%s is damaged: inflating it failed (%s); fetch or write it again",
                          stream->label, zlib->msg ? zlib->msg : "it needs a dictionary");
}

/* Inflates up to `end`, or to the end of the stream. */
static int inflate_until(struct stl_stream *stream, uint64_t end, uint8_t *out, stl_error *err)
{
    struct stl_inflater *inflater = stream->inflater;
    const uint64_t start = inflater->position;
    while (inflater->position < end) {
        int rc = inflater->member_ended ? begin_next_member(stream, err) : 1;
        if (rc == 0 && !stream->extent.measured) {
            stream->extent.bytes = inflater->position;
            stream->extent.measured = true;
        }
        if (rc <= 0)
            return rc;
        rc = inflate_step(stream, out ? out + (inflater->position - start) : inflater->discarded,
                          stl_min(end - inflater->position, out ? STL_MIB : CHUNK_BYTES), err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

int64_t stl_stream_read_some(struct stl_stream *stream, uint64_t offset, void *out, uint64_t count,
                             stl_error *err)
{
    count = stl_min(count, stl_sub_capped(stream->extent.bytes, offset));
    int rc = 0;
    if (stream->extent.packing == STL_PLAIN || !count) {
        rc = read_stored(stream, offset, out, count, err);
        return rc < 0 ? rc : (int64_t)count;
    }
    if (!stream->inflater || stream->inflater->position > offset)
        rc = restart(stream, err);
    if (rc == 0)
        rc = inflate_until(stream, offset, NULL, err);
    if (rc == 0)
        rc = inflate_until(stream, offset + count, out, err);
    if (rc == 0)
        return (int64_t)stl_sub_capped(stream->inflater->position, offset);
    stl_stream_close(stream);
    return rc;
}

static int fail_short(const struct stl_stream *stream, uint64_t needed, uint64_t actual,
                      stl_error *err)
{
    if (!stream->extent.measured)
        return stl_fail_value(err,
                              "%s is cut short or damaged: it needs %" PRIu64
                              " bytes, which its %" PRIu64 " compressed bytes cannot give",
                              stream->label, needed, stream->extent.stored_bytes);
    return stl_fail_value(
        err,
        "%s is cut short: it needs %" PRIu64 " bytes, and %s %" PRIu64 "; fetch or write it again",
        stream->label, needed, stream->extent.packing == STL_PLAIN ? "has" : "inflates to", actual);
}

int stl_stream_require(const struct stl_stream *stream, uint64_t end, stl_error *err)
{
    return end > stream->extent.bytes ? fail_short(stream, end, stream->extent.bytes, err) : 0;
}

int stl_stream_read(struct stl_stream *stream, uint64_t offset, void *out, uint64_t count,
                    stl_error *err)
{
    uint64_t end = stl_add_capped(offset, count);
    int rc = stl_stream_require(stream, end, err);
    if (rc < 0)
        return rc;
    int64_t got = stl_stream_read_some(stream, offset, out, count, err);
    if (got < 0)
        return (int)got;
    if ((uint64_t)got < count)
        return fail_short(stream, end, stream->inflater ? stream->inflater->position : 0, err);
    return 0;
}

/* Inflates until the stream is measured, or is known to have more than `limit` bytes. */
static int measure_up_to(struct stl_stream *stream, uint64_t limit, stl_error *err)
{
    int rc = stream->inflater ? 0 : restart(stream, err);
    if (rc == 0)
        rc = inflate_until(stream, stl_add_capped(limit, 1), NULL, err);
    if (rc < 0)
        stl_stream_close(stream);
    return rc;
}

int stl_stream_measure(struct stl_stream *stream, stl_error *err)
{
    int rc = 0;
    if (!stream->extent.measured && stream->extent.stored_bytes <= STL_MAX_MEASURED)
        rc = measure_up_to(stream, STL_MAX_MEASURED, err);
    if (rc == 0 && !stream->extent.measured)
        return stl_fail_value(err,
                              "%s inflates to more than %s, the limit for counting rows that no "
                              "header counts: give `rows`, or unpack it with gzip -d",
                              stream->label, BYTES(STL_MAX_MEASURED));
    return rc;
}

int stl_stream_expect(struct stl_stream *stream, uint64_t end, bool exactly, stl_error *err)
{
    const struct stl_extent *extent = &stream->extent;
    int rc = 0;
    if (!extent->measured && end <= QUICK_BYTES) {
        uint32_t trailer = 0;
        rc = read_stored(stream, extent->stored_bytes - sizeof trailer, (uint8_t *)&trailer,
                         sizeof trailer, err);
        if (rc == 0 && trailer != end)
            rc = measure_up_to(stream, exactly ? QUICK_BYTES : end, err);
    }
    return rc < 0 ? rc : stl_stream_require(stream, end, err);
}

static int sum_plain(const struct stl_stream *stream, uint32_t *crc, stl_error *err)
{
    uint8_t *chunk = malloc(CHUNK_BYTES);
    int rc = chunk ? 0 : stl_fail_memory(err);
    for (uint64_t at = 0; rc == 0 && at < stream->extent.bytes; at += CHUNK_BYTES) {
        uint64_t count = stl_min(CHUNK_BYTES, stream->extent.bytes - at);
        rc = read_stored(stream, at, chunk, count, err);
        if (rc == 0)
            *crc = (uint32_t)crc32(*crc, chunk, (uInt)count);
    }
    free(chunk);
    return rc;
}

int stl_stream_verify(struct stl_stream *stream, stl_error *err)
{
    const struct stl_extent *extent = &stream->extent;
    uint32_t crc = 0;
    int rc = 0;
    if (extent->packing != STL_PLAIN) {
        rc = measure_up_to(stream, extent->bytes, err);
        if (rc == 0 && stream->inflater->position != extent->bytes)
            return stl_fail_value(err,
                                  "%s is damaged: it does not inflate to the stated %" PRIu64
                                  " bytes; fetch or write it again",
                                  stream->label, extent->bytes);
        crc = rc == 0 ? stream->inflater->crc : 0;
    } else if (extent->has_crc) {
        rc = sum_plain(stream, &crc, err);
    }
    if (rc == 0 && extent->has_crc && crc != extent->crc)
        return stl_fail_value(err, "%s is damaged: its CRC does not match; fetch or write it again",
                              stream->label);
    return rc;
}
