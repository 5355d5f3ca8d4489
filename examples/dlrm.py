"""Trains a DLRM, a click model with 26 embedding tables, with the tables on the host.

python examples/dlrm.py [--rows 10000000] [--gpu-memory 1GiB] [--save FOLDER]

The data is made up, in the shape of the Criteo logs: 13 numbers and 26 categories for each click.
Nearly all that can be predicted lies in the categories, so only trained tables reach a good score.
"""

import argparse
import itertools

import numpy as np
import torch
from torch import nn

import stloader
from stloader.torch import HostEmbeddingBagCollection, HostOptimizer, RowWiseAdagrad

NUMBERS, TABLES, DIM, BAG, BATCH = 13, 26, 16, 2, 512


def made_up_clicks(count, sizes):
    """Numbers, a bag of power-law ids for each table, and labels that follow from hidden scores."""
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal((count, NUMBERS), dtype=np.float32)
    ids = (rng.zipf(1.4, (count, TABLES, BAG)) - 1) % sizes[:, None]
    scores = np.sin(ids * 12.9898 + np.arange(TABLES)[:, None] * 78.233).sum((1, 2))
    labels = scores - np.median(scores) + numbers[:, 0] > 0
    return numbers, ids, labels.astype(np.float32)


class DLRM(nn.Module):
    def __init__(self, sizes, gpu_memory):
        super().__init__()
        self.tables = HostEmbeddingBagCollection(
            {f"category{n}": (size, DIM) for n, size in enumerate(sizes)},
            mode="sum",
            init=("normal", 0, 0.01),
            gpu_memory=gpu_memory,
        )
        self.bottom = nn.Sequential(nn.Linear(NUMBERS, 64), nn.ReLU(), nn.Linear(64, DIM))
        self.register_buffer("pairs", torch.triu_indices(TABLES + 1, TABLES + 1, 1))
        self.top = nn.Sequential(
            nn.Linear(DIM + self.pairs.shape[1], 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def features(self, ids):
        """A (batch, BAG) tensor of ids for each table. Bags of any size take (ids, offsets)."""
        return dict(zip(self.tables.shapes, ids.transpose(0, 1).contiguous(), strict=True))

    def forward(self, numbers, ids, next_ids=None):
        pooled = self.tables(self.features(ids))
        if next_ids is not None:  # those rows cross PCIe while the rest of this step runs
            self.tables.prefetch(self.features(next_ids))
        vectors = torch.stack([self.bottom(numbers), *pooled.values()], 1)
        products = (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([vectors[:, 0], products], 1))[:, 0]


def main(args):
    torch.manual_seed(0)
    sizes = np.geomspace(10, args.rows, TABLES).astype(np.int64)
    fields = [stloader.open(each) for each in made_up_clicks(args.clicks + 4096, sizes)]
    model = DLRM(sizes, args.gpu_memory).to("cuda" if torch.cuda.is_available() else "cpu")
    sparse = HostOptimizer(model, RowWiseAdagrad, lr=0.05)
    dense = torch.optim.Adam([*model.bottom.parameters(), *model.top.parameters()], lr=3e-3)

    training = tuple(field[: args.clicks] for field in fields)
    loader = stloader.Loader(training, BATCH, shuffle=True, drop_last=True, repeat=True)
    batches = itertools.islice(itertools.pairwise(loader), args.steps)
    for step, ((numbers, ids, labels), (_, next_ids, _)) in enumerate(batches, 1):
        loss = nn.functional.binary_cross_entropy_with_logits(model(numbers, ids, next_ids), labels)
        loss.backward()
        for optimizer in sparse, dense:
            optimizer.step()
            optimizer.zero_grad()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    if args.save:
        sparse.save(args.save)

    held_out = stloader.Loader(tuple(field[args.clicks :] for field in fields), BATCH)
    with torch.no_grad():
        right = torch.cat(
            [(model(numbers, ids) > 0) == labels for numbers, ids, labels in held_out]
        )
    print("cache:", model.tables.stats())
    print(f"held-out accuracy: {right.float().mean():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the largest table")
    parser.add_argument("--clicks", type=int, default=200_000)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--gpu-memory", default="16MiB", help="for the cache of hot rows")
    parser.add_argument("--save", help="a folder for the tables and their optimizer state")
    main(parser.parse_args())
