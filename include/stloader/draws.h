/* Draws: epochs in which some rows come more often than others.
 * Programs include <stloader.h>, which gives the rules for all calls. */
#ifndef STLOADER_DRAWS_H
#define STLOADER_DRAWS_H

#include "base.h"

STL_BEGIN_PUBLIC

/* Says how often each row comes, in place of "every row once an epoch". Give it to a loader as the
 * option `draws`. It is immutable, may serve any number of loaders, and may be destroyed before
 * them. Ranks and saved states work as for any shuffle.
 *
 * Weights must be finite and not negative, and at least one must be above 0. An `epoch_rows` of 0
 * means the number of rows. */
typedef struct stl_draws stl_draws;

/* Each epoch draws `epoch_rows` rows with replacement, in proportion to a weight for each row.
 * Takes 8 bytes for each row. The loader's `shuffle` may not be STL_SHUFFLE_BLOCK. */
int stl_draws_from_weights(stl_draws **out, const double *weights, uint64_t rows,
                           uint64_t epoch_rows, stl_error *err);

/* Mixes `count` sources in proportion to their weights. The loader's fields hold the sources one
 * after another, as stl_array_concatenate joins them, and source i has source_rows[i] rows. Each
 * source is gone through in whole passes, shuffled as the loader says, and goes on across epochs.
 */
int stl_draws_from_mixture(stl_draws **out, const uint64_t *source_rows, const double *weights,
                           size_t count, uint64_t epoch_rows, stl_error *err);

void stl_draws_destroy(stl_draws *draws);

STL_END_PUBLIC

#endif
