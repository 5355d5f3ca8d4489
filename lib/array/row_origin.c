#include "array/row_origin.h"

#include <stdio.h>

#include "array/ragged.h"
#include "base/starts.h"
#include "storage/file_set.h"

struct stored_byte {
    const struct stl_source *source;
    uint64_t offset;
};

static struct stored_byte locate(const stl_array *values, uint64_t item)
{
    if (!values->shape[0])
        return (struct stored_byte){stl_array_part(values, 0)->shards->source, 0};
    uint64_t count = 1;
    const stl_array *part = stl_array_part(values, stl_values_locate(values, &item, &count));
    const struct stl_shard *shard = part->shards;
    for (; item >= shard->rows; shard++)
        item -= shard->rows;
    return (struct stored_byte){shard->source, stl_row_offset(&part->row_map, 1, shard, item)};
}

/* The name of an empty file of a set that lies at this place, or NULL. */
static const char *find_empty_file(struct stored_byte place)
{
    const struct stl_file_set *set = place.source->set;
    const size_t next = set ? stl_first_above(set->starts, set->paths.count + 1, place.offset) : 0;
    return next >= 2 && set->starts[next - 2] == place.offset ? set->paths.names[next - 2] : NULL;
}

/* Finds where a span begins. Returns the name of its own file if it has one, and else NULL. An
 * empty span lies between two bytes, and may belong to the source of either. */
static const char *find_file(const stl_array *values, struct stl_range span,
                             struct stored_byte *place)
{
    const bool is_last = span.first && span.first == values->shape[0];
    *place = locate(values, span.first - is_last);
    const struct stl_file_set *set = place->source->set;
    if (span.count)
        return set ? set->paths.names[stl_file_set_find(set, place->offset)] : NULL;
    const char *name = is_last ? NULL : find_empty_file(*place);
    if (name || !span.first)
        return name;
    *place = locate(values, span.first - 1);
    place->offset++;
    return find_empty_file(*place);
}

/* Empty files that follow each other lie at one place. This names the first of them. */
static const char *first_empty_file(struct stored_byte place)
{
    const struct stl_file_set *set = place.source->set;
    const size_t count = set->paths.count;
    return set->paths
        .names[place.offset ? stl_first_above(set->starts, count, place.offset - 1) : 0];
}

struct stl_row_origin stl_row_origin_of(const stl_array *bytes, uint64_t row)
{
    struct stl_span_list list = {0};
    struct stored_byte place = {0};
    const char *file = stl_sequences_list(bytes->sequences, &row, 1, &list)
                           ? find_file(bytes->values, *list.spans, &place)
                           : NULL;
    const char *first = file && !list.spans->count ? first_empty_file(place) : file;
    stl_span_list_clear(&list);
    struct stl_row_origin origin;
    if (first != file)
        snprintf(origin.text, sizeof origin.text,
                 "row %" PRIu64 " (among the empty files %s to %s)", row, QUOTED(first),
                 QUOTED(file));
    else if (file)
        snprintf(origin.text, sizeof origin.text, "row %" PRIu64 " (the file %s)", row,
                 QUOTED(file));
    else if (place.source && !place.source->set && !stl_source_in_memory(place.source))
        snprintf(origin.text, sizeof origin.text, "row %" PRIu64 " (at offset %" PRIu64 " of %s)",
                 row, place.offset, QUOTED(place.source->name));
    else
        snprintf(origin.text, sizeof origin.text, "row %" PRIu64 " (from %s)", row,
                 QUOTED(place.source ? place.source->name : stl_array_name(bytes)));
    return origin;
}
