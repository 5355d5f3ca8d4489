/* A stand-in for libnvjpeg.so.13, on top of the test driver. It decodes with libjpeg, either at
 * once or late, on the stream's thread. It refuses a batch that has a file with the comment
 * "refuse". It has no hardware decoders if STL_TEST_NVJPEG is "kernels". It leaves an image with
 * the comment "leave" unwritten, as the real one may do with a damaged image. */
#include <dlfcn.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
/* This needs stdio.h first. */
#include <jpeglib.h>

#include "image/nvjpeg.h"
#include "image/nvjpeg_calls.h"

#define DECLARE(name, parameters) int name parameters; // NOLINT(*-macro-parentheses)
STL_NVJPEG_CALLS(DECLARE)

enum { INVALID_PARAMETER = 2, BAD_JPEG = 3, ARCH_MISMATCH = 7 };

struct state {
    atomic_bool is_busy;
    bool has_failed;
    bool is_early; /* the hardware decoders do not wait for the stream's earlier work */
    int count;
    int format;
    const uint8_t *bytes[STL_NVJPEG_IMAGES];
    size_t counts[STL_NVJPEG_IMAGES];
    struct nvjpeg_image outputs[STL_NVJPEG_IMAGES];
};

static int the_handle;

static bool has_hardware(void)
{
    const char *kind = getenv("STL_TEST_NVJPEG");
    return !kind || strcmp(kind, "kernels") != 0;
}

static bool has_comment(const uint8_t *bytes, size_t count, const char *comment)
{
    return memmem(bytes, count < 100 ? count : 100, comment, strlen(comment)) != NULL;
}

static void require_idle(const struct state *state)
{
    if (!state->is_busy)
        return;
    fputs("test driver: a state of nvJPEG is used while its last call is under way\n", stderr);
    abort();
}

static void give_up(j_common_ptr decoder)
{
    longjmp(*(jmp_buf *)decoder->client_data, 1);
}

static void say_nothing(j_common_ptr decoder)
{
    (void)decoder;
}

static void read_planes(struct jpeg_decompress_struct *decoder, const struct nvjpeg_image *out,
                        int planes)
{
    JSAMPARRAY rows[3];
    for (int i = 0; i < decoder->num_components; i++)
        rows[i] = decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE,
                                             decoder->image_width + 4 * DCTSIZE, 2 * DCTSIZE);
    for (size_t band = 0; decoder->output_scanline < decoder->output_height; band++) {
        jpeg_read_raw_data(decoder, rows, (JDIMENSION)decoder->max_v_samp_factor * DCTSIZE);
        for (int i = 0; i < decoder->num_components && i < planes; i++) {
            const jpeg_component_info *plane = &decoder->comp_info[i];
            const size_t height = (size_t)plane->v_samp_factor * DCTSIZE, top = band * height;
            for (size_t y = 0; y < height && top + y < plane->downsampled_height; y++)
                memcpy(out->planes[i] + (top + y) * out->pitches[i], rows[i][y],
                       plane->downsampled_width);
        }
    }
}

static void decode_one(const struct state *state, int index)
{
    jmp_buf on_failure;
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct decoder = {.err = jpeg_std_error(&errors),
                                             .client_data = &on_failure};
    errors.error_exit = give_up;
    errors.output_message = say_nothing;
    jpeg_create_decompress(&decoder);
    if (!setjmp(on_failure)) {
        jpeg_mem_src(&decoder, state->bytes[index], state->counts[index]);
        jpeg_read_header(&decoder, TRUE);
        decoder.raw_data_out = TRUE;
        jpeg_start_decompress(&decoder);
        read_planes(&decoder, &state->outputs[index], state->format == NVJPEG_LUMA ? 1 : 3);
    }
    jpeg_destroy_decompress(&decoder);
}

static void decode_all(void *argument)
{
    struct state *state = argument;
    for (int i = 0; i < state->count; i++)
        if (!has_comment(state->bytes[i], state->counts[i], "leave"))
            decode_one(state, i);
    state->is_busy = false;
}

int nvjpegCreateEx(int backend, void *device_allocator, void *pinned_allocator, unsigned flags,
                   void **handle)
{
    if (device_allocator || pinned_allocator || flags)
        return INVALID_PARAMETER;
    *handle = &the_handle;
    return backend == NVJPEG_BY_HARDWARE && !has_hardware() ? ARCH_MISMATCH : 0;
}

int nvjpegDestroy(void *handle)
{
    return handle == &the_handle ? 0 : INVALID_PARAMETER;
}

int nvjpegSetDeviceMemoryPadding(size_t bytes, void *handle)
{
    return bytes && handle ? 0 : INVALID_PARAMETER;
}

int nvjpegSetPinnedMemoryPadding(size_t bytes, void *handle)
{
    return nvjpegSetDeviceMemoryPadding(bytes, handle);
}

int nvjpegJpegStateCreate(void *handle, void **state)
{
    *state = handle ? calloc(1, sizeof(struct state)) : NULL;
    return *state ? 0 : NVJPEG_NO_MEMORY;
}

int nvjpegJpegStateDestroy(void *state)
{
    require_idle(state);
    free(state);
    return 0;
}

int nvjpegDecodeBatchedInitialize(void *handle, void *argument, int count, int threads, int format)
{
    struct state *state = argument;
    require_idle(state);
    state->count = count;
    state->format = format;
    return handle && threads && count <= STL_NVJPEG_IMAGES && !state->has_failed
               ? 0
               : INVALID_PARAMETER;
}

int nvjpegDecodeBatched(void *handle, void *argument, const uint8_t *const *bytes,
                        const size_t *counts, struct nvjpeg_image *outputs, void *stream)
{
    struct state *state = argument;
    require_idle(state);
    for (int i = 0; i < state->count; i++) {
        state->bytes[i] = bytes[i];
        state->counts[i] = counts[i];
        state->outputs[i] = outputs[i];
        state->has_failed |= has_comment(bytes[i], counts[i], "refuse");
    }
    if (!handle || state->has_failed)
        return BAD_JPEG;
    state->is_early = has_hardware() && !state->is_early;
    if (state->is_early) {
        decode_all(state);
        return 0;
    }
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    int (*enqueue)(void *, void (*)(void *), void *) =
        (int (*)(void *, void (*)(void *), void *))dlsym(driver, "cuLaunchHostFunc");
    state->is_busy = true;
    /* A fault that a test injects is meant for stloader's own calls. */
    while (enqueue(stream, decode_all, state) != 0)
        continue;
    return 0;
}
