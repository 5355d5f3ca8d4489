/* The CPU's version of the kernel in kernels/picture.h. */
#ifndef STL_DEVICE_HOST_PICTURE_H
#define STL_DEVICE_HOST_PICTURE_H

#include "picture.h"

void stl_host_make_pictures(const struct stl_picture_launch *launch);

#endif
