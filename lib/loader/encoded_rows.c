#include "loader/encoded_rows.h"

#include "base/error.h"
#include "base/grow.h"

/* Goes through a field's moves in one part. */
struct cursor {
    const struct stl_config *config;
    const struct stl_part *part;
    size_t field;
    const int32_t *offsets; /* of the part's rows in the batch, and the end of the last */
    size_t job;
    size_t next_move;

    /* The present move. */
    const uint8_t *source;
    size_t bytes;
    size_t row;   /* in the part; the part's row count if that row ends in a later part */
    size_t place; /* in that row */
};

static const struct stl_span_move *moves_of(const struct stl_planned_span_job *job)
{
    return (const struct stl_span_move *)(uintptr_t)job->job.moves;
}

static struct cursor first_move(const struct stl_config *config, const struct stl_part *part,
                                size_t field)
{
    const struct stl_planned_span_job *job = part->span_jobs;
    while (job->program != stl_field_program(config, field))
        job++;
    return (struct cursor){.config = config,
                           .part = part,
                           .field = field,
                           .offsets = (const int32_t *)(uintptr_t)moves_of(job)->source};
}

/* Each job has its moves in the order of their places. */
static bool advance(struct cursor *cursor)
{
    const struct stl_part *part = cursor->part;
    for (; cursor->job < part->span_job_count; cursor->job++, cursor->next_move = cursor->row = 0) {
        const struct stl_planned_span_job *job = &part->span_jobs[cursor->job];
        if (job->field != cursor->field || job->program >= cursor->config->output_count ||
            cursor->next_move == job->job.move_count)
            continue;
        const struct stl_span_move *move = &moves_of(job)[cursor->next_move++];
        const struct stl_output *output = &cursor->config->outputs[job->program];
        while (cursor->row < part->rows &&
               move->place >= (uint64_t)cursor->offsets[cursor->row + 1])
            cursor->row++;
        cursor->source = (const uint8_t *)(uintptr_t)(move->source & ~STL_ADDRESS_SWAPPED) +
                         (output->origin - cursor->config->tracks[output->track].low);
        cursor->bytes = move->pieces;
        cursor->place = move->place - (uint64_t)cursor->offsets[cursor->row];
        return true;
    }
    return false;
}

/* Points each row to its first move, and sets `bytes` to as much as follows that without a break.
 * Returns how much there is by now of the row that does not end in this part. */
static size_t follow_moves(struct cursor cursor, struct stl_image_input *inputs)
{
    size_t unfinished = 0;
    for (size_t row = 0; row < cursor.part->rows; row++)
        inputs[row].data = NULL, inputs[row].bytes = 0;
    while (advance(&cursor)) {
        if (cursor.row == cursor.part->rows) {
            unfinished = stl_max(unfinished, cursor.place + cursor.bytes);
            continue;
        }
        struct stl_image_input *input = &inputs[cursor.row];
        if (!cursor.place)
            input->data = cursor.source;
        if (input->bytes == cursor.place && cursor.source == input->data + input->bytes)
            input->bytes += cursor.bytes;
    }
    return unfinished;
}

static size_t row_bytes(const struct cursor *cursor, size_t row)
{
    return (size_t)(cursor->offsets[row + 1] - cursor->offsets[row]);
}

int stl_encoded_rows_find(struct stl_encoded_rows *rows, const struct stl_config *config,
                          const struct stl_part *part, size_t field, struct stl_image_input *inputs,
                          stl_error *err)
{
    struct cursor cursor = first_move(config, part, field);
    const size_t unfinished = follow_moves(cursor, inputs);
    size_t joined = 0;
    for (size_t row = 0; row < part->rows; row++)
        joined += inputs[row].bytes < row_bytes(&cursor, row) ? row_bytes(&cursor, row) : 0;
    if (!STL_GROW(rows->joined, rows->joined_capacity, joined) ||
        !STL_GROW(rows->begun, rows->begun_capacity, unfinished))
        return stl_fail_memory(err);

    uint8_t *next = rows->joined;
    for (size_t row = 0; row < part->rows; row++)
        if (inputs[row].bytes < row_bytes(&cursor, row)) {
            inputs[row].data = next;
            next += row_bytes(&cursor, row);
        }
    if (part->rows && rows->begun_bytes)
        memcpy(rows->joined, rows->begun, rows->begun_bytes);
    rows->begun_bytes = stl_max(part->rows ? 0 : rows->begun_bytes, unfinished);
    while ((joined || unfinished) && advance(&cursor)) {
        if (cursor.row == part->rows)
            memcpy(rows->begun + cursor.place, cursor.source, cursor.bytes);
        else if (inputs[cursor.row].bytes < row_bytes(&cursor, cursor.row))
            memcpy((uint8_t *)inputs[cursor.row].data + cursor.place, cursor.source, cursor.bytes);
    }
    for (size_t row = 0; row < part->rows; row++)
        inputs[row].bytes = row_bytes(&cursor, row);
    return joined > 0;
}

void stl_encoded_rows_clear(struct stl_encoded_rows *rows)
{
    free(rows->joined);
    free(rows->begun);
}
