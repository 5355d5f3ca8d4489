/* NumPy's .npy: a magic, a version, the header's length, a Python dict, and then the elements. */
#include <stdio.h>
#include <stdlib.h>

#include "format/bounds.h"
#include "format/descr.h"
#include "format/format.h"

#define MAGIC "\x93NUMPY"
#define MAGIC_BYTES (sizeof MAGIC - 1)
#define LENGTH_AT (MAGIC_BYTES + 2)

enum { HAS_DESCR = 1, HAS_ORDER = 2, HAS_SHAPE = 4, HAS_ALL = 7 };

struct header {
    struct stl_tensor *tensor;
    unsigned keys;          /* the HAS_ flags of the entries seen so far */
    const char *unloadable; /* why the dtype cannot be loaded, or NULL */
};

/* Parses one `key: value` of the header's dict. */
static int parse_entry(struct stl_literal *text, struct header *header)
{
    struct stl_tensor_layout *layout = &header->tensor->layout;
    char *name = NULL;
    int rc = stl_literal_string(text, &name);
    if (rc != 0)
        return rc;
    unsigned key = !strcmp(name, "descr")           ? HAS_DESCR
                   : !strcmp(name, "fortran_order") ? HAS_ORDER
                   : !strcmp(name, "shape")         ? HAS_SHAPE
                                                    : 0;
    free(name);
    if (!key || header->keys & key)
        return stl_literal_fail(text, "each of 'descr', 'fortran_order' and 'shape' once");
    header->keys |= key;
    rc = stl_literal_expect(text, ":");
    if (rc < 0)
        return rc;
    if (key == HAS_DESCR)
        return stl_descr_parse(text, &header->tensor->type, &header->unloadable);
    if (key == HAS_SHAPE)
        return stl_literal_shape(text, layout->shape, &layout->rank);
    layout->column_major = stl_literal_accept(text, "True");
    if (!layout->column_major && !stl_literal_accept(text, "False"))
        return stl_literal_fail(text, "True or False");
    return 0;
}

static int parse_dict(struct stl_literal *text, struct header *header)
{
    int rc = stl_literal_expect(text, "{");
    for (size_t i = 0; rc == 0 && (rc = stl_literal_next_entry(text, i, "}")) > 0; i++)
        rc = parse_entry(text, header);
    if (rc == 0 && header->keys != HAS_ALL)
        return stl_literal_fail(text, "all of 'descr', 'fortran_order' and 'shape'");
    if (rc == 0 && stl_literal_peek(text) >= 0)
        return stl_literal_fail(text, "only padding after the dict");
    return rc;
}

/* Checks the magic, and reads the version and the place and length of the dict. */
static int read_preamble(struct stl_input *input, uint8_t *version, uint64_t *start,
                         uint64_t *length, stl_error *err)
{
    uint8_t preamble[LENGTH_AT + 4] = {0};
    int64_t got = stl_input_read_some(input, 0, preamble, sizeof preamble, err);
    if (got < 0)
        return (int)got;
    if (memcmp(preamble, MAGIC, stl_min((uint64_t)got, MAGIC_BYTES)) != 0)
        return stl_fail_not_format(input->label, "a .npy file", err);
    *version = preamble[MAGIC_BYTES];
    if ((uint64_t)got >= LENGTH_AT && (*version < 1 || *version > 3 || preamble[MAGIC_BYTES + 1]))
        return stl_fail_value(err, "%s is a .npy file of version %u.%u; 1.0, 2.0 and 3.0 are read",
                              input->label, *version, preamble[MAGIC_BYTES + 1]);
    size_t length_bytes = *version > 1 ? 4 : 2;
    *start = LENGTH_AT + length_bytes;
    *length = stl_little_endian(preamble + LENGTH_AT, length_bytes);
    if (*length > STL_MAX_NPY_HEADER)
        return stl_fail_value(err, "%s claims a header of %" PRIu64 " bytes; the limit is %s",
                              input->label, *length, BYTES(STL_MAX_NPY_HEADER));
    return stl_input_require(input, *start + *length, err);
}

int stl_npy_describe(struct stl_input *input, struct stl_tensor *tensor, stl_error *err)
{
    uint8_t version = 0;
    uint64_t start = 0, length = 0;
    int rc = read_preamble(input, &version, &start, &length, err);
    if (rc < 0)
        return rc;
    char *dict = malloc(length + 1);
    if (!dict)
        return stl_fail_memory(err);
    char label[sizeof(struct stl_label) + 32];
    snprintf(label, sizeof label, "the .npy header of %s", input->label);
    struct stl_literal text = {.start = dict,
                               .at = dict,
                               .end = dict + length,
                               .latin1 = version < 3,
                               .label = label,
                               .err = err};
    struct header header = {.tensor = tensor};
    rc = stl_input_read(input, start, dict, length, err);
    if (rc == 0)
        rc = parse_dict(&text, &header);
    free(dict);

    tensor->layout.offset = start + length;
    if (rc < 0)
        stl_type_clear(&tensor->type);
    else if (header.unloadable)
        stl_error_set(&tensor->refusal, STL_ERROR_VALUE, EINVAL, "%s holds %s", input->label,
                      header.unloadable);
    return rc;
}

static enum stl_match match_npy(struct stl_scan *scan)
{
    return STL_BEGINS_WITH(scan, MAGIC) ? STL_MATCH_STRONG : STL_MATCH_NONE;
}

static int describe_npy(struct stl_scan *scan, stl_error *err)
{
    struct stl_tensor tensor = {0};
    int rc = stl_npy_describe(&scan->input, &tensor, err);
    return rc < 0 ? rc : stl_scan_emit(scan, &scan->input, &tensor, err);
}

const struct stl_format stl_format_npy = {
    .name = "npy", .extension = ".npy", .match = match_npy, .describe = describe_npy};
