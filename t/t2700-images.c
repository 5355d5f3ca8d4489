/* Images through the C calls, and what the loader does around nvJPEG. With the test driver, a
 * stand-in decodes late, and refuses or skips the images whose comments say so. */
#include "lib/images.h"
#include "lib/watch.h"

#define COUNT 40
#define SIDE 32
#define ROW_BYTES ((size_t)3 * SIDE * SIDE)

static struct image images[COUNT];
static stl_error err;

static void draw_images(size_t filler)
{
    for (uint32_t i = 0; i < COUNT; i++)
        images[i] = (struct image){i, SIDE + 2 * i, 200 - 4 * i, .filler = i % 3 ? 0 : filler};
}

/* Takes over `bytes`. */
static stl_array *middles_of(stl_array *bytes, stl_decoder decoder)
{
    stl_array *decoded, *cropped;
    const stl_decode_options options = {.size = sizeof options, .decoder = decoder};
    const stl_image_options crop = {.size = sizeof crop, .height = SIDE, .width = SIDE};
    TAP_MUST(stl_array_decode_image(&decoded, bytes, &options, &err), &err);
    TAP_MUST(stl_array_center_crop(&cropped, decoded, &crop, &err), &err);
    stl_array_destroy(bytes);
    stl_array_destroy(decoded);
    return cropped;
}

/* Loads two epochs, and returns how many rows were not their image's. One that the stand-in leaves
 * must be black. Writes the loader's explanation. */
static uint64_t count_wrong_rows(stl_array *array, stl_loader_options options, char *explanation)
{
    stl_loader *loader = loader_over(array, options);
    uint64_t wrong = 2 * (uint64_t)COUNT;
    for (int ends = 0; ends < 2;) {
        stl_batch *batch;
        TAP_MUST(stl_loader_next(loader, &batch, NULL, -1, &err), &err);
        ends += !batch;
        const uint64_t rows = batch ? stl_batch_rows(batch) : 0;
        if (!rows)
            continue;
        uint8_t *got = device_read(options.device, stl_batch_data(batch, 0), rows * ROW_BYTES);
        int64_t *ids = device_read(options.device, stl_batch_ids(batch), rows * sizeof *ids);
        for (uint64_t i = 0; i < rows; i++) {
            const struct image *image = &images[ids[i]];
            uint8_t expected[ROW_BYTES] = {0};
            if (!image->comment || strcmp(image->comment, "leave") != 0)
                image_middle(expected, image, 3, SIDE, false);
            wrong -= !memcmp(got + i * ROW_BYTES, expected, ROW_BYTES);
        }
        free(got);
        free(ids);
        stl_batch_release(batch, NULL);
    }
    TAP_MUST(stl_loader_explain(loader, explanation, STL_EXPLANATION_BYTES, &err), &err);
    stl_loader_destroy(loader);
    stl_array_destroy(array);
    return wrong;
}

static void check(const char *name, stl_decoder decoder, stl_loader_options options,
                  const char *explained)
{
    char explanation[STL_EXPLANATION_BYTES];
    watch("%s", name);
    stl_array *array = middles_of(store_images("a.bin", images, COUNT, IN_FILES), decoder);
    const uint64_t wrong = count_wrong_rows(array, options, explanation);
    if (!tap_ok(!wrong && strstr(explanation, explained), "%s: %s", device_name(options.device),
                name))
        tap_note("%d rows are wrong. %s", (int)wrong, explanation);
}

static void test_decoders(stl_device_kind device)
{
    const char *decoder = device == STL_DEVICE_CUDA ? "nvJPEG has decoded" : "The CPU decodes";
    const stl_loader_options small = {
        .device = device, .batch_size = 3, .shuffle = STL_SHUFFLE_FULL};
    draw_images(0);
    check("many small batches", STL_DECODER_AUTO, small, decoder);
    check("the CPU's decoder", STL_DECODER_CPU, small, "The CPU decodes");
    draw_images(700000);
    stl_loader_options cramped = {.device = device, .batch_size = 7, .memory = 2 << 20};
    check("files that are larger than a part", STL_DECODER_AUTO, cramped, decoder);
    draw_images(0);
    cramped.batch_size = COUNT;
    cramped.memory = 800000 + (device == STL_DEVICE_CPU ? 3 * ROW_BYTES * COUNT : 0);
    check("a batch in several rounds", STL_DECODER_CPU, cramped, "The CPU decodes");
}

static void test_stand_in(void)
{
    stl_loader_options options = {.device = STL_DEVICE_CUDA, .batch_size = 10};
    draw_images(0);
    images[2].comment = images[9].comment = images[33].comment = "refuse";
    check("the CPU takes the images that nvJPEG refuses", STL_DECODER_GPU, options, "hardware");
    images[21].comment = images[30].comment = "leave";
    check("an image that nvJPEG skips shows no other's pixels", STL_DECODER_GPU, options,
          "hardware");
    setenv("STL_TEST_NVJPEG", "kernels", 1);
    check("the same without hardware decoders", STL_DECODER_GPU, options, "cores");
    unsetenv("STL_TEST_NVJPEG");
}

static void test_size(void)
{
    stl_array *bytes = store_images(
        "b.bin", (struct image[]){{1, 8, 20, .filler = 0}, {2, 8, 20, .filler = 0}}, 2, IN_TAR);
    stl_array *decoded, *sized, *view;
    stl_loader *loader;
    const stl_loader_options options = {.size = sizeof options, .batch_size = 1};
    TAP_MUST(stl_array_decode_image(&decoded, bytes, NULL, &err), &err);
    tap_ok(stl_array_shape(decoded)[3] == STL_ANY_LENGTH && !stl_array_row_bytes(decoded),
           "decoded images have no size");
    tap_fails(stl_loader_create(&loader, &decoded, 1, &options, &err), &err, STL_ERROR_VALUE,
              "stl_array_settle_image_size", "so a loader refuses them");
    tap_fails(stl_array_astype(&view, decoded, STL_FLOAT32, &err), &err, STL_ERROR_VALUE,
              "one size", "and so does a view");
    TAP_MUST(stl_array_settle_image_size(&sized, decoded, &err), &err);
    tap_ok(!memcmp(stl_array_shape(sized), (uint64_t[]){2, 3, 8, 20}, 4 * sizeof(uint64_t)),
           "until it is taken from the files");
    tap_fails(stl_array_resize(&view, sized, NULL, &err), &err, STL_ERROR_VALUE, "size 0 x 0",
              "a resize needs its size");
    stl_array_destroy(sized);
    stl_array_destroy(decoded);
    stl_array_destroy(bytes);
}

static void test_folder(void)
{
    tap_put("set/dog/1.png", "three");
    tap_put("set/cat/2.jpg", "two");
    tap_put("set/cat/10.jpg", "one");
    stl_image_folder *folder;
    stl_array *data, *labels;
    TAP_MUST(stl_image_folder_open(&folder, tap_path("set"), (const char *[]){"cat", "cow", "dog"},
                                   3, &err),
             &err);
    TAP_MUST(stl_image_folder_data(&data, folder, &err), &err);
    TAP_MUST(stl_image_folder_labels(&labels, folder, &err), &err);
    tap_text(stl_image_folder_path(folder, 1), tap_path("set/cat/2.jpg"), "a folder has its paths");
    tap_ok(!stl_image_folder_path(folder, 3) && !stl_image_folder_class(folder, 3) &&
               !stl_image_folder_warning(folder, 0),
           "and nothing past the last");
    stl_image_folder_destroy(folder);
    check_array(labels, "int64 3", (int64_t[]){0, 0, 2}, 24, "its labels outlive it");
    stl_array *flat;
    TAP_MUST(stl_array_flatten(&flat, data, &err), &err);
    stl_array_destroy(data);
    check_array(flat, "uint8 11", LITERAL("onetwothree"), "and so do its files");
}

int main(void)
{
    gpu_open();
    test_folder();
    test_size();
    if (!images_work())
        return tap_done();
    FOR_EACH_DEVICE (device)
        test_decoders(device);
    if (gpu.fake)
        test_stand_in();
    return tap_done();
}
