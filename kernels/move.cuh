/* The loop of the gather and scatter kernels. It copies pieces of rows, usually across PCIe, and
 * converts their elements as a program says. On one side the pieces are scattered, and on the other
 * they are packed one after another.
 *
 * The work is cut into items of sixteen source bytes, and each block takes one stretch of them.
 * Neighbouring threads load neighbouring items, so that PCIe carries whole cache lines. Each thread
 * has several loads in flight, so that a few blocks keep PCIe busy. */
#ifndef STL_KERNELS_MOVE_CUH
#define STL_KERNELS_MOVE_CUH

#include "vector.cuh"

/* A block looks up the addresses of this many pieces at once, because the list of addresses may
 * itself be in host memory. */
#define TILE_PIECES 1024

/* Up to sixteen source bytes, which one thread loads, converts and stores. */
struct Item {
    uint64_t source;
    uint64_t out;
    uint64_t index; /* of its first element, on the packed side */
    uint32_t count; /* elements; 0 if there is nothing to move */
};

/* The side of a move on which the pieces lie packed. */
struct Packed {
    uint64_t address;
    uint64_t pieces;
    /* Each piece's place on this side, or null if piece i has place i. */
    const uint32_t *places;
};

/* Copies a program to shared memory, since every item needs it. The whole block must call this. */
static __device__ __forceinline__ void load_program(stl_program &program, uint64_t address)
{
    for (uint32_t i = threadIdx.x; i < sizeof program / sizeof(uint64_t); i += blockDim.x)
        reinterpret_cast<uint64_t *>(&program)[i] = reinterpret_cast<const uint64_t *>(address)[i];
    __syncthreads();
}

/* Converts an item whose source bytes are in `v`, and stores it at `out`. */
static __device__ __forceinline__ void store_item(const stl_program &program, const Item &item,
                                                  uint4 v, uint64_t out)
{
    if (item.source & STL_ADDRESS_SWAPPED)
        v = swap_bytes(v, program.swap_bytes);
    if (program.method == STL_METHOD_COPY && item.count * program.in_bytes == STL_VECTOR_BYTES &&
        out % 16 == 0)
        *reinterpret_cast<uint4 *>(out) = v;
    else
        convert_vector(program, v, item.count, out, item.index);
}

/* Moves this block's share of `piece_count` pieces. `find(program, piece)` gives a piece's address
 * on the scattered side, or 0 to leave the piece out. A gather reads from there, and a scatter
 * writes there. */
template <bool SCATTER, typename Find>
static __device__ __forceinline__ void move_pieces(uint64_t program_address, uint64_t piece_count,
                                                   const Packed packed, Find find)
{
    __shared__ stl_program program;
    __shared__ uint64_t addresses[TILE_PIECES];
    load_program(program, program_address);

    const uint32_t in_bytes = program.in_bytes;
    const uint32_t per_item = STL_VECTOR_BYTES / in_bytes;
    const uint64_t run_items = (program.run_elements + per_item - 1) / per_item;
    const uint64_t piece_items = run_items * program.runs;
    const uint64_t items = piece_items * piece_count;
    const uint64_t share = ((items + gridDim.x - 1) / gridDim.x + 31) / 32 * 32;
    const uint64_t end = min(items, (blockIdx.x + 1) * share);
    /* A scatter reads a caller's buffer, which may begin or end inside an aligned vector. Items at
     * those edges are loaded byte by byte, so that nothing outside the buffer is read. */
    const uint64_t whole_begin = (packed.address + 15) & ~uint64_t{15};
    const uint64_t whole_end =
        (packed.address + packed.pieces * program.run_elements * in_bytes) & ~uint64_t{15};
    const auto at_edge = [&](const Item &item) {
        return SCATTER &&
               (item.source < whole_begin || item.source + item.count * in_bytes > whole_end);
    };

    for (uint64_t begin = blockIdx.x * share; begin < end;) {
        const uint64_t first_piece = begin / piece_items;
        const uint64_t pieces =
            min(uint64_t{TILE_PIECES}, (end - 1) / piece_items + 1 - first_piece);
        const uint64_t tile_end = min(end, (first_piece + pieces) * piece_items);
        for (uint32_t i = threadIdx.x; i < pieces; i += STL_GATHER_THREADS)
            addresses[i] = find(program, first_piece + i);
        __syncthreads();

        for (uint64_t at = begin + threadIdx.x; at < tile_end;
             at += STL_GATHER_THREADS * STL_GATHER_LOADS) {
            /* The first loop starts all of this thread's loads, and the second uses them. */
            Item item[STL_GATHER_LOADS];
            Fetch loaded[STL_GATHER_LOADS];
#pragma unroll
            for (int k = 0; k < STL_GATHER_LOADS; k++) {
                const uint64_t number = at + k * STL_GATHER_THREADS;
                item[k].count = 0;
                if (number >= tile_end)
                    continue;
                const uint64_t run = number / run_items;
                const uint64_t in_run = (number - run * run_items) * per_item;
                uint64_t piece = run;
                uint64_t offset = in_run * (SCATTER ? program.out_bytes : in_bytes);
                if (!SCATTER && program.depth) {
                    piece = run / program.runs;
                    offset +=
                        stl_dims_offset(program.dims, program.depth, run - piece * program.runs);
                }
                const uint64_t found = addresses[piece - first_piece];
                if (!found)
                    continue;
                const uint64_t place =
                    packed.places ? run + (packed.places[piece] - piece) * program.runs : run;
                item[k].index = place * program.run_elements + in_run;
                item[k].source =
                    SCATTER ? packed.address + item[k].index * in_bytes : found + offset;
                item[k].out = found + offset;
                item[k].count = min(uint64_t{per_item}, program.run_elements - in_run);
                if (!at_edge(item[k]))
                    loaded[k] =
                        fetch(item[k].source & ~STL_ADDRESS_SWAPPED, item[k].count * in_bytes);
            }
#pragma unroll
            for (int k = 0; k < STL_GATHER_LOADS; k++) {
                if (!item[k].count)
                    continue;
                const uint4 v = at_edge(item[k])
                                    ? load_exactly(item[k].source, item[k].count * in_bytes)
                                    : realign(loaded[k], item[k].source & 15);
                const uint64_t out =
                    SCATTER ? item[k].out : packed.address + item[k].index * program.out_bytes;
                store_item(program, item[k], v, out);
            }
        }
        begin = tile_end;
        __syncthreads();
    }
}

#endif
