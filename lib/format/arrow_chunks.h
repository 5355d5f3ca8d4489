/* A compressed Arrow column is read in chunks: one for the elements of each record batch. */
#ifndef STL_FORMAT_ARROW_CHUNKS_H
#define STL_FORMAT_ARROW_CHUNKS_H

#include "format/arrow_survey.h"

/* If some of the survey's buffers are compressed, replaces `*source`, which is the file, by a
 * source of those buffers end to end, and makes the survey's batches point into that. */
int stl_arrow_use_chunks(struct stl_source **source, const struct stl_arrow_survey *survey,
                         stl_error *err);

#endif
