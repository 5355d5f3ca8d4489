#include "format/arrow_schema.h"

#include <jansson.h>

#include "base/error.h"
#include "format/bounds.h"

/* The fields of the tables in Arrow's Schema.fbs. */
enum { SCHEMA_ENDIANNESS, SCHEMA_FIELDS };
enum {
    FIELD_NAME,
    FIELD_TYPE_CODE = 2,
    FIELD_TYPE,
    FIELD_DICTIONARY,
    FIELD_CHILDREN,
    FIELD_CUSTOM
};
enum { DICTIONARY_ID, DICTIONARY_INDEX_TYPE };
enum { INT_BITS, INT_IS_SIGNED };
enum { TYPE_PARAMETER }; /* a float's precision, a union's mode, or a fixed size */

enum {
    TYPE_INT = 2,
    TYPE_FLOAT = 3,
    TYPE_BINARY = 4,
    TYPE_TEXT = 5,
    TYPE_BOOL = 6,
    TYPE_LIST = 12,
    TYPE_STRUCT = 13,
    TYPE_UNION = 14,
    TYPE_FIXED_BINARY = 15,
    TYPE_FIXED_LIST = 16,
    TYPE_MAP = 17,
    TYPE_LARGE_BINARY = 19,
    TYPE_LARGE_TEXT = 20,
    TYPE_LARGE_LIST = 21,
    TYPE_BINARY_VIEW = 23,
    TYPE_TEXT_VIEW = 24
};

/* Every type must be known, because a column's buffers come after those of all earlier ones. */
static const struct arrow_type {
    uint32_t buffers;
    const char *unloadable;
} types[] = {
    [1] = {0, "only nulls"},
    [TYPE_INT] = {2, NULL},
    [TYPE_FLOAT] = {2, NULL},
    [TYPE_BINARY] = {3, NULL},
    [TYPE_TEXT] = {3, NULL},
    [TYPE_BOOL] = {2, NULL},
    [7] = {2, "decimals"},
    [8] = {2, "dates"},
    [9] = {2, "times"},
    [10] = {2, "timestamps"},
    [11] = {2, "intervals"},
    [TYPE_LIST] = {2, NULL},
    [TYPE_STRUCT] = {1, NULL},
    [TYPE_UNION] = {1, "a union"},
    [TYPE_FIXED_BINARY] = {2, NULL},
    [TYPE_FIXED_LIST] = {1, NULL},
    [TYPE_MAP] = {2, NULL},
    [18] = {2, "durations"},
    [TYPE_LARGE_BINARY] = {3, NULL},
    [TYPE_LARGE_TEXT] = {3, NULL},
    [TYPE_LARGE_LIST] = {2, NULL},
    [22] = {0, "run-end encoded values"},
    [TYPE_BINARY_VIEW] = {2, NULL},
    [TYPE_TEXT_VIEW] = {2, NULL},
    [25] = {3, "list views"},
    [26] = {3, "list views"},
};

#define LONGEST_EXTENSION 1024

/* How many nodes, buffers and view fields of a batch come before the next field. */
struct counts {
    uint32_t nodes;
    uint32_t buffers;
    uint32_t views;
};

/* The way from a field of the schema to the present one. Each child extends a copy of it. */
struct path {
    struct stl_arrow_column column;
    uint32_t depth;
    bool is_silent; /* its fields are only counted */
    size_t key_bytes;
    /* The sizes of the coming lists, from an extension type. */
    uint32_t size_count;
    uint64_t sizes[STL_ARROW_MAX_LEVELS];
};

struct listing {
    struct stl_arrow_file *file;
    uint64_t fields;
    char key[STL_MAX_ARROW_KEY + 1];
    json_t *ranks;                  /* for each key: its column's rank, as note_key describes */
    stl_arrow_column_visitor visit; /* NULL in the first pass, which only fills in `ranks` */
    void *context;
    stl_error *err;
};

static int fail_limit(const struct listing *listing, const char *what, int limit)
{
    return stl_fail_value(listing->err, "the Arrow schema of %s has more than %d %s, the limit",
                          listing->file->input->label, limit, what);
}

/* Several columns may have one key: a column named "a.b", and the member b of a struct a. The one
 * that is nested least gets the key. Its rank is twice its depth, and one less if it has a twin. */
static int note_key(struct listing *listing, json_int_t rank)
{
    const json_t *known = json_object_get(listing->ranks, listing->key);
    if (known && json_integer_value(known) < rank)
        return 0;
    rank -= known && json_integer_value(known) == rank;
    return json_object_set_new_nocheck(listing->ranks, listing->key, json_integer(rank)) == 0
               ? 0
               : stl_fail_memory(listing->err);
}

static int emit_column(struct listing *listing, struct path *path)
{
    const json_int_t rank = 2 * (json_int_t)path->depth;
    listing->key[path->key_bytes] = '\0';
    if (path->is_silent)
        return 0;
    if (!listing->visit)
        return note_key(listing, rank);
    const json_t *best = json_object_get(listing->ranks, listing->key);
    if (!best || json_integer_value(best) < rank - 1)
        return 0;
    if (json_integer_value(best) < rank)
        path->column.unloadable = "two columns of that name";
    json_object_del(listing->ranks, listing->key);
    return listing->visit(listing->context, listing->key, &path->column, listing->err);
}

/* Appends a level. A list that is the column's first axis makes it ragged, unless it has a size. */
static void add_level(struct path *path, struct stl_arrow_level level)
{
    struct stl_arrow_column *column = &path->column;
    bool has_axis = false;
    for (uint32_t i = 0; i < column->level_count; i++)
        has_axis = has_axis || stl_arrow_level_is_axis(&column->levels[i]);
    if (level.kind == STL_LEVEL_LIST || level.kind == STL_LEVEL_VIEWS) {
        level.size = path->size_count ? path->sizes[--path->size_count] : STL_ARROW_NOT_KNOWN;
        if (level.size == STL_ARROW_NOT_KNOWN && !has_axis) {
            level.size = STL_ARROW_RAGGED;
            column->is_ragged = true;
        }
    }
    if (level.kind == STL_LEVEL_FIXED && !level.size)
        column->unloadable = "lists of the fixed size 0";
    if (column->level_count == STL_ARROW_MAX_LEVELS)
        column->unloadable = "types that are nested too deep";
    else
        column->levels[column->level_count++] = level;
}

static stl_dtype integer_dtype(struct stl_flat_table type)
{
    const bool is_signed = stl_flat_number(type, INT_IS_SIGNED, 1);
    switch (stl_flat_number(type, INT_BITS, 4)) {
    case 8:
        return is_signed ? STL_INT8 : STL_UINT8;
    case 16:
        return is_signed ? STL_INT16 : STL_UINT16;
    case 32:
        return is_signed ? STL_INT32 : STL_UINT32;
    case 64:
        return is_signed ? STL_INT64 : STL_UINT64;
    default:
        type.buffer->damaged = true;
        return STL_UINT8;
    }
}

static stl_dtype float_dtype(struct stl_flat_table type)
{
    const uint64_t precision = stl_flat_number(type, TYPE_PARAMETER, 2);
    type.buffer->damaged = type.buffer->damaged || precision > 2;
    return precision == 0 ? STL_FLOAT16 : precision == 1 ? STL_FLOAT32 : STL_FLOAT64;
}

/* Takes the field's node and buffers from `counts`, and returns a level that refers to them. */
static struct stl_arrow_level take_level(struct counts *counts, uint32_t buffers)
{
    const struct stl_arrow_level level = {.has_node = true,
                                          .node = counts->nodes++,
                                          .buffer = counts->buffers,
                                          .views_before = counts->views};
    counts->buffers += buffers;
    return level;
}

static void add_dictionary(struct path *path, struct stl_flat_table encoding, struct counts *counts)
{
    const struct stl_flat_table type = stl_flat_child(encoding, DICTIONARY_INDEX_TYPE);
    struct stl_arrow_level level = take_level(counts, 2);
    level.kind = STL_LEVEL_DICTIONARY;
    level.slot_bytes = type.at ? (uint32_t)stl_dtype_bytes(integer_dtype(type)) : 4;
    level.is_signed = !type.at || stl_flat_number(type, INT_IS_SIGNED, 1);
    add_level(path, level);
    path->column.has_dictionary = true;
    path->column.dictionary_id = stl_flat_number(encoding, DICTIONARY_ID, 8);
}

static bool contains(struct stl_flat_vector string, const char *text)
{
    return memmem(stl_flat_text(string), string.count, text, strlen(text));
}

/* Two extension types state a shape. Hugging Face's Array2D to Array5D are nested lists, with
 * metadata such as [[null, 3], "int64"]. Arrow's fixed_shape_tensor is one fixed-size list, with
 * {"shape": [2, 3]}. This puts the shape in path->sizes, last axis first. */
static void read_extension_shape(struct path *path, struct stl_flat_table field)
{
    const struct stl_flat_vector custom = stl_flat_tables(field, FIELD_CUSTOM);
    const struct stl_flat_vector name = stl_arrow_custom_value(custom, "ARROW:extension:name");
    const struct stl_flat_vector text = stl_arrow_custom_value(custom, "ARROW:extension:metadata");
    if (name.count > LONGEST_EXTENSION || !(contains(name, "arrow.fixed_shape_tensor") ||
                                            contains(name, "datasets.features.features.Array")))
        return;
    json_t *json = json_loadb(stl_flat_text(text), stl_min(text.count, LONGEST_EXTENSION), 0, NULL);
    const json_t *shape =
        json_is_array(json) ? json_array_get(json, 0) : json_object_get(json, "shape");
    const json_t *permutation = json_object_get(json, "permutation");
    if (!json_is_array(shape) || json_array_size(shape) > STL_ARROW_MAX_LEVELS)
        path->column.unloadable = "tensors whose shape cannot be read";
    path->size_count = 0;
    for (size_t axis = stl_min(json_array_size(shape), STL_ARROW_MAX_LEVELS); axis--;) {
        const json_t *size = json_array_get(shape, axis),
                     *place = json_array_get(permutation, axis);
        const bool is_stated = json_is_integer(size) && json_integer_value(size) >= 0;
        path->sizes[path->size_count++] =
            is_stated ? (uint64_t)json_integer_value(size) : STL_ARROW_NOT_KNOWN;
        if (place && json_integer_value(place) != (json_int_t)axis)
            path->column.unloadable = "tensors with permuted axes";
    }
    json_decref(json);
}

/* Adds a fixed-size list, as several axes if an extension type has given it a shape. */
static void add_fixed_list(struct path *path, struct stl_arrow_level level, uint64_t size)
{
    level.kind = STL_LEVEL_FIXED;
    uint64_t product = 1;
    do {
        level.size = path->size_count ? path->sizes[--path->size_count] : size;
        product = stl_mul_capped(product, level.size);
        add_level(path, level);
        level.has_node = false;
    } while (path->size_count);
    if (product != size)
        path->column.unloadable = "tensors whose shape does not fit their size";
}

/* Ends a path with a level of elements. */
static void add_elements(struct path *path, struct stl_arrow_level level,
                         enum stl_arrow_level_kind kind, stl_dtype dtype)
{
    const size_t bytes = stl_dtype_bytes(dtype);
    level.kind = kind;
    level.slot_bytes = kind == STL_LEVEL_VIEWS ? 16 : (uint32_t)bytes;
    add_level(path, level);
    path->column.type = (struct stl_type){
        .dtype = dtype, .bytes = bytes, .swapped = path->column.big_endian && bytes > 1};
}

/* Adds the levels of a type. If they do not end the path, the column still has no dtype. */
static void add_type(struct path *path, uint64_t code, struct stl_flat_table type,
                     struct stl_arrow_level level)
{
    const bool is_binary = types[code].buffers == 3;
    switch (code) {
    case TYPE_INT:
    case TYPE_FLOAT:
        add_elements(path, level, STL_LEVEL_NUMBERS,
                     code == TYPE_INT ? integer_dtype(type) : float_dtype(type));
        return;
    case TYPE_BOOL:
        add_elements(path, level, STL_LEVEL_BITS, STL_BOOL);
        return;
    case TYPE_BINARY_VIEW:
    case TYPE_TEXT_VIEW:
        add_elements(path, level, STL_LEVEL_VIEWS, STL_UINT8);
        return;
    case TYPE_STRUCT:
        level.kind = STL_LEVEL_STRUCT;
        add_level(path, level);
        return;
    case TYPE_FIXED_LIST:
    case TYPE_FIXED_BINARY:
        add_fixed_list(path, level, stl_flat_number(type, TYPE_PARAMETER, 4));
        break;
    default:
        level.kind = STL_LEVEL_LIST;
        level.slot_bytes = code >= TYPE_LARGE_BINARY ? 8 : 4;
        add_level(path, level);
    }
    level.has_node = false;
    level.buffer += is_binary;
    if (is_binary || code == TYPE_FIXED_BINARY)
        add_elements(path, level, STL_LEVEL_NUMBERS, STL_UINT8);
}

static int append_name(struct listing *listing, struct path *path, struct stl_flat_vector name)
{
    const size_t dot = path->depth > 1;
    if (path->key_bytes + dot + name.count > STL_MAX_ARROW_KEY)
        return fail_limit(listing, "bytes in one key", STL_MAX_ARROW_KEY);
    listing->key[path->key_bytes] = '.';
    memcpy(listing->key + path->key_bytes + dot, stl_flat_text(name), name.count);
    path->key_bytes += dot + name.count;
    return 0;
}

static int check_field(struct listing *listing, const struct path *path, uint64_t code)
{
    const struct stl_arrow_file *file = listing->file;
    if (file->first.metadata.damaged || !code)
        return stl_arrow_fail_damaged(file->input, file->first.offset, listing->err);
    if (code >= STL_COUNT_OF(types))
        return stl_fail_value(listing->err,
                              "%s has a column of the Arrow type %" PRIu64 ", which is not known: "
                              "write the file again without it",
                              file->input->label, code);
    if (++listing->fields > STL_MAX_ARROW_FIELDS)
        return fail_limit(listing, "fields", STL_MAX_ARROW_FIELDS);
    return path->depth > STL_MAX_NESTING ? fail_limit(listing, "nested types", STL_MAX_NESTING) : 0;
}

/* Lists the columns at and below a field. The name of a list's child is no part of a key. */
static int list_field(struct listing *listing, struct stl_flat_table field, struct path path,
                      bool has_name, struct counts *counts)
{
    const uint64_t code = stl_flat_number(field, FIELD_TYPE_CODE, 1);
    const struct stl_flat_table type = stl_flat_child(field, FIELD_TYPE);
    const struct stl_flat_table encoding = stl_flat_child(field, FIELD_DICTIONARY);
    const struct stl_flat_vector children = stl_flat_tables(field, FIELD_CHILDREN);
    path.depth++;
    int rc = check_field(listing, &path, code);
    if (rc == 0 && has_name)
        rc = append_name(listing, &path, stl_flat_string(field, FIELD_NAME));
    if (rc < 0)
        return rc;

    struct counts in_dictionary = {0};
    if (encoding.at) {
        add_dictionary(&path, encoding, counts);
        counts = &in_dictionary;
        if (children.count)
            path.column.unloadable = "a dictionary of lists or structs";
    }
    uint32_t buffers = types[code].buffers;
    if (code == TYPE_UNION) /* a dense one also has offsets */
        buffers += (uint32_t)listing->file->unions_have_validity +
                   !!stl_flat_number(type, TYPE_PARAMETER, 2);
    const struct stl_arrow_level level = take_level(counts, buffers);
    counts->views += code == TYPE_BINARY_VIEW || code == TYPE_TEXT_VIEW;
    read_extension_shape(&path, field);
    if (types[code].unloadable)
        path.column.unloadable = types[code].unloadable;
    else
        add_type(&path, code, type, level);

    if (types[code].unloadable || path.column.type.dtype) {
        rc = emit_column(listing, &path);
        path.is_silent = true;
    }
    for (uint64_t i = 0; rc == 0 && i < children.count; i++)
        rc = list_field(listing, stl_flat_table_at(children, i), path, code == TYPE_STRUCT, counts);
    return rc;
}

static int list_schema(struct listing *listing)
{
    const struct stl_arrow_file *file = listing->file;
    const struct stl_flat_vector fields = stl_flat_tables(file->schema, SCHEMA_FIELDS);
    const struct path path = {.column.big_endian =
                                  stl_flat_number(file->schema, SCHEMA_ENDIANNESS, 2)};
    struct counts counts = {0};
    int rc = 0;
    listing->fields = 0;
    for (uint64_t i = 0; rc == 0 && i < fields.count; i++)
        rc = list_field(listing, stl_flat_table_at(fields, i), path, true, &counts);
    if (rc == 0 && file->first.metadata.damaged)
        return stl_arrow_fail_damaged(file->input, file->first.offset, listing->err);
    return rc;
}

int stl_arrow_list_columns(struct stl_arrow_file *file, stl_arrow_column_visitor visit,
                           void *context, stl_error *err)
{
    struct listing listing = {.file = file, .ranks = json_object(), .context = context, .err = err};
    int rc = listing.ranks ? list_schema(&listing) : stl_fail_memory(err);
    listing.visit = visit;
    if (rc == 0)
        rc = list_schema(&listing);
    json_decref(listing.ranks);
    return rc;
}
