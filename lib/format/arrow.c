/* Arrow IPC files and streams, which Feather 2 and Hugging Face's datasets write. Each column is a
 * tensor. It is read in place or in compressed chunks, unless it has bools, filled nulls, a
 * dictionary or views. */
#include <stdio.h>
#include <stdlib.h>

#include "format/arrow_chunks.h"
#include "format/bounds.h"
#include "format/format.h"

#define DECODE_ADVICE                                                                              \
    "pyarrow, so that the column has no bools, nulls, dictionary or views (cast or fill it)"

/* A source's decode_context. */
struct decoding {
    struct stl_arrow_column column;
    struct stl_fill fill;
    uint64_t rows;
    struct stl_label label;
};

/* The stl_decode_fn of a column. */
static int decode_column(const struct stl_source *source, struct stl_handle *handle, uint8_t *out,
                         stl_error *err)
{
    const struct decoding *decoding = source->decode_context;
    struct stl_input input = {.label = decoding->label.text,
                              .file = handle,
                              .region = stl_uncompressed_region(0, handle->version.bytes)};
    struct stl_arrow_survey survey = {.column = decoding->column,
                                      .fill = decoding->fill,
                                      .label = input.label,
                                      .most_rows = decoding->rows,
                                      .out_elements = source->bytes / source->type.bytes};
    survey.out = out;
    struct stl_arrow_file file;
    int rc = stl_arrow_open(&file, &input, err);
    if (rc == 0)
        rc = stl_arrow_survey_column(&survey, &file, err);
    stl_arrow_message_clear(&file.first);
    if (rc == 0 && (survey.elements != survey.out_elements || survey.rows != decoding->rows))
        return stl_fail(err, STL_ERROR_IO, ESTALE, "%s was rewritten after opening: open it again",
                        input.label);
    return rc;
}

static int set_up_decoding(struct stl_source *source, const struct stl_arrow_survey *survey,
                           stl_error *err)
{
    const uint64_t bytes = stl_mul_capped(survey->elements, source->type.bytes);
    if (bytes > STL_MAX_DECODED)
        return stl_fail_value(err,
                              "%s would be decoded into %s of memory, and the limit is %s; rewrite "
                              "it with " DECODE_ADVICE,
                              survey->label, BYTES(bytes), BYTES(STL_MAX_DECODED));
    struct decoding *decoding = malloc(sizeof *decoding);
    source->decode_context = decoding;
    source->decode_advice = strdup(DECODE_ADVICE);
    if (!decoding || !source->decode_advice)
        return stl_fail_memory(err);
    *decoding = (struct decoding){survey->column, survey->fill, survey->rows, {""}};
    snprintf(decoding->label.text, sizeof decoding->label.text, "%s", survey->label);
    source->decode = decode_column;
    source->bytes = bytes;
    return 0;
}

/* Surveys a column from its start. A list that never showed its size then gets the size 0. */
static int survey_from_start(struct stl_arrow_survey *survey, struct stl_arrow_file *file,
                             stl_error *err)
{
    survey->rows = survey->elements = 0;
    stl_row_places_clear(survey->places);
    int rc = survey->column.is_ragged ? stl_row_places_make_ragged(survey->places, 0, err) : 0;
    if (rc == 0)
        rc = stl_arrow_survey_column(survey, file, err);
    for (uint32_t i = 0; i < survey->column.level_count; i++)
        if (survey->column.levels[i].size == STL_ARROW_NOT_KNOWN)
            survey->column.levels[i].size = 0;
    return rc;
}

static void set_shape(struct stl_tensor_layout *layout, const struct stl_arrow_survey *survey)
{
    layout->shape[layout->rank++] = survey->rows;
    for (uint32_t i = 0; i < survey->column.level_count; i++)
        if (stl_arrow_level_is_axis(&survey->column.levels[i]))
            layout->shape[layout->rank++] = survey->column.levels[i].size;
}

/* Fills in the tensor's layout, its places and its source. */
static int describe_column(struct stl_tensor *tensor, struct stl_arrow_survey *survey,
                           struct stl_arrow_file *file, stl_error *err)
{
    int rc = survey_from_start(survey, file, err);
    if (rc == 0 && survey->lacked_size)
        rc = survey_from_start(survey, file, err);
    if (rc < 0)
        return rc;
    struct stl_row_places *places = &tensor->places;
    set_shape(&tensor->layout, survey);
    tensor->layout.offset = places->batch_count ? places->batches->offset : 0;
    rc = stl_source_from_file(&tensor->source, file->input->file, 0, tensor->layout.offset, err);
    if (rc < 0)
        return rc;
    tensor->source->type = tensor->type;
    if (!survey->needs_decoding)
        return stl_arrow_use_chunks(&tensor->source, survey, err);
    places->batch_count = 0;
    return set_up_decoding(tensor->source, survey, err);
}

struct column_sink {
    struct stl_scan *scan;
    struct stl_arrow_file *file;
};

/* Hugging Face keeps an image or a sound as a struct of the file's "bytes" and its "path". So the
 * name of a struct that is asked for stands for its member "bytes". */
static const char *shorten_key(const char *key, const char *wanted)
{
    const size_t length = wanted ? strlen(wanted) : 0;
    return wanted && !strncmp(key, wanted, length) && !strcmp(key + length, ".bytes") ? wanted
                                                                                      : key;
}

static int emit_column(void *context, const char *key, const struct stl_arrow_column *column,
                       stl_error *err)
{
    const struct column_sink *sink = context;
    struct stl_scan *scan = sink->scan;
    key = shorten_key(key, scan->request->options.key);
    if (!stl_scan_wants_key(scan, key))
        return 0;
    const struct stl_open_request *request = scan->request;
    const struct stl_label label = stl_label_tensor(scan->input.file->name, key);
    struct stl_tensor tensor = {.key = key};
    struct stl_arrow_survey survey = {.column = *column,
                                      .fill = request->fill,
                                      .label = label.text,
                                      .most_rows = request->has_rows ? request->rows : UINT64_MAX,
                                      .places = &tensor.places};
    if (column->unloadable) {
        stl_error_set(&tensor.refusal, STL_ERROR_VALUE, EINVAL,
                      "%s holds %s, which cannot be loaded: convert it with pyarrow", label.text,
                      column->unloadable);
    } else {
        tensor.type = column->type;
        describe_column(&tensor, &survey, sink->file, &tensor.refusal);
        free(survey.buffers);
    }
    struct stl_input input = scan->input;
    input.label = label.text;
    return stl_scan_emit(scan, &input, &tensor, err);
}

static int describe_arrow(struct stl_scan *scan, stl_error *err)
{
    if (scan->input.region.compression != STL_UNCOMPRESSED)
        return stl_fail_value(err, "%s is an Arrow file inside gzip: unpack it with gzip -d",
                              scan->label.text);
    struct stl_arrow_file file;
    int rc = stl_arrow_open(&file, &scan->input, err);
    if (rc == 0)
        rc = stl_arrow_list_columns(&file, emit_column, &(struct column_sink){scan, &file}, err);
    stl_arrow_message_clear(&file.first);
    return rc;
}

static enum stl_match match_arrow(struct stl_scan *scan)
{
    /* Alone, the marker of a stream could be a label of -1. */
    const bool matches =
        STL_BEGINS_WITH(scan, STL_ARROW_MAGIC) ||
        stl_arrow_begins_stream(scan->head, scan->head_bytes) ||
        (STL_BEGINS_WITH(scan, "\xff\xff\xff\xff") && stl_scan_has_extension(scan, ".arrow"));
    return matches ? STL_MATCH_STRONG : STL_MATCH_NONE;
}

const struct stl_format stl_format_arrow = {
    .name = "arrow", .match = match_arrow, .describe = describe_arrow, .has_keys = true};
