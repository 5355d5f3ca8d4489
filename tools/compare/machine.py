"""The device, and the settings that every case shares."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import stloader

MIB = 1 << 20
GIB = 1 << 30
CORES = len(os.sched_getaffinity(0))


class Mark:
    """The work queued so far on the current stream."""

    def __init__(self, gpu: bool) -> None:
        self.event = torch.cuda.current_stream().record_event() if gpu else None

    def wait(self) -> None:
        if self.event is not None:
            self.event.synchronize()


@dataclass(frozen=True)
class Machine:
    device: str
    folder: Path
    build: Path
    scale: float
    duration: float

    @property
    def gpu(self) -> bool:
        return self.device == "cuda"

    def scaled(self, size: int, least: int = 1) -> int:
        return max(round(size * self.scale), least)

    def synchronize(self) -> None:
        if self.gpu:
            torch.cuda.synchronize()

    def pinned(self, *shape: int, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, pin_memory=self.gpu)

    def in_place(self, pinned: torch.Tensor) -> tuple[Any, Any]:
        """CuPy, and an array through which it indexes pinned memory. NumPy stands in on the CPU."""
        host = pinned.numpy()
        if not self.gpu:
            return np, host
        import cupy

        address = cupy.cuda.runtime.pointerGetAttributes(pinned.data_ptr()).devicePointer
        if not address:
            raise RuntimeError("the GPU cannot address this host memory")
        memory = cupy.cuda.UnownedMemory(address, host.nbytes, pinned, torch.cuda.current_device())
        return cupy, cupy.ndarray(host.shape, host.dtype, cupy.cuda.MemoryPointer(memory, 0))

    def on_device(self, pinned: torch.Tensor) -> torch.Tensor:
        """The same memory as a tensor of the device, whose kernels then reach it over the link."""
        return torch.from_dlpack(self.in_place(pinned)[1])

    def describe(self) -> dict[str, Any]:
        if self.gpu and not torch.cuda.is_available():
            raise RuntimeError("PyTorch sees no GPU; --device cpu rehearses without one")
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
        return {
            "gpu": torch.cuda.get_device_name() if self.gpu else None,
            "cpu": models[0] if models else platform.machine(),
            "cores": CORES,
            "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
            "versions": {
                "stloader": stloader.__version__,
                "PyTorch": str(torch.__version__),
                "NumPy": np.__version__,
                "Python": platform.python_version(),
                "Linux": platform.release(),
            },
        }
