#include "cache/shared_layout.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/system.h"
#include "cache/segments.h"

/* Gives about sixteen segments, so that all processes get some to fill. A segment holds at least
 * sixteen pieces, because it ends when the next piece does not fit. */
static uint64_t choose_segment_bytes(const struct stl_track *track, uint64_t units)
{
    const uint64_t stride = track->run_stride;
    const uint64_t data_bytes = stl_mul_capped(units, stride ? stride : track->piece_bytes);
    const uint64_t bytes = stl_max(stl_min(data_bytes / 16, STL_MAX_SEGMENT_BYTES),
                                   stl_mul_capped(track->piece_bytes + STL_SPAN_ALIGNMENT, 16));
    return stl_align_up(bytes, bytes > STL_MIB ? STL_HUGE_PAGE_BYTES : STL_PAGES_ALIGNMENT);
}

/* Lays a track out, run by run. While the layout's lists are NULL, it only counts their entries. */
struct builder {
    struct stl_shared_layout *layout;
    struct stl_span span; /* the last so far, which may still grow */
};

static uint64_t end_of_last_segment(const struct stl_shared_layout *layout)
{
    return layout->segment_count * layout->segment_bytes;
}

/* Whether the last span can grow to hold an extent: the extent begins inside it or in the next
 * aligned block, and still fits the segment. */
static bool continues_span(const struct builder *builder, const struct stl_extent *extent)
{
    const struct stl_span *span = &builder->span;
    const uint64_t span_end = stl_align_up(span->offset + span->bytes, STL_SPAN_ALIGNMENT);
    return extent->file == span->file && extent->offset >= span->offset &&
           extent->offset < span_end + STL_SPAN_ALIGNMENT &&
           span->position + (extent->offset - span->offset) + extent->length <=
               end_of_last_segment(builder->layout);
}

/* Begins an empty span for an extent, in a new segment if the last one has no room for it. */
static void begin_span(struct builder *builder, const struct stl_extent *extent)
{
    struct stl_shared_layout *layout = builder->layout;
    const uint64_t offset = stl_align_down(extent->offset, STL_SPAN_ALIGNMENT);
    uint64_t position = layout->bytes;
    if (position + (extent->offset - offset) + extent->length > end_of_last_segment(layout)) {
        position = end_of_last_segment(layout);
        if (layout->segments)
            layout->segments[layout->segment_count] =
                (struct stl_shared_segment){layout->span_count, layout->run_count};
        layout->segment_count++;
    }
    builder->span = (struct stl_span){extent->file, offset, 0, position};
    layout->span_count++;
}

/* Adds a run that begins at `unit`, as long as the file and the segment allow. Returns its length.
 */
static uint64_t add_run(struct builder *builder, const struct stl_track *track, uint64_t unit)
{
    struct stl_shared_layout *layout = builder->layout;
    struct stl_span *span = &builder->span;
    struct stl_run run = {.first = unit, .count = stl_track_run_length(track, unit)};
    const struct stl_extent extent = stl_track_extent(track, unit, &run.address);
    if (!continues_span(builder, &extent))
        begin_span(builder, &extent);

    const uint64_t position = span->position + (extent.offset - span->offset);
    const uint64_t stride = track->run_stride;
    const uint64_t room = end_of_last_segment(layout) - position - extent.length;
    if (stride)
        run.count = stl_min(run.count, room / stride + 1);
    run.address += position;
    const uint64_t run_end = position + (run.count - 1) * stride + extent.length;
    span->bytes = stl_max(span->bytes, run_end - span->position);
    layout->bytes = stl_align_up(span->position + span->bytes, STL_SPAN_ALIGNMENT);
    if (layout->runs) {
        layout->runs[layout->run_count] = run;
        layout->spans[layout->span_count - 1] = *span;
    }
    layout->run_count++;
    return run.count;
}

/* Returns false as soon as the layout exceeds a limit. */
static bool add_all_runs(struct stl_shared_layout *layout, const struct stl_track *track,
                         uint64_t units, struct stl_layout_limits limits)
{
    struct builder builder = {.layout = layout};
    layout->bytes = layout->segment_count = layout->span_count = layout->run_count = 0;
    for (uint64_t unit = 0; unit < units;) {
        unit += add_run(&builder, track, unit);
        const uint64_t list_bytes = stl_shared_layout_list_bytes(layout);
        if (layout->bytes + list_bytes > limits.bytes || list_bytes > limits.list_bytes)
            return false;
    }
    return true;
}

int stl_shared_layout_plan(struct stl_shared_layout *layout, const struct stl_track *track,
                           struct stl_layout_limits limits, stl_error *err)
{
    const uint64_t units = track->array->shape[0] * track->piece_count;
    *layout = (struct stl_shared_layout){.segment_bytes = choose_segment_bytes(track, units)};
    if (!add_all_runs(layout, track, units, limits))
        return stl_fail(err, STL_ERROR_MEMORY, ENOMEM,
                        "a shared copy would take more than the %s allowed for it: raise `memory`, "
                        "unless these rows are only a small part of their files",
                        BYTES(limits.bytes));
    layout->segments = calloc(layout->segment_count + 1, sizeof *layout->segments);
    layout->spans = calloc(layout->span_count + 1, sizeof *layout->spans);
    layout->runs = calloc(layout->run_count + 1, sizeof *layout->runs);
    if (!layout->segments || !layout->spans || !layout->runs)
        return stl_fail_memory(err);
    add_all_runs(layout, track, units, limits);
    layout->segments[layout->segment_count] =
        (struct stl_shared_segment){layout->span_count, layout->run_count};
    layout->runs[layout->run_count].first = units;
    return 0;
}

void stl_shared_layout_clear(struct stl_shared_layout *layout)
{
    free(layout->segments);
    free(layout->spans);
    free(layout->runs);
    *layout = (struct stl_shared_layout){0};
}

/* The cache has a second list of the runs, and an index with two entries for each. */
uint64_t stl_shared_layout_list_bytes(const struct stl_shared_layout *layout)
{
    return layout->segment_count * sizeof *layout->segments +
           layout->span_count * sizeof *layout->spans +
           layout->run_count * 2 * (sizeof *layout->runs + sizeof(uint64_t));
}

uint64_t stl_shared_segment_bytes(const struct stl_shared_layout *layout, size_t segment)
{
    const struct stl_span *last = &layout->spans[layout->segments[segment + 1].first_span - 1];
    return stl_align_up(last->position + last->bytes, STL_SPAN_ALIGNMENT) -
           segment * layout->segment_bytes;
}

int stl_shared_segment_plan_reads(const struct stl_shared_layout *layout, size_t segment,
                                  struct stl_read_group *group, stl_error *err)
{
    const size_t first = layout->segments[segment].first_span;
    const size_t end = layout->segments[segment + 1].first_span;
    const size_t most_reads = end - first + layout->segment_bytes / STL_READ_BYTES;
    group->count = 0;
    group->reads = calloc(most_reads, sizeof *group->reads);
    if (!group->reads)
        return stl_fail_memory(err);
    for (const struct stl_span *span = layout->spans + first; span < layout->spans + end; span++)
        for (uint64_t done = 0; done < span->bytes; done += STL_READ_BYTES) {
            const uint32_t needed = (uint32_t)stl_min(span->bytes - done, STL_READ_BYTES);
            group->reads[group->count++] = (struct stl_read){
                .file = span->file,
                .offset = span->offset + done,
                .place = span->position - segment * layout->segment_bytes + done,
                .length = (uint32_t)stl_align_up(needed, span->file->alignment),
                .needed = needed,
            };
        }
    return 0;
}
