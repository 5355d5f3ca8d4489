/* Goes through a column's rows in one record batch, from level to level down to the elements. This
 * checks the offsets, finds nulls, and measures the rows. It also writes the elements, if the
 * survey wants them. */
#ifndef STL_FORMAT_ARROW_ROWS_H
#define STL_FORMAT_ARROW_ROWS_H

#include "format/arrow_survey.h"

/* Adds the batch's first `rows` rows to the survey. Sets `*first_element` to the place of their
 * first element in the last level's buffer. */
int stl_arrow_walk_rows(struct stl_arrow_survey *survey, const struct stl_arrow_batch *batch,
                        uint64_t rows, uint64_t *first_element, stl_error *err);

#endif
