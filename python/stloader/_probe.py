"""Learns how an optimizer class behaves by running it on a few made-up rows."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stloader.errors import InvalidValueError

_NOT_ELEMENT_WISE = ("LBFGS", "Adafactor", "Muon")
_SHAPE = (3, 4)


def is_per_row(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 2


def settings(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in ("params", "param_names")}


class _FirstValues(dict[str, Any]):
    """An optimizer's state, which remembers what each entry was before it was first updated."""

    def __init__(self, present: Mapping[str, Any]) -> None:
        super().__init__()
        self.first: dict[str, Any] = {}
        self.update(present)

    def __setitem__(self, key: str, value: Any) -> None:
        if is_per_row(value) and key not in self.first:
            self.first[key] = value.detach().clone()
        super().__setitem__(key, value)

    def update(self, *args: Any, **keywords: Any) -> None:
        for key, value in dict(*args, **keywords).items():
            self[key] = value

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]


class Recipe:
    """An optimizer class with its arguments, for rows of one dtype on one device."""

    def __init__(
        self, kind: Any, arguments: dict[str, Any], dtype: torch.dtype, device: torch.device
    ) -> None:
        self.kind, self._arguments, self.dtype, self.device = kind, arguments, dtype, device
        if any(base.__name__ in _NOT_ELEMENT_WISE for base in kind.__mro__):
            raise self._refusal("its update of one row depends on the others")
        if arguments.get("differentiable"):
            raise InvalidValueError("a HostOptimizer cannot be differentiable")

    def _refusal(self, reason: str) -> InvalidValueError:
        return InvalidValueError(
            f"{self.kind.__name__} is not element-wise ({reason}), so it cannot run on the touched "
            "rows alone: use an optimizer such as Adam or Adagrad"
        )

    def build(
        self, group: Mapping[str, Any], rows: Tensor | None = None
    ) -> tuple[Any, nn.Parameter]:
        parameter = nn.Parameter(self._ramp() if rows is None else rows)
        arguments = dict(self._arguments)
        # Adagrad's constructor alone reads it, and a loaded group may have another.
        if self.kind is torch.optim.Adagrad and "initial_accumulator_value" in group:
            arguments["initial_accumulator_value"] = group["initial_accumulator_value"]
        return self.kind([parameter], **arguments), parameter

    def as_gradient(self, rows: Tensor) -> Tensor:
        if not issubclass(self.kind, torch.optim.SparseAdam):
            return rows
        every = torch.arange(len(rows), device=rows.device)[None]
        return torch.sparse_coo_tensor(
            every, rows, rows.shape, device=rows.device, check_invariants=False, is_coalesced=True
        )

    def _ramp(self) -> Tensor:
        count = _SHAPE[0] * _SHAPE[1]
        return torch.linspace(0.5, 1.5, count, dtype=self.dtype, device=self.device).view(_SHAPE)

    def _run(
        self, rows: Tensor, gradient: Tensor, group: Mapping[str, Any], steps: int = 1
    ) -> tuple[Tensor, _FirstValues]:
        optimizer, parameter = self.build(group, rows.clone())
        optimizer.param_groups[0].update(copy.deepcopy(settings(group)))
        state = optimizer.state[parameter] = _FirstValues(optimizer.state[parameter])
        for _ in range(steps):
            parameter.grad = self.as_gradient(gradient.clone())
            optimizer.step()
        return parameter.detach(), state

    def check_element_wise(self) -> None:
        ramp = self._ramp()
        changed = ramp.clone()
        changed[0] *= -64
        (first, state), (again, _), (other, _) = (
            self._run(rows, rows.flip(1), {}, steps=2) for rows in (ramp, ramp, changed)
        )
        for name, value in state.items():
            if isinstance(value, Tensor) and value.numel() > 1 and value.shape != _SHAPE:
                raise self._refusal(f"its state {name!r} has another shape than the weights")
        # One that adds noise differs from itself, and cannot be judged.
        if torch.equal(first, again) and not torch.equal(first[1:], other[1:]):
            raise self._refusal("its update of one row depends on the others")

    def initial_values(self, group: Mapping[str, Any]) -> dict[str, float | None]:
        """What each per-row state is before a row has had a gradient. None means the weights."""
        ramp = self._ramp()
        zeros = torch.zeros_like(ramp)
        constants, of_ramp = (self._run(rows, zeros, group)[1].first for rows in (zeros, ramp))
        return {
            name: None if torch.equal(of_ramp[name].to(ramp), ramp) else float(value[0, 0])
            for name, value in constants.items()
        }

    def place_scalars(self, scalars: Mapping[str, Any], group: Mapping[str, Any]) -> dict[str, Any]:
        """Copies of loaded state, each on the device where the optimizer keeps it."""
        own = self._run(self._ramp(), self._ramp(), group)[1]
        placed = copy.deepcopy(dict(scalars))
        for name, value in placed.items():
            if isinstance(value, Tensor) and isinstance(own.get(name), Tensor):
                placed[name] = value.to(own[name].device)
        return placed
