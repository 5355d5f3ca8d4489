#!/usr/bin/env python3
"""Trains on a dataset sorted by label with each shuffle, and compares held-out accuracy.

Exits with 1 if the block shuffle's mean is more than half a point below the exact shuffle's.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import stloader

TOLERANCE = 0.5  # points of accuracy


def read_whole(path):
    array = stloader.open(path)
    return next(iter(stloader.Loader(array, len(array), framework="numpy")))


def fields(images, labels):
    pixels = stloader.open(images)
    pixels = pixels.reshape(len(pixels), -1).normalize(0.1307, 0.3081, scale=1 / 255)
    return pixels, stloader.open(labels).astype("int64")


def accuracy(training, held_out, seed, epochs, **shuffle):
    loader = stloader.Loader(training, 64, seed=seed, device="cpu", **shuffle)
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(training[0].shape[1], 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))
    for _ in range(epochs):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            schedule.step()
    x, y = next(iter(stloader.Loader(held_out, len(held_out[0]), device="cpu")))
    return 100 * (model(x).argmax(1) == y).float().mean().item()


def compare(training, held_out, shuffles, seeds, epochs):
    means = {}
    for name, options in shuffles.items():
        scores = [accuracy(training, held_out, seed, epochs, **options) for seed in range(seeds)]
        means[name] = statistics.mean(scores)
        print(f"{name:6} mean {means[name]:6.2f}%, from {min(scores):.2f} to {max(scores):.2f}")
    return means["block"] - means["exact"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", help="such as MNIST's; the last fifth is held out")
    parser.add_argument("labels", help="from 0 to 9")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--windows", type=int, default=8, help="the data over the shuffle window")
    parser.add_argument("--block-rows", type=int, default=8)
    args = parser.parse_args()
    torch.set_num_threads(1)  # the model is too small for more

    images, labels = read_whole(args.images), read_whole(args.labels)
    split = len(images) * 4 // 5
    order = np.argsort(labels[:split], kind="stable")
    row_bytes = images[0].nbytes + labels[0].nbytes
    block = {
        "shuffle": "block",
        "block_bytes": args.block_rows * row_bytes,
        "shuffle_window": split // args.windows * row_bytes,
    }
    print(f"{split} rows sorted by label, {args.seeds} seeds, {args.epochs} epochs; {block}")
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "images.npy"), Path(folder, "labels.npy")
        np.save(paths[0], images[order])
        np.save(paths[1], labels[order])
        shuffles = {"exact": {"shuffle": True}, "block": block, "none": {"shuffle": False}}
        held_out = fields(images[split:], labels[split:])
        difference = compare(fields(*paths), held_out, shuffles, args.seeds, args.epochs)
    print(f"block - exact: {difference:+.2f} points")
    return int(difference < -TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
