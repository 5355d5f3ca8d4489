"""`stloader.torch.HostEmbedding`."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stloader import _arguments, _dtypes
from stloader._ids import shaped_host_ids
from stloader._table import Table
from stloader.errors import InvalidValueError

_PILE = 32  # backward passes without a step


def _float_type(name: str, dtype: Any) -> torch.dtype:
    found = _dtypes.name_of(dtype)
    if found not in ("float16", "bfloat16", "float32", "float64"):
        raise InvalidValueError(f"{name} must be a float of 16 bits or more, not {found}")
    result: torch.dtype = getattr(torch, found)
    return result


class _Gradient(NamedTuple):
    ids: Tensor
    rows: Tensor
    stream: Any  # that made them; None on the CPU
    summed: bool = False


def _current_stream(tensor: Tensor) -> Any:
    return torch.cuda.current_stream(tensor.device) if tensor.is_cuda else None


def _sum_by_id(ids: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    distinct, places = torch.unique(ids, return_inverse=True)
    sums = rows.new_zeros((len(distinct), rows.shape[1]))
    # Each is deterministic on its own device only.
    if rows.is_cuda:
        return distinct, sums.index_put_((places,), rows, accumulate=True)
    return distinct, sums.index_add_(0, places, rows)


class _Lookup(torch.autograd.Function):
    """Copies the ids and the gradient, since the caller may refill either before a step."""

    @staticmethod
    def forward(ctx: Any, _anchor: Tensor, embedding: HostEmbedding, ids: Tensor) -> Tensor:
        rows = embedding._gather(ids)
        ctx.embedding = embedding
        ctx.ids = ids.to(embedding._table_device, torch.int64, copy=True).reshape(-1)
        return rows

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None, None]:
        embedding, ids = ctx.embedding, ctx.ids
        rows = gradients[0].detach().reshape(len(ids), embedding.embedding_dim)
        rows = rows.to(ids.device, embedding._step_dtype, copy=True)
        embedding._gradients.append(_Gradient(ids, rows, _current_stream(ids)))
        if len(embedding._gradients) == _PILE and not embedding._has_optimizer:
            warnings.warn(
                "a HostEmbedding's gradients are piling up, and nothing trains it: give it a "
                "stloader.torch.HostOptimizer, or freeze it with requires_grad_(False)",
                RuntimeWarning,
                stacklevel=1,
            )
        return None, None, None


class HostEmbedding(nn.Module):
    """Like `nn.Embedding`, with its weights in a `Table`. `HostOptimizer` trains it.

    Its one parameter, `anchor`, is empty. Through it `to()` sets the output's device and dtype, and
    `requires_grad_(False)` freezes the rows; the table itself never moves.

    Args:
        num_embeddings, dim: The table's shape.
        padding_idx: A row that starts as zeros and is never trained.
        dtype: Of the stored rows; PyTorch's default dtype by default.
        output_dtype: Of the result; `dtype` by default.
        init, location, device: As for `Table`.
        seed: Of the initial values; by default drawn from PyTorch's generator.
        persistent: Whether `state_dict()` holds a copy of the rows.
    """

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
    ) -> None:
        shape = _arguments.integer("num_embeddings", num_embeddings), _arguments.integer("dim", dim)
        dtype = _float_type("dtype", torch.get_default_dtype() if dtype is None else dtype)
        if seed is None:
            seed = int(torch.randint(_arguments.INT64_MAX, (), device="cpu"))
        table = Table(shape, dtype, init=init, seed=seed, location=location, device=device)
        self._adopt(table, padding_idx, output_dtype, persistent)
        if self.padding_idx is not None:
            table.scatter(self.padding_idx, torch.zeros(dim, device="cpu"))

    def _adopt(
        self, table: Table, padding_idx: int | None, output_dtype: Any, persistent: bool
    ) -> None:
        super().__init__()
        if table.ndim != 2 or table.framework != "torch":
            raise InvalidValueError(
                f'an embedding needs a 2-D table with framework="torch", not one of shape '
                f"{table.shape} with framework={table.framework!r}"
            )
        stored = _float_type("the table's dtype", table.dtype)
        output = stored if output_dtype is None else _float_type("output_dtype", output_dtype)
        count = len(table)
        if padding_idx is not None:
            padding_idx = _arguments.integer("padding_idx", padding_idx, -count, count - 1) % count
        self.table = table
        self.num_embeddings, self.embedding_dim = table.shape
        self.padding_idx = padding_idx
        self.persistent = _arguments.flag("persistent", persistent)
        self._table_device = torch.device(table.device)
        self._step_dtype = torch.promote_types(stored, torch.float32)
        self._gradients: list[_Gradient] = []
        self._has_optimizer = False
        self.anchor = nn.Parameter(torch.empty(0, dtype=output, device=table.device))

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Any,
        freeze: bool = True,
        padding_idx: int | None = None,
        *,
        output_dtype: Any = None,
        persistent: bool = True,
        **table_options: Any,
    ) -> HostEmbedding:
        """Uses a `Table` as it is, or else `Table.from_array(embeddings, **table_options)`.

        As with `nn.Embedding`, the result is frozen unless `freeze` is false.
        """
        if table_options or not isinstance(embeddings, Table):
            embeddings = Table.from_array(embeddings, **table_options)
        self = cls.__new__(cls)
        self._adopt(embeddings, padding_idx, output_dtype, persistent)
        self.requires_grad_(not _arguments.flag("freeze", freeze))
        return self

    def _gather(self, ids: Tensor) -> Tensor:
        anchor = self.anchor
        if ids.is_cuda and ids.device != self._table_device:
            ids = ids.to(self._table_device)
        rows: Tensor = self.table.gather(ids, dtype=anchor.dtype)
        return rows.to(anchor.device)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, ids: Any) -> Tensor:
        """The rows `ids`. Only in training mode, with gradients on, does the result need one."""
        if not isinstance(ids, Tensor):
            ids = torch.tensor(shaped_host_ids(ids), device="cpu")
        if self.training and self.anchor.requires_grad and torch.is_grad_enabled():
            rows: Tensor = _Lookup.apply(self.anchor, self, ids)
            return rows
        return self._gather(ids)

    def gradient(self) -> tuple[Tensor, Tensor] | None:
        """The distinct ids since the last step, in order, and the sum of each one's gradients.

        The next step uses these tensors, so the sums may be clipped in place. None if there has
        been no backward pass.
        """
        parts = self._gradients
        if not parts:
            return None
        stream = _current_stream(parts[0].ids)
        for part in parts:
            if stream is not None and part.stream != stream:
                stream.wait_stream(part.stream)
                part.ids.record_stream(stream)
                part.rows.record_stream(stream)
        ids, rows, _, summed = parts[0]
        if len(parts) > 1:
            ids, rows = torch.cat([p.ids for p in parts]), torch.cat([p.rows for p in parts])
        if len(parts) > 1 or not summed:
            if self.padding_idx is not None:
                kept = (ids != self.padding_idx).nonzero()[:, 0]
                ids, rows = ids[kept], rows[kept]
            ids, rows = _sum_by_id(ids, rows)
        self._gradients = [_Gradient(ids, rows, stream, summed=True)]
        return ids, rows

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._gradients = []

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}, dtype={self.table.dtype}"

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self.persistent:
            destination[prefix + "weight"] = snapshot(self.table)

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
                self.table.copy_from(state_dict[key])
            except InvalidValueError as error:
                error_msgs.append(f"{key}: {error}")
        elif self.persistent:
            missing_keys.append(key)


def snapshot(table: Table) -> Tensor:
    """A copy, since the GPU may write to the rows while a view of them is being saved."""
    copy = torch.empty(table.shape, dtype=getattr(torch, table.dtype), device="cpu")
    table.copy_to(copy)
    return copy
