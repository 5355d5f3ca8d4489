/* Decides which format a file is in, from its first bytes, its name and the caller's options. */
#include <stdio.h>
#include <strings.h>

#include "base/math.h"
#include "format/format.h"

static const struct stl_format *const formats[] = {
    &stl_format_npy,   &stl_format_npz,      &stl_format_safetensors, &stl_format_llmc,
    &stl_format_arrow, &stl_format_megatron, &stl_format_datatrove,   &stl_format_idx,
    &stl_format_fvecs, &stl_format_ivecs,    &stl_format_bvecs,       &stl_format_fbin,
    &stl_format_ibin,  &stl_format_u8bin,    &stl_format_i8bin,       &stl_format_safetensors_index,
    &stl_format_tar,   &stl_format_raw,
};

int stl_format_from_name(const struct stl_format **out, const char *name, stl_error *err)
{
    char known[200] = "";
    for (size_t i = 0; i < STL_COUNT_OF(formats); i++) {
        if (!strcmp(formats[i]->name, name)) {
            *out = formats[i];
            return 0;
        }
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", formats[i]->name);
    }
    return stl_fail_value(err, "there is no format %s; the formats are %s", QUOTED(name), known);
}

bool stl_ends_with(const char *text, const char *ending)
{
    size_t length = strlen(text);
    return length >= strlen(ending) && !strcmp(text + length - strlen(ending), ending);
}

bool stl_scan_has_extension(const struct stl_scan *scan, const char *extension)
{
    const char *name = scan->input.file->name;
    size_t end = strlen(name) - (stl_ends_with(name, ".gz") ? strlen(".gz") : 0);
    size_t length = extension ? strlen(extension) : 0;
    return length && end >= length && !strncasecmp(name + end - length, extension, length);
}

bool stl_scan_has_bytes(const struct stl_scan *scan, size_t offset, const char *bytes, size_t count)
{
    return offset + count <= scan->head_bytes && !memcmp(scan->head + offset, bytes, count);
}

int stl_fail_not_format(const char *label, const char *what, stl_error *err)
{
    return stl_fail_value(err, "%s does not begin like %s: if it is raw data, give its `dtype`",
                          label, what);
}

static int read_head(struct stl_scan *scan, stl_error *err)
{
    int64_t got = stl_input_read_some(&scan->input, 0, scan->head, sizeof scan->head, err);
    if (got < 0)
        return (int)got;
    scan->head_bytes = (size_t)got;
    memset(scan->head + got, 0, sizeof scan->head - scan->head_bytes);
    return 0;
}

static const struct stl_format *format_by_extension(const struct stl_scan *scan)
{
    for (size_t i = 0; i < STL_COUNT_OF(formats); i++)
        if (stl_scan_has_extension(scan, formats[i]->extension))
            return formats[i];
    return NULL;
}

/* For a file that begins with gzip's magic: makes scan->input inflate it, and reads the head again.
 */
static int read_head_through_gzip(struct stl_scan *scan, stl_error *err)
{
    const struct stl_file_region plain = scan->input.region;
    scan->input.region = (struct stl_file_region){.compression = STL_GZIP,
                                                  .stored_bytes = plain.bytes,
                                                  .bytes = stl_inflated_bound(plain.bytes)};
    stl_error failure;
    if (read_head(scan, &failure) == 0)
        return 0;
    /* It does not inflate. Two tokens, or a count of vectors, can spell gzip's magic by chance, so
     * read the file as it lies if the caller or its extension says how. */
    const struct stl_format *named = format_by_extension(scan);
    bool could_be_plain =
        scan->request->type.dtype || scan->request->format || (named && !named->match);
    if (failure.kind != STL_ERROR_VALUE || stl_ends_with(scan->input.file->name, ".gz") ||
        !could_be_plain)
        return stl_fail_again(err, &failure);
    scan->input.region = plain;
    return read_head(scan, err);
}

/* The format that the head matches best, or NULL. Sets `*best` to how well it matches. */
static const struct stl_format *format_by_content(struct stl_scan *scan, enum stl_match *best)
{
    const struct stl_format *found = NULL;
    *best = STL_MATCH_NONE;
    for (size_t i = 0; i < STL_COUNT_OF(formats) && *best != STL_MATCH_STRONG; i++) {
        enum stl_match match = formats[i]->match ? formats[i]->match(scan) : STL_MATCH_NONE;
        if (match > *best) {
            *best = match;
            found = formats[i];
        }
    }
    return found;
}

/* The format that the file's content and name point to, or NULL if they point to none. Sets
 * `*match` to how well the content matched any format. */
static const struct stl_format *likely_format(struct stl_scan *scan, enum stl_match *match)
{
    const struct stl_format *matched = format_by_content(scan, match),
                            *named = format_by_extension(scan);
    if (*match >= STL_MATCH_SIZE || !named)
        return matched;
    /* An extension outranks a weak magic, unless its format has a magic that the file lacks. */
    return !named->match || named->match(scan) ? named : NULL;
}

/* Reads the file as raw data, though the caller did not give format="raw". Warns if that seems to
 * be a mistake. `likely` may be NULL. */
static int choose_raw(struct stl_scan *scan, const struct stl_format *likely, stl_error *err)
{
    scan->format = &stl_format_raw;
    if (!scan->head_bytes || !scan->request->type.dtype)
        return 0;
    const int rc = scan->request->options.offset ? 0 : stl_warn_of_foreign(scan, err);
    if (rc < 0 || scan->warnings.count || !likely)
        return rc;
    return stl_warn_of_unread_header(scan, likely, err);
}

/* Sets scan->format where the caller named none. docs/formats.md lists these rules in order. */
static int choose_format(struct stl_scan *scan, stl_error *err)
{
    const struct stl_open_request *request = scan->request;
    enum stl_match match;
    scan->format = likely_format(scan, &match);
    if (request->options.has_offset)
        return choose_raw(scan, scan->format, err);
    if (match == STL_MATCH_STRONG)
        return 0;
    const int rc = stl_refuse_foreign(scan, err);
    if (rc < 0)
        return rc;
    if (request->type.dtype && !(scan->format && request->options.dtype_only_if_raw))
        return choose_raw(scan, scan->format, err);
    if (scan->format)
        return 0;
    /* Nothing can open the file. If it has no better explanation, a format will say what it lacks.
     */
    const struct stl_format *named = format_by_extension(scan);
    scan->format = named ? named : &stl_format_raw;
    return stl_explain_unknown_file(scan, err);
}

/* Tokens can begin like gzip or with any weak magic, so an index beside them counts for more. */
static int look_for_index(struct stl_scan *scan, stl_error *err)
{
    const struct stl_open_request *request = scan->request;
    if (request->format || request->type.dtype || request->options.has_offset)
        return 0;
    enum stl_match match;
    format_by_content(scan, &match);
    return match == STL_MATCH_STRONG ? 0 : stl_detect_token_index(scan, err);
}

int stl_detect_format(struct stl_scan *scan, stl_error *err)
{
    const struct stl_open_request *request = scan->request;
    int rc = read_head(scan, err);
    if (rc == 0)
        rc = look_for_index(scan, err);
    if (rc < 0 || scan->format)
        return rc;
    if (request->format != &stl_format_raw && STL_BEGINS_WITH(scan, "\x1f\x8b\x08"))
        rc = read_head_through_gzip(scan, err);
    if (rc < 0)
        return rc;

    /* A raw shard may have no rows. Every other format has a header. */
    const bool may_be_empty = request->format ? request->format == &stl_format_raw
                                              : request->type.dtype || request->options.has_offset;
    if (!scan->head_bytes && !may_be_empty)
        return stl_fail_value(err, "%s is empty (0 bytes): fetch or write it again",
                              scan->label.text);
    if (!request->format)
        return choose_format(scan, err);
    scan->format = request->format;
    return scan->format == &stl_format_raw ? 0 : stl_refuse_foreign(scan, err);
}
