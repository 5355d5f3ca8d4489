"""`stloader.torch.HostOptimizer`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor

from stloader import _arguments, _checkpoint, _open
from stloader._embedding import HostEmbedding, snapshot
from stloader._probe import Recipe, is_per_row, settings
from stloader._table import Table
from stloader.errors import InvalidTypeError, InvalidValueError, OutOfRangeError

_STATE = "state."  # before the names of state tables in a saved folder


class HostOptimizer(torch.optim.Optimizer):
    """Runs `optimizer_class(..., **arguments)` on the rows that a step has touched.

    Other rows, and their state, stay as they are. Per-row state is in `tables`, made at the first
    step; state such as the step count is in `scalars`, once for all rows.
    """

    def __init__(
        self,
        embedding: HostEmbedding,
        optimizer_class: type[torch.optim.Optimizer],
        **arguments: Any,
    ) -> None:
        if not isinstance(embedding, HostEmbedding):
            raise _arguments.wrong_type("embedding", "a HostEmbedding", embedding)
        if not (
            isinstance(optimizer_class, type) and issubclass(optimizer_class, torch.optim.Optimizer)
        ):
            raise _arguments.wrong_type(
                "optimizer_class", "a class such as torch.optim.Adam", optimizer_class
            )
        self.embedding = embedding
        self.tables: dict[str, Table] = {}
        self.scalars: dict[str, Any] = {}
        self._recipe = Recipe(
            optimizer_class, arguments, embedding._step_dtype, embedding._table_device
        )
        self._inner, self._rows = self._recipe.build({})
        self._recipe.check_element_wise()
        self._has_stepped = False
        embedding._has_optimizer = True
        group = {**settings(self._inner.param_groups[0]), "params": [embedding.anchor]}
        super().__init__([group], dict(self._inner.defaults))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise InvalidValueError(
                "a HostOptimizer trains one embedding: give other parameters their own optimizer"
            )
        super().add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.embedding.zero_grad()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the touched rows, and uses their gradients up."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            gradient = self.embedding.gradient()
            self.embedding.zero_grad()
            if gradient is not None:
                self._check_ids(gradient[0])
                self._update(*gradient)
        return loss

    def _check_ids(self, ids: Tensor) -> None:
        """Before any state changes. Finding the distinct ids has waited for the GPU already."""
        table = self.embedding.table
        table.synchronize()
        for end in ids[:: max(len(ids) - 1, 1)].tolist():
            if not 0 <= end < len(table):
                raise OutOfRangeError(f"the row id {end} is out of range for {len(table)} rows")

    def _update(self, ids: Tensor, gradient: Tensor) -> None:
        weights, group = self.embedding.table, self.param_groups[0]
        rows = weights.gather(ids, dtype=gradient.dtype)
        if not self._has_stepped:  # some optimizers make their state with themselves
            self._inner, self._rows = self._recipe.build(group, rows)
        inner, parameter = self._inner, self._rows
        try:
            parameter.data = rows
            parameter.grad = self._recipe.as_gradient(gradient)
            if self._has_stepped:
                gathered = {name: table.gather(ids) for name, table in self.tables.items()}
                inner.state[parameter] = self.scalars | gathered
            inner.param_groups[0].update(settings(group))
            inner.step()

            state = inner.state[parameter]
            per_row = {name: value for name, value in state.items() if is_per_row(value)}
            self._add_tables({n: v for n, v in per_row.items() if n not in self.tables})
            for name, value in per_row.items():
                self.tables[name].scatter(ids, value)
            weights.scatter(ids, parameter.data)
            self.scalars = {name: value for name, value in state.items() if name not in per_row}
            group.update(settings(inner.param_groups[0]))
            self._has_stepped = True
        finally:
            inner.state.clear()
            parameter.grad = None
            parameter.data = rows.new_empty(0)

    def _new_table(self, dtype: Any, value: float = 0) -> Table:
        like = self.embedding.table
        init = ("uniform", value, value) if value else "zeros"
        return Table(like.shape, dtype, init=init, location=like.location, device=like.device)

    def _add_tables(self, examples: Mapping[str, Tensor]) -> None:
        if not examples:
            return
        initial = self._recipe.initial_values(self.param_groups[0])
        tables = {}
        for name, example in examples.items():
            value = initial.get(name, 0)
            tables[name] = self._new_table(example.dtype, value or 0)
            if value is None:
                tables[name].copy_from(self.embedding.table)
        self.tables |= tables

    def state_dict(self) -> dict[str, Any]:
        """A copy, laid out as that of `optimizer_class` over an `nn.Embedding`."""
        result: dict[str, Any] = super().state_dict()
        state = copy.deepcopy(self.scalars) | {n: snapshot(t) for n, t in self.tables.items()}
        result["state"] = {0: state} if state else {}
        return result

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state: dict[str, Any] = next(iter(state_dict["state"].values()), {})
        per_row = {name: value for name, value in state.items() if is_per_row(value)}
        scalars = {name: value for name, value in state.items() if name not in per_row}
        self._restore(state_dict["param_groups"], scalars, per_row)

    def _check_shape(self, name: str, rows: Any) -> None:
        if tuple(rows.shape) != self.embedding.table.shape:
            raise InvalidValueError(
                f"the saved {name!r} has the shape {tuple(rows.shape)}, and the embedding "
                f"{self.embedding.table.shape}"
            )

    def _restore(
        self, groups: list[dict[str, Any]], scalars: Mapping[str, Any], per_row: Mapping[str, Any]
    ) -> None:
        if [len(group["params"]) for group in groups] != [1]:
            raise InvalidValueError("the saved state is not that of one embedding")
        for name, rows in per_row.items():
            self._check_shape(name, rows)
        own = self._recipe.initial_values(self.param_groups[0] | groups[0])
        if per_row and own.keys() != per_row.keys():
            raise InvalidValueError(
                f"the saved state has {sorted(per_row)} for each row, and "
                f"{self._recipe.kind.__name__} keeps {sorted(own)}"
            )
        placed = self._recipe.place_scalars(scalars, groups[0])
        tables = {
            name: self.tables[name] if name in self.tables else self._new_table(self._recipe.dtype)
            for name in per_row
        }
        for name, table in tables.items():
            table.copy_from(per_row[name])
        super().load_state_dict({"state": {}, "param_groups": groups})
        self.tables, self.scalars, self._has_stepped = tables, placed, bool(tables or placed)

    def save(self, folder: _open.Path) -> None:
        """Saves the weights and the state with no copy in memory, and as one atomic change."""
        tables = {_STATE + name: table for name, table in self.tables.items()}
        rest = {"param_groups": super().state_dict()["param_groups"], "scalars": self.scalars}
        _checkpoint.save(folder, {"weight": self.embedding.table, **tables}, rest)

    def load(self, folder: _open.Path) -> None:
        """Reads what `save` wrote into the embedding's table and this optimizer's."""
        arrays, rest = _checkpoint.load(folder)
        weight = arrays.pop("weight")
        self._check_shape("weight", weight)
        per_row = {name.removeprefix(_STATE): array for name, array in arrays.items()}
        self._restore(rest["param_groups"], rest["scalars"], per_row)
        self.embedding.table.copy_from(weight)

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a HostOptimizer cannot be pickled: use its state_dict() or save()")
