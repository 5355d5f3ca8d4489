#include "consumer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The pinned memory begins with what batches are overwritten with. */
#define JUNK_BYTES 4096
#define PINNED_BYTES (4UL * CONSUMER_BATCH_BYTES)

void consumer_open(struct consumer *consumer, stl_device_kind device)
{
    *consumer = (struct consumer){.device = device,
                                  .stream = stream_create(device),
                                  .side_stream = stream_create(device),
                                  .pinned = pinned_allocate(device, PINNED_BYTES),
                                  .pinned_used = JUNK_BYTES};
    memset(consumer->pinned, 0x5c, JUNK_BYTES);
}

void consumer_close(struct consumer *consumer)
{
    pinned_free(consumer->device, consumer->pinned);
    stream_destroy(consumer->device, consumer->side_stream);
    stream_destroy(consumer->device, consumer->stream);
}

void consumer_begin(struct consumer *consumer, const struct sample *sample, uint64_t *random)
{
    consumer->sample = sample;
    consumer->random = random;
    consumer->most_held = random_size(random, CONSUMER_HELD + 1) - 1;
    consumer->most_stall_us = one_in(random, 4) ? 0 : (unsigned)random_size(random, 2000);
    consumer->wrong = false;
}

static size_t offset_bytes(const struct taken *taken, size_t field)
{
    return taken->expected[field].offsets ? (taken->rows + 1) * sizeof(int32_t) : 0;
}

static bool copy_is_right(const struct sample *sample, const struct taken *taken)
{
    const uint8_t *copy = taken->copy;
    for (size_t field = 0; field < sample->field_count; field++) {
        const struct expected *expected = &taken->expected[field];
        const size_t offsets = offset_bytes(taken, field);
        if (memcmp(copy, expected->bytes, expected->size) != 0) {
            size_t at = 0;
            while (copy[at] == expected->bytes[at])
                at++;
            tap_note("field %zu: byte %zu of %zu, in %" PRIu64 " rows, is wrong", field, at,
                     expected->size, taken->rows);
            return false;
        }
        if (offsets && memcmp(copy + expected->size, expected->offsets, offsets) != 0) {
            tap_note("field %zu has the wrong offsets", field);
            return false;
        }
        copy += expected->size + offsets;
    }
    if (!taken->with_index || !memcmp(copy, taken->ids, taken->rows * sizeof *taken->ids))
        return true;
    tap_note("a batch has the wrong ids");
    return false;
}

static void check_copies(struct consumer *consumer)
{
    stream_finish(consumer->device, consumer->stream);
    stream_finish(consumer->device, consumer->side_stream);
    for (size_t i = 0; i < consumer->copy_count; i++) {
        consumer->wrong = consumer->wrong || !copy_is_right(consumer->sample, &consumer->copies[i]);
        free(consumer->copies[i].ids);
        for (size_t field = 0; field < consumer->sample->field_count; field++) {
            free(consumer->copies[i].expected[field].bytes);
            free(consumer->copies[i].expected[field].offsets);
        }
    }
    consumer->copy_count = 0;
    consumer->pinned_used = JUNK_BYTES;
}

static void copy_column(struct consumer *consumer, void *column, size_t bytes, void *stream)
{
    stream_copy(consumer->device, consumer->pinned + consumer->pinned_used, column, bytes, stream);
    stream_copy(consumer->device, column, consumer->pinned, bytes < JUNK_BYTES ? bytes : JUNK_BYTES,
                stream);
    consumer->pinned_used += bytes;
}

static void copy_field(struct consumer *consumer, struct taken *taken, size_t field, void *stream)
{
    const struct expected expected = taken->expected[field] =
        view_expect(&consumer->sample->fields[field], taken->ids, taken->rows);
    int32_t *offsets = stl_batch_offsets(taken->batch, field);
    if (stl_batch_items(taken->batch, field) != expected.items ||
        stl_batch_length(taken->batch, field) != expected.length || !offsets != !expected.offsets) {
        tap_note("field %zu does not have %" PRIu64 " items and the length %" PRIu64, field,
                 expected.items, expected.length);
        consumer->wrong = true;
        return;
    }
    copy_column(consumer, stl_batch_data(taken->batch, field), expected.size, stream);
    if (offsets)
        copy_column(consumer, offsets, offset_bytes(taken, field), stream);
}

static void use_and_release(struct consumer *consumer, size_t index)
{
    const struct sample *sample = consumer->sample;
    struct taken taken = consumer->held[index];
    consumer->held[index] = consumer->held[--consumer->held_count];
    if (consumer->copy_count == CONSUMER_COPIES ||
        consumer->pinned_used + (taken.rows + 1) * (sample->row_bytes + sizeof(int64_t)) >
            PINNED_BYTES)
        check_copies(consumer);

    stl_error err;
    const bool aside = !taken.shared || one_in(consumer->random, 4);
    const bool waits = aside && one_in(consumer->random, 2);
    void *stream = aside ? consumer->side_stream : consumer->stream;
    if (aside)
        TAP_MUST(waits ? stl_batch_wait(taken.batch, &err)
                       : stl_batch_use_stream(taken.batch, stream, &err),
                 &err);
    if (consumer->most_stall_us && one_in(consumer->random, 2))
        stream_stall(consumer->device, stream,
                     (unsigned)random_size(consumer->random, consumer->most_stall_us));
    taken.copy = consumer->pinned + consumer->pinned_used;
    for (size_t i = 0; i < sample->field_count; i++)
        copy_field(consumer, &taken, i, stream);
    if (taken.with_index)
        copy_column(consumer, stl_batch_ids(taken.batch), taken.rows * sizeof(int64_t), stream);
    stl_batch_release(taken.batch, waits ? stream : STL_NO_STREAM);
    consumer->copies[consumer->copy_count++] = taken;
}

void consumer_take(struct consumer *consumer, stl_loader *loader, const int64_t *ids, uint64_t rows,
                   bool with_index)
{
    struct taken taken = {
        .rows = rows, .with_index = with_index, .shared = !one_in(consumer->random, 6)};
    stl_error err;
    const int rc = stl_loader_next(loader, &taken.batch,
                                   taken.shared ? consumer->stream : STL_NO_STREAM, -1, &err);
    if (rc != (ids != NULL) || (rc && stl_batch_rows(taken.batch) != rows)) {
        tap_note("expected %s of %" PRIu64 " rows, and next gave %d with %" PRIu64 " rows: %s",
                 ids ? "a batch" : "an end", rows, rc, rc > 0 ? stl_batch_rows(taken.batch) : 0,
                 rc < 0 ? err.message : "no error");
        stl_batch_release(taken.batch, STL_NO_STREAM);
        consumer->wrong = true;
        return;
    }
    if (!ids)
        return;
    taken.ids = memcpy(must_allocate(rows * sizeof *ids), ids, rows * sizeof *ids);
    consumer->held[consumer->held_count++] = taken;
    if (consumer->held_count > consumer->most_held)
        use_and_release(consumer, random_below(consumer->random, consumer->held_count));
}

bool consumer_finish(struct consumer *consumer)
{
    while (consumer->held_count)
        use_and_release(consumer, 0);
    check_copies(consumer);
    return !consumer->wrong;
}
