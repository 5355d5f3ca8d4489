/* One pass through all the record batches of a column. At `open` it checks them, and finds where
 * the rows lie. If the column cannot be read in place, a later pass writes its elements. */
#ifndef STL_FORMAT_ARROW_SURVEY_H
#define STL_FORMAT_ARROW_SURVEY_H

#include "format/arrow_buffers.h"
#include "format/fill.h"
#include "format/row_places.h"

struct stl_arrow_survey {
    /* The caller sets these. */
    struct stl_arrow_column column; /* the survey sets the sizes that were not known */
    struct stl_fill fill;
    const char *label;
    uint64_t most_rows;
    struct stl_row_places *places; /* receives the rows and the batches; may be NULL */
    uint8_t *out;                  /* receives the elements; may be NULL */
    uint64_t out_elements;         /* the room in `out` */

    /* The results, which start as zeros. */
    uint64_t rows;
    uint64_t elements;
    bool needs_decoding; /* else each batch has its elements end to end */
    bool lacked_size;    /* a null was filled before its size was known, so `elements` is wrong */

    /* With `places`: the buffer of each of its batches, for the caller to free. */
    struct stl_arrow_place *buffers;
    size_t buffer_capacity;
};

int stl_arrow_survey_column(struct stl_arrow_survey *survey, struct stl_arrow_file *file,
                            stl_error *err);

#endif
