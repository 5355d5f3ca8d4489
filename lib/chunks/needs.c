#include "chunks/needs.h"

#include "base/math.h"
#include "chunks/buffers.h"
#include "chunks/workers.h"

/* A piece that waits takes this much, with a read and an entry of its own. */
#define PIECE_BYTES UINT64_C(256)
#define LEAST_PIECES 64
#define MOST_PIECES 32768
#define MOST_BUCKETS (UINT64_C(1) << 20)

/* For aligning the reads of a chunk's stored bytes. */
#define ALIGNMENT_BYTES (24 * STL_KIB)

/* Enough reads in flight to keep a disk busy, or a hundred connections to a server. */
#define DISK_BYTES (64 * STL_MIB)
#define REMOTE_BYTES (512 * STL_MIB)

uint64_t stl_chunks_kept_bytes(const struct stl_chunks *chunks)
{
    return stl_buffer_size(chunks->most_decoded_bytes);
}

static uint64_t job_bytes_of(const struct stl_chunks *chunks)
{
    return stl_chunks_kept_bytes(chunks) +
           stl_buffer_size(chunks->most_stored_bytes + ALIGNMENT_BYTES);
}

struct stl_chunk_decoder_needs stl_chunk_decoder_measure(const struct stl_files *files,
                                                         uint64_t band_bytes, uint64_t cores)
{
    struct stl_chunk_decoder_needs needs = {.band_bytes = band_bytes};
    uint64_t job_bytes[2] = {0}, all_bytes = 0, blocking_reads = 0, flight_bytes = DISK_BYTES;
    for (size_t i = 0; i < files->count; i++) {
        const struct stl_chunks *chunks = files->all[i].chunks;
        if (!chunks)
            continue;
        const uint64_t bytes = job_bytes_of(chunks);
        if (!needs.largest || chunks->half_bytes > needs.half_bytes)
            needs.largest = chunks;
        needs.chunks = stl_add_capped(needs.chunks, chunks->grid.count);
        needs.index_bytes += chunks->index_bytes;
        needs.half_bytes = stl_max(needs.half_bytes, chunks->half_bytes);
        job_bytes[chunks->is_nested] = stl_max(job_bytes[chunks->is_nested], bytes);
        all_bytes = stl_add_capped(all_bytes, stl_mul_capped(bytes, chunks->grid.count));
        blocking_reads = stl_max(blocking_reads, chunks->blocking_reads);
        flight_bytes = chunks->is_remote ? REMOTE_BYTES : flight_bytes;
    }
    if (!needs.largest)
        return needs;
    needs.threads = stl_clamp(stl_min(cores + blocking_reads, needs.chunks), 1, STL_MOST_WORKERS);
    needs.job_bytes = job_bytes[0] + job_bytes[1];
    needs.least_bytes = 2 * needs.half_bytes + needs.job_bytes + PIECE_BYTES * LEAST_PIECES * 2;
    /* Each thread has a job, and the next is being read. As much again is kept or prefetched. */
    const uint64_t pool_bytes = stl_add_capped(needs.threads * 3 * needs.job_bytes + flight_bytes,
                                               stl_mul_capped(band_bytes, 4));
    const uint64_t bytes = stl_add_capped(needs.threads * 2 * needs.half_bytes,
                                          stl_min(pool_bytes, stl_mul_capped(all_bytes, 2)));
    needs.wanted_bytes = stl_max(stl_add_capped(bytes, bytes / 8), needs.least_bytes);
    return needs;
}

struct stl_chunk_decoder_sizes stl_chunk_decoder_divide(const struct stl_chunk_decoder_needs *needs,
                                                        uint64_t bytes)
{
    struct stl_chunk_decoder_sizes sizes = {.buckets = LEAST_PIECES};
    const uint64_t spare = bytes - needs->least_bytes;
    sizes.most_pieces = stl_min(LEAST_PIECES + spare / 16 / PIECE_BYTES, MOST_PIECES);
    while (sizes.buckets < stl_min(stl_min(needs->chunks, MOST_BUCKETS), spare / 1024))
        sizes.buckets *= 2;
    sizes.list_bytes = sizes.most_pieces * PIECE_BYTES + sizes.buckets * sizeof(void *);
    bytes -= sizes.list_bytes;

    /* Decoding a band again for each batch costs more than having fewer threads does. */
    const uint64_t thread_bytes = 2 * needs->half_bytes + needs->job_bytes;
    const uint64_t bands = needs->band_bytes <= bytes - thread_bytes ? needs->band_bytes : 0;
    sizes.threads =
        stl_clamp((bytes - bands) / (thread_bytes + needs->job_bytes / 2), 1, needs->threads);
    sizes.pool_bytes = bytes - sizes.threads * 2 * needs->half_bytes;
    const uint64_t kept =
        stl_min(stl_max(stl_mul_capped(bands, 2), sizes.pool_bytes / 4),
                stl_sub_capped(sizes.pool_bytes, sizes.threads * needs->job_bytes));
    sizes.active_bytes = sizes.pool_bytes - kept;
    return sizes;
}
