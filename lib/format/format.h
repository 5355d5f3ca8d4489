/* Formats, and the scan that runs them. A format reads a file's header and describes the tensors in
 * the file. It reads no rows. A scan opens one file, detects its format, checks each tensor against
 * the caller's options, and passes it to a callback, the sink. */
#ifndef STL_FORMAT_FORMAT_H
#define STL_FORMAT_FORMAT_H

#include "base/type.h"
#include "base/warnings.h"
#include "format/fill.h"
#include "format/input.h"
#include "format/row_places.h"

/* Detection looks at this much of a file's start. */
#define STL_HEAD_BYTES 1024

/* Where a tensor's elements lie in its file. It owns no memory, so it can be copied freely. */
struct stl_tensor_layout {
    struct stl_file_region region;
    uint64_t offset;     /* of the first element, within the region once that is inflated */
    uint64_t row_stride; /* bytes from one row to the next; 0 if the rows touch */
    bool column_major;
    uint32_t rank;
    uint64_t shape[STL_MAX_RANK];
};

struct stl_tensor {
    const char *key; /* NULL in a format without keys */
    struct stl_type type;
    struct stl_tensor_layout layout;
    /* Set by formats with no strong magic, in which spare bytes suggest that the format is wrong.
     */
    bool must_fill_file;

    /* Set by formats that have an index of their rows, and have checked it against the file. Their
     * shape has STL_ANY_LENGTH for a ragged axis. stl_scan_emit releases both. */
    struct stl_source *source; /* with its type, and ready to decode if it must */
    struct stl_row_places places;

    /* stl_scan_emit fills in the rest, unless the format has already set a refusal. */
    uint64_t rows;     /* the rows to use: shape[0], or fewer if the caller gave `rows` */
    uint64_t bytes;    /* from the first element of those rows to the end of their last */
    stl_error refusal; /* why the tensor cannot be opened; its code is 0 if it can */
};

/* The caller's options, checked and parsed. */
struct stl_open_request {
    stl_open_options options;
    const struct stl_format *format; /* NULL: detect it */
    struct stl_type type;            /* its dtype is STL_DTYPE_NONE if none was given */
    stl_remote *default_remote;      /* owned; stands in options.remote if the caller gave none */
    struct stl_fill fill;
    bool has_rows;
    uint64_t rows; /* the entry of options.rows for the file being scanned */
};

struct stl_scan;

/* Receives one tensor. It may keep what the tensor's type or places own, and then zeroes that
 * member. A result other than 0 ends the scan. */
typedef int (*stl_tensor_sink)(void *context, const struct stl_scan *scan,
                               struct stl_tensor *tensor, stl_error *err);

/* One pass over one file's header. */
struct stl_scan {
    /* The caller sets these, and zeroes the rest. */
    const char *path;
    const struct stl_open_request *request;
    bool lists_all; /* if no key was given: emit every tensor, instead of expecting just one */
    stl_tensor_sink sink;
    void *context;

    const struct stl_format *format;
    struct stl_phrase label; /* the file's quoted name, for messages */
    struct stl_input input;  /* the whole file, inflated if it is gzip */
    size_t head_bytes;
    uint8_t head[STL_HEAD_BYTES]; /* the first `head_bytes` of the input, then zeros */
    uint64_t key_count;           /* keys seen so far */
    uint64_t emitted;             /* tensors passed to the sink so far */
    struct stl_phrase keys;       /* the first few keys, for a message */
    struct stl_warnings warnings; /* for the caller to take or clear */
};

/* How sure it is that a file has a format, judging by its content. */
enum stl_match {
    STL_MATCH_NONE,
    STL_MATCH_WEAK,  /* it begins with the magic, as raw data might by chance */
    STL_MATCH_SIZE,  /* the same, but the header also predicts the file's size */
    STL_MATCH_STRONG /* raw data would not begin like this */
};

struct stl_format {
    const char *name;
    const char *extension;                          /* NULL if the format has none */
    enum stl_match (*match)(struct stl_scan *scan); /* NULL if the format has no magic */
    /* Parses the header, and passes each tensor to stl_scan_emit. */
    int (*describe)(struct stl_scan *scan, stl_error *err);
    bool has_keys;   /* a file may hold several tensors, each with a name */
    stl_dtype dtype; /* where the format has only one */
};

extern const struct stl_format stl_format_raw, stl_format_npy, stl_format_npz,
    stl_format_safetensors, stl_format_safetensors_index, stl_format_llmc, stl_format_idx,
    stl_format_fvecs, stl_format_ivecs, stl_format_bvecs, stl_format_fbin, stl_format_ibin,
    stl_format_u8bin, stl_format_i8bin, stl_format_arrow, stl_format_megatron, stl_format_datatrove,
    stl_format_tar;

static inline struct stl_type stl_type_of(stl_dtype dtype)
{
    return (struct stl_type){.dtype = dtype, .bytes = stl_dtype_bytes(dtype)};
}

/* ---- scan.c ---- */

/* Opens scan->path, passes its tensors to the sink, and closes it. */
int stl_scan_file(struct stl_scan *scan, stl_error *err);

/* Counts a key, and returns whether its tensor should be emitted. A format with keys calls this
 * once for each key. */
bool stl_scan_wants_key(struct stl_scan *scan, const char *key);

/* Checks a tensor that lies in `input`, passes it to the sink, and frees what it owns. */
int stl_scan_emit(struct stl_scan *scan, struct stl_input *input, struct stl_tensor *tensor,
                  stl_error *err);

/* Names a tensor in messages, as in: "x" in "data.npz". `key` may be NULL. */
struct stl_label {
    char text[2 * sizeof(struct stl_phrase) + 8];
};
struct stl_label stl_label_tensor(const char *file_name, const char *key);

/* ---- check.c ---- */

/* Fills in the tensor's rows and bytes, or says why it cannot be opened as requested. */
int stl_tensor_check(struct stl_scan *scan, struct stl_input *input, struct stl_tensor *tensor,
                     stl_error *err);

/* Checks a file whose header says that its data ends at `end`. Fails if the file is shorter, and
 * warns if it is longer. */
int stl_scan_expect_end(struct stl_scan *scan, uint64_t end, stl_error *err);

/* Counts the rows of a file that has no count of them, from its size or from the caller's `rows`.
 * `row_description` names one row in a message. */
int stl_count_rows(struct stl_scan *scan, uint64_t offset, uint64_t row_bytes,
                   const char *row_description, uint64_t *rows, stl_error *err);

int stl_fail_too_many_axes(const char *label, stl_error *err);

/* ---- detect.c ---- */

int stl_format_from_name(const struct stl_format **out, const char *name, stl_error *err);

/* Fills in scan->head, inflating the file if it is gzip, and sets scan->format. */
int stl_detect_format(struct stl_scan *scan, stl_error *err);

bool stl_ends_with(const char *text, const char *ending);

/* Whether the file's name has this extension, in upper or lower case, perhaps followed by ".gz". */
bool stl_scan_has_extension(const struct stl_scan *scan, const char *extension);

/* Whether scan->head has these bytes at `offset`. */
bool stl_scan_has_bytes(const struct stl_scan *scan, size_t offset, const char *bytes,
                        size_t count);
#define STL_BEGINS_WITH(scan, literal) stl_scan_has_bytes(scan, 0, literal, sizeof(literal) - 1)

/* Refuses a file that was to be read as `what`, such as "a .npy file", but lacks that magic. */
int stl_fail_not_format(const char *label, const char *what, stl_error *err);

/* ---- foreign.c ---- */

/* Fails if the file is certainly in a format that is never read as raw data, such as Parquet. */
int stl_refuse_foreign(struct stl_scan *scan, stl_error *err);

/* For a file in no format of ours, opened without a dtype: fails, saying what the file is or seems
 * to be. Returns 0 if nothing is known of it. */
int stl_explain_unknown_file(struct stl_scan *scan, stl_error *err);

/* For a file that is read as raw data from its first byte: warns if it is in a foreign format. */
int stl_warn_of_foreign(struct stl_scan *scan, stl_error *err);

int stl_refuse_pytorch(const struct stl_scan *scan, stl_error *err);

/* ---- unread_header.c ---- */

/* For a file that is read as raw data but seems to be in `format`: warns if the header will be read
 * as rows, or if it contradicts the dtype. */
int stl_warn_of_unread_header(struct stl_scan *scan, const struct stl_format *format,
                              stl_error *err);

/* ---- sidecar.c ---- */

/* A file beside a raw one that gives its dtype, such as Megatron's .idx. */
struct stl_sidecar {
    stl_dtype dtype; /* STL_DTYPE_NONE if there is no such file */
    const char *writer;
    struct stl_phrase label;
};

int stl_find_sidecar(const char *path, stl_remote *remote, struct stl_sidecar *sidecar,
                     stl_error *err);

/* Fails if the dtype that the caller gave contradicts the sidecar. */
int stl_check_sidecar(struct stl_scan *scan, const struct stl_sidecar *sidecar, stl_error *err);

/* ---- token_index.c ---- */

/* The integer dtype that the first `bytes` of a Megatron index state, or STL_DTYPE_NONE. */
stl_dtype stl_megatron_dtype(const uint8_t *start, size_t bytes);

/* Sets scan->format if the file is tokens with an index beside them. */
int stl_detect_token_index(struct stl_scan *scan, stl_error *err);

/* ---- npy.c ---- */

/* Parses the header of the .npy file that makes up all of `input`. */
int stl_npy_describe(struct stl_input *input, struct stl_tensor *tensor, stl_error *err);

#endif
