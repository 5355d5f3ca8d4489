/* Packs documents into rows of one length. Saved states count these rows, so the result for given
 * lengths never changes.
 *
 * A document is cut into pieces of at most that length. The pieces are packed in groups, so that
 * the block shuffle finds a group's rows in one stretch of the file. A group takes the next pieces
 * until they would fill its rows. From the longest piece down, each goes into the fullest row that
 * has room for it, or else begins a row. The group keeps its number of the fullest rows, and passes
 * the few other pieces on to the next group. */
#include <string.h>

#include "array/sequences.h"
#include "base/grow.h"

/* A group has about this many items. Its rows are a power of two between these limits. */
#define GROUP_ITEMS (UINT64_C(1) << 20)
#define LEAST_GROUP_ROWS 64
#define MOST_GROUP_ROWS 4096

/* The reach of packed sequences. It also holds their rows. */
struct packed_rows {
    struct stl_id_map map;
    struct stl_id_map *documents; /* their reach; one reference */
    struct stl_span_list rows;
};

/* ---- Packing ---- */

/* A piece to place, or a row with room left: how many items, and which one it is. */
struct sized {
    uint64_t items;
    size_t index;
};

struct draft_row {
    uint64_t pieces;
    bool is_kept;
    size_t next_span; /* where its next piece goes in the result, plus one; 0 before the first */
};

struct packer {
    uint64_t length;
    uint64_t group_rows;
    struct stl_span_list *result;

    struct stl_range *pieces; /* that wait for a row, in the order of the documents */
    size_t piece_count;
    size_t piece_capacity;
    uint64_t waiting_items;
};

/* A group's working lists. Each has room for an entry for every waiting piece. */
struct group {
    struct sized *by_length; /* the pieces */
    size_t *row_of;          /* each piece */
    struct sized *by_room;   /* the rows, the fullest last; it grows towards lower addresses */
    struct draft_row *rows;
    size_t row_count;
};

static int compare_longest_first(const void *left, const void *right)
{
    const struct sized *a = left, *b = right;
    return a->items != b->items ? stl_compare(b->items, a->items) : stl_compare(a->index, b->index);
}

/* How many of the first `count` rows of `by_room` have room for at least `items`. */
static size_t count_rows_with_room(const struct sized *by_room, size_t count, uint64_t items)
{
    size_t low = 0;
    while (low < count) {
        const size_t middle = low + (count - low) / 2;
        if (by_room[middle].items >= items)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

static void place_piece(struct group *group, struct sized piece, uint64_t length)
{
    size_t fitting = count_rows_with_room(group->by_room, group->row_count, piece.items);
    if (!fitting) {
        *--group->by_room = (struct sized){length, group->row_count++};
        fitting = 1;
    }
    /* Take the room, and move the row back to its place among the fuller ones. */
    struct sized *at = &group->by_room[fitting - 1];
    const struct sized row = {at->items - piece.items, at->index};
    const size_t passed = count_rows_with_room(at + 1, group->row_count - fitting, row.items + 1);
    memmove(at, at + 1, passed * sizeof *at);
    at[passed] = row;
    group->row_of[piece.index] = row.index;
    group->rows[row.index].pieces++;
}

/* Appends the kept rows to the result, in the order of their first pieces. The other pieces wait.
 */
static bool append_rows(struct packer *packer, const struct group *group)
{
    struct stl_span_list *result = packer->result;
    const size_t count = packer->piece_count;
    packer->piece_count = packer->waiting_items = 0;
    for (size_t i = 0; i < count; i++) {
        struct draft_row *row = &group->rows[group->row_of[i]];
        if (!row->is_kept) {
            packer->waiting_items += packer->pieces[i].count;
            packer->pieces[packer->piece_count++] = packer->pieces[i];
            continue;
        }
        if (!row->next_span) {
            row->next_span = result->count + 1;
            if (!stl_span_list_add(result, 1, row->pieces))
                return false;
        }
        result->spans[row->next_span++ - 1] = packer->pieces[i];
    }
    return true;
}

/* Packs the waiting pieces, and keeps up to `most_rows` rows. Returns false if memory runs out. */
static bool pack_group(struct packer *packer, uint64_t most_rows)
{
    const size_t count = packer->piece_count;
    struct sized *rooms = calloc(count, sizeof *rooms);
    struct group group = {.by_length = calloc(count, sizeof *group.by_length),
                          .row_of = calloc(count, sizeof *group.row_of),
                          .rows = calloc(count, sizeof *group.rows)};
    bool done = group.by_length && group.row_of && rooms && group.rows;
    if (done) {
        group.by_room = rooms + count;
        for (size_t i = 0; i < count; i++)
            group.by_length[i] = (struct sized){packer->pieces[i].count, i};
        qsort(group.by_length, count, sizeof *group.by_length, compare_longest_first);
        for (size_t i = 0; i < count; i++)
            place_piece(&group, group.by_length[i], packer->length);
        for (size_t i = stl_sub_capped(group.row_count, most_rows); i < group.row_count; i++)
            group.rows[group.by_room[i].index].is_kept = true;
        done = append_rows(packer, &group);
    }
    free(group.by_length);
    free(group.row_of);
    free(rooms);
    free(group.rows);
    return done;
}

static bool add_document(struct packer *packer, struct stl_range document)
{
    for (uint64_t done = 0; done < document.count; done += packer->length) {
        if (!STL_GROW(packer->pieces, packer->piece_capacity, packer->piece_count + 1))
            return false;
        const uint64_t items = stl_min(document.count - done, packer->length);
        packer->pieces[packer->piece_count++] = (struct stl_range){document.first + done, items};
        packer->waiting_items += items;
        if (packer->waiting_items >= stl_mul_capped(packer->group_rows, packer->length) &&
            !pack_group(packer, packer->group_rows))
            return false;
    }
    return true;
}

static bool pack_documents(struct packer *packer, const struct stl_sequences *documents)
{
    struct stl_span_list list = {0};
    bool done = true;
    for (uint64_t first = 0; done && first < documents->rows; first += list.rows) {
        done = stl_sequences_list_from(documents, first, &list);
        for (size_t i = 0; done && i < list.count; i++)
            done = add_document(packer, list.spans[i]);
    }
    done = done && (!packer->piece_count || pack_group(packer, UINT64_MAX));
    stl_span_list_clear(&list);
    free(packer->pieces);
    return done;
}

/* ---- The packed rows ---- */

static void apply(const struct stl_id_map *map, uint64_t *ids, size_t count)
{
    const struct stl_span_list *rows = &((const struct packed_rows *)map)->rows;
    for (size_t i = 0; i < count; i++)
        ids[i] = rows->spans[stl_span_list_row_start(rows, ids[i])].first;
}

/* All rows together hold exactly the documents, whose ranges are much quicker to find. */
static void cover(const struct stl_id_map *map, struct stl_range ids, uint64_t base,
                  struct stl_range_list *items)
{
    const struct packed_rows *packed = (const struct packed_rows *)map;
    const struct stl_span_list *rows = &packed->rows;
    if (ids.count == map->count) {
        const struct stl_id_map *documents = packed->documents;
        documents->ops->cover(documents, (struct stl_range){0, documents->count}, base, items);
        return;
    }
    const size_t end = rows->row_ends[ids.first + ids.count - 1];
    for (size_t i = stl_span_list_row_start(rows, ids.first); i < end; i++)
        stl_range_list_add(items, base + rows->spans[i].first, rows->spans[i].count);
}

static bool equal(const struct stl_id_map *a, const struct stl_id_map *b)
{
    const struct stl_span_list *x = &((const struct packed_rows *)a)->rows;
    const struct stl_span_list *y = &((const struct packed_rows *)b)->rows;
    return x->count == y->count &&
           (!x->count || (memcmp(x->spans, y->spans, x->count * sizeof *x->spans) == 0 &&
                          memcmp(x->row_ends, y->row_ends, x->rows * sizeof *x->row_ends) == 0));
}

static void clear(struct stl_id_map *map)
{
    stl_id_map_release(((struct packed_rows *)map)->documents);
    stl_span_list_clear(&((struct packed_rows *)map)->rows);
}

static void list_rows(const struct stl_sequences *sequences, const uint64_t *ids, size_t count,
                      struct stl_span_list *list)
{
    const struct stl_span_list *rows = &((const struct packed_rows *)sequences->reach)->rows;
    for (size_t i = 0; i < count; i++) {
        const size_t start = stl_span_list_row_start(rows, ids[i]);
        const size_t pieces = rows->row_ends[ids[i]] - start;
        struct stl_range *spans = stl_span_list_add(list, 1, pieces);
        if (!spans)
            return;
        memcpy(spans, rows->spans + start, pieces * sizeof *spans);
    }
}

struct stl_sequences *stl_sequences_pack(struct stl_sequences *documents, uint64_t length)
{
    static const struct stl_id_map_ops map_ops = {apply, cover, equal, clear};
    static const struct stl_sequences_ops ops = {.list = list_rows};
    struct packed_rows *packed = stl_id_map_allocate(sizeof *packed, &map_ops, 0);
    if (!packed)
        return NULL;
    packed->documents = stl_id_map_retain(documents->reach);
    struct packer packer = {length, MOST_GROUP_ROWS, .result = &packed->rows};
    while (packer.group_rows > LEAST_GROUP_ROWS && packer.group_rows > GROUP_ITEMS / length)
        packer.group_rows /= 2;
    if (!pack_documents(&packer, documents)) {
        stl_id_map_release(&packed->map);
        return NULL;
    }
    const struct stl_span_list *rows = &packed->rows;
    packed->map.count = rows->rows;
    packed->map.spacing = stl_limit_spacing((double)length);
    packed->map.depth = documents->reach->depth + 1;
    struct stl_sequences *sequences = stl_sequences_allocate(sizeof *sequences, &ops, &packed->map);
    if (!sequences)
        return NULL;
    sequences->longest = length;
    sequences->group_rows = packer.group_rows;
    for (size_t row = 0; row < rows->rows; row++)
        sequences->most_spans = stl_max(sequences->most_spans,
                                        rows->row_ends[row] - stl_span_list_row_start(rows, row));
    return sequences;
}
