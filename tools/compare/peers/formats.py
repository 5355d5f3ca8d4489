"""litdata, Mosaic streaming and WebDataset, which read formats of their own.

They pay in Python for each item, so an item is a whole block of the block shuffle. That is by far
their fastest way. Each shuffles the items in its own manner.
"""

import atexit
import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from remote_bench.peers import Litdata, Mosaic
from torch.utils.data import DataLoader

from .. import feeds
from ..blocks import PIECE_BLOCKS
from ..machine import CORES
from ..results import Arena, need
from ..timing import Batches
from .contest import Contest, Feed

SHARD_BLOCKS = 32
FEW, MANY = max(CORES // 4, 1), CORES
PROCESSES = [(0, "process"), (FEW, "process"), (MANY, "process")]


def compare(
    arena: Arena,
    peer: str,
    write: Callable[[Iterable[np.ndarray], Path, int], None],
    make_loader: Callable[..., Iterable[torch.Tensor]],
    settings: Sequence[tuple[int, str]],
) -> None:
    """`make_loader` takes the folder, the kind of worker, and DataLoader's arguments."""
    contest = Contest(arena, peer)
    blocks, folder = contest.blocks, contest.machine.folder / peer
    contest.rows.warm()
    os.sync()
    start = time.perf_counter()
    write(blocks.as_arrays(), folder, SHARD_BLOCKS * blocks.block_bytes)
    os.sync()
    contest.convert_seconds = time.perf_counter() - start

    def loader(workers: int, kind: str) -> Iterable[torch.Tensor]:
        feeds.prepare_to_fork()
        options = {"num_workers": workers, "pin_memory": contest.machine.gpu}
        if workers and kind == "process":
            options |= {"persistent_workers": True, "multiprocessing_context": "fork"}
        return make_loader(folder, kind, batch_size=PIECE_BLOCKS, **options)

    def endless(*setting: Any) -> Batches:
        pieces = loader(*setting)
        while True:
            yield from blocks.mixed(pieces)

    def epoch(*setting: Any) -> Batches:
        return blocks.mixed(loader(*setting))

    contest.cold_blocks(Feed(epoch, "{} {} workers", settings[1:]), folder)
    contest.warm_blocks(Feed(endless, "{} {} workers", settings))
    shutil.rmtree(folder)


def litdata(arena: Arena) -> None:
    need("litdata")
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"  # it would ask PyPI
    from litdata import StreamingDataLoader, StreamingDataset

    def make_loader(folder: Path, kind: str, **options: Any) -> Iterable[torch.Tensor]:
        dataset = StreamingDataset(str(folder), shuffle=True, drop_last=False)
        return StreamingDataLoader(dataset, backend=kind, **options)

    settings = [*PROCESSES, (FEW, "thread")]
    compare(arena, "litdata", Litdata.write, make_loader, settings)


def mosaic(arena: Arena) -> None:
    need("streaming")
    from streaming import StreamingDataset

    def make_loader(folder: Path, _: str, **options: Any) -> Iterable[torch.Tensor]:
        dataset = StreamingDataset(local=str(folder), shuffle=True, batch_size=PIECE_BLOCKS)
        return DataLoader(dataset, collate_fn=collate_rows, **options)

    # Mosaic removes its shared memory at exit, which a case never reaches.
    atexit._clear()
    try:
        compare(arena, "Mosaic", Mosaic.write, make_loader, PROCESSES)
    finally:
        atexit._run_exitfuncs()


def collate_rows(items: list[dict[str, Any]]) -> torch.Tensor:
    """One copy of each item's bytes. In a worker it goes straight into shared memory."""
    parts = [np.frombuffer(item["rows"], np.uint8) for item in items]
    size = sum(map(len, parts))
    if torch.utils.data.get_worker_info():
        piece = feeds.shared_tensor(size)
    else:
        piece = torch.empty(size, dtype=torch.uint8, pin_memory=torch.cuda.is_initialized())
    np.concatenate(parts, out=piece.numpy())
    return piece


def webdataset(arena: Arena) -> None:
    need("webdataset")
    import webdataset as wds

    def write(items: Iterable[np.ndarray], folder: Path, shard_bytes: int) -> None:
        folder.mkdir()
        with wds.ShardWriter(f"{folder}/%05d.tar", maxsize=shard_bytes, verbose=0) as writer:
            for number, item in enumerate(items):
                writer.write({"__key__": str(number), "rows": item.tobytes()})

    def make_loader(folder: Path, _: str, **options: Any) -> Iterable[torch.Tensor]:
        shards = sorted(map(str, folder.iterdir()))
        dataset = wds.WebDataset(shards, shardshuffle=len(shards), detshuffle=True, seed=0)
        return DataLoader(dataset, collate_fn=collate_rows, **options)

    compare(arena, "WebDataset", write, make_loader, PROCESSES)
