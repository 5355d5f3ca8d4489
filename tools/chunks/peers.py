"""Other loaders, each with stloader's shuffle: a batch mixes all the blocks of one window.

Each function yields settings: a name, and a function that starts an epoch of batches on the device.
"""

import importlib.util
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from .ceilings import CORES
from .data import WIDTH, Dataset

Settings = Iterator[tuple[str, Callable[[], Iterable[torch.Tensor]]]]
WindowReader = Callable[[list[slice], np.ndarray], None]


class Windows(torch.utils.data.IterableDataset):
    """Each worker decodes whole chunks into a window of its own, and deals out shuffled batches."""

    def __init__(self, data: Dataset, open_reader: Callable[[Dataset], WindowReader]) -> None:
        self.data, self.open_reader, self.read = data, open_reader, None
        self.rng = np.random.default_rng(0)  # the same in every worker

    def __iter__(self) -> Iterator[torch.Tensor]:
        data, worker = self.data, torch.utils.data.get_worker_info()
        if self.read is None:
            self.read = self.open_reader(data)
            self.window = np.empty((data.window_rows, WIDTH), "f4")
        starts = self.rng.permutation(range(0, data.rows, data.block_rows))
        groups = np.array_split(starts, max(data.rows // data.window_rows, 1))
        for group in groups[worker.id :: worker.num_workers]:
            self.read([slice(at, at + data.block_rows) for at in group.tolist()], self.window)
            order = torch.randperm(len(group) * data.block_rows)
            for ids in order.split(data.batch_size):
                batch = torch.empty(0).set_(torch.UntypedStorage._new_shared(len(ids) * WIDTH * 4))
                yield torch.index_select(
                    torch.from_numpy(self.window), 0, ids, out=batch.view(-1, WIDTH)
                )


def places(blocks: list[slice]) -> Iterator[tuple[slice, slice]]:
    """Each block, and where it goes in the window."""
    for number, block in enumerate(blocks):
        length = block.stop - block.start
        yield block, slice(number * length, (number + 1) * length)


def open_h5py(data: Dataset) -> WindowReader:
    import h5py

    array = h5py.File(data.path)[data.key]

    def read(blocks: list[slice], window: np.ndarray) -> None:
        for block, place in places(blocks):
            array.read_direct(window, block, place)

    return read


def use_fastest_zarr() -> str:
    """Takes the codec pipeline in Rust if it is installed, as annbatch advises."""
    import zarr

    if not importlib.util.find_spec("zarrs"):
        return "without zarrs"
    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    return "with zarrs"


def open_zarr(data: Dataset) -> WindowReader:
    import zarr

    array, buffers = zarr.open_array(data.path, mode="r"), zarr.core.buffer.cpu.NDBuffer

    def read(blocks: list[slice], window: np.ndarray) -> None:
        for block, place in places(blocks):
            array.get_basic_selection(block, out=buffers.from_numpy_array(window[place]))

    return read


def open_tensorstore(data: Dataset) -> WindowReader:
    import tensorstore

    driver = "zarr3" if (data.path / "zarr.json").exists() else "zarr"
    array = tensorstore.open({"driver": driver, "kvstore": f"file://{data.path}"}).result()

    def read(blocks: list[slice], window: np.ndarray) -> None:
        target = tensorstore.array(window, copy=False, write=True)
        for copy in [target[place].write(array[block]) for block, place in places(blocks)]:
            copy.result()

    return read


def data_loaders(data: Dataset, device: str, open_reader: Any, note: str = "") -> Settings:
    for workers in dict.fromkeys([CORES, max(CORES // 2, 1)]):
        loader = torch.utils.data.DataLoader(
            Windows(data, open_reader),
            batch_size=None,
            num_workers=workers,
            prefetch_factor=data.window_rows // data.batch_size // 2,
            persistent_workers=True,
            pin_memory=device == "cuda",
            in_order=False,
        )
        yield (
            f"{workers} workers {note}",
            lambda loader=loader: (batch.to(device, non_blocking=True) for batch in loader),
        )
        del loader


def over_h5py(data: Dataset, device: str) -> Settings:
    return data_loaders(data, device, open_h5py)


def over_zarr(data: Dataset, device: str) -> Settings:
    return data_loaders(data, device, open_zarr, use_fastest_zarr())


def over_tensorstore(data: Dataset, device: str) -> Settings:
    return data_loaders(data, device, open_tensorstore)


def annbatch(data: Dataset, device: str) -> Settings:
    """A sparse batch crosses to the device as it is, and is made dense there."""
    import annbatch
    import anndata
    import zarr

    note, stored = use_fastest_zarr(), zarr.open(data.path, mode="r")
    matrix = anndata.io.sparse_dataset(stored[data.key]) if data.key else stored
    has_cupy = device == "cuda" and importlib.util.find_spec("cupy") is not None
    for windows in 1, 4:
        loader = annbatch.Loader(
            batch_size=data.batch_size,
            chunk_size=data.block_rows,
            preload_nchunks=windows * data.window_rows // data.block_rows,
            shuffle=True,
            preload_to_gpu=has_cupy,
            to="torch",
        ).add_dataset(matrix)
        yield (
            f"{windows} x the window, {'with' if has_cupy else 'without'} CuPy, {note}",
            lambda loader=loader: (batch["X"].to(device).to_dense() for batch in loader),
        )
