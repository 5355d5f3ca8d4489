/* stl_loader_explain: where a loader's rows come from, what limits it, and which option would help.
 */
#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"
#include "loader/loader.h"

/* A loop that waits for less than this part of its time is not held up by the loader. */
#define NEGLIGIBLE_WAIT 0.05

/* From this many bytes a second, the link to the GPU may be the limit. */
#define FAST_LINK_RATE 4e9

#define MOST_NOTES 3
#define MOST_NOTE_BYTES 600

struct explanation {
    stl_loader *loader;
    const struct stl_share *share; /* of the largest track */
    struct stl_totals totals;
    char text[STL_EXPLANATION_BYTES];
    size_t length;
};

static void say(struct explanation *explanation, const char *format, ...) STL_PRINTF(2, 3);

/* Appends a sentence, after a space. */
static void say(struct explanation *explanation, const char *format, ...)
{
    const size_t capacity = sizeof explanation->text;
    if (explanation->length && explanation->length + 1 < capacity)
        explanation->text[explanation->length++] = ' ';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(explanation->text + explanation->length, capacity - explanation->length, format,
              arguments);
    va_end(arguments);
    explanation->length = strlen(explanation->text);
}

static const char *describe_host_source(const struct stl_share *share, bool shuffled)
{
    if (share->uses[STL_CACHE_IN_PLACE])
        return "are in memory, and are copied from where they lie";
    if (share->setting.shared_copy)
        return "are read once, and then kept in host memory that this host's processes share";
    if (share->uses[STL_CACHE_RESIDENT])
        return "are read once, and then kept in host memory";
    if (share->uses[STL_CACHE_BLOCKS])
        return "are read in large blocks, ahead of their use";
    if (share->uses[STL_CACHE_SWEEP] || share->uses[STL_CACHE_READ_AHEAD])
        return "are picked out of large reads that go through the data again and again";
    return shuffled ? "are read one by one, for each batch" : "are read in order, for each batch";
}

static void explain_source(struct explanation *explanation)
{
    const stl_loader *loader = explanation->loader;
    const struct stl_share *share = explanation->share;
    const bool shuffled = !loader->sampler->schedule || loader->config.options.shuffle;
    say(explanation, "The rows (%s) %s.", BYTES(stl_share_data_bytes(share)),
        describe_host_source(share, shuffled));
    if (share->uses[STL_CACHE_HOST_ROWS])
        say(explanation, "Up to %s of them stay in host memory.",
            BYTES(share->bytes[STL_CACHE_HOST_ROWS]));
    if (share->uses[STL_CACHE_GPU_COPY])
        say(explanation, "All of them are then copied to the GPU.");
    else if (share->uses[STL_CACHE_GPU_ROWS])
        say(explanation, "Up to %s of them stay on the GPU.",
            BYTES(share->bytes[STL_CACHE_GPU_ROWS]));
    else if (share->uses[STL_CACHE_LOOK_AHEAD])
        say(explanation, "The GPU fetches them many batches ahead, with %s of its memory.",
            BYTES(share->bytes[STL_CACHE_LOOK_AHEAD]));
    if (share->sorted_bytes && loader->resources.sort_memory)
        say(explanation, "The GPU sorts large batches by address before it fetches them.");
    for (size_t i = 0; i < loader->config.track_count; i++)
        for (const struct stl_cache *cache = loader->reader.caches[i]; cache; cache = cache->next)
            if (cache->memory_was_refused) {
                say(explanation, "Some GPU memory or pinned memory was refused, so the loader "
                                 "keeps fewer rows than that.");
                return;
            }
}

static void explain_decoders(struct explanation *explanation)
{
    const struct stl_image_maker *maker = &explanation->loader->gatherer.images.maker;
    if (maker->nvjpeg)
        say(explanation,
            "So far nvJPEG has decoded %" PRIu64 " images, on the GPU's %s, and the CPU the "
            "%" PRIu64 " that do not suit it.",
            (uint64_t)maker->images_by_nvjpeg,
            stl_nvjpeg_uses_hardware(maker->nvjpeg) ? "hardware decoders" : "cores",
            (uint64_t)maker->images_by_cpu);
    else if (maker->nvjpeg_refusal.code)
        say(explanation, "The CPU decodes the images, because %.300s.",
            maker->nvjpeg_refusal.message);
    else
        say(explanation, "The CPU decodes the images.");
}

static void explain_chunks(struct explanation *explanation)
{
    const struct stl_resources *resources = &explanation->loader->resources;
    const struct stl_chunk_decoder_needs *needs = &resources->budget.decoder_needs;
    const struct stl_chunk_decoder *decoder = explanation->loader->reader.queue.decoder;
    if (!decoder)
        return;
    const uint64_t threads =
        stl_chunk_decoder_divide(needs, resources->budget.decoder_bytes).threads;
    say(explanation,
        "Chunks of up to %s are decoded on up to %" PRIu64 " thread%s, with %s of the budget%s. "
        "So far %" PRIu64 " were decoded, with %s in all.",
        BYTES(needs->largest->grid.chunk_bytes), threads, threads == 1 ? "" : "s",
        BYTES(resources->budget.decoder_bytes),
        threads < needs->threads ? "; a larger `memory` would allow more threads" : "",
        (uint64_t)decoder->chunks_decoded, BYTES(decoder->bytes_decoded));
    for (size_t i = 0, notes = 0; i < resources->files.count && notes < MOST_NOTES; i++) {
        const struct stl_chunks *chunks = resources->files.all[i].chunks;
        if (chunks && chunks->note && !strstr(explanation->text, chunks->note)) {
            say(explanation, "%.*s", MOST_NOTE_BYTES, chunks->note);
            notes++;
        }
    }
}

static void advise_on_reads(struct explanation *explanation)
{
    const stl_loader_options *options = &explanation->loader->config.options;
    const struct stl_share *share = explanation->share;
    if (share->uses[STL_CACHE_RESIDENT]) {
        say(explanation, "That ends once all rows have been read.");
        return;
    }
    if (options->io != STL_IO_AUTO) {
        say(explanation, "With io=\"auto\", rows could stay in memory.");
    } else {
        const uint64_t bytes = stl_resident_bytes(&share->setting);
        /* Ranks under the block shuffle keep all rows only if they are told to. */
        const bool must_ask = options->shuffle == STL_SHUFFLE_BLOCK && options->world_size > 1;
        say(explanation, "A `memory` of about %s%s would keep all rows.",
            BYTES(stl_add_capped(bytes, bytes / 8 + 64 * STL_MIB)),
            must_ask ? ", with io=\"resident\"," : "");
    }
    if (options->shuffle == STL_SHUFFLE_FULL &&
        (explanation->loader->resources.budget.has_costly_rows ||
         share->setting.track->piece_bytes * share->setting.track->items.whole <
             STL_REQUEST_COST_BYTES))
        say(explanation,
            "shuffle=\"block\" would read the data only once an epoch, in large reads.");
}

/* The GPU's stream waits for a batch in place of the loop, so a slow link shows only in the rate.
 */
static void advise_on_link(struct explanation *explanation, double seconds)
{
    const stl_loader *loader = explanation->loader;
    const struct stl_totals *totals = &explanation->totals;
    const struct stl_share *share = explanation->share;
    const double rate = (double)(totals->rows - totals->gpu_hits) *
                        (double)stl_track_id_bytes(share->setting.track) / seconds;
    if (loader->resources.device->kind != STL_DEVICE_CUDA || rate < FAST_LINK_RATE ||
        share->uses[STL_CACHE_GPU_COPY] || share->setting.track->is_encoded)
        return;
    const uint64_t bytes = stl_share_gpu_copy_bytes(share);
    say(explanation,
        "Rows have crossed to the GPU at %.1f GB/s, so the link may be the limit. "
        "A `gpu_memory` of about %s would keep all rows on the GPU.",
        rate / 1e9, BYTES(stl_add_capped(bytes, 32 * STL_MIB)));
}

static enum stl_wait_cause longest_wait(const struct stl_totals *totals)
{
    enum stl_wait_cause longest = 0;
    for (enum stl_wait_cause cause = 0; cause < STL_WAIT_CAUSES; cause++)
        if (totals->wait_ns_for[cause] > totals->wait_ns_for[longest])
            longest = cause;
    return longest;
}

static void explain_waits(struct explanation *explanation, double part_of_time)
{
    static const char *const causes[STL_WAIT_CAUSES] = {
        [STL_WAIT_FOR_CPU] = "the CPU to find and copy rows",
        [STL_WAIT_FOR_READS] = "reads",
        [STL_WAIT_FOR_IDS] = "row ids",
    };
    const enum stl_wait_cause cause = longest_wait(&explanation->totals);
    const bool is_decoding = cause == STL_WAIT_FOR_CPU && explanation->loader->config.decodes;
    say(explanation, "The loop has waited for the loader %.0f%% of its time, mostly for %s.",
        100 * part_of_time,
        is_decoding ? "images to be decoded"
        : cause == STL_WAIT_FOR_READS && explanation->loader->reader.queue.decoder
            ? "chunks to be read and decoded"
            : causes[cause]);
    if (is_decoding)
        say(explanation, "Smaller images, saved as baseline JPEG, are quicker to decode.");
    else if (cause == STL_WAIT_FOR_READS)
        advise_on_reads(explanation);
    else if (cause == STL_WAIT_FOR_IDS)
        say(explanation, "Give the ids of more batches ahead, as a larger `prefetch` does.");
    else
        say(explanation, "A larger `batch_size` or `prefetch` makes that cheaper for each row.");
}

/* The time before the first batch is left out, since it is spent only once. */
static void explain_limit(struct explanation *explanation)
{
    const struct stl_totals *totals = &explanation->totals;
    if (totals->last_batch_ns <= totals->first_batch_ns) {
        say(explanation, "Too few batches have been taken to say what limits the loader.");
        return;
    }
    const double elapsed_ns = (double)(totals->last_batch_ns - totals->first_batch_ns);
    say(explanation,
        "Of %" PRIu64 " rows so far, %" PRIu64 " came from GPU memory, %" PRIu64
        " from host memory and %" PRIu64 " from reads.",
        totals->rows, totals->gpu_hits, totals->host_hits,
        totals->rows - totals->gpu_hits - totals->host_hits);
    double waited = 0;
    for (size_t i = 0; i < STL_WAIT_CAUSES; i++)
        waited += (double)totals->wait_ns_for[i] / elapsed_ns;
    if (waited < NEGLIGIBLE_WAIT)
        say(explanation, "The loop has hardly waited for the loader.");
    else
        explain_waits(explanation, waited < 1 ? waited : 1);
    advise_on_link(explanation, elapsed_ns / 1e9);
}

int stl_loader_explain(stl_loader *loader, char *text, size_t capacity, stl_error *err)
{
    int rc = stl_loader_check(loader, err);
    if (rc < 0)
        return rc;
    struct explanation explanation = {.loader = loader,
                                      .totals = stl_pipeline_totals(&loader->pipeline)};
    if (!loader->started) {
        say(&explanation, "The loader has not started, so it has not chosen how to read yet.");
    } else if (!loader->config.track_count || !loader->config.rows) {
        say(&explanation, "The fields have no bytes, so nothing is read.");
    } else {
        explanation.share = &loader->resources.budget.shares[loader->config.largest_track];
        explain_source(&explanation);
        explain_chunks(&explanation);
        if (loader->config.decodes)
            explain_decoders(&explanation);
        explain_limit(&explanation);
    }
    if (!text || explanation.length >= capacity)
        return stl_fail(err, STL_ERROR_VALUE, ERANGE, "the explanation needs a buffer of %zu bytes",
                        explanation.length + 1);
    memcpy(text, explanation.text, explanation.length + 1);
    return (int)explanation.length;
}
