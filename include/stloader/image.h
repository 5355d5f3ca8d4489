/* Images: files as rows, decoding, and the steps that crop, resize and flip.
 * Programs include <stloader.h>, which gives the rules for all calls. */
#ifndef STLOADER_IMAGE_H
#define STLOADER_IMAGE_H

#include "remote.h"

STL_BEGIN_PUBLIC

/* ---- Files as rows --------------------------------------------------------------------------- */

/* Makes the ragged uint8 array whose row i is the bytes of the file paths[i]. It asks for each
 * file's size, and reads none. `remote` is for s3:// and https:// addresses, and may be NULL. */
int stl_array_from_files(stl_array **out, const char *const *paths, size_t count,
                         stl_remote *remote, stl_error *err);

/* The same for the files that a glob matches, in the order that stl_array_open gives them. */
int stl_array_from_matching_files(stl_array **out, const char *pattern, stl_remote *remote,
                                  stl_error *err);

/* The images in a local folder that has a folder for each class, in torchvision's order. */
typedef struct stl_image_folder stl_image_folder;

/* Lists the folder. The classes are the sorted names of the folders in it, unless `classes` gives
 * their `class_count` names in the order of the labels. Hidden files and folders are left out. */
int stl_image_folder_open(stl_image_folder **out, const char *root, const char *const *classes,
                          size_t class_count, stl_error *err);
void stl_image_folder_destroy(stl_image_folder *folder);

/* These make arrays for the caller to destroy: each file's bytes, and its label as an int64. */
int stl_image_folder_data(stl_array **out, const stl_image_folder *folder, stl_error *err);
int stl_image_folder_labels(stl_array **out, const stl_image_folder *folder, stl_error *err);

/* A label's class, a row's path, and a warning of the listing; or NULL past the last. The folder
 * owns the text. */
const char *stl_image_folder_class(const stl_image_folder *folder, size_t label);
const char *stl_image_folder_path(const stl_image_folder *folder, size_t row);
const char *stl_image_folder_warning(const stl_image_folder *folder, size_t index);

/* ---- Decoding -------------------------------------------------------------------------------- */

/* An image with more pixels is a bad image, and no memory is taken for it. */
#define STL_MOST_PIXELS (UINT64_C(1) << 27)

typedef enum stl_decoder {
    STL_DECODER_AUTO = 0, /* nvJPEG if the loader is on a GPU and has it, else the CPU */
    STL_DECODER_CPU = 1,
    STL_DECODER_GPU = 2 /* as STL_DECODER_AUTO, but a loader without nvJPEG fails to start */
} stl_decoder;

typedef struct stl_decode_options {
    uint32_t size;
    uint32_t gray;                   /* nonzero: one channel; else red, green and blue */
    uint32_t apply_exif_orientation; /* nonzero: turn each image as its EXIF data says */
    /* Nonzero: a bad image gives zeros, a warning and a count in the loader's statistics. Otherwise
     * stl_loader_next fails in place of its batch. */
    uint32_t bad_images_are_zeros;
    uint64_t decoder; /* stl_decoder */
    /* Nonzero, for masks: one channel with the numbers that a PNG stores, which are its palette's
     * indices or its grey values of up to 8 bits. Any other image is bad. */
    uint64_t indices;
} stl_decode_options;

/* Decodes ragged rows of bytes, each a JPEG, PNG or WebP file, to uint8 rows of the shape
 * (channels, height, width). The last two are STL_ANY_LENGTH until a crop, a resize to two lengths
 * or stl_array_settle_image_size fixes them. Till then the array takes only the steps below, the
 * choices of rows and concatenation, and cannot be loaded. `options` may be NULL. */
int stl_array_decode_image(stl_array **out, const stl_array *bytes,
                           const stl_decode_options *options, stl_error *err);

/* Fixes the size of decoded images that all have the same one. It reads a few rows to learn the
 * size. A loader fails at any row that has another. Any other array is returned as it is. */
int stl_array_settle_image_size(stl_array **out, const stl_array *images, stl_error *err);

/* ---- Crops, resizes and flips ----------------------------------------------------------------
 *
 * These work on the last two axes of decoded images, or of any dense array with three axes or more.
 * They mean what torchvision's transforms of the same names do.
 *
 * A random step depends only on the loader's seed, the epoch, the row's position in the order, and
 * `draw`. So fields with the same steps and `draw` are cropped and flipped alike. */

/* Each call reads the members that it names. */
typedef struct stl_image_options {
    uint32_t size;
    /* Nonzero: a resized pixel is the one nearest to its centre. Otherwise resizing is bilinear and
     * antialiased, in float32. */
    uint32_t nearest;
    uint64_t height;
    uint64_t width;
    uint64_t padding[4]; /* zeros added at the left, top, right and bottom */
    double scale[2];     /* the least and the most of the area; default 0.08 and 1 */
    double ratio[2];     /* the least and the most width over height; default 3/4 and 4/3 */
    double probability;
    uint64_t draw;
} stl_image_options;

/* Resizes to `height` by `width`, with `nearest`. If `width` is 0, the shorter side gets the length
 * `height`, and the other keeps its proportion. */
int stl_array_resize(stl_array **out, const stl_array *array, const stl_image_options *options,
                     stl_error *err);

/* Keeps the middle `height` by `width`. A smaller image is filled up with zeros. */
int stl_array_center_crop(stl_array **out, const stl_array *array, const stl_image_options *options,
                          stl_error *err);

/* Adds `padding`, and keeps a random `height` by `width`, by `draw`. A smaller image is bad. */
int stl_array_random_crop(stl_array **out, const stl_array *array, const stl_image_options *options,
                          stl_error *err);

/* Keeps a random part within `scale` and `ratio`, by `draw`. Resizes it to `height` by `width`,
 * with `nearest`. */
int stl_array_random_resized_crop(stl_array **out, const stl_array *array,
                                  const stl_image_options *options, stl_error *err);

/* Reverses the last axis with `probability`, by `draw`. */
int stl_array_random_flip(stl_array **out, const stl_array *array, const stl_image_options *options,
                          stl_error *err);

STL_END_PUBLIC

#endif
