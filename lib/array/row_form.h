/* The form of a spanned array says how a row's items are laid out in a batch. */
#ifndef STL_ARRAY_ROW_FORM_H
#define STL_ARRAY_ROW_FORM_H

#include "base/math.h"
#include "stloader.h"

/* A dense row is first padded to `length` places. A slice then keeps `width` of them, from `skip`
 * on. A ragged array has only the width STL_ANY_LENGTH. */
struct stl_row_form {
    uint64_t length; /* 0: the batch's longest row, rounded up to `multiple` */
    uint64_t multiple;
    uint64_t skip;
    uint64_t width; /* STL_ANY_LENGTH if `length` is 0 */
    uint64_t fill;  /* the bits of the filling; a complex one is real, so 64 are enough */
    bool fills_left;
    bool is_full;            /* every row has `length` items, so no filling is ever seen */
    stl_companion companion; /* 0 if the rows hold the items themselves */
};

/* Which items of a row are seen, and where. */
struct stl_row_place {
    uint64_t skipped; /* items before the first that is seen */
    uint64_t items;
    uint64_t place; /* of that first one */
};

/* Places a row of `items` items. `batch_width` matters only if the form has no length. */
static inline struct stl_row_place stl_place_row(const struct stl_row_form *form, uint64_t items,
                                                 uint64_t batch_width)
{
    if (!form->length)
        return (struct stl_row_place){0, items,
                                      form->fills_left ? stl_sub_capped(batch_width, items) : 0};
    const uint64_t kept = stl_min(items, form->length);
    const uint64_t start = form->fills_left ? form->length - kept : 0;
    const uint64_t end = form->skip + form->width;
    const uint64_t first = stl_clamp(start, form->skip, end);
    return (struct stl_row_place){stl_sub_capped(first, start),
                                  stl_clamp(start + kept, first, end) - first, first - form->skip};
}

#endif
