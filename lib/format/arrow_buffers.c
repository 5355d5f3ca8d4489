#include "format/arrow_buffers.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "chunks/chunks.h"
#include "chunks/codec.h"

/* The fields of the tables in Arrow's Message.fbs. */
enum { BATCH_ROWS, BATCH_NODES, BATCH_BUFFERS, BATCH_COMPRESSION, BATCH_VIEW_BUFFER_COUNTS };
enum { DICTIONARY_ID, DICTIONARY_BATCH, DICTIONARY_IS_DELTA };
enum { COMPRESSION_CODEC, COMPRESSION_METHOD };
enum { CODEC_LZ4_FRAME, CODEC_ZSTD };

/* Four bytes of zstd can stand for 128 KiB. */
#define BEST_RATIO 32768

/* A node is a length and a count of nulls. A buffer is an offset and a length. */
#define PAIR_BYTES 16

/* A RecordBatch table, which may be part of a dictionary message. */
struct batch_source {
    const struct stl_arrow_reading *reading;
    const struct stl_arrow_message *message;
    struct stl_flat_table table;
    stl_error *err;
};

static int fail_damaged(const struct batch_source *source)
{
    return stl_arrow_fail_damaged(source->reading->input, source->message->offset, source->err);
}

/* In a compressed batch, a buffer begins with its decompressed size, or with -1 if it is plain. */
static int read_size_prefix(const struct batch_source *source, struct stl_flat_table compression,
                            struct stl_arrow_place *place)
{
    const uint64_t codec = stl_flat_number(compression, COMPRESSION_CODEC, 1);
    uint64_t bytes;
    if (place->bytes < sizeof bytes || codec > CODEC_ZSTD ||
        stl_flat_number(compression, COMPRESSION_METHOD, 1))
        return fail_damaged(source);
    const int rc =
        stl_input_read(source->reading->input, place->offset, &bytes, sizeof bytes, source->err);
    place->offset += sizeof bytes;
    place->bytes = place->stored_bytes -= sizeof bytes;
    if (rc < 0 || bytes == UINT64_MAX)
        return rc;
    if (bytes > stl_min(stl_mul_capped(place->stored_bytes, BEST_RATIO), STL_MAX_CHUNK_BYTES))
        return fail_damaged(source);
    place->bytes = bytes;
    place->codec = codec == CODEC_ZSTD ? STL_CODEC_ZSTD : STL_CODEC_LZ4_FRAME;
    return 0;
}

static int find_buffer(const struct batch_source *source, uint64_t index,
                       struct stl_arrow_place *place)
{
    const struct stl_arrow_message *message = source->message;
    const struct stl_flat_vector buffers =
        stl_flat_structs(source->table, BATCH_BUFFERS, PAIR_BYTES);
    const uint64_t offset = stl_flat_member(buffers, index, 0);
    const uint64_t bytes = stl_flat_member(buffers, index, 8);
    if (message->metadata.damaged || (bytes && stl_add_capped(offset, bytes) > message->body_bytes))
        return fail_damaged(source);
    *place = (struct stl_arrow_place){message->body_offset + (bytes ? offset : 0), bytes, bytes, 0};
    const struct stl_flat_table compression = stl_flat_child(source->table, BATCH_COMPRESSION);
    return compression.at && bytes ? read_size_prefix(source, compression, place) : 0;
}

static int decompress_buffer(const struct batch_source *source, const struct stl_arrow_place *place,
                             uint8_t *out)
{
    struct stl_input *input = source->reading->input;
    uint8_t *stored = malloc(place->stored_bytes);
    int rc = stored ? stl_codec_load(place->codec, input->label, source->err)
                    : stl_fail_memory(source->err);
    if (rc == 0)
        rc = stl_input_read(input, place->offset, stored, place->stored_bytes, source->err);
    const struct stl_codec_step step = {stored, place->stored_bytes, out, place->bytes, 0};
    const int64_t bytes = rc < 0 ? 0 : stl_codec_undo(place->codec, &step);
    free(stored);
    if (rc < 0 || (uint64_t)bytes == place->bytes)
        return rc;
    return bytes == -ENOMEM
               ? stl_fail_memory(source->err)
               : stl_fail_value(source->err,
                                "%s is damaged: the %s data at offset %" PRIu64
                                " does not give its %" PRIu64 " bytes; fetch or write it again",
                                input->label, stl_codec_name(place->codec), place->offset,
                                place->bytes);
}

/* Reads a buffer into new memory, which the caller frees, on failure too. */
static int read_buffer(const struct batch_source *source, const struct stl_arrow_place *place,
                       uint8_t **out)
{
    *out = malloc(place->bytes ? place->bytes : 1);
    if (!*out)
        return stl_fail_memory(source->err);
    if (place->codec && place->bytes)
        return decompress_buffer(source, place, *out);
    return stl_input_read(source->reading->input, place->offset, *out, place->bytes, source->err);
}

static int check_buffer_size(const struct batch_source *source, const struct stl_arrow_place *place,
                             uint64_t slots, uint64_t needed)
{
    if (needed <= place->bytes)
        return 0;
    return stl_fail_value(source->err,
                          "%s is damaged: in the batch at offset %" PRIu64 ", %" PRIu64
                          " entries need %" PRIu64 " bytes, and their buffer has %" PRIu64,
                          source->reading->input->label, source->message->offset, slots, needed,
                          place->bytes);
}

static int read_node(const struct batch_source *source, const struct stl_arrow_level *level,
                     uint64_t buffer, struct stl_arrow_slots *slots)
{
    const struct stl_flat_vector nodes = stl_flat_structs(source->table, BATCH_NODES, PAIR_BYTES);
    slots->count = stl_flat_member(nodes, level->node, 0);
    const uint64_t nulls = stl_flat_member(nodes, level->node, 8);
    if (source->message->metadata.damaged || slots->count > INT64_MAX)
        return fail_damaged(source);
    if (!nulls)
        return 0;
    struct stl_arrow_place place;
    int rc = find_buffer(source, buffer, &place);
    if (rc == 0)
        rc = check_buffer_size(source, &place, slots->count, stl_div_up(slots->count, 8));
    return rc < 0 ? rc : read_buffer(source, &place, &slots->validity);
}

static int read_view_buffers(const struct batch_source *source, uint64_t first, uint64_t count,
                             struct stl_arrow_slots *slots)
{
    if (count > stl_flat_structs(source->table, BATCH_BUFFERS, PAIR_BYTES).count)
        return fail_damaged(source);
    slots->view_buffers = calloc(count + 1, sizeof *slots->view_buffers);
    if (!slots->view_buffers)
        return stl_fail_memory(source->err);
    slots->view_buffer_count = count;
    int rc = 0;
    uint64_t total = 0;
    for (uint64_t i = 0; rc == 0 && i < count; i++) {
        struct stl_arrow_place place = {0};
        rc = find_buffer(source, first + i, &place);
        slots->view_buffers[i].bytes = place.bytes;
        total += place.stored_bytes;
        if (rc == 0 && total > source->message->body_bytes) /* so the buffers overlap */
            rc = fail_damaged(source);
        if (rc == 0 && source->reading->wants_elements)
            rc = read_buffer(source, &place, &slots->view_buffers[i].data);
    }
    return rc;
}

static uint64_t bytes_of_slots(const struct stl_arrow_level *level, uint64_t count)
{
    if (level->kind == STL_LEVEL_BITS)
        return stl_div_up(count, 8);
    /* Lists have one more offset than slots, but a batch without any may leave that out. */
    return stl_mul_capped(count + (count && level->kind == STL_LEVEL_LIST), level->slot_bytes);
}

static int read_level(const struct batch_source *source, const struct stl_arrow_level *level,
                      struct stl_arrow_slots *slots)
{
    const struct stl_flat_vector view_counts =
        stl_flat_structs(source->table, BATCH_VIEW_BUFFER_COUNTS, 8);
    uint64_t buffer = level->buffer;
    for (uint32_t i = 0; i < level->views_before; i++)
        buffer += (uint32_t)stl_flat_member(view_counts, i, 0);

    slots->count = INT64_MAX;
    int rc = level->has_node ? read_node(source, level, buffer, slots) : 0;
    if (rc < 0 || level->kind == STL_LEVEL_STRUCT || level->kind == STL_LEVEL_FIXED)
        return rc;
    rc = find_buffer(source, buffer + 1, &slots->place);
    if (!level->has_node)
        slots->count = slots->place.bytes;
    if (rc == 0)
        rc = check_buffer_size(source, &slots->place, slots->count,
                               bytes_of_slots(level, slots->count));
    const bool holds_elements = level->kind == STL_LEVEL_NUMBERS || level->kind == STL_LEVEL_BITS;
    if (rc == 0 && (!holds_elements || source->reading->wants_elements))
        rc = read_buffer(source, &slots->place, &slots->data);
    if (rc == 0 && level->kind == STL_LEVEL_VIEWS)
        rc = read_view_buffers(source, buffer + 2,
                               stl_flat_member(view_counts, level->views_before, 0), slots);
    return rc;
}

static void clear_slots(struct stl_arrow_slots *slots)
{
    for (uint64_t i = 0; i < slots->view_buffer_count; i++)
        free(slots->view_buffers[i].data);
    free(slots->view_buffers);
    free(slots->validity);
    free(slots->data);
    memset(slots, 0, sizeof *slots);
}

void stl_arrow_batch_clear(struct stl_arrow_batch *batch)
{
    for (size_t i = 0; i < STL_ARROW_MAX_LEVELS; i++)
        clear_slots(&batch->levels[i]);
    batch->dictionary_offset = 0;
}

static int read_levels(const struct batch_source *source, uint32_t first, uint32_t end,
                       struct stl_arrow_batch *batch)
{
    int rc = 0;
    for (uint32_t i = first; rc == 0 && i < end; i++) {
        clear_slots(&batch->levels[i]);
        rc = read_level(source, &source->reading->column->levels[i], &batch->levels[i]);
    }
    return rc == 0 && source->message->metadata.damaged ? fail_damaged(source) : rc;
}

static int read_dictionary(const struct stl_arrow_reading *reading, uint64_t offset, uint32_t first,
                           struct stl_arrow_batch *batch, stl_error *err)
{
    struct stl_arrow_message message = {0};
    int rc = stl_arrow_read_message(reading->input, offset, &message, err);
    const struct batch_source source = {reading, &message,
                                        stl_flat_child(message.header, DICTIONARY_BATCH), err};
    if (rc == 0 && message.kind != STL_ARROW_DICTIONARY)
        rc = fail_damaged(&source);
    if (rc == 0)
        rc = read_levels(&source, first, reading->column->level_count, batch);
    batch->dictionary_offset = offset;
    stl_arrow_message_clear(&message);
    return rc;
}

int stl_arrow_read_batch(const struct stl_arrow_reading *reading, struct stl_arrow_message *message,
                         uint64_t dictionary_offset, struct stl_arrow_batch *batch, stl_error *err)
{
    const struct stl_arrow_column *column = reading->column;
    const struct batch_source source = {reading, message, message->header, err};
    batch->rows = stl_flat_number(message->header, BATCH_ROWS, 8);
    if (message->kind != STL_ARROW_RECORD_BATCH || batch->rows > INT64_MAX)
        return fail_damaged(&source);
    uint32_t own = 1; /* the levels that lie in this message */
    while (own < column->level_count && column->levels[own - 1].kind != STL_LEVEL_DICTIONARY)
        own++;
    const int rc = read_levels(&source, 0, own, batch);
    if (rc < 0 || dictionary_offset == batch->dictionary_offset)
        return rc;
    return read_dictionary(reading, dictionary_offset, own, batch, err);
}

bool stl_arrow_is_dictionary_of(const struct stl_arrow_message *message,
                                const struct stl_arrow_column *column, bool *is_delta)
{
    *is_delta = stl_flat_number(message->header, DICTIONARY_IS_DELTA, 1);
    return column->has_dictionary &&
           stl_flat_number(message->header, DICTIONARY_ID, 8) == column->dictionary_id;
}
