/* Finds the encoded images of one field in host memory, part by part.
 *
 * The planner lists such a field's bytes as moves, like those of any ragged field, but no kernel
 * runs them. Nearly every row lies in one piece, in a cache or in the ring, and is decoded from
 * there. The others are copied together. */
#ifndef STL_LOADER_ENCODED_ROWS_H
#define STL_LOADER_ENCODED_ROWS_H

#include "image/stage.h"
#include "loader/pipeline.h"

/* Begin with a zeroed struct. */
struct stl_encoded_rows {
    uint8_t *joined; /* the last part's rows that were not in one piece */
    size_t joined_capacity;

    /* What earlier parts had of the row that the next part begins with. */
    uint8_t *begun;
    size_t begun_capacity;
    size_t begun_bytes;
};

/* Sets `data` and `bytes` for each of the part's rows. Returns 1 if any were copied together. The
 * next call overwrites those. */
int stl_encoded_rows_find(struct stl_encoded_rows *rows, const struct stl_config *config,
                          const struct stl_part *part, size_t field, struct stl_image_input *inputs,
                          stl_error *err);

void stl_encoded_rows_clear(struct stl_encoded_rows *rows);

#endif
