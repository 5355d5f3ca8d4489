/* Reads FlatBuffers, in which Arrow writes its metadata, from bytes that cannot be trusted.
 *
 * No call fails. A read outside the buffer gives 0 and sets `damaged`, which the caller checks
 * once it has read what it needs. A field is named by its position in the table's definition. */
#ifndef STL_FORMAT_FLATBUFFER_H
#define STL_FORMAT_FLATBUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct stl_flatbuffer {
    uint8_t *data;
    uint64_t bytes;
    bool damaged;
};

struct stl_flat_table {
    struct stl_flatbuffer *buffer;
    uint64_t at; /* 0 if the table is absent; all its fields are then absent too */
};

/* A vector or a string, all of which lies within the buffer. One that is absent is empty. */
struct stl_flat_vector {
    struct stl_flatbuffer *buffer;
    uint64_t at;
    uint64_t count;
    uint64_t item_bytes;
};

struct stl_flat_table stl_flat_root(struct stl_flatbuffer *buffer);

/* An integer field of `bytes` bytes, as an unsigned number. One that is absent is 0. */
uint64_t stl_flat_number(struct stl_flat_table table, unsigned field, size_t bytes);
struct stl_flat_table stl_flat_child(struct stl_flat_table table, unsigned field);
struct stl_flat_vector stl_flat_structs(struct stl_flat_table table, unsigned field,
                                        uint64_t item_bytes);

static inline struct stl_flat_vector stl_flat_tables(struct stl_flat_table table, unsigned field)
{
    return stl_flat_structs(table, field, 4);
}

static inline struct stl_flat_vector stl_flat_string(struct stl_flat_table table, unsigned field)
{
    return stl_flat_structs(table, field, 1);
}

/* A string's characters, which need not end in NUL. */
static inline const char *stl_flat_text(struct stl_flat_vector string)
{
    return (const char *)string.buffer->data + string.at;
}

struct stl_flat_table stl_flat_table_at(struct stl_flat_vector tables, uint64_t index);

/* The 64-bit number that lies `offset` bytes into one struct of a vector. */
uint64_t stl_flat_member(struct stl_flat_vector structs, uint64_t index, uint64_t offset);

#endif
