/* The public structs and constants, as programs built against the first release know them. Members
 * and values may be added at the end; nothing here may change. */
#include "lib/tap.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

struct member {
    const char *name;
    size_t pinned_offset;
    size_t offset;
    size_t bytes;
};

/* Each member must begin where the one before ends, which pins its size and allows no padding. */
static void check_layout(const char *name, size_t bytes, size_t pinned_bytes,
                         const struct member *members, size_t count)
{
    size_t end = 0;
    bool same = true;
    for (const struct member *member = members; member < members + count; member++) {
        if (member->offset != member->pinned_offset || member->offset != end) {
            tap_note("%s is at %zu, not %zu, and the member before ends at %zu", member->name,
                     member->offset, member->pinned_offset, end);
            same = false;
        }
        end = member->offset + member->bytes;
    }
    tap_ok(same && end == bytes && bytes == pinned_bytes, "%s: %zu bytes, without padding", name,
           pinned_bytes);
}

#define AT(offset, name)                                                                           \
    {                                                                                              \
#name, offset, offsetof(type, name), sizeof(((type *)0)->name)                             \
    }
#define LAYOUT(name, bytes, ...)                                                                   \
    const struct member members[] = {__VA_ARGS__};                                                 \
    check_layout(#name, sizeof(type), bytes, members, COUNT_OF(members))

static void test_layouts(void)
{
    {
        typedef stl_error type;
        LAYOUT(stl_error, 2048, AT(0, code), AT(4, kind), AT(8, message));
    }
    {
        typedef stl_buffer type;
        LAYOUT(stl_buffer, 32, AT(0, size), AT(4, dtype), AT(8, data), AT(16, count),
               AT(24, on_device));
    }
    {
        typedef stl_open_options type;
        LAYOUT(stl_open_options, 72, AT(0, size), AT(4, dtype), AT(8, descr), AT(16, format),
               AT(24, key), AT(32, row_shape), AT(40, row_rank), AT(44, has_offset), AT(48, offset),
               AT(56, rows), AT(64, rows_count));
    }
    {
        typedef stl_memory_options type;
        LAYOUT(stl_memory_options, 40, AT(0, size), AT(4, dtype), AT(8, descr), AT(16, shape),
               AT(24, strides), AT(32, rank));
    }
    {
        typedef stl_shard_info type;
        LAYOUT(stl_shard_info, 40, AT(0, size), AT(4, byte_swapped), AT(8, path), AT(16, rows),
               AT(24, offset), AT(32, row_stride));
    }
    {
        typedef stl_normalize_options type;
        LAYOUT(stl_normalize_options, 40, AT(0, size), AT(4, dtype), AT(8, mean), AT(16, std),
               AT(24, count), AT(32, axis), AT(36, scale));
    }
    {
        typedef stl_tensor_info type;
        LAYOUT(stl_tensor_info, 72, AT(0, size), AT(4, dtype), AT(8, format), AT(16, key),
               AT(24, refusal), AT(32, shape), AT(40, item_bytes), AT(48, offset), AT(56, rank),
               AT(60, byte_swapped), AT(64, column_major), AT(68, compressed));
    }
    {
        typedef stl_trace_event type;
        LAYOUT(stl_trace_event, 40, AT(0, size), AT(4, stage), AT(8, batch), AT(16, begin_ns),
               AT(24, end_ns), AT(32, bytes));
    }
    {
        typedef stl_loader_options type;
        LAYOUT(stl_loader_options, 120, AT(0, size), AT(4, shuffle), AT(8, batch_size),
               AT(16, seed), AT(24, block_bytes), AT(32, shuffle_window), AT(40, memory),
               AT(48, rank), AT(52, world_size), AT(56, local_ranks), AT(60, drop_last),
               AT(64, no_pad), AT(68, repeat), AT(72, with_index), AT(76, prefetch), AT(80, io),
               AT(84, no_sweep), AT(88, device), AT(92, device_number), AT(96, deferred),
               AT(104, trace), AT(112, trace_context));
    }
    {
        typedef stl_loader_stats type;
        LAYOUT(stl_loader_stats, 144, AT(0, size), AT(4, io), AT(8, io_reason), AT(16, strategy),
               AT(24, device), AT(28, device_index), AT(32, direct_files), AT(36, buffered_files),
               AT(40, uses_io_uring), AT(44, registered_buffers), AT(48, epoch), AT(56, batches),
               AT(64, rows), AT(72, bytes_delivered), AT(80, bytes_read), AT(88, read_requests),
               AT(96, wait_ns), AT(104, memory_budget), AT(112, memory_used), AT(120, batch_memory),
               AT(128, resident_bytes), AT(136, resident_filled));
    }
    {
        typedef stl_table_options type;
        LAYOUT(stl_table_options, 64, AT(0, size), AT(4, dtype), AT(8, shape), AT(16, rank),
               AT(20, init), AT(24, parameters), AT(40, seed), AT(48, device),
               AT(52, device_number), AT(56, on_device));
    }
    {
        typedef stl_table_info type;
        LAYOUT(stl_table_info, 56, AT(0, size), AT(4, dtype), AT(8, shape), AT(16, rank),
               AT(20, on_device), AT(24, device), AT(28, device_index), AT(32, data),
               AT(40, row_bytes), AT(48, scratch_bytes));
    }
}

static void check_order(const char *name, const int *values, size_t count)
{
    size_t same = 0;
    while (same < count && values[same] == (int)same)
        same++;
    tap_equal(same, count, "%s counts from 0 in the first release's order", name);
}

#define ORDER(name, ...)                                                                           \
    check_order(#name, (const int[]){__VA_ARGS__}, COUNT_OF(((const int[]){__VA_ARGS__})))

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

int main(void)
{
    test_layouts();
    test_constants();
    return tap_done();
}
