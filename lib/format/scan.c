/* One pass over one file: open it, have its format describe it, and choose among its keys. */
#include <stdio.h>

#include "format/format.h"
#include "storage/object.h"

#define LISTED_KEYS 12

struct stl_label stl_label_tensor(const char *file_name, const char *key)
{
    struct stl_label label;
    snprintf(label.text, sizeof label.text, "%s%s%s", key ? QUOTED(key) : "", key ? " in " : "",
             QUOTED(file_name));
    return label;
}

/* Appends a key to scan->keys, the list that messages show. A list that is full ends in "...". */
static void add_to_key_list(struct stl_scan *scan, const char *key)
{
    static const char more[] = ", ...";
    char *list = scan->keys.text;
    if (stl_ends_with(list, more + 2))
        return;
    size_t used = strlen(list);
    size_t room = sizeof scan->keys.text - used;
    size_t separator = used ? 2 : 0;
    if (scan->key_count >= LISTED_KEYS ||
        separator + stl_quote(NULL, 0, key) + sizeof more > room) {
        snprintf(list + used, room, "%s", more + 2 - separator);
        return;
    }
    memcpy(list + used, more, separator);
    stl_quote(list + used + separator, room - separator, key);
}

bool stl_scan_wants_key(struct stl_scan *scan, const char *key)
{
    const char *wanted = scan->request->options.key;
    add_to_key_list(scan, key);
    scan->key_count++;
    return wanted ? !strcmp(wanted, key) : scan->lists_all || scan->key_count == 1;
}

int stl_scan_emit(struct stl_scan *scan, struct stl_input *input, struct stl_tensor *tensor,
                  stl_error *err)
{
    if (!tensor->refusal.code)
        stl_tensor_check(scan, input, tensor, &tensor->refusal);
    tensor->layout.region = input->region;
    scan->emitted++;
    /* A fault in the content concerns this tensor alone, and goes to the sink. Any other failure,
     * such as a read error, ends the scan. */
    int rc = tensor->refusal.code && tensor->refusal.kind != STL_ERROR_VALUE
                 ? stl_fail_again(err, &tensor->refusal)
                 : scan->sink(scan->context, scan, tensor, err);
    stl_type_clear(&tensor->type);
    stl_source_release(tensor->source);
    stl_row_places_clear(&tensor->places);
    return rc;
}

/* After a format with keys has gone through them all: fails if the caller's key was not among them,
 * or if the caller gave none and there are several. */
static int check_key_was_found(const struct stl_scan *scan, stl_error *err)
{
    const char *wanted = scan->request->options.key;
    if (!scan->key_count)
        return stl_fail_value(err, "%s holds no tensor", scan->label.text);
    if (wanted && !scan->emitted)
        return stl_fail_value(err, "%s has no tensor %s; its keys are %s", scan->label.text,
                              QUOTED(wanted), scan->keys.text);
    if (!wanted && !scan->lists_all && scan->key_count > 1)
        return stl_fail_value(err, "%s holds %" PRIu64 " tensors: choose one with `key`, from %s",
                              scan->label.text, scan->key_count, scan->keys.text);
    return 0;
}

static int detect_and_describe(struct stl_scan *scan, stl_error *err)
{
    int rc = stl_detect_format(scan, err);
    if (rc < 0)
        return rc;
    if (scan->request->options.key && !scan->format->has_keys)
        return stl_fail_value(err, "%s is read as %s, which has no keys: leave out `key`",
                              scan->label.text, scan->format->name);
    rc = scan->format->describe(scan, err);
    return rc == 0 && scan->format->has_keys ? check_key_was_found(scan, err) : rc;
}

static int warn_if_not_cached(struct stl_scan *scan, stl_error *err)
{
    const struct stl_object *object = scan->input.file->object;
    if (!object || !object->remote->cache || stl_object_is_cached(object) || !object->version.bytes)
        return 0;
    return stl_warn(&scan->warnings, err,
                    "%s will be fetched again in every epoch, because its server gives neither an "
                    "ETag nor a Last-Modified to show that a cached copy is current: download the "
                    "file, or leave out `cache_dir`",
                    scan->label.text);
}

int stl_scan_file(struct stl_scan *scan, stl_error *err)
{
    struct stl_handle file;
    int rc = stl_handle_open(&file, scan->path, scan->request->options.remote, err);
    if (rc < 0)
        return rc;
    scan->label = stl_phrase_quote(file.name);
    scan->input = (struct stl_input){.label = scan->label.text,
                                     .file = &file,
                                     .region = stl_uncompressed_region(0, file.version.bytes)};
    rc = warn_if_not_cached(scan, err);
    if (rc == 0)
        rc = detect_and_describe(scan, err);
    stl_input_close(&scan->input);
    scan->input.file = NULL;
    stl_handle_close(&file);
    return rc;
}
