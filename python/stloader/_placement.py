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

_KIND_NUMBERS = {
    "auto": _core.STL_DEVICE_AUTO,
    "cpu": _core.STL_DEVICE_CPU,
    "cuda": _core.STL_DEVICE_CUDA,
}


class Device(NamedTuple):
    """A device, or a request for one that leaves the kind or the GPU's index open."""

    kind: str = "auto"  # or "cpu" or "cuda"
    gpu: int | None = None

    def options(self) -> dict[str, int]:
        """The two members that name this device in the C library's option structs."""
        number = 0 if self.gpu is None else self.gpu + 1
        return {"device": _KIND_NUMBERS[self.kind], "device_number": number}


def _device_name(device: Any) -> str:
    """A name such as "cuda:1" for any framework's device, or for a GPU's index."""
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
    """Fills in what the request left open, from the calling thread's current GPU."""
    if requested.kind == "cpu":
        return requested
    if not framework.knows_gpus:
        return requested if requested.gpu is not None else _current_cuda_device()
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


def _current_cuda_device() -> Device:
    try:
        return Device("cuda", _core.current_gpu())
    except DeviceError:
        return Device("cpu")


def rank_and_size_in(group: Any) -> tuple[int, int]:
    """This process's rank in a process group or a 1-D DeviceMesh, and the number of ranks."""
    distributed = _arguments.require("torch.distributed", "group")
    if getattr(group, "ndim", None) == 1 and hasattr(group, "get_group"):
        group = group.get_group()
    if isinstance(group, int) and group == distributed.GroupMember.NON_GROUP_MEMBER:
        raise InvalidValueError("this process is not a member of the group that it was given")
    if not isinstance(group, distributed.ProcessGroup):
        raise _arguments.wrong_type("group", "a process group or a 1-D DeviceMesh", group)
    return group.rank(), group.size()


def _default_group() -> tuple[int, int] | None:
    """The rank and the size of PyTorch's default process group, if there is one."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _launcher_number(name: str) -> int:
    """An environment variable that a launcher such as torchrun has set, or 0."""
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

    def names_several(self) -> bool:
        """Whether the arguments themselves say that there is more than one rank."""
        return bool(self._rank) or (self._size or 1) > 1

    def _fill_in(self, rank: int, size: int) -> tuple[int, int]:
        """The arguments, with `rank` and `size` for those that were left out."""
        if self._size == 1:
            rank = 0
        return rank if self._rank is None else self._rank, self._size or size

    def expected(self) -> tuple[int, int]:
        """The likely rank and world size, while the process group may be yet to come."""
        if group := _default_group():
            return self._fill_in(*group)
        if self._rank is None:
            size = self._size or _launcher_number("WORLD_SIZE") or 1
            return min(_launcher_number("RANK"), size - 1), size
        return self._fill_in(0, self._rank + 1)

    def settled(self) -> tuple[int, int]:
        """The final rank and world size. Objects to a guess that would load the wrong rows."""
        if group := _default_group():
            return self._fill_in(*group)
        launched = _launcher_number("WORLD_SIZE")
        if self._rank is None and launched > 1:
            raise InvalidValueError(
                f"WORLD_SIZE is {launched}, but there is no process group, so every "
                "rank would load the same rows: call torch.distributed.init_process_group() before "
                "iterating, or pass rank and world_size"
            )
        if self._rank is None and (self._size or 1) > 1:
            _warn_of_ranks(f"world_size is {self._size}", "rank", "this is taken for rank 0")
        if self._size is None and self._rank:
            raise InvalidValueError(
                f"rank {self._rank} needs world_size too, since there is no process group"
            )
        if self._size is None and launched > 1:
            _warn_of_ranks("WORLD_SIZE is above 1", "world_size", "this rank loads every row")
        return self._fill_in(0, 1)
