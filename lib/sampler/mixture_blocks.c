/* The block shuffle of a mixture.
 *
 * Each pass over a source lists its blocks in a random order. A piece is the source's draws that
 * lie in one pass and one window. It uses the next stretch of the pass's sequence of blocks, so
 * which rows a window holds does not depend on the lanes, and those may change between epochs.
 *
 * The lanes take turns in runs of `lane_run` positions, and a round is one run of each lane. Every
 * run has at least a certain number of draws from the source, its quota. In the rounds that lie
 * wholly within a piece, those draws come from a part of the stretch that is the lane's own. All
 * other draws, about one or two in each run, come from the rest of the stretch, which the lanes
 * share. */
#include "sampler/mixture.h"

#include "base/math.h"

/* Each lane reads all of a shared stretch ahead, to use a small part of it. With more lanes than
 * this, or with large rows, it is cheaper for each batch to read its own few rows. */
#define MOST_SHARING_LANES 8
#define BLOCK_ROWS_PER_SHARING_LANE 64

/* A count of draws is off its share by at most 1 for each level of the tree. */
#define MOST_COUNT_ERROR 64

struct piece {
    struct stl_range draws;
    struct stl_range rounds; /* those of the epoch in which the lanes use their own stretches */
    uint64_t quota;
    uint64_t key;
    struct stl_block_sequence blocks; /* of the pass */
};

/* The number of a source's first draw at or after a position of the epoch. */
static uint64_t draws_before(const struct stl_order *order, size_t source, uint64_t position)
{
    const uint64_t in_epoch = stl_min(position, order->recipe.rows);
    return stl_mixture_count(order->recipe.draws, source,
                             stl_mixture_epoch_start(order) + in_epoch);
}

/* A number of draws that the source has at least, in any run. Each node of the tree passes on at
 * least its share of what it gets, rounded down. A single lane needs no stretch of its own. */
static uint64_t find_quota(const struct stl_order *order, size_t source)
{
    const stl_draws *mixture = order->recipe.draws;
    uint64_t quota = order->lanes > 1 ? order->lane_run : 0;
    for (size_t low = 0, high = mixture->source_count; high - low > 1;) {
        const size_t middle = (low + high) / 2;
        const uint64_t left_share = mixture->sources[middle].left_share;
        quota = stl_scale(source < middle ? left_share : -left_share, quota);
        *(source < middle ? &high : &low) = middle;
    }
    return quota;
}

/* The first round from `low` to `high` that begins at or after a draw of the source, or `high`. */
static uint64_t first_round_from(const struct stl_order *order, size_t source, uint64_t draw,
                                 uint64_t low, uint64_t high)
{
    while (low < high) {
        const uint64_t middle = low + (high - low) / 2;
        if (draws_before(order, source, middle * order->lanes * order->lane_run) < draw)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The whole rounds of a window in which all of the source's draws are among `draws`. */
static struct stl_range find_rounds(const struct stl_order *order, size_t source, uint64_t window,
                                    struct stl_range draws)
{
    const uint64_t window_rounds = order->lane_window / order->lane_run;
    const uint64_t low = window * window_rounds;
    const uint64_t high =
        stl_min(low + window_rounds, order->recipe.rows / (order->lanes * order->lane_run));
    const uint64_t first = first_round_from(order, source, draws.first, low, high);
    const uint64_t end = draws.first + draws.count;
    if (draws_before(order, source, high * order->lanes * order->lane_run) <= end)
        return (struct stl_range){first, high - first};
    const uint64_t after = first_round_from(order, source, end + 1, first, high);
    return (struct stl_range){first, stl_sub_capped(after, first + 1)};
}

static struct stl_range window_draws(const struct stl_order *order, size_t source, uint64_t window)
{
    const uint64_t length = order->lane_window * order->lanes;
    const uint64_t first = draws_before(order, source, window * length);
    const uint64_t end = draws_before(order, source, stl_add_capped(window * length, length));
    return (struct stl_range){first, end - first};
}

/* Describes the piece that holds a draw of the source in this window. */
static void find_piece(struct piece *piece, const struct stl_order *order, size_t source,
                       uint64_t window, uint64_t draw)
{
    const uint64_t rows = order->recipe.draws->sources[source].ids.count;
    const struct stl_range all = window_draws(order, source, window);
    const uint64_t pass_start = draw - draw % rows;
    const uint64_t first = stl_max(all.first, pass_start);
    const uint64_t end = stl_min(all.first + all.count, stl_add_capped(pass_start, rows));
    const uint64_t pass_key = stl_mixture_pass_key(order, source, draw / rows);
    piece->draws = (struct stl_range){first, end - first};
    piece->quota = find_quota(order, source);
    piece->rounds =
        piece->quota ? find_rounds(order, source, window, piece->draws) : (struct stl_range){0, 0};
    piece->key = stl_derive(stl_mix(pass_key), first - pass_start);
    stl_block_sequence_init(&piece->blocks, rows, order->recipe.block_rows,
                            stl_recipe_cuts(&order->recipe, source), pass_key);
}

/* The places in the pass's sequence of blocks that are one lane's own. The shared stretch comes
 * after the last lane's, and is asked for as the lane with the number `lanes`. */
static struct stl_range stretch_of(const struct piece *piece, uint64_t lane, uint64_t lanes)
{
    const uint64_t own = piece->quota * piece->rounds.count;
    return (struct stl_range){piece->draws.first % piece->blocks.rows + lane * own,
                              lane < lanes ? own : piece->draws.count - lanes * own};
}

/* Writes the rows of consecutive entries of a stretch, after that has been shuffled. */
static void write_rows(const struct piece *piece, uint64_t lane, uint64_t lanes,
                       struct stl_range entries, uint64_t *rows)
{
    for (uint64_t i = 0; i < entries.count; i++)
        rows[i] = entries.first + i;
    stl_block_sequence_shuffle(&piece->blocks, stretch_of(piece, lane, lanes),
                               stl_derive(piece->key, lane), rows, entries.count);
}

void stl_mixture_block_rows(const struct stl_order *order, size_t source, uint64_t position,
                            struct stl_range draws, uint64_t *rows)
{
    struct piece piece;
    find_piece(&piece, order, source, stl_order_window_at(order, position), draws.first);
    const uint64_t lanes = order->lanes, run = position / order->lane_run;
    const uint64_t round = run / lanes - piece.rounds.first;

    /* The first draws of a run, up to the quota, are from the lane's own stretch. */
    struct stl_range own = {0, 0};
    if (round < piece.rounds.count) {
        const uint64_t in_run = draws.first - draws_before(order, source, run * order->lane_run);
        own.first = round * piece.quota + in_run;
        own.count = stl_min(draws.count, stl_sub_capped(piece.quota, in_run));
        write_rows(&piece, run % lanes, lanes, own, rows);
    }

    /* The others use the shared stretch in their order, so count the piece's own draws before them.
     */
    const uint64_t runs_with_quota =
        stl_min(stl_sub_capped(run + 1, piece.rounds.first * lanes), piece.rounds.count * lanes);
    const struct stl_range shared = {draws.first + own.count - piece.draws.first -
                                         runs_with_quota * piece.quota,
                                     draws.count - own.count};
    write_rows(&piece, lanes, lanes, shared, rows + own.count);
}

static bool reads_shared_stretches(const struct stl_order *order)
{
    return order->lanes <=
           stl_clamp(order->recipe.block_rows / BLOCK_ROWS_PER_SHARING_LANE, 2, MOST_SHARING_LANES);
}

struct stl_window_size stl_mixture_window_size(const struct stl_order *order)
{
    const stl_draws *mixture = order->recipe.draws;
    const uint64_t lanes = order->lanes;
    const uint64_t positions = stl_min(order->lane_window * lanes, order->recipe.rows);
    const uint64_t rounds = positions / (lanes * order->lane_run);
    struct stl_window_size size = {0, 0};
    for (size_t source = 0; source < mixture->source_count; source++) {
        const uint64_t rows = mixture->sources[source].ids.count;
        const uint64_t draws = stl_mixture_count(mixture, source, positions) + 1;
        const uint64_t most_draws = draws + 2 * (uint64_t)MOST_COUNT_ERROR;
        const uint64_t pieces = stl_min(most_draws / rows, lanes) + 2;
        /* Each end of a pass, and the end of the epoch, makes one round use the shared stretch. */
        const uint64_t own = find_quota(order, source) * stl_sub_capped(rounds, pieces - 1);
        const bool with_shared = reads_shared_stretches(order);
        const uint64_t listed =
            with_shared ? stl_sub_capped(draws, own * (lanes - 1)) : draws / lanes;
        size.rows += stl_clamp(listed, 1, rows);
        size.ranges += most_draws / (with_shared ? 1 : lanes) / order->recipe.block_rows +
                       pieces * 2 * STL_EXTRA_RANGES;
    }
    return size;
}

static size_t list_source_ranges(const struct stl_order *order, size_t source, uint64_t lane,
                                 uint64_t window, struct stl_range *ranges)
{
    const struct stl_range ids = order->recipe.draws->sources[source].ids;
    const struct stl_range draws = window_draws(order, source, window);
    const uint64_t lanes = order->lanes;
    /* With a pass for each lane in one window, a lane needs most of the source anyway. */
    if (draws.count / ids.count >= lanes) {
        *ranges = ids;
        return 1;
    }
    size_t count = 0;
    struct piece piece;
    for (uint64_t done = 0; done < draws.count; done += piece.draws.count) {
        find_piece(&piece, order, source, window, draws.first + done);
        count += stl_block_sequence_ranges(&piece.blocks, stretch_of(&piece, lane, lanes),
                                           ids.first, ranges + count);
        if (reads_shared_stretches(order))
            count += stl_block_sequence_ranges(&piece.blocks, stretch_of(&piece, lanes, lanes),
                                               ids.first, ranges + count);
    }
    return count;
}

size_t stl_mixture_window_ranges(const struct stl_order *order, uint64_t lane, uint64_t window,
                                 struct stl_range *ranges)
{
    size_t count = 0;
    for (size_t source = 0; source < order->recipe.draws->source_count; source++)
        count += list_source_ranges(order, source, lane, window, ranges + count);
    return count;
}
