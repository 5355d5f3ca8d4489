"""What `HostEmbedding` and `HostEmbeddingBag` share: a table, and the gradients of its rows."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from stloader import _arguments, _autograd, _core, _dtypes, _gradients, _lookups, _pitfalls, _table
from stloader._gradients import Gradient
from stloader._lookups import Lookup
from stloader._table import Table
from stloader._table_shards import Shards, snapshot
from stloader.errors import InvalidValueError

_PASSES_BEFORE_WARNING = 32  # backward passes, of an embedding that has no optimizer

_Self = TypeVar("_Self", bound="HostRows")


def _float_type(name: str, dtype: Any) -> torch.dtype:
    found = _dtypes.name_of(dtype)
    if found not in ("float16", "bfloat16", "float32", "float64"):
        raise InvalidValueError(f"{name} must be a float of 16 bits or more, not {found}")
    result: torch.dtype = getattr(torch, found)
    return result


class HostRows(nn.Module):
    """A module whose weights are the rows of a `Table`. `HostEmbedding` describes the arguments."""

    _trains_in_eval_mode = True

    def __init__(
        self,
        num_embeddings: int,
        dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Any = None,
        output_dtype: Any = None,
        init: str | tuple[str, float, float] = ("normal", 0.0, 1.0),
        seed: int | None = None,
        location: str = "host",
        device: Any = None,
        persistent: bool = True,
        gpu_memory: int | str = 0,
        stochastic_rounding: bool = False,
        process_group: Any = None,
    ) -> None:
        rows, dim = (
            _arguments.integer("num_embeddings", num_embeddings),
            _arguments.integer("dim", dim),
        )
        dtype = _float_type("dtype", torch.get_default_dtype() if dtype is None else dtype)
        if seed is None:
            seed = int(torch.randint(_arguments.INT64_MAX, (), device="cpu"))
        shards = Shards(process_group)
        table = Table._share_of(
            (shards.own_row_count(rows), dim),
            dtype,
            init=init,
            seed=shards.gather_objects(seed)[0],
            first_row=shards.rank,
            row_step=shards.count,
            location=location,
            device=device,
        )
        self._adopt(table, rows, process_group)
        self._configure(padding_idx, output_dtype, persistent, gpu_memory, stochastic_rounding)
        if self.padding_idx is not None and self.padding_idx % shards.count == shards.rank:
            table.scatter(self.padding_idx // shards.count, torch.zeros(dim, device="cpu"))

    @classmethod
    def from_pretrained(
        cls: type[_Self],
        embeddings: Any,
        freeze: bool = True,
        padding_idx: int | None = None,
        *,
        output_dtype: Any = None,
        persistent: bool = True,
        gpu_memory: int | str | None = None,
        stochastic_rounding: bool = False,
        process_group: Any = None,
        **table_options: Any,
    ) -> _Self:
        """Uses a `Table` as it is, or else `Table.from_array(embeddings, **table_options)`.

        As with `nn.Embedding`, the result is frozen unless `freeze` is false. With a process group,
        every rank gives all the rows, and copies its own share of them.
        """
        shards, rows = Shards(process_group), None
        if shards.count > 1:
            whole = snapshot(embeddings) if isinstance(embeddings, Table) else embeddings
            whole = _table.as_copy_source(whole)
            embeddings, rows = shards.own_rows(whole), whole.shape[0]
        if table_options or not isinstance(embeddings, Table):
            embeddings = Table.from_array(embeddings, **table_options)
        self = cls.__new__(cls)
        self._adopt(embeddings, len(embeddings) if rows is None else rows, process_group)
        budget = embeddings.gpu_memory if gpu_memory is None else gpu_memory
        self._configure(padding_idx, output_dtype, persistent, budget, stochastic_rounding)
        self.requires_grad_(not _arguments.flag("freeze", freeze))
        return self

    def _adopt(self, table: Table, rows: int, process_group: Any) -> None:
        """Starts the module on `table`, which has this rank's share of `rows` rows."""
        super().__init__()
        if table.ndim != 2 or table.framework != "torch":
            raise InvalidValueError(
                f'an embedding needs a 2-D table with framework="torch", not one of shape '
                f"{table.shape} with framework={table.framework!r}"
            )
        self.table, self.num_embeddings, self.embedding_dim = table, rows, table.shape[1]
        self.process_group, self._shards = process_group, Shards(process_group)
        self._table_device = torch.device(table.device)
        self._stored_dtype = _float_type("the table's dtype", table.dtype)
        self._step_dtype = torch.promote_types(self._stored_dtype, torch.float32)
        self._gradients: list[Gradient] = []
        self._pitfalls = _pitfalls.Pitfalls()
        self._trainer: Callable[[], Any] | None = None  # a weak reference to a TableTrainer
        # These two are for torch.distributed.checkpoint: see _fqn_modifiers.
        self._state_names = types.SimpleNamespace(weight=None)
        self._non_persistent_buffers_set.add("anchor")

    def _configure(
        self, padding_idx: Any, output_dtype: Any, persistent: Any, gpu_memory: Any, rounding: Any
    ) -> None:
        rows, output = self.num_embeddings, self._stored_dtype
        if padding_idx is not None:
            padding_idx = _arguments.integer("padding_idx", padding_idx, -rows, rows - 1) % rows
        if output_dtype is not None:
            output = _float_type("output_dtype", output_dtype)
        self.padding_idx: int | None = padding_idx
        self.persistent = _arguments.flag("persistent", persistent)
        self.stochastic_rounding = _arguments.flag("stochastic_rounding", rounding)
        if rounding and self._stored_dtype.itemsize != 2:
            raise InvalidValueError(
                f"stochastic_rounding is for float16 and bfloat16 rows, not {self.table.dtype}"
            )
        self.table.gpu_memory = gpu_memory
        self._gpu_memory = self.table.gpu_memory  # for the rows and their state together
        self.anchor = nn.Parameter(torch.empty(0, dtype=output, device=self.table.device))

    def _look_up(self, lookups: Sequence[Lookup]) -> Sequence[Tensor]:
        """The result of each lookup, on the module's device."""
        anchor: Tensor = self.anchor
        records = torch.is_grad_enabled()
        if records and anchor.requires_grad and not (self.training or self._trains_in_eval_mode):
            self._pitfalls.looked_up_in_eval_mode = True
            anchor = anchor.detach()
        if self._shards.group is not None:
            results = _autograd.look_up_across_ranks(self, anchor, lookups)
        elif records and (anchor.requires_grad or any(x.weights is not None for x in lookups)):
            results = _autograd.LocalLookup.apply(
                anchor, self, lookups, *(x.weights for x in lookups)
            )
        else:
            results = _lookups.look_up(self.table, lookups, anchor.dtype)
        if anchor.device == self._table_device:
            return results
        return [rows.to(anchor.device) for rows in results]

    def _prefetch(self, lookups: Sequence[Lookup]) -> None:
        if self._shards.group is not None:
            lookups = [Lookup(_autograd.route_ids(self, lookups)[2].local_ids, len(self.table))]
        will_train = self.training and self.anchor.requires_grad
        _lookups.prefetch(self.table, lookups, self._state_tables() if will_train else [])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def prefetch(self, ids: Any) -> None:
        """Starts to bring the rows `ids`, and their optimizer state, to the GPU.

        Call it with the next step's ids just after this step's lookup. The rows then cross PCIe
        while the rest of the model runs. It changes no result, even for rows of this step.
        """
        ids = _lookups.as_indices("row ids", ids, self._table_device)
        self._prefetch([Lookup(ids, self.num_embeddings)])

    def stats(self) -> dict[str, int]:
        """As `Table.stats`, with the caches of the optimizer's state in `gpu_memory_used`."""
        stats = self.table.stats()
        stats["gpu_memory_used"] += sum(t.stats()["gpu_memory_used"] for t in self._state_tables())
        return stats

    def _attach(self, trainer: object) -> None:
        self._trainer = weakref.ref(trainer)

    def _state_tables(self) -> list[Table]:
        trainer = self._trainer and self._trainer()
        return list(trainer.tables.values()) if trainer else []

    def _divide_gpu_memory(self, states: Sequence[Table]) -> None:
        """Gives the table and its optimizer's state caches of equally many rows."""
        if not self._gpu_memory or not len(self.table):
            return
        tables = [self.table, *states]
        sizes = [table.nbytes // len(table) + _core.TABLE_CACHE_ROW_OVERHEAD for table in tables]
        for table, row_bytes in zip(tables, sizes, strict=True):
            table.gpu_memory = self._gpu_memory // sum(sizes) * row_bytes

    def _keep_gradients(
        self, node: Any, lookups: Sequence[Lookup], gradients: Sequence[Tensor | None]
    ) -> None:
        """Keeps copies for the next step. `node` is the running backward pass's autograd node."""
        stream = _gradients.current_stream(self.table)
        for lookup, gradient in zip(lookups, gradients, strict=True):
            if gradient is not None:
                rows = gradient.detach().to(
                    self._step_dtype, copy=True, memory_format=torch.contiguous_format
                )
                self._gradients.append(Gradient(lookup, rows, stream))
        if not _pitfalls.backward_accumulates(node):
            self._pitfalls.warn_if_applied(_pitfalls.NOT_ACCUMULATED)
        if not self._trainer and len(self._gradients) >= _PASSES_BEFORE_WARNING * len(lookups):
            self._pitfalls.warn(_pitfalls.NO_OPTIMIZER)
        if self.process_group is None and _pitfalls.has_several_ranks():
            self._pitfalls.warn(_pitfalls.SEPARATE_TABLES)

    def _gradients_for_use(self) -> list[Gradient]:
        """The gradients since the last step, made safe to use on the current stream."""
        gradients = self._gradients.copy()
        self._pitfalls.gradients_requested(bool(gradients), self.training)
        _gradients.use_on_stream(gradients, _gradients.current_stream(self.table))
        return gradients

    def gradient(self) -> tuple[Tensor, Tensor] | None:
        """The distinct ids since the last step, in order, and the sum of each one's gradients.

        The next step uses these tensors, so the sums may be clipped in place. None if there has
        been no backward pass. With a process group, these are from this rank's lookups alone.
        """
        gradients = self._gradients_for_use()
        if not gradients:
            return None
        ids, sums = _gradients.sum_by_id(gradients)
        stream = _gradients.current_stream(self.table)
        self._gradients = [Gradient(Lookup(ids, self.num_embeddings), sums, stream, is_summed=True)]
        return ids, sums

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._gradients.clear()
        self._pitfalls.gradients_discarded()

    def named_modules(self, *args: Any, **keywords: Any) -> Iterator[tuple[str, nn.Module]]:
        """As in any module. It is also the only method that a parent's `zero_grad()` calls."""
        is_traced = torch.compiler.is_compiling()
        if not is_traced and self._gradients and _pitfalls.called_from_zero_grad():
            self._pitfalls.warn_if_applied(_pitfalls.NOT_DISCARDED)
        return super().named_modules(*args, **keywords)  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, Any]:
        """What `copy.deepcopy` copies. The original's optimizer does not train the copy."""
        return {**super().__getstate__(), "_trainer": None}

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}, dtype={self.table.dtype}"

    def _fqn_modifiers(self) -> dict[str, str]:
        """Tells torch.distributed.checkpoint which attribute to search for each state dict key.

        It expects a key to name an attribute. A `weight` that is no tensor would break other code.
        """
        return {"weight": "_state_names"}

    def _whole_weight(self) -> Tensor:
        return self._shards.whole_table(self.table, self.num_embeddings)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self.persistent:
            destination[prefix + "weight"] = self._whole_weight()

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key = prefix + "weight"
        unexpected_keys += [name for name in state_dict if name.startswith(prefix) and name != key]
        if key in state_dict:
            try:
                whole = _table.as_copy_source(state_dict[key])
                _table.check_shape("source", whole, (self.num_embeddings, self.embedding_dim))
                self.table.copy_from(self._shards.own_rows(whole))
            except InvalidValueError as error:
                error_msgs.append(f"{key}: {error}")
        elif self.persistent:
            missing_keys.append(key)
