"""The attributes by which NetCDF packs floats into integers, read as xarray reads them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from stloader.errors import InvalidValueError

ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


class Unpacking(NamedTuple):
    attributes: list[str]  # those that change the values
    dtype: Any  # of the stored numbers, whose sign `_Unsigned` may change
    options: dict[str, Any]  # for `_chunks.describe`; empty if the numbers stay as they are


def find_unpacking(attributes: Mapping[str, Any], dtype: Any, label: str) -> Unpacking:
    """`attributes` are those of ATTRIBUTES that the array has."""
    import numpy as np

    if dtype.kind not in "iuf":
        return Unpacking([], dtype, {})
    signed = _apply_sign(attributes.get("_Unsigned"), dtype)
    used = ["_Unsigned"] * (signed != dtype)
    missing: list[float] = []
    for name in "_FillValue", "missing_value":
        values = _numbers(attributes, name, label)
        if signed != dtype and values.dtype.kind in "iu" and name == "_FillValue":
            values = values.astype(dtype).view(signed)
        if values.dtype.kind == "f" and dtype.kind == "f":
            with np.errstate(over="ignore"):
                values = values.astype(dtype)
        values = values[~np.isnan(values)]
        missing += values.tolist()
        used += [name] * bool(values.size)
    scale, offset = (_numbers(attributes, name, label) for name in ATTRIBUTES[:2])
    if scale.size > 1 or offset.size > 1 or not scale.all():
        raise InvalidValueError(
            f"{label} has the scale_factor {scale} and the add_offset {offset}, which cannot be "
            "applied: give unpack=False"
        )
    used += ["scale_factor"] * scale.size + ["add_offset"] * offset.size
    if not (missing or scale.size or offset.size):
        return Unpacking(used, signed, {})
    options = {
        "unpacked": _choose_float(signed, scale, offset),
        "scale": float(scale[0]) if scale.size else 1.0,
        "offset": float(offset.sum()),
        "missing_values": sorted(set(missing)),
    }
    return Unpacking(used, signed, options)


def _apply_sign(unsigned: Any, dtype: Any) -> Any:
    import numpy as np

    text = np.asarray(unsigned).ravel()[:1].astype(str).tolist()
    kind = {("i", "true"): "u", ("u", "false"): "i"}.get((dtype.kind, *text))
    return np.dtype(dtype.str.replace(dtype.kind, kind)) if kind else dtype


def _numbers(attributes: Mapping[str, Any], name: str, label: str) -> Any:
    import numpy as np

    value = attributes.get(name)
    values = np.asarray([] if value is None else value).ravel()
    if values.dtype.kind not in "iuf":
        raise InvalidValueError(
            f"the {name} of {label} is {value!r}, and no number: give unpack=False"
        )
    return values


def _choose_float(dtype: Any, scale: Any, offset: Any) -> str:
    if not scale.size and not offset.size:
        is_narrow = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    elif offset.size:
        is_int32 = dtype.kind != "f" and dtype.itemsize == 4
        is_narrow = (
            scale.size and scale.dtype.name == offset.dtype.name == "float32" and not is_int32
        )
    else:
        is_narrow = scale.dtype.name == "float32"
    return "float32" if is_narrow else "float64"
