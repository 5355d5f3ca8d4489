#include "format/input.h"

#include <stdlib.h>
#include <zlib.h>

#include "base/error.h"
#include "format/bounds.h"

#define CHUNK_BYTES (64 * STL_KIB)
/* Two bits of deflate can stand for 258 bytes. */
#define DEFLATE_BEST_RATIO 1032
/* About a second of inflating. */
#define QUICKLY_INFLATED_BYTES (256 * STL_MIB)

struct stl_inflater {
    z_stream zlib;
    uint64_t consumed; /* stored bytes handed to zlib */
    uint64_t position; /* inflated bytes so far */
    uint32_t crc;
    bool member_ended; /* a gzip file may be several members, one after another */
    uint8_t compressed[CHUNK_BYTES];
    uint8_t discarded[CHUNK_BYTES]; /* receives the output that is skipped */
};

struct stl_inflate_mark {
    z_stream zlib;
    uint64_t consumed;
    uint64_t position;
    uint32_t crc;
    bool member_ended;
};

struct stl_file_region stl_uncompressed_region(uint64_t offset, uint64_t bytes)
{
    return (struct stl_file_region){
        .offset = offset, .stored_bytes = bytes, .bytes = bytes, .measured = true};
}

uint64_t stl_inflated_bound(uint64_t stored_bytes)
{
    return stl_mul_capped(stored_bytes, DEFLATE_BEST_RATIO);
}

void stl_input_close(struct stl_input *input)
{
    if (input->inflater)
        inflateEnd(&input->inflater->zlib);
    free(input->inflater);
    input->inflater = NULL;
}

/* Reads bytes of the region as they lie in the file, without inflating them. */
static int read_stored(const struct stl_input *input, uint64_t offset, uint8_t *out, uint64_t count,
                       stl_error *err)
{
    return stl_handle_read(input->file, input->label, input->region.offset + offset, out, count,
                           err);
}

static int restart_inflating(struct stl_input *input, stl_error *err)
{
    stl_input_close(input);
    struct stl_inflater *inflater = calloc(1, sizeof *inflater);
    /* Adding 16 to the window bits selects gzip, and negating them selects bare deflate. */
    int window = input->region.compression == STL_GZIP ? MAX_WBITS + 16 : -MAX_WBITS;
    if (!inflater || inflateInit2(&inflater->zlib, window) != Z_OK) {
        free(inflater);
        return stl_fail_memory(err);
    }
    input->inflater = inflater;
    return 0;
}

/* Gives zlib the next chunk of the file, if it has used up the last. */
static int refill_compressed_bytes(struct stl_input *input, stl_error *err)
{
    struct stl_inflater *inflater = input->inflater;
    if (inflater->zlib.avail_in)
        return 0;
    uint64_t count = stl_min(CHUNK_BYTES, input->region.stored_bytes - inflater->consumed);
    int rc = read_stored(input, inflater->consumed, inflater->compressed, count, err);
    inflater->consumed += count;
    inflater->zlib.next_in = inflater->compressed;
    inflater->zlib.avail_in = (uInt)count;
    return rc;
}

/* After a gzip member's end, skips any padding of zeros. Returns 1 if another member follows, and 0
 * at the end of the input. */
static int begin_next_member(struct stl_input *input, stl_error *err)
{
    z_stream *zlib = &input->inflater->zlib;
    while (input->region.compression == STL_GZIP) {
        int rc = refill_compressed_bytes(input, err);
        if (rc < 0 || !zlib->avail_in)
            return rc;
        if (*zlib->next_in) {
            inflateReset(zlib);
            input->inflater->member_ended = false;
            return 1;
        }
        zlib->next_in++;
        zlib->avail_in--;
    }
    return 0;
}

/* Calls zlib once, which writes from 0 to `count` bytes to `out`. */
static int inflate_step(struct stl_input *input, uint8_t *out, uint64_t count, stl_error *err)
{
    struct stl_inflater *inflater = input->inflater;
    z_stream *zlib = &inflater->zlib;
    int rc = refill_compressed_bytes(input, err);
    if (rc < 0)
        return rc;
    zlib->next_out = out;
    zlib->avail_out = (uInt)count;
    int status = inflate(zlib, Z_NO_FLUSH);
    uInt made = (uInt)count - zlib->avail_out;
    inflater->position += made;
    if (input->region.has_crc || input->keeps_crc)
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
                              input->label, input->region.stored_bytes, inflater->position);
    return stl_fail_value(err, "%s is damaged: inflating it failed (%s); fetch or write it again",
                          input->label, zlib->msg ? zlib->msg : "it needs a dictionary");
}

/* Inflates from the current position up to `end`, into `out`, or into nothing if `out` is NULL. If
 * the input ends sooner, this stops there and records the input's size. */
static int inflate_until(struct stl_input *input, uint64_t end, uint8_t *out, stl_error *err)
{
    struct stl_inflater *inflater = input->inflater;
    const uint64_t start = inflater->position;
    while (inflater->position < end) {
        int rc = inflater->member_ended ? begin_next_member(input, err) : 1;
        if (rc == 0 && !input->region.measured) {
            input->region.bytes = inflater->position;
            input->region.measured = true;
        }
        if (rc <= 0)
            return rc;
        rc = inflate_step(input, out ? out + (inflater->position - start) : inflater->discarded,
                          stl_min(end - inflater->position, out ? STL_MIB : CHUNK_BYTES), err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

int64_t stl_input_read_some(struct stl_input *input, uint64_t offset, void *out, uint64_t count,
                            stl_error *err)
{
    count = stl_min(count, stl_sub_capped(input->region.bytes, offset));
    int rc = 0;
    if (input->region.compression == STL_UNCOMPRESSED || !count) {
        rc = read_stored(input, offset, out, count, err);
        return rc < 0 ? rc : (int64_t)count;
    }
    if (!input->inflater || input->inflater->position > offset)
        rc = restart_inflating(input, err);
    if (rc == 0)
        rc = inflate_until(input, offset, NULL, err);
    if (rc == 0)
        rc = inflate_until(input, offset + count, out, err);
    if (rc == 0)
        return (int64_t)stl_sub_capped(input->inflater->position, offset);
    stl_input_close(input);
    return rc;
}

static int fail_cut_short(const struct stl_input *input, uint64_t needed, uint64_t actual,
                          stl_error *err)
{
    if (!input->region.measured)
        return stl_fail_value(err,
                              "%s is cut short or damaged: it needs %" PRIu64
                              " bytes, which its %" PRIu64 " compressed bytes cannot give",
                              input->label, needed, input->region.stored_bytes);
    return stl_fail_value(
        err,
        "%s is cut short: it needs %" PRIu64 " bytes, and %s %" PRIu64 "; fetch or write it again",
        input->label, needed, input->region.compression == STL_UNCOMPRESSED ? "has" : "inflates to",
        actual);
}

int stl_input_require(const struct stl_input *input, uint64_t end, stl_error *err)
{
    return end > input->region.bytes ? fail_cut_short(input, end, input->region.bytes, err) : 0;
}

int stl_input_read(struct stl_input *input, uint64_t offset, void *out, uint64_t count,
                   stl_error *err)
{
    uint64_t end = stl_add_capped(offset, count);
    int rc = stl_input_require(input, end, err);
    if (rc < 0)
        return rc;
    int64_t got = stl_input_read_some(input, offset, out, count, err);
    if (got < 0)
        return (int)got;
    if ((uint64_t)got < count)
        return fail_cut_short(input, end, input->inflater ? input->inflater->position : 0, err);
    return 0;
}

/* Inflates until the input's size is known, or is known to be more than `limit`. */
static int measure_up_to(struct stl_input *input, uint64_t limit, stl_error *err)
{
    int rc = input->inflater ? 0 : restart_inflating(input, err);
    if (rc == 0)
        rc = inflate_until(input, stl_add_capped(limit, 1), NULL, err);
    if (rc < 0)
        stl_input_close(input);
    return rc;
}

int stl_input_measure(struct stl_input *input, stl_error *err)
{
    int rc = 0;
    if (!input->region.measured && input->region.stored_bytes <= STL_MAX_MEASURED)
        rc = measure_up_to(input, STL_MAX_MEASURED, err);
    if (rc == 0 && !input->region.measured)
        return stl_fail_value(err,
                              "%s inflates to more than %s, the limit for counting rows that no "
                              "header counts: give `rows`, or unpack it with gzip -d",
                              input->label, BYTES(STL_MAX_MEASURED));
    return rc;
}

int stl_input_expect(struct stl_input *input, uint64_t end, bool measure_beyond, stl_error *err)
{
    const struct stl_file_region *region = &input->region;
    int rc = 0;
    if (!region->measured && end <= QUICKLY_INFLATED_BYTES) {
        uint32_t trailer = 0; /* the last four bytes of gzip state the inflated size */
        rc = read_stored(input, region->stored_bytes - sizeof trailer, (uint8_t *)&trailer,
                         sizeof trailer, err);
        if (rc == 0 && trailer != end)
            rc = measure_up_to(input, measure_beyond ? QUICKLY_INFLATED_BYTES : end, err);
    }
    return rc < 0 ? rc : stl_input_require(input, end, err);
}

static int crc_of_uncompressed(const struct stl_input *input, uint32_t *crc, stl_error *err)
{
    uint8_t *chunk = malloc(CHUNK_BYTES);
    int rc = chunk ? 0 : stl_fail_memory(err);
    for (uint64_t at = 0; rc == 0 && at < input->region.bytes; at += CHUNK_BYTES) {
        uint64_t count = stl_min(CHUNK_BYTES, input->region.bytes - at);
        rc = read_stored(input, at, chunk, count, err);
        if (rc == 0)
            *crc = (uint32_t)crc32(*crc, chunk, (uInt)count);
    }
    free(chunk);
    return rc;
}

int stl_input_verify(struct stl_input *input, stl_error *err)
{
    const struct stl_file_region *region = &input->region;
    uint32_t crc = 0;
    int rc = 0;
    if (region->compression != STL_UNCOMPRESSED) {
        rc = measure_up_to(input, region->bytes, err);
        if (rc == 0 && input->inflater->position != region->bytes)
            return stl_fail_value(err,
                                  "%s is damaged: it does not inflate to the stated %" PRIu64
                                  " bytes; fetch or write it again",
                                  input->label, region->bytes);
        crc = rc == 0 ? input->inflater->crc : 0;
    } else if (region->has_crc) {
        rc = crc_of_uncompressed(input, &crc, err);
    }
    if (rc == 0 && region->has_crc && crc != region->crc)
        return stl_fail_value(err, "%s is damaged: its CRC does not match; fetch or write it again",
                              input->label);
    return rc;
}

int stl_input_mark(struct stl_input *input, uint64_t offset, struct stl_inflate_mark **out,
                   stl_error *err)
{
    int rc = input->inflater ? 0 : restart_inflating(input, err);
    if (rc < 0 || (rc = inflate_until(input, offset, NULL, err)) < 0)
        return rc;
    struct stl_inflater *inflater = input->inflater;
    if (inflater->position < offset)
        return fail_cut_short(input, offset, inflater->position, err);
    struct stl_inflate_mark *mark = malloc(sizeof *mark);
    if (!mark || inflateCopy(&mark->zlib, &inflater->zlib) != Z_OK) {
        free(mark);
        return stl_fail_memory(err);
    }
    mark->consumed = inflater->consumed - inflater->zlib.avail_in;
    mark->position = inflater->position;
    mark->crc = inflater->crc;
    mark->member_ended = inflater->member_ended;
    *out = mark;
    return 0;
}

void stl_inflate_mark_destroy(struct stl_inflate_mark *mark)
{
    if (mark)
        inflateEnd(&mark->zlib);
    free(mark);
}

int64_t stl_input_read_between(struct stl_input *input, struct stl_inflate_mark *start,
                               const struct stl_inflate_mark *end, uint8_t *out, stl_error *err)
{
    stl_input_close(input);
    struct stl_inflater *inflater = malloc(sizeof *inflater);
    if (!inflater || inflateCopy(&inflater->zlib, &start->zlib) != Z_OK) {
        free(inflater);
        return stl_fail_memory(err);
    }
    inflater->zlib.avail_in = 0;
    inflater->consumed = start->consumed;
    inflater->position = start->position;
    inflater->crc = start->crc;
    inflater->member_ended = start->member_ended;
    input->inflater = inflater;
    const int rc = inflate_until(input, end->position, out, err);
    if (rc == 0 && (inflater->position != end->position || inflater->crc != end->crc))
        return stl_fail(err, STL_ERROR_IO, ESTALE, "%s was rewritten after opening: open it again",
                        input->label);
    return rc < 0 ? rc : (int64_t)(inflater->consumed - start->consumed);
}
