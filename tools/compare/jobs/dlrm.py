"""A DLRM in the shape of MLPerf's, with 26 tables in host memory, trained by SGD.

The tables lie end to end, and each click has one id in each. The ids follow a power law.
"""

import abc
import itertools
from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

import stloader
from stloader.torch import HostEmbedding, HostOptimizer

from .. import feeds
from ..machine import GIB, Machine
from ..power_law import Ids
from ..results import OURS, Arena, Timing, require
from ..timing import Batches
from .job import Job, make_step

NUMBERS, TABLES, DIM = 13, 26, 128
LARGEST_TABLE, CLICKS, BATCH = 10_000_000, 1 << 23, 8192
EXPONENT, RATE, SPREAD = 1.05, 0.01, 0.01
CACHED_SHARE = 0.1


class Tables(abc.ABC):
    """One way to keep the rows."""

    @abc.abstractmethod
    def look_up(self, ids: torch.Tensor, next_ids: torch.Tensor) -> torch.Tensor: ...

    @abc.abstractmethod
    def update(self) -> None:
        """Applies the gradient of the last lookup."""

    def check(self, ids: torch.Tensor) -> None:
        """A known gradient must move each row once for each time that its id occurs."""
        _, places, counts = ids.unique(return_inverse=True, return_counts=True)
        for gradient in 0.01, -0.01:
            before = self.look_up(ids, ids)
            (before * gradient).sum().backward()
            self.update()
            with torch.no_grad():
                moves = before - self.look_up(ids, ids)
            expected = RATE * gradient * counts[places].unsqueeze(-1)
            require(torch.allclose(moves, expected, 0.01, 1e-6), "a step moved the rows wrongly")


class Ours(Tables):
    def __init__(self, embedding: HostEmbedding) -> None:
        self.embedding, self.prefetches = embedding, False
        self.optimizer = HostOptimizer(embedding, torch.optim.SGD, lr=RATE)

    def look_up(self, ids: torch.Tensor, next_ids: torch.Tensor) -> torch.Tensor:
        rows = self.embedding(ids)
        if self.prefetches:
            self.embedding.prefetch(next_ids)
        return rows

    def update(self) -> None:
        self.optimizer.step()
        self.optimizer.zero_grad()


class OnDevice(Tables):
    """One kernel looks up and one updates, which is faster than nn.Embedding(sparse=True)."""

    def __init__(self, weights: torch.Tensor) -> None:
        self.weights = weights

    def look_up(self, ids: torch.Tensor, next_ids: torch.Tensor) -> torch.Tensor:
        self.ids = ids.flatten()
        self.rows = self.weights.index_select(0, self.ids).requires_grad_()
        return self.rows.view(*ids.shape, DIM)

    def update(self) -> None:
        self.weights.index_add_(0, self.ids, self.rows.grad, alpha=-RATE)


class DistinctRows(OnDevice):
    """Brings a step's distinct rows to the device, trains them there, and writes them back."""

    def __init__(self, machine: Machine, host: torch.Tensor, by_kernel: bool) -> None:
        self.machine, self.by_kernel = machine, by_kernel
        self.host = machine.on_device(host) if by_kernel else host

    def look_up(self, ids: torch.Tensor, next_ids: torch.Tensor) -> torch.Tensor:
        distinct, places = ids.unique(return_inverse=True)
        self.distinct = distinct.to(self.host.device)
        if self.by_kernel:
            self.weights = self.host.index_select(0, self.distinct)
        else:
            self.staging = self.machine.pinned(len(distinct), DIM, dtype=torch.float32)
            torch.index_select(self.host, 0, self.distinct, out=self.staging)
            self.weights = self.staging.to(self.machine.device, non_blocking=True)
        return super().look_up(places, next_ids)

    def update(self) -> None:
        super().update()
        rows = self.weights if self.by_kernel else self.staging.copy_(self.weights)
        # index_copy_ moves one element at a time, so it gets the widest there is.
        self.host.view(torch.complex128).index_copy_(0, self.distinct, rows.view(torch.complex128))


def perceptron(*widths: int) -> nn.Module:
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain(*layers))[:-1]


class DLRM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        first, second = torch.triu_indices(TABLES + 1, TABLES + 1, 1)
        self.register_buffer("pairs", first * (TABLES + 1) + second)
        self.bottom = perceptron(NUMBERS, 512, 256, DIM)
        self.top = perceptron(DIM + len(first), 1024, 1024, 512, 256, 1)

    def forward(self, numbers: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(numbers)
        vectors = torch.cat([dense[:, None], rows], 1)
        products = (vectors @ vectors.mT).flatten(1).index_select(1, self.pairs)
        return self.top(torch.cat([dense, products], 1))[:, 0]


def made_up_clicks(machine: Machine, sizes: list[int]) -> list[torch.Tensor]:
    """Numbers, ids and labels, on the device."""
    count, device = machine.scaled(CLICKS), machine.device
    columns = [Ids(size, EXPONENT, device).draw(count) for size in sizes]
    ids = torch.stack(columns, 1) + torch.tensor([0, *sizes[:-1]], device=device).cumsum(0)
    numbers = torch.randn(count, NUMBERS, device=device)
    return [numbers, ids, (numbers[:, 0] > 0).float()]


def run(arena: Arena) -> None:
    machine = arena.machine
    sizes = np.geomspace(10, machine.scaled(LARGEST_TABLE, 10), TABLES).astype(int).tolist()
    clicks, batch_size = made_up_clicks(machine, sizes), machine.scaled(BATCH, 2)
    ready = list(zip(*(field.split(batch_size) for field in clicks), strict=True))[:-1]
    model, table_bytes = DLRM().to(machine.device), 4 * DIM * sum(sizes)

    def loss_of(batch: tuple[Tables, list[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        tables, (numbers, ids, labels), next_ids = batch
        scores = model(numbers, tables.look_up(ids, next_ids))
        return nn.functional.binary_cross_entropy_with_logits(scores, labels)

    dense_step = make_step(machine, loss_of, torch.optim.SGD(model.parameters(), RATE), False)

    def step(batch: tuple[Tables, list[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        loss = dense_step(batch)
        batch[0].update()
        return loss

    def with_tables(tables: Tables, batches: Iterable[list[torch.Tensor]]) -> Batches:
        for batch, upcoming in itertools.pairwise(batches):
            yield tables, batch, upcoming[1]

    batch_bytes = 4 * DIM * len(ready[0][1].unique())
    title = f"DLRM with {table_bytes / GIB:.3g} GiB of host tables"
    job = Job(arena, "dlrm", title, batch_bytes, step, lambda batch: batch[0].check(batch[2]))
    weights = torch.empty(sum(sizes), DIM, device=machine.device).normal_(0, SPREAD)
    job.add_on_device(with_tables(OnDevice(weights), ready))
    job.add_link()

    cache = int(CACHED_SHARE * table_bytes)
    options = {"init": ("normal", 0, SPREAD), "device": machine.device, "gpu_memory": cache}
    ours = Ours(HostEmbedding(sum(sizes), DIM, **options))
    # One loader serves all of stloader's timings, so that its cache never meets a batch again soon.
    fields = [stloader.open(field.cpu().numpy()) for field in clicks]
    loaded = feeds.Ours(machine, fields, batch_size).batches()

    def time_ours(prefetches: bool, laps: int) -> Timing:
        ours.prefetches = prefetches
        timing = job.time(with_tables(ours, loaded), laps=laps)
        timing.explanation = f"The cache so far: {ours.embedding.stats()}"
        return timing

    def time_distinct(by_kernel: bool) -> Timing:
        tables = DistinctRows(machine, torch.from_numpy(ours.embedding.table.numpy()), by_kernel)
        return job.time(with_tables(tables, itertools.cycle(ready)))

    job.add(OURS, OURS, job.tuned, "a tenth on the GPU, prefetch: {}", time_ours, (False,), (True,))
    loaded.close()
    job.add("index_select and index_copy_", "alternative", time_distinct, False)
    job.add("kernels on pinned memory", "alternative", time_distinct, True)
    job.decide()
