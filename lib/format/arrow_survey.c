#include "format/arrow_survey.h"

#include "base/grow.h"
#include "format/arrow_rows.h"

static int survey_batch(struct stl_arrow_survey *survey, const struct stl_arrow_batch *batch,
                        stl_error *err)
{
    const struct stl_arrow_column *column = &survey->column;
    struct stl_row_places *places = survey->places;
    const uint64_t rows = stl_min(batch->rows, survey->most_rows - survey->rows);
    const uint64_t items_before = places && column->is_ragged ? stl_row_places_items(places) : 0;
    uint64_t first_element;
    const int rc = stl_arrow_walk_rows(survey, batch, rows, &first_element, err);
    if (rc < 0 || !places)
        return rc;
    const struct stl_arrow_place *buffer = &batch->levels[column->level_count - 1].place;
    if (!STL_GROW(survey->buffers, survey->buffer_capacity, places->batch_count + 1))
        return stl_fail_memory(err);
    survey->buffers[places->batch_count] = *buffer;
    const struct stl_record_batch place = {
        .offset = buffer->offset + first_element * column->type.bytes,
        .items = column->is_ragged ? stl_row_places_items(places) - items_before : rows};
    return place.items ? stl_row_places_add_batch(places, place, err) : 0;
}

/* Sets `*offset` to that of a dictionary message, if it is for this column. */
static int note_dictionary(const struct stl_arrow_survey *survey,
                           const struct stl_arrow_message *message, uint64_t *offset,
                           stl_error *err)
{
    bool is_delta;
    if (!stl_arrow_is_dictionary_of(message, &survey->column, &is_delta))
        return 0;
    *offset = message->offset;
    return is_delta ? stl_fail_value(err,
                                     "the dictionary of %s grows from batch to batch, which is "
                                     "not read: write it without dictionary deltas",
                                     survey->label)
                    : 0;
}

int stl_arrow_survey_column(struct stl_arrow_survey *survey, struct stl_arrow_file *file,
                            stl_error *err)
{
    const struct stl_arrow_reading reading = {file->input, &survey->column, survey->out != NULL};
    struct stl_arrow_cursor cursor = {0};
    struct stl_arrow_message message = {0};
    struct stl_arrow_batch batch = {0};
    uint64_t dictionary_offset = 0;
    int rc = 0;
    while (rc == 0 && survey->rows < survey->most_rows &&
           (rc = stl_arrow_next_message(file, &cursor, &message, err)) > 0) {
        if (message.kind == STL_ARROW_DICTIONARY)
            rc = note_dictionary(survey, &message, &dictionary_offset, err);
        else if ((rc = stl_arrow_read_batch(&reading, &message, dictionary_offset, &batch, err)) ==
                 0)
            rc = survey_batch(survey, &batch, err);
    }
    stl_arrow_batch_clear(&batch);
    stl_arrow_message_clear(&message);
    return rc;
}
