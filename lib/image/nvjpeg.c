#include "image/nvjpeg.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/library.h"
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
    void *parameters[STL_NVJPEG_IMAGES]; /* each is made when it is first needed */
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
    nvjpeg->uses_hardware = calls.nvjpegCreateEx(NVJPEG_BY_HARDWARE, NULL, NULL,
                                                 NVJPEG_SMOOTH_CHROMA, &nvjpeg->handle) == 0;
    const int result = nvjpeg->uses_hardware
                           ? 0
                           : calls.nvjpegCreateEx(NVJPEG_BY_KERNELS, NULL, NULL,
                                                  NVJPEG_SMOOTH_CHROMA, &nvjpeg->handle);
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
    for (struct slot *slot = nvjpeg->slots; slot < nvjpeg->slots + STL_NVJPEG_SLOTS; slot++) {
        drop_state(slot);
        for (size_t i = 0; i < STL_NVJPEG_IMAGES && slot->parameters[i]; i++)
            calls.nvjpegDecodeParamsDestroy(slot->parameters[i]);
    }
    calls.nvjpegDestroy(nvjpeg->handle);
    free(nvjpeg);
}

bool stl_nvjpeg_uses_hardware(const struct stl_nvjpeg *nvjpeg)
{
    return nvjpeg->uses_hardware;
}

/* Fills in one image's arguments. Returns nvJPEG's status. */
static int describe_image(void *handle, struct slot *slot, size_t index,
                          const struct stl_decoding *image, size_t channels, int format)
{
    const struct stl_rectangle region = image->region;
    slot->bytes[index] = image->bytes;
    slot->counts[index] = image->count;
    slot->outputs[index] = (struct nvjpeg_image){{image->pixels}, {region.width * channels}};
    void **parameters = &slot->parameters[index];
    int result = *parameters ? 0 : calls.nvjpegDecodeParamsCreate(handle, parameters);
    if (!result)
        result = calls.nvjpegDecodeParamsSetOutputFormat(*parameters, format);
    return result ? result
                  : calls.nvjpegDecodeParamsSetROI(*parameters, (int)region.left, (int)region.top,
                                                   (int)region.width, (int)region.height);
}

int stl_nvjpeg_decode(struct stl_nvjpeg *nvjpeg, size_t slot_number,
                      const struct stl_decoding *images, size_t count, size_t channels,
                      void *stream, stl_error *err)
{
    struct slot *slot = &nvjpeg->slots[slot_number];
    const int format = channels == 1 ? NVJPEG_LUMA : NVJPEG_INTERLEAVED_RGB;
    if (slot->has_failed)
        drop_state(slot);
    int result = slot->state ? 0 : calls.nvjpegJpegStateCreate(nvjpeg->handle, &slot->state);
    for (size_t i = 0; i < count && !result; i++)
        result = describe_image(nvjpeg->handle, slot, i, &images[i], channels, format);
    if (!result)
        result =
            calls.nvjpegDecodeBatchedInitialize(nvjpeg->handle, slot->state, (int)count, 1, format);
    const bool is_prepared = !result;
    if (is_prepared)
        result = calls.nvjpegDecodeBatchedEx(nvjpeg->handle, slot->state, slot->bytes, slot->counts,
                                             slot->outputs, slot->parameters, stream);
    slot->has_failed = result != 0;
    if (result == NVJPEG_NO_MEMORY)
        return stl_fail(err, STL_ERROR_DEVICE, ENOMEM,
                        "nvJPEG is out of memory: free some of the GPU's, or give decoder=\"cpu\"");
    if (!is_prepared)
        return stl_fail(err, STL_ERROR_DEVICE, EIO, "nvJPEG fails with the status %d", result);
    return result ? stl_fail_value(err, "nvJPEG refuses it with the status %d", result) : 0;
}
