/* The dense rows of a sparse matrix in CSR form. A chunk is some rows. It is kept as their values
 * and columns, and is spread out only where it is copied to. */
#ifndef STL_CHUNKS_SPARSE_H
#define STL_CHUNKS_SPARSE_H

#include "chunks/chunks.h"

/* A list of numbers in a source. */
struct stl_sparse_list {
    struct stl_source *source;
    uint64_t offset;
    stl_dtype dtype;
};

struct stl_sparse_matrix {
    struct stl_sparse_list values;
    struct stl_sparse_list columns;
    const int64_t *offsets; /* ascending, and within both lists */
    uint64_t rows;
    uint64_t width;
};

/* Copies the offsets, and takes references of its own. */
int stl_sparse_source_create(struct stl_source **out, const struct stl_sparse_matrix *matrix,
                             stl_error *err);

#endif
