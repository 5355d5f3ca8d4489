/* Reads a deflated tensor in chunks, for a loader whose budget cannot hold all of it.
 *
 * Deflate data has no chunks of its own. So one pass through it checks it, and saves the inflater's
 * state at even steps. Any thread can then go on from one of those marks. */
#ifndef STL_FORMAT_INFLATED_CHUNKS_H
#define STL_FORMAT_INFLATED_CHUNKS_H

#include "format/format.h"

/* Gives chunks to the source of a compressed, row-major tensor. It reads nothing yet. */
int stl_offer_inflated_chunks(struct stl_source *source, const struct stl_tensor *tensor,
                              const char *label, stl_error *err);

#endif
