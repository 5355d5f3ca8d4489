#!/usr/bin/env python3
"""Zarr arrays of both versions, with and without shards, must read as zarr reads them."""

import os
import pickle
import shutil

from lib import chunked, tap
from lib.chunked import check_randomly, explained, flip_byte, pick, quietly
from lib.support import np, numbered, read, refused, same, stloader, test_on_devices, warned

zarr = tap.need_for_all(lambda: tap.need("zarr"))
numcodecs = tap.need_for_all(lambda: tap.need("numcodecs"))
codecs = zarr.codecs
ROWS = numbered(100)


def created(name, values=ROWS, chunks=(10, 8), **options):
    with quietly():
        return zarr.create_array(
            tap.path(name),
            shape=values.shape,
            dtype=values.dtype,
            chunks=chunks,
            overwrite=True,
            **options,
        )


def written(name, values=ROWS, **options):
    created(name, values, **options)[...] = values
    return tap.path(name)


def random_version_2(rng, values, _chunks):
    blosc = numcodecs.Blosc(pick(rng, ["lz4", "zstd", "zlib"]), 1, int(rng.integers(3)))
    compressors = [
        None,
        blosc,
        numcodecs.Zstd(),
        numcodecs.Zlib(),
        numcodecs.GZip(),
        numcodecs.LZ4(),
    ]
    filters = [None, None, [numcodecs.Shuffle(values.itemsize)], [numcodecs.Fletcher32()]]
    return {
        "zarr_format": 2,
        "order": pick(rng, "CCF"),
        "compressors": pick(rng, compressors),
        "filters": pick(rng, filters),
        "chunk_key_encoding": {"name": "v2", "separator": pick(rng, "./")},
    }


def random_version_3(rng, values, chunks):
    compressors = [codecs.ZstdCodec(checksum=True), codecs.GzipCodec(level=1), codecs.BloscCodec()]
    options = {
        "compressors": [pick(rng, compressors)][: rng.random() < 0.9]
        + [codecs.Crc32cCodec()][: rng.random() < 0.3],
        "serializer": codecs.BytesCodec(endian=pick(rng, ["little", "big"])),
        "filters": [codecs.TransposeCodec(order=rng.permutation(values.ndim).tolist())][
            : rng.random() < 0.3
        ],
        "chunk_key_encoding": {"name": pick(rng, ["default", "v2"]), "separator": pick(rng, "./")},
    }
    if rng.random() < 0.5:
        shape = tuple(length * int(rng.integers(1, 4)) for length in chunks)
        options["shards"] = {"shape": shape, "index_location": pick(rng, ["start", "end"])}
    return options


def check_random_arrays(device, random_options):
    for _seed, rng in chunked.cases(device):
        shape, chunks = chunked.random_shape(rng)
        chunks = (max(chunks[0], shape[0] // 6), *chunks[1:])  # zarr is slow with many
        values = chunked.random_values(rng, shape)
        options = random_options(rng, values, chunks)
        stored = created("random.zarr", values, chunks, fill_value=pick(rng, [0, 1]), **options)
        start = pick(rng, [0, 0, len(values) // 2])
        stored[start:] = values[start:]
        array = stloader.open(tap.path("random.zarr"))
        assert "from_chunks" not in explained(array)
        check_randomly(rng, array, stored[...], device)


@test_on_devices("Zarr 2: random shapes, chunks, codecs, orders of bytes and axes, and views")
def _(device):
    check_random_arrays(device, random_version_2)


@test_on_devices("Zarr 3: the same, with shards")
def _(device):
    check_random_arrays(device, random_version_3)


@tap.test("a rare codec goes through zarr, and explain() says so")
def _():
    for name, options in [
        ("bz2", {"zarr_format": 2, "compressors": numcodecs.BZ2()}),
        ("delta", {"zarr_format": 2, "filters": [numcodecs.Delta("i4")]}),
        (
            "lzma",
            {"compressors": {"name": "numcodecs.lzma", "configuration": {}}, "shards": (20, 6)},
        ),
    ]:
        with quietly():
            array = stloader.open(written("rare.zarr", chunks=(10, 3), **options))
        same(read(array), ROWS)
        text = explained(array)
        assert "zarr decodes" in text and name in text, text


@tap.test('an absent chunk or shard is the fill value, or an error with missing="raise"')
def _():
    for options in (
        {},
        {"shards": (2,)},
        {"shards": (6,)},
        {"zarr_format": 2, "compressors": numcodecs.BZ2()},
    ):
        stored = created("holes.zarr", np.zeros(6, "f4"), (2,), fill_value=np.nan, **options)
        stored[:2], stored[4:] = 1, 3
        same(read(stloader.open(tap.path("holes.zarr"))), stored[...], any_nan=True)
        strict = stloader.open(tap.path("holes.zarr"), missing="raise")
        same(read(strict[4:]), np.float32([3, 3]))
        with refused(ValueError, "holes.zarr", "chunk", "absent"):
            read(strict)


@tap.test("a chunk that cannot be read is an error, and never the fill value")
def _():
    def damaged(change):
        path = written("bad.zarr")
        change(path / "c/3/0")
        return stloader.open(path)

    for change, kind, word in [
        (lambda file: file.write_bytes(b""), ValueError, "chunk 3"),
        (lambda file: os.truncate(file, 30), ValueError, "zstd"),
        (lambda file: file.write_bytes(bytes(100_000)), ValueError, "too many"),
        (lambda file: file.write_bytes(numcodecs.Zstd().encode(ROWS[:9])), ValueError, "288 bytes"),
        (lambda file: (file.unlink(), file.mkdir()), OSError, "c/3/0"),
        (lambda file: (file.unlink(), file.symlink_to("nowhere")), OSError, "link"),
    ]:
        with refused(kind, "bad.zarr", word):
            read(damaged(change))
        shutil.rmtree(tap.path("bad.zarr"))
    for options in {}, {"zarr_format": 2, "compressors": numcodecs.BZ2()}:
        array = stloader.open(written("bad.zarr", **options))
        shutil.rmtree(tap.path("bad.zarr"))
        with refused(FileNotFoundError, "bad.zarr"):
            read(array)


@tap.test("the checksums of a chunk and of a shard's index are checked")
def _():
    path = written("sum.zarr", compressors=[codecs.Crc32cCodec()], shards=(50, 8))
    flip_byte(path / "c/1/0", 5)
    with refused(ValueError, "chunk 5", "sum.zarr/c/1/0", "CRC-32C"):
        read(stloader.open(path))
    flip_byte(path / "c/1/0", (path / "c/1/0").stat().st_size - 10)
    with refused(ValueError, "sum.zarr/c/1/0", "index"):
        stloader.open(path)
    os.truncate(path / "c/1/0", 9)
    with refused(ValueError, "sum.zarr/c/1/0", "cut short"):
        stloader.open(path)
    (path / "zarr.json").write_text("{")
    with refused(ValueError, "sum.zarr", "zarr cannot read it"):
        stloader.open(path)


@tap.test("groups, keys, globs, any name for the folder, and pickles")
def _():
    for version in 2, 3:
        for number in 1, 2:
            group = zarr.open_group(tap.path(f"v{version}-{number}"), mode="w", zarr_format=version)
            group.create_array("a/x", data=ROWS * number, chunks=(7, 8))
            group.create_array("y", data=np.arange(100))
            group.create_array("text", shape=(2,), dtype=str)
        os.chdir(tap.path(""))
        arrays = stloader.open_all(f"v{version}-*")
        os.chdir("/")
        tap.equal(list(arrays), ["a/x", "y"])
        for array in arrays["a/x"], pickle.loads(pickle.dumps(arrays["a/x"])):
            same(read(array), np.concatenate([ROWS, 2 * ROWS]))
        same(read(stloader.open(f"{tap.path(f'v{version}-1')}/a/x/")), ROWS)
        with refused(ValueError, 'no array "z"', '"a/x"'):
            stloader.open(tap.path(f"v{version}-1"), key="z")
    with refused(ValueError, "no keys"):
        stloader.open_all(written("one.zarr"))
    with refused(FileNotFoundError, "none.zarr"):
        stloader.open(tap.path("none.zarr"), format="zarr")


@tap.test("what xarray packs, in either version, unpacks as it does there")
def _():
    xarray = tap.need("xarray")
    values = np.float64([[273, np.nan], [300.5, 280]])
    packed = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 273.0, "_FillValue": -32767}
    for version in 2, 3:
        for encoding in packed, {"dtype": "float32", "_FillValue": -999.0}:
            path = tap.path("cube.zarr")
            with quietly():
                data = xarray.Dataset({"t": (("a", "b"), values)})
                data.to_zarr(path, mode="w", zarr_format=version, encoding={"t": encoding})
                expected = xarray.open_zarr(path, chunks=None)["t"].values
            same(read(stloader.open(path, key="t", unpack=True)), expected, any_nan=True)
            with warned("_FillValue"):
                stloader.open(path, key="t")


tap.done()
