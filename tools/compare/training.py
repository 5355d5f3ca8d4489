"""A ResNet-18 training step, fed from memory, against the same step on data already on the GPU."""

import contextlib
import itertools
import time
from collections.abc import Callable

import torch
from torch import nn

from . import feeds
from .feeds import DATALOADER, INDEX_SELECT
from .machine import CORES, Machine
from .ram import warm_rows
from .results import OURS, Arena, Case, Comparison, Timing
from .rows import IMAGE_BYTES, Rows
from .timing import Batches

ON_DEVICE = "data already on the GPU"
ROUNDS = 5
STEPS = 10


def convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = convolution(inputs, outputs, 3, stride)
        self.second = convolution(outputs, outputs, 3, 1)
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, *itertools.starmap(Block, itertools.pairwise(widths)), *head)


def make_step(machine: Machine, batch_size: int) -> Callable[[torch.Tensor], None]:
    model = resnet18().to(machine.device).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    labels = torch.randint(1000, (batch_size,), device=machine.device)
    dtype = torch.bfloat16 if machine.gpu else torch.float32

    side = machine.scaled(224, 32)

    def step(batch: torch.Tensor) -> None:
        images = (
            batch.view(-1, 224, 224, 3)[:, :side, :side].permute(0, 3, 1, 2).to(dtype).div_(255)
        )
        with torch.autocast(machine.device, torch.bfloat16, enabled=machine.gpu):
            loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def on_device(machine: Machine, rows: Rows) -> Batches:
    batch = torch.from_numpy(rows.map()[1][rows.order[0]]).to(machine.device)
    yield from itertools.repeat(batch)


def fed_step(arena: Arena) -> None:
    machine = arena.machine
    rows = warm_rows(machine, IMAGE_BYTES)
    step = make_step(machine, rows.batch_size)
    steps = max(round(STEPS * machine.duration), 1)

    def lap(batches: Batches) -> float:
        # The untimed step restarts a feed that has idled with its queue full. From then on each
        # step sets off one load, so a lap pays for as many as it uses.
        step(next(batches))
        machine.synchronize()
        start = time.perf_counter()
        for batch in itertools.islice(batches, steps):
            step(batch)
        machine.synchronize()
        seconds = time.perf_counter() - start
        rows.check(batch)
        return steps * rows.batch_bytes / seconds

    bare, bare_rates = on_device(machine, rows), []

    def in_turns() -> Timing:
        """A GPU's clock drifts by more than the 1% in question, so the two take turns."""
        rates = []
        with contextlib.closing(feeds.Ours(machine, rows.open(), rows.batch_size).batches()) as fed:
            lap(fed)
            for _ in range(ROUNDS):
                bare_rates.append(lap(bare))
                rates.append(lap(fed))
        return Timing(rates)

    def alone(batches: Batches) -> Timing:
        with contextlib.closing(batches):
            return Timing([lap(batches) for _ in range(3)])

    comparison = Comparison(arena, "resnet", "ResNet-18 step, fed from RAM", rows.batch_bytes)
    add = comparison.add
    add(OURS, OURS, in_turns)
    add(ON_DEVICE, "ceiling", lambda: Timing(bare_rates) if bare_rates else alone(bare))
    add(
        INDEX_SELECT,
        "alternative",
        lambda: alone(feeds.index_select(machine, rows, feeds.load_pinned(machine, rows))),
    )
    add(
        DATALOADER,
        "alternative",
        lambda: alone(feeds.dataloader(machine, rows, "memmap", max(CORES // 2, 1))),
    )
    comparison.target(0.99, ON_DEVICE)


CASES = [Case("resnet", 60, fed_step)]
