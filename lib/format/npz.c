/* NumPy's .npz: a zip archive of .npy files, each named for its key. */
#include "format/format.h"
#include "format/zip.h"

#define SUFFIX ".npy"

static enum stl_match match_npz(struct stl_scan *scan)
{
    if (stl_zip_is_header(scan->head, scan->head_bytes))
        return STL_MATCH_STRONG;
    bool has_magic =
        STL_BEGINS_WITH(scan, STL_ZIP_MEMBER_MAGIC) || STL_BEGINS_WITH(scan, STL_ZIP_END_MAGIC);
    return has_magic ? STL_MATCH_WEAK : STL_MATCH_NONE;
}

static int emit_member(struct stl_scan *scan, struct stl_zip *zip,
                       const struct stl_zip_member *member, stl_error *err)
{
    const struct stl_label label = stl_label_tensor(scan->input.file->name, member->name);
    struct stl_input input = {.label = label.text, .file = scan->input.file};
    struct stl_tensor tensor = {.key = member->name};
    /* A failure becomes this tensor's refusal, so that the other members can still be opened. */
    if (stl_zip_locate(zip, member, label.text, &input.region, &tensor.refusal) == 0)
        stl_npy_describe(&input, &tensor, &tensor.refusal);
    int rc = stl_scan_emit(scan, &input, &tensor, err);
    stl_input_close(&input);
    return rc;
}

/* Emits the wanted .npy members. An archive with none is refused, as a PyTorch file if it is one.
 */
static int describe_npz(struct stl_scan *scan, stl_error *err)
{
    if (!match_npz(scan))
        return stl_fail_not_format(scan->label.text, "a .npz file", err);
    if (scan->input.region.compression != STL_UNCOMPRESSED)
        return stl_fail_value(err, "%s is a zip archive inside gzip: unpack it with gzip -d",
                              scan->label.text);
    struct stl_zip zip;
    struct stl_zip_member member;
    bool has_others = false, has_pickle = false;
    int rc = stl_zip_open(&zip, &scan->input, err);
    while (rc == 0 && (rc = stl_zip_next(&zip, &member, err)) > 0) {
        rc = 0;
        if (!stl_ends_with(member.name, SUFFIX)) {
            has_others = true;
            has_pickle = has_pickle || stl_ends_with(member.name, "/data.pkl");
            continue;
        }
        member.name[strlen(member.name) - strlen(SUFFIX)] = '\0';
        if (stl_scan_wants_key(scan, member.name))
            rc = emit_member(scan, &zip, &member, err);
    }
    stl_zip_close(&zip);
    if (rc != 0 || scan->key_count || !has_others)
        return rc;
    if (has_pickle)
        return stl_refuse_pytorch(scan, err);
    return stl_fail_value(err, "%s is a zip archive with no .npy file in it: unpack it with unzip",
                          scan->label.text);
}

const struct stl_format stl_format_npz = {.name = "npz",
                                          .extension = ".npz",
                                          .match = match_npz,
                                          .describe = describe_npz,
                                          .has_keys = true};
