#include "chunks/encoded.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/math.h"
#include "chunks/codec.h"
#include "storage/object.h"

/* Threads beyond the cores, for chunks whose decoding first waits for a local disk. */
#define LOCAL_BLOCKING_READS 16

/* The same for a function, which may use much memory of its own. */
#define LOCAL_BLOCKING_CALLS 8
#define REMOTE_BLOCKING_CALLS 32

/* A chunk on its way through the codecs. */
struct progress {
    const struct stl_encoded_chunks *chunks;
    struct stl_chunk_task *task;
    const uint8_t *data; /* NULL if the chunk is absent */
    uint64_t bytes;
    uint64_t expected; /* the bytes at the end */
    uint32_t skipped;
};

/* The size of a chunk's elements before they are unpacked. */
static uint64_t packed_bytes(const struct stl_encoded_chunks *chunks, uint64_t decoded_bytes)
{
    const stl_dtype unpacked = chunks->unpacking.dtype;
    return unpacked ? decoded_bytes / stl_dtype_bytes(unpacked) * chunks->item_bytes
                    : decoded_bytes;
}

/* Says which chunk a message is about, and where it is stored. */
struct chunk_name {
    char text[3 * sizeof(struct stl_phrase)];
};

static struct chunk_name name_chunk(const struct progress *progress)
{
    const struct stl_encoded_chunks *chunks = progress->chunks;
    const uint64_t index = progress->task->index;
    const stl_chunk_place *place = chunks->table ? &chunks->table[index] : NULL;
    char where[sizeof(struct stl_phrase) + 64] = "";
    if (place && place->bytes && chunks->base.file_count > 1)
        snprintf(where, sizeof where, " (at offset %" PRIu64 " of %s)", place->offset,
                 QUOTED(chunks->base.files[place->file]->name));
    else if (place && place->bytes)
        snprintf(where, sizeof where, " (at offset %" PRIu64 ")", place->offset);
    else if (chunks->names)
        snprintf(where, sizeof where, " (the file %s)",
                 stl_chunk_files_quote(chunks->names, index).text);
    struct chunk_name name;
    snprintf(name.text, sizeof name.text, "chunk %" PRIu64 " of %.1100s%s", index,
             chunks->base.label, where);
    return name;
}

/* The half of the working memory that does not hold the data. */
static uint8_t *spare_half(const struct progress *progress)
{
    uint8_t *const *halves = progress->task->halves;
    return progress->data == halves[0] ? halves[1] : halves[0];
}

/* How many of the first `count` codecs write the chunk anew when they are undone. */
static size_t count_rewrites(const struct progress *progress, size_t count)
{
    size_t rewrites = 0;
    for (size_t i = 0; i < count; i++)
        rewrites +=
            !(progress->skipped >> i & 1) && !stl_codec_is_checksum(progress->chunks->codecs[i]);
    return rewrites;
}

/* Where a step writes. The halves take turns so that the last step can write the result. */
static uint8_t *plan_output(const struct progress *progress, size_t steps_after)
{
    const struct stl_chunk_task *task = progress->task;
    steps_after += progress->chunks->unpacking.dtype != STL_DTYPE_NONE;
    uint8_t *best = steps_after ? task->halves[steps_after % 2] : task->out;
    return best != progress->data ? best : spare_half(progress);
}

static int undo_codec(struct progress *progress, size_t number, stl_error *err)
{
    const struct stl_encoded_chunks *chunks = progress->chunks;
    const stl_codec codec = chunks->codecs[number];
    const bool is_checksum = stl_codec_is_checksum(codec);
    struct stl_codec_step step = {progress->data, progress->bytes, NULL, chunks->base.half_bytes,
                                  chunks->shuffle_bytes};
    if (!is_checksum) {
        /* The result has no room for a checksum that is still to be removed. */
        const size_t steps_after = count_rewrites(progress, number);
        step.out = plan_output(progress, steps_after || !number ? steps_after : 1);
        if (step.out != progress->task->halves[0] && step.out != progress->task->halves[1])
            step.capacity = progress->expected;
    }
    const int64_t bytes = stl_codec_undo(codec, &step);
    if (bytes == -ENOMEM)
        return stl_fail_memory(err);
    if (bytes < 0 && is_checksum)
        return stl_fail_value(err, "%s is damaged: its %s checksum does not match",
                              name_chunk(progress).text, stl_codec_name(codec));
    if (bytes < 0)
        return stl_fail_value(
            err,
            "%s is damaged: its %" PRIu64 " bytes of %s data are corrupt, or give "
            "more than the %" PRIu64 " bytes of its shape",
            name_chunk(progress).text, progress->bytes, stl_codec_name(codec), progress->expected);
    progress->data = is_checksum ? progress->data : step.out;
    progress->bytes = (uint64_t)bytes;
    return 0;
}

static int fill_absent_chunk(struct progress *progress, stl_error *err)
{
    const struct stl_encoded_chunks *chunks = progress->chunks;
    if (!chunks->fill)
        return stl_fail_value(err, "%s is absent: it was never written, or has been lost",
                              name_chunk(progress).text);
    uint8_t *out = plan_output(progress, 0);
    memcpy(out, chunks->fill, chunks->item_bytes);
    for (uint64_t done = chunks->item_bytes; done < progress->expected; done *= 2)
        memcpy(out + done, out, stl_min(done, progress->expected - done));
    *progress = (struct progress){
        chunks, progress->task, out, progress->expected, progress->expected, UINT32_MAX};
    return 0;
}

/* Gets the chunk's bytes as they are stored. */
static int fetch(struct progress *progress, stl_error *err)
{
    const struct stl_encoded_chunks *chunks = progress->chunks;
    struct stl_chunk_task *task = progress->task;
    if (chunks->table) {
        progress->bytes = chunks->table[task->index].bytes;
        progress->skipped = chunks->table[task->index].skipped;
        progress->data = progress->bytes ? task->stored[0] : NULL;
        return 0;
    }
    if (chunks->read) {
        uint8_t *out = plan_output(progress, 0);
        progress->data = out;
        progress->bytes = progress->expected;
        stl_error_set(err, STL_ERROR_IO, EIO, "cannot read chunk %" PRIu64 " of %s", task->index,
                      chunks->base.label);
        const int rc = chunks->read(chunks->context, task->index, out, progress->bytes, err);
        return rc < 0 ? (err->code = rc) : 0;
    }
    uint8_t *out = task->halves[(count_rewrites(progress, chunks->codec_count) +
                                 (chunks->unpacking.dtype != STL_DTYPE_NONE)) %
                                2];
    const int rc = stl_chunk_files_read(chunks->names, task, out, &progress->bytes, err);
    progress->data = rc > 0 ? out : NULL;
    return rc < 0 ? rc : 0;
}

static void deliver(struct progress *progress, uint64_t decoded_bytes)
{
    const struct stl_encoded_chunks *chunks = progress->chunks;
    if (chunks->unpacking.dtype) {
        uint8_t *out =
            progress->data == progress->task->out ? spare_half(progress) : progress->task->out;
        stl_unpack(&chunks->unpacking, progress->data, out, progress->bytes / chunks->item_bytes);
        progress->data = out;
    }
    if (progress->data != progress->task->out)
        memcpy(progress->task->out, progress->data, decoded_bytes);
}

static int decode(struct stl_chunk_task *task, stl_error *err)
{
    const struct stl_encoded_chunks *chunks = (const struct stl_encoded_chunks *)task->chunks;
    const uint64_t decoded_bytes = stl_grid_chunk_bytes(&chunks->base.grid, task->index);
    struct progress progress = {chunks, task, .expected = packed_bytes(chunks, decoded_bytes)};
    int rc = fetch(&progress, err);
    if (rc == 0 && !progress.data)
        rc = fill_absent_chunk(&progress, err);
    for (size_t i = chunks->codec_count; rc == 0 && i--;)
        rc = progress.skipped >> i & 1 ? 0 : undo_codec(&progress, i, err);
    if (rc < 0)
        return rc;
    if (progress.bytes != progress.expected)
        return stl_fail_value(
            err, "%s is damaged: it decodes to %" PRIu64 " bytes, and its shape needs %" PRIu64,
            name_chunk(&progress).text, progress.bytes, progress.expected);
    deliver(&progress, decoded_bytes);
    return 0;
}

static size_t locate(const struct stl_chunks *base, uint64_t index,
                     struct stl_chunk_extent *extents)
{
    const stl_chunk_place *table = ((const struct stl_encoded_chunks *)base)->table;
    if (!table || !table[index].bytes)
        return 0;
    *extents =
        (struct stl_chunk_extent){table[index].file, table[index].offset, table[index].bytes};
    return 1;
}

static void clear(struct stl_chunks *base)
{
    struct stl_encoded_chunks *chunks = (struct stl_encoded_chunks *)base;
    stl_chunk_files_destroy(chunks->names);
    free(chunks->table);
    free(chunks->fill);
}

struct stl_encoded_chunks *stl_encoded_chunks_create(const char *label)
{
    static const struct stl_chunks_ops ops = {.locate = locate, .decode = decode, .clear = clear};
    return stl_chunks_allocate(sizeof(struct stl_encoded_chunks), &ops, label);
}

static int check_table(struct stl_encoded_chunks *chunks, stl_error *err)
{
    struct stl_chunks *base = &chunks->base;
    for (uint64_t i = 0; i < base->grid.count; i++) {
        const stl_chunk_place *chunk = &chunks->table[i];
        if (!chunk->bytes)
            continue;
        if (chunk->file >= base->file_count)
            return stl_fail_value(err, "chunk %" PRIu64 " of %s is in file %" PRIu32 " of %zu", i,
                                  base->label, chunk->file, base->file_count);
        const struct stl_source *file = base->files[chunk->file];
        if (stl_add_capped(chunk->offset, chunk->bytes) > file->bytes)
            return stl_fail_value(err,
                                  "%s is cut short or damaged: chunk %" PRIu64 " of %s has %" PRIu64
                                  " bytes at offset %" PRIu64 ", and the file has %" PRIu64,
                                  QUOTED(file->name), i, base->label, chunk->bytes, chunk->offset,
                                  file->bytes);
        base->most_stored_bytes = stl_max(base->most_stored_bytes, chunk->bytes);
        base->is_remote = base->is_remote || file->object;
    }
    base->index_bytes += base->grid.count * sizeof *chunks->table;
    return 0;
}

int stl_encoded_chunks_finish(struct stl_encoded_chunks *chunks, stl_error *err)
{
    struct stl_chunks *base = &chunks->base;
    int rc = chunks->table ? check_table(chunks, err) : 0;
    const uint64_t packed = packed_bytes(chunks, base->grid.chunk_bytes);
    if (rc == 0 && stl_max(stl_max(packed, base->grid.chunk_bytes), base->most_stored_bytes) >
                       STL_MAX_CHUNK_BYTES)
        return stl_fail_value(err, "%s has a chunk of more than %s, the limit", base->label,
                              BYTES(STL_MAX_CHUNK_BYTES));
    for (size_t i = 0; rc == 0 && i < chunks->codec_count; i++)
        rc = stl_codec_load(chunks->codecs[i], base->label, err);
    base->most_decoded_bytes = base->grid.chunk_bytes;
    /* Compressors enlarge random bytes a little, and a direct read ends at a whole block. */
    base->half_bytes = stl_align_up(stl_max(packed + packed / 8, base->grid.chunk_bytes) + STL_KIB,
                                    STL_CHUNK_FILE_ALIGNMENT);
    if (chunks->read)
        base->blocking_reads = chunks->calls_server ? REMOTE_BLOCKING_CALLS : LOCAL_BLOCKING_CALLS;
    if (chunks->names) {
        const stl_remote *remote = stl_chunk_files_remote(chunks->names);
        base->is_remote = remote != NULL;
        base->blocking_reads = remote ? (uint32_t)remote->connections : LOCAL_BLOCKING_READS;
    }
    return rc;
}
