/* stl_inspect. The tests of stloader-info cover what it says of each format. */
#include <inttypes.h>

#include "lib/files.h"

struct notes {
    struct bytes text;
    int result;
};

static int take_note(void *context, const stl_tensor_info *tensor)
{
    struct notes *notes = context;
    put_text(&notes->text, "[%s %s %s %" PRIu64 " at %" PRIu64 "%s]", tensor->format,
             tensor->key ? tensor->key : "-", tensor->dtype ? stl_dtype_name(tensor->dtype) : "-",
             tensor->rank ? tensor->shape[0] : 0, tensor->offset,
             tensor->refusal ? " refused" : "");
    return notes->result;
}

static void check_notes(const char *path, const stl_open_options *options, int result,
                        const char *expected, const char *name)
{
    struct notes notes = {.result = result};
    stl_error err;
    put_text(&notes.text, "%s", "");
    int rc = stl_inspect(path, options, take_note, &notes, &err);
    put_text(&notes.text, " %d", rc);
    tap_text((char *)notes.text.data, expected, "%s", name);
    free(notes.text.data);
}

int main(void)
{
    struct bytes file = {0};
    put_little(&file, 120, 8);
    put_text(&file, "%-120s%s",
             "{\"b\":{\"dtype\":\"I16\",\"shape\":[],\"data_offsets\":[3,5]},"
             "\"a\":{\"dtype\":\"U8\",\"shape\":[3],\"data_offsets\":[0,3]}}",
             "abcde");
    const char *path = save("two", &file);
    check_notes(path, NULL, 0,
                "[safetensors a uint8 3 at 128][safetensors b int16 0 at 131 refused] 0",
                "every tensor, in the file's order");
    check_notes(path, OPTIONS(.key = "a", ROWS(2)), 0, "[safetensors a uint8 2 at 128] 0",
                "the one that the options describe");
    check_notes(path, NULL, 7, "[safetensors a uint8 3 at 128] 7", "a visitor ends the inspection");
    check_notes(path, NULL, -5, "[safetensors a uint8 3 at 128] -5", "with any result");

    path = tap_write("raw", noise(), 10);
    check_notes(path, NULL, 0, "[raw - - 0 at 0 refused] 0", "a file with no header");
    check_notes(path, OPTIONS(.dtype = STL_INT16, .offset = 2), 0, "[raw - int16 4 at 2] 0",
                "and with a dtype");
    stl_error err;
    tap_fails(stl_inspect(path, NULL, NULL, NULL, &err), &err, STL_ERROR_VALUE, "visitor",
              "no visitor");
    return tap_done();
}
