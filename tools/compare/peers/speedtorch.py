"""SpeedTorch's DataGadget, on a million rows of 512 B in pinned memory.

Unlike as it is shipped, it has CuPy's memory pool on, and finds its ids on the GPU.
"""

import ctypes

import numpy as np
import torch

from ..results import OURS, Arena, Comparison, Skipped, Timing, need
from ..tables import Gather, Scatter, random_table

PEER = "SpeedTorch"


def run(arena: Arena) -> None:
    machine = arena.machine
    need(PEER)
    if not machine.gpu:
        raise Skipped("SpeedTorch needs a GPU")
    import cupy
    import SpeedTorch

    table, host = random_table(machine, machine.scaled(1_000_000, 1024), 128)
    path = machine.folder / "table.npy"
    np.save(path, host.numpy())
    gadget = SpeedTorch.DataGadget(str(path), CPUPinn=True)
    gadget.gadgetInit()
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    machine.synchronize()
    # The checks read the gadget's pinned memory from the host.
    memory = (ctypes.c_char * host.nbytes).from_address(gadget.CUPYcorpus.data.ptr)
    their_host = torch.frombuffer(memory, dtype=torch.float32).view(host.shape)

    def theirs(job: Gather | Scatter) -> Timing:
        ids = [cupy.from_dlpack(each) for each in job.ids]
        if isinstance(job, Gather):
            return job.checked(lambda turn: gadget.getData(ids[turn]))
        return job.checked(lambda turn: gadget.insertData(job.rows, ids[turn]))

    for count in machine.scaled(1024, 16), machine.scaled(131_072, 32):
        for kind in Gather, Scatter:
            job = kind(machine, table, host, count)
            title = f"{PEER}: {kind.VERB} {count:,} x 512 B"
            comparison = Comparison(arena, f"peer-speedtorch-{kind.VERB}-{count}", title, job.bytes)
            comparison.add(PEER, "alternative", theirs, kind(machine, None, their_host, count))
            comparison.add(OURS, OURS, job.ours)
            comparison.target(1, PEER)
