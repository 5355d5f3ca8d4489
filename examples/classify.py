"""Trains an image classifier on IDX files, such as MNIST's, and tests it on their last fifth.

python examples/classify.py [IMAGES LABELS]
"""

import argparse
import struct
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import stloader


def make_data(folder, count=2000):
    """Noisy images, each with a bright bar whose height is its label."""
    rng = np.random.default_rng(0)
    labels = rng.integers(10, size=count, dtype=np.uint8)
    images = rng.integers(160, size=(count, 28, 28), dtype=np.uint8)
    images[np.arange(count), 4 + 2 * labels] += 90
    for name, array in ("images", images), ("labels", labels):
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        Path(folder, name).write_bytes(header + array.tobytes())
    return Path(folder, "images"), Path(folder, "labels")


def train(images_path, labels_path, epochs):
    images = stloader.open(images_path).normalize(0.1307, 0.3081, scale=1 / 255)[:, None]
    labels = stloader.open(labels_path).astype("int64")
    split = len(images) * 4 // 5
    training = stloader.Loader((images[:split], labels[:split]), batch_size=64, shuffle=True)
    held_out = stloader.Loader((images[split:], labels[split:]), batch_size=500)

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2), nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2), nn.ReLU(),
        nn.Flatten(), nn.Linear(32 * 5 * 5, 10),
    ).to("cuda" if torch.cuda.is_available() else "cpu")  # fmt: skip
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * len(training))

    for epoch in range(epochs):
        for x, y in training:  # already on the GPU, if there is one
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            right = sum((model(x).argmax(1) == y).sum() for x, y in held_out)
        print(f"epoch {epoch}: held-out accuracy {int(right) / len(held_out.dataset):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", nargs="?", help="28x28 images; by default, made-up ones")
    parser.add_argument("labels", nargs="?")
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    if args.images and not args.labels:
        parser.error("give the labels too")
    with tempfile.TemporaryDirectory() as folder:
        train(*((args.images, args.labels) if args.images else make_data(folder)), args.epochs)
