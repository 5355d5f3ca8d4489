#include "chunked.h"

#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

#include "chunks/codec.h"
#include "sample.h"

bool codec_works(stl_codec codec)
{
    return stl_codec_load(codec, "", NULL) == 0;
}

static void put_big(struct bytes *to, uint64_t value, size_t size)
{
    while (size--)
        put_little(to, value >> 8 * size, 1);
}

static void put_zlib(struct bytes *to, const struct bytes *plain)
{
    uLongf size = compressBound(plain->size);
    uint8_t *packed = must_allocate(size);
    TAP_MUST(compress2(packed, &size, plain->data, plain->size, 1) == Z_OK ? 0 : -1, NULL);
    put(to, packed, size);
    free(packed);
}

/* A frame of raw blocks, each after its size and whether it is the last. */
static void put_zstd(struct bytes *to, const struct bytes *plain)
{
    put(to, LITERAL("\x28\xb5\x2f\xfd\x00\x38"));
    for (size_t at = 0, size; at < plain->size; at += size) {
        size = plain->size - at < 50000 ? plain->size - at : 50000;
        put_little(to, size << 3 | (at + size == plain->size), 3);
        put(to, plain->data + at, size);
    }
}

/* An LZ4 block that is one run of literals. */
static void put_lz4_literals(struct bytes *to, const uint8_t *data, size_t size)
{
    put_little(to, (size < 15 ? size : 15) << 4, 1);
    for (size_t left = size; left >= 15; left -= left < 270 ? left : 255)
        put_little(to, left < 270 ? left - 15 : 255, 1);
    put(to, data, size);
}

static void put_lz4_frame(struct bytes *to, const struct bytes *plain)
{
    put(to, LITERAL("\x04\x22\x4d\x18\x60\x40\x82"));
    for (size_t at = 0, size; at < plain->size; at += size) {
        size = plain->size - at < 60000 ? plain->size - at : 60000;
        put_little(to, size | 1U << 31, 4);
        put(to, plain->data + at, size);
    }
    put_little(to, 0, 4);
}

/* Blocks that are compressed and blocks that are not take turns. */
static void put_lz4_hdf5(struct bytes *to, const struct bytes *plain)
{
    put_big(to, plain->size, 8);
    put_big(to, 1000, 4);
    for (size_t at = 0; at < plain->size; at += 1000) {
        const size_t size = plain->size - at < 1000 ? plain->size - at : 1000;
        struct bytes block = {0};
        if (at % 2000)
            put(&block, plain->data + at, size);
        else
            put_lz4_literals(&block, plain->data + at, size);
        put_big(to, block.size, 4);
        put(to, block.data, block.size);
        free(block.data);
    }
}

/* The header says that the bytes were only copied. */
static void put_blosc(struct bytes *to, const struct bytes *plain)
{
    put(to, LITERAL("\x02\x01\x02\x01"));
    put_little(to, plain->size, 4);
    put_little(to, plain->size, 4);
    put_little(to, plain->size + 16, 4);
    put(to, plain->data, plain->size);
}

static void put_shuffled(struct bytes *to, const struct bytes *plain, size_t item_bytes)
{
    const size_t count = plain->size / item_bytes, start = to->size;
    put(to, plain->data, plain->size);
    for (size_t i = 0; i < count * item_bytes; i++)
        to->data[start + i % item_bytes * count + i / item_bytes] = plain->data[i];
}

static uint32_t fletcher32(const struct bytes *plain)
{
    uint32_t low = 0, high = 0;
    for (size_t i = 0; i < plain->size; i += 2) {
        low =
            (low + plain->data[i] * 256U + (i + 1 < plain->size ? plain->data[i + 1] : 0)) % 65535;
        high = (high + low) % 65535;
    }
    return high << 16 | low;
}

static uint32_t crc32c(const struct bytes *plain)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < 8 * plain->size; i++)
        crc = crc >> 1 ^ ((crc ^ (uint32_t)plain->data[i / 8] >> i % 8) & 1 ? 0x82f63b78 : 0);
    return ~crc;
}

void put_encoded(struct bytes *to, stl_codec codec, const struct bytes *plain, size_t item_bytes)
{
    static void (*const encoders[])(struct bytes *, const struct bytes *) = {
        [STL_CODEC_ZLIB] = put_zlib,         [STL_CODEC_ZSTD] = put_zstd,
        [STL_CODEC_BLOSC] = put_blosc,       [STL_CODEC_LZ4_FRAME] = put_lz4_frame,
        [STL_CODEC_LZ4_HDF5] = put_lz4_hdf5, [STL_CODEC_CRC32C] = NULL};
    if (encoders[codec]) {
        encoders[codec](to, plain);
    } else if (codec == STL_CODEC_GZIP) {
        put_deflated(to, true, plain->data, plain->size / 2);
        put_deflated(to, true, plain->data + plain->size / 2, plain->size - plain->size / 2);
    } else if (codec == STL_CODEC_LZ4_BLOCK) {
        put_little(to, plain->size, 4);
        put_lz4_literals(to, plain->data, plain->size);
    } else if (codec == STL_CODEC_SHUFFLE) {
        put_shuffled(to, plain, item_bytes);
    } else {
        put(to, plain->data, plain->size);
        put_little(to, codec == STL_CODEC_CRC32C ? crc32c(plain) : fletcher32(plain), 4);
    }
}

void chunked_draw(struct chunked *chunked, uint64_t *random, uint64_t most_bytes)
{
    uint64_t row_bytes = chunked->item_bytes, count = 1;
    chunked->uneven = one_in(random, 3);
    for (size_t i = 1; i < CHUNKED_RANK; i++) {
        const uint64_t length = chunked->shape[i];
        chunked->chunk_shape[i] = chunked->uneven || one_in(random, 2)
                                      ? length
                                      : length / 3 + 1 + random_below(random, length);
        row_bytes *= chunked->chunk_shape[i];
        count *= (length - 1) / chunked->chunk_shape[i] + 1;
    }
    chunked->chunk_shape[0] = random_size(random, most_bytes / row_bytes + 1);
    if (chunked->chunk_shape[0] < chunked->shape[0] / 1000)
        chunked->chunk_shape[0] = chunked->shape[0] / 1000;
    chunked->home = (enum chunk_home)random_below(random, CHUNK_HOMES);
    if (chunked->home == IN_OWN_FILES && chunked->shape[0] / chunked->chunk_shape[0] * count > 200)
        chunked->home = IN_TABLE;
    chunked->file_count = 1 + random_below(random, CHUNKED_MOST_FILES);
    if (!chunked->uneven && one_in(random, 3)) {
        const uint32_t first = (uint32_t)random_below(random, 3), step = one_in(random, 2) ? 1 : 2;
        for (uint32_t i = 0; i < CHUNKED_RANK; i++)
            chunked->axes[i] = (first + i * step) % CHUNKED_RANK;
    }
    for (uint64_t left = chunked->home == FROM_FUNCTION ? 0 : random_below(random, 4); left--;) {
        const stl_codec codec = (stl_codec)(1 + random_below(random, STL_CODEC_CRC32C));
        if (codec_works(codec))
            chunked->codecs[chunked->codec_count++] = codec;
    }
}

/* Appends the elements of a box, in the order of the axes. Those beyond the array are junk. */
static void put_box(struct bytes *to, const struct chunked *chunked, const uint8_t *rows,
                    const uint64_t *corner, const uint64_t *lengths)
{
    static const uint32_t row_major[] = {0, 1, 2};
    const uint32_t *axes = chunked->options.chunk_axes ? chunked->axes : row_major;
    const uint64_t *shape = chunked->shape, count = lengths[0] * lengths[1] * lengths[2];
    put(to, NULL, count * chunked->item_bytes);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t at[CHUNKED_RANK];
        for (uint64_t k = CHUNKED_RANK, rest = i; k--; rest /= lengths[axes[k]])
            at[axes[k]] = corner[axes[k]] + rest % lengths[axes[k]];
        uint8_t *out = to->data + i * chunked->item_bytes;
        if (at[0] < shape[0] && at[1] < shape[1] && at[2] < shape[2])
            memcpy(out,
                   rows + ((at[0] * shape[1] + at[1]) * shape[2] + at[2]) * chunked->item_bytes,
                   chunked->item_bytes);
        else
            memset(out, 0xee, chunked->item_bytes);
    }
}

static uint64_t chunks_along(const struct chunked *chunked, size_t axis)
{
    return (chunked->shape[axis] + chunked->chunk_shape[axis] - 1) / chunked->chunk_shape[axis];
}

static void name_own_file(char *path, size_t size, const struct chunked *chunked, uint64_t index)
{
    const uint64_t columns = chunks_along(chunked, 2), band = chunks_along(chunked, 1) * columns;
    if (chunked->uneven)
        snprintf(path, size, "%s%" PRIu64, chunked->options.prefix, index);
    else
        snprintf(path, size, "%s%" PRIu64 ".%" PRIu64 ".%" PRIu64, chunked->options.prefix,
                 index / band, index % band / columns, index % columns);
}

static void write_bytes(const char *path, const struct bytes *content)
{
    FILE *file = fopen(path, "w");
    TAP_MUST(file && (!content->size || fwrite(content->data, content->size, 1, file)) ? 0 : -1,
             NULL);
    fclose(file);
}

/* Takes over `data`. */
static void store_chunk(struct chunked *chunked, uint64_t index, struct bytes data)
{
    stl_chunk_place *place = &chunked->table[index];
    if (chunked->home == IN_TABLE && chunked->codec_count && index % 5 == 4)
        place->skipped = 1U << index % chunked->codec_count;
    for (size_t i = 0; i < chunked->codec_count && data.size; i++) {
        if (place->skipped >> i & 1)
            continue;
        struct bytes encoded = {0};
        put_encoded(&encoded, chunked->codecs[i], &data, chunked->item_bytes);
        free(data.data);
        data = encoded;
    }
    place->file = (uint32_t)(index / 3 % chunked->file_count);
    struct bytes *file = &chunked->stored[place->file];
    put(file, NULL, index % 7 ? index % 3 : 3000);
    place->offset = file->size;
    place->bytes = data.size;
    if (data.size)
        put(file, data.data, data.size);
    if (chunked->home == IN_OWN_FILES) {
        char path[512];
        name_own_file(path, sizeof path, chunked, index);
        write_bytes(path, &data);
    }
    free(data.data);
}

static int read_chunk(void *context, uint64_t index, void *out, uint64_t bytes, stl_error *err)
{
    struct chunked *chunked = context;
    const stl_chunk_place *place = &chunked->table[index];
    (void)err;
    chunked->calls++;
    memcpy(out, chunked->stored[place->file].data + place->offset, place->bytes);
    return bytes == place->bytes ? 0 : -1;
}

static void store_chunks(struct chunked *chunked, const uint8_t *rows)
{
    const uint64_t columns = chunks_along(chunked, 2), band = chunks_along(chunked, 1) * columns;
    const uint64_t most = (2 * chunks_along(chunked, 0) + 8) * band;
    chunked->table = must_allocate(most * sizeof *chunked->table);
    chunked->chunk_rows = must_allocate(most * sizeof *chunked->chunk_rows);
    uint64_t index = 0, lengths[CHUNKED_RANK];
    memcpy(lengths, chunked->chunk_shape, sizeof lengths);
    for (uint64_t row = 0; row < chunked->shape[0]; row += *lengths) {
        if (chunked->uneven) {
            const uint64_t wanted = (index % 4 * *chunked->chunk_shape + 1) / 2;
            *lengths = wanted < chunked->shape[0] - row ? wanted : chunked->shape[0] - row;
            chunked->chunk_rows[index] = *lengths;
        }
        for (uint64_t i = 0; i < band; i++) {
            struct bytes data = {0};
            if (*lengths)
                put_box(&data, chunked, rows,
                        (uint64_t[]){row, i / columns * lengths[1], i % columns * lengths[2]},
                        lengths);
            store_chunk(chunked, index++, data);
        }
    }
    chunked->options.chunk_count = index;
}

void chunked_write(struct chunked *chunked, const uint8_t *rows)
{
    stl_chunk_options *options = &chunked->options;
    chunked->file_count += !chunked->file_count;
    *options = (stl_chunk_options){
        .size = sizeof *options,
        .descr = chunked->descr,
        .shape = chunked->shape,
        .rank = CHUNKED_RANK,
        .chunk_shape = chunked->uneven ? NULL : chunked->chunk_shape,
        .chunk_axes = chunked->axes[0] || chunked->axes[1] ? chunked->axes : NULL,
        .prefix = chunked->home == IN_OWN_FILES ? tap_path("%s.bin-", chunked->name) : NULL,
        .separator = ".",
        .read = chunked->home == FROM_FUNCTION ? read_chunk : NULL,
        .context = chunked,
        .codecs = chunked->codecs,
        .codec_count = chunked->codec_count};
    store_chunks(chunked, rows);
    options->chunk_rows = chunked->uneven ? chunked->chunk_rows : NULL;
    if (chunked->home != IN_TABLE)
        return;
    options->chunks = chunked->table;
    options->paths = chunked->paths;
    for (; options->path_count < chunked->file_count; options->path_count++) {
        const size_t i = options->path_count;
        chunked->paths[i] = tap_path("%s-%zu.bin", chunked->name, i);
        write_bytes(chunked->paths[i], &chunked->stored[i]);
    }
}

void chunked_clear(struct chunked *chunked)
{
    char path[512];
    for (uint64_t i = 0; chunked->home == IN_OWN_FILES && i < chunked->options.chunk_count; i++) {
        name_own_file(path, sizeof path, chunked, i);
        unlink(path);
    }
    for (size_t i = 0; i < CHUNKED_MOST_FILES; i++) {
        if (chunked->paths[i])
            unlink(chunked->paths[i]);
        free(chunked->stored[i].data);
    }
    free(chunked->table);
    free(chunked->chunk_rows);
    memset(chunked, 0, sizeof *chunked);
}
