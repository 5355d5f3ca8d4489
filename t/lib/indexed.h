/* Writes the formats that have an index of their rows. Row i has lengths[i] tokens, and the tokens
 * count up from 1 through all rows. */
#ifndef T_INDEXED_H
#define T_INDEXED_H

#include "files.h"

/* Appends `count` tokens of `bytes` each. */
void put_counting_tokens(struct bytes *to, size_t count, size_t bytes);

/* Megatron's index, for tokens of `token_bytes`, with the dtype code that is given. */
void put_megatron_index(struct bytes *to, const int32_t *lengths, size_t rows, uint8_t code,
                        size_t token_bytes);

/* An Arrow stream of two columns, in record batches of `batch_rows`, which is at most 8. "ids" is a
 * list of int32. "odd" is a bool: whether the row's length is odd, or null if that is 0. */
void put_arrow_stream(struct bytes *to, const int32_t *lengths, size_t rows, size_t batch_rows);

#endif
