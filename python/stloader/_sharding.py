"""Batches that JAX spreads over several devices. They arrive on one, and JAX copies them on."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from stloader._array import Array
from stloader.errors import InvalidValueError


def is_sharding(device: Any) -> bool:
    return hasattr(device, "addressable_devices")


def first_local_device(sharding: Any) -> Any:
    """The device on which batches arrive."""
    return min(sharding.addressable_devices, key=lambda device: device.id)


def current_mesh(jax: Any) -> Any:
    """The mesh that `jax.set_mesh` has set, or None. Older releases of JAX have no such call."""
    mesh = jax.sharding.get_mesh() if hasattr(jax.sharding, "get_mesh") else None
    return None if mesh is None or mesh.empty else mesh


def _row_shards(sharding: Any) -> tuple[int, int]:
    """Into how many parts the sharding cuts the rows: this process's, and all processes'."""
    axes = next(iter(getattr(sharding, "spec", ())), None) or ()
    names = (axes,) if isinstance(axes, str) else axes
    local = math.prod(sharding.mesh.local_mesh.shape[name] for name in names)
    return local, math.prod(sharding.mesh.shape[name] for name in names)


def check(sharding: Any, framework: str, options: dict[str, Any], world_size: int | None) -> None:
    """Refuses a sharding that a loader with these options cannot fill."""
    if framework != "jax":
        raise InvalidValueError('a sharding as the device needs framework="jax"')
    shards, all_shards = _row_shards(sharding)
    if options["batch_size"] % shards:
        raise InvalidValueError(
            f"the sharding cuts each batch into {shards} parts, so batch_size must be a multiple "
            f"of {shards}, not {options['batch_size']}"
        )
    if sharding.is_fully_addressable:
        return
    if world_size != all_shards // shards:
        raise InvalidValueError(
            f"the sharding divides the rows among {all_shards // shards} process(es), so the "
            "loader needs that world_size, and this process's place among them as its rank"
        )
    if options["batch_size"] and not options["drop_last"]:
        raise InvalidValueError(
            "a sharding that spans processes needs drop_last=True, since JAX has no uneven shards"
        )


def check_fields(sharding: Any, arrays: Iterable[Array]) -> None:
    """Refuses rows of any length where the shards could not agree on a shape."""
    is_local = sharding.is_fully_addressable
    for array in arrays:
        if array.is_ragged and not (is_local and sharding.is_fully_replicated):
            raise InvalidValueError(
                "a sharding cannot divide a ragged field, whose rows lie end to end: make it dense "
                "with pad or pack"
            )
        if array.shape[1:2] == (None,) and not is_local:
            raise InvalidValueError(
                "a sharding that spans processes needs one width on all of them: give pad a length"
            )


def place(jax: Any, arrays: list[Any], device: Any, mesh: Any) -> list[Any]:
    """Moves arrays to a JAX device or sharding. With neither, they are replicated on `mesh`."""
    # The processes of a larger mesh hold different rows, which are no replicas of each other.
    if device is None and mesh is not None and not mesh.is_multi_process:
        device = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    if device is None:
        return arrays
    if not isinstance(device, jax.sharding.NamedSharding):
        return list(jax.device_put(arrays, device))
    return [_shard(jax, array, device) for array in arrays]


def _shard(jax: Any, array: Any, sharding: Any) -> Any:
    """Applies a NamedSharding to as many axes as the array has."""
    spec = list(sharding.spec)[: array.ndim]
    # JAX has no uneven shards, so the rows of an epoch's short last batch may stay together.
    if sharding.is_fully_addressable and len(array) % _row_shards(sharding)[0]:
        spec[0] = None
    fitted = jax.sharding.NamedSharding(
        sharding.mesh, jax.sharding.PartitionSpec(*spec), memory_kind=sharding.memory_kind
    )
    if sharding.is_fully_addressable:
        return jax.device_put(array, fitted)
    return jax.make_array_from_process_local_data(fitted, array)
