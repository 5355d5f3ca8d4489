"""Trains a graph network whose node features stay on disk, fetched by stloader.prefetch.

python examples/graph.py
"""

import argparse
import tempfile
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

import stloader

CLASSES, WIDTH, DEGREE = 8, 64, 16
rng = np.random.default_rng(0)


class Sample(NamedTuple):
    nodes: np.ndarray  # the distinct nodes whose features are needed; their number varies
    neighbours: np.ndarray  # of each seed node, as positions in `nodes`
    labels: np.ndarray


def make_graph(path, count):
    """A node's features say little about its class, but its neighbours are of the same class."""
    labels = np.arange(count) % CLASSES
    edges = rng.integers(count // CLASSES, size=(count, DEGREE)) * CLASSES + labels[:, None]
    features = rng.normal(size=(CLASSES, WIDTH))[labels] + rng.normal(0, 4, (count, WIDTH))
    np.save(path, features.astype(np.float16))
    return edges, labels


def sample_neighbours(edges, labels, steps):
    for _ in range(steps):
        seeds = rng.integers(len(edges), size=128)
        picked = edges[seeds[:, None], rng.integers(DEGREE, size=(len(seeds), 10))]
        nodes, positions = np.unique(picked, return_inverse=True)
        yield Sample(nodes, positions.reshape(picked.shape), labels[seeds])


def train(path, edges, labels, steps):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = nn.Linear(WIDTH, CLASSES).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    features = stloader.open(path).astype("float32")
    samples = sample_neighbours(edges, labels, steps)
    pairs = stloader.prefetch(features, samples, ids=lambda sample: sample.nodes)
    for step, (sample, x) in enumerate(pairs, 1):  # row i of x belongs to sample.nodes[i]
        scores = model(x[torch.as_tensor(sample.neighbours, device=device)].mean(1))
        y = torch.as_tensor(sample.labels, device=device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(scores, y).backward()
        optimizer.step()
        if step % 20 == 0 or step == steps:
            accuracy = (scores.argmax(1) == y).float().mean()
            print(f"step {step}: {len(x)} nodes fetched, accuracy {accuracy:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        train(file.name, *make_graph(file.name, args.nodes), args.steps)
