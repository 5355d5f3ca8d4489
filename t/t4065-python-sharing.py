#!/usr/bin/env python3
"""The argument `share`. t2460 tests what happens between the processes that share."""

from lib import support, tap
from lib.support import loader_on, np, stloader, warned

data = np.arange(1 << 19).reshape(-1, 64)
path = support.saved("rows.npy", data)


def after_one_epoch(**options):
    loader = loader_on("cpu", stloader.open(path), 512, **{"memory": "64MiB"} | options)
    support.same(np.concatenate([support.to_host(batch) for batch in loader]), data)
    return loader


@tap.test("a loader with share=True reads nothing that another holds, and share=False reads all")
def _():
    with after_one_epoch(share=True) as first:
        assert first.stats()["bytes_read"] >= data.nbytes
        with after_one_epoch(share=True) as second:
            tap.equal(second.stats()["bytes_read"], 0)
        with after_one_epoch(share=False) as private:
            assert private.stats()["bytes_read"] >= data.nbytes


@tap.test("share=True warns if the copy does not fit `memory`")
def _():
    with warned("share=True cannot be had"):
        after_one_epoch(share=True, memory="3MiB").close()


tap.done()
