#include "images.h"

#include <errno.h>
#include <zlib.h>

#define MOST_STORED 300
#define SIDE 12

uint8_t image_pixel(const struct image *image, uint32_t y, uint32_t x)
{
    uint64_t state = image->seed << 32 | y / 8 << 16 | x / 8;
    return (uint8_t)(1 + random_below(&state, 255));
}

static void put_big(struct bytes *to, uint64_t value, size_t size)
{
    while (size--)
        put_little(to, value >> 8 * size, 1);
}

static void put_png_chunk(struct bytes *to, const char *name, const void *data, size_t size)
{
    put_big(to, size, 4);
    put(to, name, 4);
    put(to, data, size);
    put_big(to, crc32(0, to->data + to->size - size - 4, (uInt)size + 4), 4);
}

static void put_png(struct bytes *to, const struct image *image)
{
    struct bytes header = {0}, rows = {0}, packed = {0};
    put_big(&header, (uint64_t)image->width << 32 | image->height, 8);
    put(&header, LITERAL("\x08\0\0\0\0"));
    for (uint32_t y = 0; y < image->height; y++)
        for (uint32_t x = 0; x <= image->width; x++)
            put_little(&rows, x ? image_pixel(image, y, x - 1) : 0, 1);
    put(&packed, LITERAL("\x78\x01"));
    put_deflated(&packed, false, rows.data, rows.size);
    put_big(&packed, adler32(1, rows.data, (uInt)rows.size), 4);
    put(to, LITERAL("\x89PNG\r\n\x1a\n"));
    put_png_chunk(to, "IHDR", header.data, header.size);
    put_png_chunk(to, "fiLl", noise(), image->filler);
    put_png_chunk(to, "IDAT", packed.data, packed.size);
    put_png_chunk(to, "IEND", "", 0);
    free(header.data);
    free(rows.data);
    free(packed.data);
}

static void put_segment(struct bytes *to, unsigned marker, const void *data, size_t size)
{
    put_big(to, (uint64_t)(0xff00 | marker) << 16 | (size + 2), 4);
    put(to, data, size);
}

struct bits {
    struct bytes *to;
    uint32_t waiting;
    unsigned count;
};

static void put_bits(struct bits *bits, uint32_t value, unsigned count)
{
    bits->waiting = bits->waiting << count | (value & ((1U << count) - 1));
    for (bits->count += count; bits->count >= 8; bits->count -= 8) {
        const uint8_t byte = (uint8_t)(bits->waiting >> (bits->count - 8));
        put_little(bits->to, byte, byte == 0xff ? 2 : 1);
    }
}

/* A block is the bit count of its change in 4 bits, that change, and a 0 for "nothing more". */
static void put_blocks(struct bytes *to, const struct image *image)
{
    struct bits bits = {.to = to};
    int last = 128;
    for (uint32_t y = 0; y < image->height; y += 8)
        for (uint32_t x = 0; x < image->width; x += 8) {
            const int change = image_pixel(image, y, x) - last;
            const unsigned count = change ? 32 - (unsigned)__builtin_clz((unsigned)abs(change)) : 0;
            put_bits(&bits, count, 4);
            put_bits(&bits, (uint32_t)(change - (change < 0)), count);
            put_bits(&bits, 0, 1);
            last += change;
        }
    put_bits(&bits, 0x7f, 7);
}

static void put_jpeg(struct bytes *to, const struct image *image)
{
    const uint8_t frame[] = {8,
                             (uint8_t)(image->height >> 8),
                             (uint8_t)image->height,
                             (uint8_t)(image->width >> 8),
                             (uint8_t)image->width,
                             1,
                             1,
                             0x11,
                             0};
    const uint8_t changes[29] = {[4] = 12, [17] = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    uint8_t steps[65] = {0};
    memset(steps + 1, 8, 64);
    put(to, LITERAL("\xff\xd8"));
    if (image->comment)
        put_segment(to, 0xfe, image->comment, strlen(image->comment));
    for (size_t done = 0; done < image->filler; done += 50000)
        put_segment(to, 0xfe, noise() + done,
                    image->filler - done < 50000 ? image->filler - done : 50000);
    put_segment(to, 0xdb, steps, sizeof steps);
    put_segment(to, 0xc0, frame, sizeof frame);
    put_segment(to, 0xc4, changes, sizeof changes);
    put_segment(to, 0xc4, (const uint8_t[18]){0x10, 1}, 18);
    put_segment(to, 0xda, LITERAL("\1\1\0\0\x3f\0"));
    put_blocks(to, image);
    put(to, LITERAL("\xff\xd9"));
}

void put_image(struct bytes *to, const struct image *image)
{
    if (image->is_png)
        put_png(to, image);
    else
        put_jpeg(to, image);
}

void image_middle(uint8_t *out, const struct image *image, uint32_t channels, uint32_t side,
                  bool flipped)
{
    const uint32_t top = (image->height - side) / 2, left = (image->width - side) / 2;
    for (uint32_t i = 0; i < channels * side; i++)
        for (uint32_t x = 0; x < side; x++)
            *out++ = image_pixel(image, top + i % side, left + (flipped ? side - 1 - x : x));
}

void put_tar_member(struct bytes *to, const char *name, const void *data, size_t size)
{
    char header[512] = "";
    snprintf(header, 100, "%s", name);
    snprintf(header + 124, 12, "%011zo", size & 077777777777);
    memcpy(header + 148, "        0", 10);
    memcpy(header + 257, "ustar  ", 8);
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof header; i++)
        sum += (uint8_t)header[i];
    snprintf(header + 148, 7, "%06o", sum & 0777777);
    put(to, header, sizeof header);
    put(to, data, size);
    put(to, NULL, -size % 512);
}

stl_array *store_images(const char *name, const struct image *images, size_t count,
                        enum image_store store)
{
    const char **paths = (const char **)must_allocate(count * sizeof *paths);
    int64_t *offsets = must_allocate((count + 1) * sizeof *offsets);
    struct bytes all = {0};
    for (size_t i = 0; i < count; i++) {
        struct bytes file = {0};
        char member[100];
        put_image(&file, &images[i]);
        snprintf(member, sizeof member, "%zu-%s", i, name);
        offsets[i + 1] = offsets[i] + (int64_t)file.size;
        if (store == IN_FILES)
            paths[i] = tap_write(member, file.data, file.size);
        else if (store == IN_TAR)
            put_tar_member(&all, member, file.data, file.size);
        else
            put(&all, file.data, file.size);
        free(file.data);
    }
    put(&all, NULL, 1024);
    stl_error err;
    stl_array *whole =
        must_open(save(name, &all), store == IN_TAR ? NULL : OPTIONS(.dtype = STL_UINT8));
    stl_array *array = whole;
    if (store == IN_FILES)
        TAP_MUST(stl_array_from_files(&array, paths, count, NULL, &err), &err);
    else if (store == IN_ONE_FILE)
        TAP_MUST(stl_array_ragged(&array, whole, offsets, count, &err), &err);
    if (array != whole)
        stl_array_destroy(whole);
    free((void *)paths);
    free(offsets);
    return array;
}

/* Replaces `*array` by the result of a call that has written `made`. */
static void replace(stl_array **array, stl_array **made, int rc, const stl_error *err)
{
    TAP_MUST(rc, err);
    stl_array_destroy(*array);
    *array = *made;
}

#define APPLY(array, function, ...)                                                                \
    replace(&(array), &made, function(&made, array, __VA_ARGS__, &err), &err)
#define STEP(...) (&(const stl_image_options){.size = sizeof(stl_image_options), __VA_ARGS__})

bool images_work(void)
{
    const struct image both[] = {{.height = 2, .width = 2},
                                 {.height = 2, .width = 2, .is_png = true}};
    stl_array *array = store_images("trial.bin", both, 2, IN_FILES), *made;
    stl_error err;
    APPLY(array, stl_array_decode_image, NULL);
    APPLY(array, stl_array_center_crop, STEP(.height = 1, .width = 1));
    struct bytes rows = {0};
    const int rc = load_all(array, &rows, &err);
    if (rc == -ENOSYS)
        tap_skip("images", "%s", err.message);
    else
        TAP_MUST(rc, &err);
    free(rows.data);
    stl_array_destroy(array);
    return rc != -ENOSYS;
}

/* Flips a field of three axes, and pads its last by two zeros on each side. */
static void flip_and_pad(struct sample *sample, struct view *view)
{
    const uint64_t lines = view->shape[0] * view->shape[1], width = view->shape[2];
    const size_t item = stl_dtype_bytes(view->dtype);
    uint8_t *bytes = must_allocate(lines * (width + 4) * item);
    for (uint64_t line = 0; line < lines; line++)
        for (uint64_t x = 0; x < width; x++)
            memcpy(bytes + (line * (width + 4) + 2 + x) * item,
                   view->bytes + (line * width + width - 1 - x) * item, item);
    free(view->bytes);
    view->bytes = bytes;
    view->shape[2] += 4;
    sample->row_bytes += 4 * view->shape[1] * item;
    stl_array *made;
    stl_error err;
    APPLY(view->array, stl_array_random_flip, STEP(.probability = 1));
    APPLY(view->array, stl_array_center_crop, STEP(.height = view->shape[1], .width = width + 4));
    sample->has[CROPPED] = true;
    sample_tell(sample, "; flipped and padded");
}

/* A sample with many rows uses each image many times. */
static struct view draw_images(struct sample *sample, uint64_t *random)
{
    struct image images[MOST_STORED];
    const bool has_each = sample->rows <= MOST_STORED, flipped = one_in(random, 2);
    const size_t count = has_each ? sample->rows : 24;
    for (size_t i = 0; i < count; i++) {
        images[i] = (struct image){random_next(random),
                                   SIDE + 2 * (uint32_t)random_below(random, 30),
                                   SIDE + 2 * (uint32_t)random_below(random, 30),
                                   one_in(random, 4),
                                   one_in(random, 30) ? "refuse" : NULL,
                                   has_each && one_in(random, 9) ? random_size(random, 400000) : 0};
        sample->stored_bytes += images[i].filler + 300;
    }
    const enum image_store store = (enum image_store)random_below(random, IMAGE_STORES);
    struct view view = {.array = store_images("images.bin", images, count, store),
                        .bytes = must_allocate(sample->rows * SIDE * SIDE),
                        .dtype = STL_UINT8,
                        .rank = 3,
                        .shape = {sample->rows, SIDE, SIDE}};
    int64_t *ids = must_allocate(sample->rows * sizeof *ids);
    for (uint64_t row = 0; row < sample->rows; row++) {
        ids[row] = (int64_t)(has_each ? row : random_below(random, count));
        image_middle(view.bytes + row * SIDE * SIDE, &images[ids[row]], 1, SIDE, flipped);
    }
    stl_array *made;
    stl_error err;
    const stl_decode_options options = {.size = sizeof options,
                                        .gray = one_in(random, 2),
                                        .decoder = one_in(random, 4) ? STL_DECODER_CPU : 0};
    APPLY(view.array, stl_array_decode_image, &options);
    APPLY(view.array, stl_array_center_crop, STEP(.height = SIDE, .width = SIDE));
    APPLY(view.array, stl_array_random_flip, STEP(.probability = flipped));
    APPLY(view.array, stl_array_select, 1, options.gray ? 0 : 2);
    if (!has_each)
        APPLY(view.array, stl_array_take,
              (&(stl_buffer){sizeof(stl_buffer), STL_INT64, ids, sample->rows, 0}));
    free(ids);
    sample->has[store == IN_FILES ? IMAGE_FILES : store == IN_TAR ? IMAGE_TAR : IMAGE_BYTES] = true;
    sample_tell(sample, "; and %zu images, stored in way %d", count, store);
    return view;
}

void sample_add_images(struct sample *sample, uint64_t *random)
{
    if (sample->field_count < SAMPLE_FIELDS) {
        sample->fields[sample->field_count++] = draw_images(sample, random);
        sample->row_bytes += (uint64_t)SIDE * SIDE;
    }
    for (struct view *view = sample->fields; view < sample->fields + sample->field_count; view++)
        if (view->rank == 3 && !view->model && view_row_bytes(view) && one_in(random, 2))
            flip_and_pad(sample, view);
}
