/* A careless but correct user of a sample's batches. It holds some for a while, reads each on a
 * slow stream of its own, overwrites it, and releases it without waiting. The copies are compared
 * with the sample later. */
#ifndef T_CONSUMER_H
#define T_CONSUMER_H

#include "spans.h"

#define CONSUMER_BATCH_BYTES (2 << 20) /* at most, of all fields and the ids */
#define CONSUMER_HELD 12
#define CONSUMER_COPIES 256

struct taken {
    stl_batch *batch;
    int64_t *ids; /* that it must have */
    uint64_t rows;
    bool with_index;
    bool shared; /* next was given the consumer's stream */
    struct expected expected[SAMPLE_FIELDS];
    const uint8_t *copy;
};

struct consumer {
    stl_device_kind device;
    void *stream;
    void *side_stream;
    uint8_t *pinned;
    size_t pinned_used;

    const struct sample *sample;
    uint64_t *random;
    size_t most_held;
    unsigned most_stall_us;
    bool wrong;

    struct taken held[CONSUMER_HELD + 1];
    size_t held_count;
    struct taken copies[CONSUMER_COPIES];
    size_t copy_count;
};

void consumer_open(struct consumer *consumer, stl_device_kind device);
void consumer_close(struct consumer *consumer);

/* Draws its habits for a run. */
void consumer_begin(struct consumer *consumer, const struct sample *sample, uint64_t *random);

/* Calls next, which must give these rows, or an epoch's end if `ids` is NULL. */
void consumer_take(struct consumer *consumer, stl_loader *loader, const int64_t *ids, uint64_t rows,
                   bool with_index);

/* Releases what is held, and returns whether everything in the run was right. */
bool consumer_finish(struct consumer *consumer);

#endif
