/* Finds how many ranks of a distributed job run on this host, and so compete for its memory. */
#ifndef STL_BASE_LOCAL_RANKS_H
#define STL_BASE_LOCAL_RANKS_H

#include <stdint.h>

/* Reads the environment variables of torchrun, Open MPI, MPICH, MVAPICH and Slurm. `world_size` is
 * the job's rank count as far as the caller knows it. The result is at least 1. */
uint32_t stl_count_local_ranks(uint32_t world_size);

#endif
