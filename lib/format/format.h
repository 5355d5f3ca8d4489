/* A format reads a file's header and describes its tensors. It reads no rows. */
#ifndef STL_FORMAT_FORMAT_H
#define STL_FORMAT_FORMAT_H

#include "array/type.h"
#include "base/error.h"
#include "format/stream.h"

#define STL_HEAD_BYTES 1024

/* Where a tensor's elements lie. It owns nothing, so a decoder can keep a copy. */
struct stl_layout {
    struct stl_extent extent;
    uint64_t offset;     /* of the first element, in the extent once inflated */
    uint64_t row_stride; /* 0 where nothing lies between the rows */
    bool column_major;
    uint32_t rank;
    uint64_t shape[STL_MAX_RANK];
};

struct stl_tensor {
    const char *key; /* NULL in a format without keys */
    struct stl_type type;
    struct stl_layout layout;
    bool fills_file; /* with no magic to go by, spare bytes mean that the format is another */
    /* The rest is filled in by stl_scan_emit, though a format may set the refusal. */
    uint64_t rows;     /* those to use: shape[0], or fewer if the caller says so */
    uint64_t bytes;    /* from the first element of those rows to their last */
    stl_error refusal; /* why it cannot be opened; the code is 0 if it can */
};

/* The caller's options, checked. */
struct stl_request {
    stl_open_options options;
    const struct stl_format *format; /* NULL: detect it */
    struct stl_type type;            /* STL_DTYPE_NONE if none was given */
    bool has_rows;
    uint64_t rows; /* of the file at hand */
};

struct stl_scan;

/* May take over tensor->type, and zero it. A result other than 0 ends the scan. */
typedef int (*stl_tensor_sink)(void *context, const struct stl_scan *scan,
                               struct stl_tensor *tensor, stl_error *err);

/* One pass over one file's header. */
struct stl_scan {
    const char *name;
    const struct stl_request *request;
    bool lists_all; /* without a key: every tensor, rather than the only one */
    stl_tensor_sink sink;
    void *context;

    const struct stl_format *format;
    struct stl_phrase label;
    struct stl_stream stream;
    size_t head_bytes;
    uint8_t head[STL_HEAD_BYTES]; /* the start of the stream, then zeros */
    uint64_t key_count;
    uint64_t emitted;
    struct stl_phrase keys; /* the first few, for a message */
};

enum stl_match {
    STL_MATCH_NONE,
    STL_MATCH_WEAK,  /* raw data could begin so */
    STL_MATCH_SIZE,  /* it could, but the header also accounts for the file's size */
    STL_MATCH_STRONG /* it could not, by any reasonable chance */
};

struct stl_format {
    const char *name;
    const char *extension;
    enum stl_match (*match)(struct stl_scan *scan); /* NULL where there is no magic */
    /* Passes each tensor to stl_scan_emit. */
    int (*describe)(struct stl_scan *scan, stl_error *err);
    bool has_keys;
    stl_dtype dtype; /* where the name implies one */
};

extern const struct stl_format stl_format_raw, stl_format_npy, stl_format_npz,
    stl_format_safetensors, stl_format_llmc, stl_format_idx, stl_format_fvecs, stl_format_ivecs,
    stl_format_bvecs, stl_format_fbin, stl_format_ibin, stl_format_u8bin, stl_format_i8bin;

/* ---- scan.c ---- */

/* Opens scan->name, describes it to the sink, and closes it. The caller sets the members up to
 * `context`, and zeroes the rest. */
int stl_scan_file(struct stl_scan *scan, stl_error *err);

/* A format with keys calls this once for each, and emits the tensor if it is wanted. */
bool stl_scan_wants(struct stl_scan *scan, const char *key);

/* Checks a tensor of `stream` against the request, hands it to the sink, and clears its type. */
int stl_scan_emit(struct stl_scan *scan, struct stl_stream *stream, struct stl_tensor *tensor,
                  stl_error *err);

/* Names a tensor in messages. */
struct stl_label {
    char text[2 * sizeof(struct stl_phrase) + 8];
};
struct stl_label stl_label_tensor(const char *name, const char *key);

/* ---- check.c ---- */

/* Fills in the tensor's rows and bytes, or says why it cannot be opened as requested. */
int stl_tensor_check(struct stl_tensor *tensor, struct stl_stream *stream,
                     const struct stl_request *request, stl_error *err);

int stl_fail_rank(const char *label, stl_error *err);

/* The rows of a file whose size alone counts them. `what` names a row in a message. */
int stl_count_rows(struct stl_scan *scan, uint64_t offset, uint64_t row_bytes, const char *what,
                   uint64_t *rows, stl_error *err);

/* ---- detect.c ---- */

int stl_format_from_name(const struct stl_format **out, const char *name, stl_error *err);

/* Reads scan->head, looking through gzip, and sets scan->format. */
int stl_detect(struct stl_scan *scan, stl_error *err);

bool stl_ends_with(const char *text, const char *ending);

/* Whether the file's name has the extension, in either case, perhaps before ".gz". */
bool stl_scan_has_extension(const struct stl_scan *scan, const char *extension);

bool stl_scan_has_bytes(const struct stl_scan *scan, size_t offset, const char *bytes,
                        size_t count);
#define STL_BEGINS_WITH(scan, literal) stl_scan_has_bytes(scan, 0, literal, sizeof(literal) - 1)

/* For a file that has a format's name or extension, but not its magic. */
int stl_fail_not_format(const char *label, const char *what, stl_error *err);

/* ---- foreign.c ---- */

/* Refuses a file that matches a format we do not read at least this well; else returns 0. */
int stl_refuse_foreign(struct stl_scan *scan, enum stl_match least, stl_error *err);

int stl_refuse_pytorch(const struct stl_scan *scan, stl_error *err);

/* ---- npy.c ---- */

/* Describes the .npy file that is all of `stream`. */
int stl_npy_describe(struct stl_stream *stream, struct stl_tensor *tensor, stl_error *err);

static inline struct stl_type stl_type_of(stl_dtype dtype)
{
    return (struct stl_type){.dtype = dtype, .bytes = stl_dtype_bytes(dtype)};
}

#endif
