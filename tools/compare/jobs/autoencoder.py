"""A sparse autoencoder on a cold file of activations, which are stored as 2,048 x int16."""

import torch
from torch import nn

from .. import cold, feeds
from ..blocks import Blocks, power_of_two
from ..machine import CORES
from ..results import OURS, Arena, Timing
from ..rows import Rows, random_file
from .job import Job, make_step

WIDTH, LATENTS, BATCH = 2048, 16_384, 4096
SPARSITY = 1e-3


class Autoencoder(nn.Module):
    def __init__(self, latents: int) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.Linear(WIDTH, latents), nn.Linear(latents, WIDTH)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        """The loss: the squared error, and an L1 penalty on the codes."""
        x = batch.view(torch.int16) / 2**14
        codes = self.encoder(x).relu()
        return nn.functional.mse_loss(self.decoder(codes), x) + SPARSITY * codes.mean()


def run(arena: Arena) -> None:
    machine = arena.machine
    cold.require_disk(machine)
    rows = Rows(random_file(machine, cold.FILE_BYTES), 2 * WIDTH, power_of_two(machine, BATCH, 2))
    blocks = Blocks(machine, rows)
    with torch.device(machine.device):
        model = Autoencoder(machine.scaled(LATENTS))
    step = make_step(machine, model, torch.optim.Adam(model.parameters(), 1e-4, fused=True))

    def ours() -> Timing:
        return blocks.ours(memory=rows.size // 4).time(
            lambda batches: job.time(cold.kept_cold(rows, batches), blocks.window_batches)
        )

    def threads(reads: str, count: int, laps: int) -> Timing:
        batches = blocks.read(feeds.on_threads, reads, count, repeat=True)
        return job.time(cold.kept_cold(rows, batches), blocks.window_batches, laps)

    title = "Sparse autoencoder on cold activations"
    job = Job(arena, "autoencoder", title, rows.batch_bytes, step, rows.check)
    stored = (torch.from_numpy(rows.map()[1][ids]) for ids in rows.order[:2])
    job.add_on_device(batch.to(machine.device) for batch in stored)
    job.add(OURS, OURS, ours)
    job.add(cold.CEILING, "limit", cold.ceiling, machine, rows, "none")
    settings = ("direct", CORES), ("buffered", CORES)
    name, label = "threads that read blocks", "{} reads, {} threads"
    job.add(name, "alternative", job.tuned, label, threads, *settings)
    job.decide()
