#include "image/nvjpeg.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/library.h"
#include "base/math.h"
#include "image/nvjpeg_calls.h"

/* nvJPEG rounds its buffers up to this, so that it seldom frees one, which stalls the GPU. */
#define BUFFER_PADDING (4 * STL_MIB)

static struct {
#define MEMBER(name, parameters) int(*name) parameters; // NOLINT(*-macro-parentheses)
    STL_NVJPEG_CALLS(MEMBER)
} calls;

#define SYMBOL(name, parameters) STL_SYMBOL(calls, name),
static const struct stl_symbol symbols[] = {STL_NVJPEG_CALLS(SYMBOL){0}};

static struct stl_library releases[] = {
    {.soname = "libnvjpeg.so.13", .package = "", .symbols = symbols},
    {.soname = "libnvjpeg.so.12", .package = "", .symbols = symbols}};

/* The arguments of one call. */
struct slot {
    void *state;
    bool has_failed; /* so the state may be unsound */
    const uint8_t *bytes[STL_NVJPEG_IMAGES];
    size_t counts[STL_NVJPEG_IMAGES];
    struct nvjpeg_image outputs[STL_NVJPEG_IMAGES];
};

struct stl_nvjpeg {
    void *handle;
    bool uses_hardware;
    struct slot slots[STL_NVJPEG_SLOTS];
};

/* Once the older release is loaded, the newer one must not take its place. */
static bool load_library(void)
{
    return releases[1].loaded || stl_library_load(&releases[0], "", NULL) == 0 ||
           stl_library_load(&releases[1], "", NULL) == 0;
}

int stl_nvjpeg_create(struct stl_nvjpeg **out, stl_error *err)
{
    if (!load_library())
        return stl_fail(err, STL_ERROR_DEVICE, ENOSYS,
                        "nvJPEG is missing: install it with `pip install nvidia-nvjpeg`, or "
                        "`nvidia-nvjpeg-cu12` for CUDA 12, or put libnvjpeg on the library path");
    struct stl_nvjpeg *nvjpeg = calloc(1, sizeof *nvjpeg);
    if (!nvjpeg)
        return stl_fail_memory(err);
    nvjpeg->uses_hardware =
        calls.nvjpegCreateEx(NVJPEG_BY_HARDWARE, NULL, NULL, 0, &nvjpeg->handle) == 0;
    const int result = nvjpeg->uses_hardware ? 0
                                             : calls.nvjpegCreateEx(NVJPEG_BY_KERNELS, NULL, NULL,
                                                                    0, &nvjpeg->handle);
    if (result) {
        free(nvjpeg);
        return stl_fail(err, STL_ERROR_DEVICE, ENODEV,
                        "nvJPEG does not start (status %d): its release must suit the GPU's driver",
                        result);
    }
    calls.nvjpegSetDeviceMemoryPadding(BUFFER_PADDING, nvjpeg->handle);
    calls.nvjpegSetPinnedMemoryPadding(BUFFER_PADDING, nvjpeg->handle);
    *out = nvjpeg;
    return 0;
}

static void drop_state(struct slot *slot)
{
    if (slot->state)
        calls.nvjpegJpegStateDestroy(slot->state);
    slot->state = NULL;
}

void stl_nvjpeg_destroy(struct stl_nvjpeg *nvjpeg)
{
    if (!nvjpeg)
        return;
    for (size_t i = 0; i < STL_NVJPEG_SLOTS; i++)
        drop_state(&nvjpeg->slots[i]);
    calls.nvjpegDestroy(nvjpeg->handle);
    free(nvjpeg);
}

bool stl_nvjpeg_uses_hardware(const struct stl_nvjpeg *nvjpeg)
{
    return nvjpeg->uses_hardware;
}

/* The planes have room for whole blocks of the file, and each of their rows is aligned to 16. */
struct stl_colour_job stl_nvjpeg_planes(const struct stl_decoding *image, size_t channels,
                                        uint64_t *bytes)
{
    const struct stl_image_header *header = &image->header;
    const enum stl_chroma chroma = channels == 1 ? STL_NO_CHROMA : header->chroma;
    const uint32_t down = chroma == STL_HALF_WIDTH_AND_HEIGHT ? 2 : 1;
    const uint32_t across = chroma == STL_HALF_WIDTH ? 2 : down;
    const uint64_t rows = stl_align_up(header->height, 16), pitch = stl_align_up(header->width, 32);
    const uint64_t luma_bytes = rows * pitch;
    const uint64_t chroma_bytes = chroma == STL_NO_CHROMA ? 0 : luma_bytes / down / across;
    const uint64_t start = (uintptr_t)image->planes;
    *bytes = luma_bytes + 2 * chroma_bytes;
    return (struct stl_colour_job){
        .planes = {start, start + luma_bytes, start + luma_bytes + chroma_bytes},
        .out = (uintptr_t)image->pixels,
        .region = image->region,
        .luma_pitch = (uint32_t)pitch,
        .chroma_pitch = (uint32_t)pitch / across,
        .chroma_height = (header->height + down - 1) / down,
        .chroma_width = (header->width + across - 1) / across,
        .chroma = chroma,
        .channels = (uint32_t)channels};
}

static struct nvjpeg_image describe_planes(const struct stl_decoding *image, size_t channels)
{
    uint64_t bytes;
    const struct stl_colour_job job = stl_nvjpeg_planes(image, channels, &bytes);
    struct nvjpeg_image output = {{image->planes}, {job.luma_pitch}};
    for (size_t i = 1; i < 3 && job.chroma != STL_NO_CHROMA; i++) {
        output.planes[i] = (uint8_t *)(uintptr_t)job.planes[i];
        output.pitches[i] = job.chroma_pitch;
    }
    return output;
}

int stl_nvjpeg_decode(struct stl_nvjpeg *nvjpeg, size_t slot_number,
                      const struct stl_decoding *images, size_t count, size_t channels,
                      void *stream, stl_error *err)
{
    struct slot *slot = &nvjpeg->slots[slot_number];
    const int format = channels == 1 ? NVJPEG_LUMA : NVJPEG_ALL_PLANES;
    if (slot->has_failed)
        drop_state(slot);
    int result = slot->state ? 0 : calls.nvjpegJpegStateCreate(nvjpeg->handle, &slot->state);
    for (size_t i = 0; i < count; i++) {
        slot->bytes[i] = images[i].bytes;
        slot->counts[i] = images[i].count;
        slot->outputs[i] = describe_planes(&images[i], channels);
    }
    if (!result)
        result =
            calls.nvjpegDecodeBatchedInitialize(nvjpeg->handle, slot->state, (int)count, 1, format);
    const bool is_prepared = !result;
    if (is_prepared)
        result = calls.nvjpegDecodeBatched(nvjpeg->handle, slot->state, slot->bytes, slot->counts,
                                           slot->outputs, stream);
    slot->has_failed = result != 0;
    if (result == NVJPEG_NO_MEMORY)
        return stl_fail(err, STL_ERROR_DEVICE, ENOMEM,
                        "nvJPEG is out of memory: free some of the GPU's, or give decoder=\"cpu\"");
    if (!is_prepared)
        return stl_fail(err, STL_ERROR_DEVICE, EIO, "nvJPEG fails with the status %d", result);
    return result ? stl_fail_value(err, "nvJPEG refuses it with the status %d", result) : 0;
}
