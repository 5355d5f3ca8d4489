/* A track is the stored bytes behind one field, or behind several that lie together, such as
 * w[:, :-1] and w[:, 1:]. Its rows are read once.
 *
 * A row is read as one piece, or as several if it has gaps that are too large to read across. A
 * unit is one piece of one row, and has the number row * piece_count + piece. A run is consecutive
 * units that lie evenly spaced and close together in one file, so that one read gets them all.
 *
 * The track of a ragged, padded or packed field is spanned. Its rows are the field's items, and
 * each of the loader's ids has any number of them. */
#ifndef STL_ARRAY_TRACK_H
#define STL_ARRAY_TRACK_H

#include "array/array.h"
#include "array/item_sample.h"
#include "storage/read_plan.h"

struct stl_track {
    const stl_array *array; /* plain: the first field, or part of a field, that uses the track */
    struct stl_selection *selection; /* owned; NULL if the loader's id i is row i of `array` */
    uint64_t group_count;            /* the rows in a group of the array's row map */
    struct stl_pattern pieces;       /* where each piece begins within a row */
    uint64_t piece_count;
    int64_t low;          /* from a piece's first element in `array` to the first byte read */
    uint64_t piece_bytes; /* the bytes read for a piece */
    uint64_t run_stride;  /* from one unit of a run to the next; 0 if each is a run of its own */
    const struct stl_sequences *sequences; /* of the first field; NULL unless it is spanned */
    struct stl_row_items items;            /* of a typical id; 1 unless the track is spanned */
    bool is_encoded; /* it has images that the host decodes, so no cache may put it on the GPU */
    uint64_t *first_rows; /* of each shard, and the row count last */

    struct stl_file **files; /* of each shard; set by stl_track_bind, as is the next */
    uint64_t alignment;      /* the largest of theirs */
};

/* Says how one part of a field gets its elements from a track. A field has an output for each of
 * its parts, and each of its rows comes from exactly one of them. A field whose rows have no bytes
 * has no output. */
struct stl_output {
    size_t field;
    size_t track;
    const stl_array *array;    /* the part, which has the stored dtype and the conversions */
    struct stl_pattern within; /* the elements of one piece */
    uint64_t row_bytes;        /* of the field in a batch, unless it is spanned */
    int64_t origin;            /* from the first element in the track's array to the part's */
};

/* Finds the tracks and the outputs of the fields, which must outlive them. The outputs are in the
 * order of their fields. On failure too, pass the tracks to stl_tracks_destroy and free the
 * outputs. */
int stl_tracks_build(stl_array *const *fields, size_t count, struct stl_track **tracks,
                     size_t *track_count, struct stl_output **outputs, size_t *output_count,
                     stl_error *err);
void stl_tracks_destroy(struct stl_track *tracks, size_t count);

/* Looks up the open file of each shard, which the calls below need. */
void stl_track_bind(struct stl_track *track, const struct stl_files *files);

/* Says where a unit is stored. Sets `*address` to STL_ADDRESS_SWAPPED if its bytes are in the other
 * order, and else to 0. The read plan later adds the place where they arrive. */
struct stl_extent stl_track_extent(const struct stl_track *track, uint64_t unit, uint64_t *address);

/* The source of a row, and the offset of its first element. The track need not be bound. */
const struct stl_source *stl_track_source(const struct stl_track *track, uint64_t row,
                                          uint64_t *offset);

/* How many unwanted rows a cache keeps to join two that are wanted. This is the `gap` for
 * stl_selection_cover. It is 0 for a track whose rows are not read together anyway, and large for
 * windows that overlap. */
uint64_t stl_track_gap_rows(const struct stl_track *track);

/* How many units the run has from `unit` on. */
uint64_t stl_track_run_length(const struct stl_track *track, uint64_t unit);

/* Estimates, on the high side, the buffer that it takes to read `rows` rows that lie in `ranges`
 * ranges. That includes the gaps within runs, their alignment, and `per_run` more bytes for each
 * run. */
uint64_t stl_track_footprint(const struct stl_track *track, uint64_t rows, uint64_t ranges,
                             uint64_t per_run);

static inline uint64_t stl_track_row_bytes(const struct stl_track *track)
{
    return stl_mul_capped(track->piece_count, track->piece_bytes);
}

/* The stored bytes that one of the loader's ids typically needs. */
static inline uint64_t stl_track_id_bytes(const struct stl_track *track)
{
    return stl_mul_capped(stl_track_row_bytes(track), track->items.whole);
}

#endif
