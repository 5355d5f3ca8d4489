#include "format/beside.h"

#include <stdlib.h>

#include "format/format.h"
#include "storage/paths.h"

int stl_beside_open(struct stl_beside *file, const char *path, const char *ending,
                    const char *new_ending, stl_remote *remote, stl_error *err)
{
    *file =
        (struct stl_beside){.path = stl_join_text(path, strlen(path) - strlen(ending), new_ending)};
    if (!file->path)
        return stl_fail_memory(err);
    const int rc = stl_handle_open(&file->handle, file->path, remote, err);
    if (rc < 0)
        return rc;
    file->label = stl_phrase_quote(file->handle.name);
    file->input =
        (struct stl_input){.label = file->label.text,
                           .file = &file->handle,
                           .region = stl_uncompressed_region(0, file->handle.version.bytes)};
    return 0;
}

int stl_beside_open_if_there(struct stl_beside *file, const char *path, const char *ending,
                             const char *new_ending, stl_remote *remote, stl_error *err)
{
    *file = (struct stl_beside){0};
    if (!stl_ends_with(path, ending))
        return 0;
    stl_error failure;
    const int rc = stl_beside_open(file, path, ending, new_ending, remote, &failure);
    return rc == -EIO || rc == -ENOMEM || rc == -EMFILE ? stl_fail_again(err, &failure) : rc == 0;
}

void stl_beside_close(struct stl_beside *file)
{
    if (file->input.file)
        stl_handle_close(&file->handle);
    free(file->path);
}

bool stl_stays_in_folder(const char *name)
{
    return name && *name && *name != '/' && !strstr(name, "..") && !strchr(name, ':');
}
