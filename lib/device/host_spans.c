#include "device/host_spans.h"

#include "base/math.h"
#include "device/host_gather.h"

/* Made elements go through the program this many at a time. */
#define CHUNK_ELEMENTS 256

/* The start of each move is fetched from memory this many moves before its turn. */
#define PREFETCH_MOVES 8

static void copy_move(const struct stl_span_job *job, const struct stl_program *program,
                      struct stl_span_move move)
{
    const bool flat = stl_moves_are_flat(job, program);
    const uint64_t runs = flat ? 1 : move.pieces * program->runs;
    const uint64_t run_elements = program->run_elements * (flat ? move.pieces : 1);
    uint64_t index = move.place * program->runs * program->run_elements;
    for (uint64_t run = 0; run < runs; run++, index += run_elements)
        stl_host_convert((uint8_t *)(uintptr_t)job->out + index * program->out_bytes,
                         move.source + (uint64_t)program->shift +
                             (flat ? 0 : stl_move_run_offset(job, program, run)),
                         run_elements, program, index);
}

/* Writes `count` elements that all have these bits. */
static void repeat_element(uint8_t *out, struct stl_bits bits, size_t bytes, size_t count)
{
    memcpy(out, &bits, bytes);
    for (size_t done = 1; done < count; done *= 2)
        memcpy(out + done * bytes, out, stl_min(done, count - done) * bytes);
}

static void make_move(const struct stl_span_job *job, const struct stl_program *program,
                      struct stl_span_move move)
{
    const uint64_t piece_elements = program->runs * program->run_elements;
    const uint64_t first_index = move.place * piece_elements, count = move.pieces * piece_elements;
    uint64_t chunk[2 * CHUNK_ELEMENTS];
    if (!move.step)
        repeat_element((uint8_t *)chunk, (struct stl_bits){move.source, 0}, program->in_bytes,
                       stl_min(count, CHUNK_ELEMENTS));
    for (uint64_t done = 0; done < count; done += CHUNK_ELEMENTS) {
        const size_t now = stl_min(count - done, CHUNK_ELEMENTS);
        for (size_t i = 0; move.step && i < now; i++) /* only int64 has a step */
            chunk[i] = move.source + (done + i) * move.step;
        stl_host_convert((uint8_t *)(uintptr_t)job->out + (first_index + done) * program->out_bytes,
                         (uintptr_t)chunk, now, program, first_index + done);
    }
}

static void run_job(const struct stl_span_job *job)
{
    const struct stl_program *program = (const struct stl_program *)(uintptr_t)job->program;
    const struct stl_span_move *moves = (const struct stl_span_move *)(uintptr_t)job->moves;
    for (uint64_t i = 0; i < job->move_count; i++) {
        if (job->makes) {
            make_move(job, program, moves[i]);
            continue;
        }
        const uint64_t coming = moves[stl_min(i + PREFETCH_MOVES, job->move_count - 1)].source;
        __builtin_prefetch((const void *)(uintptr_t)(coming & ~STL_ADDRESS_SWAPPED), 0, 2);
        copy_move(job, program, moves[i]);
    }
}

void stl_host_move_spans(const struct stl_span_launch *launch)
{
    for (uint64_t i = 0; i < launch->job_count; i++)
        run_job(&launch->jobs[i]);
}
