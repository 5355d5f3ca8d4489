/* The public structs, constants and prototypes, as programs built against the first release know
 * them. Members and values may be added at the end; nothing here may change. */

/* Padding in a public struct is an error: a later member could take its place without changing the
 * struct's size, and would then be read from an old program's uninitialised bytes. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#include "stloader.h"
#pragma GCC diagnostic pop

#include <string.h>

#include "lib/tap.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define HAS_TYPE(value, ...) __builtin_types_compatible_p(__typeof__(value), __VA_ARGS__)

struct member {
    const char *name;
    size_t pinned_offset;
    size_t offset;
    bool has_pinned_type;
};

/* Only a struct that begins with its size may grow. */
static void check_layout(const char *name, size_t bytes, size_t pinned_bytes,
                         const struct member *members, size_t count)
{
    bool may_grow = strcmp(members[0].name, "size") == 0;
    bool same = may_grow ? bytes >= pinned_bytes : bytes == pinned_bytes;
    for (const struct member *member = members; member < members + count; member++) {
        if (member->offset != member->pinned_offset)
            tap_note("%s is at %zu, not %zu", member->name, member->offset, member->pinned_offset);
        if (!member->has_pinned_type)
            tap_note("%s has another type", member->name);
        same = same && member->offset == member->pinned_offset && member->has_pinned_type;
    }
    tap_ok(same, "%s keeps its first %zu bytes", name, pinned_bytes);
}

#define AT(offset, name, member_type)                                                              \
    ((struct member){#name, offset, offsetof(type, name), HAS_TYPE(((type *)0)->name, member_type)})
#define LAYOUT(name, bytes, ...)                                                                   \
    const struct member members[] = {__VA_ARGS__};                                                 \
    check_layout(#name, sizeof(type), bytes, members, COUNT_OF(members))

static void test_layouts(void)
{
    {
        typedef stl_error type;
        LAYOUT(stl_error, 2048, AT(0, code, int32_t), AT(4, kind, uint32_t),
               AT(8, message, char[2040]));
    }
    {
        typedef stl_buffer type;
        LAYOUT(stl_buffer, 32, AT(0, size, uint32_t), AT(4, dtype, uint32_t), AT(8, data, void *),
               AT(16, count, uint64_t), AT(24, on_device, uint64_t));
    }
    {
        typedef stl_open_options type;
        LAYOUT(stl_open_options, 72, AT(0, size, uint32_t), AT(4, dtype, uint32_t),
               AT(8, descr, const char *), AT(16, format, const char *), AT(24, key, const char *),
               AT(32, row_shape, const uint64_t *), AT(40, row_rank, uint32_t),
               AT(44, has_offset, uint32_t), AT(48, offset, uint64_t),
               AT(56, rows, const uint64_t *), AT(64, rows_count, uint64_t));
    }
    {
        typedef stl_memory_options type;
        LAYOUT(stl_memory_options, 40, AT(0, size, uint32_t), AT(4, dtype, uint32_t),
               AT(8, descr, const char *), AT(16, shape, const uint64_t *),
               AT(24, strides, const int64_t *), AT(32, rank, uint64_t));
    }
    {
        typedef stl_shard_info type;
        LAYOUT(stl_shard_info, 40, AT(0, size, uint32_t), AT(4, byte_swapped, uint32_t),
               AT(8, path, const char *), AT(16, rows, uint64_t), AT(24, offset, uint64_t),
               AT(32, row_stride, uint64_t));
    }
    {
        typedef stl_normalize_options type;
        LAYOUT(stl_normalize_options, 40, AT(0, size, uint32_t), AT(4, dtype, uint32_t),
               AT(8, mean, const float *), AT(16, std, const float *), AT(24, count, uint64_t),
               AT(32, axis, uint32_t), AT(36, scale, float));
    }
    {
        typedef stl_tensor_info type;
        LAYOUT(stl_tensor_info, 72, AT(0, size, uint32_t), AT(4, dtype, uint32_t),
               AT(8, format, const char *), AT(16, key, const char *),
               AT(24, refusal, const char *), AT(32, shape, const uint64_t *),
               AT(40, item_bytes, uint64_t), AT(48, offset, uint64_t), AT(56, rank, uint32_t),
               AT(60, byte_swapped, uint32_t), AT(64, column_major, uint32_t),
               AT(68, compressed, uint32_t));
    }
    {
        typedef stl_trace_event type;
        LAYOUT(stl_trace_event, 40, AT(0, size, uint32_t), AT(4, stage, uint32_t),
               AT(8, batch, uint64_t), AT(16, begin_ns, uint64_t), AT(24, end_ns, uint64_t),
               AT(32, bytes, uint64_t));
    }
    {
        typedef stl_loader_options type;
        LAYOUT(stl_loader_options, 120, AT(0, size, uint32_t), AT(4, shuffle, uint32_t),
               AT(8, batch_size, uint64_t), AT(16, seed, uint64_t), AT(24, block_bytes, uint64_t),
               AT(32, shuffle_window, uint64_t), AT(40, memory, uint64_t), AT(48, rank, uint32_t),
               AT(52, world_size, uint32_t), AT(56, local_ranks, uint32_t),
               AT(60, drop_last, uint32_t), AT(64, no_pad, uint32_t), AT(68, repeat, uint32_t),
               AT(72, with_index, uint32_t), AT(76, prefetch, uint32_t), AT(80, io, uint32_t),
               AT(84, no_sweep, uint32_t), AT(88, device, uint32_t),
               AT(92, device_number, uint32_t), AT(96, deferred, uint64_t),
               AT(104, trace, stl_trace_callback), AT(112, trace_context, void *));
    }
    {
        typedef stl_loader_stats type;
        LAYOUT(stl_loader_stats, 144, AT(0, size, uint32_t), AT(4, io, uint32_t),
               AT(8, io_reason, const char *), AT(16, strategy, const char *),
               AT(24, device, uint32_t), AT(28, device_index, uint32_t),
               AT(32, direct_files, uint32_t), AT(36, buffered_files, uint32_t),
               AT(40, uses_io_uring, uint32_t), AT(44, registered_buffers, uint32_t),
               AT(48, epoch, uint64_t), AT(56, batches, uint64_t), AT(64, rows, uint64_t),
               AT(72, bytes_delivered, uint64_t), AT(80, bytes_read, uint64_t),
               AT(88, read_requests, uint64_t), AT(96, wait_ns, uint64_t),
               AT(104, memory_budget, uint64_t), AT(112, memory_used, uint64_t),
               AT(120, batch_memory, uint64_t), AT(128, resident_bytes, uint64_t),
               AT(136, resident_filled, uint64_t));
    }
    {
        typedef stl_table_options type;
        LAYOUT(stl_table_options, 64, AT(0, size, uint32_t), AT(4, dtype, uint32_t),
               AT(8, shape, const uint64_t *), AT(16, rank, uint32_t), AT(20, init, uint32_t),
               AT(24, parameters, double[2]), AT(40, seed, uint64_t), AT(48, device, uint32_t),
               AT(52, device_number, uint32_t), AT(56, on_device, uint64_t));
    }
    {
        typedef stl_table_info type;
        LAYOUT(stl_table_info, 56, AT(0, size, uint32_t), AT(4, dtype, uint32_t),
               AT(8, shape, const uint64_t *), AT(16, rank, uint32_t), AT(20, on_device, uint32_t),
               AT(24, device, uint32_t), AT(28, device_index, uint32_t), AT(32, data, void *),
               AT(40, row_bytes, uint64_t), AT(48, scratch_bytes, uint64_t));
    }
}

static void check_order(const char *name, size_t bytes, const int *values, size_t count)
{
    size_t same = 0;
    while (same < count && values[same] == (int)same)
        same++;
    tap_ok(same == count && bytes == 4, "%s has 4 bytes and the first release's values", name);
}

#define ORDER(name, ...)                                                                           \
    check_order(#name, sizeof(name), (const int[]){__VA_ARGS__},                                   \
                COUNT_OF(((const int[]){__VA_ARGS__})))

static void test_constants(void)
{
    ORDER(stl_error_kind, STL_ERROR_NONE, STL_ERROR_VALUE, STL_ERROR_INDEX, STL_ERROR_IO,
          STL_ERROR_DEVICE, STL_ERROR_MEMORY, STL_ERROR_STATE);
    ORDER(stl_dtype, STL_DTYPE_NONE, STL_BOOL, STL_UINT8, STL_INT8, STL_UINT16, STL_INT16,
          STL_UINT32, STL_INT32, STL_UINT64, STL_INT64, STL_FLOAT16, STL_BFLOAT16, STL_FLOAT32,
          STL_FLOAT64, STL_COMPLEX64, STL_COMPLEX128, STL_FLOAT8_E4M3FN, STL_FLOAT8_E5M2, STL_VOID,
          STL_RECORD);
    ORDER(stl_device_kind, STL_DEVICE_AUTO, STL_DEVICE_CPU, STL_DEVICE_CUDA);
    ORDER(stl_shuffle, STL_SHUFFLE_NONE, STL_SHUFFLE_FULL, STL_SHUFFLE_BLOCK);
    ORDER(stl_io, STL_IO_AUTO, STL_IO_DIRECT, STL_IO_BUFFERED, STL_IO_PREAD, STL_IO_RESIDENT);
    ORDER(stl_trace_stage, STL_TRACE_READ, STL_TRACE_GATHER);
    ORDER(stl_init, STL_INIT_ZEROS, STL_INIT_UNIFORM, STL_INIT_NORMAL);
    tap_equal(STL_MAX_RANK, 32, "STL_MAX_RANK");
    tap_equal(STL_STATE_BYTES, 512, "STL_STATE_BYTES");
    tap_equal((uintptr_t)STL_NO_STREAM, UINTPTR_MAX, "STL_NO_STREAM");
}

#define FUNCTION(result, name, ...)                                                                \
    tap_ok(HAS_TYPE(name, result(__VA_ARGS__)), "the prototype of " #name)

static void test_prototypes(void)
{
    FUNCTION(int, *(stl_tensor_visitor)0, void *, const stl_tensor_info *);
    FUNCTION(void, *(stl_trace_callback)0, void *, const stl_trace_event *);
    FUNCTION(const char *, stl_version, void);
    FUNCTION(const char *, stl_dtype_name, stl_dtype);
    FUNCTION(stl_dtype, stl_dtype_from_name, const char *);
    FUNCTION(size_t, stl_dtype_bytes, stl_dtype);
    FUNCTION(int, stl_cuda_device_count, stl_error *);
    FUNCTION(int, stl_parse_bytes, const char *, uint64_t *, stl_error *);
    FUNCTION(size_t, stl_quote, char *, size_t, const char *);
    FUNCTION(int, stl_array_open, stl_array **, const char *, const stl_open_options *,
             stl_error *);
    FUNCTION(int, stl_array_open_shards, stl_array **, const char *const *, size_t,
             const stl_open_options *, stl_error *);
    FUNCTION(int, stl_array_from_memory, stl_array **, const void *, const stl_memory_options *,
             stl_error *);
    FUNCTION(void, stl_array_destroy, stl_array *);
    FUNCTION(uint64_t, stl_array_rows, const stl_array *);
    FUNCTION(uint32_t, stl_array_rank, const stl_array *);
    FUNCTION(const uint64_t *, stl_array_shape, const stl_array *);
    FUNCTION(stl_dtype, stl_array_dtype, const stl_array *);
    FUNCTION(uint64_t, stl_array_item_bytes, const stl_array *);
    FUNCTION(uint64_t, stl_array_row_bytes, const stl_array *);
    FUNCTION(const char *, stl_array_member_name, const stl_array *, size_t);
    FUNCTION(int, stl_array_shard, const stl_array *, size_t, stl_shard_info *);
    FUNCTION(int, stl_array_slice, stl_array **, const stl_array *, uint32_t, uint64_t, uint64_t,
             int64_t, stl_error *);
    FUNCTION(int, stl_array_select, stl_array **, const stl_array *, uint32_t, uint64_t,
             stl_error *);
    FUNCTION(int, stl_array_member, stl_array **, const stl_array *, const char *, stl_error *);
    FUNCTION(int, stl_array_reshape, stl_array **, const stl_array *, const int64_t *, uint32_t,
             stl_error *);
    FUNCTION(int, stl_array_windows, stl_array **, const stl_array *, uint64_t, uint64_t,
             stl_error *);
    FUNCTION(int, stl_array_astype, stl_array **, const stl_array *, stl_dtype, stl_error *);
    FUNCTION(int, stl_array_view, stl_array **, const stl_array *, stl_dtype, stl_error *);
    FUNCTION(int, stl_array_normalize, stl_array **, const stl_array *,
             const stl_normalize_options *, stl_error *);
    FUNCTION(int, stl_inspect, const char *, const stl_open_options *, stl_tensor_visitor, void *,
             stl_error *);
    FUNCTION(const char *, stl_io_name, stl_io);
    FUNCTION(int, stl_loader_create, stl_loader **, stl_array *const *, size_t,
             const stl_loader_options *, stl_error *);
    FUNCTION(int, stl_loader_start, stl_loader *, stl_error *);
    FUNCTION(void, stl_loader_destroy, stl_loader *);
    FUNCTION(int, stl_loader_next, stl_loader *, stl_batch **, void *, int64_t, stl_error *);
    FUNCTION(int, stl_loader_wait, stl_loader *, int64_t, stl_error *);
    FUNCTION(uint64_t, stl_loader_batches, const stl_loader *);
    FUNCTION(int, stl_loader_begin_epoch, stl_loader *, stl_error *);
    FUNCTION(int, stl_loader_set_epoch, stl_loader *, uint64_t, stl_error *);
    FUNCTION(int, stl_loader_save_state, stl_loader *, char *, size_t, stl_error *);
    FUNCTION(int, stl_loader_load_state, stl_loader *, const char *, stl_error *);
    FUNCTION(int, stl_loader_submit, stl_loader *, const stl_buffer *, void *, stl_error *);
    FUNCTION(int, stl_loader_submit_end, stl_loader *, stl_error *);
    FUNCTION(int, stl_loader_get_stats, stl_loader *, stl_loader_stats *, stl_error *);
    FUNCTION(uint64_t, stl_batch_rows, const stl_batch *);
    FUNCTION(void *, stl_batch_data, const stl_batch *, size_t);
    FUNCTION(int64_t *, stl_batch_ids, const stl_batch *);
    FUNCTION(int, stl_batch_use_stream, stl_batch *, void *, stl_error *);
    FUNCTION(int, stl_batch_wait, stl_batch *, stl_error *);
    FUNCTION(void, stl_batch_release, stl_batch *, void *);
    FUNCTION(int, stl_table_create, stl_table **, const stl_table_options *, stl_error *);
    FUNCTION(int, stl_table_from_array, stl_table **, const stl_array *, const stl_table_options *,
             stl_error *);
    FUNCTION(void, stl_table_destroy, stl_table *);
    FUNCTION(int, stl_table_get_info, stl_table *, stl_table_info *, stl_error *);
    FUNCTION(int, stl_table_gather, stl_table *, const stl_buffer *, const stl_buffer *, void *,
             stl_error *);
    FUNCTION(int, stl_table_fetch, stl_table *, const stl_buffer *, stl_dtype, stl_batch **, void *,
             stl_error *);
    FUNCTION(int, stl_table_scatter, stl_table *, const stl_buffer *, const stl_buffer *, void *,
             stl_error *);
    FUNCTION(int, stl_table_scatter_add, stl_table *, const stl_buffer *, const stl_buffer *,
             void *, stl_error *);
    FUNCTION(int, stl_table_wait, stl_table *, stl_error *);
    FUNCTION(int, stl_table_save, stl_table *, const char *, stl_error *);
}

/* Room for a struct of the first release, and for the bytes that follow it in an old program. */
struct old_struct {
    _Alignas(8) unsigned char bytes[1024];
};

enum { FOREIGN_BYTE = 0xa5 };

/* Returns a zeroed struct of `size` bytes. What follows it is no valid value of any new member. */
static void *make_old_struct(struct old_struct *room, uint32_t size)
{
    memset(room->bytes, FOREIGN_BYTE, sizeof room->bytes);
    memset(room->bytes, 0, size);
    memcpy(room->bytes, &size, sizeof size);
    return room->bytes;
}

static bool is_untouched_after(const struct old_struct *room, size_t size)
{
    while (size < sizeof room->bytes && room->bytes[size] == FOREIGN_BYTE)
        size++;
    return size == sizeof room->bytes;
}

static void test_old_loader_structs(stl_array *array)
{
    struct old_struct room;
    stl_error err;
    stl_loader *loader;
    stl_batch *batch;
    stl_loader_options *options = make_old_struct(&room, 120);
    options->batch_size = 2;
    options->device = STL_DEVICE_CPU;
    TAP_MUST(stl_loader_create(&loader, &array, 1, options, &err), &err);
    TAP_MUST(stl_loader_next(loader, &batch, NULL, -1, &err), &err);
    tap_ok(stl_batch_rows(batch) == 2 && ((const float *)stl_batch_data(batch, 0))[1] == 3,
           "options of the first release's sizes make a loader");
    stl_batch_release(batch, NULL);

    stl_loader_stats *stats = make_old_struct(&room, 144);
    TAP_MUST(stl_loader_get_stats(loader, stats, &err), &err);
    tap_ok(stats->rows == 2 && is_untouched_after(&room, 144), "stats stay within their old size");
    stl_loader_destroy(loader);
}

static void test_old_table_structs(const stl_array *array)
{
    struct old_struct room;
    stl_error err;
    stl_table *table;
    stl_table_options *options = make_old_struct(&room, 64);
    options->device = STL_DEVICE_CPU;
    TAP_MUST(stl_table_from_array(&table, array, options, &err), &err);

    stl_table_info *info = make_old_struct(&room, 56);
    TAP_MUST(stl_table_get_info(table, info, &err), &err);
    tap_ok(info->shape[0] == 3 && is_untouched_after(&room, 56),
           "a table's info stays within its old size");
    stl_table_destroy(table);
}

/* An old program passes the old sizes, so the library must not read or write beyond them. */
static void test_old_sizes(void)
{
    static const uint8_t rows[] = {5, 7, 9};
    static const float mean = 1, std = 2;
    struct old_struct room;
    stl_error err;
    stl_array *array, *normalized;
    stl_open_options *open = make_old_struct(&room, 72);
    open->dtype = STL_UINT8;
    TAP_MUST(stl_array_open(&array, tap_write("rows", rows, sizeof rows), open, &err), &err);

    stl_shard_info *shard = make_old_struct(&room, 40);
    TAP_MUST(stl_array_shard(array, 0, shard), NULL);
    tap_ok(shard->rows == 3 && is_untouched_after(&room, 40),
           "a shard's info stays within its old size");

    stl_normalize_options *normalize = make_old_struct(&room, 40);
    normalize->mean = &mean;
    normalize->std = &std;
    normalize->count = 1;
    TAP_MUST(stl_array_normalize(&normalized, array, normalize, &err), &err);
    test_old_loader_structs(normalized);
    test_old_table_structs(array);
    stl_array_destroy(normalized);
    stl_array_destroy(array);
}

int main(void)
{
    test_layouts();
    test_constants();
    test_prototypes();
    test_old_sizes();
    return tap_done();
}
