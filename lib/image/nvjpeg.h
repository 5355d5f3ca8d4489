/* Decodes JPEGs on the GPU with NVIDIA's nvJPEG, which is loaded only if it is wanted. It uses the
 * GPU's hardware engines if there are any, and else CUDA kernels. Make every call inside the
 * device, from one thread at a time. */
#ifndef STL_IMAGE_NVJPEG_H
#define STL_IMAGE_NVJPEG_H

#include "image/cpu_decode.h"

/* So many calls may be under way on the GPU, each in a slot of its own. */
#define STL_NVJPEG_SLOTS 2

/* The most images in one call. */
#define STL_NVJPEG_IMAGES 512

struct stl_nvjpeg;

/* Fails if the library is missing, or does not suit the GPU. */
int stl_nvjpeg_create(struct stl_nvjpeg **out, stl_error *err);

/* The GPU must have finished all calls. Accepts NULL. */
void stl_nvjpeg_destroy(struct stl_nvjpeg *nvjpeg);

bool stl_nvjpeg_uses_hardware(const struct stl_nvjpeg *nvjpeg);

/* Says how an image's planes lie from image->planes on, as the job that makes its region from them.
 * Writes the `*bytes` that they take. */
struct stl_colour_job stl_nvjpeg_planes(const struct stl_decoding *image, size_t channels,
                                        uint64_t *bytes);

/* Queues the decoding of some images into their planes on `stream`. Their bytes are in host memory,
 * and must stay there until that has finished. So must the slot's last call have, and all other
 * work on the planes: the hardware decoders do not wait for what is on the stream already.
 *
 * Returns -EINVAL if nvJPEG refuses any of the images. It does not say which. */
int stl_nvjpeg_decode(struct stl_nvjpeg *nvjpeg, size_t slot, const struct stl_decoding *images,
                      size_t count, size_t channels, void *stream, stl_error *err);

#endif
