/* Takes the place of jpeg.c in a build without libjpeg-turbo's headers. */
#include "base/error.h"
#include "image/cpu_decode.h"

int stl_decode_jpeg(const struct stl_decoding *image, size_t channels, stl_error *err)
{
    (void)image, (void)channels;
    return stl_fail(err, STL_ERROR_IO, ENOSYS,
                    "this stloader was built without libjpeg-turbo, so it decodes no JPEG on the "
                    "CPU: install libjpeg-dev, and build it again");
}
