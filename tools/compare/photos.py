"""A folder of photographs, and the DataLoader that people read one with."""

import concurrent.futures
import io
import os
from pathlib import Path

import numpy as np

WIDTH, HEIGHT = 500, 375  # the commonest size in ImageNet
DISTINCT = 256  # the files repeat after this many
QUALITY = 96
CROP = 224


def make_photo(number: int) -> bytes:
    """A JPEG of about 110 kB: a part of one of scikit-learn's two photographs, with some grain."""
    from PIL import Image
    from sklearn.datasets import load_sample_image

    random = np.random.default_rng(number)
    whole = Image.fromarray(load_sample_image(("china.jpg", "flower.jpg")[number % 2]))
    height = random.uniform(0.8, 1) * whole.height
    width = height * WIDTH / HEIGHT
    left, top = random.uniform(0, [whole.width - width, whole.height - height])
    part = whole.resize((WIDTH, HEIGHT), box=(left, top, left + width, top + height))
    grainy = np.asarray(part) + random.normal(0, 5, (HEIGHT, WIDTH, 1))
    file = io.BytesIO()
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=QUALITY)
    return file.getvalue()


def make_photos(count: int) -> list[bytes]:
    with concurrent.futures.ThreadPoolExecutor() as pool:
        distinct = list(pool.map(make_photo, range(min(count, DISTINCT))))
    return [distinct[number % DISTINCT] for number in range(count)]


def make_folder(root: Path, count: int, classes: int = 100) -> None:
    """Writes `count` photographs into a folder for each class."""
    photos = make_photos(count)

    def write_class(label: int) -> None:
        folder = root / f"class{label:04}"
        folder.mkdir(parents=True)
        for number in range(label, count, classes):
            (folder / f"{number:07}.jpg").write_bytes(photos[number])

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(write_class, range(min(classes, count))))


def torchvision_loader(root: Path, batch_size: int, workers: int):
    """Shuffled batches of uint8 random resized crops, and their labels.

    The workers decode with torchvision, which is faster than Pillow, and leave the conversion to
    floats to the GPU.
    """
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    steps = v2.Compose([v2.RandomResizedCrop(CROP), v2.RandomHorizontalFlip()])
    return torch.utils.data.DataLoader(
        datasets.ImageFolder(root, steps, loader=_decode),
        batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=True,
        pin_memory=torch.cuda.is_available(),
    )


def _decode(path: str):
    from torchvision.io import decode_image

    return decode_image(path, mode="RGB")
