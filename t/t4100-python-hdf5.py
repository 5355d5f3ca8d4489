#!/usr/bin/env python3
"""HDF5, NetCDF-4 and AnnData files must read as h5py, xarray and anndata read them."""

import itertools
import os
import pickle
import shutil
import zlib

from lib import chunked, support, tap
from lib.chunked import check_randomly, explained, flip_byte, pick, quietly
from lib.support import np, numbered, read, refused, same, stloader, test_on_devices, warned

h5py = tap.need_for_all(lambda: tap.need("h5py"))
ROWS = numbered(100)


def written(name, data=ROWS, attributes=(), file_options=None, **options):
    with h5py.File(tap.path(name), "w", **(file_options or {})) as file:
        file.create_dataset("x", data=data, **options).attrs.update(attributes)
    return tap.path(name)


def random_filters(rng, plugins):
    compressors = [{}, {"compression": "gzip", "compression_opts": 1}, {"compression": "lzf"}]
    if plugins:
        blosc = plugins.Blosc(pick(rng, ["lz4", "zstd", "blosclz"]), 3, int(rng.integers(3)))
        compressors = [blosc, plugins.Zstd(), plugins.LZ4(pick(rng, [0, 1000]))]
    return {
        "shuffle": rng.random() < 0.5,
        "fletcher32": rng.random() < 0.3,
        **pick(rng, compressors),
    }


def check_random_files(device, plugins):
    for _seed, rng in chunked.cases(device):
        shape, chunks = chunked.random_shape(rng)
        values = chunked.random_values(rng, shape)
        options = {"chunks": chunks, **random_filters(rng, plugins)} if rng.random() < 0.9 else {}
        file_options = pick(rng, [{}, {"libver": "latest"}, {"userblock_size": 1024}])
        if options and rng.random() < 0.5:  # which gives the file another kind of index
            options["maxshape"] = [pick(rng, [None, length, 3 * length]) for length in shape]
        if values.dtype.kind in "iuf":
            options["fillvalue"] = 7
        with h5py.File(tap.path("random.h5"), "w", **file_options) as file:
            data = file.create_dataset("a/x", shape, values.dtype, **options)
            start = pick(rng, [0, 0, len(values) // 2, len(values)])
            data[start:] = values[start:]
            expected = data[...]
        check_randomly(rng, stloader.open(tap.path("random.h5"), key="a/x"), expected, device)


@test_on_devices("random shapes, chunks, filters, byte orders, views and orders")
def _(device):
    check_random_files(device, None)


@test_on_devices("the same with Blosc, zstd and LZ4")
def _(device):
    check_random_files(device, tap.need("hdf5plugin"))


@tap.test("common filters are decoded in C, and explain() names a rare one")
def _():
    path = written("gzip.h5", chunks=(7, 8), compression="gzip", shuffle=True, fletcher32=True)
    text = explained(stloader.open(path))
    assert "are decoded on up to" in text and "h5py" not in text, text
    for options, reason in ({"compression": "lzf"}, "lzf"), ({"scaleoffset": 0}, "scaleoffset"):
        array = stloader.open(written("rare.h5", chunks=(7, 3), **options))
        same(read(array), ROWS)
        text = explained(array)
        assert "h5py decodes" in text and "from_chunks" in text and reason in text, text
    assert "decoded" not in explained(stloader.open(written("contiguous.h5")))


@tap.test("records, enums, empty arrays, links, and virtual and compact layouts")
def _():
    records = np.zeros(50, np.dtype([("a", "u1"), ("b", ">f8", (2,)), ("s", "S3")], align=True))
    records["b"] = numbered(50, 2)
    other = written("other.h5", chunks=(9, 8), compression="gzip")
    with h5py.File(tap.path("kinds.h5"), "w") as file:
        file.create_dataset("records", data=records, chunks=(8,), compression="gzip")
        file.create_dataset("plain records", data=records)
        file.create_dataset("enum", data=ROWS % 2, dtype=h5py.enum_dtype({"a": 0, "b": 1}, "i4"))
        file.create_dataset("no rows", (0, 3), "f4", maxshape=(None, 3))
        file.create_dataset("no columns", (3, 0), "f4")
        file["external"], file["soft"] = h5py.ExternalLink("other.h5", "x"), h5py.SoftLink("/enum")
        layout = h5py.VirtualLayout((100, 8), "i4")
        layout[:] = h5py.VirtualSource(str(other), "x", (100, 8))
        file.create_virtual_dataset("virtual", layout)
        settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        settings.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=ROWS, dcpl=settings)
        grown = file.create_dataset("shrunk", data=ROWS, chunks=(8, 8), maxshape=(None, 8))
        grown.resize(50, axis=0)
    with h5py.File(tap.path("kinds.h5")) as file:
        for key in file:
            array, expected = stloader.open(tap.path("kinds.h5"), key=key), file[key][...]
            if "records" in key:
                array, expected = array["b"], expected["b"]
            same(read(array), expected)


@tap.test("a chunk whose filter was skipped")
def _():
    path = written("skipped.h5", chunks=(50, 8), compression="gzip")
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((50, 0), (-ROWS[50:]).tobytes(), filter_mask=1)
    same(read(stloader.open(path)), np.concatenate([ROWS[:50], -ROWS[50:]]))


@tap.test("keys: open_all, the only one, and those that cannot be loaded")
def _():
    path = tap.path("keys.h5")
    with h5py.File(path, "w") as file:
        file["g/é\n"], file["y"], file["scalar"] = ROWS, np.arange(100), 3
        file["text"], file["type"] = ["a", "b"], np.dtype("f4")
    arrays = stloader.open_all(path)
    tap.equal(list(arrays), ["g/é\n", "y"])
    same(read(arrays["g/é\n"]), ROWS)
    same(read(stloader.open(path, key="/y", dtype="int64", rows=7)), np.arange(7))
    for options, words in [
        ({}, ["keys.h5", "choose one with `key`", '"g/é\\n"']),
        ({"key": "z"}, ['no array "z"', '"y"']),
        ({"key": "g"}, ['"g/é\\n"']),
        ({"key": "text"}, ["text", "cannot be loaded"]),
        ({"key": "scalar"}, ["0-d"]),
        ({"key": "y", "dtype": "int32"}, ["holds int64"]),
        ({"key": "y", "rows": 101}, ["only 100"]),
        ({"key": "y", "missing": "skip"}, ["missing"]),
    ]:
        with refused(ValueError, *words):
            stloader.open(path, **options)
    tap.equal(len(stloader.open(path, format="raw", dtype="uint8")), path.stat().st_size)


@tap.test("shards join in natural order, take windows, and survive a pickle and a chdir")
def _():
    os.chdir(tap.path(""))
    for number, rows in (10, ROWS[60:]), (2, ROWS[:60].astype(">i4")):
        written(f"part-{number}.h5", rows, chunks=(7, 8), compression="gzip")
    array = stloader.open("part-*.h5", key="x")
    os.chdir("/")
    same(read(array), ROWS)
    same(read(pickle.loads(pickle.dumps(array[3:, 1]))), ROWS[3:, 1])
    same(read(array.windows(20)), ROWS.reshape(5, 20, 8))
    same(read(array.reshape(-1)), ROWS.ravel())
    written("part-11.h5", ROWS[:, :3])
    with refused(ValueError, "differ in row shape", "part-11.h5"):
        stloader.open(tap.path("part-*.h5"))


@tap.test('an absent chunk is the fill value, or an error with missing="raise"')
def _():
    for compression in "gzip", "lzf":
        with h5py.File(tap.path("holes.h5"), "w") as file:
            data = file.create_dataset(
                "x", (30,), "i2", chunks=(10,), fillvalue=-5, compression=compression
            )
            data[:10], data[20:] = 1, 3
        same(read(stloader.open(tap.path("holes.h5"))), np.int16([1, -5, 3]).repeat(10))
        strict = stloader.open(tap.path("holes.h5"), missing="raise")
        same(read(strict[20:]), np.full(10, 3, "i2"))
        with refused(ValueError, "holes.h5", "chunk", "absent"):
            read(strict)


@tap.test("each kind of chunk index gives the right rows, whichever axes may grow")
def _():
    rows = np.arange(20 * 12 * 6).reshape(20, 12, 6)
    for libver in "earliest", "latest":
        for limits in itertools.product([20, 50, None], [12, 30, None], [6, None]):
            options = {"chunks": (8, 4, 3), "maxshape": limits, "file_options": {"libver": libver}}
            path = written("growing.h5", rows, **options)
            same(read(stloader.open(path, missing="raise")), rows)


@tap.test("a file that this process is still writing gives what has been written")
def _():
    for options in {}, {"chunks": (30, 8)}:
        with h5py.File(tap.path("open.h5"), "w") as file:
            data = file.create_dataset("x", data=0 * ROWS, **options)
            file.flush()
            data[:20], data[20:] = ROWS[:20], ROWS[20:]
            same(read(stloader.open(tap.path("open.h5"))), ROWS)


@tap.test("a corrupt chunk, a wrong checksum and another size name the file and the chunk")
def _():
    for options, word in ({"compression": "gzip"}, "zlib"), ({"fletcher32": True}, "Fletcher"):
        path = written("corrupt.h5", chunks=(10, 8), **options)
        with h5py.File(path) as file:
            chunk = file["x"].id.get_chunk_info(4)
        flip_byte(path, chunk.byte_offset + chunk.size // 2)
        same(read(stloader.open(path)[:40]), ROWS[:40])
        with refused(ValueError, "corrupt.h5", 'chunk 4 of "x"', chunk.byte_offset, word):
            read(stloader.open(path))
    for count, word in (9, "decodes to 288 bytes"), (11, "320"):
        path = written("size.h5", chunks=(10, 8), compression="gzip")
        with h5py.File(path, "r+") as file:
            file["x"].id.write_direct_chunk((20, 0), zlib.compress(ROWS[:count].tobytes()))
        with refused(ValueError, "size.h5", "chunk 2", word):
            read(stloader.open(path))


@tap.test("a file that is cut short, or replaced after opening")
def _():
    for compression in "gzip", "lzf":
        path = written("changed.h5", chunks=(10, 8), compression=compression)
        array = stloader.open(path)
        os.replace(written("new.h5", -numbered(200), chunks=(10, 8), compression=compression), path)
        with refused(OSError, "changed.h5", "replaced"):
            read(array)
    os.truncate(path, path.stat().st_size - 100)
    with refused(ValueError, "changed.h5", "truncated"):
        stloader.open(path)


PACKED = {"scale_factor": 0.5, "add_offset": 273.0, "_FillValue": np.int16(-32767)}


@test_on_devices("unpack=True gives the values, and without it there is a warning")
def _(device):
    stored = np.int16([0, 100, -32767])
    for options in {}, {"chunks": (2,), "compression": "gzip"}, {"compression": "lzf"}:
        path = written("packed.nc", stored, PACKED, **options)
        with warned():
            values = stloader.open(path, unpack=True)
            same(read(values, device), [273, 323, np.nan], any_nan=True)
            same(read(stloader.open(path, unpack=False), device), stored)
        with warned("unpack=True"):
            array = stloader.open(path)
        with warned():
            same(read(pickle.loads(pickle.dumps(array))), stored)
            tap.equal(pickle.loads(pickle.dumps(values)).dtype, "float64")
    with warned():
        stloader.open(written("nan.nc", np.zeros(3), {"_FillValue": np.nan}))


@tap.test("random attributes unpack as in xarray")
def _():
    xarray = tap.need("xarray")
    for _seed, rng in chunked.cases("cpu"):
        dtype = np.dtype(pick(rng, ["i1", "u1", "i2", ">i2", "u2", "i4", ">u4", "i8", "f4", "f8"]))
        stored = rng.integers(-100, 100, (700, 3)).astype(dtype)
        real = pick(rng, [np.float32, np.float64])
        native = dtype.newbyteorder("=").type
        choices = {"scale_factor": real(0.013), "add_offset": real(-7.7)}
        choices[pick(rng, ["_FillValue", "missing_value"])] = native(stored[0, 0])
        if dtype.kind != "f" and "_FillValue" in choices:
            choices["_Unsigned"] = pick(rng, ["true", "false"])
        attributes = {name: value for name, value in choices.items() if rng.random() < 0.6}
        with quietly():
            variable = (("a", "b"), stored.astype(native), attributes)
            expected = xarray.decode_cf(xarray.Dataset({"x": variable}))["x"].values
        options = pick(rng, [{}, {"chunks": (300, 2), "compression": "gzip", "shuffle": True}])
        path = written("random.nc", stored, attributes, **options)
        same(read(stloader.open(path, unpack=True)), expected, any_nan=True)


@tap.test("a NetCDF-4 file from netCDF4, whose checksum comes before its shuffle")
def _():
    with tap.need("netCDF4").Dataset(tap.path("real.nc"), "w") as file:
        file.createDimension("time", None), file.createDimension("x", 8)
        options = {"zlib": True, "fletcher32": True, "chunksizes": (9, 5)}
        file.createVariable("t", "f8", ("time", "x"), **options)[:] = ROWS
    arrays = stloader.open_all(tap.path("real.nc"))
    tap.equal(list(arrays), ["t"])
    same(read(arrays["t"]), ROWS.astype("f8"))
    assert "h5py" not in explained(arrays["t"])


def written_sparse(name, shape, parts, form="csr_matrix", **options):
    with h5py.File(tap.path(name), "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": form, "shape": shape})
        for key, values in parts.items():
            group.create_dataset(key, data=values, **options)
    return tap.path(name)


@test_on_devices("a sparse matrix gives dense rows, however its parts are stored")
def _(device):
    for seed, rng in chunked.cases(device):
        shape = pick(rng, [(40, 7), (300, 90), (2500, 700)])
        dense, parts = chunked.sparse_rows(*shape, pick(rng, ["f4", "f8", "i2", "u1", "?"]), seed)
        parts["indices"] = parts["indices"].astype(pick(rng, ["i4", "i8"]))
        chunks = (max(len(parts["data"]) // int(rng.integers(1, 30)), 1),)
        options = {"chunks": chunks, "maxshape": (None,), "compression": pick(rng, ["gzip", "lzf"])}
        path = written_sparse("sparse.h5ad", shape, parts, **pick(rng, [options, options, {}]))
        check_randomly(rng, stloader.open(path, key="X"), dense, device)


@tap.test("repeated columns add up, and a damaged or CSC matrix is refused")
def _():
    parts = {"data": np.float32([1, 2, 4]), "indices": [2, 0, 2], "indptr": [0, 0, 3]}
    array = stloader.open(written_sparse("a.h5ad", (2, 3), parts))
    same(read(array), np.float32([[0, 0, 0], [2, 0, 5]]))
    same(read(array.view("uint8")[:, 3:11]), read(array).view("u1")[:, 3:11])
    with refused(ValueError, "a.h5ad", "row 1", "column 3"):
        read(stloader.open(written_sparse("a.h5ad", (2, 3), parts | {"indices": [2, 3, 0]})))
    for offsets in [0, 2, 1], [0, 0, 4], [0, 3]:
        with refused(ValueError, "a.h5ad", "damaged"):
            stloader.open(written_sparse("a.h5ad", (2, 3), parts | {"indptr": offsets}))
    with refused(ValueError, "CSC", "tocsr"):
        stloader.open(written_sparse("a.h5ad", (3, 2), parts, "csc_matrix"))


@tap.test("files that anndata writes, as HDF5 and as Zarr")
def _():
    anndata, sparse = tap.need("anndata"), tap.need("scipy.sparse")
    dense, _ = chunked.sparse_rows(200, 50)
    pandas = tap.need("pandas")
    with quietly(), pandas.option_context("future.infer_string", False):
        data = anndata.AnnData(sparse.csr_matrix(dense), obsm={"pca": dense[:, :4].copy()})
        data.obs["kind"] = pandas.Categorical(["b", "a"] * 100)
        data.write_h5ad(tap.path("cells.h5ad"), compression="gzip")
        data.write_zarr(tap.path("cells.zarr"))
    for path in tap.path("cells.h5ad"), tap.path("cells.zarr"):
        same(read(stloader.open(path)), dense)
        arrays = stloader.open_all(path)
        tap.equal(set(arrays), {"X", "obs/kind/codes", "obsm/pca"})
        same(read(arrays["obs/kind/codes"]), np.int8([1, 0] * 100))


@tap.test("a missing package or library is named with its install command")
def _():
    path = written("needs.h5", chunks=(10, 8), compression="gzip")
    result = support.run_python(
        """
        import sys, stloader
        sys.modules["h5py"] = None
        try:
            stloader.open(sys.argv[1])
        except stloader.MissingPackageError as error:
            print(error)
        """,
        path,
    )
    assert "pip install h5py" in result.stdout and "needs.h5" in result.stdout, result.stdout
    # A library without the calls stands in for one that is missing.
    tap.path("lib").mkdir()
    shutil.copy(support.SITE / "stloader" / "_core.abi3.so", tap.path("lib/libdeflate.so.0"))
    result = support.run_python(
        "import sys, stloader; print(stloader.open(sys.argv[1]).read().sum())",
        path,
        LD_LIBRARY_PATH=f"{tap.path('lib')}:{os.environ.get('LD_LIBRARY_PATH', '')}",
    )
    tap.equal(int(result.stdout), ROWS.sum())
    assert "apt install libdeflate0" in result.stderr, result.stderr


@tap.test("open_all warns of a dataset that the first file lacks")
def _():
    paths = written("uneven-0.h5"), written("uneven-1.h5")
    with h5py.File(paths[1], "a") as file:
        file["g"] = ROWS
    with warned('uneven-0.h5" has no array "g"'):
        tap.equal(list(stloader.open_all(paths)), ["x"])


@tap.test("another library's object is refused, unless it is a list of paths")
def _():
    pandas, xarray, zarr, anndata = map(tap.need, ["pandas", "xarray", "zarr", "anndata"])
    path = written("object.h5")
    np.savez(tap.path("object.npz"), x=ROWS)
    labelled = xarray.Dataset({"x": (("row", "column"), ROWS)})
    with h5py.File(path) as file, np.load(tap.path("object.npz")) as archive:
        tables = pandas.DataFrame(ROWS), anndata.AnnData(ROWS), labelled, labelled["x"]
        for source in file, file["x"], archive, zarr.group(), zarr.array(ROWS), *tables:
            for call in stloader.open, stloader.open_all:
                with refused(TypeError, type(source).__name__, "pass the file's path"):
                    call(source)
    for paths in pandas.Series([path]), pandas.Index([str(path)]), {path: 0}:
        same(read(stloader.open(paths)), ROWS)


tap.done()
