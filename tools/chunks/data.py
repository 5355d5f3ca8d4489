"""Writes the datasets. Each repeats 128 MiB or less of generated rows, which is far more than a
codec looks back, so that it compresses as fresh rows would and takes little time to write."""

import os
import shutil
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

MIB = 1 << 20
WIDTH = 1024  # float32 or int32, so a row has 4 KiB
CHUNK_ROWS = 256
POOL_CHUNKS = 64
GENES = 20_000
SHARD_ENTRIES = 1 << 23


@dataclass
class Dataset:
    path: Path
    rows: int
    expected: Callable[[np.ndarray], np.ndarray]  # from row ids to rows
    key: str | list[str] | None = None
    codec: str | None = None
    samples: list[bytes] = field(default_factory=list)  # some of the stored chunks
    batch_size: int = 1024
    block_rows: int = CHUNK_ROWS
    window_rows: int = 128 * CHUNK_ROWS

    @property
    def row_bytes(self) -> int:
        return self.expected(np.zeros(1, int)).nbytes

    def files(self) -> list[Path]:
        return (
            [self.path] if self.path.is_file() else list(filter(Path.is_file, self.path.rglob("*")))
        )

    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.files())

    def evict(self) -> None:
        for path in self.files():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measurements() -> np.ndarray:
    """Rows like a sensor's or a weather model's: smooth, with noise, and rounded to 1/1024."""
    rng = np.random.default_rng(0)
    steps = rng.standard_normal((POOL_CHUNKS * CHUNK_ROWS, WIDTH), np.float32)
    return np.round(steps.cumsum(axis=1) * 1024) / 1024


def repeated(pool: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda ids: pool[ids % len(pool)]


def count_rows(size: int, pool: np.ndarray) -> int:
    return max(size // pool.nbytes, 1) * len(pool)


def hdf5(folder: Path, size: int) -> Dataset:
    """gzip after the byte shuffle, as NetCDF-4 has it."""
    import h5py

    def encode(chunk: np.ndarray) -> bytes:
        return zlib.compress(chunk.view("u1").reshape(-1, 4).T.tobytes(), 4)

    pool, path = measurements(), folder / "gzip.h5"
    rows = count_rows(size, pool)
    with ThreadPoolExecutor() as threads:
        chunks = list(threads.map(encode, np.split(pool, POOL_CHUNKS)))
    with h5py.File(path, "w") as file:
        options = {"chunks": (CHUNK_ROWS, WIDTH), "compression": "gzip", "shuffle": True}
        data = file.create_dataset("x", (rows, WIDTH), "f4", **options)
        for number, row in enumerate(range(0, rows, CHUNK_ROWS)):
            data.id.write_direct_chunk((row, 0), chunks[number % POOL_CHUNKS])
    return Dataset(path, rows, repeated(pool), "x", "zlib", chunks)


def zarr_files(folder: Path, size: int) -> Dataset:
    """Zarr 2 with its default codec, Blosc with LZ4, and a file for each chunk."""
    import numcodecs
    import zarr

    pool, path = measurements(), folder / "blosc.zarr"
    rows, blosc = count_rows(size, pool), numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)
    options = {"zarr_format": 2, "chunks": (CHUNK_ROWS, WIDTH), "compressors": blosc}
    zarr.create_array(path, shape=(rows, WIDTH), dtype="f4", **options)
    chunks = [bytes(blosc.encode(chunk)) for chunk in np.split(pool, POOL_CHUNKS)]
    for number in range(rows // CHUNK_ROWS):
        (path / f"{number}.0").write_bytes(chunks[number % POOL_CHUNKS])
    return Dataset(path, rows, repeated(pool), None, "blosc", chunks)


def zarr_shards(folder: Path, size: int) -> Dataset:
    """Zarr 3 with its default codec, zstd, in shards of 64 chunks."""
    import zarr

    pool, path = measurements(), folder / "zstd.zarr"
    rows, options = count_rows(size, pool), {"chunks": (CHUNK_ROWS, WIDTH), "shards": pool.shape}
    zarr.create_array(path, shape=(rows, WIDTH), dtype="f4", **options)[: len(pool)] = pool
    for number in range(1, rows // len(pool)):
        shutil.copytree(path / "c/0", path / f"c/{number}")
    shard = (path / "c/0/0").read_bytes()
    index = np.frombuffer(shard[-16 * POOL_CHUNKS - 4 : -4], "<u8").reshape(-1, 2).tolist()
    chunks = [shard[offset : offset + length] for offset, length in index]
    return Dataset(path, rows, repeated(pool), None, "zstd", chunks)


def cells(folder: Path, size: int) -> Dataset:
    """Counts of genes in cells, in the layout that annbatch asks for: a CSR matrix in sharded Zarr.
    `size` is four times that of the sparse data."""
    import scipy.sparse
    import zarr

    rng = np.random.default_rng(0)
    chances = 1 / (np.arange(GENES) + 300.0)
    chances = rng.permutation(chances * 1500 / chances.sum()).astype("f4")
    pool = scipy.sparse.csr_matrix(rng.random((6000, GENES), np.float32) < chances)
    offsets = np.append(pool.indptr[pool.indptr < SHARD_ENTRIES], SHARD_ENTRIES)
    parts = {
        "data": rng.geometric(0.5, SHARD_ENTRIES).astype("f4"),
        "indices": pool.indices[:SHARD_ENTRIES].astype("i4"),
    }
    pool = scipy.sparse.csr_matrix((*parts.values(), offsets), (len(offsets) - 1, GENES))
    shards, path = max(size // 4 // (8 * SHARD_ENTRIES), 1), folder / "cells.zarr"
    rows = shards * pool.shape[0]
    group = zarr.open_group(path, mode="w").create_group("X")
    group.attrs.update(
        {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": [rows, GENES]}
    )
    options = {"chunks": (32768,), "shards": (SHARD_ENTRIES,)}
    options["compressors"] = zarr.codecs.BloscCodec(cname="lz4", clevel=3, shuffle="shuffle")
    for name, values in parts.items():
        shape = (shards * SHARD_ENTRIES,)
        group.create_array(name, shape=shape, dtype=values.dtype, **options)[: len(values)] = values
        for number in range(1, shards):
            shutil.copy(path / f"X/{name}/c/0", path / f"X/{name}/c/{number}")
    group.create_array("indptr", data=np.append(0, np.tile(np.diff(offsets), shards).cumsum()))
    return Dataset(
        path,
        rows,
        lambda ids: pool[ids % pool.shape[0]].toarray(),
        "X",
        block_rows=128,
        window_rows=4096,
    )


def write_parquet(path: Path, columns: dict, pool: np.ndarray, size: int, group_rows: int) -> int:
    """Files with pyarrow's defaults, each of which ends in a short row group. Returns the rows."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path.mkdir()
    pq.write_table(pa.table(columns), path / "0.parquet", row_group_size=group_rows)
    rows = count_rows(size, pool)
    for number in range(1, rows // len(pool)):
        shutil.copy(path / "0.parquet", path / f"{number}.parquet")
    return rows


def tokens(folder: Path, size: int) -> Dataset:
    """Rows of 1,024 tokens by Zipf's law, in row groups of 1,000 as Hugging Face writes them."""
    import pyarrow as pa

    rng, path = np.random.default_rng(0), folder / "tokens"
    pool = (50_000 ** rng.random((16_400, WIDTH), np.float32)).astype("i4")
    column = pa.FixedSizeListArray.from_arrays(pool.ravel(), WIDTH)
    rows = write_parquet(path, {"tokens": column}, pool, size, 1000)
    return Dataset(path, rows, repeated(pool), "tokens", block_rows=1000)


def clicks(folder: Path, size: int) -> Dataset:
    """A recommender's table: 26 columns of int64 ids, with from 10 to 10 million values each."""
    rng, path = np.random.default_rng(0), folder / "clicks"
    pool = (np.geomspace(10, 1e7, 26) ** rng.random((600_000, 26))).astype("i8")
    columns = {f"C{number}": column for number, column in enumerate(pool.T.copy())}
    rows = write_parquet(path, columns, pool, size, 65_536)
    options = {"batch_size": 16_384, "block_rows": 65_536, "window_rows": 16 * 65_536}
    return Dataset(path, rows, repeated(pool), list(columns), **options)
