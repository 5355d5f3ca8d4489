/* Creates, copies and destroys arrays, and answers questions about their shape and shards. */
#include "array/array.h"

#include <stdlib.h>
#include <string.h>

#include "array/image.h"
#include "array/parts.h"
#include "array/ragged.h"
#include "base/error.h"
#include "base/math.h"
#include "base/sized.h"

static stl_array *allocate_array(size_t shard_count)
{
    return calloc(1, sizeof(stl_array) + shard_count * sizeof(struct stl_shard));
}

void stl_array_destroy(stl_array *array)
{
    if (!array)
        return;
    for (size_t i = 0; i < array->shard_count; i++)
        stl_source_release(array->shards[i].source);
    for (uint32_t i = 0; i < array->conversion_count; i++)
        free(array->conversions[i].table);
    stl_parts_destroy(array->parts, array->part_count);
    stl_id_map_release(array->map);
    stl_sequences_release(array->sequences);
    stl_id_map_release(array->item_map);
    stl_array_destroy(array->values);
    stl_array_destroy(array->filling);
    stl_image_destroy(array->image);
    stl_warnings_clear(&array->warnings);
    free(array);
}

int stl_array_check_given(const stl_array *array, stl_error *err)
{
    return array ? 0 : stl_fail_value(err, "the array is NULL");
}

stl_array *stl_array_copy_without_shards(const stl_array *array, size_t capacity)
{
    stl_array *copy = allocate_array(capacity);
    if (!copy)
        return NULL;
    memcpy(copy, array, sizeof *array);
    copy->warnings.count = 0;
    copy->shard_count = 0;
    /* Every table pointer is replaced, even after a failure, so that the copy can be destroyed. */
    bool complete = true;
    for (uint32_t i = 0; i < copy->conversion_count; i++) {
        struct stl_conversion *conversion = &copy->conversions[i];
        size_t bytes = conversion->table_count * sizeof *conversion->table;
        conversion->table = bytes ? malloc(bytes) : NULL;
        if (conversion->table)
            memcpy(conversion->table, array->conversions[i].table, bytes);
        else if (bytes)
            complete = false;
    }
    if (complete)
        return copy;
    stl_array_destroy(copy);
    return NULL;
}

void stl_array_append_shards(stl_array *to, const stl_array *from)
{
    for (size_t i = 0; i < from->shard_count; i++) {
        stl_source_retain(from->shards[i].source);
        to->shards[to->shard_count++] = from->shards[i];
    }
}

int stl_array_copy(stl_array **out, const stl_array *array, stl_error *err)
{
    int rc = stl_array_check_given(array, err);
    if (rc < 0)
        return rc;
    if (array->image)
        return stl_image_make(out, array->image, err);
    if (array->sequences)
        return stl_spanned_make(out, stl_spanned_parts_of(array), err);
    if (array->map)
        return stl_array_with_map(out, array, stl_id_map_retain(array->map), err);
    stl_array *copy = stl_array_copy_without_shards(array, array->shard_count);
    if (!copy)
        return stl_fail_memory(err);
    stl_array_append_shards(copy, array);
    *out = copy;
    return 0;
}

bool stl_row_map_equal(const struct stl_row_map *a, const struct stl_row_map *b)
{
    return a->step == b->step && a->stride == b->stride && stl_pattern_equal(&a->group, &b->group);
}

bool stl_array_runs_alongside(const stl_array *a, const stl_array *b, int64_t *distance)
{
    if (a->shard_count != b->shard_count || !stl_row_map_equal(&a->row_map, &b->row_map))
        return false;
    *distance = (int64_t)(b->shards[0].base - a->shards[0].base);
    for (size_t i = 0; i < a->shard_count; i++) {
        const struct stl_shard *x = &a->shards[i];
        const struct stl_shard *y = &b->shards[i];
        if (stl_source_compare(x->source, y->source) != 0 || x->rows != y->rows ||
            x->skip != y->skip || x->type->swapped != y->type->swapped ||
            (int64_t)(y->base - x->base) != *distance)
            return false;
    }
    return true;
}

int stl_array_finish(stl_array **out, stl_array *view, int rc, stl_error *err)
{
    if (rc == 0) {
        uint64_t rows = view->map ? view->map->count : 0;
        for (size_t i = 0; i < view->shard_count; i++)
            rows = stl_add_capped(rows, view->shards[i].rows);
        view->shape[0] = rows;
        uint64_t elements;
        if (rows > INT64_MAX || !stl_product(view->shape + 1, view->rank - 1, &elements) ||
            stl_mul_capped(elements, stl_array_item_bytes(view)) > INT64_MAX)
            rc = stl_fail_value(err, "the shape %s is too large", SHAPE(view->shape, view->rank));
        else if (!out)
            rc = stl_fail_value(err, "there is nowhere to return the array: `out` is NULL");
    }
    if (rc < 0) {
        stl_array_destroy(view);
        return rc;
    }
    *out = view;
    return 0;
}

/* Makes an array that has no shards yet, but room for `shard_count`. Returns NULL if memory runs
 * out. */
static stl_array *create_plain_array(size_t shard_count, const struct stl_type *type,
                                     const uint64_t *shape, uint32_t rank)
{
    stl_array *array = allocate_array(shard_count);
    if (!array)
        return NULL;
    array->rank = rank;
    memcpy(array->shape, shape, rank * sizeof *shape);
    array->stored_dtype = type->dtype;
    array->stored_bytes = type->bytes;
    array->row_map.step = 1;
    return array;
}

static void add_shard(stl_array *array, struct stl_source *source, uint64_t base, uint64_t rows)
{
    array->shards[array->shard_count++] = (struct stl_shard){
        .source = stl_source_retain(source), .type = &source->type, .base = base, .rows = rows};
}

/* Checks that a shard fits its source, and finds the distance between its rows. */
static int measure_shard(const struct stl_stored *shard, uint64_t *row_stride, stl_error *err)
{
    const struct stl_source *source = shard->source;
    uint64_t elements;
    bool fits = stl_product(shard->shape + 1, shard->rank - 1, &elements);
    uint64_t row_bytes = stl_mul_capped(elements, source->type.bytes);
    *row_stride = stl_max(shard->row_stride, row_bytes);
    uint64_t end = shard->offset;
    if (shard->shape[0])
        end = stl_add_capped(stl_add_capped(end, row_bytes),
                             stl_mul_capped(shard->shape[0] - 1, *row_stride));
    if (!fits || end > INT64_MAX || *row_stride > INT64_MAX)
        return stl_fail_value(err, "%s: the shape %s is too large", QUOTED(source->name),
                              SHAPE(shard->shape, shard->rank));
    if (end > source->bytes && shard->shape[0])
        return stl_fail_value(
            err, "%s is cut short: the shape %s needs %" PRIu64 " bytes, and it has %" PRIu64,
            QUOTED(source->name), SHAPE(shard->shape, shard->rank), end, source->bytes);
    return 0;
}

static int check_shards_agree(const struct stl_stored *first, const struct stl_stored *shard,
                              stl_error *err)
{
    const struct stl_source *a = first->source;
    const struct stl_source *b = shard->source;
    if (shard->rank != first->rank ||
        memcmp(shard->shape + 1, first->shape + 1, (first->rank - 1) * sizeof *first->shape) != 0)
        return stl_fail_value(err, "shards differ in row shape: %s has %s, but %s has %s",
                              QUOTED(b->name), SHAPE(shard->shape + 1, shard->rank - 1),
                              QUOTED(a->name), SHAPE(first->shape + 1, first->rank - 1));
    if (!stl_type_same_layout(&a->type, &b->type))
        return stl_fail_value(err, "shards differ in dtype: %s has %s, but %s has %s%s",
                              QUOTED(b->name), stl_dtype_name(b->type.dtype), QUOTED(a->name),
                              stl_dtype_name(a->type.dtype),
                              a->type.dtype == b->type.dtype ? " of another layout" : "");
    return 0;
}

int stl_array_from_stored(stl_array **out, const struct stl_stored *shards, size_t count,
                          stl_error *err)
{
    if (!count)
        return stl_fail_value(err, "an array needs at least one file");
    stl_array *array =
        create_plain_array(count, &shards->source->type, shards->shape, shards->rank);
    if (!array)
        return stl_fail_memory(err);

    int rc = 0;
    for (size_t i = 0; i < count && rc == 0; i++) {
        uint64_t row_stride = 0;
        rc = check_shards_agree(shards, &shards[i], err);
        if (rc == 0)
            rc = measure_shard(&shards[i], &row_stride, err);
        if (rc == 0 && i && row_stride != array->row_map.stride)
            rc = stl_fail_value(err, "shards differ in format: %s spaces its rows unlike %s",
                                QUOTED(shards[i].source->name), QUOTED(shards->source->name));
        array->row_map.stride = row_stride;
        add_shard(array, shards[i].source, shards[i].offset, shards[i].shape[0]);
    }
    if (rc == 0 && stl_array_elements_from(array, 1))
        stl_pattern_append(&array->elements, stl_array_elements_from(array, 1),
                           (int64_t)array->stored_bytes);
    return stl_array_finish(out, array, rc, err);
}

/* Takes over the caller's strides, or row-major ones if they are NULL. Also finds how many bytes
 * the elements span before the first one, which is more than 0 with negative strides, and from it
 * on. */
static int apply_strides(stl_array *array, const int64_t *strides, uint64_t *before,
                         uint64_t *after, stl_error *err)
{
    *before = 0;
    *after = array->stored_bytes;
    for (uint32_t axis = 0; axis < array->rank; axis++) {
        uint64_t packed =
            stl_mul_capped(stl_array_elements_from(array, axis + 1), array->stored_bytes);
        int64_t stride = strides ? strides[axis] : (int64_t)stl_min(packed, INT64_MAX);
        uint64_t distance = stride < 0 ? 0 - (uint64_t)stride : (uint64_t)stride;
        uint64_t *side = stride < 0 ? before : after;
        *side = stl_add_capped(*side, stl_mul_capped(array->shape[axis] - 1, distance));
        if (stl_add_capped(*before, *after) > INT64_MAX)
            return stl_fail_value(err, "the strides reach beyond any memory");
        if (axis == 0 && stride < 0 && array->shape[0] > 1)
            return stl_fail_value(err, "rows in memory must not run backwards: copy the array");
        if (axis == 0)
            array->row_map.stride = array->shape[0] > 1 ? distance : packed;
        else if (!stl_pattern_append(&array->elements, array->shape[axis], stride))
            return stl_fail_value(err, "more than %d axes are strided: copy the array",
                                  STL_MAX_DEPTH);
    }
    return 0;
}

int stl_array_from_strided(stl_array **out, const void *data, struct stl_type *type,
                           const uint64_t *shape, const int64_t *strides, uint64_t rank,
                           stl_error *err)
{
    stl_array *array = NULL;
    struct stl_source *source = NULL;
    uint64_t elements = 0, before = 0, after = 0;
    int rc = 0;
    if (!shape || rank < 1 || rank > STL_MAX_RANK)
        rc = stl_fail_value(err, "an array needs 1 to %d axes, not %" PRIu64, STL_MAX_RANK,
                            shape ? rank : 0);
    else if (!stl_product(shape, (uint32_t)rank, &elements))
        rc = stl_fail_value(err, "the shape %s is too large", SHAPE(shape, (uint32_t)rank));
    else if (elements && !data)
        rc = stl_fail_value(err, "the array's data is NULL");
    if (rc < 0)
        goto done;

    array = create_plain_array(1, type, shape, (uint32_t)rank);
    if (!array)
        rc = stl_fail_memory(err);
    else if (elements)
        rc = apply_strides(array, strides, &before, &after, err);
    else if (stl_array_elements_from(array, 1)) {
        array->row_map.stride = stl_mul_capped(stl_array_elements_from(array, 1), type->bytes);
        stl_pattern_append(&array->elements, stl_array_elements_from(array, 1),
                           (int64_t)type->bytes);
    }
    if (rc == 0)
        rc = stl_source_from_memory(&source, elements ? (const uint8_t *)data - before : NULL,
                                    before + after, err);
    if (rc == 0) {
        source->type = *type;
        memset(type, 0, sizeof *type);
        add_shard(array, source, before, shape[0]);
    }
done:
    stl_source_release(source);
    stl_type_clear(type);
    return stl_array_finish(out, array, rc, err);
}

uint64_t stl_array_elements_from(const stl_array *array, uint32_t axis)
{
    uint64_t elements = 1;
    for (; axis < array->rank; axis++)
        elements *= array->shape[axis];
    return elements;
}

uint64_t stl_array_rows(const stl_array *array)
{
    return array->shape[0];
}

uint32_t stl_array_rank(const stl_array *array)
{
    return array->rank;
}

const uint64_t *stl_array_shape(const stl_array *array)
{
    return array->shape;
}

stl_dtype stl_array_dtype(const stl_array *array)
{
    if (array->image)
        return array->image->views ? stl_array_dtype(array->image->views)
                                   : stl_image_dtype(array->image);
    array = stl_array_part(array, 0);
    return array->conversion_count ? array->conversions[array->conversion_count - 1].dtype
                                   : array->stored_dtype;
}

uint64_t stl_array_item_bytes(const stl_array *array)
{
    if (array->image)
        return stl_dtype_bytes(stl_array_dtype(array));
    array = stl_array_part(array, 0);
    return array->conversion_count ? stl_dtype_bytes(stl_array_dtype(array)) : array->stored_bytes;
}

uint64_t stl_array_row_bytes(const stl_array *array)
{
    if (array->shape[array->sequences ? 1 : array->rank - 1] == STL_ANY_LENGTH)
        return 0;
    return stl_array_elements_from(array, 1) * stl_array_item_bytes(array);
}

const char *stl_array_member_name(const stl_array *array, size_t index)
{
    const struct stl_type *type = stl_array_part(array, 0)->shards[0].type;
    if (stl_array_dtype(array) != STL_RECORD || index >= type->member_count)
        return NULL;
    return type->members[index].name;
}

const char *stl_array_warning(const stl_array *array, size_t index)
{
    return stl_warning_at(&array->warnings, index);
}

int stl_array_shard(const stl_array *array, size_t index, stl_shard_info *info)
{
    size_t part = 0;
    while (index >= stl_array_part(array, part)->shard_count) {
        index -= stl_array_part(array, part)->shard_count;
        if (++part == stl_array_part_count(array))
            return 0;
    }
    const struct stl_shard *shard = &stl_array_part(array, part)->shards[index];
    const struct stl_row_map *map = &stl_array_part(array, part)->row_map;
    const stl_shard_info ours = {
        .byte_swapped = shard->type->swapped,
        .path = stl_source_in_memory(shard->source) ? NULL : shard->source->path,
        .rows = shard->rows,
        .offset = stl_row_offset(map, stl_pattern_count(&map->group), shard, 0),
        .row_stride = map->group.depth ? 0 : map->stride,
        .rows_are_chosen = array->map || array->sequences || array->image,
    };
    int rc = STL_WRITE_SIZED(stl_shard_info, info, &ours, NULL);
    return rc < 0 ? rc : 1;
}
