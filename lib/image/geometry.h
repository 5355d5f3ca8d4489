/* Turns the steps of one row into jobs for the kernel in kernels/picture.h, and draws its random
 * crops and flips on the way.
 *
 * A pass is one such job. It can flip, resize once, and then crop and flip any number of times. So
 * the usual recipes take one pass, and a resize after a crop or another resize begins the next. */
#ifndef STL_IMAGE_GEOMETRY_H
#define STL_IMAGE_GEOMETRY_H

#include "array/image.h"
#include "colour.h"
#include "picture.h"

/* The passes of a recipe, which are the same for all rows. */
struct stl_passes {
    uint32_t count;
    bool blends[STL_MAX_IMAGE_STEPS];
};

struct stl_passes stl_passes_of(const struct stl_image_recipe *recipe);

/* One row's job, except for its addresses. Its strides are only 1 or -1. */
struct stl_pass {
    struct stl_rectangle region; /* what it reads, of the stored image or the last pass's output */
    bool transposed;             /* its y runs along the region's width */
    struct stl_picture_axis y;
    struct stl_picture_axis x;
};

/* Fills in the passes of an image of this stored size and EXIF orientation. `key` is the row's
 * source of random numbers. Fails as stl_image_step_size does. */
int stl_plan_passes(struct stl_pass *passes, const struct stl_image_recipe *recipe,
                    struct stl_picture_size stored, uint32_t orientation, uint64_t key,
                    stl_error *err);

/* Fills in passes that read nothing, and give a picture of zeros. */
void stl_plan_zeros(struct stl_pass *passes, const struct stl_image_recipe *recipe);

/* Where a pass's region lies in memory. The strides are bytes. */
struct stl_region_place {
    uint64_t address;
    int64_t plane_stride;
    int64_t row_stride;
    int64_t pixel_stride;
};

struct stl_picture_job stl_pass_job(const struct stl_pass *pass, struct stl_region_place source,
                                    uint64_t out);

#endif
