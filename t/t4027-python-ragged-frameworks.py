#!/usr/bin/env python3
"""Ragged and padded batches in each framework, in nested fields, and as the input of a bag."""

import collections
import os
import warnings

from lib import ragged, support, tap
from lib.ragged import joined, padded, same_batch
from lib.support import loader_on, np, refused, same, stloader, test_on_devices

warnings.simplefilter("error", RuntimeWarning)
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

VALUES, OFFSETS, ROWS = ragged.some_rows(24, 12)
rows = stloader.ragged(stloader.open(support.saved("values.npy", VALUES)), OFFSETS)
EMPTY = int(np.diff(OFFSETS).argmin())
BATCHES = [[3, 1, 4], [EMPTY], [], list(range(24))]


def check_framework(framework, device, tensor_type, fetch=support.to_host):
    fields = rows, rows.pad(), rows[:, 1:].astype("float32")
    loader = stloader.Loader(
        fields, batch_sampler=BATCHES, with_index=True, framework=framework, device=device
    )
    for expected, ((first, dense, last), ids) in zip(BATCHES, loader, strict=True):
        assert all(isinstance(each, tensor_type) for each in (*first[:2], dense, *last[:2]))
        tap.equal(fetch(ids).tolist(), expected)
        chosen = [ROWS[i] for i in expected]
        same_batch(first, joined(chosen, VALUES), fetch)
        same_batch(dense, padded(chosen, VALUES), fetch)
        same_batch(last, joined([r[1:].astype("f4") for r in chosen], VALUES.astype("f4")), fetch)


@test_on_devices("PyTorch")
def _(device):
    torch = tap.need("torch")
    check_framework("torch", device, torch.Tensor)
    batch = next(iter(stloader.Loader(rows.astype("float8_e5m2"), 4, device=device)))
    tap.equal((batch.values.dtype, batch.offsets.dtype), (torch.float8_e5m2, torch.int32))


@test_on_devices("DLPack")
def _(device):
    torch = tap.need("torch")
    check_framework(
        "dlpack", device, stloader.DLPackTensor, lambda x: support.to_host(torch.from_dlpack(x))
    )


@test_on_devices("JAX")
def _(device):
    jax = tap.need("jax")
    if device == "cuda" and jax.default_backend() != "gpu":
        raise tap.Missing("jax", "JAX sees no GPU")
    check_framework("jax", device, jax.Array)


@tap.test("CuPy")
def _():
    support.need_gpu()
    check_framework("cupy", "cuda", tap.need("cupy").ndarray)


@tap.test("JAX shards padded rows and replicates ragged ones, but cannot divide those")
def _():
    jax = tap.need("jax")
    mesh = jax.sharding.Mesh(jax.devices("cpu"), "rows")
    divided = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
    whole = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
    batch = next(iter(stloader.Loader(rows.pad(), 4, framework="jax", device=divided)))
    same(batch, padded(ROWS[:4], VALUES))
    tap.equal([len(shard.data) for shard in batch.addressable_shards], [2, 2])
    batch = next(iter(stloader.Loader(rows, 4, framework="jax", device=whole)))
    same_batch(batch, joined(ROWS[:4], VALUES))
    tap.equal(len(batch.offsets.devices()), 2)
    with refused(ValueError, "ragged", "pad or pack"):
        stloader.Loader(rows, 4, framework="jax", device=divided)


@test_on_devices("fields nest, and transform, peek and prefetch see the same Ragged")
def _(device):
    pair = collections.namedtuple("Pair", "head mask")
    fields = {"a": [rows, pair(rows[:, :2], rows.pad().mask())], "n": stloader.open(np.arange(24))}
    loader = loader_on(device, fields, 5, shuffle=True, transform=lambda batch: [batch])
    peeked, batches = loader.peek(), list(loader)
    tap.equal(peeked[0]["n"].tolist(), batches[0][0]["n"].tolist())
    for (batch,) in peeked, *batches:
        chosen, (whole, inner) = [ROWS[i] for i in batch["n"].tolist()], batch["a"]
        same_batch(whole, joined(chosen, VALUES))
        same_batch(inner.head, joined([row[:2] for row in chosen], VALUES))
        same(inner.mask, (padded(chosen, VALUES) > 0).astype(np.int64))
    pairs = list(stloader.prefetch(rows, BATCHES, device=device, framework="dlpack"))
    expected = [(ids, (sum(len(ROWS[i]) for i in ids),)) for ids in BATCHES]
    tap.equal([(ids, batch.values.shape) for ids, batch in pairs], expected)


@test_on_devices("the DataLoader gives a Ragged, also through accelerate")
def _(device):
    tap.need("torch")
    accelerate = tap.need("accelerate")
    loader = stloader.torch.DataLoader({"x": rows}, 8, device=device)
    rest = accelerate.skip_first_batches(loader, 1)
    for start, batch in zip((8, 16, 0, 8, 16), [*rest, *loader], strict=True):
        moved = accelerate.utils.send_to_device(batch, "cpu")
        same_batch(moved["x"], joined(ROWS[start:][:8], VALUES))


@test_on_devices("a bag and a collection take a loader's Ragged, for ids and for weights")
def _(device):
    torch = tap.need("torch")
    weight = torch.arange((len(VALUES) + 1) * 2.0).view(-1, 2)
    bag = stloader.torch.HostEmbeddingBag.from_pretrained(weight, mode="sum", device=device)
    bags = stloader.torch.HostEmbeddingBagCollection({"x": weight.shape}, "sum", device=device)
    bags.load_state_dict({"x.weight": weight})
    loader = stloader.Loader((rows, rows.astype("float32")), batch_sampler=BATCHES, device=device)
    for chosen, (ids, scales) in zip(BATCHES, loader, strict=True):
        sums, weighted = np.zeros((2, len(chosen), 2), np.float32)
        for number, row in enumerate(ROWS[i] for i in chosen):
            sums[number], weighted[number] = weight.numpy()[row].sum(0), row @ weight.numpy()[row]
        bag.prefetch(ids)
        same(bag(ids), sums)
        same(bag(ids, per_sample_weights=scales), weighted)
        same(bags({"x": ids})["x"].detach(), sums)


tap.done()
