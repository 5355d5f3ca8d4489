/* Token files with an index of their documents beside them: Megatron's x.bin with x.idx, and
 * datatrove's x.ds with x.ds.index. Either name opens the pair, as one ragged row for each entry of
 * the index. */
#include <stdlib.h>

#include "base/math.h"
#include "format/beside.h"
#include "format/format.h"

#define ENTRIES_AT_ONCE (32 * STL_KIB)
#define MEGATRON_MAGIC "MMIDIDX\0\0"

/* After the magic, Megatron's index has a uint64 version, a byte for the dtype, the uint64 counts
 * of sequences and of documents, an int32 length for each sequence, an int64 byte offset for each,
 * and then the documents. fairseq's has the same magic, and no documents or count of them. */
enum { VERSION_AT = 9, DTYPE_AT = 17, COUNT_AT = 18, FAIRSEQ_LENGTHS_AT = 26, LENGTHS_AT = 34 };

struct pair {
    struct stl_scan *scan;
    struct stl_beside tokens, index;
    struct stl_tensor tensor;
    void *entries; /* room for ENTRIES_AT_ONCE numbers of the index */
};

struct pair_format {
    const char *writer;
    const char *token_extension;
    const char *index_extension;
    int (*read_index)(struct pair *pair, stl_error *err);
};

/* The rows to read of an index that has `count`. */
static uint64_t wanted_rows(const struct pair *pair, uint64_t count)
{
    const struct stl_open_request *request = pair->scan->request;
    return request->has_rows ? stl_min(request->rows, count) : count;
}

/* Checks that the rows fit the token file and, unless the caller gave `rows`, that they fill it. */
static int check_token_bytes(const struct pair *pair, stl_error *err)
{
    const struct stl_row_places *places = &pair->tensor.places;
    const uint64_t item = pair->tensor.type.bytes, bytes = pair->tokens.input.region.bytes;
    const uint64_t needed = stl_mul_capped(stl_row_places_items(places), item);
    if (needed == bytes || (needed < bytes && pair->scan->request->has_rows))
        return 0;
    if (needed < bytes)
        return stl_fail_value(err,
                              "%s disagrees with %s: its %zu rows end at byte %" PRIu64
                              ", but the tokens have %" PRIu64 " bytes; write both again, or give "
                              "rows=%zu to ignore the rest",
                              pair->index.label.text, pair->tokens.label.text, places->rows, needed,
                              bytes, places->rows);
    size_t row = 0;
    while (places->offsets[row + 1] <= bytes / item)
        row++;
    return stl_fail_value(err,
                          "%s disagrees with %s: row %zu ends at byte %" PRIu64
                          " and the last at %" PRIu64 ", but the tokens have %" PRIu64
                          " bytes; fetch or write both again",
                          pair->index.label.text, pair->tokens.label.text, row,
                          stl_mul_capped(places->offsets[row + 1], item), needed, bytes);
}

/* ---- Megatron ---- */

stl_dtype stl_megatron_dtype(const uint8_t *start, size_t bytes)
{
    static const stl_dtype dtypes[] = {
        [1] = STL_UINT8, [2] = STL_INT8,   [3] = STL_INT16,  [4] = STL_INT32,
        [5] = STL_INT64, [8] = STL_UINT16, [9] = STL_UINT32, [10] = STL_UINT64};
    if (bytes <= DTYPE_AT || memcmp(start, MEGATRON_MAGIC, VERSION_AT) != 0 ||
        start[DTYPE_AT] >= STL_COUNT_OF(dtypes))
        return STL_DTYPE_NONE;
    return dtypes[start[DTYPE_AT]];
}

static int read_lengths(struct pair *pair, uint64_t at, uint64_t rows, stl_error *err)
{
    struct stl_row_places *places = &pair->tensor.places;
    const int32_t *lengths = pair->entries;
    int rc = stl_row_places_make_ragged(places, rows, err);
    for (uint64_t first = 0; rc == 0 && first < rows; first += ENTRIES_AT_ONCE) {
        const uint64_t count = stl_min(ENTRIES_AT_ONCE, rows - first);
        uint64_t *offsets = places->offsets + first;
        rc = stl_input_read(&pair->index.input, at + first * sizeof *lengths, pair->entries,
                            count * sizeof *lengths, err);
        for (uint64_t i = 0; rc == 0 && i < count; i++) {
            if (lengths[i] < 0)
                return stl_fail_value(err, "%s is damaged: row %" PRIu64 " has the length %" PRId32,
                                      pair->index.label.text, first + i, lengths[i]);
            offsets[i + 1] = stl_add_capped(offsets[i], (uint64_t)lengths[i]);
        }
    }
    places->rows = rc == 0 ? rows : 0;
    return rc;
}

/* The byte offsets repeat what the lengths say, so they are only checked. */
static int check_byte_offsets(struct pair *pair, uint64_t at, stl_error *err)
{
    const struct stl_row_places *places = &pair->tensor.places;
    const uint64_t *stated = pair->entries, item = pair->tensor.type.bytes;
    int rc = 0;
    for (uint64_t first = 0; rc == 0 && first < places->rows; first += ENTRIES_AT_ONCE) {
        const uint64_t count = stl_min(ENTRIES_AT_ONCE, places->rows - first);
        rc = stl_input_read(&pair->index.input, at + first * sizeof *stated, pair->entries,
                            count * sizeof *stated, err);
        for (uint64_t i = 0; rc == 0 && i < count; i++)
            if (stated[i] != places->offsets[first + i] * item)
                return stl_fail_value(err,
                                      "%s is damaged: row %" PRIu64 " begins at byte %" PRId64
                                      ", but the rows before it end at byte %" PRIu64,
                                      pair->index.label.text, first + i, (int64_t)stated[i],
                                      places->offsets[first + i] * item);
    }
    return rc;
}

/* Megatron's forks disagree on which of the codes 6 and 7 is which float, so the sizes decide: the
 * last row's byte offset or, if no item comes before that row, the size of the token file. The
 * lengths of all rows must have been read. */
static int choose_megatron_float(struct pair *pair, uint64_t byte_offsets_at, stl_error *err)
{
    const struct stl_row_places *places = &pair->tensor.places;
    uint64_t items = stl_row_places_items(places), bytes = pair->tokens.input.region.bytes;
    int rc = 0;
    if (places->rows && places->offsets[places->rows - 1]) {
        items = places->offsets[places->rows - 1];
        rc = stl_input_read(&pair->index.input, byte_offsets_at + (places->rows - 1) * sizeof bytes,
                            &bytes, sizeof bytes, err);
    }
    pair->tensor.type = stl_type_of(bytes == 8 * items ? STL_FLOAT64 : STL_FLOAT32);
    return rc;
}

static int read_megatron_index(struct pair *pair, stl_error *err)
{
    struct stl_input *index = &pair->index.input;
    uint8_t header[LENGTHS_AT] = {0};
    int rc = stl_input_read(index, 0, header,
                            stl_clamp(index->region.bytes, FAIRSEQ_LENGTHS_AT, LENGTHS_AT), err);
    if (rc < 0)
        return rc;
    if (memcmp(header, MEGATRON_MAGIC, VERSION_AT) != 0 ||
        stl_little_endian(header + VERSION_AT, 8) != 1)
        return stl_fail_value(err, "%s does not begin like version 1 of Megatron's index",
                              index->label);
    const uint64_t count = stl_little_endian(header + COUNT_AT, 8);
    const uint64_t table_bytes = stl_mul_capped(count, sizeof(int32_t) + sizeof(int64_t));
    const bool is_fairseq = index->region.bytes - FAIRSEQ_LENGTHS_AT == table_bytes;
    const uint64_t lengths_at = is_fairseq ? FAIRSEQ_LENGTHS_AT : LENGTHS_AT;
    const uint64_t byte_offsets_at = lengths_at + count * sizeof(int32_t);
    const stl_dtype dtype = stl_megatron_dtype(header, LENGTHS_AT);
    const bool is_float = header[DTYPE_AT] == 6 || header[DTYPE_AT] == 7;
    if (!dtype && !is_float)
        return stl_fail_value(err, "%s has the dtype code %u, which is not known", index->label,
                              header[DTYPE_AT]);
    pair->tensor.type = stl_type_of(dtype);
    rc = stl_input_require(index, stl_add_capped(lengths_at, table_bytes), err);
    if (rc == 0)
        rc = read_lengths(pair, lengths_at, is_float ? count : wanted_rows(pair, count), err);
    if (rc == 0 && is_float)
        rc = choose_megatron_float(pair, byte_offsets_at, err);
    if (rc < 0)
        return rc;
    pair->tensor.places.rows = wanted_rows(pair, count);
    return check_byte_offsets(pair, byte_offsets_at, err);
}

/* ---- datatrove ---- */

/* The .metadata file states the size of a token. Without one, the sizes of the files tell. */
static int choose_datatrove_dtype(struct pair *pair, uint64_t count, stl_error *err)
{
    struct stl_sidecar sidecar;
    uint64_t tokens = 0;
    int rc =
        stl_find_sidecar(pair->tokens.path, pair->scan->request->options.remote, &sidecar, err);
    if (rc == 0 && count)
        rc = stl_input_read(&pair->index.input, (count - 1) * sizeof tokens, &tokens, sizeof tokens,
                            err);
    const uint64_t bytes = pair->tokens.input.region.bytes, narrow = stl_mul_capped(tokens, 2);
    const bool is_wide = tokens && bytes == stl_mul_capped(tokens, 4);
    /* A token file that is too short for either size is refused later, with the row. */
    const bool is_refused_later = bytes < narrow && !pair->scan->request->has_rows;
    if (rc == 0 && !sidecar.dtype && !is_wide && bytes != narrow && !is_refused_later)
        return stl_fail_value(
            err,
            "%s disagrees with %s: it counts %" PRIu64 " tokens in %" PRIu64
            " bytes, and no .metadata file states the size of a token; fetch or write them again",
            pair->index.label.text, pair->tokens.label.text, tokens, bytes);
    pair->tensor.type = stl_type_of(sidecar.dtype ? sidecar.dtype
                                    : is_wide     ? STL_UINT32
                                                  : STL_UINT16);
    return rc;
}

/* datatrove's index is one uint64 for each document: the number of tokens up to its end. */
static int read_datatrove_index(struct pair *pair, stl_error *err)
{
    struct stl_input *index = &pair->index.input;
    struct stl_row_places *places = &pair->tensor.places;
    const uint64_t count = stl_div_up(index->region.bytes, 8), rows = wanted_rows(pair, count);
    int rc = choose_datatrove_dtype(pair, count, err);
    if (rc == 0)
        rc = stl_row_places_make_ragged(places, rows, err);
    if (rc == 0)
        rc = stl_input_read(index, 0, places->offsets + 1, 8 * rows, err);
    if (rc < 0)
        return rc;
    places->rows = rows;
    for (uint64_t row = 0; row < rows; row++)
        if (places->offsets[row + 1] < places->offsets[row])
            return stl_fail_value(err,
                                  "%s is damaged: the offsets of row %" PRIu64
                                  " run backwards, from %" PRIu64 " to %" PRIu64,
                                  index->label, row, places->offsets[row],
                                  places->offsets[row + 1]);
    return 0;
}

/* ---- Both ---- */

static int open_pair(struct pair *pair, const struct pair_format *format, stl_error *err)
{
    const struct stl_scan *scan = pair->scan;
    const char *own = stl_ends_with(scan->path, format->index_extension) ? format->index_extension
                                                                         : format->token_extension;
    if (!stl_ends_with(scan->path, own))
        return stl_fail_value(err,
                              "%s is read as %s, whose two files must be named x%s and x%s, with "
                              "nothing after that in an address",
                              scan->label.text, format->writer, format->token_extension,
                              format->index_extension);
    stl_remote *remote = scan->request->options.remote;
    stl_error failure;
    int rc =
        stl_beside_open(&pair->tokens, scan->path, own, format->token_extension, remote, &failure);
    if (rc == 0)
        rc = stl_beside_open(&pair->index, scan->path, own, format->index_extension, remote,
                             &failure);
    if (rc < 0)
        stl_error_set(err, failure.kind, -rc, "%s is one file of a %s pair: %.1300s",
                      scan->label.text, format->writer, failure.message);
    return rc;
}

static int describe_pair(struct stl_scan *scan, const struct pair_format *format, stl_error *err)
{
    struct pair pair = {.scan = scan, .entries = malloc(8 * ENTRIES_AT_ONCE)};
    struct stl_tensor *tensor = &pair.tensor;
    int rc = pair.entries ? open_pair(&pair, format, err) : stl_fail_memory(err);
    if (rc == 0)
        rc = format->read_index(&pair, err);
    if (rc == 0)
        rc = check_token_bytes(&pair, err);
    if (rc == 0)
        rc = stl_source_from_file(&tensor->source, &pair.tokens.handle, 0, 0, err);
    if (rc == 0) {
        tensor->source->type = tensor->type;
        tensor->layout =
            (struct stl_tensor_layout){.rank = 2, .shape = {tensor->places.rows, STL_ANY_LENGTH}};
        pair.tokens.input.label = scan->label.text;
        rc = stl_scan_emit(scan, &pair.tokens.input, tensor, err);
    }
    stl_row_places_clear(&tensor->places);
    stl_beside_close(&pair.tokens);
    stl_beside_close(&pair.index);
    free(pair.entries);
    return rc;
}

static const struct pair_format megatron = {"Megatron", ".bin", ".idx", read_megatron_index};
static const struct pair_format datatrove = {"datatrove", ".ds", ".ds.index", read_datatrove_index};

/* Returns 1 if the scanned file has an index beside it that begins with `magic`. */
static int has_index(const struct stl_scan *scan, const struct pair_format *format,
                     const char *magic, stl_error *err)
{
    struct stl_beside index;
    char start[sizeof MEGATRON_MAGIC] = "";
    int64_t rc =
        stl_beside_open_if_there(&index, scan->path, format->token_extension,
                                 format->index_extension, scan->request->options.remote, err);
    if (rc > 0 && (rc = stl_input_read_some(&index.input, 0, start, strlen(magic), err)) >= 0)
        rc = !strcmp(start, magic);
    stl_beside_close(&index);
    return (int)rc;
}

int stl_detect_token_index(struct stl_scan *scan, stl_error *err)
{
    int rc = has_index(scan, &megatron, MEGATRON_MAGIC, err);
    if (rc > 0)
        scan->format = &stl_format_megatron;
    if (rc == 0 && (rc = has_index(scan, &datatrove, "", err)) > 0)
        scan->format = &stl_format_datatrove;
    return rc < 0 ? rc : 0;
}

static enum stl_match match_megatron(struct stl_scan *scan)
{
    return STL_BEGINS_WITH(scan, MEGATRON_MAGIC) ? STL_MATCH_STRONG : STL_MATCH_NONE;
}

static int describe_megatron(struct stl_scan *scan, stl_error *err)
{
    return describe_pair(scan, &megatron, err);
}

static int describe_datatrove(struct stl_scan *scan, stl_error *err)
{
    return describe_pair(scan, &datatrove, err);
}

const struct stl_format stl_format_megatron = {
    .name = "megatron", .match = match_megatron, .describe = describe_megatron};

const struct stl_format stl_format_datatrove = {
    .name = "datatrove", .extension = ".ds.index", .describe = describe_datatrove};
