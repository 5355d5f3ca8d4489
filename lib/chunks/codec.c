/* The compressors. Their libraries' calls are declared here, so that the build needs no headers. */
#include "chunks/codec.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/library.h"
#include "base/math.h"

/* ---- libdeflate ---- */

typedef int (*inflate_call)(void *decompressor, const void *in, size_t in_bytes, void *out,
                            size_t capacity, size_t *used, size_t *made);

static struct {
    void *(*libdeflate_alloc_decompressor)(void);
    void (*libdeflate_free_decompressor)(void *decompressor);
    inflate_call libdeflate_zlib_decompress_ex;
    inflate_call libdeflate_gzip_decompress_ex;
} deflate;

static const struct stl_symbol deflate_symbols[] = {
    STL_SYMBOL(deflate, libdeflate_alloc_decompressor),
    STL_SYMBOL(deflate, libdeflate_free_decompressor),
    STL_SYMBOL(deflate, libdeflate_zlib_decompress_ex),
    STL_SYMBOL(deflate, libdeflate_gzip_decompress_ex),
    {0}};
static struct stl_library deflate_library = {"libdeflate.so.0", "libdeflate0", deflate_symbols, 0};

/* gzip data may be several members, one after another. */
static int64_t inflate_members(const struct stl_codec_step *step, inflate_call call)
{
    void *decompressor = deflate.libdeflate_alloc_decompressor();
    if (!decompressor)
        return -ENOMEM;
    uint64_t in = 0, out = 0;
    int failure;
    do {
        size_t used = 0, made = 0;
        failure = call(decompressor, step->in + in, step->in_bytes - in, step->out + out,
                       step->capacity - out, &used, &made);
        in += used;
        out += made;
    } while (!failure && in < step->in_bytes);
    deflate.libdeflate_free_decompressor(decompressor);
    return failure ? -EINVAL : (int64_t)out;
}

static int64_t undo_zlib(const struct stl_codec_step *step)
{
    return inflate_members(step, deflate.libdeflate_zlib_decompress_ex);
}

static int64_t undo_gzip(const struct stl_codec_step *step)
{
    return inflate_members(step, deflate.libdeflate_gzip_decompress_ex);
}

/* ---- zstd ---- */

#define ZSTD_OUT_OF_MEMORY 64

static struct {
    size_t (*ZSTD_decompress)(void *out, size_t capacity, const void *in, size_t in_bytes);
    int (*ZSTD_getErrorCode)(size_t result);
} zstd;

static const struct stl_symbol zstd_symbols[] = {
    STL_SYMBOL(zstd, ZSTD_decompress), STL_SYMBOL(zstd, ZSTD_getErrorCode), {0}};
static struct stl_library zstd_library = {"libzstd.so.1", "libzstd1", zstd_symbols, 0};

static int64_t undo_zstd(const struct stl_codec_step *step)
{
    const size_t made = zstd.ZSTD_decompress(step->out, step->capacity, step->in, step->in_bytes);
    const int failure = zstd.ZSTD_getErrorCode(made);
    return !failure ? (int64_t)made : failure == ZSTD_OUT_OF_MEMORY ? -ENOMEM : -EINVAL;
}

/* ---- Blosc ---- */

static struct {
    int (*blosc_cbuffer_validate)(const void *in, size_t in_bytes, size_t *made);
    int (*blosc_decompress_ctx)(const void *in, void *out, size_t capacity, int threads);
} blosc;

static const struct stl_symbol blosc_symbols[] = {
    STL_SYMBOL(blosc, blosc_cbuffer_validate), STL_SYMBOL(blosc, blosc_decompress_ctx), {0}};
static struct stl_library blosc_library = {"libblosc.so.1", "libblosc1", blosc_symbols, 0};

static int64_t undo_blosc(const struct stl_codec_step *step)
{
    size_t stated = 0;
    if (blosc.blosc_cbuffer_validate(step->in, step->in_bytes, &stated) < 0 ||
        stated > step->capacity)
        return -EINVAL;
    const int made = blosc.blosc_decompress_ctx(step->in, step->out, stated, 1);
    return made < 0 ? -EINVAL : made;
}

/* ---- LZ4 ---- */

#define LZ4_FRAME_VERSION 100

static struct {
    int (*LZ4_decompress_safe)(const void *in, void *out, int in_bytes, int capacity);
    size_t (*LZ4F_createDecompressionContext)(void **context, unsigned version);
    size_t (*LZ4F_freeDecompressionContext)(void *context);
    size_t (*LZ4F_decompress)(void *context, void *out, size_t *made, const void *in, size_t *used,
                              const void *options);
    unsigned (*LZ4F_isError)(size_t result);
} lz4;

static const struct stl_symbol lz4_symbols[] = {STL_SYMBOL(lz4, LZ4_decompress_safe),
                                                STL_SYMBOL(lz4, LZ4F_createDecompressionContext),
                                                STL_SYMBOL(lz4, LZ4F_freeDecompressionContext),
                                                STL_SYMBOL(lz4, LZ4F_decompress),
                                                STL_SYMBOL(lz4, LZ4F_isError),
                                                {0}};
static struct stl_library lz4_library = {"liblz4.so.1", "liblz4-1", lz4_symbols, 0};

static int64_t undo_lz4_frames(const struct stl_codec_step *step)
{
    void *context;
    if (lz4.LZ4F_isError(lz4.LZ4F_createDecompressionContext(&context, LZ4_FRAME_VERSION)))
        return -ENOMEM;
    uint64_t in = 0, out = 0;
    size_t awaited, used, made; /* `awaited` is 0 at the end of a frame */
    do {
        used = step->in_bytes - in;
        made = step->capacity - out;
        awaited = lz4.LZ4F_decompress(context, step->out + out, &made, step->in + in, &used, NULL);
        in += used;
        out += made;
    } while (!lz4.LZ4F_isError(awaited) && (used || made) && in < step->in_bytes);
    lz4.LZ4F_freeDecompressionContext(context);
    return awaited || in < step->in_bytes ? -EINVAL : (int64_t)out;
}

/* Whether a block gives exactly `bytes`. */
static bool undo_one_block(const uint8_t *in, uint64_t in_bytes, uint8_t *out, uint64_t bytes)
{
    return in_bytes <= INT_MAX && bytes <= INT_MAX &&
           lz4.LZ4_decompress_safe(in, out, (int)in_bytes, (int)bytes) == (int)bytes;
}

static int64_t undo_lz4_block(const struct stl_codec_step *step)
{
    uint32_t bytes;
    if (step->in_bytes < sizeof bytes)
        return -EINVAL;
    memcpy(&bytes, step->in, sizeof bytes);
    return bytes <= step->capacity &&
                   undo_one_block(step->in + sizeof bytes, step->in_bytes - sizeof bytes, step->out,
                                  bytes)
               ? (int64_t)bytes
               : -EINVAL;
}

static uint64_t big_endian(const uint8_t *at, size_t bytes)
{
    uint64_t value = 0;
    for (size_t i = 0; i < bytes; i++)
        value = value << 8 | at[i];
    return value;
}

/* The decoded size has 8 bytes, and that of a block 4. Each block follows its stored size, of 4
 * bytes. A block whose two sizes are equal is not compressed. */
static int64_t undo_lz4_hdf5(const struct stl_codec_step *step)
{
    const uint8_t *end = step->in + step->in_bytes;
    if (step->in_bytes < 12)
        return -EINVAL;
    const uint64_t total = big_endian(step->in, 8), block_bytes = big_endian(step->in + 8, 4);
    if (total > step->capacity || !block_bytes)
        return -EINVAL;
    const uint8_t *in = step->in + 12;
    for (uint64_t out = 0; out < total; out += block_bytes) {
        const uint64_t bytes = stl_min(block_bytes, total - out);
        if (end - in < 4 || big_endian(in, 4) > (uint64_t)(end - in - 4))
            return -EINVAL;
        const uint64_t stored = big_endian(in, 4);
        if (stored == bytes)
            memcpy(step->out + out, in + 4, bytes);
        else if (!undo_one_block(in + 4, stored, step->out + out, bytes))
            return -EINVAL;
        in += 4 + stored;
    }
    return (int64_t)total;
}

/* ---- All codecs ---- */

static const struct {
    const char *name;
    int64_t (*undo)(const struct stl_codec_step *step);
    struct stl_library *library;
} codecs[] = {
    [STL_CODEC_ZLIB] = {"zlib", undo_zlib, &deflate_library},
    [STL_CODEC_GZIP] = {"gzip", undo_gzip, &deflate_library},
    [STL_CODEC_ZSTD] = {"zstd", undo_zstd, &zstd_library},
    [STL_CODEC_BLOSC] = {"Blosc", undo_blosc, &blosc_library},
    [STL_CODEC_LZ4_FRAME] = {"LZ4", undo_lz4_frames, &lz4_library},
    [STL_CODEC_LZ4_BLOCK] = {"LZ4", undo_lz4_block, &lz4_library},
    [STL_CODEC_LZ4_HDF5] = {"LZ4", undo_lz4_hdf5, &lz4_library},
    [STL_CODEC_SHUFFLE] = {"shuffle", stl_unshuffle, NULL},
    [STL_CODEC_FLETCHER32] = {"Fletcher-32", stl_check_fletcher32, NULL},
    [STL_CODEC_CRC32C] = {"CRC-32C", stl_check_crc32c, NULL},
};

const char *stl_codec_name(uint32_t codec)
{
    return codec < STL_COUNT_OF(codecs) ? codecs[codec].name : NULL;
}

int stl_codec_load(stl_codec codec, const char *label, stl_error *err)
{
    if (!codecs[codec].library)
        return 0;
    char user[sizeof err->message / 2];
    snprintf(user, sizeof user, "%s is compressed with %s, which", label, codecs[codec].name);
    return stl_library_load(codecs[codec].library, user, err);
}

int64_t stl_codec_undo(stl_codec codec, const struct stl_codec_step *step)
{
    return codecs[codec].undo(step);
}
