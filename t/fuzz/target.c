/* The libFuzzer targets. STL_FUZZ_TARGET chooses one; t/fuzz/run builds and runs them all.
 *
 * An input's first byte chooses options, and the rest is the file. The file is inspected, opened
 * and decoded; it may also be opened again inside gzip, which must give the same rows. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "array/array.h"
#include "base/local_ranks.h"
#include "base/math.h"
#include "target.h"

#define LARGEST_ROWS (4 * STL_MIB)
#define MOST_KEYS 4
#define TOKEN_BYTES 240

enum { CHOICE_VARIANT = 0x03, CHOICE_ROWS = 0x04, CHOICE_GZIP = 0x08, CHOICE_COUNT_SHIFT = 4 };

struct target {
    const char *name;
    const char *formats[4]; /* by variant; NULL detects it */
};

static const struct target targets[] = {
    {"npy", {"npy", "npy", "npy", "npy"}},
    {"npz", {"npz", "npz", "npz", "npz"}},
    {"safetensors", {"safetensors", "safetensors", "safetensors", "safetensors"}},
    {"index", {"safetensors_index", "safetensors_index", "safetensors_index", NULL}},
    {"sidecar", {NULL}},                             /* the input lies beside a raw file */
    {"arrow", {"arrow", "arrow", "arrow", "arrow"}}, /* odd variants have a fill */
    {"pair", {NULL}},   /* the input is Megatron's or datatrove's index */
    {"folder", {NULL}}, /* the input is a dataset's state.json */
    {"llmc", {"llmc", "llmc", "llmc", "llmc"}},
    {"idx", {"idx", "idx", "idx", "idx"}},
    {"vecs", {"fvecs", "ivecs", "bvecs", "fvecs"}},
    {"bin", {"fbin", "ibin", "u8bin", "i8bin"}},
    {"tar", {"tar", "tar", "tar", "tar"}},
    {"image", {NULL}}, /* see image.c */
    {"gzip", {NULL}},  /* these two give odd variants a dtype, and differ in their seeds */
    {"detect", {NULL}},
    {"remote", {NULL}}, /* see remote.c */
    {"chunk", {NULL}},  /* see chunks.c */
    {"state", {NULL}},  /* see state.c */
    {"slurm", {NULL}},  /* the input is a list of task counts */
    {"descr", {NULL}},  /* the input is the option, not a file */
};

struct file {
    int fd;
    char path[32];
};

struct keys {
    size_t count;
    char *names[MOST_KEYS];
};

static const struct target *target;
static struct file plain, gzipped, tokens;

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

void fail_requirement(const char *what)
{
    fprintf(stderr, "expected %s\n", what);
    abort();
}

void check_message(const char *message)
{
    require(*message, "a message");
    for (; *message; message++)
        require((unsigned char)*message >= ' ', "no control code in a message");
}

static bool succeeded(int rc, const stl_error *err)
{
    if (rc < 0) {
        /* An index may name a file that is missing. */
        const bool names_files = !strcmp(target->name, "index") || !strcmp(target->name, "folder");
        require(err->code == rc && (err->kind == STL_ERROR_VALUE || names_files),
                "an error that blames the content");
        check_message(err->message);
    }
    return rc >= 0;
}

static void create(struct file *file)
{
    file->fd = memfd_create("input", 0);
    require(file->fd >= 0, "a file in memory");
    snprintf(file->path, sizeof file->path, "/proc/self/fd/%d", file->fd);
}

static void fill(const struct file *file, const uint8_t *data, size_t size)
{
    require(pwrite(file->fd, data, size, 0) == (ssize_t)size &&
                ftruncate(file->fd, (off_t)size) == 0,
            "to write the input");
}

static void fill_gzipped(const struct file *file, const uint8_t *data, size_t size)
{
    fill(file, data, 0);
    gzFile out = gzopen(file->path, "wb1");
    require(out && gzwrite(out, data, (unsigned)size) == (int)size && gzclose(out) == Z_OK,
            "to compress the input");
}

static int collect(void *context, const stl_tensor_info *tensor)
{
    struct keys *keys = context;
    require(tensor->rank <= STL_MAX_RANK, "a rank within the limit");
    if (tensor->refusal)
        check_message(tensor->refusal);
    if (keys->count < MOST_KEYS)
        keys->names[keys->count++] = tensor->key ? strdup(tensor->key) : NULL;
    return 0;
}

/* The bytes from a shard's first row to the end of its last. */
static uint64_t shard_bytes(const stl_array *array, const struct stl_shard *shard)
{
    return shard->rows ? (shard->rows - 1) * array->row_map.stride + stl_array_row_bytes(array) : 0;
}

/* Decodes the chunks of a compressed Arrow column. Returns false if one is damaged or too large. */
static bool copy_chunks(const stl_array *array, const struct file *file, uint8_t *out)
{
    bool whole = array->shards->source->bytes <= LARGEST_ROWS;
    for (size_t i = 0; i < array->shard_count && whole; i++) {
        const struct stl_chunks *chunks = array->shards[i].source->chunks;
        const struct stl_range bytes = {array->shards[i].base,
                                        shard_bytes(array, &array->shards[i])};
        const struct stl_range found = stl_grid_find(&chunks->grid, bytes);
        require(found.count == 1, "a record batch to lie in one chunk");
        struct stl_chunk_extent extent;
        require(chunks->ops->locate(chunks, found.first, &extent) == 1, "a stored chunk");
        uint8_t *stored = malloc(extent.bytes), *decoded = malloc(chunks->grid.chunk_bytes);
        require(pread(file->fd, stored, extent.bytes, (off_t)extent.offset) ==
                    (ssize_t)extent.bytes,
                "the chunk to lie within the file");
        stl_error err;
        const uint8_t *extents[] = {stored, NULL};
        whole = succeeded(decode_chunk(chunks, found.first, extents, false, decoded, &err), &err);
        stl_grid_copy(&chunks->grid, found.first, decoded, bytes, out);
        out += bytes.count;
        free(stored);
        free(decoded);
    }
    return whole;
}

static void copy_shards(const stl_array *array, const struct file *file, uint8_t *out)
{
    for (size_t i = 0; i < array->shard_count; i++) {
        const struct stl_shard *shard = &array->shards[i];
        const uint64_t bytes = shard_bytes(array, shard);
        if (stl_source_in_memory(shard->source))
            memcpy(out, shard->source->data + shard->base, bytes);
        else if (bytes)
            require(pread(file->fd, out, bytes, (off_t)shard->base) == (ssize_t)bytes,
                    "the rows to lie within the file");
        out += bytes;
    }
}

/* Opens `path`, whose rows lie in `file`. Returns the bytes of its shards, for the caller to free;
 * NULL if the file is refused or the rows are too large. */
static uint8_t *load(const char *path, const struct file *file, const stl_open_options *options,
                     uint64_t *bytes)
{
    stl_array *array;
    stl_error err;
    if (!succeeded(stl_array_open(&array, path, options, &err), &err))
        return NULL;
    const stl_array *items = stl_array_part(array, 0);
    *bytes = 0;
    for (size_t i = 0; i < items->shard_count; i++)
        *bytes += shard_bytes(items, &items->shards[i]);
    uint8_t *rows = NULL;
    if (*bytes <= LARGEST_ROWS && succeeded(stl_source_load(items->shards->source, &err), &err)) {
        rows = malloc(*bytes + 1);
        require(rows, "memory");
        if (!stl_source_is_chunked(items->shards->source)) {
            copy_shards(items, file, rows);
        } else if (!copy_chunks(items, file, rows)) {
            free(rows);
            rows = NULL;
        }
    }
    stl_array_destroy(array);
    return rows;
}

static void try_tensor(const stl_open_options *options, bool also_gzipped)
{
    uint64_t bytes = 0, again_bytes = 0;
    uint8_t *rows = load(plain.path, &plain, options, &bytes);
    uint8_t *again = also_gzipped ? load(gzipped.path, &gzipped, options, &again_bytes) : NULL;
    if (rows && again)
        require(bytes == again_bytes && !memcmp(rows, again, bytes), "the same rows inside gzip");
    free(rows);
    free(again);
}

static void try_file(uint8_t choice, const uint8_t *data, size_t size)
{
    const uint64_t rows = choice >> CHOICE_COUNT_SHIFT;
    stl_open_options options = {.size = sizeof options,
                                .format = target->formats[choice & CHOICE_VARIANT]};
    if (!options.format && choice & 1)
        options.dtype = STL_UINT16;
    if (choice & 1) {
        options.fill = &rows;
        options.fill_dtype = STL_UINT64;
    }
    if (choice & CHOICE_ROWS) {
        options.rows = &rows;
        options.rows_count = 1;
    }
    /* Detection reads a gzip inside a gzip as raw data, so the two would differ. */
    const bool also_gzipped = choice & CHOICE_GZIP && options.format;
    fill(&plain, data, size);
    if (also_gzipped)
        fill_gzipped(&gzipped, data, size);

    struct keys keys = {0};
    stl_error err;
    succeeded(stl_inspect(plain.path, &options, collect, &keys, &err), &err);
    try_tensor(&options, also_gzipped && !(size && *data == 0x1f));
    for (size_t i = 0; i < keys.count; i++) {
        options.key = keys.names[i];
        if (options.key)
            try_tensor(&options, also_gzipped);
        free(keys.names[i]);
    }
}

/* Nearly every change to a header would fail its checksum, so this mends those that hold an "S". */
static void try_tar(uint8_t choice, const uint8_t *data, size_t size)
{
    uint8_t *mended = malloc(size + 1);
    require(mended, "memory");
    memcpy(mended, data, size);
    for (uint8_t *block = mended; block + 512 <= mended + size; block += 512) {
        if (block[148] != 'S')
            continue;
        memset(block + 148, ' ', 8);
        unsigned sum = 0;
        for (size_t i = 0; i < 512; i++)
            sum += block[i];
        snprintf((char *)block + 148, 7, "%06o", sum);
    }
    try_file(choice, mended, size);
    free(mended);
}

static void try_descr(const uint8_t *data, size_t size)
{
    const uint64_t shape[] = {0};
    char *descr = strndup((const char *)data, size);
    const stl_memory_options options = {
        .size = sizeof options, .descr = descr, .shape = shape, .rank = 1};
    stl_array *array;
    stl_error err;
    if (succeeded(stl_array_from_memory(&array, NULL, &options, &err), &err)) {
        require(stl_array_item_bytes(array) > 0, "elements that have bytes");
        stl_array_destroy(array);
    }
    free(descr);
}

static char folder[] = "/tmp/stloader-fuzz-XXXXXX";
static const char *const names_in_folder[] = {
    "x.bin", "x.ds", "x.idx", "x.bin.metadata", "x.ds.index", "state.json", "dataset_dict.json"};
#define TOKEN_FILES 2 /* the first of those names */

static const char *path_in_folder(size_t index)
{
    static char path[64];
    snprintf(path, sizeof path, "%s/%s", folder, names_in_folder[index]);
    return path;
}

static void remove_folder(void)
{
    for (size_t i = 0; i < STL_COUNT_OF(names_in_folder); i++)
        unlink(path_in_folder(i));
    rmdir(folder);
}

/* Makes the token files, and gives the input all the other names. */
static void create_folder(void)
{
    create(&tokens);
    fill(&tokens, (const uint8_t[TOKEN_BYTES]){0}, TOKEN_BYTES);
    require(mkdtemp(folder) && atexit(remove_folder) == 0, "a folder");
    for (size_t i = 0; i < STL_COUNT_OF(names_in_folder); i++)
        require(symlink(i < TOKEN_FILES ? tokens.path : plain.path, path_in_folder(i)) == 0,
                "a link");
}

static void try_sidecar(uint8_t choice, const uint8_t *data, size_t size)
{
    const stl_open_options options = {.size = sizeof options, .dtype = choice % STL_VOID};
    fill(&plain, data, size);
    stl_array *array;
    stl_error err;
    if (succeeded(stl_array_open(&array, path_in_folder(0), &options, &err), &err))
        stl_array_destroy(array);
}

/* Opens the tokens by the input as their index, or the folder by the input as its description. */
static void try_in_folder(const char *path, uint8_t choice, const uint8_t *data, size_t size)
{
    const uint64_t rows = choice >> CHOICE_COUNT_SHIFT;
    const stl_open_options options = {.size = sizeof options,
                                      .rows = choice & CHOICE_ROWS ? &rows : NULL,
                                      .rows_count = choice & CHOICE_ROWS ? 1 : 0};
    uint64_t bytes;
    fill(&plain, data, size);
    free(load(path, &tokens, &options, &bytes));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    const char *name = getenv("STL_FUZZ_TARGET");
    for (size_t i = 0; name && i < STL_COUNT_OF(targets); i++)
        if (!strcmp(targets[i].name, name))
            target = &targets[i];
    require(target, "STL_FUZZ_TARGET to name a target");
    create(&plain);
    create(&gzipped);
    if (strstr("sidecar pair folder", target->name))
        create_folder();
    return 0;
}

static void try_slurm_list(uint8_t host, const uint8_t *data, size_t size)
{
    static char list_variable[4200], host_variable[32];
    snprintf(list_variable, sizeof list_variable, "SLURM_STEP_TASKS_PER_NODE=%.*s", (int)size,
             (const char *)data);
    snprintf(host_variable, sizeof host_variable, "SLURM_NODEID=%u", host);
    putenv(list_variable);
    putenv(host_variable);
    require(stl_count_local_ranks(1) >= 1, "at least one rank");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size && !strcmp(target->name, "descr"))
        try_descr(data + 1, size - 1);
    else if (size && !strcmp(target->name, "sidecar"))
        try_sidecar(data[0], data + 1, size - 1);
    else if (size && !strcmp(target->name, "pair"))
        try_in_folder(path_in_folder(data[0] & 1), data[0], data + 1, size - 1);
    else if (size && !strcmp(target->name, "folder"))
        try_in_folder(folder, data[0], data + 1, size - 1);
    else if (size && !strcmp(target->name, "remote"))
        try_server_text(data + 1, size - 1);
    else if (size && !strcmp(target->name, "image"))
        try_image(data[0], data + 1, size - 1);
    else if (size && !strcmp(target->name, "tar"))
        try_tar(data[0], data + 1, size - 1);
    else if (size && !strcmp(target->name, "chunk"))
        try_chunk(data + 1, size - 1);
    else if (size && !strcmp(target->name, "state"))
        try_state(data[0], data + 1, size - 1);
    else if (size && !strcmp(target->name, "slurm"))
        try_slurm_list(data[0], data + 1, size - 1);
    else if (size)
        try_file(data[0], data + 1, size - 1);
    return 0;
}
