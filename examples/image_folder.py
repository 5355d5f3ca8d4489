"""Trains a classifier on a folder of images, and tests it on another.

python examples/image_folder.py [TRAIN VALIDATION] [--dataloader]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

import stloader

SIDE, BATCH, SCALE = 32, 64, (0.5, 1)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make_data(folder):
    """JPEGs of various sizes, each with one shape in a random colour on noise."""
    from PIL import Image, ImageDraw

    rng = np.random.default_rng(0)
    for split, count in ("train", 1600), ("validation", 400):
        for number in range(count):
            height, width = rng.integers(48, 72, 2)
            image = Image.fromarray(rng.integers(140, size=(height, width, 3), dtype=np.uint8))
            corners = (3, 4, 6, 40)[number % 4]
            circle = *(np.array([width, height]) / 2 + rng.uniform(-4, 4, 2)), rng.uniform(12, 18)
            colour = tuple(rng.integers(110, 256, 3))
            ImageDraw.Draw(image).regular_polygon(circle, corners, rng.uniform(-15, 15), colour)
            path = Path(folder, split, f"{corners} corners", f"{number}.jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path)
    return Path(folder, "train"), Path(folder, "validation")


def with_stloader(train_root, validation_root, seed):
    def loader(images, labels, **options):
        normalized = images.normalize(MEAN, STD, scale=1 / 255, axis=1)
        return stloader.Loader((normalized, labels), BATCH, **options)

    train = stloader.image_folder(train_root)
    validation = stloader.image_folder(validation_root, train.classes)
    crops = train.data.decode_image().random_resized_crop(SIDE, SCALE).random_flip()
    middles = validation.data.decode_image().resize(SIDE + 4).center_crop(SIDE)
    training = loader(crops, train.labels, shuffle=True, seed=seed)
    return training, loader(middles, validation.labels), len(train.classes)


def with_dataloader(train_root, validation_root, _seed):
    """The same with torchvision, for comparison."""
    from torchvision import datasets, transforms

    def loader(root, *steps, **options):
        steps = [*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
        folder = datasets.ImageFolder(root, transforms.Compose(steps))
        return torch.utils.data.DataLoader(folder, BATCH, **options)

    crops = transforms.RandomResizedCrop(SIDE, SCALE), transforms.RandomHorizontalFlip()
    training = loader(train_root, *crops, shuffle=True)
    held_out = loader(validation_root, transforms.Resize(SIDE + 4), transforms.CenterCrop(SIDE))
    return training, held_out, len(training.dataset.classes)


def train(training, held_out, classes, epochs):
    def layer(inputs, outputs):
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())

    model = nn.Sequential(
        layer(3, 16), layer(16, 32), layer(32, 64), nn.Flatten(), nn.Linear(SIDE**2, classes)
    ).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * len(training))
    for _ in range(epochs):
        for x, y in training:  # stloader's batches are on the device already
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x.to(DEVICE)), y.to(DEVICE)).backward()
            optimizer.step()
            schedule.step()
    model.eval()
    with torch.no_grad():
        right = torch.cat([model(x.to(DEVICE)).argmax(1) == y.to(DEVICE) for x, y in held_out])
    print(f"held-out accuracy {right.float().mean():.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="*", help="each has a folder for each class")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dataloader", action="store_true", help="load with torchvision instead")
    args = parser.parse_args()
    if len(args.folders) not in (0, 2):
        parser.error("give a folder for training and one for validation")
    torch.manual_seed(args.seed)
    with tempfile.TemporaryDirectory() as scratch:
        load = with_dataloader if args.dataloader else with_stloader
        train(*load(*(args.folders or make_data(scratch)), args.seed), args.epochs)
