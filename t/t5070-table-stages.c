/* A packed gather's stages, on a device that looks at a stage's rows the moment that it may. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "lib/dataset.h"
#include "table/packer.h"

#define ROWS 1000
#define ROW_BYTES 77

static uint8_t table[ROWS][ROW_BYTES];
static const uint64_t *ids;
static uint64_t moved, early, stages;

static int stream_wait_count(struct stl_device *device, void *stream, _Atomic uint32_t *count,
                             uint32_t least, stl_error *err)
{
    (void)device, (void)stream, (void)err;
    while (*count < least)
        sched_yield();
    return 0;
}

/* From the end, because those rows are packed last. */
static int launch(struct stl_device *device, enum stl_kernel kernel, void *argument,
                  uint32_t blocks, uint32_t jobs, void *stream, stl_error *err)
{
    (void)device, (void)kernel, (void)blocks, (void)jobs, (void)stream, (void)err;
    const struct stl_table_call *stage = argument;
    const uint8_t *rows = (const uint8_t *)(uintptr_t)stage->table;
    for (uint64_t i = stage->count; i--;)
        early += memcmp(rows + i * ROW_BYTES, table[ids[moved + i]], ROW_BYTES) != 0;
    moved += stage->count;
    stages++;
    return 0;
}

static bool gathers(struct stl_packer *packer, uint64_t count)
{
    static uint64_t state;
    uint64_t *drawn = must_allocate(2 * count * sizeof *drawn);
    for (uint64_t i = 0; i < count; i++)
        drawn[i] = random_below(&state, ROWS);
    struct stl_packing packing = {.packer = packer,
                                  .call = {.table = (uintptr_t)table,
                                           .table_rows = ROWS,
                                           .table_dtype = STL_UINT8,
                                           .row_elements = ROW_BYTES,
                                           .ids = (uintptr_t)drawn,
                                           .count = count},
                                  .count = count,
                                  .ids = drawn + count};
    stl_error err;
    ids = drawn;
    moved = early = 0;
    TAP_MUST(stl_packer_enqueue(&packing, NULL, &err), &err);
    stl_thread_pool_await(packer->threads);
    free(drawn);
    return moved == count && !early;
}

int main(void)
{
    static const uint64_t counts[] = {1, 1703, 1704, 54321, 400000};
    enum { REPEATS = 10 };
    stl_error err;
    struct stl_device *cpu;
    TAP_MUST(stl_cpu_open(&cpu, &err), &err);
    struct stl_device_ops ops = *cpu->ops;
    ops.stream_wait_count = stream_wait_count;
    ops.launch = launch;
    struct stl_device eager = {.ops = &ops};
    struct stl_packer packer = {0};
    pattern_fill(table, 0, 0, sizeof table);

    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        TAP_MUST(stl_packer_prepare(&packer, &eager, counts[i] * ROW_BYTES, NULL), NULL);
        bool right = true;
        stages = 0;
        for (int repeat = 0; repeat < REPEATS; repeat++)
            right = right && gathers(&packer, counts[i]);
        tap_ok(right, "no stage of %ju rows moves before it is packed", (uintmax_t)counts[i]);
    }
    tap_ok(stages > UINT64_C(2) * REPEATS, "the largest gather has several stages");
    ops.stream_wait_count = cpu->ops->stream_wait_count;
    tap_ok(gathers(&packer, 400000), "a stream that cannot wait for the count waits otherwise");
    stl_packer_clear(&packer);
    cpu->ops->close(cpu);
    return tap_done();
}
