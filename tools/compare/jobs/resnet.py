"""ResNet-18 from a folder of JPEG files in the page cache, with random crops and flips."""

import itertools
import math
import random
import shutil
import threading
from pathlib import Path
from typing import Any

import torch
from torch import nn

import stloader

from .. import feeds, photos
from ..machine import CORES, Machine
from ..results import OURS, Arena, Timing, need, require
from ..timing import Batches
from ..training import resnet18
from .job import Job, make_step

PHOTOS, BATCH, SIDE, CLASSES = 24_576, 256, 224, 100
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def random_resized_crop(image: torch.Tensor) -> torch.Tensor:
    """Two kernels, and much less time in Python than torchvision's transform takes."""
    _, height, width = image.shape
    area, ratio = height * width * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
    rows = min(math.ceil(math.sqrt(area / ratio)), height)
    columns = min(math.ceil(math.sqrt(area * ratio)), width)
    top, left = random.randint(0, height - rows), random.randint(0, width - columns)
    crop = image[None, :, top : top + rows, left : left + columns].float()
    return nn.functional.interpolate(crop, SIDE, mode="bilinear", antialias=True)


def decoded_by_torchvision(machine: Machine, root: Path, batch_size: int, threads: int) -> Batches:
    """Threads read the files, and decode, crop and flip them on the device, through nvJPEG."""
    from torchvision import datasets, io

    samples, local = datasets.ImageFolder(root).samples, threading.local()

    def load() -> list[torch.Tensor]:
        paths, labels = zip(*random.sample(samples, batch_size), strict=True)
        files = [io.read_file(path) for path in paths]
        images = io.decode_jpeg(files, io.ImageReadMode.RGB, machine.device)
        crops = torch.cat([*map(random_resized_crop, images)]).round_().byte()
        flips = torch.rand(batch_size, 1, 1, 1, device=machine.device) < 0.5
        return [crops.flip(3).where(flips, crops), torch.tensor(labels, device=machine.device)]

    def load_on_own_stream(_: int) -> list[torch.Tensor]:
        if not machine.gpu:
            return load()
        local.stream = getattr(local, "stream", None) or torch.cuda.Stream()
        with torch.cuda.stream(local.stream):
            batch = load()
        local.stream.synchronize()
        for tensor in batch:
            tensor.record_stream(torch.cuda.default_stream())
        return batch

    return feeds.on_threads(load_on_own_stream, itertools.count(), threads)


def run(arena: Arena) -> None:
    need("torchvision", "sklearn")
    machine = arena.machine
    root, batch_size = machine.folder / "job-photos", machine.scaled(BATCH, 2)
    photos.make_folder(root, machine.scaled(PHOTOS, CLASSES), CLASSES)
    sizes = [path.stat().st_size for path in root.glob("*/*")]
    torch.backends.cudnn.benchmark = True
    model = resnet18().to(machine.device, memory_format=torch.channels_last)
    mean, std = (255 * torch.tensor(x, device=machine.device)[:, None, None] for x in (MEAN, STD))
    side = machine.scaled(SIDE, 32)

    def loss_of(batch: Any) -> torch.Tensor:
        images = batch[0][..., :side, :side].contiguous(memory_format=torch.channels_last)
        return nn.functional.cross_entropy(model((images - mean) / std), batch[1])

    def check(batch: Any) -> None:
        """The crops are random, so this finds only gross faults. The tests compare the pixels."""
        images, labels = batch
        expected = (torch.uint8, (batch_size, 3, SIDE, SIDE))
        require((images.dtype, images.shape) == expected, "a batch has the wrong shape or dtype")
        require(images.flatten(1).any(1).all(), "an image is black")
        require(labels.min() >= 0 and labels.max() < CLASSES, "a label is no class")

    def ours(decoder: str, laps: int) -> Timing:
        folder = stloader.image_folder(root)
        images = folder.data.decode_image(decoder=decoder).random_resized_crop(SIDE).random_flip()
        feed = feeds.Ours(machine, [images, folder.labels], batch_size)
        return feed.time(lambda batches: job.time(batches, laps=laps))

    def dataloader() -> Timing:
        feeds.prepare_to_fork()
        loader = photos.torchvision_loader(root, batch_size, CORES)
        timing = job.time(feeds.upload(machine, feeds.epochs(loader)), CORES)
        timing.note = f"{CORES} workers"
        return timing

    def on_device(threads: int, laps: int) -> Timing:
        return job.time(decoded_by_torchvision(machine, root, batch_size, threads), threads, laps)

    step = make_step(machine, loss_of, torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9))
    batch_bytes = batch_size * sum(sizes) // len(sizes)
    job = Job(arena, "resnet", "ResNet-18 from JPEG files", batch_bytes, step, check)
    noise = torch.randint(256, (batch_size, 3, SIDE, SIDE), dtype=torch.uint8)
    labels = torch.randint(CLASSES, (batch_size,))
    job.add_on_device([[noise.to(machine.device), labels.to(machine.device)]])
    job.add_link()
    job.add(OURS, OURS, job.tuned, "decoder: {}", ours, ("auto",), ("cpu",))
    job.add("torchvision's DataLoader", "alternative", dataloader)
    name = "torchvision's decoder on the GPU"
    job.add(name, "alternative", job.tuned, "{} threads", on_device, (1,), (2,))
    job.decide()
    shutil.rmtree(root)  # or writing it out would slow the next case's disk
