/* Compressed and column-major tensors cannot be read row by row, so they are decoded into memory.
 * If a compressed one does not fit there, it is read in chunks: see inflated_chunks.h. */
#ifndef STL_FORMAT_DECODE_H
#define STL_FORMAT_DECODE_H

#include "format/format.h"
#include "storage/source.h"

static inline bool stl_needs_decoding(const struct stl_tensor_layout *layout)
{
    return layout->column_major || layout->region.compression != STL_UNCOMPRESSED;
}

/* Makes `source` decode the tensor's rows when they are first needed. */
int stl_set_up_decoding(struct stl_source *source, const struct stl_tensor *tensor, stl_error *err);

/* Returns a shell command, for the caller to free, that rewrites the tensor's file so that it needs
 * no decoding. Returns NULL if memory ran out. */
char *stl_rewrite_command(const char *name, const struct stl_tensor *tensor);

#endif
