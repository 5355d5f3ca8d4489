/* Turns a sample's fields into ragged, padded and packed ones, whose items are the old rows. What
 * each batch must hold is worked out item by item. Only the grouping of a packed array is the
 * library's. */
#ifndef T_SPANS_H
#define T_SPANS_H

#include "sample.h"

/* The rows of a view, before any padding to a batch's longest row. */
struct row_model {
    uint64_t item_bytes;
    uint64_t
        *starts; /* the item in the view's bytes at which each row begins, and last their end */
    bool is_ragged;
    uint64_t width;    /* of rows that all have one, or UINT64_MAX */
    uint64_t multiple; /* these three pad the others */
    bool fills_left;
    uint8_t filling[16];
};

void sample_make_spans(struct sample *sample, uint64_t *random);

/* One field of a batch. */
struct expected {
    uint8_t *bytes; /* for free(), as are the offsets */
    size_t size;
    int32_t *offsets; /* NULL unless the field is ragged */
    uint64_t length;  /* these two are 0 for a field of fixed rows */
    uint64_t items;
};

/* Takes any view of a sample. */
struct expected view_expect(const struct view *view, const int64_t *ids, uint64_t rows);

#endif
