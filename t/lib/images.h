/* Grey images whose files are written byte by byte, so that every pixel is known. */
#ifndef T_IMAGES_H
#define T_IMAGES_H

#include "files.h"
#include "sample.h"

struct image {
    uint64_t seed;
    uint32_t height;
    uint32_t width;
    bool is_png;
    const char *comment; /* of a JPEG, or NULL */
    size_t filler;       /* bytes of further comments, before the pixels */
};

/* Each block of 8 x 8 has one value, which any JPEG decoder gives exactly. */
uint8_t image_pixel(const struct image *image, uint32_t y, uint32_t x);
void put_image(struct bytes *to, const struct image *image);

/* Writes the middle of an image, whose margins are even, as `channels` equal planes. */
void image_middle(uint8_t *out, const struct image *image, uint32_t channels, uint32_t side,
                  bool flipped);

enum image_store { IN_FILES, IN_TAR, IN_ONE_FILE, IMAGE_STORES };

/* Writes the images under a name that ends in ".bin", and returns the ragged array of their bytes.
 */
stl_array *store_images(const char *name, const struct image *images, size_t count,
                        enum image_store store);

void put_tar_member(struct bytes *to, const char *name, const void *data, size_t size);

/* Whether the CPU's decoders are installed. Skips a point if not. */
bool images_work(void);

/* Gives a sample a field of decoded images, and crops and flips those of its fields that can be. */
void sample_add_images(struct sample *sample, uint64_t *random);

#endif
