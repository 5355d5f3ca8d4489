#include "format/flatbuffer.h"

#include "format/input.h"

static uint64_t read_number(struct stl_flatbuffer *buffer, uint64_t at, size_t bytes)
{
    if (at <= buffer->bytes && bytes <= buffer->bytes - at)
        return stl_little_endian(buffer->data + at, bytes);
    buffer->damaged = true;
    return 0;
}

/* A reference counts forward from its own place. */
static uint64_t follow_reference(struct stl_flatbuffer *buffer, uint64_t at)
{
    return at + read_number(buffer, at, 4);
}

/* Where a field lies, or 0 if it is absent. A table begins with the distance back to its vtable,
 * which holds its own size, the table's size, and then each field's place in the table. */
static uint64_t find_field(struct stl_flat_table table, unsigned field)
{
    if (!table.at)
        return 0;
    const int64_t distance = (int32_t)read_number(table.buffer, table.at, 4);
    const uint64_t vtable = table.at - (uint64_t)distance, entry = 4 + 2 * (uint64_t)field;
    if (entry + 2 > read_number(table.buffer, vtable, 2))
        return 0;
    const uint64_t place = read_number(table.buffer, vtable + entry, 2);
    return place ? table.at + place : 0;
}

struct stl_flat_table stl_flat_root(struct stl_flatbuffer *buffer)
{
    return (struct stl_flat_table){buffer, follow_reference(buffer, 0)};
}

uint64_t stl_flat_number(struct stl_flat_table table, unsigned field, size_t bytes)
{
    const uint64_t at = find_field(table, field);
    return at ? read_number(table.buffer, at, bytes) : 0;
}

struct stl_flat_table stl_flat_child(struct stl_flat_table table, unsigned field)
{
    const uint64_t at = find_field(table, field);
    return (struct stl_flat_table){table.buffer, at ? follow_reference(table.buffer, at) : 0};
}

struct stl_flat_vector stl_flat_structs(struct stl_flat_table table, unsigned field,
                                        uint64_t item_bytes)
{
    struct stl_flatbuffer *buffer = table.buffer;
    const struct stl_flat_vector empty = {buffer, 0, 0, item_bytes};
    const uint64_t at = stl_flat_child(table, field).at;
    const uint64_t count = at ? read_number(buffer, at, 4) : 0;
    if (!count)
        return empty;
    if (at + 4 + count * item_bytes <= buffer->bytes)
        return (struct stl_flat_vector){buffer, at + 4, count, item_bytes};
    buffer->damaged = true;
    return empty;
}

/* Where an item lies. One that the vector lacks is placed outside the buffer. */
static uint64_t find_item(struct stl_flat_vector vector, uint64_t index)
{
    return index < vector.count ? vector.at + index * vector.item_bytes : vector.buffer->bytes;
}

struct stl_flat_table stl_flat_table_at(struct stl_flat_vector tables, uint64_t index)
{
    return (struct stl_flat_table){tables.buffer,
                                   follow_reference(tables.buffer, find_item(tables, index))};
}

uint64_t stl_flat_member(struct stl_flat_vector structs, uint64_t index, uint64_t offset)
{
    return read_number(structs.buffer, find_item(structs, index) + offset, 8);
}
