#include "cache/row_index.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/math.h"
#include "base/system.h"

/* An entry describes one slot. Its high 24 bits are the unit's tag, which tells it from the set's
 * other units. Then come four bits for the state, and four that count its uses. */
enum state { EMPTY, FILLING, VALID, DRAINING };
#define TAG_SHIFT 8
#define STATE_SHIFT 4
#define MOST_USES 15U
#define MOST_TAGS (UINT64_C(1) << (32 - TAG_SHIFT))

/* The units that missed share these counters, of four bits each, by a hash of their tag. */
#define MISS_COUNTERS 62

/* A set halves all its counts after this many misses, so that old uses fade. */
#define RECENT_MISSES 32
#define FREQUENT_MISSES 128

/* The longest gap between two samples of the lookups. */
#define MOST_UNITS_SKIPPED (24 * STL_ROW_LOOKUPS)

#define MOST_CHANGING (UINT64_C(1) << 21)

struct stl_row_set {
    uint32_t entries[STL_SET_SLOTS];
    uint8_t miss_counts[MISS_COUNTERS / 2];
    uint8_t misses; /* since the counts were halved */
};

/* Where a unit belongs. */
struct key {
    uint32_t set;
    uint32_t tag;
};

static uint32_t make_entry(uint32_t tag, enum state state, uint32_t uses)
{
    return tag << TAG_SHIFT | (uint32_t)state << STATE_SHIFT | uses;
}

static enum state state_of(uint32_t entry)
{
    return entry >> STATE_SHIFT & 15;
}

static uint32_t uses_of(uint32_t entry)
{
    return entry & MOST_USES;
}

static uint32_t with_state(uint32_t entry, enum state state)
{
    return make_entry(entry >> TAG_SHIFT, state, uses_of(entry));
}

/* Slots are numbered through all sets' first entries, then their second ones, and so on. So a cache
 * that holds few rows needs memory only for its first slots. */
static uint32_t slot_of(const struct stl_row_index *index, uint32_t set, uint32_t way)
{
    return (uint32_t)(way * index->set_count + set);
}

static uint32_t *entry_of(const struct stl_row_index *index, uint32_t slot)
{
    const uint32_t sets = (uint32_t)index->set_count;
    return &index->sets[slot % sets].entries[slot / sets];
}

bool stl_row_index_can_work(uint64_t slots, uint64_t units)
{
    return slots >= STL_SET_SLOTS && slots <= UINT32_MAX &&
           stl_div_up(units, slots / STL_SET_SLOTS) <= MOST_TAGS;
}

uint64_t stl_row_index_bytes(uint64_t slots)
{
    return slots / STL_SET_SLOTS * sizeof(struct stl_row_set) +
           stl_min(slots, MOST_CHANGING) * sizeof(uint32_t);
}

int stl_row_index_init(struct stl_row_index *index, uint64_t slots, enum stl_row_policy policy,
                       stl_error *err)
{
    index->policy = policy;
    index->set_count = slots / STL_SET_SLOTS;
    index->changing_capacity = stl_min(slots, MOST_CHANGING);
    index->changing = calloc(index->changing_capacity, sizeof *index->changing);
    if (!index->changing)
        return stl_fail_memory(err);
    /* Huge pages, because lookups go all over the sets. */
    return stl_pages_map((void **)&index->sets, index->set_count * sizeof *index->sets, err);
}

void stl_row_index_clear(struct stl_row_index *index)
{
    stl_pages_unmap(index->sets, index->set_count * sizeof *index->sets);
    free(index->changing);
}

static uint32_t hash_tag(uint32_t tag)
{
    const uint32_t x = tag * 0x9e3779b1U;
    return (x ^ x >> 15) * 0x85ebca6bU;
}

/* Each stretch of `set_count` units is dealt out to the sets once, starting at a set that depends
 * on the stretch. So all sets have equally many units, and evenly spaced units do not share one. */
static struct key key_of(const struct stl_row_index *index, uint64_t unit)
{
    const uint64_t sets = index->set_count;
    const uint32_t tag = (uint32_t)(unit / sets);
    const uint64_t set = unit - tag * sets + (hash_tag(tag) * sets >> 32);
    return (struct key){(uint32_t)(set < sets ? set : set - sets), tag};
}

static void halve_counts(struct stl_row_set *set)
{
    for (size_t i = 0; i < STL_SET_SLOTS; i++)
        set->entries[i] = (set->entries[i] & ~MOST_USES) | uses_of(set->entries[i]) / 2;
    for (size_t i = 0; i < sizeof set->miss_counts; i++)
        set->miss_counts[i] = set->miss_counts[i] >> 1 & 0x77;
    set->misses = 0;
}

/* Counts a miss, and returns about how often the unit has missed lately. */
static uint32_t count_miss(struct stl_row_set *set, uint32_t tag, enum stl_row_policy policy)
{
    if (++set->misses >= (policy == STL_KEEP_RECENT ? RECENT_MISSES : FREQUENT_MISSES))
        halve_counts(set);
    const uint32_t counter = hash_tag(tag) % MISS_COUNTERS, shift = counter % 2 * 4;
    uint8_t *pair = &set->miss_counts[counter / 2];
    if ((*pair >> shift & MOST_USES) < MOST_USES)
        *pair = (uint8_t)(*pair + (1U << shift));
    return *pair >> shift & MOST_USES;
}

/* What a set has to offer to a unit that missed. STL_SET_SLOTS stands for no such entry. */
struct survey {
    uint32_t empty;      /* the first */
    uint32_t least_used; /* of the valid entries */
    uint32_t least_uses;
    uint32_t spare; /* the number that are empty or draining */
};

static struct survey survey_set(const struct stl_row_set *set)
{
    struct survey survey = {STL_SET_SLOTS, STL_SET_SLOTS, MOST_USES + 1, 0};
    /* Start at a changing entry, so that equal counts do not always cost the same one its slot. */
    for (uint32_t i = 0; i < STL_SET_SLOTS; i++) {
        const uint32_t way = (i + set->misses) % STL_SET_SLOTS, entry = set->entries[way];
        const enum state state = state_of(entry);
        survey.spare += state == EMPTY || state == DRAINING;
        if (state == EMPTY && way < survey.empty)
            survey.empty = way;
        if (state == VALID && uses_of(entry) < survey.least_uses) {
            survey.least_used = way;
            survey.least_uses = uses_of(entry);
        }
    }
    return survey;
}

static void begin_change(struct stl_row_index *index, uint32_t slot)
{
    index->changing[index->changes_begun++ % index->changing_capacity] = slot;
}

/* Gives a unit an empty entry, if its slot has memory. */
static struct stl_row_result fill_entry(struct stl_row_index *index, struct key key, uint32_t way,
                                        uint32_t uses)
{
    const uint32_t slot = slot_of(index, key.set, way);
    if (slot >= index->usable_slots) {
        index->wanted_slots = stl_max(index->wanted_slots, (uint64_t)slot + 1);
        return (struct stl_row_result){STL_ROW_MISS, 0};
    }
    index->sets[key.set].entries[way] = make_entry(key.tag, FILLING, uses);
    begin_change(index, slot);
    return (struct stl_row_result){STL_ROW_FILL, slot};
}

static void evict_entry(struct stl_row_index *index, uint32_t set, uint32_t way)
{
    index->sets[set].entries[way] = make_entry(0, DRAINING, 0);
    index->valid_slots--;
    begin_change(index, slot_of(index, set, way));
}

/* Decides whether to keep a unit that missed. An evicted slot cannot be filled at once, so a unit
 * that finds none empty only makes room for the next. To keep every miss, STL_KEEP_RECENT holds one
 * slot of each set spare. */
static struct stl_row_result handle_miss(struct stl_row_index *index, struct key key)
{
    struct stl_row_set *set = &index->sets[key.set];
    struct stl_row_result result = {STL_ROW_MISS, 0};
    if (index->policy == STL_KEEP_FIRST)
        return key.tag < STL_SET_SLOTS ? fill_entry(index, key, key.tag, 0) : result;

    const uint32_t uses = count_miss(set, key.tag, index->policy);
    const struct survey survey = survey_set(set);
    const bool has_empty = survey.empty < STL_SET_SLOTS;
    /* The counters are shared, and so read a little too high. */
    const bool is_frequent = uses > survey.least_uses + 1;
    const bool is_recent = index->policy == STL_KEEP_RECENT;
    if (has_empty && (is_recent || is_frequent || survey.spare > 1 || uses > 1))
        result = fill_entry(index, key, survey.empty, uses);
    const uint32_t spare = survey.spare - (result.outcome == STL_ROW_FILL);
    const bool needs_room = is_recent ? !spare : is_frequent && !survey.spare;
    if (needs_room && survey.least_used < STL_SET_SLOTS)
        evict_entry(index, key.set, survey.least_used);
    return result;
}

/* The entry of a unit that is valid or filling, or STL_SET_SLOTS. No branch depends on the entries,
 * since the processor could not predict it. */
static uint32_t find_entry(const struct stl_row_set *set, uint32_t tag)
{
    const uint32_t filling = make_entry(tag, FILLING, 0) >> STATE_SHIFT;
    uint32_t found = STL_SET_SLOTS;
    for (uint32_t way = 0; way < STL_SET_SLOTS; way++)
        found ^= (set->entries[way] >> STATE_SHIFT) - filling <= VALID - FILLING
                     ? STL_SET_SLOTS + way
                     : 0;
    return found;
}

/* Looks units up, counts their uses, and decides what to do about each miss. Returns whether more
 * than a quarter of the misses were taken in. */
static bool look_up_and_learn(struct stl_row_index *index, const struct key *keys, size_t count,
                              uint64_t most_fills, struct stl_row_result *results)
{
    uint64_t misses = 0, fills = 0;
    for (size_t i = 0; i < count; i++) {
        struct stl_row_set *set = &index->sets[keys[i].set];
        const uint32_t way = find_entry(set, keys[i].tag);
        results[i] = (struct stl_row_result){STL_ROW_MISS, 0};
        if (way < STL_SET_SLOTS) {
            const uint32_t entry = set->entries[way];
            set->entries[way] = entry + (uses_of(entry) < MOST_USES);
            if (state_of(entry) == VALID)
                results[i] = (struct stl_row_result){STL_ROW_HIT, slot_of(index, keys[i].set, way)};
        } else if (fills < most_fills &&
                   index->changes_begun - index->changes_ended + 2 <= index->changing_capacity) {
            /* A miss may begin two changes: a fill and an eviction. */
            results[i] = handle_miss(index, keys[i]);
            fills += results[i].outcome == STL_ROW_FILL;
            misses++;
        }
    }
    return 4 * fills > misses;
}

/* Looks units up and changes nothing. It has no branch that depends on a hit, and the compiler
 * compares a set's entries all at once. */
static void look_up_only(const struct stl_row_index *index, const struct key *keys, size_t count,
                         struct stl_row_result *results)
{
    static const uint32_t way_plus_one[STL_SET_SLOTS] = {1, 2, 3, 4, 5, 6, 7, 8};
    for (size_t i = 0; i < count; i++) {
        const uint32_t *entries = index->sets[keys[i].set].entries;
        const uint32_t wanted = make_entry(keys[i].tag, VALID, MOST_USES);
        uint32_t found = 0;
        for (uint32_t way = 0; way < STL_SET_SLOTS; way++)
            found |= -(uint32_t)((entries[way] | MOST_USES) == wanted) & way_plus_one[way];
        results[i] = (struct stl_row_result){found ? STL_ROW_HIT : STL_ROW_MISS,
                                             slot_of(index, keys[i].set, found - 1)};
    }
}

/* Learning costs several times what a lookup does, and a sample shows as well which units are
 * frequent. So STL_KEEP_FREQUENT learns from only some calls, unless it is taking many units in.
 * The gaps vary, so that a repeating order of units cannot always escape the sample. */
void stl_row_index_look_up(struct stl_row_index *index, const uint64_t *units, size_t count,
                           uint64_t fills, struct stl_row_result *results)
{
    struct key keys[STL_ROW_LOOKUPS];
    for (size_t i = 0; i < count; i++) {
        keys[i] = key_of(index, units[i]);
        __builtin_prefetch(&index->sets[keys[i].set]);
    }
    if (index->units_to_skip >= count) {
        index->units_to_skip -= count;
        look_up_only(index, keys, count, results);
        return;
    }
    const bool took_many = look_up_and_learn(index, keys, count, fills, results);
    const bool samples =
        index->policy == STL_KEEP_FREQUENT && !took_many && count == STL_ROW_LOOKUPS;
    index->units_to_skip = samples ? hash_tag(++index->samples) % MOST_UNITS_SKIPPED : 0;
}

void stl_row_index_mark(struct stl_row_index *index, uint64_t sequence_number)
{
    /* If the ring of marks is full, the newest is moved on, which only delays its changes. */
    if (index->marks_begun - index->marks_ended < STL_CHANGE_MARKS)
        index->marks_begun++;
    index->marks[(index->marks_begun - 1) % STL_CHANGE_MARKS] =
        (struct stl_change_mark){sequence_number, index->changes_begun};
}

/* Ends the changes before number `end`. A draining slot becomes empty. A filling one becomes valid
 * if its kernel is known to have run, and else empty. */
static void end_changes(struct stl_row_index *index, uint64_t end, bool kernels_ran)
{
    for (; index->changes_ended < end; index->changes_ended++) {
        uint32_t *entry =
            entry_of(index, index->changing[index->changes_ended % index->changing_capacity]);
        const bool filled = kernels_ran && state_of(*entry) == FILLING;
        *entry = filled ? with_state(*entry, VALID) : 0;
        index->valid_slots += filled;
    }
}

void stl_row_index_retire(struct stl_row_index *index, uint64_t sequence_number)
{
    for (; index->marks_ended < index->marks_begun; index->marks_ended++) {
        const struct stl_change_mark mark = index->marks[index->marks_ended % STL_CHANGE_MARKS];
        if (mark.sequence_number > sequence_number)
            break;
        end_changes(index, mark.end, true);
    }
}

void stl_row_index_cancel(struct stl_row_index *index)
{
    end_changes(index, index->changes_begun, false);
    index->marks_ended = index->marks_begun;
}
