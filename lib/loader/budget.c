#include "loader/budget.h"

#include "base/error.h"
#include "base/system.h"
#include "loader/batch_spans.h"
#include "loader/chunk_budget.h"
#include "loader/pipeline.h"
#include "loader/ring.h"

/* The planner's lists hold between these many units. A unit takes this much in them and in the plan
 * of its read. */
#define LEAST_LIST_UNITS 64
#define MOST_LIST_UNITS 16384
#define LIST_BYTES_PER_UNIT 160

/* Small batches go by faster than a thread wakes, so more of them are kept ready than `prefetch`
 * says. On a GPU they go by quicker still, and share launches. */
#define SMALL_BATCHES 16
#define SMALL_BATCHES_ON_GPU 64
#define SMALL_BATCHES_BYTES (4 * STL_MIB)

/* What the loader's two threads reserve for their stacks, and glibc for their heaps. */
#define THREAD_ADDRESS_SPACE (136 * STL_MIB)

/* The ring holds a typical batch of spanned rows, or else this much of it. */
#define LEAST_SPAN_RING_BYTES STL_MIB

/* Images pass through two pinned buffers on their way to a GPU. These are the sizes of both
 * together. MOST_IMAGE_BYTES holds two batches of 256 photographs. If nothing is decoded, the
 * buffers hold only the kernels' jobs, and MOST_IMAGE_JOB_BYTES applies. */
#define LEAST_IMAGE_BYTES (128 * STL_KIB)
#define MOST_IMAGE_BYTES (256 * STL_MIB)
#define MOST_IMAGE_JOB_BYTES (2 * STL_MIB)

/* A track has at most two caches that copy a part's rows: the hot rows on the GPU and on the host.
 */
#define MOST_FILLS 2

uint64_t stl_part_overhead_bytes(const struct stl_config *config)
{
    return 2 * (uint64_t)STL_RING_ALIGNMENT +
           config->track_count * (sizeof(struct stl_row_source) + MOST_FILLS * STL_FILL_BYTES);
}

/* The row's id, and an address for each of its units. */
uint64_t stl_listed_row_bytes(const struct stl_config *config)
{
    return stl_mul_capped(stl_add_capped(config->row_units, 1), sizeof(uint64_t));
}

uint64_t stl_staged_bytes(const struct stl_track *track, uint64_t length)
{
    /* Before each piece there is either a gap that is read with it, or padding that aligns a new
     * read. The padding may follow lists, or reads of any other alignment. */
    const uint64_t before = stl_max(STL_NEAR_BYTES, track->alignment);
    return stl_extent_bound(length, track->alignment, before);
}

/* For a spanned track, this is only the typical size. */
uint64_t stl_staged_row_bytes(const struct stl_track *track)
{
    return stl_mul_capped(
        track->piece_count,
        stl_staged_bytes(track, stl_mul_capped(track->piece_bytes, track->items.whole)));
}

uint64_t stl_span_overhead_bytes(const struct stl_config *config)
{
    if (!config->spanned_count)
        return 0;
    uint64_t largest_move = 0;
    for (const struct stl_track *track = config->tracks;
         track < config->tracks + config->track_count; track++)
        if (track->sequences)
            largest_move = stl_max(
                largest_move,
                stl_staged_bytes(track, stl_max(track->piece_bytes, stl_move_bytes(track))));
    /* A field's offsets have one entry and one move more than its rows pay for. */
    const uint64_t lists = config->field_count * sizeof(struct stl_field_size) +
                           stl_program_count(config) * sizeof(struct stl_planned_span_job) +
                           (2 * config->spanned_count + 1) * sizeof(struct stl_span_move);
    return stl_add_capped(largest_move, lists);
}

/* Rows that overlap, such as windows, count only once. */
uint64_t stl_share_data_bytes(const struct stl_share *share)
{
    const struct stl_track *track = share->setting.track;
    const uint64_t stride = track->run_stride, bytes = stl_track_row_bytes(track);
    const double rows =
        (double)share->setting.ids * share->setting.density.share * (double)track->items.added;
    return stl_mul_capped(rows < (double)track->array->shape[0] ? (uint64_t)rows
                                                                : track->array->shape[0],
                          stride ? stl_min(stride, bytes) : bytes);
}

bool stl_track_in_memory(const struct stl_track *track)
{
    for (size_t i = 0; i < track->array->shard_count; i++)
        if (!stl_file_in_memory(track->files[i]))
            return false;
    return true;
}

/* Starts each track's share with no cache, except that the CPU reads rows in memory in place. */
static int init_shares(struct stl_share *shares, const struct stl_demand *demand, stl_error *err)
{
    const struct stl_config *config = demand->config;
    int rc = 0;
    for (size_t i = 0; i < config->track_count && rc == 0; i++) {
        const struct stl_track *track = &config->tracks[i];
        shares[i] = (struct stl_share){
            .setting = {.track = track, .ids = config->rows, .schedule = demand->schedule},
            .uses[STL_CACHE_IN_PLACE] = demand->on_cpu && stl_track_in_memory(track),
        };
        const uint64_t gap = stl_track_gap_rows(track);
        struct stl_selection_density *density = &shares[i].setting.density;
        if (track->sequences)
            rc = stl_sample_item_density(track->selection, track->sequences->group_rows, gap,
                                         density, err);
        else
            *density = stl_selection_measure(track->selection, gap);
    }
    return rc;
}

/* The memory that a loader cannot do without. */
struct minimum {
    uint64_t ring_row_bytes; /* the most that one row takes in the ring */
    uint64_t ring_bytes;     /* for one batch */
    uint64_t list_units;
    uint64_t batch_bytes;
    uint64_t host_batch_bytes; /* the same on the CPU, and else 0 */
    uint64_t file_bytes;       /* that describe the files and list a batch's spans */
    uint64_t span_row_bytes;   /* that the spanned fields of a typical row take in the ring */
    uint64_t image_bytes;
    uint64_t total;
};

static struct minimum find_minimum(const struct stl_share *shares, const struct stl_demand *demand)
{
    const struct stl_config *config = demand->config;
    struct minimum least = {
        .ring_row_bytes =
            stl_add_capped(stl_listed_row_bytes(config),
                           stl_mul_capped(config->row_units, MOST_FILLS * STL_FILL_BYTES_PER_UNIT)),
        .list_units = stl_max(config->row_units, LEAST_LIST_UNITS),
        .file_bytes = stl_files_memory_bytes(demand->files),
        .image_bytes = config->image_count && !demand->on_cpu ? LEAST_IMAGE_BYTES : 0,
    };
    uint64_t stored_row = 0;
    for (size_t i = 0; i < config->track_count; i++) {
        const struct stl_track *track = &config->tracks[i];
        if (track->sequences)
            least.span_row_bytes =
                stl_add_capped(least.span_row_bytes, stl_staged_row_bytes(track));
        if (track->sequences || shares[i].uses[STL_CACHE_IN_PLACE])
            continue;
        least.ring_row_bytes = stl_add_capped(least.ring_row_bytes, stl_staged_row_bytes(track));
        stored_row = stl_add_capped(stored_row, stl_track_row_bytes(track));
    }
    const uint64_t rows = stl_clamp(config->options.batch_size, 1, config->rows);
    least.file_bytes = stl_add_capped(
        least.file_bytes, stl_mul_capped(rows, config->spanned_count * STL_SPAN_LIST_ROW_BYTES));
    const uint64_t for_spans =
        stl_add_capped(stl_mul_capped(stl_span_overhead_bytes(config), 2),
                       stl_min(stl_mul_capped(rows, least.span_row_bytes), LEAST_SPAN_RING_BYTES));
    const uint64_t one_part = stl_add_capped(stl_add_capped(least.ring_row_bytes, for_spans),
                                             stl_part_overhead_bytes(config));
    least.ring_bytes =
        stl_align_up(stl_max(stl_mul_capped(rows, stored_row), one_part), STL_PAGES_ALIGNMENT);
    const uint64_t id_bytes = config->options.with_index ? sizeof(int64_t) : 0;
    least.batch_bytes = stl_mul_capped(rows, stl_add_capped(config->row_bytes, id_bytes));
    least.host_batch_bytes = demand->on_cpu ? least.batch_bytes : 0;
    least.total = stl_add_capped(
        stl_add_capped(least.ring_bytes, stl_mul_capped(least.list_units, LIST_BYTES_PER_UNIT)),
        stl_add_capped(stl_add_capped(least.file_bytes, least.image_bytes),
                       stl_mul_capped(least.host_batch_bytes, 1 + STL_HELD_BATCHES)));
    return least;
}

/* The largest budget that `ulimit -v` and `ulimit -d` allow. It leaves a fifth to the program. */
static uint64_t most_under_ulimit(const struct stl_demand *demand)
{
    const uint64_t room = demand->address_space;
    return stl_max(stl_sub_capped(room, THREAD_ADDRESS_SPACE), room / 4) / 5 * 4;
}

/* The default is a third of this rank's share of the free memory, which leaves room for a second
 * loader and for the program. It grows if one batch needs more. */
static uint64_t choose_total(const struct stl_demand *demand, uint64_t least)
{
    const stl_loader_options *options = &demand->config->options;
    if (options->memory && options->memory <= demand->address_space)
        return options->memory;
    /* A budget that ulimit does not allow is lowered. Memory would run out in mid-epoch otherwise.
     */
    if (options->memory)
        return most_under_ulimit(demand);
    const uint64_t share =
        stl_min(demand->available / options->local_ranks, most_under_ulimit(demand));
    return stl_max(options->io == STL_IO_RESIDENT ? share / 5 * 4 : share / 3,
                   stl_min(least, share));
}

/* Takes the memory of the files that must be decoded whole, or refuses them. */
static int take_decoded_files(struct stl_budget *budget, const struct stl_files *files,
                              uint64_t *left, stl_error *err)
{
    const struct stl_source *largest = NULL;
    uint64_t bytes = 0;
    for (size_t i = 0; i < files->count; i++) {
        const struct stl_source *source = files->all[i].source;
        if (!source->decode || files->all[i].chunks)
            continue;
        bytes = stl_add_capped(bytes, source->bytes);
        if (!largest || source->bytes > largest->bytes)
            largest = source;
    }
    if (largest && bytes > *left)
        return stl_fail_value(
            err,
            "%s cannot be read in place, and decoding needs a memory budget of %s, "
            "not %s: raise `memory`, or rewrite the file with: %s",
            QUOTED(largest->name), BYTES(stl_add_capped(bytes, budget->total - *left)),
            BYTES(budget->total), largest->decode_advice);
    budget->fixed_bytes += bytes;
    *left -= bytes;
    return 0;
}

/* Lengthens the planner's lists, with up to a thirty-second of what is left. */
static void take_lists(struct stl_budget *budget, const struct minimum *least, uint64_t *left)
{
    const uint64_t more = stl_min(stl_sub_capped(MOST_LIST_UNITS, least->list_units),
                                  *left / 32 / LIST_BYTES_PER_UNIT);
    budget->list_units = least->list_units + more;
    budget->fixed_bytes += budget->list_units * LIST_BYTES_PER_UNIT;
    *left -= more * LIST_BYTES_PER_UNIT;
}

/* Decides how many batches are kept ready. On the CPU they take host memory: at most half of what
 * is left or, where the caller decides their size, an eighth. */
static void take_ready_batches(struct stl_budget *budget, const struct stl_demand *demand,
                               const struct minimum *least, uint64_t *left)
{
    uint64_t count = demand->config->options.prefetch;
    const uint64_t small =
        stl_min(demand->on_cpu ? SMALL_BATCHES : SMALL_BATCHES_ON_GPU,
                stl_min(SMALL_BATCHES_BYTES, *left / 16) / stl_max(least->batch_bytes, 1));
    if (demand->schedule)
        count = stl_max(count, small);
    if (least->host_batch_bytes)
        count = stl_min(count, 1 + *left / 2 / least->host_batch_bytes);
    budget->ready_batches = (uint32_t)count;
    *left -= (count - 1) * least->host_batch_bytes;
    budget->ready_bytes = UINT64_MAX;
    if (demand->on_cpu && !demand->schedule) {
        budget->ready_bytes = *left / 8;
        *left -= budget->ready_bytes;
    } else if (demand->on_cpu && demand->config->spanned_count) {
        /* Batches differ in size, so they may take up to twice what typical ones do. */
        const uint64_t typical = (count + STL_HELD_BATCHES) * least->host_batch_bytes;
        const uint64_t more = stl_min(typical, *left / 8);
        budget->ready_bytes = typical + more;
        *left -= more;
    }
}

/* Gives the ring enough for a full queue of reads and for the batches that wait behind it, as far
 * as `left` allows. A batch that is larger than the ring goes through it in parts. */
static void take_ring(struct stl_budget *budget, const struct stl_config *config,
                      const struct minimum *least, uint64_t left)
{
    uint64_t uncached_row = 0;
    for (size_t i = 0; i < config->track_count; i++)
        if (!stl_share_supplies_rows(&budget->shares[i]))
            uncached_row = stl_add_capped(uncached_row, stl_staged_row_bytes(&config->tracks[i]));
    budget->reads_into_ring = uncached_row > 0;
    /* Images are decoded part by part, so their parts must be long while caches fill, too. */
    if (config->decodes)
        uncached_row = stl_max(uncached_row, least->span_row_bytes);
    uint64_t useful = 16 * STL_MIB;
    if (uncached_row)
        useful = stl_clamp(stl_mul_capped(uncached_row, 4 * (uint64_t)STL_QUEUE_DEPTH),
                           32 * STL_MIB, 128 * STL_MIB);
    /* A sort gains more from a longer part, and a part may fill an eighth of the ring. */
    useful =
        stl_max(useful, stl_min(stl_mul_capped(8 * budget->sort_rows, stl_listed_row_bytes(config)),
                                128 * STL_MIB));
    const uint64_t row_bytes = stl_add_capped(least->ring_row_bytes, least->span_row_bytes);
    useful = stl_min(useful, stl_max(stl_mul_capped(config->rows, row_bytes), STL_MIB));
    useful = stl_max(useful, stl_mul_capped(least->ring_row_bytes, 4));
    if (config->spanned_count)
        useful = stl_max(useful, least->ring_bytes);
    budget->ring_bytes = stl_min(stl_align_up(useful, STL_PAGES_ALIGNMENT),
                                 stl_align_down(least->ring_bytes + left, STL_PAGES_ALIGNMENT));
}

int stl_budget_divide(struct stl_budget *budget, const struct stl_demand *demand, stl_error *err)
{
    int rc = init_shares(budget->shares, demand, err);
    if (rc < 0)
        return rc;
    const struct minimum least = find_minimum(budget->shares, demand);
    *budget = (struct stl_budget){.total = choose_total(demand, least.total),
                                  .fixed_bytes = least.file_bytes,
                                  .shares = budget->shares};
    if (budget->total < least.total && most_under_ulimit(demand) < least.total)
        return stl_fail(
            err, STL_ERROR_MEMORY, ENOMEM,
            "`ulimit -v` or `ulimit -d` leaves this process %s, and one batch needs %s: "
            "raise that limit or lower `batch_size`",
            BYTES(demand->address_space), BYTES(least.total));
    if (budget->total < least.total)
        return stl_fail_value(err,
                              "a memory budget of %s is too small for one batch: it needs %s "
                              "(%" PRIu64 " bytes); raise `memory` or lower `batch_size`",
                              BYTES(budget->total), BYTES(least.total), least.total);
    uint64_t left = budget->total - least.total;
    if ((rc = take_decoded_files(budget, demand->files, &left, err)) < 0 ||
        (rc = stl_take_decoder_memory(budget, demand, &left, err)) < 0)
        return rc;
    take_lists(budget, &least, &left);
    take_ready_batches(budget, demand, &least, &left);
    if (least.image_bytes)
        budget->image_bytes =
            stl_min(left / 8, demand->config->decodes ? MOST_IMAGE_BYTES : MOST_IMAGE_JOB_BYTES);
    left -= budget->image_bytes;
    budget->image_bytes += least.image_bytes;
    if (demand->config->rows && (rc = stl_choose_caches(budget, demand, &left, err)) < 0)
        return rc;
    stl_top_up_decoder(budget, demand, &left);
    take_ring(budget, demand->config, &least, left);
    return 0;
}
