/* In a build without nvcc, lets the CUDA host code still run against the test driver. */
#include "device/driver.h"

const char stl_kernel_release[] = "none";
const unsigned char stl_kernel_image[] = {0};
