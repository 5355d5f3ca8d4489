/* The id map for one side of a random split. docs/rows.md defines it, and its values never change,
 * because a validation set must stay the same from one release to the next.
 *
 * The rows are cut into strata of equal length. The smaller side gets its share of each stratum,
 * rounded up or down, at random places, and the larger side gets the other rows. So each side's
 * rows can be listed in ascending order with no memory for each row, and neighbouring ids lie close
 * together on disk. */
#include "array/id_map.h"
#include "base/math.h"
#include "random.h"

/* Normally a stratum has 256 rows, and its places come from one of a few random patterns. If the
 * smaller side has less than one row in 64, the split is sparse: its strata are just long enough to
 * give that side one or two rows each, whose places are drawn when they are needed. */
#define PATTERN_BITS 8
#define PATTERN_ROWS 256
#define PATTERN_CHOICES 16
#define SPARSE_SHARE (UINT64_C(1) << 58)

#define CHUNK 256

/* The first x rows hold (x * share + offset) / 2^64 rows of a side, where x ends a stratum. */
struct tally {
    uint64_t share;
    uint64_t offset;
};

/* The places in a stratum that belong to this side. */
struct pattern {
    uint8_t places[PATTERN_ROWS];       /* ascending */
    uint8_t places_below[PATTERN_ROWS]; /* how many of them are below each place */
};

struct split {
    struct stl_id_map map;
    uint64_t rows;
    uint64_t key;
    bool is_larger_side;
    bool is_sparse;
    struct tally tally; /* of this side */
    double rows_per_id; /* with the next, the tally's inverse in floating point */
    double id_offset;
    uint32_t stratum_bits; /* the length of a stratum is 2 to this power */
    /* This side has one of two neighbouring numbers of rows in each whole stratum. The first index
     * is that number modulo 2. */
    struct pattern patterns[2][PATTERN_CHOICES];
    struct pattern last_pattern; /* for a last stratum of fewer rows */
};

/* An id, as the stratum that holds it and its rank there. */
struct spot {
    uint64_t first_row; /* of the stratum */
    uint64_t length;
    uint64_t id_count; /* this side's rows in the stratum */
    uint64_t rank;     /* how many of those come before the id */
};

static inline uint64_t count_before(struct tally tally, uint64_t row)
{
    return (uint64_t)(((stl_uint128)row * tally.share + tally.offset) >> 64);
}

/* The rank is below the count only if the id does lie in the stratum that begins at `first_row`. */
static inline struct spot try_stratum(struct tally tally, uint64_t first_row, uint64_t length,
                                      uint64_t id)
{
    const uint64_t first_id = count_before(tally, first_row);
    return (struct spot){first_row, length, count_before(tally, first_row + length) - first_id,
                         id - first_id};
}

/* Finds an id by stepping from the stratum that holds `row`. */
static struct spot search_spot(const struct split *split, uint64_t row, uint64_t id)
{
    const uint64_t length = UINT64_C(1) << split->stratum_bits;
    for (row = stl_align_down(stl_min(row, split->rows - 1), length);;) {
        const struct spot spot =
            try_stratum(split->tally, row, stl_min(length, split->rows - row), id);
        if (spot.rank < spot.id_count)
            return spot;
        row = id < count_before(split->tally, row) ? row - length : row + length;
    }
}

/* Estimates each id's stratum in floating point. Only the last stratum, and the rare estimate that
 * is wrong, need a search. */
static void find_spots(const struct split *split, const uint64_t *ids, size_t count,
                       struct spot *restrict spots)
{
    const uint64_t length = UINT64_C(1) << split->stratum_bits;
    const uint64_t whole_strata_end = stl_align_down(split->rows, length);
    for (size_t i = 0; i < count; i++) {
        const double estimate = ((double)(int64_t)ids[i] + split->id_offset) * split->rows_per_id;
        const uint64_t row = estimate < 0x1p63 ? (uint64_t)(int64_t)estimate : INT64_MAX;
        spots[i] = try_stratum(split->tally, stl_align_down(row, length), length, ids[i]);
        if (row >= whole_strata_end || spots[i].rank >= spots[i].id_count)
            spots[i] = search_spot(split, row, ids[i]);
    }
}

/* An id's place in a stratum of up to 256 rows. The pattern is rotated at random, which makes every
 * place equally likely, however few patterns there are to choose from. */
static inline uint64_t place_by_pattern(const struct split *split, struct spot spot)
{
    if (spot.length < PATTERN_ROWS)
        return split->last_pattern.places[spot.rank];
    const uint64_t random = stl_derive(split->key, spot.first_row);
    const struct pattern *pattern = &split->patterns[spot.id_count % 2][random % PATTERN_CHOICES];
    const uint64_t rotation = random >> (64 - PATTERN_BITS);
    const uint64_t index = pattern->places_below[rotation] + spot.rank;
    const uint64_t wrapped = stl_min(index, index - spot.id_count);
    return (pattern->places[wrapped] - rotation) % PATTERN_ROWS;
}

/* An id's place in a stratum of a sparse split. The smaller side has up to two rows there. One that
 * it lacks gets the place UINT64_MAX, by a mask, because a branch would often be guessed wrong. */
static inline uint64_t place_by_draws(const struct split *split, struct spot spot)
{
    const uint64_t count = split->is_larger_side ? spot.length - spot.id_count : spot.id_count;
    const uint64_t random = stl_derive(split->key, spot.first_row);
    const uint64_t first = stl_scale(random, spot.length) | -(uint64_t)(count < 1);
    uint64_t second = stl_scale(stl_mix(random), spot.length - 1);
    second = (second + (second >= first)) | -(uint64_t)(count < 2);
    const uint64_t low = stl_min(first, second), high = first ^ second ^ low;
    if (!split->is_larger_side)
        return spot.rank ? high : low;
    const uint64_t place = spot.rank + (spot.rank >= low);
    return place + (place >= high);
}

/* Works in two short loops, because the processor overlaps their steps better than one long loop's.
 */
static void apply_split(const struct stl_id_map *map, uint64_t *restrict ids, size_t count)
{
    const struct split *split = (const struct split *)map;
    struct spot spots[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK, ids += CHUNK) {
        const size_t length = stl_min(count - done, CHUNK);
        find_spots(split, ids, length, spots);
        if (split->is_sparse)
            for (size_t i = 0; i < length; i++)
                ids[i] = spots[i].first_row + place_by_draws(split, spots[i]);
        else
            for (size_t i = 0; i < length; i++)
                ids[i] = spots[i].first_row + place_by_pattern(split, spots[i]);
    }
}

/* The rows ascend, so those of the first and the last id bound all the others. */
static void cover_split(const struct stl_id_map *map, struct stl_range ids, uint64_t base,
                        struct stl_range_list *rows)
{
    if (stl_spacing_is_within(map->spacing, rows->gap)) {
        uint64_t ends[] = {ids.first, ids.first + ids.count - 1};
        apply_split(map, ends, 2);
        stl_range_list_add(rows, base + ends[0], ends[1] - ends[0] + 1);
        return;
    }
    for (uint64_t i = 0; i < ids.count; i++) {
        uint64_t row = ids.first + i;
        apply_split(map, &row, 1);
        stl_range_list_add(rows, base + row, 1);
    }
}

static bool splits_equal(const struct stl_id_map *a, const struct stl_id_map *b)
{
    const struct split *x = (const struct split *)a, *y = (const struct split *)b;
    return x->rows == y->rows && x->key == y->key && x->is_larger_side == y->is_larger_side;
}

/* Fills in a pattern in which this side has `id_count` of `length` places. The smaller side's
 * places are drawn by Floyd's method of sampling without replacement, so all choices are equally
 * likely. */
static void draw_pattern(struct pattern *pattern, uint64_t key, uint64_t length, uint64_t id_count,
                         bool is_larger_side)
{
    bool drawn[PATTERN_ROWS] = {false};
    const uint64_t smaller_count = is_larger_side ? length - id_count : id_count;
    for (uint64_t top = length - smaller_count; top < length; top++) {
        const uint64_t place = stl_scale(stl_derive(stl_derive(key, smaller_count), top), top + 1);
        drawn[drawn[place] ? top : place] = true;
    }
    for (size_t place = 0, below = 0; place < length; place++) {
        pattern->places_below[place] = (uint8_t)below;
        pattern->places[below] = (uint8_t)place;
        below += drawn[place] != is_larger_side;
    }
}

/* Draws the pattern of the last stratum, and those from which the whole strata choose. */
static void draw_patterns(struct split *split, uint64_t key)
{
    const uint64_t last_length = split->rows % PATTERN_ROWS;
    const struct spot last = try_stratum(split->tally, split->rows - last_length, last_length, 0);
    draw_pattern(&split->last_pattern, stl_derive(key, PATTERN_CHOICES), last_length, last.id_count,
                 split->is_larger_side);
    const uint64_t fewest = stl_scale(split->tally.share, PATTERN_ROWS);
    for (uint64_t count = fewest; count <= fewest + 1 && split->rows >= PATTERN_ROWS; count++)
        for (uint64_t i = 0; i < PATTERN_CHOICES; i++)
            draw_pattern(&split->patterns[count % 2][i], stl_derive(key, i), PATTERN_ROWS, count,
                         split->is_larger_side);
}

struct stl_id_map *stl_id_map_from_split(uint64_t rows, uint64_t first_count, uint64_t key,
                                         bool second_side)
{
    static const struct stl_id_map_ops ops = {apply_split, cover_split, splits_equal, NULL};
    const uint64_t count = second_side ? rows - first_count : first_count;
    struct split *split = stl_id_map_allocate(sizeof *split, &ops, count);
    if (!split)
        return NULL;

    /* The share is rounded up, and the random offset leaves room for the excess that this adds over
     * all rows, so that the tally ends at exactly the side's count. */
    const uint64_t smaller = stl_min(first_count, rows - first_count);
    const uint64_t share = (uint64_t)((((stl_uint128)smaller << 64) + rows - 1) / rows);
    const uint64_t offset = stl_scale(stl_derive(key, 0), ~(share * rows));

    split->rows = rows;
    split->key = stl_derive(key, 1);
    split->is_larger_side = second_side == (first_count == smaller);
    split->is_sparse = share < SPARSE_SHARE;
    split->tally =
        split->is_larger_side ? (struct tally){-share, ~offset} : (struct tally){share, offset};
    split->rows_per_id = 0x1p64 / (double)split->tally.share;
    split->id_offset = (double)~split->tally.offset * 0x1p-64;
    split->map.spacing = stl_limit_spacing(split->rows_per_id);
    split->stratum_bits = split->is_sparse ? (uint32_t)__builtin_clzll(share) + 1 : PATTERN_BITS;
    if (!split->is_sparse)
        draw_patterns(split, stl_derive(key, 2));
    return &split->map;
}
