"""Checks of `Loader`'s arguments, and their translation into the C loader's options."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

from stloader import _arguments, _core
from stloader._placement import Ranks, rank_and_size_in
from stloader.errors import InvalidValueError

_IO_NAMES = tuple(str(n) for n in itertools.takewhile(bool, map(_core.io_name, itertools.count())))


def io_number(name: str) -> int:
    return _IO_NAMES.index(_arguments.choice("io", name, _IO_NAMES))


def gpu_memory_number(gpu_memory: Any) -> int:
    """In C, 0 asks for the default, and the largest number asks for none."""
    is_zero = not isinstance(gpu_memory, bool) and gpu_memory in (0, "0")
    return _arguments.UINT64_MAX if is_zero else _arguments.byte_count("gpu_memory", gpu_memory)


def share_number(share: Any) -> int:
    """C's number for whether a host's processes hold one copy of the data between them."""
    if share is None:
        return _core.STL_SHARE_AUTO
    return _core.STL_SHARE_ALWAYS if _arguments.flag("share", share) else _core.STL_SHARE_NEVER


def shuffle_number(shuffle: Any) -> int:
    if isinstance(shuffle, str) and shuffle == "block":
        return _core.STL_SHUFFLE_BLOCK
    if shuffle is None or _arguments.is_flag(shuffle):
        return _core.STL_SHUFFLE_FULL if shuffle else _core.STL_SHUFFLE_NONE
    raise InvalidValueError(f'shuffle must be False, True or "block", not {shuffle!r}')


def ranks_of(rank: int | None, world_size: int | None, group: Any) -> Ranks:
    if group is None:
        return Ranks(rank, world_size)
    if rank is not None or world_size is not None:
        raise InvalidValueError("group gives the rank and the world size, so leave those two out")
    return Ranks(*rank_and_size_in(group))


def _check_iterable(name: str, wanted: str, value: Any) -> None:
    if not isinstance(value, Iterable) and not hasattr(value, "__getitem__"):
        raise _arguments.wrong_type(name, wanted, value)


def _refuse_options(options: dict[str, Any], names: Iterable[str], sampler_name: str) -> None:
    for name in names:
        if options.get(name):
            raise InvalidValueError(f"{name} cannot be used with a {sampler_name}")


def check_samplers(
    options: dict[str, Any], sampler: Any, batch_sampler: Any, shard_sampler: Any
) -> None:
    """Checks that the arguments give exactly one way to choose each batch's rows."""
    if shard_sampler is not None:
        _arguments.flag("shard_sampler", shard_sampler)
        if sampler is None and batch_sampler is None:
            raise InvalidValueError("shard_sampler needs a sampler or a batch_sampler")
    if batch_sampler is not None:
        _check_iterable("batch_sampler", "an iterable of id sequences", batch_sampler)
        if sampler is not None:
            raise InvalidValueError("sampler cannot be used with a batch_sampler")
        _refuse_options(options, ("batch_size", "shuffle", "drop_last"), "batch_sampler")
    elif not options["batch_size"]:
        raise InvalidValueError("a loader needs a batch_size or a batch_sampler")
    elif sampler is not None:
        _check_iterable("sampler", "an iterable of ids", sampler)
        _refuse_options(options, ("shuffle",), "sampler")
