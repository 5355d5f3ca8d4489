"""The forward and backward passes of host embeddings.

A backward pass returns no gradient for the table. It leaves one with the embedding, for
`HostOptimizer`. The embedding's empty `anchor` is an input only so that autograd runs that pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from stloader import _lookups
from stloader._lookups import Lookup
from stloader._table_shards import Route
from stloader.errors import Error, OutOfRangeError

if TYPE_CHECKING:
    from stloader._host_rows import HostRows


class LocalLookup(torch.autograd.Function):
    """Lookups in this process's own table. `weights` repeats each lookup's, for autograd to see."""

    @staticmethod
    def forward(
        ctx: Any, anchor: Tensor, module: HostRows, lookups: Sequence[Lookup], *weights: Any
    ) -> tuple[Tensor, ...]:
        results = _lookups.look_up(module.table, lookups, anchor.dtype)
        ctx.module, ctx.lookups = module, [lookup.copy() for lookup in lookups]
        ctx.set_materialize_grads(False)
        # The gradient of a per-sample weight needs its row as it is now, before any step.
        ctx.weighted = [i for i in range(len(weights)) if ctx.needs_input_grad[3 + i]]
        if ctx.weighted:
            unpooled = [lookups[i].without_bags() for i in ctx.weighted]
            ctx.save_for_backward(*_lookups.look_up(module.table, unpooled, module._step_dtype))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if ctx.needs_input_grad[0]:
            ctx.module._keep_gradients(ctx, ctx.lookups, gradients)
        of_weights: list[Tensor | None] = [None] * len(gradients)
        for i, rows in zip(ctx.weighted, ctx.saved_tensors, strict=True):
            if (gradient := gradients[i]) is not None:
                unweighted = ctx.lookups[i]._replace(weights=None)
                bags, counted = unweighted.bags_and_factors(rows.device, rows.dtype)
                of_weights[i] = (gradient[bags] * rows).sum(1) * counted
        return None, None, None, *of_weights


class _RemoteRows(torch.autograd.Function):
    """The rows of distinct ids, from the ranks that keep them.

    The backward pass sends nothing: the step does, so ranks need not run their passes alike.
    """

    @staticmethod
    def forward(ctx: Any, _anchor: Tensor, module: HostRows, ids: Tensor, route: Route) -> Tensor:
        table = module.table
        ctx.module = module
        ctx.lookup = Lookup(ids, module.num_embeddings, padding_idx=module.padding_idx)
        (own,) = _lookups.look_up(
            table, [Lookup(route.local_ids, len(table))], module._stored_dtype
        )
        return module._shards.from_owners(route, own).to(module._step_dtype)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None, None, None]:
        ctx.module._keep_gradients(ctx, [ctx.lookup], gradients)
        return None, None, None, None


def route_ids(module: HostRows, lookups: Sequence[Lookup]) -> tuple[Tensor, Tensor, Route]:
    """Sends the lookups' distinct ids to their ranks. Also returns those ids, and the place of
    each lookup's ids among them. If any rank has a bad id or offset, all ranks raise."""
    device = module._table_device
    nothing = torch.empty(0, dtype=torch.int64, device=device)
    try:
        for lookup in lookups:
            lookup.check()
    except Error:
        module._shards.route(nothing, flag=True)
        raise
    ids = torch.cat([nothing, *(lookup.table_rows(device) for lookup in lookups)])
    distinct, places = torch.unique(ids, return_inverse=True)
    route = module._shards.route(distinct, flag=False)
    if route.flagged:
        raise OutOfRangeError(f"rank {route.flagged[0]} looked up a bad row id or offset")
    return distinct, places, route


def _pool(rows: Tensor, places: Tensor, lookup: Lookup) -> Tensor:
    """The result of a lookup, given the place of each of its ids among `rows`."""
    if lookup.offsets is None:
        return functional.embedding(places.view(lookup.ids.shape), rows)
    _, factors = lookup.bags_and_factors(rows.device, rows.dtype)
    starts = lookup.offsets[: lookup.result_shape(0)[0]].to(rows.device, torch.int64, copy=True)
    return functional.embedding_bag(
        places, rows, starts, mode="sum", per_sample_weights=factors.to(rows.dtype)
    )


def look_up_across_ranks(
    module: HostRows, anchor: Tensor, lookups: Sequence[Lookup]
) -> list[Tensor]:
    """Lookups in a table whose rows are divided among ranks. Each row travels once."""
    distinct, places, route = route_ids(module, lookups)
    rows = _RemoteRows.apply(anchor, module, distinct, route)
    parts = zip(places.split([lookup.ids.numel() for lookup in lookups]), lookups, strict=True)
    return [_pool(rows, own_places, lookup).to(anchor.dtype) for own_places, lookup in parts]
