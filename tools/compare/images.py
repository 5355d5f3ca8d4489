"""Photographs without a model: the loader alone, warm and cold, and listing a large folder."""

import functools
import io
import itertools
import mmap
import os
import shutil
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

import stloader

from . import bare_nvjpeg, feeds, photos
from .cold import require_disk
from .machine import CORES, GIB, MIB, Machine
from .results import OURS, Arena, Case, Comparison, Skipped, Timing, need, require
from .timing import Tuner, time_batches

BATCH, CLASSES, SHARDS = 256, 100, 32
WARM_PHOTOS, COLD_PHOTOS, LISTED_FILES = 12_288, 40_960, 1_300_000
LAP_SECONDS = 0.7
BARE = "bare nvJPEG"


def cropped(data: stloader.Array, decoder: str = "auto") -> stloader.Array:
    return data.decode_image(decoder=decoder).random_resized_crop(photos.CROP).random_flip()


def check_crops(batch: Any) -> None:
    """The crops are random, so this finds only gross faults. The tests compare the pixels."""
    require(batch[0].shape[1:] == (3, photos.CROP, photos.CROP), "a batch has the wrong shape")
    require(batch[0].flatten(1).any(1).all(), "an image is black")


class Sample:
    """One batch of photographs: its size, and what the decoder alone makes of it."""

    def __init__(self, machine: Machine) -> None:
        need("PIL", "sklearn")
        self.machine = machine
        self.batch = photos.make_photos(machine.scaled(BATCH, 2))
        self.batch_bytes = sum(map(len, self.batch))

    def time(self, batches: Any, check: Any = check_crops, **options: Any) -> Timing:
        options = {"seconds": LAP_SECONDS, "size": self.batch_bytes} | options
        return time_batches(self.machine, batches, check, **options)

    def time_bare(self) -> Timing:
        from PIL import Image

        if not self.machine.gpu:
            raise Skipped("it needs a GPU")
        expected = np.asarray(Image.open(io.BytesIO(self.batch[-1])), float)

        def check(images: torch.Tensor) -> None:
            require(np.abs(images[-1].cpu().numpy() - expected).mean() < 3, "an image is wrong")

        def measure(backend: str, in_flight: int, **options: Any) -> Timing:
            return self.time(bare_nvjpeg.batches(self.batch, backend, in_flight), check, **options)

        tuner = Tuner("{}, {} calls in flight", functools.partial(measure, seconds=0.2, laps=1))
        tuner.best(*itertools.product(bare_nvjpeg.BACKENDS, (1, 2)))
        return tuner.finish(measure)


def run_warm(arena: Arena) -> None:
    need("torchvision")
    machine, sample = arena.machine, Sample(arena.machine)
    root, batch_size = machine.folder / "warm-photos", len(sample.batch)
    photos.make_folder(root, machine.scaled(WARM_PHOTOS, CLASSES), CLASSES)
    folder = stloader.image_folder(root)

    def ours(decoder: str) -> Timing:
        fields = cropped(folder.data, decoder), folder.labels
        return feeds.Ours(machine, fields, batch_size).time(sample.time)

    def dataloader(workers: int, **options: Any) -> Timing:
        feeds.prepare_to_fork()
        loader = photos.torchvision_loader(root, batch_size, workers)
        return sample.time(feeds.upload(machine, feeds.epochs(loader)), group=workers, **options)

    def best_dataloader() -> Timing:
        tuner = Tuner("{} workers", functools.partial(dataloader, laps=1))
        tuner.best((CORES,), (max(CORES - 2, 1),))
        return tuner.finish(dataloader)

    title = "Random resized crops of photographs in RAM"
    comparison = Comparison(arena, "images", title, sample.batch_bytes)
    comparison.add(OURS, OURS, ours, "auto")
    comparison.add(BARE, "ceiling", sample.time_bare)
    comparison.target(0.7, BARE)
    comparison = Comparison(arena, "images-cpu", f'{title}, with decoder="cpu"', sample.batch_bytes)
    comparison.add(OURS, OURS, ours, "cpu")
    comparison.add("torchvision's DataLoader", "alternative", best_dataloader)
    comparison.target(1.5, *comparison.alternatives())
    shutil.rmtree(root)


def write_shards(root: Path, count: int) -> list[Path]:
    files = photos.make_photos(count)

    def write(shard: int) -> Path:
        path = root / f"{shard:02}.tar"
        with tarfile.open(path, "w") as tar:
            for number in range(shard, count, SHARDS):
                for key, data in ("jpg", files[number]), ("cls", b"%d" % (number % CLASSES)):
                    header = tarfile.TarInfo(f"{number:07}.{key}")
                    header.size = len(data)
                    tar.addfile(header, io.BytesIO(data))
        return path

    root.mkdir()
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(write, range(SHARDS)))


def evict(paths: Any) -> None:
    for path in paths:
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_disk(shards: list[Path]) -> Timing:
    def read(path: Path) -> int:
        descriptor, total = os.open(path, os.O_RDONLY | os.O_DIRECT), 0
        with mmap.mmap(-1, 4 * MIB) as buffer:
            while got := os.readv(descriptor, [buffer]):
                total += got
        os.close(descriptor)
        return total

    start = time.perf_counter()
    with ThreadPoolExecutor(16) as pool:
        total = sum(pool.map(read, shards))
    return Timing([total / (time.perf_counter() - start)], note="direct reads of 4 MiB, 16 threads")


def time_cold_epoch(machine: Machine, data: Any, labels: Any, paths: Any, shuffle: Any) -> Timing:
    """One epoch, from the start of the loader's threads. Its budget keeps no rows."""
    evict(paths)
    options = {"shuffle": shuffle, "device": machine.device, "memory": GIB, "with_index": True}
    with stloader.Loader((cropped(data), labels), machine.scaled(BATCH, 2), **options) as loader:
        batches, seen = iter(loader), []
        start, cpu_start = time.perf_counter(), time.process_time()
        for batch, ids in batches:  # noqa: B007
            seen.append(ids.clone())
        machine.synchronize()
        seconds = time.perf_counter() - start
        cores, note = (time.process_time() - cpu_start) / seconds, f"io: {loader.stats()['io']}"
    check_crops(batch)
    require(torch.cat(seen).unique().numel() == len(data), "the epoch missed some rows")
    return Timing([data.nbytes / seconds], cores, note)


def run_cold(arena: Arena) -> None:
    machine, sample = arena.machine, Sample(arena.machine)
    require_disk(machine)
    count, root = machine.scaled(COLD_PHOTOS, CLASSES), machine.folder / "cold-photos"
    photos.make_folder(root / "folder", count, CLASSES)
    shards = write_shards(root / "shards", count)
    os.sync()
    folder, members = stloader.image_folder(root / "folder"), stloader.open_all(shards)
    sources = {
        "folder": (folder.data, folder.labels, folder.paths, True),
        "tar": (members["jpg"], members["cls"], shards, True),
        "tar-blocks": (members["jpg"], members["cls"], shards, "block"),
    }
    limits: dict[str, Any] = {}
    for name, source in sources.items():
        title = f"An epoch of photographs from the disk: {name}"
        comparison = Comparison(arena, f"images-cold-{name}", title, sample.batch_bytes)
        comparison.add(OURS, OURS, time_cold_epoch, machine, *source)
        for record in limits.values():
            comparison.enter(record)
        if not limits:
            comparison.add("the disk", "ceiling", time_disk, shards)
            comparison.add(BARE, "ceiling", sample.time_bare)
            limits = {key: comparison.contenders[key] for key in ("the disk", BARE)}
        comparison.target(0.8, *comparison.names("ceiling"), pick=min)
    shutil.rmtree(root)


def run_listing(arena: Arena) -> None:
    """The rates count a file as a byte."""
    need("torchvision")
    from torchvision.datasets import ImageFolder

    root, classes = arena.machine.folder / "listed", arena.machine.scaled(1000, 2)
    count = arena.machine.scaled(LISTED_FILES) // classes * classes
    for label in range(classes):
        (root / f"n{label:08}").mkdir(parents=True)
        for number in range(count // classes):
            os.mknod(root / f"n{label:08}" / f"n{label:08}_{number}.JPEG")

    def measure(open_folder: Any) -> Timing:
        start = time.perf_counter()
        found = len(open_folder(root))
        seconds = time.perf_counter() - start
        require(found == count, f"{found} files were found, of {count}")
        return Timing([count / seconds], note=f"{seconds:.2f} s")

    comparison = Comparison(arena, "images-listing", f"Opening a folder of {count:,} files", count)
    comparison.add(OURS, OURS, measure, stloader.image_folder)
    comparison.add("torchvision's ImageFolder", "alternative", measure, ImageFolder)
    shutil.rmtree(root)


CASES = [
    Case("images", 120, run_warm),
    Case("images-cold", 150, run_cold),
    Case("images-listing", 300, run_listing),
]
