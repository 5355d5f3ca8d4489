/* Finds and reads the buffers that one column has in one record batch. */
#ifndef STL_FORMAT_ARROW_BUFFERS_H
#define STL_FORMAT_ARROW_BUFFERS_H

#include "format/arrow_schema.h"

/* Where a buffer lies in the file. */
struct stl_arrow_place {
    uint64_t offset;
    uint64_t bytes; /* once it is decompressed */
    uint64_t stored_bytes;
    uint32_t codec; /* an stl_codec, or 0 */
};

/* One level of a column in one batch. The pointers are owned. */
struct stl_arrow_slots {
    uint64_t count;               /* `validity` and `place` are large enough for this many */
    uint8_t *validity;            /* a bit for each slot; NULL if none is null */
    struct stl_arrow_place place; /* of the offsets, indices, views or elements */
    uint8_t *data;                /* their content; NULL for elements that were not asked for */

    /* The further buffers that views point into. */
    uint64_t view_buffer_count;
    struct stl_arrow_view_buffer {
        uint64_t bytes;
        uint8_t *data;
    } * view_buffers;
};

/* A zeroed struct is empty. */
struct stl_arrow_batch {
    uint64_t rows;
    uint64_t dictionary_offset; /* of the message that the levels behind a dictionary are from */
    struct stl_arrow_slots levels[STL_ARROW_MAX_LEVELS];
};

struct stl_arrow_reading {
    struct stl_input *input;
    const struct stl_arrow_column *column;
    bool wants_elements; /* else only nulls and lengths are read */
};

/* Replaces `batch` with the record batch in `message`. `dictionary_offset` is that of the message
 * with the column's present dictionary, or 0 if there is none. */
int stl_arrow_read_batch(const struct stl_arrow_reading *reading, struct stl_arrow_message *message,
                         uint64_t dictionary_offset, struct stl_arrow_batch *batch, stl_error *err);
void stl_arrow_batch_clear(struct stl_arrow_batch *batch);

/* Whether a dictionary message is for this column. Sets whether it adds to the one before. */
bool stl_arrow_is_dictionary_of(const struct stl_arrow_message *message,
                                const struct stl_arrow_column *column, bool *is_delta);

#endif
