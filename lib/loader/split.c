/* stl_array_split: finds the documents of a token array. A loader on the CPU reads the tokens. */
#include "array/ragged.h"
#include "base/error.h"
#include "base/grow.h"
#include "base/starts.h"

/* The tokens are read as ragged rows of this length. */
#define CHUNK_TOKENS (UINT64_C(1) << 20)

/* Ascending places among the tokens. */
struct places {
    uint64_t *values;
    size_t count;
    size_t capacity;
    bool out_of_memory;
};

/* Adds a place, unless it is the last one again. */
static void add_place(struct places *places, uint64_t place)
{
    if (places->count && places->values[places->count - 1] == place)
        return;
    if (STL_GROW(places->values, places->capacity, places->count + 1))
        places->values[places->count++] = place;
    else
        places->out_of_memory = true;
}

/* Where each file begins, counted through the rows of all parts. */
static void list_file_starts(const stl_array *tokens, struct places *starts)
{
    uint64_t row = 0;
    for (size_t i = 0; i < stl_array_part_count(tokens); i++) {
        const stl_array *part = stl_array_part(tokens, i);
        for (size_t k = 0; k < part->shard_count; row += part->shards[k++].rows)
            if (!part->shards[k].continues)
                add_place(starts, row);
    }
}

/* Lists where a document must begin whatever the tokens are, and last the number of tokens. */
static void list_fixed_starts(const stl_array *tokens, struct places *starts)
{
    struct places files = {0};
    list_file_starts(tokens, &files);
    add_place(starts, 0);
    const size_t segments = tokens->map ? stl_id_map_segment_count(tokens->map) : 1;
    uint64_t place = 0;
    size_t next_file = 0; /* the one after the file in which the last segment ended */
    for (size_t i = 0; i < segments; i++) {
        const struct stl_id_segment segment =
            tokens->map ? stl_id_map_segment(tokens->map, i)
                        : (struct stl_id_segment){.count = tokens->shape[0]};
        size_t k = stl_first_above(files.values, files.count, segment.start);
        if (!segment.continues || k != next_file)
            add_place(starts, place);
        for (; k < files.count && files.values[k] < segment.start + segment.count; k++)
            add_place(starts, place + files.values[k] - segment.start);
        next_file = k;
        place += segment.count;
    }
    add_place(starts, place);
    starts->out_of_memory |= files.out_of_memory;
    free(files.values);
}

struct scan {
    uint64_t token; /* its bits, in the array's dtype */
    size_t token_bytes;
    stl_split_side side;
    struct places fixed_starts;
    size_t next_fixed;
    struct places offsets;
};

/* Begins a document at a place, after those that must begin before it. */
static void begin_document(struct scan *scan, uint64_t place)
{
    const struct places *fixed = &scan->fixed_starts;
    for (; scan->next_fixed < fixed->count && fixed->values[scan->next_fixed] < place;
         scan->next_fixed++)
        add_place(&scan->offsets, fixed->values[scan->next_fixed]);
    add_place(&scan->offsets, place);
}

/* `bytes` is a constant wherever this is inlined. */
static inline void scan_tokens(struct scan *scan, const uint8_t *tokens, uint64_t first,
                               uint64_t count, size_t bytes)
{
    const uint64_t wanted = scan->token;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t token = 0;
        memcpy(&token, tokens + i * bytes, bytes);
        if (token == wanted)
            begin_document(scan, first + i + (scan->side == STL_SPLIT_AFTER));
    }
}

static void scan_chunk(struct scan *scan, const uint8_t *tokens, uint64_t first, uint64_t count)
{
    if (scan->token_bytes == 1)
        scan_tokens(scan, tokens, first, count, 1);
    else if (scan->token_bytes == 2)
        scan_tokens(scan, tokens, first, count, 2);
    else if (scan->token_bytes == 4)
        scan_tokens(scan, tokens, first, count, 4);
    else
        scan_tokens(scan, tokens, first, count, 8);
}

static int make_chunks(stl_array **chunks, const stl_array *tokens, stl_error *err)
{
    const uint64_t count = stl_div_up(tokens->shape[0], CHUNK_TOKENS);
    uint64_t *offsets = calloc(count + 1, sizeof *offsets);
    if (!offsets)
        return stl_fail_memory(err);
    for (uint64_t i = 0; i <= count; i++)
        offsets[i] = stl_min(i * CHUNK_TOKENS, tokens->shape[0]);
    return stl_array_from_offsets(chunks, tokens, offsets, count, err);
}

/* With a named way of reading, the loader keeps none of what it has read. */
static int scan_chunks(struct scan *scan, stl_array *chunks, stl_error *err)
{
    const stl_loader_options options = {.size = sizeof options,
                                        .batch_size = 1,
                                        .local_ranks = 1,
                                        .io = STL_IO_PREAD,
                                        .device = STL_DEVICE_CPU};
    stl_loader *loader = NULL;
    stl_batch *batch;
    int rc = stl_loader_create(&loader, &chunks, 1, &options, err);
    for (uint64_t first = 0;
         rc >= 0 && (rc = stl_loader_next(loader, &batch, STL_NO_STREAM, -1, err)) > 0;
         first += CHUNK_TOKENS) {
        scan_chunk(scan, stl_batch_data(batch, 0), first, stl_batch_items(batch, 0));
        stl_batch_release(batch, STL_NO_STREAM);
    }
    stl_loader_destroy(loader);
    return rc;
}

static int read_arguments(struct scan *scan, const stl_array *tokens, int64_t token,
                          stl_split_side side, stl_error *err)
{
    const int rc = stl_array_check_given(tokens, err);
    if (rc < 0)
        return rc;
    if (side != STL_SPLIT_AFTER && side != STL_SPLIT_BEFORE)
        return stl_fail_value(err, "%u is no stl_split_side", (unsigned)side);
    const stl_dtype dtype = stl_array_dtype(tokens);
    if (tokens->rank != 1 || !stl_is_integer(dtype))
        return stl_fail_value(err,
                              "split needs integers on one axis, but the array from %s has the "
                              "shape %s and the dtype %s",
                              QUOTED(stl_array_name(tokens)), SHAPE(tokens->shape, tokens->rank),
                              stl_dtype_name(dtype));
    *scan = (struct scan){stl_integer_cast((uint64_t)token, STL_INT64, dtype),
                          stl_dtype_bytes(dtype), .side = side};
    if (stl_integer_cast(scan->token, dtype, STL_INT64) != (uint64_t)token ||
        (token < 0 && !stl_is_signed(dtype)))
        return stl_fail_value(err, "the token %" PRId64 " cannot occur in %s, whose dtype is %s",
                              token, QUOTED(stl_array_name(tokens)), stl_dtype_name(dtype));
    return 0;
}

int stl_array_split(stl_array **out, const stl_array *tokens, int64_t token, stl_split_side side,
                    stl_error *err)
{
    struct scan scan = {0};
    stl_array *chunks = NULL;
    int rc = read_arguments(&scan, tokens, token, side, err);
    if (rc < 0 || (rc = make_chunks(&chunks, tokens, err)) < 0)
        return rc;
    list_fixed_starts(tokens, &scan.fixed_starts);
    rc = scan_chunks(&scan, chunks, err);
    begin_document(&scan, tokens->shape[0]);
    if (rc == 0 && (scan.fixed_starts.out_of_memory || scan.offsets.out_of_memory))
        rc = stl_fail_memory(err);
    stl_array_destroy(chunks);
    free(scan.fixed_starts.values);
    if (rc == 0)
        return stl_array_from_offsets(out, tokens, scan.offsets.values, scan.offsets.count - 1,
                                      err);
    free(scan.offsets.values);
    return rc;
}
