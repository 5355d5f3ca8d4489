/* The CPU's versions of the kernels in kernels/colour.h and kernels/picture.h. */
#ifndef STL_DEVICE_HOST_PICTURE_H
#define STL_DEVICE_HOST_PICTURE_H

#include "colour.h"
#include "picture.h"

void stl_host_convert_colours(const struct stl_colour_launch *launch);
void stl_host_make_pictures(const struct stl_picture_launch *launch);

#endif
