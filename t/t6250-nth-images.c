/* Fails each request in turn while folders and tar files are opened, and their images are loaded.
 */
#include "lib/images.h"
#include "lib/nth.h"

#define COUNT 6
#define BATCH 3
#define SIDE 16
#define ROW_BYTES ((size_t)3 * SIDE * SIDE)

static const struct image images[COUNT] = {
    {1, 32, 40, .filler = 150000}, {2, 16, 20, .is_png = true}, {3, 48, 32, .comment = "refuse"},
    {4, 32, 32, .filler = 0},      {5, 32, 32, .filler = 0},    {6, 32, 32, .filler = 0}};

static const char *folder_path, *tar_path;
static uint8_t *copy; /* pinned */
static stl_error err;

/* The first half of the images lies in a folder, and the second in a tar file. */
static void write_images(void)
{
    struct bytes tar = {0}, labels = {0};
    tap_put("set.bin/a/notes.txt", "");
    put_npy(&labels, "'<i2'", "(2,)", false, "abcd", 4);
    for (size_t i = 0; i < COUNT; i++) {
        struct bytes file = {0};
        char name[40];
        put_image(&file, &images[i]);
        snprintf(name, sizeof name, "set.bin/a/%zu.jpg", i);
        if (i < COUNT / 2) {
            save(name, &file);
            continue;
        }
        put_tar_member(&tar, name, file.data, file.size);
        memcpy(strrchr(name, '.'), ".cls", 5);
        put_tar_member(&tar, name, LITERAL("7"));
        memcpy(strrchr(name, '.'), ".npy", 5);
        put_tar_member(&tar, name, labels.data, labels.size);
        free(file.data);
    }
    put(&tar, NULL, 1024);
    free(labels.data);
    folder_path = tap_path("set.bin");
    tar_path = save("shard.bin", &tar);
}

/* Makes the flipped middles of all images, through every kind of view. */
static stl_array *make_field(void)
{
    const stl_image_options crop = {.size = sizeof crop, .height = SIDE, .width = SIDE};
    const stl_image_options flip = {.size = sizeof flip, .probability = 1};
    int64_t ids[COUNT] = {0, 1, 2, 3, 4, 5};
    const stl_buffer buffer = {sizeof buffer, STL_INT64, ids, COUNT, 0};
    stl_image_folder *folder;
    stl_array *made[16], *field;
    UNTIL_DONE(stl_image_folder_open(&folder, folder_path, NULL, 0, &err), &err);
    UNTIL_DONE(stl_image_folder_data(&made[0], folder, &err), &err);
    UNTIL_DONE(stl_array_open(&made[1], tar_path, OPTIONS(.key = "jpg"), &err), &err);
    UNTIL_DONE(stl_array_decode_image(&made[2], made[0], NULL, &err), &err);
    UNTIL_DONE(stl_array_decode_image(&made[3], made[1], NULL, &err), &err);
    UNTIL_DONE(stl_array_concatenate(&made[4], &made[2], 2, &err), &err);
    UNTIL_DONE(stl_array_center_crop(&made[5], made[4], &crop, &err), &err);
    UNTIL_DONE(stl_array_astype(&made[6], made[5], STL_INT16, &err), &err);
    UNTIL_DONE(stl_array_random_flip(&made[7], made[6], &flip, &err), &err);
    UNTIL_DONE(stl_array_resize(&made[8], made[7], &crop, &err), &err);
    UNTIL_DONE(stl_array_take(&made[9], made[8], &buffer, &err), &err);
    UNTIL_DONE(stl_array_astype(&field, made[9], STL_UINT8, &err), &err);

    /* These are only made. */
    UNTIL_DONE(stl_image_folder_labels(&made[10], folder, &err), &err);
    UNTIL_DONE(stl_array_open(&made[11], tar_path, OPTIONS(.key = "cls"), &err), &err);
    UNTIL_DONE(stl_array_open(&made[12], tar_path, OPTIONS(.key = "npy"), &err), &err);
    UNTIL_DONE(stl_array_settle_image_size(&made[13], made[3], &err), &err);
    UNTIL_DONE(stl_array_from_files(&made[14], &tar_path, 1, NULL, &err), &err);
    UNTIL_DONE(stl_array_from_matching_files(&made[15], tar_path, NULL, &err), &err);
    for (size_t i = 0; i < sizeof made / sizeof(stl_array *); i++)
        stl_array_destroy(made[i]);
    stl_image_folder_destroy(folder);
    return field;
}

static bool batch_is_right(stl_batch *batch, stl_device_kind device, const struct image *first)
{
    uint8_t expected[BATCH * ROW_BYTES];
    for (size_t i = 0; i < BATCH; i++)
        image_middle(expected + i * ROW_BYTES, first + i, 3, SIDE, true);
    if (device == STL_DEVICE_CPU)
        return !memcmp(stl_batch_data(batch, 0), expected, sizeof expected);
    NTH_GPU(cuMemcpyAsync(copy, stl_batch_data(batch, 0), sizeof expected, NULL));
    NTH_GPU(cuStreamSynchronize(NULL));
    return !memcmp(copy, expected, sizeof expected);
}

struct plot {
    stl_loader_options options;
    stl_array *field; /* NULL: the script makes it */
};

static bool script(const void *argument)
{
    const struct plot *plot = argument;
    stl_array *field = plot->field ? plot->field : make_field();
    stl_loader *loader;
    UNTIL_DONE(stl_loader_create(&loader, &field, 1, &plot->options, &err), &err);
    bool right = true;
    for (size_t first = 0; first < COUNT; first += BATCH) {
        char state[STL_STATE_BYTES];
        stl_batch *batch;
        UNTIL_DONE(stl_loader_save_state(loader, state, sizeof state, &err), &err);
        while (nth_failed(stl_loader_next(loader, &batch, NULL, -1, &err), &err))
            UNTIL_DONE(stl_loader_load_state(loader, state, &err), &err);
        right = batch_is_right(batch, plot->options.device, images + first) && right;
        stl_batch_release(batch, NULL);
    }
    stl_loader_destroy(loader);
    if (!plot->field)
        stl_array_destroy(field);
    return right;
}

int main(void)
{
    nth_open();
    if (!images_work())
        return tap_done();
    write_images();
    copy = pinned_allocate(STL_DEVICE_CUDA, BATCH * ROW_BYTES);
    struct plot plot = {{.size = sizeof plot.options,
                         .batch_size = BATCH,
                         .device = STL_DEVICE_CPU,
                         .io = STL_IO_PREAD},
                        NULL};
    tap_ok(script(&plot), "without a fault");
    nth_try(script, &plot, "cpu, with the views");
    plot.options.device = STL_DEVICE_CUDA;
    plot.options.io = STL_IO_AUTO;
    plot.field = make_field();
    nth_try(script, &plot, "cuda");
    stl_array_destroy(plot.field);
    pinned_free(STL_DEVICE_CUDA, copy);
    return tap_done();
}
