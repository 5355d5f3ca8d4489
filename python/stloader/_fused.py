"""The optimizers that the library runs as one fused update, and how it is told their settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from stloader import _core
from stloader._gradients import Gradient
from stloader._rowwise import RowWiseAdagrad
from stloader._table import Table

# A subclass may change the arithmetic, so only these very classes are fused.
KINDS: dict[type, int] = {
    torch.optim.SGD: _core.OPTIMIZER_SGD,
    torch.optim.Adagrad: _core.OPTIMIZER_ADAGRAD,
    RowWiseAdagrad: _core.OPTIMIZER_ROWWISE_ADAGRAD,
    torch.optim.Adam: _core.OPTIMIZER_ADAM,
    torch.optim.AdamW: _core.OPTIMIZER_ADAMW,
    torch.optim.SparseAdam: _core.OPTIMIZER_SPARSE_ADAM,
}


def state_names(kind: int, group: Mapping[str, Any]) -> tuple[str, ...]:
    """PyTorch's names for the state tables that the library needs, in the library's order."""
    if kind == _core.OPTIMIZER_SGD:
        return ("momentum_buffer",) if group["momentum"] else ()
    if kind in (_core.OPTIMIZER_ADAGRAD, _core.OPTIMIZER_ROWWISE_ADAGRAD):
        return ("sum",)
    return ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 3 if group.get("amsgrad") else 2]


def step_scalars(kind: int, step: int) -> dict[str, Any]:
    """The step count as PyTorch's class keeps it, so that states pass between the two."""
    if kind == _core.OPTIMIZER_SGD:
        return {}
    if kind == _core.OPTIMIZER_SPARSE_ADAM:
        return {"step": step}
    dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
    return {"step": torch.full((), step, dtype=dtype, device="cpu")}


def update(
    table: Table,
    gradients: Sequence[Gradient],
    kind: int,
    group: Mapping[str, Any],
    states: Sequence[Table] = (),
    step: int = 1,
    rounding_seed: int | None = None,
) -> None:
    """Queues one step with a parameter group's settings. A seed turns stochastic rounding on."""
    if kind == _core.OPTIMIZER_ADAM and group.get("decoupled_weight_decay"):
        kind = _core.OPTIMIZER_ADAMW
    numbers = [group.get(name, 0) for name in ("lr", "lr_decay", "weight_decay", "momentum")]
    numbers += [group.get("dampening", 0), *group.get("betas", (0, 0)), group.get("eps", 0)]
    flags = [bool(group.get(name)) for name in ("nesterov", "amsgrad", "maximize")]
    calls = table._open_calls()
    calls.handle.update(
        [gradient.lookup.for_library(gradient.rows) for gradient in gradients],
        tuple(state._open_calls().handle for state in states),
        (kind, step, *map(float, numbers), *flags, rounding_seed is not None, rounding_seed or 0),
        calls.current_stream(),
    )
