"""torchdata's nodes and SPDL, whose threads run our functions on the file as it is."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from .. import feeds
from ..blocks import Mapper
from ..machine import CORES
from ..results import Arena, need
from ..timing import Batches
from .contest import Contest, Feed


def torchdata_map(fetch: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Batches:
    from torchdata import nodes

    source = nodes.IterableWrapper(items)
    yield from nodes.Loader(nodes.ParallelMapper(source, fetch, threads, in_order=False))


def spdl_map(fetch: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Batches:
    from spdl.pipeline import PipelineBuilder

    stages = PipelineBuilder().add_source(items).pipe(fetch, concurrency=threads).add_sink(threads)
    pipeline = stages.build(num_threads=threads, max_failures=0)
    with pipeline.auto_stop():
        yield from pipeline


def compare(arena: Arena, peer: str, mapper: Mapper) -> None:
    contest = Contest(arena, peer)
    machine, rows, blocks = contest.machine, contest.rows, contest.blocks
    counts = sorted({max(CORES // 2, 1), CORES})
    fetch = functools.cache(lambda: feeds.take_from_memmap(machine, rows))

    def exact(threads: int) -> Batches:
        return feeds.upload(machine, mapper(fetch(), itertools.cycle(rows.order), threads))

    epoch = functools.partial(blocks.read, mapper)
    settings = ("direct", CORES), ("buffered", CORES)
    contest.cold_blocks(Feed(epoch, "{} reads, {} threads", settings), rows.path)
    contest.exact_shuffle(Feed(exact, "{} threads", [(count,) for count in counts]))


def torchdata(arena: Arena) -> None:
    need("torchdata")
    compare(arena, "torchdata", torchdata_map)


def spdl(arena: Arena) -> None:
    need("spdl")
    compare(arena, "SPDL", spdl_map)
