/* Which format a file is in. */
#include <stdio.h>
#include <strings.h>

#include "base/math.h"
#include "format/format.h"

static const struct stl_format *const formats[] = {
    &stl_format_npy,  &stl_format_npz,   &stl_format_safetensors, &stl_format_llmc,
    &stl_format_idx,  &stl_format_fvecs, &stl_format_ivecs,       &stl_format_bvecs,
    &stl_format_fbin, &stl_format_ibin,  &stl_format_u8bin,       &stl_format_i8bin,
    &stl_format_raw,
};

int stl_format_from_name(const struct stl_format **out, const char *name, stl_error *err)
{
    char known[160] = "";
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
    size_t end = strlen(scan->name) - (stl_ends_with(scan->name, ".gz") ? strlen(".gz") : 0);
    size_t length = extension ? strlen(extension) : 0;
    return length && end >= length && !strncasecmp(scan->name + end - length, extension, length);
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
    int64_t got = stl_stream_read_some(&scan->stream, 0, scan->head, sizeof scan->head, err);
    if (got < 0)
        return (int)got;
    scan->head_bytes = (size_t)got;
    memset(scan->head + got, 0, sizeof scan->head - scan->head_bytes);
    return 0;
}

static const struct stl_format *by_extension(const struct stl_scan *scan)
{
    for (size_t i = 0; i < STL_COUNT_OF(formats); i++)
        if (stl_scan_has_extension(scan, formats[i]->extension))
            return formats[i];
    return NULL;
}

static int look_through_gzip(struct stl_scan *scan, stl_error *err)
{
    const struct stl_extent plain = scan->stream.extent;
    scan->stream.extent = (struct stl_extent){
        .packing = STL_GZIP, .stored_bytes = plain.bytes, .bytes = stl_inflated_bound(plain.bytes)};
    stl_error failure;
    if (read_head(scan, &failure) == 0)
        return 0;
    /* Two tokens, or a count of vectors, can spell gzip's magic, but what follows does not inflate.
     */
    const struct stl_format *named = by_extension(scan);
    bool could_be_plain =
        scan->request->type.dtype || scan->request->format || (named && !named->match);
    if (failure.kind != STL_ERROR_VALUE || stl_ends_with(scan->name, ".gz") || !could_be_plain)
        return stl_fail_again(err, &failure);
    scan->stream.extent = plain;
    return read_head(scan, err);
}

static const struct stl_format *by_content(struct stl_scan *scan, enum stl_match *best)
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

static int choose(struct stl_scan *scan, stl_error *err)
{
    enum stl_match match;
    scan->format = by_content(scan, &match);
    if (match == STL_MATCH_STRONG)
        return 0;
    int rc = stl_refuse_foreign(scan, STL_MATCH_STRONG, err);
    if (rc < 0)
        return rc;
    if (scan->request->type.dtype) {
        scan->format = &stl_format_raw;
        return 0;
    }
    if (match == STL_MATCH_SIZE)
        return 0;

    /* An extension outranks a weak magic: vectors of 640 values begin like a pickle. A format
     * that has a magic of its own and lacks it here will fail, so a name for the file is better. */
    const struct stl_format *named = by_extension(scan);
    if (named ? named->match && !named->match(scan) : !scan->format)
        rc = stl_refuse_foreign(scan, STL_MATCH_WEAK, err);
    if (named || !scan->format)
        scan->format = named ? named : &stl_format_raw;
    return rc;
}

int stl_detect(struct stl_scan *scan, stl_error *err)
{
    const struct stl_request *request = scan->request;
    int rc = read_head(scan, err);
    if (rc == 0 && request->format != &stl_format_raw && STL_BEGINS_WITH(scan, "\x1f\x8b\x08"))
        rc = look_through_gzip(scan, err);
    if (rc < 0)
        return rc;

    scan->format = request->options.has_offset ? &stl_format_raw : request->format;
    /* A raw shard may have no rows. Every other format has a header. */
    if (!scan->head_bytes &&
        (scan->format ? scan->format != &stl_format_raw : !request->type.dtype))
        return stl_fail_value(err, "%s is empty (0 bytes): fetch or write it again",
                              scan->label.text);
    if (!scan->format)
        return choose(scan, err);
    return scan->format == &stl_format_raw ? 0 : stl_refuse_foreign(scan, STL_MATCH_STRONG, err);
}
