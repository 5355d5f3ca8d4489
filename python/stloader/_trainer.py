"""Trains one host embedding for a `HostOptimizer`, and keeps its optimizer state."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from stloader import _checkpoint, _core, _fused, _gradients
from stloader._gradients import Gradient
from stloader._host_rows import HostRows
from stloader._lookups import Lookup
from stloader._probe import OptimizerProbe, settings
from stloader._table import Table
from stloader.errors import InvalidValueError, OutOfRangeError

Group = Mapping[str, Any]


class TableTrainer:
    """Per-row state is in `tables`, made at the first step. The rest, such as the step count, is in
    `scalars`. Both are the same whether steps are fused or run the optimizer's own class."""

    def __init__(self, embedding: HostRows, probe: OptimizerProbe, fused_kind: int | None) -> None:
        self.embedding, self._probe, self._fused_kind = embedding, probe, fused_kind
        self.tables: dict[str, Table] = {}
        self.scalars: dict[str, Any] = {}
        self.has_stepped = False
        self.inner, self._rows = probe.build({})

    def _as_gradient(self, ids: Tensor, rows: Tensor) -> Gradient:
        return Gradient(Lookup(ids, len(self.embedding.table)), rows, None)

    def no_gradient(self) -> Gradient:
        """A gradient of no rows."""
        embedding = self.embedding
        ids = torch.empty(0, dtype=torch.int64, device=embedding._table_device)
        rows = ids.new_empty((0, embedding.embedding_dim), dtype=embedding._step_dtype)
        return self._as_gradient(ids, rows)

    def take_gradients(self) -> list[Gradient]:
        """Takes the embedding's gradients. With a process group, returns instead the mean over the
        ranks of the gradients of this rank's rows; that is empty only if no rank has any."""
        gradients, shards = self.embedding._gradients_for_use(), self.embedding._shards
        self.embedding.zero_grad()
        if shards.group is None:
            return gradients
        ids, sums = _gradients.sum_by_id(gradients or [self.no_gradient()])
        route = shards.route(ids, flag=bool(gradients))
        own = self._as_gradient(route.local_ids, shards.to_owners(route, sums) / shards.count)
        return [own] if route.flagged else []

    def step(self, gradients: Sequence[Gradient], group: Group, rounding_seed: int) -> Group:
        """Updates the rows. Returns new settings for the group, since a class may change them."""
        seed = rounding_seed if self.embedding.stochastic_rounding else None
        changed: Group = {}
        if self._fused_kind is None:
            with torch.no_grad():
                changed = self._step_with_class(*_gradients.sum_by_id(gradients), group, seed)
        else:
            self._step_fused(self._fused_kind, gradients, group, seed)
        self.has_stepped = True
        return changed

    def _step_fused(
        self, kind: int, gradients: Sequence[Gradient], group: Group, seed: int | None
    ) -> None:
        names = _fused.state_names(kind, group)
        step = int(self.scalars.get("step", 0)) + 1
        # SGD keeps no count. It only tells the step that makes its state from later ones.
        if kind == _core.OPTIMIZER_SGD and self.tables:
            step = 2
        tables = self.tables
        if new := [name for name in names if name not in tables]:
            dtype, initial = self.embedding._step_dtype, group.get("initial_accumulator_value", 0)
            tables = tables | {name: self._new_table(name, dtype, initial) for name in new}
            self.embedding._divide_gpu_memory(list(tables.values()))
        states = [tables[name] for name in names]
        _fused.update(self.embedding.table, gradients, kind, group, states, step, seed)
        self.tables, self.scalars = tables, _fused.step_scalars(kind, step)

    def _check_ids(self, ids: Tensor) -> None:
        """Raises before any state changes. The ids are sorted, so only the ends can be bad."""
        table = self.embedding.table
        table.synchronize()
        for end in ids[:: max(len(ids) - 1, 1)].tolist():
            if not 0 <= end < len(table):
                raise OutOfRangeError(f"the row id {end} is out of range for {len(table)} rows")

    def _step_with_class(
        self, ids: Tensor, gradient: Tensor, group: Group, seed: int | None
    ) -> Group:
        """Gathers the rows and their state, runs the optimizer's class on them, and scatters."""
        self._check_ids(ids)
        rows = self.embedding.table.gather(ids, dtype=gradient.dtype)
        earlier = None if seed is None else rows.clone()
        if not self.has_stepped:  # some classes make their state in their constructor
            self.inner, self._rows = self._probe.build(group, rows)
        inner, parameter = self.inner, self._rows
        try:
            parameter.data = rows
            parameter.grad = self._probe.as_gradient(gradient)
            if self.has_stepped:
                gathered = {name: table.gather(ids) for name, table in self.tables.items()}
                inner.state[parameter] = self.scalars | gathered
            inner.param_groups[0].update(settings(group))
            inner.step()
            self._store_state(ids, inner.state[parameter], group)
            if earlier is None:
                self.embedding.table.scatter(ids, parameter.data)
            else:  # the library rounds stochastically only in an update, so make the change one
                change = [self._as_gradient(ids, earlier.sub_(parameter.data))]
                sgd = _core.OPTIMIZER_SGD
                _fused.update(self.embedding.table, change, sgd, {"lr": 1}, rounding_seed=seed)
            return settings(inner.param_groups[0])
        finally:
            inner.state.clear()
            parameter.grad = None
            parameter.data = rows.new_empty(0)

    def _store_state(self, ids: Tensor, state: Mapping[str, Any], group: Group) -> None:
        """Scatters the state of the rows `ids`, and makes a table for each name that is new."""
        self.scalars, per_row = self.split_state(state)
        if new := [name for name in per_row if name not in self.tables]:
            initial, tables = self._probe.initial_values(group), dict(self.tables)
            for name in new:
                value = initial.get(name, 0)
                tables[name] = self._new_table(name, per_row[name].dtype, value or 0)
                if value is None:
                    tables[name].copy_from(self.embedding.table)
            self.embedding._divide_gpu_memory(list(tables.values()))
            self.tables = tables
        for name, rows in per_row.items():
            self.tables[name].scatter(ids, rows)

    def split_state(self, state: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """One parameter's optimizer state, as its scalars and its per-row tensors."""
        per_row = {name: v for name, v in state.items() if self._probe.is_per_row(name, v)}
        return {name: v for name, v in state.items() if name not in per_row}, per_row

    def _row_shape(self, name: str) -> tuple[int, ...]:
        return self._probe.narrow_state.get(name, (self.embedding.embedding_dim,))

    def _new_table(self, name: str, dtype: Any, value: float = 0) -> Table:
        like = self.embedding.table
        shape, init = (len(like), *self._row_shape(name)), ("uniform", value, value)
        return Table(
            shape,
            dtype,
            init=init if value else "zeros",
            location=like.location,
            device=like.device,
        )

    def whole_state(self) -> dict[str, Any]:
        """A copy of the state, as the optimizer's class would keep it for an `nn.Embedding`."""
        shards, rows = self.embedding._shards, self.embedding.num_embeddings
        per_row = {name: shards.whole_table(table, rows) for name, table in self.tables.items()}
        return copy.deepcopy(self.scalars) | per_row

    def check_shape(self, name: str, saved: _checkpoint.SavedTable) -> None:
        shape = (self.embedding.num_embeddings, *self._row_shape(name))
        if saved.shape != shape:
            raise InvalidValueError(
                f"the saved {name!r} has the shape {saved.shape}, and the embedding {shape}"
            )

    def check_saved_state(
        self, per_row: Mapping[str, _checkpoint.SavedTable], group: Group
    ) -> None:
        """Refuses per-row state of another shape, or of another optimizer."""
        for name, saved in per_row.items():
            self.check_shape(name, saved)
        own = self._probe.initial_values(group)
        if per_row and own.keys() != per_row.keys():
            raise InvalidValueError(
                f"the saved state has {sorted(per_row)} for each row, and "
                f"{self._probe.kind.__name__} keeps {sorted(own)}"
            )

    def restore(
        self,
        scalars: Mapping[str, Any],
        per_row: Mapping[str, _checkpoint.SavedTable],
        group: Group,
    ) -> None:
        """Replaces the state by one that `check_saved_state` has accepted."""
        placed, tables = self._probe.place_scalars(scalars, group), {}
        for name, saved in per_row.items():
            known = name in self.tables
            tables[name] = self.tables[name] if known else self._new_table(name, self._probe.dtype)
            saved.copy_to(tables[name], self.embedding._shards)
        self.embedding._divide_gpu_memory(list(tables.values()))
        self.tables, self.scalars, self.has_stepped = tables, placed, bool(tables or placed)
