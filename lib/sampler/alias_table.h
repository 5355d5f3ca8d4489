/* Draws rows in proportion to their weights, in constant time, by Walker's alias method.
 *
 * The table has one cell for each row, and all cells are equally likely. A cell gives its own row
 * with some probability, and otherwise one other row, its alias. Both fit in one 64-bit word. */
#ifndef STL_SAMPLER_ALIAS_TABLE_H
#define STL_SAMPLER_ALIAS_TABLE_H

#include <stddef.h>
#include <stdint.h>

/* The weights are finite and not negative, and `largest` is the largest and above 0. Returns a
 * table for the caller to free, or NULL if memory runs out. */
uint64_t *stl_alias_table_create(const double *weights, uint64_t rows, double largest);

/* Replaces each position by the row that is drawn there. A row of weight 0 is never drawn. */
void stl_alias_table_draw(const uint64_t *table, uint64_t rows, uint64_t key, uint64_t *positions,
                          size_t count);

#endif
