#include "loader/span_planner.h"

#include "array/ragged.h"
#include "base/error.h"
#include "base/grow.h"

/* The offsets are copied from the ring, in moves of this many. */
#define OFFSETS_IN_MOVE (STL_MOVE_BYTES / sizeof(int32_t))

int stl_span_planner_init(struct stl_span_planner *planner, stl_error *err)
{
    const struct stl_config *config = planner->batch.config = planner->config;
    planner->next_places = calloc(config->field_count, sizeof *planner->next_places);
    planner->lists = calloc(stl_program_count(config), sizeof *planner->lists);
    if (!planner->next_places || !planner->lists)
        return stl_fail_memory(err);
    return stl_batch_spans_init(&planner->batch, err);
}

void stl_span_planner_clear(struct stl_span_planner *planner)
{
    for (size_t i = 0; planner->lists && i < stl_program_count(planner->config); i++)
        free(planner->lists[i].moves);
    stl_batch_spans_clear(&planner->batch);
    free(planner->lists);
    free(planner->next_places);
    free(planner->stretches);
    free(planner->missing);
}

int stl_span_planner_begin_batch(struct stl_span_planner *planner, struct stl_sampler *sampler,
                                 struct stl_positions positions, stl_error *err)
{
    memset(planner->next_places, 0, planner->config->field_count * sizeof *planner->next_places);
    planner->stretch_count = planner->next_stretch = planner->next_piece = 0;
    planner->out_of_memory = false;
    return stl_batch_spans_list(&planner->batch, sampler, positions, err);
}

/* ---- From a row to stretches ---- */

/* Stretches and moves are written in place, member by member. Passing them by value stalls the
 * CPU, which copies in wide words what it has just stored in narrow ones. */
static inline void add_stretch(struct stl_span_planner *planner,
                               const struct stl_spanned_field *field, uint64_t first,
                               uint64_t count, uint64_t place, bool is_made, uint32_t step)
{
    if (!count || !field->item_bytes)
        return;
    if (!STL_GROW(planner->stretches, planner->stretch_capacity, planner->stretch_count + 1)) {
        planner->out_of_memory = true;
        return;
    }
    struct stl_stretch *stretch = &planner->stretches[planner->stretch_count++];
    stretch->field = field;
    stretch->first = first;
    stretch->count = count;
    stretch->place = place;
    stretch->is_made = is_made;
    stretch->step = step;
}

static void add_row_of_field(struct stl_span_planner *planner,
                             const struct stl_spanned_field *field, size_t row)
{
    const struct stl_row_form *form = &planner->config->fields[field->field]->form;
    const struct stl_span_list *list = &planner->batch.lists[field->list_field];
    const struct stl_field_size *size = &planner->batch.sizes[field->field];
    const uint64_t items = stl_span_list_row_items(list, row);
    const uint64_t width = size->has_offsets ? items : size->length;
    const struct stl_row_place seen = stl_place_row(form, items, width);
    const uint64_t start = planner->next_places[field->field];
    planner->next_places[field->field] += width;

    const size_t first_span = stl_span_list_row_start(list, row);
    uint64_t done = 0, skip = seen.skipped;
    for (size_t i = first_span; done < seen.items; i++) {
        const struct stl_range span = list->spans[i];
        const uint64_t skipped = stl_min(skip, span.count);
        const uint64_t count = stl_min(span.count - skipped, seen.items - done);
        const uint64_t first = form->companion == STL_MASK        ? 1
                               : form->companion == STL_POSITIONS ? skipped
                               : form->companion == STL_SEGMENTS  ? i - first_span + 1
                                                                  : span.first + skipped;
        add_stretch(planner, field, first, count, start + seen.place + done, form->companion != 0,
                    form->companion == STL_POSITIONS);
        skip -= skipped;
        done += count;
    }
    const uint64_t end = seen.place + seen.items;
    add_stretch(planner, field, form->fill, seen.place, start, true, 0);
    add_stretch(planner, field, form->fill, width - end, start + end, true, 0);
}

static void begin_row(struct stl_span_planner *planner, size_t row)
{
    planner->stretch_count = planner->next_stretch = 0;
    planner->row_has_origin = false;
    for (size_t i = 0; i < planner->config->spanned_count; i++)
        add_row_of_field(planner, &planner->config->spanned[i], row);
}

/* ---- From a stretch to moves ---- */

static inline bool add_move(struct stl_span_planner *planner, struct stl_move_list *list,
                            uint64_t source, uint64_t place, uint64_t pieces, uint32_t step)
{
    if (!STL_GROW(list->moves, list->capacity, list->count + 1)) {
        planner->out_of_memory = true;
        return false;
    }
    struct stl_span_move *move = &list->moves[list->count++];
    move->source = source;
    move->place = place;
    move->pieces = (uint32_t)pieces;
    move->step = step;
    planner->bytes += sizeof *move;
    return true;
}

/* How many of `count` pieces, `stride` bytes apart, go into a move of up to `bytes`. The first test
 * spares most moves a division. */
static uint64_t limit_pieces(uint64_t count, uint64_t stride, uint64_t bytes)
{
    if (stl_mul_capped(count, stl_max(stride, 1)) <= bytes)
        return count;
    return stl_min(count, (uint32_t)bytes / (uint32_t)stl_clamp(stride, 1, bytes));
}

/* Each of the next two adds one move for the start of a stretch, and returns the items finished. */

static uint64_t add_made_move(struct stl_span_planner *planner, struct stl_stretch *stretch)
{
    const struct stl_spanned_field *field = stretch->field;
    const uint64_t count = limit_pieces(stretch->count, field->item_bytes, STL_MOVE_BYTES);
    struct stl_move_list *list = &planner->lists[stl_field_program(planner->config, field->field)];
    add_move(planner, list, stretch->first, stretch->place, count, stretch->step);
    list->on_gpu++;
    stretch->first += count * stretch->step;
    return count;
}

/* Notes that the last move of a list must be read, and returns its units, of the `count` wanted. */
static uint64_t plan_read(struct stl_span_planner *planner, size_t list_index,
                          const struct stl_track *track, uint64_t unit, uint64_t count)
{
    struct stl_move_list *list = &planner->lists[list_index];
    count = stl_min(count, stl_track_run_length(track, unit));
    if (!STL_GROW(planner->missing, planner->missing_capacity, planner->missing_count + 1)) {
        planner->out_of_memory = true;
        return count;
    }
    struct stl_extent extent = stl_track_extent(track, unit, &list->moves[list->count - 1].source);
    extent.length += (count - 1) * track->run_stride;
    planner->missing[planner->missing_count++] =
        (struct stl_missing_move){extent, list_index, list->count - 1};
    planner->bytes += stl_staged_bytes(track, extent.length);
    return count;
}

static void note_origin(struct stl_span_planner *planner, enum stl_origin origin)
{
    if (!planner->row_has_origin || origin < planner->row_origin)
        planner->row_origin = origin;
    planner->row_has_origin = true;
}

static uint64_t add_copying_move(struct stl_span_planner *planner, struct stl_stretch *stretch,
                                 struct stl_place place)
{
    const struct stl_config *config = planner->config;
    const struct stl_spanned_field *field = stretch->field;
    uint64_t item = stretch->first, count = stretch->count;
    const size_t output = field->first_output +
                          stl_values_locate(config->fields[field->field]->values, &item, &count);
    const size_t track_index = config->outputs[output].track;
    const struct stl_track *track = &config->tracks[track_index];
    const uint64_t pieces = track->piece_count, unit = item * pieces + planner->next_piece;
    count = pieces > 1 ? 1
                       : limit_pieces(count, stl_max(track->run_stride, track->piece_bytes),
                                      stl_move_bytes(track));

    struct stl_run found = {0};
    struct stl_cache *cache = planner->caches[track_index];
    while (cache && !(found = cache->ops->find_run(cache, place, unit, count)).count)
        cache = cache->next;
    const enum stl_origin origin = cache ? cache->origin : STL_FROM_STORAGE;
    if (field->field == config->largest_field)
        note_origin(planner, origin);

    struct stl_move_list *list = &planner->lists[output];
    if (!add_move(planner, list, found.address, stretch->place * pieces + planner->next_piece, 0,
                  0))
        return 0;
    count = cache ? found.count : plan_read(planner, output, track, unit, count);
    list->moves[list->count - 1].pieces = (uint32_t)count;
    list->on_gpu += origin == STL_FROM_GPU;
    if (++planner->next_piece < pieces)
        return 0;
    planner->next_piece = 0;
    stretch->first += count;
    return count;
}

/* Adds moves until the present row is finished, and returns false if `room` runs out before. */
static bool finish_row(struct stl_span_planner *planner, struct stl_place place, uint64_t room)
{
    while (planner->next_stretch < planner->stretch_count) {
        if (planner->bytes > room || planner->out_of_memory)
            return false;
        struct stl_stretch *stretch = &planner->stretches[planner->next_stretch];
        const uint64_t items = stretch->is_made ? add_made_move(planner, stretch)
                                                : add_copying_move(planner, stretch, place);
        stretch->count -= items;
        stretch->place += items;
        planner->next_stretch += !stretch->count;
    }
    return true;
}

int stl_span_planner_list(struct stl_span_planner *planner, struct stl_part *part, uint64_t room,
                          stl_error *err)
{
    const struct stl_config *config = planner->config;
    for (size_t i = 0; i < stl_program_count(config); i++)
        planner->lists[i].count = planner->lists[i].on_gpu = 0;
    planner->missing_count = planner->bytes = 0;
    const bool is_counted = config->fields[config->largest_field]->sequences != NULL;
    uint64_t rows = 0;
    for (; rows < part->rows && planner->bytes <= room; rows++) {
        if (planner->next_stretch == planner->stretch_count)
            begin_row(planner, part->first_row + rows);
        if (!finish_row(planner, part->place, room))
            break;
        planner->bytes += config->spanned_count * STL_OFFSET_ROW_BYTES;
        part->rows_from[planner->row_origin] += is_counted;
    }
    part->rows = rows;
    return planner->out_of_memory ? stl_fail_memory(err) : 0;
}

/* ---- Into the ring ---- */

static void add_job(struct stl_part *part, size_t program, size_t field, struct stl_span_job job,
                    uint64_t moves_on_gpu)
{
    part->span_jobs[part->span_job_count++] =
        (struct stl_planned_span_job){job, program, field, moves_on_gpu};
}

static uint8_t *place_list(struct stl_span_planner *planner, struct stl_part *part, size_t program,
                           size_t field, struct stl_span_job job, uint8_t *memory)
{
    struct stl_move_list *list = &planner->lists[program];
    if (!list->count)
        return memory;
    list->moved = memcpy(memory, list->moves, list->count * sizeof *list->moves);
    job.moves = (uintptr_t)memory;
    job.move_count = list->count;
    add_job(part, program, field, job, list->on_gpu);
    return (uint8_t *)(list->moved + list->count);
}

/* Writes where each of the part's rows begins and where the last one ends, and the moves that
 * copy those numbers. */
static uint8_t *place_offsets(struct stl_span_planner *planner, struct stl_part *part,
                              const struct stl_spanned_field *field, uint8_t *memory)
{
    const struct stl_span_list *list = &planner->batch.lists[field->list_field];
    const uint64_t count = part->rows + 1, end_row = part->first_row + part->rows;
    struct stl_span_move *moves = (struct stl_span_move *)memory;
    const uint64_t move_count = stl_div_up(count, OFFSETS_IN_MOVE);
    int32_t *offsets = (int32_t *)(moves + move_count);

    /* A row that is not finished has been counted already. */
    uint64_t offset = planner->next_places[field->field];
    if (planner->next_stretch < planner->stretch_count)
        offset -= stl_span_list_row_items(list, end_row);
    for (uint64_t i = count; i--;) {
        offsets[i] = (int32_t)offset;
        offset -= i ? stl_span_list_row_items(list, part->first_row + i - 1) : 0;
    }
    for (uint64_t i = 0; i < count; i += OFFSETS_IN_MOVE)
        *moves++ = (struct stl_span_move){(uintptr_t)(offsets + i), part->first_row + i,
                                          (uint32_t)stl_min(count - i, OFFSETS_IN_MOVE), 0};
    const struct stl_span_job job = {
        .moves = (uintptr_t)memory, .move_count = move_count, .stride = sizeof *offsets};
    add_job(part, stl_field_program(planner->config, field->field), field->field, job, 0);
    return (uint8_t *)(offsets + stl_align_up(count, 2));
}

uint8_t *stl_span_planner_place(struct stl_span_planner *planner, struct stl_part *part,
                                uint8_t *memory, struct stl_extent *extents)
{
    const struct stl_config *config = planner->config;
    const size_t size_bytes = config->field_count * sizeof *part->sizes;
    part->sizes = memcpy(memory, planner->batch.sizes, size_bytes);
    part->span_jobs = (struct stl_planned_span_job *)(memory + size_bytes);
    memory = (uint8_t *)(part->span_jobs + stl_program_count(config));
    for (size_t i = 0; i < config->output_count; i++) {
        const struct stl_output *output = &config->outputs[i];
        const struct stl_span_job job = {.stride = config->tracks[output->track].run_stride};
        memory = place_list(planner, part, i, output->field, job, memory);
    }
    for (size_t i = 0; i < config->spanned_count; i++) {
        const size_t field = config->spanned[i].field;
        memory = part->sizes[field].has_offsets
                     ? place_offsets(planner, part, &config->spanned[i], memory)
                     : place_list(planner, part, stl_field_program(config, field), field,
                                  (struct stl_span_job){.makes = true}, memory);
    }
    for (size_t i = 0; i < planner->missing_count; i++) {
        const struct stl_missing_move *missing = &planner->missing[i];
        extents[i] = missing->extent;
        extents[i].address = &planner->lists[missing->list].moved[missing->move].source;
    }
    return memory;
}
