/* safetensors: the header's length as a uint64, a JSON object, and then the tensors. */
#include <stdlib.h>

#include "base/math.h"
#include "format/format.h"
#include "format/json.h"

#define LENGTH_BYTES 8
#define METADATA "__metadata__"

static const struct {
    const char *name;
    stl_dtype dtype;
} dtypes[] = {
    {"BOOL", STL_BOOL},           {"U8", STL_UINT8},      {"I8", STL_INT8},
    {"U16", STL_UINT16},          {"I16", STL_INT16},     {"U32", STL_UINT32},
    {"I32", STL_INT32},           {"U64", STL_UINT64},    {"I64", STL_INT64},
    {"F16", STL_FLOAT16},         {"BF16", STL_BFLOAT16}, {"F32", STL_FLOAT32},
    {"F64", STL_FLOAT64},         {"C64", STL_COMPLEX64}, {"F8_E4M3", STL_FLOAT8_E4M3FN},
    {"F8_E5M2", STL_FLOAT8_E5M2},
};

/* One tensor's entry in the header. Its pointers lead into the parsed JSON. */
struct entry {
    const char *key;
    const char *dtype;
    const json_t *shape;
    uint64_t begin;
    uint64_t end;
};

/* The format has no magic, so this looks for a plausible length and then a JSON object. The match
 * is strong if the JSON has one of the format's own keys. */
static enum stl_match match_safetensors(struct stl_scan *scan)
{
    static const char *const words[] = {"\"dtype\"", "\"data_offsets\"", "\"" METADATA "\""};
    const uint8_t *text = scan->head + LENGTH_BYTES;
    uint64_t length = stl_little_endian(scan->head, LENGTH_BYTES);
    size_t seen = stl_min(length, stl_sub_capped(scan->head_bytes, LENGTH_BYTES));
    if (seen < 2 || length >> 40 || stl_first_json_character(text, seen) != '{')
        return STL_MATCH_NONE;
    for (size_t i = 0; i < seen; i++)
        if (text[i] < ' ' && text[i] != '\t' && text[i] != '\n' && text[i] != '\r')
            return STL_MATCH_NONE;
    for (size_t i = 0; i < STL_COUNT_OF(words); i++)
        if (memmem(text, seen, words[i], strlen(words[i])))
            return STL_MATCH_STRONG;
    return STL_MATCH_WEAK;
}

static bool is_list_of_counts(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *number = json_array_get(list, i);
        if (!json_is_integer(number) || json_integer_value(number) < 0)
            return false;
    }
    return json_is_array(list);
}

static uint64_t count_at(const json_t *list, size_t index)
{
    return (uint64_t)json_integer_value(json_array_get(list, index));
}

static int read_entry(const char *name, const char *key, const json_t *object, struct entry *entry,
                      stl_error *err)
{
    const json_t *offsets = json_object_get(object, "data_offsets");
    *entry = (struct entry){
        .key = key,
        .dtype = json_string_value(json_object_get(object, "dtype")),
        .shape = json_object_get(object, "shape"),
        .begin = count_at(offsets, 0),
        .end = count_at(offsets, 1),
    };
    const char *lacking = NULL;
    if (!entry->dtype)
        lacking = "dtype";
    else if (!is_list_of_counts(entry->shape))
        lacking = "shape";
    else if (!is_list_of_counts(offsets) || json_array_size(offsets) != 2 ||
             entry->begin > entry->end)
        lacking = "data_offsets";
    if (lacking)
        return stl_fail_value(err, "%s is malformed: it has no valid \"%s\"",
                              stl_label_tensor(name, key).text, lacking);
    return 0;
}

static int compare_entries(const void *first, const void *second)
{
    const struct entry *a = first, *b = second;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return strcmp(a->key, b->key);
}

/* Lists the tensors in the order of their data, and fails if two overlap. */
static int read_entries(const struct stl_scan *scan, json_t *header, struct entry *entries,
                        size_t *count, stl_error *err)
{
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const char *key = json_object_iter_key(at);
        if (!strcmp(key, METADATA))
            continue;
        int rc = read_entry(scan->input.file->name, key, json_object_iter_value(at),
                            &entries[(*count)++], err);
        if (rc < 0)
            return rc;
    }
    qsort(entries, *count, sizeof *entries, compare_entries);
    for (size_t i = 1; i < *count; i++)
        if (entries[i].begin < entries[i - 1].end)
            return stl_fail_value(err, "%s is malformed: its tensors %s and %s overlap",
                                  scan->label.text, QUOTED(entries[i - 1].key),
                                  QUOTED(entries[i].key));
    return 0;
}

static struct stl_type type_from_name(const char *name)
{
    for (size_t i = 0; i < STL_COUNT_OF(dtypes); i++)
        if (!strcmp(name, dtypes[i].name))
            return stl_type_of(dtypes[i].dtype);
    /* Other 8-bit floats open as void, so that a view can still load their bytes. */
    bool one_byte = !strncmp(name, "F8_", 3);
    return (struct stl_type){.dtype = one_byte ? STL_VOID : STL_DTYPE_NONE, .bytes = one_byte};
}

/* Fills in a tensor's type and shape, and checks them against the bytes that its entry spans. */
static int describe_tensor(const struct entry *entry, const char *label, struct stl_tensor *tensor,
                           stl_error *err)
{
    struct stl_tensor_layout *layout = &tensor->layout;
    tensor->type = type_from_name(entry->dtype);
    if (json_array_size(entry->shape) > STL_MAX_RANK)
        return stl_fail_too_many_axes(label, err);
    for (; layout->rank < json_array_size(entry->shape); layout->rank++)
        layout->shape[layout->rank] = count_at(entry->shape, layout->rank);
    if (!tensor->type.dtype)
        return stl_fail_value(err, "%s has the dtype %s, which stloader lacks: save it as another",
                              label, QUOTED(entry->dtype));
    uint64_t elements;
    stl_product(layout->shape, layout->rank, &elements);
    uint64_t bytes = stl_mul_capped(elements, tensor->type.bytes);
    if (bytes != entry->end - entry->begin)
        return stl_fail_value(err,
                              "%s is malformed: the shape %s of %s needs %" PRIu64
                              " bytes, but its data_offsets span %" PRIu64,
                              label, SHAPE(layout->shape, layout->rank),
                              stl_dtype_name(tensor->type.dtype), bytes, entry->end - entry->begin);
    return 0;
}

static int emit_entry(struct stl_scan *scan, const struct entry *entry, uint64_t data_start,
                      stl_error *err)
{
    const struct stl_label label = stl_label_tensor(scan->input.file->name, entry->key);
    struct stl_tensor tensor = {.key = entry->key, .layout.offset = data_start + entry->begin};
    describe_tensor(entry, label.text, &tensor, &tensor.refusal);
    scan->input.label = label.text;
    int rc = stl_scan_emit(scan, &scan->input, &tensor, err);
    scan->input.label = scan->label.text;
    return rc;
}

static int describe_safetensors(struct stl_scan *scan, stl_error *err)
{
    const size_t seen = stl_sub_capped(scan->head_bytes, LENGTH_BYTES);
    const char first = stl_first_json_character(scan->head + LENGTH_BYTES, seen);
    if (seen && first != '{' && (first || !scan->head[LENGTH_BYTES]))
        return stl_fail_not_format(scan->label.text, "a safetensors file", err);
    const uint64_t length = stl_little_endian(scan->head, LENGTH_BYTES);
    json_t *header = NULL;
    struct entry *entries = NULL;
    size_t count = 0;
    int rc = stl_read_json_object(&scan->input, LENGTH_BYTES, length, "safetensors header", &header,
                                  err);
    if (rc == 0) {
        entries = calloc(json_object_size(header) + 1, sizeof *entries);
        rc = entries ? read_entries(scan, header, entries, &count, err) : stl_fail_memory(err);
    }
    /* Check the size against the last tensor, to report a cut download whichever one is wanted.
     * With `rows`, the caller may be opening such a file on purpose. */
    const uint64_t data_start = LENGTH_BYTES + length;
    if (rc == 0 && count && !scan->request->has_rows)
        rc = stl_scan_expect_end(scan, data_start + entries[count - 1].end, err);
    for (size_t i = 0; rc == 0 && i < count; i++)
        if (stl_scan_wants_key(scan, entries[i].key))
            rc = emit_entry(scan, &entries[i], data_start, err);
    free(entries);
    json_decref(header);
    return rc;
}

const struct stl_format stl_format_safetensors = {.name = "safetensors",
                                                  .extension = ".safetensors",
                                                  .match = match_safetensors,
                                                  .describe = describe_safetensors,
                                                  .has_keys = true};
