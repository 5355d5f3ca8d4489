/* Fails each allocation, thread start and read in turn, while the formats that have an index are
 * opened and read. The rows must come out right, and nothing may leak. */
#include "lib/indexed.h"
#include "lib/nth.h"

/* A failed read must name its file, which nth.c knows by this ending. */
#define FOLDER "files.bin/"

enum { ROW_COUNT = 5, TOKENS = 11, INT32_CODE = 4 };
static const int32_t lengths[ROW_COUNT] = {3, 2, 0, 5, 1};
static stl_error err;

/* Each pattern stands for two files with the same rows. */
struct source {
    const char *pattern;
    const char *key;
    const void *expected; /* in each file */
    size_t bytes;
};

static int count_tensor(void *count, const stl_tensor_info *tensor)
{
    *(uint64_t *)count = tensor->refusal ? 0 : tensor->shape[0];
    return 0;
}

static bool has_rows(stl_array *array, const struct source *source)
{
    const stl_loader_options options = {
        .size = sizeof options, .batch_size = stl_array_rows(array), .device = STL_DEVICE_CPU};
    stl_loader *loader;
    stl_batch *batch;
    UNTIL_DONE(stl_loader_create(&loader, &array, 1, &options, &err), &err);
    while (nth_failed(stl_loader_next(loader, &batch, NULL, -1, &err), &err))
        UNTIL_DONE(stl_loader_set_epoch(loader, 0, &err), &err);
    const uint8_t *data = stl_batch_data(batch, 0);
    const bool right = !memcmp(data, source->expected, source->bytes) &&
                       !memcmp(data + source->bytes, source->expected, source->bytes);
    stl_batch_release(batch, NULL);
    stl_loader_destroy(loader);
    return right;
}

static bool script(const void *argument)
{
    const struct source *source = argument;
    const uint8_t zero = 0;
    const stl_open_options *options =
        OPTIONS(.key = source->key, .fill = &zero, .fill_dtype = STL_UINT8);
    stl_array *array, *flat = NULL, *windows = NULL;
    uint64_t rows = 0;
    UNTIL_DONE(stl_inspect(source->pattern, options, count_tensor, &rows, &err), &err);
    UNTIL_DONE(stl_array_open(&array, source->pattern, options, &err), &err);
    if (stl_array_is_ragged(array)) {
        UNTIL_DONE(stl_array_flatten(&flat, array, &err), &err);
        UNTIL_DONE(stl_array_windows(&windows, flat, TOKENS, 0, &err), &err);
    }
    const bool right = rows == ROW_COUNT + ROW_COUNT && has_rows(windows ? windows : array, source);
    stl_array_destroy(windows);
    stl_array_destroy(flat);
    stl_array_destroy(array);
    return right;
}

static void write_files(const char *name, const struct bytes *tokens)
{
    struct bytes file = {0};
    char path[64];
    put_arrow_stream(&file, lengths, ROW_COUNT, 2);
    snprintf(path, sizeof path, FOLDER "%s", name);
    save(path, &file);
    put_megatron_index(&file, lengths, ROW_COUNT, INT32_CODE, 4);
    snprintf(path, sizeof path, FOLDER "megatron-%s.idx", name);
    save(path, &file);
    snprintf(path, sizeof path, FOLDER "megatron-%s.bin", name);
    tap_write(path, tokens->data, tokens->size);
    snprintf(path, sizeof path, FOLDER "datatrove-%s.ds", name);
    tap_write(path, tokens->data, tokens->size);
    snprintf(path, sizeof path, FOLDER "datatrove-%s.ds.index", name);
    tap_write(path, (const uint64_t[]){3, 5, 5, 10, 11}, sizeof(uint64_t) * ROW_COUNT);
}

int main(void)
{
    struct bytes tokens = {0};
    put_counting_tokens(&tokens, TOKENS, 4);
    tap_put(FOLDER "state.json",
            "{\"_data_files\": [{\"filename\": \"a\"}, {\"filename\": \"b\"}]}");
    write_files("a", &tokens);
    write_files("b", &tokens);
    nth_open();
    const char *dataset = tap_path(FOLDER);
    nth_try(script, &(struct source){dataset, "ids", tokens.data, tokens.size}, "Arrow in place");
    nth_try(script, &(struct source){dataset, "odd", LITERAL("\1\0\0\1\1")}, "Arrow, decoded");
    nth_try(script, &(struct source){tap_path(FOLDER "megatron-*"), NULL, tokens.data, tokens.size},
            "Megatron");
    nth_try(script,
            &(struct source){tap_path(FOLDER "datatrove-*"), NULL, tokens.data, tokens.size},
            "datatrove");
    free(tokens.data);
    return tap_done();
}
