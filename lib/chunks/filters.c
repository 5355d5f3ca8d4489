/* The byte shuffle, and the checksums that HDF5 and Zarr append to a chunk. */
#include <errno.h>
#include <pthread.h>
#include <string.h>

#include "base/math.h"
#include "base/vectorize.h"
#include "chunks/codec.h"

#define CHECKSUM_BYTES 4

STL_LOOP void interleave(uint8_t *restrict out, const uint8_t *restrict in, uint64_t count,
                         uint64_t bytes)
{
    for (uint64_t i = 0; i < count; i++) {
#pragma GCC unroll 8
        for (uint64_t k = 0; k < bytes; k++)
            out[i * bytes + k] = in[k * count + i];
    }
}

/* Makes the common sizes constants, so that their loops use vector registers. */
STL_LOOP void interleave_any(uint8_t *out, const uint8_t *in, uint64_t count, uint64_t bytes)
{
    if (bytes == 2)
        interleave(out, in, count, 2);
    else if (bytes == 4)
        interleave(out, in, count, 4);
    else if (bytes == 8)
        interleave(out, in, count, 8);
    else
        interleave(out, in, count, bytes);
}

STL_VECTORIZED(unshuffle, interleave_any,
               (uint8_t * out, const uint8_t *in, uint64_t count, uint64_t bytes),
               (out, in, count, bytes))

/* Bytes after the last whole element, such as those of a checksum, were left where they are. */
int64_t stl_unshuffle(const struct stl_codec_step *step)
{
    if (step->in_bytes > step->capacity)
        return -EINVAL;
    const uint64_t count = step->in_bytes / step->shuffle_bytes;
    const uint64_t whole = count * step->shuffle_bytes;
    unshuffle(step->out, step->in, count, step->shuffle_bytes);
    memcpy(step->out + whole, step->in + whole, step->in_bytes - whole);
    return (int64_t)step->in_bytes;
}

static uint32_t stored_checksum(const struct stl_codec_step *step)
{
    uint32_t checksum;
    memcpy(&checksum, step->in + step->in_bytes - CHECKSUM_BYTES, CHECKSUM_BYTES);
    return checksum;
}

/* The checksum is two sums modulo 65,535: of the big-endian 16-bit words, and of the running values
 * of that first sum. */
int64_t stl_check_fletcher32(const struct stl_codec_step *step)
{
    if (step->in_bytes < CHECKSUM_BYTES)
        return -EINVAL;
    const uint64_t bytes = step->in_bytes - CHECKSUM_BYTES, modulus = UINT16_MAX;
    const uint8_t *in = step->in;
    uint64_t low = 0, high = 0;
    for (uint64_t at = 0; at + 1 < bytes; low %= modulus, high %= modulus)
        for (const uint64_t end = stl_min(bytes - 1, at + STL_MIB); at < end; at += 2)
            high += low += (uint64_t)in[at] << 8 | in[at + 1];
    if (bytes % 2)
        high += low += (uint64_t)in[bytes - 1] << 8;
    const uint32_t stored = stored_checksum(step);
    return low % modulus == (stored & UINT16_MAX) % modulus &&
                   high % modulus == (stored >> 16) % modulus
               ? (int64_t)bytes
               : -EINVAL;
}

/* Entry b of table k is the CRC of the byte b followed by k zeros. */
static uint32_t crc_tables[8][256];

static void fill_crc_tables(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (size_t k = 0; k < 8; k++) {
            for (int bit = 0; bit < 8; bit++)
                crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
            crc_tables[k][byte] = crc;
        }
    }
}

int64_t stl_check_crc32c(const struct stl_codec_step *step)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_crc_tables);
    if (step->in_bytes < CHECKSUM_BYTES)
        return -EINVAL;
    const uint64_t bytes = step->in_bytes - CHECKSUM_BYTES;
    uint32_t crc = UINT32_MAX;
    uint64_t at = 0;
    for (uint64_t word; at + sizeof word <= bytes; at += sizeof word) {
        memcpy(&word, step->in + at, sizeof word);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (size_t k = 0; k < sizeof word; k++)
            crc ^= crc_tables[7 - k][word >> 8 * k & 0xff];
    }
    for (; at < bytes; at++)
        crc = crc >> 8 ^ crc_tables[0][(crc ^ step->in[at]) & 0xff];
    return ~crc == stored_checksum(step) ? (int64_t)bytes : -EINVAL;
}
