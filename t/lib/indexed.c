#include "indexed.h"

void put_counting_tokens(struct bytes *to, size_t count, size_t bytes)
{
    for (size_t token = 1; token <= count; token++)
        put_little(to, token, bytes);
}

void put_megatron_index(struct bytes *to, const int32_t *lengths, size_t rows, uint8_t code,
                        size_t token_bytes)
{
    put(to, LITERAL("MMIDIDX\0\0"));
    put_little(to, 1, 8);
    put_little(to, code, 1);
    put_little(to, rows, 8);
    put_little(to, rows + 1, 8);
    put(to, lengths, rows * sizeof *lengths);
    for (size_t row = 0, start = 0; row < rows; start += (size_t)lengths[row++])
        put_little(to, start * token_bytes, 8);
    for (size_t document = 0; document <= rows; document++)
        put_little(to, document, 8);
}

/* ---- FlatBuffers, written from the root down. Each call appends an object, and makes the
 * reference at `from` point to it. ---- */

#define REFERENCE 1 /* in a table's values: a field that a later call fills in */
#define PUT_TABLE(to, from, ...)                                                                   \
    put_table(to, from, (const uint64_t[]){__VA_ARGS__},                                           \
              sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

static void point_to_end(struct bytes *to, size_t from)
{
    const uint32_t distance = (uint32_t)(to->size - from);
    memcpy(to->data + from, &distance, sizeof distance);
}

/* Each field takes 8 bytes, and one that is 0 is absent. Returns where the first lies. */
static size_t put_table(struct bytes *to, size_t from, const uint64_t *values, size_t count)
{
    put_little(to, 4 + 2 * count, 2);
    put_little(to, 4 + 8 * count, 2);
    for (size_t i = 0; i < count; i++)
        put_little(to, values[i] ? 4 + 8 * i : 0, 2);
    point_to_end(to, from);
    put_little(to, 4 + 2 * count, 4);
    put(to, values, 8 * count);
    return to->size - 8 * count;
}

/* Returns where the first item lies. */
static size_t put_vector(struct bytes *to, size_t from, const void *items, size_t count,
                         size_t item_bytes)
{
    point_to_end(to, from);
    put_little(to, count, 4);
    put(to, items, count * item_bytes);
    return to->size - count * item_bytes;
}

/* ---- Arrow ---- */

enum { SCHEMA = 1, RECORD_BATCH = 3, VERSION_5 = 4, INT = 2, BOOL = 6, LIST = 12 };

/* Returns where the reference to the message's header lies. */
static size_t begin_message(struct bytes *metadata, uint64_t kind, uint64_t body_bytes)
{
    put(metadata, NULL, 4);
    return PUT_TABLE(metadata, 0, VERSION_5, kind, REFERENCE, body_bytes) + 16;
}

static void put_message(struct bytes *to, struct bytes *metadata, struct bytes *body)
{
    put(metadata, NULL, 8 - metadata->size % 8);
    put_little(to, UINT32_MAX, 4);
    put_little(to, metadata->size, 4);
    put(to, metadata->data, metadata->size);
    put(to, body->data, body->size);
    free(metadata->data);
    free(body->data);
}

/* An integer is int32. Returns where the references to the field's children lie. */
static size_t put_field(struct bytes *to, size_t from, const char *name, uint64_t type)
{
    const size_t field = PUT_TABLE(to, from, REFERENCE, true, type, REFERENCE, 0, REFERENCE);
    put_vector(to, field, name, strlen(name), 1);
    put(to, NULL, 1);
    PUT_TABLE(to, field + 24, type == INT ? 32 : 0, type == INT);
    return put_vector(to, field + 40, NULL, type == LIST, 4);
}

static void put_schema(struct bytes *to)
{
    struct bytes metadata = {0};
    const size_t schema = PUT_TABLE(&metadata, begin_message(&metadata, SCHEMA, 0), 0, REFERENCE);
    const size_t fields = put_vector(&metadata, schema + 8, NULL, 2, 4);
    put_field(&metadata, put_field(&metadata, fields, "ids", LIST), "item", INT);
    put_field(&metadata, fields + 4, "odd", BOOL);
    put_message(to, &metadata, &(struct bytes){0});
}

/* `*token` is the last token so far. */
static void put_batch(struct bytes *to, const int32_t *lengths, size_t rows, uint64_t *token)
{
    struct bytes metadata = {0}, body = {0};
    uint64_t items = 0, nulls = 0, valid = 0, odd = 0;
    put(&body, NULL, 4);
    for (size_t row = 0; row < rows; row++) {
        put_little(&body, items += (uint64_t)lengths[row], 4);
        nulls += !lengths[row];
        valid |= (uint64_t)(lengths[row] > 0) << row;
        odd |= (uint64_t)(lengths[row] % 2) << row;
    }
    put(&body, NULL, 8 - body.size % 8);
    const uint64_t bits_at = body.size;
    put_little(&body, valid, 8);
    put_little(&body, odd, 8);
    for (uint64_t i = 0; i < items; i++)
        put_little(&body, ++*token, 4);
    put(&body, NULL, 8 - body.size % 8);

    const uint64_t nodes[][2] = {{rows, 0}, {items, 0}, {rows, nulls}};
    const uint64_t buffers[][2] = {{0, 0},       {0, 4 * (rows + 1)},
                                   {0, 0},       {bits_at + 16, 4 * items},
                                   {bits_at, 1}, {bits_at + 8, 1}};
    const size_t header = begin_message(&metadata, RECORD_BATCH, body.size);
    const size_t batch = PUT_TABLE(&metadata, header, rows, REFERENCE, REFERENCE);
    put_vector(&metadata, batch + 8, nodes, COUNT_OF(nodes), sizeof *nodes);
    put_vector(&metadata, batch + 16, buffers, COUNT_OF(buffers), sizeof *buffers);
    put_message(to, &metadata, &body);
}

void put_arrow_stream(struct bytes *to, const int32_t *lengths, size_t rows, size_t batch_rows)
{
    uint64_t token = 0;
    put_schema(to);
    for (size_t row = 0; row < rows; row += batch_rows)
        put_batch(to, lengths + row, rows - row < batch_rows ? rows - row : batch_rows, &token);
    put_little(to, UINT32_MAX, 8);
}
