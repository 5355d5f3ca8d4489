/* WebDataset's tar shards. A sample is consecutive members whose names differ only from the first
 * dot of the file's name on. What follows that dot is a key, and each key is a tensor with a row
 * for each sample. */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/grow.h"
#include "base/hash.h"
#include "format/decode.h"
#include "format/files.h"
#include "format/tar_members.h"

#define MOST_KEYS 256
#define LONGEST_LABEL 32

enum content { BYTES, LABELS, ARRAYS };

/* The rows of one key so far. */
struct column {
    char *key;
    bool is_wanted;
    enum content content;
    uint64_t rows;
    struct stl_tensor tensor;
    int64_t *labels;
    size_t label_capacity;
    bool has_model; /* ARRAYS: the tensor has the type and the shape of the first */
};

struct walk {
    struct stl_scan *scan;
    struct stl_tar tar;
    struct stl_tar_member member;
    struct column *columns[MOST_KEYS];
    size_t column_count;
    uint64_t samples;
    char sample[STL_TAR_NAME_BYTES]; /* the name of the present one */
    struct stl_phrase first_sample;
    uint64_t *hashes; /* of the samples' names, kept only if there is a `fill` */
    size_t hash_capacity;
};

/* ---- One row of a column. A fault in the content goes to `err`, and refuses that column. ---- */

/* The ragged rows alternate between what lies before a member, and the member. */
static int add_bytes(struct column *column, uint64_t offset, uint64_t bytes, stl_error *err)
{
    struct stl_row_places *places = &column->tensor.places;
    const int rc =
        stl_row_places_add_row(places, stl_sub_capped(offset, stl_row_places_items(places)), err);
    return rc < 0 ? rc : stl_row_places_add_row(places, bytes, err);
}

static int add_label(struct column *column, int64_t label, stl_error *err)
{
    if (!STL_GROW(column->labels, column->label_capacity, column->rows + 1))
        return stl_fail_memory(err);
    column->labels[column->rows] = label;
    return 0;
}

static int read_label(struct walk *walk, struct column *column, const char *name, stl_error *err)
{
    const struct stl_tar_member *member = &walk->member;
    char text[LONGEST_LABEL + 1] = "", *end;
    const uint8_t *bytes = NULL;
    const int64_t got = stl_tar_view(&walk->tar, member->offset,
                                     stl_min(member->bytes, LONGEST_LABEL), &bytes, err);
    if (got < 0)
        return (int)got;
    memcpy(text, bytes, (size_t)got);
    const char *digits = text + (strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3); /* a byte order mark */
    errno = 0;
    const long long label = strtoll(digits, &end, 10);
    if (errno || end == digits || (size_t)(end - text) + strspn(end, " \t\r\n") != member->bytes)
        return stl_fail_value(err, "%s holds %s, which is no whole number", name, QUOTED(text));
    return add_label(column, label, err);
}

/* Parses the header of a member that is a .npy file. */
static int describe_array(struct walk *walk, struct stl_tensor *array, const char *name,
                          stl_error *err)
{
    struct stl_handle head = {.name = walk->member.name, .fd = -1};
    const uint8_t *bytes = NULL;
    const int64_t got = stl_tar_view(&walk->tar, walk->member.offset,
                                     stl_min(walk->member.bytes, sizeof head.start), &bytes, err);
    if (got < 0)
        return (int)got;
    head.version.bytes = head.start_bytes = (size_t)got;
    memcpy(head.start, bytes, head.start_bytes);
    struct stl_input input = {
        .label = name, .file = &head, .region = stl_uncompressed_region(0, head.start_bytes)};
    const int rc = stl_npy_describe(&input, array, err);
    if (rc < 0)
        return rc;
    const struct stl_tensor_layout *layout = &array->layout;
    uint64_t elements;
    if (!stl_product(layout->shape, layout->rank, &elements) ||
        stl_add_capped(layout->offset, stl_mul_capped(elements, array->type.bytes)) >
            walk->member.bytes)
        return stl_fail_value(err, "%s is cut short: it is too small for its shape, %s", name,
                              SHAPE(layout->shape, layout->rank));
    if (layout->rank == STL_MAX_RANK)
        return stl_fail_too_many_axes(name, err);
    if (layout->column_major && layout->rank > 1)
        return stl_fail_value(err, "%s is column-major: save numpy.ascontiguousarray of it", name);
    return 0;
}

/* A member's first axis may have any length. The other axes and the type must be the first's. */
static int match_first_array(struct column *column, struct stl_tensor *array, const char *name,
                             stl_error *err)
{
    struct stl_tensor *tensor = &column->tensor;
    const uint32_t rank = array->layout.rank;
    const uint64_t *shape = array->layout.shape;
    if (!column->has_model) {
        column->has_model = true;
        tensor->type = array->type;
        array->type = (struct stl_type){0};
        tensor->layout.rank = rank + 1;
        memcpy(tensor->layout.shape + 1, shape, rank * sizeof *shape);
        return 0;
    }
    if (rank + 1 != tensor->layout.rank || array->type.swapped != tensor->type.swapped ||
        !stl_type_same_layout(&array->type, &tensor->type) ||
        (rank && memcmp(shape + 1, tensor->layout.shape + 2, (rank - 1) * sizeof *shape) != 0))
        return stl_fail_value(err,
                              "%s is %s of shape %s, unlike the samples before it: only the length "
                              "of the first axis may differ",
                              name, stl_dtype_name(array->type.dtype), SHAPE(shape, rank));
    if (rank && shape[0] != tensor->layout.shape[1])
        tensor->layout.shape[1] = STL_ANY_LENGTH;
    return 0;
}

static int read_array(struct walk *walk, struct column *column, const char *name, stl_error *err)
{
    struct stl_row_places *places = &column->tensor.places;
    struct stl_tensor array = {0};
    int rc = describe_array(walk, &array, name, err);
    if (rc == 0)
        rc = match_first_array(column, &array, name, err);
    stl_type_clear(&array.type);
    const struct stl_record_batch batch = {walk->member.offset + array.layout.offset,
                                           array.layout.rank ? array.layout.shape[0] : 1};
    if (rc == 0 && batch.items)
        rc = stl_row_places_add_batch(places, batch, err);
    return rc < 0 ? rc : stl_row_places_add_row(places, batch.items, err);
}

static int read_member(struct walk *walk, struct column *column, stl_error *err)
{
    const struct stl_tar_member *member = &walk->member;
    if (column->content == BYTES && column->rows < walk->samples)
        return add_bytes(column, member->offset, member->bytes, err);
    const struct stl_label name = stl_label_tensor(walk->scan->input.file->name, member->name);
    if (column->rows == walk->samples)
        return stl_fail_value(err, "%s is the second member of its sample for the key %s",
                              name.text, QUOTED(column->key));
    return column->content == LABELS ? read_label(walk, column, name.text, err)
                                     : read_array(walk, column, name.text, err);
}

static int add_missing(const struct walk *walk, struct column *column, stl_error *err)
{
    const struct stl_fill *fill = &walk->scan->request->fill;
    if (fill->dtype && column->content == BYTES)
        return add_bytes(column, 0, 0, err);
    if (fill->dtype && column->content == LABELS) {
        const struct stl_type type = stl_type_of(STL_INT64);
        uint64_t label;
        const int rc = stl_fill_as(fill, &type, walk->scan->label.text, &label, err);
        return rc < 0 ? rc : add_label(column, (int64_t)label, err);
    }
    return stl_fail_value(
        err,
        "sample %" PRIu64
        " of %s, %s, has no member for the key %s: if the member lies elsewhere in the archive, "
        "pack it again with tar --sort=name; otherwise %sname several extensions as in "
        "key=\"jpg;png\"",
        column->rows, walk->scan->label.text,
        column->rows ? QUOTED(walk->sample) : walk->first_sample.text, QUOTED(column->key),
        column->content == ARRAYS ? "" : "give `fill`, or ");
}

/* ---- Samples ---- */

static bool takes_rows(const struct column *column)
{
    return column->is_wanted && !column->tensor.refusal.code;
}

/* The samples are then only gone through for their keys and types. */
static bool wants_no_rows(const struct walk *walk)
{
    return walk->scan->request->has_rows && !walk->scan->request->rows;
}

/* Gives the column a row for each of the first `samples` samples that lack its member. */
static void fill_column(const struct walk *walk, struct column *column, uint64_t samples)
{
    for (; takes_rows(column) && !wants_no_rows(walk) && column->rows < samples; column->rows++)
        add_missing(walk, column, &column->tensor.refusal);
}

/* The caller's key if it names this extension, perhaps among others as in "jpg;png". */
static const char *key_for(const char *extension, const char *wanted)
{
    for (const char *at = wanted; at; at = strchr(at, ';') ? strchr(at, ';') + 1 : NULL)
        if (strcspn(at, ";") == strlen(extension) && !strncasecmp(at, extension, strlen(extension)))
            return wanted;
    return extension;
}

static bool ends_in(const char *key, const char *extension)
{
    const char *dot = strrchr(key, '.');
    return !strcasecmp(dot ? dot + 1 : key, extension);
}

static int find_column(struct walk *walk, const char *key, struct column **out, stl_error *err)
{
    for (size_t i = 0; i < walk->column_count; i++)
        if (!strcmp((*out = walk->columns[i])->key, key))
            return 0;
    if (walk->column_count == MOST_KEYS)
        return stl_fail_value(err,
                              "%s has more than %d keys, such as %s: a key is all that follows the "
                              "first dot of a file's name",
                              walk->scan->label.text, MOST_KEYS, QUOTED(key));
    struct column *column = *out = calloc(1, sizeof *column);
    if (!column)
        return stl_fail_memory(err);
    walk->columns[walk->column_count++] = column;
    if (!(column->tensor.key = column->key = strdup(key)))
        return stl_fail_memory(err);
    column->is_wanted = stl_scan_wants_key(walk->scan, key);
    column->content = ends_in(key, "cls") ? LABELS : ends_in(key, "npy") ? ARRAYS : BYTES;
    return column->content == LABELS ? 0
                                     : stl_row_places_make_ragged(&column->tensor.places, 0, err);
}

/* The dot before a member's key, or NULL if the member belongs to no sample. */
static const char *find_key_dot(const char *name)
{
    for (size_t length;; name += length + 1) {
        length = strcspn(name, "/");
        if (stl_is_by_product(name, length))
            return NULL;
        if (!name[length])
            return strchr(name, '.');
    }
}

static void finish_sample(const struct walk *walk)
{
    for (size_t i = 0; i < walk->column_count; i++)
        fill_column(walk, walk->columns[i], walk->samples);
}

static int compare_hashes(const void *a, const void *b)
{
    return stl_compare(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* If a sample's members lie apart, `fill` would pair each of them with a made-up partner. */
static int refuse_scattered_samples(struct walk *walk, stl_error *err)
{
    qsort(walk->hashes, walk->samples, sizeof *walk->hashes, compare_hashes);
    for (uint64_t i = 1; i < walk->samples; i++)
        if (walk->hashes[i] == walk->hashes[i - 1])
            return stl_fail_value(err,
                                  "the members of a sample lie apart in %s, so `fill` would pair "
                                  "them wrongly: pack it again with tar --sort=name",
                                  walk->scan->label.text);
    return 0;
}

/* Returns 1 unless the member begins a sample beyond the caller's `rows`. */
static int add_member(struct walk *walk, stl_error *err)
{
    const struct stl_open_request *request = walk->scan->request;
    const char *name = walk->member.name, *dot = find_key_dot(name);
    if (!dot)
        return 1;
    const size_t length = (size_t)(dot - name);
    if (!walk->samples || strncmp(walk->sample, name, length) != 0 || walk->sample[length]) {
        if (request->rows && walk->samples == request->rows)
            return 0;
        finish_sample(walk);
        *(char *)mempcpy(walk->sample, name, length) = 0;
        if (request->fill.dtype) {
            if (!STL_GROW(walk->hashes, walk->hash_capacity, walk->samples + 1))
                return stl_fail_memory(err);
            walk->hashes[walk->samples] = stl_hash_text(name, length);
        }
        if (!walk->samples++)
            walk->first_sample = stl_phrase_quote(walk->sample);
    }
    char extension[STL_TAR_NAME_BYTES];
    for (size_t i = 0; i == 0 || dot[i]; i++)
        extension[i] = (char)tolower((unsigned char)dot[i + 1]);
    struct column *column;
    const int rc = find_column(walk, key_for(extension, request->options.key), &column, err);
    if (rc < 0)
        return rc;
    fill_column(walk, column, walk->samples - 1);
    if (takes_rows(column) && read_member(walk, column, &column->tensor.refusal) == 0)
        column->rows++;
    return 1;
}

/* ---- Tensors ---- */

/* A compressed archive is inflated into memory, up to the end of the last member. */
static int make_source(struct walk *walk, struct stl_tensor *tensor, stl_error *err)
{
    struct stl_input *input = &walk->scan->input;
    tensor->layout.region = input->region;
    const bool inflates = stl_needs_decoding(&tensor->layout);
    const int rc = stl_source_from_file(&tensor->source, input->file, 0,
                                        inflates ? UINT64_MAX : STL_TAR_BLOCK_BYTES, err);
    if (rc < 0)
        return rc;
    tensor->source->type = tensor->type;
    tensor->type.members = NULL;
    tensor->type.member_count = 0;
    tensor->bytes = walk->tar.data_end;
    return inflates ? stl_set_up_decoding(tensor->source, tensor, err) : 0;
}

static int describe_column(struct walk *walk, struct column *column, stl_error *err)
{
    struct stl_tensor *tensor = &column->tensor;
    struct stl_row_places *places = &tensor->places;
    tensor->layout.shape[0] = column->rows;
    if (column->content == LABELS) {
        int64_t *labels = column->labels;
        column->labels = NULL;
        tensor->type = stl_type_of(STL_INT64);
        tensor->layout.rank = 1;
        return stl_source_from_labels(&tensor->source, walk->scan->input.file->name, labels,
                                      column->rows, err);
    }
    if (column->content == BYTES) {
        tensor->type = stl_type_of(STL_UINT8);
        tensor->layout.rank = 2;
        tensor->layout.shape[1] = STL_ANY_LENGTH;
    } else if (tensor->layout.rank == 1) {
        free(places->offsets);
        places->offsets = NULL;
    }
    places->has_gaps = column->content == BYTES;
    places->may_be_dense = column->content == ARRAYS;
    return make_source(walk, tensor, err);
}

/* Empties a column, and forgets a bad member's refusal. A list of the keys then still has this key,
 * and opening its rows reports the member. */
static void drop_rows(struct column *column)
{
    struct stl_tensor *tensor = &column->tensor;
    column->rows = tensor->places.rows = tensor->places.batch_count = 0;
    if (tensor->refusal.kind != STL_ERROR_VALUE)
        return;
    tensor->refusal = (stl_error){0};
    if (column->content == LABELS)
        add_label(column, 0, &tensor->refusal); /* so that the empty list exists */
    else if (!column->has_model)
        column->content = BYTES;
}

static int emit_column(struct walk *walk, struct column *column, stl_error *err)
{
    struct stl_tensor *tensor = &column->tensor;
    if (wants_no_rows(walk))
        drop_rows(column);
    if (!tensor->refusal.code)
        describe_column(walk, column, &tensor->refusal);
    const struct stl_label label = stl_label_tensor(walk->scan->input.file->name, column->key);
    struct stl_input input = walk->scan->input;
    input.label = label.text;
    const int rc = stl_scan_emit(walk->scan, &input, tensor, err);
    *tensor = (struct stl_tensor){0};
    return rc;
}

static int describe_tar(struct stl_scan *scan, stl_error *err)
{
    struct walk *walk = calloc(1, sizeof *walk);
    if (!walk)
        return stl_fail_memory(err);
    walk->scan = scan;
    walk->tar = (struct stl_tar){.input = &scan->input, .warnings = &scan->warnings};
    int rc;
    while ((rc = stl_tar_next(&walk->tar, &walk->member, err)) > 0 &&
           (rc = add_member(walk, err)) > 0)
        continue;
    finish_sample(walk);
    if (rc == 0 && !walk->samples)
        rc = stl_fail_value(err,
                            "%s is a tar archive without samples, which are files with names such "
                            "as 0.jpg: leave it out",
                            scan->label.text);
    if (rc == 0 && walk->hashes)
        rc = refuse_scattered_samples(walk, err);
    for (size_t i = 0; i < walk->column_count; i++) {
        struct column *column = walk->columns[i];
        if (rc == 0 && column->is_wanted)
            rc = emit_column(walk, column, err);
        stl_type_clear(&column->tensor.type);
        stl_row_places_clear(&column->tensor.places);
        free(column->labels);
        free(column->key);
        free(column);
    }
    free(walk->hashes);
    free(walk->tar.window);
    free(walk);
    return rc;
}

static enum stl_match match_tar(struct stl_scan *scan)
{
    /* The oldest kind has no magic, and an empty archive is only zeros. */
    const bool has_magic = stl_scan_has_bytes(scan, 257, "ustar\0\x30\x30", 8) ||
                           stl_scan_has_bytes(scan, 257, "ustar  ", 8);
    static const char zeros[STL_TAR_BLOCK_BYTES];
    return has_magic || (!scan->request->type.dtype && stl_scan_has_extension(scan, ".tar") &&
                         (stl_tar_is_header(scan->head) ||
                          stl_scan_has_bytes(scan, 0, zeros, sizeof zeros)))
               ? STL_MATCH_STRONG
               : STL_MATCH_NONE;
}

const struct stl_format stl_format_tar = {
    .name = "tar", .match = match_tar, .describe = describe_tar, .has_keys = true};
