/* Tensors that cannot be read by row where they lie: compressed ones, and column-major ones. */
#ifndef STL_FORMAT_DECODE_H
#define STL_FORMAT_DECODE_H

#include "array/source.h"
#include "format/format.h"

static inline bool stl_needs_decoding(const struct stl_layout *layout)
{
    return layout->column_major || layout->extent.packing != STL_PLAIN;
}

/* Makes `source` decode the tensor's rows when they are first needed. */
int stl_decode_later(struct stl_source *source, const struct stl_tensor *tensor, stl_error *err);

/* A shell command, for the caller to free, that rewrites the tensor's file so that it needs no
 * decoding. NULL if memory ran out. */
char *stl_rewrite_command(const char *name, const struct stl_tensor *tensor);

#endif
