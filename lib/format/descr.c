#include "format/descr.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "format/bounds.h"

/* Types that cannot be loaded. Each text follows "FILE holds" in a message. */
static const char objects[] = "Python objects, which NumPy stores as a pickle: nothing is ever "
                              "unpickled, so save a numeric array of one shape";
static const char strings[] = "strings, which a batch cannot hold: save token or label ids, or "
                              "the bytes with .view('uint8')";
static const char times[] = "datetime or timedelta values: save them with .view('int64')";
static const char long_doubles[] = "long double values, whose layout depends on the machine: save "
                                   "them as float64 or complex128";
static const char nothing[] = "elements of 0 bytes, so there is nothing to load";

static const struct {
    const char *sized; /* a letter for the kind, and the size in bytes */
    const char *code;  /* the C type's letter, which some writers use */
    stl_dtype dtype;
} numbers[] = {
    {"b1", "?", STL_BOOL},      {"u1", "B", STL_UINT8},       {"i1", "b", STL_INT8},
    {"u2", "H", STL_UINT16},    {"i2", "h", STL_INT16},       {"u4", "I", STL_UINT32},
    {"i4", "i", STL_INT32},     {"u8", "Q", STL_UINT64},      {"i8", "q", STL_INT64},
    {"f2", "e", STL_FLOAT16},   {"f4", "f", STL_FLOAT32},     {"f8", "d", STL_FLOAT64},
    {"c8", "F", STL_COMPLEX64}, {"c16", "D", STL_COMPLEX128},
};

struct parser {
    struct stl_literal *text;
    const char *unloadable; /* why the latest type string cannot be loaded, or NULL */
    bool has_objects;
};

/* The type of a record's member, with its shape if the member is an array. */
struct field {
    struct stl_type type;
    uint32_t rank;
    uint64_t shape[STL_MAX_RANK];
};

static stl_dtype numeric_dtype_from_code(const char *code)
{
    for (size_t i = 0; i < STL_COUNT_OF(numbers); i++)
        if (!strcmp(code, numbers[i].sized) || !strcmp(code, numbers[i].code))
            return numbers[i].dtype;
    /* ml_dtypes saves float8_e5m2 as "f1", and its other types as V1 and V2. */
    return !strcmp(code, "f1") ? STL_FLOAT8_E5M2 : stl_dtype_from_name(code);
}

/* Parses a type such as "U3", "V2" or "M8[ns]", and returns whether it is well-formed. Most of
 * these cannot be loaded, but their size is needed to place the record members that follow. */
static bool parse_non_numeric_code(struct parser *parser, const char *code, struct stl_type *type)
{
    if (!*code)
        return false;
    const char *rest = code + 1;
    for (; *rest >= '0' && *rest <= '9'; rest++)
        type->bytes = stl_add_capped(stl_mul_capped(type->bytes, 10), (uint64_t)(*rest - '0'));
    bool is_time = *code == 'M' || *code == 'm';
    if (*rest && !(is_time && *rest == '['))
        return false;
    if (*code == 'U')
        type->bytes = stl_mul_capped(type->bytes, 4);

    if (*code == 'V')
        type->dtype = STL_VOID;
    else if (*code == 'O')
        parser->has_objects = true;
    else if (strchr("SaU", *code))
        parser->unloadable = strings;
    else if (is_time && type->bytes == 8)
        parser->unloadable = times;
    else if ((*code == 'f' && type->bytes > 8) || (*code == 'c' && type->bytes > 16))
        parser->unloadable = long_doubles;
    else
        return false;
    return type->bytes <= INT64_MAX;
}

/* Parses a type string such as "<f4": an optional byte order, and then a code. */
static int type_from_string(struct parser *parser, const char *string, struct stl_type *type)
{
    const char *code = string + (*string && strchr("<>|=", *string));
    type->dtype = numeric_dtype_from_code(code);
    type->bytes = stl_dtype_bytes(type->dtype);
    type->swapped = *string == '>' && type->bytes > 1;
    if (type->dtype || parse_non_numeric_code(parser, code, type))
        return 0;
    return stl_fail_value(parser->text->err, "%s has the unknown dtype %s", parser->text->label,
                          QUOTED(string));
}

/* Parses a quoted type string, or a record's list of members. */
static int parse_type(struct parser *parser, struct stl_type *type, int depth);

/* Reads the end of a tuple: an optional shape, and the closing bracket. The shape's axes go in
 * front of any that the field already has. */
static int parse_tuple_end(struct stl_literal *text, struct field *field)
{
    int rc = stl_literal_next_entry(text, 1, ")");
    if (rc <= 0)
        return rc;
    const struct field inner = *field;
    rc = stl_literal_shape(text, field->shape, &field->rank);
    if (rc < 0)
        return rc;
    uint32_t outer = field->rank - inner.rank;
    memmove(field->shape, field->shape + inner.rank, outer * sizeof *field->shape);
    memcpy(field->shape + outer, inner.shape, inner.rank * sizeof *field->shape);
    stl_literal_accept(text, ",");
    return stl_literal_expect(text, ")");
}

/* Parses a type, or the tuple (type, shape). */
static int parse_field(struct parser *parser, struct field *field, int depth)
{
    if (depth > STL_MAX_NESTING)
        return stl_fail_value(parser->text->err, "%s nests its dtype more than %d deep, the limit",
                              parser->text->label, STL_MAX_NESTING);
    if (!stl_literal_accept(parser->text, "("))
        return parse_type(parser, &field->type, depth);
    int rc = parse_field(parser, field, depth + 1);
    return rc < 0 ? rc : parse_tuple_end(parser->text, field);
}

/* Parses a member's name, or the tuple (title, name). */
static int parse_name(struct stl_literal *text, char **name)
{
    if (!stl_literal_accept(text, "("))
        return stl_literal_string(text, name);
    char *title = NULL;
    int rc = stl_literal_string(text, &title);
    free(title);
    if (rc == 0)
        rc = stl_literal_expect(text, ",");
    if (rc == 0)
        rc = stl_literal_string(text, name);
    return rc < 0 ? rc : stl_literal_expect(text, ")");
}

/* Appends a member at the record's current end. On success the record owns `*name` and the field's
 * type. */
static int add_member(struct stl_type *record, char **name, struct field *field, stl_error *err)
{
    size_t count = record->member_count;
    if ((count & (count - 1)) == 0) { /* the array doubles, so it is full at each power of two */
        void *grown = realloc(record->members, stl_max(2 * count, 1) * sizeof *record->members);
        if (!grown)
            return stl_fail_memory(err);
        record->members = grown;
    }
    uint64_t *shape = NULL;
    if (field->rank) {
        shape = malloc(field->rank * sizeof *shape);
        if (!shape)
            return stl_fail_memory(err);
        memcpy(shape, field->shape, field->rank * sizeof *shape);
    }
    record->members[record->member_count++] = (struct stl_member){.name = *name,
                                                                  .offset = record->bytes,
                                                                  .rank = field->rank,
                                                                  .shape = shape,
                                                                  .type = field->type};
    *name = NULL;
    memset(&field->type, 0, sizeof field->type);
    return 0;
}

/* Parses (name, type) or (name, type, shape), and adds it to the record. A void member with no name
 * is padding: it takes room but is not listed. */
static int parse_member(struct parser *parser, struct stl_type *record, int depth)
{
    struct stl_literal *text = parser->text;
    struct field field = {0};
    char *name = NULL;
    int rc = stl_literal_expect(text, "(");
    if (rc == 0)
        rc = parse_name(text, &name);
    if (rc == 0)
        rc = stl_literal_expect(text, ",");
    if (rc == 0)
        rc = parse_field(parser, &field, depth);
    if (rc == 0)
        rc = parse_tuple_end(text, &field);
    if (rc != 0)
        goto done;

    uint64_t elements;
    bool fits = stl_product(field.shape, field.rank, &elements);
    uint64_t end = stl_add_capped(record->bytes, stl_mul_capped(elements, field.type.bytes));
    bool is_padding = name && !*name && field.type.dtype == STL_VOID;
    if (!fits || end > INT64_MAX)
        rc = stl_fail_value(text->err, "%s has a member, %s, that is too large", text->label,
                            QUOTED(name));
    else if (!is_padding)
        rc = add_member(record, &name, &field, text->err);
    record->bytes = end;
done:
    free(name);
    stl_type_clear(&field.type);
    return rc;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int check_names_differ(const struct stl_literal *text, const struct stl_type *record)
{
    const char **names = calloc(record->member_count + 1, sizeof *names);
    if (!names)
        return stl_fail_memory(text->err);
    for (size_t i = 0; i < record->member_count; i++)
        names[i] = record->members[i].name;
    qsort(names, record->member_count, sizeof *names, compare_names);
    int rc = 0;
    for (size_t i = 1; i < record->member_count && rc == 0; i++)
        if (!compare_names(&names[i - 1], &names[i]))
            rc = stl_fail_value(text->err, "%s has two members named %s", text->label,
                                QUOTED(names[i]));
    free(names);
    return rc;
}

static int parse_type(struct parser *parser, struct stl_type *type, int depth)
{
    if (!stl_literal_accept(parser->text, "[")) {
        char *string = NULL;
        int rc = stl_literal_string(parser->text, &string);
        if (rc == 0)
            rc = type_from_string(parser, string, type);
        free(string);
        return rc;
    }
    type->dtype = STL_RECORD;
    for (size_t i = 0;; i++) {
        int rc = stl_literal_next_entry(parser->text, i, "]");
        if (rc == 0)
            return check_names_differ(parser->text, type);
        if (rc > 0)
            rc = parse_member(parser, type, depth + 1);
        if (rc < 0)
            return rc;
    }
}

/* Returns why a parsed type cannot be loaded, and then also clears its dtype. Returns NULL if it
 * can. */
static const char *why_unloadable(const struct parser *parser, struct stl_type *type)
{
    const char *why = parser->has_objects ? objects
                      : !type->dtype      ? parser->unloadable
                      : !type->bytes      ? nothing
                                          : NULL;
    if (why)
        type->dtype = STL_DTYPE_NONE;
    return why;
}

int stl_descr_parse(struct stl_literal *text, struct stl_type *type, const char **unloadable)
{
    struct parser parser = {.text = text};
    int rc = parse_type(&parser, type, 0);
    *unloadable = why_unloadable(&parser, type);
    return rc;
}

/* Parses the `descr` option, in which a type string needs no quotes. */
static int type_from_descr(struct stl_type *type, const char *descr, stl_error *err)
{
    struct stl_literal text = {.start = descr,
                               .at = descr,
                               .end = descr + strlen(descr),
                               .label = "the descr",
                               .err = err};
    struct parser parser = {.text = &text};
    int first = stl_literal_peek(&text);
    bool bare = first != '[' && first != '\'' && first != '"';
    int rc = bare ? type_from_string(&parser, descr, type) : parse_type(&parser, type, 0);
    if (rc == 0 && !bare && stl_literal_peek(&text) >= 0)
        rc = stl_literal_fail(&text, "the end");
    const char *unloadable = why_unloadable(&parser, type);
    if (rc == 0 && unloadable)
        rc = stl_fail_value(err, "the dtype %s means %s", QUOTED(descr), unloadable);
    if (rc < 0)
        stl_type_clear(type);
    return rc;
}

int stl_type_from_options(struct stl_type *type, uint32_t dtype, const char *descr, stl_error *err)
{
    memset(type, 0, sizeof *type);
    if (descr && dtype)
        return stl_fail_value(err, "give `dtype` or `descr`, not both");
    if (descr)
        return type_from_descr(type, descr, err);
    if (dtype && !stl_dtype_is_loadable((stl_dtype)dtype))
        return stl_fail_value(
            err, "the dtype %" PRIu32 " is not numeric or bool: describe others with `descr`",
            dtype);
    type->dtype = (stl_dtype)dtype;
    type->bytes = stl_dtype_bytes(type->dtype);
    return 0;
}
