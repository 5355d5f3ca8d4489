/* The chunks that a decoder knows of: those that reads wait for, and those that it keeps decoded.
 * All of this belongs to the reader thread, except for what a running job has been given. */
#ifndef STL_CHUNKS_ENTRIES_H
#define STL_CHUNKS_ENTRIES_H

#include "chunks/buffers.h"
#include "chunks/chunks.h"
#include "chunks/list.h"
#include "storage/queue.h"

/* One read of decoded rows. */
struct stl_chunk_read {
    struct stl_link link;
    struct stl_read_group *group;
    struct stl_file *file;
    struct stl_range bytes;
    uint8_t *out;
    struct stl_range chunks; /* that are still to be looked up */
    uint64_t pieces;         /* that have not been copied */
};

/* What one read needs of one chunk. */
struct stl_piece {
    struct stl_link link;
    struct stl_chunk_read *read;
    bool is_whole; /* it is all of the chunk */
};

/* The lists that an entry can be in, the most urgent first. The first are the read queue's
 * priorities. An entry that is part of a job is in none. */
enum stl_entry_list {
    STL_PREFETCHED = STL_PRIORITIES, /* no read waits for it yet */
    STL_TO_COPY,                     /* it is decoded, and reads wait for it */
    STL_KEPT,                        /* it is decoded and idle; the least recently used is first */
    STL_IN_JOB
};

struct stl_chunk_entry {
    struct stl_link link;
    struct stl_chunk_entry *next_in_bucket;
    struct stl_file *file;
    uint64_t index;
    int list;                     /* an stl_priority or an stl_entry_list */
    struct stl_list pieces;       /* that no job has yet */
    struct stl_chunk_buffer kept; /* the decoded chunk, or room for it; may be zeroed */
    bool is_decoded;              /* so `kept` is valid */

    /* A chunk is dropped as soon as reads have gone through it once, from start to end. */
    uint64_t bytes;       /* of the rows in it */
    uint64_t bytes_asked; /* from its start, without a gap */
    bool is_reread;       /* some bytes were asked for twice, so more may be */
    bool was_asked;
};

struct stl_chunk_entries {
    struct stl_chunk_entry **buckets;
    uint64_t bucket_count; /* a power of two */
    struct stl_list lists[STL_IN_JOB];
    struct stl_buffer_pool pool;
};

/* Readies a zeroed table. Clear it afterwards, on failure too, once no entry has pieces. */
int stl_entries_init(struct stl_chunk_entries *entries, uint64_t bucket_count, uint64_t pool_bytes,
                     stl_error *err);
void stl_entries_clear(struct stl_chunk_entries *entries);

/* Finds a chunk's entry, or adds one to STL_PREFETCHED. Returns NULL if memory runs out. */
struct stl_chunk_entry *stl_entries_get(struct stl_chunk_entries *entries, struct stl_file *file,
                                        uint64_t index);

/* Moves an entry to the end of a list. */
void stl_entries_move(struct stl_chunk_entries *entries, struct stl_chunk_entry *entry, int list);

/* Puts an entry where it belongs after it has been used, which may be to free it. */
void stl_entries_settle(struct stl_chunk_entries *entries, struct stl_chunk_entry *entry);

/* Drops kept chunks until `bytes` more fit the pool. Returns whether they do. */
bool stl_entries_make_room(struct stl_chunk_entries *entries, uint64_t bytes);

/* Copies a decoded chunk's part of a read. Any thread may call it. */
void stl_piece_copy(const struct stl_piece *piece, uint64_t index, const uint8_t *decoded);

#endif
