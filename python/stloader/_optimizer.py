"""`stloader.torch.HostOptimizer`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import nn

from stloader import _arguments, _checkpoint, _fused, _sources
from stloader._checkpoint import SavedTable
from stloader._host_rows import HostRows
from stloader._probe import OptimizerProbe, settings
from stloader._table import Table
from stloader._trainer import TableTrainer
from stloader.errors import InvalidTypeError, InvalidValueError

_STATE = "state."  # comes before the names of state tables in a saved folder
_ROUNDING_STEPS = "stochastic_rounding_steps"  # a key of the group, so that checkpoints hold it

_SavedState = tuple[Mapping[str, Any], Mapping[str, SavedTable]]  # scalars, and per-row state


def _find_embeddings(given: Any) -> list[HostRows]:
    """The host embeddings in a module, or in a list of modules, each once."""
    modules = given if isinstance(given, (list, tuple)) else [given]
    found: list[HostRows] = []
    for module in modules:
        inside = module.modules() if isinstance(module, nn.Module) else ()
        own = [each for each in inside if isinstance(each, HostRows)]
        if not own:
            found.clear()
            break
        found += own
    if not found:
        wanted = "a HostEmbedding or HostEmbeddingBag, a module that holds some, or a list of these"
        raise _arguments.wrong_type("embedding", wanted, given)
    if any(each._shards.group is not found[0]._shards.group for each in found):
        raise InvalidValueError("embeddings of different process groups need a HostOptimizer each")
    return list(dict.fromkeys(found))


def _prefix(number: int) -> str:
    """What sets the names of an optimizer's `number`th embedding apart. The first has none."""
    return f"{number}." if number else ""


class HostOptimizer(torch.optim.Optimizer):
    """Runs `optimizer_class(..., **arguments)` on the rows that a step has touched.

    Other rows, and their state, stay as they are.

    Args:
        embedding: A host embedding, a module that holds some, or a list of these.
        optimizer_class: Such as `torch.optim.Adam`. SGD, Adagrad, `RowWiseAdagrad`, Adam, AdamW
            and SparseAdam run as one fused update in the library, which does not wait for the GPU.
        fused: False runs those classes themselves, on gathered rows, like any other class. A class
            that runs itself is also given this argument, if it takes it.
        sparse_gradients: Whether the class is given sparse gradients, as from
            `nn.Embedding(sparse=True)`, or dense ones. Few classes tell them apart.
    """

    def __init__(
        self,
        embedding: nn.Module | Sequence[nn.Module],
        optimizer_class: type[torch.optim.Optimizer],
        *,
        fused: bool | None = None,
        sparse_gradients: bool | None = None,
        **arguments: Any,
    ) -> None:
        embeddings = _find_embeddings(embedding)
        if not (
            isinstance(optimizer_class, type) and issubclass(optimizer_class, torch.optim.Optimizer)
        ):
            raise _arguments.wrong_type(
                "optimizer_class", "a class such as torch.optim.Adam", optimizer_class
            )
        kind = _fused.KINDS.get(optimizer_class)
        if fused is not None:
            kind = kind if _arguments.flag("fused", fused) else None
            if kind is None and (fused or "fused" in inspect.signature(optimizer_class).parameters):
                arguments["fused"] = fused
        self.embedding, self.fused = embedding, kind is not None
        probes: dict[tuple[torch.dtype, torch.device], OptimizerProbe] = {}
        self._trainers: list[TableTrainer] = []
        for each in embeddings:
            place = each._step_dtype, each._table_device
            if place not in probes:
                probes[place] = OptimizerProbe(optimizer_class, arguments, *place, sparse_gradients)
                probes[place].check_element_wise()
                if sparse_gradients is None and len(probes) == 1:
                    probes[place].warn_of_sparse_branch()
            self._trainers.append(TableTrainer(each, probes[place], kind))
            each._attach(self._trainers[-1])
        self._shards, inner = embeddings[0]._shards, self._trainers[0].inner
        group = {**settings(inner.param_groups[0]), "params": [each.anchor for each in embeddings]}
        super().__init__([group], dict(inner.defaults))

    def _by_name(self, attribute: str) -> dict[str, Any]:
        each = [getattr(trainer, attribute) for trainer in self._trainers]
        if len(each) == 1:
            return each[0]  # type: ignore[no-any-return]
        return {_prefix(n) + name: v for n, own in enumerate(each) for name, v in own.items()}

    @property
    def tables(self) -> dict[str, Table]:
        """The per-row state by name, such as "exp_avg", or "1.exp_avg" for a second embedding."""
        return self._by_name("tables")

    @property
    def scalars(self) -> dict[str, Any]:
        """The state that all rows of an embedding share, such as "step"."""
        return self._by_name("scalars")

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise InvalidValueError(
                "a HostOptimizer has one group, for one embedding or several: give other "
                "parameters their own optimizer"
            )
        super().add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for trainer in self._trainers:
            trainer.embedding.zero_grad()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the touched rows, and uses their gradients up."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        group = self.param_groups[0]
        before = group.copy()
        taken = [trainer.take_gradients() for trainer in self._trainers]
        for number, trainer in enumerate(self._trainers):
            if taken[number] or self._is_asked_to_make_state(trainer):
                self._step_one(number, taken[number] or [trainer.no_gradient()], before)
        return loss

    def _step_one(self, number: int, gradients: Sequence[Any], before: Mapping[str, Any]) -> None:
        """Steps the `number`th embedding, with the settings that the group had before the step."""
        trainer, group = self._trainers[number], self.param_groups[0]
        rounded = before.get(_ROUNDING_STEPS, 0)
        seed = (rounded * len(self._trainers) + number) * self._shards.count + self._shards.rank
        for key, value in trainer.step(gradients, before, seed).items():
            if key != _ROUNDING_STEPS:
                group[key] = value
        if trainer.embedding.stochastic_rounding:
            group[_ROUNDING_STEPS] = rounded + 1
        # torch.distributed.checkpoint steps an optimizer without state, which uses up gradients.
        if not self.state:
            self.state[trainer.embedding.anchor] = {}

    def _is_asked_to_make_state(self, trainer: TableTrainer) -> bool:
        """Recognises the step with zero gradients and a rate of 0 that torch.distributed.checkpoint
        makes. It then loads only the state that the optimizer has."""
        if trainer.has_stepped or trainer.embedding.anchor.grad is None:
            return False
        return bool(self.param_groups[0].get("lr") == 0)

    def state_dict(self) -> dict[str, Any]:
        """A copy, laid out as that of `optimizer_class` over an `nn.Embedding` for each table."""
        result: dict[str, Any] = super().state_dict()
        states = enumerate(trainer.whole_state() for trainer in self._trainers)
        result["state"] = {number: state for number, state in states if state}
        return result

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        groups, states = state_dict["param_groups"], []
        self._check_groups(groups)
        for trainer, key in zip(self._trainers, groups[0]["params"], strict=True):
            scalars, per_row = trainer.split_state(state_dict["state"].get(key, {}))
            states.append((scalars, {name: SavedTable([rows]) for name, rows in per_row.items()}))
        self._restore(groups, states)

    def _check_groups(self, groups: list[dict[str, Any]]) -> None:
        count = len(self._trainers)
        if [len(group["params"]) for group in groups] != [count]:
            wanted = "one embedding" if count == 1 else f"{count} embeddings"
            raise InvalidValueError(f"the saved state is not that of {wanted}")

    def _restore(self, groups: list[dict[str, Any]], states: Sequence[_SavedState]) -> None:
        """Loads each embedding's state, after all have been checked."""
        group = self.param_groups[0] | groups[0]
        for trainer, (_, per_row) in zip(self._trainers, states, strict=True):
            trainer.check_saved_state(per_row, group)
        for trainer, (scalars, per_row) in zip(self._trainers, states, strict=True):
            trainer.restore(scalars, per_row, groups[0])
        super().load_state_dict({"state": {}, "param_groups": groups})

    def save(self, folder: _sources.Path) -> None:
        """Saves the weights and the state with no copy in memory, and as one atomic change.

        With a process group, every rank must call this, with a folder that they all see.
        """
        tables, rest = {}, {"param_groups": super().state_dict()["param_groups"]}
        for number, trainer in enumerate(self._trainers):
            prefix = _prefix(number)
            tables[prefix + "weight"] = trainer.embedding.table
            tables |= {prefix + _STATE + name: table for name, table in trainer.tables.items()}
            rest[prefix + "scalars"] = trainer.scalars
        _checkpoint.save(folder, tables, rest, self._shards)

    def load(self, folder: _sources.Path) -> None:
        """Reads what `save` wrote, on any number of ranks, into the weights and the state."""
        with _checkpoint.opened(folder, self._shards) as (saved, rest):
            self._check_groups(rest["param_groups"])
            states: list[_SavedState] = []
            for number, trainer in enumerate(self._trainers):
                prefix, start = _prefix(number), _prefix(number) + _STATE
                trainer.check_shape("weight", saved[prefix + "weight"])
                own = {n.removeprefix(start): v for n, v in saved.items() if n.startswith(start)}
                states.append((rest[prefix + "scalars"], own))
            self._restore(rest["param_groups"], states)
            for number, trainer in enumerate(self._trainers):
                saved[_prefix(number) + "weight"].copy_to(trainer.embedding.table, self._shards)

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a HostOptimizer cannot be pickled: use its state_dict() or save()")
