/* Some tokenizers write raw tokens, and record their dtype in a second file beside them: a sidecar.
 * Read with another dtype, the tokens would be garbage and nothing else would notice. */
#include "base/math.h"
#include "format/beside.h"
#include "format/format.h"

#define SIDECAR_BYTES 1024

/* datatrove's first line is the tokenizer's name, a bar, and the bytes of one token. */
static stl_dtype parse_datatrove_metadata(const uint8_t *start, size_t bytes)
{
    const uint8_t *newline = memchr(start, '\n', bytes);
    const size_t length = newline ? (size_t)(newline - start) : bytes;
    if (length < 2 || start[length - 2] != '|')
        return STL_DTYPE_NONE;
    return start[length - 1] == '2' ? STL_UINT16 : start[length - 1] == '4' ? STL_UINT32 : 0;
}

static const struct sidecar_kind {
    const char *data_extension;
    const char *extension; /* takes the place of `data_extension` */
    const char *writer;
    stl_dtype (*parse)(const uint8_t *start, size_t bytes);
} kinds[] = {
    {".bin", ".idx", "Megatron", stl_megatron_dtype},
    {".bin", ".bin.metadata", "datatrove", parse_datatrove_metadata},
    {".ds", ".ds.metadata", "datatrove", parse_datatrove_metadata},
};

/* Fills in `sidecar` if the file at `path` has one of this kind. */
static int read_sidecar(const struct sidecar_kind *kind, const char *path, stl_remote *remote,
                        struct stl_sidecar *sidecar, stl_error *err)
{
    struct stl_beside file;
    uint8_t start[SIDECAR_BYTES];
    int64_t got =
        stl_beside_open_if_there(&file, path, kind->data_extension, kind->extension, remote, err);
    if (got > 0)
        got = stl_input_read_some(&file.input, 0, start, sizeof start, err);
    if (got > 0)
        *sidecar = (struct stl_sidecar){kind->parse(start, (size_t)got), kind->writer, file.label};
    stl_beside_close(&file);
    return got < 0 ? (int)got : 0;
}

int stl_find_sidecar(const char *path, stl_remote *remote, struct stl_sidecar *sidecar,
                     stl_error *err)
{
    sidecar->dtype = STL_DTYPE_NONE;
    int rc = 0;
    for (size_t i = 0; rc == 0 && !sidecar->dtype && i < STL_COUNT_OF(kinds); i++)
        rc = read_sidecar(&kinds[i], path, remote, sidecar, err);
    return rc;
}

static bool is_integer(stl_dtype dtype)
{
    return dtype >= STL_UINT8 && dtype <= STL_INT64;
}

int stl_check_sidecar(struct stl_scan *scan, const struct stl_sidecar *sidecar, stl_error *err)
{
    const struct stl_type *given = &scan->request->type;
    if (!sidecar->dtype || !stl_dtype_is_loadable(given->dtype))
        return 0;
    const char *stated = stl_dtype_name(sidecar->dtype);
    if (!is_integer(given->dtype) || given->swapped ||
        given->bytes != stl_dtype_bytes(sidecar->dtype))
        return stl_fail_value(err,
                              "the dtype given for %s is %s%s, but %s's %s says %s: give "
                              "dtype=\"%s\" and convert with astype, or give format=\"raw\" to "
                              "ignore that file",
                              scan->label.text, given->swapped ? "big-endian " : "",
                              stl_dtype_name(given->dtype), sidecar->writer, sidecar->label.text,
                              stated, stated);
    /* The sign makes no difference to 32-bit tokens, since no vocabulary has 2^31 of them. */
    if (sidecar->dtype != STL_UINT16 || given->dtype != STL_INT16)
        return 0;
    return stl_warn(&scan->warnings, err,
                    "the dtype given for %s is int16, but %s's %s says uint16, so tokens above "
                    "32767 will be negative: give dtype=\"uint16\", or format=\"raw\" if that is "
                    "meant",
                    scan->label.text, sidecar->writer, sidecar->label.text);
}
