/* The index of a checkpoint in several safetensors files, such as model.safetensors.index.json. Its
 * "weight_map" gives, for each tensor's key, the name of a file in the same folder. */
#include <stdlib.h>

#include "format/beside.h"
#include "format/format.h"
#include "format/json.h"
#include "storage/paths.h"

#define WEIGHT_MAP "weight_map"

static enum stl_match match_index(struct stl_scan *scan)
{
    static const char quoted[] = "\"" WEIGHT_MAP "\"";
    const bool matches = stl_first_json_character(scan->head, scan->head_bytes) == '{' &&
                         memmem(scan->head, scan->head_bytes, quoted, strlen(quoted));
    return matches ? STL_MATCH_WEAK : STL_MATCH_NONE;
}

/* Scans the file that holds `key` with the index's own sink. With NULL for `key`, it scans all of
 * that file's tensors. */
static int scan_part(struct stl_scan *scan, const char *name, const char *key, stl_error *err)
{
    char *path = stl_sibling_path(scan->path, name);
    if (!path)
        return stl_fail_memory(err);
    struct stl_open_request request = *scan->request;
    request.format = &stl_format_safetensors;
    request.options.key = key;
    struct stl_scan part = {.path = path,
                            .request = &request,
                            .lists_all = !key,
                            .sink = scan->sink,
                            .context = scan->context};
    const int rc = stl_scan_file(&part, err);
    scan->emitted += part.emitted;
    stl_warnings_take(&scan->warnings, &part.warnings);
    free(path);
    return rc;
}

/* `listed` is a set of the files that have been scanned whole, so that none is scanned twice. */
static int scan_entry(struct stl_scan *scan, const char *key, const char *name, json_t *listed,
                      stl_error *err)
{
    if (!stl_stays_in_folder(name))
        return stl_fail_value(err, "%s is malformed: it names no file in its own folder for %s",
                              scan->label.text, QUOTED(key));
    if (!scan->lists_all || scan->request->options.key)
        return scan_part(scan, name, key, err);
    if (json_object_get(listed, name))
        return 0;
    if (json_object_set(listed, name, json_true()) != 0)
        return stl_fail_memory(err);
    return scan_part(scan, name, NULL, err);
}

static int describe_index(struct stl_scan *scan, stl_error *err)
{
    json_t *index = NULL, *listed = json_object();
    int rc = stl_input_measure(&scan->input, err);
    if (rc == 0)
        rc = stl_read_json_object(&scan->input, 0, scan->input.region.bytes, "safetensors index",
                                  &index, err);
    json_t *map = json_object_get(index, WEIGHT_MAP);
    if (rc == 0 && !json_is_object(map))
        rc = stl_fail_value(err, "%s is no safetensors index: it has no \"" WEIGHT_MAP "\"",
                            scan->label.text);
    for (void *at = json_object_iter(map); rc == 0 && at; at = json_object_iter_next(map, at)) {
        const char *key = json_object_iter_key(at);
        if (stl_scan_wants_key(scan, key))
            rc = scan_entry(scan, key, json_string_value(json_object_iter_value(at)), listed, err);
    }
    json_decref(listed);
    json_decref(index);
    return rc;
}

const struct stl_format stl_format_safetensors_index = {.name = "safetensors_index",
                                                        .extension = ".safetensors.index.json",
                                                        .match = match_index,
                                                        .describe = describe_index,
                                                        .has_keys = true};
