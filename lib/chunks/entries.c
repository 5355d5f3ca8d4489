#include "chunks/entries.h"

#include <stdlib.h>

#include "base/error.h"
#include "random.h"

int stl_entries_init(struct stl_chunk_entries *entries, uint64_t bucket_count, uint64_t pool_bytes,
                     stl_error *err)
{
    entries->pool.limit = pool_bytes;
    entries->bucket_count = bucket_count;
    entries->buckets =
        (struct stl_chunk_entry **)calloc(bucket_count, sizeof(struct stl_chunk_entry *));
    return entries->buckets ? 0 : stl_fail_memory(err);
}

/* The pointer to a chunk's entry, which is NULL if it has none. */
static struct stl_chunk_entry **find_link(const struct stl_chunk_entries *entries,
                                          const struct stl_file *file, uint64_t index)
{
    struct stl_chunk_entry **link =
        &entries->buckets[stl_derive((uintptr_t)file, index) & (entries->bucket_count - 1)];
    while (*link && ((*link)->file != file || (*link)->index != index))
        link = &(*link)->next_in_bucket;
    return link;
}

/* Frees an entry that is in no list. */
static void free_entry(struct stl_chunk_entries *entries, struct stl_chunk_entry *entry)
{
    *find_link(entries, entry->file, entry->index) = entry->next_in_bucket;
    stl_buffer_give(&entries->pool, &entry->kept);
    free(entry);
}

void stl_entries_clear(struct stl_chunk_entries *entries)
{
    struct stl_chunk_entry *entry;
    for (int list = 0; list < STL_IN_JOB; list++)
        while ((entry = stl_list_take(&entries->lists[list])))
            free_entry(entries, entry);
    stl_buffer_pool_clear(&entries->pool);
    free((void *)entries->buckets);
}

struct stl_chunk_entry *stl_entries_get(struct stl_chunk_entries *entries, struct stl_file *file,
                                        uint64_t index)
{
    struct stl_chunk_entry **link = find_link(entries, file, index);
    if (*link || !(*link = malloc(sizeof **link)))
        return *link;
    const struct stl_grid *grid = &file->chunks->grid;
    **link = (struct stl_chunk_entry){.file = file,
                                      .index = index,
                                      .list = STL_IN_JOB,
                                      .bytes = stl_grid_count_before(grid, index, grid->bytes)};
    stl_entries_move(entries, *link, STL_PREFETCHED);
    return *link;
}

void stl_entries_move(struct stl_chunk_entries *entries, struct stl_chunk_entry *entry, int list)
{
    if (entry->list != STL_IN_JOB)
        stl_list_remove(&entries->lists[entry->list], &entry->link);
    entry->list = list;
    if (list != STL_IN_JOB)
        stl_list_append(&entries->lists[list], &entry->link);
}

void stl_entries_settle(struct stl_chunk_entries *entries, struct stl_chunk_entry *entry)
{
    int urgency = STL_PRIORITIES;
    for (const struct stl_link *link = entry->pieces.first; link; link = link->next) {
        const int priority = (int)((const struct stl_piece *)link)->read->group->priority;
        urgency = priority < urgency ? priority : urgency;
    }
    if (!entry->is_decoded)
        stl_buffer_give(&entries->pool, &entry->kept);
    if (entry->pieces.first) {
        stl_entries_move(entries, entry, entry->is_decoded ? STL_TO_COPY : urgency);
    } else if (entry->is_decoded && (entry->is_reread || entry->bytes_asked < entry->bytes)) {
        stl_entries_move(entries, entry, STL_KEPT);
    } else {
        stl_entries_move(entries, entry, STL_IN_JOB);
        free_entry(entries, entry);
    }
}

bool stl_entries_make_room(struct stl_chunk_entries *entries, uint64_t bytes)
{
    while (entries->pool.used_bytes + bytes > entries->pool.limit) {
        struct stl_chunk_entry *oldest = stl_list_take(&entries->lists[STL_KEPT]);
        if (!oldest)
            return false;
        free_entry(entries, oldest);
    }
    return true;
}

void stl_piece_copy(const struct stl_piece *piece, uint64_t index, const uint8_t *decoded)
{
    const struct stl_chunk_read *read = piece->read;
    const struct stl_chunks *chunks = read->file->chunks;
    if (chunks->ops->copy)
        chunks->ops->copy(chunks, index, decoded, read->bytes, read->out);
    else
        stl_grid_copy(&chunks->grid, index, decoded, read->bytes, read->out);
}
