"""`stloader.torch.HostEmbeddingBag` and `HostEmbeddingBagCollection`."""

from __future__ import annotations

import types
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stloader import _arguments, _copying, _core, _table
from stloader._host_rows import HostRows
from stloader._lookups import Lookup, as_indices
from stloader.errors import InvalidValueError

_POOLINGS = {"sum": _core.POOLING_SUM, "mean": _core.POOLING_MEAN}


def _is_ragged(value: Any) -> bool:
    """Whether this is a batch of ragged rows, as a loader delivers it in a `stloader.Ragged`."""
    return hasattr(value, "max_length") and hasattr(value, "offsets")


class HostEmbeddingBag(HostRows):
    """Like `nn.EmbeddingBag`, with its weights in a `Table`. `HostOptimizer` trains it.

    Args:
        num_embeddings, dim: The table's shape.
        mode: "sum" or "mean".
        include_last_offset: The offsets have one more entry, which is the number of ids.
        options: As for `HostEmbedding`. An id that equals `padding_idx` counts in no bag.
    """

    def __init__(
        self,
        num_embeddings: int,
        dim: int,
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        **options: Any,
    ) -> None:
        _arguments.choice("mode", mode, _POOLINGS)
        super().__init__(num_embeddings, dim, **options)
        self._set_pooling(mode, include_last_offset)

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls,
        embeddings: Any,
        freeze: bool = True,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        **options: Any,
    ) -> HostEmbeddingBag:
        """As `HostEmbedding.from_pretrained`."""
        self = super().from_pretrained(embeddings, freeze, **options)
        self._set_pooling(mode, include_last_offset)
        return self

    def _set_pooling(self, mode: str, include_last_offset: bool) -> None:
        self.mode = _arguments.choice("mode", mode, _POOLINGS)
        self.include_last_offset = _arguments.flag("include_last_offset", include_last_offset)

    def _check_weights(self, weights: Any, ids: Tensor) -> Tensor:
        """Per-sample weights as the library takes them: flat, and on the table's device."""
        if self.mode != "sum":
            raise InvalidValueError(f'per_sample_weights need mode="sum", not {self.mode!r}')
        if not (isinstance(weights, Tensor) and weights.is_floating_point()):
            raise _arguments.wrong_type("per_sample_weights", "a tensor of floats", weights)
        if weights.shape != ids.shape:
            raise InvalidValueError(
                f"per_sample_weights has the shape {tuple(weights.shape)}, and the ids "
                f"{tuple(ids.shape)}"
            )
        return weights.to(self._table_device, self._step_dtype).reshape(-1).contiguous()

    def _describe(self, rows: range, ids: Any, offsets: Any = None, weights: Any = None) -> Lookup:
        """The lookup that `forward`'s arguments ask for, among some `rows` of the table."""
        device, include_end = self._table_device, self.include_last_offset
        if offsets is None and _is_ragged(ids):
            ids, offsets, include_end = ids.values, ids.offsets, True
        ids = as_indices("row ids", ids, device)
        if weights is not None:
            weights = self._check_weights(weights.values if _is_ragged(weights) else weights, ids)
        if offsets is None and ids.ndim == 2:
            offsets, include_end = torch.arange(len(ids), device=device) * ids.shape[1], False
            ids = ids.view(-1)
        if offsets is not None:
            offsets = as_indices("offsets", offsets, device)
        if offsets is None or ids.ndim != 1 or offsets.ndim != 1:
            given = "no offsets" if offsets is None else f"{offsets.ndim}-D offsets"
            raise InvalidValueError(
                f"bags need 1-D ids with 1-D offsets, or 2-D ids alone, not {ids.ndim}-D ids with "
                + given
            )
        pooling = _POOLINGS[self.mode]
        return Lookup(
            ids, len(rows), rows.start, self.padding_idx, pooling, offsets, include_end, weights
        )

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self,
        input: Any,  # noqa: A002 (nn.EmbeddingBag's name for it)
        offsets: Any = None,
        per_sample_weights: Any = None,
    ) -> Tensor:
        """A row for each bag. `input` is 1-D ids with `offsets`, 2-D ids, or a `Ragged`.

        With a `Ragged`, the weights may be one too.
        """
        rows = range(self.num_embeddings)
        return self._look_up([self._describe(rows, input, offsets, per_sample_weights)])[0]

    def prefetch(self, ids: Any) -> None:
        """As `HostEmbedding.prefetch`. It also takes a `Ragged`."""
        super().prefetch(ids.values if _is_ragged(ids) else ids)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


def _check_shapes(tables: Any) -> dict[str, tuple[int, ...]]:
    if not isinstance(tables, Mapping) or not tables:
        raise _arguments.wrong_type("tables", "a dict of names and (rows, dim)", tables)
    shapes = {}
    for name, shape in tables.items():
        if not isinstance(name, str) or not name or "." in name:
            raise _arguments.wrong_type("a table's name", "text without a dot", name)
        shapes[name] = _arguments.integers(f"the shape of {name!r}", shape, 1)
        if len(shapes[name]) != 2:
            raise _arguments.wrong_type(f"the shape of {name!r}", "(rows, dim)", shape)
    return shapes


class HostEmbeddingBagCollection(nn.Module):
    """Many embedding bags, which are looked up and updated together.

    All those of one width lie end to end in one `HostEmbeddingBag`, `by_dim[str(dim)]`, where
    `row_ranges[name]` says. So they share one call to the library, and one cache. The state dict
    has the keys of an `nn.ModuleDict` of `nn.EmbeddingBag`s.

    Args:
        tables: The `(rows, dim)` of each name.
        gpu_memory: For all of them. Each width gets a share that follows the size of its table.
        mode, seed, persistent, options: As for `HostEmbeddingBag`, without `padding_idx`.
    """

    def __init__(
        self,
        tables: Mapping[str, tuple[int, int]],
        mode: str = "mean",
        *,
        gpu_memory: int | str = 0,
        seed: int | None = None,
        persistent: bool = True,
        **options: Any,
    ) -> None:
        super().__init__()
        if options.get("padding_idx") is not None:
            raise InvalidValueError("a collection takes no padding_idx: leave such ids out of bags")
        self.shapes = _check_shapes(tables)
        self.persistent = _arguments.flag("persistent", persistent)
        self.row_ranges: dict[str, range] = {}
        total_rows: dict[int, int] = {}
        for name, (rows, dim) in self.shapes.items():
            first = total_rows.get(dim, 0)
            self.row_ranges[name], total_rows[dim] = range(first, first + rows), first + rows
        budget = _table.gpu_bytes(gpu_memory)
        elements = sum(dim * rows for dim, rows in total_rows.items())
        self.by_dim = nn.ModuleDict()
        for number, (dim, rows) in enumerate(total_rows.items()):
            own_seed = None if seed is None else _arguments.integer("seed", seed) + number
            own = {"gpu_memory": budget * dim * rows // elements, "seed": own_seed, **options}
            self.by_dim[str(dim)] = HostEmbeddingBag(rows, dim, mode, persistent=False, **own)
        self._bags: dict[str, Any] = {n: self.by_dim[str(s[1])] for n, s in self.shapes.items()}
        self._state_names = types.SimpleNamespace(
            **{name: types.SimpleNamespace(weight=None) for name in self.shapes}
        )

    def _by_bag(self, features: Any) -> dict[HostEmbeddingBag, dict[str, tuple[Any, ...]]]:
        """Each feature as `HostEmbeddingBag.forward`'s arguments, under the bag with its rows.

        The order is the collection's own, so that it is the same on all ranks.
        """
        if not isinstance(features, Mapping):
            raise _arguments.wrong_type("the input", "a dict with the tables' names", features)
        for name in features.keys() - self.shapes.keys():
            _arguments.choice("each name", name, self.shapes)
        grouped: dict[HostEmbeddingBag, dict[str, tuple[Any, ...]]] = {}
        for name, bag in self._bags.items():
            if name in features:
                feature = features[name]
                is_several = isinstance(feature, (tuple, list)) and not _is_ragged(feature)
                if is_several and not 1 <= len(feature) <= 3:
                    raise _arguments.wrong_type(repr(name), "(ids, offsets[, weights])", feature)
                grouped.setdefault(bag, {})[name] = tuple(feature) if is_several else (feature,)
        return grouped

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, features: Mapping[str, Any]) -> dict[str, Tensor]:
        """A row for each bag of each feature. A feature is `(ids, offsets)`, the same with
        per-sample weights, 2-D ids, or a `Ragged`. Tables that are not named are left out."""
        results: dict[str, Tensor] = {}
        for bag, inputs in self._by_bag(features).items():
            lookups = [bag._describe(self.row_ranges[name], *each) for name, each in inputs.items()]
            results.update(zip(inputs, bag._look_up(lookups), strict=True))
        return {name: results[name] for name in features}

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def prefetch(self, features: Mapping[str, Any]) -> None:
        """As `HostEmbedding.prefetch`, given the next step's input, or only each feature's ids."""
        for bag, inputs in self._by_bag(features).items():
            lookups = []
            for name, (ids, *_) in inputs.items():
                values = ids.values if _is_ragged(ids) else ids
                indices, rows = (
                    as_indices("row ids", values, bag._table_device),
                    self.row_ranges[name],
                )
                lookups.append(Lookup(indices, len(rows), rows.start))
            bag._prefetch(lookups)

    def stats(self) -> dict[str, int]:
        """As `HostEmbedding.stats`, summed over the tables."""
        each = [bag.stats() for bag in dict.fromkeys(self._bags.values())]
        return {key: sum(stats[key] for stats in each) for key in each[0]}

    def zero_grad(self, set_to_none: bool = True) -> None:
        for bag in self.by_dim.values():
            bag.zero_grad()

    def _fqn_modifiers(self) -> dict[str, str]:
        """Tells torch.distributed.checkpoint which attribute to search for each state dict key."""
        return dict.fromkeys(self.shapes, "_state_names")

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if not self.persistent:
            return
        weights = {bag: bag._whole_weight() for bag in dict.fromkeys(self._bags.values())}
        for name, rows in self.row_ranges.items():
            destination[f"{prefix}{name}.weight"] = weights[self._bags[name]][
                rows.start : rows.stop
            ]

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
        names = {f"{prefix}{name}.weight": name for name in self.shapes}
        unexpected_keys += [k for k in state_dict if k.startswith(prefix) and k not in names]
        for key, name in names.items():
            if key in state_dict:
                try:
                    self._load_rows(name, torch.as_tensor(state_dict[key]))
                except InvalidValueError as error:
                    error_msgs.append(f"{key}: {error}")
            elif self.persistent:
                missing_keys.append(key)

    def _load_rows(self, name: str, weight: Tensor) -> None:
        _table.check_shape("source", weight, self.shapes[name])
        bag, first_row = self._bags[name], self.row_ranges[name].start
        own, start = bag._shards.own_rows(weight, first_row), bag._shards.own_row_count(first_row)
        _copying.from_tensor(bag.table._open_calls(), own, start)
        bag.table.synchronize()
