/* Turns an Arrow schema into columns. A column is one path through the nested types, from a field
 * of the schema down to numbers or bytes. Each step of that path is a level. */
#ifndef STL_FORMAT_ARROW_SCHEMA_H
#define STL_FORMAT_ARROW_SCHEMA_H

#include "base/type.h"
#include "format/arrow_message.h"

#define STL_ARROW_MAX_LEVELS 16

/* Two values of a list's `size`. */
#define STL_ARROW_RAGGED STL_ANY_LENGTH          /* the lengths are those of the column's rows */
#define STL_ARROW_NOT_KNOWN (STL_ANY_LENGTH - 1) /* all lists must have the length of the first */

/* A level is an array of slots. Its kind says what a slot stands for. */
enum stl_arrow_level_kind {
    STL_LEVEL_STRUCT,     /* the same slot of the next level */
    STL_LEVEL_DICTIONARY, /* the slot of the next level whose index it holds */
    STL_LEVEL_FIXED,      /* `size` slots of the next level */
    STL_LEVEL_LIST,       /* the slots of the next level between two offsets */
    STL_LEVEL_NUMBERS,    /* this and the following kinds end a path */
    STL_LEVEL_BITS,
    STL_LEVEL_VIEWS /* a length, and the bytes or their place in a further buffer */
};

struct stl_arrow_level {
    enum stl_arrow_level_kind kind;
    /* A level with no node has no length of its own and no nulls, such as the bytes of text. */
    bool has_node;
    bool is_signed; /* of a dictionary's indices */
    /* Places in a batch's lists. `buffer` is the validity bitmap, and the slots' data follows it.
     * It leaves out the further buffers of the `views_before` earlier fields that are views. */
    uint32_t node;
    uint32_t buffer;
    uint32_t views_before;
    uint32_t slot_bytes; /* of an offset, an index, a number or a view */
    uint64_t size;       /* of the axis that a FIXED, LIST or VIEWS level makes */
};

struct stl_arrow_column {
    const char *unloadable; /* what the column holds, if that cannot be loaded; or NULL */
    struct stl_type type;
    bool big_endian;
    bool is_ragged;
    bool has_dictionary; /* the levels after the DICTIONARY level lie in the dictionary's batch */
    uint64_t dictionary_id;
    uint32_t level_count;
    struct stl_arrow_level levels[STL_ARROW_MAX_LEVELS];
};

static inline bool stl_arrow_level_is_axis(const struct stl_arrow_level *level)
{
    return level->kind == STL_LEVEL_FIXED || level->kind == STL_LEVEL_LIST ||
           level->kind == STL_LEVEL_VIEWS;
}

/* Receives a column. A result other than 0 ends the listing. */
typedef int (*stl_arrow_column_visitor)(void *context, const char *key,
                                        const struct stl_arrow_column *column, stl_error *err);

/* Calls `visit` once for each key, in the schema's order. */
int stl_arrow_list_columns(struct stl_arrow_file *file, stl_arrow_column_visitor visit,
                           void *context, stl_error *err);

#endif
