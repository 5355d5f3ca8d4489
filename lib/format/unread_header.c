/* `dtype` or `offset` can make a file raw although it has a header, which is then read as rows.
 * This warns of that, unless the caller gave format="raw". */
#include "format/format.h"

/* What the header says of the file's first tensor. */
struct first_tensor {
    stl_error refusal;
    stl_dtype dtype;
    struct stl_tensor_layout layout;
};

static int keep_first_tensor(void *context, const struct stl_scan *scan, struct stl_tensor *tensor,
                             stl_error *err)
{
    (void)scan, (void)err;
    *(struct first_tensor *)context = (struct first_tensor){
        .refusal = tensor->refusal, .dtype = tensor->type.dtype, .layout = tensor->layout};
    return 1; /* ends the scan */
}

/* Parses the file as `format`, with none of the caller's options for its content. A fault of the
 * content goes to first->refusal, as does a file that the header needs beside it and that is
 * missing or forbidden. Only other failures are returned. */
static int parse_header(struct stl_scan *scan, const struct stl_format *format,
                        struct first_tensor *first, stl_error *err)
{
    const struct stl_open_request no_options = {.options.remote = scan->request->options.remote};
    struct stl_scan trial = {.path = scan->path,
                             .request = &no_options,
                             .lists_all = true,
                             .sink = keep_first_tensor,
                             .context = first,
                             .format = format,
                             .label = scan->label,
                             .input = scan->input,
                             .head_bytes = scan->head_bytes};
    memcpy(trial.head, scan->head, sizeof trial.head);
    stl_error_set(&first->refusal, STL_ERROR_VALUE, EINVAL, "it holds no tensor");
    stl_error failure;
    const int rc = format->describe(&trial, &failure);
    scan->input = trial.input; /* which may have a new inflater */
    stl_warnings_clear(&trial.warnings);
    if (rc >= 0)
        return 0;
    first->refusal = failure;
    const bool is_refusal = failure.kind == STL_ERROR_VALUE || rc == -ENOENT || rc == -EACCES;
    return is_refusal ? 0 : stl_fail_again(err, &failure);
}

/* For a header that does not parse. Raw data may begin like a header by chance, so this warns only
 * if the magic is strong or the file's name agrees. An offset above 0 may well skip the header. */
static int warn_of_damaged_header(struct stl_scan *scan, const struct stl_format *format,
                                  const struct first_tensor *first, stl_error *err)
{
    const bool is_likely = (format->match && format->match(scan) == STL_MATCH_STRONG) ||
                           strcasestr(basename(scan->input.file->name), format->name);
    if (!is_likely || scan->request->options.offset)
        return 0;
    return stl_warn(&scan->warnings, err,
                    "%s is read as raw data: give format=\"raw\" if that is meant. As %s, %.1200s",
                    scan->label.text, format->name, first->refusal.message);
}

/* For an offset that skips the header exactly, with a dtype that is not the header's. */
static int warn_of_other_dtype(struct stl_scan *scan, const struct first_tensor *first,
                               stl_error *err)
{
    const stl_dtype given = scan->request->type.dtype;
    if (!stl_dtype_is_loadable(given) || !stl_dtype_is_loadable(first->dtype) ||
        stl_dtype_bytes(given) == stl_dtype_bytes(first->dtype))
        return 0;
    return stl_warn(&scan->warnings, err,
                    "%s has a header for %s, so its values will be garbage as %s: leave out "
                    "`dtype` and `offset`, or give format=\"raw\" if that is meant",
                    scan->label.text, stl_dtype_name(first->dtype), stl_dtype_name(given));
}

int stl_warn_of_unread_header(struct stl_scan *scan, const struct stl_format *format,
                              stl_error *err)
{
    struct first_tensor first = {0};
    const int rc = parse_header(scan, format, &first, err);
    if (rc < 0)
        return rc;
    if (first.refusal.code)
        return warn_of_damaged_header(scan, format, &first, err);

    const stl_open_options *options = &scan->request->options;
    const uint64_t rows_start = first.layout.region.offset + first.layout.offset;
    if (options->offset == rows_start && !format->has_keys)
        return warn_of_other_dtype(scan, &first, err);
    if (options->offset >= rows_start)
        return 0;
    return stl_warn(&scan->warnings, err,
                    "%s has a header for %s of shape %s, which will be read as rows: leave out "
                    "%s, or give format=\"raw\" if that is meant",
                    scan->label.text, stl_dtype_name(first.dtype),
                    SHAPE(first.layout.shape, first.layout.rank),
                    options->has_offset ? "`offset`" : "`dtype`");
}
