/* A track is the stored bytes behind one field, or behind several that lie together, such as
 * w[:, :-1] and w[:, 1:]. Its rows are read once.
 *
 * A row is one piece, or several where reading across its gaps would be wasteful. A unit is one
 * piece of one row, numbered row * piece_count + piece. */
#ifndef STL_PLAN_TRACK_H
#define STL_PLAN_TRACK_H

#include "array/array.h"
#include "plan/read_plan.h"

struct stl_track {
    const stl_array *array; /* the first of its fields */
    uint64_t group_count;   /* of the array's row map */
    struct stl_pattern pieces;
    uint64_t piece_count;
    int64_t low;          /* from a piece's first element in `array` to the first byte read */
    uint64_t span;        /* the bytes read for a piece */
    uint64_t *first_rows; /* of each shard, and the row count last */

    struct stl_file **files; /* of each shard; set by stl_track_bind, as is the next */
    uint64_t alignment;      /* the largest of theirs */
};

/* Where a field finds its elements in a track. */
struct stl_field_layout {
    size_t track;              /* SIZE_MAX if its rows are empty */
    struct stl_pattern within; /* the elements of one piece */
    int64_t origin;            /* from the first element in the track's array to this field's */
};

/* `tracks` and `layouts` have room for `count` entries, zeroed. Clear `*track_count` tracks
 * afterwards, on failure too. */
int stl_tracks_build(stl_array *const *fields, size_t count, struct stl_track *tracks,
                     size_t *track_count, struct stl_field_layout *layouts, stl_error *err);
void stl_track_clear(struct stl_track *track);

void stl_track_bind(struct stl_track *track, const struct stl_files *files);

/* Says where a unit is stored, and sets `*address` to its byte order mark. */
struct stl_extent stl_track_extent(const struct stl_track *track, uint64_t unit, uint64_t *address);

/* The distance between units that are best read together. */
uint64_t stl_track_run_stride(const struct stl_track *track);

/* How many units from `unit` on are that far apart. */
uint64_t stl_track_run_length(const struct stl_track *track, uint64_t unit);

/* About the most buffer that `rows` rows in `ranges` ranges take, with `per_run` more bytes for
 * each run. */
uint64_t stl_track_footprint(const struct stl_track *track, uint64_t rows, uint64_t ranges,
                             uint64_t per_run);

static inline uint64_t stl_track_row_bytes(const struct stl_track *track)
{
    return stl_mul_capped(track->piece_count, track->span);
}

#endif
