#!/usr/bin/env python3
"""Batches for NumPy, JAX, CuPy and any consumer of DLPack."""

import gc
import os
import weakref

from lib import support, tap
from lib.support import np, refused, same, stloader, test_on_devices

os.environ["JAX_NUM_CPU_DEVICES"] = "4"

ROWS = support.numbered(2048, 64)
rows = stloader.open(support.saved("rows.npy", ROWS))
SUMS = ROWS.reshape(32, -1).sum(1, dtype="i4")  # of batches of 64
NARROW = ["bool", "uint8", "int16", "uint32", "float16", "float32", "complex64"]


def check_dtypes(names, **options):
    """Returns the first batch."""
    fields = {name: rows[:, :8].astype(name) for name in names}
    full, empty = stloader.Loader(fields, batch_sampler=[[0, 0], []], **options)
    for name in names:
        same(full[name], ROWS[[0, 0], :8].astype(support.numpy_dtype(name)))
        same(empty[name], np.empty((0, 8), support.numpy_dtype(name)))
    return full


@tap.test("NumPy arrays are writable, and a view keeps its batch")
def _():
    batch = check_dtypes([*NARROW, "int64", "bfloat16", "float8_e5m2"], framework="numpy")
    assert all(array.flags.writeable and array.flags.c_contiguous for array in batch.values())
    same([x[1] for x in stloader.Loader(rows, 64, framework="numpy")], ROWS[1::64])


@test_on_devices("DLPack tensors give both kinds of capsule, any number of times")
def _(device):
    torch = tap.need("torch")
    loader = stloader.Loader(rows, 64, framework="dlpack", device=device)
    tensors = list(loader)
    first = tensors[0]
    tap.equal((first.shape, first.dtype, first.device), ((64, 64), "int32", loader.device))
    assert first.dtype == np.int32 and first.dtype == torch.int32
    assert '"dltensor"' in repr(first.__dlpack__())
    assert '"dltensor_versioned"' in repr(first.__dlpack__(max_version=(1, 0)))
    with refused(BufferError):
        first.__dlpack__(copy=True)
    legacy = torch.from_dlpack(first.__dlpack__())
    tap.equal(legacy.data_ptr(), first.data_ptr())
    if device == "cpu":
        same(np.from_dlpack(first), ROWS[:64])
    converted = [torch.from_dlpack(tensor) for tensor in tensors]
    del tensors, first
    list(loader)
    same(torch.cat([legacy, *converted[1:]]), ROWS)


@tap.test("a capsule that nobody consumes gives its batch back")
def _():
    loader = stloader.Loader(rows, 64, framework="dlpack", device="cpu")
    for _ in range(8):
        for tensor in loader:
            tensor.__dlpack__()
            tensor.__dlpack__(max_version=(1, 1))
    assert loader.stats()["batch_memory"] < 4 * ROWS.nbytes, loader.stats()


def need_jax(device):
    jax = tap.need("jax")
    if device == "cuda" and jax.default_backend() == "cpu":
        raise tap.Missing("jax", "JAX sees no GPU")
    return jax


@test_on_devices("JAX gets every dtype, on the right device")
def _(device):
    need_jax(device)
    batch = check_dtypes([*NARROW, "bfloat16", "float8_e4m3fn"], framework="jax", device=device)
    platforms = {place.platform for array in batch.values() for place in array.devices()}
    tap.equal(platforms, {"cpu" if device == "cpu" else "gpu"})


@test_on_devices("JAX's batches are right behind slow steps that donate them")
def _(device):
    jax = need_jax(device)
    size = 256 if device == "cpu" else 4096

    def step(x, weights):
        weights = jax.lax.fori_loop(0, 8, lambda _, w: jax.numpy.tanh(w @ w), weights)
        return x + (weights[0, 0] > 2), weights  # adds 0, but only after the products

    step, results = jax.jit(step, donate_argnums=0), []
    weights = np.eye(size, dtype="f4")
    with stloader.Loader(rows, 64, framework="jax", device=device) as loader:
        for x in loader:
            result, weights = step(x, weights)
            results.append(result)
    same(np.concatenate(results), ROWS)


@test_on_devices("JAX never narrows a value")
def _(device):
    jax = need_jax(device)
    options = {"framework": "jax", "device": device, "with_index": True}
    wide = stloader.open(np.arange(4) + 2**40)
    with refused(ValueError, "int64", "jax_enable_x64"):
        iter(stloader.Loader(wide, 4, **options))
    with refused(ValueError, "int64"):
        iter(stloader.Loader(stloader.open(np.broadcast_to(np.uint8(0), 2**32)), 4, **options))
    _, ids = next(iter(stloader.Loader(rows, batch_sampler=[jax.numpy.array([9, 2])], **options)))
    same(ids, np.int32([9, 2]))
    jax.config.update("jax_enable_x64", True)
    try:
        batch, ids = next(iter(stloader.Loader(wide, 4, **options)))
        same(batch, np.arange(4) + 2**40)
        same(ids, np.arange(4))
    finally:
        jax.config.update("jax_enable_x64", False)


def mesh_on(device):
    jax = need_jax(device)
    devices = jax.devices("cpu" if device == "cpu" else "gpu")
    return jax, jax.make_mesh((len(devices),), ("data",), devices=devices)


@test_on_devices("under jax.set_mesh, batches can be used with the mesh's arrays")
def _(device):
    jax, mesh = mesh_on(device)
    with jax.set_mesh(mesh):
        spec = jax.sharding.PartitionSpec("data")
        ones = jax.device_put(np.ones((64, 64), "i4"), jax.sharding.NamedSharding(mesh, spec))
        add = jax.jit(jax.numpy.add)
        sums = [add(x, ones) for x in stloader.Loader(rows, 64, framework="jax")]
        (empty,) = stloader.Loader(rows, batch_sampler=[[]], framework="jax")
    same(np.concatenate([np.asarray(x) for x in sums]), ROWS + 1)
    tap.equal((empty.shape, empty.devices()), ((0, 64), set(mesh.devices.flat)))


@test_on_devices("a NamedSharding as the device spreads each field's rows")
def _(device):
    jax, mesh = mesh_on(device)
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data", None))
    options = {"framework": "jax", "device": sharding, "with_index": True}
    *whole, short = stloader.Loader((rows[:131], rows[:131, 0]), 64, **options)
    for (x, y), ids in whole:
        tap.equal(x.sharding, sharding)
        for array in x, y, ids:
            lengths = [len(shard.data) for shard in array.addressable_shards]
            tap.equal(lengths, [64 // mesh.size] * mesh.size)
        same(x, ROWS[np.asarray(ids)])
    same(short[0][1], ROWS[128:131, 0])
    with refused(ValueError, 'framework="jax"'):
        stloader.Loader(rows, 64, device=sharding)
    if mesh.size > 1:
        with refused(ValueError, "batch_size", mesh.size):
            stloader.Loader(rows, 63, **options)
    last = mesh.devices[-1]
    tap.equal(stloader.Loader(rows, 64, framework="jax", device=last).peek().devices(), {last})


def need_cupy():
    support.need_gpu()
    return tap.need("cupy")


@tap.test("CuPy gets every dtype, and may give the ids")
def _():
    cupy = need_cupy()
    batch = check_dtypes([*NARROW, "int64", "float64"], framework="cupy")
    assert all(isinstance(array, cupy.ndarray) for array in batch.values())
    (x,) = stloader.Loader(rows, batch_sampler=[cupy.asarray(np.array([7, 3]))], framework="cupy")
    same(x, ROWS[[7, 3]])
    tensor = next(iter(stloader.Loader(rows, 64, framework="dlpack")))
    same(cupy.from_dlpack(tensor), ROWS[:64])


def late_sum_kernel(cupy):
    source = """extern "C" __global__ void late_sum(const int *x, int count, int *sum) {
        for (long long start = clock64(); clock64() - start < 10000000;) {}
        asm volatile("" ::: "memory");
        for (int i = 0; i < count; i++) *sum += x[i];
    }"""
    return cupy.RawKernel(source, "late_sum")


@tap.test("CuPy's late checksums are right, on its current stream and on a recorded one")
def _():
    cupy = need_cupy()
    late_sum = late_sum_kernel(cupy)
    current, other = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    for worker in current, other:
        sums = cupy.zeros(32, "i4")
        cupy.cuda.Device().synchronize()
        with current:
            for number, x in enumerate(stloader.Loader(rows, 64, framework="cupy")):
                if worker is other:
                    stloader.record_stream(x[1:], other)
                with worker:
                    late_sum((1,), (1,), (x, np.int32(x.size), sums[number:]))
        worker.synchronize()
        same(sums, SUMS)


@tap.test("a batch keeps its CuPy stream alive, and no longer than it must")
def _():
    cupy = need_cupy()

    class Stream(cupy.cuda.Stream):
        pass

    batches, stream = iter(stloader.Loader(rows, 64, framework="cupy")), Stream(non_blocking=True)
    with stream:
        batch = next(batches)
    stream = weakref.ref(stream)
    gc.collect()
    assert stream() is not None
    del batch
    same(next(batches), ROWS[64:128])
    assert stream() is None


@tap.test("a CuPy stream that took a batch through DLPack may be dropped, or destroyed, before it")
def _():
    cupy = need_cupy()
    # It needs no scratch memory, which CuPy's pool would hand to a new stream of the same handle.
    late_sum, runtime = late_sum_kernel(cupy), cupy.cuda.runtime
    for is_external in False, True:
        sums = cupy.zeros(6 * 32, "i4")  # enough batches for their memory to be reused
        runtime.deviceSynchronize()
        loader = stloader.Loader(rows, 64, framework="dlpack", repeat=True)
        for number, tensor in zip(range(len(sums)), loader, strict=False):
            handle = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
            with (
                cupy.cuda.ExternalStream(handle)
                if is_external
                else cupy.cuda.Stream(non_blocking=True)
            ):
                x = cupy.from_dlpack(tensor)
                late_sum((1,), (1,), (x, np.int32(x.size), sums[number:]))
            runtime.streamDestroy(handle)
        runtime.deviceSynchronize()
        same(sums, np.tile(SUMS, 6))


tap.done()
