"""Learns how an optimizer class behaves by running it on a few made-up rows."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stloader import _arguments
from stloader._warn import warn
from stloader.errors import InvalidValueError

_NOT_ELEMENT_WISE = ("LBFGS", "Adafactor", "Muon")
_SHAPE = (3, 4)


def _has_rows(value: Any) -> bool:
    """Whether state of the made-up rows has an entry for each of them."""
    return isinstance(value, Tensor) and value.shape in (_SHAPE, _SHAPE[:1], (_SHAPE[0], 1))


def settings(group: Mapping[str, Any]) -> dict[str, Any]:
    """A parameter group without its parameters: the rate and the like."""
    return {key: value for key, value in group.items() if key not in ("params", "param_names")}


class _FirstValues(dict[str, Any]):
    """An optimizer's state, which remembers what each entry was before it was first updated."""

    def __init__(self, present: Mapping[str, Any]) -> None:
        super().__init__()
        self.first: dict[str, Any] = {}
        self.update(present)

    def __setitem__(self, key: str, value: Any) -> None:
        if _has_rows(value) and key not in self.first:
            self.first[key] = value.detach().clone()
        super().__setitem__(key, value)

    def update(self, *args: Any, **keywords: Any) -> None:
        for key, value in dict(*args, **keywords).items():
            self[key] = value

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]


class OptimizerProbe:
    """An optimizer class with its arguments, for rows of one dtype on one device."""

    def __init__(
        self,
        kind: Any,
        arguments: dict[str, Any],
        dtype: torch.dtype,
        device: torch.device,
        sparse: bool | None,
    ) -> None:
        self.kind, self._arguments, self.dtype, self.device = kind, arguments, dtype, device
        self._sparse = issubclass(kind, torch.optim.SparseAdam) or (
            sparse is not None and _arguments.flag("sparse_gradients", sparse)
        )
        # The shape of a row, () or (1,), for each state that has one number for each row.
        self.narrow_state: dict[str, tuple[int, ...]] = {}
        if any(base.__name__ in _NOT_ELEMENT_WISE for base in kind.__mro__):
            raise self._refusal("its update of one row depends on the others")
        if arguments.get("differentiable"):
            raise InvalidValueError("a HostOptimizer cannot be differentiable")

    def is_per_row(self, name: str, value: Any) -> bool:
        return isinstance(value, Tensor) and (value.ndim == 2 or name in self.narrow_state)

    def _refusal(self, reason: str) -> InvalidValueError:
        return InvalidValueError(
            f"{self.kind.__name__} is not element-wise ({reason}), so it cannot run on the touched "
            "rows alone: use an optimizer such as Adam or Adagrad"
        )

    def build(
        self, group: Mapping[str, Any], rows: Tensor | None = None
    ) -> tuple[Any, nn.Parameter]:
        """An instance of the class, and its one parameter: `rows`, or else made-up rows."""
        parameter = nn.Parameter(self._made_up_rows() if rows is None else rows)
        arguments = dict(self._arguments)
        # Adagrad's constructor alone reads it, and a loaded group may have another.
        if self.kind is torch.optim.Adagrad and "initial_accumulator_value" in group:
            arguments["initial_accumulator_value"] = group["initial_accumulator_value"]
        return self.kind([parameter], **arguments), parameter

    def as_gradient(self, rows: Tensor) -> Tensor:
        """The gradient `rows` as the class takes it: dense, or sparse with every row present."""
        if not self._sparse:
            return rows
        every = torch.arange(len(rows), device=rows.device)[None]
        return torch.sparse_coo_tensor(
            every, rows, rows.shape, device=rows.device, check_invariants=False, is_coalesced=True
        )

    def _made_up_rows(self) -> Tensor:
        count = _SHAPE[0] * _SHAPE[1]
        return torch.linspace(0.5, 1.5, count, dtype=self.dtype, device=self.device).view(_SHAPE)

    def _run(
        self, rows: Tensor, gradient: Tensor, group: Mapping[str, Any], steps: int = 1
    ) -> tuple[Tensor, _FirstValues]:
        """Takes `steps` steps with a new instance, and returns the new rows and its state."""
        optimizer, parameter = self.build(group, rows.clone())
        optimizer.param_groups[0].update(copy.deepcopy(settings(group)))
        state = optimizer.state[parameter] = _FirstValues(optimizer.state[parameter])
        with warnings.catch_warnings():
            # Some releases of PyTorch say this at a process's first sparse tensor, whatever
            # `check_invariants` is. The probe runs before any real step, so it meets that one.
            warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")
            for _ in range(steps):
                parameter.grad = self.as_gradient(gradient.clone())
                optimizer.step()
        return parameter.detach(), state

    def check_element_wise(self) -> None:
        """Refuses a class in which a change to one row alters the update of the others.

        Also finds the state that has one number for each row.
        """
        ramp = self._made_up_rows()
        changed = ramp.clone()
        changed[0] *= -64
        (first, state), (again, _), (other, _) = (
            self._run(rows, rows.flip(1), {}, steps=2) for rows in (ramp, ramp, changed)
        )
        for name, value in state.items():
            if isinstance(value, Tensor) and value.numel() > 1 and value.shape != _SHAPE:
                if not _has_rows(value):
                    raise self._refusal(f"its state {name!r} has another shape than the weights")
                self.narrow_state[name] = tuple(value.shape[1:])
        # A class that adds noise gives two results for the same rows, so it is let through.
        if torch.equal(first, again) and not torch.equal(first[1:], other[1:]):
            raise self._refusal("its update of one row depends on the others")

    def warn_of_sparse_branch(self) -> None:
        """Warns if the class would run another algorithm on `nn.Embedding(sparse=True)`."""
        if self._sparse or self.kind.__module__.startswith("torch.optim."):
            return
        on_sparse, ramp = copy.copy(self), self._made_up_rows()
        on_sparse._sparse = True
        gpus = [self.device] if self.device.type == "cuda" else []
        results = []
        for probe in self, on_sparse:
            # Both runs draw the same noise, if the class adds any.
            with warnings.catch_warnings(), torch.random.fork_rng(gpus):
                warnings.simplefilter("ignore")
                try:
                    results.append(probe._run(ramp, ramp.flip(1), {}, steps=2)[0] - ramp)
                except Exception:  # it takes no sparse gradients
                    return
        if not torch.allclose(*results, rtol=1e-3, atol=1e-6):
            warn(
                f"{self.kind.__name__} runs another algorithm on sparse gradients, and gets dense "
                "ones here: pass sparse_gradients=True to train as on nn.Embedding(sparse=True), "
                "or sparse_gradients=False to keep the dense algorithm"
            )

    def initial_values(self, group: Mapping[str, Any]) -> dict[str, float | None]:
        """What each per-row state is before a row has had a gradient. None means the weights."""
        ramp = self._made_up_rows()
        zeros = torch.zeros_like(ramp)
        constants, of_ramp = (self._run(rows, zeros, group)[1].first for rows in (zeros, ramp))
        return {
            name: None if torch.equal(of_ramp[name].to(ramp), ramp) else float(value.flatten()[0])
            for name, value in constants.items()
        }

    def place_scalars(self, scalars: Mapping[str, Any], group: Mapping[str, Any]) -> dict[str, Any]:
        """Copies of loaded state, each on the device where the optimizer keeps it."""
        own = self._run(self._made_up_rows(), self._made_up_rows(), group)[1]
        placed = copy.deepcopy(dict(scalars))
        for name, value in placed.items():
            if isinstance(value, Tensor) and isinstance(own.get(name), Tensor):
                placed[name] = value.to(own[name].device)
        return placed
