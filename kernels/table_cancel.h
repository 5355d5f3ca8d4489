/* How a table's kernels cancel a call that has a bad id or offset, and tell the host.
 *
 * Each call has a serial number. The first kernel of a call checks its input, and writes the serial
 * to a word on the device if any is bad. The later kernels find it there, and do nothing. */
#ifndef STL_KERNELS_TABLE_CANCEL_H
#define STL_KERNELS_TABLE_CANCEL_H

#include "element.h"

#define STL_BAD_INPUTS 64

enum stl_bad_input_kind {
    STL_BAD_MOVE_ID,   /* in a gather or scatter */
    STL_BAD_LOOKUP_ID, /* in a lookup, update or prefetch */
    STL_BAD_OFFSET
};

struct stl_bad_input {
    uint64_t kind;
    int64_t value;
    uint64_t index;
    uint64_t limit; /* the number of rows for an id, and of ids for an offset */
};

/* Lies in pinned memory, and only the device writes to it. `inputs` is a ring with one entry for
 * each of the latest cancelled calls. The device raises `count` last, so that the host never reads
 * an entry that is half written. */
struct stl_cancel_report {
    uint64_t count;
    struct stl_bad_input inputs[STL_BAD_INPUTS];
};

struct stl_cancel {
    uint64_t serial;    /* of this call, from 1 */
    uint64_t cancelled; /* where the serial of the latest cancelled call is kept */
    uint64_t report;    /* a struct stl_cancel_report */
};

/* The array at an address that may be the GPU's. */
#define STL_ARRAY_AT(type, address) ((type *)(uintptr_t)(address)) // NOLINT(*-macro-parentheses)

/* Replaces a word in the device's own memory if it holds `expected`, and returns what it held. This
 * is atomic on the GPU. On the CPU one thread runs a whole kernel. */
STL_INLINE uint64_t stl_compare_and_swap(uint64_t *word, uint64_t expected, uint64_t value)
{
#ifdef __CUDA_ARCH__
    return atomicCAS(reinterpret_cast<unsigned long long *>(word), expected, value);
#else
    const uint64_t held = *word;
    *word = held == expected ? value : held;
    return held;
#endif
}

/* Adds one to a word in the device's own memory, atomically on the GPU. */
STL_INLINE void stl_increment(uint64_t *word)
{
#ifdef __CUDA_ARCH__
    atomicAdd(reinterpret_cast<unsigned long long *>(word), 1);
#else
    ++*word;
#endif
}

/* The element at `index` of int32 or int64 ids or offsets. A negative one becomes very large, so
 * that one comparison checks its range. */
STL_INLINE uint64_t stl_load_index(uint64_t array, uint64_t index, uint32_t bytes)
{
    const uint64_t value = stl_load_element(array + index * bytes, bytes);
    return bytes == 4 ? (uint64_t)(int64_t)(int32_t)value : value;
}

STL_INLINE bool stl_is_cancelled(const struct stl_cancel *cancel)
{
    return stl_load_element(cancel->cancelled, 8) == cancel->serial;
}

/* Cancels the call. Only the first thread to do so reports its input. */
STL_INLINE void stl_cancel_call(const struct stl_cancel *cancel, uint64_t kind, uint64_t value,
                                uint64_t index, uint64_t limit)
{
    uint64_t *cancelled = STL_ARRAY_AT(uint64_t, cancel->cancelled);
    const uint64_t earlier = *cancelled;
    if (earlier == cancel->serial ||
        stl_compare_and_swap(cancelled, earlier, cancel->serial) != earlier)
        return;
    volatile struct stl_cancel_report *report =
        STL_ARRAY_AT(volatile struct stl_cancel_report, cancel->report);
    const uint64_t count = report->count;
    volatile struct stl_bad_input *input = &report->inputs[count % STL_BAD_INPUTS];
    input->kind = kind;
    input->value = (int64_t)value;
    input->index = index;
    input->limit = limit;
#ifdef __CUDA_ARCH__
    __threadfence_system();
    report->count = count + 1;
#else
    __atomic_store_n(&report->count, count + 1, __ATOMIC_RELEASE);
#endif
}

#endif
