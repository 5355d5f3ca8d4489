/* Probabilities are counted in whole units, of which each cell holds 2^unit_bits. With integers the
 * table comes out exact, and the same on every machine. It is built in place: a word first holds
 * its row's units, and when its cell is finished it holds FINISHED | alias << unit_bits | own
 * units. */
#include "sampler/alias_table.h"

#include <stdbool.h>
#include <stdlib.h>

#include "base/math.h"
#include "random.h"

#define FINISHED (UINT64_C(1) << 63)
#define CHUNK 64

/* The bits that a word has left beside FINISHED and an alias. All cells' units stay below 2^63. */
static uint32_t unit_bits_for(uint64_t rows)
{
    return (uint32_t)__builtin_clzll(rows) - 1;
}

/* Kahan's summation, whose error does not grow with the count. */
static double sum_ratios(const double *weights, uint64_t rows, double largest)
{
    double sum = 0, lost = 0;
    for (uint64_t i = 0; i < rows; i++) {
        const double term = weights[i] / largest - lost;
        const double next = sum + term;
        lost = (next - sum) - term;
        sum = next;
    }
    return sum;
}

/* Shares `total` units among the rows. Each row passes its fraction of a unit on to the next, and
 * the heaviest row makes up the little that rounding still leaves over or lacking. */
static void share_units(uint64_t *table, const double *weights, uint64_t rows, double largest,
                        uint64_t total)
{
    const double units_per_ratio = (double)total / sum_ratios(weights, rows, largest);
    uint64_t heaviest = 0;
    double fraction = 0;
    for (uint64_t i = 0; i < rows; i++) {
        const double units = weights[i] / largest * units_per_ratio;
        fraction += units;
        table[i] = (uint64_t)fraction;
        fraction -= (double)table[i];
        total -= table[i];
        heaviest = weights[i] == largest ? i : heaviest;
    }
    table[heaviest] += total;
}

/* Fills up the cell of each row that has too few units from a donor, a row that has more than a
 * cell's. A donor that is left with too few is then filled up in turn. */
static void fill_cells(uint64_t *table, uint64_t rows, uint32_t unit_bits)
{
    const uint64_t cell_units = UINT64_C(1) << unit_bits;
    uint64_t donor = 0;
    for (uint64_t row = 0; row < rows; row++)
        /* A donor after `row` is left for the outer loop to reach. */
        for (uint64_t lacking = row; lacking <= row && table[lacking] < cell_units;
             lacking = donor) {
            while (table[donor] <= cell_units || table[donor] >= FINISHED)
                donor++;
            table[donor] -= cell_units - table[lacking];
            table[lacking] |= FINISHED | donor << unit_bits;
        }
    /* The rows that are left have exactly one cell's units, and are their own aliases. */
    for (uint64_t row = 0; row < rows; row++)
        if (table[row] < FINISHED)
            table[row] = FINISHED | row << unit_bits;
}

uint64_t *stl_alias_table_create(const double *weights, uint64_t rows, double largest)
{
    uint64_t *table = calloc(rows, sizeof *table);
    if (!table)
        return NULL;
    const uint32_t unit_bits = unit_bits_for(rows);
    share_units(table, weights, rows, largest, rows << unit_bits);
    fill_cells(table, rows, unit_bits);
    return table;
}

void stl_alias_table_draw(const uint64_t *table, uint64_t rows, uint64_t key, uint64_t *positions,
                          size_t count)
{
    const uint32_t unit_bits = unit_bits_for(rows);
    const uint64_t unit_mask = (UINT64_C(1) << unit_bits) - 1;
    uint64_t units[CHUNK];
    /* Each chunk's cells are fetched before any is used, so that their cache misses overlap. */
    for (size_t done = 0; done < count; done += CHUNK, positions += CHUNK) {
        const size_t length = stl_min(count - done, CHUNK);
        for (size_t i = 0; i < length; i++) {
            const uint64_t random = stl_derive(key, positions[i]);
            positions[i] = stl_scale(random, rows);
            units[i] = stl_mix(random) & unit_mask;
            __builtin_prefetch(&table[positions[i]]);
        }
        for (size_t i = 0; i < length; i++) {
            const uint64_t cell = table[positions[i]];
            const uint64_t alias = (cell & ~FINISHED) >> unit_bits;
            const uint64_t keep = units[i] < (cell & unit_mask);
            positions[i] =
                alias + ((positions[i] - alias) & -keep); /* a branch would be guessed wrong */
        }
    }
}
