#!/usr/bin/env python3
"""Files and arrays in memory give the rows that NumPy and safetensors give."""

import gc
import gzip
import json
import struct
import warnings

from lib import support, tap
from lib.support import np, numbered, read, refused, same, saved, stloader, test_on_devices

rng = np.random.default_rng(0)
warnings.filterwarnings("ignore", ".*created on Python 2")


def written(name, data):
    tap.path(name).write_bytes(data)
    return tap.path(name)


def npy(header, version, header_bytes, data):
    length = struct.Struct("<H" if version == 1 else "<I")
    text = header.encode().ljust(header_bytes - 9 - length.size) + b"\n"
    return written(
        "made.npy", b"\x93NUMPY" + bytes([version, 0]) + length.pack(len(text)) + text + data
    )


@test_on_devices("column-major files, every byte order, and shards that mix them")
def _(device):
    transposed = numbered(4, 3).T
    same(read(stloader.open(saved("t.npy", transposed)), device), transposed)
    for descr in "|b1", "<u1", "<f2", "<u2", "<c8", ">f4", ">c16":
        values = (rng.random((5, 3)) * 100 * (1 + 2j if "c" in descr else 1)).astype(descr)
        same(read(stloader.open(saved("d.npy", values)), device), values)
    shards = [saved("big.npy", numbered(3).astype(">i4")), saved("little.npy", numbered(2))]
    same(read(stloader.open(shards), device), np.concatenate([numbered(3), numbered(2)]))


@test_on_devices("bfloat16 stored as V2")
def _(device):
    values = rng.normal(size=(6, 5)).astype(support.numpy_dtype("bfloat16"))
    same(read(stloader.open(saved("v.npy", values.view("V2"))).view("bfloat16"), device), values)


@tap.test("shards in no fixed order are refused")
def _():
    paths = [saved(f"unordered-{name}.npy", numbered(2)) for name in "ab"]
    for source in set(paths), frozenset(paths), paths[0].parent.glob("unordered-*.npy"):
        with refused(TypeError, "any order", "sorted"):
            stloader.open(source)
    tap.equal(len(stloader.open(dict.fromkeys(paths).keys())), 4)


@tap.test("a dtype that makes a header part of the data does not pass in silence")
def _():
    values = numbered(9, 4).astype("f4")
    prefixes = np.full((9, 1), 4, "i4").view("f4")
    for name, dtype, data, shape in [
        ("labels-idx1-ubyte", "u1", struct.pack(">II", 0x801, 11) + bytes(11), (11,)),
        ("v.fbin", "f4", struct.pack("<II", 9, 4) + values.tobytes(), (9, 4)),
        ("v.fvecs", "f4", np.hstack([prefixes, values]).tobytes(), (9, 4)),
    ]:
        path, warning = written(name, data), f"has a header for {np.dtype(dtype)} of shape {shape}"
        with support.warned(warning, warning, warning):
            stloader.open(path, dtype=dtype, offset=0)
            same(read(stloader.open(path, dtype=dtype)), np.frombuffer(data, dtype))
            stloader.open([path], dtype=dtype, rows=3)
        with support.warned():
            stloader.open(path, dtype=dtype, format="raw")
        cut = written(f"cut-{name}", data[:-4])
        with support.warned("is read as raw data"):
            stloader.open(cut, dtype=dtype)
    with support.warned():
        stloader.open(written("empty.bin", b""), dtype="f4")
        stloader.open(written("plain.bin", values.tobytes()), dtype="f4")
        stloader.open(saved("strong.npy", values), dtype="f4", rows=3)


@tap.test("headers of any size, version and spelling")
def _():
    values = numbered(3, 2)
    for version, size in (1, 80), (1, 128), (2, 4096), (2, 92096), (3, 128):
        for shape in "(3, 2)", "(3L, 2L)", "(np.int64(3), 2)":
            header = f"{{'descr':'<i4','fortran_order':False,'shape':{shape}}}"
            same(read(stloader.open(npy(header, version, size, values.tobytes()))), values)


@test_on_devices("offsets either side of 2^31 and 2^32")
def _(device):
    marks = [2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + 4]
    with tap.path("sparse").open("wb") as file:
        for value, offset in enumerate(marks, 1):
            file.seek(offset)
            file.write(bytes([value]))
    array = stloader.open(tap.path("sparse"), dtype="uint8")
    tap.equal(len(array), 2**32 + 5)
    (batch,) = support.loader_on(device, array, batch_sampler=[[*marks, 7]], memory="64MiB")
    same(batch, np.array([1, 2, 3, 4, 5, 0], "u1"))


@tap.test("the magic decides, not the name")
def _():
    values = numbered(5)
    raw = written("x.npy", values.tobytes())
    same(read(stloader.open(raw, dtype="int32", row_shape=(8,))), values)
    same(read(stloader.open(saved("x.bin", values))), values)
    with refused(ValueError, "x.bin"):
        stloader.open(tap.path("x.bin"), dtype="uint16")


@test_on_devices("safetensors with unaligned tensors and odd rows")
def _(device):
    tensors = {f"u{n}": rng.integers(256, size=(3, n), dtype="u1") for n in (1, 3, 6, 1028)}
    tensors = {"u1": tensors["u1"], "f": rng.random((7, 257), "f4"), **tensors}
    header, data = {}, b""
    for key, values in tensors.items():
        span = [len(data), len(data) + values.nbytes]
        dtype = "F32" if key == "f" else "U8"
        header[key] = {"dtype": dtype, "shape": values.shape, "data_offsets": span}
        data += values.tobytes()
    text = json.dumps(header).encode()
    path = written("odd.safetensors", struct.pack("<Q", len(text)) + text + data)
    for key, values in tensors.items():
        same(read(stloader.open(path, key=key), device), values)


@test_on_devices("shards of 5, 0, 1 and 7 rows, in natural or given order")
def _(device):
    parts = np.split(numbered(13), [5, 5, 6])
    paths = [saved(f"part-{n}.npy", part) for n, part in zip((1, 2, 9, 10), parts, strict=True)]
    same(read(stloader.open(tap.path("part-*.npy")), device, 4), numbered(13))
    same(read(stloader.open(paths[::-1]), device), np.concatenate(parts[::-1]))
    same(read(stloader.open(paths, rows=[2, 0, 1, 3]), device), numbered(13)[[0, 1, 5, 6, 7, 8]])


@test_on_devices("uint16 tokens above 32767 widen to positive values, in shifted windows")
def _(device):
    tokens = np.arange(32000, 65536, dtype="u2")
    array = stloader.open(written("tokens.bin", tokens.tobytes()), dtype="uint16")
    windows = array.windows(1025, stride=1024).astype("int64")
    x, y = next(iter(support.loader_on(device, (windows[:, :-1], windows[:, 1:]), 32)))
    same(x, tokens[: 32 * 1024].reshape(32, 1024).astype("i8"))
    same(y, tokens[1 : 32 * 1024 + 1].reshape(32, 1024).astype("i8"))


@tap.test("faults in files are named")
def _():
    whole = saved("whole.npy", numbered(100)).read_bytes()
    with refused(ValueError, "cut.npy", len(whole), 1000):
        stloader.open(written("cut.npy", whole[:1000]))
    with refused(FileNotFoundError, "nothing-*"):
        stloader.open(tap.path("nothing-*"))
    with refused(ValueError, "narrow.npy"):
        stloader.open([tap.path("whole.npy"), saved("narrow.npy", numbered(4, 3))])
    with refused(ValueError, "narrow.npy", 100, 4):
        stloader.Loader([stloader.open(tap.path(name)) for name in ("whole.npy", "narrow.npy")], 2)
    with refused(ValueError, "ragged.bin"):
        stloader.open(written("ragged.bin", bytes(10)), dtype="uint8", row_shape=4)
    with refused(ValueError, "pickle"):
        stloader.open(saved("objects.npy", np.array([{}, []], object)))
    with refused(ValueError, "LFS"):
        stloader.open(
            written("lfs.npy", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
        )


@test_on_devices("structured dtypes, in files and in memory")
def _(device):
    dtype = np.dtype(
        [("label", "u1"), ("pixels", ">f4", (2, 3)), ("é", [("n", "<i8")])], align=True
    )
    records = rng.integers(64, size=9 * dtype.itemsize, dtype="u1").view(dtype)
    raw = written("records", b"head" + records.tobytes())
    for array in (
        stloader.open(records),
        stloader.open(saved("records.npy", records)),
        stloader.open(raw, dtype=dtype, offset=4),
    ):
        tap.equal(array.names, dtype.names)
        same(read(array["label"], device), records["label"])
        same(read(array["pixels"][:, 1], device), records["pixels"][:, 1])
        same(read(array["é"]["n"], device), records["é"]["n"])


@test_on_devices("arrays in memory, of any layout")
def _(device):
    base = numbered(12, 30).reshape(12, 5, 6)
    mapped = np.load(saved("mapped.npy", base), mmap_mode="r")
    layouts = base[::2], base[::-1], base.T, base[:, ::-1, 1::2], base.swapaxes(1, 2), mapped
    for values in *layouts, np.broadcast_to(base[0], (4, 5, 6)), base[:0], base[:, :0]:
        same(read(stloader.open(values), device, 5), values)
    same(read(stloader.open(base, rows=3), device), base[:3])


@test_on_devices("a loader keeps its NumPy source alive")
def _(device):
    loader = support.loader_on(device, stloader.open(numbered(100_000, 100))[:, 3], 50_000)
    gc.collect()
    same(np.concatenate([support.to_host(x) for x in loader]), numbered(100_000, 100)[:, 3])


def corpus_arrays(path):
    """Yields (options of open, the reference's array, or None if it has no rows to load)."""
    name = path.name
    if name.endswith(".npy"):
        try:
            yield {}, np.load(path, max_header_size=2**20)
        except ValueError:  # a pickle
            yield {}, None
    elif name.endswith(".npz"):
        yield from (({"key": key}, values) for key, values in np.load(path).items())
    elif name.endswith(".safetensors"):
        tap.need("torch")
        for key, tensor in tap.need("safetensors.torch").load_file(path).items():
            yield {"key": key}, support.to_host(tensor).reshape(tuple(tensor.shape))
    elif "idx" in name:
        data = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
        shape = np.frombuffer(data, ">u4", data[3], 4) if data else None
        yield {}, np.frombuffer(data, "u1", -1, 4 + 4 * data[3]).reshape(shape) if data else None
    elif name.endswith("vecs"):
        words = np.fromfile(path, "i4")
        yield {}, words.reshape(-1, words[0] + 1)[:, 1:].view("f4" if "fvecs" in name else "i4")
    elif name.endswith(".fbin"):
        yield {}, np.fromfile(path, "f4", offset=8).reshape(np.fromfile(path, "u4", 2))
    elif name.startswith("fineweb"):
        yield {}, np.fromfile(path, "u2", offset=1024)
    elif name.endswith("val.bin"):
        yield {"dtype": "uint16"}, np.fromfile(path, "u2")
    elif name.endswith("compressed.bin"):
        yield {"format": "u8bin"}, np.fromfile(path, "u1", offset=8).reshape(-1, 1)


def check_corpus_array(path, options, values, device):
    if values is None or values.ndim == 0 or values.dtype.kind in "SU":
        with refused(ValueError, path.name):
            stloader.open(path, **options)
    elif values.dtype.names:
        for name in values.dtype.names[:10]:
            same(read(stloader.open(path)[name], device), values[name])
    else:
        same(read(stloader.open(path, **options), device), values)


@test_on_devices("files that other programs wrote")
def _(device):
    failures, count = [], 0
    for path in sorted(support.corpus().glob("*/*")):
        for options, values in corpus_arrays(path):
            count += 1
            try:
                check_corpus_array(path, options, values, device)
            except (AssertionError, stloader.Error) as error:
                failures.append(f"{path} {options}: {error}")
    assert count and not failures, "\n".join([f"{len(failures)} of {count}", *failures[:20]])


tap.done()
