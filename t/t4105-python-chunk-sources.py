#!/usr/bin/env python3
"""Chunked files from elsewhere: on a server, and as other programs wrote them."""

import itertools
import os
import pickle

from lib import chunked, servers, support, tap
from lib.support import np, numbered, read, refused, same, stloader, test_on_devices

ROWS = numbered(3000, 64)


def write_files(folder):
    """Returns the options of `open` for each file's name."""
    h5py, zarr = tap.need("h5py"), tap.need("zarr")
    pa, pq = tap.need("pyarrow"), tap.need("pyarrow.parquet")
    folder.mkdir()
    with h5py.File(folder / "a.h5", "w") as file:
        file["plain"] = ROWS
        for name in "gzip", "lzf":
            file.create_dataset(name, data=ROWS, chunks=(100, 40), compression=name)
    for name, options in [
        ("two.zarr", {"zarr_format": 2}),
        ("shards.zarr", {"shards": (1000, 64)}),
        ("rare.zarr", {"zarr_format": 2, "compressors": tap.need("numcodecs").BZ2()}),
    ]:
        zarr.create_array(folder / name, name="g/x", data=ROWS, chunks=(500, 64), **options)
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(ROWS.ravel(), 64)})
    pq.write_table(table, folder / "a.parquet", row_group_size=700)
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(str(folder / "a.arrow"), table.schema, options=options) as writer:
        writer.write_table(table, 700)
    return [
        *(("a.h5", key) for key in ("plain", "gzip", "lzf")),
        *((f"{name}.zarr", "g/x") for name in ("two", "shards", "rare")),
        ("two.zarr/g/x/", None),
        ("a.parquet", "x"),
        ("a.arrow", "x"),
    ]


def check_remote(url, key, **options):
    array = stloader.open(url, key=key, **options)
    with support.loader_on("cpu", array, 256, shuffle="block", with_index=True) as loader:
        chunked.check_epoch(loader, ROWS)
    same(read(pickle.loads(pickle.dumps(array[-9:]))), ROWS[-9:])


@tap.test("each format from a web server, also a faulty one, and through the disk cache")
def _():
    servers.need_curl()
    server = servers.Server()
    for name, key in write_files(tap.path("web")):
        check_remote(f"{server.url}/web/{name}", key, cache_dir=tap.path("cache"))
        with server.faulty(servers.mixed_faults(0.05)):
            same(read(stloader.open(f"{server.url}/web/{name}", key=key)), ROWS)

    os.remove(tap.path("web/two.zarr/g/x/1.0"))
    array = stloader.open(f"{server.url}/web/two.zarr", key="g/x")
    same(read(array[499:501]), np.stack([ROWS[499], 0 * ROWS[0]]))
    with server.faulty(lambda request: request.refuse(403) or True), refused(OSError, "403"):
        read(array)
    signed = stloader.open(f"{server.url}/web/a.h5?signature=hidden", key="gzip")
    assert b"hidden" not in pickle.dumps(signed)
    with refused(ValueError, 'a.h5" has no array'):
        stloader.open(f"{server.url}/web/a.h5?signature=hidden", key="none")
    with refused(ValueError, "no query"):
        stloader.open(f"{server.url}/web/two.zarr?signature=hidden")


@tap.test("each format from S3, and a glob and a folder of Parquet files")
def _():
    servers.need_curl()
    port, client = servers.start_seaweedfs()
    options = {"key": servers.KEY, "secret": servers.SECRET}
    options = {"storage_options": options | {"endpoint_url": f"http://127.0.0.1:{port}"}}
    client.create_bucket(Bucket="data")
    files = write_files(tap.path("s3"))
    for path in filter(tap.Path.is_file, tap.path("s3").rglob("*")):
        key = str(path.relative_to(tap.path("s3")))
        client.put_object(Bucket="data", Key=key, Body=path.read_bytes())
    for name, key in files:
        check_remote(f"s3://data/{name}", key, **options)
    for name in "_SUCCESS", "1.parquet", "2.parquet":
        body = tap.path("s3/a.parquet").read_bytes() if "." in name else b""
        client.put_object(Bucket="data", Key=f"table/{name}", Body=body)
    for name in "table", "table/", "table/*.parquet", "table/{1..2}.parquet":
        same(read(stloader.open(f"s3://data/{name}", **options)), np.concatenate([ROWS, ROWS]))


def corpus_files(*patterns):
    paths = sorted(itertools.chain(*map(support.corpus().glob, patterns)))
    assert paths, f"the corpus has nothing like {patterns}"
    return paths


@test_on_devices("real HDF5, NetCDF and AnnData files read as in h5py, xarray and SciPy")
def _(device):
    h5py, xarray, sparse = tap.need("h5py"), tap.need("xarray"), tap.need("scipy.sparse")
    tap.need("netCDF4")  # through which xarray reads
    for path in filter(h5py.is_hdf5, corpus_files("*/*.hdf5", "*/*.nc", "*/*.h5ad")):
        with h5py.File(path) as file:
            for key, array in stloader.open_all(path, unpack=False).items():
                node = file[key]
                if isinstance(node, h5py.Group):
                    parts = tuple(node[name][...] for name in ("data", "indices", "indptr"))
                    node = sparse.csr_matrix(parts, node.attrs["shape"]).toarray()
                if not array.names:
                    same(read(array, device), node[...])
        if path.suffix == ".nc":
            with (
                chunked.quietly(),
                xarray.open_dataset(path, decode_times=False, decode_timedelta=False) as data,
            ):
                for key, array in stloader.open_all(path, unpack=True).items():
                    same(read(array, device), data[key].values, any_nan=True)


@test_on_devices("real Zarr arrays read as in zarr")
def _(device):
    zarr = tap.need("zarr")
    for path in corpus_files("**/zarr.json", "**/.zarray"):
        if path.name == ".zarray" or '"shape"' in path.read_text():
            array = stloader.open(path.parent, unpack=False)
            assert "from_chunks" not in chunked.explained(array), path
            same(read(array, device), zarr.open_array(path.parent, mode="r")[...], any_nan=True)


def filled(value, shape):
    """One of pyarrow's values as numbers, with zeros for its nulls."""
    if value is None:
        return np.zeros([length or 0 for length in shape], int).tolist()
    value = value.encode() if isinstance(value, str) else value
    return [filled(entry, shape[1:]) for entry in value] if shape else value


@tap.test("real Parquet and compressed Arrow files read as in pyarrow")
def _():
    pa, pq = tap.need("pyarrow"), tap.need("pyarrow.parquet")
    from lib.arrow import same_values

    for path in corpus_files("*/*.parquet", "*/*lz4.arrow_file", "*/*zstd.arrow_file"):
        table = (
            pq.read_table(path) if path.suffix == ".parquet" else pa.ipc.open_file(path).read_all()
        )
        with chunked.quietly():
            arrays = stloader.open_all(path, fill=0)
        assert len(arrays) >= table.num_columns - 1, (path, list(arrays))
        for key, array in arrays.items():
            values = [filled(value, array.shape[1:]) for value in table[key].to_pylist()]
            same_values(array, values, str(array.dtype), array.shape[1:])


tap.done()
