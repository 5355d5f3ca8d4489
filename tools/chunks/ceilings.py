"""What the disk, the bare codec and pyarrow's unshuffled scan can do, in decoded bytes a second."""

import ctypes
import mmap
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from .data import CHUNK_ROWS, MIB, WIDTH, Dataset

CORES = len(os.sched_getaffinity(0))
CHUNK_BYTES = CHUNK_ROWS * WIDTH * 4


def time_threads(count: int, work: Callable[[int], int]) -> float:
    """Runs `work(0)` to `work(count - 1)` side by side. Each returns the bytes that it has done."""
    start = time.perf_counter()
    with ThreadPoolExecutor(count) as threads:
        done = sum(threads.map(work, range(count)))
    return done / (time.perf_counter() - start)


def disk(data: Dataset) -> float:
    """Direct reads of all the files, 32 of up to 2 MiB at once."""
    reads = [(path, at) for path in data.files() for at in range(0, path.stat().st_size, 2 * MIB)]

    def work(first: int) -> int:
        done, buffer = 0, mmap.mmap(-1, 2 * MIB)
        for path, offset in reads[first::32]:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
            done += os.preadv(descriptor, [buffer], offset)
            os.close(descriptor)
        return done

    return time_threads(32, work) * data.rows * data.row_bytes / data.stored_bytes()


def make_decoder(codec: str) -> Callable[[bytes], bool]:
    """One call of the library that stloader uses, into one buffer. zlib's does not unshuffle."""
    out, size, pointer = ctypes.create_string_buffer(CHUNK_BYTES), ctypes.c_size_t, ctypes.c_void_p
    if codec == "zstd":
        zstd = ctypes.CDLL("libzstd.so.1").ZSTD_decompress
        return lambda chunk: zstd(out, size(CHUNK_BYTES), chunk, size(len(chunk))) == CHUNK_BYTES
    if codec == "blosc":
        blosc = ctypes.CDLL("libblosc.so.1").blosc_decompress_ctx
        return lambda chunk: blosc(chunk, out, size(CHUNK_BYTES), 1) == CHUNK_BYTES
    deflate = ctypes.CDLL("libdeflate.so.0")
    deflate.libdeflate_alloc_decompressor.restype = pointer
    state, inflate = (
        pointer(deflate.libdeflate_alloc_decompressor()),
        deflate.libdeflate_zlib_decompress,
    )
    return lambda chunk: not inflate(state, chunk, size(len(chunk)), out, size(CHUNK_BYTES), None)


def codec(data: Dataset, seconds: float) -> float:
    """A thread for each core decodes chunks that are in memory."""
    deadline = time.perf_counter() + seconds

    def work(first: int) -> int:
        decode, count = make_decoder(data.codec), 0
        while time.perf_counter() < deadline:
            if not decode(data.samples[(first * 4 + count) % len(data.samples)]):
                raise RuntimeError(f"{data.codec} cannot decode a chunk")
            count += 1
        return count * CHUNK_BYTES

    return time_threads(CORES, work)


def scan(data: Dataset) -> tuple[float, str]:
    """The better of pyarrow's own scanner and a thread for each core. Rows stay on the host."""
    import pyarrow.dataset
    import pyarrow.parquet as pq

    def scanner() -> int:
        batches = pyarrow.dataset.dataset(data.path).to_batches(fragment_readahead=CORES)
        return sum(batch.num_rows for batch in batches)

    def by_file(path: os.PathLike) -> int:
        file = pq.ParquetFile(path)
        groups = range(file.num_row_groups)
        return sum(file.read_row_group(group, use_threads=False).num_rows for group in groups)

    def threads() -> int:
        with ThreadPoolExecutor(CORES) as pool:
            return sum(pool.map(by_file, data.files()))

    results = []
    for way in scanner, threads, scanner, threads:
        data.evict()
        start = time.perf_counter()
        rows = way()
        results.append((rows * data.row_bytes / (time.perf_counter() - start), way.__name__))
    return max(results)
