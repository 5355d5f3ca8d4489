#include "format/dataset_folder.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/math.h"
#include "format/beside.h"
#include "format/format.h"
#include "format/json.h"
#include "storage/url.h"

#define STATE "state.json"
#define SPLITS "dataset_dict.json"

bool stl_is_remote_folder(const char *path)
{
    return stl_is_remote_address(path) && stl_ends_with(path, "/");
}

/* Parses the file `name` in a folder, whose path ends with a slash. Leaves `*object` NULL if there
 * is no such file. The caller passes it to json_decref, on failure too. */
static int read_json_in(const char *folder, const char *name, stl_remote *remote, json_t **object,
                        stl_error *err)
{
    *object = NULL;
    struct stl_beside file;
    int rc = stl_beside_open_if_there(&file, folder, "", name, remote, err);
    if (rc > 0)
        rc = stl_read_json_object(&file.input, 0, file.input.region.bytes, "content", object, err);
    stl_beside_close(&file);
    return rc;
}

/* Fails if the folder holds a DatasetDict, whose splits are folders of their own. */
static int refuse_splits(const char *folder, stl_remote *remote, stl_error *err)
{
    json_t *object;
    int rc = read_json_in(folder, SPLITS, remote, &object, err);
    const char *split = json_string_value(json_array_get(json_object_get(object, "splits"), 0));
    if (rc == 0 && split)
        rc = stl_fail_value(err,
                            "the folder holds the splits of a DatasetDict: open the folder of "
                            "one split, such as %s",
                            QUOTED(split));
    json_decref(object);
    return rc;
}

static int add_listed_files(struct stl_paths *files, const char *folder, const json_t *list,
                            stl_error *err)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < json_array_size(list); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(list, i), "filename"));
        rc = stl_stays_in_folder(name) ? stl_paths_add(files, folder, name, err)
                                       : stl_fail_value(err,
                                                        "entry %zu of the dataset's " STATE
                                                        " names no file in its own folder",
                                                        i);
    }
    return rc;
}

/* Adds the files of a dataset. A folder that holds none is added itself, and fails to open. */
static int add_folder(struct stl_paths *files, const char *path, stl_remote *remote, stl_error *err)
{
    char *folder = stl_join_text(path, strlen(path), stl_ends_with(path, "/") ? "" : "/");
    json_t *state = NULL;
    int rc = folder ? read_json_in(folder, STATE, remote, &state, err) : stl_fail_memory(err);
    const json_t *list = json_object_get(state, "_data_files");
    if (rc == 0 && !json_is_array(list))
        rc = refuse_splits(folder, remote, err);
    else if (rc == 0 && !json_array_size(list))
        rc = stl_fail_value(err, "the dataset's " STATE " lists no file");
    if (rc == 0)
        rc = json_is_array(list) ? add_listed_files(files, folder, list, err)
                                 : stl_paths_add(files, path, "", err);
    json_decref(state);
    free(folder);
    return rc;
}

/* Puts the folder's name before a message about its content. */
static int add_named_folder(struct stl_paths *files, const char *path, stl_remote *remote,
                            stl_error *err)
{
    stl_error failure;
    const int rc = add_folder(files, path, remote, &failure);
    if (rc == 0 || failure.kind != STL_ERROR_VALUE)
        return rc < 0 ? stl_fail_again(err, &failure) : 0;
    char *name = stl_is_remote_address(path) ? stl_public_address(path) : strdup(path);
    if (!name)
        return stl_fail_memory(err);
    stl_error_set(err, STL_ERROR_VALUE, -rc, "cannot open %s: %.1300s", QUOTED(name),
                  failure.message);
    free(name);
    return rc;
}

int stl_expand_dataset_folders(struct stl_paths *files, const char *const *paths, size_t count,
                               stl_remote *remote, stl_error *err)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        char *path = stl_expand_home(paths[i]);
        struct stat status;
        if (!path)
            return stl_fail_memory(err);
        if (stl_is_remote_folder(path) || (stat(path, &status) == 0 && S_ISDIR(status.st_mode)))
            rc = add_named_folder(files, path, remote, err);
        else
            rc = stl_paths_add(files, path, "", err);
        free(path);
    }
    return rc;
}

/* Whether the files in an S3 folder are those that save_to_disk writes. */
static bool lists_dataset(const struct stl_paths *files)
{
    bool has_state = false, has_arrow = false;
    for (size_t i = 0; i < files->count; i++) {
        if (stl_ends_with(files->names[i], "/" SPLITS))
            return true;
        has_state = has_state || stl_ends_with(files->names[i], "/" STATE);
        has_arrow = has_arrow || stl_ends_with(files->names[i], ".arrow");
    }
    return has_state && has_arrow;
}

/* shuffle, map and filter leave files named cache-*.arrow beside a dataset's own. */
static int warn_of_cache_files(const struct stl_paths *matches, struct stl_warnings *warnings,
                               stl_error *err)
{
    const char *cached = NULL;
    bool has_others = false;
    for (size_t i = 0; i < matches->count; i++) {
        const char *name = basename(matches->names[i]);
        if (!strncmp(name, "cache-", strlen("cache-")) && stl_ends_with(name, ".arrow"))
            cached = matches->names[i];
        else
            has_others = true;
    }
    if (!cached || !has_others)
        return 0;
    return stl_warn(warnings, err,
                    "the glob takes in %s, which Hugging Face's datasets left beside the dataset's "
                    "own files, so rows may come twice: open the dataset's folder, or give a list "
                    "of paths if that is meant",
                    QUOTED(cached));
}

/* Sets `*found` if `name` lies beside tokens that are in the set. */
static int find_tokens_of(const char *name, const json_t *tokens, bool *found, stl_error *err)
{
    static const char *const endings[][2] = {
        {".idx", ".bin"}, {".bin.metadata", ".bin"}, {".ds.index", ".ds"}, {".ds.metadata", ".ds"}};
    for (size_t i = 0; i < STL_COUNT_OF(endings); i++) {
        if (!stl_ends_with(name, endings[i][0]))
            continue;
        char *path = stl_join_text(name, strlen(name) - strlen(endings[i][0]), endings[i][1]);
        if (!path)
            return stl_fail_memory(err);
        *found = json_object_get(tokens, path);
        free(path);
    }
    return 0;
}

static int leave_out_indexes(struct stl_paths *matches, stl_error *err)
{
    json_t *tokens = json_object(); /* a set of names */
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < matches->count; i++) {
        const char *name = matches->names[i];
        if ((stl_ends_with(name, ".bin") || stl_ends_with(name, ".ds")) &&
            json_object_set_nocheck(tokens, name, json_true()) != 0)
            rc = stl_fail_memory(err);
    }
    size_t kept = 0;
    for (size_t i = 0; i < matches->count; i++) {
        bool found = false;
        if (rc == 0)
            rc = find_tokens_of(matches->names[i], tokens, &found, err);
        if (found)
            free(matches->names[i]);
        else
            matches->names[kept++] = matches->names[i];
    }
    matches->count = kept;
    json_decref(tokens);
    return rc;
}

int stl_review_matches(struct stl_paths *matches, const char *pattern, bool keeps_indexes,
                       struct stl_warnings *warnings, stl_error *err)
{
    if (stl_is_remote_folder(pattern) && lists_dataset(matches)) {
        stl_paths_clear(matches);
        return stl_paths_add(matches, pattern, "", err);
    }
    const int rc = warn_of_cache_files(matches, warnings, err);
    return rc < 0 || keeps_indexes ? rc : leave_out_indexes(matches, err);
}
