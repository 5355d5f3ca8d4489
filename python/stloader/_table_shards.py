"""Divides a table's rows among the ranks of a process group, and sends rows between them.

Rank r of n keeps the rows r, r + n, r + 2n and so on. Frequent ids are often neighbours, and this
spreads them evenly. Every method that talks to other ranks must be called by all of them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from stloader import _arguments
from stloader._table import Table
from stloader.errors import StateError

_BROADCAST_BYTES = 64 << 20


class Route(NamedTuple):
    """How some ids of this rank went to the ranks that keep their rows."""

    order: Tensor  # the indices of the ids, sorted by rank
    sent: list[int]  # the number of ids, for each rank
    received: list[int]
    local_ids: Tensor  # the rows of this rank's table that were asked for
    flagged: list[int]  # the ranks that raised their flag


def snapshot(table: Table) -> Tensor:
    """A copy of the rows. A view would not do, as the GPU may write while it is being saved."""
    copy = torch.empty(table.shape, dtype=getattr(torch, table.dtype), device="cpu")
    table.copy_to(copy)
    return copy


class Shards:
    """The `process_group` argument. With None or "local", this process keeps every row."""

    def __init__(self, process_group: Any) -> None:
        self.group, self.rank, self.count = None, 0, 1
        if process_group is None or (isinstance(process_group, str) and process_group == "local"):
            return
        if not (dist.is_available() and isinstance(process_group, dist.ProcessGroup)):
            wanted = 'a torch.distributed process group that this rank is in, or "local"'
            raise _arguments.wrong_type("process_group", wanted, process_group)
        self.group = process_group
        self.rank, self.count = dist.get_rank(process_group), dist.get_world_size(process_group)

    def own_row_count(self, rows: int) -> int:
        return len(range(self.rank, rows, self.count))

    def own_rows(self, whole: Any, first_row: int = 0) -> Any:
        """This rank's rows of an array whose row 0 is the row `first_row` of the whole table."""
        return (
            whole if self.count == 1 else whole[(self.rank - first_row) % self.count :: self.count]
        )

    def gather_objects(self, value: Any) -> list[Any]:
        """Each rank's `value`."""
        values = [value] * self.count
        if self.group is not None:
            dist.all_gather_object(values, value, self.group)
        return values

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """If the body raises on any rank, raises on all, so that none goes on or waits for ever."""
        try:
            yield
        except Exception as error:
            self.gather_objects(f"{type(error).__name__}: {error}")
            raise
        for rank, failure in enumerate(self.gather_objects(None)):
            if failure:
                raise StateError(f"rank {rank} failed with {failure}")

    def _wire_device(self, device: torch.device) -> torch.device:
        """Where the group's backend wants a tensor that is on `device`."""
        backend = str(dist.get_backend(self.group))
        if "nccl" in backend and device.type == "cuda":
            return device
        return torch.device("cuda" if backend == "nccl" else "cpu")

    def _all_to_all(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        outgoing = rows.to(self._wire_device(rows.device))
        incoming = outgoing.new_empty((sum(received), *rows.shape[1:]))
        dist.all_to_all_single(incoming, outgoing, received, sent, self.group)
        return incoming.to(rows.device)

    def route(self, ids: Tensor, flag: bool) -> Route:
        """Sends each id to the rank that keeps its row, and tells every rank this one's `flag`."""
        owners, one_each = ids % self.count, [1] * self.count
        counts = torch.bincount(owners, minlength=self.count)
        notes = torch.stack([counts, torch.full_like(counts, flag)], 1)
        received, flags = self._all_to_all(notes, one_each, one_each).T.tolist()
        order, sent = owners.argsort(stable=True), counts.tolist()
        local_ids = self._all_to_all(ids[order] // self.count, sent, received)
        return Route(order, sent, received, local_ids, [r for r, up in enumerate(flags) if up])

    def to_owners(self, route: Route, rows: Tensor) -> Tensor:
        """Sends a row for each routed id. Returns one for each of the route's `local_ids`."""
        return self._all_to_all(rows[route.order], route.sent, route.received)

    def from_owners(self, route: Route, rows: Tensor) -> Tensor:
        """Sends a row for each of the route's `local_ids`. Returns one for each routed id."""
        arrived = self._all_to_all(rows, route.received, route.sent)
        return torch.empty_like(arrived).index_copy_(0, route.order, arrived)

    def whole_table(self, table: Table, rows: int) -> Tensor:
        """A copy on the CPU of all the `rows` rows, of which `table` has this rank's."""
        own = snapshot(table)
        if self.group is None:
            return own
        whole = own.new_empty((rows, *own.shape[1:]))
        chunk_rows = max(_BROADCAST_BYTES // max(whole[:1].nbytes, 1), 1)
        wire = self._wire_device(torch.device(table.device))
        self.own_rows(whole).copy_(own)
        for rank in range(self.count):
            for chunk in whole[rank :: self.count].split(chunk_rows):
                on_wire = chunk.contiguous().to(wire)
                dist.broadcast(on_wire, dist.get_global_rank(self.group, rank), self.group)
                chunk.copy_(on_wire)
        return whole
