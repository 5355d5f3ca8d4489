"""`stloader.torch.RowWiseAdagrad`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stloader.errors import InvalidValueError


class RowWiseAdagrad(torch.optim.Optimizer):
    """Adagrad with one accumulator for each row, so that its state takes almost no memory.

    A step adds the mean square of a row's gradient to the row's accumulator, and then moves the row
    by `lr * gradient / (sqrt(accumulator) + eps)`. The arguments are `torch.optim.Adagrad`'s.

    It is meant for a `HostOptimizer`, and also trains ordinary parameters. Given a sparse gradient,
    it changes only the rows that are in it.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        numbers["initial_accumulator_value"] = initial_accumulator_value
        for name, value in numbers.items():
            if not value >= 0:
                raise InvalidValueError(f"{name} must be at least 0, not {value}")
        super().__init__(params, {**numbers, "maximize": maximize})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(torch.atleast_1d(parameter), parameter, group)
        return loss

    def _update(self, rows: Tensor, parameter: Any, group: dict[str, Any]) -> None:
        """Takes a step on one parameter, of which `rows` is a view with at least one axis."""
        state, gradient = self.state[parameter], parameter.grad
        if "sum" not in state:
            state["step"] = torch.zeros((), device="cpu")
            state["sum"] = rows.new_full(rows.shape[:1], group["initial_accumulator_value"])
        rate = group["lr"] / (1 + float(state["step"]) * group["lr_decay"])
        state["step"] += 1
        touched: Any = slice(None)
        if gradient.is_sparse:
            touched = gradient.coalesce().indices()[0]
            gradient = gradient.coalesce().values()
        gradient = (-gradient if group["maximize"] else gradient).reshape(rows[touched].shape)
        if group["weight_decay"]:
            gradient = gradient + group["weight_decay"] * rows[touched]
        state["sum"][touched] += gradient.square()[..., None].flatten(1).mean(1)
        divisors = state["sum"][touched].sqrt() + group["eps"]
        rows[touched] -= rate * gradient / divisors.view(-1, *[1] * (rows.ndim - 1))
