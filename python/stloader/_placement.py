"""Which device, and which rank of how many. Trainers set both up after a loader is made."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, NamedTuple

from stloader import _arguments, _core
from stloader._frameworks import FRAMEWORKS, Framework
from stloader._warn import warn
from stloader.errors import DeviceError, InvalidValueError


class Device(NamedTuple):
    kind: str = "auto"  # or "cpu" or "cuda"
    gpu: int | None = None

    def options(self) -> dict[str, int]:
        """As the library's option structs say it."""
        number = 0 if self.gpu is None else self.gpu + 1
        return {"device": ("auto", "cpu", "cuda").index(self.kind), "device_number": number}


def _device_name(device: Any) -> str:
    if hasattr(device, "local_hardware_id"):  # JAX
        return "cpu" if device.platform == "cpu" else f"cuda:{device.local_hardware_id}"
    if type(device).__module__.startswith("cupy"):
        return f"cuda:{device.id}"
    if isinstance(device, int) and not isinstance(device, bool):
        return f"cuda:{device}"
    return "auto" if device is None else str(device)


def requested_device(device: Any, framework: str) -> Device:
    """Checks a `device` argument. Loads the CUDA driver only if it names a GPU."""
    match = re.fullmatch(
        r"(auto|cpu|cuda)(?:(?<=cuda):([0-9]{1,9})|(?<=cpu):0)?", _device_name(device)
    )
    if not match:
        raise InvalidValueError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
    kind, gpu = match[1], None if match[2] is None else int(match[2])
    possible = FRAMEWORKS[framework].runs_on
    if kind == "auto":
        return Device(possible[0] if len(possible) == 1 else kind)
    if kind not in possible:
        raise InvalidValueError(f"framework={framework!r} has no arrays on {kind}")
    if kind == "cuda" and (count := _core.gpu_count()) <= (gpu or 0):
        raise DeviceError(f"there is no cuda:{gpu or 0}: this process sees {count} GPU(s)")
    return Device(kind, gpu)


def settle_device(requested: Device, framework: Framework) -> Device:
    if requested.kind == "cpu" or not framework.knows_gpus:
        return requested
    current = framework.current_gpu()
    if requested.kind == "cuda":
        if current is None:
            raise DeviceError(f"a GPU was asked for, but {type(framework).__name__} is using none")
        return Device("cuda", current if requested.gpu is None else requested.gpu)
    if current is None:
        return Device("cpu")
    try:
        _core.gpu_count()
    except DeviceError as error:
        warn(f"stloader delivers on the CPU: {error}")
        return Device("cpu")
    return Device("cuda", current)


def _process_group() -> tuple[int, int] | None:
    # A program that has not imported it has no group.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _launched(name: str) -> int:
    """A number that a launcher such as torchrun has set, or 0."""
    value = os.environ.get(name, "").strip()
    return int(value) if re.fullmatch("[0-9]{1,9}", value) else 0


def _warn_of_ranks(fact: str, missing: str, result: str) -> None:
    warn(f"{fact}, but there is no process group and no {missing} argument, so {result}")


class Ranks:
    """The `rank` and `world_size` arguments, either of which may be left to its default."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        most = _arguments.INT32_MAX
        self._rank = None if rank is None else _arguments.integer("rank", rank, 0, most)
        self._size = (
            None if world_size is None else _arguments.integer("world_size", world_size, 1, most)
        )

    def _fill_in(self, rank: int, size: int) -> tuple[int, int]:
        if self._size == 1:
            rank = 0
        return rank if self._rank is None else self._rank, self._size or size

    def expected(self) -> tuple[int, int]:
        """The best answer before the first epoch, when the process group may be yet to come."""
        if group := _process_group():
            return self._fill_in(*group)
        if self._rank is None:
            size = self._size or _launched("WORLD_SIZE") or 1
            return min(_launched("RANK"), size - 1), size
        return self._fill_in(0, self._rank + 1)

    def settled(self) -> tuple[int, int]:
        group = _process_group()
        if not group and self._rank is None and _launched("WORLD_SIZE") > 1:
            raise InvalidValueError(
                f"WORLD_SIZE is {_launched('WORLD_SIZE')}, but there is no process group, so every "
                "rank would load the same rows: call torch.distributed.init_process_group() before "
                "iterating, or pass rank and world_size"
            )
        if not group and self._rank is None and (self._size or 1) > 1:
            _warn_of_ranks(f"world_size is {self._size}", "rank", "this is taken for rank 0")
        if not group and self._size is None and self._rank:
            raise InvalidValueError(
                f"rank {self._rank} needs world_size too, since there is no process group"
            )
        if not group and self._size is None and _launched("WORLD_SIZE") > 1:
            _warn_of_ranks("WORLD_SIZE is above 1", "world_size", "this rank loads every row")
        return self._fill_in(*(group or (0, 1)))
