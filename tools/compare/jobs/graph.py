"""GraphSAGE on sampled neighbours, with 16 GiB of node features in host memory.

The samples are drawn beforehand, so only the features are timed. No contender keeps any on the GPU.
"""

import contextlib
import itertools
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import nn

import stloader

from .. import feeds
from ..machine import GIB, Machine
from ..power_law import Ids
from ..results import OURS, Arena, Timing, require
from ..tables import random_table
from ..timing import Batches
from .job import Job, make_step

WIDTH, HIDDEN, CLASSES = 128, 256, 172
NODES = 16 * GIB // (4 * WIDTH)
SEEDS, FANOUTS = 1024, (5, 10, 15)  # from the seeds outwards
EXPONENT = 0.9  # of the power law that neighbours follow
SAMPLES = 64


class Sample(NamedTuple):
    """The distinct nodes whose features a step needs, and what the model needs beside them."""

    nodes: torch.Tensor
    host_nodes: torch.Tensor
    # For each layer, the places in its input of its own nodes and of their neighbours.
    layers: list[tuple[torch.Tensor, torch.Tensor]]
    labels: torch.Tensor


def draw_sample(machine: Machine, neighbours: Ids, count: int) -> Sample:
    seeds, layers = machine.scaled(SEEDS, 2), []
    nodes = torch.randint(count, (seeds,), device=machine.device)
    for fanout in FANOUTS:
        own = len(nodes)
        nodes, places = torch.cat([nodes, neighbours.draw(own * fanout)]).unique(
            return_inverse=True
        )
        order = torch.randperm(len(nodes), device=machine.device)  # samplers do not sort their ids
        nodes, places = nodes[order], order.argsort()[places]
        layers.insert(0, (places[:own], places[own:].view(own, fanout)))
    labels = torch.randint(CLASSES, (seeds,), device=machine.device)
    return Sample(nodes, nodes.cpu(), layers, labels)


class GraphSAGE(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = itertools.pairwise([WIDTH, HIDDEN, HIDDEN, CLASSES])
        self.layers = nn.ModuleList(nn.Linear(2 * inputs, outputs) for inputs, outputs in widths)

    def forward(self, batch: tuple[Sample, torch.Tensor]) -> torch.Tensor:
        """The loss."""
        sample, x = batch
        for layer, (own, neighbours) in zip(self.layers, sample.layers, strict=True):
            means = nn.functional.embedding_bag(neighbours, x, mode="mean")
            scores = layer(torch.cat([x.index_select(0, own), means], 1))
            x = scores.relu()
        return nn.functional.cross_entropy(scores, sample.labels)


def run(arena: Arena) -> None:
    machine = arena.machine
    table, host = random_table(machine, machine.scaled(NODES), WIDTH)
    neighbours = Ids(len(host), EXPONENT, machine.device)
    samples = [draw_sample(machine, neighbours, len(host)) for _ in range(SAMPLES)]
    machine.synchronize()
    model = GraphSAGE().to(machine.device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def check(batch: tuple[Sample, torch.Tensor]) -> None:
        sample, x = batch
        expected = host.index_select(0, sample.host_nodes[::97])
        require(torch.equal(x[::97].cpu(), expected), "a node has another's features")

    def paired(features: Iterable[torch.Tensor]) -> Batches:
        yield from zip(itertools.cycle(samples), features)

    def empty_rows(sample: Sample) -> torch.Tensor:
        return torch.empty(len(sample.nodes), WIDTH, device=machine.device)

    def prefetched() -> Timing:
        pairs = stloader.prefetch(
            stloader.open(host.numpy()),
            itertools.cycle(samples),
            ids=lambda sample: sample.host_nodes,
            device=machine.device,
        )
        next(pairs)
        feeds.wait_until_resident(pairs.loader)
        with contextlib.closing(pairs):
            timing = job.time(pair for pair in pairs)
            timing.explanation = pairs.loader.explain()
        return timing

    def gather(sample: Sample) -> torch.Tensor:
        rows = empty_rows(sample)
        table.gather(sample.nodes, out=rows)
        return rows

    def gathered() -> Timing:
        features = feeds.beside(machine, gather, itertools.cycle(samples))
        for _ in itertools.islice(features, SAMPLES // 2):  # the table tries its methods
            machine.synchronize()
        return job.time(paired(feeds.beside(machine, gather, itertools.cycle(samples))))

    def in_place(order: str, laps: int) -> Timing:
        """A kernel reads pinned memory, as in DGL's UVA mode."""
        mapped = machine.on_device(host)

        def fetch(sample: Sample) -> torch.Tensor:
            if order == "unsorted":
                return mapped.index_select(0, sample.nodes)
            nodes, places = sample.nodes.sort()
            return empty_rows(sample).index_copy_(0, places, mapped.index_select(0, nodes))

        return job.time(paired(feeds.beside(machine, fetch, itertools.cycle(samples))), laps=laps)

    def pack(sample: Sample) -> torch.Tensor:
        rows = machine.pinned(len(sample.nodes), WIDTH, dtype=torch.float32)
        return torch.index_select(host, 0, sample.host_nodes, out=rows)

    def packed() -> Timing:
        """All cores pack each batch, under a thread that works ahead of the training loop."""
        pinned = feeds.on_threads(pack, itertools.cycle(samples), 1)
        return job.time(paired(feeds.upload(machine, pinned)))

    batch_bytes = round(4 * WIDTH * statistics.mean(len(sample.nodes) for sample in samples))
    title = f"GraphSAGE with {host.nbytes / GIB:.3g} GiB of features"
    job = Job(
        arena, "graph", title, batch_bytes, make_step(machine, model, optimizer, False), check
    )
    job.add_on_device((sample, pack(sample).to(machine.device)) for sample in samples[:4])
    job.add_link()
    job.add("stloader, Table.gather", OURS, gathered)
    job.add("stloader, prefetch", OURS, prefetched)
    job.add(feeds.INDEX_SELECT, "alternative", packed)
    settings = ("unsorted",), ("sorted",)
    job.add("a kernel on pinned memory", "alternative", job.tuned, "{} ids", in_place, *settings)
    job.decide()
