"""A GPT of 70 million parameters, on packed documents from an Arrow file in the page cache."""

import numpy as np
import torch
from sequences import COLUMN, CONTEXT, arrow_file
from torch import nn
from torch.utils.data import Dataset

import stloader

from .. import feeds
from ..machine import CORES
from ..results import OURS, Arena, Timing, need, require
from .job import Job, make_step

FILE_MIB, BATCH = 512, 8
VOCABULARY, LAYERS, HEADS, HEAD_WIDTH = 50_304, 6, 8, 64


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.join = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.project(x).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.join(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, vocabulary: int, layers: int, width: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(CONTEXT, width)
        blocks = (Block(width) for _ in range(layers))
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, batch: list[torch.Tensor]) -> torch.Tensor:
        """The loss. Token 0 is filling."""
        tokens, positions = batch[0].long() % self.tokens.num_embeddings, batch[1].long()
        scores = self.layers(self.tokens(tokens) + self.positions(positions))
        targets = (tokens * (positions > 0)).roll(-1, 1)
        return nn.functional.cross_entropy(scores.flatten(0, 1), targets.flatten(), ignore_index=0)


class Documents(Dataset[list[torch.Tensor]]):
    """Packs random documents, as NumPy views of the file that pyarrow has mapped."""

    def __init__(self, path: str, batch_size: int) -> None:
        import pyarrow as pa

        self.batch_size, self.documents = batch_size, []
        for chunk in pa.ipc.open_stream(pa.memory_map(path)).read_all()[COLUMN].chunks:
            self.documents += np.split(chunk.values.to_numpy(), chunk.offsets.to_numpy()[1:-1])

    def __getitem__(self, number: int) -> list[torch.Tensor]:
        """Each document goes to the emptiest row, until one does not fit."""
        tokens, positions = np.zeros((2, self.batch_size, CONTEXT), np.int32)
        random, filled = np.random.default_rng(number), np.zeros(self.batch_size, int)
        while True:
            document, row = self.documents[random.integers(len(self.documents))], filled.argmin()
            start, end = filled[row], filled[row] + len(document)
            if end > CONTEXT:
                return [torch.from_numpy(tokens), torch.from_numpy(positions)]
            tokens[row, start:end], positions[row, start:end] = document, np.arange(len(document))
            filled[row] = end

    def check(self, batch: list[torch.Tensor]) -> None:
        """Each run of positions in the first row must hold one of the file's documents."""
        tokens, positions = (field[0].cpu().numpy() for field in batch)
        tokens, positions = tokens[tokens > 0], positions[tokens > 0]
        for piece in np.split(tokens, np.flatnonzero(positions == 0)[1:]):
            alike = (each for each in self.documents if len(each) == len(piece))
            require(any(np.array_equal(each, piece) for each in alike), "a document is not whole")


def run(arena: Arena) -> None:
    need("pyarrow")
    machine = arena.machine
    path, batch_size = arrow_file(machine.folder, machine.scaled(FILE_MIB)), machine.scaled(BATCH)
    documents = Documents(str(path), batch_size)
    sizes = machine.scaled(VOCABULARY), machine.scaled(LAYERS), machine.scaled(HEADS) * HEAD_WIDTH
    with torch.device(machine.device):
        model = GPT(*sizes)
    step = make_step(machine, model, torch.optim.AdamW(model.parameters(), 1e-4, fused=True))

    def ours() -> Timing:
        packed = stloader.open(path, key=COLUMN).astype("int64").pack(CONTEXT)
        return feeds.Ours(machine, [packed, packed.positions()], batch_size).time(job.time)

    def dataloader(workers: int, laps: int) -> Timing:
        return job.time(feeds.on_workers(machine, documents, workers), workers, laps)

    title = "GPT on packed documents from Arrow"
    job = Job(arena, "gpt", title, 4 * batch_size * CONTEXT, step, documents.check)
    job.add_on_device([field.to(machine.device) for field in documents[n]] for n in range(4))
    job.add(OURS, OURS, ours)
    settings = (1,), (max(CORES // 4, 1),)
    job.add("DataLoader on pyarrow", "alternative", job.tuned, "{} workers", dataloader, *settings)
    job.add_link()
    job.decide()
