#include "format/arrow_rows.h"

#include "base/math.h"

/* A view of up to this many bytes holds them itself. */
#define INLINE_VIEW_BYTES 12

struct walk {
    struct stl_arrow_survey *survey;
    struct stl_arrow_column *column; /* the survey's */
    const struct stl_arrow_batch *batch;
    uint64_t row;           /* the one being walked, counted through the file */
    uint64_t first_element; /* in the last level's buffer */
    uint64_t next_element;  /* 0 before the first */
    uint64_t list_ends[STL_ARROW_MAX_LEVELS];
    stl_error *err;
};

static int walk_slots(struct walk *walk, uint32_t depth, uint64_t first, uint64_t count);

static uint64_t load_number(const struct walk *walk, const uint8_t *at, size_t bytes)
{
    const uint64_t value = bytes == 4 ? stl_little_endian(at, 4) : stl_little_endian(at, bytes);
    return walk->column->big_endian ? __builtin_bswap64(value) >> (64 - 8 * bytes) : value;
}

static int64_t load_signed(const struct walk *walk, const uint8_t *at, size_t bytes)
{
    const size_t unused_bits = 64 - 8 * bytes;
    return (int64_t)(load_number(walk, at, bytes) << unused_bits) >> unused_bits;
}

static bool bit_is_set(const uint8_t *bits, uint64_t index)
{
    return bits[index / 8] >> (index % 8) & 1;
}

/* Counts elements, and sets `*out` to where they are to be written, or to NULL. */
static int add_elements(struct walk *walk, uint64_t count, uint8_t **out)
{
    struct stl_arrow_survey *survey = walk->survey;
    const uint64_t first = survey->elements;
    survey->elements = stl_add_capped(first, count);
    if (survey->out && survey->elements > survey->out_elements)
        return stl_fail(walk->err, STL_ERROR_IO, ESTALE,
                        "%s was rewritten after opening: open it again", survey->label);
    *out = survey->out ? survey->out + first * walk->column->type.bytes : NULL;
    return 0;
}

static int add_row(struct walk *walk, uint64_t length)
{
    return walk->survey->places ? stl_row_places_add_row(walk->survey->places, length, walk->err)
                                : 0;
}

/* A null that stands for a whole ragged row becomes an empty row. Any other becomes as many fill
 * values as it stands for elements. */
static int walk_null(struct walk *walk, uint32_t depth)
{
    const struct stl_arrow_column *column = walk->column;
    if (!walk->survey->fill.dtype)
        return stl_fail_value(walk->err,
                              "row %" PRIu64 " of %s has a null: give `fill` a value for nulls",
                              walk->row, walk->survey->label);
    uint64_t count = 1;
    for (; depth < column->level_count; depth++) {
        const struct stl_arrow_level *level = &column->levels[depth];
        if (!stl_arrow_level_is_axis(level))
            continue;
        if (level->size == STL_ARROW_RAGGED)
            return add_row(walk, 0);
        walk->survey->lacked_size = walk->survey->lacked_size || level->size == STL_ARROW_NOT_KNOWN;
        count = level->size == STL_ARROW_NOT_KNOWN ? 0 : stl_mul_capped(count, level->size);
    }
    uint64_t element = 0;
    uint8_t *out = NULL;
    walk->survey->needs_decoding = true;
    int rc =
        stl_fill_as(&walk->survey->fill, &column->type, walk->survey->label, &element, walk->err);
    if (rc == 0)
        rc = add_elements(walk, count, &out);
    for (uint64_t i = 0; rc == 0 && out && i < count; i++)
        memcpy(out + i * column->type.bytes, &element, column->type.bytes);
    return rc;
}

/* Takes note of one list's length: it is a row's, or must be that of the other lists. */
static int note_length(struct walk *walk, uint32_t depth, uint64_t length)
{
    uint64_t *size = &walk->column->levels[depth].size;
    if (*size == STL_ARROW_RAGGED)
        return add_row(walk, length);
    if (*size == STL_ARROW_NOT_KNOWN)
        *size = length;
    if (*size == length)
        return 0;
    return stl_fail_value(walk->err,
                          "row %" PRIu64 " of %s has an inner list of length %" PRIu64
                          ", where %" PRIu64 " is expected: only a row's first axis may vary",
                          walk->row, walk->survey->label, length, *size);
}

/* Reads the slots of the next level that a list has. */
static int read_list(const struct walk *walk, uint32_t depth, uint64_t slot, struct stl_range *list)
{
    const size_t bytes = walk->column->levels[depth].slot_bytes;
    const uint8_t *offsets = walk->batch->levels[depth].data + slot * bytes;
    const int64_t start = load_signed(walk, offsets, bytes);
    const int64_t end = load_signed(walk, offsets + bytes, bytes);
    if (start < 0 || end < start)
        return stl_fail_value(walk->err,
                              "%s is damaged: the offsets of row %" PRIu64 " run backwards, from "
                              "%" PRId64 " to %" PRId64,
                              walk->survey->label, walk->row, start, end);
    *list = (struct stl_range){(uint64_t)start, (uint64_t)(end - start)};
    return 0;
}

static int walk_list(struct walk *walk, uint32_t depth, uint64_t slot)
{
    struct stl_range list = {0};
    int rc = read_list(walk, depth, slot, &list);
    if (rc < 0)
        return rc;
    /* A null between two lists hides the offsets that would show them to overlap. */
    if (list.first < walk->list_ends[depth])
        return stl_fail_value(walk->err,
                              "%s is damaged: the offsets before row %" PRIu64 " run backwards",
                              walk->survey->label, walk->row);
    /* The entries of a dictionary, which is the last level that has lists, come in any order. */
    if (!walk->column->has_dictionary || depth + 2 < walk->column->level_count)
        walk->list_ends[depth] = list.first + list.count;
    rc = note_length(walk, depth, list.count);
    return rc < 0 ? rc : walk_slots(walk, depth + 1, list.first, list.count);
}

static int walk_index(struct walk *walk, uint32_t depth, uint64_t slot)
{
    const struct stl_arrow_level *level = &walk->column->levels[depth];
    const uint8_t *at = walk->batch->levels[depth].data + slot * level->slot_bytes;
    walk->survey->needs_decoding = true;
    return walk_slots(walk, depth + 1,
                      level->is_signed ? (uint64_t)load_signed(walk, at, level->slot_bytes)
                                       : load_number(walk, at, level->slot_bytes),
                      1);
}

/* A view is four 32-bit words: the length, a prefix, the index of a buffer, and an offset in it. */
static int walk_view(struct walk *walk, uint32_t depth, uint64_t slot)
{
    const struct stl_arrow_slots *slots = &walk->batch->levels[depth];
    const uint8_t *view = slots->data + 16 * slot;
    const uint64_t length = load_number(walk, view, 4), index = load_number(walk, view + 8, 4),
                   offset = load_number(walk, view + 12, 4);
    const bool is_inline = length <= INLINE_VIEW_BYTES;
    if (!is_inline &&
        (index >= slots->view_buffer_count || offset + length > slots->view_buffers[index].bytes))
        return stl_fail_value(walk->err, "%s is damaged: row %" PRIu64 " lies outside its batch",
                              walk->survey->label, walk->row);
    uint8_t *out = NULL;
    walk->survey->needs_decoding = true;
    int rc = note_length(walk, depth, length);
    if (rc == 0)
        rc = add_elements(walk, length, &out);
    if (rc == 0 && out)
        memcpy(out, is_inline ? view + 4 : slots->view_buffers[index].data + offset, length);
    return rc;
}

static int walk_elements(struct walk *walk, uint32_t depth, uint64_t first, uint64_t count)
{
    const struct stl_arrow_level *level = &walk->column->levels[depth];
    const uint8_t *data = walk->batch->levels[depth].data;
    if (!walk->next_element)
        walk->first_element = walk->next_element = first;
    if (level->kind == STL_LEVEL_BITS || first != walk->next_element)
        walk->survey->needs_decoding = true;
    walk->next_element = first + count;
    uint8_t *out = NULL;
    const int rc = add_elements(walk, count, &out);
    if (rc < 0 || !out)
        return rc;
    if (level->kind == STL_LEVEL_NUMBERS)
        memcpy(out, data + first * level->slot_bytes, count * level->slot_bytes);
    else
        for (uint64_t i = 0; i < count; i++)
            out[i] = bit_is_set(data, first + i);
    return 0;
}

/* Walks slots of which none is null. */
static int walk_valid_slots(struct walk *walk, uint32_t depth, uint64_t first, uint64_t count)
{
    const struct stl_arrow_level *level = &walk->column->levels[depth];
    if (level->kind == STL_LEVEL_STRUCT)
        return walk_slots(walk, depth + 1, first, count);
    if (level->kind == STL_LEVEL_FIXED)
        return walk_slots(walk, depth + 1, stl_mul_capped(first, level->size),
                          stl_mul_capped(count, level->size));
    if (level->kind == STL_LEVEL_NUMBERS || level->kind == STL_LEVEL_BITS)
        return walk_elements(walk, depth, first, count);
    int rc = 0;
    for (uint64_t slot = first; rc == 0 && slot < first + count; slot++)
        rc = level->kind == STL_LEVEL_LIST    ? walk_list(walk, depth, slot)
             : level->kind == STL_LEVEL_VIEWS ? walk_view(walk, depth, slot)
                                              : walk_index(walk, depth, slot);
    return rc;
}

static int walk_slots(struct walk *walk, uint32_t depth, uint64_t first, uint64_t count)
{
    const struct stl_arrow_slots *slots = &walk->batch->levels[depth];
    const uint64_t end = stl_add_capped(first, count);
    if (end > slots->count)
        return stl_fail_value(walk->err,
                              "%s is damaged: row %" PRIu64 " reaches past the data, to entry "
                              "%" PRIu64 " of %" PRIu64,
                              walk->survey->label, walk->row, end, slots->count);
    if (!slots->validity)
        return count ? walk_valid_slots(walk, depth, first, count) : 0;
    int rc = 0;
    for (uint64_t slot = first; rc == 0 && slot < end; slot++)
        rc = bit_is_set(slots->validity, slot) ? walk_valid_slots(walk, depth, slot, 1)
                                               : walk_null(walk, depth);
    return rc;
}

/* Whether all rows can be walked in one step. If not, a message may need to name one of them. */
static bool rows_are_alike(const struct walk *walk)
{
    for (uint32_t depth = 0; depth < walk->column->level_count; depth++) {
        const enum stl_arrow_level_kind kind = walk->column->levels[depth].kind;
        if (walk->batch->levels[depth].validity || kind == STL_LEVEL_LIST ||
            kind == STL_LEVEL_VIEWS || kind == STL_LEVEL_DICTIONARY)
            return false;
    }
    return true;
}

int stl_arrow_walk_rows(struct stl_arrow_survey *survey, const struct stl_arrow_batch *batch,
                        uint64_t rows, uint64_t *first_element, stl_error *err)
{
    struct walk walk = {.survey = survey, .column = &survey->column, .batch = batch, .err = err};
    const uint64_t step = rows_are_alike(&walk) ? rows : 1;
    int rc = 0;
    for (uint64_t row = 0; rc == 0 && row < rows; row += step) {
        walk.row = survey->rows + row + step - 1;
        rc = walk_slots(&walk, 0, row, step);
    }
    survey->rows += rows;
    *first_element = walk.first_element;
    return rc;
}
