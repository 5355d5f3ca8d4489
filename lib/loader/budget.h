/* Divides a loader's memory budget, and so decides which caches each track gets. It reads no row.
 */
#ifndef STL_LOADER_BUDGET_H
#define STL_LOADER_BUDGET_H

#include "cache/cache.h"
#include "chunks/needs.h"
#include "loader/config.h"
#include "loader/sharing.h"

/* Batches are gathered on these streams in turn, so that one starts while the last one ends. */
#define STL_STREAMS 2

/* A training loop holds its last batch while it asks for the next. */
#define STL_HELD_BATCHES 2

/* A part with fewer rows in host memory is not sorted by address: a sort adds two launches. */
#define STL_LEAST_SORTED_ROWS 8192

/* The facts that the division goes by. */
struct stl_demand {
    const struct stl_config *config;
    const struct stl_schedule *schedule; /* NULL if the ids come from the caller */
    const struct stl_files *files;
    uint64_t available;     /* host memory; only needed for the default budget */
    uint64_t address_space; /* that ulimit leaves this process, or UINT64_MAX */
    uint64_t gpu_memory;    /* that caches may use */
    /* Gets the shared copies. It is NULL if the budget is only being checked. */
    struct stl_shared_tracks *shared;
    bool on_cpu;
    bool cached; /* the files are in the page cache */
};

struct stl_budget {
    uint64_t total;
    uint64_t fixed_bytes; /* of the files' descriptions, decoded files and the planner's lists */
    uint64_t ring_bytes;
    uint64_t image_bytes;   /* pinned, for images and their jobs on their way to the GPU */
    bool reads_into_ring;   /* some track has no cache, so every batch reads its own rows */
    uint64_t list_units;    /* the most units whose reads are planned at once */
    uint32_t ready_batches; /* kept ready for the consumer */
    uint64_t ready_bytes;   /* a limit on those, where the caller decides their size */
    uint64_t sort_rows;     /* the most rows of a part that the GPU sorts by address */
    struct stl_chunk_decoder_needs decoder_needs;
    uint64_t decoder_bytes;   /* 0 if no file has chunks */
    bool has_costly_rows;     /* reading one row by itself would decode a large chunk */
    struct stl_share *shares; /* of each track; the caller provides the room */
};

/* Fills in the budget, or refuses one that is too small. */
int stl_budget_divide(struct stl_budget *budget, const struct stl_demand *demand, stl_error *err);

/* cache_choice.c: gives the tracks caches out of `*left` bytes, and subtracts what they take. */
int stl_choose_caches(struct stl_budget *budget, const struct stl_demand *demand, uint64_t *left,
                      stl_error *err);

/* resident_choice.c: the same, for the tracks that are kept whole. */
int stl_choose_resident(struct stl_budget *budget, const struct stl_demand *demand, uint64_t *left,
                        stl_error *err);

/* gpu_choice.c: the same, for caches in GPU memory. It comes after the resident tracks' choice. */
void stl_choose_gpu_caches(struct stl_budget *budget, const struct stl_demand *demand,
                           uint64_t *left);

/* The GPU memory that each stream takes to sort so many rows. */
uint64_t stl_sort_stream_bytes(uint64_t rows);

/* The size of a track's rows in their files, as the user knows it. */
uint64_t stl_share_data_bytes(const struct stl_share *share);

/* The GPU memory that a copy of all its rows takes. */
uint64_t stl_share_gpu_copy_bytes(const struct stl_share *share);

/* What a part takes of the ring: a fixed overhead, the lists' bytes for each row, and at most the
 * staged bytes for each row of a track that must be read. */
uint64_t stl_part_overhead_bytes(const struct stl_config *config);
uint64_t stl_listed_row_bytes(const struct stl_config *config);
uint64_t stl_staged_row_bytes(const struct stl_track *track);

/* The same for spanned fields: an overhead, which includes their largest move, the bytes for each
 * row of each field, and the staged bytes for a move that must be read. */
uint64_t stl_span_overhead_bytes(const struct stl_config *config);
#define STL_OFFSET_ROW_BYTES (sizeof(int32_t) + 1)
uint64_t stl_staged_bytes(const struct stl_track *track, uint64_t length);

/* A spanned track's rows are cut into moves of about this size. No warp copies an encoded image, so
 * its moves are longer. */
static inline uint64_t stl_move_bytes(const struct stl_track *track)
{
    return track->is_encoded ? 16 * (uint64_t)STL_MOVE_BYTES : STL_MOVE_BYTES;
}

bool stl_track_in_memory(const struct stl_track *track);

#endif
