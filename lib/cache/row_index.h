/* A row index decides which units a cache of hot rows keeps, and remembers where each one is.
 *
 * Every unit belongs to one set of eight slots, so a lookup reads one cache line. The set counts
 * the recent uses of its units, and roughly those of the units that missed. It keeps the most used.
 *
 * Kernels read and write the slots later, so a slot goes through four states:
 *
 *     empty -> filling -> valid -> draining -> empty
 *
 * A kernel is writing a filling slot, and may still be reading a draining one. Both states end when
 * the rows that were being looked up as they began are retired. */
#ifndef STL_CACHE_ROW_INDEX_H
#define STL_CACHE_ROW_INDEX_H

#include <stdbool.h>

#include "stloader.h"

#define STL_SET_SLOTS 8

enum stl_row_policy {
    /* Keeps the track's first units, and never replaces one. If every row is used once an epoch, no
     * choice of rows is better than another. */
    STL_KEEP_FIRST,
    /* Takes in every unit that misses. This follows a change quickly, and suits a cache whose
     * misses cost far more than its copies. */
    STL_KEEP_RECENT,
    /* Takes in a unit only if it is used more than one that is kept, which saves copies. */
    STL_KEEP_FREQUENT
};

struct stl_row_set;

/* Says that the changes before `end` are over once `sequence_number` is retired. */
struct stl_change_mark {
    uint64_t sequence_number;
    uint64_t end;
};

#define STL_CHANGE_MARKS 1024

struct stl_row_index {
    enum stl_row_policy policy;
    uint64_t set_count;
    struct stl_row_set *sets;
    uint64_t usable_slots; /* only the slots before this have memory yet */
    uint64_t wanted_slots; /* a miss found no slot, but would have with this many usable */
    uint64_t valid_slots;
    uint64_t units_to_skip; /* before the index learns from a lookup again */
    uint32_t samples;       /* the lookups after which it has skipped some */

    /* A ring of the slots that are filling or draining, oldest first, and a ring of its marks. */
    uint32_t *changing;
    uint64_t changing_capacity;
    uint64_t changes_begun;
    uint64_t changes_ended;
    struct stl_change_mark marks[STL_CHANGE_MARKS];
    uint64_t marks_begun;
    uint64_t marks_ended;
};

/* Whether an index of this many slots can tell a track's `units` apart. */
bool stl_row_index_can_work(uint64_t slots, uint64_t units);

uint64_t stl_row_index_bytes(uint64_t slots);

/* Readies a zeroed index. `slots` is a multiple of STL_SET_SLOTS. Clear it afterwards, on failure
 * too. */
int stl_row_index_init(struct stl_row_index *index, uint64_t slots, enum stl_row_policy policy,
                       stl_error *err);
void stl_row_index_clear(struct stl_row_index *index);

/* What a lookup found for one unit. */
enum stl_row_outcome {
    STL_ROW_MISS,
    STL_ROW_HIT, /* it is in the slot */
    STL_ROW_FILL /* a miss, but the caller must have it copied into the slot */
};

struct stl_row_result {
    enum stl_row_outcome outcome;
    uint32_t slot;
};

#define STL_ROW_LOOKUPS 128

/* Looks up at most STL_ROW_LOOKUPS units, of which at most `fills` may get STL_ROW_FILL. */
void stl_row_index_look_up(struct stl_row_index *index, const uint64_t *units, size_t count,
                           uint64_t fills, struct stl_row_result *results);

/* Notes that the lookups so far were for rows before this sequence number. */
void stl_row_index_mark(struct stl_row_index *index, uint64_t sequence_number);

/* Ends the changes for the rows before this sequence number. */
void stl_row_index_retire(struct stl_row_index *index, uint64_t sequence_number);

/* Empties the slots that are changing. No kernel is running, and theirs may never have run. */
void stl_row_index_cancel(struct stl_row_index *index);

#endif
